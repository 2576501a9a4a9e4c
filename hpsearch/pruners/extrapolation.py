"""Estimates the final loss of a pruned trial from the learning curves of the best fully trained trials."""

import math

import numpy as np

from hpsearch.core.job import OverfittingRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.trial import Params, Trial, TrialState
from hpsearch.samplers.base import LossEstimate

DEFAULT_REFERENCE_CURVE_COUNT = 3
MIN_CURVE_LENGTH = 3


class CurveExtrapolator:
    """Stores the loss curves of the best `reference_curve_count` fully trained, feasible trials.

    Attributes:
        reference_curves: The stored loss curves, best first, with shape (curves, horizon).
        remaining_improvements: The amount by which each curve still decreased after each epoch, with the same shape.
        best_params: The parameters of the trial with the best reference curve.
    """

    def __init__(
        self,
        ranking: Ranking,
        max_epochs: int | None = None,
        overfitting_rule: OverfittingRule | None = None,
        reference_curve_count: int = DEFAULT_REFERENCE_CURVE_COUNT,
    ) -> None:
        self._ranking = ranking
        self._max_epochs = max_epochs
        self._overfitting_rule = overfitting_rule
        self._reference_curve_count = reference_curve_count
        self._unpadded_curves: list[np.ndarray] = []
        self._median_improvements: list[float] = []
        self.reference_curves = self.remaining_improvements = np.zeros((0, 0))
        self.best_params: Params = {}

    @property
    def horizon(self) -> int:
        """The number of epochs of a fully trained trial, or 0 if there is no reference curve yet."""
        return self.reference_curves.shape[1]

    def compute_loss_curve(self, trial: Trial) -> np.ndarray:
        """Return the loss by which `trial` would have been ranked after each epoch."""
        losses = self._ranking.to_loss(np.array(trial.curve))
        return np.minimum.accumulate(losses) if self._ranking.score_aggregation == "best" else losses

    def is_fully_trained(self, trial: Trial) -> bool:
        """Return whether `trial` is complete, or was stopped after it had begun to overfit."""
        if trial.is_partial and self._overfitting_rule:
            losses = list(map(self._ranking.to_loss, trial.curve[-self._overfitting_rule.window_epochs :]))
            return self._overfitting_rule.detects_overfitting(losses, self._ranking.compute_loss(trial))
        return trial.state is TrialState.COMPLETE

    def observe_trial(self, trial: Trial) -> bool:
        """Add the curve of `trial` to the reference curves if it qualifies, and return whether it was added."""
        if len(trial.curve) < MIN_CURVE_LENGTH or not self.is_fully_trained(trial):
            return False
        if not self._ranking.is_feasible(trial):
            return False
        losses, curves = self.compute_loss_curve(trial), self._unpadded_curves
        if len(curves) == self._reference_curve_count and losses[-1] >= curves[-1][-1]:
            return False
        if not curves or losses[-1] < curves[0][-1]:
            self.best_params = trial.params
        curves = sorted([*curves, losses], key=lambda curve: curve[-1])[: self._reference_curve_count]
        self._unpadded_curves = curves

        # A trial that overfitted ended before the horizon and would not have improved, so its last loss is repeated.
        horizon = self._max_epochs if self._overfitting_rule and self._max_epochs else max(map(len, curves))
        self.reference_curves = np.array([np.pad(curve, (0, horizon - len(curve)), "edge") for curve in curves])
        self.remaining_improvements = self.reference_curves - self.reference_curves[:, -1:]
        self._median_improvements = np.median(self.remaining_improvements, axis=0).tolist()
        return True

    def estimate_final_loss(self, trial: Trial) -> LossEstimate:
        """Return the estimated final loss of `trial`.

        For a partial trial, the estimate is its loss minus the median remaining improvement of the reference curves.
        The subtraction never lowers the estimate below the best final loss.
        """
        loss = self._ranking.compute_loss(trial)
        if not trial.is_partial or not self._unpadded_curves or self.is_fully_trained(trial):
            return LossEstimate(loss)
        epoch = max(trial.progress, 1)
        # The slope of the trial's curve is not used, because it biases the sampler toward slowly converging trials.
        extrapolated_loss = loss - self._median_improvements[min(epoch, self.horizon) - 1]
        lower_bound = min(loss, float(self.reference_curves[0, -1]))
        extrapolated_fraction = 1 - math.log(epoch) / math.log(max(self.horizon, epoch))
        return LossEstimate(max(extrapolated_loss, lower_bound), extrapolated_fraction)
