"""Convert a run's table state to and from its file, whose records are declared in `storage.records.table`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.storage.records.model import LabelType
from hpsearch.storage.records.table import (
    TABLE_STATE_FORMAT,
    SplitRecord,
    TableHeaderRecord,
    TableOriginRecord,
    get_stacked_array_name,
)
from hpsearch.tabular.data.dataset import TableState
from hpsearch.tabular.data.serialization import (
    ArchiveError,
    deserialize_column_type,
    deserialize_encoder,
    open_archive,
    serialize_column_type,
    serialize_encoder,
    write_archive,
)


def save_table_state(state: TableState, origin: TableOriginRecord, path: Path) -> None:
    """Atomically write `state` and `origin` to `path`."""
    encoder_record, arrays = serialize_encoder(state.encoder)
    arrays |= {get_stacked_array_name(index): values for index, values in enumerate(state.stacked_values.values())}
    header = TableHeaderRecord(
        format=TABLE_STATE_FORMAT,
        origin=origin,
        target=state.target,
        target_type=serialize_column_type(state.target_type),
        classes=state.class_names,
        label_type=cast(LabelType, state.label_type),
        positive=state.positive_index,
        columns=state.column_names,
        ignored=state.ignored,
        grouped_by=state.grouped_by,
        encoder=encoder_record,
        has_rich_encoder=state.has_rich_encoder,
        notes=state.notes,
        ordered_by=state.ordered_by,
        task_reason=state.task_reason,
        split_reason=state.split_reason,
        secondary_test=state.secondary_test,
        stacked_names=list(state.stacked_values),
    )
    split = SplitRecord(
        fold_assignment=state.fold_assignment,
        groups=state.groups.astype(np.int32),
        code_blocks=state.target_encoding_blocks,
        secondary_test_rows=state.secondary_test_rows,
    )
    write_archive(path, header, arrays | msgspec.structs.asdict(split))


def load_table_origin(path: Path) -> TableOriginRecord:
    """Return the origin record in the header of the state file `path`. Raise UserError if the file is corrupt."""
    with _open_state_file(path) as (header, _):
        return header.origin


def load_table_state(path: Path) -> TableState:
    """Return the table state stored in `path`. Raise UserError if the file is corrupt."""
    with _open_state_file(path) as (header, arrays):
        split = msgspec.convert(
            {name: arrays[name] for name in SplitRecord.__struct_fields__ if name in arrays}, SplitRecord
        )
        encoder = deserialize_encoder(header.encoder, arrays)
        stacked_values = {
            name: arrays[get_stacked_array_name(index)] for index, name in enumerate(header.stacked_names)
        }
    return TableState(
        target=header.target,
        target_type=deserialize_column_type(header.target_type),
        class_names=header.classes,
        label_type=header.label_type,
        positive_index=header.positive,
        column_names=header.columns,
        ignored=header.ignored,
        grouped_by=header.grouped_by,
        encoder=encoder,
        has_rich_encoder=header.has_rich_encoder,
        notes=header.notes,
        fold_assignment=split.fold_assignment,
        groups=split.groups.astype(np.int64),
        target_encoding_blocks=split.code_blocks,
        ordered_by=header.ordered_by,
        task_reason=header.task_reason,
        split_reason=header.split_reason,
        secondary_test=header.secondary_test,
        secondary_test_rows=split.secondary_test_rows,
        stacked_values=stacked_values,
    )


@contextmanager
def _open_state_file(path: Path) -> Iterator[tuple[TableHeaderRecord, Mapping[str, np.ndarray]]]:
    try:
        with open_archive(path, TableHeaderRecord, TABLE_STATE_FORMAT) as content:
            yield content
    except ArchiveError as error:
        raise UserError(
            f"{path} is damaged ({error}). Restore it from a copy, or delete it to have the split recovered from the "
            "run's models."
        ) from None
