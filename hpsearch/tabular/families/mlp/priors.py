"""The MLP's sampler priors: the portfolios of initial points, the cost of a trial, and the overfitting rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hpsearch.core.job import OverfittingRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.search_space.distributions import is_number
from hpsearch.core.trial import Metrics, Params
from hpsearch.samplers.base import SamplerPriors
from hpsearch.tabular.families.base import DatasetStatistics
from hpsearch.tabular.families.mlp.hyperparameters import DEFAULT_MLP_PARAMS, MLPHyperparameters
from hpsearch.tabular.families.mlp.predictor import compute_inference_cost
from hpsearch.tabular.families.mlp.search_space import compute_batch_scale
from hpsearch.tabular.families.parameter_specs import find_nearest_value

# The parameters that determine the metric `weights`.
SIZE_PARAMETERS = ("hidden_units", "layers", "bins", "embedding_size", "categories", "target_codes")
# Updating a weight takes as long as processing this many rows with that weight.
UPDATE_COST_IN_ROWS = 15
SECONDS_PER_COST = 7e-11  # the time to train on a row, for each multiplication of its inference cost

# `python -m benchmarks.initial_points` selects the next two portfolios; docs/method.md lists the datasets.
PORTFOLIO_COLUMNS = ("learning_rate", "beta1", "hidden_units", "layers", "batch_size", "weight_decay")
# The last column is `lr_decay`. The values are for a table of `search_space.REFERENCE_ROW_COUNT` rows.
DECAY_PORTFOLIO = (
    (0.013, 0.83, 96, 2, 32, 0.033, 0.3),
    (0.021, 0.86, 80, 3, 64, 0.25, 1.6),
    (0.067, 0.84, 32, 2, 24, 0.83, 1.7),
    (0.0068, 0.76, 96, 3, 24, 0.14, 0.62),
    (0.034, 0.72, 192, 2, 24, 0.023, 1.6),
    (0.003, 0.88, 208, 3, 56, 0.022, 0.58),
)
# The last column is `dropout`.
COSINE_PORTFOLIO = (
    (0.012, 0.84, 160, 3, 128, 0.24, 0.0),
    (0.0089, 0.78, 256, 2, 32, 1.0, 0.2),
    (0.0073, 0.77, 96, 1, 64, 0.087, 0.4),
    (0.058, 0.96, 64, 1, 128, 0.0069, 0.0),
    (0.0085, 0.97, 64, 3, 64, 1.0, 0.15),
    (0.003, 0.83, 256, 1, 32, 0.0096, 0.1),
)


class MLPPortfolioEntry(NamedTuple):
    """The parameters of one initial trial of the default search."""

    learning_rate: float
    hidden_units: int
    layers: int
    batch_size: int
    weight_decay: float
    dropout: float
    passes: float
    bins: int
    embedding_size: int
    categories: str
    target_codes: bool
    link: str
    activation: str
    lasso: float
    input_noise: float


# `python -m benchmarks.tables.portfolio` selects these entries so that every prefix has a low ensemble error.
ENSEMBLE_PORTFOLIO = (
    MLPPortfolioEntry(0.0024, 96, 2, 64, 0.1, 0, 1.3, 64, 8, "one_hot", True, "identity", "relu", 0.18, 0),
    MLPPortfolioEntry(0.0046, 48, 2, 64, 0.093, 0, 1.1, 0, 4, "one_hot", False, "log", "silu", 0.087, 0),
    MLPPortfolioEntry(0.006, 96, 4, 64, 0.12, 0.079, 0.55, 32, 8, "embedding", True, "identity", "relu", 0.27, 0.07),
    MLPPortfolioEntry(0.008, 128, 2, 128, 0.6, 0, 1.2, 32, 4, "embedding", False, "identity", "relu", 0, 0),
    MLPPortfolioEntry(0.0082, 96, 3, 64, 0.15, 0, 1.7, 32, 8, "one_hot", True, "identity", "silu", 0.41, 0),
    MLPPortfolioEntry(0.0024, 176, 3, 64, 0.27, 0, 4.1, 64, 4, "one_hot", True, "identity", "relu", 0, 0),
    MLPPortfolioEntry(0.017, 96, 2, 128, 0.36, 0, 4.6, 0, 4, "embedding", False, "identity", "silu", 0.28, 0),
    MLPPortfolioEntry(0.0051, 48, 3, 64, 0.065, 0, 1.1, 8, 8, "one_hot", False, "log", "relu", 0.18, 0),
    MLPPortfolioEntry(0.0023, 96, 2, 64, 0.046, 0, 1.6, 32, 4, "one_hot", True, "identity", "silu", 0.11, 0),
    MLPPortfolioEntry(0.012, 96, 2, 64, 0.17, 0, 4.2, 16, 8, "one_hot", False, "identity", "relu", 0, 0),
    MLPPortfolioEntry(0.0098, 128, 3, 64, 0.044, 0, 0.89, 8, 4, "embedding", True, "identity", "silu", 0.22, 0.17),
    MLPPortfolioEntry(0.0025, 128, 3, 64, 0.38, 0, 0.78, 32, 8, "embedding", True, "identity", "relu", 0.056, 0),
    MLPPortfolioEntry(0.0026, 96, 3, 128, 0.1, 0.15, 4.3, 64, 8, "one_hot", True, "identity", "silu", 0.28, 0),
    MLPPortfolioEntry(0.0023, 128, 2, 64, 0.42, 0, 0.5, 32, 8, "one_hot", True, "identity", "relu", 0, 0.056),
)


@dataclass(frozen=True, kw_only=True)
class MLPPortfolioOptions:
    """The initial points for each kind of search space, and the limit on the cost of the first trials."""

    ensemble_portfolio: tuple[MLPPortfolioEntry, ...] = ENSEMBLE_PORTFOLIO  # with `passes` and a cosine schedule
    cosine_portfolio: tuple[tuple[float, ...], ...] = COSINE_PORTFOLIO  # with a cosine schedule but no `passes`
    decay_portfolio: tuple[tuple[float, ...], ...] = DECAY_PORTFOLIO  # for any other space
    initial_cost_limit: float = 3e10  # in multiplications, for each of the first two ensemble entries
    cost_limit_growth: int = 3  # the factor by which the cost limit increases after each pair of entries


def get_sampler_priors(
    space: SearchSpace, statistics: DatasetStatistics, epoch_count: int, ranking: Ranking, options: MLPPortfolioOptions
) -> SamplerPriors:
    """Return the portfolio, cost estimate and overfitting rule for a search over `space` with `epoch_count` epochs.

    If `ranking` constrains the metric `weights`, each initial point is reduced to satisfy that constraint.
    """
    portfolio = _select_portfolio(space, statistics, epoch_count, options)
    initial_points = [_project_into_space(params, space) for params in portfolio]
    limits_weights = any(constraint.metric == "weights" for constraint in ranking.metric_constraints)
    if limits_weights:
        initial_points = [_shrink_to_weight_limit(params, space, statistics, ranking) for params in initial_points]
    input_width = statistics.feature_layout.build_input_layer(MLPHyperparameters()).width
    return SamplerPriors(
        initial_points,
        prefers_local_search=True,
        estimate_cost=partial(_estimate_training_cost, space, input_width, statistics.output_count),
        overfitting_rule=_create_overfitting_rule(space, epoch_count),
        compute_static_metrics=partial(_compute_size_metrics, statistics) if limits_weights else None,
    )


def get_babysit_params(space: SearchSpace) -> Params:
    """Return the initial parameters of a babysit run, projected into `space`.

    The network is wide and regularized, because its architecture cannot change during training.
    """
    schedule = {"learning_rate": 0.0075, "lr_schedule": "cosine"} if _allows_cosine(space) else {"learning_rate": 0.03}
    params = {"hidden_units": 256, "layers": 2, "batch_size": 128, "weight_decay": 0.3, "dropout": 0.1, "bins": 16}
    return _project_into_space(params | {"lr_decay": 1.5} | schedule, space)


def scale_params_to_dataset(params: Params, statistics: DatasetStatistics) -> Params:
    """Return `params` with `batch_size` and `weight_decay` scaled to `statistics.training_row_count` rows."""
    batch_scale = compute_batch_scale(statistics)
    return params | {
        "batch_size": params["batch_size"] * batch_scale,
        "weight_decay": params["weight_decay"] / batch_scale,
    }


def estimate_training_seconds(params: Params, statistics: DatasetStatistics, epoch_count: int) -> float:
    """Return the time of `epoch_count` epochs with `params` on all folds of a table with `statistics`, on one core."""
    hyperparameters = MLPHyperparameters(**params)
    update_factor = 1 + UPDATE_COST_IN_ROWS / hyperparameters.batch_size
    cost = _compute_pass_cost(hyperparameters, statistics) * hyperparameters.passes * epoch_count
    return SECONDS_PER_COST * update_factor * cost


def _compute_pass_cost(hyperparameters: MLPHyperparameters, statistics: DatasetStatistics) -> int:
    """Return the multiplications of one forward pass over the training rows of all folds."""
    input_layer = statistics.feature_layout.build_input_layer(hyperparameters)
    row_cost = compute_inference_cost(input_layer, hyperparameters.get_layer_widths(0, statistics.output_count)[1:])
    return row_cost * statistics.training_row_count * statistics.fold_count


def _select_portfolio(
    space: SearchSpace, statistics: DatasetStatistics, epoch_count: int, options: MLPPortfolioOptions
) -> list[Params]:
    if not _allows_cosine(space):
        names = [*PORTFOLIO_COLUMNS, "lr_decay"]
        return [
            scale_params_to_dataset(dict(zip(names, row, strict=True)), statistics) for row in options.decay_portfolio
        ]
    if "passes" in space.parameters_by_name:
        portfolio = list(_iter_ensemble_portfolio(statistics, epoch_count, options))
    else:
        portfolio = [dict(zip([*PORTFOLIO_COLUMNS, "dropout"], row, strict=True)) for row in options.cosine_portfolio]
    return [params | {"lr_schedule": "cosine"} for params in portfolio]


def _iter_ensemble_portfolio(
    statistics: DatasetStatistics, epoch_count: int, options: MLPPortfolioOptions
) -> Iterator[Params]:
    """Yield the parameters of each entry of `options.ensemble_portfolio`, scaled to a table with `statistics`.

    `passes` is reduced so that `epoch_count` epochs are within the entry's cost limit. The first trials on a large
    table therefore finish within seconds.
    """
    for index, entry in enumerate(options.ensemble_portfolio):
        params = entry._asdict()
        cost_per_pass = _compute_pass_cost(MLPHyperparameters(**params), statistics) * epoch_count
        cost_limit = options.initial_cost_limit * options.cost_limit_growth ** (index // 2)
        passes = min(params["passes"], cost_limit / cost_per_pass)
        huber_delta = 1 if index % 3 == 2 else 4  # neither value is best for all tables
        yield scale_params_to_dataset(params, statistics) | {"passes": passes, "huber_delta": huber_delta}


def _allows_cosine(space: SearchSpace) -> bool:
    schedule = space.parameters_by_name.get("lr_schedule")
    return schedule is not None and schedule.contains_value("cosine")


def _project_into_space(portfolio_params: Params, space: SearchSpace) -> Params:
    """Return the point of `space` nearest to `portfolio_params`, with the learning rate adapted to its optimizer."""
    target_params = DEFAULT_MLP_PARAMS | portfolio_params
    params = {
        parameter.name: find_nearest_value(parameter, target_params[parameter.name]) for parameter in space.parameters
    }
    if "learning_rate" in params:
        # The portfolio's learning rates assume Adam and a decaying schedule.
        all_params, learning_rate = DEFAULT_MLP_PARAMS | params, portfolio_params["learning_rate"]
        if all_params["lr_schedule"] != "cosine" and not all_params["lr_decay"]:
            learning_rate /= 1 + 5 * portfolio_params["lr_decay"]
        learning_rate *= 1 if all_params["optimizer"] in ("adam", "rmsprop") else 20
        params["learning_rate"] = find_nearest_value(space.parameters_by_name["learning_rate"], learning_rate)
    return params


def _estimate_training_cost(
    space: SearchSpace, input_width: int, output_count: int, unit_columns: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the estimated multiplications per training row for each point of `unit_columns`.

    `unit_columns` maps each parameter of `space` to its coordinates in the unit cube. Unlike `compute_inference_cost`,
    the estimate is vectorized over candidate points and includes the optimizer's updates. The estimate uses no measured
    time, so that a seeded search is reproducible.
    """

    def decode_values(name: str) -> list[Any]:
        if name not in space.parameters_by_name:
            return [DEFAULT_MLP_PARAMS[name]]
        return space.parameters_by_name[name].decode_values(unit_columns.get(name, np.zeros(1)))

    hidden_units = decode_values("hidden_units")
    depth = np.array([len(units) if isinstance(units, list) else np.nan for units in hidden_units])
    depth = np.where(np.isnan(depth), decode_values("layers"), depth)
    width = np.array([sum(units) / max(len(units), 1) if isinstance(units, list) else units for units in hidden_units])
    weight_count = np.where(
        depth, (input_width + output_count + (depth - 1) * width) * width, input_width * output_count
    )
    row_cost = (weight_count + 40 * depth * width + 3000) * np.array(decode_values("passes"))
    return row_cost * (1 + UPDATE_COST_IN_ROWS / np.array(decode_values("batch_size")))


def _create_overfitting_rule(space: SearchSpace, epoch_count: int) -> OverfittingRule:
    averaging = space.parameters_by_name.get("averaging")
    if averaging and not averaging.contains_value(0):
        # Weight averaging smooths the learning curve, so that even a small increase is significant.
        return OverfittingRule(max(3, epoch_count // 5), 0.01)
    return OverfittingRule(max(5, epoch_count // 5), 0.08)


def _compute_size_metrics(statistics: DatasetStatistics, params: Params) -> Metrics:
    """Return the metric `weights` of a trial with `params`: the count of its weights, biases and embedding values."""
    hyperparameters = MLPHyperparameters(**{name: params[name] for name in SIZE_PARAMETERS if name in params})
    input_layer = statistics.feature_layout.build_input_layer(hyperparameters)
    widths = hyperparameters.get_layer_widths(input_layer.width, statistics.output_count)
    layer_weight_count = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths))
    return {"weights": layer_weight_count + input_layer.embeddings.size}


def _shrink_to_weight_limit(
    params: Params, space: SearchSpace, statistics: DatasetStatistics, ranking: Ranking
) -> Params:
    """Return the largest network from `_iter_smaller_params` that satisfies the `weights` constraint of `ranking`.

    Return `params` unchanged if no such network exists.
    """
    for candidate in _iter_smaller_params(params, space):
        if not ranking.violates_constraints(_compute_size_metrics(statistics, candidate)):
            return candidate
    return params


def _iter_smaller_params(params: Params, space: SearchSpace) -> Iterator[Params]:
    """Yield `params`, then successively smaller networks in `space`, reducing `hidden_units`, `bins` and `layers`."""
    yield params
    for name in ("hidden_units", "hidden_units", "bins", "hidden_units", "layers") * 6:
        if is_number(params.get(name)):
            value = params[name]
            target = {"layers": value - 1, "bins": 0, "hidden_units": round(0.7 * value)}[name]
            params = params | {name: find_nearest_value(space.parameters_by_name[name], target)}
            yield params
