"""Recognize and parse times of day, such as 18:00, 18.00.00 and 6:30 PM, as seconds since midnight."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hpsearch.tabular.io import numbers

SECONDS_PER_HOUR = 3600
CLOCK_PATTERN = r"(?i)^\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?$"
DURATION_NAME_PATTERN = re.compile(r"(?i)duration|elapsed|length|spent|taken|delay|(run|lap|wait|total).?time")


def _normalize_times(cells: Any) -> Any:
    """Return `cells` with 18.00.00 rewritten as 18:00:00, 6:30 p.m. as 6:30 pm, and 6 PM as 6:00 PM."""
    cells = pc.replace_substring_regex(numbers.trim_and_mask_cells(cells), r"^(\d\d)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    cells = pc.replace_substring_regex(cells, r"(?i)[ \x{a0}\x{202f}]?([ap])\.?m\.?$", r" \1m")
    return pc.replace_substring_regex(cells, r"(?i)^(\d\d?) ([ap]m)$", r"\1:00 \2")


def parse_times(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the Arrow strings `cells` as seconds since midnight, and the indexes of the invalid cells."""
    return numbers.parse_numbers_with_unit(_normalize_times(cells), numbers.HOURS_UNIT, ".")


def are_times_of_day(sample: Any) -> bool:
    """Return whether the non-missing cells in `sample` are times with AM or PM, or in the range of a clock."""
    sample = _normalize_times(sample)
    if np.mean(np.asarray(pc.match_substring_regex(sample, CLOCK_PATTERN))) < numbers.MIN_MATCH_FRACTION:
        return False
    return bool(pc.any(pc.ends_with(sample, "m", ignore_case=True)).as_py()) or has_clock_range(parse_times(sample)[0])


def has_clock_range(seconds: np.ndarray) -> bool:
    """Return whether `seconds` are distributed like times of day, and not like durations such as 4:23 or 3:05:41.

    They must lie within one day, reach the afternoon, and not be concentrated in the first six hours.
    """
    hours = seconds[~np.isnan(seconds)] / SECONDS_PER_HOUR
    return bool(len(hours) and hours.min() >= 0 and 12 <= hours.max() <= 24 and np.median(hours) >= 6)
