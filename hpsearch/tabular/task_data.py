"""Derive the fields of a `TabularTask` that describe its dataset."""

from typing import Any

from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.families.base import ModelFamily
from hpsearch.tabular.families.trend import TimeLayout


def get_task_data_fields(dataset: Dataset, family: ModelFamily) -> dict[str, Any]:
    """Return the keyword arguments of `TabularTask` for training `family` on `dataset`."""
    encoder, state = dataset.encoder, dataset.state
    return {
        "feature_count": encoder.encoded_column_count,
        "feature_layout": family.create_feature_layout(encoder, len(dataset.class_names)),
        "labels": dataset.labels,
        "fold_assignment": dataset.fold_assignment,
        "target_encoding_blocks": dataset.target_encoding_blocks,
        "time_layout": TimeLayout.from_encoder(encoder, state.ordered_by) if state.ordered_by else None,
        "stacked_columns": {
            index: state.stacked_values[feature.name]
            for index, feature in enumerate(encoder.numeric_features)
            if feature.name in state.stacked_values
        },
    }
