"""Confidence intervals of test metrics, by the delete-a-block jackknife."""

import math
from collections.abc import Callable

import numpy as np

from hpsearch.core.trial import Metrics

BLOCK_COUNT = 30
# A large test set is subsampled to about `SAMPLE_OUTPUT_COUNT` outputs, but at least `MIN_SAMPLE_ROW_COUNT` rows. The
# standard error is then rescaled to the full row count.
SAMPLE_OUTPUT_COUNT, MIN_SAMPLE_ROW_COUNT = 50_000, 2000
UNBOUNDED_METRICS = ("loss", "rmse", "mae")


class Jackknife:
    """Estimates the sampling error of metrics by recomputing them with each block of rows omitted.

    A block consists of whole groups, since the rows of a group are not independent. Blocks are stratified by class.

    Args:
        labels: The class index or float value of each row.
        groups: The group number of each row.
        output_count: The number of classes, or 1 for regression.
    """

    def __init__(self, labels: np.ndarray, groups: np.ndarray, output_count: int) -> None:
        self.labels = labels
        is_classification = labels.dtype.kind != "f"
        _, first_row_by_group, group_by_row = np.unique(groups, return_index=True, return_inverse=True)
        group_order = np.random.default_rng(0).permutation(len(first_row_by_group))
        if is_classification:
            group_order = group_order[np.argsort(labels[first_row_by_group][group_order], kind="stable")]
        group_ranks = np.argsort(group_order)[group_by_row]
        min_class_size = np.unique(labels, return_counts=True)[1].min() if is_classification else len(labels)
        sample_size = max(MIN_SAMPLE_ROW_COUNT, SAMPLE_OUTPUT_COUNT // output_count)
        stride = max(1, min(len(labels) // sample_size, min_class_size // BLOCK_COUNT))
        sample_indexes = np.flatnonzero(group_ranks % stride == 0)
        blocks = group_ranks[sample_indexes] // stride % BLOCK_COUNT
        self._error_scale = math.sqrt(len(sample_indexes) / len(labels))
        self._subsets = [sample_indexes[blocks != block] for block in np.unique(blocks)] if blocks.any() else []

    def compute_replicates(self, compute_metrics: Callable[[np.ndarray], Metrics]) -> dict[str, np.ndarray]:
        """Call `compute_metrics` with the row indexes of each subset, and return each metric's replicates by name.

        A metric that is missing for any subset is omitted.
        """
        results = list(map(compute_metrics, self._subsets))
        names = [name for name in (results[0] if results else ()) if all(name in metrics for metrics in results)]
        return {name: np.array([metrics[name] for metrics in results]) for name in names}

    def compute_margin(self, replicates: np.ndarray) -> float:
        """Return the half-width of the symmetric 95% confidence interval for a metric with these `replicates`."""
        from scipy.special import stdtrit

        degrees_of_freedom = len(replicates) - 1
        t_quantile = stdtrit(degrees_of_freedom, 0.975)
        return float(t_quantile * self._error_scale * math.sqrt(degrees_of_freedom) * replicates.std())

    def compute_interval(self, metric: str, score: float, replicates: np.ndarray) -> list[float]:
        """Return the bounds of the 95% confidence interval of `score` for `metric`, from the jackknife `replicates`.

        The interval is asymmetric, because error metrics are skewed and rates are bounded by 0 and 1.
        """
        margin = self.compute_margin(replicates)
        if metric in UNBOUNDED_METRICS:
            return _compute_log_scale_interval(score, margin)
        if metric == "r2":
            return [1 - bound for bound in reversed(_compute_log_scale_interval(1 - score, margin))]
        class_sizes = np.unique(self.labels, return_counts=True)[1]
        row_count = int(class_sizes.sum() if metric == "accuracy" else class_sizes.min())
        # This is the Wilson interval, where `weight` is z² / n for the effective sample size n that gives `margin`.
        weight = margin**2 / (score * (1 - score)) if margin > 1e-9 and 0 < score < 1 else 1.96**2 / row_count
        half_width = math.sqrt(weight * score * (1 - score) + weight**2 / 4)
        return [abs(round((score + weight / 2 + sign * half_width) / (1 + weight), 12)) for sign in (-1, 1)]


def _compute_log_scale_interval(error: float, margin: float) -> list[float]:
    factor = math.exp(min(margin / error, 5)) if error > 0 else 1
    return [error / factor, error * factor]
