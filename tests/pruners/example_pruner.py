"""A minimal pruner, which shows that a new pruner needs only one module and a registry entry."""

import statistics
from dataclasses import dataclass

from hpsearch.core.trial import TrialState
from hpsearch.pruners.base import Pruner
from hpsearch.samplers.base import LossEstimate

DECISION_EPOCH = 2


@dataclass(frozen=True)
class ThresholdRule:
    """Prunes a trial whose loss at `DECISION_EPOCH` exceeds `max_loss`."""

    max_loss: float

    def should_prune(self, losses, epoch_losses, metrics):
        return len(losses) == DECISION_EPOCH and losses[-1] > self.max_loss


class MedianPruner(Pruner):
    """Pauses a trial whose loss at `DECISION_EPOCH` exceeds the median loss of the complete trials at that epoch."""

    def __init__(self, space, ranking, max_epochs, overfitting_rule):
        super().__init__(space, ranking, max_epochs, overfitting_rule)
        self._reference_losses = []
        self._paused_losses = {}

    @classmethod
    def supports_ranking(cls, ranking):
        return not ranking.required_metrics

    def observe_trial(self, trial, can_resume):
        loss = self.ranking.compute_loss(trial)
        self._paused_losses.pop(trial.number, None)
        if trial.is_partial and can_resume:
            self._paused_losses[trial.number] = loss
        elif trial.state is TrialState.COMPLETE and len(trial.curve) >= DECISION_EPOCH:
            self._reference_losses.append(self.ranking.to_loss(trial.curve[DECISION_EPOCH - 1]))
        return [(trial, LossEstimate(loss))]

    def create_rule(self):
        return ThresholdRule(statistics.median(self._reference_losses)) if self._reference_losses else None

    def select_trial_to_resume(self):
        number, rule = self.select_best_paused_trial(), self.create_rule()
        return number if number and rule and self._paused_losses[number] <= rule.max_loss else None

    def select_remaining_contender(self):
        return self.select_trial_to_resume()

    def select_best_paused_trial(self):
        return min(self._paused_losses, key=self._paused_losses.get, default=None)

    def resume_trial(self, number):
        self._paused_losses.pop(number, None)
        return None
