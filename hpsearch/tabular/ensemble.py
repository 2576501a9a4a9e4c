"""Select an ensemble from the trials' row scores, by Caruana's greedy selection with replacement.

In this module, `row_scores` has one row per candidate, each a result of `trial_predictions.compute_row_scores`. `costs`
has one row per candidate and one column per resource, with the cost of one predictor as a fraction of the limit.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from hpsearch.tabular.task import TabularTask

# The epsilon is added to each probability in the selection loss, so that no single row dominates that loss.
PROBABILITY_EPSILON = 1e-7


@dataclass(frozen=True, kw_only=True)
class EnsembleOptions:
    """The constants of ensemble selection.

    Attributes:
        retained_model_count: The number of top trials whose model files are retained. Any other member is retrained.
        max_score_count: The maximum number of row scores, over all candidates, from which an ensemble is selected.
        step_count: The number of greedy steps, whose inverse is the resolution of the weights. Coarse weights keep
            the selection from overfitting the validation rows of a small table.
        max_refit_seed_count: The number of predictors that one member may have after a refit.
    """

    retained_model_count: int = 64
    max_score_count: int = 20_000_000
    step_count: int = 20
    max_refit_seed_count: int = 4


class SelectionLoss(NamedTuple):
    """The smooth error that selection minimizes, since the task's metric may be too coarse to rank the candidates."""

    kind: Literal["log_loss", "rmse", "mae"]
    row_weights: np.ndarray  # which sum to 1

    @classmethod
    def from_task(cls, task: TabularTask, labels: np.ndarray) -> SelectionLoss:
        """Return the loss of `task` on the rows that have `labels`."""
        row_weights = task.class_weights[labels].astype(float) if task.class_count else np.ones(len(labels))
        kind: Literal["log_loss", "rmse", "mae"] = "mae" if task.metric == "val_mae" else "rmse"
        return cls("log_loss" if task.class_count else kind, row_weights / row_weights.sum())

    def compute_errors(self, row_scores: np.ndarray) -> np.ndarray:
        """Return the error of `row_scores`, over the last axis."""
        if self.kind == "log_loss":
            return -np.log(row_scores + np.float32(PROBABILITY_EPSILON)) @ self.row_weights
        if self.kind == "mae":
            return np.abs(row_scores) @ self.row_weights
        return np.sqrt(np.square(row_scores, dtype=float) @ self.row_weights)


def select_weights(
    row_scores: np.ndarray, loss: SelectionLoss, options: EnsembleOptions, costs: np.ndarray | None = None
) -> np.ndarray:
    """Return the weight of each candidate. Each step adds the candidate within the limits that most reduces `loss`."""
    costs = np.zeros((len(row_scores), 1)) if costs is None else costs
    counts, score_sum = np.zeros(len(row_scores)), np.zeros_like(row_scores[0])
    best_error, best_weights = np.inf, counts
    for step in range(1, options.step_count + 1):
        is_member = counts > 0
        is_affordable = (costs[is_member].sum(axis=0) + costs <= 1).all(axis=1)
        indexes = np.flatnonzero(is_member | is_affordable | (step == 1))
        errors = loss.compute_errors((score_sum + row_scores[indexes]) / np.float32(step))
        counts[index := indexes[errors.argmin()]] += 1
        score_sum += row_scores[index]
        if errors.min() < best_error or step == 1:
            best_error, best_weights = errors.min(), counts / step
    return best_weights


def limit_weights(
    weights: np.ndarray, row_scores: np.ndarray, loss: SelectionLoss, costs: np.ndarray, options: EnsembleOptions
) -> np.ndarray:
    """Return `weights` if their members are within the limits of `costs`, or else the weights of a cheaper ensemble.

    Two ensembles compete: greedy selection within the limits, which may spend them on its first members, and the
    members of `weights` without those that contribute least for their cost.
    """
    if (costs[weights > 0].sum(axis=0) <= 1).all():
        return weights
    pruned = weights.copy()
    while len(members := np.flatnonzero(pruned)) > 1 and (is_exceeded := costs[members].sum(axis=0) > 1).any():
        member_weights, scores = pruned[members, None], row_scores[members]
        score_sum = (member_weights * scores).sum(axis=0)
        remaining_scores = (score_sum - member_weights * scores) / (member_weights.sum() - member_weights)
        increases = loss.compute_errors(remaining_scores) - loss.compute_errors(score_sum / member_weights.sum())
        pruned[members[np.argmin(increases / costs[members][:, is_exceeded].sum(axis=1))]] = 0
    pruned[members] = select_weights(row_scores[members], loss, options)
    alternatives = np.array([pruned, select_weights(row_scores, loss, options, costs)])
    return alternatives[loss.compute_errors(alternatives @ row_scores).argmin()]


def allocate_predictors(weights: np.ndarray, costs: np.ndarray, max_member_count: int) -> np.ndarray:
    """Return the number of predictors, from 1 to `max_member_count`, of each member with `weights` and `costs`.

    A member with weight w and n predictors contributes a variance of w² / n, and predictors are added in order of
    variance reduction per cost, within the limits.
    """
    counts = np.ones(len(weights), int)
    while (is_eligible := (counts < max_member_count) & (counts @ costs + costs <= 1).all(axis=1)).any():
        counts[np.argmax(is_eligible * weights**2 / (counts * (counts + 1) * costs.max(axis=1)))] += 1
    return counts
