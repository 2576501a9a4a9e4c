"""The inputs of the trees: numbers with their missing values restored, category indexes, and arithmetic features.

An axis-aligned split cannot express a difference or a ratio, so pairs of numbers may add their difference, ratio and
product as inputs.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpsearch.tabular.data.preprocessing import FeatureEncoder

OPERATION_COUNT = 3
PAIRED_COLUMN_COUNT = 6
# Scaled numbers are rounded to multiples of 1 / RESOLUTION before they are unscaled. Otherwise a split could separate
# equal differences by their rounding errors, which differ between NumPy and ONNX runtimes.
RESOLUTION = 4096
DIVISOR_OFFSET = 1e-3  # added to the magnitude of a divisor, as a fraction of its `asinh_scale`
MAX_MAGNITUDE = 1e37


@dataclass(frozen=True)
class TreeInputs:
    """The transformation of encoded rows into numbers, then category indexes, then arithmetic features.

    Attributes:
        scaling_parameters: The encoder's parameters of the numbers, which are the leading encoded columns.
        missing_columns: The numbers that have a missing indicator. The indicators follow the numbers.
        category_columns: The encoded columns that hold category indexes.
        max_category_count: The largest number of categories in any of `category_columns`.
        pairs: The indexes of the two numbers of each arithmetic pair, in shape (pair_count, 2).
    """

    scaling_parameters: np.ndarray
    missing_columns: list[int]
    category_columns: range
    max_category_count: int
    pairs: np.ndarray = field(default_factory=partial(np.zeros, (0, 2), np.int64))

    @classmethod
    def from_encoder(cls, encoder: FeatureEncoder) -> TreeInputs:
        """Return the inputs for `encoder`, without arithmetic features."""
        return cls(
            scaling_parameters=encoder.scaling_parameters.astype(float),
            missing_columns=encoder.missing_indicator_indexes,
            category_columns=range(*encoder.section_offsets[:2]),
            max_category_count=max((feature.category_count for feature in encoder.categorical_features), default=0),
        )

    @property
    def numeric_count(self) -> int:
        return self.scaling_parameters.shape[1]

    @property
    def category_inputs(self) -> range:
        return range(self.numeric_count, self.numeric_count + len(self.category_columns))

    @property
    def width(self) -> int:
        return self.category_inputs.stop + OPERATION_COUNT * len(self.pairs)

    def transform_rows(self, features: np.ndarray) -> np.ndarray:
        """Return the inputs for the encoded rows `features`, as float32 of shape (len(features), width)."""
        inputs = np.empty((len(features), self.width), np.float32)
        inputs[:, : self.numeric_count] = features[:, : self.numeric_count]
        inputs[:, self.category_inputs] = features[:, self.category_columns]
        row_indexes, indicator_indexes = features[:, self.numeric_count : self.category_columns.start].nonzero()
        inputs[row_indexes, np.array(self.missing_columns, int)[indicator_indexes]] = np.nan
        if len(self.pairs):
            self._fill_arithmetic_features(inputs)
        return inputs

    def _fill_arithmetic_features(self, inputs: np.ndarray) -> None:
        columns, positions = np.unique(self.pairs, return_inverse=True)
        median, asinh_scale, mean, std = self.scaling_parameters[:, columns, None]
        values = np.sinh(np.round(inputs[:, columns].T * RESOLUTION) * (std / RESOLUTION) + mean) * asinh_scale + median
        divisors = np.abs(values) + DIVISOR_OFFSET * asinh_scale
        outputs = inputs[:, self.category_inputs.stop :].T
        for index, (first, second) in enumerate(positions.reshape(-1, 2)):
            results = values[first] - values[second], values[first] / divisors[second], values[first] * values[second]
            outputs[index :: len(self.pairs)] = np.clip(results, -MAX_MAGNITUDE, MAX_MAGNITUDE)
