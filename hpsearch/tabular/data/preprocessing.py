"""Encode the columns of a table as a float32 matrix that does not depend on the labels.

An encoded row has these sections, in order:

1. Each numeric feature, scaled, then an indicator for each numeric feature that had missing values in training.
2. The category index of each categorical feature.
3. The ranks of numeric features, from 0 to 1.
4. The value index of each discrete numeric feature.
5. The index of each pair of categorical features.

Only a rich encoder has sections 3 to 5. An index equal to the number of values denotes a value unseen in training. A
feature is either a column of the table or an output of a `FeatureGenerator`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hpsearch.tabular.data.features.base import FeatureGenerator
from hpsearch.tabular.io.table import Column, ColumnType, Table, normalize_category

MAX_BIN_COUNT = 64
INFERENCE_BLOCK_ROW_COUNT = 768  # with this many rows, a model's activations fit in the CPU cache
BLOCK_CELL_COUNT = 200_000
MAX_FLOAT32 = np.finfo(np.float32).max


@dataclass(frozen=True)
class NumericFeature:
    """A numeric feature is scaled to (asinh((x − median) / asinh_scale) − mean) / std.

    asinh is nearly linear within `asinh_scale` of the median and logarithmic beyond, which compresses heavy tails. A
    missing value is imputed with the median.
    """

    name: str
    median: float
    asinh_scale: float
    mean: float
    std: float
    has_missing_indicator: bool
    knots: list[float] = field(default_factory=list)  # the values at evenly spaced ranks from 0 to 1
    discrete_values: list[float] = field(default_factory=list)  # the sorted distinct values of a discrete feature
    offset: float = 0.0  # subtracted first, if float32 could not otherwise distinguish the values
    training_range: list[float] = field(default_factory=list)  # the minimum and maximum in training


@dataclass(frozen=True)
class CategoricalFeature:
    """A categorical feature is encoded as an index into `one_hot_categories` followed by `infrequent_categories`."""

    name: str
    one_hot_categories: list[str]  # in descending order of frequency; "" denotes a missing value
    has_other: bool  # whether infrequent and unseen categories get a one-hot input, instead of all zeros
    infrequent_categories: list[str] = field(default_factory=list)
    embedded_count: int = 0  # the number of leading categories that are frequent enough for a separate embedding
    unseen_fraction: float | None = None  # the estimated probability that a new row has none of these categories

    @property
    def category_count(self) -> int:
        """Return the number of categories, which is also the index of an unseen category."""
        return len(self.one_hot_categories) + len(self.infrequent_categories)

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        categories = [*self.one_hot_categories, *self.infrequent_categories]
        return {normalize_category(category): index for index, category in enumerate(categories)}

    def map_category_codes(self, column: Column) -> np.ndarray:
        """Return the category index for each code of `column`. The last element is the index for MISSING_CODE."""
        keys = map(normalize_category, [*column.categories, ""])
        return np.array([self._index_by_key.get(key, self.category_count) for key in keys])


@dataclass(frozen=True)
class FeaturePair:
    """A feature pair encodes the combination of two categorical features as an index into `keys`."""

    first_index: int  # an index into `FeatureEncoder.categorical_features`
    second_index: int
    keys: list[int]  # sorted values of first category index × KEY_STRIDE + second category index

    KEY_STRIDE = 1 << 20


@dataclass(frozen=True)
class FeatureEncoder:
    """A feature encoder holds the column types and the statistics that were fitted on the training rows."""

    column_types: dict[str, ColumnType]  # of the table columns that are features or that a generator reads
    numeric_features: list[NumericFeature]
    categorical_features: list[CategoricalFeature]
    feature_pairs: list[FeaturePair] = field(default_factory=list)
    generators: list[FeatureGenerator] = field(default_factory=list)

    @cached_property
    def missing_indicator_indexes(self) -> list[int]:
        """Return the indexes of the numeric features that have a missing indicator."""
        return [index for index, feature in enumerate(self.numeric_features) if feature.has_missing_indicator]

    @cached_property
    def rank_knots(self) -> dict[int, np.ndarray]:
        """Return the knots of each ranked numeric feature, keyed by its index."""
        return {index: np.array(feature.knots) for index, feature in enumerate(self.numeric_features) if feature.knots}

    @cached_property
    def discrete_values(self) -> dict[int, np.ndarray]:
        """Return the sorted values of each discrete numeric feature, keyed by its index."""
        return {
            index: np.array(feature.discrete_values, np.float32)
            for index, feature in enumerate(self.numeric_features)
            if feature.discrete_values
        }

    @cached_property
    def section_offsets(self) -> list[int]:
        """Return the start index of the category, rank, discrete value and pair sections, then the row width."""
        section_widths = [
            len(self.numeric_features) + len(self.missing_indicator_indexes),
            *map(len, (self.categorical_features, self.rank_knots, self.discrete_values, self.feature_pairs)),
        ]
        return np.cumsum(section_widths).tolist()

    @property
    def encoded_column_count(self) -> int:
        """Return the number of columns in an encoded row."""
        return self.section_offsets[-1]

    @cached_property
    def scaling_parameters(self) -> np.ndarray:
        """Return the `median`, `asinh_scale`, `mean` and `std` of the numeric features, in shape (4, feature_count)."""
        rows = [(feature.median, feature.asinh_scale, feature.mean, feature.std) for feature in self.numeric_features]
        return np.array(rows, np.float32).reshape(-1, 4).T

    def generate_columns(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Return the outputs of all generators for the table columns `columns`, by name."""
        return {
            name: column
            for generator in self.generators
            for name, column in generator.generate_columns(columns).items()
        }

    def iter_block_encoders(
        self, table: Table, output_count: int = 0, generated_columns: dict[str, Column] | None = None
    ) -> Iterator[tuple[slice, Callable[[], np.ndarray]]]:
        """Yield a row slice of `table` per block, with a function that returns the block's encoded rows.

        An encoded block has the shape (block_row_count, width), and is sized to fit in the CPU cache together with
        `output_count` predictions per row. `generated_columns` defaults to the result of `generate_columns`.
        """
        table = replace(table, columns=table.columns | (generated_columns or self.generate_columns(table.columns)))
        code_maps = [feature.map_category_codes(table.columns[feature.name]) for feature in self.categorical_features]
        multiple = max(1, BLOCK_CELL_COUNT // (self.encoded_column_count + output_count) // INFERENCE_BLOCK_ROW_COUNT)
        block_size = multiple * INFERENCE_BLOCK_ROW_COUNT
        row_slices = (slice(start, start + block_size) for start in range(0, len(table), block_size))
        return ((row_slice, partial(self._encode_block, table, row_slice, code_maps)) for row_slice in row_slices)

    def replace_column(self, encoded_rows: np.ndarray, donor_rows: np.ndarray, name: str) -> np.ndarray:
        """Return a copy of `encoded_rows` in which the table column `name` has the values of `donor_rows`.

        Both arrays have the shape (row_count, width).
        """
        category_start, rank_start, _, pair_start, _ = self.section_offsets
        column_indexes = self._encoded_indexes_by_name[name]
        result = encoded_rows.copy()
        result[:, column_indexes] = donor_rows[:, column_indexes]
        if self.feature_pairs:
            category_indexes = result[:, category_start:rank_start].T.astype(np.int64)
            result[:, pair_start:].T[:] = list(self._encode_pairs(category_indexes))
        return result

    @cached_property
    def _pair_keys(self) -> list[np.ndarray]:
        return [np.array(pair.keys) for pair in self.feature_pairs]

    @cached_property
    def _encoded_indexes_by_name(self) -> dict[str, list[int]]:
        """Return, for each table column, the indexes of the encoded columns that derive from it, except pairs."""
        numeric_names = [feature.name for feature in self.numeric_features]
        feature_names = [
            *numeric_names,
            *(numeric_names[index] for index in self.missing_indicator_indexes),
            *(feature.name for feature in self.categorical_features),
            *(numeric_names[index] for index in (*self.rank_knots, *self.discrete_values)),
        ]
        indexes_by_name: dict[str, list[int]] = {name: [] for name in self.column_types}
        sources_by_output: dict[str, Sequence[str]] = {
            name: generator.source_names for generator in self.generators for name in generator.output_names
        }
        for index, name in enumerate(feature_names):
            for source_name in sources_by_output.get(name, [name]):
                indexes_by_name[source_name].append(index)
        return indexes_by_name

    def _encode_block(self, table: Table, row_slice: slice, code_maps: list[np.ndarray]) -> np.ndarray:
        """Return the rows `row_slice` of `table`, encoded in shape (row_count, width).

        `code_maps` has the result of `map_category_codes` for each categorical feature.
        """
        category_start, _, _, pair_start, _ = self.section_offsets
        encoded_columns = np.empty((self.encoded_column_count, len(table.line_numbers[row_slice])), np.float32)
        self._encode_numeric_features(table, row_slice, encoded_columns)
        category_indexes = [
            code_map[table.columns[feature.name].values[row_slice]]
            for feature, code_map in zip(self.categorical_features, code_maps, strict=True)
        ]
        for column_index, indexes in enumerate(category_indexes, category_start):
            encoded_columns[column_index] = indexes
        for column_index, indexes in enumerate(self._encode_pairs(category_indexes), pair_start):
            encoded_columns[column_index] = indexes
        return np.ascontiguousarray(encoded_columns.T)

    def _encode_numeric_features(self, table: Table, row_slice: slice, encoded_columns: np.ndarray) -> None:
        """Fill the sections of `encoded_columns`, of shape (width, row_count), that derive from numeric features."""
        category_start, rank_start, discrete_start, _, _ = self.section_offsets
        values = encoded_columns[: len(self.numeric_features)]
        for output, feature in zip(values, self.numeric_features, strict=True):
            raw_values = table.columns[feature.name].values[row_slice]
            output[:] = np.subtract(raw_values, feature.offset, dtype=float) if feature.offset else raw_values
        for column_index, (feature_index, discrete_values) in enumerate(self.discrete_values.items(), discrete_start):
            encoded_columns[column_index] = _find_indexes(discrete_values, values[feature_index])

        median, asinh_scale, mean, std = self.scaling_parameters[:, :, None]
        is_missing = np.isnan(values)
        encoded_columns[len(values) : category_start] = is_missing[self.missing_indicator_indexes]
        np.copyto(values, median, where=is_missing)
        for column_index, (feature_index, knots) in enumerate(self.rank_knots.items(), rank_start):
            order = values[feature_index].argsort()  # sorted input halves the time of np.interp, including the sort
            knot_ranks = np.arange(len(knots)) / (len(knots) - 1)
            encoded_columns[column_index][order] = np.interp(values[feature_index][order], knots, knot_ranks)

        values -= median
        with np.errstate(over="ignore"):
            values /= asinh_scale
        np.clip(values, -MAX_FLOAT32, MAX_FLOAT32, out=values)  # an overflow would make the prediction NaN
        np.arcsinh(values, out=values)
        values -= mean
        values /= std

    def _encode_pairs(self, category_indexes: Any) -> Iterator[np.ndarray]:
        """Yield the encoded column of each feature pair. `category_indexes` has one array per categorical feature."""
        for pair, keys in zip(self.feature_pairs, self._pair_keys, strict=True):
            first_indexes, second_indexes = category_indexes[pair.first_index], category_indexes[pair.second_index]
            yield _find_indexes(keys, first_indexes * FeaturePair.KEY_STRIDE + second_indexes)


def _find_indexes(sorted_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` in `sorted_values`, or `len(sorted_values)` if it is absent."""
    indexes = np.searchsorted(sorted_values, values)
    return np.where(sorted_values.take(indexes, mode="clip") == values, indexes, len(sorted_values))
