"""Formatting of values as compact text without control characters."""

import json
import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpsearch.core.files import escape_control_characters
from hpsearch.core.search_space import CategoricalParameter, NumericParameter
from hpsearch.core.search_space.distributions import Parameter
from hpsearch.core.trial import Params

SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
MISSING_CELL = "·"


def format_value(value: Any, digits: int = 4) -> str:
    """Return `value` as one line of text.

    A float is rounded to `digits` significant digits, a string has its control characters escaped, and any other value
    is written as JSON.
    """
    if isinstance(value, float):
        return _format_float(value, digits)
    if isinstance(value, str):
        return escape_control_characters(value).replace("\n", "\\n").replace("\t", "\\t")
    return json.dumps(value)


def _format_float(value: float, digits: int) -> str:
    if 0.9 < value < 1:
        # Add digits so that 0.9995 is not rounded to 1.
        digits = max(digits, 1 - math.floor(math.log10(1 - value)))
    if 10**digits <= abs(value) < 1e7:
        # Use positional notation: 46670 rather than 4.667e4.
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.{digits}g}")


def format_assignments(params: Params, digits: int = 4) -> str:
    """Return `params` as `name=value` pairs, with floats rounded to `digits` significant digits."""
    return "  ".join(f"{format_value(name)}={format_value(value, digits)}" for name, value in params.items())


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, or by `plural` (default: `noun` + "s") unless `count` is 1."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    """Return `seconds` as a duration in seconds, minutes or hours, depending on its magnitude."""
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def render_sparkline(values: Sequence[float], width: int = 20) -> str:
    """Return `values` as at most `width` bar characters. Downsampling always retains the last value."""
    stride = max(1, math.ceil(len(values) / width))
    # The values are halved so that their range cannot overflow.
    halved_values = [value / 2 for value in values[::-stride][::-1]]
    low, high = min(halved_values, default=0), max(halved_values, default=0)
    max_index = len(SPARKLINE_BARS) - 1
    return "".join(SPARKLINE_BARS[round((value - low) / ((high - low) or 1) * max_index)] for value in halved_values)


def quote_shell_argument(argument: Path | str) -> str:
    """Return `argument` quoted for a POSIX shell."""
    return shlex.quote(str(argument))


def format_parameter(parameter: Parameter | None) -> str:
    """Return the distribution and conditions of `parameter` as text. None denotes a parameter not in the space."""
    if parameter is None:
        return "left out"
    if isinstance(parameter, CategoricalParameter):
        text = ", ".join(format_value(value, 6) for value in parameter.values)
        text += " (fixed)" if parameter.value_count == 1 else ""
    else:
        text = _format_numeric_distribution(parameter)
    for name, values in parameter.conditions.items():
        text += f"; when {name} is {' or '.join(map(format_value, values))}"
    return text


def _format_numeric_distribution(parameter: NumericParameter) -> str:
    bounds = " to ".join(
        format_value(parameter.canonicalize_value(bound), 6) for bound in (parameter.low, parameter.high)
    )
    attributes = [f"0, or {bounds}" if parameter.zero_probability else bounds, parameter.scale]
    if parameter.step:
        attributes.append(f"multiples of {parameter.step:g}")
    elif parameter.is_integer:
        attributes.append("whole")
    if parameter.grid_point_count:
        attributes.append(f"{parameter.grid_point_count} points")
    return ", ".join(attributes)
