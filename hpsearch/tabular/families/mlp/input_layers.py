"""The compiled input layer: the inputs of a mini-batch, and the backward pass of the embeddings.

A numeric column's embedding is parameterized by its increment over each bin. An update then shifts all higher bins
together, which keeps the function smooth where data is sparse.

`x` is the batch's input matrix and `d` a gradient. i indexes rows, k encoded columns, and j a column's inputs.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray

from hpsearch.tabular.families.mlp.inputs import CATEGORY_COUNT, COLUMN, INDEX_SCALE, LAST_INDEX, TABLE_OFFSET, WIDTH
from hpsearch.tabular.families.mlp.jit import compile_kernel

ZERO, ONE = float32(0), float32(1)


class InputLayerBuffers(NamedTuple):
    numeric_count: int
    soft_clip_limit: float32
    one_hot_columns: ndarray
    target_encoded_columns: ndarray
    embedded_columns: ndarray
    gains: ndarray  # per embedded column: the factor from its parameters to its rows of `embedding_table`
    embedding_table: ndarray
    table_gradients: ndarray
    lower_indexes: ndarray  # per batch row and embedded column: the lower of the two interpolated table rows
    interpolation_weights: ndarray  # the weight of the upper row
    embedding_gradients: ndarray


@compile_kernel
def gather_batch(
    features: ndarray,
    target_encodings: ndarray,
    blocks: ndarray,
    row_indexes: ndarray,
    buffers: InputLayerBuffers,
    x: ndarray,
) -> None:
    """Fill `x`, except for the embeddings, from the rows `row_indexes` of `features`."""
    numeric_count = buffers.numeric_count
    one_hot_columns = buffers.one_hot_columns
    encoded_columns = buffers.target_encoded_columns
    for i in range(len(row_indexes)):
        encoded_row, input_row = features[row_indexes[i]], x[i]
        for j in range(numeric_count):
            input_row[j] = encoded_row[j]
        if buffers.soft_clip_limit:
            for j in range(numeric_count):
                input_row[j] /= np.sqrt(
                    ONE + input_row[j] * input_row[j] / (buffers.soft_clip_limit * buffers.soft_clip_limit)
                )
        offset = numeric_count
        for k in range(len(one_hot_columns)):
            one_hot = input_row[offset : offset + one_hot_columns[k, WIDTH]]
            category_index = min(int(encoded_row[one_hot_columns[k, COLUMN]]), one_hot_columns[k, CATEGORY_COUNT])
            for j in range(len(one_hot)):
                one_hot[j] = ONE if j == category_index else ZERO
            offset += len(one_hot)
        for k in range(len(encoded_columns)):
            table_row = encoded_columns[k, TABLE_OFFSET] + int(encoded_row[encoded_columns[k, COLUMN]])
            for j in range(target_encodings.shape[2]):
                input_row[offset + j] = target_encodings[blocks[row_indexes[i]], table_row, j]
            offset += target_encodings.shape[2]


@compile_kernel
def build_embedding_table(increments: ndarray, buffers: InputLayerBuffers) -> None:
    embedded_columns, table = buffers.embedded_columns, buffers.embedding_table
    for k in range(len(embedded_columns)):
        first_row = embedded_columns[k, TABLE_OFFSET]
        gain = buffers.gains[k]
        is_numeric = embedded_columns[k, INDEX_SCALE] > 1
        for row in range(first_row, first_row + embedded_columns[k, LAST_INDEX] + 1):
            for j in range(table.shape[1]):
                table[row, j] = gain * increments[row, j] + (
                    table[row - 1, j] if is_numeric and row > first_row else ZERO
                )


@compile_kernel
def backpropagate_embedding_table(buffers: InputLayerBuffers, increment_gradients: ndarray) -> None:
    embedded_columns, table_gradients = buffers.embedded_columns, buffers.table_gradients
    for k in range(len(embedded_columns)):
        last_row = embedded_columns[k, TABLE_OFFSET] + embedded_columns[k, LAST_INDEX]
        gain = buffers.gains[k]
        is_numeric = embedded_columns[k, INDEX_SCALE] > 1
        for row in range(last_row, embedded_columns[k, TABLE_OFFSET] - 1, -1):
            for j in range(table_gradients.shape[1]):
                increment_gradients[row, j] = gain * table_gradients[row, j] + (
                    increment_gradients[row + 1, j] if is_numeric and row < last_row else ZERO
                )


@compile_kernel
def compute_embeddings(features: ndarray, row_indexes: ndarray, buffers: InputLayerBuffers, x: ndarray) -> None:
    embedded_columns = buffers.embedded_columns
    table = buffers.embedding_table
    embedding_size = buffers.embedding_table.shape[1]
    start = x.shape[1] - len(embedded_columns) * embedding_size
    for i in range(len(row_indexes)):
        for k in range(len(embedded_columns)):
            value = features[row_indexes[i], embedded_columns[k, COLUMN]]
            position = min(value * float32(embedded_columns[k, INDEX_SCALE]), float32(embedded_columns[k, LAST_INDEX]))
            buffers.lower_indexes[i, k] = lower_index = embedded_columns[k, TABLE_OFFSET] + int(position)
            buffers.interpolation_weights[i, k] = fraction = position - float32(int(position))
            for j in range(embedding_size):
                x[i, start + k * embedding_size + j] = table[lower_index, j] + fraction * (
                    table[lower_index + 1, j] - table[lower_index, j]
                )


@compile_kernel
def backpropagate_embeddings(d: ndarray, buffers: InputLayerBuffers) -> None:
    table_gradients, embedding_size = buffers.table_gradients, buffers.embedding_table.shape[1]
    flat_gradients = table_gradients.reshape(-1)
    for j in range(len(flat_gradients)):
        flat_gradients[j] = ZERO
    for i in range(d.shape[0]):
        for k in range(len(buffers.embedded_columns)):
            lower_index, fraction = buffers.lower_indexes[i, k], buffers.interpolation_weights[i, k]
            for j in range(embedding_size):
                gradient = d[i, k * embedding_size + j]
                table_gradients[lower_index, j] += gradient - fraction * gradient
                table_gradients[lower_index + 1, j] += fraction * gradient
