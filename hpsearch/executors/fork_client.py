"""The parent's handles on the fork server and on each worker process that it forks.

`hpsearch run` imports this module first and calls `prestart_fork_server`, so that the fork server and the parent load
their imports concurrently. This module must therefore remain fast to import.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:  # importing this module at run time would delay the start of the fork server
    from hpsearch.executors.output import TrialLog

# The timeout for receiving the exit code of a worker that has not sent `READY_MESSAGE`.
REAPER_TIMEOUT_SECONDS = 0.2
MAX_READ_BYTES = 1 << 20

# The prestarted fork servers by preload function. A server that is never acquired exits with this process.
_prestarted_servers: dict[str, ForkServerAndDataFile] = {}


class ForkServerClient:
    """Starts a fork server, restarts it if it has died, and requests workers from it.

    Args:
        preload_function: The `module:function` that the server calls before it forks, or an empty string.
        shared_data_fd: The descriptor of the shared data file, which every worker inherits.
    """

    def __init__(self, preload_function: str, shared_data_fd: int) -> None:
        self.preload_function = preload_function
        self._shared_data_fd = shared_data_fd
        self._lock = threading.Lock()
        self._is_closed = False
        self._start_server()

    def _start_server(self) -> None:
        self._request_socket, server_socket = socket.socketpair()
        with server_socket:
            arguments = [self.preload_function, str(server_socket.fileno()), str(self._shared_data_fd)]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "hpsearch.executors.fork_server", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[server_socket.fileno(), self._shared_data_fd],
                start_new_session=True,  # only the parent must receive Ctrl-C
            )

    def wait_until_loaded(self, timeout: float | None) -> bool:
        """Return whether the server closes its stdout within `timeout` seconds, as it does once loaded or on exit."""
        assert self._process.stdout
        return bool(select.select([self._process.stdout], [], [], timeout)[0])

    def request_worker(self, descriptors: list[int], environment: dict[str, str]) -> None:
        """Request a reaper and a worker from the server, with `descriptors` and the additional `environment` variables.

        If the request fails, the descriptors are closed, which the caller observes as a terminated worker.
        """
        with self._lock, suppress(ConnectionError):
            if self._is_closed:
                return
            if self._process.poll() is not None:
                self._stop_server()
                self._start_server()
            socket.send_fds(self._request_socket, [json.dumps(environment).encode()], descriptors)

    def _stop_server(self) -> None:
        self._request_socket.close()
        self._process.communicate()

    def close(self) -> None:
        """Stop the server. This blocks until its reapers have exited, so close every `WorkerProcess` first."""
        self._is_closed = True
        with self._lock:
            self._stop_server()


class WorkerProcess:
    """Requests a worker from `fork_server`, with the additional `environment` variables, and communicates with it.

    Attributes:
        connection: The channel for the task, jobs, progress and results.
        output_fd: The non-blocking pipe that receives the worker's stdout and stderr.
        poller: A poll object on which `connection` and `output_fd` are registered.
        task: The task that has been sent, or None.
        is_ready: Whether the worker has finished importing the objective.
    """

    def __init__(self, fork_server: ForkServerClient, environment: dict[str, str]) -> None:
        self.connection, worker_connection = Pipe()
        self._control_socket, reaper_socket = socket.socketpair()
        self.output_fd, worker_output_fd = os.pipe()
        with worker_connection, reaper_socket, open(worker_output_fd, "wb"):
            descriptors = [reaper_socket.fileno(), worker_output_fd, worker_connection.fileno()]
            fork_server.request_worker(descriptors, environment)
        os.set_blocking(self.output_fd, False)
        self.poller = select.poll()
        self.poller.register(self.output_fd, select.POLLIN)
        self.poller.register(self.connection, select.POLLIN)
        self.task: object = None
        self.is_ready = False

    def has_exited(self) -> bool:
        """Return whether an idle worker has exited. A readable `connection` means EOF while the worker is idle."""
        return self.is_ready and self.connection.fileno() in dict(self.poller.poll(0))

    def copy_output(self, log: TrialLog) -> None:
        """Write the available output of the worker to `log` without blocking."""
        with suppress(BlockingIOError):
            if chunk := os.read(self.output_fd, MAX_READ_BYTES):
                log.write(chunk)

    def interrupt_trial(self) -> None:
        """Request that the reaper send `INTERRUPT_SIGNAL` to the worker, unless the worker is not ready yet."""
        if self.is_ready:
            with suppress(OSError):
                self._control_socket.send(b"!")

    def terminate_worker(self) -> int | None:
        """Request that the reaper kill the worker and its descendants, and wait for the worker's exit code.

        Returns:
            The exit code, which is the negated signal number if a signal killed the worker, or None if the reaper
            was itself terminated.
        """
        with suppress(OSError):
            self._control_socket.shutdown(socket.SHUT_WR)
            # While the fork server is still compiling, no reaper exists to respond.
            if not self.is_ready and not select.select([self._control_socket], [], [], REAPER_TIMEOUT_SECONDS)[0]:
                return -signal.SIGKILL
            with self._control_socket.makefile("rb") as response:
                return int(exit_code) if (exit_code := response.read()) else None
        return None

    def close(self) -> None:
        """Terminate the worker and close all descriptors."""
        self.terminate_worker()
        self._control_socket.close()
        self.connection.close()
        os.close(self.output_fd)


type ForkServerAndDataFile = tuple[ForkServerClient, IO[bytes]]


def _start_fork_server(preload_function: str) -> ForkServerAndDataFile:
    shared_data_file = tempfile.TemporaryFile()  # noqa: SIM115
    return ForkServerClient(preload_function, shared_data_file.fileno()), shared_data_file


def prestart_fork_server(preload_function: str) -> None:
    """Start a fork server for `preload_function`, which a later call of `acquire_fork_server` returns.

    No server is started under an address space limit, because that limit must be validated first.
    """
    if os.name == "posix":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            _prestarted_servers[preload_function] = _start_fork_server(preload_function)


def acquire_fork_server(preload_function: str) -> ForkServerAndDataFile:
    """Return the prestarted fork server for `preload_function`, or else a new one, with its shared data file."""
    return _prestarted_servers.pop(preload_function, None) or _start_fork_server(preload_function)
