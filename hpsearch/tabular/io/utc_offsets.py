"""Convert timestamps with UTC offsets to the values of a date column, so that local time can be recovered.

`ColumnType.utc_offsets` lists the offsets in the training table, and determines what the values mean:

- With a single offset, they are UTC, and `ColumnType.fixed_utc_offset` converts them to local time.
- With several offsets or with none, they are the local times as written.
- If the list is None, the type predates it. The values are UTC, and a time without an offset counts as UTC.
"""

import numpy as np

from hpsearch.tabular.io.dates import ParsedDates
from hpsearch.tabular.io.table import MINUTES_PER_DAY, ColumnType, format_utc_offset


def find_utc_offsets(parsed: ParsedDates) -> set[int | None]:
    """Return the distinct offsets of the times in `parsed`, in minutes, with None for a time without an offset."""
    return {None if np.isnan(offset) else int(offset) for offset in np.unique(parsed.offsets[parsed.has_time])}


def convert_to_column_values(parsed: ParsedDates, column_type: ColumnType) -> np.ndarray:
    """Return the values of `parsed` for `column_type`, which was inferred in training."""
    offsets = column_type.utc_offsets
    if offsets is None:
        return parsed.utc_days
    if len(offsets) != 1 or offsets[0] is None:
        return parsed.local_days
    return parsed.local_days - np.where(np.isnan(parsed.offsets), offsets[0], parsed.offsets) / MINUTES_PER_DAY


def find_incompatible_time(parsed: ParsedDates, column_type: ColumnType) -> tuple[int, str] | None:
    """Return the index of a time in `parsed` whose value for `column_type` is unknown, and the reason, or None."""
    if not column_type.utc_offsets:
        return None
    offsets = [offset for offset in column_type.utc_offsets if offset is not None]
    has_offset = ~np.isnan(parsed.offsets)
    checks = []
    if not offsets:
        checks.append((has_offset, "has a UTC offset, but the training times had none. Write it as a local time"))
    elif None not in column_type.utc_offsets:
        reason = f"has no UTC offset, but the training times had one. Add it, such as {format_utc_offset(offsets[0])}"
        checks.append((~has_offset, reason))
    if len(column_type.utc_offsets) > 1 and 0 not in offsets:
        reason = "is in UTC, but the training times were local, with several offsets. Write it with its local offset"
        checks.append((parsed.offsets == 0, reason))
    for is_incompatible, reason in checks:
        if len(indexes := np.flatnonzero(is_incompatible & parsed.has_time)):
            return int(indexes[0]), reason
    return None
