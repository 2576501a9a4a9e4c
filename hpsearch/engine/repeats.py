"""Implement `repeats`: train each job of a policy on several seeds, and pass the mean result to that policy."""

import math
import statistics
from dataclasses import dataclass, field, replace

from hpsearch.core.job import Job, JobResult
from hpsearch.core.trial import Trial
from hpsearch.engine.session import Policy, Session


def apply_repeats(session: Session, policy: Policy) -> Policy:
    """Return `policy`, wrapped in a `RepeatPolicy` if the config sets `repeats` above 1."""
    return RepeatPolicy(session, policy) if session.config.settings.repeats > 1 else policy


@dataclass
class _PendingRepeats:
    primary_job: Job  # uses the trial's seed
    expected_count: int = 1
    results_by_seed: dict[int, JobResult] = field(default_factory=dict)


class RepeatPolicy(Policy):
    """Trains each job of `inner_policy` on the trial's primary seed first, and then on `repeats` - 1 derived seeds.

    The jobs of the derived seeds stop at the epoch at which the primary job was paused, so every mean is over equal
    epoch counts.
    """

    def __init__(self, session: Session, inner_policy: Policy) -> None:
        self._study, self._inner_policy = session.study, inner_policy
        self._repeat_count = session.config.settings.repeats
        self._pending_by_trial: dict[int, _PendingRepeats] = {}
        self._queued_jobs: list[Job] = []

    def get_next_job(self) -> Job | None:
        while job := self._queued_jobs.pop(0) if self._queued_jobs else self._start_next_trial():
            recorded_trial = self._study.history.partial_seed_results.get(job.number, {}).get(job.seed)
            if not recorded_trial or recorded_trial.params != job.params:
                return job
            self._collect_result(JobResult(replace(recorded_trial)))
        return None

    def handle_result(self, result: JobResult) -> None:
        if not (result.trial.is_truncated or result.trial.is_retryable_failure):
            self._study.record_seed_result(result.trial)
        self._collect_result(result)

    def _start_next_trial(self) -> Job | None:
        if not (job := self._inner_policy.get_next_job()):
            return None
        self._pending_by_trial[job.number] = _PendingRepeats(job)
        # The rank of the mean score is unknown until all seeds finish, so the job always returns its model.
        return replace(job, max_model_loss=math.inf)

    def _collect_result(self, result: JobResult) -> None:
        trial, pending = result.trial, self._pending_by_trial[result.trial.number]
        pending.results_by_seed[trial.seed] = result
        if pending.expected_count == 1 and trial.score is not None and not trial.is_truncated:
            pending.expected_count = self._repeat_count
            for index in range(2, self._repeat_count + 1):
                self._queued_jobs.append(self._create_repeat_job(pending.primary_job, trial, index))
        if len(pending.results_by_seed) == pending.expected_count:
            del self._pending_by_trial[trial.number]
            self._inner_policy.handle_result(self._aggregate_results(pending))

    def _create_repeat_job(self, primary_job: Job, primary_trial: Trial, index: int) -> Job:
        return replace(
            primary_job,
            seed=self._study.derive_repeat_seed(primary_job.seed, index),
            last_epoch=primary_trial.progress if primary_trial.is_partial else primary_job.last_epoch,
            pruning_rule=None,
            directory=f"{primary_job.directory}-seed-{index}",
            max_model_loss=-math.inf,
        )

    def _aggregate_results(self, pending: _PendingRepeats) -> JobResult:
        """Return the primary result of `pending` with the mean score, metrics and curve, or the first failed result."""
        primary_result = pending.results_by_seed.pop(pending.primary_job.seed)
        results = [primary_result, *(pending.results_by_seed[seed] for seed in sorted(pending.results_by_seed))]
        repeats = [result.trial for result in results]
        total_seconds = round(sum(repeat.duration_seconds for repeat in repeats), 6)
        trial = replace(primary_result.trial, duration_seconds=total_seconds)
        if failure := next((result for result in results if result.trial.error), None):
            trial.mark_failed(str(failure.trial.error), failure.trial.state)
            return replace(failure, trial=trial)
        seed_results = [(repeat.score, repeat.metrics) for repeat in repeats if repeat.score is not None]
        if any(repeat.is_truncated for repeat in repeats):
            trial.mark_truncated()
            # A mean over fewer seeds has a higher variance, and could rank first by chance.
            if not seed_results or self._study.history.has_scored_trial:
                return replace(primary_result, trial=replace(trial, score=None))
        trial.curve = _average_curves([repeat.curve for repeat in repeats if repeat.curve], len(trial.curve))
        return replace(primary_result, trial=trial.average_seed_results(seed_results))


def _average_curves(curves: list[list[float]], length: int) -> list[float]:
    """Return the first `length` elementwise means of `curves`. A shorter curve is padded with its last value."""
    return [statistics.mean(curve[min(index, len(curve) - 1)] for curve in curves) for index in range(length)]
