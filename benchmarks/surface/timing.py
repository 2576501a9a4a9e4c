"""Time a command, its Python call and a baseline, and format the timings for several input sizes as one table row."""

import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

import hpsearch
from benchmarks.common import HPSEARCH_COMMAND, measure_seconds, time_command

DEFAULT_HEADER = ["command", "input", "seconds", "as a Python call", "peak MB", "beside", "its seconds"]

type Timer = Callable[[], float]  # returns a duration in seconds


@dataclass(frozen=True)
class TimingOptions:
    """Configures the measurements. Each reported value is the median of `repeat_count` runs."""

    repeat_count: int = 3


@dataclass
class BenchmarkCase:
    """Defines one operation to time.

    Attributes:
        arguments: The arguments of the hpsearch command, or the source of a Python program if no command exists.
        python_call: The equivalent in-process call, or None if the command has no Python equivalent.
        measure_baseline: The timer of the baseline, which is called after the command has run.
        reset_state: The function that restores the files, before the command and again before `python_call`.
    """

    arguments: list | str
    python_call: Callable[[], object] | None
    measure_baseline: Timer
    reset_state: Callable[[], object] = lambda: None


class Measurement(NamedTuple):
    """Holds the timings of a `BenchmarkCase`. `call_seconds` is 0 if the case has no Python call."""

    command_seconds: float
    call_seconds: float
    peak_megabytes: float
    baseline_seconds: float


def create_program_timer(source: str, *arguments) -> Timer:
    """Return a function that runs the Python `source` with `arguments` in a new process and returns its wall time."""
    return lambda: time_command([sys.executable, "-c", source, *arguments]).seconds


def create_run_case(config_path: Path, measure_baseline: Timer) -> BenchmarkCase:
    """Return the case that starts a new run of `config_path`, with the baseline `measure_baseline`."""
    python_call = partial(hpsearch.run, config_path, quiet=True)
    return BenchmarkCase(["run", config_path, "-q"], python_call, measure_baseline, delete_runs)


def create_python_case(source: str, baseline_source: str, setup_source: str = "") -> BenchmarkCase:
    """Return the case that times `source` as a program and in this process, against the program `baseline_source`.

    `setup_source` runs before both `source` and `baseline_source`. It is excluded only from the in-process timing.
    """
    namespace: dict = {}
    exec(setup_source, namespace)  # noqa: S102
    return BenchmarkCase(
        f"{setup_source}\n{source}",
        lambda: exec(source, namespace),  # noqa: S102
        create_program_timer(f"{setup_source}\n{baseline_source}"),
        delete_runs,
    )


def _measure_case(case: BenchmarkCase) -> Measurement:
    case.reset_state()
    if isinstance(case.arguments, str):
        timing = time_command([sys.executable, "-c", case.arguments])
    else:
        timing = time_command([*HPSEARCH_COMMAND, *case.arguments])
    baseline_seconds = case.measure_baseline()
    case.reset_state()
    call_seconds = measure_seconds(case.python_call) if case.python_call else 0
    return Measurement(timing.seconds, call_seconds, timing.peak_megabytes, baseline_seconds)


def measure_medians(case: BenchmarkCase, options: TimingOptions) -> Measurement:
    """Run `case` `options.repeat_count` times, and return the median of each measured value."""
    measurements = [_measure_case(case) for _ in range(options.repeat_count)]
    return Measurement(*map(median, zip(*measurements, strict=True)))


def format_result_row(
    command_label: str, input_label: str, baseline_label: str, measurements: Iterable[Measurement]
) -> list[str]:
    """Return a row for `DEFAULT_HEADER`, in which each numeric cell has one value for each of `measurements`."""
    command_seconds, call_seconds, peak_megabytes, baseline_seconds = zip(*measurements, strict=True)
    return [
        command_label,
        input_label,
        _format_series(command_seconds),
        _format_series(call_seconds),
        _format_series(peak_megabytes, ".0f"),
        baseline_label,
        _format_series(baseline_seconds),
    ]


def _format_series(values: tuple[float, ...], format_spec: str = ".2f") -> str:
    return " / ".join(format(value, format_spec) for value in values) if any(values) else ""


def format_sizes(sizes: Iterable[int], unit: str) -> str:
    return " / ".join(f"{size:,}" for size in sizes) + f" {unit}"


def delete_runs() -> None:
    shutil.rmtree("runs", ignore_errors=True)


def snapshot_runs(snapshot_name: str) -> Callable[[], None]:
    """Copy the directory `runs` to `snapshot_name`, and return a function that restores `runs` from that copy."""
    shutil.copytree("runs", snapshot_name)

    def restore_runs() -> None:
        delete_runs()
        shutil.copytree(snapshot_name, "runs")

    return restore_runs


def write_table(row_count: int, column_count: int = 40, class_count: int = 4, category_count: int = 0) -> Path:
    """Write table.csv with `row_count` rows, and return its path.

    The table has `column_count` numeric columns and a target `label` with `class_count` classes. If `category_count` is
    positive, the table also has a categorical column with up to that many values.
    """
    rng, path = np.random.default_rng(1), Path("table.csv")
    labels = rng.integers(class_count, size=row_count)
    columns = {
        f"x{index}": (rng.standard_normal(row_count) + (labels % column_count == index)).round(3)
        for index in range(column_count)
    }
    if category_count:
        columns["shop"] = np.char.add("s", (rng.zipf(1.1, row_count) % category_count).astype(str))
    pyarrow.csv.write_csv(pa.table(columns | {"label": labels}), path)
    return path
