"""Read a table from a JSON document or from JSON Lines."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa
from pydantic_core import from_json

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.batches import TableSource
from hpsearch.tabular.io.files import TableFile
from hpsearch.tabular.io.frames import build_typed_source, flatten_column, open_frame, transpose_records
from hpsearch.tabular.io.table import TableReadOptions, check_table_size

RECORD_BATCH_SIZE = 20_000

type Record = dict[str, Any]


def open_json(file: TableFile, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    """Return a source for `file`, read as JSON Lines or as one document according to its suffix and first two lines."""
    if _is_json_lines(file, options.encoding):
        record_batches = _read_record_batches(file.open_text(options.encoding), file.name)
        source = _build_source_from_records(file.name, record_batches)
    else:
        source = _read_json_document(file, options.encoding)
    return replace(source, name=file.name, notes=file.notes)


def _is_json_lines(file: TableFile, encoding: str | None) -> bool:
    with file.open_text(encoding) as stream:
        first_lines = [line.strip() for line in stream.readlines(1 << 20) if line.strip()][:2]
    return file.suffix != ".json" or (len(first_lines) == 2 and all(line[0] + line[-1] == "{}" for line in first_lines))


def _read_json_document(file: TableFile, encoding: str | None) -> TableSource:
    table = _extract_table(_parse_json(file.read_content(file.open_text(encoding)), file.name))
    if isinstance(table, list) and table and all(isinstance(row, dict) for row in table):
        return _build_source_from_records(file.name, iter([table]))
    if not isinstance(table, dict):
        raise UserError(f'{file.name} contains no table. Write a list of records: [{{"x": 1, "y": "a"}}, ...]')
    return open_frame(table)


def _extract_table(document: Any) -> Any:
    """Return the records or the dict of columns in `document`, which may have a pandas or a web API layout."""
    if not isinstance(document, dict):
        return document
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    values = list(document.values())
    record_lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if record_lists:
        return max(record_lists, key=len)
    if values and all(isinstance(value, dict) for value in values):
        return values if all(key.isdecimal() for key in document) else list(_transpose_columns(document))
    return document


def _transpose_columns(columns: Mapping[str, Mapping[str, Any]]) -> Iterator[Record]:
    """Yield one record per row key of `columns`, each of which maps row keys to values."""
    for row_key in dict.fromkeys(row_key for column in columns.values() for row_key in column):
        yield {name: column.get(row_key) for name, column in columns.items()}


def _parse_json(text: str, location: str) -> Any:
    """Return the value of the JSON `text`. If `text` is invalid, raise a UserError that names `location`.

    Pydantic's parser is several times faster than the `json` module, and also accepts NaN.
    """
    try:
        return from_json(text, allow_inf_nan=True)
    except ValueError as error:
        reason = str(error) if "\n" in text else str(error).replace("line 1 ", "")
        raise UserError(f"{location} cannot be read as JSON: {reason}.") from None


def _read_record_batches(stream: IO[str], file_name: str) -> Iterator[list[Record]]:
    records = []
    with stream:
        for line_number, line in enumerate(map(str.strip, stream), 1):
            if not line:
                continue
            record = _parse_json(line, f"{file_name}, line {line_number}")
            if not isinstance(record, dict):
                raise UserError(f"{file_name}, line {line_number}: expected a JSON object, got {line[:40]!r}.")
            records.append(record)
            if len(records) == RECORD_BATCH_SIZE:
                yield records
                records = []
    yield records


def _build_source_from_records(file_name: str, record_batches: Iterator[list[Record]]) -> TableSource:
    """Return a source for `record_batches`, which are all consumed first because any record may add a column."""
    batches: list[tuple[int, dict[str, Any]]] = []  # the row count and the Arrow arrays by name
    column_names: dict[str, Any] = {}
    for records in filter(None, record_batches):
        arrays = dict(
            leaf for key, values in transpose_records(records).items() for leaf in flatten_column(key, values)
        )
        batches.append((len(records), arrays))
        column_names |= dict.fromkeys(arrays)
        check_table_size(file_name, sum(row_count for row_count, _ in batches), len(column_names))
    aligned_batches = (
        [arrays.get(name, pa.nulls(row_count)) for name in column_names] for row_count, arrays in batches
    )
    return build_typed_source(file_name, column_names, aligned_batches)
