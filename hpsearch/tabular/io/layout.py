"""Detect the title lines, the header and the column names in the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.table import DEFAULT_MISSING_VALUES, normalize_column_name

ROW_NAMES_COLUMN = "row_names"
# This pattern matches numbers, currency amounts, percentages, dates and times.
NUMERIC_CELL_PATTERN = re.compile(r"[-+(−]?[$€£¥]? ?[\d.,]*\d[\d.,'/: -]*([eE][-+]?\d+)?[%)$€£]?")

type Row = list[str]


@dataclass
class TableLayout:
    """A layout holds the column names, the header and the index of the first data row of a table in a file."""

    column_names: list[str | None]  # one per field of a row; None for an empty column with no name
    header: Row | None
    first_data_index: int  # the index of the first row of data
    title_count: int  # the number of non-empty rows above the table


def count_non_empty_cells(row: Row) -> int:
    return sum(map(bool, row))


def detect_layout(
    rows: list[Row], expected_columns: Collection[str], has_header: bool | None, source_name: str
) -> TableLayout:
    """Return the layout of the table that starts within `rows`.

    Args:
        rows: The first rows of the file, as stripped cells.
        expected_columns: The expected column names. A row that contains any of these names is preferred as the header.
        has_header: Whether the table has a header, or None to infer this from `rows`.
        source_name: The name of the file, for error messages.

    Raises:
        UserError: All `rows` are empty.
    """
    if not any(map(any, rows)):
        raise UserError(f"{source_name} is empty.")
    table_rows = [row for row in rows if count_non_empty_cells(row) > 1] or [row for row in rows if any(row)]
    width = Counter(map(len, reversed(table_rows))).most_common(1)[0][0]
    start_indexes = _find_start_candidates(rows, table_rows, width)
    expected_names = set(map(normalize_column_name, expected_columns))
    header_indexes = [
        index for index in start_indexes[:30] if expected_names.intersection(map(normalize_column_name, rows[index]))
    ]
    if header_indexes and has_header is not False:
        start_index = header_indexes[0]
    else:
        start_index = start_indexes[0] if start_indexes else rows.index(table_rows[0])
    if has_header is None:
        body = [row for row in rows[start_index + 1 :] if len(row) == width]
        has_header = bool(header_indexes) or len(rows[start_index]) != width or _is_header(rows[start_index], body)
    while not has_header and start_index and _is_sparse_data_row(rows[start_index - 1], width):
        start_index -= 1

    first_data_index = start_index + has_header
    body = [row for row in rows[first_data_index:] if len(row) == width]
    has_values = [any(row[index] for row in body) for index in range(width)]
    header = rows[start_index] if has_header else None
    names = _generate_column_names(has_values) if header is None else _build_column_names(header, has_values)
    return TableLayout(names, header, first_data_index, title_count=sum(map(any, rows[:start_index])))


def _find_start_candidates(rows: list[Row], table_rows: list[Row], width: int) -> list[int]:
    """Return the indexes of the `rows` that have enough fields, and enough non-empty cells, to start the table."""
    median_cell_count = sorted(map(count_non_empty_cells, table_rows))[len(table_rows) // 2]
    return [
        index
        for index, row in enumerate(rows)
        if 2 * count_non_empty_cells(row) > median_cell_count and len(row) >= width - 1
    ]


def _is_sparse_data_row(row: Row, width: int) -> bool:
    """Return whether `row`, which is above the detected start, is data with many missing values and not a title."""
    return len(row) == width and any(map(NUMERIC_CELL_PATTERN.fullmatch, row))


def _is_header(row: Row, body: list[Row]) -> bool:
    """Return whether `row` is the header of the rows `body`.

    A header has text above a numeric column or, if no column is numeric, has no cell that recurs in its column.
    """
    if not body:
        return not any(map(NUMERIC_CELL_PATTERN.fullmatch, row))
    is_text_above_numbers, recurs_in_body = [], False
    for index, cell in enumerate(row):
        body_cells = [other[index] for other in body[:200] if other[index].lower() not in DEFAULT_MISSING_VALUES]
        if cell.lower() in DEFAULT_MISSING_VALUES or not body_cells:
            continue
        if sum(map(bool, map(NUMERIC_CELL_PATTERN.fullmatch, body_cells))) > 0.8 * len(body_cells):
            is_text_above_numbers.append(not NUMERIC_CELL_PATTERN.fullmatch(cell))
        else:
            recurs_in_body |= cell in body_cells
    if row == [str(index) for index in range(len(row))] and len(row) > 2:  # the default column names of pandas
        return True
    return any(is_text_above_numbers) if is_text_above_numbers else not recurs_in_body


def _generate_column_names(has_values: list[bool]) -> list[str | None]:
    """Return column_1, column_2 and so on, with None for leading and trailing columns where `has_values` is False."""
    start, stop = has_values.index(True), len(has_values) - has_values[::-1].index(True)
    return [f"column_{index - start + 1}" if start <= index < stop else None for index in range(len(has_values))]


def _build_column_names(header: Row, has_values: list[bool]) -> list[str | None]:
    """Return a unique name for each field, from `header`. An unnamed column with no values gets None."""
    if len(header) == len(has_values) - 1:  # the rows start with R's row names, or end in a separator
        header = ["", *header] if has_values[-1] else [*header, ""]
    while len(header) > len(has_values) and not header[-1]:
        header = header[:-1]
    has_values = has_values + [False] * (len(header) - len(has_values))
    names: list[str | None] = []
    for index, (cell, is_populated) in enumerate(zip(header, has_values, strict=True)):
        default_name = f"column_{index + 1}" if index else ROW_NAMES_COLUMN
        names.append(" ".join(cell.splitlines()) or (default_name if is_populated else None))
    return list(deduplicate_names(names))


def deduplicate_names(names: Iterable[str | None]) -> Iterator[str | None]:
    """Yield `names`, with the suffix _2, _3 and so on added to duplicates."""
    used_names: set[str] = set()
    for name in names:
        unique_name, suffix = name, 1
        while unique_name in used_names:
            suffix += 1
            unique_name = f"{name}_{suffix}"
        if unique_name:
            used_names.add(unique_name)
        yield unique_name
