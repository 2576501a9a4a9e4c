"""Encode a list of arbitrary objects as the values of a categorical parameter."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any


def is_ordinal(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def encode_categories(values: Iterable[Any]) -> list[Any]:
    """Return one code per element of `values`: its rank if all elements are numbers, or else the label "#INDEX"."""
    values = list(values)
    indexes = range(len(values))
    if all(map(is_ordinal, values)):
        sorted_indexes = sorted(indexes, key=values.__getitem__)
        return sorted(indexes, key=sorted_indexes.__getitem__)
    return [f"#{index}" for index in indexes]
