"""Time the inference of the task and the split, and the text features, on made-up tables of two sizes."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.common import print_machine_info, print_table
from hpsearch.tabular.data.dataset import load_dataset
from hpsearch.tabular.data.request import DatasetRequest

ROW_COUNTS = (20_000, 200_000)
REPEAT_COUNT = 3
HEADER = ["rows", "inference, s", "preparation, MB", "text fit, s", "text fit, MB", "text rows encoded a second"]


def generate_visits(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a table with a count target, 20 numbers, a date, a patient and a store, which are all tested."""
    frame = pd.DataFrame(rng.normal(size=(row_count, 20)).round(3)).add_prefix("x")
    patients = rng.integers(row_count // 10, size=row_count)
    return frame.assign(
        visited=(np.datetime64("2022-01-01") + rng.integers(900, size=row_count)).astype(str),
        patient_id=patients,
        store_id=rng.integers(50, size=row_count),
        y=rng.poisson(np.exp(2 + 0.3 * frame["x0"] + 0.5 * np.sin(patients))),
    )


def generate_titles(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a table of eight-word titles, whose words follow Zipf's law, with a binary target."""
    words = np.array(["".join(rng.choice(list("etaoinshrdlucmw"), rng.integers(3, 9))) for _ in range(30_000)])
    indexes = (len(words) ** rng.random((row_count, 8))).astype(int) - 1
    return pd.DataFrame({"title": list(map(" ".join, words[indexes])), "y": np.sin(indexes).sum(axis=1) > 0})


def measure_seconds(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    """Return the peak size of the Python objects and NumPy arrays that `function` allocates."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_size(row_count: int) -> list[float]:
    """Return the values for `HEADER`. The inference is the time beyond that with a declared task and a random split."""
    rng, request = np.random.default_rng(0), partial(DatasetRequest, target="y", uses_ensemble=True)
    visits, titles = generate_visits(row_count, rng), generate_titles(row_count, rng)
    load_inferred, load_titles = partial(load_dataset, request(visits)), partial(load_dataset, request(titles))
    load_declared = partial(load_dataset, request(visits, task="regression", split="random"))
    dataset = load_titles()
    return [
        row_count,
        measure_seconds(load_inferred) - measure_seconds(load_declared),
        measure_peak_megabytes(load_inferred),
        measure_seconds(load_titles),
        measure_peak_megabytes(load_titles),
        row_count / measure_seconds(partial(dataset.encoder.generate_columns, dataset.tables[0].columns)),
    ]


if __name__ == "__main__":
    print_machine_info()
    print_table(HEADER, map(measure_size, ROW_COUNTS))
