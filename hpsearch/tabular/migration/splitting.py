"""Reproduce the split of formats 1 and 2 from the decisions that the manifest recorded.

Format 1 is the special case with no `grouped_by`, `by_rows` or `rebalanced`, and no ensemble.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hpsearch.tabular.data.grouping import group_by_value, group_duplicate_rows, merge_groups, ungroup_small_classes
from hpsearch.tabular.data.request import DatasetRequest, is_table
from hpsearch.tabular.data.splitting import (
    TRAIN_FOLD,
    compute_fold_fractions,
    compute_quantile_strata,
    split_balanced,
    split_by_time,
    split_stratified,
)
from hpsearch.tabular.io.table import Table, require_column

FOLD_COUNT = 5
VALIDATION_FRACTION = 0.15
ENSEMBLE_VALIDATION_FRACTION = 0.1
MAX_ENSEMBLE_VALIDATION_ROWS = 25_000
MAX_MERGED_GROUP_FRACTION = 0.1
TARGET_ENCODING_BLOCK_COUNT = 10


class RecoveredSplit(NamedTuple):
    """A recovered split holds the fold, group and target encoding block of each labeled row of the training table."""

    fold_assignment: np.ndarray
    groups: np.ndarray
    target_encoding_blocks: np.ndarray


def recover_split(
    request: DatasetRequest,
    table: Table,
    feature_names: list[str],
    labels: np.ndarray,
    decisions: Mapping[str, Any],
    is_cross_validated: bool,
) -> RecoveredSplit:
    """Return the split that a run of format 1 or 2 computed for `table`.

    Args:
        request: The split settings and the seed.
        table: The labeled rows of the training table.
        feature_names: The names of the columns that are compared to detect duplicate rows.
        labels: The class indexes or target values, of shape (row_count,).
        decisions: The entry `objective.split` of the manifest.
        is_cross_validated: Whether the run has more than one fold.
    """
    validation_fraction, test_fraction = _get_fractions(request, len(table))
    if request.order_by:
        times = table.columns[require_column(request.order_by, table.columns, "The table")].values
        fold_assignment = split_by_time(times, validation_fraction, test_fraction)
        blocks = _assign_temporal_blocks(times, fold_assignment == TRAIN_FOLD)
        return RecoveredSplit(fold_assignment, np.arange(len(table)), blocks)
    groups = _recover_groups(request, table, feature_names, decisions)
    fold_count = request.fold_count or (FOLD_COUNT if is_cross_validated else 1)
    strata = labels if decisions["classes"] else compute_quantile_strata(labels)
    has_explicit_groups = bool(request.group_column or decisions.get("grouped_by"))
    if decisions["rebalanced"]:
        fractions = compute_fold_fractions(validation_fraction, test_fraction, fold_count)
        split_groups = groups if has_explicit_groups else ungroup_small_classes(groups, strata, len(fractions))
        fold_assignment = split_balanced(strata, split_groups, fractions, request.seed)
    else:
        options = (validation_fraction, test_fraction, fold_count, request.seed)
        fold_assignment = split_stratified(strata, groups, *options)
        subset_count = fold_count + (fold_count == 1) + bool(test_fraction)
        if has_explicit_groups and len(np.unique(fold_assignment)) < subset_count:
            fold_assignment = split_stratified(np.zeros_like(strata), groups, *options)
    is_validated = fold_assignment >= 0
    fold_assignment[is_validated] = np.unique(fold_assignment[is_validated], return_inverse=True)[1]
    blocks = np.random.default_rng(request.seed).integers(
        TARGET_ENCODING_BLOCK_COUNT, size=groups.max() + 1, dtype=np.int8
    )
    return RecoveredSplit(fold_assignment, groups, blocks[groups])


def _get_fractions(request: DatasetRequest, row_count: int) -> tuple[float, float]:
    """Return the fractions of the training table that `request` holds out for validation and for testing."""
    test_fraction = 0.0 if is_table(request.test) else request.test
    if request.validation is not None:
        return 0.0 if is_table(request.validation) else request.validation, test_fraction
    if request.uses_ensemble and not request.order_by:
        return min(ENSEMBLE_VALIDATION_FRACTION, MAX_ENSEMBLE_VALIDATION_ROWS / row_count), test_fraction
    return VALIDATION_FRACTION, test_fraction


def _recover_groups(
    request: DatasetRequest, table: Table, feature_names: list[str], decisions: Mapping[str, Any]
) -> np.ndarray:
    if request.group_column:
        return group_by_value(table.columns[require_column(request.group_column, table.columns, "The table")])
    if decisions.get("by_rows"):
        groups = np.arange(len(table))
    else:
        groups = group_duplicate_rows((table.columns[name].values for name in feature_names), len(table))
    if not decisions.get("grouped_by"):
        return groups
    identifier_groups = group_by_value(table.columns[decisions["grouped_by"]])
    merged_groups = merge_groups(groups, identifier_groups)
    return (
        merged_groups
        if np.bincount(merged_groups).max() <= MAX_MERGED_GROUP_FRACTION * len(table)
        else identifier_groups
    )


def _assign_temporal_blocks(times: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    times = np.nan_to_num(times.astype(float), nan=-np.inf)
    edges = np.quantile(
        times[is_training], np.arange(1, TARGET_ENCODING_BLOCK_COUNT) / TARGET_ENCODING_BLOCK_COUNT, method="lower"
    )
    return np.searchsorted(edges, times).astype(np.int8)
