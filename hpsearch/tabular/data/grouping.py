"""Find the groups of rows that are not independent, and must therefore be in the same fold.

A `groups` array has one group index per row, and its groups are numbered from 0 in order of first occurrence.

`migration.splitting` calls some of these functions to reproduce the splits of formats 1 and 2, so their results must
not change. Implement a new grouping rule as a new function.
"""

from collections.abc import Iterable

import numpy as np

from hpsearch.tabular.io.table import MISSING_CODE, Column

# Duplicate rows are independent observations only if the mean row count per distinct row reaches the first threshold,
# and the fraction of the distinct rows that occur with several labels exceeds the second threshold.
MIN_ROWS_PER_DISTINCT_ROW = 3
MIXED_LABEL_FRACTION_THRESHOLD = 0.1
# If duplicates connect identifiers into a group with more than this fraction of the rows, only the identifier is used.
MAX_MERGED_GROUP_FRACTION = 0.1


def group_duplicate_rows(columns: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Return a group index per row, shared by the rows that are equal in all `columns`, each of shape (row_count,)."""
    hashes = np.zeros(row_count, np.uint64)
    for values in columns:
        hashes ^= (values + 0).view(f"u{values.itemsize}")  # + 0 converts −0.0 to 0.0
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    groups = _factorize_keys(hashes)
    # A few binary columns produce duplicates by chance. If grouped, all test rows would be unseen combinations.
    return np.arange(row_count) if groups.max() < min(50, row_count / 5) else groups


def _factorize_keys(keys: np.ndarray) -> np.ndarray:
    """Return the index of each of `keys` among the distinct keys, in order of first occurrence."""
    if np.diff(np.sort(keys)).all():  # usually all keys are distinct, which a sort detects much faster than np.unique
        return np.arange(len(keys))
    _, first_indexes, groups = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indexes))[groups]


def group_by_value(column: Column) -> np.ndarray:
    """Return a group index per row, shared by the rows that are equal in `column`. Missing values are not grouped."""
    is_missing = column.values == MISSING_CODE if column.values.dtype.kind == "i" else np.isnan(column.values)
    codes = np.unique(np.where(is_missing, 0, column.values), return_inverse=True)[1]
    return _factorize_keys(np.where(is_missing, -1 - np.arange(len(codes)), codes))


def merge_groups(groups: np.ndarray, other_groups: np.ndarray) -> np.ndarray:
    """Return the finest partition of the rows that splits no group of `groups` or of `other_groups`."""
    from scipy.sparse import coo_array, csgraph

    group_count = int(groups.max()) + 1
    node_count = group_count + other_groups.max() + 1
    edges = coo_array((np.ones(len(groups), bool), (groups, group_count + other_groups)), shape=(node_count,) * 2)
    return _factorize_keys(csgraph.connected_components(edges, directed=False)[1][groups])


def ungroup_small_classes(groups: np.ndarray, labels: np.ndarray, min_group_count: int) -> np.ndarray:
    """Return `groups` with one group per row for each class that has fewer than `min_group_count` groups.

    The duplicates in such a class are assumed to be independent observations.
    """
    class_count = labels.max() + 1
    group_counts = np.bincount(np.unique(groups * class_count + labels) % class_count)
    return _factorize_keys(np.where(group_counts[labels] < min_group_count, -1 - np.arange(len(groups)), groups))


def merge_identifier_groups(groups: np.ndarray, identifiers: dict[str, Column]) -> tuple[np.ndarray, str | None]:
    """Merge `groups` with the groups of the column in `identifiers` that has the most duplicates.

    Returns:
        The merged groups and the name of that column, or `groups` and None if no identifier changes the grouping.
    """
    groups_by_name = {name: group_by_value(column) for name, column in identifiers.items() if _has_duplicates(column)}
    if not groups_by_name:
        return groups, None
    name = min(groups_by_name, key=lambda name: groups_by_name[name].max())
    merged_groups = merge_groups(groups, groups_by_name[name])
    if merged_groups.max() == groups.max():  # the identifier repeats only in duplicate rows, which are already grouped
        return groups, None
    is_within_limit = np.bincount(merged_groups).max() <= MAX_MERGED_GROUP_FRACTION * len(groups)
    return merged_groups if is_within_limit else groups_by_name[name], name


def _has_duplicates(column: Column) -> bool:
    is_categorical = column.values.dtype.kind == "i"
    values = np.sort(column.values[column.values != MISSING_CODE] if is_categorical else column.values)
    return bool(np.any(values[1:] == values[:-1]))


def are_duplicates_independent(groups: np.ndarray, features: dict[str, Column], labels: np.ndarray) -> bool:
    """Return whether the rows in `groups`, which have equal `features`, are independent observations and not copies.

    Copies have equal `labels`. Categories and counts coincide by chance, and their labels then differ. Grouping such
    rows would test the model only on unseen feature values.
    """
    group_count, columns = int(groups.max()) + 1, list(features.values())
    if len(groups) < MIN_ROWS_PER_DISTINCT_ROW * group_count:
        return False
    if any(np.any(column.values % 1 > 0) for column in columns):
        return False
    label_by_group = np.zeros(group_count, labels.dtype)
    label_by_group[groups] = labels
    mixed_group_count = len(np.unique(groups[labels != label_by_group[groups]]))
    has_single_categorical_feature = [column.type.kind for column in columns] == ["categorical"]
    return mixed_group_count > MIXED_LABEL_FRACTION_THRESHOLD * group_count or has_single_categorical_feature
