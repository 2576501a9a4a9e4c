"""The MLP at inference time, in plain NumPy: batch normalization is folded into the weights and biases."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hpsearch.tabular.data.outliers import winsorize_labels
from hpsearch.tabular.data.preprocessing import INFERENCE_BLOCK_ROW_COUNT
from hpsearch.tabular.families.base import Predictor, SerializedPredictor
from hpsearch.tabular.families.mlp.hyperparameters import BATCH_NORM_EPSILON
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder

# With a `sinh_scale` of this many standard deviations, sinh is linear over the target's whole range.
IDENTITY_LINK_SCALE = 1000
# The distance by which a prediction may exceed the range of the training labels, as a fraction of that range.
EXTRAPOLATION_MARGIN = 0.25
# The time to compute one activation and to look up one embedding, in equivalent multiplications.
ACTIVATION_COST, EMBEDDING_LOOKUP_COST = 30, 400


class RegressionLink(NamedTuple):
    """The inverse link ŷ = center + sinh_scale × sinh(mean + std × output), clipped to [min_value, max_value].

    sinh is linear within `sinh_scale` of `center` and exponential beyond. As in a generalized linear model, the loss
    compares ŷ with y, so ŷ estimates the mean. Training on log y would underestimate the mean.
    """

    center: float
    sinh_scale: float
    mean: float
    std: float
    min_value: float
    max_value: float

    def to_target_values(self, outputs: np.ndarray) -> np.ndarray:
        values = self.center + self.sinh_scale * np.sinh(self.mean + self.std * outputs.astype(float))
        return np.clip(values, self.min_value, self.max_value)


def fit_link(labels: np.ndarray, link_name: str) -> RegressionLink:
    """Return the link that standardizes the training `labels`. `link_name` is "identity" or "log"."""
    winsorized, min_label, max_label = winsorize_labels(labels), float(labels.min()), float(labels.max())
    center, sinh_scale = float(winsorized.mean()), IDENTITY_LINK_SCALE * (float(winsorized.std()) or 1)
    if link_name == "log" and winsorized.std():
        center = 0.0 if min_label >= 0 or max_label <= 0 else float(np.median(winsorized))
        sinh_scale = float(np.quantile(np.abs(winsorized[winsorized != center] - center), 0.1))
    transformed = np.arcsinh((winsorized - center) / sinh_scale)
    margin = EXTRAPOLATION_MARGIN * (max_label - min_label)
    return RegressionLink(
        center=center,
        sinh_scale=sinh_scale,
        mean=float(np.arcsinh((winsorized.mean() - center) / sinh_scale)),
        std=float(transformed.std()) or 1 / IDENTITY_LINK_SCALE,
        # A non-negative target, such as a price or a count, gets non-negative predictions.
        min_value=max(min_label - margin, 0.0) if min_label >= 0 else min_label - margin,
        max_value=max_label + margin,
    )


def compute_inference_cost(input_layer: MLPInputLayer, layer_widths: list[int]) -> int:
    """Return the time to predict one row through `input_layer` and `layer_widths`, in equivalent multiplications.

    `layer_widths` has the width of each hidden layer and of the output layer.
    """
    widths = [input_layer.width, *layer_widths]
    weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    return weight_count + ACTIVATION_COST * sum(widths[:-1]) + EMBEDDING_LOOKUP_COST * len(input_layer.embedded_columns)


class MLPLayer(NamedTuple):
    """A dense layer. `weights` has shape (fan_in, fan_out). Without batch normalization, `shift` is the bias."""

    weights: np.ndarray
    scale: np.ndarray
    shift: np.ndarray
    running_mean: np.ndarray
    running_variance: np.ndarray
    has_batch_norm: bool

    def copy(self) -> MLPLayer:
        return MLPLayer._make([*(np.array(array) for array in self[:-1]), self.has_batch_norm])

    def fold_batch_norm(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and the bias of the equivalent affine layer."""
        if not self.has_batch_norm:
            return self.weights, self.shift
        gain = self.scale / np.sqrt(self.running_variance + np.float32(BATCH_NORM_EPSILON))
        return self.weights * gain, self.shift - self.running_mean * gain


@dataclass
class MLPPredictor(Predictor):
    """A trained MLP, with its input layer and, for regression, its link."""

    family_name = "mlp"

    layers: list[MLPLayer]
    activation: str
    input_layer: MLPInputLayer
    link: RegressionLink | None = None  # None for classification

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle the fields only, without the cached `folded_layers`."""
        return MLPPredictor, (self.layers, self.activation, self.input_layer, self.link)

    @cached_property
    def folded_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [layer.fold_batch_norm() for layer in self.layers]

    @property
    def inference_cost(self) -> int:
        return compute_inference_cost(self.input_layer, [len(layer.shift) for layer in self.layers])

    @property
    def weight_count(self) -> int:
        return sum(layer.weights.size + layer.shift.size for layer in self.layers) + self.input_layer.embeddings.size

    def iter_pre_activations(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each layer's pre-activations for `features`, ending with the logits.

        Advancing the iterator overwrites the previously yielded array.
        """
        values = self.input_layer.transform_rows(features)
        for index, (weights, bias) in enumerate(self.folded_layers):
            if index:
                _apply_activation(values, self.activation)
            values = values @ weights
            values += bias
            yield values

    def predict_outputs(self, features: np.ndarray, row_indexes: np.ndarray | None = None) -> np.ndarray:
        row_count = len(features) if row_indexes is None else len(row_indexes)
        # The class axis is first, so that the softmax reduces over long contiguous rows.
        logits = np.empty((len(self.layers[-1].shift), row_count), np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, row_count, INFERENCE_BLOCK_ROW_COUNT):
                block = slice(start, start + INFERENCE_BLOCK_ROW_COUNT)
                block_features = features[block if row_indexes is None else row_indexes[block]]
                *_, block_logits = self.iter_pre_activations(block_features)
                logits[:, block] = block_logits.T
            if self.link:
                return self.link.to_target_values(logits[0])
            logits -= logits.max(axis=0)
            logits -= np.log(np.exp(logits).sum(axis=0))
        return logits.T

    def serialize(self, predictor_index: int) -> SerializedPredictor:
        from hpsearch.tabular.families.mlp.serialization import serialize_network

        return serialize_network(self, predictor_index)

    def export_onnx(self, graph: GraphBuilder, features: str) -> str:
        from hpsearch.tabular.families.mlp.onnx_nodes import add_network

        return add_network(graph, self, features)


def _apply_activation(z: np.ndarray, activation: str) -> None:
    """Apply `activation` to the pre-activations `z` in place."""
    if activation == "relu":
        np.maximum(z, np.zeros(z.shape[1], np.float32), out=z)  # a row of zeros is faster than a scalar
    elif activation == "tanh":
        np.tanh(z, out=z)
    elif activation == "silu":  # z σ(z) = h + h tanh h with h = z / 2, which is faster than exp
        z *= np.float32(0.5)
        gate = np.tanh(z)
        gate *= z
        z += gate
    else:
        np.divide(1, 1 + np.exp(-z), out=z)
