"""Parse dates, timestamps and periods in common formats to days since 1970-01-01."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from hpsearch.tabular.io.numbers import to_float_array, trim_and_mask_cells

TIMESTAMP_PATTERN = (
    r"(?i)^(?P<date>.*?)(?:[T ,]+(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<meridiem>[ap]m)? ?(?P<zone>(?:Z|UTC|GMT)?"
    r"(?:(?P<offset_sign>[-+])(?P<offset_hour>\d\d):?(?P<offset_minute>\d\d)?)?))?$"
)
COMPACT_DATE_PATTERN = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)"  # matches the start of 20200414 and of 20200414T093000
COMPACT_MONTH_PATTERN = r"^(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?:\.0)?$"
_YEAR = r"(?P<year>(?:1[89]|20)\d\d)"
PERIOD_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}(?:[-/]|[- ]?M)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        COMPACT_MONTH_PATTERN,
        rf"{_YEAR}[-/_. ]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[-/_, ]*{_YEAR}",
        rf"(?P<quarter>[1-4])Q[- ]?{_YEAR}",
        rf"{_YEAR}[- ]?H(?P<half>[12])",
        rf"H(?P<half>[12])[- ]{_YEAR}",
        rf"{_YEAR}[- ]?W(?P<week>\d\d?)(?:-(?P<weekday>[1-7]))?",
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",  # a week, as pandas writes it
    )
]
NUMERIC_DATE_PATTERN = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%b %Y", "%B %Y", "%Y %b %d")
YEAR_FIRST_MONTH_FORMATS = ("%Y %b", "%Y %B")
TWO_DIGIT_YEAR_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")

# The century of a two-digit year is inferred from the entire column. Until then, the year is stored in this century,
# which does not occur in real data and has the same leap years as the 2000s.
PLACEHOLDER_CENTURY = 4000
MAX_MIDPOINT_YEAR = 2040  # the latest midpoint that a column's range of two-digit years may have
# Ambiguous dates are a regular series if they fill this fraction of the steps between the first and the last.
MIN_REGULAR_COVERAGE = 0.9
MAX_IRREGULAR_COVERAGE = 0.5
MIN_REGULAR_DATE_COUNT = 5


class SerialDateFormat(NamedTuple):
    """A serial date format counts ticks from an epoch. It is only inferred for a column that `name_pattern` matches."""

    ticks_per_day: float
    epoch_days: int  # the epoch, in days since 1970-01-01
    name_pattern: str

    def to_days(self, values: np.ndarray) -> np.ndarray:
        """Return the serial `values` as days since 1970-01-01."""
        return values / self.ticks_per_day + self.epoch_days


_DATE_NAME_PATTERN = r"(?i:(?<![a-z])date)|Date"
_TIME_NAME_PATTERN = rf"{_DATE_NAME_PATTERN}|(?i:time|created|(?<![a-z])(ts|at|epoch)$)"
SERIAL_FORMAT_BY_UNIT = {
    "spreadsheet days": SerialDateFormat(1, -25569, _DATE_NAME_PATTERN),
    "Unix seconds": SerialDateFormat(86400, 0, _TIME_NAME_PATTERN),
    "Unix milliseconds": SerialDateFormat(86400e3, 0, _TIME_NAME_PATTERN),
}


class ParsedDates(NamedTuple):
    """Parsed dates hold one element per cell in each array but `invalid_indexes`. Days count from 1970-01-01."""

    local_days: np.ndarray  # the times as written
    utc_days: np.ndarray  # a time without an offset counts as UTC
    offsets: np.ndarray  # in minutes, or NaN for a cell without a UTC offset
    has_time: np.ndarray
    invalid_indexes: np.ndarray


def parse_dates(cells: Any, date_order: str | None) -> ParsedDates:
    """Parse the Arrow strings `cells`. A period such as 2015Q2 is represented by its first day.

    `date_order` is "day_first", "month_first" or None. Two-digit years remain in PLACEHOLDER_CENTURY until the values
    are passed to `resolve_centuries`.
    """
    cells = _expand_compact_dates(trim_and_mask_cells(cells))
    groups = pc.extract_regex(cells.fill_null(""), TIMESTAMP_PATTERN)

    def get_text(name: str) -> Any:
        return pc.struct_field(groups, name).fill_null("")

    def get_number(name: str) -> np.ndarray:
        return to_float_array(pc.utf8_lpad(get_text(name), 1, "0"))

    def matches_text(name: str, text: str) -> np.ndarray:
        return np.asarray(pc.equal(pc.ascii_lower(get_text(name)), text))

    encoded_dates = get_text("date").dictionary_encode()
    distinct_days = np.array([_parse_date(text, date_order) for text in encoded_dates.dictionary.to_pylist()], float)
    days = distinct_days[encoded_dates.indices]
    hours = get_number("hour")
    hours = np.where(matches_text("meridiem", ""), hours, hours % 12 + 12 * matches_text("meridiem", "pm"))
    offset_signs = np.where(matches_text("offset_sign", "-"), -1, 1)
    offset_hours = offset_signs * (get_number("offset_hour") + get_number("offset_minute") / 60)
    minute_hours, second_hours = get_number("minute") / 60, get_number("second") / 3600
    return ParsedDates(
        local_days=days + (hours + minute_hours + second_hours) / 24,
        utc_days=days + (hours - offset_hours + minute_hours + second_hours) / 24,
        offsets=np.where(matches_text("zone", ""), np.nan, np.round(60 * offset_hours)),
        has_time=~matches_text("hour", "") & ~np.isnan(days),
        invalid_indexes=np.flatnonzero(np.isnan(days) & np.asarray(cells.is_valid())),
    )


def _expand_compact_dates(cells: Any) -> Any:
    """Return `cells` with the ISO 8601 separators inserted into each compact date or timestamp."""
    if not pc.any(pc.match_substring_regex(cells, COMPACT_DATE_PATTERN)).as_py():
        return cells
    cells = pc.replace_substring_regex(
        cells, COMPACT_DATE_PATTERN + r"[T _-]?([0-2]\d)([0-5]\d)([0-5]\d)(Z?)$", r"\1-\2-\3 \4:\5:\6\7"
    )
    return pc.replace_substring_regex(cells, COMPACT_DATE_PATTERN + r"(?:\.0)?($|[T ])", r"\1-\2-\3\4")


def _to_epoch_days(year: int, month: int = 1, day: int = 1) -> int:
    return (date(year, month, day) - date(1970, 1, 1)).days


def _parse_date(text: str, date_order: str | None) -> float:
    """Return the date `text` as days since 1970, or NaN if it is invalid. `date_order` applies to numeric dates."""
    if match := NUMERIC_DATE_PATTERN.fullmatch(text):
        return _parse_numeric_date(match, date_order)
    if match := next(filter(None, (pattern.fullmatch(text) for pattern in PERIOD_PATTERNS)), None):
        return _parse_period(match)
    if match := re.fullmatch(r"([A-Za-z]{3})-(\d\d)", text):  # Mar-15 is how a spreadsheet displays a month
        text = f"1 {match[1]} {match[2]}"
    text = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b", "", text)
    text = re.sub(r"[-/., ]+", " ", text).strip()
    date_formats: tuple[str, ...] = DATE_FORMATS + YEAR_FIRST_MONTH_FORMATS
    if match := re.fullmatch(r"(\d\d? [^\W\d]+|[^\W\d]+ \d\d?) (\d\d)", text):
        text, date_formats = f"{match[1]} {PLACEHOLDER_CENTURY + int(match[2])}", TWO_DIGIT_YEAR_FORMATS
    if re.search(r"\d\d", text) and " " in text:
        for date_format in date_formats:
            with suppress(ValueError):
                return _to_epoch_days(*datetime.strptime(text, date_format).timetuple()[:3])
    return np.nan


def _parse_period(match: re.Match[str]) -> float:
    """Return the first day of the period that `match`, of one of PERIOD_PATTERNS, denotes, or NaN if it is invalid."""
    fields = {name: int(text) for name, text in match.groupdict().items() if text}
    first_month = 3 * fields.get("quarter", 1) + 6 * fields.get("half", 1) - 8
    try:
        if "week" in fields:
            first_day = date.fromisocalendar(fields["year"], fields["week"], fields.get("weekday", 1))
            return _to_epoch_days(first_day.year, first_day.month, first_day.day)
        return _to_epoch_days(fields["year"], fields.get("month", first_month), fields.get("day", 1))
    except ValueError:
        return np.nan


def _parse_numeric_date(match: re.Match[str], date_order: str | None) -> float:
    first, separator, second, year = match.groups()
    day, month = map(int, (second, first) if date_order == "month_first" else (first, second))
    is_version_number = separator == "." and len(match[0]) < 8
    if is_version_number or (date_order is None and day != month):
        return np.nan
    try:
        return _to_epoch_days(int(year) + PLACEHOLDER_CENTURY * (len(year) == 2), month, day)
    except ValueError:
        return np.nan


def detect_date_order(cells: Any) -> tuple[str | None, str | None]:
    """Return the date order that `cells` imply, or None, and an ambiguous cell, or None.

    The ambiguous cell is a date that depends on the order. It is returned only if `cells` imply no order.
    """
    groups = pc.extract_regex(trim_and_mask_cells(cells).drop_null(), TIMESTAMP_PATTERN)
    distinct_dates = pc.unique(pc.struct_field(groups, "date")).drop_null().to_pylist()
    matches = [match for text in distinct_dates if (match := NUMERIC_DATE_PATTERN.fullmatch(text))]
    if any(int(match[3]) > 12 for match in matches):
        return "month_first", None
    if any(int(match[1]) > 12 or match[2] == "." for match in matches):
        return "day_first", None
    return None, next((match[0] for match in matches if int(match[1]) != int(match[3])), None)


def find_regular_date_order(cells: Any) -> str | None:
    """Return the date order in which the ambiguous `cells` are a regular series, if only one order is, else None."""
    coverages = {
        order: _compute_coverage(parse_dates(cells, order).local_days) for order in ("day_first", "month_first")
    }
    irregular_order, regular_order = sorted(coverages, key=coverages.__getitem__)
    is_decisive = (
        coverages[regular_order] >= MIN_REGULAR_COVERAGE and coverages[irregular_order] <= MAX_IRREGULAR_COVERAGE
    )
    return regular_order if is_decisive else None


def _compute_coverage(days: np.ndarray) -> float:
    """Return the fraction of the steps from the first to the last of `days` that are present.

    The step is the smallest difference, in months if all dates have the same day of the month, and else in days.
    """
    days = resolve_centuries(days, infer_first_year(days, 1969))
    distinct_dates = np.unique(np.floor(days[~np.isnan(days)])).astype(np.int64).astype("datetime64[D]")
    if len(distinct_dates) < MIN_REGULAR_DATE_COUNT:
        return 0.0
    months = distinct_dates.astype("datetime64[M]")
    is_monthly = len(np.unique(distinct_dates - months)) == 1
    steps = np.diff((months if is_monthly else distinct_dates).astype(np.int64))
    return float(len(steps) * steps.min() / steps.sum())


def _find_two_digit_years(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes of the `days` in PLACEHOLDER_CENTURY, and their years from 0 to 99."""
    start_day, stop_day = _to_epoch_days(PLACEHOLDER_CENTURY) - 1, _to_epoch_days(PLACEHOLDER_CENTURY + 100) + 1
    indexes = np.flatnonzero((days >= start_day) & (days < stop_day))
    years = days[indexes].astype(np.int64).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    return indexes, np.clip(years - PLACEHOLDER_CENTURY, 0, 99)


def infer_first_year(days: np.ndarray, default_year: int) -> int:
    """Return the start of a 100-year window in which the two-digit years of `days` have the smallest range.

    The result is `default_year` if the window that starts at `default_year` contains that range.
    """
    years = np.unique(_find_two_digit_years(days)[1])
    if not len(years):
        return default_year
    gaps = np.diff(years, append=years[0] + 100)
    start_year, span = int(years[(gaps.argmax() + 1) % len(years)]), 100 - int(gaps.max())
    start_year += 100 * ((MAX_MIDPOINT_YEAR - start_year - span // 2) // 100)
    if default_year <= start_year and start_year + span < default_year + 100:
        return default_year
    return max(1901, start_year - (99 - span) // 2)


def resolve_centuries(days: np.ndarray, first_year: int) -> np.ndarray:
    """Return `days` with each two-digit year moved into the 100-year window that starts at `first_year`."""
    indexes, years = _find_two_digit_years(days)
    if not len(indexes):
        return days
    shift_by_year = [
        _to_epoch_days(first_year + (year - first_year) % 100, 3) - _to_epoch_days(PLACEHOLDER_CENTURY + year, 3)
        for year in range(100)
    ]
    days = days.copy()
    days[indexes] += np.array(shift_by_year)[years]
    return days
