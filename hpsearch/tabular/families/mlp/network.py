"""The buffers of an MLP, and the compiled loop that trains it for one epoch.

All state is in a few flat float32 buffers that are allocated once, so that a step allocates nothing. `layout` has one
row per layer, with its offsets in those buffers. The symbols are:

    x  a layer's input      z  its linear output      a  its activation      d  the gradient of the loss at z or a
    w  the parameters       g  their gradients        v, s  their first and second moments      t  the step number
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray

from hpsearch.tabular.families.mlp import input_layers, layers, optimizers
from hpsearch.tabular.families.mlp.jit import compile_entry_point, compile_kernel
from hpsearch.tabular.families.mlp.predictor import RegressionLink

FAN_IN, FAN_OUT, HAS_BATCH_NORM, WEIGHT_OFFSET, UNIT_OFFSET = range(5)  # columns of `layout`
MEAN, VARIANCE, GAIN, RUNNING_MEAN, RUNNING_VARIANCE = range(5)  # rows of `statistics`
DIVERGENCE_LOSS = 1e6  # a mini-batch loss of at least this value counts as divergence
UPDATE_INTERVAL = 4  # the number of steps between updates of the lasso and of the moving average


class MLPBuffers(NamedTuple):
    layout: ndarray
    parameters: ndarray  # the embeddings, all weights, all scales, then all shifts (the biases, without batch norm)
    gradients: ndarray
    first_moments: ndarray
    second_moments: ndarray
    average: ndarray  # the moving average of the parameters, then of the running statistics
    statistics: ndarray
    batch: ndarray
    batch_labels: ndarray
    linear_outputs: ndarray  # each layer's z
    activations: ndarray  # each layer's a
    output_gradients: ndarray  # each layer's d
    slopes: ndarray  # the derivatives of SiLU


class MLPTrainingOptions(NamedTuple):
    batch_size: int
    activation: int
    keep_probability: float32  # 1 − dropout
    bn_momentum: float32
    dropout_key: int
    averaging: float
    input_noise: float32
    lasso: float


class LossOptions(NamedTuple):
    class_weights: ndarray  # empty for regression
    link: RegressionLink
    huber_delta: float


@compile_kernel
def get_matrix_view(buffer: ndarray, start: int, row_count: int, column_count: int) -> ndarray:
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


@compile_kernel
def compute_gradients(
    buffers: MLPBuffers, row_count: int, loss_options: LossOptions, options: MLPTrainingOptions, t: int
) -> float:
    """Write the dense layers' gradients for step `t` to `buffers.gradients`, and return the mini-batch loss.

    The mini-batch is the first `row_count` rows of `buffers.batch`.
    """
    layout, statistics = buffers.layout, buffers.statistics
    parameters, gradients = buffers.parameters, buffers.gradients
    layer_count, max_batch_size, unit_count = len(layout), len(buffers.batch_labels), statistics.shape[1]
    scale_offset, shift_offset = len(parameters) - 2 * unit_count, len(parameters) - unit_count
    keep_probability = options.keep_probability
    key = options.dropout_key + t * len(buffers.activations) % (1 << 31)

    inputs = x = get_matrix_view(buffers.batch, 0, row_count, layout[0, FAN_IN])
    for layer in range(layer_count):
        fan_out, start = layout[layer, FAN_OUT], layout[layer, UNIT_OFFSET]
        end, offset = start + fan_out, start * max_batch_size
        z = get_matrix_view(buffers.linear_outputs, offset, row_count, fan_out)
        a = get_matrix_view(buffers.activations, offset, row_count, fan_out)
        shift = parameters[shift_offset + start : shift_offset + end]
        np.dot(x, get_matrix_view(parameters, layout[layer, WEIGHT_OFFSET], layout[layer, FAN_IN], fan_out), z)
        if layout[layer, HAS_BATCH_NORM]:
            scale = parameters[scale_offset + start : scale_offset + end]
            mean, variance = statistics[MEAN, start:end], statistics[VARIANCE, start:end]
            layers.apply_batch_norm(z, scale, shift, mean, variance, statistics[GAIN, start:end], a)
        else:
            layers.add_bias(z, shift, a)
        if layer < layer_count - 1:
            layers.apply_activation(
                buffers.activations[offset : offset + row_count * fan_out], options.activation, buffers.slopes[offset:]
            )
            if keep_probability < 1:
                layers.apply_dropout(
                    buffers.activations[offset : offset + row_count * fan_out], keep_probability, key + offset
                )
        x = a

    # The running statistic r of x is m r + (1 − m) x with m = bn_momentum. The bias correction 1 − m^t is applied at
    # each step, so that m can change between epochs.
    update_weight = float32((1 - options.bn_momentum) / (1 - float(options.bn_momentum) ** float(t)))
    for j in range(unit_count):
        statistics[RUNNING_MEAN, j] += update_weight * (statistics[MEAN, j] - statistics[RUNNING_MEAN, j])
        statistics[RUNNING_VARIANCE, j] += update_weight * (statistics[VARIANCE, j] - statistics[RUNNING_VARIANCE, j])

    d = get_matrix_view(
        buffers.output_gradients,
        layout[layer_count - 1, UNIT_OFFSET] * max_batch_size,
        row_count,
        layout[layer_count - 1, FAN_OUT],
    )
    if len(loss_options.class_weights):
        loss = layers.compute_softmax_loss(x, buffers.batch_labels, loss_options.class_weights, d)
    else:
        loss = layers.compute_regression_loss(x, buffers.batch_labels, loss_options.link, loss_options.huber_delta, d)

    for layer in range(layer_count - 1, -1, -1):
        fan_in, fan_out, start = layout[layer, FAN_IN], layout[layer, FAN_OUT], layout[layer, UNIT_OFFSET]
        end, offset = start + fan_out, start * max_batch_size
        d = get_matrix_view(buffers.output_gradients, offset, row_count, fan_out)
        d_shift = gradients[shift_offset + start : shift_offset + end]
        if layer < layer_count - 1:
            flat_d = buffers.output_gradients[offset : offset + row_count * fan_out]
            if keep_probability < 1:
                layers.apply_dropout(flat_d, keep_probability, key + offset)
            layers.backpropagate_activation(
                flat_d,
                buffers.activations[offset : offset + row_count * fan_out],
                options.activation,
                buffers.slopes[offset:],
                keep_probability,
            )
        if layout[layer, HAS_BATCH_NORM]:
            d_scale = gradients[scale_offset + start : scale_offset + end]
            variance, gain = statistics[VARIANCE, start:end], statistics[GAIN, start:end]
            layers.backpropagate_batch_norm(
                d, get_matrix_view(buffers.linear_outputs, offset, row_count, fan_out), variance, gain, d_scale, d_shift
            )
        else:
            layers.sum_rows(d, d_shift)
        input_offset = layout[max(layer - 1, 0), UNIT_OFFSET] * max_batch_size
        x = get_matrix_view(buffers.activations, input_offset, row_count, fan_in) if layer else inputs
        np.dot(x.T, d, get_matrix_view(gradients, layout[layer, WEIGHT_OFFSET], fan_in, fan_out))
        if layer:
            weights = get_matrix_view(parameters, layout[layer, WEIGHT_OFFSET], fan_in, fan_out)
            np.dot(d, weights.T, get_matrix_view(buffers.output_gradients, input_offset, row_count, fan_in))
    return loss


@compile_kernel
def compute_embedding_gradients(
    buffers: MLPBuffers, input_buffers: input_layers.InputLayerBuffers, row_count: int
) -> None:
    """Write the embeddings' gradients for a mini-batch of `row_count` rows to `buffers.gradients`.

    The embeddings are the last inputs of the first layer.
    """
    (table_row_count, embedding_size), fan_out = input_buffers.embedding_table.shape, buffers.layout[0, FAN_OUT]
    width = len(input_buffers.embedded_columns) * embedding_size
    weights = get_matrix_view(
        buffers.parameters,
        buffers.layout[0, WEIGHT_OFFSET] + (buffers.layout[0, FAN_IN] - width) * fan_out,
        width,
        fan_out,
    )
    d = get_matrix_view(input_buffers.embedding_gradients, 0, row_count, width)
    np.dot(get_matrix_view(buffers.output_gradients, 0, row_count, fan_out), weights.T, d)
    input_layers.backpropagate_embeddings(d, input_buffers)
    input_layers.backpropagate_embedding_table(
        input_buffers, get_matrix_view(buffers.gradients, 0, table_row_count, embedding_size)
    )


@compile_entry_point
def train_epoch(
    buffers: MLPBuffers,
    input_buffers: input_layers.InputLayerBuffers,
    features: ndarray,
    target_encodings: ndarray,
    blocks: ndarray,
    labels: ndarray,
    row_order: ndarray,
    loss_options: LossOptions,
    options: MLPTrainingOptions,
    optimizer_options: optimizers.OptimizerOptions,
    completed_step_count: int,
) -> tuple[float, int]:
    """Train on the rows in `row_order`, and return the mean loss (NaN on divergence) and the number of steps.

    A remainder of up to half a batch is merged into the last batch, because a small batch gives a noisy gradient.
    """
    batch_size = options.batch_size
    w, g, v, s = buffers.parameters, buffers.gradients, buffers.first_moments, buffers.second_moments
    weight_count = len(w) - 2 * buffers.statistics.shape[1]
    step_count = max(1, (len(row_order) + (batch_size - 1) // 2) // batch_size)
    total_loss = 0.0
    for index in range(step_count):
        row_indexes = row_order[
            index * batch_size : (index + 1) * batch_size if index < step_count - 1 else len(row_order)
        ]
        x = get_matrix_view(buffers.batch, 0, len(row_indexes), buffers.layout[0, FAN_IN])
        for i in range(len(row_indexes)):
            buffers.batch_labels[i] = labels[row_indexes[i]]
        input_layers.gather_batch(features, target_encodings, blocks, row_indexes, input_buffers, x)
        if len(input_buffers.embedded_columns):
            input_layers.build_embedding_table(
                get_matrix_view(w, 0, input_buffers.embedding_table.shape[0], input_buffers.embedding_table.shape[1]),
                input_buffers,
            )
            input_layers.compute_embeddings(features, row_indexes, input_buffers, x)
        t = completed_step_count + index + 1
        if options.input_noise:
            key = options.dropout_key + (1 << 30) + t * len(buffers.batch) % (1 << 31)
            layers.add_uniform_noise(buffers.batch[: x.size], options.input_noise, key)
        loss = compute_gradients(buffers, len(row_indexes), loss_options, options, t)
        if not loss < DIVERGENCE_LOSS:
            return np.nan, index
        if len(input_buffers.embedded_columns):
            compute_embedding_gradients(buffers, input_buffers, len(row_indexes))
        total_loss += loss * len(row_indexes)
        optimizers.apply_optimizer_step(
            w[:weight_count],
            g[:weight_count],
            v[:weight_count],
            s[:weight_count],
            optimizer_options,
            float(t),
            optimizer_options.weight_decay,
        )
        optimizers.apply_optimizer_step(
            w[weight_count:], g[weight_count:], v[weight_count:], s[weight_count:], optimizer_options, float(t), 0.0
        )
        if options.lasso and (t - 1) % UPDATE_INTERVAL == 0:
            first_weights = get_matrix_view(
                w, buffers.layout[0, WEIGHT_OFFSET], buffers.layout[0, FAN_IN], buffers.layout[0, FAN_OUT]
            )
            optimizers.apply_group_lasso(
                first_weights, float32(UPDATE_INTERVAL * optimizer_options.learning_rate * options.lasso)
            )
        if options.averaging and (t - 1) % UPDATE_INTERVAL == 0:
            update_weight = float32(min(1, UPDATE_INTERVAL / (options.averaging * t)))
            optimizers.update_moving_average(w, buffers.average, update_weight)
            optimizers.update_moving_average(
                buffers.statistics[RUNNING_MEAN:].reshape(-1), buffers.average[len(w) :], update_weight
            )
    return total_loss / len(row_order), step_count
