"""The four optimizers, implemented as one update of a flat buffer.

    v = b1 v + (1 − b1) g        s = b2 s + (1 − b2) g²

Here w are the parameters, g their gradients, v and s the first and second moments, and t the step number from 1.
sgd and momentum step along v, with b1 = 0 for sgd. rmsprop and adam step along v̂ / (√ŝ + ε), with
b1 = 0 for rmsprop.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray

from hpsearch.tabular.families.mlp.hyperparameters import MLPHyperparameters
from hpsearch.tabular.families.mlp.jit import compile_kernel

ZERO, MIN_MAGNITUDE = float32(0), float32(1e-30)


class OptimizerOptions(NamedTuple):
    learning_rate: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float
    is_adaptive: bool


def get_optimizer_options(hyperparameters: MLPHyperparameters, epoch: int, epoch_count: int) -> OptimizerOptions:
    """Return the optimizer options of `hyperparameters`, scheduled for the zero-based `epoch` of `epoch_count`."""
    factors_by_schedule = {
        "inverse": 1 / (1 + hyperparameters.lr_decay * epoch),
        "exponential": math.exp(-hyperparameters.lr_decay * epoch),
        "cosine": (1 + math.cos(math.pi * epoch / epoch_count)) / 2,
    }
    return OptimizerOptions(
        learning_rate=hyperparameters.learning_rate * factors_by_schedule[hyperparameters.lr_schedule],
        weight_decay=float(hyperparameters.weight_decay),
        beta1=float(
            {"momentum": hyperparameters.momentum, "adam": hyperparameters.beta1}.get(hyperparameters.optimizer, 0)
        ),
        beta2=float(hyperparameters.beta2),
        epsilon=float(hyperparameters.epsilon),
        is_adaptive=hyperparameters.optimizer in ("rmsprop", "adam"),
    )


@compile_kernel
def flush_to_zero(x: float32) -> float32:
    """Return 0 if |`x`| is below `MIN_MAGNITUDE`, and otherwise `x`.

    The moments of a unit with zero gradient decay into denormals, on which arithmetic can be 100 times slower.
    """
    return ZERO if abs(x) < MIN_MAGNITUDE else x


@compile_kernel
def apply_optimizer_step(
    w: ndarray, g: ndarray, v: ndarray, s: ndarray, options: OptimizerOptions, t: float, weight_decay: float
) -> None:
    decay_factor = float32(1 - options.learning_rate * weight_decay)
    b1, one_minus_b1 = float32(options.beta1), float32(1 - options.beta1)
    if not options.is_adaptive:
        step_size = float32(options.learning_rate)
        for i in range(len(w)):
            v[i] = first_moment = flush_to_zero(b1 * v[i] + one_minus_b1 * g[i])
            w[i] = flush_to_zero(decay_factor * w[i] - step_size * first_moment)
        return
    # Both bias corrections are hoisted out of the loop, into the step size and ε.
    b2, one_minus_b2, correction = float32(options.beta2), float32(1 - options.beta2), np.sqrt(1 - options.beta2**t)
    step_size = float32(options.learning_rate * correction / (1 - options.beta1**t))
    epsilon = float32(options.epsilon * correction)
    for i in range(len(w)):
        gradient = g[i]
        v[i] = first_moment = flush_to_zero(b1 * v[i] + one_minus_b1 * gradient)
        s[i] = second_moment = flush_to_zero(b2 * s[i] + one_minus_b2 * gradient * gradient)
        w[i] = flush_to_zero(decay_factor * w[i] - step_size * first_moment / (np.sqrt(second_moment) + epsilon))


@compile_kernel
def update_moving_average(values: ndarray, average: ndarray, weight: float32) -> None:
    for i in range(len(values)):
        average[i] = flush_to_zero(average[i] + weight * (values[i] - average[i]))


@compile_kernel
def apply_group_lasso(weights: ndarray, penalty: float32) -> None:
    """Apply the group lasso's proximal step to `weights`: reduce each row's root mean square by `penalty`, or to 0."""
    for i in range(weights.shape[0]):
        sum_of_squares = ZERO
        for j in range(weights.shape[1]):
            sum_of_squares += weights[i, j] * weights[i, j]
        factor = max(ZERO, float32(1) - penalty / (np.sqrt(sum_of_squares / float32(weights.shape[1])) + MIN_MAGNITUDE))
        for j in range(weights.shape[1]):
            weights[i, j] *= factor
