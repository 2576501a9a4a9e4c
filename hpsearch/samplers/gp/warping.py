"""Monotonic transforms that standardize losses and metrics of any sign, magnitude and skew for a Gaussian process."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np


@dataclass(frozen=True)
class WarpingOptions:
    """Tuning constants of the logarithmic transforms.

    Attributes:
        log_offsets: The candidates for c in log(loss − best loss + c), as multiples of the lower quartile of the
            positive distances from the best loss.
        log_scale_ratio: A positive metric is modeled on a log scale if the ratio of its maximum to its minimum
            exceeds this value.
    """

    log_offsets: tuple[float, ...] = (1, 2, 4, 8, 16)
    log_scale_ratio: float = 3


def standardize_values(values: np.ndarray) -> np.ndarray:
    """Return `values` scaled to zero mean and unit variance, or zeros if `values` is constant."""
    return (values - values.mean()) / (values.std() or 1)


def warp_by_half_rank(losses: np.ndarray) -> np.ndarray:
    """Return standardized `losses`, transformed linearly below the median and by rank above the median.

    The rank transform prevents an extreme loss, or a plateau of models that do not learn, from obscuring the
    differences among the low losses. Failed trials, whose losses are infinite, rank last.
    """
    sorted_losses = np.sort(losses)
    ranks = (np.searchsorted(sorted_losses, losses, "left") + np.searchsorted(sorted_losses, losses, "right")) / 2
    warped = np.array(list(map(NormalDist().inv_cdf, (ranks / len(losses)).tolist())))
    median = sorted_losses[min(len(losses) // 2, np.isfinite(losses).sum() - 1)]
    if np.isfinite(median) and (is_below_median := losses < median).any():
        # Halving prevents the difference from overflowing.
        differences = losses[is_below_median] / 2 - median / 2
        differences /= -differences.min() or 1
        warped = np.maximum(warped, 0)
        warped[is_below_median] = differences / (np.sqrt(np.mean(differences**2)) or 1)
    return standardize_values(warped)


def warp_by_log(losses: np.ndarray, options: WarpingOptions) -> np.ndarray:
    """Return standardized `losses` whose upper tail is compressed. Infinite losses receive the highest value."""
    is_finite = np.isfinite(losses)
    if not is_finite.any():
        return np.zeros(len(losses))
    # Halving prevents the difference from overflowing.
    excess_losses = losses[is_finite] / 2 - losses[is_finite].min() / 2
    compressed = _minimize_skewness(excess_losses, options.log_offsets) if excess_losses.any() else excess_losses
    warped = np.full(len(losses), compressed.max() + 0.5 * (compressed.std() or 1))
    warped[is_finite] = compressed
    return standardize_values(warped)


def _minimize_skewness(excess_losses: np.ndarray, relative_offsets: tuple[float, ...]) -> np.ndarray:
    """Return log(excess_losses + c) for the offset c that gives the lowest absolute skewness.

    The candidates for c are `relative_offsets` times the lower quartile of the positive `excess_losses`. A heavy-tailed
    loss results in a small c. An accuracy results in a large c, for which the transform is almost linear.
    """
    lower_quartile = np.quantile(excess_losses[excess_losses > 0], 0.25, method="lower")
    candidates = np.log(excess_losses + lower_quartile * np.array(relative_offsets)[:, None])
    centered = candidates - candidates.mean(axis=1, keepdims=True)
    skewnesses = (centered**3).mean(axis=1) / (centered.std(axis=1) ** 3 + 1e-300)
    return candidates[np.abs(skewnesses).argmin()]


def fit_metric_scaler(
    values: np.ndarray, bounds: list[float], options: WarpingOptions
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that standardizes a metric with the observed `values` and the constraint `bounds`.

    Sizes and durations vary multiplicatively, so the function takes logarithms if all `values` and `bounds` are
    positive and the ratio of the maximum to the minimum of `values` exceeds `options.log_scale_ratio`.
    """
    if not len(values):
        return np.asarray
    uses_log_scale = min(values.min(), *bounds, np.inf) > 0 and values.max() > options.log_scale_ratio * values.min()
    # Dividing by the largest magnitude prevents squares from overflowing.
    magnitude = np.abs(values).max() or 1

    def warp_values(raw_values: np.ndarray) -> np.ndarray:
        return np.log(raw_values) if uses_log_scale else raw_values / magnitude

    mean, deviation = warp_values(values).mean(), warp_values(values).std() or 1
    return lambda raw_values: (warp_values(raw_values) - mean) / deviation
