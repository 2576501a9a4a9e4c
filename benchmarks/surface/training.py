"""Time the commands that train, against the time that their workers spend on training alone, and time `export`."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hpsearch
from benchmarks.common import write_config
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    Timer,
    TimingOptions,
    create_program_timer,
    create_run_case,
    delete_runs,
    format_result_row,
    format_sizes,
    measure_medians,
    snapshot_runs,
    write_table,
)
from hpsearch.storage import journal
from hpsearch.storage.file_names import JOURNAL_FILE

ROW_COUNTS = (900, 9000, 90_000)
TRIAL_COUNTS = (5, 50, 500)
EPOCH_COUNTS = (3, 30, 300)
STAGE_COUNTS = (3, 30, 300)
LAYER_WIDTHS = (90, 300, 1000)
WORKER_COUNT = 2
SPACE = {"learning_rate": {"min": 1e-3, "max": 0.03, "scale": "log"}, "hidden_units": 80}
TRAINING_LABEL = "training alone"
COPY_COLUMNS_SOURCE = "import polars; polars.read_csv('table.csv')[:, :6].write_csv('baseline.csv')"
SAVE_ONNX_SOURCE = """
import sys, numpy, onnx
onnx.save_tensor(onnx.numpy_helper.from_array(numpy.ones((int(sys.argv[1]),) * 2, "f")), "baseline.onnx")
"""


def write_trainer_config(**overrides) -> Path:
    config = {"trainer": {"data": "table.csv", "target": "label"}, "space": SPACE, "workers": WORKER_COUNT}
    return write_config(Path(), config | {"search": {"trials": 8, "early_stopping": False}} | overrides)


def create_training_timer(event_name: str, worker_count: int = WORKER_COUNT, round_number: int = 1) -> Timer:
    """Return a timer that reads the training seconds per worker from the journal of the latest run.

    The timer sums the durations of the `event_name` records in `round_number`, and divides by `worker_count`.
    """

    def read_training_seconds() -> float:
        records = journal.read_journal(hpsearch.result().folder / JOURNAL_FILE)
        trials = [record["trial"] for record in records if record["event"] == event_name]
        return sum(trial["seconds"] for trial in trials if trial["round"] == round_number) / worker_count

    return read_training_seconds


def measure_search_commands(epoch_count: int, options: TimingOptions) -> dict[str, Measurement]:
    """Return the median timings of `run`, `refine` and `confirm`, with `epoch_count` epochs per trial."""
    run_case = create_run_case(write_trainer_config(epochs=epoch_count), create_training_timer("trial"))
    measurements = {"run": measure_medians(run_case, options)}
    restore_runs = snapshot_runs(f"snapshot-{epoch_count}")
    cases = {
        "refine": BenchmarkCase(
            ["refine", "-q"],
            partial(hpsearch.refine, quiet=True),
            create_training_timer("trial", round_number=2),
            restore_runs,
        ),
        "confirm": BenchmarkCase(
            ["confirm", "--seeds", 2, "-q"],
            partial(hpsearch.confirm, seeds=2, quiet=True),
            create_training_timer("repeat"),
            restore_runs,
        ),
    }
    return measurements | {command: measure_medians(case, options) for command, case in cases.items()}


def measure_babysit(stage_count: int, options: TimingOptions) -> Measurement:
    config_path = write_trainer_config(epochs=20)
    case = BenchmarkCase(
        ["babysit", config_path, "-q", "--stages", stage_count],
        partial(hpsearch.babysit, config_path, stages=stage_count, quiet=True),
        create_training_timer("stage", worker_count=1),
        delete_runs,
    )
    return measure_medians(case, options)


def measure_export(layer_width: int, options: TimingOptions) -> Measurement:
    hpsearch.run(write_trainer_config(epochs=1, space={"hidden_units": layer_width}), quiet=True)
    case = BenchmarkCase(["export"], hpsearch.export, create_program_timer(SAVE_ONNX_SOURCE, layer_width))
    return measure_medians(case, options)


def measure_default_search(row_count: int, task: str, options: TimingOptions) -> dict[str, Measurement]:
    """Return the median timings of a default search on `row_count` rows, and of `predict` if `task` is classification.

    Besides training, the search builds the ensemble and computes confidence intervals, feature importance and the saved
    predictions.
    """
    table_path, target = write_table(row_count, 20), "label" if task == "classification" else "x0"
    cases = {
        f"run, no config, {task}": BenchmarkCase(
            ["run", table_path, "--target", target, "--trials", 4, "-q"],
            partial(hpsearch.run, table_path, target=target, trials=4, quiet=True),
            create_training_timer("trial"),
            delete_runs,
        )
    }
    if task == "classification":
        cases["predict --keep, an ensemble"] = BenchmarkCase(
            ["predict", "table", table_path, "--keep", "x1", "--exact", "-o", "out.csv"],
            partial(hpsearch.predict, "table", table_path, keep="x1", exact=True, output="out.csv"),
            create_program_timer(COPY_COLUMNS_SOURCE),
        )
    return {label: measure_medians(case, options) for label, case in cases.items()}


def measure_add(trial_count: int, options: TimingOptions) -> Measurement:
    delete_runs()
    hpsearch.run(write_trainer_config(epochs=3, search={"trials": trial_count, "method": "random"}), quiet=True)
    learning_rates = itertools.count(0.002, 1e-5)

    def add_trial() -> None:
        hpsearch.add("config", {"learning_rate": next(learning_rates)}, quiet=True)

    def read_latest_trial_seconds() -> float:
        return max(hpsearch.result().trials, key=lambda trial: trial["trial"])["seconds"]

    def update_arguments() -> None:
        case.arguments = ["add", "config", f"learning_rate={next(learning_rates)}", "-q"]

    case = BenchmarkCase([], add_trial, read_latest_trial_seconds, update_arguments)
    return measure_medians(case, options)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    for task in ("classification", "regression"):
        results = [measure_default_search(row_count, task, options) for row_count in ROW_COUNTS]
        for label in results[0]:
            baseline_label = TRAINING_LABEL if label.startswith("run") else "Polars reads it and writes as much"
            measurements = [result[label] for result in results]
            yield format_result_row(label, format_sizes(ROW_COUNTS, "rows"), baseline_label, measurements)
    write_table(7000, 20)
    results = [measure_search_commands(epoch_count, options) for epoch_count in EPOCH_COUNTS]
    for command in results[0]:
        measurements = [result[command] for result in results]
        yield format_result_row(command, format_sizes(EPOCH_COUNTS, "epochs"), TRAINING_LABEL, measurements)
    for command, measure_command, sizes, unit, baseline_label in (
        ("add", measure_add, TRIAL_COUNTS, "trials", TRAINING_LABEL),
        ("babysit", measure_babysit, STAGE_COUNTS, "stages", TRAINING_LABEL),
        ("export", measure_export, LAYER_WIDTHS, "units wide", "ONNX saves as many weights"),
    ):
        measurements = [measure_command(size, options) for size in sizes]
        yield format_result_row(command, format_sizes(sizes, unit), baseline_label, measurements)
