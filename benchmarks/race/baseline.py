"""Run the baseline, Optuna with PyTorch, in two processes, and collect the best validation loss over time."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKER_COUNT = 2


def run_baseline(split_directory: Path, pruner_name: str, seed: int, time_limit: float) -> dict:
    """Search the dataset in `split_directory` for `time_limit` seconds, with the Optuna pruner `pruner_name`.

    Return the "curve" of (seconds, loss) pairs and the best model's "test_accuracy".
    """
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.time()
        command = [sys.executable, "-m", "benchmarks.race.optuna_worker", f"{directory}/journal", pruner_name]
        workers = [
            subprocess.Popen(
                [*command, str(WORKER_COUNT * seed + index), str(start_time), str(time_limit)],
                env=os.environ | {"RACE_SPLIT": str(split_directory), "OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
            )
            for index in range(WORKER_COUNT)
        ]
        records = [json.loads(line) for worker in workers for line in worker.communicate()[0].splitlines()]
    best_record = min((record for record in records if "test_accuracy" in record), key=lambda record: record["loss"])
    curve = sorted((record["seconds"], record["loss"]) for record in records if "seconds" in record)
    return {"curve": curve, "test_accuracy": best_record["test_accuracy"]}
