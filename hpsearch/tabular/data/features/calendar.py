"""Generate the calendar features of each timestamp, and the differences between timestamps."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from hpsearch.storage.records.dates import CalendarFeature, CalendarRecord, DateDifferenceRecord
from hpsearch.tabular.data.features.base import FeatureGenerator, FitContext, FittedGenerator, format_output_name
from hpsearch.tabular.data.features.expressions import OnnxExpression, compute_sine, fill_missing
from hpsearch.tabular.data.features.screening import DependenceTest, build_indicators
from hpsearch.tabular.data.features.timestamps import (
    SECONDS_PER_DAY,
    Timestamp,
    combine_date,
    combine_days,
    combine_seconds,
    compute_month_start,
    find_timestamps,
    split_date,
)
from hpsearch.tabular.io.table import MISSING_CODE, Column, ColumnType

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder

WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday
DAYS_PER_YEAR = 365.25
# The minimum number of days that the training rows must span for the features of each cycle. Within a single cycle, a
# calendar feature would only duplicate the trend, and would extrapolate it wrongly.
MIN_DAILY_CYCLE_SPAN = 1.9
MIN_WEEKLY_CYCLE_SPAN = 13
MIN_MONTHLY_CYCLE_SPAN = 88
MIN_YEARLY_CYCLE_SPAN = 380
SPAN_OUTLIER_FRACTION = 0.01  # the fraction of the earliest and of the latest rows that does not extend the span
MAX_CALENDAR_COUNT = 6  # the number of timestamps that get the features of their cycles
MAX_DIFFERENCE_COUNT = 10
SAMPLE_ROW_COUNT = 50_000
# With fewer training rows and no temporal split, a cycle gets features only if the labels depend on it.
MIN_UNSCREENED_ROW_COUNT = 5000
# Each cycle is keyed by the feature that gives the position in it, and has its period and all its features.
CYCLES = {
    "hour": (24, ("hour", "hour_sin", "hour_cos")),
    "weekday": (7, ("weekday",)),
    "day_of_month": (31, ("day_of_month",)),
    "month": (12, ("month", "day_of_year", "year_sin", "year_cos")),
}


@dataclass(frozen=True)
class CalendarGenerator(FeatureGenerator):
    """A calendar generator computes `feature_names` from the local time of `timestamp`."""

    kind = "calendar"

    timestamp: Timestamp
    feature_names: list[CalendarFeature]

    @classmethod
    def fit_generators(cls, context: FitContext) -> Iterator[FittedGenerator]:
        timestamps = _find_dated_timestamps(context)
        used_names = {name for timestamp in timestamps for name in timestamp.source_names}
        timestamps += [
            Timestamp({"time": name})
            for name, column in context.columns.items()
            if column.type.kind == "time" and name not in used_names
        ]
        rows = context.training_rows
        if len(rows) > SAMPLE_ROW_COUNT:  # a stride could coincide with a cycle
            rows = np.random.default_rng(0).choice(rows, SAMPLE_ROW_COUNT)
        for index, timestamp in enumerate(timestamps):
            feature_names: list[CalendarFeature] = ["days"] if "year" in timestamp.column_by_component else []
            if index < MAX_CALENDAR_COUNT:
                components = timestamp.extract_components(context.columns)
                components = {key: values[rows] for key, values in components.items()}
                feature_names += _screen_features(_select_features(components), components, timestamp, context)
            if feature_names:
                generator = cls(timestamp, feature_names)
                yield FittedGenerator(generator, generator.generate_columns(context.columns))

    @property
    def source_names(self) -> Sequence[str]:
        return self.timestamp.source_names

    @property
    def output_names(self) -> Sequence[str]:
        return [format_output_name(self.timestamp.name, name) for name in self.feature_names]

    @property
    def unscaled_names(self) -> Collection[str]:
        return [name for name in self.output_names if name.endswith(("_sin", "_cos"))]

    def generate_columns(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        features = _compute_features(self.timestamp.extract_components(columns), self.feature_names)
        return dict(zip(self.output_names, map(_build_column, self.feature_names, features, strict=True), strict=True))

    def serialize(self) -> tuple[Any, dict[str, np.ndarray]]:
        return CalendarRecord(self.timestamp.to_record(), self.feature_names), {}

    @classmethod
    def deserialize(cls, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        record = msgspec.convert(metadata, CalendarRecord)
        return cls(Timestamp.from_record(record.timestamp), record.features)

    def export_onnx(self, graph: GraphBuilder, inputs: Mapping[str, str]) -> dict[str, str]:
        features = _compute_features(self.timestamp.export_components(graph, inputs), self.feature_names)
        tensors = [
            _export_weekday_names(feature) if name == "weekday" else feature.tensor
            for name, feature in zip(self.feature_names, features, strict=True)
        ]
        return dict(zip(self.output_names, tensors, strict=True))


@dataclass(frozen=True)
class DateDifferenceGenerator(FeatureGenerator):
    """A date difference generator computes the number of days from `start` to `end`."""

    kind = "date_difference"

    start: Timestamp
    end: Timestamp

    @classmethod
    def fit_generators(cls, context: FitContext) -> Iterator[FittedGenerator]:
        for start, end in islice(combinations(_find_dated_timestamps(context), 2), MAX_DIFFERENCE_COUNT):
            generator = cls(start, end)
            yield FittedGenerator(generator, generator.generate_columns(context.columns))

    @property
    def source_names(self) -> Sequence[str]:
        return [*self.start.source_names, *self.end.source_names]

    @property
    def output_names(self) -> Sequence[str]:
        return [format_output_name(self.end.name, f"days since {self.start.name}")]

    def generate_columns(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        days = _compute_difference(self.start.extract_components(columns), self.end.extract_components(columns))
        return {self.output_names[0]: Column(ColumnType("numeric"), days)}

    def serialize(self) -> tuple[Any, dict[str, np.ndarray]]:
        return DateDifferenceRecord(self.start.to_record(), self.end.to_record()), {}

    @classmethod
    def deserialize(cls, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        record = msgspec.convert(metadata, DateDifferenceRecord)
        return cls(Timestamp.from_record(record.start), Timestamp.from_record(record.end))

    def export_onnx(self, graph: GraphBuilder, inputs: Mapping[str, str]) -> dict[str, str]:
        start, end = (timestamp.export_components(graph, inputs) for timestamp in (self.start, self.end))
        return {self.output_names[0]: _compute_difference(start, end).tensor}


def _find_dated_timestamps(context: FitContext) -> list[Timestamp]:
    """Return the timestamps of `context` that are finer than a year and have a value in a training row.

    The timestamps with the most values are first.
    """
    timestamps = [timestamp for timestamp in find_timestamps(context.columns) if not timestamp.is_year_only]
    value_counts = {
        timestamp.name: np.isfinite(timestamp.compute_days(context.columns)[context.training_rows]).sum()
        for timestamp in timestamps
    }
    timestamps = [timestamp for timestamp in timestamps if value_counts[timestamp.name]]
    return sorted(timestamps, key=lambda timestamp: -value_counts[timestamp.name])


def _round_to_seconds(days: Any) -> Any:
    """Return `days` as a whole number of seconds, which removes the rounding error of a fraction of a day."""
    return (days * SECONDS_PER_DAY + 0.5) // 1


def _compute_difference(start_components: Mapping[str, Any], end_components: Mapping[str, Any]) -> Any:
    return _round_to_seconds(combine_days(end_components) - combine_days(start_components)) / SECONDS_PER_DAY


def _compute_hour(components: Mapping[str, Any]) -> Any:
    has_time_column = "time" in components or "hour" in components
    seconds = combine_seconds(components) if has_time_column else _round_to_seconds(combine_date(components))
    return seconds % SECONDS_PER_DAY / 3600


def _compute_day(components: Mapping[str, Any]) -> Any:
    return _round_to_seconds(combine_date(components)) // SECONDS_PER_DAY


def _compute_features(components: Mapping[str, Any], feature_names: Sequence[str]) -> list[Any]:
    """Return the values of each of `feature_names` for `components`, which are arrays or ONNX expressions."""
    features, angles = {}, {}
    if "days" in feature_names:
        features["days"] = combine_days(components)
    if any(name.startswith("hour") for name in feature_names):
        features["hour"] = _compute_hour(components)
        angles["hour"] = features["hour"] * (2 * np.pi / 24)
    if "weekday" in feature_names:
        features["weekday"] = (_compute_day(components) + EPOCH_WEEKDAY) % 7
    if any("month" in name or "year" in name for name in feature_names):
        day = _compute_day(components)
        year, features["month"], features["day_of_month"] = split_date(day)
        features["day_of_year"] = day - compute_month_start(year, 1) + 1
        angles["year"] = (features["day_of_year"] - 1) * (2 * np.pi / DAYS_PER_YEAR)
    for cycle, angle in angles.items():
        features |= {f"{cycle}_sin": compute_sine(angle), f"{cycle}_cos": compute_sine(angle + np.pi / 2)}
    return [features[name] for name in feature_names]


def _count_distinct(values: np.ndarray) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def _select_features(components: Mapping[str, np.ndarray]) -> list[CalendarFeature]:
    """Return the features of each cycle that varies in the training rows' `components`, and that they span."""
    if list(components) == ["time"]:
        return ["hour_sin", "hour_cos"] if _count_distinct(components["time"]) > 2 else []
    days = combine_days(components)
    if np.isnan(days).all():
        return []
    span = np.ptp(np.nanquantile(days, [SPAN_OUTLIER_FRACTION, 1 - SPAN_OUTLIER_FRACTION]))
    span /= 1 - 2 * SPAN_OUTLIER_FRACTION
    distinct_days = np.unique(_compute_day(components)[~np.isnan(days)])
    years, months, _ = split_date(distinct_days)
    is_monthly = _count_distinct(12 * years + months) == len(distinct_days)  # such a date stands for its month
    has_days = not is_monthly and "week" not in components

    feature_names: list[CalendarFeature] = []
    hour_count = _count_distinct(_compute_hour(components))
    if span >= MIN_DAILY_CYCLE_SPAN and hour_count > 1:
        feature_names += [] if "time" in components or "hour" in components else ["hour"]
        feature_names += ["hour_sin", "hour_cos"] if hour_count > 2 else []
    if span >= MIN_WEEKLY_CYCLE_SPAN and has_days and _count_distinct(distinct_days % 7) > 1:
        feature_names.append("weekday")
    if span >= MIN_MONTHLY_CYCLE_SPAN and has_days and "day" not in components:
        feature_names.append("day_of_month")
    if span >= MIN_YEARLY_CYCLE_SPAN and _count_distinct(months) > 1:
        feature_names += [] if "month" in components or "quarter" in components else ["month"]
        feature_names += ["day_of_year"] if has_days and "day_of_year" not in components else []
        feature_names += ["year_sin", "year_cos"]
    return feature_names


def _screen_features(
    feature_names: list[CalendarFeature],
    components: Mapping[str, np.ndarray],
    timestamp: Timestamp,
    context: FitContext,
) -> list[CalendarFeature]:
    """Return `feature_names` without the cycles on which the training labels of a small table do not depend.

    `components` are those of `timestamp` in the training rows of `context`.
    """
    if not feature_names or context.is_time_ordered or len(context.training_rows) >= MIN_UNSCREENED_ROW_COUNT:
        return feature_names
    test = DependenceTest(context, [name for key, name in timestamp.column_by_component.items() if key != "date"])
    selected_names: set[str] = set()
    for position_name, (period, cycle_names) in CYCLES.items():
        if set(cycle_names).intersection(feature_names):
            [positions] = _compute_features(components, [position_name])
            angles = positions * (2 * np.pi / period)
            harmonics = np.column_stack([np.sin(angles), np.cos(angles), np.sin(2 * angles), np.cos(2 * angles)])
            if test.is_significant([harmonics, build_indicators(np.floor(positions))]):
                selected_names.update(cycle_names)
    return [name for name in feature_names if name in selected_names]


def _build_column(feature_name: str, values: np.ndarray) -> Column:
    if feature_name == "weekday":
        codes = fill_missing(values, MISSING_CODE).astype(np.int32)
        return Column(ColumnType("categorical"), codes, list(WEEKDAY_NAMES))
    if feature_name == "days":
        return Column(ColumnType("date"), values)
    return Column(ColumnType("numeric"), values.astype(np.float32))


def _export_weekday_names(weekdays: OnnxExpression) -> str:
    """Add nodes that convert `weekdays` to names, with "" for NaN, and return the name of the string tensor."""
    graph = weekdays.graph
    indexes = graph.cast_tensor(fill_missing(weekdays, MISSING_CODE).tensor, np.int64)
    return graph.add_node(
        "LabelEncoder",
        indexes,
        domain="ai.onnx.ml",
        keys_int64s=list(range(len(WEEKDAY_NAMES))),
        values_strings=WEEKDAY_NAMES,
        default_string="",
    )
