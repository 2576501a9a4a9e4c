"""Fit a proxy model: a small randomized forest on a sample of a table, which compares candidate splits in milliseconds.

Its features are ranks, so it needs no scaling. Its outputs are the signals of `compute_target_signals`, and its loss is
their squared error, which is the Brier score for classes.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from hpsearch.tabular.data.target_encoding import compute_target_signals
from hpsearch.tabular.io.table import Column

SAMPLE_ROW_COUNT = 4000
MAX_SCREENED_COLUMN_COUNT = 64
MAX_FEATURE_COUNT = 12
SCREENING_BIN_COUNT = 10
TREE_COUNT = 8
TREE_DEPTH = 9
SPLIT_CANDIDATE_COUNT = 4  # the number of random features that each node chooses from
PARENT_WEIGHT = 8  # the weight, in rows, of a node's value in the values of its children


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return the mid-rank of each of `values`, scaled to the range 0 to 1. NaN ranks highest."""
    _, indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[indexes]


def sample_rank_features(
    columns: Iterable[Column], rows: np.ndarray, max_column_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the ranks of `rows` in at most `max_column_count` random `columns`, in shape (column_count, row_count).

    Categories are ranked in random order, because their codes follow the file order, which may be the label order.
    """
    columns = list(columns)
    features = np.empty((min(len(columns), max_column_count), len(rows)))
    for ranks, index in zip(features, rng.permutation(len(columns)), strict=False):
        column = columns[index]
        values = column.values[rows]
        if column.categories:
            values = rng.permutation(len(column.categories) + 1)[values]
        ranks[:] = compute_ranks(values)
    return features


def compute_signals(labels: np.ndarray) -> np.ndarray:
    """Return the centered signals of the class indexes or floats `labels`, in shape (signal_count, row_count)."""
    class_count = 0 if labels.dtype.kind == "f" else max(2, int(labels.max()) + 1)
    signals = compute_target_signals(labels, class_count).astype(float)
    return signals - signals.mean(axis=1, keepdims=True)


def select_features(
    columns: Iterable[Column],
    rows: np.ndarray,
    signals: np.ndarray,
    rng: np.random.Generator,
    extra_features: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """Return the ranks of `rows` in the `columns` that best explain `signals`, followed by `extra_features`.

    The result has the shape (feature_count, row_count).
    """
    features = sample_rank_features(columns, rows, MAX_SCREENED_COLUMN_COUNT, rng)
    explained_squares = []
    for bins in (features * SCREENING_BIN_COUNT).astype(int):
        counts = np.maximum(np.bincount(bins), 1)
        explained_squares.append(sum((np.bincount(bins, signal) ** 2 / counts).sum() for signal in signals))
    return np.vstack([features[np.argsort(explained_squares, kind="stable")[-MAX_FEATURE_COUNT:]], *extra_features])


def compute_residuals(
    features: np.ndarray,
    signals: np.ndarray,
    training_rows: np.ndarray,
    test_rows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fit a forest on `training_rows`, and return its residuals on `test_rows` in shape (signal_count, test_count).

    All trees grow together, one level at a time. A node splits at its mean of the best of a few random features.

    Args:
        features: The result of `select_features`.
        signals: The result of `compute_signals`.
        training_rows: The indexes of the rows to fit on.
        test_rows: The indexes of the rows to predict.
        rng: The source of the candidate features.
    """
    rows, nodes = np.tile(training_rows, TREE_COUNT), np.repeat(np.arange(TREE_COUNT), len(training_rows))
    test_nodes = np.repeat(np.arange(TREE_COUNT), len(test_rows)).reshape(TREE_COUNT, -1)
    training_signals = signals[:, rows]
    node_values = np.repeat(training_signals.mean(axis=1, keepdims=True), TREE_COUNT, axis=1)
    for depth in range(TREE_DEPTH if len(features) else 0):
        node_count = TREE_COUNT << depth
        signal = training_signals[depth % len(signals)]
        feature_indexes, thresholds = _find_splits(features, rows, nodes, node_count, signal, rng)
        nodes = 2 * nodes + (features[feature_indexes[nodes], rows] > thresholds[nodes])
        test_nodes = 2 * test_nodes + (features[feature_indexes[test_nodes], test_rows] > thresholds[test_nodes])
        sums = np.array([np.bincount(nodes, weights, 2 * node_count) for weights in training_signals])
        counts = np.bincount(nodes, minlength=2 * node_count)
        node_values = (sums + PARENT_WEIGHT * np.repeat(node_values, 2, axis=1)) / (counts + PARENT_WEIGHT)
    return np.asarray(signals[:, test_rows] - node_values[:, test_nodes].mean(axis=1))


def estimate_explained_variance(columns: Iterable[Column], rows: np.ndarray, signals: np.ndarray) -> float:
    """Return the fraction of the variance of `signals` that a forest on `columns` predicts for held-out `rows`.

    `signals` has the shape (signal_count, len(rows)).
    """
    rng = np.random.default_rng(0)
    sample = rng.permutation(len(rows))[:SAMPLE_ROW_COUNT]
    signals = signals[:, sample] - signals[:, sample].mean(axis=1, keepdims=True)
    if not signals.any():
        return 0.0
    features = select_features(columns, rows[sample], signals, rng)
    halves = np.array_split(np.arange(len(sample)), 2)
    residuals = [compute_residuals(features, signals, first, second, rng) for first, second in (halves, halves[::-1])]
    return float(1 - np.square(np.hstack(residuals)).sum() / np.square(signals).sum())


def _find_splits(
    features: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    node_count: int,
    signal: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature index and the threshold of each node. `rows`, `nodes` and `signal` are parallel arrays."""
    counts = np.maximum(np.bincount(nodes, minlength=node_count), 1)
    deviations = signal - (np.bincount(nodes, signal, node_count) / counts)[nodes]
    candidates = rng.integers(len(features), size=(SPLIT_CANDIDATE_COUNT, node_count))
    thresholds, gains = np.empty((2, *candidates.shape))
    for index, feature_indexes in enumerate(candidates):
        values = features[feature_indexes[nodes], rows]
        thresholds[index] = np.bincount(nodes, values, node_count) / counts + 1e-9
        is_above = values > thresholds[index][nodes]
        above_counts = np.bincount(nodes, is_above, node_count)
        above_sums = np.bincount(nodes, deviations * is_above, node_count)
        gains[index] = above_sums**2 / np.maximum(above_counts * (counts - above_counts), 1)
    best_indexes = gains.argmax(axis=0), np.arange(node_count)
    return candidates[best_indexes], thresholds[best_indexes]
