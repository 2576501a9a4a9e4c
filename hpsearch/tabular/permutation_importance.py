"""Permutation importance: the increase in validation error when the values of one column are shuffled."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.families.base import Predictor
from hpsearch.tabular.task import FoldValidator


@dataclass(frozen=True, kw_only=True)
class ImportanceOptions:
    """The time budget and the sample sizes of permutation importance."""

    search_time_fraction: float = 0.05  # the time budget, as a fraction of the search's duration
    min_budget_seconds: float = 0.02
    first_batch_timeout_factor: float = 1.6  # the timeout of the first batch, as a multiple of the budget
    min_first_batch_timeout: float = 0.2  # in seconds
    min_batch_size: int = 64
    max_batch_size: int = 1536
    max_row_count: int = 20_000
    max_repeat_count: int = 10  # the number of times that each validation row may be used


DEFAULT_IMPORTANCE_OPTIONS = ImportanceOptions()


def compute_permutation_importance(
    predictors: Sequence[Predictor],
    validator: FoldValidator,
    encoder: FeatureEncoder,
    metric: str,
    search_seconds: float,
    options: ImportanceOptions = DEFAULT_IMPORTANCE_OPTIONS,
) -> dict[str, float]:
    """Return the increase in `metric` when each column of `encoder` is shuffled, by column name in descending order.

    Each of `predictors` is scored on its fold's validation rows, until `options.search_time_fraction` of
    `search_seconds` has elapsed. The result is empty if the first batch times out, as it can with many columns.
    """
    column_names, rng = list(encoder.column_types), np.random.default_rng(0)
    budget_seconds = max(options.search_time_fraction * search_seconds, options.min_budget_seconds)
    first_batch_timeout = max(options.first_batch_timeout_factor * budget_seconds, options.min_first_batch_timeout)
    start_time = time.perf_counter()
    row_queues = [
        np.concatenate([rng.permutation(row_indexes) for _ in range(options.max_repeat_count)])
        for row_indexes in validator.row_indexes_by_fold
    ]
    error_sums = np.zeros(1 + len(column_names))  # the first entry is for the unshuffled rows
    row_count, batch_size = 0, options.min_batch_size
    for fold in itertools.cycle(range(len(predictors))):
        row_indexes, row_queues[fold] = row_queues[fold][:batch_size], row_queues[fold][batch_size:]
        if not len(row_indexes):
            break
        batch, labels = validator.features[row_indexes], validator.task.labels[row_indexes]
        random_rows = validator.features[rng.choice(validator.row_indexes_by_fold[fold], len(row_indexes))]
        for index, name in enumerate([None, *column_names]):
            features = batch if name is None else encoder.replace_column(batch, random_rows, name)
            errors = _compute_row_errors(predictors[fold].predict_outputs(features), labels, metric)
            error_sums[index] += errors.sum(dtype=float)
            if not row_count and time.perf_counter() - start_time > first_batch_timeout:
                return {}
        row_count += len(row_indexes)
        elapsed_seconds = time.perf_counter() - start_time
        remaining_row_budget = int((budget_seconds - elapsed_seconds) / elapsed_seconds * row_count)
        batch_size = min(options.max_batch_size, 2 * batch_size, remaining_row_budget)
        if batch_size < options.min_batch_size or row_count >= options.max_row_count:
            break
    scores = np.sqrt(error_sums / row_count) if metric == "val_rmse" else error_sums / row_count
    importances = zip(column_names, (scores[1:] - scores[0]).tolist(), strict=True)
    return dict(sorted(importances, key=lambda item: -item[1]))


def _compute_row_errors(outputs: np.ndarray, labels: np.ndarray, metric: str) -> np.ndarray:
    if outputs.ndim == 2:
        return -outputs[np.arange(len(labels)), labels]
    return np.abs(outputs - labels) ** (2 if metric == "val_rmse" else 1)
