"""Lookup-table tasks with a secondary metric, and the evaluation of a search on one of them.

In this module, `points` has shape (trials, 2), and holds the loss and the secondary metric of each trial.
"""

from functools import cache, cached_property

import numpy as np

from benchmarks.search.families.tables import FCNet, NASBench
from benchmarks.search.problem import MAX_REGRET

# Each family has a problem class and the name of its secondary metric.
FAMILIES = {"fcnet": (FCNet, "model_size"), "nasbench": (NASBench, "latency")}
# This fraction of a table's points satisfies the constraint on the secondary metric.
FEASIBLE_FRACTION = 0.2


class MultiObjectiveTask:
    """The task `name` of `family`, with the loss and the family's secondary metric as its outputs."""

    def __init__(self, family: str, name: str) -> None:
        problem_class, self.secondary_metric = FAMILIES[family]
        self.problem, self.space = problem_class(None, name), problem_class.SPACE

    def evaluate_params(self, params: dict) -> tuple[float, float]:
        """Return the loss and the secondary metric at `params`."""
        secondary_value = float(np.mean(self.problem.get_row(params)[self.secondary_metric]))
        return self.problem.compute_mean_loss(params), secondary_value

    @cached_property
    def all_points(self) -> np.ndarray:
        """The loss and the secondary metric of every entry of the lookup table, with shape (entries, 2)."""
        params_list = (
            {name: entry["values"][int(digit)] for (name, entry), digit in zip(self.space.items(), key, strict=True)}
            for key in self.problem.results_by_key
        )
        return np.array(list(map(self.evaluate_params, params_list)))

    @cached_property
    def constraint_bound(self) -> float:
        return float(np.quantile(self.all_points[:, 1], FEASIBLE_FRACTION))

    @cached_property
    def _reference_point(self) -> np.ndarray:
        """The hypervolume reference point: the median loss and the maximum secondary metric of `all_points`."""
        return np.array([np.median(self.all_points[:, 0]), self.all_points[:, 1].max()])

    @cached_property
    def _max_hypervolumes(self) -> dict[str, float]:
        return {scale: self._compute_hypervolume(self.all_points, scale) for scale in ("linear", "log")}

    def _compute_hypervolume(self, points: np.ndarray, scale: str) -> float:
        reference_point = self._reference_point
        if scale == "log":
            points, reference_point = np.log(points), np.log(reference_point)
        points = np.minimum(points[np.argsort(points[:, 1])], reference_point)
        widths = np.diff(points[:, 1], append=reference_point[1])
        return float(widths @ (reference_point[0] - np.minimum.accumulate(points[:, 0])))

    def compute_hypervolume_regrets(self, points: np.ndarray, scale: str) -> np.ndarray:
        """Return 1 - hypervolume / true Pareto front's hypervolume for each prefix of `points`, measured on `scale`."""
        hypervolumes = [self._compute_hypervolume(points[:count], scale) for count in range(1, len(points) + 1)]
        return 1 - np.array(hypervolumes) / self._max_hypervolumes[scale]

    def compute_constrained_regrets(self, points: np.ndarray) -> np.ndarray:
        """Return the normalized regret of the best feasible loss in each prefix of `points`, capped at `MAX_REGRET`.

        The regret is 0 at the minimum of the lookup table's feasible losses, and 1 at their 10% quantile.
        """
        feasible_losses = self.all_points[self.all_points[:, 1] <= self.constraint_bound, 0]
        best_loss, unit_regret_loss = np.quantile(feasible_losses, [0, 0.1])
        losses = np.minimum.accumulate(np.where(points[:, 1] <= self.constraint_bound, points[:, 0], np.inf))
        return np.minimum((losses - best_loss) / (unit_regret_loss - best_loss), MAX_REGRET)


@cache
def load_task(family: str, name: str) -> MultiObjectiveTask:
    return MultiObjectiveTask(family, name)


def get_task_names(family: str, split: str) -> tuple[str, ...]:
    problem_class, _ = FAMILIES[family]
    return problem_class.get_tasks(split)
