"""Parse and validate the `space` section of a config.

A config that is passed as a dict may also contain ranges, arrays, sets and arbitrary objects such as estimators. These
values are converted to plain data first.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError
from typing import Any

import numpy as np

from hpsearch.config.settings import ChoiceEntry, RangeEntry
from hpsearch.config.validation import validate_section
from hpsearch.config.yaml_document import ConfigDocument, KeyPath
from hpsearch.core.errors import UserError, format_list, format_suggestion
from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.search_space.distributions import NumericDomain

MAX_PARAMETERS = 200
MAX_CHOICES = 1000
SCALAR_TYPES = (type(None), bool, int, float, str, np.generic)
OBJECT_LABEL_PATTERN = re.compile(r"<object .*>", re.S)


def replace_objects_with_labels(entries: dict[str, Any], objects_by_label: dict[str, Any]) -> dict[str, Any]:
    """Return `entries` as plain data, with each Python object replaced by a label that the journal can store.

    Each object is added to `objects_by_label`.
    """

    def convert_value(value: Any) -> Any:
        if isinstance(value, SCALAR_TYPES):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(convert_value, value))
        if type(value) is dict:
            return {key: convert_value(item) for key, item in value.items()}
        return _register_object(value, objects_by_label)

    def convert_choices(values: Any) -> Any:
        if isinstance(values, np.ndarray):
            return convert_value(values.tolist())
        if isinstance(values, set | frozenset):
            return sorted(map(convert_value, values), key=repr)
        return convert_value(list(values[: MAX_CHOICES + 1]) if isinstance(values, range) else values)

    def convert_entry(entry: Any) -> Any:
        if isinstance(entry, range) and len(entry) > MAX_CHOICES and entry.step > 0 and entry.start % entry.step == 0:
            return {"min": entry.start, "max": entry[-1], "step": entry.step}
        if isinstance(entry, dict):
            return {
                key: convert_choices(value) if key == "values" else convert_value(value) for key, value in entry.items()
            }
        return convert_choices(entry)

    return {name: convert_entry(entry) for name, entry in entries.items()}


def _register_object(value: Any, objects_by_label: dict[str, Any]) -> str:
    """Return the label of `value` in `objects_by_label`, after inserting a new `value` under an unused label."""
    name = getattr(value, "__name__", None) or " ".join(re.sub(r" at 0x\w+", "", repr(value)).split())[:200]
    labels = (f"<object {name}{f' #{number}' if number > 1 else ''}>" for number in range(1, len(objects_by_label) + 2))
    return next(label for label in labels if objects_by_label.setdefault(label, value) is value)


def find_object_labels(value: Any) -> list[str]:
    """Return the object labels in `value`, at any depth."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [label for item in items for label in find_object_labels(item)]
    return [value] if isinstance(value, str) and OBJECT_LABEL_PATTERN.fullmatch(value) else []


def parse_parameters(
    entries: dict[str, Any], domains: Mapping[str, NumericDomain | None], document: ConfigDocument
) -> list[Parameter]:
    """Return one parameter for each of the `entries` of a `space` section.

    `domains` holds the domain of each parameter that the objective defines.

    Raises:
        UserError: An entry is invalid. The message names its line in `document`.
    """
    if len(entries) > MAX_PARAMETERS:
        document.raise_error(("space",), f"a space may have at most {MAX_PARAMETERS} parameters, got {len(entries)}.")
    return [_parse_parameter(name, entry, domains.get(name), document) for name, entry in entries.items()]


def _parse_parameter(name: str, entry: Any, domain: NumericDomain | None, document: ConfigDocument) -> Parameter:
    key_path = ("space", name)
    if not isinstance(entry, dict):
        entry = {"values": list(entry) if isinstance(entry, list | tuple) else [entry]}
    elif "value" in entry and "values" not in entry:
        entry = {key: value for key, value in entry.items() if key != "value"} | {"values": [entry["value"]]}
    if "values" in entry:
        return _parse_choice(name, validate_section(ChoiceEntry, entry, document, key_path), document)
    bounds = [value for key, value in entry.items() if str(key).lower() in ("min", "max", "step")]
    has_integer_bounds = all(isinstance(bound, int) for bound in bounds)
    return _parse_range(
        name, validate_section(RangeEntry, entry, document, key_path), has_integer_bounds, domain, document
    )


def _convert_numpy_scalars(value: Any) -> Any:
    """Return `value` with its NumPy scalars converted to Python scalars.

    Raises:
        ValueError: `value` contains a number that is not finite.
        TypeError, AttributeError: `value` contains an object or a key that the journal cannot store.
    """
    if isinstance(value, dict):
        if any(isinstance(key, tuple) for key in value):
            raise TypeError
        return {_convert_numpy_scalars(key): _convert_numpy_scalars(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_convert_numpy_scalars, value))
    return json.loads(json.dumps(value, allow_nan=False, default=lambda scalar: scalar.item()))


def _parse_choice(name: str, entry: ChoiceEntry, document: ConfigDocument) -> CategoricalParameter:
    key_path = ("space", name)
    if not 1 <= len(entry.values) <= MAX_CHOICES:
        document.raise_error(key_path, f"a choice needs 1 to {MAX_CHOICES} values, got {len(entry.values)}.")
    try:
        values = _convert_numpy_scalars(entry.values)
    except ValueError:
        document.raise_error(
            key_path,
            "values must be finite numbers, not .inf, -.inf or .nan, which JSON cannot store. Use a large number "
            "such as 1e30, or the text inf or nan if your code converts it with float(), as a flag of type float does.",
        )
    except TypeError, AttributeError:
        document.raise_error(
            key_path, "values must be finite numbers, strings, true, false, null, or lists and dicts of those."
        )
    parameter = CategoricalParameter(name, [], entry.start, entry.when)
    for value in values:
        if parameter.contains_value(value):
            document.raise_error(key_path, f"{value} is listed twice. Remove one.")
        parameter.values.append(value)
    if entry.start is not None and not parameter.contains_value(entry.start):
        document.raise_error((*key_path, "start"), f"{entry.start} is not among the values: {format_list(values)}.")
    return parameter


def _parse_range(
    name: str, entry: RangeEntry, has_integer_bounds: bool, domain: NumericDomain | None, document: ConfigDocument
) -> Parameter:
    """Return the parameter for the range `entry`. A range with a single value becomes a categorical parameter."""
    key_path = ("space", name)
    _check_bounds(entry, key_path, document)
    is_integer = _infer_integer_type(entry, has_integer_bounds, domain, key_path, document)
    low, high = _round_bounds_inward(entry)
    if low > high:
        document.raise_error(
            key_path, f"no value on its step or scale lies between {entry.min:g} and {entry.max:g}. Widen the range."
        )
    domain_limits = (domain.lower_limit, domain.upper_limit) if domain else _infer_limits(entry, is_integer)
    lower_limit, upper_limit = entry.limits or domain_limits
    if (lower_limit is not None and low < lower_limit) or (upper_limit is not None and high > upper_limit):
        message = f"min and max must lie within limits [{lower_limit}, {upper_limit}], got {low:g} and {high:g}."
        document.raise_error(key_path, domain.error_message if domain and not entry.limits else message)
    parameter = NumericParameter(
        name=name,
        low=low,
        high=high,
        scale=entry.scale,
        is_integer=is_integer,
        step=entry.step,
        grid_point_count=entry.points,
        zero_probability=entry.zero,
        lower_limit=lower_limit,
        upper_limit=upper_limit,
        conditions=entry.when,
    )
    if entry.start is not None:
        if not parameter.contains_value(entry.start):
            document.raise_error(
                (*key_path, "start"),
                f"must be one of the range's values from {low:g} to {high:g}, got {entry.start:g}. "
                "Change it or the range.",
            )
        parameter = replace(parameter, initial_value=parameter.canonicalize_value(entry.start))
    if low == high:
        values = [0, low] if entry.zero else [low]
        return CategoricalParameter(name, list(map(parameter.canonicalize_value, values)), conditions=entry.when)
    return parameter


def _infer_integer_type(
    entry: RangeEntry,
    has_integer_bounds: bool,
    domain: NumericDomain | None,
    key_path: KeyPath,
    document: ConfigDocument,
) -> bool:
    """Return whether `entry` is an integer range.

    In order of precedence, the result comes from `entry.type`, `domain` or `has_integer_bounds`.
    """
    if entry.type:
        is_integer = entry.type == "int"
    elif domain:
        is_integer = domain.is_integer
    elif has_integer_bounds and (entry.min, entry.max) == (0, 1):
        document.raise_error(
            key_path, "the type of a range from 0 to 1 is ambiguous. Add 'type: float' or 'type: int'."
        )
    else:
        is_integer = has_integer_bounds
    for key, number in {"min": entry.min, "max": entry.max, "step": entry.step or 1}.items():
        if is_integer and number % 1:
            document.raise_error(key_path, f"{key} must be a whole number in an integer range, got {number:g}.")
    return is_integer


def _check_bounds(entry: RangeEntry, key_path: KeyPath, document: ConfigDocument) -> None:
    if entry.min > entry.max:
        document.raise_error(key_path, f"min ({entry.min:g}) is greater than max ({entry.max:g}). Swap them.")
    if entry.min <= 0 and (entry.scale in ("log", "power_of_two") or entry.zero):
        document.raise_error(
            (*key_path, "min"),
            f"must be above 0 on a {entry.scale} scale, got {entry.min:g}. "
            "Use a small min such as 1e-6, and 'zero: 0.2' to try 0 as well.",
        )
    if entry.max >= 1 and entry.scale == "one_minus_log":
        document.raise_error(
            (*key_path, "max"), f"must be below 1 on a one_minus_log scale, got {entry.max:g}. Try 0.999."
        )
    if entry.step and entry.scale == "power_of_two":
        document.raise_error((*key_path, "step"), "cannot be combined with 'scale: power_of_two'. Remove it.")
    if entry.step and entry.step < max(abs(entry.min), abs(entry.max)) * 1e-12:
        document.raise_error(
            (*key_path, "step"), f"must be at least 1e-12 times the larger bound, got {entry.step:g}. Remove it."
        )


def _round_bounds_inward(entry: RangeEntry) -> tuple[float, float]:
    """Return the lowest and highest values within the bounds of `entry` that its step or scale allows."""
    if entry.scale == "power_of_two":
        return 2.0 ** math.ceil(math.log2(entry.min)), 2.0 ** math.floor(math.log2(entry.max))
    if not entry.step:
        return entry.min, entry.max
    first_multiple = math.ceil(entry.min / entry.step * (1 - 1e-12 * math.copysign(1, entry.min)))
    last_multiple = math.floor(entry.max / entry.step * (1 + 1e-12 * math.copysign(1, entry.max)))
    return float(f"{first_multiple * entry.step:.13g}"), float(f"{last_multiple * entry.step:.13g}")


def _infer_limits(entry: RangeEntry, is_integer: bool) -> tuple[float | None, float | None]:
    """Return the default lower and upper limits for widening the range `entry`. None means unbounded.

    The limits keep a positive integer range at 1 or above, preserve the sign of a range, and keep a linear float range
    within [0, 1] if its bounds lie in that interval.
    """
    if entry.min < 0:
        return None, 0 if entry.max <= 0 else None
    lower_limit = 1 if is_integer and entry.min >= 1 else 0
    if not is_integer and entry.scale == "linear" and entry.max <= 1:
        return lower_limit, max(entry.max, 0.99)
    return lower_limit, 0 if entry.max <= 0 else None


def build_validated_space(
    parameters: list[Parameter], constraints: list[str], derived_expressions: dict[str, str], document: ConfigDocument
) -> SearchSpace:
    """Return the search space of `parameters`, `constraints` and `derived_expressions`.

    Raises:
        UserError: A condition, formula or constraint is invalid. The message names its line in `document`.
    """
    space = SearchSpace(parameters, constraints, derived_expressions)
    for parameter in parameters:
        _check_conditions(parameter, space, document)
    try:
        _ = space.topological_order
    except CycleError as error:
        cycle = error.args[1]
        document.raise_error(("space", cycle[0]), f"its conditions form a cycle: {format_list(cycle)}.")
    _check_derived_expressions(space, document)
    for index, text in enumerate(constraints):
        try:
            SearchSpace(parameters, [text], derived_expressions).satisfies_constraints({})
        except UserError as error:
            document.raise_error(("constraints", index), str(error))
    return space


def _check_conditions(parameter: Parameter, space: SearchSpace, document: ConfigDocument) -> None:
    for parent_name, values in parameter.conditions.items():
        key_path = ("space", parameter.name, "when", parent_name)
        if parent_name not in space.parameters_by_name:
            document.raise_error(
                key_path, f"not a parameter. {format_suggestion(parent_name, space.parameters_by_name)}"
            )
        parent = space.parameters_by_name[parent_name]
        if parent.value_count > MAX_CHOICES:
            document.raise_error(
                key_path, f"a condition must be on a choice, or on a discrete range of at most {MAX_CHOICES} values."
            )
        # A value that the parent cannot take is an error for a tunable parent. For a fixed parent, it only makes
        # `parameter` inactive.
        for value in values:
            if parent.value_count > 1 and not parent.contains_value(value):
                suggestion = format_suggestion(value, parent.list_values(grid=False))
                document.raise_error(key_path, f"'{value}' is not a value of {parent_name}. {suggestion}")


def _check_derived_expressions(space: SearchSpace, document: ConfigDocument) -> None:
    """Raise UserError, with the line in `document`, if a formula cannot be evaluated at the center of `space`.

    The formulas are added one at a time, so that the error names the first invalid formula.
    """
    center = np.full((1, len(space.tunable_parameters)), 0.5)
    expressions: dict[str, str] = {}
    for name, text in space.derived_expressions.items():
        if name in space.parameters_by_name:
            document.raise_error(("derived", name), "is also defined under 'space:'. Remove one.")
        expressions[name] = text
        try:
            SearchSpace(space.parameters, [], expressions).decode_points(center)
        except UserError as error:
            document.raise_error(("derived", name), str(error))
