"""Time the commands that read a run, against a program that only parses the run's journal."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import hpsearch
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    TimingOptions,
    create_program_timer,
    delete_runs,
    format_result_row,
    format_sizes,
    measure_medians,
)
from hpsearch.storage.file_names import JOURNAL_FILE
from tests.helpers import UNIT_RANGE, save_simulated_run, simulate_search

TRIAL_COUNTS = (120, 1200, 12_000)
PARAMETER_COUNTS = (3, 12, 120)
REPORT_FORMATS = ("table", "json", "csv", "markdown", "html")
PARSE_JOURNAL_SOURCE = "import json, sys; list(map(json.loads, open(sys.argv[1])))"


def compute_curve(**params: float) -> np.ndarray:
    return sum(params.values()) + 1 / np.arange(1, 31)


def create_run(trial_count: int, parameter_count: int) -> Path:
    """Replace all runs with one simulated run of `trial_count` trials and `parameter_count` parameters.

    Return the directory of the new run.
    """
    delete_runs()
    space = {f"x{index}": UNIT_RANGE for index in range(parameter_count)}
    return save_simulated_run(simulate_search(compute_curve, space, trial_count, method="random"))


def create_cases(run_directory: Path) -> dict[str, BenchmarkCase]:
    """Return a `BenchmarkCase` for each command that reads `run_directory`, keyed by row label."""
    baseline = create_program_timer(PARSE_JOURNAL_SOURCE, run_directory / JOURNAL_FILE)
    operations = {
        f"report --format {name}": (["report", "--format", name], partial(hpsearch.report, format=name))
        for name in REPORT_FORMATS
    }
    operations |= {
        "show": (["show"], hpsearch.show),
        "list": (["list"], hpsearch.runs),
        "compare": (["compare", *[run_directory.name] * 2], partial(hpsearch.compare, [run_directory] * 2)),
        "report --watch, one refresh": (
            ["report", "--watch"],
            partial(hpsearch.report, watch=True, output="page.html"),
        ),
        "Result.to_frame": ("import hpsearch; hpsearch.result().to_frame()", lambda: hpsearch.result().to_frame()),
    }
    return {label: BenchmarkCase(*operation, baseline) for label, operation in operations.items()}


def measure_commands(
    run_directory: Path, options: TimingOptions, labels: tuple[str, ...] = ()
) -> dict[str, Measurement]:
    """Return the median timings, by label, of the cases in `labels` on `run_directory`. Empty `labels` selects all."""
    cases = create_cases(run_directory)
    return {label: measure_medians(cases[label], options) for label in labels or cases}


def format_rows(input_label: str, results: list[dict[str, Measurement]]) -> Iterator[list]:
    for label in results[0]:
        measurements = [result[label] for result in results]
        yield format_result_row(label, input_label, "Python parses the journal", measurements)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    results = [measure_commands(create_run(trial_count, 6), options) for trial_count in TRIAL_COUNTS]
    yield from format_rows(format_sizes(TRIAL_COUNTS, "trials"), results)
    labels = ("report --format table", "report --format html")
    results = [measure_commands(create_run(600, count), options, labels) for count in PARAMETER_COUNTS]
    yield from format_rows(format_sizes(PARAMETER_COUNTS, "parameters"), results)
