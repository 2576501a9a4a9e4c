"""Measures the false positive rates and detection rates of the findings, on objectives with known ground truth."""

import itertools
from collections import defaultdict

import numpy as np
from joblib import Parallel, delayed

from benchmarks.common import create_argument_parser, print_table
from hpsearch.analysis.significance import compare_paired_losses, compute_significance_level
from hpsearch.core.ranking import Ranking
from tests.analysis.synthetic_problems import HELD_OUT_PROBLEMS, TUNING_PROBLEMS, FindingEvaluation

TRIAL_COUNTS = (20, 60, 300)
METHODS = ("random", "coarse_to_fine")
PROBLEMS_BY_SPLIT = {"tuning": TUNING_PROBLEMS, "held_out": HELD_OUT_PROBLEMS}
# Each schedule lists the seed counts of successive confirmations.
SEED_SCHEDULES = [(5,), (5, 10, 20), (5, 10, 20, 40, 80)]


def evaluate_search(split: str, problem_name: str, trial_count: int, method: str, seed: int) -> FindingEvaluation:
    problem = PROBLEMS_BY_SPLIT[split][problem_name]
    return problem.evaluate_findings(problem.run_search(trial_count, method, seed))


def measure_rejection_rate(effect_size: float, seed_schedule: tuple[int, ...], run_count: int = 4000) -> float:
    """Return the fraction of `run_count` simulated runs in which any finalist receives the verdict "beaten".

    Each run has one confirmation for each seed count in `seed_schedule`. There are three finalists, and the mean loss
    of the first is lower by `effect_size` standard deviations.
    """
    noise = np.random.default_rng(0).standard_normal((run_count, 3, seed_schedule[-1]))
    rejection_count = 0
    for losses in noise - np.array([effect_size, 0, 0])[:, None]:
        comparisons = (
            compare_paired_losses(
                [1, 2, 3], losses[:, :count], Ranking("minimize"), np.zeros(3, bool), compute_significance_level(index)
            )
            for index, count in enumerate(seed_schedule)
        )
        rejection_count += any(finalist["verdict"] == "beaten" for finalists in comparisons for finalist in finalists)
    return rejection_count / run_count


def format_rate(indicators: list) -> str:
    """Return the mean of the boolean `indicators` as a percentage, or an empty string if `indicators` is empty."""
    return f"{np.mean(indicators):.1%}" if len(indicators) else ""


def format_false_positive_rate(evaluations: list[FindingEvaluation]) -> str:
    return format_rate([any(evaluation.false_positives.values()) for evaluation in evaluations])


def summarize_evaluations(evaluations: list[FindingEvaluation]) -> dict[str, object]:
    """Return the run count and the false positive, coverage and detection rates of `evaluations`, by row title."""
    column = {"runs": len(evaluations), "runs with any false finding": format_false_positive_rate(evaluations)}
    for kind in evaluations[0].false_positives:
        column[f"false: {kind}"] = format_rate([evaluation.false_positives[kind] for evaluation in evaluations])
    errors = np.concatenate([evaluation.importance_errors for evaluation in evaluations])
    for max_error in (1, 2):
        column[f"shares within {max_error} stated deviation(s)"] = format_rate(errors <= max_error)
    for kind in evaluations[0].detections:
        detections = [is_detected for evaluation in evaluations for is_detected in evaluation.detections[kind]]
        column[f"found: {kind}"] = format_rate(detections)
    return column


def print_finding_rates(split: str, seed_count: int) -> None:
    summary_cells, problem_cells = defaultdict(list), defaultdict(list)
    for trial_count in TRIAL_COUNTS:
        seeds = range(seed_count // (2 if trial_count > 100 else 1))
        runs = list(itertools.product(PROBLEMS_BY_SPLIT[split], METHODS, seeds))
        evaluations = Parallel(2)(
            delayed(evaluate_search)(split, name, trial_count, method, seed) for name, method, seed in runs
        )
        for title, cell in summarize_evaluations(evaluations).items():
            summary_cells[title].append(cell)
        evaluations_by_problem = defaultdict(list)
        for (name, _, _), evaluation in zip(runs, evaluations, strict=True):
            evaluations_by_problem[name].append(evaluation)
        for name, problem_evaluations in evaluations_by_problem.items():
            problem_cells[name].append(format_false_positive_rate(problem_evaluations))
    for heading, cells_by_title in (("trials", summary_cells), ("runs with any false finding", problem_cells)):
        print_table([heading, *map(str, TRIAL_COUNTS)], ([title, *cells] for title, cells in cells_by_title.items()))


def print_rejection_rates() -> None:
    rows = (
        [
            f"a lead of {effect_size} deviations",
            *(f"{measure_rejection_rate(effect_size, schedule):.1%}" for schedule in SEED_SCHEDULES),
        ]
        for effect_size in (0, 1, 3)
    )
    print_table(["confirm calls a finalist beaten, with these seeds", *map(str, SEED_SCHEDULES)], rows)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the tuning problems instead of the held-out ones")
    parser.add_argument(
        "--seeds", type=int, default=20, help="the seed count for each problem, method and size; halved at 300 trials"
    )
    arguments = parser.parse_args()
    print_finding_rates("tuning" if arguments.tuning else "held_out", arguments.seeds)
    print_rejection_rates()


if __name__ == "__main__":
    main()
