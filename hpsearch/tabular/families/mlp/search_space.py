"""The MLP's default search space, and the checks of a config's space that involve several parameters."""

from itertools import pairwise
from typing import Any

import numpy as np

from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.tabular.families.base import DatasetStatistics
from hpsearch.tabular.families.mlp.hyperparameters import MLP_HYPERPARAMETER_SPECS, MLPHyperparameters

RICH_ENCODER_PARAMETERS = {name for name, spec in MLP_HYPERPARAMETER_SPECS.items() if spec.needs_rich_encoder}
MEMORY_PARAMETERS = ("hidden_units", "layers", "batch_size", "bins", "embedding_size")
MAX_WEIGHT_COUNT = 100_000_000
MAX_ACTIVATION_COUNT = 500_000_000  # batch size × units
# The number of training rows per fold for which the batch sizes and weight decays are specified.
REFERENCE_ROW_COUNT = 4000


def compute_batch_scale(statistics: DatasetStatistics) -> float:
    """Return the multiplier of `batch_size` and divisor of `weight_decay` for `statistics.training_row_count` rows.

    Scaling both makes the time constant of weight decay, measured in passes, independent of the row count.
    """
    return float(np.clip(np.sqrt(statistics.training_row_count / REFERENCE_ROW_COUNT), 0.25, 4))


def get_default_space(statistics: DatasetStatistics) -> dict[str, Any]:
    """Return the default search space for a table with `statistics`, with parameters in order of importance.

    Parameters that have no effect on that table are omitted.
    """
    layout, batch_scale = statistics.feature_layout, compute_batch_scale(statistics)
    batch_size = 2 ** round(np.log2(64 * batch_scale))
    min_passes = min(0.4, _round_to_one_digit(10_000 / statistics.training_row_count))
    max_passes = _round_to_one_digit(np.clip(1_000_000 / (statistics.training_row_count * statistics.fold_count), 1, 8))
    huber_delta = 0.2 if statistics.is_ranked_by_mae else [1, 4]
    entries = {
        "learning_rate": {"min": 1e-3, "max": 0.03, "scale": "log"},
        "beta1": {"min": 0.8, "max": 0.95, "scale": "one_minus_log"},
        "hidden_units": {"min": 32, "max": 256, "scale": "log", "step": 16},
        "batch_size": {"min": batch_size // 2, "max": 2 * batch_size, "scale": "power_of_two"},
        "layers": {"min": 1, "max": 4},
        "weight_decay": {
            "min": _round_to_one_digit(0.01 / batch_scale),
            "max": _round_to_one_digit(1.5 / batch_scale),
            "scale": "log",
        },
        "dropout": {"min": 0, "max": 0.4},
        "passes": {"min": min_passes, "max": max_passes, "scale": "log"},
        "bins": [0, 8, 16, 32, 64] if layout.max_bins_by_column else None,
        "embedding_size": [4, 8] if layout.max_bins_by_column or layout.embedded_counts_by_column else None,
        "categories": ["one_hot", "embedding"] if layout.embedded_counts_by_column else None,
        "target_codes": [False, True] if layout.value_counts_by_column else None,
        "link": ["identity", "log"] if statistics.has_skewed_target or statistics.is_ranked_by_mae else None,
        "activation": ["relu", "silu"],
        "lasso": {"min": 0, "max": 0.6},
        "input_noise": {"min": 0, "max": 0.4},
        "huber_delta": None if statistics.class_count else huber_delta,
        "input_limit": 3,
        "averaging": 0.35,
        "lr_schedule": "cosine",
        "beta2": 0.99,
        "bn_momentum": 0.7,
    }
    return {name: entry for name, entry in entries.items() if entry is not None}


def _round_to_one_digit(value: float) -> float:
    return float(f"{value:.1g}")


def check_layer_count(
    declared_parameters: list[Parameter], validated_parameters: list[Parameter], document: ConfigDocument
) -> None:
    """Raise UserError if `hidden_units` lists the width of each layer and `layers` allows another number of layers.

    The check is skipped if `declared_parameters` has a condition on `hidden_units`.
    """
    if any(parameter.name == "hidden_units" and parameter.conditions for parameter in declared_parameters):
        return
    parameters_by_name = {parameter.name: parameter for parameter in validated_parameters}
    hidden_units, layers = parameters_by_name.get("hidden_units"), parameters_by_name.get("layers")
    if not isinstance(hidden_units, CategoricalParameter) or not layers:
        return
    for widths in hidden_units.values:
        if isinstance(widths, list) and layers.list_values(False) != [len(widths)]:
            document.raise_error(
                ("space", "layers"), f"hidden_units {widths} sets the number of layers. Remove 'layers'."
            )


def check_network_size(
    space: SearchSpace, statistics: DatasetStatistics, row_count: int, document: ConfigDocument
) -> None:
    """Raise UserError if the largest network in `space` exceeds `MAX_WEIGHT_COUNT` or `MAX_ACTIVATION_COUNT`."""
    if space.constraints:  # a constraint may exclude the largest combination
        return
    largest_params = {
        parameter.name: _get_largest_value(parameter)
        for parameter in space.parameters
        if parameter.name in MEMORY_PARAMETERS
    }
    hyperparameters = MLPHyperparameters(**largest_params)
    input_width = statistics.feature_layout.build_input_layer(hyperparameters).width
    widths = hyperparameters.get_layer_widths(input_width, statistics.output_count)
    weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    activation_count = min(hyperparameters.batch_size, row_count) * sum(widths)
    for count, limit, unit in (
        (weight_count, MAX_WEIGHT_COUNT, "weights"),
        (activation_count, MAX_ACTIVATION_COUNT, "activations per batch"),
    ):
        if count > limit:
            document.raise_error(
                ("space", "hidden_units"),
                f"the largest network would have {count:,} {unit}, and the limit is {limit:,}. Lower the sizes.",
            )


def _get_largest_value(parameter: Parameter) -> Any:
    """Return the value of `parameter` that gives the largest network."""
    if isinstance(parameter, NumericParameter):
        return parameter.canonicalize_value(parameter.high)
    return max(parameter.values, key=lambda value: sum(value) if isinstance(value, list) else value)
