"""The worker process, which runs the user's code. Every worker imports this module, so it must be fast to import.

The worker receives a `Task`, imports its runner, and sends `READY_MESSAGE`. For each `Job` that it then receives, it
sends any number of `(report_count, trial)` progress messages, followed by a `JobResult`.
"""

import faulthandler
import os
import re
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from hpsearch.core.job import Job
from hpsearch.core.task import MetricReports, Runner, Task
from hpsearch.core.trial import Trial, filter_storable_metrics
from hpsearch.executors.reaper import INTERRUPT_SIGNAL, enable_subreaper, reap_children
from hpsearch.executors.trial_runner import SupervisorChannel, TrialInterrupt, run_trial

READY_MESSAGE = "ready"  # sent by the worker once it has imported the objective
INTERRUPTED_MESSAGE = "interrupted"  # sent by the worker to acknowledge INTERRUPT_SIGNAL
STOP_REQUEST_MESSAGE = "stop"  # sent by the supervisor to stop the trial at the end of its current epoch

PROGRESS_INTERVAL_SECONDS = 0.02
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# The service processes of multiprocessing and joblib start once and are expected to outlive a trial.
SERVICE_PROCESS_PATTERN = re.compile(r"resource_tracker|popen_loky|multiprocessing\.forkserver")


class _FailingRunner(Runner):
    """Replaces a runner whose import raised `error`, and fails every trial with that error."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def generate_reports(self, job: Job) -> MetricReports:
        raise self._error


class _ConnectionChannel(SupervisorChannel):
    """Communicates with the supervisor in the parent process through `connection` and `INTERRUPT_SIGNAL`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reported_at = 0.0
        self._is_interruptible = False
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        signal.signal(INTERRUPT_SIGNAL, self._handle_interrupt)

    def report_progress(self, report_count: int, trial: Trial) -> None:
        """Send the score and metrics of `trial`, so that the trial can be recorded even if this process is killed."""
        if time.monotonic() - self._reported_at > PROGRESS_INTERVAL_SECONDS or report_count == 1:
            self._reported_at = time.monotonic()
            partial_trial = replace(trial, curve=trial.curve[-1:], metrics=filter_storable_metrics(trial.metrics))
            self._connection.send((report_count, partial_trial))

    def is_stop_requested(self) -> bool:
        return bool(self._poller.poll(0))  # during a trial, the supervisor sends only STOP_REQUEST_MESSAGE

    @contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        self._is_interruptible = True
        try:
            yield
        finally:
            self._is_interruptible = False

    def _handle_interrupt(self, signal_number: int, frame: object) -> None:
        if self._is_interruptible:
            self._is_interruptible = False
            self._connection.send(INTERRUPTED_MESSAGE)
            raise TrialInterrupt


def call_preload_function(preload_function: str) -> None:
    """Limit BLAS to one thread and call the `module:function` that `preload_function` names, unless it is empty."""
    if preload_function:
        _set_thread_count(1)  # the thread count affects the rounding of a matrix product
        with suppress(Exception):  # each trial raises the same error again, and reports it
            resolve_name(preload_function)()


def run_worker(shared_data_fd: int, connection_fd: int) -> None:
    """Run the jobs that arrive on `connection_fd` until it is closed. The runner receives `shared_data_fd`."""
    faulthandler.enable(c_stack=False)  # a C stack would displace the user's output from the tail of the log
    enable_subreaper()
    os.set_inheritable(connection_fd, False)
    with suppress(EOFError, ConnectionError):
        _serve_jobs(Connection(connection_fd), shared_data_fd)


def _serve_jobs(connection: Connection, shared_data_fd: int) -> None:
    task = connection.recv()
    runner = _create_runner(task, shared_data_fd)
    persistent_pids = _find_descendant_pids()  # processes that were started on import persist across trials
    worker_pid, channel = os.getpid(), _ConnectionChannel(connection)
    connection.send(READY_MESSAGE)
    while True:
        if (job := connection.recv()) == STOP_REQUEST_MESSAGE:  # a stale request for a trial that has ended
            continue
        result = run_trial(runner, task, job, channel)
        if os.getpid() != worker_pid:  # the user's function forked, and the child returned from it
            os._exit(0)
        result.has_orphan_processes = bool(_find_descendant_pids() - persistent_pids)
        connection.send(result)


def _create_runner(task: Task, shared_data_fd: int) -> Runner:
    try:
        _set_thread_count(task.thread_count)
        return resolve_name(task.RUNNER_CLASS)(task, shared_data_fd)
    except BaseException as error:
        return _FailingRunner(error)


def _set_thread_count(thread_count: int) -> None:
    """Set the BLAS and OpenMP environment variables to `thread_count`, unless it is 0."""
    if thread_count:
        os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count)))


def _find_descendant_pids() -> set[int]:
    """Return the PIDs of this process's descendants, except those that match `SERVICE_PROCESS_PATTERN`."""
    pids: set[int] = set()
    if reap_children():
        import psutil

        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if not SERVICE_PROCESS_PATTERN.search(" ".join(process.cmdline())):
                    pids.add(process.pid)
    return pids


if __name__ == "__main__":  # the entry point when `fork_server.USE_FRESH_WORKERS` is set
    call_preload_function(sys.argv[1])
    run_worker(int(sys.argv[2]), int(sys.argv[3]))
