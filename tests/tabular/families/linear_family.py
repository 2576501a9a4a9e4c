"""A complete second model family in one file: ridge and softmax regression on the numeric encoded columns."""

from dataclasses import dataclass

import msgspec
import numpy as np

from hpsearch.core.search_space.distributions import NumericDomain
from hpsearch.tabular.data.serialization import ArchiveError
from hpsearch.tabular.families.base import ModelFamily, Predictor, SerializedPredictor
from hpsearch.tabular.families.parameter_specs import HyperparameterSpec
from hpsearch.tabular.families.trainer import FoldLearner, Trainer

STEPS_PER_EPOCH = 5


class LinearRecord(msgspec.Struct):
    input_count: int


def compute_log_softmax(logits):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class LinearPredictor(Predictor):
    """An affine function of the leading encoded columns. A single output means regression."""

    family_name = "linear"

    weights: np.ndarray
    bias: np.ndarray

    @property
    def inference_cost(self):
        return self.weight_count

    @property
    def weight_count(self):
        return self.weights.size + self.bias.size

    def predict_outputs(self, features, row_indexes=None):
        features = features if row_indexes is None else features[row_indexes]
        logits = features[:, : len(self.weights)] @ self.weights + self.bias
        return logits[:, 0].astype(float) if len(self.bias) == 1 else compute_log_softmax(logits)

    def serialize(self, predictor_index):
        arrays = {f"{predictor_index}.weights": self.weights, f"{predictor_index}.bias": self.bias}
        return SerializedPredictor(LinearRecord(input_count=len(self.weights)), arrays)

    def export_onnx(self, graph, features):
        inputs = graph.gather_columns(features, range(len(self.weights)))
        logits = graph.add_node("Gemm", inputs, self.weights, self.bias)
        if len(self.bias) == 1:
            return graph.cast_tensor(logits, np.float64)
        return graph.add_node("Softmax", logits, axis=1)


class LinearLearner(FoldLearner):
    """Full-batch gradient descent on the squared error or the cross-entropy, with an L2 penalty."""

    def __init__(self, inputs, labels, class_count, params):
        self.inputs, self.class_count, self.params = inputs, class_count, params
        self.targets = np.eye(class_count)[labels] if class_count else labels[:, None]
        self.weights = np.zeros((inputs.shape[1], class_count or 1))
        self.bias = np.zeros(class_count or 1)

    def train_epoch(self, epoch, epoch_count):
        step_size, penalty = self.params["step_size"], self.params["penalty"]
        for _ in range(STEPS_PER_EPOCH):
            logits = self.inputs @ self.weights + self.bias
            errors = (np.exp(compute_log_softmax(logits)) if self.class_count else logits) - self.targets
            self.weights -= step_size * (self.inputs.T @ errors / len(errors) + penalty * self.weights)
            self.bias -= step_size * errors.mean(axis=0)
        if self.class_count:
            return float(-np.mean(np.sum(self.targets * compute_log_softmax(logits), axis=1)))
        return float(np.mean(errors**2) / 2)

    def to_predictor(self):
        return LinearPredictor(self.weights.astype(np.float32), self.bias.astype(np.float32))

    def get_state(self):
        return {"weights": self.weights, "bias": self.bias}

    def restore_state(self, state):
        self.weights, self.bias = state["weights"], state["bias"]


class LinearTrainer(Trainer):
    def create_learner(self, params, fold, seed):
        task, row_indexes = self.task, self.training_rows_by_fold[fold]
        inputs = self.features_by_fold[fold][row_indexes, : task.feature_layout]
        return LinearLearner(inputs, self.labels_by_fold[fold][row_indexes], task.class_count, params)


class LinearFamily(ModelFamily):
    name = LinearPredictor.family_name
    parameter_specs = {
        "step_size": HyperparameterSpec(0.1, NumericDomain(False, 1e-6, 1, "must be above 0 and at most 1.")),
        "penalty": HyperparameterSpec(0.0, NumericDomain(False, 0, 1, "must be from 0 to 1.")),
    }

    def create_feature_layout(self, encoder, class_count):
        """Return the number of leading columns of `encoder`: the scaled numbers and the missing-value indicators."""
        return encoder.section_offsets[0]

    def get_default_space(self, statistics):
        return {
            "step_size": {"min": 0.05, "max": 0.5, "scale": "log"},
            "penalty": {"min": 1e-4, "max": 0.1, "scale": "log"},
        }

    def create_trainer(self, task, shared_data):
        return LinearTrainer(task, shared_data)

    def deserialize_predictor(self, metadata, arrays, predictor_index, encoder, class_count):
        expected_shape = (msgspec.convert(metadata, LinearRecord).input_count, class_count or 1)
        weights = arrays[f"{predictor_index}.weights"]
        if weights.shape != expected_shape:
            raise ArchiveError(f"the header implies weights of shape {expected_shape}, got {weights.shape}")
        return LinearPredictor(weights, arrays[f"{predictor_index}.bias"])
