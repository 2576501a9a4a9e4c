"""Test the compiled training loop against the update formulas and the finite differences of a float64 reference."""

import os
import subprocess
import sys

import numpy as np
import pytest

from hpsearch.tabular.families.mlp.hyperparameters import ACTIVATIONS, MLP_OPTIMIZERS, MLPHyperparameters
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer
from hpsearch.tabular.families.mlp.training import MLPLearner, MLPTrainingData
from hpsearch.tabular.metrics import compute_prediction_metrics
from tests.helpers import REPOSITORY_ROOT

ROW_COUNT, FEATURE_COUNT, CLASS_COUNT = 12, 5, 3
FEATURES = np.random.default_rng(0).standard_normal((ROW_COUNT, FEATURE_COUNT)).astype(np.float32)
LABELS = (np.arange(ROW_COUNT) % CLASS_COUNT).astype(np.int32)
EQUAL_CLASS_WEIGHTS = np.ones(CLASS_COUNT, np.float32)
ACTIVATION_FUNCTIONS = {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh, "sigmoid": lambda z: 1 / (1 + np.exp(-z))}
ACTIVATION_FUNCTIONS["silu"] = lambda z: z / (1 + np.exp(-z))


def create_learner(class_weights=EQUAL_CLASS_WEIGHTS, **params):
    hyperparameters = MLPHyperparameters(**{"hidden_units": [7, 4], "batch_size": ROW_COUNT} | params)
    return MLPLearner(hyperparameters, MLPInputLayer(FEATURE_COUNT), class_weights, ROW_COUNT, 1)


def train_epoch(learner, epoch=0, features=FEATURES):
    return learner.train_epoch(MLPTrainingData(features, LABELS, np.arange(ROW_COUNT)), epoch, 10, shuffle=False)


def compute_reference_loss(layers, activation, masks, class_weights):
    a = FEATURES.astype(float)
    for index, layer in enumerate(layers):
        z = a @ layer.weights
        if layer.has_batch_norm:
            z = layer.scale * (z - z.mean(0)) / np.sqrt(z.var(0) + 1e-8)
        z = z + layer.shift
        a = ACTIVATION_FUNCTIONS[activation](z) * masks[index] if index < len(layers) - 1 else z
    return np.mean(class_weights[LABELS] * (np.log(np.exp(a).sum(1)) - a[np.arange(ROW_COUNT), LABELS]))


def check_gradients(activation, batch_norm, dropout, hidden_units=(7, 4)):
    params = {
        "activation": activation,
        "batch_norm": batch_norm,
        "dropout": dropout,
        "hidden_units": list(hidden_units),
    }
    class_weights = np.array([0.5, 1, 2], np.float32)
    learner = create_learner(class_weights, learning_rate=0, **params)
    buffers = learner.buffers
    buffers.parameters[:] += np.random.default_rng(2).normal(0, 0.3, len(buffers.parameters))
    loss = train_epoch(learner)
    outputs = [
        buffers.activations[unit_offset * ROW_COUNT :][: ROW_COUNT * fan_out].reshape(ROW_COUNT, fan_out)
        for _, fan_out, _, _, unit_offset in buffers.layout
    ]
    masks = [(output != 0) / (1 - dropout) for output in outputs]
    parameters = buffers.parameters.astype(float)
    assert loss == pytest.approx(
        compute_reference_loss(learner.get_layers(parameters), activation, masks, class_weights), rel=1e-5
    )
    expected_gradients = np.zeros(len(parameters))
    for index, step in enumerate(np.eye(len(parameters)) * 1e-6):
        upper_loss = compute_reference_loss(learner.get_layers(parameters + step), activation, masks, class_weights)
        lower_loss = compute_reference_loss(learner.get_layers(parameters - step), activation, masks, class_weights)
        expected_gradients[index] = (upper_loss - lower_loss) / 2e-6
    assert np.abs(expected_gradients).max() > 0.01
    np.testing.assert_allclose(buffers.gradients, expected_gradients, atol=2e-5)


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("batch_norm", [True, False, "all"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_match_finite_differences(activation, batch_norm, dropout):
    check_gradients(activation, batch_norm, dropout)


def test_gradients_without_hidden_layers_match_finite_differences():
    check_gradients("relu", True, 0, hidden_units=[])


@pytest.mark.slow
def test_kernels_run_without_the_jit():
    code = """
import inspect
from hpsearch.tabular.families.mlp import network
from tests.tabular.families.mlp.test_network import check_gradients
assert inspect.isfunction(network.train_epoch)
check_gradients("tanh", True, 0.3)
"""
    subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=REPOSITORY_ROOT,
        check=True,
    )


@pytest.mark.parametrize("schedule", ["inverse", "exponential", "cosine"])
@pytest.mark.parametrize("optimizer", MLP_OPTIMIZERS)
def test_optimizer_updates_match_the_formulas(optimizer, schedule):
    params = {"momentum": 0.8, "beta1": 0.7, "beta2": 0.9, "epsilon": 1e-3, "weight_decay": 0.5, "lr_decay": 0.3}
    learner = create_learner(optimizer=optimizer, lr_schedule=schedule, learning_rate=0.05, **params)
    # `w`, `v` and `s` follow the notation of hpsearch/tabular/families/mlp/optimizers.py.
    w, v, s = learner.buffers.parameters.astype(float), 0, 0
    decays = np.zeros(len(w))
    for layer in learner.get_layers(decays):
        layer.weights[:] = 0.5
    for epoch in range(6):
        train_epoch(learner, epoch)
        g, t = learner.buffers.gradients.astype(float), epoch + 1
        factors_by_schedule = {
            "inverse": 1 / (1 + 0.3 * epoch),
            "exponential": np.exp(-0.3 * epoch),
            "cosine": np.cos(np.pi * epoch / 20) ** 2,
        }
        learning_rate = 0.05 * factors_by_schedule[schedule]
        beta = 0.8 if optimizer == "momentum" else 0.7
        v, s = beta * v + (1 - beta) * g, 0.9 * s + 0.1 * g**2
        denominator = np.sqrt(s / (1 - 0.9**t)) + 1e-3
        directions = {"sgd": g, "momentum": v, "rmsprop": g / denominator, "adam": v / (1 - beta**t) / denominator}
        w = w - learning_rate * decays * w - learning_rate * directions[optimizer]
        np.testing.assert_allclose(learner.buffers.parameters, w, atol=1e-5)


def test_running_statistics_are_debiased_averages():
    learner, means = create_learner(learning_rate=0, bn_momentum=0.8), []
    for epoch in range(3):
        train_epoch(learner, epoch, features=FEATURES + epoch)
        means.append(((FEATURES + epoch) @ learner.get_layers()[0].weights).mean(0))
    expected = np.average(means, axis=0, weights=[0.64, 0.8, 1])
    np.testing.assert_allclose(learner.get_layers()[0].running_mean, expected, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_inference_matches_training_given_the_batch_statistics(activation):
    learner = create_learner(learning_rate=0, batch_norm="all", activation=activation)
    loss = train_epoch(learner)
    assert compute_prediction_metrics(learner.to_predictor().predict_outputs(FEATURES), LABELS, False)[
        "loss"
    ] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(("batch_size", "expected_step_count"), [(11, 1), (8, 1), (7, 2), (5, 2), (1000, 1), (2, 6)])
def test_training_converges_with_remainder_rows_and_oversized_batches(batch_size, expected_step_count):
    learner = create_learner(batch_size=batch_size, learning_rate=0.02)
    losses = [train_epoch(learner, epoch) for epoch in range(40)]
    assert learner.step_count == 40 * expected_step_count
    assert losses[-1] < 0.7 * losses[0]


def test_softmax_is_stable_for_large_logits_and_divergence_returns_nan():
    assert 100 < train_epoch(create_learner(hidden_units=[], learning_rate=0), features=FEATURES * 5000) < 1e6
    learner = create_learner(optimizer="sgd", batch_norm=False, learning_rate=1e12)
    assert np.isnan([train_epoch(learner, epoch) for epoch in range(3)][-1])


def test_dropout_masks_have_the_set_rate_and_are_independent():
    learner, masks = create_learner(hidden_units=[1000], dropout=0.3, activation="sigmoid"), []
    for epoch in range(2):
        train_epoch(learner, epoch)
        masks.append(learner.buffers.activations[: ROW_COUNT * 1000] == 0)
    assert masks[0].mean() == pytest.approx(0.3, abs=0.015)
    assert (masks[0] & masks[1]).mean() == pytest.approx(0.09, abs=0.01)
    assert (masks[0][1:] & masks[0][:-1]).mean() == pytest.approx(0.09, abs=0.01)


@pytest.mark.slow
def test_training_step_allocates_no_memory():
    code = """
from tests.tabular.families.mlp.test_network import create_learner, train_epoch
from numba.core.runtime import rtsys
def count_allocations(batch_size):
    learner = create_learner(batch_size=batch_size, dropout=0.1, averaging=0.3, lasso=0.1, input_noise=0.1)
    train_epoch(learner)
    initial_count = rtsys.get_allocation_stats().alloc
    train_epoch(learner)
    return rtsys.get_allocation_stats().alloc - initial_count
assert 0 < count_allocations(12) == count_allocations(2)
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"NUMBA_NRT_STATS": "1"}, cwd=REPOSITORY_ROOT, check=True
    )


def test_averaged_weights_match_the_formula_after_restoring_a_checkpoint():
    learner, average = create_learner(averaging=0.8, learning_rate=0.05), 0
    for step in range(1, 15):
        train_epoch(learner, step)
        if step % 4 == 1:
            average += min(1, 4 / (0.8 * step)) * (learner.get_layers()[0].weights - average)
    restored_learner = create_learner(averaging=0.8)
    restored_learner.restore_checkpoint(learner.to_checkpoint())
    np.testing.assert_allclose(restored_learner.to_predictor().layers[0].weights, average, atol=1e-6)
    assert np.abs(average - learner.get_layers()[0].weights).max() > 0.01


def test_lasso_shrinks_the_weights_of_an_uninformative_input():
    features = np.random.default_rng(0).standard_normal((2000, 2)).astype(np.float32)
    learner = MLPLearner(
        MLPHyperparameters(learning_rate=0.01, lasso=1.5), MLPInputLayer(2), EQUAL_CLASS_WEIGHTS[:2], 2000, 0
    )
    for epoch in range(10):
        learner.train_epoch(MLPTrainingData(features, features[:, 0] > 0, np.arange(2000)), epoch, 10)
    informative_norm, uninformative_norm = np.linalg.norm(learner.get_layers()[0].weights, axis=1)
    assert uninformative_norm < 0.15 * informative_norm


def test_input_noise_has_the_set_std_and_is_independent_between_steps():
    learner, noise_samples = (
        MLPLearner(MLPHyperparameters(input_noise=0.3), MLPInputLayer(500), EQUAL_CLASS_WEIGHTS, ROW_COUNT, 0),
        [],
    )
    for epoch in range(2):
        train_epoch(learner, epoch, np.zeros((ROW_COUNT, 500), np.float32))
        noise_samples.append(learner.buffers.batch[: ROW_COUNT * 500].copy())
    assert (noise_samples[0].mean(), noise_samples[0].std(), np.corrcoef(noise_samples)[0, 1]) == pytest.approx(
        (0, 0.3, 0), abs=0.03
    )


@pytest.mark.parametrize(("passes", "epoch_count", "expected_repeat_count"), [(0.25, 4, 1), (3, 1, 3), (0.5, 4, 2)])
def test_passes_sample_every_row_equally_often(passes, epoch_count, expected_repeat_count):
    learner, first_column_values = create_learner(passes=passes, batch_size=100), []
    for epoch in range(epoch_count):
        learner.train_epoch(
            MLPTrainingData(np.arange(60, dtype=np.float32).reshape(ROW_COUNT, -1), LABELS, np.arange(ROW_COUNT)),
            epoch,
            9,
        )
        first_column_values += learner.buffers.batch[: int(passes * ROW_COUNT) * FEATURE_COUNT : FEATURE_COUNT].tolist()
    assert sorted(first_column_values) == sorted([*range(0, 60, FEATURE_COUNT)] * expected_repeat_count)
