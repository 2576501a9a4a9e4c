"""Read in-memory tables: data frames, dicts of columns and lists of records."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.batches import Batch, TableSource, compute_batch_size
from hpsearch.tabular.io.layout import deduplicate_names

FRAME_SOURCE_NAME = "The table"


def build_typed_source(
    name: str, column_names: Iterable[Any], batches: Iterable[list[Any]], index_columns: Collection[str] = ()
) -> TableSource:
    """Return a source for `batches`, each of which is a list of one Arrow array per element of `column_names`.

    The line number of a row is its 1-based position. UserError is raised if there are no columns.
    """
    unique_names = deduplicate_names([str(column_name).strip() or "column" for column_name in column_names])
    names = [str(unique_name) for unique_name in unique_names]
    if not names:
        raise UserError(f"{name} has no columns.")
    return TableSource(name, names, _add_row_numbers(batches), has_types=True, index_columns=index_columns)


def _add_row_numbers(batches: Iterable[list[Any]]) -> Iterator[Batch]:
    first_row_number = 1
    for arrays in batches:
        row_count = len(arrays[0])
        yield Batch(arrays, np.arange(first_row_number, first_row_number + row_count))
        first_row_number += row_count


def open_frame(frame: Any) -> TableSource:
    """Return a source for `frame`: a pandas or Polars frame, Arrow table, dict of columns, record or record list.

    Raises:
        UserError: `frame` has another type, or its columns differ in length.
    """
    columns, index_columns = _extract_columns(frame)
    lengths = {len(values) for _, values in columns}
    if len(lengths) > 1:
        raise UserError(
            f"The columns are not a table: they must have equal lengths, "
            f"but have from {min(lengths)} to {max(lengths)} values."
        )
    flat_columns = [leaf for name, values in columns for leaf in flatten_column(str(name), values)]
    row_count, batch_size = max(lengths, default=0), compute_batch_size(len(flat_columns))
    batches = (
        [_combine_chunks(cells[start : start + batch_size]) for _, cells in flat_columns]
        for start in range(0, row_count, batch_size)
    )
    source = build_typed_source(FRAME_SOURCE_NAME, [name for name, _ in flat_columns], batches, index_columns)
    source.estimated_row_count = row_count
    return source


def _extract_columns(frame: Any) -> tuple[list[tuple[Any, Any]], list[str]]:
    """Return the name and values of each column of `frame`, and the names of the pandas index columns."""
    if isinstance(frame, Sequence) and all(isinstance(row, Mapping) for row in frame):
        return list(transpose_records(frame).items()), []
    if hasattr(frame, "iloc") and frame.ndim == 2:
        index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
        index_columns = [(name, frame.index.get_level_values(name)) for name in index_names]
        return [*frame.items(), *index_columns], list(map(str, index_names))
    if hasattr(frame, "items"):
        items = list(frame.items())
        is_single_record = any(isinstance(value, str) or not hasattr(value, "__len__") for _, value in items)
        return [(name, [value] if is_single_record else value) for name, value in items], []
    if hasattr(frame, "__arrow_c_stream__"):
        table = pa.table(frame)
        return list(zip(table.column_names, table.columns, strict=True)), []
    raise UserError(f"A table must be a path, a pandas or Polars frame, or a dict, got {type(frame).__name__}.")


def transpose_records(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """Return one list of values per key of `records`, with None where a record lacks the key."""
    names: dict[Any, Any] = {}
    for record in records:
        names.update(record)
    return {name: [record.get(name) for record in records] for name in names}


def flatten_column(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """Yield `values` as named Arrow arrays, with one array per field of a struct or dict, such as address.city."""
    if _has_python_dicts(values):
        records = [value if isinstance(value, dict) else {} for value in values]
        fields: Iterable[tuple[Any, Any]] = transpose_records(records).items()
    elif pa.types.is_struct((array := _to_arrow_array(values)).type):
        fields = zip(array.type.names, array.flatten(), strict=True)
    else:
        yield name, array
        return
    for field_name, field_values in fields:
        yield from flatten_column(f"{name}.{field_name}", field_values)


def _has_python_dicts(values: Any) -> bool:
    """Return whether `values` holds Python objects, of which the first that is not None or NaN is a dict."""
    if not isinstance(values, list | tuple) and str(getattr(values, "dtype", "")) != "object":
        return False
    non_null_values = (
        value for value in values if value is not None and not (isinstance(value, float) and math.isnan(value))
    )
    return isinstance(next(non_null_values, None), dict)


def _to_arrow_array(values: Any) -> Any:
    """Return `values` as an Arrow array. Values of mixed types are converted to strings, as in a text file."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def _combine_chunks(cells: Any) -> Any:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
