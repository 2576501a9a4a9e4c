"""Infer the kind, the unit, the decimal mark and the date order of a column from its cells."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.core.errors import UserError
from hpsearch.tabular.io import dates, numbers, times
from hpsearch.tabular.io.table import ColumnType, TableReadOptions

MIN_VALID_FRACTION = 0.8  # the fraction of cells that must be valid for a column to be inferred as numeric or date
LOW_CARDINALITY_THRESHOLD = 10  # a mixed column with at most this many values, such as 0, 1, 2 and "3+", is categorical
SAMPLE_SIZE = 1000
ALPHANUMERIC_CODE_PATTERN = re.compile(r"[A-Z]{1,2}|[A-Z]{1,3}[-. ]?\d[\w.-]*|\d+[A-Za-z]{1,2}\d*")
MIN_CODE_FRACTION = 0.01  # the fraction of alphanumeric codes from which a numeric column is categorical
PERIOD_NAME_PATTERN = re.compile(r"(?i)month|period|date|yyyymm|(^|_)ym($|_)")
SERIAL_DATE_RANGE = (7305, 29220)  # from 1990 to 2050, in days since 1970
MIN_COMPACT_MONTH_COUNT = 6  # the number of distinct values from which 201503 is a month, whatever the column's name


class AmbiguousCellError(UserError):
    """The text `cell` has two valid interpretations, and no other cell of its column excludes either."""

    def __init__(self, cell: str, *suggested_settings: str) -> None:
        self.cell, self.suggested_settings = cell, suggested_settings


def sample_cells(cells: Any) -> Any:
    """Return an evenly spaced sample of the non-missing `cells`, or all of them if the sample size is below 100."""
    sample = numbers.trim_and_mask_cells(cells.drop_null()[:: max(1, len(cells) // SAMPLE_SIZE)]).drop_null()
    return sample if len(sample) >= 100 else numbers.trim_and_mask_cells(cells).drop_null()


def are_compact_dates(cells: Any) -> bool:
    """Return whether `cells` are dates without separators, such as 20200414."""
    sample = cells[:: max(1, len(cells) // 200)].drop_null()
    if not len(sample) or not re.match(dates.COMPACT_DATE_PATTERN, str(sample[len(sample) // 2].as_py()).strip()):
        return False
    invalid_indexes = dates.parse_dates(sample.cast(pa.string()), None).invalid_indexes
    return len(invalid_indexes) <= (1 - numbers.MIN_MATCH_FRACTION) * len(sample)


def infer_numeric_date_type(cells: Any, name: str, base_type: ColumnType) -> ColumnType | None:
    """Return `base_type` as a date type if the `cells` of the column `name` are dates as numbers, else None."""
    if _are_compact_months(cells, name):
        return replace(base_type, kind="date")
    for unit, serial_format in dates.SERIAL_FORMAT_BY_UNIT.items():
        if re.search(serial_format.name_pattern, name) and numbers.are_plain_numbers(cells):
            days = serial_format.to_days(numbers.to_float_array(cells))
            if SERIAL_DATE_RANGE[0] <= np.nanmin(days) and np.nanmax(days) <= SERIAL_DATE_RANGE[1]:
                return replace(base_type, kind="date", unit=unit)
    return None


def _are_compact_months(cells: Any, name: str) -> bool:
    """Return whether the `cells` of the column `name` are months such as 201503, and not numbers.

    Every cell must be a valid month. Unless `name` suggests a period, the cells must also span several years.
    """
    first_cells = cells[:200].drop_null()
    if len(first_cells) and not re.match(dates.COMPACT_MONTH_PATTERN, str(first_cells[0].as_py()).strip()):
        return False
    distinct_cells = numbers.trim_and_mask_cells(pc.unique(cells).cast(pa.string())).drop_null()
    if not pc.all(pc.match_substring_regex(distinct_cells, dates.COMPACT_MONTH_PATTERN)).as_py():
        return False
    year_count = len(pc.unique(pc.utf8_slice_codeunits(distinct_cells, 0, 4)))
    return bool(PERIOD_NAME_PATTERN.search(name)) or (year_count > 1 and len(distinct_cells) >= MIN_COMPACT_MONTH_COUNT)


def infer_kind_and_unit(sample: Any) -> tuple[str, str | None]:
    """Return the kind of the cells in `sample` ("numeric", "date", "time" or "categorical"), and their unit or None.

    Times that could also be durations are "numeric", and `refine_time_kind` decides from the entire column.
    """
    invalid_indexes = numbers.parse_numbers(sample, ".")[1]
    if len(invalid_indexes):
        invalid_indexes = min(invalid_indexes, numbers.parse_numbers(sample, ",")[1], key=len)
    if not len(invalid_indexes):
        return "date" if are_compact_dates(sample) else "numeric", None
    distinct_count = len(pc.unique(sample))
    if distinct_count > LOW_CARDINALITY_THRESHOLD:
        if unit := numbers.infer_unit(sample):
            return "numeric", unit
        if len(invalid_indexes) <= (1 - MIN_VALID_FRACTION) * len(sample):
            is_code_column = distinct_count <= len(sample) / 2 and _has_alphanumeric_codes(
                sample.take(invalid_indexes).to_pylist(), len(sample)
            )
            return "categorical" if is_code_column else "numeric", None
    sample = sample[:: 1 + len(sample) // 100]
    invalid_date_count = min(
        len(dates.parse_dates(sample, order).invalid_indexes) for order in ("day_first", "month_first")
    )
    if invalid_date_count <= (1 - MIN_VALID_FRACTION) * len(sample):
        return "date", None
    return ("time", numbers.HOURS_UNIT) if times.are_times_of_day(sample) else ("categorical", None)


def refine_time_kind(name: str, column_type: ColumnType, values: np.ndarray) -> ColumnType:
    """Return `column_type` with the kind "time" if the `values` of the column `name` are times, not durations."""
    has_times = column_type.kind == "numeric" and column_type.unit == numbers.HOURS_UNIT
    if has_times and times.has_clock_range(values) and not times.DURATION_NAME_PATTERN.search(name):
        return replace(column_type, kind="time")
    return column_type


def _has_alphanumeric_codes(non_numeric_cells: list[str], cell_count: int) -> bool:
    """Return whether `non_numeric_cells` include at least max(3, MIN_CODE_FRACTION × `cell_count`) codes such as 12C.

    At least two distinct codes are required, because a single code is more likely to be a missing-value marker.
    """
    codes = list(filter(ALPHANUMERIC_CODE_PATTERN.fullmatch, non_numeric_cells))
    return len(set(codes)) > 1 and len(codes) >= max(3, MIN_CODE_FRACTION * cell_count)


def infer_decimal_mark(
    cells: Any, expected_type: ColumnType | None, file_decimal_mark: str | None, separator: str | None
) -> str:
    """Return the decimal mark that `cells` imply, else `file_decimal_mark`, else that of `expected_type`, else ".".

    Raises:
        AmbiguousCellError: `cells` are valid with both marks, and the field `separator` excludes neither mark.
    """
    detected_mark, ambiguous_cell = numbers.detect_decimal_mark(cells)
    if mark := detected_mark or file_decimal_mark or (expected_type and expected_type.style):
        return mark
    if ambiguous_cell and separator not in (",", None):
        # In a file with semicolons, the point of 1.234 may be a thousands separator if the column also contains 850.
        has_three_digit_integers = separator == ";" and pc.any(pc.match_substring_regex(cells, r"^\d{3}$")).as_py()
        if "," in ambiguous_cell or has_three_digit_integers:
            raise AmbiguousCellError(ambiguous_cell, "decimal: ','", "decimal: '.'")
    return "."


def infer_date_order(
    cells: Any, expected_type: ColumnType | None, options: TableReadOptions
) -> tuple[str | None, bool]:
    """Return the date order, or None if none is needed, and whether it was inferred from the spacing of the dates.

    The order comes from `options`, else from a cell that is valid in only one order, else from `expected_type`. The
    last resort is the only order in which `cells` are a regular series.

    Raises:
        AmbiguousCellError: A cell is valid in both orders, and nothing determines the order.
    """
    detected_order, ambiguous_cell = dates.detect_date_order(cells)
    order = options.date_order or detected_order or (expected_type.style if expected_type else None)
    if order or not ambiguous_cell:
        return order, False
    if order := dates.find_regular_date_order(cells):
        return order, True
    raise AmbiguousCellError(ambiguous_cell, "date_order: day_first", "date_order: month_first")
