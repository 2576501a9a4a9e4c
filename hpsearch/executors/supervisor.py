"""The supervisor of a worker slot, which sends jobs, writes logs, enforces timeouts and replaces exited workers."""

import csv
import io
import math
import shutil
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from hpsearch.core.clock import SuspendAwareClock
from hpsearch.core.files import escape_spreadsheet_formula
from hpsearch.core.job import Job, JobResult
from hpsearch.core.secrets import SecretMasker
from hpsearch.core.task import ProcessExitError, Task, remove_checkpoint_marker
from hpsearch.core.trial import Metrics, TrialState
from hpsearch.executors.base import STARTUP_TIMEOUT_SECONDS, SUPERVISOR_LOST, PendingJob, StopLevel
from hpsearch.executors.fork_client import ForkServerClient, WorkerProcess
from hpsearch.executors.output import TrialLog, mask_job_result
from hpsearch.executors.worker import INTERRUPTED_MESSAGE, READY_MESSAGE, STOP_REQUEST_MESSAGE
from hpsearch.storage.file_names import CURVE_FILE, LOG_FILE

POLL_INTERVAL_SECONDS = 0.05
# A worker that does not acknowledge an interrupt within this time is blocked in native code, and is killed.
INTERRUPT_TIMEOUT_SECONDS = 1
# A system shutdown signals every process. After a signal kills a worker, the parent waits this long to be signaled too.
SHUTDOWN_DELAY_SECONDS = 0.3


class SlotClosedError(Exception):
    """Indicates that the slot was closed before its job finished, which is not a failure of the trial."""


class WorkerSlot:
    """Runs one job at a time in a worker process, which it starts on demand and replaces when necessary.

    Args:
        fork_server: The server that forks the worker processes.
        environment: Additional environment variables for the worker processes.
    """

    def __init__(self, fork_server: ForkServerClient, environment: dict[str, str] | None = None) -> None:
        self._fork_server = fork_server
        self._environment = environment or {}
        self._process: WorkerProcess | None = None
        self._masker: SecretMasker | None = None
        self._is_closed = False

    def run_job(self, task: Task, pending_job: PendingJob) -> JobResult:
        """Run `pending_job` of `task`, write its log and learning curve, and return its result with secrets masked.

        Raises:
            SlotClosedError: If `close` is called before the job has finished.
        """
        job, directory = pending_job.job, Path(pending_job.job.directory)
        if self._is_closed:
            raise SlotClosedError
        if pending_job.stop_level == StopLevel.IMMEDIATE:
            return JobResult(job.create_trial().mark_truncated(), has_started=False)
        _prepare_job_directory(directory, job.checkpoint_directory)
        masker = self._masker = self._masker or SecretMasker(task.secrets, task.private_values)
        with closing(TrialLog(directory / LOG_FILE, masker)) as log:
            if job.resumed_trial and log.path.exists():
                log.write(log.path.read_bytes())
            if task.WRITES_LOG:
                log.write(b"")
            result = self._supervise_job(task, pending_job, log)
        if result.was_signalled and not self._is_closed:
            time.sleep(SHUTDOWN_DELAY_SECONDS)
        if self._is_closed:
            raise SlotClosedError
        mask_job_result(result, task, masker)
        if result.trial.error and log.received_size and not result.is_fatal:
            result.trial.error += f"\n{log.get_tail()}"
        if len(result.epoch_metrics) > 1 or (result.epoch_metrics and (job.max_epochs or job.resumed_trial)):
            _write_curve(directory / CURVE_FILE, result.epoch_metrics, job)
        return result

    def _supervise_job(self, task: Task, pending_job: PendingJob, log: TrialLog) -> JobResult:
        # A worker serves one task. If it exited between jobs, that must not fail this trial.
        if self._process and (self._process.task is not task or self._process.has_exited()):
            self.release_worker()
        process = self._process = self._process or WorkerProcess(self._fork_server, self._environment)
        pending_job.started_at = time.monotonic()
        supervisor = _JobSupervisor(process, task, pending_job)
        result = None
        with suppress(EOFError, ConnectionError):
            supervisor.start_job()
            while not (result := supervisor.poll_worker(log)) and supervisor.enforce_limits(self._is_closed):
                pass
        exit_code = 0 if result else process.terminate_worker()
        process.copy_output(log)
        # Orphan processes are killed together with the worker, because the worker's state may depend on them.
        if not result or result.has_orphan_processes or supervisor.is_interrupted:
            self.release_worker()
        return supervisor.finalize_result(result, exit_code)

    def close(self) -> None:
        """Make a `run_job` call in progress stop its trial and raise SlotClosedError. This method is thread-safe."""
        self._is_closed = True

    def release_worker(self) -> None:
        """Terminate the current worker process, if there is one."""
        process, self._process = self._process, None
        if process:
            process.close()


class _JobSupervisor:
    """Exchanges the messages of `pending_job` with the worker `process`, and enforces the timeout and stop level."""

    def __init__(self, process: WorkerProcess, task: Task, pending_job: PendingJob) -> None:
        self._process = process
        self._task = task
        self._pending_job = pending_job
        self._clock = SuspendAwareClock()
        self._partial_trial = pending_job.job.create_trial()  # as of the latest progress message
        self._has_requested_stop = False
        self._is_timed_out = False
        self._kill_deadline = math.inf
        self.is_interrupted = False

    def start_job(self) -> None:
        """Send the task to a new worker, or the job to a worker that is ready."""
        if not self._process.task:
            self._process.connection.send(self._task)
            self._process.task = self._task
        if self._process.is_ready:
            self._send_job()

    def _send_job(self) -> None:
        self._pending_job.is_worker_ready = True
        self._pending_job.started_at = time.monotonic()
        self._process.connection.send(self._pending_job.job)

    def poll_worker(self, log: TrialLog) -> JobResult | None:
        """Copy the worker's output to `log`, handle at most one message, and return it if it is a `JobResult`."""
        process = self._process
        readable_fds = dict(process.poller.poll(1000 * POLL_INTERVAL_SECONDS))
        if process.output_fd in readable_fds:
            process.copy_output(log)
        if process.connection.fileno() not in readable_fds:
            return None
        message = process.connection.recv()
        if isinstance(message, JobResult):
            return message
        if message == READY_MESSAGE:
            process.is_ready = True
            self._clock = SuspendAwareClock()  # the timeout excludes the import
            self._send_job()
        elif message == INTERRUPTED_MESSAGE:
            self._start_grace_period()
        else:
            epoch, self._partial_trial = message
            self._pending_job.record_progress(epoch, self._partial_trial.curve[-1])
        return None

    def enforce_limits(self, is_slot_closed: bool) -> bool:
        """Stop or interrupt the job as the timeout, the stop level and `is_slot_closed` require.

        Returns:
            True to continue waiting for the result, or False if the worker must be killed.
        """
        now, stop_level = self._clock.read_seconds(), self._pending_job.stop_level
        if self.is_interrupted:
            return now < self._kill_deadline
        startup_allowance = 0 if self._process.is_ready else STARTUP_TIMEOUT_SECONDS
        self._is_timed_out = now > (self._task.timeout or math.inf) + startup_allowance
        has_score = self._partial_trial.score is not None
        must_stop = stop_level == StopLevel.IMMEDIATE or (stop_level == StopLevel.IF_SCORED and has_score)
        if self._is_timed_out or is_slot_closed or must_stop:
            self.is_interrupted = True
            self._kill_deadline = now + INTERRUPT_TIMEOUT_SECONDS
            if must_stop and has_score:  # only the worker has the trial's model
                self._start_grace_period()
            self._process.interrupt_trial()
            return self._process.is_ready
        if stop_level and self._process.is_ready and not self._has_requested_stop:
            self._has_requested_stop = True
            self._process.connection.send(STOP_REQUEST_MESSAGE)
        return True

    def _start_grace_period(self) -> None:
        # A command may use the grace period twice: to finish a save in progress, and again after SIGTERM.
        self._kill_deadline = self._clock.read_seconds() + 2 * self._task.grace_period + INTERRUPT_TIMEOUT_SECONDS

    def finalize_result(self, result: JobResult | None, exit_code: int | None) -> JobResult:
        """Return the job's result, with its trial marked as timed out, truncated or failed if it did not finish.

        Args:
            result: The result that the worker sent, or None if it exited or was killed first.
            exit_code: The worker's exit code if `result` is None. It is None if the reaper was terminated.
        """
        if result and not self.is_interrupted:
            return result
        if not result or result.trial.error:
            result = JobResult(replace(self._partial_trial, duration_seconds=round(self._clock.read_seconds(), 6)))
        trial, timeout = result.trial, self._task.timeout
        if self._is_timed_out and not self._process.is_ready:
            trial.mark_failed(
                f"Importing the objective did not finish within the timeout of {timeout:g} s "
                f"plus {STARTUP_TIMEOUT_SECONDS:g} s.",
                TrialState.TIMED_OUT,
            )
        elif self._is_timed_out:
            trial.mark_failed(f"Still running after the timeout of {timeout:g} s.", TrialState.TIMED_OUT)
        elif self.is_interrupted:
            trial.mark_truncated()
        elif exit_code is None:
            trial.mark_failed(SUPERVISOR_LOST)
            result.was_signalled = True
        else:
            trial.mark_failed(str(ProcessExitError("The process", exit_code)))
            result.was_signalled = exit_code < 0
        return result


def _prepare_job_directory(directory: Path, checkpoint_directory: str | None) -> None:
    """Create `directory`, and copy the contents of `checkpoint_directory` into it unless that is None."""
    directory.mkdir(exist_ok=True)  # parents are not created, because the run directory may have been moved
    if checkpoint_directory:
        shutil.copytree(checkpoint_directory, directory, symlinks=True, dirs_exist_ok=True)
        remove_checkpoint_marker(directory)


def _write_curve(path: Path, epoch_metrics: list[Metrics], job: Job) -> None:
    """Write `epoch_metrics` to the CSV file `path`, after its existing rows if `job` resumes a trial."""
    existing_text = path.read_text(encoding="utf-8") if job.resumed_trial and path.exists() else ""
    rows: list[dict[str, Any]] = list(csv.DictReader(io.StringIO(existing_text)))
    for epoch, metrics in enumerate(epoch_metrics, job.first_epoch + 1):
        rows.append({escape_spreadsheet_formula(name): value for name, value in metrics.items()} | {"epoch": epoch})
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(dict.fromkeys(chain(["epoch"], *rows))), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    path.write_text(buffer.getvalue(), encoding="utf-8", errors="replace")
