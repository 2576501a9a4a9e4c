"""Define the order of trials, metric constraints, and the Pareto front.

A *score* is the value of the primary metric as the user reports it. A *loss* is the score with its sign chosen so that
lower is better.
"""

import heapq
import math
import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from hpsearch.core.errors import UserError
from hpsearch.core.trial import Metrics, Trial

Direction = Literal["minimize", "maximize"]
RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
REVERSED_RELATIONS = {"<=": ">=", "<": ">", ">=": "<=", ">": "<"}


class MetricConstraint(NamedTuple):
    """Represent a bound on a measured metric, such as `latency_ms <= 10`."""

    metric: str
    relation: str
    bound: float

    def __str__(self) -> str:
        return f"{self.metric} {self.relation} {self.bound:.12g}"

    @property
    def sign(self) -> int:
        """Return 1 for an upper bound and -1 for a lower bound."""
        return 1 if "<" in self.relation else -1

    def is_satisfied_by(self, value: Any) -> Any:
        """Return whether `value` satisfies the constraint. An array is compared elementwise."""
        return RELATIONS[self.relation](value, self.bound)

    def compute_violation(self, metrics: Metrics) -> float:
        """Return the amount by which `metrics` violates the constraint, relative to `bound`.

        The result is negative if the constraint is satisfied, and infinite if `metrics` lacks the metric.
        """
        return self.sign * (metrics.get(self.metric, self.sign * math.inf) - self.bound) / (abs(self.bound) or 1)


def parse_metric_constraints(text: str) -> list[MetricConstraint]:
    """Parse `text` such as `latency <= 10`, `10 >= latency` or `5 <= latency <= 10` into one constraint per bound.

    Raises:
        UserError: A comparison in `text` is not between a metric name and a finite number.
    """
    tokens = [token.strip() for token in re.split(r"([<>]=?)", text.replace("≤", "<=").replace("≥", ">="))]
    constraints: list[MetricConstraint] = []
    for left, relation, right in zip(tokens[::2], tokens[1::2], tokens[2::2], strict=False):
        candidates = [
            MetricConstraint(left, relation, _parse_float_or_nan(right)),
            MetricConstraint(right, REVERSED_RELATIONS[relation], _parse_float_or_nan(left)),
        ]
        constraints += filter(_is_well_formed, candidates)
    has_equals_sign = any("=" in constraint.metric for constraint in constraints)
    if not constraints or len(constraints) != len(tokens) // 2 or has_equals_sign:
        raise UserError(f"'{text}' must compare one metric with a plain number, as in: latency_ms <= 10")
    return constraints


def _is_well_formed(constraint: MetricConstraint) -> bool:
    has_metric_name = bool(constraint.metric) and math.isnan(_parse_float_or_nan(constraint.metric))
    return has_metric_name and math.isfinite(constraint.bound)


def _parse_float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


@dataclass(frozen=True)
class Ranking:
    """Order trials by feasibility, score and secondary objectives.

    Attributes:
        direction: Whether the primary metric is minimized or maximized.
        score_aggregation: Whether a trial's score is its best metric report or its last one.
        secondary_objectives: The name and direction of each further metric of a multi-objective search.
        metric_constraints: The constraints that a feasible trial satisfies.
    """

    direction: Direction
    score_aggregation: Literal["best", "last"] = "best"
    secondary_objectives: tuple[tuple[str, Direction], ...] = ()
    metric_constraints: tuple[MetricConstraint, ...] = ()

    def to_loss[Scores](self, score: Scores) -> Scores:
        """Convert `score`, which is a number or an array, to a loss."""
        return score if self.direction == "minimize" else -score  # type: ignore[operator]

    to_score = to_loss  # The conversion is its own inverse.

    @cached_property
    def required_metrics(self) -> tuple[str, ...]:
        """Return the names of the secondary objectives and of the constrained metrics, without duplicates."""
        objective_names = [name for name, _ in self.secondary_objectives]
        constrained_names = [constraint.metric for constraint in self.metric_constraints]
        return tuple(dict.fromkeys(objective_names + constrained_names))

    def compute_loss(self, trial: Trial) -> float:
        """Return the loss of `trial`, or infinity if it has no score."""
        return math.inf if trial.score is None else self.to_loss(trial.score)

    def find_scored_epoch(self, trial: Trial) -> int:
        """Return the 1-based index of the report in `trial.curve` that gave the score. The curve must not be empty."""
        losses = list(map(self.to_loss, trial.curve))
        return len(losses) if self.score_aggregation == "last" else losses.index(min(losses)) + 1

    def compute_secondary_losses(self, metrics: Metrics) -> tuple[float, ...]:
        """Return the loss of each secondary objective in `metrics`. A missing metric has an infinite loss."""
        signs = ((name, 1 if direction == "minimize" else -1) for name, direction in self.secondary_objectives)
        return tuple(sign * metrics.get(name, sign * math.inf) for name, sign in signs)

    def violates_constraints(self, metrics: Metrics) -> bool:
        """Return whether `metrics` violates any of `metric_constraints`. A missing metric is not a violation."""
        return any(
            constraint.metric in metrics and not constraint.is_satisfied_by(metrics[constraint.metric])
            for constraint in self.metric_constraints
        )

    def is_feasible(self, trial: Trial) -> bool:
        """Return whether `trial` has a score and all `required_metrics`, and satisfies all `metric_constraints`."""
        if trial.score is None or not self.required_metrics:
            return trial.score is not None
        metrics = trial.effective_result[1]
        return all(name in metrics for name in self.required_metrics) and not self.violates_constraints(metrics)

    def compute_report_sort_key(self, score: float, metrics: Metrics) -> tuple[float, ...]:
        """Return the sort key of a metric report with `score` and `metrics`. The best report has the lowest key.

        Reports are ordered by feasibility, loss, secondary losses and total constraint violation.
        """
        violation = sum(
            constraint.compute_violation(metrics)
            for constraint in self.metric_constraints
            if constraint.metric in metrics
        )
        return (
            self.violates_constraints(metrics),
            self.to_loss(score),
            *self.compute_secondary_losses(metrics),
            violation,
        )

    def _compute_trial_sort_key(self, trial: Trial) -> tuple[float, ...]:
        if not self.required_metrics:
            return self.compute_loss(trial), trial.number
        metrics = trial.effective_result[1]
        violation = sum(max(0.0, constraint.compute_violation(metrics)) for constraint in self.metric_constraints)
        feasibility_key = trial.score is None, not self.is_feasible(trial), violation
        return *feasibility_key, self.compute_loss(trial), *self.compute_secondary_losses(metrics), trial.number

    def sort_trials(self, trials: Collection[Trial], limit: int | None = None) -> list[Trial]:
        """Return the best `limit` of `trials`, best first. If `limit` is None, return all trials.

        Feasible trials are ordered by loss, with ties broken by trial number. Infeasible trials follow in order of
        increasing constraint violation, and trials without a score come last.
        """
        return heapq.nsmallest(limit or len(trials), trials, key=self._compute_trial_sort_key)

    def select_top_trials(self, trials: Collection[Trial], limit: int | None = None) -> list[Trial]:
        """Return the best `limit` feasible `trials`, best first. If `limit` is None, return all feasible trials."""
        return list(filter(self.is_feasible, self.sort_trials(trials, limit)))

    def compute_pareto_front(self, trials: Collection[Trial]) -> list[Trial]:
        """Return the feasible `trials` that no other feasible trial dominates, best score first."""
        if not self.secondary_objectives:
            return self.select_top_trials(trials, limit=1)
        results = ((trial, *trial.effective_result) for trial in filter(self.is_feasible, trials))
        points = {
            trial.number: (self.to_loss(score), *self.compute_secondary_losses(metrics))
            for trial, score, metrics in results
        }
        front_numbers: list[int] = []
        for number, point in sorted(points.items(), key=lambda item: (item[1], item[0])):
            if not any(dominates_point(points[other_number], point) for other_number in reversed(front_numbers)):
                front_numbers.append(number)
        trials_by_number = {trial.number: trial for trial in trials}
        return [trials_by_number[number] for number in front_numbers]


def dominates_point(losses: tuple[float, ...], other_losses: tuple[float, ...]) -> bool:
    """Return whether `losses` is at most `other_losses` in every objective, and lower in at least one."""
    return all(map(operator.le, losses, other_losses, strict=True)) and losses != other_losses
