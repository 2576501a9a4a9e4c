"""The executor for a Dask cluster. This module runs in the parent process, and `dask_worker` runs on the cluster."""

import asyncio
import logging
import tempfile
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hpsearch.config.settings import Settings
from hpsearch.core.clock import SuspendAwareClock
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.job import JobResult
from hpsearch.core.task import Task
from hpsearch.executors.base import DASK_WORKER_LOST, SUPERVISOR_LOST, Executor, PendingJob, StopLevel
from hpsearch.executors.supervisor import SlotClosedError

try:
    import distributed

    from hpsearch.executors import dask_worker
except ImportError:
    raise UserError("The cluster setting requires Dask. Install the 'dask' extra: pip install '.[dask]'") from None

CONNECT_TIMEOUT_SECONDS = 5
POLL_INTERVAL_SECONDS = 0.25
# A scheduler that does not respond to a poll within this time is considered lost.
SCHEDULER_TIMEOUT_SECONDS = 15
# The search fails if a cluster without a cluster manager has no workers for this many seconds.
NO_WORKERS_TIMEOUT_SECONDS = 30

logger = logging.getLogger("hpsearch")


def _connect_client(settings: Settings) -> Any:
    """Return a Dask client for the address `settings.cluster`, with the credentials in `settings.tls`."""
    address, project_directory = str(settings.cluster), Path(str(settings.folder))
    tls_paths = {key: str(project_directory / Path(name).expanduser()) for key, name in settings.tls or () if name}
    security = None
    if tls_paths:
        security = distributed.Security(
            tls_ca_file=tls_paths["ca"],
            tls_client_cert=tls_paths["cert"],
            tls_client_key=tls_paths.get("key"),
            require_encryption=True,
        )
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, security=security)
    except Exception as error:
        raise UserError(_describe_connection_error(error, address, tls_paths)) from None


def _describe_connection_error(error: Exception, address: str, tls_paths: dict[str, str]) -> str:
    if not address.startswith("tls://") and not tls_paths:
        return f"No Dask scheduler responds at {address}. Start a scheduler, or correct the cluster address."
    if missing_paths := [path for path in tls_paths.values() if not Path(path).is_file()]:
        reason = f"the file {missing_paths[0]} does not exist"
    elif tls_paths:
        reason = str(error.__cause__ or error)
    else:
        reason = "no credentials are configured"
    return f"The TLS connection to {address} failed: {reason}. Set tls: {{ca: FILE, cert: FILE, key: FILE}}."


class DaskExecutor(Executor):
    """Runs jobs on the Dask cluster at `settings.cluster`, with one worker slot per thread of each Dask worker.

    The constructor blocks until the cluster has a worker.

    Raises:
        UserError: If the scheduler is unreachable, or has no workers for `NO_WORKERS_TIMEOUT_SECONDS`.
    """

    def __init__(self, settings: Settings) -> None:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._client = _connect_client(settings)
        super().__init__(tempfile.TemporaryFile())  # noqa: SIM115
        self._settings = settings
        self._plugin_name = f"hpsearch-{uuid.uuid4().hex}"
        self._futures: dict[str, Any] = {}  # by job directory
        self._clock = SuspendAwareClock()
        self._polled_at = 0.0
        self._poll_future: Any = None
        self._no_workers_since: float | None = None
        self._has_cluster_manager = False
        self._registered_task: Task | None = None
        try:
            self._wait_for_first_worker()
        except BaseException:
            self.close()
            raise

    def _wait_for_first_worker(self) -> None:
        # A nested function is pickled by value, so it also runs on a scheduler without hpsearch.
        def has_cluster_manager(dask_scheduler: Any) -> bool:
            """Return whether a cluster manager, such as dask-jobqueue, subscribes to the status of the workers."""
            return any(name.startswith("worker-status") for name in dask_scheduler.plugins)

        self._has_cluster_manager = self._client.run_on_scheduler(has_cluster_manager)
        # An adaptive cluster scales up only while tasks are queued.
        placeholder_futures = self._client.map(abs, range(self._settings.workers or 1), pure=False)
        self._update_worker_count(self._client.nthreads())
        while self._no_workers_since is not None:
            self.wait_for_result(POLL_INTERVAL_SECONDS)
        self._client.cancel(placeholder_futures)

    def _update_worker_count(self, thread_counts: dict[str, int]) -> None:
        """Set `worker_count` and `queue_capacity` from `thread_counts`, which has an entry per Dask worker."""
        max_workers, now = self._settings.workers, self._clock.read_seconds()
        available_count = max(1, min(sum(thread_counts.values()), max_workers or 10**6))
        self.worker_count = max_workers if max_workers and self._has_cluster_manager else available_count
        # One queued job makes an adaptive cluster scale up.
        self.queue_capacity = self.worker_count + (self._has_cluster_manager and not max_workers)
        if thread_counts:
            self._no_workers_since = None
        elif self._no_workers_since is None:
            self._no_workers_since = now
            logger.warning(f"The cluster at {self._settings.cluster} has no workers. Waiting for one.")
        elif now - self._no_workers_since > NO_WORKERS_TIMEOUT_SECONDS and not self._has_cluster_manager:
            raise UserError(
                f"The scheduler at {self._settings.cluster} has no workers after {NO_WORKERS_TIMEOUT_SECONDS} s. "
                f"Finished trials are saved. Start a worker with: dask worker {self._settings.cluster}"
            )

    def start_workers(self, task: Task) -> None:
        """Send `task`, its source files and the shared data to every current and future Dask worker."""
        self._validate_versions(task)
        self.task = task
        self._register_plugin(dask_worker.CleanupPlugin(self._plugin_name, self._client.id))
        self._register_task()

    def _register_task(self) -> None:
        """Replace the slots of every Dask worker with slots for `self.task`."""
        task = self._registered_task = self.task
        source_files = {name: Path(task.project_directory, name).read_bytes() for name in task.source_digests}
        self.shared_data_file.seek(0)
        slot_pool = dask_worker.SlotPoolPlugin(
            self._settings.PRELOAD_FUNCTION, task, self.shared_data_file.read(), source_files
        )
        self._register_plugin(slot_pool)

    def _register_plugin(self, plugin: Any) -> None:
        try:
            self._client.register_plugin(plugin, name=self._plugin_name)
        except Exception as error:
            raise self._create_cluster_error(error) from None

    def _validate_versions(self, task: Task) -> None:
        """Raise UserError unless every node has the local versions of Python, hpsearch and the packages of `task`."""
        package_names = ["hpsearch", *task.REQUIRED_PACKAGES]

        # A nested function is pickled by value, so it also runs on a node without hpsearch.
        def get_versions() -> dict[str, str]:
            import importlib.metadata
            import sys

            versions = {"python": f"{sys.version_info[0]}.{sys.version_info[1]}"}
            for name in package_names:
                distributions = importlib.metadata.distributions(name=name)
                versions[name] = next((distribution.version for distribution in distributions), "missing")
            return versions

        local_versions = get_versions()
        try:
            versions_by_node = self._client.run(get_versions)
            versions_by_node["the scheduler"] = self._client.run_on_scheduler(get_versions)
        except Exception as error:
            raise self._create_cluster_error(error) from None
        for node, remote_versions in versions_by_node.items():
            mismatches = [
                f"{name} {version} (installed: {remote_versions[name]})"
                for name, version in local_versions.items()
                if remote_versions[name] != version
            ]
            if mismatches:
                raise UserError(
                    f"The cluster must have the same versions as this machine, but {node} lacks "
                    f"{format_list(mismatches)}."
                )

    def _dispatch_job(self, pending_job: PendingJob) -> None:
        if self.task is not self._registered_task:
            self._register_task()
        job, checkpoint_files = pending_job.job, None
        if job.checkpoint_directory:
            checkpoint_files, _ = dask_worker.read_directory(Path(job.checkpoint_directory))
        try:
            future = self._client.submit(dask_worker.run_job, self._plugin_name, job, checkpoint_files, pure=False)
        except Exception as error:
            raise self._create_cluster_error(error) from None
        self._futures[job.directory] = future
        future.add_done_callback(partial(self._enqueue_result, pending_job))

    def _enqueue_result(self, pending_job: PendingJob, future: Any) -> None:
        """Write the files of the finished `future` to the directory of `pending_job`, and enqueue its result."""
        if not self._futures.pop(pending_job.job.directory, None):
            return
        try:
            result, files = future.result()
        except (distributed.KilledWorker, SlotClosedError) as error:
            # A slot is closed when its Dask worker shuts down.
            result, files = JobResult(pending_job.job.create_trial()), {}
            result.trial.mark_failed(SUPERVISOR_LOST if isinstance(error, SlotClosedError) else DASK_WORKER_LOST)
        except BaseException as error:
            self._result_queue.put(self._create_cluster_error(error))
            return
        try:
            dask_worker.write_directory(Path(pending_job.job.directory), files)
            self._result_queue.put((pending_job, result))
        except OSError as error:
            self._result_queue.put(error)

    def _create_cluster_error(self, error: BaseException | None = None) -> UserError:
        """Return a UserError that reports `error` if a Dask worker raised it, and a lost scheduler otherwise."""
        is_disconnected = isinstance(error, distributed.client.FutureCancelledError | distributed.comm.CommClosedError)
        reason = f"The connection to the scheduler at {self._settings.cluster} was lost"
        if error and not is_disconnected and self._client.status == "running":
            reason = f"A Dask worker failed with {type(error).__name__}: {error}"
        return UserError(f"{reason}. Finished trials are saved; run the same command again to resume.")

    def wait_for_result(self, timeout: float) -> JobResult | None:
        """Poll the cluster, then return the next result, or None if none arrives within `timeout` seconds.

        Raises:
            UserError: If the scheduler is lost, a Dask worker fails, or the cluster remains without workers.
        """
        self._poll_cluster()
        if self._no_workers_since is not None:
            self._cancel_stopped_jobs()
        return super().wait_for_result(timeout)

    def _poll_cluster(self) -> None:
        """Start or complete an asynchronous poll, which detects added or removed workers and a lost scheduler."""
        seconds_since_poll = self._clock.read_seconds() - self._polled_at
        if self._result_queue.empty() and self._client.status != "running":
            raise self._create_cluster_error()
        if self._poll_future and self._poll_future.done():
            poll_future, self._poll_future = self._poll_future, None
            if not poll_future.exception():
                self._update_worker_count(poll_future.result())
        elif self._poll_future and seconds_since_poll > SCHEDULER_TIMEOUT_SECONDS:
            raise self._create_cluster_error()
        elif not self._poll_future and seconds_since_poll > POLL_INTERVAL_SECONDS:
            stop_levels = {
                directory: pending_job.stop_level
                for directory, pending_job in self.pending_jobs.items()
                if pending_job.stop_level
            }
            self._poll_future = asyncio.run_coroutine_threadsafe(
                self._sync_workers(stop_levels), self._client.loop.asyncio_loop
            )
            self._polled_at = self._clock.read_seconds()

    async def _sync_workers(self, stop_levels: dict[str, StopLevel]) -> dict[str, int]:
        """Send `stop_levels` to the Dask workers, update `is_ready`, and return the thread count of each worker."""
        if stop_levels or (self.pending_jobs and not self.is_ready):
            with suppress(Exception):  # a lost worker is detected from the thread counts
                request = self._client.run(dask_worker.sync_jobs, self._plugin_name, stop_levels, on_error="ignore")
                if any((await asyncio.wait_for(request, CONNECT_TIMEOUT_SECONDS)).values()):
                    self.is_ready = True
        return dict(await self._client.scheduler.ncores())

    def _cancel_stopped_jobs(self) -> None:
        """Enqueue a truncated result for each job at `StopLevel.IMMEDIATE`, since no worker exists to stop it."""
        for directory, pending_job in self.pending_jobs.items():
            if pending_job.stop_level == StopLevel.IMMEDIATE and self._futures.pop(directory, None):
                self._result_queue.put((pending_job, JobResult(pending_job.job.create_trial().mark_truncated())))

    def close(self) -> None:
        self._futures.clear()
        with suppress(Exception):  # the scheduler may be unreachable
            self._client.close(timeout=0.5)
        super().close()
