"""Convert an MLP to and from its records in a model file, which storage/records/model.py declares."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from hpsearch.storage.records.model import (
    InputsRecord,
    LinkRecord,
    NetworkRecord,
    get_input_array_name,
    get_layer_array_names,
)
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.serialization import ArchiveError
from hpsearch.tabular.families.base import SerializedPredictor
from hpsearch.tabular.families.mlp.feature_layout import FeatureLayout
from hpsearch.tabular.families.mlp.hyperparameters import ACTIVATIONS, MLPHyperparameters
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer
from hpsearch.tabular.families.mlp.predictor import MLPLayer, MLPPredictor, RegressionLink


def serialize_network(network: MLPPredictor, predictor_index: int) -> SerializedPredictor:
    """Return the record and the arrays of `network`, as `Predictor.serialize` specifies."""
    arrays: dict[str, np.ndarray] = {}
    for layer_index, layer in enumerate(network.layers):
        names = get_layer_array_names(predictor_index, layer_index)
        arrays[names.weights] = layer.weights
        arrays[names.scale] = layer.scale
        arrays[names.shift] = layer.shift
        arrays[names.running_mean] = layer.running_mean
        arrays[names.running_variance] = layer.running_variance
    record = NetworkRecord(
        activation=network.activation,
        normalised=[layer.has_batch_norm for layer in network.layers],
        inputs=_serialize_input_layer(network.input_layer, arrays),
        link=_serialize_link(network.link) if network.link else None,
    )
    return SerializedPredictor(record, arrays)


def deserialize_network(
    metadata: Any, arrays: Mapping[str, np.ndarray], predictor_index: int, encoder: FeatureEncoder, class_count: int
) -> MLPPredictor:
    """Return the validated MLP stored in `metadata` and `arrays`, as `ModelFamily.deserialize_predictor` specifies."""
    record = msgspec.convert(metadata, NetworkRecord)
    layers = []
    for layer_index, has_batch_norm in enumerate(record.normalised):
        names = get_layer_array_names(predictor_index, layer_index)
        layers.append(
            MLPLayer(
                weights=arrays[names.weights],
                scale=arrays[names.scale],
                shift=arrays[names.shift],
                running_mean=arrays[names.running_mean],
                running_variance=arrays[names.running_variance],
                has_batch_norm=has_batch_norm,
            )
        )
    if record.inputs:
        input_layer = _deserialize_input_layer(record.inputs, arrays)
    else:  # format 1 has only numeric and one-hot inputs
        input_layer = FeatureLayout.from_encoder(encoder, 0).build_input_layer(MLPHyperparameters())
    link = _deserialize_link(record.link) if record.link else None
    network = MLPPredictor(layers=layers, activation=record.activation, input_layer=input_layer, link=link)
    _check_network(network, output_count=class_count or 1)
    return network


def _serialize_input_layer(input_layer: MLPInputLayer, arrays: dict[str, np.ndarray]) -> InputsRecord:
    """Return the record of `input_layer`, and add its arrays to `arrays`."""

    def add_array(prefix: str, array: np.ndarray) -> str:
        name = get_input_array_name(prefix, array)
        arrays[name] = np.ascontiguousarray(array)
        return name

    return InputsRecord(
        numbers=input_layer.numeric_count,
        limit=input_layer.soft_clip_limit,
        one_hots=add_array("one_hots", input_layer.one_hot_columns),
        coded=add_array("coded", input_layer.target_encoded_columns),
        codes=add_array("codes", input_layer.target_encodings),
        embedded=add_array("embedded", input_layer.embedded_columns),
        embeddings=add_array("embeddings", input_layer.embeddings),
    )


def _deserialize_input_layer(record: InputsRecord, arrays: Mapping[str, np.ndarray]) -> MLPInputLayer:
    return MLPInputLayer(
        numeric_count=record.numbers,
        soft_clip_limit=record.limit,
        one_hot_columns=arrays[record.one_hots],
        target_encoded_columns=arrays[record.coded],
        target_encodings=arrays[record.codes],
        embedded_columns=arrays[record.embedded],
        embeddings=arrays[record.embeddings],
    )


def _serialize_link(link: RegressionLink) -> LinkRecord:
    return LinkRecord(
        centre=link.center,
        spread=link.sinh_scale,
        mean=link.mean,
        deviation=link.std,
        lowest=link.min_value,
        highest=link.max_value,
    )


def _deserialize_link(record: LinkRecord) -> RegressionLink:
    return RegressionLink(
        center=record.centre,
        sinh_scale=record.spread,
        mean=record.mean,
        std=record.deviation,
        min_value=record.lowest,
        max_value=record.highest,
    )


def _check_network(network: MLPPredictor, output_count: int) -> None:
    """Raise ArchiveError if the activation, link or weight shapes of `network` are invalid for `output_count` outputs.

    Without this check, an inconsistent model file would fail only at prediction time.
    """
    if not network.layers:
        raise ArchiveError("a network must have at least one layer")
    if network.activation not in ACTIVATIONS:
        raise ArchiveError(f"unknown activation {network.activation!r}")
    if (network.link is None) == (output_count == 1):
        raise ArchiveError("a network must have a `link` if and only if `classes` is empty")
    widths = [network.input_layer.width, *(layer.shift.size for layer in network.layers[:-1]), output_count]
    for layer, expected_shape in zip(network.layers, pairwise(widths), strict=True):
        if layer.weights.shape != expected_shape:
            raise ArchiveError(f"the header implies weights of shape {expected_shape}, got {layer.weights.shape}")
