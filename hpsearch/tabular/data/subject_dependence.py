"""Detect a column that identifies repeated subjects, whose rows have similar labels.

The data cannot tell whether a model will be used on known or on new subjects. Patients are usually new and stores are
usually known, so the role that a column's name suggests selects the evidence that a grouped split requires.
"""

from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hpsearch.tabular.data.column_names import match_name
from hpsearch.tabular.data.grouping import group_by_value
from hpsearch.tabular.data.proxy_model import SAMPLE_ROW_COUNT, compute_residuals, compute_signals, select_features
from hpsearch.tabular.io.table import Column

_KEY_SUFFIX = r"( ?(id|uuid|guid|key|name|code|no|nr|nbr|num|number|#))"
SUBJECT_NAME_PATTERN = (
    r"(?<!per )(subj(ect)?|patient|participant|person|individual|respondent|volunteer|speaker|writer|donor|child"
    rf"|student|animal|mouse|rat|specimen){_KEY_SUFFIX}?$|^(id{_KEY_SUFFIX}?|pid|sid|mrn|usubjid|name)$"
)
ENTITY_NAME_PATTERN = (
    r"(store|shop|outlet|branch|warehouse|dept|department|vendor|supplier|seller|merchant|dealer|restaurant|hotel"
    r"|product|item|sku|article|brand|make|model|category|type|class|region|area|zone|district|neighbou?rhood|city|town"
    r"|county|state|country|location|station|route|airport|zip|post|postal|channel|campaign|team)"
    rf"{_KEY_SUFFIX}?$"
)
KEY_NAME_PATTERN = (
    r"^id|(id|uuid|guid|name|title|#)$|(?<!per )"
    rf"(user|customer|client|account|member|employee|player|household|device|session){_KEY_SUFFIX}?$"
)
TIME_NAME_PATTERN = r"year|yr|quarter|month|week|day|date|hour|time|period|season|step|age"

MIN_SUBJECT_COUNT = 8
MIN_NAMED_SUBJECT_COUNT = 20  # fewer distinct words are more likely to be categories, such as school subjects
MIN_REPEAT_COUNT = 30  # the number of rows beyond the first of each subject
MAX_SUBJECT_ROW_FRACTION = 0.3
MAX_ROWS_PER_SPARSE_SUBJECT = 3  # on average; a model can learn little about the subjects of such a column
SCREENING_ROW_COUNT = 2000
MIN_SAMPLED_ROWS_PER_SUBJECT = 20
MAX_SCREENED_COLUMN_COUNT = 32
MAX_PROXY_TEST_COUNT = 3
PROXY_FOLD_COUNT = 3
SHRINKAGE_ROW_COUNTS = (0.01, 1, 10)

# The correlations are those of the labels of two rows of one subject.
MIN_CORRELATION = 0.1
MIN_KEY_CORRELATION = 0.5
MIN_UNNAMED_CORRELATION = 0.8
# The ratios are the mean squared error on new subjects over that on known subjects.
MIN_GROUPING_ERROR_RATIO = 1.25
MIN_SPARSE_GROUPING_ERROR_RATIO = 1.01  # most rows of a sparse column have no other row of their subject
MIN_REPORTED_ERROR_RATIO = 1.5


class ColumnRole(IntEnum):
    """A role states what the name of a column suggests about its values. Lower roles are tested first."""

    SUBJECT = 0  # a member of a sample, such as a patient
    KEY = 1  # any other identifier, name or text
    UNNAMED = 2
    ENTITY = 3  # a member of a fixed set, such as a store


class SubjectDependence(NamedTuple):
    """A subject dependence holds a column whose new values are harder to predict than its known values."""

    name: str
    role: ColumnRole
    subjects: np.ndarray  # the subject index of each row
    error_ratio: float
    needs_grouping: bool
    reason: str


class _Candidate(NamedTuple):
    name: str
    role: ColumnRole
    subjects: np.ndarray
    correlation: float
    is_sparse: bool
    may_group: bool


def find_subject_dependence(
    columns: Mapping[str, Column], labels: np.ndarray, duplicate_groups: np.ndarray, declared_names: Collection[str]
) -> SubjectDependence | None:
    """Return the column that must group the rows or, failing that, whose new values score much worse, or None.

    Args:
        columns: The features and the identifier columns, by name.
        labels: Integer class indexes, or the floats of a continuous target, of shape (row_count,).
        duplicate_groups: The group index of each row, which exact duplicates share. Only one of them is examined.
        declared_names: The columns whose type is declared. Unless they hold text, they do not group the rows.
    """
    roles = {
        name: role for name, column in columns.items() if (role := _get_role(name, column, declared_names)) is not None
    }
    if not roles:
        return None
    rows, signals = np.sort(np.unique(duplicate_groups, return_index=True)[1]), compute_signals(labels)
    names = sorted(roles, key=roles.__getitem__)[:MAX_SCREENED_COLUMN_COUNT]
    candidates = list(filter(None, (_screen_column(name, roles[name], columns, signals, rows) for name in names)))
    candidates.sort(key=lambda candidate: (not candidate.may_group, candidate.role, -candidate.correlation))
    reported_dependence = None
    for name, role, subjects, correlation, is_sparse, may_group in candidates[:MAX_PROXY_TEST_COUNT]:
        other_columns = [column for other_name, column in columns.items() if other_name != name]
        error_ratio = _estimate_error_ratio(subjects, rows, other_columns, signals)
        min_ratio = MIN_SPARSE_GROUPING_ERROR_RATIO if is_sparse else MIN_GROUPING_ERROR_RATIO
        ratio_text = "over 10" if error_ratio > 100 else f"{np.sqrt(error_ratio):.2f}"
        reason = (
            f"Rows with the same '{name}' have similar labels (correlation {correlation:.2f}), and a quick model's "
            f"error on new values of it is {ratio_text} times its error on known values."
        )
        dependence = SubjectDependence(
            name, role, subjects, error_ratio, may_group and error_ratio >= min_ratio, reason
        )
        if dependence.needs_grouping:
            return dependence
        if error_ratio >= MIN_REPORTED_ERROR_RATIO:
            reported_dependence = reported_dependence or dependence
    return reported_dependence


def _get_role(name: str, column: Column, declared_names: Collection[str]) -> ColumnRole | None:
    """Return the role of `column`, named `name`, or None if it cannot identify subjects."""
    kind, values = column.type.kind, column.values[:SCREENING_ROW_COUNT]
    if kind == "text":
        return ColumnRole.ENTITY if match_name(ENTITY_NAME_PATTERN, name) else ColumnRole.KEY
    if kind not in ("numeric", "categorical") or column.type.unit or np.any(values % 1 > 0):
        return None
    if match_name(SUBJECT_NAME_PATTERN, name):
        role = ColumnRole.SUBJECT
    elif match_name(ENTITY_NAME_PATTERN, name):
        is_identifier = match_name(rf"\w*{_KEY_SUFFIX}$|store|shop", name)
        return ColumnRole.ENTITY if is_identifier else None
    elif match_name(KEY_NAME_PATTERN, name):
        role = ColumnRole.KEY
    elif match_name(TIME_NAME_PATTERN, name) or (kind == "numeric" and not _is_numbering(values)):
        return None
    else:
        return None if name in declared_names else ColumnRole.UNNAMED
    return ColumnRole.ENTITY if name in declared_names else role


def _is_numbering(values: np.ndarray) -> bool:
    """Return whether `values` are runs of equal integers that mostly increase by 1, as subject numbers are."""
    steps = np.diff(values)
    return bool(np.sum(steps == 1) > 0.5 * np.count_nonzero(steps))


def _screen_column(
    name: str, role: ColumnRole, columns: Mapping[str, Column], signals: np.ndarray, rows: np.ndarray
) -> _Candidate | None:
    """Return the column `name` as a candidate if its values repeat in `rows` with correlated `signals`, else None."""
    column = columns[name]
    if 0 < len(column.categories) < MIN_SUBJECT_COUNT:
        return None
    subjects = group_by_value(column)
    sizes = np.bincount(subjects[rows])
    subject_count = np.count_nonzero(sizes)
    are_words = bool(column.categories) and (column.type.kind == "text" or column.categories[0].isalpha())
    if subject_count < (MIN_NAMED_SUBJECT_COUNT if are_words else MIN_SUBJECT_COUNT):
        return None
    if len(rows) - subject_count < MIN_REPEAT_COUNT or sizes.max() > MAX_SUBJECT_ROW_FRACTION * len(rows):
        return None
    rows = rows[np.argsort(subjects[rows], kind="stable")]
    is_pair = np.diff(subjects[rows]) == 0
    first_rows, second_rows = rows[:-1][is_pair], rows[1:][is_pair]
    correlation = _compute_intraclass_correlation(subjects[rows], signals[:, rows])
    if correlation < (MIN_UNNAMED_CORRELATION if role == ColumnRole.UNNAMED else MIN_CORRELATION):
        return None
    is_sparse, is_text = bool(len(rows) <= MAX_ROWS_PER_SPARSE_SUBJECT * subject_count), column.type.kind == "text"
    if role == ColumnRole.SUBJECT:
        may_group = True
    elif correlation < MIN_KEY_CORRELATION:
        may_group = False
    elif role == ColumnRole.ENTITY:
        may_group = is_text and is_sparse
    elif is_sparse or is_text:
        may_group = True
    else:
        is_contiguous = np.count_nonzero(np.diff(subjects)) <= subjects.max()
        other_columns = (other for other in columns.values() if other is not column)
        may_group = (role == ColumnRole.KEY or is_contiguous) and any(
            _is_subject_attribute(other, first_rows, second_rows) for other in other_columns
        )
    if role == ColumnRole.UNNAMED and not may_group:
        return None
    return _Candidate(name, role, subjects, correlation, is_sparse, may_group)


def _compute_intraclass_correlation(subjects: np.ndarray, signals: np.ndarray) -> float:
    """Return the fraction of the variance of `signals` that lies between `subjects`, in the rows that repeat one."""
    sizes = np.bincount(subjects)
    is_repeated = sizes[subjects] > 1
    within_squares = sum(
        ((signal - (np.bincount(subjects, signal) / np.maximum(sizes, 1))[subjects]) ** 2).sum() for signal in signals
    )
    within_variance = within_squares / (len(subjects) - np.count_nonzero(sizes))
    variance = min(signals.var(axis=1).sum(), signals[:, is_repeated].var(axis=1).sum())
    return float(1 - within_variance / variance) if variance > 1e-12 * np.abs(signals).max() ** 2 else 0.0


def _is_subject_attribute(column: Column, first_rows: np.ndarray, second_rows: np.ndarray) -> bool:
    """Return whether `column` is a number that is equal in `first_rows` and `second_rows`, but varies between pairs.

    Such a column, like an age, lets a model recognize a subject without its identifier.
    """
    stride = 1 + len(first_rows) // SCREENING_ROW_COUNT
    if column.type.kind not in ("numeric", "date"):
        return False
    first_values, second_values = column.values[first_rows[::stride]], column.values[second_rows[::stride]]
    is_constant = np.mean(np.abs(first_values - second_values) > 0) < 0.05
    return bool(is_constant and len(np.unique(first_values)) > 4)


def _estimate_error_ratio(subjects: np.ndarray, rows: np.ndarray, columns: list[Column], signals: np.ndarray) -> float:
    """Return a proxy model's mean squared error on new `subjects`, divided by its error on known ones.

    The first error is that of a grouped cross-validation on a sample of `rows`. For the second, each prediction is
    corrected by the shrunken mean residual of the other rows of its subject.
    """
    rng = np.random.default_rng(0)
    rows = _sample_subject_rows(subjects, rows, rng)
    subjects, signals = np.unique(subjects[rows], return_inverse=True)[1], signals[:, rows]
    features = select_features(columns, rows, signals, rng)
    folds = (rng.permutation(subjects.max() + 1) % PROXY_FOLD_COUNT)[subjects]
    residuals = np.empty_like(signals)
    for fold in range(PROXY_FOLD_COUNT):
        training_rows, test_rows = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        residuals[:, test_rows] = compute_residuals(features, signals, training_rows, test_rows, rng)
    other_sums = np.array([np.bincount(subjects, residual)[subjects] for residual in residuals]) - residuals
    other_counts = np.bincount(subjects)[subjects] - 1
    new_error = np.mean(residuals**2)
    known_error = min(np.mean((residuals - other_sums / (other_counts + count)) ** 2) for count in SHRINKAGE_ROW_COUNTS)
    return float(new_error / max(known_error, 1e-4 * new_error)) if new_error else 1.0


def _sample_subject_rows(subjects: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return at most SAMPLE_ROW_COUNT of `rows`: random rows of random `subjects`, with a limit for each subject."""
    rows = rng.permutation(rows)
    keys = rng.permutation(subjects.max() + 1)[subjects[rows]]
    order = np.argsort(keys, kind="stable")
    offsets_in_subject = np.arange(len(rows)) - np.searchsorted(keys[order], keys[order])
    row_limit = max(MIN_SAMPLED_ROWS_PER_SUBJECT, SAMPLE_ROW_COUNT // (subjects.max() + 1))
    return rows[order[offsets_in_subject < row_limit]][:SAMPLE_ROW_COUNT]
