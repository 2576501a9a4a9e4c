"""Define a trial, its states, and helpers for its seeds, parameters and metrics."""

import hashlib
import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

Params = dict[str, Any]
Metrics = dict[str, float]
MAX_METRICS = 50


def derive_seed(run_seed: int, purpose: str, number: int = 0) -> int:
    """Return a seed hashed from `run_seed`, `purpose` and `number`.

    The seed has 31 bits, so every random number generator accepts it.
    """
    digest = hashlib.blake2b(f"{run_seed}/{purpose}/{number}".encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def make_params_key(params: Params) -> str:
    """Return a hashable key that is equal for equal `params`, regardless of key order."""
    return repr(sorted(params.items()))


class TrialState(Enum):
    """Enumerate the ways in which the latest job of a trial can end."""

    COMPLETE = auto()  # The trial ran to completion.
    PRUNED = auto()  # The pruning rule stopped the trial. The pruner may resume it later.
    STOPPED_AT_LIMIT = auto()  # The trial reached the epoch that `stop_after` specifies.
    TRUNCATED = auto()  # The round's time limit stopped the trial, which is retrained if the limit is extended.
    DIVERGED = auto()  # A metric was not finite.
    FAILED = auto()  # The trial raised an error, or its process terminated abnormally.
    TIMED_OUT = auto()  # The trial exceeded `timeout`.


PARTIAL_STATES = (TrialState.PRUNED, TrialState.STOPPED_AT_LIMIT, TrialState.TRUNCATED)


@dataclass(slots=True)
class Trial:
    """Represent one evaluation of the objective at one point of the search space.

    Attributes:
        number: The number that identifies the trial within its run.
        round: The round of the trial, or None if it was reused from another run.
        params: The parameter values, including the derived ones.
        seed: The seed for training.
        state: How the trial's latest job ended.
        score: The value of the primary metric, or None if the trial has no result.
        epoch_count: The number of completed epochs.
        metrics: The metrics that were reported with `score`.
        curve: The value of the primary metric in each report.
        scored_line: The line of a command's output that `score` was parsed from.
        error: The error message, followed by the end of the log, if the trial failed.
        has_improved_secondary_metrics: Whether a secondary objective or a constrained metric improved between reports.
        seed_results: The score and metrics for each seed under `repeats`. The result for `seed` is first.
        confirmed_result: The mean score and metrics on the new seeds of `confirm`.
        duration_seconds: The time spent training the trial.
        finished_at: The run's elapsed seconds when the trial finished.
        resume_epochs: The epochs at which the trial was paused and later resumed.
        is_user_added: Whether the user, not the sampler, chose `params`.
        has_outdated_code: Whether the trial was trained before a change to the code was accepted.
    """

    # Identity
    number: int
    round: int | None
    params: Params
    seed: int

    # Result
    state: TrialState = TrialState.COMPLETE
    score: float | None = None
    epoch_count: int = 0
    metrics: Metrics = field(default_factory=dict)
    curve: list[float] = field(default_factory=list)
    scored_line: str | None = None
    error: str | None = None
    has_improved_secondary_metrics: bool = False

    # Results over several seeds
    seed_results: list[tuple[float, Metrics]] = field(default_factory=list)
    confirmed_result: tuple[float, Metrics] | None = None

    # Timing
    duration_seconds: float = 0.0
    finished_at: float = 0.0

    # Provenance
    resume_epochs: list[int] = field(default_factory=list)
    is_user_added: bool = False
    has_outdated_code: bool = False

    def mark_failed(self, error: str, state: TrialState = TrialState.FAILED) -> None:
        """Discard the score, and record `error`. `state` is FAILED, DIVERGED or TIMED_OUT."""
        self.state, self.score, self.error = state, None, error
        self.metrics, self.scored_line = {}, None

    def average_seed_results(self, seed_results: list[tuple[float, Metrics]]) -> Trial:
        """Return a copy of the trial whose score and metrics are the means of `seed_results`."""
        scores, metrics = zip(*seed_results, strict=True)
        return replace(self, score=statistics.mean(scores), metrics=average_metrics(metrics), seed_results=seed_results)

    @property
    def primary_seed_metrics(self) -> Metrics:
        """Return the metrics for `seed` alone, which is the seed that the trial's model was trained with."""
        return self.seed_results[0][1] if self.seed_results else self.metrics

    @property
    def effective_result(self) -> tuple[float, Metrics]:
        """Return the score and metrics that determine feasibility and the Pareto front.

        `confirmed_result` takes precedence over `score` and `metrics`. A missing score is returned as NaN.
        """
        return self.confirmed_result or (math.nan if self.score is None else self.score, self.metrics)

    def mark_truncated(self) -> Trial:
        self.state = TrialState.TRUNCATED
        return self

    @property
    def is_partial(self) -> bool:
        """Return whether the trial stopped before its last epoch, without an error."""
        return self.state in PARTIAL_STATES

    @property
    def is_truncated(self) -> bool:
        return self.state is TrialState.TRUNCATED

    @property
    def has_diverged(self) -> bool:
        return self.state is TrialState.DIVERGED

    @property
    def is_reused(self) -> bool:
        return self.round is None

    @property
    def progress(self) -> int:
        """Return the epoch count, or the number of metric reports if the objective does not count epochs."""
        return max(self.epoch_count, len(self.curve))

    @property
    def is_retryable_failure(self) -> bool:
        """Return whether the environment may have caused the failure. Divergence is attributed to the parameters."""
        return self.state in (TrialState.FAILED, TrialState.TIMED_OUT)

    @property
    def error_summary(self) -> str:
        """Return the first line of `error`, which excludes the log excerpt."""
        return (self.error or "").partition("\n")[0]


class TrialStep(NamedTuple):
    """Represent a finished job of a trial, as one step in the schedule of a round.

    Attributes:
        round: The round that scheduled the step, or None for a reused or user-added trial.
        last_observed_step: The last step whose result the scheduler had observed when it scheduled this one.
        trial: The trial from its first epoch to the end of this step.
    """

    round: int | None
    last_observed_step: int
    trial: Trial


def filter_storable_metrics(metrics: Metrics, required_metrics: Collection[str] = ()) -> Metrics:
    """Return the first `MAX_METRICS` finite entries of `metrics`, plus later finite ones in `required_metrics`."""
    finite_metrics = [(name, value) for name, value in metrics.items() if math.isfinite(value)]
    return {
        name: value
        for index, (name, value) in enumerate(finite_metrics)
        if index < MAX_METRICS or name in required_metrics
    }


def average_metrics(metrics_list: Sequence[Metrics]) -> Metrics:
    """Return the mean of each metric that is present in all elements of `metrics_list`."""
    names = [name for name in metrics_list[0] if all(name in metrics for metrics in metrics_list)]
    return {name: statistics.mean(metrics[name] for metrics in metrics_list) for name in names}


def resolve_object_labels(value: Any, objects_by_label: dict[str, Any]) -> Any:
    """Return `value` with each object label, at any depth, replaced by its object in `objects_by_label`."""
    if isinstance(value, dict):
        return {key: resolve_object_labels(item, objects_by_label) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(resolve_object_labels(item, objects_by_label) for item in value)
    return objects_by_label.get(value, value) if isinstance(value, str) else value
