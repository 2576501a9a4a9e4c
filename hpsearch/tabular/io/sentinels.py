"""Detect a number that stands for a missing value, such as -999, in the numeric columns of a training table."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hpsearch.core.errors import format_list
from hpsearch.tabular.io.table import Column

CONVENTIONAL_SENTINEL_PATTERN = re.compile(r"-(99+(\.9+)?|32768|32767)")
ROUND_SENTINEL_PATTERN = re.compile(r"-[1-9]00+")
MIN_SENTINEL_COUNT = 5
MIN_SENTINEL_FRACTION = 0.001
MIN_OTHER_VALUE_COUNT = 5  # the number of distinct values that a column needs besides the sentinel
# A round number, such as a lost stake of -100, can be a real label. So this many features must also use it.
MIN_CONFIRMING_COLUMN_COUNT = 2


def mask_sentinel(values: np.ndarray, sentinel: float) -> np.ndarray:
    """Return `values` with NaN in place of `sentinel`, which is compared at the precision of float32."""
    return np.where(values.astype(np.float32) == np.float32(sentinel), np.nan, values)


def mask_inferred_sentinels(columns: Mapping[str, Column], target: str) -> list[str]:
    """Replace the sentinel of each of `columns` with NaN and store it in the column's type, in place. Return notes."""
    sentinels = {name: sentinel for name, column in columns.items() if (sentinel := _detect_sentinel(column))}
    column_counts = Counter(sentinels.values())
    if (
        target in sentinels
        and ROUND_SENTINEL_PATTERN.fullmatch(sentinels[target])
        and column_counts[sentinels[target]] <= MIN_CONFIRMING_COLUMN_COUNT
    ):
        del sentinels[target]
    names_by_sentinel: dict[str, list[str]] = {}
    for name, sentinel in sentinels.items():
        column = columns[name]
        column.type = replace(column.type, sentinel=float(sentinel))
        column.values = mask_sentinel(column.values, float(sentinel))
        names_by_sentinel.setdefault(sentinel, []).append(name)
    return [
        f"{sentinel} counts as missing in {format_list(names, 5)}, because it repeats far below the other values. "
        """If it is a real value, set missing: [""] under 'trainer:'."""
        for sentinel, names in names_by_sentinel.items()
    ]


def _detect_sentinel(column: Column) -> str | None:
    """Return the minimum of `column` as text if it is a sentinel, else None.

    A sentinel has a conventional or round value, and repeats. It is either the only negative value, or is further from
    the other values than their range is wide.
    """
    if column.type.kind != "numeric" or column.type.unit:
        return None
    minimum = np.fmin.reduce(column.values)
    text = np.format_float_positional(np.float32(minimum), trim="-")
    if not (CONVENTIONAL_SENTINEL_PATTERN.fullmatch(text) or ROUND_SENTINEL_PATTERN.fullmatch(text)):
        return None
    if np.sum(column.values == minimum) < max(MIN_SENTINEL_COUNT, MIN_SENTINEL_FRACTION * len(column.values)):
        return None
    other_values = np.unique(column.values[column.values > minimum])
    if len(other_values) < MIN_OTHER_VALUE_COUNT:
        return None
    return text if other_values[0] >= 0 or other_values[0] - minimum > np.ptp(other_values) else None
