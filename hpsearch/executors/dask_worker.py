"""The plugins and functions that run on a Dask cluster. They do not require a file system shared with the parent."""

import asyncio
import math
import queue
import shutil
import socket
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin, get_worker

from hpsearch.core.digests import is_source_unchanged
from hpsearch.core.errors import format_list
from hpsearch.core.job import Job, JobResult
from hpsearch.core.task import CHECKPOINT_MARKER_FILE, Task
from hpsearch.executors.base import PendingJob, StopLevel
from hpsearch.executors.fork_client import ForkServerClient
from hpsearch.executors.supervisor import WorkerSlot
from hpsearch.storage.file_names import LOG_FILE

# The limit on the total size of the files that one job returns, since they pass through the scheduler's memory.
MAX_RETURNED_BYTES = 64 << 20

FileContents = dict[str, bytes]  # by relative path


def read_directory(directory: Path, max_bytes: float = math.inf) -> tuple[FileContents, list[str]]:
    """Read the regular files under `directory`, smallest first, up to a total size of `max_bytes`.

    Returns:
        The contents of the files that were read, and the relative paths of those that were omitted.
    """
    files, omitted_names, remaining_bytes = {}, [], max_bytes
    paths = [path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir()]
    for path in sorted(paths, key=lambda path: path.lstat().st_size):
        name = str(path.relative_to(directory))
        if path.is_file() and path.stat().st_size <= remaining_bytes:
            files[name] = path.read_bytes()
            remaining_bytes -= path.stat().st_size
        else:
            omitted_names.append(name)
    return files, omitted_names


def write_directory(directory: Path, files: FileContents) -> None:
    """Write `files` under `directory`, skipping any whose path resolves to a location outside it."""
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        if (path := (directory / name).resolve()).is_relative_to(directory.resolve()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


class SlotPoolPlugin(WorkerPlugin):
    """Maintains one worker slot per thread of a Dask worker.

    Dask sends the plugin once to each worker, including those that join later.

    Args:
        preload_function: The `module:function` for the fork server to call, or an empty string.
        task: The task that all jobs belong to.
        shared_data: The content of the parent's shared data file.
        source_files: The user's source files, by path relative to the project directory.
    """

    def __init__(self, preload_function: str, task: Task, shared_data: bytes, source_files: FileContents) -> None:
        self._preload_function = preload_function
        self._task = task
        self._shared_data = shared_data
        self._source_files = source_files
        self._setup_error: Exception | None = None
        self.pending_jobs: dict[str, PendingJob] = {}  # by the job's directory in the parent

    def setup(self, worker: Any) -> None:
        try:
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="hpsearch-", dir=worker.local_directory)
            self._shared_data_file = tempfile.TemporaryFile(dir=self._temporary_directory.name)  # noqa: SIM115
            self._shared_data_file.write(self._shared_data)
            self._shared_data_file.flush()
            self._shared_data = b""
            if self._task.project_directory:
                self._task = replace(self._task, project_directory=self._prepare_project_directory())
            self._fork_server = ForkServerClient(self._preload_function, self._shared_data_file.fileno())
        except Exception as error:  # Dask would only log the error, and still assign jobs to this worker
            self._setup_error = error
        self._slots: list[WorkerSlot] = []
        self._idle_slots: queue.SimpleQueue[WorkerSlot] = queue.SimpleQueue()

    def _prepare_project_directory(self) -> str:
        """Return the parent's project directory if it has identical sources on this machine, or else a new copy.

        The original is preferred because it may also contain data files.
        """
        original_directory = self._task.project_directory
        if Path(original_directory).is_dir() and all(
            is_source_unchanged(Path(original_directory, name), digest)
            for name, digest in self._task.source_digests.items()
        ):
            return original_directory
        # The copy repeats the whole original path, so that sources at ../ stay inside the temporary directory.
        copy_directory = Path(self._temporary_directory.name, "code", original_directory.lstrip("/"))
        copy_directory.mkdir(parents=True)
        for name, content in self._source_files.items():
            path = copy_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o700)
        return str(copy_directory)

    def run_job(self, job: Job, checkpoint_files: FileContents | None) -> tuple[JobResult, FileContents]:
        """Run `job` in a temporary directory, from `checkpoint_files` if given, and return its result and files."""
        if self._setup_error:
            raise self._setup_error
        slot = self._acquire_slot()
        with tempfile.TemporaryDirectory(dir=self._temporary_directory.name, ignore_cleanup_errors=True) as directory:
            local_job = replace(job, directory=f"{directory}/trial")
            if checkpoint_files is not None:
                local_job = replace(local_job, checkpoint_directory=f"{directory}/checkpoint")
                write_directory(Path(directory, "checkpoint"), checkpoint_files)
            pending_job = self.pending_jobs[job.directory] = PendingJob(local_job)
            try:
                result = slot.run_job(self._task, pending_job)
            finally:
                self.pending_jobs.pop(job.directory, None)
                self._idle_slots.put(slot)
            files = _collect_job_files(local_job, result)
        # Change stamps of this machine's file system cannot be compared with those of the parent's file system.
        result.file_accesses = {access._replace(change_stamp=None) for access in result.file_accesses}
        return result, files

    def _acquire_slot(self) -> WorkerSlot:
        try:
            return self._idle_slots.get_nowait()
        except queue.Empty:
            slot = WorkerSlot(self._fork_server)
            self._slots.append(slot)
            return slot

    def teardown(self, worker: Any) -> None:
        if not self._setup_error:
            # A trial may save files for its whole grace period, which must not block Dask's event loop.
            threading.Thread(target=self._release_resources).start()

    def _release_resources(self) -> None:
        for slot in self._slots:
            slot.close()
        for _ in self._slots:
            self._idle_slots.get().release_worker()
        self._fork_server.close()
        self._shared_data_file.close()
        self._temporary_directory.cleanup()


def _collect_job_files(job: Job, result: JobResult) -> FileContents:
    """Return the files of `job` to send to the parent. If any are omitted, set `result.user_message` and log it."""
    # A checkpoint is returned completely, because the next job may run on another machine.
    max_bytes = math.inf if job.saves_checkpoint else MAX_RETURNED_BYTES
    files, omitted_names = read_directory(Path(job.directory), max_bytes)
    if omitted_names:
        files.pop(CHECKPOINT_MARKER_FILE, None)
        retained_directory = _retain_job_directory(job)
        result.user_message = (
            f"Trial {job.number} wrote more than can be sent back ({MAX_RETURNED_BYTES >> 20} MB of plain files): "
            f"{format_list(omitted_names, 5)} stayed in {retained_directory} on {socket.gethostname()}."
        )
        files[LOG_FILE] = files.get(LOG_FILE, b"") + f"\n{result.user_message}\n".encode(errors="replace")
    return files


def _retain_job_directory(job: Job) -> Path:
    """Move the directory of `job` out of Dask's local directory, which Dask deletes, and return its new path."""
    retained_directory = Path(tempfile.mkdtemp(prefix=f"hpsearch-trial-{job.number}-")) / "files"
    shutil.move(job.directory, retained_directory)
    return retained_directory


def run_job(plugin_name: str, job: Job, checkpoint_files: FileContents | None) -> tuple[JobResult, FileContents]:
    """Run `job` as a Dask task, in the slot pool that is registered as `plugin_name` on the current worker."""
    slot_pool: SlotPoolPlugin = get_worker().plugins[plugin_name]
    return slot_pool.run_job(job, checkpoint_files)


def sync_jobs(plugin_name: str, stop_levels: dict[str, StopLevel], dask_worker: Any) -> bool:
    """Apply `stop_levels` to the jobs of `dask_worker`, and return whether any of them has a ready worker process."""
    slot_pool: SlotPoolPlugin = dask_worker.plugins[plugin_name]
    pending_jobs = dict(slot_pool.pending_jobs)
    for directory, pending_job in pending_jobs.items():
        pending_job.stop_level = stop_levels.get(directory, pending_job.stop_level)
    return any(pending_job.is_worker_ready for pending_job in pending_jobs.values())


class CleanupPlugin(SchedulerPlugin):
    """Unregisters the plugins named `plugin_name` when the client `client_id` disconnects, even after SIGKILL.

    Unregistering stops the trials of the search and frees its shared data.
    """

    def __init__(self, plugin_name: str, client_id: str) -> None:
        self.name = plugin_name
        self._client_id = client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            scheduler.remove_plugin(self.name)
            self._cleanup_future = asyncio.ensure_future(scheduler.unregister_worker_plugin(None, self.name))
