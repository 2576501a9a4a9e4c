"""Detect the columns that are not features, such as identifiers, and those that hold numeric codes or text."""

import re
from dataclasses import replace

import numpy as np

from hpsearch.tabular.data.features.text_detection import convert_text_column
from hpsearch.tabular.io.layout import ROW_NAMES_COLUMN
from hpsearch.tabular.io.table import MISSING_CODE, NUMERIC_CODE_STYLE, Column

# These reasons are stored in the data summary of a run.
IDENTIFIER_REASON = "an identifier"
ROW_INDEX_REASON = "a row index"

_PERSON_NOUNS = "customer|user|client|patient|account|passenger|subject|participant"
ROW_INDEX_NAME_PATTERN = re.compile(
    rf"(?i)(index|idx|row|row.?(number|num|no|id)|unnamed.*|{ROW_NAMES_COLUMN}|__index_level.*)$"
)
IDENTIFIER_NAME_PATTERN = re.compile(
    rf"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|({_PERSON_NOUNS}|order|sample|record|session)id$"
    rf"|({_PERSON_NOUNS}).?(no|nbr|number)$|^(patient|subject|participant)\W?$)|[a-z]I[dD]$"
)
CODE_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])((zip|post|postal|area|pin)?code|zip5?|plz|fips|sku)$)|[a-z](Code|Zip)$")
# The next two patterns match the result of `_split_name`. This one matches a count or an aggregate of IDs or codes.
QUANTITY_NAME_PATTERN = re.compile(
    r"^(n|num|number of|no of|count|total|sum|avg|average|mean|median|pct|percent|distinct|lines|bytes) (?!id$)"
    r"|(?<!type)(?<!kind) (of|per) \w+$|\blines (\w+ )*code$|^id .*\b(count|length|age|score|rate|ratio)$"
)
# This pattern matches the quantities that a table often lists in steps of 1.
SEQUENCE_NAME_PATTERN = re.compile(
    r"^t$|\b(year|yr|season|quarter|month|week|day|hour|minute|second|time|period|age|step|epoch|cycle|generation"
    r"|temp|temperature|depth|height|length|distance|size|dose|angle|degree|wavelength|frequency)s?\b"
)
YEAR_RANGE = (1500, 2200)
LOW_CARDINALITY_THRESHOLD = 10  # a categorical column with at most this many values is never an identifier
MAX_CATEGORY_DISTINCT_RATIO = 0.3  # above this many distinct values per row, a column with an ID name is a key


def refine_column_type(name: str, column: Column) -> Column:
    """Return `column`, named `name`, with numeric codes converted to categories and words converted to text."""
    if column.type.kind != "categorical":
        return convert_numeric_codes(name, column)
    return convert_text_column(column, has_key_name=bool(ROW_INDEX_NAME_PATTERN.match(name)) or _is_id_name(name))


def _split_name(name: str) -> str:
    """Return the words of the column name `name` in lower case, separated by spaces, as in "lines of code"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def _is_id_name(name: str) -> bool:
    return bool(IDENTIFIER_NAME_PATTERN.search(name)) and not QUANTITY_NAME_PATTERN.search(_split_name(name))


def convert_numeric_codes(name: str, column: Column) -> Column:
    """Return `column` as categorical if it holds codes, such as postal codes or store IDs, else unchanged.

    `column` must hold integers with at most MAX_CATEGORY_DISTINCT_RATIO distinct values per row, and `name` must match
    CODE_NAME_PATTERN or IDENTIFIER_NAME_PATTERN, but not QUANTITY_NAME_PATTERN.
    """
    is_plain_numeric = column.type.kind == "numeric" and not (column.type.unit or column.type.is_lenient)
    has_code_name = is_plain_numeric and (CODE_NAME_PATTERN.search(name) or IDENTIFIER_NAME_PATTERN.search(name))
    if not has_code_name or QUANTITY_NAME_PATTERN.search(_split_name(name)) or not _are_integers(column.values):
        return column
    is_present = ~np.isnan(column.values)
    distinct_values = np.unique(column.values[is_present])
    if not 2 < len(distinct_values) <= MAX_CATEGORY_DISTINCT_RATIO * is_present.sum():
        return column
    return column if np.abs(distinct_values).max() > 2**53 else convert_to_categorical(column)


def _are_integers(values: np.ndarray) -> bool:
    """Return whether no element of `values` has a fractional part. The first 1000 are checked first, for speed."""
    return not np.any(values[:1000] % 1 > 0) and not np.any(values % 1 > 0)


def convert_to_categorical(column: Column) -> Column:
    """Return the integer `column` as a categorical column with one category per distinct value."""
    is_present = ~np.isnan(column.values)
    distinct_values = np.unique(column.values[is_present])
    codes = np.where(is_present, np.searchsorted(distinct_values, column.values), MISSING_CODE).astype(np.int32)
    categories = distinct_values.astype(np.int64).astype(str).tolist()
    return Column(replace(column.type, kind="categorical", style=NUMERIC_CODE_STYLE), codes, categories)


def get_exclusion_reason(name: str, column: Column, labels: np.ndarray) -> str | None:
    """Return the reason to exclude `column`, named `name`, if it is an identifier or a row index, else None.

    Empty and constant columns are excluded later, when the encoder is fitted on the training rows.
    """
    has_row_index_name = bool(ROW_INDEX_NAME_PATTERN.match(name))
    has_key_name = has_row_index_name or _is_id_name(name)
    # The reasons differ in effect: rows with the same identifier are grouped, but not those with the same index.
    key_reason = ROW_INDEX_REASON if has_row_index_name else IDENTIFIER_REASON
    if column.type.kind == "categorical":
        counts = np.bincount(column.values[column.values != MISSING_CODE], minlength=1)
        return key_reason if _is_categorical_key(column, counts, labels, has_key_name) else None
    if column.type.kind != "numeric" or column.type.unit or np.any(column.values[:1000] % 1 > 0):
        return None
    values = column.values[~np.isnan(column.values)]
    if len(values) < 10 or (not has_key_name and len(np.unique(values[:1000])) < 0.9 * len(values[:1000])):
        return None
    distinct_count = len(np.unique(values))
    if _is_row_index(values, distinct_count) and (has_key_name or not _is_sequential_quantity(name, values)):
        return ROW_INDEX_REASON
    return key_reason if has_key_name and distinct_count > MAX_CATEGORY_DISTINCT_RATIO * len(values) else None


def _is_categorical_key(column: Column, counts: np.ndarray, labels: np.ndarray, has_key_name: bool) -> bool:
    """Return whether `column`, which has `counts` rows per category, identifies rows or entities."""
    distinct_count = int(np.count_nonzero(counts))
    if distinct_count <= LOW_CARDINALITY_THRESHOLD:
        return False
    if distinct_count > (MAX_CATEGORY_DISTINCT_RATIO if has_key_name else 0.9) * counts.sum():
        return True
    return has_key_name and _has_one_label_per_category(column.values, labels)


def _is_row_index(values: np.ndarray, distinct_count: int) -> bool:
    """Return whether `values` are a row index, which stays sorted after filtering and contiguous after shuffling."""
    is_contiguous = distinct_count == len(values) == np.ptp(values) + 1
    steps = np.diff(values)
    return bool(is_contiguous or (np.all(steps > 0) and np.mean(steps == 1) > 0.5))


def _is_sequential_quantity(name: str, values: np.ndarray) -> bool:
    """Return whether the consecutive `values` of the column `name` are a quantity, such as years, and not positions."""
    are_years = YEAR_RANGE[0] <= values.min() and values.max() <= YEAR_RANGE[1]
    return bool(are_years or values.min() < 0 or SEQUENCE_NAME_PATTERN.search(_split_name(name)))


def _has_one_label_per_category(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `codes` determine `labels`, as when each patient has many rows and one diagnosis.

    A model would only memorize such a column.
    """
    is_present = codes != MISSING_CODE
    label_by_code = np.zeros(codes.max() + 1, labels.dtype)
    label_by_code[codes[is_present]] = labels[is_present]
    return bool(np.all(label_by_code[codes[is_present]] == labels[is_present]))
