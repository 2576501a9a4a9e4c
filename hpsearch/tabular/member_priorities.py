"""Tell the ensemble sampler which trials to search near."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpsearch.core.trial import Trial
from hpsearch.tabular.ensemble import EnsembleOptions, SelectionLoss, select_weights
from hpsearch.tabular.families.combined import FAMILY_PARAMETER
from hpsearch.tabular.task import TabularTask
from hpsearch.tabular.trial_predictions import TrialPredictions

MAX_SAMPLE_ROW_COUNT = 8000
EXPLORATION_WEIGHT = 0.05  # added for the best trial of each family, so that no family is abandoned
COST_EXPONENT = 0.5  # a member's share of the time is then proportional to its weight × √cost


@dataclass
class MemberPrioritizer:
    """Gives each member of the current ensemble a priority that rises with its weight and falls with its cost.

    Attributes:
        find_directory: Returns the directory of a trial, which holds its predictions.
        estimate_seconds: Returns the training time of a trial, without a clock.
        max_inference_cost: A trial whose predictor costs more cannot be a member.
    """

    task: TabularTask
    find_directory: Callable[[Trial], Path]
    estimate_seconds: Callable[[Trial], float]
    max_inference_cost: float
    options: EnsembleOptions
    _row_scores: dict[tuple[int, int], np.ndarray | None] = field(default_factory=dict)  # by number and epoch count

    def __post_init__(self) -> None:
        task = self.task
        self._labels = np.concatenate([task.labels[task.fold_assignment == fold] for fold in range(task.fold_count)])
        self._sample = slice(None, None, -(-len(self._labels) // MAX_SAMPLE_ROW_COUNT))
        self._loss = SelectionLoss.from_task(task, self._labels[self._sample])

    def prioritize_members(self, trials: list[Trial]) -> list[tuple[Trial, float]]:
        """Return those of the scored `trials` that have a positive priority, each with that priority."""
        self._row_scores = {(trial.number, trial.epoch_count): self._load_row_scores(trial) for trial in trials}
        scores_by_index = {
            index: scores for index, scores in enumerate(self._row_scores.values()) if scores is not None
        }
        weights = np.zeros(len(trials))
        if scores_by_index:
            row_scores = np.array(list(scores_by_index.values()))
            weights[list(scores_by_index)] = select_weights(row_scores, self._loss, self.options)
        worst_first = sorted(range(len(trials)), key=lambda index: -self.task.ranking.compute_loss(trials[index]))
        best_by_family = {trials[index].params.get(FAMILY_PARAMETER): index for index in worst_first}
        weights[list(best_by_family.values())] += EXPLORATION_WEIGHT
        return [
            (trial, weight / self.estimate_seconds(trial) ** COST_EXPONENT)
            for trial, weight in zip(trials, weights.tolist(), strict=True)
            if weight
        ]

    def _load_row_scores(self, trial: Trial) -> np.ndarray | None:
        if (key := (trial.number, trial.epoch_count)) in self._row_scores:
            return self._row_scores[key]
        predictions = TrialPredictions.load(self.find_directory(trial), len(self._labels), includes_outputs=False)
        if not predictions or predictions.inference_cost > self.max_inference_cost:
            return None
        return predictions.row_scores[self._sample].copy()
