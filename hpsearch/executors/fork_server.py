"""The fork server, which loads the code that all workers need and then forks one reaper per request.

    python -m hpsearch.executors.fork_server PRELOAD_FUNCTION REQUEST_SOCKET_FD SHARED_DATA_FD

The trainer is thus loaded or compiled once instead of once per worker, and the workers share its memory. The standard
library's fork server is unsuitable, because it runs the user's main script again in every process.
"""

import fcntl
import gc
import json
import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from hpsearch.executors.reaper import reap_children, run_reaper
from hpsearch.executors.worker import call_preload_function, run_worker

STDIN_FD, STDOUT_FD = 0, 1
MAX_REQUEST_BYTES = 4096
# A request carries the reaper's control socket, the worker's output pipe and the worker's connection.
REQUEST_DESCRIPTOR_COUNT = 3
# Whether each worker executes a new interpreter. Apple's libraries abort in a forked child of a process that used them.
USE_FRESH_WORKERS = sys.platform != "linux" or bool(os.environ.get("HPSEARCH_FRESH_WORKERS"))


def _preload_while_parent_is_connected(preload_function: str) -> None:
    """Call `preload_function`, but exit as soon as the parent closes this process's stdin, as it does on exit.

    Compilation takes seconds and must not outlive the parent. With O_ASYNC set, the kernel sends SIGIO when stdin is
    closed, which terminates this process even while it runs native code.
    """
    original_flags = fcntl.fcntl(STDIN_FD, fcntl.F_GETFL)
    fcntl.fcntl(STDIN_FD, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(STDIN_FD, fcntl.F_SETFL, original_flags | os.O_ASYNC)
    if select.select([STDIN_FD], [], [], 0)[0]:
        os._exit(0)
    gc.disable()  # Imports allocate many objects, but almost no cyclic garbage.
    call_preload_function(preload_function)
    gc.freeze()
    gc.enable()
    fcntl.fcntl(STDIN_FD, fcntl.F_SETFL, original_flags)


def _exec_fresh_worker(preload_function: str, shared_data_fd: int, connection_fd: int) -> None:
    os.set_inheritable(connection_fd, True)
    arguments = [preload_function, str(shared_data_fd), str(connection_fd)]
    os.execv(sys.executable, [sys.executable, "-P", "-u", "-m", "hpsearch.executors.worker", *arguments])


def _serve_requests(request_socket: socket.socket, worker_main: Callable[[int], None]) -> None:
    """Fork a reaper that runs `worker_main` for each request, until the parent closes `request_socket`."""
    while True:
        environment_json, descriptors, _, _ = socket.recv_fds(
            request_socket, MAX_REQUEST_BYTES, REQUEST_DESCRIPTOR_COUNT
        )
        if not descriptors:
            return
        if not os.fork():
            request_socket.close()
            os.environ.update(json.loads(environment_json))
            control_fd, output_fd, connection_fd = descriptors
            run_reaper(control_fd, output_fd, connection_fd, worker_main)
        for descriptor in descriptors:
            os.close(descriptor)
        reap_children()


def run_fork_server(preload_function: str, request_socket: socket.socket, shared_data_fd: int) -> NoReturn:
    """Call `preload_function`, serve the requests on `request_socket`, and exit once all reapers have exited."""
    if USE_FRESH_WORKERS:
        worker_main = partial(_exec_fresh_worker, preload_function, shared_data_fd)
    else:
        _preload_while_parent_is_connected(preload_function)
        worker_main = partial(run_worker, shared_data_fd)
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), STDOUT_FD)  # the parent interprets EOF on this pipe as the end of loading
    _serve_requests(request_socket, worker_main)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)  # finalizing Numba takes longer than a small trial


if __name__ == "__main__":
    run_fork_server(sys.argv[1], socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3]))
