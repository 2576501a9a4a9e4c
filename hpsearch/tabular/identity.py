"""Compute the identity of a table objective, and compare it with a stored run's without parsing the table.

The identity covers every property of a table that affects a trial's score, so that a run never mixes incomparable
scores. Runs store the identity's hashes, so the input of each hash function must not change between releases.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpsearch.core.digests import compute_json_digest
from hpsearch.core.files import compute_file_hash
from hpsearch.objectives.supervised import DataSummary
from hpsearch.storage.manifest import list_identity_differences
from hpsearch.storage.records.table import TABLE_STATE_FILE, TableOriginRecord, TrainerIdentityRecord
from hpsearch.storage.run import read_manifest
from hpsearch.tabular.data.dataset import Dataset, restore_dataset
from hpsearch.tabular.data.request import DatasetRequest, is_array_data, is_table
from hpsearch.tabular.data.table_state import load_table_origin, load_table_state
from hpsearch.tabular.io.table import ColumnType, Table, find_column
from hpsearch.tabular.migration.defaults import recover_origin
from hpsearch.tabular.migration.recovery import recover_dataset
from hpsearch.tabular.settings import FRAME_PLACEHOLDERS, TabularSettings, TrainerSettings

INFERRED_KEYS = ("data", "split", "columns")  # the keys of `get_inferred_identity`


class DataFingerprint:
    """The hashes of the data of `request`. They are independent of type inference, and are computed lazily, once."""

    def __init__(self, request: DatasetRequest, trainer: TrainerSettings) -> None:
        self.request = request
        self.frame_keys = [key for key in FRAME_PLACEHOLDERS if getattr(trainer, key) == FRAME_PLACEHOLDERS[key]]

    @cached_property
    def _hashes_by_key(self) -> dict[str, dict[str, str]]:
        hashes = {}
        for key in FRAME_PLACEHOLDERS:
            if isinstance(path := getattr(self.request, key), Path):
                files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
                hashes[key] = {str(file): compute_file_hash(file) for file in files}
        return hashes

    @property
    def file_hashes(self) -> dict[str, str]:
        """Return the content hash of each data file, keyed by file path."""
        return {path: digest for hashes in self._hashes_by_key.values() for path, digest in hashes.items()}

    @property
    def file_identity(self) -> dict[str, Any]:
        """Return the content hash, fraction or bundled dataset name of `data`, `validation` and `test`.

        A setting whose value is a data frame is omitted.
        """
        identity = {key: getattr(self.request, key) for key in FRAME_PLACEHOLDERS if key not in self.frame_keys}
        for key, hashes in self._hashes_by_key.items():
            path = identity[key]
            identity[key] = compute_json_digest(list(hashes.values())) if path.is_dir() else hashes[str(path)]
        return identity

    @cached_property
    def frame_digests(self) -> dict[str, str]:
        """Return the hash of the raw cells of each data frame, by setting name."""
        return {key: _hash_raw_cells(getattr(self.request, key), self.request) for key in self.frame_keys}


def get_trainer_identity(trainer: TrainerSettings, target: str) -> dict[str, Any]:
    """Return the identity's `trainer` entry for the settings `trainer` and the column name `target`.

    The data files, the task and the threshold are separate entries of the identity.
    """
    record = TrainerIdentityRecord(
        target=target,
        positive=trainer.positive,
        folds=trainer.folds,
        group=trainer.group,
        order_by=trainer.order_by,
        split=trainer.split,
        class_weights=trainer.class_weights,
        columns=dict(trainer.columns),
        header=trainer.header,
        separator=trainer.separator,
        decimal=trainer.decimal,
        date_order=trainer.date_order,
        encoding=trainer.encoding,
        sheet=trainer.sheet,
        missing=trainer.missing,
        skip_bad_lines=trainer.skip_bad_lines,
        record_layer_inputs=trainer.record_layer_inputs,
        ensemble=bool(trainer.ensemble),
    )
    return dict(msgspec.to_builtins(record))


def get_inferred_identity(fingerprint: DataFingerprint, dataset: Dataset) -> dict[str, Any]:
    """Return the identity entries `data`, `split` and `columns` of `dataset`, as a run's manifest stores them."""
    table_keys = [key for key in FRAME_PLACEHOLDERS if is_table(getattr(fingerprint.request, key))]
    tables = dict(zip(table_keys, dataset.tables, strict=True))
    data = fingerprint.file_identity | {key: _hash_parsed_table(tables[key]) for key in fingerprint.frame_keys}
    optional_entries = {
        "by_rows": dataset.separates_duplicates,
        "grouped_by": dataset.state.grouped_by,
        "ordered_by": dataset.state.ordered_by,
        "secondary_rows": len(dataset.state.secondary_test_rows),
    }
    return {
        "data": {key: data[key] for key in FRAME_PLACEHOLDERS},
        "split": {"classes": len(dataset.class_names), "rebalanced": dataset.is_rebalanced}
        | {key: value for key, value in optional_entries.items() if value},
        "columns": _hash_column_types(dataset),
    }


def _hash_column_types(dataset: Dataset) -> str:
    summary, encoder = dataset.summary, dataset.encoder
    rescaled_names = [
        name
        for name, column_type in encoder.column_types.items()
        if column_type.unit or column_type.first_year != ColumnType.first_year
    ]
    rescaled_names += [feature.name for feature in encoder.numeric_features if feature.offset]
    text_entries = [summary["text"]] if summary.get("text") else []
    return compute_json_digest(
        [summary["numeric"], summary["dates"], summary["categorical"], *rescaled_names, *text_entries]
    )


def _hash_parsed_table(table: Table) -> str:
    digest = hashlib.sha256()
    for name, column in table.columns.items():
        digest.update(repr((name, column.categories, column.label_type)).encode())
        values = column.values if column.values.dtype.kind == "i" else np.nan_to_num(column.values, nan=np.inf)
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _hash_raw_cells(frame: Any, request: DatasetRequest) -> str:
    """Return a digest of the column names, Arrow types and cells of `frame`, independent of the batch size."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from hpsearch.tabular.io.columns import cast_to_text_or_number
    from hpsearch.tabular.io.reader import open_source

    source = open_source(frame, request.read_options, [])
    digests = [(hashlib.sha256(), hashlib.sha256()) for _ in source.column_names]
    arrow_types: list[str] = []
    for batch in source.batches:
        arrow_types = arrow_types or [str(cells.type) for cells in batch.cells]
        for (length_digest, value_digest), cells in zip(digests, map(cast_to_text_or_number, batch.cells), strict=True):
            if pa.types.is_string(cells.type):
                length_digest.update(np.asarray(pc.binary_length(cells).fill_null(-1)).tobytes())
                concatenated = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells.fill_null("")), "")
                value_digest.update(concatenated[0].as_buffer())
            else:
                length_digest.update(np.asarray(cells.is_valid()).tobytes())
                value_digest.update(np.asarray(cells.fill_null(0)).tobytes())
    return compute_json_digest(
        [source.column_names, arrow_types, [digest.hexdigest() for pair in digests for digest in pair]]
    )


@dataclass(frozen=True)
class StoredTableRun:
    """A stored run with the same data and trainer settings as a config, whose inferred table state can be reused."""

    directory: Path
    inferred_identity: dict[str, Any]
    origin: TableOriginRecord
    task: str

    def load_dataset(self, request: DatasetRequest) -> Dataset:
        """Return the dataset of `request`, read with the run's table state, which is recovered if it was not stored."""
        path = self.directory / TABLE_STATE_FILE
        if path.exists():
            return restore_dataset(request, load_table_state(path))
        return recover_dataset(request, self.directory)


def open_stored_run(
    run_directory: Path, trainer: TrainerSettings, seed: int, fingerprint: DataFingerprint
) -> StoredTableRun | None:
    """Return the run in `run_directory` if it matches `trainer`, `seed` and the files of `fingerprint`, else None.

    The caller must compare `fingerprint.frame_digests` with the run's `origin.frame_digests`.
    """
    manifest = read_manifest(run_directory)
    summary, identity = manifest.data, manifest.objective
    if not summary or identity.get("kind") != TabularSettings.OBJECTIVE_KEY:
        return None
    task = "classification" if summary["classes"] else "regression"
    if trainer.task not in (None, task):
        return None
    if not is_array_data(fingerprint.request.data) and _resolve_target(trainer, summary) != summary["target"]:
        return None
    expected_identity = {"trainer": get_trainer_identity(trainer, summary["target"]), "split_seed": seed}
    if list_identity_differences(identity, expected_identity):
        return None
    if any(identity["data"][key] != value for key, value in fingerprint.file_identity.items()):
        return None
    path = run_directory / TABLE_STATE_FILE
    origin = load_table_origin(path) if path.exists() else recover_origin(run_directory)
    return StoredTableRun(run_directory, {key: identity[key] for key in INFERRED_KEYS}, origin, task)


def _resolve_target(trainer: TrainerSettings, summary: DataSummary) -> str | None:
    column_names = [summary["target"], *summary["numeric"], *summary["categorical"], *summary["ignored"]]
    column_names += summary.get("text", [])
    return find_column(trainer.target, column_names) if trainer.target else None
