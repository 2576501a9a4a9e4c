"""The baselines' runs and each task's regret scale, which are cached because they take over an hour on one core.

Run this module to compute the missing results. After changing a family or a baseline, delete stored.jsonl first.
"""

import json
import math
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

from benchmarks.common import create_argument_parser
from benchmarks.search.baselines import run_baseline
from benchmarks.search.families import FAMILIES
from benchmarks.search.problem import BenchmarkProblem

RESULTS_PATH = Path(__file__).with_name("stored.jsonl")
# These are the budgets without and with pruning, in units of the epochs of one complete trial.
UNPRUNED_BUDGET = 60
PRUNED_BUDGET = 30

# A baseline is named by its sampler and its pruner. Its run count is per family, and is divided among the tasks.
UNPRUNED_RUN_COUNTS = {"random": 90, "tpe": 45, "gp": 18, "cqr": 6}
# In these families the GP baseline's regret is close to hpsearch's, so the GP baseline has more runs.
RUN_COUNT_OVERRIDES = {family: {"gp": 36} for family in ("lcbench", "nasbench", "sparse")}
# A baseline that takes minutes per run has one run on each of the first three tasks.
SLOW_RUN_COUNT = 3
PRUNED_RUN_COUNTS = {
    **dict.fromkeys(["random median", "random hyperband", "tpe median", "tpe hyperband"], 18),
    **dict.fromkeys(["gp median", "gp hyperband", "cqr asha"], SLOW_RUN_COUNT),
}


@cache
def load_problem(data_directory: Path, family: str, task) -> BenchmarkProblem:
    return FAMILIES[family](data_directory, task)


def list_runs(family: str, split: str, run_count: int) -> list[tuple]:
    """Return about `run_count` pairs of a task and a seed, with the same number for each task of `split`."""
    tasks = FAMILIES[family].get_tasks(split)[: SLOW_RUN_COUNT if run_count == SLOW_RUN_COUNT else None]
    repetitions = range(math.ceil(run_count / len(tasks)))
    return [(task, 1000 * repetition + index) for repetition in repetitions for index, task in enumerate(tasks)]


def get_baseline_run_counts(family: str, split: str, include_pruned: bool = False) -> dict[str, int]:
    """Return each baseline's run count on `split` of `family`. The slow baselines run only on the held-out tasks.

    `include_pruned` adds the baselines that use a pruner, if the family has learning curves.
    """
    run_counts = UNPRUNED_RUN_COUNTS | RUN_COUNT_OVERRIDES.get(family, {})
    if include_pruned and FAMILIES[family].EPOCHS > 1:
        run_counts |= PRUNED_RUN_COUNTS
    return {name: count for name, count in run_counts.items() if split == "held_out" or not _is_slow_baseline(name)}


def _is_slow_baseline(name: str) -> bool:
    return name.startswith(("gp", "cqr"))


@cache
def read_stored_results() -> dict[tuple, list]:
    """Return the results by (family, task, baseline, seed). The baseline and seed of a regret scale are None."""
    rows = map(json.loads, RESULTS_PATH.read_text().splitlines() if RESULTS_PATH.exists() else [])
    return {tuple(key): result for *key, result in rows}


def generate_required_keys() -> Iterator[tuple]:
    """Yield the key of every result: regret scales, then fast baselines, then slow baselines, with runs interleaved."""
    for family, problem_class in FAMILIES.items():
        yield from ((family, task, None, None) for task in problem_class.TUNING_TASKS + problem_class.HELD_OUT_TASKS)
    priorities = {
        (family, task, baseline, seed): (_is_slow_baseline(baseline), index / run_count)
        for family in FAMILIES
        for split in ("tuning", "held_out")
        for baseline, run_count in get_baseline_run_counts(family, split, include_pruned=True).items()
        for index, (task, seed) in enumerate(list_runs(family, split, run_count))
    }
    yield from sorted(priorities, key=priorities.__getitem__)


def compute_result_row(data_directory: Path, family: str, task, baseline: str | None, seed: int) -> list:
    """Return `[family, task, baseline, seed, steps]`. If `baseline` is None, the last item is the regret scale."""
    problem = load_problem(data_directory, family, task)
    if not baseline:
        return [family, task, None, None, problem.compute_regret_scale()]
    sampler_name, _, pruner_name = baseline.partition(" ")
    max_epochs = problem.EPOCHS * (PRUNED_BUDGET if pruner_name else UNPRUNED_BUDGET)
    return [family, task, baseline, seed, run_baseline(problem, sampler_name, pruner_name or "none", seed, max_epochs)]


def main() -> None:
    data_directory = create_argument_parser(__doc__, with_data_directory=True).parse_args().data
    missing_keys = [key for key in generate_required_keys() if key not in read_stored_results()]
    with ProcessPoolExecutor(2) as pool, RESULTS_PATH.open("a") as stream:
        for future in as_completed(pool.submit(compute_result_row, data_directory, *key) for key in missing_keys):
            print(json.dumps(future.result(), separators=(",", ":")), file=stream, flush=True)


if __name__ == "__main__":
    main()
