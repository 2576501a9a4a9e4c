"""Time the commands that read a table, for increasing numbers of rows, columns, classes and categories."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hpsearch
from benchmarks.common import write_config
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    TimingOptions,
    create_program_timer,
    create_run_case,
    format_result_row,
    format_sizes,
    measure_medians,
    write_table,
)

# Each axis has its unit, the argument of `write_table` that varies, that argument's values, and the fixed arguments.
AXES = [
    ("rows", "row_count", (12_000, 120_000, 1_200_000), {}),
    ("columns", "column_count", (40, 400, 4000), {"row_count": 6000}),
    ("classes", "class_count", (5, 50, 500), {"row_count": 60_000}),
    ("categories", "category_count", (600, 6000, 60_000), {"row_count": 240_000, "column_count": 8}),
]
MINIMAL_SEARCH = {"epochs": 1, "search": {"trials": 2}, "space": {"hidden_units": [48, 64], "batch_size": 512}}
READ_SOURCE = "import sys, polars; table = polars.read_csv(sys.argv[1])"
READ_AND_WRITE_SOURCE = f"""{READ_SOURCE}
probabilities = table["x0"].abs().cast(polars.Float32) / 10
columns = {{str(index): probabilities for index in range(int(sys.argv[2]))}}
polars.DataFrame(columns).write_csv("baseline.csv", float_precision=7)
"""
BASELINE_LABELS = {"run": "Polars reads it", "init": "Polars reads it", "predict": "Polars reads it and writes as much"}


def measure_commands(table_shape: dict, options: TimingOptions) -> dict[str, Measurement]:
    """Return the median timings of `run`, `init` and `predict` on the table from `write_table(**table_shape)`."""
    table_path = write_table(**table_shape)
    config_path = write_config(Path(), MINIMAL_SEARCH | {"trainer": {"data": table_path, "target": "label"}})
    read_baseline = create_program_timer(READ_SOURCE, table_path)
    cases = {
        "run": create_run_case(config_path, read_baseline),
        "init": BenchmarkCase(
            ["init", table_path, "--target", "label"],
            partial(hpsearch.init, table_path, target="label"),
            read_baseline,
            partial(Path("table.yaml").unlink, missing_ok=True),
        ),
        "predict": BenchmarkCase(
            ["predict", "config", table_path, "-o", "out.csv"],
            partial(hpsearch.predict, "config", table_path, output="out.csv"),
            create_program_timer(READ_AND_WRITE_SOURCE, table_path, table_shape.get("class_count", 4)),
        ),
    }
    return {command: measure_medians(case, options) for command, case in cases.items()}


def generate_rows(options: TimingOptions) -> Iterator[list]:
    for unit, argument_name, sizes, fixed_shape in AXES:
        results = [measure_commands(fixed_shape | {argument_name: size}, options) for size in sizes]
        input_label = format_sizes(sizes, unit) + (f", {fixed_shape['row_count']:,} rows" if fixed_shape else "")
        for command, baseline_label in BASELINE_LABELS.items():
            yield format_result_row(command, input_label, baseline_label, [result[command] for result in results])
