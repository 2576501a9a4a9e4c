"""Export a model as one ONNX graph: the encoder, each predictor, their weighted sum and the decision rule.

In this module, a string that is passed to or returned from a node is the name of a tensor.
"""

import json
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hpsearch.tabular.data.preprocessing import MAX_FLOAT32, CategoricalFeature, FeatureEncoder, FeaturePair
from hpsearch.tabular.io.table import DEFAULT_MISSING_VALUES, NUMERIC_CODE_STYLE, ColumnType, normalize_category
from hpsearch.tabular.model import Model
from hpsearch.tabular.onnx_inputs import describe_units, list_input_columns, needs_float64_input

OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
GRAPH_DESCRIPTION = (
    "Inputs: 'numbers' holds the metadata's numeric_columns, unscaled and in its units, with NaN for a missing "
    "value and dates as days since 1970-01-01; 'categories' holds its categorical_columns as text, trimmed, with '' "
    "for a missing value. Outputs: 'prediction'; before it, for classes, 'probabilities' in the order of the "
    "metadata's."
)
MAX_ZERO_PADDED_WIDTH = 6  # the maximum width at which a zero-padded numeric code is matched


class GraphBuilder:
    """Collects the nodes and constants of a graph. `Predictor.export_onnx` adds its nodes through this class."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants_by_content: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def add_node(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        """Add a node of type `operator`, and return the name of its output.

        Each of `inputs` is a tensor's name, or an array to store as a constant. `output` defaults to a unique name.
        `attributes` are the node's attributes, and may include `domain="ai.onnx.ml"`.
        """
        input_names = [tensor if isinstance(tensor, str) else self._add_constant(tensor) for tensor in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output], **attributes))
        return output

    def gather_columns(self, matrix: str, column_indexes: Any) -> str:
        """Add a node that selects `column_indexes` from `matrix`, and return the name of its output.

        A scalar index removes the column axis.
        """
        return self.add_node("Gather", matrix, np.array(column_indexes, np.int64), axis=1)

    def cast_tensor(self, tensor: str, dtype: type[np.generic]) -> str:
        """Add a node that casts `tensor` to the NumPy type `dtype`, and return the name of its output."""
        return self.add_node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_index_lookup(
        self, tensor: str, default_index: int, indexes: Iterable[int] | None = None, **keys_attribute: Any
    ) -> str:
        """Add a node that maps each value of `tensor` to the index of its key, and return the name of its output.

        `keys_attribute` is one of `keys_floats`, `keys_int64s` and `keys_strings`. `indexes` defaults to 0, 1, 2, ... A
        value that matches no key is mapped to `default_index`.
        """
        [keys] = keys_attribute.values()
        return self.add_node(
            "LabelEncoder",
            tensor,
            domain="ai.onnx.ml",
            values_int64s=list(indexes or range(len(keys))),
            default_int64=default_index,
            **keys_attribute,
        )

    def add_float64_sinh(self, tensor: str) -> str:
        """Add (exp x − exp −x) / 2 for the float64 `tensor`, since ONNX runtimes implement Sinh only for float32."""
        exponentials = self.add_node("Exp", tensor), self.add_node("Exp", self.add_node("Neg", tensor))
        return self.add_node("Div", self.add_node("Sub", *exponentials), np.array(2.0))

    def _add_constant(self, array: np.ndarray) -> str:
        """Register `array` as a constant, and return its tensor name. Equal arrays are stored once."""
        array, constants = np.asarray(array), self.constants_by_content
        key = (array.dtype, array.shape, array.tobytes())
        if key not in constants:
            constants[key] = numpy_helper.from_array(array, f"constant_{len(constants)}")
        return constants[key].name


def to_onnx(model: Model) -> bytes:
    """Return `model` as a serialized ONNX model. `GRAPH_DESCRIPTION` specifies its inputs and outputs."""
    graph = GraphBuilder()
    features = _add_encoder(graph, model.encoder)
    outputs = _add_outputs(graph, model, _add_weighted_average(graph, model, features))
    constants = list(graph.constants_by_content.values())
    onnx_model = helper.make_model(
        helper.make_graph(graph.nodes, "hpsearch", _declare_inputs(model.encoder), outputs, constants),
        opset_imports=OPSETS,
        ir_version=8,
        producer_name="hpsearch",
        doc_string=GRAPH_DESCRIPTION,
    )
    helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in _build_metadata(model).items()})
    return bytes(onnx_model.SerializeToString())


def _declare_inputs(encoder: FeatureEncoder) -> list[onnx.ValueInfoProto]:
    numeric_names, categorical_names = list_input_columns(encoder)
    inputs = [
        ("numbers", TensorProto.DOUBLE if needs_float64_input(encoder) else TensorProto.FLOAT, len(numeric_names)),
        ("categories", TensorProto.STRING, len(categorical_names)),
    ]
    return [helper.make_tensor_value_info(name, dtype, ["rows", width]) for name, dtype, width in inputs if width]


def _build_metadata(model: Model) -> dict[str, Any]:
    numeric_names, categorical_names = list_input_columns(model.encoder)
    metadata: dict[str, Any] = {
        "classes": model.class_names,
        "numeric_columns": numeric_names,
        "categorical_columns": categorical_names,
    }
    if units := describe_units(model.encoder):
        metadata["units"] = units
    if model.positive_index is not None and model.threshold is not None:
        metadata |= {"positive": model.class_names[model.positive_index], "threshold": model.threshold}
    return metadata


def _add_weighted_average(graph: GraphBuilder, model: Model, features: str) -> str:
    dtype = np.float32 if model.class_names else np.float64
    member_predictions = [predictor.export_onnx(graph, features) for predictor in model.predictors]
    weighted_predictions = [
        graph.add_node("Mul", predictions, np.array(weight, dtype))
        for predictions, weight in zip(member_predictions, model.ensemble_weights, strict=True)
    ]
    return graph.add_node("Sum", *weighted_predictions)


def _add_outputs(graph: GraphBuilder, model: Model, average: str) -> list[onnx.ValueInfoProto]:
    """Add the output nodes of `model` to `graph`, with `average` as their input, and return their declarations."""
    if not model.class_names:
        graph.add_node("Reshape", average, np.array([-1]), output="prediction")
        return [helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["rows"])]
    probabilities = graph.add_node("Identity", average, output="probabilities")
    class_indexes = _add_decision_rule(graph, model, probabilities)
    graph.add_node("Gather", np.array(model.class_names, object), class_indexes, output="prediction")
    return [
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows", len(model.class_names)]),
        helper.make_tensor_value_info("prediction", TensorProto.STRING, ["rows"]),
    ]


def _add_decision_rule(graph: GraphBuilder, model: Model, probabilities: str) -> str:
    if model.positive_index is None or model.threshold is None:
        return graph.add_node("ArgMax", probabilities, axis=1, keepdims=0)
    positive_probabilities = graph.gather_columns(probabilities, model.positive_index)
    is_positive = graph.add_node("GreaterOrEqual", positive_probabilities, np.array(model.threshold, np.float32))
    return graph.add_node("Where", is_positive, np.array(model.positive_index), np.array(1 - model.positive_index))


def _add_feature_values(graph: GraphBuilder, encoder: FeatureEncoder) -> tuple[str, dict[str, str]]:
    """Add the nodes that derive the unscaled features of `encoder` from the inputs, and return their tensor names.

    The results are the float32 matrix of the numeric features, and the strings of each categorical feature by name.
    """
    numeric_names, categorical_names = list_input_columns(encoder)
    numbers = graph.cast_tensor("numbers", np.float64) if numeric_names else ""
    sentinels = np.array([encoder.column_types[name].sentinel for name in numeric_names], np.float32)
    if not np.isnan(sentinels).all():
        is_sentinel = graph.add_node("Equal", graph.cast_tensor(numbers, np.float32), sentinels)
        numbers = graph.add_node("Where", is_sentinel, np.array(np.nan), numbers)

    tensors = {name: graph.gather_columns("categories", [index]) for index, name in enumerate(categorical_names)}
    for generator in encoder.generators:
        for name in generator.source_names:
            tensors[name] = tensors.get(name) or graph.gather_columns(numbers, [numeric_names.index(name)])
        tensors |= generator.export_onnx(graph, tensors)
    if not encoder.numeric_features:
        return numbers, tensors

    feature_names = [feature.name for feature in encoder.numeric_features]
    if feature_names != numeric_names:
        generated_names = [name for name in feature_names if name not in encoder.column_types]
        index_by_name = {name: index for index, name in enumerate([*numeric_names, *generated_names])}
        matrices = filter(None, [numbers, *(tensors[name] for name in generated_names)])
        matrix = graph.add_node("Concat", *matrices, axis=1)
        numbers = graph.gather_columns(matrix, [index_by_name[name] for name in feature_names])
    offsets = np.array([feature.offset for feature in encoder.numeric_features], float)
    return graph.cast_tensor(graph.add_node("Sub", numbers, offsets), np.float32), tensors


def _add_encoder(graph: GraphBuilder, encoder: FeatureEncoder) -> str:
    """Add the transformation of `encoder` to `graph`, and return the tensor name of the encoded matrix."""
    numbers, tensor_by_name = _add_feature_values(graph, encoder)
    scaled_columns, rank_columns = (
        _add_numeric_encoding(graph, encoder, numbers) if encoder.numeric_features else ([], [])
    )
    category_indexes = [
        _add_category_encoding(
            graph,
            feature,
            encoder.column_types.get(feature.name, ColumnType("categorical")),
            tensor_by_name[feature.name],
        )
        for feature in encoder.categorical_features
    ]
    value_indexes = [
        graph.add_index_lookup(graph.gather_columns(numbers, [index]), len(values), keys_floats=values.tolist())
        for index, values in encoder.discrete_values.items()
    ]
    for pair in encoder.feature_pairs:
        key_offsets = graph.add_node("Mul", category_indexes[pair.first_index], np.array(FeaturePair.KEY_STRIDE))
        keys = graph.add_node("Add", key_offsets, category_indexes[pair.second_index])
        value_indexes.append(graph.add_index_lookup(keys, len(pair.keys), keys_int64s=pair.keys))
    category_columns = [graph.cast_tensor(indexes, np.float32) for indexes in category_indexes]
    value_columns = [graph.cast_tensor(indexes, np.float32) for indexes in value_indexes]
    return graph.add_node("Concat", *scaled_columns, *category_columns, *rank_columns, *value_columns, axis=1)


def _add_numeric_encoding(graph: GraphBuilder, encoder: FeatureEncoder, numbers: str) -> tuple[list[str], list[str]]:
    """Add the numeric transformation of `encoder` to `graph`, with the tensor `numbers` as its input.

    Return two lists of tensor names: the scaled values and missing-value indicators, and the ranks.
    """
    median, asinh_scale, mean, std = encoder.scaling_parameters
    is_missing = graph.add_node("IsNaN", numbers)
    imputed = graph.add_node("Where", is_missing, median, numbers)
    centered = graph.add_node("Div", graph.add_node("Sub", imputed, median), asinh_scale)
    clipped = graph.add_node("Clip", centered, np.array(-MAX_FLOAT32), np.array(MAX_FLOAT32))
    transformed = graph.add_node("Asinh", clipped)
    scaled_columns = [graph.add_node("Div", graph.add_node("Sub", transformed, mean), std)]
    if encoder.missing_indicator_indexes:
        indicators = graph.cast_tensor(is_missing, np.float32)
        scaled_columns.append(graph.gather_columns(indicators, encoder.missing_indicator_indexes))
    rank_columns = []
    for index, knots in encoder.rank_knots.items():
        distances = graph.add_node("Sub", graph.gather_columns(imputed, [index]), knots[:-1].astype(np.float32))
        bin_positions = graph.add_node("Div", distances, np.diff(knots).astype(np.float32))
        bin_fractions = graph.add_node("Clip", bin_positions, np.array(0, np.float32), np.array(1, np.float32))
        rank_columns.append(graph.add_node("ReduceMean", bin_fractions, axes=[1]))
    return scaled_columns, rank_columns


def _add_category_encoding(
    graph: GraphBuilder, feature: CategoricalFeature, column_type: ColumnType, column: str
) -> str:
    """Add a lookup from the strings of `column` to the category indexes of `feature`, and return its output's name."""
    categories = [*feature.one_hot_categories, *feature.infrequent_categories]
    indexes_by_spelling = {
        spelling: index
        for index, category in enumerate(categories)
        for spelling in _list_category_spellings(category, column_type.style == NUMERIC_CODE_STYLE)
    }
    missing_index = categories.index("") if "" in categories else feature.category_count
    indexes_by_spelling |= dict.fromkeys(_list_missing_spellings(column_type), missing_index)
    indexes_by_padded_spelling = {
        padded_spelling: index
        for spelling, index in indexes_by_spelling.items()
        if index < len(feature.one_hot_categories)
        for padded_spelling in (f" {spelling}", f"{spelling} ")
    }
    lookup = indexes_by_padded_spelling | indexes_by_spelling
    return graph.add_index_lookup(column, feature.category_count, lookup.values(), keys_strings=list(lookup))


def _list_missing_spellings(column_type: ColumnType) -> list[str]:
    """Return the common case variants of the missing-value markers of a column of `column_type`."""
    markers = DEFAULT_MISSING_VALUES if column_type.missing_values is None else ["", *column_type.missing_values]
    if column_type.sentinel is not None:
        markers = [*markers, f"{column_type.sentinel:.0f}"]
    lowercase_markers = {marker.lower() for marker in markers}
    variants = (
        variant
        for marker in markers
        for variant in (marker, marker.lower(), marker.upper(), marker.title(), "NaN", "NaT")
    )
    return [variant for variant in sorted(variants) if variant.lower() in lowercase_markers]


def _list_category_spellings(category: str, is_numeric_code: bool) -> list[str]:
    """Return the common spellings that `predict` accepts for `category`, since ONNX cannot normalize strings."""
    key = normalize_category(category)
    case_variants = [
        convert_case(text) for text in (category, key) for convert_case in (str, str.upper, str.title, str.capitalize)
    ]
    unicode_variants = [unicodedata.normalize(form, text) for text in case_variants for form in ("NFC", "NFD")]
    decimal_variants = [key + suffix for suffix in (".0", ".00", ",0", ",00")]
    variants = dict.fromkeys([*unicode_variants, *decimal_variants])
    spellings = [text for text in variants if normalize_category(text) == key]
    if is_numeric_code and key.isdecimal():
        spellings += [key.zfill(width) for width in range(len(key) + 1, MAX_ZERO_PADDED_WIDTH + 1)]
    return spellings
