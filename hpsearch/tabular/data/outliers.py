"""Detect and winsorize the outliers of a continuous target."""

import numpy as np

# Winsorizing clips this fraction of the labels, starting with the label farthest from the median.
WINSORIZED_FRACTION = 0.05
# Outliers dominate if the standard deviation of the labels exceeds that of the winsorized labels by this factor.
MAX_STD_RATIO = 1.3
# There is a gap if, for some k, the k-th farthest label is farther from the median than the 2k-th by both MIN_GAP_RATIO
# and FIRST_GAP_RATIO ^ (1 / √k). The ratio varies most by chance for the few farthest labels.
MIN_GAP_RATIO, FIRST_GAP_RATIO = 2.5, 25
MAX_ZERO_FRACTION = 0.3  # of the labels; the median of a mostly zero target is useless as a prediction


def winsorize_labels(labels: np.ndarray) -> np.ndarray:
    """Return `labels` with their distance from the median clipped to its 1 − WINSORIZED_FRACTION quantile.

    Labels equal to the median are excluded from the quantile, because most labels may be 0.
    """
    median = np.median(labels)
    distances = np.abs(labels - median)
    if distances.any():
        max_distance = np.quantile(distances[distances > 0], 1 - WINSORIZED_FRACTION, method="lower")
    else:
        max_distance = 0
    return np.clip(labels, median - max_distance, median + max_distance)


def find_extreme_outliers(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the few `labels` that would dominate a squared error and are separated from the others by a gap.

    A heavy tail, such as that of sales, decays smoothly and belongs to the mean, so it has no outliers.
    """
    no_outliers = np.zeros(len(labels), bool)
    if np.mean(labels == 0) > MAX_ZERO_FRACTION or labels.std() <= MAX_STD_RATIO * winsorize_labels(labels).std():
        return no_outliers
    distances = np.abs(labels - np.median(labels))
    sorted_distances = np.sort(distances)[::-1]
    ranks = np.arange(1, int(WINSORIZED_FRACTION * np.count_nonzero(distances)) + 1)
    gap_ratios = np.maximum(MIN_GAP_RATIO, FIRST_GAP_RATIO ** (1 / np.sqrt(ranks)))
    gap_ranks = ranks[sorted_distances[ranks - 1] > gap_ratios * sorted_distances[2 * ranks - 1]]
    return distances >= sorted_distances[gap_ranks[-1] - 1] if len(gap_ranks) else no_outliers
