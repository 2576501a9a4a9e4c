"""Time `run --dry-run`, which reads, splits and encodes a table, against a library that only reads each format."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

import hpsearch
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    TimingOptions,
    create_program_timer,
    create_python_case,
    format_result_row,
    format_sizes,
    measure_medians,
    write_table,
)

ROW_COUNTS = (3000, 30_000, 300_000)
SLOW_FORMAT_ROW_COUNTS = (700, 7000, 70_000)
COLUMN_COUNT = 18


class TableFormat(NamedTuple):
    """Specifies the row counts and the writer of a file format, and the baseline library and function that read it."""

    row_counts: tuple[int, ...]
    write_file: Callable[[pl.DataFrame, Path], object]
    library_name: str
    reader_name: str  # the qualified name, in the form module.function


def write_zip(frame: pl.DataFrame, path: Path) -> None:
    """Compress table.csv, from which `frame` was read, into the archive at `path`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write("table.csv")


def write_arff(frame: pl.DataFrame, path: Path) -> None:
    attributes = "".join(f"@attribute {name} numeric\n" for name in frame.columns)
    path.write_text(f"@relation synthetic\n{attributes}@data\n{frame.write_csv(include_header=False)}")


FORMATS_BY_SUFFIX = {
    "parquet": TableFormat(ROW_COUNTS, pl.DataFrame.write_parquet, "Polars", "polars.read_parquet"),
    "feather": TableFormat(ROW_COUNTS, pl.DataFrame.write_ipc, "Polars", "polars.read_ipc"),
    "zip": TableFormat(ROW_COUNTS, write_zip, "pandas", "pandas.read_csv"),
    "jsonl": TableFormat(ROW_COUNTS, pl.DataFrame.write_ndjson, "Polars", "polars.read_ndjson"),
    "json": TableFormat(ROW_COUNTS, pl.DataFrame.write_json, "Polars", "polars.read_json"),
    "arff": TableFormat(SLOW_FORMAT_ROW_COUNTS, write_arff, "SciPy", "scipy.io.arff.loadarff"),
    "xlsx": TableFormat(SLOW_FORMAT_ROW_COUNTS, pl.DataFrame.write_excel, "Polars", "polars.read_excel"),
}


def measure_file_input(suffix: str, row_count: int, options: TimingOptions) -> Measurement:
    path, table_format = Path(f"table.{suffix}"), FORMATS_BY_SUFFIX[suffix]
    table_format.write_file(pl.read_csv(write_table(row_count, COLUMN_COUNT)), path)
    module_name = table_format.reader_name.rpartition(".")[0]
    baseline = create_program_timer(f"import sys, {module_name}; {table_format.reader_name}(sys.argv[1])", path)
    arguments = ["run", path, "--target", "label", "--dry-run"]
    return measure_medians(BenchmarkCase(arguments, lambda: hpsearch.plan(path, target="label"), baseline), options)


def measure_data_frame_input(library_name: str, row_count: int, options: TimingOptions) -> Measurement:
    setup_source = f"import {library_name}; frame = {library_name}.read_csv('{write_table(row_count, COLUMN_COUNT)}')"
    case = create_python_case("import hpsearch; hpsearch.plan(frame, target='label')", "", setup_source)
    return measure_medians(case, options)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    for suffix, table_format in FORMATS_BY_SUFFIX.items():
        measurements = [measure_file_input(suffix, row_count, options) for row_count in table_format.row_counts]
        input_label = format_sizes(table_format.row_counts, "rows")
        baseline_label = f"{table_format.library_name} reads it"
        yield format_result_row(f"run --dry-run, .{suffix}", input_label, baseline_label, measurements)
    for library_name in ("pandas", "polars"):
        measurements = [measure_data_frame_input(library_name, row_count, options) for row_count in ROW_COUNTS]
        input_label = format_sizes(ROW_COUNTS, "rows")
        yield format_result_row(f"plan, a {library_name} frame", input_label, "the frame is loaded", measurements)
