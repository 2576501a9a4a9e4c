"""Define `Table`, whose typed columns are NumPy arrays, and `TableReadOptions`, which controls parsing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpsearch.core.errors import UserError, find_closest_match, format_list

MAX_CELLS = 500_000_000
MAX_COLUMNS = 20_000
MINUTES_PER_DAY = 1440
MISSING_CODE = -1  # the code of a missing value in a categorical column
DEFAULT_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "\\n", "nat"}
NUMERIC_CODE_STYLE = "digits"  # the style of integer categories, whose leading zeros are insignificant
# Each format is a key of `reader.READER_BY_FORMAT`. The suffixes are listed here so that no pyarrow import is needed.
FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".data", ".dat"), "text"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc"), "feather"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".arff": "arff",
}
# The lookahead excludes values such as 1,000, in which the mark may be a thousands separator.
INTEGER_WITH_ZERO_FRACTION_PATTERN = re.compile(r"(?!-?[1-9]\d{0,2}[.,]000$)(-?\d+)[.,]0+")


@dataclass(frozen=True)
class TableReadOptions:
    """Read options hold the `trainer:` settings that control parsing. An option of None is inferred from the file."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_bad_lines: bool = False
    missing: Sequence[str] | None = None


@dataclass(frozen=True)
class ColumnType:
    """A column type records how a column was parsed in training, so that later data is parsed in the same way."""

    kind: str  # numeric, date, time, categorical, text or ignore
    style: str | None = None  # the decimal mark, the order of day and month, or NUMERIC_CODE_STYLE
    is_lenient: bool = False  # whether invalid cells are missing values instead of errors
    unit: str | None = None
    first_year: int = 1969  # the start of the 100-year window for two-digit years
    missing_values: Sequence[str] | None = None  # replaces DEFAULT_MISSING_VALUES
    is_declared: bool = False  # whether only `kind` is fixed, and the other fields are still to be inferred
    sentinel: float | None = None  # a number that denotes a missing value, such as -999
    utc_offsets: Sequence[int | None] | None = None  # of a date column, in minutes; see the module `utc_offsets`
    has_totals: bool = False  # for a target column: whether the table had rows of totals, which are skipped

    @property
    def fixed_utc_offset(self) -> int:
        """Return the minutes to add to the values of a date column to get local time."""
        return (self.utc_offsets[0] or 0) if self.utc_offsets and len(self.utc_offsets) == 1 else 0

    @classmethod
    def from_kind(cls, kind: str, options: TableReadOptions) -> ColumnType:
        """Return a declared type that fixes only `kind`."""
        return cls(kind, is_lenient=True, missing_values=options.missing, is_declared=True)


@dataclass
class Column:
    """A column holds one parsed value per row."""

    type: ColumnType
    values: np.ndarray  # floats with NaN for missing values, or indexes into `categories` with MISSING_CODE
    categories: list[str] = field(default_factory=list)
    missing_markers: list[str] = field(default_factory=list)  # the non-empty strings that were parsed as missing
    label_type: str = "text"  # for a target column: text, int, float or bool
    numeric_column: Column | None = None  # for a categorical target that may be continuous: the same cells as numbers


@dataclass
class Table:
    """A table holds parsed columns of equal length, and the location of each row in its source."""

    columns: dict[str, Column]
    line_numbers: np.ndarray  # the line number of each row in the source file
    notes: list[str] = field(default_factory=list)
    index_columns: Collection[str] = ()  # the columns that were the index of a pandas frame
    row_numbers: np.ndarray | None = (
        None  # the original 1-based number of each row, set when unlabeled rows are dropped
    )
    column_order: Sequence[str] = ()  # the source's columns except `index_columns`, including unparsed ones
    passthrough_columns: list[Any] = field(default_factory=list)  # Arrow string arrays to copy into the predictions

    def __len__(self) -> int:
        return len(self.line_numbers)


def format_utc_offset(minutes: int) -> str:
    """Return the UTC offset of `minutes` in ISO 8601, such as +09:00."""
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def normalize_category(text: str) -> str:
    """Return the normalized key of the category `text`, which is equal for all equivalent spellings.

    "Yes" and "YES" have the same key, as do "1" and "1.0". The keys of "a" and "A", of "Aa" and "AA", and of "1" and
    "1,000" differ.
    """
    if text.endswith("0") and (match := INTEGER_WITH_ZERO_FRACTION_PATTERN.fullmatch(text)):
        return match[1]
    text = unicodedata.normalize("NFC", text)
    folded_text = text.casefold()
    has_regular_case = text.isupper() or text.istitle() or text == text.capitalize()
    return folded_text if has_regular_case and (len(text) > 2 or folded_text == "no") else text


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, with each run of whitespace collapsed to one space."""
    return " ".join(name.casefold().split())


def find_column(name: str, column_names: Iterable[str]) -> str | None:
    """Return `name` if it is in `column_names`, else the unique match that differs only in case or spacing, or None."""
    if name in column_names:
        return name
    matches = [other for other in column_names if normalize_column_name(other) == normalize_column_name(name)]
    return matches[0] if len(matches) == 1 else None


def require_column(name: str, column_names: Iterable[str], source_name: str) -> str:
    """Return the element of `column_names` that matches `name`, or raise UserError."""
    if column_name := find_column(name, column_names):
        return column_name
    closest_name = find_closest_match(name, column_names)
    suggestion = f" Did you mean '{closest_name}'?" if closest_name else ""
    raise UserError(
        f"{source_name} has no column '{name}'.{suggestion} Its columns are: {format_list(column_names, 60)}."
    )


def check_table_size(source_name: str, row_count: float, column_count: int) -> None:
    """Raise UserError if a table of `row_count` by `column_count` cells exceeds MAX_COLUMNS or MAX_CELLS."""
    if column_count > MAX_COLUMNS:
        raise UserError(
            f"{source_name} has {column_count:,} columns, but the limit is {MAX_COLUMNS:,}. Remove some columns."
        )
    if row_count * column_count > MAX_CELLS:
        raise UserError(
            f"{source_name} has more than {MAX_CELLS:,} cells, which is the limit. Use a sample of its rows."
        )
