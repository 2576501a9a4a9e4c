"""Detect differences between the rows passed to a model and its training data."""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from hpsearch.tabular.data.features.timestamps import find_timestamps
from hpsearch.tabular.data.preprocessing import CategoricalFeature, FeatureEncoder, NumericFeature
from hpsearch.tabular.io.table import MISSING_CODE, Column, Table

# Drift is reported when one of these fractions of the rows is exceeded.
MAX_EXCESS_UNSEEN_FRACTION = 0.1  # unseen categories, in addition to the fraction estimated in training
MAX_EXTREME_FRACTION = 0.01  # values outside the training range by more than the width of that range
MAJORITY_FRACTION = 0.5  # values outside the training range, or missing in a column that was complete in training
# A majority of at most this many rows may be chance, so its values must be outside the range by MIN_RELATIVE_DISTANCE.
MIN_MAJORITY_ROW_COUNT = 20
MIN_RELATIVE_DISTANCE = 0.05  # in widths of the training range
# A forecast's dates and years may exceed the training range by 50 years. A larger distance suggests a wrong century.
FORECAST_HORIZON_BY_COMPONENT = {"date": 50 * 365, "year": 50}
MAX_NOTE_COUNT = 8


class DriftDetector:
    """A drift detector accumulates statistics over tables, and compares them with `encoder`'s training statistics."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self.encoder = encoder
        # A generated feature drifts only if its source column does.
        self.numeric_features = [
            feature for feature in encoder.numeric_features if feature.name in encoder.column_types
        ]
        self.categorical_features = [
            feature for feature in encoder.categorical_features if feature.name in encoder.column_types
        ]
        self.row_count = 0
        # Each counter maps a column name to a row count.
        self.missing_counts: Counter[str] = Counter()
        self.out_of_range_counts: Counter[str] = Counter()
        self.distant_counts: Counter[str] = Counter()
        self.extreme_counts: Counter[str] = Counter()
        self.unseen_counts: Counter[str] = Counter()
        self.unseen_examples: dict[str, str] = {}

    def add_table(self, table: Table) -> None:
        """Add the rows of `table`, which must have every column of the encoder, to the statistics."""
        self.row_count += len(table)
        get_components = cache(partial(_find_date_components, table))
        for numeric_feature in self.numeric_features:
            self._add_numeric_values(numeric_feature, table.columns[numeric_feature.name].values, get_components)
        for categorical_feature in self.categorical_features:
            self._add_categorical_values(categorical_feature, table.columns[categorical_feature.name])

    def describe_drift(self) -> list[str]:
        """Return one note per drifted column, up to MAX_NOTE_COUNT, then a note that counts the remaining columns."""
        descriptions = [
            *map(self._describe_categorical_drift, self.categorical_features),
            *map(self._describe_numeric_drift, self.numeric_features),
        ]
        notes = [description for description in descriptions if description]
        if len(notes) <= MAX_NOTE_COUNT:
            return notes
        return [*notes[:MAX_NOTE_COUNT], f"So it is for {len(notes) - MAX_NOTE_COUNT:,} more columns."]

    def _add_numeric_values(
        self, feature: NumericFeature, values: np.ndarray, get_components: Callable[[], dict[str, str]]
    ) -> None:
        """Count the unusual `values` of `feature`. `get_components` returns the result of `_find_date_components`."""
        if not feature.has_missing_indicator and np.isnan(values.max()):
            self.missing_counts[feature.name] += int(np.isnan(values).sum())
        if not feature.training_range:
            return
        low, high = feature.training_range
        if np.fmin.reduce(values) < low or np.fmax.reduce(values) > high:
            component = get_components().get(feature.name)
            if component and component not in FORECAST_HORIZON_BY_COMPONENT:  # a valid month or day of a later date
                return
            horizon = FORECAST_HORIZON_BY_COMPONENT.get(component or "", 0)
            distances = np.fmax(np.fmax(low - values, np.where(values > high + horizon, values - high, 0)), 0)
            self.distant_counts[feature.name] += int(np.sum(distances > MIN_RELATIVE_DISTANCE * (high - low)))
            self.out_of_range_counts[feature.name] += int(np.count_nonzero(distances))
            self.extreme_counts[feature.name] += int(np.sum(distances > high - low))

    def _add_categorical_values(self, feature: CategoricalFeature, column: Column) -> None:
        is_unseen = (feature.map_category_codes(column) == feature.category_count)[column.values]
        if is_unseen.any():
            self.unseen_counts[feature.name] += int(is_unseen.sum())
            code = column.values[is_unseen.argmax()]
            example = "an empty cell" if code == MISSING_CODE else repr(column.categories[code][:40])
            self.unseen_examples.setdefault(feature.name, example)

    def _describe_categorical_drift(self, feature: CategoricalFeature) -> str | None:
        name = feature.name
        expected_fraction = feature.unseen_fraction if feature.unseen_fraction is not None else float(feature.has_other)
        sampling_margin = 3 * np.sqrt(expected_fraction * (1 - expected_fraction) * self.row_count)
        max_count = (expected_fraction + MAX_EXCESS_UNSEEN_FRACTION) * self.row_count + sampling_margin
        if self.unseen_counts[name] <= max_count:
            return None
        description = f"has a value that is new, such as {self.unseen_examples[name]}"
        return self._format_note(name, self.unseen_counts[name], description)

    def _describe_numeric_drift(self, feature: NumericFeature) -> str | None:
        name, majority_count = feature.name, max(MAJORITY_FRACTION * self.row_count, MIN_MAJORITY_ROW_COUNT)
        if self.missing_counts[name] > majority_count:
            return self._format_note(name, self.missing_counts[name], "is missing, which it never was")
        if self.extreme_counts[name] > MAX_EXTREME_FRACTION * self.row_count:
            count, description = self.extreme_counts[name], "lies far outside"
        elif (
            self.out_of_range_counts[name] > majority_count
            or self.distant_counts[name] > MAJORITY_FRACTION * self.row_count
        ):
            count, description = self.out_of_range_counts[name], "lies outside"
        else:
            return None
        is_date = self.encoder.column_types[name].kind == "date"
        low, high = (
            str(np.datetime64(int(bound), "D")) if is_date else f"{bound:.6g}" for bound in feature.training_range
        )
        return self._format_note(name, count, f"{description} their range, {low} to {high}")

    def _format_note(self, name: str, affected_count: int, description: str) -> str:
        return f"Unlike the training rows: in {affected_count:,} of {self.row_count:,} rows, '{name}' {description}."


def _find_date_components(table: Table) -> dict[str, str]:
    """Return the component, such as "year", of each column of `table` that is part of a date, by column name."""
    return {
        name: component
        for timestamp in find_timestamps(table.columns)
        for component, name in timestamp.column_by_component.items()
        if component not in ("time", "hour", "minute")
    }
