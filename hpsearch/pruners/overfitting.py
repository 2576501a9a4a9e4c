"""A pruner for ensembles, to which a trial can contribute without coming close to the best score."""

from hpsearch.core.job import OverfittingRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial
from hpsearch.pruners.base import Pruner
from hpsearch.pruners.rules import LearningCurveRule
from hpsearch.samplers.base import LossEstimate


class OverfittingPruner(Pruner):
    """Stops a trial only if it overfits, and resumes it only if early stopping is disabled."""

    def __init__(
        self, space: SearchSpace, ranking: Ranking, max_epochs: int | None, overfitting_rule: OverfittingRule | None
    ) -> None:
        super().__init__(space, ranking, max_epochs, overfitting_rule)
        self._paused_losses: dict[int, float] = {}  # by trial number

    @classmethod
    def supports_ranking(cls, ranking: Ranking) -> bool:
        return not ranking.secondary_objectives

    def observe_trial(self, trial: Trial, can_resume: bool) -> list[tuple[Trial, LossEstimate]]:
        loss = self.ranking.compute_loss(trial)
        if can_resume:
            self._paused_losses[trial.number] = loss
        else:
            self._paused_losses.pop(trial.number, None)
        return [(trial, LossEstimate(loss))]

    def create_rule(self) -> LearningCurveRule | None:
        return LearningCurveRule(self.overfitting_rule) if self.overfitting_rule else None

    def select_trial_to_resume(self) -> None:
        return None

    def select_remaining_contender(self) -> None:
        return None

    def select_best_paused_trial(self) -> int | None:
        return min(self._paused_losses, key=self._paused_losses.__getitem__, default=None)

    def resume_trial(self, number: int) -> None:
        self._paused_losses.pop(number, None)
