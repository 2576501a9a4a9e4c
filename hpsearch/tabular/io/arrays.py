"""Read a table from NumPy arrays: an .npz file or a bundled dataset."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from hpsearch.core.errors import UserError, format_list
from hpsearch.tabular.io.table import MISSING_CODE, Column, ColumnType, Table, check_table_size
from hpsearch.tabular.io.target import is_continuous_target

BUNDLED_DATASETS = ("digits", "iris", "wine", "breast_cancer")
TARGET_NAME = "y"
CORRUPT_NPZ_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TypeError)
TRANSPOSE_BLOCK_ROW_COUNT = 256  # a transpose in cache-sized blocks is many times faster


def read_npz(path: Path, has_labels: bool = True, target_kind: str | None = None) -> Table:
    """Return the arrays X and y of the .npz file `path` as a table with the columns column_1, column_2, ... and y.

    Args:
        path: The path of the file. X has the shape (row_count, ...) and y has row_count elements.
        has_labels: Whether to read y.
        target_kind: "numeric" or "categorical", or None to infer the kind from y.

    Raises:
        UserError: The file is corrupt, contains pickled objects, or lacks valid arrays.
    """
    required_keys = ["x", TARGET_NAME] if has_labels else ["x"]
    try:
        with np.load(path, allow_pickle=False) as archive:
            name_by_key = {name.lower(): name for name in archive.files}
            if not name_by_key.keys() >= set(required_keys):
                raise UserError(f"{path} must contain arrays named X and y, got: {format_list(archive.files)}.")
            arrays = [archive[name_by_key[key]] for key in required_keys]
    except CORRUPT_NPZ_ERRORS:
        raise UserError(
            f"{path} is not an .npz file of plain arrays (pickled objects are never loaded). "
            "Write it with numpy.savez(file, X=features, y=labels)."
        ) from None
    return _build_table(str(path), arrays[0], arrays[1] if has_labels else None, target_kind)


def read_bundled_dataset(name: str, target_kind: str | None) -> Table:
    """Return the dataset `name`, one of BUNDLED_DATASETS. If `target_kind` is None, it is inferred from the labels."""
    with np.load(Path(__file__).with_name("bundled") / f"{name}.npz") as archive:
        table = _build_table(name, archive["X"], archive["y"], target_kind)
        feature_names = archive["names"].tolist()
    table.columns = dict(zip([*feature_names, TARGET_NAME], table.columns.values(), strict=True))
    return table


def _build_table(source_name: str, features: np.ndarray, labels: np.ndarray | None, target_kind: str | None) -> Table:
    if features.dtype.kind not in "fiub" or not features.ndim or not features.size:
        raise UserError(
            f"{source_name}: X must be a non-empty numeric array with one row per example, "
            f"got dtype {features.dtype} and shape {features.shape}."
        )
    features = features.reshape(len(features), -1)
    check_table_size(source_name, *features.shape)
    columns = {
        f"column_{index}": Column(ColumnType("numeric"), values)
        for index, values in enumerate(_transpose_features(features), 1)
    }
    if labels is not None:
        if labels.size != len(features):
            raise UserError(
                f"{source_name}: y must have one label for each of the {len(features)} rows of X, "
                f"got shape {labels.shape}."
            )
        columns[TARGET_NAME] = _build_target_column(source_name, labels.ravel(), target_kind)
    return Table(columns, np.arange(1, len(features) + 1))


def _transpose_features(features: np.ndarray) -> np.ndarray:
    """Return the transpose of `features` as contiguous float32, with NaN in place of infinite values."""
    transposed = np.empty(features.shape[::-1], np.float32)
    with np.errstate(over="ignore"):
        for start in range(0, len(features), TRANSPOSE_BLOCK_ROW_COUNT):
            row_slice = slice(start, start + TRANSPOSE_BLOCK_ROW_COUNT)
            transposed[:, row_slice] = features[row_slice].T
    transposed[np.isinf(transposed)] = np.nan
    return transposed


def _build_target_column(source_name: str, labels: np.ndarray, kind: str | None) -> Column:
    is_numeric = labels.dtype.kind in "fiu"
    if kind == "numeric" and not is_numeric:
        raise UserError(
            f"{source_name}: regression needs numbers, but y has dtype {labels.dtype}. Try --task classification."
        )
    numeric_column = None
    if is_numeric and kind in ("numeric", None):
        numeric_column = Column(ColumnType("numeric"), np.where(np.isfinite(labels), labels, np.nan).astype(float))
        if kind or is_continuous_target(labels):
            return numeric_column
    categories, codes = np.unique(labels, return_inverse=True)
    codes = np.where(labels == labels, codes, MISSING_CODE).astype(np.int32)  # NaN does not equal itself
    label_type = {"i": "int", "u": "int", "f": "float", "b": "bool"}.get(labels.dtype.kind, "text")
    class_names = categories.astype(str).tolist()
    return Column(ColumnType("categorical"), codes, class_names, label_type=label_type, numeric_column=numeric_column)
