"""Compares hpsearch with the best baseline of each family: by trials, by epochs, with 8 workers and by time."""

from functools import cache

import numpy as np

from benchmarks.common import compute_geometric_mean, create_argument_parser, print_table
from benchmarks.search.curves import FamilyBenchmark, RegretCurves
from benchmarks.search.families import FAMILIES
from benchmarks.search.simulation import SearchOptions
from benchmarks.search.stored import PRUNED_BUDGET, UNPRUNED_BUDGET

BOOTSTRAP_SAMPLE_COUNT = 200
EARLY_BUDGETS = (15, 30, 60)


@cache
def measure_sequential_curves(family: FamilyBenchmark, run_count: int) -> RegretCurves:
    """Return the regret curves of about `run_count` hpsearch runs on `family`, with one worker and no pruning."""
    return family.measure_hpsearch_curves(SearchOptions(), run_count, 1.5 * UNPRUNED_BUDGET)


def find_best_baseline(baselines: dict[str, RegretCurves]) -> tuple[str, float]:
    """Return the name and the final regret of the member of `baselines` with the lowest final regret."""
    name = min(baselines, key=lambda name: baselines[name].compute_final_regret())
    return name, baselines[name].compute_final_regret()


def format_regret(curves: RegretCurves, budget: float) -> str:
    return "{:.3f} ±{:.3f}".format(*curves.estimate_regret_at(budget))


def format_required_budget(
    curves: RegretCurves, baselines: dict[str, RegretCurves], unit: float = 1, format_spec: str = ".0f"
) -> str:
    """Return, as text, the budget times `unit` at which `curves` reach the final regret of the best of `baselines`.

    The interval in parentheses is the central two thirds of a bootstrap over the runs of both optimizers.
    """

    def format_budget(budget: float) -> str:
        if budget == np.inf:
            return f"over {unit * curves.budgets[-1]:{format_spec}}"
        return f"{unit * budget:{format_spec}}"

    rng = np.random.default_rng(0)
    name, target_regret = find_best_baseline(baselines)
    bootstrap_budgets = []
    for _ in range(BOOTSTRAP_SAMPLE_COUNT):
        resampled_curves = curves.draw_bootstrap_sample(rng)
        resampled_target = baselines[name].draw_bootstrap_sample(rng).compute_final_regret()
        bootstrap_budgets.append(resampled_curves.find_required_budget(resampled_target))
    low, high = map(format_budget, np.quantile(bootstrap_budgets, [1 / 6, 5 / 6], method="lower"))
    return f"{format_budget(curves.find_required_budget(target_regret))} ({low} to {high})"


def compare_by_trials(families: list[FamilyBenchmark], run_count: int) -> None:
    final_rows, early_rows, required_budgets = [], [], []
    for family in families:
        curves = measure_sequential_curves(family, run_count)
        baselines = family.load_baseline_curves(include_pruned=False)
        name, target_regret = find_best_baseline(baselines)
        required_budgets.append(curves.find_required_budget(target_regret))
        final_regrets = [format_regret(optimizer, UNPRUNED_BUDGET) for optimizer in (*baselines.values(), curves)]
        final_rows.append([family.name, *final_regrets, name, format_required_budget(curves, baselines)])
        early_regrets = [
            format_regret(optimizer, budget) for budget in EARLY_BUDGETS for optimizer in (curves, baselines["random"])
        ]
        early_rows.append([family.name, *early_regrets])
    print_table(["regret at 60 trials", *baselines, "hpsearch", "best peer", "its result, at trial"], final_rows)
    finite_budgets = [budget for budget in required_budgets if budget < np.inf]
    mean_budget = compute_geometric_mean(finite_budgets or [0])
    print(f"In geometric mean, in the {len(finite_budgets)} families that reach it: {mean_budget:.1f}\n")
    early_header = [f"{name}, {budget}" for budget in EARLY_BUDGETS for name in ("hpsearch", "random")]
    print_table(["regret", *early_header], early_rows)


def compare_by_epochs(families: list[FamilyBenchmark], run_count: int) -> None:
    budgets = (PRUNED_BUDGET / 4, PRUNED_BUDGET / 2, PRUNED_BUDGET)
    variants = {
        "hpsearch": SearchOptions(early_stopping=True),
        "hpsearch, resumable": SearchOptions(early_stopping=True, resumable=True),
    }
    for family in (family for family in families if family.epoch_count > 1):
        baselines = family.load_baseline_curves(include_pruned=True)
        curves_by_variant = {
            name: family.measure_hpsearch_curves(options, run_count, PRUNED_BUDGET)
            for name, options in variants.items()
        }
        rows = [
            [name, *(format_regret(curves, budget) for budget in budgets)]
            for name, curves in (baselines | curves_by_variant).items()
        ]
        print_table([family.name, *(f"{budget * family.epoch_count:,.0f} epochs" for budget in budgets)], rows)
        baseline_name, _ = find_best_baseline(baselines)
        for name, curves in curves_by_variant.items():
            required_epochs = format_required_budget(curves, baselines, family.epoch_count)
            print(f"{name} has the result of {baseline_name} at epoch {required_epochs}\n")


def compare_worker_counts(families: list[FamilyBenchmark], run_count: int) -> None:
    """Print, for each of `families`, the trials that 1 and 8 workers need to match the best baseline's final regret.

    There are about `run_count` runs with one worker, and half as many with 8 workers.
    """
    rows = []
    for family in families:
        _, target_regret = find_best_baseline(family.load_baseline_curves(include_pruned=False))
        curves = family.measure_hpsearch_curves(SearchOptions(worker_count=8), run_count // 2, 2 * UNPRUNED_BUDGET)
        parallel_budget = curves.find_required_budget(target_regret)
        sequential_budget = measure_sequential_curves(family, run_count).find_required_budget(target_regret)
        ratio = parallel_budget / sequential_budget if max(sequential_budget, parallel_budget) < np.inf else ""
        rows.append([family.name, sequential_budget, parallel_budget, ratio, f"{curves.worker_utilization:.0%}"])
    print_table(["trials to the best peer's result", "1 worker", "8 workers", "ratio", "workers busy"], rows)


def compare_optuna_integration(families: list[FamilyBenchmark], run_count: int) -> None:
    rows = []
    for family in families:
        baselines = family.load_baseline_curves(include_pruned=False)
        variants = (measure_sequential_curves(family, run_count), family.measure_optuna_integration_curves(run_count))
        regrets = [format_regret(curves, UNPRUNED_BUDGET) for curves in variants]
        rows.append([family.name, *regrets, *(format_required_budget(curves, baselines) for curves in variants)])
    print_table(["", "regret at 60 trials", "inside Optuna", "the best peer's result, at trial", "inside Optuna"], rows)


def compare_by_time(families: list[FamilyBenchmark], run_count: int) -> None:
    rows = []
    for family in (family for family in families if family.name in ("fcnet", "xgboost")):
        variants = [SearchOptions(), SearchOptions(cost_metric="seconds")]
        baselines, variant_curves = family.measure_time_curves(variants, run_count)
        name, _ = find_best_baseline(baselines)
        fractions = [format_required_budget(curves, baselines, format_spec=".2f") for curves in variant_curves]
        rows.append([family.name, name, format_regret(baselines[name], 1), *fractions])
    print_table(["equal time", "best peer", "its regret", "share of the time that we need", "with cost: seconds"], rows)


def main() -> None:
    parser = create_argument_parser(__doc__, with_data_directory=True)
    parser.add_argument("parts", nargs="*", help="any of trials, epochs, workers, optuna and time; by default all")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--tuning", action="store_true", help="use the tuning tasks instead of the held-out tasks")
    parser.add_argument("--runs", type=int, default=90, help="the number of hpsearch runs in each family")
    arguments = parser.parse_args()
    split, run_count = "tuning" if arguments.tuning else "held_out", arguments.runs
    families = [FamilyBenchmark(arguments.data, name, split) for name in arguments.families]
    comparisons = {
        "trials": lambda: compare_by_trials(families, run_count),
        "epochs": lambda: compare_by_epochs(families, run_count // 2),
        "workers": lambda: compare_worker_counts(families, run_count),
        "optuna": lambda: compare_optuna_integration(families, run_count),
        "time": lambda: compare_by_time(families, run_count // 2),
    }
    for name in arguments.parts or comparisons:
        comparisons[name]()


if __name__ == "__main__":
    main()
