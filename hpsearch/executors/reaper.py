"""The reaper, which forks the worker of a slot and kills all of the worker's descendants when the worker exits.

The reaper runs none of the user's code, so it cannot hang. It shares a control socket with the parent:

- Each byte from the parent interrupts the worker's current trial.
- EOF, which also occurs when the parent dies, kills the worker.
- Once the worker has exited, the reaper kills the remaining descendants and replies with the worker's exit code.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

PR_SET_CHILD_SUBREAPER = 36
INTERRUPT_SIGNAL = signal.SIGUSR2  # Lightning and SLURM use SIGUSR1
MAX_KILL_ATTEMPTS = 20  # descendants may fork while they are being killed


def enable_subreaper() -> None:
    """Make orphaned descendants become children of this process, so that they can be found. This requires Linux."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_children() -> bool:
    """Reap the child processes that have exited, and return whether any child is still running."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants(excluded_pid: int | None = None) -> None:
    if not reap_children():
        return
    import psutil

    for _ in range(MAX_KILL_ATTEMPTS):
        descendants = [process for process in psutil.Process().children(recursive=True) if process.pid != excluded_pid]
        if not descendants:
            return
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=0.05)


def _kill_process_group(group_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal.SIGKILL)


def _monitor_control_socket(control_fd: int, worker_pid: int) -> None:
    """Interrupt the worker `worker_pid` for each byte on `control_fd`, and kill its process group at EOF."""
    with suppress(OSError):
        while os.read(control_fd, 1):
            os.kill(worker_pid, INTERRUPT_SIGNAL)
    if sys.platform != "linux":  # without a subreaper, descendants can be found only while the worker is alive
        _kill_descendants(excluded_pid=worker_pid)
    _kill_process_group(worker_pid)


def _redirect_standard_streams(output_fd: int) -> None:
    """Connect stdin to the null device, and stdout and stderr to `output_fd`."""
    for stream_fd, target_fd in enumerate([os.open(os.devnull, os.O_RDONLY), output_fd, output_fd]):
        os.dup2(target_fd, stream_fd)
    os.close(output_fd)


def _fork_worker(control_fd: int, connection_fd: int, worker_main: Callable[[int], None]) -> int:
    """Fork a process that calls `worker_main(connection_fd)` in a new process group, and return its PID."""
    worker_pid = os.fork()
    if not worker_pid:
        os.setpgid(0, 0)
        os.close(control_fd)
        worker_main(connection_fd)
        os._exit(0)
    with suppress(OSError):
        os.setpgid(worker_pid, worker_pid)  # both processes call this, so the group exists whichever runs first
    os.close(connection_fd)
    return worker_pid


def _wait_for_exit_code(worker_pid: int) -> int:
    """Reap children, including orphaned descendants, until `worker_pid` exits, and return its exit code."""
    while True:
        pid, wait_status = os.wait()
        if pid == worker_pid:
            return os.waitstatus_to_exitcode(wait_status)


def run_reaper(control_fd: int, output_fd: int, connection_fd: int, worker_main: Callable[[int], None]) -> NoReturn:
    """Fork a worker, wait until it exits, kill its descendants, and exit.

    Args:
        control_fd: The control socket, which is connected to the parent.
        output_fd: The pipe for the worker's stdout and stderr.
        connection_fd: The worker's connection to the parent.
        worker_main: The function that the worker calls with `connection_fd`.
    """
    os.setsid()
    _redirect_standard_streams(output_fd)
    enable_subreaper()
    worker_pid = _fork_worker(control_fd, connection_fd, worker_main)
    received_sigterm = False

    def handle_sigterm(*_: object) -> None:
        nonlocal received_sigterm
        received_sigterm = True
        _kill_process_group(worker_pid)

    signal.signal(signal.SIGTERM, handle_sigterm)
    threading.Thread(target=_monitor_control_socket, args=[control_fd, worker_pid], daemon=True).start()
    exit_code = _wait_for_exit_code(worker_pid)
    _kill_process_group(worker_pid)
    _kill_descendants()
    with suppress(ConnectionError):
        if not received_sigterm:  # after a shutdown or a preemption, the exit code does not describe the trial
            os.write(control_fd, b"%d" % exit_code)
    os._exit(0)
