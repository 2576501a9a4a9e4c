"""The training state of one MLP: its buffers, its initialization, its epochs and its checkpoint."""

import math
from dataclasses import replace
from itertools import pairwise
from pickle import UnpicklingError
from typing import NamedTuple

import numpy as np

from hpsearch.storage.records.model import CheckpointRecord
from hpsearch.tabular.families.mlp import network
from hpsearch.tabular.families.mlp.hyperparameters import ACTIVATIONS, MLPHyperparameters
from hpsearch.tabular.families.mlp.input_layers import InputLayerBuffers
from hpsearch.tabular.families.mlp.inputs import INDEX_SCALE, LAST_INDEX, TABLE_OFFSET, MLPInputLayer
from hpsearch.tabular.families.mlp.optimizers import get_optimizer_options
from hpsearch.tabular.families.mlp.predictor import MLPLayer, MLPPredictor, RegressionLink

# The embeddings are their parameters times this gain, which increases their effective learning rate.
EMBEDDING_GAIN = 7
INITIAL_INCREMENT_STD = 0.03
# The number of float32 values in a cache line. A vector that spans two cache lines loads at half speed.
CACHE_LINE_LENGTH = 16


def allocate_aligned_zeros(length: int) -> np.ndarray:
    """Return a float32 array of `length` zeros that starts at a cache line boundary."""
    memory = np.zeros(length + CACHE_LINE_LENGTH, np.float32)
    return memory[-memory.ctypes.data // 4 % CACHE_LINE_LENGTH :][:length]


def _round_up_to_cache_line(length: int) -> int:
    return -(-length // CACHE_LINE_LENGTH) * CACHE_LINE_LENGTH


class MLPTrainingData(NamedTuple):
    """The arrays of the whole table, and the indexes of the rows to train on."""

    features: np.ndarray
    labels: np.ndarray
    row_indexes: np.ndarray
    target_encodings: np.ndarray = np.zeros((0, 0, 0), np.float32)  # one out-of-fold lookup table per block
    target_encoding_blocks: np.ndarray = np.zeros(0, np.int8)  # the block of each row


class MLPLearner:
    """The parameters, optimizer state and buffers of one MLP during training.

    Args:
        hyperparameters: The trial's hyperparameters.
        input_layer: The input transformation. Its `embeddings` specify only the shape of the learned embeddings.
        head: For classification, the float32 weight of each class. For regression, the link.
        row_count: The number of training rows.
        seed: The seed of the initialization, the row order, dropout and input noise.
    """

    def __init__(
        self,
        hyperparameters: MLPHyperparameters,
        input_layer: MLPInputLayer,
        head: np.ndarray | RegressionLink,
        row_count: int,
        seed: int,
    ) -> None:
        self.hyperparameters, self.input_layer, self.seed = hyperparameters, input_layer, seed
        self.step_count = 0
        self.link = head if isinstance(head, RegressionLink) else None
        class_weights = np.zeros(0, np.float32) if isinstance(head, RegressionLink) else head
        self.loss_options = network.LossOptions(
            class_weights, self.link or RegressionLink._make([0.0] * 6), float(hyperparameters.huber_delta)
        )
        max_batch_size = min(self._count_epoch_rows(row_count), hyperparameters.batch_size * 3 // 2)
        self.buffers = _allocate_network_buffers(hyperparameters, input_layer, len(class_weights) or 1, max_batch_size)
        self.input_buffers = _allocate_input_buffers(input_layer, max_batch_size)
        self._row_permutation: np.ndarray | None = None
        self._initialize_parameters(np.random.default_rng([seed, 0]))

    def _count_epoch_rows(self, row_count: int) -> int:
        return max(2, round(row_count * self.hyperparameters.passes))

    def _initialize_parameters(self, rng: np.random.Generator) -> None:
        *hidden_layers, output_layer = self.get_layers()
        # He initialization preserves the variance of activations through depth. Batch normalization also preserves that
        # variance, so a normalized layer uses smaller weights, which increase its effective learning rate.
        unnormalized_gain = 2 if self.hyperparameters.activation in ("relu", "silu") else 1
        for layer in hidden_layers:
            _initialize_layer(layer, 1 / 3 if layer.has_batch_norm else unnormalized_gain, rng)
        _initialize_layer(output_layer, 1 / 3, rng)
        increments = self.get_embedding_increments()
        increments[:] = rng.standard_normal(increments.shape) * INITIAL_INCREMENT_STD

    def get_embedding_increments(self, parameters: np.ndarray | None = None) -> np.ndarray:
        """Return a view of the embeddings' part of `parameters`, which defaults to the current parameter buffer."""
        parameters = self.buffers.parameters if parameters is None else parameters
        return parameters[: self.input_layer.embeddings.size].reshape(self.input_layer.embeddings.shape)

    def get_layers(
        self, parameters: np.ndarray | None = None, running_statistics: np.ndarray | None = None
    ) -> list[MLPLayer]:
        """Return the layers as views of `parameters` and `running_statistics`, which default to the current buffers."""
        parameters = self.buffers.parameters if parameters is None else parameters
        if running_statistics is None:
            running_statistics = self.buffers.statistics[network.RUNNING_MEAN :]
        means, variances = running_statistics
        scales, shifts = parameters[-2 * len(means) :].reshape(2, -1)
        layers = []
        for fan_in, fan_out, has_batch_norm, weight_offset, unit_offset in self.buffers.layout.tolist():
            weights = parameters[weight_offset : weight_offset + fan_in * fan_out].reshape(fan_in, fan_out)
            units = slice(unit_offset, unit_offset + fan_out)
            layers.append(
                MLPLayer(weights, scales[units], shifts[units], means[units], variances[units], bool(has_batch_norm))
            )
        return layers

    def to_predictor(self) -> MLPPredictor:
        """Return a copy of the current network, or of its moving average if `averaging` is set."""
        parameters, running_statistics, input_layer = self.buffers.parameters, None, self.input_layer
        if self.hyperparameters.averaging:
            running_statistics = self.buffers.average[len(parameters) :].reshape(2, -1)
            parameters = self.buffers.average[: len(parameters)]
        if len(input_layer.embedded_columns):
            embeddings = self._build_embedding_table(self.get_embedding_increments(parameters))
            input_layer = replace(input_layer, embeddings=embeddings)
        layers = [layer.copy() for layer in self.get_layers(parameters, running_statistics)]
        return MLPPredictor(layers, self.hyperparameters.activation, input_layer, self.link)

    def _build_embedding_table(self, increments: np.ndarray) -> np.ndarray:
        table = np.zeros_like(increments)
        for column, gain in zip(self.input_layer.embedded_columns.tolist(), self.input_buffers.gains, strict=True):
            rows = slice(column[TABLE_OFFSET], column[TABLE_OFFSET] + column[LAST_INDEX] + 1)
            is_numeric = column[INDEX_SCALE] > 1
            table[rows] = gain * (increments[rows].cumsum(axis=0) if is_numeric else increments[rows])
        return table

    def train_epoch(self, data: MLPTrainingData, epoch: int, epoch_count: int, shuffle: bool = True) -> float:
        """Train `epoch` of `epoch_count` on `data`, and return the mean training loss, or NaN on divergence.

        The random draws depend only on the seed and on `epoch`.
        """
        hyperparameters, rng = self.hyperparameters, np.random.default_rng([self.seed, 1, epoch])
        options = network.MLPTrainingOptions(
            batch_size=hyperparameters.batch_size,
            activation=ACTIVATIONS.index(hyperparameters.activation),
            keep_probability=np.float32(1 - hyperparameters.dropout),
            bn_momentum=np.float32(hyperparameters.bn_momentum),
            dropout_key=int(rng.integers(1 << 30)),
            averaging=float(hyperparameters.averaging),
            input_noise=np.float32(hyperparameters.input_noise),
            # The square root is the mean Adam step of an uninformative input's weights, due to sampling noise.
            lasso=hyperparameters.lasso * math.sqrt(min(1, hyperparameters.batch_size / len(data.row_indexes))),
        )
        row_order = self._sample_row_order(data.row_indexes, epoch, rng) if shuffle else data.row_indexes
        features = data.features.view()
        features.flags.writeable = False  # like memory-mapped data, so that Numba compiles only one signature
        loss, step_count = network.train_epoch(
            self.buffers,
            self.input_buffers,
            features,
            data.target_encodings,
            data.target_encoding_blocks,
            data.labels.astype(float, copy=False),
            row_order.astype(np.int64, copy=False),
            self.loss_options,
            options,
            get_optimizer_options(hyperparameters, epoch, epoch_count),
            self.step_count,
        )
        self.step_count += step_count
        return float(loss)

    def _sample_row_order(self, row_indexes: np.ndarray, epoch: int, rng: np.random.Generator) -> np.ndarray:
        """Return the shuffled sample of `row_indexes` to train on in `epoch`.

        With `passes` below 1, successive epochs cycle through one fixed permutation of `row_indexes`.
        """
        sample_size = self._count_epoch_rows(len(row_indexes))
        if sample_size >= len(row_indexes):
            pass_count = math.ceil(sample_size / len(row_indexes))
            return np.concatenate([rng.permutation(row_indexes) for _ in range(pass_count)])[:sample_size]
        if self._row_permutation is None:
            self._row_permutation = np.random.default_rng([self.seed, 2]).permutation(row_indexes)
        positions = np.arange(epoch * sample_size, (epoch + 1) * sample_size)
        return rng.permutation(self._row_permutation.take(positions, mode="wrap"))

    def to_checkpoint(self) -> CheckpointRecord:
        """Return the training state as a checkpoint. Its arrays are references to the training buffers, not copies."""
        return CheckpointRecord(
            parameters=self.buffers.parameters,
            velocity=self.buffers.first_moments,
            squares=self.buffers.second_moments,
            statistics=self.buffers.statistics,
            average=self.buffers.average,
            steps=np.array(self.step_count),
        )

    def restore_checkpoint(self, checkpoint: CheckpointRecord) -> None:
        """Restore the training state from `checkpoint`.

        If `averaging` is set and `checkpoint` has no moving average, the average is initialized from its parameters.
        """
        buffers = self.buffers
        self.step_count = int(checkpoint.steps)
        buffers.parameters[:] = checkpoint.parameters
        buffers.first_moments[:] = checkpoint.velocity
        buffers.second_moments[:] = checkpoint.squares
        buffers.statistics[:] = checkpoint.statistics
        if not self.hyperparameters.averaging:
            return
        if checkpoint.average is not None and len(checkpoint.average):
            buffers.average[:] = checkpoint.average
        else:
            buffers.average[:] = np.append(buffers.parameters, buffers.statistics[network.RUNNING_MEAN :])


def _allocate_network_buffers(
    hyperparameters: MLPHyperparameters, input_layer: MLPInputLayer, output_count: int, max_batch_size: int
) -> network.MLPBuffers:
    widths = hyperparameters.get_layer_widths(input_layer.width, output_count)
    layout, weight_count, unit_count = [], _round_up_to_cache_line(input_layer.embeddings.size), 0
    for index, (fan_in, fan_out) in enumerate(pairwise(widths)):
        is_hidden = index < len(widths) - 2
        has_batch_norm = hyperparameters.batch_norm == "all" or (hyperparameters.batch_norm and is_hidden)
        layout.append((fan_in, fan_out, has_batch_norm, weight_count, unit_count))
        weight_count += _round_up_to_cache_line(fan_in * fan_out)
        unit_count += _round_up_to_cache_line(fan_out)
    parameter_count, activation_count = weight_count + 2 * unit_count, max_batch_size * unit_count
    return network.MLPBuffers(
        layout=np.array(layout, np.int64),
        parameters=allocate_aligned_zeros(parameter_count),
        gradients=allocate_aligned_zeros(parameter_count),
        first_moments=allocate_aligned_zeros(parameter_count),
        second_moments=allocate_aligned_zeros(parameter_count),
        average=allocate_aligned_zeros(parameter_count + 2 * unit_count if hyperparameters.averaging else 0),
        statistics=allocate_aligned_zeros(5 * unit_count).reshape(5, unit_count),
        batch=allocate_aligned_zeros(max_batch_size * input_layer.width),
        batch_labels=np.zeros(max_batch_size),
        linear_outputs=allocate_aligned_zeros(activation_count),
        activations=allocate_aligned_zeros(activation_count),
        output_gradients=allocate_aligned_zeros(activation_count),
        slopes=allocate_aligned_zeros(activation_count if hyperparameters.activation == "silu" else 0),
    )


def _allocate_input_buffers(input_layer: MLPInputLayer, max_batch_size: int) -> InputLayerBuffers:
    column_count, index_scales = len(input_layer.embedded_columns), input_layer.embedded_columns[:, INDEX_SCALE]
    return InputLayerBuffers(
        numeric_count=input_layer.numeric_count,
        soft_clip_limit=np.float32(input_layer.soft_clip_limit),
        one_hot_columns=input_layer.one_hot_columns,
        target_encoded_columns=input_layer.target_encoded_columns,
        embedded_columns=input_layer.embedded_columns,
        gains=(EMBEDDING_GAIN / np.sqrt(index_scales)).astype(np.float32),
        embedding_table=np.zeros_like(input_layer.embeddings),
        table_gradients=np.zeros_like(input_layer.embeddings),
        lower_indexes=np.zeros((max_batch_size, column_count), np.int64),
        interpolation_weights=np.zeros((max_batch_size, column_count), np.float32),
        embedding_gradients=allocate_aligned_zeros(max_batch_size * column_count * input_layer.embeddings.shape[1]),
    )


def _initialize_layer(layer: MLPLayer, variance_gain: float, rng: np.random.Generator) -> None:
    """Draw the weights of `layer` uniformly, with variance `variance_gain` / fan_in."""
    bound = math.sqrt(3 * variance_gain / len(layer.weights))
    layer.weights[:] = (rng.random(layer.weights.shape, np.float32) * 2 - 1) * bound
    layer.scale[:] = 1


def load_kernels() -> None:
    """Load the compiled training kernels from Numba's cache, or compile them."""
    class_weights = np.ones(2, np.float32)
    learner = MLPLearner(MLPHyperparameters(), MLPInputLayer(numeric_count=1), class_weights, row_count=2, seed=0)
    data = MLPTrainingData(np.zeros((2, 1), np.float32), np.zeros(2), np.arange(2))
    try:
        learner.train_epoch(data, epoch=0, epoch_count=1)
    except EOFError, UnpicklingError:  # a crash or a full disk truncated the cache
        network.train_epoch.recompile()
        learner.train_epoch(data, epoch=0, epoch_count=1)
