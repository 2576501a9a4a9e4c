"""Measure the utilization of 32 Dask worker slots on 127.0.0.1, and the maximum trial rate of the parent process."""

import distributed

from benchmarks.common import print_table
from benchmarks.overheads import OBJECTIVES_PATH, UNIT_RANGE, format_worker_utilization, run_trials
from tests.cluster import start_dask_cluster

DASK_WORKER_COUNT = 2
THREADS_PER_WORKER = 16


def run_cluster_trials(address: str, function_name: str, trial_count: int) -> list[dict]:
    """Return the results of `trial_count` random trials of `function_name` on the Dask cluster at `address`."""
    config = {"function": f"{OBJECTIVES_PATH}:{function_name}", "space": {"x": UNIT_RANGE}, "cluster": address}
    return run_trials(config | {"search": {"method": "random", "trials": trial_count}})


def main() -> None:
    with start_dask_cluster() as cluster:
        for _ in range(DASK_WORKER_COUNT):
            cluster.add_worker(THREADS_PER_WORKER)
        with distributed.Client(cluster.address) as client:
            client.wait_for_workers(DASK_WORKER_COUNT)
        sleeping_trials = run_cluster_trials(cluster.address, "sleep_about_one_second", 800)
        empty_trials = run_cluster_trials(cluster.address, "return_zero", 3000)
    slot_count = DASK_WORKER_COUNT * THREADS_PER_WORKER
    trial_rate = 2000 / (empty_trials[-1]["finished_at"] - empty_trials[-2001]["finished_at"])
    print_table(
        [f"{slot_count} slots busy, on trials of about 1 s", "empty trials a second"],
        [[format_worker_utilization(sleeping_trials, slot_count), trial_rate]],
    )


if __name__ == "__main__":
    main()
