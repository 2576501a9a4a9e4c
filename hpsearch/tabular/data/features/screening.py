"""Test whether the labels of a small table depend on a calendar cycle, since useless inputs increase its error."""

from collections.abc import Collection, Iterable

import numpy as np

from hpsearch.tabular.data.features.base import FitContext
from hpsearch.tabular.io.table import Column

SIGNIFICANCE_LEVEL = 0.005
MAX_INDICATOR_COUNT = 8  # the number of most common classes, or categories of a column, that get an indicator
MAX_COVARIATE_COUNT = 100
MIN_ROWS_PER_COVARIATE = 10
WINSORIZED_FRACTION = 0.01
RANK_TOLERANCE = 1e-6


class DependenceTest:
    """A dependence test is an F-test on the training rows of `context`, adjusted linearly for the other columns.

    The columns `excluded_names` are not adjusted for.
    """

    def __init__(self, context: FitContext, excluded_names: Collection[str]) -> None:
        rows = context.training_rows
        max_count = min(MAX_COVARIATE_COUNT, len(rows) // MIN_ROWS_PER_COVARIATE)
        columns = [
            column
            for name, column in context.columns.items()
            if name not in excluded_names and column.type.kind != "text"
        ]
        covariates = np.column_stack(
            [np.ones(len(rows)), *(_encode_column(column, rows) for column in columns[:max_count])]
        )
        self.covariate_basis = _orthonormalize(covariates[:, : 1 + max_count])
        labels = context.labels[rows]
        targets = build_indicators(labels, MAX_INDICATOR_COUNT) if context.class_count else _standardize(labels)
        self.residuals = self._remove_covariates(targets[:, :1] if context.class_count == 2 else targets)

    def is_significant(self, designs: Iterable[np.ndarray]) -> bool:
        """Return whether the labels depend on any of `designs`, each of shape (training_row_count, column_count)."""
        from scipy.special import fdtrc

        for design in designs:
            basis = _orthonormalize(self._remove_covariates(np.nan_to_num(design)))
            tested_count = basis.shape[1]
            residual_count = len(basis) - self.covariate_basis.shape[1] - tested_count
            if not tested_count or residual_count < 1:
                continue
            explained = np.sum((basis.T @ self.residuals) ** 2, axis=0)
            unexplained = np.maximum(np.sum(self.residuals**2, axis=0) - explained, RANK_TOLERANCE)
            p_values = fdtrc(tested_count, residual_count, explained / tested_count / (unexplained / residual_count))
            if p_values.min() * len(p_values) < SIGNIFICANCE_LEVEL:
                return True
        return False

    def _remove_covariates(self, matrix: np.ndarray) -> np.ndarray:
        return np.asarray(matrix - self.covariate_basis @ (self.covariate_basis.T @ matrix))


def build_indicators(values: np.ndarray, max_count: int | None = None) -> np.ndarray:
    """Return one 0/1 column for each of the `max_count` most common `values`, or for each value."""
    distinct_values, counts = np.unique(values, return_counts=True)
    return np.asarray(values[:, None] == distinct_values[np.argsort(-counts, kind="stable")[:max_count]], float)


def _encode_column(column: Column, rows: np.ndarray) -> np.ndarray:
    values = column.values[rows]
    return build_indicators(values, MAX_INDICATOR_COUNT) if column.type.kind == "categorical" else _standardize(values)


def _standardize(values: np.ndarray) -> np.ndarray:
    """Return `values` winsorized and standardized as a column of shape (row_count, 1), with 0 for NaN."""
    if np.isnan(values).all():
        return np.zeros((len(values), 1))
    values = np.clip(values.astype(float), *np.nanquantile(values, [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION]))
    return np.asarray(np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))[:, None])


def _orthonormalize(matrix: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the columns of `matrix`, which must have about unit scale."""
    vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(vectors[:, singular_values > RANK_TOLERANCE])
