"""Detect target leakage: single columns that almost determine the label.

When the rows are sorted by a column, the labels of adjacent rows differ only by the noise that the column does not
explain. Half their mean squared difference estimates that noise without fitting a model, so the column explains the
fraction 1 − noise / variance.
"""

from collections.abc import Collection

import numpy as np

from hpsearch.objectives.supervised import TargetLeak
from hpsearch.tabular.data.outliers import winsorize_labels
from hpsearch.tabular.io.table import MISSING_CODE, Column

MIN_SAMPLE_ROW_COUNT = 300
MAX_SAMPLE_ROW_COUNT = 10_000
MAX_SAMPLE_CELL_COUNT = 2_000_000
# With fewer adjacent pairs, or fewer rows outside the most frequent label, a high score could be due to chance.
MIN_PAIR_COUNT = 30
MIN_MINORITY_ROW_COUNT = 8
MAX_DISCRETE_VALUE_COUNT = 20
# A legitimate continuous feature can explain much of the variance. A flag, code or missing value that does so was
# usually recorded after the label, so the threshold for discrete columns is lower.
CONTINUOUS_LEAK_THRESHOLD = 0.95
DISCRETE_LEAK_THRESHOLD = 0.75


def find_leaks(
    columns: dict[str, Column],
    labels: np.ndarray,
    groups: np.ndarray,
    row_indexes: np.ndarray,
    time_names: Collection[str],
) -> list[TargetLeak]:
    """Return the `columns` that almost determine `labels`, in descending order of explained variance.

    Args:
        columns: The feature columns, by name.
        labels: Integer class indexes, or the floats of a continuous target, of shape (row_count,).
        groups: The group index of each row, of shape (row_count,).
        row_indexes: The indexes of the rows to sample from.
        time_names: The columns that hold a time. Labels may vary smoothly with it, so only its absence can leak.
    """
    rng = np.random.default_rng(0)
    sample_size = int(np.clip(MAX_SAMPLE_CELL_COUNT // (len(columns) or 1), MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_ROW_COUNT))
    row_indexes = _sample_rows(row_indexes, labels, sample_size, rng)
    labels, groups = labels[row_indexes], groups[row_indexes]
    is_regression = labels.dtype.kind == "f"
    label_counts = np.unique(labels, return_counts=True)[1]
    if len(row_indexes) - label_counts.max() < MIN_MINORITY_ROW_COUNT:
        return []
    labels = winsorize_labels(labels) if is_regression else labels
    variance = labels.var() if is_regression else (1 - np.sum((label_counts / len(row_indexes)) ** 2)) / 2

    leaks = []
    for name, column in columns.items():
        values, is_categorical = column.values[row_indexes], column.type.kind == "categorical"
        is_missing = values == MISSING_CODE if is_categorical else np.isnan(values)
        # Codes are shuffled because they are in order of first occurrence, which is label order in a sorted file.
        sort_keys = rng.permutation(len(column.categories) + 1)[values] if is_categorical else values
        missing_score = _estimate_explained_variance(is_missing, labels, groups, variance) if is_missing.any() else 0
        value_score = 0 if name in time_names else _estimate_explained_variance(sort_keys, labels, groups, variance)
        score = max(missing_score, value_score)
        if score < DISCRETE_LEAK_THRESHOLD:
            continue
        is_discrete = not is_regression and (is_categorical or len(np.unique(values)) <= MAX_DISCRETE_VALUE_COUNT)
        value_threshold = DISCRETE_LEAK_THRESHOLD if is_discrete else CONTINUOUS_LEAK_THRESHOLD
        if missing_score >= DISCRETE_LEAK_THRESHOLD or value_score >= value_threshold:
            leaks_by_missingness = missing_score >= max(DISCRETE_LEAK_THRESHOLD, value_score - 0.1)
            leaks.append(TargetLeak(column=name, explained=score, by_being_missing=leaks_by_missingness))
    return sorted(leaks, key=lambda leak: -leak["explained"])


def _estimate_explained_variance(
    sort_keys: np.ndarray, labels: np.ndarray, groups: np.ndarray, variance: float
) -> float:
    """Return the fraction of the `variance` of `labels` that `sort_keys` explain, or 0 if there are too few pairs."""
    order = np.argsort(sort_keys, kind="stable")
    is_independent_pair = np.diff(groups[order]) != 0  # rows of one group have similar labels regardless of the keys
    differences = np.diff(labels[order])[is_independent_pair]
    if len(differences) < MIN_PAIR_COUNT:
        return 0
    return float(1 - np.mean(differences**2 if labels.dtype.kind == "f" else differences != 0) / 2 / variance)


def _sample_rows(row_indexes: np.ndarray, labels: np.ndarray, sample_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return about `sample_size` of `row_indexes` in random order. Rare classes in `labels` are oversampled."""
    row_indexes = rng.permutation(row_indexes)
    if len(row_indexes) <= sample_size or labels.dtype.kind == "f":
        return row_indexes[:sample_size]
    class_sizes = np.bincount(labels[row_indexes])
    probabilities = np.maximum(
        sample_size / len(row_indexes), sample_size / 100 / len(class_sizes) / np.maximum(class_sizes, 1)
    )
    return row_indexes[rng.random(len(row_indexes)) < probabilities[labels[row_indexes]]]
