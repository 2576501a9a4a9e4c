"""Parse dates with the patterns of Java's SimpleDateFormat, which ARFF's DATE attributes use."""

import calendar
import re
from datetime import datetime, timedelta, timezone

PATTERN_TOKEN = re.compile(r"'(?:[^']|'')+'|''|([A-Za-z])\1*|.")
NUMERIC_FIELDS = {
    "y": "year",
    "Y": "year",
    "M": "month",
    "L": "month",
    "d": "day",
    "D": "day_of_year",
    "u": "weekday",
    "H": "hour",
    "k": "hour_from_one",
    "h": "half_day_hour",
    "K": "half_day_hour",
    "m": "minute",
    "s": "second",
    "S": "millisecond",
}
TEXT_FIELDS = {
    **dict.fromkeys("ML", r"(?P<month_name>[a-z]+)"),
    **dict.fromkeys("zZX", r"(?P<zone>[a-z]{0,4}(?:[-+]\d\d?(?::?\d\d)?)?)"),
    "E": "[a-z]+",
    "a": "(?P<meridiem>[ap]m)",
    "G": "AD",
}
MONTH_NUMBERS = {name: month.value for month in calendar.Month for name in (month.name, month.name[:3])}
UTC_OFFSET_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2}
UTC_OFFSET_HOURS |= {"EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
UTC_OFFSET_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


def compile_date_pattern(pattern: str) -> re.Pattern[str]:
    """Return a regular expression for the Java date `pattern`, with one named group per field.

    Raise ValueError if `pattern` has an unsupported letter or a duplicate field.
    """
    tokens = [match[0] for match in PATTERN_TOKEN.finditer(pattern)]
    parts = []
    for token, next_token in zip(tokens, [*tokens[1:], " "], strict=True):
        if _is_numeric_field(token):
            # Java uses a field's letter count only to separate it from an adjacent numeric field.
            quantifier = f"{{{len(token)}}}" if _is_numeric_field(next_token) else "{1,9}"
            parts.append(rf"(?P<{NUMERIC_FIELDS[token[0]]}>\d{quantifier})")
        elif token[0] in TEXT_FIELDS:
            parts.append(TEXT_FIELDS[token[0]])
        elif token.isascii() and token.isalpha():
            raise ValueError(f"the pattern letter '{token[0]}' is not supported")
        else:
            literal = token[1:-1] if len(token) > 2 else token
            parts.append(re.escape(literal.replace("''", "'")) + " *")
    try:
        return re.compile("".join(parts), re.IGNORECASE)
    except re.PatternError:
        raise ValueError("a field occurs twice") from None


def _is_numeric_field(token: str) -> bool:
    return token[0] in NUMERIC_FIELDS and not (token[0] in "ML" and len(token) > 2)


def normalize_date(text: str, pattern: re.Pattern[str]) -> str:
    """Return the date `text` in an unambiguous format. Raise ValueError if `text` is not a valid date in `pattern`.

    The format is ISO 8601, except that a two-digit year is kept: its century is inferred from the whole column.
    """
    if not (match := pattern.fullmatch(text)):
        raise ValueError(text)
    groups = match.groupdict()
    numbers = {name: int(groups[name]) for name in NUMERIC_FIELDS.values() if name in groups}
    has_short_year = len(groups.get("year", "")) == 2
    year = numbers.get("year", 1970) + (2000 if has_short_year else 0)
    month = MONTH_NUMBERS.get(groups["month_name"].upper(), 0) if "month_name" in groups else numbers.get("month", 1)
    timestamp = datetime(
        year, month, numbers.get("day", 1), _get_hour(numbers, groups.get("meridiem", "am")),
        numbers.get("minute", 0), numbers.get("second", 0),
        _parse_microseconds(groups.get("millisecond", "0")), _parse_zone(groups["zone"]) if "zone" in groups else None,
    )  # fmt: skip
    if "day_of_year" in numbers:
        timestamp = timestamp.replace(month=1, day=1) + timedelta(days=numbers["day_of_year"] - 1)
        if timestamp.year != year:
            raise ValueError(text)
    return f"{timestamp:%d %b %y} {timestamp.timetz().isoformat()}" if has_short_year else timestamp.isoformat()


def _get_hour(numbers: dict[str, int], meridiem: str) -> int:
    if "half_day_hour" in numbers:
        hour = numbers["half_day_hour"]
        # Files often declare hh for 24-hour values, so hours above 12 are kept.
        return hour if hour > 12 else hour % 12 + (12 if meridiem.lower() == "pm" else 0)
    hour = numbers.get("hour", numbers.get("hour_from_one", 0))
    return 0 if numbers.get("hour_from_one") == 24 else hour


def _parse_microseconds(digits: str) -> int:
    """Return the millisecond field `digits` in microseconds.

    Up to three digits are a number of milliseconds, as in Java. More digits are a decimal fraction of a second.
    """
    return int(digits.zfill(3).ljust(6, "0")[:6])


def _parse_zone(text: str) -> timezone:
    match = re.fullmatch(r"([A-Z]*)(?:([-+])(\d\d?)(?::?(\d\d))?)?", text.upper())
    if not match or not text or (match[1] and match[1] not in UTC_OFFSET_HOURS):
        raise ValueError(text)
    abbreviation, sign, hours, minutes = match.groups()
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    return timezone(timedelta(hours=UTC_OFFSET_HOURS.get(abbreviation, 0)) + (-offset if sign == "-" else offset))
