"""A Dask scheduler and workers that run as subprocesses on 127.0.0.1, each in a separate working directory."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.helpers import wait_until

DASK_COMMAND = [sys.executable, "-m", "dask"]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskTestCluster:
    """A Dask cluster whose scheduler starts on construction, and whose files are stored under `directory`.

    The command-line `options` apply to the scheduler and to each worker.
    """

    def __init__(self, directory, options):
        self.directory = directory
        self.options = options
        self.processes = []
        scheduler_file = directory / "scheduler.json"
        self.scheduler = self._start_process("scheduler", "--port", "0", "--scheduler-file", str(scheduler_file))
        wait_until(lambda: scheduler_file.exists() and scheduler_file.stat().st_size)
        self.address = json.loads(scheduler_file.read_text())["address"]

    def _start_process(self, *arguments):
        working_directory = tempfile.mkdtemp(dir=self.directory)
        process = subprocess.Popen(
            [*DASK_COMMAND, *arguments, *LOOPBACK_OPTIONS, *self.options],
            cwd=working_directory,
            env=os.environ | {"TMPDIR": working_directory},
            stderr=subprocess.DEVNULL,
        )
        self.processes.append(process)
        return process

    def add_worker(self, thread_count=2):
        """Start a Dask worker with `thread_count` threads, and return its process."""
        return self._start_process("worker", self.address, "--no-nanny", "--nthreads", str(thread_count))


@contextmanager
def start_dask_cluster(*options):
    """Yield a `DaskTestCluster` with the command-line `options` and no workers, and kill its processes on exit."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        cluster = DaskTestCluster(Path(directory), options)
        try:
            yield cluster
        finally:
            for process in cluster.processes:
                process.kill()
                process.wait()
