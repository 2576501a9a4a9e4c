"""The multi-objective pruner, which compares each learning curve with those of the trials on the Pareto front."""

from dataclasses import replace

import numpy as np

from hpsearch.core.job import OverfittingRule, PruningRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial
from hpsearch.pruners.extrapolation import MIN_CURVE_LENGTH
from hpsearch.pruners.learning_curve import DEFAULT_LEARNING_CURVE_OPTIONS, LearningCurveOptions, LearningCurvePruner
from hpsearch.pruners.rules import FrontMember, LearningCurveRule, ParetoFrontRule
from hpsearch.samplers.base import LossEstimate


class ParetoFrontPruner(LearningCurvePruner):
    """Pauses a trial if it underperforms a fully trained trial that is no worse in any secondary objective."""

    def __init__(
        self,
        space: SearchSpace,
        ranking: Ranking,
        max_epochs: int | None,
        overfitting_rule: OverfittingRule | None,
        options: LearningCurveOptions = DEFAULT_LEARNING_CURVE_OPTIONS,
    ) -> None:
        super().__init__(space, ranking, max_epochs, overfitting_rule, options)
        self._front_trials: list[Trial] = []  # The Pareto front of the fully trained trials.
        self._front_rule = ParetoFrontRule(ranking, [], overfitting_rule)

    @classmethod
    def supports_ranking(cls, ranking: Ranking) -> bool:
        return bool(ranking.secondary_objectives)

    def observe_trial(self, trial: Trial, can_resume: bool) -> list[tuple[Trial, LossEstimate]]:
        estimates = super().observe_trial(trial, can_resume)
        extrapolator = self._extrapolator
        if len(trial.curve) >= MIN_CURVE_LENGTH and extrapolator.horizon and extrapolator.is_fully_trained(trial):
            other_trials = [other for other in self._front_trials if other.number != trial.number]
            self._front_trials = self.ranking.compute_pareto_front([*other_trials, trial])
            members = list(map(self._create_front_member, self._front_trials))
            self._front_rule = replace(self._front_rule, front=members)
        return estimates

    def _create_front_member(self, trial: Trial) -> FrontMember:
        """Return the `FrontMember` for `trial`.

        Its loss limits use the largest remaining improvement among the curve of `trial` and the reference curves.
        """
        extrapolator = self._extrapolator
        curve = extrapolator.compute_loss_curve(trial)[: extrapolator.horizon]
        curve = np.pad(curve, (0, extrapolator.horizon - len(curve)), "edge")
        remaining_improvements = np.maximum(curve - curve[-1], extrapolator.remaining_improvements.max(axis=0))
        rule = LearningCurveRule(
            target_loss=float(curve[-1]),
            loss_limits=self._compute_loss_limits(curve[-1], remaining_improvements),
            warmup_improvement=self._options.warmup_fraction * float(np.ptp(curve)),
        )
        return FrontMember(self.ranking.compute_secondary_losses(trial.metrics), rule)

    def create_rule(self) -> PruningRule | None:
        """Return the rule for a new trial, or None while secondary metrics may improve and cannot be predicted."""
        return self._front_rule if self._are_metrics_static else None

    def select_trial_to_resume(self) -> int | None:
        """Return the number of the oldest paused trial that the current rule would not prune, or None."""
        for number, losses in self._paused_curves.items():
            metrics = self._partial_trials[number].metrics
            if not (self._are_metrics_static and self._front_rule.is_underperforming(losses, metrics)):
                return number
        return None

    def select_remaining_contender(self) -> int | None:
        return self.select_trial_to_resume()

    def resume_trial(self, number: int) -> PruningRule | None:
        """Record that trial `number` is no longer paused, and return None, so that it trains to its last epoch."""
        self._paused_curves.pop(number, None)
        return None
