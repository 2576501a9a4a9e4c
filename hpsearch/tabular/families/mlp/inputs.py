"""The MLP's input layer in NumPy, which transforms encoded rows into the inputs of the first dense layer.

The inputs are, in order: numeric columns, one-hot categories, target encodings and embeddings. `input_layers` is the
compiled equivalent for training.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

# The fields of a row of `one_hot_columns`.
COLUMN, CATEGORY_COUNT, WIDTH = range(3)
# The fields after COLUMN in a row of `target_encoded_columns` or `embedded_columns`. Only `embedded_columns` has
# INDEX_SCALE.
TABLE_OFFSET, LAST_INDEX, INDEX_SCALE = 1, 2, 3


@dataclass(frozen=True)
class MLPInputLayer:
    """The input transformation of one network.

    A target-encoded or embedded column uses the rows TABLE_OFFSET to TABLE_OFFSET + LAST_INDEX of its lookup table.
    An embedded value times INDEX_SCALE is its position in those rows. A category's position is an integer. A number's
    rank, from 0 to 1, falls between two rows and interpolates them, so its embedding is piecewise linear.
    """

    numeric_count: int  # the number of leading columns that are used directly
    # Unless `soft_clip_limit` is 0, a numeric input x becomes x / √(1 + (x / soft_clip_limit)²), which bounds
    # extrapolation from outliers.
    soft_clip_limit: float = 0.0
    one_hot_columns: np.ndarray = field(default_factory=partial(np.zeros, (0, 3), np.int64))
    target_encoded_columns: np.ndarray = field(default_factory=partial(np.zeros, (0, 3), np.int64))
    target_encodings: np.ndarray = field(default_factory=partial(np.zeros, (0, 0), np.float16))
    embedded_columns: np.ndarray = field(default_factory=partial(np.zeros, (0, 4), np.int64))
    # The last row is padding, so that interpolation can always read the next row.
    embeddings: np.ndarray = field(default_factory=partial(np.zeros, (0, 0), np.float32))

    @property
    def section_offsets(self) -> tuple[int, int, int]:
        """The offset of the target encodings, the offset of the embeddings, and the total width."""
        encoding_offset = self.numeric_count + int(self.one_hot_columns[:, WIDTH].sum())
        embedding_offset = encoding_offset + len(self.target_encoded_columns) * self.target_encodings.shape[1]
        width = embedding_offset + len(self.embedded_columns) * self.embeddings.shape[1]
        return encoding_offset, embedding_offset, width

    @property
    def width(self) -> int:
        return self.section_offsets[-1]

    def transform_rows(self, features: np.ndarray) -> np.ndarray:
        """Return the inputs for the encoded rows `features`, as float32 of shape (len(features), width)."""
        encoding_offset, embedding_offset, width = self.section_offsets
        row_count, numeric_inputs = len(features), features[:, : self.numeric_count]
        if self.soft_clip_limit:
            numeric_inputs = numeric_inputs / np.sqrt(1 + np.square(numeric_inputs / np.float32(self.soft_clip_limit)))
        if width == self.numeric_count:
            return numeric_inputs
        inputs = np.zeros((row_count, width), np.float32)
        inputs[:, : self.numeric_count] = numeric_inputs
        if len(self.one_hot_columns):
            columns, category_counts, widths = self.one_hot_columns.T
            category_indexes = np.minimum(features[:, columns].astype(np.int64), category_counts)
            input_indexes = np.minimum(category_indexes, widths - 1) + (self.numeric_count + np.cumsum(widths) - widths)
            inputs.ravel()[input_indexes + width * np.arange(row_count)[:, None]] = category_indexes < widths
        if len(self.target_encoded_columns):
            columns, table_offsets, _ = self.target_encoded_columns.T
            table_indexes = features[:, columns].astype(np.int64) + table_offsets
            encodings = self.target_encodings.take(table_indexes.ravel(), axis=0)
            inputs[:, encoding_offset:embedding_offset] = encodings.reshape(row_count, -1)
        if len(self.embedded_columns):
            inputs[:, embedding_offset:] = self._compute_embeddings(features).reshape(row_count, -1)
        return inputs

    def _compute_embeddings(self, features: np.ndarray) -> np.ndarray:
        last_indexes, index_scales = self.embedded_columns[:, [LAST_INDEX, INDEX_SCALE]].T.astype(np.float32)
        positions = np.minimum(features[:, self.embedded_columns[:, COLUMN]] * index_scales, last_indexes)
        floors = np.floor(positions)
        lower_indexes = (floors.astype(np.int64) + self.embedded_columns[:, TABLE_OFFSET]).ravel()
        lower_rows = self.embeddings.take(lower_indexes, axis=0)
        interpolated = self.embeddings[1:].take(lower_indexes, axis=0)
        interpolated -= lower_rows
        interpolated *= np.repeat((positions - floors).ravel(), self.embeddings.shape[1]).reshape(interpolated.shape)
        interpolated += lower_rows
        return interpolated
