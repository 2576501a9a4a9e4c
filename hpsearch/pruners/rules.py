"""The pruning rules that a worker applies after each epoch.

Workers import this module to unpickle a rule, so it must not import NumPy. In every function, `losses` holds the loss
by which the trial would be ranked after each epoch so far.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import NamedTuple

from hpsearch.core.job import OverfittingRule
from hpsearch.core.ranking import MetricConstraint, Ranking
from hpsearch.core.trial import Metrics


def extrapolate_loss(losses: list[float], epoch: int, horizon: int) -> float:
    """Extrapolate `losses` from `epoch` to epoch `horizon`, linearly in the logarithm of the epoch.

    The slope is measured over the last 40% of the epochs up to `epoch`. A rising loss is treated as constant.
    """
    loss = losses[epoch - 1]
    reference_epoch = min(epoch - 1, math.ceil(epoch * 0.6))
    if reference_epoch < 1 or epoch >= horizon:
        return loss
    recent_improvement = max(0.0, losses[reference_epoch - 1] - loss)
    return loss - recent_improvement * math.log(horizon / epoch) / math.log(epoch / reference_epoch)


def is_in_warmup(losses: list[float], min_improvement: float) -> bool:
    """Return whether `losses` improved by less than `min_improvement`, or more in its second half than its first."""
    midpoint_loss = losses[len(losses) // 2]
    return losses[0] - losses[-1] < min_improvement or midpoint_loss - losses[-1] > losses[0] - midpoint_loss


@dataclass(frozen=True)
class LearningCurveRule:
    """Prunes a trial that overfits, violates a static constraint, or is not expected to reach `target_loss`.

    Attributes:
        overfitting_rule: The rule that detects overfitting, or None.
        target_loss: The final loss of the best trial.
        loss_limits: After epoch e, a loss above `loss_limits[e - 1]` must extrapolate to at most `target_loss`. The
            length of the list is the horizon of the extrapolation.
        rung_thresholds: The maximum extrapolated loss at each successive halving rung, by epoch.
        min_epoch: The first epoch at which the trial can count as underperforming.
        warmup_improvement: If set, a trial is not underperforming while `is_in_warmup` holds with this threshold.
        static_constraints: The constraints on metrics that do not improve with training.
    """

    overfitting_rule: OverfittingRule | None = None
    target_loss: float = -math.inf
    loss_limits: list[float] = field(default_factory=list)
    rung_thresholds: dict[int, float] = field(default_factory=dict)
    min_epoch: int = 0
    warmup_improvement: float | None = None
    static_constraints: tuple[MetricConstraint, ...] = ()

    def should_prune(self, losses: list[float], epoch_losses: list[float], metrics: Metrics) -> bool:
        """Return whether to pause a trial with the unaggregated `epoch_losses` and the latest `metrics`."""
        for constraint in self.static_constraints:
            if constraint.metric in metrics and not constraint.is_satisfied_by(metrics[constraint.metric]):
                return True
        if self.overfitting_rule and self.overfitting_rule.detects_overfitting(epoch_losses, losses[-1]):
            return True
        return self.is_underperforming(losses)

    def is_underperforming(self, losses: list[float]) -> bool:
        """Return whether the extrapolation of `losses` exceeds the threshold that applies at the current epoch."""
        epoch, horizon = len(losses), len(self.loss_limits)
        if not self.min_epoch <= epoch < horizon or losses[-1] < self.target_loss:
            return False
        if self.warmup_improvement is not None and is_in_warmup(losses, self.warmup_improvement):
            return False
        # A trial that starts slowly also exceeds the limit, but it improves fast enough to pass the extrapolation.
        exceeds_limit = losses[-1] > self.loss_limits[epoch - 1]
        threshold = self.target_loss if exceeds_limit else self.rung_thresholds.get(epoch, math.inf)
        return extrapolate_loss(losses, epoch, horizon) > threshold


class FrontMember(NamedTuple):
    """A fully trained trial on the Pareto front, with the rule that compares other learning curves to its curve."""

    secondary_losses: tuple[float, ...]
    rule: LearningCurveRule


@dataclass(frozen=True)
class ParetoFrontRule:
    """Prunes a trial that overfits, violates a constraint, or is expected to be dominated by a member of `front`.

    Attributes:
        ranking: The objectives and constraints of the search.
        front: The members of the Pareto front, best score first.
        overfitting_rule: The rule that detects overfitting, or None.
    """

    ranking: Ranking
    front: list[FrontMember]
    overfitting_rule: OverfittingRule | None

    def should_prune(self, losses: list[float], epoch_losses: list[float], metrics: Metrics) -> bool:
        """Return whether to pause a trial with `losses`. Return False while `metrics` lacks a required metric."""
        if not all(name in metrics for name in self.ranking.required_metrics):
            return False
        if self.overfitting_rule and self.overfitting_rule.detects_overfitting(epoch_losses, losses[-1]):
            return True
        return self.is_underperforming(losses, metrics)

    def is_underperforming(self, losses: list[float], metrics: Metrics) -> bool:
        """Return whether `metrics` is infeasible, or `losses` fails the rule of the best comparable member.

        A member is comparable if it is at least as good as `metrics` in every secondary objective.
        """
        if self.ranking.violates_constraints(metrics):
            return True
        secondary_losses = self.ranking.compute_secondary_losses(metrics)
        for member in self.front:
            if all(map(operator.le, member.secondary_losses, secondary_losses, strict=True)):
                return member.rule.is_underperforming(losses)
        return False
