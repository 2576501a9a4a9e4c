"""Parse formatted numbers such as $1,234.50, numbers with a unit such as 1.99kg or 11.9M, and times such as 09:02.

The parameter `cells` is always an Arrow array of strings. Each parser returns NaN for a cell that it cannot parse.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.tabular.io.table import DEFAULT_MISSING_VALUES

# These strings are missing values in numeric and date columns. In a categorical column, "none" and "-" are categories.
NUMERIC_MISSING_VALUES = DEFAULT_MISSING_VALUES | {
    *("none", "-", "--", "–", "—", ".", "..", "missing", "unknown", "n.a.", "nil"),
    *("#div/0!", "#value!", "#num!", "inf", "-inf", "+inf", "infinity", "-infinity"),
}
GROUP_SEPARATORS = " '’\u00a0\u202f"  # in addition to the point or comma that is not the decimal mark
_GROUPED_DIGITS_TEMPLATE = r"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
_NUMBER_TEMPLATE = r"^[-+]?(?:(?:\d+|" + _GROUPED_DIGITS_TEMPLATE + r")(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$"
NUMBER_PATTERN_BY_DECIMAL_MARK = {
    ".": _NUMBER_TEMPLATE.format(group=f"[,{GROUP_SEPARATORS}]", point=r"\."),
    ",": _NUMBER_TEMPLATE.format(group=f"[.{GROUP_SEPARATORS}]", point=","),
}
FLOAT_CAST_OPTIONS = pc.CastOptions.unsafe(pa.float64())

MIN_MATCH_FRACTION = 0.98  # the fraction of cells that must match to infer a unit or a compact date format
MAX_PLACEHOLDER_FRACTION = 0.25
NUMBER_WITH_UNIT_PATTERN = r"^(?P<number>[-+]?[$€£¥]?[\d.,]*\d) ?(?P<unit>[\pL°][\pL°²³/. ]{0,11}|\+|)$"
TIME_PATTERN = (
    r"(?i)^(?P<sign>-?)(?:(?P<days>\d+) days?,? )?(?P<first>\d{1,4}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?:[.,](?P<fraction>\d+))? ?(?P<meridiem>[ap]m)?$"
)
# These units specify whether a two-field time is hours:minutes or minutes:seconds. Both are converted to seconds.
HOURS_UNIT = "h:mm"
MINUTES_UNIT = "m:ss"
MAGNITUDE_UNIT = "k, M, B"
MAGNITUDE_FACTORS = {
    "": 1,
    "k": 1e3,
    "m": 1e6,
    "mn": 1e6,
    "b": 1e9,
    "bn": 1e9,
    "thousand": 1e3,
    "million": 1e6,
    "billion": 1e9,
}
UNIT_FACTOR_TABLES: tuple[dict[str, float], ...] = (
    {"mg": 1e-3, "g": 1, "kg": 1e3, "kgs": 1e3, "oz": 28.349523125, "lb": 453.59237, "lbs": 453.59237},
    {"mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3},
    {"ml": 1e-3, "cl": 0.01, "l": 1},
    {"kb": 2.0**10, "mb": 2.0**20, "gb": 2.0**30, "tb": 2.0**40},
    {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "mins": 60, "h": 3600, "hr": 3600, "hrs": 3600},
    {"day": 1, "days": 1, "week": 7, "weeks": 7, "month": 30.4375, "months": 30.4375, "year": 365.25, "years": 365.25},
    dict.fromkeys(("st", "nd", "rd", "th"), 1),
)


def to_float_array(array: Any) -> np.ndarray:
    """Return the Arrow `array` as a NumPy array of float64, with NaN for null."""
    return np.asarray(pc.call_function("cast", [array], FLOAT_CAST_OPTIONS).to_numpy(zero_copy_only=False))


def are_plain_numbers(cells: Any) -> bool:
    """Return whether Arrow can cast all `cells` to floats, of which at least one is finite."""
    try:
        return bool(np.isfinite(to_float_array(cells)).any())
    except pa.ArrowInvalid:
        return False


def trim_and_mask_cells(cells: Any) -> Any:
    """Return `cells` without surrounding whitespace, and with null in place of NUMERIC_MISSING_VALUES."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(sorted(NUMERIC_MISSING_VALUES))), None, cells)


def _normalize_symbols(cells: Any) -> Any:
    """Return `cells` without currency and percent signs, and with digits and negative signs converted to ASCII."""
    if not pc.any(pc.match_substring_regex(cells, r"[$%(]|[^ -~]")).as_py():
        return cells
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    cells = pc.replace_substring_regex(cells, "[ \u00a0]?[$€£¥%][ \u00a0]?", "")
    return pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1")


def parse_numbers(cells: Any, decimal_mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `cells` parsed with `decimal_mark`, and the indexes of the cells that are neither numbers nor missing."""
    if decimal_mark == ".":
        with suppress(pa.ArrowInvalid):
            return to_float_array(cells), np.empty(0, int)
        with suppress(pa.ArrowInvalid):
            return to_float_array(trim_and_mask_cells(cells)), np.empty(0, int)
    cells = _normalize_symbols(trim_and_mask_cells(cells))
    is_valid = pc.match_substring_regex(cells, NUMBER_PATTERN_BY_DECIMAL_MARK[decimal_mark])
    separators = GROUP_SEPARATORS + ("." if decimal_mark == "," else ",")
    ungrouped_cells = pc.replace_substring_regex(pc.if_else(is_valid, cells, None), f"[{separators}]", "")
    values = to_float_array(pc.replace_substring(ungrouped_cells, ",", "."))
    return values, np.flatnonzero(~np.asarray(is_valid.fill_null(True)))


def detect_decimal_mark(cells: Any) -> tuple[str | None, str | None]:
    """Return the decimal mark that `cells` imply, or None, and a cell such as 1,234 if both marks match, or None."""
    sample = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
    sample = _normalize_symbols(pc.utf8_trim_whitespace(sample[:500]))
    point_matches, comma_matches = (
        sample.filter(pc.match_substring_regex(sample, NUMBER_PATTERN_BY_DECIMAL_MARK[mark])) for mark in ".,"
    )
    if 2 * max(len(point_matches), len(comma_matches)) <= len(sample):
        return None, None
    if len(point_matches) == len(comma_matches):
        return None, point_matches[0].as_py()
    return "." if len(point_matches) > len(comma_matches) else ",", None


def _get_conversion_factors(unit: str) -> dict[str, float]:
    """Return the factor that converts each compatible unit to `unit`. A number with no unit is in `unit`."""
    if unit == MAGNITUDE_UNIT:
        return MAGNITUDE_FACTORS
    factors = next((factors for factors in UNIT_FACTOR_TABLES if unit in factors), {unit: 1})
    return {other_unit: factor / factors[unit] for other_unit, factor in factors.items()} | {"": 1}


def _split_number_and_unit(cells: Any) -> tuple[Any, Any]:
    groups = pc.extract_regex(trim_and_mask_cells(cells), NUMBER_WITH_UNIT_PATTERN)
    return pc.struct_field(groups, "number"), pc.utf8_rtrim(pc.utf8_lower(pc.struct_field(groups, "unit")), ". ")


def strip_units(cells: Any, unit: str | None) -> Any:
    """Return the numeric part of each of `cells` that has one, or all `cells` if `unit` is None."""
    return cells if unit is None else _split_number_and_unit(cells)[0].drop_null()


def infer_unit(sample: Any) -> str | None:
    """Return the unit to which at least MIN_MATCH_FRACTION of the cells in `sample` can be converted, or None.

    One placeholder without digits, such as "Varies", is disregarded. The plus sign of 1,000+ counts as a unit.
    """
    sample = _drop_placeholder(sample)
    if time_unit := _infer_time_unit(sample):
        return time_unit
    number_cells, unit_cells = _split_number_and_unit(sample)
    is_number = ~np.isnan(np.fmax(*(parse_numbers(number_cells, mark)[0] for mark in ".,")))  # unlike 4.0.3
    unit_counts = Counter(unit_cells.filter(is_number).to_pylist())
    modal_unit = next((unit for unit, _ in unit_counts.most_common(2) if unit), None)
    if modal_unit is None:
        return None
    is_meters = modal_unit == "m" and not pc.any(pc.ends_with(sample, "M")).as_py()
    for unit in (modal_unit, MAGNITUDE_UNIT) if is_meters else (MAGNITUDE_UNIT, modal_unit):
        factors = _get_conversion_factors(unit)
        convertible_count = sum(unit_counts[other_unit] for other_unit in factors)
        if convertible_count >= MIN_MATCH_FRACTION * len(sample) and modal_unit in factors:
            # A few alphanumeric codes among numbers, such as 12A, do not imply a unit.
            return unit if unit == MAGNITUDE_UNIT or unit_counts[""] < len(sample) / 2 else None
    return None


def _drop_placeholder(sample: Any) -> Any:
    """Return `sample` without its most common cell that has no digit, unless that exceeds MAX_PLACEHOLDER_FRACTION."""
    words = sample.filter(pc.invert(pc.match_substring_regex(sample, r"\d"))).to_pylist()
    for placeholder, count in Counter(words).most_common(1):
        if count <= MAX_PLACEHOLDER_FRACTION * len(sample):
            return sample.filter(pc.not_equal(sample, placeholder))
    return sample


def _infer_time_unit(sample: Any) -> str | None:
    """Return HOURS_UNIT or MINUTES_UNIT if the cells in `sample` are times, else None."""
    fields = _extract_time_fields(sample)
    is_time_column = np.mean(~np.isnan(fields["first"])) >= MIN_MATCH_FRACTION
    if not is_time_column:
        return None
    has_two_fields = np.isnan(fields["third"])
    max_hours = 24 if has_two_fields.all() else 2 * np.nanmax(fields["first"][~has_two_fields])
    implies_minutes = has_two_fields & ((fields["first"] > max_hours) | (fields["fraction"] > 0))
    return MINUTES_UNIT if np.any(implies_minutes) else HOURS_UNIT


def parse_numbers_with_unit(cells: Any, unit: str, decimal_mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of `cells` converted to `unit`, and the indexes of the invalid cells."""
    if unit in (HOURS_UNIT, MINUTES_UNIT):
        seconds = _parse_time_seconds(cells, unit)
        values = np.where(np.isnan(seconds), parse_numbers(cells, decimal_mark)[0], seconds)
    else:
        number_cells, unit_cells = _split_number_and_unit(cells)
        factors = _get_conversion_factors(unit)
        encoded_units = unit_cells.fill_null("").dictionary_encode()
        scales = np.array([factors.get(cell_unit, np.nan) for cell_unit in encoded_units.dictionary.to_pylist()])
        values = parse_numbers(number_cells, decimal_mark)[0] * scales[np.asarray(encoded_units.indices)]
    return values, np.flatnonzero(np.isnan(values) & np.asarray(trim_and_mask_cells(cells).is_valid()))


def _extract_time_fields(cells: Any) -> dict[str, np.ndarray]:
    """Return the numeric groups of TIME_PATTERN as floats, and the masks `is_am`, `is_pm` and `is_negative`."""
    groups = pc.extract_regex(trim_and_mask_cells(cells), TIME_PATTERN)
    texts = {group.name: pc.struct_field(groups, group.name).fill_null("") for group in groups.type}
    texts["fraction"] = pc.binary_join_element_wise("0.", texts["fraction"], "0", "")
    fields = {
        name: to_float_array(pc.if_else(pc.equal(texts[name], ""), None, texts[name]))
        for name in ("days", "first", "second", "third", "fraction")
    }
    for name, group_name, text in (
        ("is_am", "meridiem", "am"),
        ("is_pm", "meridiem", "pm"),
        ("is_negative", "sign", "-"),
    ):
        fields[name] = np.asarray(pc.equal(pc.ascii_lower(texts[group_name]), text))
    return fields


def _parse_time_seconds(cells: Any, unit: str) -> np.ndarray:
    fields = _extract_time_fields(cells)
    first = np.where(fields["is_am"] | fields["is_pm"], fields["first"] % 12 + 12 * fields["is_pm"], fields["first"])
    two_field_total = 60 * first + fields["second"]
    seconds = np.where(
        np.isnan(fields["third"]),
        two_field_total * (60 if unit == HOURS_UNIT else 1),
        60 * two_field_total + fields["third"],
    )
    signs = np.where(fields["is_negative"], -1, 1)
    return signs * (86400 * np.nan_to_num(fields["days"]) + seconds + fields["fraction"])
