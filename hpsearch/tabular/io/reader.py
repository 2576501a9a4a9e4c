"""Open a table with the reader for its format, and parse its batches into one `Table` or one `Table` per batch."""

import errno
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hpsearch.core.errors import UserError, format_list
from hpsearch.tabular.io import arrow_formats
from hpsearch.tabular.io.arff import open_arff
from hpsearch.tabular.io.batches import Batch, TableSource
from hpsearch.tabular.io.columns import BufferedColumnReader, ColumnReader, TargetColumnReader, cast_to_text_or_number
from hpsearch.tabular.io.delimited import open_delimited
from hpsearch.tabular.io.files import ENCODING_EXAMPLES, TableFile, resolve_table_file
from hpsearch.tabular.io.frames import open_frame
from hpsearch.tabular.io.json_tables import open_json
from hpsearch.tabular.io.numbers import detect_decimal_mark
from hpsearch.tabular.io.sentinels import mask_inferred_sentinels
from hpsearch.tabular.io.table import (
    FORMAT_BY_SUFFIX,
    ColumnType,
    Table,
    TableReadOptions,
    check_table_size,
    require_column,
)
from hpsearch.tabular.io.totals import find_total_lines, may_have_totals
from hpsearch.tabular.io.workbooks import open_workbook

# A format reader takes the file, the options and the column names that the caller expects, which are used to find the
# header or the sheet. It raises UserError for invalid content.
type FormatReader = Callable[[TableFile, TableReadOptions, Collection[str]], TableSource]

READER_BY_FORMAT: dict[str, FormatReader] = {
    "text": open_delimited,
    "workbook": open_workbook,
    "parquet": arrow_formats.open_parquet,
    "feather": arrow_formats.open_ipc,
    "json": open_json,
    "arff": open_arff,
}
CORRUPT_FILE_ERRORS = (
    *(pa.ArrowException, EOFError, OSError, NotImplementedError, RecursionError),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile),
)
CONVERSION_THREAD_COUNT = 2
MIN_ROWS_PER_MALFORMED_ROW = 1000  # more frequent errors suggest a wrong separator or quoting, and are raised


def open_source(table: Any, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    """Return a source that yields the raw cells of `table` in batches.

    Args:
        table: A path to a file or a Parquet directory, a data frame, a dict of columns or a list of records.
        options: The parsing options.
        expected_columns: The column names that are used to locate the header row or the sheet.

    Raises:
        UserError: The file is missing, corrupt or too large. Iterating over the batches can also raise UserError.
    """
    if isinstance(table, str | PathLike):
        source = _open_path(Path(table), options, expected_columns)
    else:
        source = open_frame(table)
    check_table_size(source.name, 1, len(source.column_names))
    source.batches = _translate_batch_errors(source.batches, source.name)
    return source


def _open_path(path: Path, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    if not path.exists():
        raise UserError(f"{path}: there is no such file.")
    with _translate_read_errors(str(path)):
        if path.is_dir():
            return arrow_formats.open_parquet_directory(path)
        file = resolve_table_file(path, options)
        return READER_BY_FORMAT[_detect_format(file)](file, options, expected_columns)


def _detect_format(file: TableFile) -> str:
    """Return the format of `file`, from its suffix if that is in FORMAT_BY_SUFFIX, else from its signature."""
    if file.suffix in FORMAT_BY_SUFFIX:
        return FORMAT_BY_SUFFIX[file.suffix]
    if file.has_signature(arrow_formats.IPC_FILE_SIGNATURE, arrow_formats.IPC_STREAM_SIGNATURE):
        return "feather"
    return "parquet" if file.has_signature(arrow_formats.PARQUET_SIGNATURE) else "text"


@contextmanager
def _translate_read_errors(source_name: str) -> Iterator[None]:
    """Convert an exception caused by invalid file content to a UserError that names `source_name`."""
    try:
        yield
    except UnicodeError:
        raise UserError(
            f"{source_name} is not text in a single encoding: it has bytes that cannot be decoded. Save it as UTF-8, "
            f"or set 'encoding:', {ENCODING_EXAMPLES}."
        ) from None
    except CORRUPT_FILE_ERRORS as error:
        # A corrupt archive can cause a seek to a negative offset (EINVAL). Other errno values are unrelated to content.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise UserError(f"{source_name} cannot be read: {str(error)[:200]}") from None


def _translate_batch_errors(batches: Iterator[Batch], source_name: str) -> Iterator[Batch]:
    with _translate_read_errors(source_name):
        yield from batches


def read_table(
    source: TableSource,
    reopen_source: Callable[[], TableSource],
    options: TableReadOptions,
    column_types: Mapping[str, ColumnType | None],
    target: str,
    read_all_columns: bool,
) -> Table:
    """Parse all rows of `source`, and return them as one table. Totals and rare malformed rows are skipped with a note.

    Args:
        source: The opened table.
        reopen_source: A function that reopens the table, to parse a column again if later rows contradict its type.
        options: The parsing options.
        column_types: The type of each column to parse, by name. A type of None is inferred.
        target: The name of the target column.
        read_all_columns: Whether to parse the columns outside `column_types` too, with inferred types. Only then
            are totals and sentinels inferred; otherwise `column_types` determines them.

    Raises:
        UserError: A column is absent, a cell is invalid or ambiguous, or the table is empty or too large.
    """
    parse_table = partial(
        _parse_table, options=options, column_types=column_types, target=target, read_all_columns=read_all_columns
    )
    table, invalid_cells = parse_table(source, reopen_source)
    if read_all_columns:
        should_find_totals = may_have_totals(table.columns.values(), invalid_cells)
    else:  # a stored split must keep its rows
        should_find_totals = table.columns[target].type.has_totals
    if should_find_totals and (total_lines := find_total_lines(reopen_source().batches, options.decimal)):
        # The column types are inferred again, because a cell such as "Total" may have affected them.
        table, _ = parse_table(
            _drop_lines(reopen_source(), total_lines), lambda: _drop_lines(reopen_source(), total_lines)
        )
        table.notes.append(f"Skipped line {format_list(total_lines, 5)}, which holds totals or means of other rows.")
        for column in filter(None, (table.columns[target], table.columns[target].numeric_column)):
            column.type = replace(column.type, has_totals=True)
    return table


def _parse_table(
    source: TableSource,
    reopen_source: Callable[[], TableSource],
    options: TableReadOptions,
    column_types: Mapping[str, ColumnType | None],
    target: str,
    read_all_columns: bool,
) -> tuple[Table, list[str]]:
    """Return all rows of `source` as a table, and the first invalid cell of each column. See `read_table`."""
    readers = _create_column_readers(source, options, column_types, read_all_columns)
    target_reader = TargetColumnReader(
        readers[target].name, readers[target].expected_type, source, options, keeps_float64=True
    )
    readers[target] = target_reader
    line_number_batches = _read_all_rows(source, readers.values())
    if len(line_number_batches) > 1:
        inconsistent_readers = {name: reader for name, reader in readers.items() if reader.needs_reparsing}
        readers |= _reparse_columns(inconsistent_readers, reopen_source)
    readers[target] = target_reader.parse_target()
    if readers[target].invalid_count > 0.5 * readers[target].non_null_count:
        raise UserError(
            f"{source.name}, {readers[target].first_invalid_cell}. Most cells of that column are not numeric, but "
            "regression needs numbers. Try --task classification."
        )
    _collect_notes(source, readers.values())
    columns = {name: reader.flush_column() for name, reader in readers.items()}
    columns[target].label_type = target_reader.infer_label_type(columns[target].categories)
    columns[target].numeric_column = target_reader.numeric_column
    pa.default_memory_pool().release_unused()
    table = Table(columns, np.concatenate(line_number_batches), source.notes, source.index_columns)
    if read_all_columns and options.missing is None:
        numeric_columns = {name: column.numeric_column or column for name, column in columns.items()}
        table.notes += mask_inferred_sentinels(numeric_columns, target)
    return table, [reader.first_invalid_text for reader in readers.values()]


def _drop_lines(source: TableSource, line_numbers: Sequence[int]) -> TableSource:
    """Return `source` without the rows at `line_numbers`."""
    batches = (batch.drop_rows(np.flatnonzero(np.isin(batch.line_numbers, line_numbers))) for batch in source.batches)
    return replace(source, batches=batches)


def stream_table(
    source: TableSource,
    options: TableReadOptions,
    column_types: Mapping[str, ColumnType],
    passthrough_names: Sequence[str],
) -> Iterator[Table]:
    """Yield one table per batch of `source`.

    Args:
        source: The opened table.
        options: The parsing options.
        column_types: The type of each column to parse, by name.
        passthrough_names: The columns to return as unparsed text, in `Table.passthrough_columns`.

    Raises:
        UserError: A column is absent, or a cell is invalid for its column's type.
    """
    readers = _create_column_readers(source, options, column_types, read_all_columns=False)
    passthrough_indexes = [
        source.column_names.index(require_column(name, source.column_names, source.name)) for name in passthrough_names
    ]
    for batch in _read_batches(source, readers.values()):
        _check_row_errors(source, max_count=0)  # a skipped row would shift the later predictions
        columns = {name: reader.flush_column() for name, reader in readers.items()}
        text_columns = [cast_to_text_or_number(batch.cells[index]).cast(pa.string()) for index in passthrough_indexes]
        yield Table(columns, batch.line_numbers, source.notes, passthrough_columns=text_columns)
    _check_row_errors(source, max_count=0)
    _collect_notes(source, readers.values())


def _create_column_readers(
    source: TableSource,
    options: TableReadOptions,
    column_types: Mapping[str, ColumnType | None],
    read_all_columns: bool,
) -> dict[str, ColumnReader]:
    """Return readers keyed by the names in `column_types`, or by the names in `source` if `read_all_columns`."""
    source_names = dict.fromkeys(source.column_names)
    requested_name_by_source_name = {
        require_column(name, source_names, source.name): name for name in column_types if name not in source_names
    }
    requested_name_by_source_name |= {name: name for name in column_types if name in source_names}
    if read_all_columns:
        return {
            name: ColumnReader(name, column_types.get(requested_name_by_source_name.get(name, "")), source, options)
            for name in source.column_names
        }
    return {
        requested_name: ColumnReader(name, column_types[requested_name], source, options)
        for name, requested_name in requested_name_by_source_name.items()
    }


def _read_all_rows(source: TableSource, readers: Collection[ColumnReader]) -> list[np.ndarray]:
    """Pass every batch of `source` to `readers`, and return the line numbers of each batch."""
    check_table_size(source.name, source.estimated_row_count, len(readers))
    line_number_batches: list[np.ndarray] = []
    for batch in _read_batches(source, readers):
        line_number_batches.append(batch.line_numbers)
        check_table_size(source.name, sum(map(len, line_number_batches)), len(readers))
    _check_row_errors(source, max_count=sum(map(len, line_number_batches)) // MIN_ROWS_PER_MALFORMED_ROW)
    if not line_number_batches:
        raise UserError(f"{source.name} has a header and no rows.")
    return line_number_batches


def _check_row_errors(source: TableSource, max_count: int) -> None:
    if len(source.row_errors) > max_count:
        raise source.row_errors[0]


def _read_batches(source: TableSource, readers: Collection[ColumnReader]) -> Iterator[Batch]:
    """Yield each non-empty batch of `source` after `readers` have converted it.

    Arrow releases the GIL, so the columns are converted in parallel while another thread prefetches the next batch.
    """
    index_by_name = {name: index for index, name in enumerate(source.column_names)}
    reader_groups = [list(readers)[offset::CONVERSION_THREAD_COUNT] for offset in range(CONVERSION_THREAD_COUNT)]

    def convert_columns(batch: Batch, reader_group: list[ColumnReader]) -> None:
        for reader in reader_group:
            reader.add_cells(batch.cells[index_by_name[reader.name]], batch.line_numbers, file_decimal_mark)

    with ThreadPoolExecutor(CONVERSION_THREAD_COUNT + 1) as executor:
        batch = next(source.batches, None)
        file_decimal_mark = _detect_file_decimal_mark(batch) if batch else None
        while batch:
            next_batch = executor.submit(next, source.batches, None)
            if len(batch.line_numbers):
                list(executor.map(partial(convert_columns, batch), reader_groups))
                yield batch
            batch = next_batch.result()


def _detect_file_decimal_mark(batch: Batch) -> str | None:
    """Return the decimal mark on which all unambiguous text columns of `batch` agree, or None."""
    text_columns = [cells[:200] for cells in batch.cells if pa.types.is_string(cells.type)]
    marks = {detect_decimal_mark(cells)[0] for cells in text_columns[:100]} - {None}
    return marks.pop() if len(marks) == 1 else None


def _reparse_columns(
    readers: dict[str, ColumnReader], reopen_source: Callable[[], TableSource]
) -> dict[str, ColumnReader]:
    """Return replacements for `readers`, which have each parsed their column from `reopen_source()` as one batch.

    The inferred types are therefore the same for a large file as for a small file.
    """
    buffered_readers = {
        name: BufferedColumnReader(reader.name, reader.expected_type, reader.source, reader.read_options)
        for name, reader in readers.items()
    }
    if buffered_readers:
        for _ in _read_batches(reopen_source(), buffered_readers.values()):
            pass
    return {name: reader.parse_buffer(reader.expected_type) for name, reader in buffered_readers.items()}


def _collect_notes(source: TableSource, readers: Collection[ColumnReader]) -> None:
    for reader in readers:
        source.notes += reader.notes
        if reader.invalid_count:
            source.notes.append(
                f"{reader.invalid_count} cell(s) count as missing, the first on {reader.first_invalid_cell}."
            )
