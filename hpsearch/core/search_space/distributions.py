"""Define numeric and categorical parameters, and the mapping between their values and coordinates in [0, 1]."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

Scale = Literal["linear", "log", "one_minus_log", "power_of_two"]
Conditions = dict[str, list[Any]]


class NumericDomain(NamedTuple):
    """Hold the type and the inclusive limits of a numeric parameter. A limit of None means unbounded."""

    is_integer: bool
    lower_limit: float | None
    upper_limit: float | None
    error_message: str = ""


def is_same_value(first: Any, second: Any) -> bool:
    """Return whether `first` equals `second`. Unlike with `==`, a boolean never equals a number."""
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


@dataclass(frozen=True)
class NumericParameter:
    """Represent a parameter that is sampled from a numeric range.

    Attributes:
        name: The parameter name.
        low: The lowest value, inclusive.
        high: The highest value, inclusive.
        scale: The scale on which samples are uniform.
        is_integer: Whether the values are integers.
        step: If set, every value is a multiple of `step`.
        grid_point_count: The number of values in a grid search, including both bounds.
        zero_probability: The probability that a sample is exactly 0.
        lower_limit: The lowest value that `low` may be widened to, or None.
        upper_limit: The highest value that `high` may be widened to, or None.
        initial_value: The value to try first, or None.
        conditions: The values of each parent parameter for which this parameter is active.
    """

    name: str
    low: float
    high: float
    scale: Scale = "linear"
    is_integer: bool = False
    step: float | None = None
    grid_point_count: int | None = None
    zero_probability: float = 0.0
    lower_limit: float | None = None
    upper_limit: float | None = None
    initial_value: Any = None
    conditions: Conditions = field(default_factory=dict)

    def warp_values(self, values: Any) -> Any:
        """Transform `values`, a number or an array, to the scale on which samples are uniform."""
        if self.scale == "linear":
            return values
        return -np.log2(1 - values) if self.scale == "one_minus_log" else np.log2(values)

    def unwarp_values(self, warped_values: Any) -> Any:
        """Apply the inverse of `warp_values` to `warped_values`."""
        if self.scale == "linear":
            return warped_values
        return 1 - np.exp2(-warped_values) if self.scale == "one_minus_log" else np.exp2(warped_values)

    @property
    def effective_step(self) -> float | None:
        return self.step or (1 if self.is_integer else None)

    @cached_property
    def _warped_bounds(self) -> tuple[float, float]:
        """Return the warped bounds, extended by half a step so that rounding does not undersample `low` and `high`."""
        if self.scale == "power_of_two":
            return self.warp_values(self.low) - 0.5, self.warp_values(self.high) + 0.5
        half_step = (self.effective_step or 0) / 2
        extended_high = self.high + (
            min(half_step, (1 - self.high) / 2) if self.scale == "one_minus_log" else half_step
        )
        return self.warp_values(self.low - half_step), self.warp_values(extended_high)

    @property
    def value_count(self) -> float:
        """Return the number of distinct values, or infinity for a continuous range."""
        if self.scale == "power_of_two":
            step_count = math.log2(self.high / self.low)
        elif self.effective_step:
            step_count = (self.high - self.low) / self.effective_step
        else:
            return math.inf
        return round(step_count) + 1 + bool(self.zero_probability)

    def quantize_values(self, values: Any) -> Any:
        """Round `values` to the nearest power of two or multiple of the step, if the parameter is discrete."""
        if self.scale == "power_of_two":
            return np.exp2(np.round(np.log2(values)))
        return np.round(values / self.effective_step) * self.effective_step if self.effective_step else values

    def _decode_numbers(self, coordinates: np.ndarray) -> np.ndarray:
        warped_low, warped_high = self._warped_bounds
        fractions = (coordinates - self.zero_probability) / (1 - self.zero_probability)
        numbers = self.quantize_values(
            self.unwarp_values(warped_low + np.maximum(fractions, 0) * (warped_high - warped_low))
        )
        return np.where(fractions < 0, 0.0, np.clip(numbers, self.low, self.high))

    def canonicalize_value(self, number: float) -> Any:
        """Round `number` to an integer or to 13 significant digits, so that 0.0010000000000000002 becomes 0.001.

        A float in [`low`, `high`] is returned unrounded if rounding would move it outside that interval.
        """
        if self.is_integer:
            return round(number)
        rounded = float(f"{number:.13g}")
        return rounded if self.low <= rounded <= self.high or not self.low <= number <= self.high else float(number)

    def decode_values(self, coordinates: np.ndarray) -> list[Any]:
        """Return the value for each of `coordinates`, an array of shape (n,) in [0, 1]."""
        return [self.canonicalize_value(number) for number in self._decode_numbers(coordinates).tolist()]

    def encode_values(self, values: Any) -> np.ndarray:
        """Return the coordinate of each of `values`, as an array of shape (n,)."""
        numbers = np.asarray(values, float)
        warped_low, warped_high = self._warped_bounds
        with np.errstate(divide="ignore", invalid="ignore"):
            offsets = self.warp_values(numbers) - warped_low
            coordinates = self.zero_probability + (1 - self.zero_probability) * offsets / (warped_high - warped_low)
        return np.where(numbers == 0, 0.0, coordinates) if self.zero_probability else coordinates

    def quantize_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Replace each of `coordinates`, of shape (n,), with the coordinate of the value that it decodes to."""
        if self.zero_probability or self.value_count < math.inf:
            return self.encode_values(self._decode_numbers(coordinates))
        return coordinates

    def contains_value(self, value: Any) -> bool:
        if not is_number(value):
            return False
        if value == 0 and self.zero_probability:
            return True
        return self.low <= value <= self.high and math.isclose(self.quantize_values(value), value)

    def list_values(self, grid: bool) -> list[Any]:
        """Return `grid_point_count` grid values if `grid` is true and the count is set, or else all values.

        Listing all values requires a discrete range. Duplicates are removed, and 0 is added if `zero_probability` is
        set.
        """
        if grid and self.grid_point_count:
            numbers = self.unwarp_values(
                np.linspace(self.warp_values(self.low), self.warp_values(self.high), self.grid_point_count)
            )
        else:
            generate_numbers = np.geomspace if self.scale == "power_of_two" else np.linspace
            numbers = generate_numbers(self.low, self.high, int(self.value_count) - bool(self.zero_probability))
        values = self.quantize_values(numbers).tolist()
        return list(dict.fromkeys(map(self.canonicalize_value, [0, *values] if self.zero_probability else values)))

    def to_config_entry(self) -> Any:
        """Return the parameter as an entry of a config's `space` section."""
        is_unbounded = self.lower_limit is None and self.upper_limit is None
        entry = {
            "min": self.canonicalize_value(self.low),
            "max": self.canonicalize_value(self.high),
            "scale": self.scale,
            "type": "int" if self.is_integer else "float",
            "step": self.step,
            "points": self.grid_point_count,
            "zero": self.zero_probability or None,
            "limits": None if is_unbounded else [self.lower_limit, self.upper_limit],
            "start": self.initial_value,
            "when": self.conditions or None,
        }
        return {key: value for key, value in entry.items() if value is not None}


@dataclass(frozen=True)
class CategoricalParameter:
    """Represent a parameter that takes one of `values`. With a single value, it is a fixed parameter.

    `initial_value` and `conditions` have the same meaning as in `NumericParameter`.
    """

    name: str
    values: list[Any]
    initial_value: Any = None
    conditions: Conditions = field(default_factory=dict)

    @property
    def value_count(self) -> float:
        return len(self.values)

    @cached_property
    def is_ordinal(self) -> bool:
        """Return whether all values are numbers, so that adjacent coordinates map to similar values."""
        return all(map(is_number, self.values))

    @cached_property
    def axis_values(self) -> list[Any]:
        """Return the values in the order of their coordinates."""
        return sorted(self.values) if self.is_ordinal else self.values

    def _decode_indexes(self, coordinates: np.ndarray) -> np.ndarray:
        return np.clip(coordinates * len(self.values), 0, len(self.values) - 1).astype(int)

    def decode_values(self, coordinates: np.ndarray) -> list[Any]:
        return [self.axis_values[index] for index in self._decode_indexes(coordinates).tolist()]

    def encode_values(self, values: Any) -> np.ndarray:
        """Return the coordinate of each of `values`, as an array of shape (n,). An unknown value maps to NaN."""
        indexes = [
            next((index for index, choice in enumerate(self.axis_values) if is_same_value(choice, value)), math.nan)
            for value in values
        ]
        return (np.array(indexes, float) + 0.5) / len(self.values)

    def quantize_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        return (self._decode_indexes(coordinates) + 0.5) / len(self.values)

    def contains_value(self, value: Any) -> bool:
        return any(is_same_value(choice, value) for choice in self.values)

    def list_values(self, grid: bool) -> list[Any]:
        return self.values

    def to_config_entry(self) -> Any:
        options = {"when": self.conditions} if self.conditions else {}
        if len(self.values) == 1:
            value = self.values[0]
            return {"value": value, **options} if options or isinstance(value, list | tuple | dict) else value
        if self.initial_value is not None:
            options["start"] = self.initial_value
        return {"values": self.values, **options} if options else self.values


Parameter = NumericParameter | CategoricalParameter
