"""Read a table from an Excel or OpenDocument workbook."""

import io
from collections.abc import Collection, Iterator
from datetime import timedelta
from itertools import groupby
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.tabular.io.batches import HEAD_ROW_COUNT, Batch, TableSource, build_text_source, compute_batch_size
from hpsearch.tabular.io.files import TableFile
from hpsearch.tabular.io.layout import Row, detect_layout
from hpsearch.tabular.io.table import TableReadOptions, find_column

MAX_CONSECUTIVE_EMPTY_ROWS = 1000


def open_workbook(file: TableFile, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    """Return a source for the sheet `options.sheet` of the workbook `file`.

    The default is the first visible sheet that has the largest number of `expected_columns`.
    """
    is_archive_member = file.name.lower().endswith(".zip")  # in a ZIP file, `options.sheet` names the member
    sheets = _load_sheets(file, None if is_archive_member else options.sheet)
    sources = {
        name: _open_sheet(file.name, sheet, options, expected_columns) for name, sheet in sheets.items() if sheet.height
    }
    if not sources:
        raise UserError(f"{file.name} is empty, at least in the sheet(s) {', '.join(sheets)}.")

    def count_matching_columns(sheet_name: str) -> int:
        return sum(bool(find_column(name, sources[sheet_name].column_names)) for name in expected_columns)

    selected_name = max(sources, key=count_matching_columns)
    if len(sources) > 1:
        sources[selected_name].notes.append(f"Read the sheet '{selected_name}'; 'sheet:' picks another.")
    return sources[selected_name]


def _load_sheets(file: TableFile, sheet_name: str | None) -> dict[str, Any]:
    """Return the sheet `sheet_name` of `file`, or all visible sheets if `sheet_name` is None, keyed by name."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read_content(file.open())))
        if sheet_name and sheet_name not in workbook.sheet_names:
            suggestion = format_suggestion(sheet_name, workbook.sheet_names)
            raise UserError(f"{file.name} has no sheet '{sheet_name}'. {suggestion}")
        visible_names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = [sheet_name] if sheet_name else visible_names
        return {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise UserError(f"{file.name} cannot be read: {str(error)[:200]}") from None


def _open_sheet(
    file_name: str, sheet: Any, options: TableReadOptions, expected_columns: Collection[str]
) -> TableSource:
    numbered_rows = list(_enumerate_rows(sheet.to_python(skip_empty_area=False)))
    head_rows = [_format_row(row) for _, row in numbered_rows[:HEAD_ROW_COUNT]]
    layout = detect_layout(head_rows, expected_columns, options.header, file_name)
    batch_size = compute_batch_size(len(layout.column_names))
    batches = (
        Batch.from_rows((number, _format_row(row)) for number, row in numbered_rows[start : start + batch_size])
        for start in range(layout.first_data_index, len(numbered_rows), batch_size)
    )
    return build_text_source(file_name, layout, batches, [])


def _enumerate_rows(rows: list[list[Any]]) -> Iterator[tuple[int, list[Any]]]:
    """Yield `rows` with their 1-based numbers, omitting runs of more than MAX_CONSECUTIVE_EMPTY_ROWS empty rows.

    A single cell at the bottom of a sheet would otherwise add a million empty rows.
    """
    for is_empty, group in groupby(enumerate(rows, 1), key=lambda item: item[1].count("") == len(item[1])):
        numbered_rows = list(group)
        if not is_empty or len(numbered_rows) <= MAX_CONSECUTIVE_EMPTY_ROWS:
            yield from numbered_rows


def _format_row(row: list[Any]) -> Row:
    return list(map(_format_cell, row))


def _format_cell(cell: Any) -> str:
    value = cell.total_seconds() if isinstance(cell, timedelta) else cell
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return str(value).strip()
