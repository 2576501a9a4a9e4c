"""Split the rows of a table into training, validation and test rows, according to its size and its settings.

A fold assignment is an int8 array with one element per row: TRAIN_FOLD for a row that is only trained on, TEST_FOLD, or
the index of the fold that validates on the row.

`migration.splitting` calls the `split_*` strategies and their helpers to reproduce the splits of formats 1 and 2, so
their results must not change. Implement a new splitting rule as a new function, and select it in `split_selection`.
"""

from typing import NamedTuple

import numpy as np

from hpsearch.core.errors import UserError, format_list
from hpsearch.objectives.supervised import DataSummary
from hpsearch.tabular.data.grouping import ungroup_small_classes
from hpsearch.tabular.data.request import DatasetRequest, is_table
from hpsearch.tabular.data.target_encoding import TARGET_ENCODING_BLOCK_COUNT

TRAIN_FOLD = -1
TEST_FOLD = -2

DEFAULT_FOLD_COUNT = 5
DEFAULT_VALIDATION_FRACTION = 0.15
# Smaller tables are cross-validated, because on 15% of their rows a search would mostly select by noise.
CROSS_VALIDATION_ROW_LIMIT = 5000
# The limit for an ensemble is higher. Above this row count, five models per trial would leave time for too few trials.
ENSEMBLE_CROSS_VALIDATION_ROW_LIMIT = 60_000
# The validation rows of an ensemble are never trained on, so these constants keep their number small.
ENSEMBLE_VALIDATION_FRACTION = 0.1
MAX_ENSEMBLE_VALIDATION_ROWS = 25_000
# An ensemble's temporal split has this many expanding-window folds, each with this fraction of the non-test rows.
TEMPORAL_FOLD_COUNT = 3
TEMPORAL_FOLD_FRACTION = 0.1 / 0.85
# The test rows of a temporal split are grouped into consecutive periods, since adjacent rows are not independent.
MIN_TEST_PERIOD_COUNT = 12
MAX_TEST_PERIOD_ROW_COUNT = 200

MAX_STRATUM_COUNT = 10  # the maximum number of quantile bins of a continuous target
MIN_STRATUM_ROW_COUNT = 50
CLASS_BALANCE_TOLERANCE = 0.2  # the maximum relative deviation of a class from its expected row count in a fold
MAX_GREEDY_GROUP_COUNT = 2000  # groups beyond the largest 2000 are too small to affect the class balance
MIN_CHECKED_TEST_ROW_COUNT = 5  # a smaller test set may have one class by chance, and is evidently unreliable


class TableSplit(NamedTuple):
    """A split assigns each row of the training table to a fold. Its first three arrays have one element per row."""

    fold_assignment: np.ndarray
    groups: np.ndarray
    target_encoding_blocks: np.ndarray
    grouped_by: str | None = None  # the inferred column whose duplicate values group the rows
    is_rebalanced: bool = False  # whether `split_balanced` replaced an imbalanced stratified split
    separates_duplicates: bool = False  # whether rows with equal features are treated as independent
    ordered_by: str | None = None  # the timestamp of a temporal split
    reason: str | None = None  # the evidence for an inferred temporal or grouped split
    secondary_test_rows: np.ndarray = np.zeros(0, np.int64)  # the indexes of the test rows that are scored separately
    secondary_test: str | None = None  # describes these rows


class _SplitSizes(NamedTuple):
    validation_fraction: float  # unused if `fold_count` is above 1
    test_fraction: float
    fold_count: int


def get_training_mask(fold_assignment: np.ndarray) -> np.ndarray:
    """Return whether each row of `fold_assignment` is used for training in at least one fold."""
    return fold_assignment != TEST_FOLD if fold_assignment.max() > 0 else fold_assignment == TRAIN_FOLD


def get_fold_training_mask(fold_assignment: np.ndarray, fold: int, is_time_ordered: bool) -> np.ndarray:
    """Return whether `fold` trains on each row of `fold_assignment`. If `is_time_ordered`, it excludes later folds."""
    is_other_fold = fold_assignment < fold if is_time_ordered else fold_assignment != fold
    return is_other_fold & (fold_assignment != TEST_FOLD)


def split_grouped_rows(
    request: DatasetRequest, groups: np.ndarray, labels: np.ndarray, has_group_column: bool, source_name: str
) -> TableSplit:
    """Return a split that is stratified by `labels` and keeps each of `groups` in one fold.

    Args:
        request: The split settings and the seed.
        groups: The group index of each row, of shape (row_count,).
        labels: Integer class indexes, or the floats of a continuous target, of shape (row_count,).
        has_group_column: Whether a column defines `groups`. Otherwise they are duplicate rows.
        source_name: The name of the table, for error messages.

    Raises:
        UserError: There are too few rows or groups.
    """
    sizes = _get_split_sizes(request, len(labels), is_time_ordered=False)
    strata = compute_quantile_strata(labels) if labels.dtype.kind == "f" else labels
    fold_assignment, is_rebalanced = _assign_groups_to_folds(strata, groups, sizes, has_group_column, request.seed)
    _renumber_folds(fold_assignment)
    _check_fold_sizes(fold_assignment, request, has_group_column, False, source_name)
    rng = np.random.default_rng(request.seed)
    block_by_group = rng.integers(TARGET_ENCODING_BLOCK_COUNT, size=groups.max() + 1, dtype=np.int8)
    return TableSplit(fold_assignment, groups, block_by_group[groups], is_rebalanced=is_rebalanced)


def _get_split_sizes(request: DatasetRequest, row_count: int, is_time_ordered: bool) -> _SplitSizes:
    """Return the validation fraction, test fraction and fold count of `request`, with defaults for `row_count` rows.

    A fraction is 0 if `request` specifies a separate table for that subset.
    """
    may_cross_validate = request.validation is None and not is_time_ordered
    is_bagged = request.uses_ensemble and may_cross_validate
    if request.validation is not None:
        validation_fraction = 0.0 if is_table(request.validation) else float(str(request.validation))
    elif is_bagged:
        validation_fraction = min(ENSEMBLE_VALIDATION_FRACTION, MAX_ENSEMBLE_VALIDATION_ROWS / row_count)
    else:
        validation_fraction = DEFAULT_VALIDATION_FRACTION
    row_limit = ENSEMBLE_CROSS_VALIDATION_ROW_LIMIT if is_bagged else CROSS_VALIDATION_ROW_LIMIT
    fold_count = request.fold_count or (DEFAULT_FOLD_COUNT if may_cross_validate and row_count < row_limit else 1)
    return _SplitSizes(validation_fraction, 0.0 if is_table(request.test) else request.test, fold_count)


def split_ordered_rows(request: DatasetRequest, times: np.ndarray, groups: np.ndarray, source_name: str) -> TableSplit:
    """Return a split that holds out the rows with the latest `times`.

    The target encoding blocks are consecutive periods. So are the groups of the test rows, which replace `groups`.

    Raises:
        UserError: There are too few rows or distinct times.
    """
    validation_fraction, test_fraction, _ = _get_split_sizes(request, len(times), is_time_ordered=True)
    fold_assignment = split_by_time(times, validation_fraction, test_fraction)
    if request.uses_ensemble and request.validation is None and len(times) < ENSEMBLE_CROSS_VALIDATION_ROW_LIMIT:
        expanding_assignment = _split_expanding_windows(times, test_fraction)
        if np.sum(expanding_assignment == TRAIN_FOLD) >= np.sum(expanding_assignment >= 0) > 0:
            fold_assignment = expanding_assignment
    _check_fold_sizes(fold_assignment, request, bool(request.group_column), True, source_name)
    times = np.nan_to_num(times.astype(float), nan=-np.inf)
    blocks = _assign_periods(times, get_training_mask(fold_assignment), TARGET_ENCODING_BLOCK_COUNT)
    if (is_test := fold_assignment == TEST_FOLD).any():
        period_count = max(MIN_TEST_PERIOD_COUNT, int(is_test.sum()) // MAX_TEST_PERIOD_ROW_COUNT)
        keys = np.where(is_test, len(times) + _assign_periods(times, is_test, period_count), groups)
        groups = np.unique(keys, return_inverse=True)[1]
    return TableSplit(fold_assignment, groups, blocks.astype(np.int8))


def _split_expanding_windows(times: np.ndarray, test_fraction: float) -> np.ndarray:
    """Return a fold assignment with up to TEMPORAL_FOLD_COUNT consecutive folds before the latest `test_fraction`."""
    fold_assignment = split_by_time(times, 0, test_fraction)
    for fold in range(TEMPORAL_FOLD_COUNT):
        validation_fraction = (TEMPORAL_FOLD_COUNT - fold) * TEMPORAL_FOLD_FRACTION * (1 - test_fraction)
        fold_assignment[split_by_time(times, validation_fraction, test_fraction) == 0] = fold
    _renumber_folds(fold_assignment)
    return fold_assignment


def _assign_periods(times: np.ndarray, mask: np.ndarray, period_count: int) -> np.ndarray:
    """Return the index of each of `times` among `period_count` periods with equally many of the rows in `mask`."""
    sorted_times = np.sort(times[mask])
    return np.searchsorted(sorted_times[np.arange(1, period_count) * (len(sorted_times) - 1) // period_count], times)


def _assign_groups_to_folds(
    strata: np.ndarray, groups: np.ndarray, sizes: _SplitSizes, has_group_column: bool, seed: int
) -> tuple[np.ndarray, bool]:
    """Return a fold assignment stratified by `strata` that splits none of `groups`, and whether it was rebalanced."""
    if not sizes.validation_fraction and not sizes.test_fraction and sizes.fold_count == 1:
        return np.full(len(groups), TRAIN_FOLD, np.int8), False
    fold_assignment = split_stratified(strata, groups, *sizes, seed)
    subset_count = sizes.fold_count + (sizes.fold_count == 1) + bool(sizes.test_fraction)
    if has_group_column and len(np.unique(fold_assignment)) < subset_count:  # there are too few groups to stratify
        fold_assignment = split_stratified(np.zeros_like(strata), groups, *sizes, seed)
    fold_fractions = compute_fold_fractions(*sizes)
    has_multi_row_groups = groups.max() + 1 < len(groups)
    if not (has_multi_row_groups and _is_imbalanced(fold_assignment, strata, fold_fractions)):
        return fold_assignment, False
    if not has_group_column:
        groups = ungroup_small_classes(groups, strata, len(fold_fractions))
    return split_balanced(strata, groups, fold_fractions, seed), True


def _renumber_folds(fold_assignment: np.ndarray) -> None:
    """Make the indexes in `fold_assignment` consecutive, in place. A very small table may leave a fold empty."""
    is_validated = fold_assignment >= 0
    folds = fold_assignment[is_validated]
    fold_assignment[is_validated] = np.searchsorted(np.unique(folds), folds)


def _check_fold_sizes(
    fold_assignment: np.ndarray,
    request: DatasetRequest,
    has_group_column: bool,
    is_time_ordered: bool,
    source_name: str,
) -> None:
    """Raise UserError unless fold 0 of `fold_assignment` has at least two training rows and one validation row."""
    training_count = get_fold_training_mask(fold_assignment, 0, is_time_ordered).sum()
    has_validation_rows = is_table(request.validation) or np.any(fold_assignment >= 0)
    if training_count < 2 or not has_validation_rows:
        unit, remedy = ("groups", "Group by a column with more values") if has_group_column else ("rows", "Add rows")
        unit += f" of '{request.group_column}'" if request.group_column else ""
        raise UserError(
            f"{source_name} has too few {unit} ({len(fold_assignment)} rows) for both training and validation. "
            f"{remedy}, or change 'validation:' and 'test:'."
        )


def compute_quantile_strata(labels: np.ndarray) -> np.ndarray:
    """Return the quantile bin index of each of the continuous `labels`, for use as its stratum."""
    stratum_count = min(MAX_STRATUM_COUNT, len(labels) // MIN_STRATUM_ROW_COUNT)
    edges = np.quantile(labels, np.linspace(0, 1, stratum_count + 1)[1:-1])
    return np.unique(np.searchsorted(edges, labels), return_inverse=True)[1]


def compute_fold_fractions(validation_fraction: float, test_fraction: float, fold_count: int) -> dict[int, float]:
    """Return the expected fraction of the rows for each value of a fold assignment, omitting fractions of 0."""
    if fold_count > 1:
        fractions = dict.fromkeys(range(fold_count), (1 - test_fraction) / fold_count)
    else:
        fractions = {TRAIN_FOLD: 1 - validation_fraction - test_fraction, 0: validation_fraction}
    return {fold: fraction for fold, fraction in (fractions | {TEST_FOLD: test_fraction}).items() if fraction}


def split_by_time(times: np.ndarray, validation_fraction: float, test_fraction: float) -> np.ndarray:
    """Return a fold assignment that tests on the latest `times` and validates on the preceding `times`.

    `test_fraction` and `validation_fraction` are fractions of all rows. Rows with equal times are in the same fold.
    Rows with a missing time are training rows.
    """
    sorted_times = np.sort(np.nan_to_num(times.astype(float), nan=-np.inf))
    fold_assignment = np.full(len(times), TRAIN_FOLD, np.int8)
    for fold, fraction in ((0, validation_fraction + test_fraction), (TEST_FOLD, test_fraction)):
        if held_out_count := round(fraction * len(times)):
            fold_assignment[times >= sorted_times[-held_out_count]] = fold
    return fold_assignment


def split_stratified(
    labels: np.ndarray, groups: np.ndarray, validation_fraction: float, test_fraction: float, fold_count: int, seed: int
) -> np.ndarray:
    """Return a fold assignment that distributes the shuffled `groups` of each class in `labels` over the folds.

    If `fold_count` is above 1, `validation_fraction` is unused.
    """
    group_sizes = np.bincount(groups)
    group_labels = np.zeros(len(group_sizes), int)
    group_labels[groups] = labels
    order = np.random.default_rng(seed).permutation(len(group_sizes))
    order = order[np.argsort(group_labels[order], kind="stable")]
    group_sizes, group_labels = group_sizes[order], group_labels[order]

    class_sizes = np.bincount(group_labels, group_sizes)
    offsets_in_class = np.cumsum(group_sizes) - group_sizes - (np.cumsum(class_sizes) - class_sizes)[group_labels]
    tail_fractions = 1 - (offsets_in_class + group_sizes / 2) / class_sizes[group_labels]
    may_hold_out = offsets_in_class > 0  # the first group of each class is trained on
    group_folds = np.full(len(group_sizes), TRAIN_FOLD, np.int8)
    if fold_count > 1:
        group_folds[:] = np.arange(len(group_sizes)) % fold_count
        group_folds[np.bincount(group_labels)[group_labels] <= 2] = TRAIN_FOLD
    else:
        group_folds[(tail_fractions < test_fraction + validation_fraction) & may_hold_out] = 0
    group_folds[(tail_fractions < test_fraction) & may_hold_out] = TEST_FOLD
    return group_folds[np.argsort(order)][groups]


def _is_imbalanced(fold_assignment: np.ndarray, labels: np.ndarray, fold_fractions: dict[int, float]) -> bool:
    """Return whether a class of `labels` deviates from `fold_fractions` in a fold of `fold_assignment`.

    The tolerance is CLASS_BALANCE_TOLERANCE of the expected row count, and at least 2 rows. Large groups and groups
    with mixed classes can cause such a deviation.
    """
    class_sizes = np.bincount(labels)
    for fold, fraction in fold_fractions.items():
        actual_counts = np.bincount(labels[fold_assignment == fold], minlength=len(class_sizes))
        deviations = np.abs(actual_counts - fraction * class_sizes)
        if np.any(deviations > np.maximum(2, CLASS_BALANCE_TOLERANCE * fraction * class_sizes)):
            return True
    return False


def split_balanced(labels: np.ndarray, groups: np.ndarray, fold_fractions: dict[int, float], seed: int) -> np.ndarray:
    """Return a fold assignment that greedily assigns each of `groups` to the fold with the largest class deficit.

    The groups that hold the largest fraction of a class are assigned first. `fold_fractions` is the result of
    `compute_fold_fractions`.
    """
    from scipy.sparse import csr_array

    row_counts = csr_array((np.ones(len(labels)), (groups, labels)))  # shape (group_count, class_count)
    class_sizes, group_counts = np.maximum(row_counts.sum(axis=0), 1), (row_counts > 0).sum(axis=0)
    # A group is only trained on if it is the only group of its class, or is too large for every held-out fold.
    max_held_out_fraction = max(fraction for fold, fraction in fold_fractions.items() if fold != TRAIN_FOLD)
    size_limits = np.where(
        group_counts > 10, max_held_out_fraction * class_sizes, np.where(group_counts == 1, 0.5, np.inf)
    )
    is_training_only = (row_counts / size_limits).max(axis=1).toarray().ravel() > 1
    folds = np.array(list(fold_fractions), np.int8)
    expected_counts = _compute_expected_counts(fold_fractions, class_sizes, row_counts[~is_training_only].sum(axis=0))

    order = np.random.default_rng(seed).permutation(np.flatnonzero(~is_training_only))
    group_weights = (row_counts / class_sizes).max(axis=1).toarray().ravel()
    greedy_indexes = np.argsort(-group_weights[order], kind="stable")[:MAX_GREEDY_GROUP_COUNT]
    greedy_groups = order[greedy_indexes]
    group_folds, assigned_counts = np.full(len(group_weights), TRAIN_FOLD, np.int8), np.zeros_like(expected_counts)
    for group, counts in zip(greedy_groups, row_counts[greedy_groups].toarray(), strict=True):
        fold_index = (((assigned_counts + counts / 2) / expected_counts) @ (counts / class_sizes)).argmin()
        group_folds[group] = folds[fold_index]
        assigned_counts[fold_index] += counts

    # Each remaining group is distributed in proportion to the folds' deficits in its rarest class.
    remaining_groups = np.delete(order, greedy_indexes)
    rarest_labels = ((row_counts > 0) / class_sizes).argmax(axis=1).ravel()[remaining_groups]
    group_sizes = row_counts.sum(axis=1)
    for label in np.unique(rarest_labels):
        class_groups = remaining_groups[rarest_labels == label]
        cumulative_deficits = np.cumsum(np.maximum(expected_counts - assigned_counts, 1e-9)[:, label])
        sizes = group_sizes[class_groups]
        midpoints = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        group_folds[class_groups] = folds[np.searchsorted(cumulative_deficits / cumulative_deficits[-1], midpoints)]
    return group_folds[groups]


def _compute_expected_counts(
    fold_fractions: dict[int, float], class_sizes: np.ndarray, assignable_counts: np.ndarray
) -> np.ndarray:
    """Return the `assignable_counts` of each class distributed over the folds, in shape (fold_count, class_count).

    A fold that is never trained on gets its fraction of `class_sizes`, provided that half of the assignable rows
    remain for training.
    """
    fractions = np.array(list(fold_fractions.values()))[:, None]
    is_cross_validated = TRAIN_FOLD not in fold_fractions
    is_trained_on = np.array(
        [fold == TRAIN_FOLD or (fold != TEST_FOLD and is_cross_validated) for fold in fold_fractions]
    )[:, None]
    held_out_fraction = fractions[~is_trained_on].sum()
    base_counts = np.minimum(class_sizes, assignable_counts * max(1, 0.5 / (held_out_fraction or 1)))
    training_counts = fractions / (1 - held_out_fraction) * (assignable_counts - held_out_fraction * base_counts)
    return np.where(is_trained_on, training_counts, fractions * base_counts) + 1e-9


def check_split_classes(summary: DataSummary, request: DatasetRequest, source_name: str) -> None:
    """Raise UserError if the training, validation or test rows in `summary` have only one class.

    A constant prediction would have a perfect score on such rows.
    """
    class_counts = summary.get("class_counts", {})
    for subset, counts in class_counts.items():
        class_names = [name for name, count in counts.items() if count]
        if len(class_names) != 1 or (subset == "test" and counts[class_names[0]] < MIN_CHECKED_TEST_ROW_COUNT):
            continue
        raise UserError(
            f"{source_name}: the {subset} rows would all be of the class '{class_names[0]}', so scores would be "
            f"meaningless ({_format_class_counts(class_counts)}). {_suggest_split_remedy(request)}, or change "
            "'validation:' and 'test:', which may be files; 'test: 0' holds out no test rows."
        )


def _format_class_counts(class_counts: dict[str, dict[str, int]]) -> str:
    return "; ".join(
        f"{subset} has {format_list((f'{count:,} of {name!r}' for name, count in counts.items()), 8)}"
        for subset, counts in class_counts.items()
    )


def _suggest_split_remedy(request: DatasetRequest) -> str:
    if request.order_by:
        return "Remove 'order_by:'"
    return "Remove 'group:'" if request.group_column else "Add rows of the other classes"
