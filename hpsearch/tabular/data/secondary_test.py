"""Move a few rows of a split into a secondary test set, which scores a second plausible use of the model.

The rows join TEST_FOLD, so the second score needs no additional training. Each function returns its `split` unchanged
if too few rows are eligible.
"""

import numpy as np

from hpsearch.tabular.data.splitting import TEST_FOLD, TRAIN_FOLD, TableSplit, get_training_mask
from hpsearch.tabular.data.subject_dependence import SubjectDependence

SECONDARY_TEST_FRACTION = 0.03
MIN_SECONDARY_ROW_COUNT = 30
MAX_SECONDARY_ROW_COUNT = 2000
MIN_SECONDARY_GROUP_COUNT = 3
MAX_SECONDARY_TEST_FRACTION = 0.1
MIN_CLASS_SIZE = 20  # the rows of a smaller class are too valuable to move


def hold_out_earlier_rows(split: TableSplit, labels: np.ndarray, seed: int) -> TableSplit:
    """Return the temporal `split` with a secondary test set of random rows from the period that all folds train on."""
    description = f"random rows from the training period of '{split.ordered_by}'"
    return _hold_out_groups(split, split.groups, split.fold_assignment == TRAIN_FOLD, labels, seed, description)


def hold_out_known_subject_rows(
    split: TableSplit, subject: SubjectDependence, copy_groups: np.ndarray, labels: np.ndarray, seed: int
) -> TableSplit:
    """Return the grouped `split` with a secondary test set of random rows of subjects that remain in training.

    The rows of each of `copy_groups` move together.
    """
    is_eligible = get_training_mask(split.fold_assignment)
    is_eligible[np.unique(subject.subjects, return_index=True)[1]] = False
    return _hold_out_groups(
        split, copy_groups, is_eligible, labels, seed, f"rows with known values of '{subject.name}'"
    )


def hold_out_subjects(split: TableSplit, subject: SubjectDependence, labels: np.ndarray, seed: int) -> TableSplit:
    """Return the random `split` with a secondary test set of all rows of a few random subjects."""
    description = f"rows with new values of '{subject.name}'"
    return _hold_out_groups(split, subject.subjects, np.ones(len(labels), bool), labels, seed, description)


def _hold_out_groups(
    split: TableSplit, groups: np.ndarray, is_eligible: np.ndarray, labels: np.ndarray, seed: int, description: str
) -> TableSplit:
    """Return `split` with random `groups`, all of whose rows are eligible, as the secondary test set."""
    if labels.dtype.kind != "f":
        is_eligible = is_eligible & (np.bincount(labels)[labels] >= MIN_CLASS_SIZE)
    max_row_count = MAX_SECONDARY_TEST_FRACTION * len(labels)
    group_sizes = np.bincount(groups)
    is_candidate = (np.bincount(groups, is_eligible) == group_sizes) & (group_sizes > 0)
    is_candidate &= group_sizes <= max_row_count / MIN_SECONDARY_GROUP_COUNT
    candidates = np.random.default_rng(seed).permutation(np.flatnonzero(is_candidate))
    expected_count = np.clip(SECONDARY_TEST_FRACTION * len(labels), MIN_SECONDARY_ROW_COUNT, MAX_SECONDARY_ROW_COUNT)
    group_count = max(
        MIN_SECONDARY_GROUP_COUNT, np.searchsorted(np.cumsum(group_sizes[candidates]), expected_count) + 1
    )
    rows = np.flatnonzero(np.isin(groups, candidates[:group_count]))
    if len(candidates) < group_count or len(rows) > max_row_count or not np.ptp(labels[rows]):
        return split
    fold_assignment = split.fold_assignment.copy()
    fold_assignment[rows] = TEST_FOLD
    if len(np.union1d(fold_assignment, split.fold_assignment)) > len(np.unique(fold_assignment)):  # a fold is empty
        return split
    return split._replace(fold_assignment=fold_assignment, secondary_test_rows=rows, secondary_test=description)
