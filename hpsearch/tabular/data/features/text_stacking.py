"""Fit ridge regressions of the labels on TF-IDF vectors, and return their out-of-fold predictions as scores.

For each fold, an outer model is fitted on the fold's training rows and scores all other rows. The training rows are
divided into parts, and each part is scored by an inner model that is fitted on the other parts. Under cross-validation
the parts are the other folds, so two folds share each inner model, and 5 folds need 5 + 10 models.
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpsearch.tabular.data.features.base import FitContext
from hpsearch.tabular.data.outliers import winsorize_labels
from hpsearch.tabular.data.threads import run_jobs_in_threads

if TYPE_CHECKING:
    from scipy.sparse import csr_array

INNER_PART_COUNT = 5
# With fewer folds, a model that omits two has too few rows. With more, there are too many pairs of folds.
PAIRED_FOLD_COUNTS = range(4, 11)
MAX_CLASS_SCORE_COUNT = 32  # more classes are represented by random codes of this length
CLASSIFICATION_PENALTY = 0.8
REGRESSION_PENALTY = 4.0
PRIOR_TEXT_COUNT = 2  # shrinks the mean target of a rare n-gram toward 0
RELATIVE_TOLERANCE = 0.05
MAX_ITERATION_COUNT = 20


class StackedModel(NamedTuple):
    """A linear model for new rows, with the scores of the table that it was fitted on."""

    coefficients: np.ndarray  # float16, of shape (ngram_count, score_count)
    scores: np.ndarray  # float32, of shape (score_count, fold_count, row_count); see `FittedGenerator.stacked_values`


def get_score_count(class_count: int) -> int:
    """Return the number of scores per row for `class_count` classes, where 0 denotes regression."""
    return {0: 2, 1: 1, 2: 1}.get(class_count, min(class_count, MAX_CLASS_SCORE_COUNT))


def fit_stacked_model(vectors: csr_array, codes: np.ndarray, context: FitContext) -> StackedModel:
    """Return the scores of the rows of `context`, whose TF-IDF vectors are `vectors[codes]`, and a model for new rows.

    That model is the mean of the outer models or, under a temporal split, the outer model with the most rows.
    """
    masks, fold_count = context.training_masks, len(context.training_masks)
    # The key of a model is its packed training mask. Each use is a fold, and the rows that the model scores for it.
    uses_by_key: dict[bytes, list[tuple[int, np.ndarray]]] = {}
    outer_keys = [np.packbits(mask).tobytes() for mask in masks]
    for fold, mask in enumerate(masks):
        uses_by_key.setdefault(outer_keys[fold], []).append((fold, np.flatnonzero(~mask)))
        for is_in_part in _iter_inner_parts(context, mask):
            key = np.packbits(mask & ~is_in_part).tobytes()
            uses_by_key.setdefault(key, []).append((fold, np.flatnonzero(is_in_part)))
    final_keys = [outer_keys[masks.sum(axis=1).argmax()]] if context.is_time_ordered else outer_keys

    score_count = get_score_count(context.class_count)
    scores = np.zeros((score_count, fold_count, len(codes)), np.float32)
    mean_coefficients = np.zeros((vectors.shape[1], score_count), np.float32)

    def fit_model(key: bytes) -> np.ndarray:
        rows = np.flatnonzero(np.unpackbits(np.frombuffer(key, np.uint8)))
        coefficients = _fit_coefficients(vectors, codes[rows], context.labels[rows], context.class_count)
        for fold, scored_rows in uses_by_key[key]:
            distinct_codes, code_indexes = np.unique(codes[scored_rows], return_inverse=True)
            scores[:, fold, scored_rows] = (vectors[distinct_codes] @ coefficients)[code_indexes].T
        return coefficients

    results = run_jobs_in_threads(partial(fit_model, key) for key in uses_by_key)
    for key, coefficients in zip(uses_by_key, results, strict=True):
        mean_coefficients += final_keys.count(key) / len(final_keys) * coefficients
    return StackedModel(mean_coefficients.astype(np.float16), scores)


def _iter_inner_parts(context: FitContext, training_mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the masks of a partition of `training_mask` that splits no group. Temporal parts are periods."""
    if len(context.training_masks) in PAIRED_FOLD_COUNTS and not context.is_time_ordered:
        parts = context.fold_assignment
    else:
        blocks = np.unique(context.blocks[training_mask])
        parts = np.searchsorted(blocks, context.blocks) * INNER_PART_COUNT // max(len(blocks), 1)
    return (training_mask & (parts == part) for part in np.unique(parts[training_mask]))


def _compute_targets(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the centered regression targets for `labels`, of about unit scale and of shape (row_count, score_count).

    A continuous label gives its winsorized value and its rank, so that a heavy tail dominates neither score.
    """
    if not class_count:
        _, value_indexes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        targets = np.column_stack([winsorize_labels(labels), (counts.cumsum() - counts / 2)[value_indexes]])
    elif class_count <= 2:
        targets = labels[:, None].astype(float)
    elif class_count <= MAX_CLASS_SCORE_COUNT:
        targets = np.eye(class_count)[labels]
    else:
        targets = np.random.default_rng(0).choice([-1.0, 1.0], (class_count, MAX_CLASS_SCORE_COUNT))[labels]
    targets -= targets[0]  # makes a constant column exactly 0
    targets -= targets.mean(axis=0)
    variances = targets.var(axis=0).mean() if class_count else targets.var(axis=0)
    return targets / np.sqrt(np.where(variances > 0, variances, 1))


def _fit_coefficients(vectors: csr_array, codes: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the float32 coefficients of a model of `labels` on `vectors[codes]`, with one column per score."""
    if not len(codes):
        return np.zeros((vectors.shape[1], get_score_count(class_count)), np.float32)
    # The rows with one text are equivalent to one row with their mean target, weighted by their count.
    distinct_codes, code_indexes, counts = np.unique(codes, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(code_indexes, target) for target in _compute_targets(labels, class_count).T])
    vectors, targets = vectors[distinct_codes], (sums / counts[:, None]).astype(np.float32)
    scales = _compute_ngram_scales(vectors, targets)
    vectors.data *= scales[vectors.indices]
    penalty = CLASSIFICATION_PENALTY if class_count else REGRESSION_PENALTY
    coefficients: np.ndarray = scales[:, None] * solve_ridge(vectors, targets, counts, penalty)
    return coefficients


def _compute_ngram_scales(vectors: csr_array, targets: np.ndarray) -> np.ndarray:
    """Return a scale for each n-gram of `vectors`, which grows with the magnitude of the mean `targets` of its texts.

    Like the naive Bayes weights of NBSVM, the scales lower the penalty of informative n-grams. They preserve the
    Frobenius norm of `vectors`.
    """
    from scipy.sparse import csr_array

    entries = csr_array((np.ones_like(vectors.data), vectors.indices, vectors.indptr), vectors.shape)
    magnitudes = np.linalg.norm(entries.T @ targets, axis=1) / (entries.sum(axis=0) + PRIOR_TEXT_COUNT)
    np.square(vectors.data, out=entries.data)  # in place, because a copy of the matrix would set the peak memory
    squared_norms = entries.sum(axis=0)
    scales: np.ndarray = np.sqrt(magnitudes * (squared_norms.sum() / ((magnitudes * squared_norms).sum() or 1)))
    return scales


def solve_ridge(
    vectors: csr_array, targets: np.ndarray, weights: np.ndarray, penalty: float, tolerance: float = RELATIVE_TOLERANCE
) -> np.ndarray:
    """Return the C that minimizes Σ `weights` × (`vectors` @ C − `targets`)² + `penalty` × Σ C², without intercept.

    Conjugate gradients solve the dual problem for all columns of `targets` at once, to the relative residual
    `tolerance` or for MAX_ITERATION_COUNT iterations.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    scales = np.sqrt(weights, dtype=np.float32)[:, None]
    transposed_vectors = vectors.T

    def compute_coefficients(dual: np.ndarray) -> np.ndarray:
        coefficients: np.ndarray = transposed_vectors @ (scales * dual.reshape(targets.shape))
        return coefficients

    def multiply_kernel(dual: np.ndarray) -> np.ndarray:
        product: np.ndarray = (scales * (vectors @ compute_coefficients(dual))).ravel() + penalty * dual
        return product

    kernel = LinearOperator((targets.size, targets.size), multiply_kernel, dtype=np.float32)
    right_side = (scales * targets).astype(np.float32).ravel()
    return compute_coefficients(cg(kernel, right_side, rtol=tolerance, maxiter=MAX_ITERATION_COUNT)[0])
