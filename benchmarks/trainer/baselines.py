"""The built-in network implemented in PyTorch (eager, fused Adam, no DataLoader) and in JAX (jit and scan)."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn

TORCH_ACTIVATIONS = {"relu": partial(nn.ReLU, inplace=True), "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "silu": nn.SiLU}

torch.set_num_threads(1)
torch.set_flush_denormal(True)


class NetworkConfig(NamedTuple):
    widths: list[int]  # the unit counts of the input, hidden and output layers
    batch_size: int
    activation: str
    dropout: float


def build_torch_network(widths: list[int], activation: str, dropout: float, batch_norm: bool = True) -> nn.Sequential:
    model = nn.Sequential()
    for fan_in, fan_out in pairwise(widths[:-1]):
        model.append(nn.Linear(fan_in, fan_out, bias=not batch_norm))
        if batch_norm:
            model.append(nn.BatchNorm1d(fan_out, eps=1e-8))
        model.append(TORCH_ACTIVATIONS[activation]())
        if dropout:
            model.append(nn.Dropout(dropout))
    return model.append(nn.Linear(*widths[-2:]))


def create_torch_epoch(config: NetworkConfig, features: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
    """Return a function that trains the network `config` in PyTorch for one epoch on `features` and `labels`."""
    model = build_torch_network(config.widths, config.activation, config.dropout)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    feature_tensor, label_tensor = torch.from_numpy(features), torch.from_numpy(labels).long()

    def run_epoch() -> None:
        permutation = torch.randperm(len(label_tensor))
        feature_batches = feature_tensor[permutation].split(config.batch_size)
        for x, y in zip(feature_batches, label_tensor[permutation].split(config.batch_size), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    return run_epoch


def _create_jax_state(widths: list[int], rng: np.random.Generator) -> tuple:
    """Return the initial training state of a network with the layer `widths`, with weights drawn from `rng`.

    The state is the parameters, Adam's first and second moments, the running batch statistics, and the step count.
    """
    params = [
        (
            rng.standard_normal((fan_in, fan_out), np.float32) / np.float32(fan_in**0.5),
            np.ones(fan_out, np.float32),
            np.zeros(fan_out, np.float32),
        )
        for fan_in, fan_out in pairwise(widths)
    ]
    zero_moments = jax.tree.map(np.zeros_like, params)
    running_statistics = [np.zeros((2, width), np.float32) for width in widths[1:-1]]
    return params, zero_moments, zero_moments, running_statistics, np.float32(0)


def _compute_jax_loss(params: list, x: jax.Array, y: jax.Array, key: jax.Array, config: NetworkConfig) -> tuple:
    """Return the cross-entropy of the batch (`x`, `y`), and the batch mean and variance of each hidden layer."""
    batch_statistics, keep_probability = [], 1 - config.dropout
    for layer_index, (weights, scale, shift) in enumerate(params[:-1]):
        z = x @ weights
        batch_statistics.append(jnp.stack([z.mean(0), z.var(0)]))
        mean, variance = batch_statistics[-1][0], batch_statistics[-1][1]
        x = getattr(jax.nn, config.activation)((z - mean) * jax.lax.rsqrt(variance + 1e-8) * scale + shift)
        if config.dropout:
            mask = jax.random.bernoulli(jax.random.fold_in(key, layer_index), keep_probability, x.shape)
            x = x * mask / keep_probability
    output_weights, _, output_bias = params[-1]
    log_probabilities = jax.nn.log_softmax(x @ output_weights + output_bias)
    return -jnp.take_along_axis(log_probabilities, y[:, None], 1).mean(), batch_statistics


def _apply_jax_adam_step(config: NetworkConfig, state: tuple, batch: tuple) -> tuple:
    """Return `state` after one Adam step on `batch`, and None as the per-step output that `jax.lax.scan` requires.

    In the lambdas, `w` is a weight, `g` is its gradient, and `v` and `s` are its first and second moments.
    """
    params, first_moments, second_moments, running_statistics, step_count = state
    key = jax.random.key(step_count.astype(int))
    gradients, batch_statistics = jax.grad(_compute_jax_loss, has_aux=True)(params, *batch, key, config)
    first_moments = jax.tree.map(lambda v, g: 0.9 * v + 0.1 * g, first_moments, gradients)
    second_moments = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, second_moments, gradients)
    step_size = 1e-3 * jnp.sqrt(1 - 0.999 ** (step_count + 1)) / (1 - 0.9 ** (step_count + 1))
    params = jax.tree.map(
        lambda w, v, s: w - step_size * v / (jnp.sqrt(s) + 1e-8), params, first_moments, second_moments
    )
    running_statistics = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running_statistics, batch_statistics)
    return (params, first_moments, second_moments, running_statistics, step_count + 1), None


def create_jax_epoch(config: NetworkConfig, features: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
    """Return a function that trains a JAX network specified by `config` for one epoch on `features` and `labels`.

    The first call of that function includes JIT compilation.
    """
    rng, step_count = np.random.default_rng(0), len(labels) // config.batch_size
    state, features, labels = jax.device_put((_create_jax_state(config.widths, rng), features, labels))

    @jax.jit
    def scan_batches(initial_state, x, y, batch_indexes):
        apply_step = partial(_apply_jax_adam_step, config)
        return jax.lax.scan(apply_step, initial_state, (x[batch_indexes], y[batch_indexes]))[0]

    def run_epoch() -> None:
        nonlocal state
        batch_indexes = rng.permutation(len(labels))[: step_count * config.batch_size].reshape(step_count, -1)
        state = jax.block_until_ready(scan_batches(state, features, labels, batch_indexes))

    return run_epoch
