"""The loop that submits a policy's jobs to the executor, delivers their results, and enforces the time limit."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpsearch.config.loader import Config
from hpsearch.core.errors import NoTrialSucceeded, SearchStopped, UserError, format_list, format_trial_numbers
from hpsearch.core.job import Job, JobResult
from hpsearch.core.trial import Trial
from hpsearch.engine.study import Study
from hpsearch.executors.base import STARTUP_TIMEOUT_SECONDS, Executor, StopLevel
from hpsearch.objectives.base import Objective
from hpsearch.objectives.supervised import SupervisedObjective
from hpsearch.source_tracking.tracker import SourceTracker
from hpsearch.storage.artifacts import ArtifactStore
from hpsearch.storage.run import Run

POLL_INTERVAL_SECONDS = 0.05
# The grace period, in which a trial may finish its epoch after the deadline, is this fraction of the time limit.
GRACE_PERIOD_FRACTION = 0.1
MIN_GRACE_SECONDS = 1.0
MAX_GRACE_SECONDS = 60.0
MAX_RESERVED_FRACTION = 0.4  # of the time limit, for the work that follows the search

# A generator that yields one job at a time, receives that job's result through `send`, and returns a value of type T.
type JobGenerator[T] = Generator[Job, JobResult, T]


class TimeLimit:
    """A round's time limit, which starts when the first worker is ready and stops running trials when it expires.

    Args:
        executor: Provides the clock, and receives the stop requests.
        limit_seconds: The round's time limit, or None for no limit.
        run_seconds: The search time that earlier commands used, over all rounds.
        round_seconds: The part of `limit_seconds` that earlier commands used.
        has_score: Whether any trial has a score. No trial is killed before the first score is recorded.
    """

    def __init__(
        self, executor: Executor, limit_seconds: float | None, run_seconds: float, round_seconds: float, has_score: bool
    ) -> None:
        self._executor, self._run_seconds = executor, run_seconds
        self._startup_timeout = (limit_seconds or math.inf) + STARTUP_TIMEOUT_SECONDS
        self._deadline = self._end = (limit_seconds or math.inf) - round_seconds
        self._max_reserved_seconds = MAX_RESERVED_FRACTION * (limit_seconds or 0)
        grace_seconds = min(max(GRACE_PERIOD_FRACTION * (limit_seconds or 0), MIN_GRACE_SECONDS), MAX_GRACE_SECONDS)
        self._grace_deadline = self._deadline + grace_seconds
        self._final_deadline = self._grace_deadline if has_score else math.inf

    def read_run_seconds(self) -> float:
        """Return the run's total search time in seconds, including the time of earlier commands."""
        return self._run_seconds + self._executor.read_elapsed_seconds()

    @property
    def is_expired(self) -> bool:
        return self._executor.read_elapsed_seconds() >= self._deadline

    def reserve_seconds(self, seconds: float) -> None:
        """Make the limit expire `seconds` early, in place of any earlier reservation, unless it has expired."""
        if not self.is_expired:
            self._deadline = self._end - min(seconds, self._max_reserved_seconds)

    def record_score(self, trial_seconds: float) -> None:
        """Set the final deadline, at which running trials are killed, when the run's first score is recorded.

        If the time limit has already expired, the running trials get at least `trial_seconds` more seconds.
        """
        if self._final_deadline == math.inf:
            extended_deadline = self._executor.read_elapsed_seconds() + trial_seconds if self.is_expired else 0
            self._final_deadline = max(self._grace_deadline, extended_deadline)

    def enforce_deadlines(self) -> None:
        """Request the `StopLevel` of the latest deadline that has passed.

        NoTrialSucceeded is raised if no worker is ready within the startup timeout.
        """
        executor = self._executor
        if executor.startup_seconds > self._startup_timeout:
            raise NoTrialSucceeded(
                f"No worker was ready after {self._startup_timeout:g} s "
                f"(search.time plus {STARTUP_TIMEOUT_SECONDS:g} s). "
                "Check that importing the objective does not hang and, on a cluster, that a worker thread is free. "
                "If the import needs longer, raise search.time."
            )
        elapsed_seconds = executor.read_elapsed_seconds()
        if elapsed_seconds > self._final_deadline:
            executor.request_stop(StopLevel.IMMEDIATE)
        elif elapsed_seconds > self._grace_deadline:
            executor.request_stop(StopLevel.IF_SCORED)
        elif elapsed_seconds >= self._deadline:
            executor.request_stop(StopLevel.AT_NEXT_EPOCH)


class Policy(ABC):
    """Provides the jobs that `Session.run_policy` submits, and handles their results."""

    @abstractmethod
    def get_next_job(self) -> Job | None:
        """Return the next job, or None if no job is available. If no job is pending either, None ends the loop."""

    @abstractmethod
    def handle_result(self, result: JobResult) -> None:
        """Process the `result` of a job that `get_next_job` returned. Results may arrive in any order."""


class _GeneratorPolicy[T](Policy):
    """Runs the jobs of a generator one at a time, and stores the generator's return value."""

    return_value: T
    _next_job: Job | None

    def __init__(self, generator: JobGenerator[T]) -> None:
        self._generator = generator
        self._advance_generator(None)

    def get_next_job(self) -> Job | None:
        job, self._next_job = self._next_job, None
        return job

    def handle_result(self, result: JobResult) -> None:
        self._advance_generator(result)

    def _advance_generator(self, value: Any) -> None:
        try:
            self._next_job = self._generator.send(value)
        except StopIteration as stop:
            self._next_job, self.return_value = None, stop.value


class ProgressReporter:
    """Receives a session's progress. This base class displays nothing, and only logs warnings."""

    def log_info(self, message: str) -> None:
        """Display the informational `message`."""

    def log_warning(self, message: str) -> None:
        """Display the warning `message`, even in quiet mode."""
        logging.getLogger("hpsearch").warning(message)

    def report_trial(self, trial: Trial) -> None:
        """Update the display with the result of `trial`."""

    def refresh_display(self) -> None:
        """Redraw the display if a redraw is due. `Session.run_policy` calls this method on every iteration."""


@dataclass
class Session:
    """A run that is open for writing, with the study, the executor and the other components that train its trials."""

    config: Config
    objective: Objective
    run: Run
    study: Study
    executor: Executor
    source_tracker: SourceTracker
    reporter: ProgressReporter
    artifacts: ArtifactStore

    def run_policy(self, policy: Policy, time_limit: TimeLimit | None = None) -> None:
        """Run the jobs of `policy` under `time_limit` until it provides no further job and no job is pending.

        Raises:
            SearchStopped: If a source or data file changed while the jobs ran.
        """
        executor, tracker = self.executor, self.source_tracker
        tracker.poll_inputs()
        is_draining = False
        unverified_results: list[JobResult] = []
        try:
            while True:
                self._fill_queue(policy)
                if not executor.pending_jobs:
                    break
                if tracker.has_confirmed_change and not is_draining:
                    is_draining = True
                    self._drain_queue()
                if time_limit:
                    time_limit.enforce_deadlines()
                if result := executor.wait_for_result(POLL_INTERVAL_SECONDS):
                    unverified_results = self._deliver_result(result, unverified_results, policy)
                self.run.check_location()
                tracker.poll_inputs_if_due()
                self.reporter.refresh_display()
        except KeyboardInterrupt:
            with suppress(UserError):
                while result := executor.wait_for_result(0):
                    unverified_results = self._deliver_result(result, unverified_results, policy)
            raise
        self._report_changed_inputs(unverified_results)

    def run_generator[T](self, generator: JobGenerator[T], time_limit: TimeLimit | None = None) -> T:
        """Run the jobs of `generator` one at a time under `time_limit`, and return the generator's return value."""
        policy = _GeneratorPolicy(generator)
        self.run_policy(policy, time_limit)
        return policy.return_value

    def save_model(self, result: JobResult, path: Path) -> None:
        """Write `result.model` to `path`, if the job returned a model."""
        if result.model and isinstance(self.objective, SupervisedObjective):
            self.objective.save_model(result.model, path)

    def _fill_queue(self, policy: Policy) -> None:
        executor, tracker = self.executor, self.source_tracker
        while len(executor.pending_jobs) < executor.queue_capacity and not tracker.changed_inputs:
            if not (job := policy.get_next_job()):
                return
            self.run.check_location()
            self.artifacts.reserve_directory(job.directory)
            executor.submit(replace(job, params=self.config.secret_parameters.unmask_params(job.params)))

    def _drain_queue(self) -> None:
        """Prevent queued jobs from starting, and let running jobs finish."""
        self.executor.request_stop(StopLevel.NONE)
        changed_inputs = format_list(self.source_tracker.changed_inputs, 5)
        self.reporter.log_info(f"{changed_inputs} changed. Stopping once the running trials have ended.")

    def _deliver_result(
        self, result: JobResult, unverified_results: list[JobResult], policy: Policy
    ) -> list[JobResult]:
        """Pass `result` and `unverified_results` to `policy` if their jobs used the recorded inputs.

        Return the remaining results, whose jobs may have used a changed input.
        """
        self.run.check_location()
        self.artifacts.record_directory(result.directory)
        result.trial.params = self.config.secret_parameters.mask_params(result.trial.params)
        if result.user_message:
            self.reporter.log_warning(result.user_message)
        self.source_tracker.process_job_result(result)
        for warning in self.source_tracker.pop_warnings():
            self.reporter.log_warning(warning)
        remaining_results = []
        for candidate in (*unverified_results, result):
            if self.source_tracker.used_recorded_inputs(candidate):
                policy.handle_result(candidate)
            else:
                remaining_results.append(candidate)
        return remaining_results

    def _report_changed_inputs(self, discarded_results: list[JobResult]) -> None:
        """Log a warning for `discarded_results`, and raise SearchStopped if a source or data file has changed."""
        if numbers := [result.trial.number for result in discarded_results if result.has_started]:
            self.reporter.log_warning(
                f"Left out {format_trial_numbers(numbers)}, which may have used the changed files."
            )
        if changed_inputs := self.source_tracker.changed_inputs:
            raise SearchStopped(
                f"{format_list(changed_inputs, 5)} changed while {self.run.directory} was running, so new scores would "
                "not be comparable with the recorded ones. To continue this run, undo the edit or add "
                "--accept-changes; otherwise `run` starts a new run. If the file does not affect scores, list it under "
                "'unwatched:'."
            )
