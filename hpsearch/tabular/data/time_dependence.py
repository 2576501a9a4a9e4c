"""Detect whether the rows of a table are a time series, or drift with one of its timestamps."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hpsearch.core.errors import format_list
from hpsearch.tabular.data.column_names import match_name
from hpsearch.tabular.data.features.timestamps import Timestamp, find_timestamps
from hpsearch.tabular.data.proxy_model import (
    SAMPLE_ROW_COUNT,
    compute_ranks,
    compute_residuals,
    compute_signals,
    select_features,
)
from hpsearch.tabular.io.table import Column

BIRTH_NAME_PATTERN = r"\w*birth\w*|born|dob|bday"
# These dates are attributes of a row and not the time of its observation, unless the file is sorted by them.
ATTRIBUTE_NAME_PATTERN = (
    r"(buil[dt]|construct|found|establish|manufactur|expir|hire|join|enrol|regist|release|publi|launch|update|modifi"
    r"|renovat|remod|signup|open)\w*|sign(ed)? up|since|first|last|due|member\w*|customer|account"
)
MAX_OBSERVATION_SPAN_DAYS = 40 * 365  # in an unsorted file, a longer span suggests birth or construction dates
MAX_MISSING_FRACTION = 0.1
MIN_SORTED_FRACTION = 0.9  # of the steps between consecutive rows; the others may start another series
MAX_TIMESTAMP_COUNT = 8
MAX_DRIFT_TEST_COUNT = 3

MIN_SERIES_LENGTH = 20
MIN_REGULAR_FRACTION = 0.6  # of the intervals between timestamps, and of their row counts
INTERVAL_TOLERANCE = 0.15  # relative to the median interval, which allows for months of 28 to 31 days
MAX_ROW_COUNT_DISPERSION = 0.25  # 1 for rows that arrive at random, and 0 for a complete panel
MIN_AUTOCORRELATION = 0.2
MIN_AUTOCORRELATION_Z_SCORE = 3.5

MIN_DRIFT_ROW_COUNT = 200
MIN_DRIFT_TIME_COUNT = 8
LATEST_FRACTION = 0.3
MIN_DRIFT_Z_SCORE = 4  # high, because the errors of rows with the same time are correlated
MIN_DRIFT_ERROR_RATIO = 1.2  # of mean squared errors
CALENDAR_PERIOD_DAYS = (1, 7, 365.2425)


class TimeDependence(NamedTuple):
    """A time dependence holds the timestamp that the labels depend on, and the evidence."""

    name: str
    days: np.ndarray  # one element per row
    reason: str
    is_panel: bool = False  # whether the rows are several series with common timestamps
    error_ratio: float | None = None  # the mean squared error of a forecast over that of an interpolation, for drift


def find_time_dependence(features: Mapping[str, Column], labels: np.ndarray) -> TimeDependence | None:
    """Return the timestamp in `features` by which `labels` are a time series or, failing that, drift most, or None."""
    candidates = list(_iter_candidates(features))
    if not candidates:
        return None
    signals = compute_signals(labels)
    # Of two series, such as a date and its month, the one with more timestamps is the finer description.
    for timestamp, days in sorted(candidates, key=lambda candidate: -len(np.unique(candidate[1]))):
        if series := _detect_series(timestamp, days, signals):
            return series
    candidates = [candidate for candidate in candidates if _is_observation_time(*candidate)]
    candidates.sort(key=lambda candidate: not _is_sorted(candidate[1]))
    drifts = [_detect_drift(*candidate, features, signals) for candidate in candidates[:MAX_DRIFT_TEST_COUNT]]
    return max(filter(None, drifts), key=lambda drift: drift.error_ratio or 0, default=None)


def _iter_candidates(features: Mapping[str, Column]) -> Iterator[tuple[Timestamp, np.ndarray]]:
    for timestamp in find_timestamps(features)[:MAX_TIMESTAMP_COUNT]:
        days = timestamp.compute_days(features)
        if np.isnan(days).mean() <= MAX_MISSING_FRACTION and not match_name(BIRTH_NAME_PATTERN, timestamp.name):
            yield timestamp, days


def _is_sorted(days: np.ndarray) -> bool:
    """Return whether nearly all changes between consecutive `days` have the same direction."""
    steps = np.diff(days)
    forward_count, backward_count = np.sum(steps > 0), np.sum(steps < 0)
    return bool(max(forward_count, backward_count) > MIN_SORTED_FRACTION * (forward_count + backward_count))


def _is_observation_time(timestamp: Timestamp, days: np.ndarray) -> bool:
    """Return whether `timestamp`, with the values `days`, may be the time at which each row was observed."""
    if _is_sorted(days):
        return True
    if timestamp.is_year_only or match_name(ATTRIBUTE_NAME_PATTERN, timestamp.name):
        return False
    return bool(np.ptp(np.nanquantile(days, [0.01, 0.99])) <= MAX_OBSERVATION_SPAN_DAYS)


def _detect_series(timestamp: Timestamp, days: np.ndarray, signals: np.ndarray) -> TimeDependence | None:
    """Return the dependence on `days` if they are regularly spaced and `signals` are autocorrelated, else None.

    The lags are one step and the shortest calendar period. Several series are averaged at each time, which cancels
    their levels and needs no key column.
    """
    has_time = ~np.isnan(days)
    times, time_indexes, row_counts = np.unique(days[has_time], return_inverse=True, return_counts=True)
    if len(times) < MIN_SERIES_LENGTH:
        return None
    intervals, count_changes = np.diff(times), np.diff(row_counts)
    interval = float(np.median(intervals))
    if np.mean(np.abs(intervals / interval - 1) <= INTERVAL_TOLERANCE) < MIN_REGULAR_FRACTION:
        return None
    dispersion = np.mean(count_changes**2) / 2 / row_counts.mean()
    if np.mean(count_changes == 0) < MIN_REGULAR_FRACTION and dispersion > MAX_ROW_COUNT_DISPERSION:
        return None
    seasonal_lags = (round(period / interval) for period in CALENDAR_PERIOD_DAYS if period > 1.5 * interval)
    lags = 1, next(seasonal_lags, 1)
    autocorrelation = 0.0
    for signal in signals[:, has_time]:
        means = np.bincount(time_indexes, signal) / row_counts
        if np.ptp(means) > 1e-9 * np.ptp(signal):
            ranks = compute_ranks(means) - 0.5
            autocorrelation = max(autocorrelation, *(ranks[lag:] @ ranks[:-lag] / (ranks @ ranks) for lag in lags))
    if autocorrelation < max(MIN_AUTOCORRELATION, MIN_AUTOCORRELATION_Z_SCORE / np.sqrt(len(times))):
        return None
    series_count = int(np.median(row_counts))
    reason = (
        f"The rows are {'a' if series_count == 1 else f'{series_count:,}'} time series: the times in "
        f"{format_list(map(repr, timestamp.source_names))} are regularly spaced, and the target's autocorrelation is "
        f"{autocorrelation:.2f}."
    )
    return TimeDependence(timestamp.name, days, reason, is_panel=series_count > 1)


def _detect_drift(
    timestamp: Timestamp, days: np.ndarray, columns: Mapping[str, Column], signals: np.ndarray
) -> TimeDependence | None:
    """Return the dependence on `days` if forecasting `signals` is harder than interpolating them, else None.

    Proxy models with equally many training rows predict the same recent rows. The forecast is trained on the earlier
    rows, and the interpolation on rows from the whole period. A season is not drift, so the forecast is the better of a
    model with the time and a model with the calendar only.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(~np.isnan(days)))[:SAMPLE_ROW_COUNT]
    times, signals = days[rows], signals[:, rows]
    if len(rows) < MIN_DRIFT_ROW_COUNT or len(np.unique(times)) < MIN_DRIFT_TIME_COUNT:
        return None
    is_latest = times > np.quantile(times, 1 - LATEST_FRACTION)
    latest_rows, earlier_rows = np.flatnonzero(is_latest), np.flatnonzero(~is_latest)
    if len(latest_rows) < MIN_DRIFT_ROW_COUNT * LATEST_FRACTION / 2:
        return None
    phases = [times % period for period in CALENDAR_PERIOD_DAYS if np.ptp(times[earlier_rows]) > period]
    other_columns = (column for name, column in columns.items() if name not in timestamp.source_names)
    phase_features = [compute_ranks(phase) for phase in phases if np.ptp(phase)]
    calendar_features = select_features(other_columns, rows, signals, rng, phase_features)
    features = np.vstack([calendar_features, *[compute_ranks(times)] * 2])  # nodes then draw the time more often

    def compute_errors(features: np.ndarray, training_rows: np.ndarray, test_rows: np.ndarray) -> np.ndarray:
        return np.asarray((compute_residuals(features, signals, training_rows, test_rows, rng) ** 2).sum(axis=0))

    forecasts = (compute_errors(subset, earlier_rows, latest_rows) for subset in (features, calendar_features))
    forecast_errors = min(forecasts, key=np.sum)
    interpolation_errors = np.empty_like(forecast_errors)
    for half in (np.s_[::2], np.s_[1::2]):
        mixed_rows = np.delete(np.arange(len(rows)), latest_rows[half])[: len(earlier_rows)]
        interpolation_errors[half] = compute_errors(features, mixed_rows, latest_rows[half])
    differences = forecast_errors - interpolation_errors
    if differences.mean() <= MIN_DRIFT_Z_SCORE * differences.std() / np.sqrt(len(differences)):
        return None
    error_ratio = float(forecast_errors.mean() / max(interpolation_errors.mean(), 1e-4 * forecast_errors.mean()))
    if error_ratio < MIN_DRIFT_ERROR_RATIO:
        return None
    reason = (
        f"The rows drift with '{timestamp.name}': a quick model's error on the latest rows is "
        f"{np.sqrt(error_ratio):.1f} times its error under a random split."
    )
    return TimeDependence(timestamp.name, days, reason, error_ratio=error_ratio)
