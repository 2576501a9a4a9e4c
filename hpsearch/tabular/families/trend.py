"""Fit the `Extrapolation` of a fold: the columns that increase with time, and the trend of a continuous target."""

from dataclasses import dataclass, replace

import numpy as np

from hpsearch.tabular.data.features.base import format_output_name
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.families.extrapolation import Extrapolation

MAX_SAMPLE_ROW_COUNT = 20_000
MIN_MONOTONIC_FRACTION = 0.98  # of the rows, which allows for imputed values
PERIOD_COUNT = 8
MIN_PERIOD_ROW_COUNT = 3
# A trend is extrapolated only if the mean change between successive periods exceeds this many standard errors. The
# level of a random walk also moves far, but not steadily in one direction.
MIN_T_STATISTIC = 2.5
MAX_COVARIATE_COUNT = 150  # of each kind: numeric columns, and categories
RIDGE_PENALTY = 1e-3  # per row, for covariates of unit variance
LOG_OFFSET_FRACTION = 0.05  # of the mean label, which is added before the logarithm if a label is 0


@dataclass(frozen=True)
class TimeLayout:
    """The properties of the encoded matrix that `fit_extrapolation` requires. A column is an index into that matrix."""

    time_column: int
    time_mean: float  # the time is proportional to sinh(time_mean + time_std × the value of `time_column`)
    time_std: float
    numeric_count: int  # the number of leading columns, which hold scaled numbers
    category_columns: range
    ordinal_columns: range  # ranks and discrete value indexes

    @classmethod
    def from_encoder(cls, encoder: FeatureEncoder, ordered_by: str) -> TimeLayout | None:
        """Return the layout for the timestamp `ordered_by`, or None if it is not a feature of `encoder`."""
        index_by_name = {feature.name: index for index, feature in enumerate(encoder.numeric_features)}
        index = index_by_name.get(format_output_name(ordered_by, "days"), index_by_name.get(ordered_by))
        if index is None:
            return None
        category_start, rank_start, _, pair_start, _ = encoder.section_offsets
        feature = encoder.numeric_features[index]
        return cls(
            index,
            feature.mean,
            feature.std,
            category_start,
            range(category_start, rank_start),
            range(rank_start, pair_start),
        )


def fit_extrapolation(
    layout: TimeLayout, features: np.ndarray, labels: np.ndarray, row_indexes: np.ndarray
) -> Extrapolation:
    """Return the extrapolation for the training rows `row_indexes` of the encoded matrix `features`.

    `labels` has one element per row of `features`. A trend is fitted only if `labels` are floats.
    """
    row_indexes = row_indexes[np.argsort(features[row_indexes, layout.time_column], kind="stable")]
    is_non_negative = labels[row_indexes].min() >= 0
    row_indexes = row_indexes[
        np.linspace(0, len(row_indexes) - 1, min(len(row_indexes), MAX_SAMPLE_ROW_COUNT), dtype=int)
    ]
    features, labels = features[row_indexes], labels[row_indexes]
    is_monotonic = np.mean(features == np.maximum.accumulate(features), axis=0) >= MIN_MONOTONIC_FRACTION
    columns = [column for column in (*range(layout.numeric_count), *layout.ordinal_columns) if is_monotonic[column]]
    start, end = np.sinh(layout.time_mean + layout.time_std * features[[0, -1], layout.time_column].astype(float))
    extrapolation = Extrapolation(
        clipped_columns=columns,
        lower_bounds=features[:, columns].min(axis=0).tolist(),
        upper_bounds=features[:, columns].max(axis=0).tolist(),
        time_column=layout.time_column,
        time_transform=(layout.time_mean, layout.time_std, float(end), float(end - start) or 1.0),
    )
    if labels.dtype.kind != "f":
        return extrapolation
    covariates = _build_covariates(layout, features, ~is_monotonic)
    slope, growth = _fit_trend(extrapolation.compute_times(features), covariates, labels)
    return replace(extrapolation, slope=slope, growth=growth, min_value=0.0 if is_non_negative else None)


def _build_covariates(layout: TimeLayout, features: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
    """Return the centered numeric columns of `features` for which `is_eligible`, and one-hot frequent categories."""
    numeric_columns = np.flatnonzero(is_eligible[: layout.numeric_count])[:MAX_COVARIATE_COUNT]
    # Category indexes are in descending order of frequency.
    category_count = MAX_COVARIATE_COUNT // max(1, len(layout.category_columns))
    indicators = [features[:, [column]] == np.arange(category_count) for column in layout.category_columns]
    covariates = np.hstack([features[:, numeric_columns], *indicators], dtype=float)
    covariates = covariates[:, np.ptp(covariates, axis=0) > 0]
    return covariates - covariates.mean(axis=0)


def _fit_trend(times: np.ndarray, covariates: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the additive slope and the logarithmic growth of `labels` per unit of `times`. At most one is nonzero.

    The level of each of PERIOD_COUNT periods is estimated jointly with the effects of `covariates`, so that seasons
    and a changing mix of categories are not mistaken for a trend.
    """
    edges = np.quantile(times, np.arange(1, PERIOD_COUNT) / PERIOD_COUNT)
    periods = np.unique(np.searchsorted(edges, times), return_inverse=True)[1]
    period_sizes = np.bincount(periods)
    if len(period_sizes) < PERIOD_COUNT // 2 or period_sizes.min() < MIN_PERIOD_ROW_COUNT or not np.ptp(labels):
        return 0.0, 0.0
    period_times = np.bincount(periods, times) / period_sizes
    design = np.hstack([np.eye(len(period_sizes))[periods], covariates])
    penalties = np.r_[np.zeros(len(period_sizes)), RIDGE_PENALTY * len(labels) * covariates.var(axis=0)]
    gram = design.T @ design + np.diag(penalties)

    def fit_line(values: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the shrunken slope of `values`, and their fitted values with each period's level on a line."""
        coefficients = np.linalg.solve(gram, design.T @ values)
        levels, effects = np.split(coefficients, [len(period_sizes)])
        slope, intercept = np.polyfit(period_times, levels, 1)
        changes = np.diff(levels) / np.diff(period_times)
        t_statistic = np.sign(slope) * changes.mean() * np.sqrt(len(changes)) / (changes.std(ddof=1) or 1e-30)
        shrinkage = 1 - (MIN_T_STATISTIC / t_statistic) ** 4 if t_statistic > MIN_T_STATISTIC else 0.0
        return float(shrinkage * slope), intercept + slope * times + covariates @ effects

    slope, additive_fit = fit_line(labels)
    if labels.min() < 0:
        return slope, 0.0
    offset = 0.0 if labels.min() else LOG_OFFSET_FRACTION * labels.mean()
    growth, log_fit = fit_line(np.log(labels + offset))
    multiplicative_fit = np.exp(log_fit) * (labels.mean() + offset) / np.exp(log_fit).mean() - offset
    is_multiplicative = np.std(labels - multiplicative_fit) < np.std(labels - additive_fit)
    return (0.0, growth) if is_multiplicative else (slope, 0.0)
