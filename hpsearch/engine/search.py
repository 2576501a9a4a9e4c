"""The search policy, which runs the remaining trials of one round under its time limit.

A paused trial resumes from its checkpoint if it has a valid one, and otherwise restarts from its first epoch.
"""

from dataclasses import replace

from hpsearch.core.errors import NoTrialSucceeded, SearchStopped, UserError, format_suggestion, format_trial_numbers
from hpsearch.core.job import Job, JobResult
from hpsearch.core.task import has_checkpoint
from hpsearch.core.trial import Trial, TrialState
from hpsearch.engine.failure_diagnosis import create_outage_error, diagnose_failures
from hpsearch.engine.repeats import apply_repeats
from hpsearch.engine.session import Policy, Session, TimeLimit
from hpsearch.samplers.base import SECONDS_METRIC
from hpsearch.storage.events import RoundEndReason

MIN_TRAILING_FAILURES = 2  # consecutive failures at the end of a round that trigger a diagnosis


class CheckpointManager:
    """Attaches checkpoints to the jobs of paused trials, and restarts a trial that fails to resume."""

    def __init__(self, session: Session) -> None:
        self._run, self._reporter, self._artifacts = session.run, session.reporter, session.artifacts
        self._is_resumable = session.objective.is_resumable and session.config.settings.repeats == 1
        self._resumed_jobs: dict[int, Job] = {}  # pending jobs of paused trials, by trial number
        self.restart_queue: list[Job] = []

    def attach_checkpoint(self, job: Job) -> Job:
        """Return `job`, set to resume from the checkpoint of `job.paused_trial` if that checkpoint is valid.

        The paused trial's files must already be in its backup directory.
        """
        job = replace(job, is_resumable=self._is_resumable)
        if trial := job.paused_trial:
            directory = self._run.get_backup_directory(trial).absolute()
            if self._is_resumable and not trial.has_outdated_code and has_checkpoint(directory, trial.epoch_count):
                job = replace(job, first_epoch=trial.epoch_count, checkpoint_directory=str(directory))
            self._resumed_jobs[job.number] = job
        return job

    def restart_if_resume_failed(self, trial: Trial) -> bool:
        """Queue a restart from epoch 0 if `trial` failed after resuming, and return whether a restart was queued.

        The cause of such a failure may be an unreadable checkpoint.
        """
        job = self._resumed_jobs.get(trial.number)
        if not (job and job.checkpoint_directory and trial.state is TrialState.FAILED):
            return False
        self._reporter.log_warning(
            f"Trial {job.number} failed to resume from its checkpoint, so it starts over. {trial.error_summary}"
        )
        self._resumed_jobs[job.number] = replace(job, first_epoch=0, checkpoint_directory=None)
        self.restart_queue.append(self._resumed_jobs[job.number])
        return True

    def release_checkpoint(self, trial: Trial) -> None:
        """Delete the checkpoint that the recorded `trial` resumed from, unless `trial` is truncated or retryable."""
        job = self._resumed_jobs.pop(trial.number, None)
        if job and job.paused_trial and not (trial.is_truncated or trial.is_retryable_failure):
            self._run.sync_journal()
            self._artifacts.delete_directory(self._run.get_backup_directory(job.paused_trial))


class SearchPolicy(Policy):
    """Runs the jobs of the study's current round, and diagnoses consecutive failures."""

    def __init__(self, session: Session) -> None:
        self._session, self._study, self._history = session, session.study, session.study.history
        self._time_limit = TimeLimit(
            session.executor,
            self._study.current_round.time_limit,
            self._history.elapsed_seconds,
            self._study.current_round.elapsed_seconds,
            self._history.has_scored_trial,
        )
        self._trials_directory = session.run.get_trial_directory(0).parent.absolute()
        self._checkpoints = CheckpointManager(session)
        self._max_consecutive_failures = session.config.settings.search.give_up_after
        self._consecutive_failures: set[int] = set()  # trial numbers; no new job is issued unless it is empty
        self._requeued_numbers: set[int] = set()  # the first trial of each group of failures that was requeued
        self._discarded_numbers: list[int] = []  # trials that the time limit stopped before they made progress
        self._has_logged_scored_line = False
        self._has_checked_cost_metric = False

    def run_round(self) -> RoundEndReason:
        """Run the round until its trial budget, time limit or search space is exhausted, and return the end reason.

        Raises:
            NoTrialSucceeded: If no trial of the run has a score.
            SearchStopped: If an outage or a changed input stops the search.
        """
        session = self._session
        session.artifacts.apply_policy()
        self._run_jobs()
        while self._needs_diagnosis and not self._time_limit.is_expired:
            self._handle_consecutive_failures()
            self._run_jobs()
        session.artifacts.apply_policy(keep_checkpoints=False)
        if not self._history.has_scored_trial:
            raise create_outage_error(session, sorted(self._history.trials.values(), key=lambda trial: trial.number))
        if numbers := self._discarded_numbers:
            session.reporter.log_warning(
                f"Time ran out on {format_trial_numbers(numbers)} before there was a new result to record."
            )
        if self._time_limit.is_expired:
            return "time"
        return "space" if self._study.scheduler.is_space_exhausted else "trials"

    @property
    def _needs_diagnosis(self) -> bool:
        return bool(self._consecutive_failures) or len(self._history.unverified_failures) >= MIN_TRAILING_FAILURES

    def _run_jobs(self) -> None:
        self._session.run_policy(apply_repeats(self._session, self), self._time_limit)

    def _handle_consecutive_failures(self) -> None:
        """Diagnose the consecutive failures, then requeue them if transient or accept them if reproducible.

        A group of failures is requeued at most once.
        """
        numbers = self._consecutive_failures | self._history.unverified_failures
        self._consecutive_failures = set()
        failed_trials = [self._history.trials[number] for number in sorted(numbers)]
        diagnosis = diagnose_failures(self._session, self._study.current_round.space, failed_trials)
        try:
            verdict = self._session.run_generator(diagnosis, self._time_limit)
        except UserError:
            # Requeuing a resumed trial restores its score at its last pause.
            self._study.requeue_trials([trial.number for trial in failed_trials if trial.resume_epochs])
            raise
        if verdict == "transient" and failed_trials[0].number not in self._requeued_numbers:
            self._requeued_numbers.add(failed_trials[0].number)
            self._session.reporter.log_info("The fault has passed, so those trials are trained again.")
            self._study.requeue_trials(numbers)
        elif verdict != "inconclusive":
            self._study.accept_failures()
            self._max_consecutive_failures *= 2  # exponential backoff limits diagnoses in a large failing region

    def get_next_job(self) -> Job | None:
        if self._checkpoints.restart_queue:
            return self._checkpoints.restart_queue.pop()
        # A run without any result or pending job starts one trial even after the deadline.
        needs_first_trial = not self._history.trials and not self._session.executor.pending_jobs
        if self._consecutive_failures or (self._time_limit.is_expired and not needs_first_trial):
            return None
        if not (job := self._study.ask()):
            return None
        artifacts = self._session.artifacts
        if previous_trial := self._history.trials.get(job.number):
            artifacts.begin_continuation(previous_trial)
        job = replace(job, directory=f"{self._trials_directory}/{job.number}", max_model_loss=artifacts.max_model_loss)
        return self._checkpoints.attach_checkpoint(job)

    def handle_result(self, result: JobResult) -> None:
        session, trial = self._session, result.trial
        if self._checkpoints.restart_if_resume_failed(trial):
            return
        if trial.is_truncated and not self._has_made_progress(trial):
            if result.has_started:
                self._discarded_numbers.append(trial.number)
            return
        self._record_result(result)
        session.reporter.report_trial(trial)
        if result.is_fatal:
            error_class = SearchStopped if self._history.has_scored_trial else NoTrialSucceeded
            raise error_class(f"Trial {trial.number} stopped the search: {trial.error}")
        if trial.scored_line and not self._has_logged_scored_line:
            self._has_logged_scored_line = True
            session.reporter.log_info(f"Trial {trial.number} is scored by this line: {trial.scored_line}")
        self._check_cost_metric(trial)
        session.artifacts.commit_trial(trial)

    def _record_result(self, result: JobResult) -> None:
        session, trial = self._session, result.trial
        if session.artifacts.should_save_model(trial):  # the model must exist before the journal refers to it
            session.save_model(result, session.run.get_model_path(trial))
        if trial.score is not None:
            self._time_limit.record_score(trial.duration_seconds)
        trial.finished_at = round(self._time_limit.read_run_seconds(), 4)
        self._study.tell(trial)
        if time_limit := self._study.current_round.time_limit:
            trials, worker_count = self._history.trials.values(), session.executor.worker_count
            self._time_limit.reserve_seconds(session.objective.estimate_refit_seconds(trials, worker_count, time_limit))
        self._checkpoints.release_checkpoint(trial)
        if trial.is_retryable_failure:
            numbers = self._find_adjacent_failures(trial.number)
            if len(numbers) >= self._max_consecutive_failures:
                self._consecutive_failures.update(numbers)

    def _check_cost_metric(self, trial: Trial) -> None:
        """Raise SearchStopped if `trial` is the first complete trial and did not report `search.cost`."""
        name = self._study.settings.cost_metric
        if not name or self._has_checked_cost_metric or trial.state is not TrialState.COMPLETE:
            return
        self._has_checked_cost_metric = True
        if name != SECONDS_METRIC and name not in trial.metrics:
            raise SearchStopped(
                f"search.cost is '{name}', but trial {trial.number} reported no such metric. "
                f"{format_suggestion(name, [SECONDS_METRIC, *trial.metrics])}"
            )

    def _has_made_progress(self, trial: Trial) -> bool:
        previous_trial = self._history.trials.get(trial.number)
        return trial.score is not None and (not previous_trial or trial.progress > previous_trial.progress)

    def _find_adjacent_failures(self, number: int) -> range:
        """Return the range of consecutive trial numbers that contains `number` and its adjacent unverified failures.

        Adjacency is by trial number and not by completion order, because failed trials may finish before slower
        successful trials.
        """
        first_number = last_number = number
        while first_number - 1 in self._history.unverified_failures:
            first_number -= 1
        while last_number + 1 in self._history.unverified_failures:
            last_number += 1
        return range(first_number, last_number + 1)
