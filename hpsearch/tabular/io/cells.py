"""Prepare the raw cells of a column, which are an Arrow array of any type, and parse them as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.core.files import NUMBER_LITERAL_PATTERN
from hpsearch.tabular.io import dates, numbers, times
from hpsearch.tabular.io.table import ColumnType


def format_structured_cells(cells: Any, expected_type: ColumnType | None) -> Any:
    """Return lists of strings as comma-separated text, and pandas periods as text. Other `cells` are unchanged."""
    arrow_type = cells.type
    is_period = getattr(arrow_type, "extension_name", "") == "pandas.period"
    if is_period and (not expected_type or expected_type.kind == "date"):  # as numbers, periods are their ordinals
        return pa.array(map(str, cells.to_pandas()), pa.string())
    is_list = pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type)
    if is_list and arrow_type.value_type in (pa.string(), pa.large_string()):
        return pc.binary_join(cells.cast(pa.list_(pa.string())), ", ")
    return cells


def mask_missing_values(cells: Any, missing_values: Sequence[str] | None) -> Any:
    """Return `cells` with null in place of the `missing_values` that the config lists."""
    if not missing_values:
        return cells
    if pa.types.is_string(cells.type):
        markers = [marker.strip().lower() for marker in missing_values]
        markers += [f"{marker}.0" for marker in markers if NUMBER_LITERAL_PATTERN.fullmatch(marker)]
        is_missing = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(markers))
    else:
        sentinels = [float(marker) for marker in missing_values if NUMBER_LITERAL_PATTERN.fullmatch(marker)]
        is_missing = np.isin(numbers.to_float_array(cells), sentinels)
    return pc.if_else(is_missing, None, cells)


def parse_numeric_cells(cells: Any, column_type: ColumnType) -> tuple[np.ndarray, np.ndarray]:
    """Return `cells` parsed as numbers, times or serial dates of `column_type`, and the invalid cells' indexes."""
    if column_type.kind == "date" and column_type.unit:
        values, invalid_indexes = parse_numeric_cells(cells, ColumnType("numeric"))
        return dates.SERIAL_FORMAT_BY_UNIT[column_type.unit].to_days(values), invalid_indexes
    if not pa.types.is_string(cells.type):
        return numbers.to_float_array(cells), np.empty(0, int)
    if column_type.kind == "time":
        return times.parse_times(cells)
    if column_type.unit:
        return numbers.parse_numbers_with_unit(cells, column_type.unit, column_type.style or ".")
    return numbers.parse_numbers(cells, column_type.style or ".")
