"""Build the dataset on which a final model is retrained, which has no validation rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.feature_fit import fit_features
from hpsearch.tabular.data.splitting import TEST_FOLD, TRAIN_FOLD
from hpsearch.tabular.data.target_encoding import TARGET_ENCODING_BLOCK_COUNT
from hpsearch.tabular.io.table import MISSING_CODE, Column, Table, normalize_category


def build_refit_dataset(dataset: Dataset, includes_test_rows: bool, is_time_ordered: bool) -> Dataset:
    """Return `dataset` with its validation rows, and its test rows if `includes_test_rows`, as training rows.

    The encoder is fitted again, so that it knows the categories, words and dates of the added rows.
    """
    columns = {
        name: _concatenate_columns([table.columns[name] for table in dataset.tables])
        for name in dataset.encoder.column_types
    }
    is_test_row = (dataset.fold_assignment == TEST_FOLD) & (not includes_test_rows)
    fold_assignment = np.where(is_test_row, TEST_FOLD, TRAIN_FOLD).astype(np.int8)
    # The rows of separate validation and test tables have no block yet. Under a temporal split they are the latest.
    added_rows = np.arange(len(fold_assignment) - len(dataset.target_encoding_blocks))
    added_blocks = np.where(is_time_ordered, -1, added_rows) % TARGET_ENCODING_BLOCK_COUNT
    blocks = np.concatenate([dataset.target_encoding_blocks, added_blocks]).astype(np.int8)
    fitted = fit_features(
        columns,
        dataset.labels,
        len(dataset.class_names),
        fold_assignment,
        blocks,
        is_time_ordered=is_time_ordered,
        is_rich=dataset.state.has_rich_encoder,
        generator_kinds={generator.kind for generator in dataset.encoder.generators},
    )
    return replace(
        dataset,
        tables=[Table(columns, dataset.row_locations[1])],
        fold_assignment=fold_assignment,
        target_encoding_blocks=blocks,
        encoder=fitted.encoder,
        state=replace(dataset.state, stacked_values=fitted.stacked_values),
        generated_columns=fitted.generated_columns,
    )


def _concatenate_columns(columns: Sequence[Column]) -> Column:
    """Return `columns`, which have the same type, as one column in which equivalent categories are merged."""
    if len(columns) == 1:
        return columns[0]
    if columns[0].values.dtype.kind == "f":
        return replace(columns[0], values=np.concatenate([column.values for column in columns]))
    code_by_key: dict[str, int] = {}
    categories, codes = list[str](), []
    for column in columns:
        code_map = []
        for category in column.categories:
            code_map.append(code_by_key.setdefault(normalize_category(category), len(categories)))
            if code_map[-1] == len(categories):
                categories.append(category)
        codes.append(np.array([*code_map, MISSING_CODE], np.int32)[column.values])
    return replace(columns[0], values=np.concatenate(codes), categories=categories)
