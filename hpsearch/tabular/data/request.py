"""Define the table settings of a config, and read the labeled tables that they name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.core.errors import UserError, format_list
from hpsearch.tabular.data.feature_selection import convert_to_categorical
from hpsearch.tabular.io import arrays
from hpsearch.tabular.io.table import (
    MISSING_CODE,
    NUMERIC_CODE_STYLE,
    ColumnType,
    Table,
    TableReadOptions,
    require_column,
)

TARGET_KIND_BY_TASK = {"regression": "numeric", "classification": "categorical"}

type TableInput = Any  # a path or a data frame


@dataclass(frozen=True)
class DatasetRequest:
    """A request holds the settings that determine a dataset. A field that is None is inferred or has a default."""

    data: TableInput | str  # a string is the name of a bundled dataset
    target: str | None = None
    validation: float | TableInput | None = None  # a fraction of the rows, or a table
    test: float | TableInput = 0.15
    fold_count: int | None = None
    group_column: str | None = None
    order_by: str | None = None
    split: str = "auto"  # "random" disables the inference of a temporal or grouped split
    column_kinds: Mapping[str, str] = field(default_factory=dict)
    read_options: TableReadOptions = field(default_factory=TableReadOptions)
    seed: int = 0
    task: str | None = None
    implied_task: str | None = None  # the task that the metric or another setting requires, if any
    uses_ensemble: bool = False
    uses_refit: bool = False  # whether the final model is retrained on all rows
    needs_rich_encoder: bool = False  # whether a trial may use bins, embeddings or target encoding
    positive_class: str | None = None


def is_table(value: Any) -> bool:
    """Return whether `value`, the `data`, `validation` or `test` of a request, is a table and not a fraction."""
    return not isinstance(value, int | float | None)


def is_array_data(data: Any) -> bool:
    """Return whether `data` is the name of a bundled dataset or the path of an .npz file."""
    return isinstance(data, str) or (isinstance(data, Path) and data.suffix.lower() == ".npz")


def read_training_table(request: DatasetRequest) -> tuple[Table, str, str]:
    """Return `request.data` parsed with inferred column types, the target column's name and the source's name."""
    if is_array_data(request.data):
        return _read_array_table(request), arrays.TARGET_NAME, str(request.data)

    from hpsearch.tabular.io.reader import open_source, read_table

    options = request.read_options
    open_data = partial(open_source, request.data, options, [request.target] if request.target else [])
    source = open_data()
    if not request.target:
        raise UserError(
            "The target is not set. Name the column to predict, with --target or 'target:'. "
            f"{source.name} has: {format_list(source.column_names, 60)}."
        )
    target = require_column(request.target, source.column_names, source.name)
    kinds = {
        require_column(name, source.column_names, source.name): kind for name, kind in request.column_kinds.items()
    }
    # A column that splits the rows is parsed even if it is ignored as a feature.
    for name in filter(None, (request.group_column, request.order_by)):
        if kinds.get(name := require_column(name, source.column_names, source.name)) == "ignore":
            del kinds[name]
    if request.group_column:
        kinds.setdefault(require_column(request.group_column, source.column_names, source.name), "categorical")
    if target_kind := TARGET_KIND_BY_TASK.get(request.task or "", kinds.pop(target, None)):
        kinds[target] = "numeric" if target_kind == "numeric" else "categorical"
    column_types = {name: ColumnType.from_kind(kind, options) for name, kind in kinds.items()}
    return read_table(source, open_data, options, column_types, target, read_all_columns=True), target, source.name


def _read_array_table(request: DatasetRequest) -> Table:
    target_kind = TARGET_KIND_BY_TASK.get(request.task or "", request.column_kinds.get(arrays.TARGET_NAME))
    if isinstance(request.data, str):
        table = arrays.read_bundled_dataset(request.data, target_kind)
    else:
        table = arrays.read_npz(request.data, target_kind=target_kind)
    for name, kind in request.column_kinds.items():
        column = table.columns[require_column(name, table.columns, str(request.data))]
        if kind not in ("ignore", column.type.kind):
            raise UserError(
                f"trainer.columns.{name} must be {column.type.kind} or ignore for the arrays of {request.data}, "
                f"got {kind}."
            )
        if name != request.order_by:
            column.type = ColumnType(kind)
    return table


def read_typed_table(request: DatasetRequest, column_types: Mapping[str, ColumnType | None], target: str) -> Table:
    """Return the labeled rows of `request.data`, parsed with the stored `column_types`. A type of None is inferred."""
    if is_array_data(request.data):
        target_type = column_types[target]
        task = "regression" if target_type and target_type.kind == "numeric" else "classification"
        table = _read_array_table(replace(request, task=task))
        table.column_order = list(table.columns)
        return drop_unlabeled_rows(table, target)

    from hpsearch.tabular.io.reader import open_source, read_table

    # Inference parses numeric codes as numbers first, which unifies spellings such as 1,000 and 1000.
    code_types = {
        name: replace(column_type, kind="numeric", style=None)
        for name, column_type in column_types.items()
        if column_type and column_type.style == NUMERIC_CODE_STYLE
    }
    options = request.read_options
    open_data = partial(open_source, request.data, options, [target])
    source = open_data()
    table = read_table(source, open_data, options, {**column_types, **code_types}, target, read_all_columns=False)
    table.column_order = [name for name in source.column_names if name not in source.index_columns]
    for name in code_types:
        table.columns[name] = convert_to_categorical(table.columns[name])
    return drop_unlabeled_rows(table, target)


def read_held_out_table(
    data: TableInput, options: TableReadOptions, column_types: Mapping[str, ColumnType], target: str
) -> Table:
    """Return the labeled rows of the validation or test table `data`, parsed with the training `column_types`."""
    if is_array_data(data):
        table = arrays.read_npz(data, target_kind=column_types[target].kind)
        for name in column_types:
            require_column(name, table.columns, str(data))
        return drop_unlabeled_rows(table, target)

    from hpsearch.tabular.io.reader import open_source, read_table

    open_data = partial(open_source, data, options, column_types)
    table = read_table(open_data(), open_data, options, column_types, target, read_all_columns=False)
    return drop_unlabeled_rows(table, target)


def drop_unlabeled_rows(table: Table, target: str) -> Table:
    """Remove the rows of `table` whose `target` is missing, in place, and set `table.row_numbers`. Return `table`."""
    labels = table.columns[target]
    is_labeled = ~np.isnan(labels.values) if labels.type.kind == "numeric" else labels.values != MISSING_CODE
    row_numbers = np.arange(1, len(table) + 1) if table.row_numbers is None else table.row_numbers
    table.row_numbers = row_numbers[is_labeled]
    if is_labeled.all():
        return table
    line_numbers = table.line_numbers[~is_labeled]
    note = f"Left out {len(line_numbers):,} row(s) with no label, on line {format_list(line_numbers.tolist(), 5)}."
    if labels.missing_markers:
        markers = format_list(map(repr, labels.missing_markers))
        note += f""" If {markers} is a class, set missing: [""] under 'trainer:'."""
    table.notes.append(note)
    for column in table.columns.values():  # one column at a time, so that the table is never in memory twice
        column.values = column.values[is_labeled]
    if labels.numeric_column:
        labels.numeric_column.values = labels.numeric_column.values[is_labeled]
    table.line_numbers = table.line_numbers[is_labeled]
    return table
