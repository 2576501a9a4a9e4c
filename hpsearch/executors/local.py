"""The executor for this machine, which has one worker slot (Panda) or several (Caviar) and assigns GPUs to them.

Each slot is supervised by a joblib thread. joblib's process pool is unsuitable: one crashed worker fails all tasks
of the pool, and the pool has no per-task timeout.
"""

import os
import queue
import re
import threading
from contextlib import suppress
from itertools import takewhile

from hpsearch.config.settings import Settings
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.task import Task
from hpsearch.executors.base import Executor, PendingJob, count_usable_cores
from hpsearch.executors.fork_client import acquire_fork_server
from hpsearch.executors.supervisor import SlotClosedError, WorkerSlot

DEVICE_ID_PATTERN = re.compile(r"[0-9]+|(GPU|MIG)-[\w/-]+", re.ASCII)  # an index, a UUID or a prefix of a UUID


def resolve_devices(gpus: list[str]) -> list[str]:
    """Return the value of CUDA_VISIBLE_DEVICES for each entry of `gpus`.

    If CUDA_VISIBLE_DEVICES is already set, the indices in `gpus` refer to the devices that it lists.

    Raises:
        UserError: If an entry is malformed, or names a device that the variable does not allow.
    """
    device_groups = [_parse_device_group(entry) for entry in gpus]
    if device_groups and (inherited_value := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA ignores the first invalid device and all that follow it.
        visible_devices = list(takewhile(DEVICE_ID_PATTERN.fullmatch, _split_devices(inherited_value)))
        requested_devices = set().union(*device_groups)
        devices_by_index = {str(index): device for index, device in enumerate(visible_devices)}
        if requested_devices <= devices_by_index.keys():
            device_groups = [[devices_by_index[index] for index in group] for group in device_groups]
        elif not requested_devices <= set(visible_devices):
            raise UserError(
                f"gpus: {format_list(gpus)} are not all among the devices that CUDA_VISIBLE_DEVICES allows "
                f"({format_list(visible_devices) or 'none'}; its value is '{inherited_value}'). "
                "Index the allowed devices from 0, or unset the variable."
            )
    return [",".join(group) for group in device_groups]


def _split_devices(text: str) -> list[str]:
    return re.split(r"\s*,\s*|\s+", text.strip())


def _parse_device_group(entry: str) -> list[str]:
    devices = _split_devices(entry.rstrip(", "))
    if not all(map(DEVICE_ID_PATTERN.fullmatch, devices)) or len(set(devices)) < len(devices):
        raise UserError(
            f"gpus: '{entry}' is invalid. An entry is a device index from 0, a UUID that starts with GPU- or MIG-, "
            'or distinct devices separated by commas, such as "0,1". To use no GPU, remove gpus.'
        )
    return devices


def resolve_worker_count(settings: Settings) -> int:
    """Return the number of local workers for `settings`, which exceeds neither the GPU slots nor `search.trials`."""
    gpu_slot_count = len(settings.gpus) * settings.trials_per_gpu
    worker_count = 1 if settings.strategy == "panda" else settings.workers or gpu_slot_count or count_usable_cores()
    return min(worker_count, gpu_slot_count or worker_count, settings.search.trials or worker_count)


class LocalExecutor(Executor):
    """Runs jobs in worker processes on this machine, assigning the entries of `settings.gpus` round-robin.

    Raises:
        UserError: If `settings.gpus` is invalid.
    """

    def __init__(self, settings: Settings) -> None:
        gpus = resolve_devices(settings.gpus)
        self._fork_server, shared_data_file = acquire_fork_server(settings.PRELOAD_FUNCTION)
        super().__init__(shared_data_file)
        self.worker_count = resolve_worker_count(settings)
        self.queue_capacity = self.worker_count + 1  # with one job queued, no worker waits for the scheduler
        self._slots = [
            WorkerSlot(self._fork_server, {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
            for index in range(self.worker_count)
        ]
        self._job_queue: queue.SimpleQueue[PendingJob | None] = queue.SimpleQueue()  # None stops one supervisor
        self._pool_thread: threading.Thread | None = None

    def start_workers(self, task: Task) -> None:
        """Start one supervisor thread per slot. Each starts its worker process on receiving the first job of `task`."""
        from joblib import Parallel, delayed

        self.task = task
        parallel = Parallel(n_jobs=self.worker_count, backend="threading", batch_size=1)

        def run_supervisors() -> None:
            try:
                parallel(delayed(self._run_queued_jobs)(slot) for slot in self._slots)
            except Exception as error:
                self._result_queue.put(MemoryError(f"no thread could start ({error.__context__ or error})"))

        pool_thread = threading.Thread(target=run_supervisors, daemon=True)
        pool_thread.start()
        self._pool_thread = pool_thread

    def wait_until_loaded(self, timeout: float | None = None) -> bool:
        return not self._fork_server.preload_function or self._fork_server.wait_until_loaded(timeout)

    def _dispatch_job(self, pending_job: PendingJob) -> None:
        self._job_queue.put(pending_job)

    def _run_queued_jobs(self, slot: WorkerSlot) -> None:
        try:
            with suppress(SlotClosedError):
                while pending_job := self._job_queue.get():
                    self._result_queue.put((pending_job, slot.run_job(self.task, pending_job)))
        except Exception as error:
            self._result_queue.put(error)

    def terminate_trials(self) -> None:
        for slot in self._slots:
            slot.close()
            self._job_queue.put(None)
        if self._pool_thread:
            self._pool_thread.join()

    def close(self) -> None:
        self.terminate_trials()
        for slot in self._slots:
            slot.release_worker()
        self._fork_server.close()
        super().close()
