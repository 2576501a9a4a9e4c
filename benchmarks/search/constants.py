"""Measures the regret of variants of the sampler and pruner options, on the tasks that were used to tune the defaults.

Each variant is a YAML mapping from the dotted path of an option to its value. A path starts with `sampler`, for
`CoarseToFineOptions`, or with `pruner`, for `LearningCurveOptions`:

    python -m benchmarks.search.constants DATA '{}' '{sampler.surrogate.gaussian_process.curvature_mean: 0}'
    python -m benchmarks.search.constants DATA '{pruner.tolerance_factor: 2, pruner.grace_fraction: 0.2}' --epochs
"""

from dataclasses import fields, is_dataclass, replace

import numpy as np
import yaml

from benchmarks.common import create_argument_parser, print_table
from benchmarks.search.curves import FamilyBenchmark
from benchmarks.search.families import FAMILIES
from benchmarks.search.simulation import SearchOptions
from hpsearch.samplers.gp.gaussian_process import KernelPrior

# These budgets, in complete trials, are slightly above those at which hpsearch should match the best baseline.
UNPRUNED_BUDGET = 36
PRUNED_BUDGET = 16


def override_option(options, path: str, value):
    """Return a copy of the dataclass `options` in which the option at the dotted `path` is `value`.

    Raises:
        ValueError: A component of `path` is not a field.
    """
    name, _, nested_path = path.partition(".")
    field_names = [field.name for field in fields(options)] if is_dataclass(options) else []
    if name not in field_names:
        raise ValueError(f"An option of {type(options).__name__} must be one of {field_names}, got '{name}'.")
    current_value = getattr(options, name)
    if nested_path:
        value = override_option(current_value, nested_path, value)
    elif isinstance(current_value, KernelPrior):
        value = KernelPrior(*map(tuple, value))
    elif isinstance(current_value, tuple):
        value = tuple(value)
    return replace(options, **{name: value})


def parse_variant(text: str, early_stopping: bool) -> SearchOptions:
    """Return the default options with the overrides in the YAML mapping `text`."""
    options = SearchOptions(early_stopping=early_stopping)
    for path, value in yaml.safe_load(text).items():
        options = override_option(options, path, value)
    return options


def measure_late_regret(family: FamilyBenchmark, options: SearchOptions, run_count: int) -> tuple[float, float]:
    """Return the mean regret of `options` on `family` over the last third of the budget, and its standard error.

    This mean has a lower variance than the regret at a single budget.
    """
    max_budget = PRUNED_BUDGET if options.early_stopping else UNPRUNED_BUDGET
    regrets = family.measure_hpsearch_curves(options, run_count, max_budget).regrets
    late_regrets = regrets[..., regrets.shape[2] * 2 // 3 :].mean(axis=2)
    return late_regrets.mean(), np.sqrt(late_regrets.var(axis=1, ddof=1).mean() / late_regrets.size)


def main() -> None:
    parser = create_argument_parser(__doc__, with_data_directory=True)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--epochs", action="store_true", help="prune trials, on the families that have learning curves")
    parser.add_argument("--runs", type=int, default=48, help="the number of runs in each family")
    arguments = parser.parse_args()
    try:
        variants = {text: parse_variant(text, arguments.epochs) for text in arguments.variants}
    except ValueError as error:
        parser.error(str(error))
    families = [FamilyBenchmark(arguments.data, name, "tuning") for name in FAMILIES]
    families = [family for family in families if family.epoch_count > 1 or not arguments.epochs]

    def measure_variant(text: str) -> list:
        regrets = [measure_late_regret(family, variants[text], arguments.runs) for family in families]
        means, errors = np.array(regrets).T
        overall = f"{means.mean():.3f} ±{np.linalg.norm(errors) / len(errors):.3f}"
        return [text, *(f"{mean:.2f} ±{error:.2f}" for mean, error in regrets), overall]

    print_table(["variant", *(family.name for family in families), "all"], map(measure_variant, variants))


if __name__ == "__main__":
    main()
