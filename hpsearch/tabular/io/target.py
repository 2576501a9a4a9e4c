"""Infer whether a target column is categorical or continuous, and validate its labels."""

import re

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.files import NUMBER_LITERAL_PATTERN

MAX_CLASS_COUNT = 1000
LOW_CARDINALITY_THRESHOLD = 20  # this many distinct values can be classes, however few the rows are
MAX_LABEL_MAGNITUDE = 1e30  # prediction errors must fit in float32


def is_continuous_target(values: np.ndarray) -> bool:
    """Return whether the numeric labels `values` can only be a regression target.

    That is so if they have too many distinct values for classes, or many values with fractions. `task_inference`
    decides the other cases.
    """
    values = values[np.isfinite(values)]
    distinct_values = np.unique(values)
    distinct_count = len(distinct_values)
    has_fractions = bool(np.any(distinct_values % 1))
    if distinct_count <= LOW_CARDINALITY_THRESHOLD:
        return has_fractions and distinct_count > max(2, len(values) / 2)
    return has_fractions or distinct_count > min(MAX_CLASS_COUNT, len(values) / 3)


def check_classification_target(name: str, class_names: list[str], row_count: int, is_declared: bool) -> None:
    """Raise UserError if the target `name` has too few or too many `class_names`.

    Unless the config declares the target's type (`is_declared`), a target that resembles an identifier is rejected.
    """
    class_count = len(class_names)
    if class_count < 2:
        content = f"only the class '{class_names[0]}'" if class_names else "no labels"
        raise UserError(f"The target '{name}' has {content}, but classification requires at least 2 classes.")
    is_mostly_numeric = _count_numeric_labels(class_names) > class_count / 2
    remedy = " If it is continuous, add --task regression." if is_mostly_numeric else ""
    if class_count > max(LOW_CARDINALITY_THRESHOLD, row_count / 3) and not is_declared:
        raise UserError(
            f"The target '{name}' has {class_count:,} distinct values in {row_count:,} rows, not all of them numeric, "
            f"so it looks like an identifier. If they are classes, add --task classification.{remedy}"
        )
    if class_count > MAX_CLASS_COUNT:
        raise UserError(
            f"The target '{name}' has {class_count:,} classes, but the limit is {MAX_CLASS_COUNT:,}.{remedy}"
        )


def check_regression_target(name: str, values: np.ndarray) -> None:
    """Raise UserError if the `values` of the target `name` are empty, constant or too large."""
    if not len(values):
        raise UserError(
            f"The target '{name}' has no numeric values, but regression needs numbers. Try --task classification."
        )
    if values.min() == values.max():
        raise UserError(f"The target '{name}' is always {values[0]:g}, but regression requires 2 distinct values.")
    if (magnitude := np.abs(values).max()) > MAX_LABEL_MAGNITUDE:
        raise UserError(
            f"The target '{name}' must be at most {MAX_LABEL_MAGNITUDE:g} in absolute value, got {magnitude:g}."
        )


def are_labels_numeric(class_names: list[str]) -> bool:
    """Return whether at least three of `class_names`, and all but two, are numbers."""
    return _count_numeric_labels(class_names) >= max(3, len(class_names) - 2)


def _count_numeric_labels(class_names: list[str]) -> int:
    return sum(bool(NUMBER_LITERAL_PATTERN.fullmatch(label.replace(",", "."))) for label in class_names)


def infer_label_type(class_names: list[str]) -> str:
    """Return the type that pandas would parse `class_names` as, or "text" if that would alter a label such as 007."""
    if not class_names:
        return "float"
    if all(label.lower() in ("true", "false") for label in class_names):
        return "bool"
    if all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})", label) for label in class_names):
        return "int"
    if all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?", label) for label in class_names):
        return "float"
    return "text"


def cast_class_names(class_names: list[str], label_type: str) -> np.ndarray:
    """Return `class_names` as an array of `label_type`, which is "text", "int", "float" or "bool"."""
    if label_type == "bool":
        return np.array([label.lower() == "true" for label in class_names])
    return np.array(class_names).astype({"int": np.int64, "float": float}.get(label_type, str))
