"""Problems that train a small network, with parameter ranges so wide that training fails in most of the space."""

import csv
from functools import cached_property

import numba
import numpy as np

from benchmarks.search.problem import BenchmarkProblem, TrainingResult, build_range_entry

TRAINING_ROW_COUNT = 1500
VALIDATION_ROW_COUNT = 500
HIDDEN_UNIT_COUNT = 32
BATCH_SIZE = 64
STEP_COUNT = 120


class WideRangeProblem(BenchmarkProblem):
    TUNING_TASKS = ("pendigits", "magic", "phoneme")
    HELD_OUT_TASKS = ("letter", "satimage", "spambase")
    SPACE = {
        "rate": build_range_entry(1e-8, 10, "log"),
        "one_minus_beta1": build_range_entry(1e-4, 1, "log"),
        "one_minus_beta2": build_range_entry(1e-6, 1, "log"),
        "epsilon": build_range_entry(1e-10, 1e3, "log"),
        "l1": build_range_entry(1e-8, 10, "log"),
        "l2": build_range_entry(1e-8, 10, "log"),
        "decay": build_range_entry(1e-5, 0.1, "log"),
        "initial_scale": build_range_entry(0.01, 10, "log"),
    }

    @cached_property
    def _training_inputs(self) -> tuple[np.ndarray, ...]:
        """The standardized features, the labels, the row indices of each batch, and both initial weight matrices."""
        rng = np.random.default_rng(0)
        with (self.data_directory / f"tables/{self.task}.csv").open() as stream:
            rows = rng.permutation(list(csv.DictReader(stream)))[: TRAINING_ROW_COUNT + VALIDATION_ROW_COUNT]
        classes, labels = np.unique([row.pop("label") for row in rows], return_inverse=True)
        x = np.array([list(row.values()) for row in rows], float)
        training_x = x[:TRAINING_ROW_COUNT]
        x = np.column_stack([(x - training_x.mean(axis=0)) / (training_x.std(axis=0) + 1e-9), np.ones(len(x))])
        shapes = [(x.shape[1], HIDDEN_UNIT_COUNT), (HIDDEN_UNIT_COUNT, len(classes))]
        weights = [rng.standard_normal(shape) / shape[0] ** 0.5 for shape in shapes]
        return x, labels, rng.integers(TRAINING_ROW_COUNT, size=(STEP_COUNT, BATCH_SIZE)), *weights

    def train_model(self, params: dict, seed: int) -> TrainingResult:
        hyperparameters = [float(params[name]) for name in self.SPACE]
        return TrainingResult([_train_network(*self._training_inputs, *hyperparameters)])


@numba.njit(cache=True, error_model="numpy")
def _apply_log_softmax(logits):
    for row in logits:
        row -= row.max()
        row -= np.log(np.exp(row).sum())
    return logits


@numba.njit(cache=True, error_model="numpy")
def _train_network(
    x, labels, batches, initial_w1, initial_w2, rate, one_minus_beta1, one_minus_beta2, epsilon, l1, l2, decay, scale
):
    """Train a network with one hidden layer on `x` and `labels` with Adam.

    Return the validation loss, or NaN if training diverges.
    """
    weights = np.concatenate((initial_w1.ravel(), initial_w2.ravel())) * scale
    w1 = weights[: initial_w1.size].reshape(initial_w1.shape)
    w2 = weights[initial_w1.size :].reshape(initial_w2.shape)
    first_moment, second_moment = np.zeros_like(weights), np.zeros_like(weights)
    for step, rows in enumerate(batches, 1):
        hidden = np.maximum(x[rows] @ w1, 0)
        output_gradient = np.exp(_apply_log_softmax(hidden @ w2))
        for index, row in enumerate(rows):
            output_gradient[index, labels[row]] -= 1
        hidden_gradient = (output_gradient @ w2.T) * (hidden > 0)
        w1_gradient, w2_gradient = x[rows].T @ hidden_gradient, hidden.T @ output_gradient
        gradient = np.concatenate((w1_gradient.ravel(), w2_gradient.ravel())) / BATCH_SIZE
        gradient += l1 * np.sign(weights) + l2 * weights
        first_moment += one_minus_beta1 * (gradient - first_moment)
        second_moment += one_minus_beta2 * (gradient**2 - second_moment)
        corrected_first_moment = first_moment / (1 - (1 - one_minus_beta1) ** step)
        corrected_second_moment = second_moment / (1 - (1 - one_minus_beta2) ** step)
        update = corrected_first_moment / (np.sqrt(corrected_second_moment) + epsilon)
        weights -= rate * np.exp(-decay * step) * update
        if not np.isfinite(weights).all():
            return np.nan
    log_probabilities = _apply_log_softmax(np.maximum(x[TRAINING_ROW_COUNT:] @ w1, 0) @ w2)
    return -np.take_along_axis(log_probabilities, labels[TRAINING_ROW_COUNT:].reshape(-1, 1), 1).mean()
