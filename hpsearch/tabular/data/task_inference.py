"""Infer whether the numbers of a target are quantities or class numbers.

The evidence is, in order of priority: whether neighboring values have similar features, the shape of the histogram, the
spacing of the values, and the name of the column.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from hpsearch.tabular.data.column_names import match_name
from hpsearch.tabular.data.proxy_model import compute_ranks, sample_rank_features
from hpsearch.tabular.data.request import DatasetRequest, drop_unlabeled_rows
from hpsearch.tabular.io.table import Column, Table
from hpsearch.tabular.io.target import are_labels_numeric

QUANTITY_NAME_PATTERN = (
    r"\w*(count|rating|price|score)s?(?<!account)|cnt|stars?|age|amount|qty|quantity|total|costs?|fees?|fares?|sales"
    r"|sold|units|demand|revenue|income|salary|wages?|duration|length|height|weight|size|(second|minute|hour|day|week"
    r"|month|year)s|visits|claims|clicks|orders|goals|points|children|\w*rooms|(n|nb|no|num|number) \w+|\w+ nb"
)
CLASS_NAME_PATTERN = r"class|category|type|id|code|cluster|group|segment|species|digit|status|range"

SAMPLE_ROW_COUNT = 10_000
MAX_SAMPLE_COLUMN_COUNT = 64
MAX_FEATURE_COUNT = 16
PERMUTATION_COUNT = 200
MIN_FEATURE_Z_SCORE = 5  # a feature depends on the target if its between-value variance is this far above chance
# Roughness is the squared feature distance between neighboring values, divided by its mean under random value orders.
MAX_ORDERED_ROUGHNESS = 0.4
MIN_UNORDERED_ROUGHNESS = 0.65
MIN_FEW_UNORDERED_ROUGHNESS = 0.85  # of few values, random pairs are often neighbors
MAX_P_VALUE = 0.02
MIN_UNORDERED_VARIANCE_FRACTION = 0.05  # weaker features, summed, are no evidence against an order
# Class numbers are often assigned in a natural order, so with at most this many integers an order does not suffice.
MAX_FEW_VALUE_COUNT = 7
# The square root of a Poisson count has a standard deviation of 0.5. These two thresholds are on that scale.
MAX_HISTOGRAM_DIP = 2
MIN_HISTOGRAM_RANGE = 4
MIN_BELL_VALUE_COUNT = 13  # the histogram of fewer classes can be bell-shaped by chance
ZERO_INFLATION_FRACTION = 0.3
MAX_TAIL_ROW_FRACTION = 0.01  # the largest value of a count occurs in at most this fraction of the rows, or 5
MIN_COUNT_DISPERSION = 0.7  # the variance of a count divided by its mean, which is 1 for a Poisson distribution

type FeatureOrder = Literal["ordered", "unordered", "unknown"]


class TaskDecision(NamedTuple):
    """A task decision holds the inferred task of a numeric target, and a clause that states the evidence."""

    is_regression: bool
    evidence: str


def resolve_task(request: DatasetRequest, table: Table, target: str, features: Iterable[Column]) -> str | None:
    """Make the undeclared `target` of `table` numeric, in place, if it is a quantity according to `features`.

    Returns:
        A sentence with the task and its evidence, or None if the target or the settings allow only one task.
    """
    column = table.columns[target]
    numeric_column = column.numeric_column
    if isinstance(request.data, str) or not (numeric_column or are_labels_numeric(column.categories)):
        return None
    value_count = len(np.unique(column.values))
    if value_count <= 2:
        return None
    if request.implied_task:
        decision = TaskDecision(request.implied_task == "regression", "")
    elif numeric_column:
        decision = infer_task(target, column, features)
    else:
        decision = TaskDecision(False, "they are not all stored as numbers")
    column.numeric_column = None
    if numeric_column and decision.is_regression:
        table.columns[target] = replace(numeric_column, label_type="float")
        drop_unlabeled_rows(table, target)
    if request.implied_task:
        return None
    task_text = "a quantity" if decision.is_regression else "classes"
    return f"The {value_count:,} values of '{target}' are taken as {task_text}, because {decision.evidence}."


def infer_task(name: str, target_column: Column, features: Iterable[Column]) -> TaskDecision:
    """Return the task of the categorical `target_column`, named `name`, which must have a `numeric_column`."""
    assert target_column.numeric_column
    labels = target_column.numeric_column.values
    rows = np.flatnonzero(~np.isnan(labels))
    values, counts = np.unique(labels[rows], return_counts=True)
    has_few_values, has_fractions = len(values) <= MAX_FEW_VALUE_COUNT, bool(np.any(values % 1))
    if has_few_values and len(rows) < len(labels):
        return TaskDecision(False, "some labels are not numbers")
    if any(re.fullmatch(r"0\d+", category) for category in target_column.categories):
        return TaskDecision(False, "they have leading zeros")
    if not has_few_values and len(values) > len(rows) / 3:
        return TaskDecision(True, "there are too few rows per value for classes")

    # The zeros of a zero-inflated quantity differ from all other rows, which would conceal the order of those.
    is_zero_inflated = len(values) > 4 and values[0] == 0 and counts[0] > ZERO_INFLATION_FRACTION * len(rows)
    order = measure_feature_order(labels, rows[labels[rows] > 0] if is_zero_inflated else rows, features)
    has_class_name = match_name(CLASS_NAME_PATTERN, name)
    has_quantity_name = not has_class_name and match_name(QUANTITY_NAME_PATTERN, name)
    is_consecutive = bool(np.all(np.diff(values) == 1))
    if order == "ordered" and not has_few_values:
        return TaskDecision(True, "neighbouring values have similar features")
    is_smooth = not has_few_values and _is_histogram_smooth(counts)
    has_two_tails = len(values) >= MIN_BELL_VALUE_COUNT and max(counts[0], counts[-1]) < counts.max() / 4
    if is_smooth and has_two_tails and not has_class_name:
        return TaskDecision(True, "their histogram is bell-shaped")
    if order == "unordered":
        # A category can determine an irregularly spaced quantity, as a product does its price.
        if has_quantity_name and (is_smooth or not is_consecutive or _is_count_distribution(values, counts)):
            return TaskDecision(True, "their distribution and the column's name suggest a quantity")
        if not (has_fractions and _is_regular_grid(values)):
            return TaskDecision(False, "the features of neighbouring values are not especially similar")
    if has_class_name:
        return TaskDecision(False, "the column's name suggests classes and the data does not contradict it")
    if has_fractions:
        return TaskDecision(True, "they have fractions")
    if _is_count_distribution(values, counts):
        return TaskDecision(True, "they are distributed like counts")
    if is_smooth:
        return TaskDecision(True, "their histogram is smooth")
    if has_quantity_name:
        return TaskDecision(True, "the column's name suggests a quantity and the data does not contradict it")
    if has_few_values:
        return TaskDecision(False, "they are few integers that are not distributed like counts")
    if values[0] not in (0, 1) or values[-1] > 1.5 * len(values):
        if _is_regular_grid(values):
            return TaskDecision(True, "they are evenly spaced, but not numbered from 0 or 1")
        if np.mean(counts <= 2) > 0.25:
            return TaskDecision(True, "they have gaps and many are rare")
    return TaskDecision(False, "neither the features nor the histogram shows an order")


def measure_feature_order(labels: np.ndarray, rows: np.ndarray, columns: Iterable[Column]) -> FeatureOrder:
    """Return whether neighboring values of `labels` have more similar means in `columns` than random pairs of values.

    The result is "unknown" if the evidence in `rows` is inconclusive, as it is if no column depends on `labels`.
    """
    rng = np.random.default_rng(0)
    rows = rng.choice(rows, min(len(rows), SAMPLE_ROW_COUNT), replace=False)
    _, codes, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    row_count, value_count = len(rows), len(counts)
    features = sample_rank_features(columns, rows, MAX_SAMPLE_COLUMN_COUNT, rng)
    features = features[np.ptp(features, axis=1) > 0]
    if not len(features) or not 3 <= value_count <= row_count / 2:
        return "unknown"
    features = (features - features.mean(axis=1, keepdims=True)) / features.std(axis=1, keepdims=True)
    means = np.array([np.bincount(codes, feature) / counts for feature in features])
    between_squares = means**2 @ counts
    noise_variances = np.maximum(row_count - between_squares, 0) / (row_count - value_count)
    excess_squares = between_squares - (value_count - 1) * noise_variances
    selected = np.argsort(-excess_squares, kind="stable")[:MAX_FEATURE_COUNT]
    standard_errors = np.sqrt(2 * (value_count - 1)) * noise_variances[selected]
    selected = selected[excess_squares[selected] > MIN_FEATURE_Z_SCORE * standard_errors]
    if not len(selected):
        return "unknown"

    # The first order is the numeric one. Each distance is corrected for the sampling noise of its two means.
    means, noise_variance = means[selected].T, noise_variances[selected].sum()
    distances = np.empty(1 + PERMUTATION_COUNT)
    for index in range(len(distances)):
        order = rng.permutation(value_count) if index else np.arange(value_count)
        weights = 1 / (1 / counts[order[1:]] + 1 / counts[order[:-1]])
        squared_distances = (np.diff(means[order], axis=0) ** 2).sum(axis=1)
        distances[index] = (weights @ squared_distances - len(weights) * noise_variance) / weights.sum()
    roughness, p_value = distances[0] / distances[1:].mean(), np.mean(distances <= distances[0])
    if roughness < MAX_ORDERED_ROUGHNESS and p_value <= MAX_P_VALUE:
        return "ordered"
    are_features_strong = excess_squares[selected].sum() > MIN_UNORDERED_VARIANCE_FRACTION * row_count
    min_roughness = MIN_UNORDERED_ROUGHNESS if value_count > MAX_FEW_VALUE_COUNT else MIN_FEW_UNORDERED_ROUGHNESS
    return "unordered" if roughness > min_roughness and are_features_strong else "unknown"


def _is_histogram_smooth(counts: np.ndarray) -> bool:
    """Return whether the row `counts` of the sorted values are unimodal or autocorrelated, and not merely flat."""
    if counts.var() <= counts.mean():
        return False
    ranks = compute_ranks(counts) - 0.5
    is_autocorrelated = ranks[1:] @ ranks[:-1] > max(0.3, 3 / np.sqrt(len(counts))) * (ranks @ ranks)
    return bool(is_autocorrelated or (np.ptp(np.sqrt(counts)) > MIN_HISTOGRAM_RANGE and _is_unimodal(counts)))


def _is_unimodal(counts: np.ndarray) -> bool:
    """Return whether `counts` rise to their maximum and then fall, apart from sampling noise."""
    heights, peak_index = np.sqrt(counts), int(counts.argmax())
    slopes = heights[: peak_index + 1], heights[peak_index:][::-1]
    return all(np.all(np.maximum.accumulate(slope) - slope <= MAX_HISTOGRAM_DIP) for slope in slopes)


def _is_count_distribution(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the sorted `values`, with `counts` rows each, start at 0 or 1 and have one mode and a thin tail.

    The lowest value is exempt from the single mode, since counts are often zero-inflated.
    """
    if len(values) < 4 or values[0] not in (0, 1) or values[2] != values[0] + 2:
        return False
    mean = np.average(values, weights=counts)
    is_dispersed = np.average((values - mean) ** 2, weights=counts) >= MIN_COUNT_DISPERSION * (mean - values[0])
    has_thin_tail = counts[-1] <= min(max(5, MAX_TAIL_ROW_FRACTION * counts.sum()), counts.max() / 10)
    return bool(is_dispersed and has_thin_tail and _is_unimodal(counts[1:]))


def _is_regular_grid(values: np.ndarray) -> bool:
    """Return whether at least 80% of the gaps between the sorted `values` are equal to the smallest gap."""
    gaps = np.diff(values)
    return bool(np.mean(np.isclose(gaps, gaps.min())) >= 0.8)
