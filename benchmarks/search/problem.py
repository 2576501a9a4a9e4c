"""The interface of a benchmark problem, and the trace of one search on a problem."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpsearch.api.configs import resolve_config

MAX_REGRET = 3.0


def build_range_entry(low: float, high: float, scale: str = "linear", value_type: str = "float", **extra_keys) -> dict:
    """Return the config entry of a parameter of `value_type` from `low` to `high` on `scale`, plus `extra_keys`."""
    return {"min": low, "max": high, "scale": scale, "type": value_type} | extra_keys


class TrainingResult(NamedTuple):
    """The loss after each epoch of one training run, and the duration of that run in seconds."""

    losses: list[float]
    seconds: float = 0.0


class BenchmarkProblem(ABC):
    """A family of tuning problems. An instance is one task of the family.

    Attributes:
        TUNING_TASKS: The tasks on which the search's options may be tuned.
        HELD_OUT_TASKS: The tasks whose results are reported.
        SPACE: The search space, as config entries.
        EPOCHS: The number of epochs of a complete trial.
        SCORE_AGGREGATION: Whether the score of a trial is its "best" or its "last" loss.
        REGRET_SAMPLE_COUNT: The number of random points whose lowest loss has a regret of 0.
        UNIT_REGRET_QUANTILE: The quantile of the losses of those random points that has a regret of 1.
    """

    TUNING_TASKS: tuple
    HELD_OUT_TASKS: tuple
    SPACE: dict
    EPOCHS = 1
    SCORE_AGGREGATION = "best"
    REGRET_SAMPLE_COUNT = 5_000
    UNIT_REGRET_QUANTILE = 0.1

    def __init__(self, data_directory: Path, task) -> None:
        self.data_directory, self.task = data_directory, task

    @classmethod
    def get_tasks(cls, split: str) -> tuple:
        """Return the tasks of `split`, which is "tuning" or "held_out"."""
        return {"tuning": cls.TUNING_TASKS, "held_out": cls.HELD_OUT_TASKS}[split]

    @abstractmethod
    def train_model(self, params: dict, seed: int) -> TrainingResult:
        """Return the losses and the duration of a complete training run with `params` and `seed`."""

    def compute_score(self, losses: list[float]) -> float:
        """Return the minimum or the last of `losses`, per `SCORE_AGGREGATION`, or infinity if a loss is not finite."""
        if not all(map(math.isfinite, losses)):
            return math.inf
        return min(losses) if self.SCORE_AGGREGATION == "best" else losses[-1]

    def compute_true_loss(self, params: dict, losses: list[float]) -> float:
        """Return the noise-free loss of a trial with `params` and the observed `losses`."""
        return self.compute_score(losses)

    def compute_final_losses(self, points: list[dict]) -> list[float]:
        """Return the noise-free loss of a complete training run at each of `points`."""
        return [self.compute_true_loss(params, self.train_model(params, 0).losses) for params in points]

    def compute_regret_scale(self) -> list[float]:
        """Return the two losses at which the normalized regret is 0 and 1."""
        space = resolve_config({"function": "-", "goal": "minimize", "space": self.SPACE}).space
        coordinates = np.random.default_rng(0).random((self.REGRET_SAMPLE_COUNT, len(space.tunable_parameters)))
        losses = sorted(self.compute_final_losses(space.decode_points(coordinates)))
        return [losses[0], losses[int(self.UNIT_REGRET_QUANTILE * self.REGRET_SAMPLE_COUNT)]]


class SearchTrace:
    """Records the budget that a search has used, and the true loss of its best trial.

    Attributes:
        steps: The trial count, epoch count, training seconds and true loss at each change of the best trial.
    """

    def __init__(self, problem: BenchmarkProblem) -> None:
        self.problem = problem
        self.trial_count = 0
        self.epoch_count = 0
        self.seconds = 0.0
        self.steps: list[list[float]] = []

    def record_training(self, training: TrainingResult, epoch_count: int, is_new_trial: bool = True) -> None:
        """Add `epoch_count` epochs of `training` to the used budget."""
        self.trial_count += is_new_trial
        self.epoch_count += epoch_count
        self.seconds += training.seconds * epoch_count / self.problem.EPOCHS

    def has_valid_score(self, losses: list[float]) -> bool:
        """Return whether `losses` gives a finite score. If the score is the last loss, the trial must be complete."""
        has_score = self.problem.SCORE_AGGREGATION == "best" or len(losses) == self.problem.EPOCHS
        return has_score and math.isfinite(self.problem.compute_score(losses))

    def record_best_trial(self, params: dict, losses: list[float]) -> None:
        """Append a step for the new best trial with `params` and `losses`, unless the true loss is unchanged."""
        loss = float(f"{self.problem.compute_true_loss(params, losses):.7g}")
        if not self.steps or self.steps[-1][-1] != loss:
            self.steps.append(self._create_step(loss))

    def get_final_steps(self) -> list[list[float]]:
        """Return `steps`, followed by a step for the total budget."""
        return [*self.steps, self._create_step(self.steps[-1][-1] if self.steps else 1e30)]

    def _create_step(self, loss: float) -> list[float]:
        return [self.trial_count, self.epoch_count, round(self.seconds, 2), loss]
