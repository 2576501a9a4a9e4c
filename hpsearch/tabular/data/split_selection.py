"""Select a random, grouped or temporal split for a table, from its settings or else from its data."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.tabular.data.grouping import (
    are_duplicates_independent,
    group_by_value,
    group_duplicate_rows,
    merge_identifier_groups,
)
from hpsearch.tabular.data.request import DatasetRequest, is_array_data, is_table
from hpsearch.tabular.data.secondary_test import hold_out_earlier_rows, hold_out_known_subject_rows, hold_out_subjects
from hpsearch.tabular.data.splitting import (
    TEST_FOLD,
    TableSplit,
    get_fold_training_mask,
    split_grouped_rows,
    split_ordered_rows,
)
from hpsearch.tabular.data.subject_dependence import ColumnRole, SubjectDependence, find_subject_dependence
from hpsearch.tabular.data.time_dependence import TimeDependence, find_time_dependence
from hpsearch.tabular.io.table import Column, Table, require_column

MIN_INFERRED_SPLIT_ROW_COUNT = 40
MAX_UNSEEN_CLASS_FRACTION = 0.05  # of the rows, in classes that the first fold does not train on
MIN_MINORITY_ROW_COUNT = 3  # in each subset, the number of rows that lack its most frequent label


@dataclass(frozen=True, kw_only=True)
class SplitSelector:
    """A selector splits the labeled rows of the training table.

    Attributes:
        request: The split settings and the seed.
        table: The labeled rows of the training table.
        features: The feature columns, by name.
        identifiers: The excluded identifier columns, whose duplicate values may group the rows.
        declared_names: The columns whose type the config declares.
        labels: Integer class indexes, or the floats of a continuous target, of shape (row_count,).
        source_name: The name of the table, for error messages.
    """

    request: DatasetRequest
    table: Table
    features: dict[str, Column]
    identifiers: dict[str, Column]
    declared_names: Collection[str]
    labels: np.ndarray
    source_name: str

    def select_split(self) -> TableSplit:
        """Return the split that the settings specify, else the one that the data requires, else a stratified one.

        Raises:
            UserError: The `order_by` column is not numeric or date, or there are too few rows or groups.
        """
        request = self.request
        groups = None
        if request.group_column:
            column = self.table.columns[require_column(request.group_column, self.table.columns, self.source_name)]
            groups = group_by_value(column)
        if request.order_by:
            return self._split_by_column(require_column(request.order_by, self.table.columns, self.source_name), groups)
        if groups is not None:
            return split_grouped_rows(request, groups, self.labels, True, self.source_name)
        is_specified = request.split == "random" or request.fold_count or is_table(request.validation)
        if is_specified or is_array_data(request.data) or len(self.table) < MIN_INFERRED_SPLIT_ROW_COUNT:
            return self._split_randomly()
        return self._infer_split()

    def _infer_split(self) -> TableSplit:
        index_columns = {name: self.table.columns[name] for name in self.table.index_columns}
        index_dates = {name: column for name, column in index_columns.items() if column.type.kind == "date"}
        time = find_time_dependence(self.features | index_dates, self.labels)
        subject = find_subject_dependence(
            self.features | self.identifiers, self.labels, self._duplicate_groups, self.declared_names
        )
        strategies: list[Callable[[], TableSplit | None]] = [partial(self._split_by_time, time)] if time else []
        if subject and subject.needs_grouping:
            index = len(strategies) if time and _has_time_priority(time, subject) else 0
            strategies.insert(index, partial(self._split_by_subject, subject))
        for strategy in strategies:
            with suppress(UserError):  # an inferred split with too few rows or groups is skipped
                if split := strategy():
                    return split
        split = self._split_randomly()
        # Without a refit, the final model would never learn the held-out subjects.
        if subject and self.request.uses_refit and self._has_test_fraction and not split.grouped_by:
            candidate = hold_out_subjects(split, subject, self.labels, self.request.seed)
            return candidate if self._is_usable(candidate) else split
        return split

    @cached_property
    def _duplicate_groups(self) -> np.ndarray:
        return group_duplicate_rows((column.values for column in self.features.values()), len(self.table))

    @cached_property
    def _separates_duplicates(self) -> bool:
        return are_duplicates_independent(self._duplicate_groups, self.features, self.labels)

    @property
    def _copy_groups(self) -> np.ndarray:
        """Return a group index per row, shared by the duplicate rows that are copies of one observation."""
        return np.arange(len(self.table)) if self._separates_duplicates else self._duplicate_groups

    @property
    def _has_test_fraction(self) -> bool:
        return not is_table(self.request.test) and bool(self.request.test)

    def _split_randomly(self) -> TableSplit:
        """Return a stratified split that groups copies, and the rows of a repeated identifier if that is feasible."""
        request, groups = self.request, self._copy_groups
        identifier_groups, name = merge_identifier_groups(groups, {} if request.split == "random" else self.identifiers)
        if name:
            with suppress(UserError):
                split = split_grouped_rows(request, identifier_groups, self.labels, True, self.source_name)
                if all(np.ptp(self.labels[mask]) for mask in self._get_subset_masks(split) if mask.any()):
                    return split._replace(grouped_by=name, separates_duplicates=self._separates_duplicates)
            self.table.notes.append(
                f"'{name}' repeats, but too few of its values share each label to group the split by it. "
                "The scores may therefore be too good for new values of it."
            )
        split = split_grouped_rows(request, groups, self.labels, False, self.source_name)
        return split._replace(separates_duplicates=self._separates_duplicates)

    def _split_by_column(self, name: str, groups: np.ndarray | None) -> TableSplit:
        """Return a temporal split by the column `name`. Each of `groups` is assigned by the time of its latest row."""
        column = self.table.columns[name]
        if column.type.kind not in ("numeric", "date", "time"):
            raise UserError(
                f"order_by must name a numeric or date column, got '{name}', whose type is {column.type.kind}."
            )
        if groups is not None:
            latest_times = np.full(groups.max() + 1, np.nan)
            np.fmax.at(latest_times, groups, column.values)
            with suppress(UserError):
                split = split_ordered_rows(self.request, latest_times[groups], groups, self.source_name)
                return split._replace(ordered_by=name)
            self.table.notes.append(
                f"Too few groups of '{self.request.group_column}' end at different times to hold out the latest, so "
                f"the rows are split by '{name}' alone. The scores are for a forecast of known groups."
            )
        split = split_ordered_rows(self.request, column.values, np.arange(len(self.table)), self.source_name)
        return split._replace(ordered_by=name)

    def _split_by_time(self, time: TimeDependence) -> TableSplit | None:
        split = split_ordered_rows(self.request, time.days, self._copy_groups, self.source_name)
        split = split._replace(ordered_by=time.name, reason=time.reason)
        if self._has_test_fraction:
            split = hold_out_earlier_rows(split, self.labels, self.request.seed)
        return split if self._is_usable(split) else None

    def _split_by_subject(self, subject: SubjectDependence) -> TableSplit | None:
        column = self.table.columns[subject.name]
        other_features = (other for other in self.features.values() if other is not column or other.type.kind == "text")
        if not any(np.fmax.reduce(other.values) > np.fmin.reduce(other.values) for other in other_features):
            return None
        groups, _ = merge_identifier_groups(self._copy_groups, self.identifiers)
        groups, _ = merge_identifier_groups(groups, {subject.name: column})
        split = split_grouped_rows(self.request, groups, self.labels, True, self.source_name)
        split = split._replace(grouped_by=subject.name, reason=subject.reason)
        # An excluded identifier has one label or hardly any rows per value, so known values are no plausible use.
        if self._has_test_fraction and subject.name in self.features:
            split = hold_out_known_subject_rows(split, subject, self._copy_groups, self.labels, self.request.seed)
        return split if self._is_usable(split) else None

    def _get_subset_masks(self, split: TableSplit) -> list[np.ndarray]:
        """Return the masks of the first fold's training rows, the validation rows and any primary test rows."""
        fold_assignment = split.fold_assignment
        masks = [get_fold_training_mask(fold_assignment, 0, bool(split.ordered_by)), fold_assignment >= 0]
        if self._has_test_fraction:
            masks.append(fold_assignment == TEST_FOLD)
            masks[-1][split.secondary_test_rows] = False
        return masks

    def _is_usable(self, split: TableSplit) -> bool:
        """Return whether the training, validation and test rows of `split` have enough rows and distinct labels."""
        labels, masks = self.labels, self._get_subset_masks(split)
        for mask in masks:
            if mask.sum() - np.unique(labels[mask], return_counts=True)[1].max(initial=0) < MIN_MINORITY_ROW_COUNT:
                return False
        return labels.dtype.kind == "f" or bool(
            np.isin(labels, labels[masks[0]], invert=True).mean() <= MAX_UNSEEN_CLASS_FRACTION
        )


def _has_time_priority(time: TimeDependence, subject: SubjectDependence) -> bool:
    """Return whether the dependence on `time` determines the split, although the rows also depend on `subject`.

    A panel is a forecast for its subjects. Subjects that are observed one after another merely resemble a single series
    or a drift, so drift must explain much more than the subjects do.
    """
    if time.error_ratio:
        return time.error_ratio > subject.error_ratio**2
    return time.is_panel or subject.role != ColumnRole.SUBJECT
