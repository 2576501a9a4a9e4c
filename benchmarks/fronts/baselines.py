"""Compute the Optuna runs that are missing from stored.jsonl. The runs are cached because the GP sampler is slow."""

import json
import warnings
from pathlib import Path

from benchmarks.fronts.tasks import FAMILIES, get_task_names, load_task
from benchmarks.search.baselines import OptunaBaseline

RESULTS_PATH = Path(__file__).with_name("stored.jsonl")
TRIAL_COUNT = 100
# The mode "front" minimizes both outputs. The mode "cap" minimizes the loss, and constrains the secondary metric.
MODES = ("front", "cap")
# These are the seed counts on each held-out task. A tuning task has a third as many seeds.
SEED_COUNTS = {"tpe": 15, "nsga": 15, "nsga 15": 15, "gp": 6}
# NSGA-II runs with its default population size, and with a smaller size for the budget of 100 trials.
POPULATION_SIZES = {"nsga": 50, "nsga 15": 15}


def get_seeds(baseline: str, split: str) -> range:
    return range(SEED_COUNTS[baseline] // (3 if split == "tuning" else 1))


def run_baseline(family: str, task_name: str, mode: str, baseline: str, seed: int) -> list[list[float]]:
    """Run the Optuna sampler `baseline` on `task_name` in `mode`, and return each trial's loss and secondary metric."""
    import optuna

    warnings.simplefilter("ignore")
    task = load_task(family, task_name)
    adapter = OptunaBaseline(task.problem, "random", "none", seed)
    if baseline in POPULATION_SIZES:
        sampler = optuna.samplers.NSGAIISampler(seed=seed, population_size=POPULATION_SIZES[baseline])
    else:
        sampler = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler}[baseline](seed=seed)
    adapter.study = optuna.create_study(sampler=sampler, directions=["minimize"] * (2 if mode == "front" else 1))
    points = []
    for _ in range(TRIAL_COUNT):
        loss, secondary_value = task.evaluate_params(adapter.suggest_params())
        if mode == "cap":
            adapter.trial.set_constraint("cap", secondary_value - task.constraint_bound)
        adapter.study.tell(adapter.trial, [loss, secondary_value] if mode == "front" else loss)
        points.append([float(f"{loss:.6g}"), secondary_value if mode == "cap" else float(f"{secondary_value:.6g}")])
    return points


def read_stored_results() -> dict[tuple, list]:
    """Return the results of `run_baseline`, keyed by its arguments."""
    rows = map(json.loads, RESULTS_PATH.read_text().splitlines() if RESULTS_PATH.exists() else [])
    return {tuple(key): points for *key, points in rows}


def main() -> None:
    # The slow GP baseline runs last, and the seeds are interleaved.
    priorities = {
        (family, task_name, mode, baseline, seed): (baseline == "gp", seed)
        for split in ("tuning", "held_out")
        for family in FAMILIES
        for task_name in get_task_names(family, split)
        for mode in MODES
        for baseline in SEED_COUNTS
        for seed in get_seeds(baseline, split)
    }
    stored_results = read_stored_results()
    with RESULTS_PATH.open("a") as stream:
        for key in sorted(priorities, key=priorities.__getitem__):
            if key not in stored_results:
                print(json.dumps([*key, run_baseline(*key)], separators=(",", ":")), file=stream, flush=True)


if __name__ == "__main__":
    main()
