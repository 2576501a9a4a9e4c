"""Build a dataset: read the table, infer its task, split its rows and fit its encoder, or apply a stored state."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from hpsearch.core.errors import UserError, format_list
from hpsearch.objectives.supervised import DataSummary
from hpsearch.tabular.data.column_roles import GROUP_REASON, select_ignored_columns
from hpsearch.tabular.data.feature_fit import fit_features, get_training_columns
from hpsearch.tabular.data.feature_selection import IDENTIFIER_REASON
from hpsearch.tabular.data.features.timestamps import find_timestamps
from hpsearch.tabular.data.labels import encode_labels, find_new_classes, get_class_names, get_positive_index
from hpsearch.tabular.data.leakage import find_leaks
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.preprocessing_fit import MAX_ONE_HOT_CATEGORIES, fit_encoder
from hpsearch.tabular.data.request import (
    DatasetRequest,
    drop_unlabeled_rows,
    is_table,
    read_held_out_table,
    read_training_table,
    read_typed_table,
)
from hpsearch.tabular.data.split_selection import SplitSelector
from hpsearch.tabular.data.splitting import TEST_FOLD, check_split_classes, get_training_mask
from hpsearch.tabular.data.task_inference import resolve_task
from hpsearch.tabular.data.threads import run_jobs_in_threads
from hpsearch.tabular.io.table import Column, ColumnType, Table, require_column
from hpsearch.tabular.io.target import check_classification_target, check_regression_target, infer_label_type


@dataclass(frozen=True, kw_only=True)
class TableState:
    """A table state holds the inferred column types, task, split and encoder of a table.

    A run stores the state, so that later commands do not repeat the inference.
    """

    target: str
    target_type: ColumnType
    class_names: list[str]  # empty for regression
    label_type: str
    positive_index: int | None  # the index of the positive class, if there are two classes
    column_names: list[str]  # all columns except the target, in file order
    ignored: dict[str, str]  # the exclusion reason, by column name
    grouped_by: str | None  # the inferred column whose duplicate values group the rows
    encoder: FeatureEncoder
    has_rich_encoder: bool
    notes: list[str]
    fold_assignment: np.ndarray
    groups: np.ndarray
    target_encoding_blocks: np.ndarray
    ordered_by: str | None = None  # the timestamp of a temporal split
    task_reason: str | None = None  # `DataSummary` describes these three fields
    split_reason: str | None = None
    secondary_test: str | None = None
    # The indexes of the test rows for a second plausible use of the model, which are scored separately.
    secondary_test_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    stacked_values: dict[str, np.ndarray] = field(default_factory=dict)  # see `FittedGenerator`


@dataclass
class Dataset:
    """A dataset holds the parsed tables with their labels, split and encoder.

    Unless stated otherwise, an array has one element per labeled row of all `tables`, in order.
    """

    tables: list[Table]  # the training table, then any validation and test tables
    target: str
    class_names: list[str]  # empty for regression
    labels: np.ndarray  # class indexes, or the values of a continuous target
    label_type: str
    positive_index: int | None  # the index of the positive class, if there are two classes
    fold_assignment: np.ndarray  # TRAIN_FOLD, TEST_FOLD, or the index of the fold that validates on the row
    groups: np.ndarray  # rows with the same group index are not independent
    row_locations: np.ndarray  # shape (2, row_count): the row number in its table, and the line number
    target_encoding_blocks: np.ndarray  # for out-of-fold target encoding; covers only the training table
    encoder: FeatureEncoder
    column_names: list[str]  # all columns except the target, in file order
    summary: DataSummary
    state: TableState
    generated_columns: dict[str, Column] | None = None  # of the training table, if they have been computed
    # Only `load_dataset` copies these two fields from `TableSplit`. They are part of the identity of a new run.
    is_rebalanced: bool = False
    separates_duplicates: bool = False

    @property
    def training_mask(self) -> np.ndarray:
        """Return whether each row is used for training in at least one fold."""
        return get_training_mask(self.fold_assignment)

    def iter_encoded_blocks(self) -> Iterator[np.ndarray]:
        """Yield all rows in order, in float32 blocks of shape (block_row_count, encoder.encoded_column_count)."""
        training_table, *held_out_tables = self.tables
        generated_columns = get_training_columns(
            self.generated_columns or self.encoder.generate_columns(training_table.columns),
            self.state.stacked_values,
            self.fold_assignment[: len(training_table)],
        )
        block_encoders = chain(
            self.encoder.iter_block_encoders(training_table, generated_columns=generated_columns),
            *map(self.encoder.iter_block_encoders, held_out_tables),
        )
        return run_jobs_in_threads(encode for _, encode in block_encoders)


def load_dataset(request: DatasetRequest) -> Dataset:
    """Return the dataset of `request`, with its column types, task and split inferred by the current rules.

    Raises:
        UserError: The data cannot be read, has no usable target or features, or cannot be split.
    """
    table, target, source_name = read_training_table(request)
    table = drop_unlabeled_rows(table, target)
    declared_names = {require_column(name, table.columns, source_name) for name in request.column_kinds}
    is_task_declared = bool(request.task or target in declared_names)
    labels = encode_labels(table.columns[target], get_class_names(table.columns[target]))
    ignored = select_ignored_columns(request, table, target, declared_names, labels, source_name)
    features = {name: column for name, column in table.columns.items() if name not in ignored and name != target}
    task_reason = None if is_task_declared else resolve_task(request, table, target, features.values())
    target_column = table.columns[target]
    class_names = get_class_names(target_column)
    if target_column.type.kind == "numeric":
        check_regression_target(target, target_column.values)
    else:
        check_classification_target(target, class_names, len(table), is_task_declared)
    labels = encode_labels(target_column, class_names)

    split = SplitSelector(
        request=request,
        table=table,
        features=features,
        identifiers={name: table.columns[name] for name, reason in ignored.items() if reason == IDENTIFIER_REASON},
        declared_names=declared_names,
        labels=labels,
        source_name=source_name,
    ).select_split()
    # The words of a text recur in new groups, but the values of any other column do not.
    if split.grouped_by in features and features[split.grouped_by].type.kind != "text":
        del features[split.grouped_by]
        ignored[split.grouped_by] = GROUP_REASON
    fitted = fit_features(
        features,
        labels,
        len(class_names),
        split.fold_assignment,
        split.target_encoding_blocks,
        is_time_ordered=bool(split.ordered_by),
        is_rich=request.needs_rich_encoder,
    )
    encoder = fitted.encoder
    ignored |= fitted.exclusion_reasons
    _check_has_features(encoder, ignored, source_name)
    if not request.needs_rich_encoder and (note := _describe_truncated_categories(encoder)):
        table.notes.append(note)

    tables, fold_assignment, groups, label_type = [table], split.fold_assignment, split.groups, target_column.label_type
    for fold, held_out_table in read_held_out_tables(request, encoder, target, target_column.type):
        if new_classes := find_new_classes(held_out_table.columns[target], class_names):
            class_names += new_classes
            label_type = label_type if infer_label_type(class_names) == label_type else "text"
        tables.append(held_out_table)
        fold_assignment, groups = append_held_out_rows(fold_assignment, groups, fold, len(held_out_table))
    state = TableState(
        target=target,
        target_type=target_column.type,
        class_names=class_names,
        label_type=label_type,
        positive_index=get_positive_index(request.positive_class, class_names, labels),
        column_names=[name for name in table.columns if name != target and name not in table.index_columns],
        ignored=ignored,
        grouped_by=split.grouped_by,
        encoder=encoder,
        has_rich_encoder=request.needs_rich_encoder,
        notes=[note for source_table in tables for note in source_table.notes],
        fold_assignment=fold_assignment,
        groups=groups,
        target_encoding_blocks=split.target_encoding_blocks,
        ordered_by=split.ordered_by,
        task_reason=task_reason,
        split_reason=split.reason,
        secondary_test=split.secondary_test,
        secondary_test_rows=split.secondary_test_rows,
        stacked_values=fitted.stacked_values,
    )
    dataset = build_dataset(request, state, tables)
    check_split_classes(dataset.summary, request, source_name)
    return replace(
        dataset,
        generated_columns=fitted.generated_columns,
        is_rebalanced=split.is_rebalanced,
        separates_duplicates=split.separates_duplicates,
    )


def restore_dataset(request: DatasetRequest, state: TableState) -> Dataset:
    """Return the dataset of `request`, with the column types, the split and the encoder stored in `state`.

    Raises:
        UserError: The data has another row count or other classes than `state`.
    """
    table = read_typed_table(request, state.encoder.column_types | {state.target: state.target_type}, state.target)
    held_out_tables = read_held_out_tables(request, state.encoder, state.target, state.target_type)
    tables = [table, *(held_out_table for _, held_out_table in held_out_tables)]
    if (row_count := sum(map(len, tables))) != len(state.fold_assignment):
        raise UserError(
            f"The data has {row_count:,} labelled rows, but the run's stored split has {len(state.fold_assignment):,}. "
            "Start a new run with: hpsearch run CONFIG --out DIRECTORY"
        )
    if new_classes := find_new_classes(table.columns[state.target], state.class_names):
        raise UserError(
            f"The target '{state.target}' has the class '{new_classes[0]}', but the run's stored classes are "
            f"{format_list(state.class_names)}. Start a new run with: hpsearch run CONFIG --out DIRECTORY"
        )
    return build_dataset(request, state, tables)


def read_held_out_tables(
    request: DatasetRequest, encoder: FeatureEncoder, target: str, target_type: ColumnType
) -> Iterator[tuple[int, Table]]:
    """Yield the fold and the labeled rows of each validation or test table that `request` specifies.

    The features are parsed with the column types of `encoder`, and the column `target` with `target_type`.
    """
    column_types = encoder.column_types | {target: replace(target_type, is_lenient=True)}
    for fold, data in ((0, request.validation), (TEST_FOLD, request.test)):
        if is_table(data):
            yield fold, read_held_out_table(data, request.read_options, column_types, target)


def append_held_out_rows(
    fold_assignment: np.ndarray, groups: np.ndarray, fold: int, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `fold_assignment` and `groups` extended by `row_count` rows in `fold`, each in a separate group."""
    return (
        np.concatenate([fold_assignment, np.full(row_count, fold, np.int8)]),
        np.concatenate([groups, len(groups) + np.arange(row_count)]),
    )


def build_dataset(request: DatasetRequest, state: TableState, tables: list[Table]) -> Dataset:
    """Return the dataset that combines `state` with `tables`: the training table, then any held-out tables."""
    labels = np.concatenate([encode_labels(table.columns[state.target], state.class_names) for table in tables])
    row_count = len(tables[0])
    training_rows = np.flatnonzero(get_training_mask(state.fold_assignment)[:row_count])
    features = {name: tables[0].columns[name] for name in state.encoder.column_types}
    # With --from, the new search space may add embeddings or target encoding to a run that had neither.
    if request.needs_rich_encoder and not state.has_rich_encoder:
        state = replace(
            state,
            encoder=fit_encoder(
                features | state.encoder.generate_columns(features), training_rows, True, state.encoder.generators
            )[0],
            has_rich_encoder=True,
            notes=[note for note in state.notes if note != _describe_truncated_categories(state.encoder)],
        )
    summary = _build_summary(state, labels)
    features = {name: column for name, column in features.items() if column.type.kind != "text"}
    time_names = {state.ordered_by or ""}.union(*(timestamp.source_names for timestamp in find_timestamps(features)))
    summary["leaks"] = find_leaks(features, labels[:row_count], state.groups[:row_count], training_rows, time_names)
    if state.positive_index is not None:
        summary["positive"] = state.class_names[state.positive_index]
    return Dataset(
        tables=tables,
        target=state.target,
        class_names=state.class_names,
        labels=labels,
        label_type=state.label_type,
        positive_index=state.positive_index,
        fold_assignment=state.fold_assignment,
        groups=state.groups,
        row_locations=np.hstack([np.array([table.row_numbers, table.line_numbers], np.int32) for table in tables]),
        target_encoding_blocks=state.target_encoding_blocks,
        encoder=state.encoder,
        column_names=state.column_names,
        summary=summary,
        state=state,
    )


def _check_has_features(encoder: FeatureEncoder, ignored: dict[str, str], source_name: str) -> None:
    if not encoder.encoded_column_count:
        reasons = format_list(f"{name} ({reason})" for name, reason in ignored.items()) or "it has only the target"
        raise UserError(
            f"{source_name} has no usable feature column: {reasons}. "
            "To override the type of a column, use --set trainer.columns.NAME=categorical."
        )


def _describe_truncated_categories(encoder: FeatureEncoder) -> str | None:
    """Return a note on the features of `encoder` that have more categories than are one-hot encoded, if any."""
    names = [
        feature.name
        for feature in encoder.categorical_features
        if len(feature.one_hot_categories) == MAX_ONE_HOT_CATEGORIES and feature.has_other
    ]
    if not names:
        return None
    return (
        f"Only the {MAX_ONE_HOT_CATEGORIES} commonest values of {format_list(names, 5)} are told apart. "
        "For all of them, add 'target_codes: true' to the space."
    )


def _build_summary(state: TableState, labels: np.ndarray) -> DataSummary:
    class_names, fold_assignment = state.class_names, state.fold_assignment

    def list_columns(*kinds: str) -> list[str]:
        return [name for name, column_type in state.encoder.column_types.items() if column_type.kind in kinds]

    masks = {
        "train": get_training_mask(fold_assignment),
        "validation": fold_assignment >= 0,
        "test": fold_assignment == TEST_FOLD,
    }
    masks["test"][state.secondary_test_rows] = False
    row_counts = {subset: int(mask.sum()) for subset, mask in masks.items()}
    summary: DataSummary = {
        "rows": len(fold_assignment),
        "classes": len(class_names),
        "target": state.target,
        "numeric": list_columns("numeric", "date", "time"),
        "categorical": list_columns("categorical"),
        "dates": list_columns("date"),
        "text": list_columns("text"),
        "ignored": state.ignored,
        "split": row_counts | {"folds": int(fold_assignment.max()) + 1},
        "notes": list(state.notes),
    }
    if state.secondary_test:
        summary["split"]["secondary_test"] = len(state.secondary_test_rows)
    for key in ("grouped_by", "ordered_by", "task_reason", "split_reason", "secondary_test"):
        if value := getattr(state, key):
            summary[key] = value
    if class_names:
        summary["class_counts"] = {
            subset: dict(zip(class_names, np.bincount(labels[mask], minlength=len(class_names)).tolist(), strict=True))
            for subset, mask in masks.items()
        }
    else:
        summary["target_range"] = np.quantile(labels[masks["train"]], [0, 0.5, 1]).tolist()
    return summary
