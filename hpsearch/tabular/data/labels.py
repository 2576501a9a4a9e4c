"""Derive the classes, the positive class and the label array from a target column."""

import numpy as np

from hpsearch.core.errors import UserError, format_list
from hpsearch.core.files import NUMBER_LITERAL_PATTERN
from hpsearch.tabular.io.table import Column, normalize_category

# YAML parses yes and on as true, and no and off as false.
BOOLEAN_SYNONYMS = {"true": ("yes", "1", "on"), "false": ("no", "0", "off")}


def get_class_names(target_column: Column) -> list[str]:
    """Return the sorted classes that occur in `target_column`, or an empty list if it is numeric."""
    if target_column.type.kind == "numeric":
        return []
    class_names = [target_column.categories[code] for code in np.flatnonzero(np.bincount(target_column.values))]
    are_numeric = all(map(NUMBER_LITERAL_PATTERN.fullmatch, class_names))
    return sorted(class_names, key=float if are_numeric else normalize_category)


def find_new_classes(target_column: Column, class_names: list[str]) -> list[str]:
    """Return the sorted classes of `target_column` that are not in `class_names` in any spelling."""
    class_keys = set(map(normalize_category, class_names))
    return [name for name in get_class_names(target_column) if normalize_category(name) not in class_keys]


def encode_labels(target_column: Column, class_names: list[str]) -> np.ndarray:
    """Return each label of `target_column` as an int32 index into `class_names`, or as float64 for regression."""
    if not class_names:
        return np.array(target_column.values, float)
    index_by_key = {normalize_category(name): index for index, name in enumerate(class_names)}
    index_by_code = [index_by_key.get(normalize_category(category), 0) for category in target_column.categories]
    return np.array(index_by_code, np.int32)[target_column.values]


def get_positive_index(positive_class: str | None, class_names: list[str], labels: np.ndarray) -> int | None:
    """Return the index of `positive_class` in `class_names`, or None unless there are exactly two classes.

    The default is the minority class of `labels`. On a tie it is the second class, such as 1, true or yes.

    Raises:
        UserError: `positive_class` is not one of `class_names`.
    """
    if len(class_names) != 2:
        return None
    if positive_class is None:
        return int(2 * labels.sum() <= len(labels))
    positive_key = normalize_category(positive_class.strip())
    class_keys = list(map(normalize_category, class_names))
    for key in (positive_key, *BOOLEAN_SYNONYMS.get(positive_key, ())):
        if key in class_keys:
            return class_keys.index(key)
    raise UserError(f"trainer.positive must be one of the classes {format_list(class_names)}, got '{positive_class}'.")
