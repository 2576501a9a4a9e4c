"""Measures how many trials hpsearch needs to match 100 trials of the best Optuna sampler, on tasks with two metrics."""

import numpy as np
from joblib import Parallel, delayed

from benchmarks.common import create_argument_parser, print_table
from benchmarks.fronts.baselines import MODES, SEED_COUNTS, TRIAL_COUNT, get_seeds, read_stored_results
from benchmarks.fronts.tasks import FAMILIES, get_task_names, load_task
from benchmarks.search.curves import RegretCurves
from hpsearch.api.configs import resolve_config
from hpsearch.engine.study import Study

EARLY_TRIAL_COUNT = 50
# This maps each mode to its row titles and their hypervolume scales. A scale of None selects the constrained regret.
SCALES_BY_MODE = {"front": {"front, linear": "linear", "front, log": "log"}, "cap": {"cap": None}}

# This maps a task's name to its runs. A run holds the loss and the secondary metric of each trial.
RunsByTask = dict[str, list]


def run_hpsearch(family: str, task_name: str, mode: str, seed: int, trial_count: int) -> np.ndarray:
    """Search `task_name` in `mode`, and return each trial's loss and secondary metric, with shape (trial_count, 2)."""
    task = load_task(family, task_name)
    if mode == "cap":
        objectives = {"metric": "loss", "goal": "minimize", "require": [f"second <= {task.constraint_bound!r}"]}
    else:
        objectives = {"metric": ["loss", "second"], "goal": ["minimize"] * 2}
    config = resolve_config({"function": "-", "seed": seed, "space": task.space, "search": {"window": 1}} | objectives)
    study, points = Study(config), []
    study.open_round(1, config.space, trial_count)
    while job := study.ask():
        loss, secondary_value = task.evaluate_params(job.params)
        points.append((loss, secondary_value))
        trial = job.create_trial()
        trial.score, trial.metrics = loss, {"second": secondary_value}
        study.tell(trial)
    return np.array(points)


def collect_runs(family: str, split: str, mode: str, seed_count: int) -> dict[str, RunsByTask]:
    """Return the runs in `mode` on the tasks in `split` of `family`, keyed by optimizer name.

    The baselines' runs are read from stored.jsonl. The last entry holds `seed_count` new runs of hpsearch on each task.
    """
    task_names, stored_results = get_task_names(family, split), read_stored_results()
    runs_by_optimizer = {
        baseline: {
            name: [stored_results[family, name, mode, baseline, seed] for seed in get_seeds(baseline, split)]
            for name in task_names
        }
        for baseline in SEED_COUNTS
    }
    runs_by_optimizer["hpsearch"] = {
        name: Parallel(2)(delayed(run_hpsearch)(family, name, mode, seed, TRIAL_COUNT) for seed in range(seed_count))
        for name in task_names
    }
    return runs_by_optimizer


def compute_regret_curves(family: str, runs_by_task: RunsByTask, scale: str | None) -> RegretCurves:
    def compute_regrets(task_name: str, points: np.ndarray) -> np.ndarray:
        task = load_task(family, task_name)
        return task.compute_hypervolume_regrets(points, scale) if scale else task.compute_constrained_regrets(points)

    regrets = np.array([[compute_regrets(name, np.array(run)) for run in runs] for name, runs in runs_by_task.items()])
    return RegretCurves(regrets, np.arange(1, regrets.shape[2] + 1))


def compare_regrets(family: str, runs_by_optimizer: dict[str, RunsByTask], scale: str | None) -> list:
    """Return the formatted regrets of `runs_by_optimizer`, and the trials hpsearch needs to match the best baseline.

    `scale` is the hypervolume scale, or None for the constrained regret.
    """
    *baseline_curves, curves = (compute_regret_curves(family, runs, scale) for runs in runs_by_optimizer.values())
    baseline_regrets = [baseline.estimate_regret_at(TRIAL_COUNT) for baseline in baseline_curves]
    regrets = [*baseline_regrets, curves.estimate_regret_at(EARLY_TRIAL_COUNT), curves.estimate_regret_at(TRIAL_COUNT)]
    required_trial_count = curves.find_required_budget(min(mean for mean, _ in baseline_regrets))
    return [*(f"{mean:.4f} ±{error:.4f}" for mean, error in regrets), required_trial_count]


def compute_infeasible_fraction(family: str, runs_by_task: RunsByTask) -> float:
    """Return the fraction of infeasible trials among the first `EARLY_TRIAL_COUNT` of each run in `runs_by_task`."""
    is_infeasible = [
        np.array(runs)[:, :EARLY_TRIAL_COUNT, 1] > load_task(family, name).constraint_bound
        for name, runs in runs_by_task.items()
    ]
    return float(np.mean(is_infeasible))


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the tuning tasks instead of the held-out tasks")
    parser.add_argument("--seeds", type=int, default=30, help="the number of hpsearch runs on each task")
    arguments = parser.parse_args()
    split = "tuning" if arguments.tuning else "held_out"
    regret_rows, infeasible_rows = [], []
    for family in FAMILIES:
        runs_by_mode = {mode: collect_runs(family, split, mode, arguments.seeds) for mode in MODES}
        for mode, runs_by_optimizer in runs_by_mode.items():
            for title, scale in SCALES_BY_MODE[mode].items():
                regret_rows.append([f"{family}, {title}", *compare_regrets(family, runs_by_optimizer, scale)])
        fractions = [compute_infeasible_fraction(family, runs) for runs in runs_by_mode["cap"].values()]
        infeasible_rows.append([family, *(f"{fraction:.0%}" for fraction in fractions)])
    regret_header = [
        "shortfall or regret",
        *(f"{baseline}, {TRIAL_COUNT}" for baseline in SEED_COUNTS),
        f"hpsearch, {EARLY_TRIAL_COUNT}",
        f"hpsearch, {TRIAL_COUNT}",
        "the best peer's result, at trial",
    ]
    print_table(regret_header, regret_rows)
    print_table([f"beyond the cap, of the first {EARLY_TRIAL_COUNT}", *SEED_COUNTS, "hpsearch"], infeasible_rows)


if __name__ == "__main__":
    main()
