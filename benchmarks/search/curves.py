"""Normalized regret as a function of the budget, for hpsearch and for the baselines."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.search import stored
from benchmarks.search.families import FAMILIES
from benchmarks.search.problem import MAX_REGRET
from benchmarks.search.simulation import SearchOptions, SimulationResult, simulate_study

# These are the columns of the steps of a `SearchTrace`.
EPOCHS_COLUMN, SECONDS_COLUMN, LOSS_COLUMN = 1, 2, 3


@dataclass
class RegretCurves:
    """The regret curves of one optimizer.

    Attributes:
        regrets: The normalized regrets, with shape (tasks, seeds, budgets).
        budgets: The budgets at which the regrets are measured, with shape (budgets,).
        worker_utilization: The fraction of the time in which the workers were busy.
    """

    regrets: np.ndarray
    budgets: np.ndarray
    worker_utilization: float = 1.0

    def estimate_regret_at(self, budget: float) -> tuple[float, float]:
        """Return the mean regret at `budget`, and its standard error over seeds, or over tasks if there is one seed."""
        regrets = self.regrets[..., np.abs(self.budgets - budget).argmin()]
        variance = regrets.var(axis=1, ddof=1).mean() if regrets.shape[1] > 1 else regrets.var(ddof=1)
        return float(regrets.mean()), float(np.sqrt(variance / regrets.size))

    def compute_final_regret(self) -> float:
        return self.estimate_regret_at(self.budgets[-1])[0]

    def find_required_budget(self, target_regret: float) -> float:
        """Return the smallest budget at which the mean regret is at most `target_regret`, or infinity."""
        return float(min(self.budgets[self.regrets.mean(axis=(0, 1)) <= target_regret + 1e-9], default=np.inf))

    def draw_bootstrap_sample(self, rng: np.random.Generator) -> RegretCurves:
        """Return curves with each task's seeds resampled by `rng`, or with the tasks resampled if there is one seed."""
        task_count, seed_count, _ = self.regrets.shape
        if seed_count == 1:
            return RegretCurves(self.regrets[rng.integers(task_count, size=task_count)], self.budgets)
        seed_indices = rng.integers(seed_count, size=(task_count, seed_count))
        return RegretCurves(self.regrets[np.arange(task_count)[:, None], seed_indices], self.budgets)


class FamilyBenchmark:
    """Loads and measures regret curves on the tasks in `split` of the family `name`."""

    def __init__(self, data_directory: Path, name: str, split: str) -> None:
        self.data_directory, self.name, self.split = data_directory, name, split
        self.epoch_count = FAMILIES[name].EPOCHS
        self.tasks = FAMILIES[name].get_tasks(split)

    def load_baseline_curves(self, include_pruned: bool) -> dict[str, RegretCurves]:
        """Return the stored regret curves by baseline name. `include_pruned` adds the baselines that use a pruner."""
        max_budget = stored.PRUNED_BUDGET if include_pruned else stored.UNPRUNED_BUDGET
        runs_by_baseline = self._load_baseline_runs(include_pruned)
        return {name: self._compute_epoch_curves(runs, max_budget) for name, runs in runs_by_baseline.items()}

    def measure_hpsearch_curves(self, options: SearchOptions, run_count: int, max_budget: float) -> RegretCurves:
        """Return the regret curves of about `run_count` searches with `options`.

        Each search trains for as many epochs as `max_budget` complete trials.
        """
        unlimited_seconds = dict.fromkeys(self.tasks, np.inf)
        results = self._simulate_runs(options, run_count, max_budget * self.epoch_count, unlimited_seconds)
        curves = self._compute_epoch_curves([(task, result.steps) for task, result in results], max_budget)
        curves.worker_utilization = float(np.mean([result.worker_utilization for _, result in results]))
        return curves

    def measure_optuna_integration_curves(self, run_count: int) -> RegretCurves:
        """Return the regret curves of about `run_count` runs of hpsearch's Optuna sampler through `run_baseline`."""
        rows = Parallel(2)(
            delayed(stored.compute_result_row)(self.data_directory, self.name, task, "hpsearch", seed)
            for task, seed in stored.list_runs(self.name, self.split, run_count)
        )
        return self._compute_epoch_curves([(task, steps) for _, task, _, _, steps in rows], stored.UNPRUNED_BUDGET)

    def measure_time_curves(
        self, variants: Iterable[SearchOptions], run_count: int
    ) -> tuple[dict[str, RegretCurves], list[RegretCurves]]:
        """Return the curves of the baselines and of hpsearch's `variants`, over fractions of a time limit.

        A task's time limit is the lowest median time that any baseline needed for 60 trials.
        """
        runs_by_baseline = self._load_baseline_runs(include_pruned=False)
        time_limits = {
            task: min(
                np.median([steps[-1][SECONDS_COLUMN] for run_task, steps in runs if run_task == task])
                for runs in runs_by_baseline.values()
            )
            for task in self.tasks
        }

        def compute_time_curves(runs: list[tuple]) -> RegretCurves:
            return self._compute_curves(runs, np.arange(1, 101) / 100, SECONDS_COLUMN, time_limits)

        hpsearch_curves = []
        for options in variants:
            results = self._simulate_runs(options, run_count, 5 * stored.UNPRUNED_BUDGET, time_limits)
            hpsearch_curves.append(compute_time_curves([(task, result.steps) for task, result in results]))
        return {name: compute_time_curves(runs) for name, runs in runs_by_baseline.items()}, hpsearch_curves

    def _load_baseline_runs(self, include_pruned: bool) -> dict[str, list[tuple]]:
        """Return the task and steps of each stored run, by baseline. `include_pruned` adds baselines with a pruner."""
        results = stored.read_stored_results()
        return {
            baseline: [
                (task, results[self.name, task, baseline, seed])
                for task, seed in stored.list_runs(self.name, self.split, run_count)
            ]
            for baseline, run_count in stored.get_baseline_run_counts(self.name, self.split, include_pruned).items()
        }

    def _simulate_runs(
        self, options: SearchOptions, run_count: int, max_epochs: float, time_limits: dict
    ) -> list[tuple[object, SimulationResult]]:
        return Parallel(2)(
            delayed(_simulate_run)(self.data_directory, self.name, task, options, seed, max_epochs, time_limits[task])
            for task, seed in stored.list_runs(self.name, self.split, run_count)
        )

    def _compute_epoch_curves(self, runs: Iterable[tuple], max_budget: float) -> RegretCurves:
        """Return the curves of `runs` at each quarter of a complete trial's epochs, up to `max_budget` trials."""
        budgets = np.arange(1, 4 * max_budget + 1) / 4
        return self._compute_curves(runs, budgets, EPOCHS_COLUMN, dict.fromkeys(self.tasks, self.epoch_count))

    def _compute_curves(self, runs: Iterable[tuple], budgets: np.ndarray, column: int, units: dict) -> RegretCurves:
        """Return the regret curves of `runs`, sampled where the steps' `column` reaches `budgets * units[task]`."""
        regrets_by_task = defaultdict(list)
        for task, step_rows in runs:
            steps = np.array(step_rows)
            best_loss, unit_regret_loss = stored.read_stored_results()[self.name, task, None, None]
            step_counts = np.searchsorted(steps[:, column], budgets * units[task], "right")
            losses = np.array([np.inf, *steps[:, LOSS_COLUMN]])[step_counts]
            regrets_by_task[task].append(np.minimum((losses - best_loss) / (unit_regret_loss - best_loss), MAX_REGRET))
        return RegretCurves(np.array(list(regrets_by_task.values())), budgets)


def _simulate_run(
    data_directory: Path, family: str, task, options: SearchOptions, seed: int, max_epochs: float, max_seconds: float
) -> tuple[object, SimulationResult]:
    problem = stored.load_problem(data_directory, family, task)
    return task, simulate_study(problem, options, seed, max_epochs, max_seconds)
