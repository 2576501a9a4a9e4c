"""Fit a `FeatureEncoder` on the training rows, without using their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from hpsearch.tabular.data.features.base import FeatureGenerator
from hpsearch.tabular.data.preprocessing import (
    MAX_BIN_COUNT,
    CategoricalFeature,
    FeatureEncoder,
    FeaturePair,
    NumericFeature,
)
from hpsearch.tabular.io.table import Column, normalize_category

MAX_ONE_HOT_CATEGORIES = 100
HIGH_CARDINALITY_THRESHOLD = 16  # a column with more values may be embedded or target-encoded
# These limits apply to all columns together, and bound the size of the model file.
MAX_TOTAL_CATEGORIES = 200_000
MAX_TOTAL_DISCRETE_VALUES = 60_000
MAX_TOTAL_PAIR_KEYS = 100_000
# These constants limit the number of columns that have each encoding.
MAX_RANKED_FEATURES = 256
MAX_DISCRETE_FEATURES = 32
MAX_PAIRED_FEATURES = 6
PAIR_ROW_LIMIT = 200_000  # with this many training rows, embeddings learn the interactions without pairs
# A discrete feature needs this many rows per value, on average. Integers need fewer, as they may be identifiers.
MIN_ROWS_PER_INTEGER_VALUE = 3
MIN_ROWS_PER_FLOAT_VALUE = 10
MAX_DISCRETE_FLOAT_VALUES = 2000  # with more distinct floats than this, duplicates are due to rounding
SAMPLE_ROW_COUNT = 50_000
MAX_MEDIAN_TO_IQR_RATIO = 500  # above this, float32 has too little resolution within the interquartile range
HEAVY_TAIL_RATIO = 10  # the maximum absolute deviation from the median, divided by the median absolute deviation
UNSCALED_ASINH_SCALE = 2.0**14  # far above any unscaled value, so that asinh is linear to the precision of float32


def fit_encoder(
    columns: Mapping[str, Column], training_rows: np.ndarray, is_rich: bool, generators: Sequence[FeatureGenerator] = ()
) -> tuple[FeatureEncoder, dict[str, str]]:
    """Fit an encoder for `columns`.

    Args:
        columns: The candidate feature columns, by name, including the outputs of `generators`.
        training_rows: The indexes of the rows to fit on.
        is_rich: Whether to add the inputs of bins, embeddings and target encoding: ranks, discrete values, infrequent
            categories and pairs.
        generators: The fitted feature generators.

    Returns:
        The encoder, and the exclusion reason of each uninformative table column, by name.
    """
    numeric_features, categorical_features, exclusion_reasons = [], [], {}
    category_counts = [len(column.categories) + 1 for column in columns.values() if column.type.kind != "text"]
    unscaled_names = {name for generator in generators for name in generator.unscaled_names}
    category_limit = _compute_category_limit(category_counts) if is_rich else 0
    for name, column in columns.items():
        result: NumericFeature | CategoricalFeature | str
        if column.type.kind == "text":  # a feature only through its generators
            result = "no word is common enough to learn from"
        elif column.type.kind == "categorical":
            result = _fit_categorical_feature(name, column, training_rows, category_limit)
        elif name in unscaled_names:
            result = NumericFeature(name, 0.0, UNSCALED_ASINH_SCALE, 0.0, 1 / UNSCALED_ASINH_SCALE, False)
        else:
            result = _fit_numeric_feature(name, column.values[training_rows])
        if isinstance(result, str):
            exclusion_reasons[name] = result
        elif isinstance(result, NumericFeature):
            numeric_features.append(result)
        else:
            categorical_features.append(result)
    if is_rich and len(numeric_features) - len(unscaled_names) <= MAX_RANKED_FEATURES:
        numeric_features = _limit_discrete_features(
            [
                feature
                if feature.name in unscaled_names
                else _add_knots_and_values(feature, columns[feature.name].values[training_rows])
                for feature in numeric_features
            ]
        )
    feature_pairs = _fit_feature_pairs(categorical_features, columns, training_rows) if is_rich else []

    generated_names = {name for generator in generators for name in generator.output_names}
    generators = [generator for generator in generators if set(generator.output_names) - exclusion_reasons.keys()]
    used_names = generated_names.union(*(generator.source_names for generator in generators))
    exclusion_reasons = {name: reason for name, reason in exclusion_reasons.items() if name not in used_names}
    column_types = {
        name: column.type
        for name, column in columns.items()
        if name not in exclusion_reasons and name not in generated_names
    }
    encoder = FeatureEncoder(column_types, numeric_features, categorical_features, feature_pairs, generators)
    return encoder, exclusion_reasons


def _sample_values(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // SAMPLE_ROW_COUNT]


def _fit_numeric_feature(name: str, values: np.ndarray) -> NumericFeature | str:
    """Return the scaling for the training `values` of the column `name`, or the reason to exclude the column."""
    is_missing = np.isnan(values)
    has_missing = bool(is_missing.any())
    values = values[~is_missing] if has_missing else values
    if not len(values):
        return "empty"
    offset, training_range = _compute_offset(values), [float(values.min()), float(values.max())]
    values = _subtract_offset(values, offset)
    extremes = np.array([values.min(), values.max()])
    if extremes[0] == extremes[1]:
        if not has_missing:
            return "constant"
        return NumericFeature(name, float(extremes[0]), 1.0, 0.0, 1.0, has_missing_indicator=True, offset=offset)

    sample = np.sort(_sample_values(values))
    median = sample[len(sample) // 2]
    distances, max_distance = np.sort(np.abs(sample[sample != median] - median)), np.abs(extremes - median).max()
    median_distance = max(float(distances[len(distances) // 2] if len(distances) else max_distance), 1e-30)
    # A column that is only skewed, such as a percentage that is often 100, keeps a nearly linear scale.
    is_heavy_tailed = max_distance > HEAVY_TAIL_RATIO * median_distance and (
        max_distance > 6 * sample.std(dtype=float) or max_distance > 100 * median_distance
    )
    asinh_scale = median_distance if is_heavy_tailed else min(3 * float(max_distance), 1e37)
    transformed_sample = np.arcsinh((sample - median) / np.float32(asinh_scale))
    # The lower bound prevents extreme outputs for the rare values of a nearly constant column.
    std = max(float(transformed_sample.std()), 0.5 * float(np.arcsinh(median_distance / asinh_scale)))
    return NumericFeature(
        name=name,
        median=float(median),
        asinh_scale=asinh_scale,
        mean=float(transformed_sample.mean()),
        std=std,
        has_missing_indicator=has_missing,
        offset=offset,
        training_range=training_range,
    )


def _compute_offset(values: np.ndarray) -> float:
    """Return the median of `values` if float32 cannot resolve their spread, as for timestamps of one week, else 0."""
    if values.dtype == np.float32 or np.array_equal(values[:1000], values[:1000].astype(np.float32)):
        return 0.0
    lower_quartile, median, upper_quartile = np.quantile(_sample_values(values), [0.25, 0.5, 0.75])
    return float(median) if abs(median) > MAX_MEDIAN_TO_IQR_RATIO * (upper_quartile - lower_quartile) else 0.0


def _subtract_offset(values: np.ndarray, offset: float) -> np.ndarray:
    return (values - offset if offset else values).astype(np.float32, copy=False)


def _add_knots_and_values(feature: NumericFeature, values: np.ndarray) -> NumericFeature:
    """Return `feature` with the rank knots of its training `values`, and their distinct values if it is discrete."""
    values = _subtract_offset(values[~np.isnan(values)], feature.offset)
    distinct_values, counts = np.unique(_sample_values(values), return_counts=True)
    if len(distinct_values) < 3:
        return feature
    # Ties are weighted by the square root of their count. Otherwise a mostly zero column would have few bins for its
    # nonzero values.
    cumulative_weights = np.cumsum(np.sqrt(counts))
    knot_weights = np.linspace(cumulative_weights[0], cumulative_weights[-1], MAX_BIN_COUNT + 1)
    knots = np.unique(distinct_values[np.searchsorted(cumulative_weights, knot_weights)])
    feature = replace(feature, knots=knots.tolist() if len(knots) > 2 else [])
    if np.any(distinct_values % 1):
        max_value_count = min(len(values) / MIN_ROWS_PER_FLOAT_VALUE, MAX_DISCRETE_FLOAT_VALUES)
    else:
        max_value_count = min(len(values) / MIN_ROWS_PER_INTEGER_VALUE, MAX_TOTAL_DISCRETE_VALUES)
    if not HIGH_CARDINALITY_THRESHOLD < len(distinct_values) <= max_value_count:
        return feature
    distinct_values = np.unique(values)
    if len(distinct_values) > max_value_count:
        return feature
    return replace(feature, discrete_values=distinct_values.tolist())


def _limit_discrete_features(features: list[NumericFeature]) -> list[NumericFeature]:
    """Return `features`, with `discrete_values` cleared beyond MAX_DISCRETE_FEATURES or MAX_TOTAL_DISCRETE_VALUES.

    Features with more values have priority, because bins distinguish the smallest fraction of their values.
    """
    value_counts: dict[str, int] = {}  # of the selected features
    for feature in sorted(features, key=lambda feature: -len(feature.discrete_values)):
        total_count = sum(value_counts.values()) + len(feature.discrete_values)
        if len(value_counts) < MAX_DISCRETE_FEATURES and total_count <= MAX_TOTAL_DISCRETE_VALUES:
            value_counts[feature.name] = len(feature.discrete_values)
    return [feature if feature.name in value_counts else replace(feature, discrete_values=[]) for feature in features]


def _compute_category_limit(category_counts: list[int]) -> int:
    """Return the per-column limit of a max-min fair allocation of MAX_TOTAL_CATEGORIES to `category_counts`."""
    remaining_count = MAX_TOTAL_CATEGORIES
    for index, category_count in enumerate(sorted(category_counts)):
        if category_count > (limit := remaining_count // (len(category_counts) - index)):
            return max(limit, MAX_ONE_HOT_CATEGORIES)
        remaining_count -= category_count
    return MAX_TOTAL_CATEGORIES


def _fit_categorical_feature(
    name: str, column: Column, training_rows: np.ndarray, category_limit: int
) -> CategoricalFeature | str:
    """Return the categories of `column` in `training_rows`, or the reason to exclude the column.

    At most `category_limit` categories are kept. If `category_limit` is 0, only the one-hot categories are kept.
    """
    categories = ["", *column.categories]
    counts = np.bincount(column.values[training_rows] + 1, minlength=len(categories))
    if np.count_nonzero(counts) < 2:
        return "empty" if counts[0] else "constant"
    is_frequent = counts >= max(2, len(training_rows) // 5000)
    if not (is_frequent.any() or (category_limit and counts.max() > 1)):
        return "no value is common enough to learn from"
    codes = np.flatnonzero(counts if category_limit else is_frequent).tolist()
    codes.sort(key=lambda code: (-counts[code], normalize_category(categories[code])))
    codes = codes[: category_limit or MAX_ONE_HOT_CATEGORIES]
    frequent_count = int(is_frequent[codes].sum())
    one_hot_count = min(frequent_count, MAX_ONE_HOT_CATEGORIES)
    # This is the Good-Turing estimate: unseen categories are about as probable as those that occurred once.
    unseen_fraction = 1 - float(counts[codes].sum() - np.sum(counts[codes] == 1)) / len(training_rows)
    return CategoricalFeature(
        name=name,
        one_hot_categories=[categories[code] for code in codes[:one_hot_count]],
        has_other=bool(counts[codes[:one_hot_count]].sum() < len(training_rows)),
        infrequent_categories=[categories[code] for code in codes[one_hot_count:]],
        embedded_count=frequent_count,
        unseen_fraction=unseen_fraction,
    )


def _fit_feature_pairs(
    features: list[CategoricalFeature], columns: Mapping[str, Column], training_rows: np.ndarray
) -> list[FeaturePair]:
    """Return the pairs to encode among the MAX_PAIRED_FEATURES `features` with the most categories.

    The pair keys are fitted on `training_rows`. A model learns the interactions of the remaining features directly.
    """
    feature_indexes = sorted(range(len(features)), key=lambda index: -features[index].category_count)
    feature_indexes = feature_indexes[:MAX_PAIRED_FEATURES]
    if len(training_rows) >= PAIR_ROW_LIMIT or len(feature_indexes) < 2:
        return []
    if features[feature_indexes[0]].category_count <= HIGH_CARDINALITY_THRESHOLD:
        return []
    category_indexes = {}
    for index in feature_indexes:
        column = columns[features[index].name]
        category_indexes[index] = features[index].map_category_codes(column)[column.values[training_rows]]
    pairs, remaining_key_count = [], MAX_TOTAL_PAIR_KEYS
    for first_index, second_index in combinations(feature_indexes, 2):
        category_count = features[first_index].category_count
        if category_count <= HIGH_CARDINALITY_THRESHOLD:
            continue
        row_keys = category_indexes[first_index] * FeaturePair.KEY_STRIDE + category_indexes[second_index]
        keys, counts = np.unique(row_keys, return_counts=True)
        is_informative = len(keys) > 1.1 * category_count  # otherwise the first feature almost determines the second
        is_mostly_repeated = counts[counts > 1].sum() > len(training_rows) / 2
        repeated_keys = keys[counts > 1]
        if is_informative and is_mostly_repeated and len(repeated_keys) <= remaining_key_count:
            pairs.append(FeaturePair(first_index, second_index, repeated_keys.tolist()))
            remaining_key_count -= len(repeated_keys)
    return pairs
