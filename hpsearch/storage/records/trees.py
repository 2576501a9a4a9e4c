"""Define the record of boosted trees in a model file.

The trees are stored as the arrays that `get_forest_array_name` names. Each array concatenates, over all trees, the
line of the same name in LightGBM's text format.
"""

from msgspec import Struct


class TreesRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    objective: str
    center: float
    scale: float
    min_value: float | None
    output_count: int
    pairs: list[tuple[int, int]]  # the numeric features whose difference, ratio and product are inputs


def get_forest_array_name(predictor_index: int, field_name: str) -> str:
    return f"{predictor_index}.{field_name}"
