"""Define the records of a table run: its table state file, and the trainer settings in its manifest.

TABLE_STATE_FILE holds the array HEADER_ARRAY, which is a TableHeaderRecord as JSON, and the arrays of a SplitRecord.
"""

from typing import Any, Literal

import numpy as np
from msgspec import Struct, field

from hpsearch.storage.records.model import ColumnTypeRecord, EncoderRecord, LabelType

TABLE_STATE_FILE = "table-state.npz"
TABLE_STATE_FORMAT = 1
Task = Literal["classification", "regression"]


class DefaultsRecord(Struct, kw_only=True, frozen=True):
    """Hold the settings that were inferred when the run was created. A setting that the config specified is None."""

    metric: str | None = None
    epochs: int | None = None
    space: dict[str, Any] | None = None  # as in a config
    trial_count: int | None = None
    threshold: float | None = None  # only for runs that predate threshold selection
    refit: bool = False  # recorded even if the config specified it


class TableOriginRecord(Struct, kw_only=True, frozen=True):
    """Hold the values that determine, together with the manifest, whether a config resumes the run."""

    declared_task: Task | None  # None if the task was inferred
    frame_digests: dict[str, str]  # of the raw cells of each data frame, by its key under `trainer`
    defaults: DefaultsRecord
    declared_models: list[str] | None = None  # the families of `defaults.space`, unless they were the default


class TableHeaderRecord(Struct, kw_only=True):
    format: int
    origin: TableOriginRecord
    target: str
    target_type: ColumnTypeRecord
    classes: list[str]  # empty for regression
    label_type: LabelType
    positive: int | None
    columns: list[str]  # every column except the target, in file order
    ignored: dict[str, str]  # the reason for ignoring each column, by column name
    grouped_by: str | None  # an identifier column with repeated values, by which the split is grouped
    encoder: EncoderRecord  # holds the type of each feature column
    has_rich_encoder: bool  # whether the encoder supports embeddings and target encoding
    notes: list[str]
    ordered_by: str | None = None  # the timestamp of a temporal split
    task_reason: str | None = None  # these three fields are copied to the data summary
    split_reason: str | None = None
    secondary_test: str | None = None
    stacked_names: list[str] = []  # each is stored as an array under the result of `get_stacked_array_name`


class SplitRecord(Struct, kw_only=True):
    """Hold the data split, with one entry per labeled row.

    The rows of the training table come first, followed by those of any validation and test tables.
    """

    fold_assignment: np.ndarray  # the index of the fold that validates on the row; -1 for training only, -2 for test
    groups: np.ndarray  # equal for rows that are not independent
    code_blocks: np.ndarray  # the block for out-of-fold target encoding; covers only the training table
    # The indexes of the test rows that are scored separately.
    secondary_test_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __post_init__(self) -> None:
        if any(
            array.ndim != 1 or array.dtype.kind != "i"
            for array in (self.fold_assignment, self.groups, self.code_blocks)
        ):
            raise ValueError("`fold_assignment`, `groups` and `code_blocks` must be vectors of integers")
        if not len(self.groups) == len(self.fold_assignment) >= len(self.code_blocks):
            raise ValueError("`fold_assignment`, `groups` and `code_blocks` have inconsistent lengths")
        if self.secondary_test_rows.dtype.kind != "i" or not np.all(
            (self.secondary_test_rows >= 0) & (self.secondary_test_rows < len(self.code_blocks))
        ):
            raise ValueError(f"`secondary_test_rows` must be integers from 0 to {len(self.code_blocks) - 1}")


class TrainerIdentityRecord(Struct, kw_only=True, omit_defaults=True):
    """Hold the value of `objective.trainer` in the manifest.

    A setting at its default is omitted, so adding a setting does not change the identity of existing runs.
    """

    target: str
    positive: str | None = None
    folds: int | None = None
    group: str | None = None
    order_by: str | None = None
    split: str = "auto"
    class_weights: str | dict[str, float] | None = None
    columns: dict[str, str] = {}
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: list[str] | None = None
    skip_bad_lines: bool = False
    record_layer_inputs: bool = False
    ensemble: bool = False


def get_stacked_array_name(index: int) -> str:
    return f"stacked.{index}"
