"""Test the input layer, its embeddings and the regression loss against a float64 reference implementation."""

import numpy as np
import pytest

from hpsearch.tabular.families.mlp.feature_layout import FeatureLayout
from hpsearch.tabular.families.mlp.hyperparameters import LINK_NAMES, MLPHyperparameters
from hpsearch.tabular.families.mlp.predictor import fit_link
from hpsearch.tabular.families.mlp.training import EMBEDDING_GAIN, MLPLearner, MLPTrainingData

ROW_COUNT, BIN_COUNT, EMBEDDED_COUNT = 16, 5, 4
_RNG = np.random.default_rng(0)
# The columns are a number, a one-hot category, an embedded category and a rank. Both categories have unseen values.
FEATURES = np.float32(
    [
        _RNG.normal(size=ROW_COUNT),
        np.arange(ROW_COUNT) % 4,
        np.arange(ROW_COUNT) % 7,
        [0, 1, *_RNG.random(ROW_COUNT - 2)],
    ]
).T.copy()
LABELS = _RNG.lognormal(size=ROW_COUNT)
LAYOUT = FeatureLayout(
    numeric_count=1,
    one_hot_columns=[(1, 2, 3), (2, 6, 6)],
    embedded_counts_by_column={2: EMBEDDED_COUNT},
    max_bins_by_column={3: 64},
    value_counts_by_column={},
    target_encoding_width=0,
)


def compute_learner_gradients(link, **params):
    """Train an `MLPLearner` with `link` and `params` for one step, and return the learner and the loss.

    The learning rate is 0, so the step computes the gradients without changing the weights.
    """
    hyperparameters = MLPHyperparameters(
        learning_rate=0,
        hidden_units=[5],
        bins=BIN_COUNT,
        categories="embedding",
        embedding_size=2,
        activation="silu",
        input_limit=2,
        **params,
    )
    learner = MLPLearner(hyperparameters, LAYOUT.build_input_layer(hyperparameters), link, ROW_COUNT, 1)
    learner.buffers.parameters[:] += np.random.default_rng(1).normal(0, 0.1, len(learner.buffers.parameters))
    return learner, learner.train_epoch(MLPTrainingData(FEATURES, LABELS, np.arange(ROW_COUNT)), 0, 1, shuffle=False)


def compute_reference_outputs(learner, parameters):
    """Return the reference outputs of `learner` for `parameters`, with the bins as an explicit thermometer encoding."""
    hidden_layer, output_layer = learner.get_layers(parameters)
    increments = learner.get_embedding_increments(parameters) * EMBEDDING_GAIN
    thermometer = np.clip(FEATURES[:, 3:] * BIN_COUNT - np.arange(-1, BIN_COUNT), 0, 1)
    inputs = [
        FEATURES[:, :1] / np.hypot(1, FEATURES[:, :1] / 2),
        np.eye(3)[np.minimum(FEATURES[:, 1], 2).astype(int)],
        increments[np.minimum(FEATURES[:, 2], EMBEDDED_COUNT).astype(int)],
        thermometer @ increments[EMBEDDED_COUNT + 1 : -1] / BIN_COUNT**0.5,
    ]
    z = np.hstack(inputs) @ hidden_layer.weights
    if hidden_layer.has_batch_norm:
        z = hidden_layer.scale * (z - z.mean(0)) / np.sqrt(z.var(0) + 1e-8)
    z = z + hidden_layer.shift
    return (z / (1 + np.exp(-z)) @ output_layer.weights + output_layer.shift)[:, 0]


@pytest.mark.parametrize("batch_norm", [True, False])
@pytest.mark.parametrize(("link_name", "huber_delta"), [("identity", 0.5), ("identity", 100), ("log", 100)])
def test_gradients_match_finite_differences(link_name, huber_delta, batch_norm):
    link = fit_link(LABELS, link_name)
    learner, loss = compute_learner_gradients(link, huber_delta=huber_delta, batch_norm=batch_norm)

    def compute_reference_loss(parameters):
        outputs, y = compute_reference_outputs(learner, parameters), (LABELS - link.center) / link.sinh_scale
        if link_name == "identity":
            errors = np.abs(outputs - y / link.std)
            return np.where(errors < huber_delta, errors**2 / 2, huber_delta * (errors - huber_delta / 2)).mean()
        u, v = link.mean + link.std * outputs, np.arcsinh(y)
        return np.mean(np.cosh(u) - np.cosh(v) - y * (u - v)) / (link.std**2 * np.cosh(link.mean))

    parameters = learner.buffers.parameters.astype(float)
    expected_gradients = [
        (compute_reference_loss(parameters + step) - compute_reference_loss(parameters - step)) / 2e-6
        for step in np.eye(len(parameters)) * 1e-6
    ]
    assert np.abs(learner.get_embedding_increments(np.array(expected_gradients))).max() > 0.01
    np.testing.assert_allclose(learner.buffers.gradients, expected_gradients, atol=2e-5, rtol=1e-4)
    assert huber_delta < 1 or loss == pytest.approx(compute_reference_loss(parameters), rel=1e-4)


@pytest.mark.parametrize("link_name", LINK_NAMES)
def test_predictor_transforms_inputs_like_training(link_name):
    link = fit_link(LABELS, link_name)
    learner, _ = compute_learner_gradients(link)
    expected = link.to_target_values(compute_reference_outputs(learner, learner.buffers.parameters.astype(float)))
    np.testing.assert_allclose(learner.to_predictor().predict_outputs(FEATURES), expected, rtol=1e-4)
