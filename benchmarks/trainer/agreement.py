"""Check that 100 training steps match PyTorch's, from the same weights and batches. Exit with 1 on a mismatch."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from benchmarks.common import print_table
from benchmarks.trainer.baselines import build_torch_network
from hpsearch.tabular.families.mlp.feature_layout import FeatureLayout
from hpsearch.tabular.families.mlp.hyperparameters import LINK_NAMES, MLP_OPTIMIZERS, MLPHyperparameters
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer
from hpsearch.tabular.families.mlp.predictor import RegressionLink, fit_link
from hpsearch.tabular.families.mlp.training import EMBEDDING_GAIN, MLPLearner, MLPTrainingData

WIDTHS = [10, 24, 16, 4]
BATCH_SIZE = 32
ROW_COUNT = 100 * BATCH_SIZE
TOLERANCE = 1e-4
# The settings of the embedding check.
BIN_COUNT = 8
CATEGORY_COUNT = 20
EMBEDDING_SIZE = 3
HUBER_DELTA = 0.7


def create_torch_optimizer(name: str, parameters: Iterable, learning_rate: float) -> torch.optim.Optimizer:
    if name in ("adam", "rmsprop"):
        return torch.optim.Adam(parameters, learning_rate, betas=(0.9 * (name == "adam"), 0.999))
    if name == "momentum":
        return torch.optim.SGD(parameters, learning_rate * 0.1, momentum=0.9)
    return torch.optim.SGD(parameters, learning_rate)


def compute_max_difference(actual_arrays: list[np.ndarray], expected_arrays: Iterable) -> float:
    """Return the largest absolute difference between `actual_arrays` and `expected_arrays`, which may be tensors."""
    pairs = zip(actual_arrays, expected_arrays, strict=True)
    return max(float(np.abs(actual - np.array(expected.tolist())).max()) for actual, expected in pairs)


def copy_weights(arrays: list[np.ndarray], torch_parameters: Iterable) -> None:
    for array, parameter in zip(arrays, torch_parameters, strict=True):
        parameter.data = torch.tensor(array).contiguous()


def split_batches(features: np.ndarray, labels: np.ndarray) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    return zip(torch.from_numpy(features).split(BATCH_SIZE), torch.from_numpy(labels).split(BATCH_SIZE), strict=True)


def get_layer_weights(learner: MLPLearner) -> list[np.ndarray]:
    """Return views of the weights of `learner`, in the order and layout of PyTorch's `parameters()`."""
    return [
        array
        for layer in learner.get_layers()
        for array in (layer.weights.T, *[layer.scale] * layer.has_batch_norm, layer.shift)
    ]


def compare_classifier(optimizer_name: str, batch_norm: bool, activation: str) -> list:
    """Train a classifier with `optimizer_name`, `batch_norm` and `activation` in both hpsearch and PyTorch.

    Return those three settings, the largest weight update, and the largest difference between the two sets of weights.
    """
    features = np.random.default_rng(0).standard_normal((ROW_COUNT, WIDTHS[0]), np.float32)
    labels = features[:, :4].argmax(1).astype(np.int32)
    learning_rate = 0.003 if optimizer_name in ("adam", "rmsprop") else 0.05
    hyperparameters = MLPHyperparameters(
        learning_rate,
        optimizer=optimizer_name,
        hidden_units=WIDTHS[1:-1],
        batch_size=BATCH_SIZE,
        batch_norm=batch_norm,
        activation=activation,
    )
    learner = MLPLearner(hyperparameters, MLPInputLayer(WIDTHS[0]), np.ones(WIDTHS[-1], np.float32), ROW_COUNT, 0)
    model = build_torch_network(WIDTHS, activation, 0, batch_norm)
    initial_weights = [array.copy() for array in get_layer_weights(learner)]
    copy_weights(initial_weights, model.parameters())

    learner.train_epoch(MLPTrainingData(features, labels, np.arange(ROW_COUNT)), 0, 1, shuffle=False)
    optimizer = create_torch_optimizer(optimizer_name, model.parameters(), learning_rate)
    for x, y in split_batches(features, labels):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y.long()).backward()
        optimizer.step()

    weights = get_layer_weights(learner)
    max_update = compute_max_difference(weights, initial_weights)
    return [optimizer_name, batch_norm, activation, max_update, compute_max_difference(weights, model.parameters())]


def get_embedding_and_layer_weights(learner: MLPLearner) -> list[np.ndarray]:
    # The first row of a numeric embedding shifts all inputs equally, so under batch normalization its gradient is only
    # rounding error. That row is excluded from the comparison.
    increments = learner.get_embedding_increments()
    return [increments[:CATEGORY_COUNT], increments[CATEGORY_COUNT + 1 : -1], *get_layer_weights(learner)]


def compute_torch_regression_loss(
    outputs: torch.Tensor, labels: torch.Tensor, link: RegressionLink, link_name: str
) -> torch.Tensor:
    """Return the Huber loss of `outputs` against `labels` under `link`.

    `u` is the argument of sinh, and `y` is the rescaled label.
    """
    y = (labels - link.center) / link.sinh_scale
    if link_name == "identity":
        return torch.nn.functional.huber_loss(outputs, (y - link.mean) / link.std, delta=HUBER_DELTA)
    u, base_slope = link.mean + link.std * outputs, link.std * np.cosh(link.mean)
    max_residual = HUBER_DELTA * (link.std * u.cosh()).clamp(min=base_slope)
    clipped_y = y.clamp(u.sinh() - max_residual, u.sinh() + max_residual).detach()
    return (u.cosh() - clipped_y * u).mean() / (base_slope * link.std)


def compare_embedding_regressor(link_name: str) -> list:
    """Train a regressor with the link `link_name` and a categorical and a numeric embedding in hpsearch and PyTorch.

    Return the settings, the largest weight update, and the largest difference between the two sets of weights. PyTorch
    receives the bins of the numeric feature as a piecewise linear (thermometer) encoding.
    """
    rng = np.random.default_rng(0)
    values = np.column_stack(
        [rng.standard_normal(ROW_COUNT), rng.integers(CATEGORY_COUNT, size=ROW_COUNT), rng.random(ROW_COUNT)]
    )
    features, labels = np.float32(values), np.exp(np.sin(6 * values[:, 2]) + values[:, 1] % 3 + values[:, 0] / 2)
    layout = FeatureLayout(
        numeric_count=1,
        one_hot_columns=[],
        embedded_counts_by_column={1: CATEGORY_COUNT - 1},
        max_bins_by_column={2: BIN_COUNT},
        value_counts_by_column={},
        target_encoding_width=0,
    )
    link = fit_link(labels, link_name)
    hyperparameters = MLPHyperparameters(
        hidden_units=[16],
        batch_size=BATCH_SIZE,
        bins=BIN_COUNT,
        categories="embedding",
        embedding_size=EMBEDDING_SIZE,
        huber_delta=HUBER_DELTA,
    )
    learner = MLPLearner(hyperparameters, layout.build_input_layer(hyperparameters), link, ROW_COUNT, 0)
    model = build_torch_network([1 + 2 * EMBEDDING_SIZE, 16, 1], "relu", 0)
    category_table, bin_table = torch.nn.Parameter(torch.empty(0)), torch.nn.Parameter(torch.empty(0))
    torch_parameters = [category_table, bin_table, *model.parameters()]
    initial_weights = [array.copy() for array in get_embedding_and_layer_weights(learner)]
    copy_weights(initial_weights, torch_parameters)

    learner.train_epoch(MLPTrainingData(features, labels, np.arange(ROW_COUNT)), 0, 1, shuffle=False)
    optimizer = torch.optim.Adam(torch_parameters, hyperparameters.learning_rate)
    for x, y in split_batches(features, labels):
        bin_encoding = (x[:, 2:] * BIN_COUNT - torch.arange(BIN_COUNT)).clamp(0, 1)
        embeddings = [category_table[x[:, 1].long()], bin_encoding @ bin_table / BIN_COUNT**0.5]
        inputs = torch.cat([x[:, :1], *(EMBEDDING_GAIN * embedding for embedding in embeddings)], 1)
        optimizer.zero_grad()
        compute_torch_regression_loss(model(inputs)[:, 0].double(), y, link, link_name).backward()
        optimizer.step()

    weights = get_embedding_and_layer_weights(learner)
    max_update = compute_max_difference(weights, initial_weights)
    label = f"adam, embeddings, {link_name} link"
    return [label, True, "relu", max_update, compute_max_difference(weights, torch_parameters)]


def main() -> None:
    cases = itertools.product(MLP_OPTIMIZERS, (True, False), ("relu", "tanh", "silu"))
    rows = [*itertools.starmap(compare_classifier, cases), *map(compare_embedding_regressor, LINK_NAMES)]
    print_table(["optimiser", "batch norm", "activation", "furthest a weight moved", "largest difference"], rows)
    raise SystemExit(any(row[-1] > TOLERANCE for row in rows))


if __name__ == "__main__":
    main()
