"""Fit target and count encodings, which replace each value of a column with statistics of its training rows.

A training row is encoded with the statistics of the other blocks of rows, or the model would learn to recover the row's
label from its encoding. Validation and test rows are encoded with the statistics of all training rows, and contribute
to none.
"""

from typing import NamedTuple

import numpy as np

from hpsearch.tabular.data.outliers import winsorize_labels

TARGET_ENCODING_BLOCK_COUNT = 10
MAX_ENCODED_CLASSES = 8  # the most frequent classes get one output each
# These factors bring the encodings to about the scale of the other inputs.
TARGET_MEAN_SCALE = 2.0
LOG_COUNT_SCALE = 0.25


class TargetEncoding(NamedTuple):
    """A target encoding has one table row for each value of each encoded column, in column order."""

    inference_table: np.ndarray  # float16, of shape (value_count, encoding_width)
    out_of_fold_tables: np.ndarray  # float32, of shape (block_count, value_count, encoding_width), for training rows


def get_target_encoding_width(class_count: int) -> int:
    """Return the number of outputs per encoded column for `class_count` classes, where 0 denotes regression.

    The outputs are the log count and one mean per target signal.
    """
    return 1 + min(MAX_ENCODED_CLASSES, max(1, class_count - 1))


def compute_target_signals(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the signals to average per value, in shape (signal_count, row_count).

    The signals are indicators of the most frequent classes or, if `class_count` is 0, the winsorized `labels`.
    """
    if not class_count:
        return winsorize_labels(labels)[None]
    classes_by_frequency = np.argsort(-np.bincount(labels, minlength=class_count), kind="stable")
    return labels == classes_by_frequency[: get_target_encoding_width(class_count) - 1, None]


def fit_target_encoding(
    features: np.ndarray,
    encoded_columns: np.ndarray,
    training_rows: np.ndarray,
    signals: np.ndarray,
    blocks: np.ndarray,
    is_time_ordered: bool,
) -> TargetEncoding:
    """Return the target encoding of the `encoded_columns` of `features`, fitted on `training_rows`.

    Args:
        features: The output of the feature encoder, of shape (row_count, encoded_column_count).
        encoded_columns: An array of shape (column_count, 3), whose rows start with the index of a column of `features`
            and end with the largest value in that column.
        training_rows: The indexes of the rows to fit on.
        signals: The result of `compute_target_signals`, of shape (signal_count, len(training_rows)).
        blocks: The block index of each of `training_rows`.
        is_time_ordered: Whether a block is encoded from the earlier blocks only.
    """
    signals = signals - signals.mean(axis=1, keepdims=True)
    signals /= np.maximum(signals.std(axis=1, keepdims=True), 1e-30)
    inference_tables, out_of_fold_tables = [], []
    for column_index, _, max_value in encoded_columns.tolist():
        values = features[training_rows, column_index].astype(np.int64)
        block_sums = _compute_block_sums(values, max_value + 1, signals, blocks)
        total_sums = block_sums.sum(axis=1, keepdims=True)
        out_of_fold_sums = (block_sums.cumsum(axis=1) if is_time_ordered else total_sums) - block_sums
        smoothing = _estimate_smoothing(total_sums[0, 0], total_sums[1:, 0])[:, None, None]
        mean_log_count = float(np.log1p(total_sums[0, 0, values]).mean())
        inference_tables.append(_compute_encodings(total_sums, smoothing, mean_log_count)[:, 0].T)
        out_of_fold_tables.append(_compute_encodings(out_of_fold_sums, smoothing, mean_log_count).transpose(1, 2, 0))
    return TargetEncoding(
        np.concatenate(inference_tables).astype(np.float16),
        np.ascontiguousarray(np.hstack(out_of_fold_tables), np.float32),
    )


def _compute_block_sums(values: np.ndarray, value_count: int, signals: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return the row count and the sum of each of `signals` for each combination of `blocks` and `values`.

    The result has the shape (1 + signal_count, block_count, value_count), with the row counts first.
    """
    flat_indexes = blocks.astype(np.int64) * value_count + values
    sums = [
        np.bincount(flat_indexes, weights, TARGET_ENCODING_BLOCK_COUNT * value_count) for weights in (None, *signals)
    ]
    return np.array(sums, np.float32).reshape(-1, TARGET_ENCODING_BLOCK_COUNT, value_count)


def _estimate_smoothing(counts: np.ndarray, signal_sums: np.ndarray) -> np.ndarray:
    """Return the weight of the prior mean for each signal, in rows, from the per-value `counts` and `signal_sums`.

    The weight is the within-value variance divided by the between-value variance, so the encodings of an uninformative
    column are close to 0.
    """
    is_observed, row_count = counts > 0, counts.sum()
    explained_squares = (signal_sums[:, is_observed] ** 2 / counts[is_observed]).sum(axis=1)
    within_variance = (row_count - explained_squares) / max(row_count - is_observed.sum(), 1)
    excess_squares = explained_squares - (is_observed.sum() - 1) * within_variance
    between_variance = excess_squares / max(row_count - (counts**2).sum() / row_count, 1)
    return np.clip(within_variance / np.maximum(between_variance, 1e-6), 0.3, 1000)


def _compute_encodings(sums: np.ndarray, smoothing: np.ndarray, mean_log_count: float) -> np.ndarray:
    """Return log counts centered on `mean_log_count` and means shrunk by `smoothing`, in the shape of `sums`.

    `sums` has the layout of the result of `_compute_block_sums`.
    """
    counts, signal_sums = sums[:1], sums[1:]
    return np.concatenate(
        [LOG_COUNT_SCALE * (np.log1p(counts) - mean_log_count), TARGET_MEAN_SCALE * signal_sums / (counts + smoothing)]
    )
