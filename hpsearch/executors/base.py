"""The `Executor` interface, through which the session submits jobs and receives their results in any order."""

import os
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import IO, Any

from hpsearch.core.clock import SuspendAwareClock
from hpsearch.core.job import Job, JobResult
from hpsearch.core.task import Task

# The time that `timeout` and `search.time` allow for importing the objective, in addition to their values.
STARTUP_TIMEOUT_SECONDS = 300
# The number of recent scores that a pending job retains for the progress display.
MAX_PROGRESS_SCORES = 200

# Journals store these errors, and a later command identifies the trials to retry by them. Do not reword them.
DASK_WORKER_LOST = "Several Dask workers died while they ran this trial."
SUPERVISOR_LOST = "The process that supervised this trial was terminated."
WORKER_LOSS_ERRORS = (DASK_WORKER_LOST, SUPERVISOR_LOST)


class StopLevel(IntEnum):
    """Specifies how soon a running job must stop. A higher level takes precedence over a lower one."""

    NONE = 0
    AT_NEXT_EPOCH = 1
    IF_SCORED = 2  # interrupt the job as soon as its trial has a score
    IMMEDIATE = 3


@dataclass
class PendingJob:
    """Tracks a submitted job until its result is received.

    The executor sets `stop_level`, and the job's supervisor updates the remaining fields.
    """

    job: Job
    stop_level: StopLevel = StopLevel.NONE
    started_at: float = field(default_factory=time.monotonic)
    is_worker_ready: bool = False  # whether the worker has imported the objective and received the job
    epoch: int = 0
    scores: list[float] = field(default_factory=list)

    def record_progress(self, epoch: int, score: float) -> None:
        """Set the current `epoch` and append `score`, retaining at most `MAX_PROGRESS_SCORES` scores."""
        self.epoch = epoch
        self.scores.append(score)
        del self.scores[:-MAX_PROGRESS_SCORES]


class Executor(ABC):
    """Runs jobs asynchronously in worker processes.

    A subclass sets `worker_count` and `queue_capacity`, and implements `start_workers` and `_dispatch_job`. For each
    dispatched job it puts either `(pending_job, result)` or an exception on `_result_queue`, from any thread.

    Args:
        shared_data_file: An anonymous temporary file for the data that the objective shares with all workers. Since
            it has no name, not even SIGKILL leaves it on disk. The executor closes it.

    Attributes:
        task: The task of the submitted jobs, which `start_workers` sets.
        worker_count: The number of jobs that can run concurrently.
        queue_capacity: The number of pending jobs that is required so that no worker is idle.
        pending_jobs: The pending jobs by job directory, in order of submission.
        is_ready: Whether any worker has finished importing the objective, successfully or not.
        startup_seconds: The time from the first job until `is_ready` became true.
    """

    task: Task
    worker_count: int
    queue_capacity: int

    def __init__(self, shared_data_file: IO[bytes]) -> None:
        self.shared_data_file = shared_data_file
        self.pending_jobs: dict[str, PendingJob] = {}
        self.is_ready = False
        self.startup_seconds = 0.0
        self._result_queue: queue.SimpleQueue[tuple[PendingJob, JobResult] | BaseException] = queue.SimpleQueue()

    @cached_property
    def _job_clock(self) -> SuspendAwareClock:
        """The clock for job time. It starts on first access, which is when the first job is awaited."""
        return SuspendAwareClock()

    def read_elapsed_seconds(self) -> float:
        """Return the seconds since the first worker was ready, excluding suspensions, or 0 if none is ready yet."""
        return self._job_clock.read_seconds() - self.startup_seconds if self.is_ready else 0.0

    def _poll_startup(self) -> None:
        elapsed_seconds = self._job_clock.read_seconds()
        self.is_ready = self.is_ready or any(pending_job.is_worker_ready for pending_job in self.pending_jobs.values())
        if not self.is_ready:
            self.startup_seconds = elapsed_seconds

    def write_shared_data(self, buffers: Iterable[Any]) -> int:
        """Append the bytes-like `buffers` to `shared_data_file`, and return the offset at which they start.

        Call this before `start_workers` or `override_task` with the task that reads the buffers.
        """
        offset = self.shared_data_file.seek(0, os.SEEK_END)
        self.shared_data_file.writelines(buffers)
        self.shared_data_file.flush()
        return offset

    @abstractmethod
    def start_workers(self, task: Task) -> None:
        """Set `self.task`, and prepare the workers to run jobs of `task`.

        Raises:
            UserError: If the workers cannot run `task`.
        """

    @contextmanager
    def override_task(self, task: Task) -> Iterator[None]:
        """Run the jobs that are submitted within the context as jobs of `task`. No job may be pending on entry."""
        previous_task, self.task = self.task, task
        try:
            yield
        finally:
            self.task = previous_task

    def wait_until_loaded(self, timeout: float | None = None) -> bool:
        """Block until the built-in trainer is loaded, and return False if `timeout` seconds elapse first.

        The first search on a machine takes longer, because it compiles the trainer.
        """
        return True

    @abstractmethod
    def _dispatch_job(self, pending_job: PendingJob) -> None:
        """Queue `pending_job` for a worker without blocking."""

    def submit(self, job: Job) -> None:
        """Queue `job`, whose `directory` must differ from that of every pending job."""
        pending_job = self.pending_jobs[job.directory] = PendingJob(job)
        self._dispatch_job(pending_job)

    @property
    def running_jobs(self) -> list[PendingJob]:
        """The running jobs, which are the oldest `worker_count` pending jobs. All later pending jobs are queued."""
        return list(self.pending_jobs.values())[: self.worker_count]

    def request_stop(self, stop_level: StopLevel) -> None:
        """Raise the stop level of each running job to at least `stop_level`, and cancel each queued job."""
        for index, pending_job in enumerate(self.pending_jobs.values()):
            is_queued = index >= self.worker_count and not pending_job.stop_level
            pending_job.stop_level = StopLevel.IMMEDIATE if is_queued else max(pending_job.stop_level, stop_level)

    def wait_for_result(self, timeout: float) -> JobResult | None:
        """Return the result of the next job to finish, or None if none finishes within `timeout` seconds.

        A failed trial is returned as a result.

        Raises:
            Exception: Any error of the executor itself, such as an OSError for a full disk.
        """
        if self.pending_jobs:
            self._poll_startup()
        try:
            entry = self._result_queue.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(entry, BaseException):
            raise entry
        pending_job, result = entry
        self.is_ready = True
        del self.pending_jobs[pending_job.job.directory]
        result.directory = pending_job.job.directory
        return result

    def terminate_trials(self) -> None:
        """Stop the trials that write to the run directory, and block until they have saved their files."""
        return

    def close(self) -> None:
        """Release the workers and close `shared_data_file`."""
        self.shared_data_file.close()


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may use, given its CPU affinity and any container quota."""
    from joblib import cpu_count

    return int(cpu_count())
