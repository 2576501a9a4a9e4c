"""Test that the feature encoder is fitted on the training rows, and that its outputs are bounded and precise."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from hpsearch.tabular.data.splitting import TRAIN_FOLD
from hpsearch.tabular.families.mlp.feature_layout import FeatureLayout
from hpsearch.tabular.families.mlp.hyperparameters import MLPHyperparameters
from tests.tabular.io.test_tables import encode_features, format_labeled_csv, load_dataset_from_file


def test_encoder_is_fitted_on_training_rows_only():
    labels, values = ["a", "b"] * 100, np.random.default_rng(1).random(200)
    dataset = load_dataset_from_file(format_labeled_csv(labels, x=values), validation=0.2)
    shifted_values = np.where(dataset.fold_assignment == TRAIN_FOLD, values, values + 1000)
    assert (
        load_dataset_from_file(format_labeled_csv(labels, x=shifted_values), validation=0.2).encoder == dataset.encoder
    )


@pytest.mark.slow
def test_heavy_tails_and_high_cardinality_give_bounded_inputs():
    rng = np.random.default_rng(0)
    values = rng.pareto(0.5, 10_000)
    shops = [f"s{number}" for number in rng.zipf(1.2, 10_000)]
    dataset = load_dataset_from_file(format_labeled_csv(["a", "b"] * 5000, x=values, shop=shops))
    input_layer = FeatureLayout.from_encoder(dataset.encoder, 0).build_input_layer(MLPHyperparameters())
    inputs = input_layer.transform_rows(encode_features(dataset))
    assert inputs.shape[1] == 102
    assert np.abs(inputs).max() < 12
    assert np.subtract(*np.quantile(inputs[:, 0], [0.75, 0.25])) > 0.5


def test_timestamps_that_differ_by_seconds_have_distinct_encodings():
    timestamps = [datetime(2024, 5, 1) + timedelta(seconds=3 * index) for index in range(300)]
    dataset = load_dataset_from_file(format_labeled_csv(["a", "b"] * 150, x=timestamps))
    assert np.all(np.diff(encode_features(dataset)[:, 0]) > 0)
