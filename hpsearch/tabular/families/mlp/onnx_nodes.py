"""The MLP's forward pass as ONNX nodes, with batch normalization folded in. A string is the name of a tensor."""

from typing import TYPE_CHECKING

import numpy as np

from hpsearch.tabular.families.mlp.inputs import COLUMN, INDEX_SCALE, LAST_INDEX, TABLE_OFFSET, MLPInputLayer
from hpsearch.tabular.families.mlp.predictor import MLPPredictor, RegressionLink

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder


def add_network(graph: GraphBuilder, network: MLPPredictor, features: str) -> str:
    """Add `network` to `graph` with the input tensor `features`, and return the name of its output tensor."""
    values = _add_input_layer(graph, network.input_layer, features)
    for index, (weights, bias) in enumerate(network.folded_layers):
        if index:
            values = _add_activation(graph, values, network.activation)
        values = graph.add_node("Gemm", values, weights, bias)
    if network.link:
        return _add_regression_link(graph, network.link, values)
    return graph.add_node("Softmax", values, axis=1)


def _add_input_layer(graph: GraphBuilder, input_layer: MLPInputLayer, features: str) -> str:
    """Add `input_layer.transform_rows(features)` to `graph` as nodes, and return the output tensor's name."""
    sections = []
    if input_layer.numeric_count:
        sections.append(_add_numeric_inputs(graph, input_layer, features))
    if len(input_layer.one_hot_columns):
        sections.append(_add_one_hot_inputs(graph, input_layer, features))
    if len(input_layer.target_encoded_columns):
        sections.append(_add_target_encodings(graph, input_layer, features))
    if len(input_layer.embedded_columns):
        sections.append(_add_embeddings(graph, input_layer, features))
    return graph.add_node("Concat", *sections, axis=1)


def _add_numeric_inputs(graph: GraphBuilder, input_layer: MLPInputLayer, features: str) -> str:
    values = graph.gather_columns(features, range(input_layer.numeric_count))
    if not input_layer.soft_clip_limit:
        return values
    ratios = graph.add_node("Div", values, np.array(input_layer.soft_clip_limit, np.float32))
    squares = graph.add_node("Mul", ratios, ratios)
    divisors = graph.add_node("Sqrt", graph.add_node("Add", squares, np.array(1, np.float32)))
    return graph.add_node("Div", values, divisors)


def _add_one_hot_inputs(graph: GraphBuilder, input_layer: MLPInputLayer, features: str) -> str:
    columns, category_counts, widths = input_layer.one_hot_columns.T
    repeated_columns = graph.gather_columns(features, np.repeat(columns, widths))
    category_indexes = graph.add_node("Min", repeated_columns, np.repeat(category_counts, widths).astype(np.float32))
    matching_indexes = np.concatenate([np.arange(width, dtype=np.float32) for width in widths])
    return graph.cast_tensor(graph.add_node("Equal", category_indexes, matching_indexes), np.float32)


def _add_target_encodings(graph: GraphBuilder, input_layer: MLPInputLayer, features: str) -> str:
    columns, table_offsets, _ = input_layer.target_encoded_columns.T
    value_indexes = graph.cast_tensor(graph.gather_columns(features, columns), np.int64)
    table_indexes = graph.add_node("Add", value_indexes, table_offsets)
    encodings = graph.add_node("Gather", input_layer.target_encodings.astype(np.float32), table_indexes)
    return graph.add_node("Flatten", encodings)


def _add_embeddings(graph: GraphBuilder, input_layer: MLPInputLayer, features: str) -> str:
    embedded_columns = input_layer.embedded_columns
    last_indexes, index_scales = embedded_columns[:, [LAST_INDEX, INDEX_SCALE]].T.astype(np.float32)
    values = graph.gather_columns(features, embedded_columns[:, COLUMN])
    positions = graph.add_node("Min", graph.add_node("Mul", values, index_scales), last_indexes)
    floors = graph.add_node("Floor", positions)
    lower_indexes = graph.add_node("Add", graph.cast_tensor(floors, np.int64), embedded_columns[:, TABLE_OFFSET])
    lower_rows = graph.add_node("Gather", input_layer.embeddings, lower_indexes)
    upper_rows = graph.add_node("Gather", input_layer.embeddings, graph.add_node("Add", lower_indexes, np.array(1)))
    differences = graph.add_node("Sub", upper_rows, lower_rows)
    fractions = graph.add_node("Unsqueeze", graph.add_node("Sub", positions, floors), np.array([2]))
    return graph.add_node("Flatten", graph.add_node("Add", lower_rows, graph.add_node("Mul", differences, fractions)))


def _add_activation(graph: GraphBuilder, pre_activations: str, activation: str) -> str:
    if activation == "silu":
        return graph.add_node("Mul", pre_activations, graph.add_node("Sigmoid", pre_activations))
    return graph.add_node(activation.title(), pre_activations)


def _add_regression_link(graph: GraphBuilder, link: RegressionLink, outputs: str) -> str:
    """Add nodes that apply `link` to the tensor `outputs`, and return the name of the result.

    The cast to float64 follows Sinh, because ONNX runtimes implement Sinh only for float32.
    """
    scaled = graph.add_node("Mul", outputs, np.array([link.std], np.float32))
    shifted = graph.add_node("Add", scaled, np.array([link.mean], np.float32))
    sinh = graph.cast_tensor(graph.add_node("Sinh", shifted), np.float64)
    values = graph.add_node("Add", graph.add_node("Mul", sinh, np.array(link.sinh_scale)), np.array(link.center))
    return graph.add_node("Min", graph.add_node("Max", values, np.array(link.min_value)), np.array(link.max_value))
