"""The single-objective pruner, which compares each learning curve with those of the best fully trained trials."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from hpsearch.core.job import OverfittingRule, PruningRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial, TrialState
from hpsearch.pruners.base import Pruner
from hpsearch.pruners.extrapolation import DEFAULT_REFERENCE_CURVE_COUNT, CurveExtrapolator
from hpsearch.pruners.rules import LearningCurveRule, is_in_warmup
from hpsearch.pruners.successive_halving import SuccessiveHalving, SuccessiveHalvingOptions
from hpsearch.samplers.base import LossEstimate


@dataclass(frozen=True)
class LearningCurveOptions:
    """Tuning constants of `LearningCurvePruner` and `ParetoFrontPruner`.

    Attributes:
        reference_curve_count: The number of best fully trained trials whose curves are the reference.
        tolerance_factor: A loss may exceed the best final loss by this multiple of the largest remaining improvement
            of a reference curve.
        grace_fraction: The fraction of the epochs, at the start and at the end, in which no loss limit applies.
        continue_quantile: Under successive halving, the fraction of a rung that continues without a pause.
        resume_quantile: Under successive halving, the fraction of a rung that is resumed after a pause.
        warmup_fraction: A trial is in warmup until it has improved by this fraction of the best curve's range.
        second_descent_factor: A trial that is within this multiple of the best curve's range from the best loss can
            still become the best through a second descent.
        first_audit_trial_count: The trial count at which the audit budget becomes the epochs of one fully trained
            trial. An audit resumes an underperforming trial that may be in warmup.
        audit_growth_factor: The audit budget grows by the epochs of one fully trained trial whenever the trial count
            has grown by this factor.
        static_metric_trial_count: The number of complete trials after which secondary metrics that never improved
            during training are considered static.
        max_resume_candidates: The number of most recently paused trials that are examined before each new trial.
        successive_halving: The options of successive halving.
    """

    reference_curve_count: int = DEFAULT_REFERENCE_CURVE_COUNT
    tolerance_factor: float = 1.5
    grace_fraction: float = 0.1
    continue_quantile: float = 0.25
    resume_quantile: float = 0.08
    warmup_fraction: float = 0.3
    second_descent_factor: float = 5
    first_audit_trial_count: int = 12
    audit_growth_factor: float = 4
    static_metric_trial_count: int = 3
    max_resume_candidates: int = 128
    successive_halving: SuccessiveHalvingOptions = SuccessiveHalvingOptions()


DEFAULT_LEARNING_CURVE_OPTIONS = LearningCurveOptions()


class LearningCurvePruner(Pruner):
    """Pauses trials that are not expected to reach the best loss, and resumes them if that expectation changes."""

    def __init__(
        self,
        space: SearchSpace,
        ranking: Ranking,
        max_epochs: int | None,
        overfitting_rule: OverfittingRule | None,
        options: LearningCurveOptions = DEFAULT_LEARNING_CURVE_OPTIONS,
    ) -> None:
        """Initialize the pruner with the arguments of `Pruner` and the tuning constants in `options`."""
        super().__init__(space, ranking, max_epochs, overfitting_rule)
        self._options = options
        self._extrapolator = CurveExtrapolator(ranking, max_epochs, overfitting_rule, options.reference_curve_count)
        self._halving = SuccessiveHalving(options.successive_halving)
        self._reference_rule = LearningCurveRule(overfitting_rule)
        self._best_curve_range = 0.0
        self._complete_trial_count = 0
        self._have_metrics_improved = False

        # These collections are keyed by trial number.
        self._epoch_counts: dict[int, int] = {}
        self._partial_trials: dict[int, Trial] = {}
        # The loss curves of the partial trials that can be resumed, oldest first.
        self._paused_curves: dict[int, list[float]] = {}
        # The paused trials that cannot become the best, given the current reference curves.
        self._eliminated_trials: set[int] = set()
        # The epoch count of each audited trial, or its maximum epoch count while the audit is running.
        self._audit_epochs: dict[int, int] = {}

    @classmethod
    def supports_ranking(cls, ranking: Ranking) -> bool:
        return not ranking.secondary_objectives

    def observe_trial(self, trial: Trial, can_resume: bool) -> list[tuple[Trial, LossEstimate]]:
        number, extrapolator = trial.number, self._extrapolator
        self._epoch_counts[number] = trial.progress
        if number in self._audit_epochs:
            self._audit_epochs[number] = trial.progress
        self._partial_trials.pop(number, None)
        self._paused_curves.pop(number, None)
        self._eliminated_trials.discard(number)
        self._complete_trial_count += trial.state is TrialState.COMPLETE
        self._have_metrics_improved |= trial.has_improved_secondary_metrics

        updated_trials = [trial]
        if extrapolator.observe_trial(trial):
            self._update_reference_rule()
            updated_trials.extend(self._partial_trials.values())

        losses = extrapolator.compute_loss_curve(trial).tolist()
        if extrapolator.horizon and trial.score is not None and not trial.is_truncated:
            self._halving.observe_curve(number, losses, extrapolator.horizon)
        if trial.is_partial and not extrapolator.is_fully_trained(trial):
            self._partial_trials[number] = trial
            if can_resume:
                self._paused_curves[number] = losses
        return [(updated_trial, extrapolator.estimate_final_loss(updated_trial)) for updated_trial in updated_trials]

    def create_rule(self) -> PruningRule | None:
        rule = self._create_halving_rule(self._options.continue_quantile)
        if self._are_metrics_static and self.ranking.metric_constraints:
            return replace(rule, static_constraints=self.ranking.metric_constraints)
        return rule

    def select_trial_to_resume(self) -> int | None:
        """Return the number of the best paused trial that passes at `resume_quantile`, or of a trial to audit.

        Return None if neither trial exists.
        """
        recent_curves = islice(reversed(self._paused_curves.items()), self._options.max_resume_candidates)
        curves = {number: losses for number, losses in recent_curves if self._can_become_feasible(number)}
        if not curves:
            return None
        rule = self._create_halving_rule(self._options.resume_quantile)
        passing_numbers = [number for number, losses in curves.items() if not rule.is_underperforming(losses)]
        if not passing_numbers:
            return self._select_trial_to_audit(curves)
        return min(
            passing_numbers,
            key=lambda number: (self._extrapolator.estimate_final_loss(self._partial_trials[number]).loss, number),
        )

    def select_remaining_contender(self) -> int | None:
        for number, losses in self._paused_curves.items():
            if number in self._eliminated_trials or not self._can_become_feasible(number):
                continue
            if not self._create_elimination_rule(losses).is_underperforming(losses):
                return number
            self._eliminated_trials.add(number)
        return None

    def select_best_paused_trial(self) -> int | None:
        return min(self._paused_curves, key=lambda number: self._paused_curves[number][-1], default=None)

    def resume_trial(self, number: int) -> PruningRule | None:
        """Record that trial `number` is no longer paused, and return the rule for its next job.

        The rule lets the trial at least double its epochs, which bounds the overhead of code that has no checkpoints.
        """
        losses = self._paused_curves.pop(number, None)
        if not losses or not self._create_halving_rule(self._options.resume_quantile).is_underperforming(losses):
            rule = self._create_halving_rule(self._options.continue_quantile)
        elif is_in_warmup(losses, self._warmup_improvement):
            rule = replace(self._reference_rule, warmup_improvement=self._warmup_improvement)
            self._audit_epochs[number] = self._extrapolator.horizon
        else:
            rule = self._create_elimination_rule(losses)
        return replace(rule, min_epoch=max(rule.min_epoch, 2 * self._epoch_counts[number]))

    @property
    def _are_metrics_static(self) -> bool:
        """Whether secondary objectives and constrained metrics, such as a model size, do not improve with training."""
        return self._complete_trial_count >= self._options.static_metric_trial_count and not self._have_metrics_improved

    @property
    def _warmup_improvement(self) -> float:
        return self._options.warmup_fraction * self._best_curve_range

    def _can_become_feasible(self, number: int) -> bool:
        return not (
            self._are_metrics_static and self.ranking.violates_constraints(self._partial_trials[number].metrics)
        )

    def _compute_loss_limits(self, target_loss: float, remaining_improvements: np.ndarray) -> list[float]:
        """Return the highest loss after each epoch from which `target_loss` is considered reachable.

        `remaining_improvements` has shape (horizon,). The limits are infinite during the two grace periods.
        """
        limits = target_loss + self._options.tolerance_factor * remaining_improvements
        grace_epochs = round(self._options.grace_fraction * len(limits))
        limits[: max(1, grace_epochs - 1)] = np.inf
        limits[-max(1, grace_epochs) - 1 :] = np.inf
        return list(limits.tolist())

    def _update_reference_rule(self) -> None:
        """Recompute `_reference_rule` and `_best_curve_range` from the reference curves, and reset eliminations."""
        best_curve = self._extrapolator.reference_curves[0]
        limits = self._compute_loss_limits(best_curve[-1], self._extrapolator.remaining_improvements.max(axis=0))
        self._reference_rule = replace(self._reference_rule, target_loss=float(best_curve[-1]), loss_limits=limits)
        self._best_curve_range = float(np.ptp(best_curve))
        self._eliminated_trials.clear()

    def _create_halving_rule(self, quantile: float) -> LearningCurveRule:
        """Return the reference rule with the successive halving thresholds at `quantile`."""
        if not self._extrapolator.horizon:
            return self._reference_rule
        best_curve = self._extrapolator.reference_curves[0].tolist()
        return replace(self._reference_rule, rung_thresholds=self._halving.compute_thresholds(best_curve, quantile))

    def _create_elimination_rule(self, losses: list[float]) -> LearningCurveRule:
        """Return the most lenient rule for a trial with `losses`. A trial that fails the rule is eliminated.

        A trial within `second_descent_factor` times the best curve's range of the best loss may have a second descent,
        so the rule does not prune it before half of the horizon.
        """
        max_gap = self._options.second_descent_factor * self._best_curve_range
        is_close = losses[-1] < self._reference_rule.target_loss + max_gap
        min_epoch = self._extrapolator.horizon // 2 if is_close else 0
        return replace(self._reference_rule, min_epoch=min_epoch, warmup_improvement=self._warmup_improvement)

    def _select_trial_to_audit(self, curves: dict[int, list[float]]) -> int | None:
        """Return the number of the warmup trial in `curves` whose parameters are nearest to those of the best trial.

        Return None if no trial is in warmup or the audit budget is exhausted.

        Without audits, the search could never observe that trials with a slow start reach a lower final loss.
        """
        options = self._options
        relative_trial_count = len(self._epoch_counts) / options.first_audit_trial_count
        budget_in_trials = math.floor(math.log(relative_trial_count, options.audit_growth_factor) + 1)
        if sum(self._audit_epochs.values()) >= (budget_in_trials - 0.5) * self._extrapolator.horizon:
            return None
        warmup_improvement = self._warmup_improvement
        numbers = [number for number, losses in curves.items() if is_in_warmup(losses, warmup_improvement)]
        if not numbers:
            return None
        params_list = [self._extrapolator.best_params, *(self._partial_trials[number].params for number in numbers)]
        points = np.nan_to_num(self.space.encode_params(params_list), nan=0.5)
        return numbers[np.abs(points[1:] - points[0]).sum(axis=1).argmin()]
