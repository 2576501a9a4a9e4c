"""The columns of the encoded matrix that the MLP can use, and the input layer that a trial builds from them."""

from dataclasses import dataclass

import numpy as np

from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.preprocessing_fit import HIGH_CARDINALITY_THRESHOLD
from hpsearch.tabular.families.mlp.hyperparameters import MLPHyperparameters
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer


@dataclass(frozen=True)
class FeatureLayout:
    """The properties of the encoder that a worker requires. A column is an index into the encoded matrix."""

    numeric_count: int  # the number of leading columns: scaled numbers and missing-value indicators
    one_hot_columns: list[tuple[int, int, int]]  # the column, its number of one-hot categories, and its input width
    embedded_counts_by_column: dict[int, int]  # high-cardinality columns: the number of categories with an embedding
    max_bins_by_column: dict[int, int]  # rank columns: the maximum number of bins
    value_counts_by_column: dict[int, int]  # columns that allow target encoding: the number of values seen in training
    target_encoding_width: int  # the number of inputs per target-encoded column

    @classmethod
    def from_encoder(cls, encoder: FeatureEncoder, target_encoding_width: int) -> FeatureLayout:
        category_offset, rank_offset, discrete_offset, pair_offset, _ = encoder.section_offsets
        categorical_features = dict(enumerate(encoder.categorical_features, category_offset))
        high_cardinality_features = {
            column: feature
            for column, feature in categorical_features.items()
            if feature.category_count > HIGH_CARDINALITY_THRESHOLD
        }
        value_counts = (
            {column: feature.category_count for column, feature in high_cardinality_features.items()}
            | dict(enumerate(map(len, encoder.discrete_values.values()), discrete_offset))
            | {column: len(pair.keys) for column, pair in enumerate(encoder.feature_pairs, pair_offset)}
        )
        return cls(
            numeric_count=category_offset,
            one_hot_columns=[
                (column, len(feature.one_hot_categories), len(feature.one_hot_categories) + feature.has_other)
                for column, feature in categorical_features.items()
            ],
            embedded_counts_by_column={
                column: feature.embedded_count for column, feature in high_cardinality_features.items()
            },
            max_bins_by_column={
                column: len(knots) - 1 for column, knots in enumerate(encoder.rank_knots.values(), rank_offset)
            },
            value_counts_by_column=value_counts,
            target_encoding_width=target_encoding_width,
        )

    def build_input_layer(self, hyperparameters: MLPHyperparameters) -> MLPInputLayer:
        """Return the input layer that `hyperparameters` select, with zero embeddings and no target encodings."""
        category_counts = self.embedded_counts_by_column if hyperparameters.categories == "embedding" else {}
        bin_counts = {
            column: min(max_bins, hyperparameters.bins)
            for column, max_bins in self.max_bins_by_column.items()
            if hyperparameters.bins > 1
        }
        last_indexes = category_counts | bin_counts
        index_scales = np.array([*[1] * len(category_counts), *bin_counts.values()], np.int64)
        embedding_count = sum(last_index + 1 for last_index in last_indexes.values())
        one_hot_columns = [entry for entry in self.one_hot_columns if entry[0] not in category_counts]
        return MLPInputLayer(
            numeric_count=self.numeric_count,
            soft_clip_limit=hyperparameters.input_limit,
            one_hot_columns=np.array(one_hot_columns, np.int64).reshape(-1, 3),
            target_encoded_columns=_assign_table_rows(
                self.value_counts_by_column if hyperparameters.target_codes else {}
            ),
            target_encodings=np.zeros((0, self.target_encoding_width), np.float16),
            embedded_columns=np.column_stack([_assign_table_rows(last_indexes), index_scales]),
            embeddings=np.zeros((embedding_count + bool(embedding_count), hyperparameters.embedding_size), np.float32),
        )


def _assign_table_rows(last_indexes_by_column: dict[int, int]) -> np.ndarray:
    """Return an array with a row (column, offset, last index) for each entry of `last_indexes_by_column`.

    The offsets assign each column a contiguous range of rows in one lookup table.
    """
    sizes = np.array(list(last_indexes_by_column.values()), np.int64) + 1
    return np.column_stack([np.array(list(last_indexes_by_column), np.int64), np.cumsum(sizes) - sizes, sizes - 1])
