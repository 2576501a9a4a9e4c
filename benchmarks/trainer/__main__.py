"""Measure the time of an Adam step and of a complete trial, against PyTorch, JAX and the matrix products alone."""

import os
from collections.abc import Callable
from itertools import pairwise
from statistics import median

os.sched_setaffinity(0, {0})  # must precede the import of JAX, which reads the core count
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from benchmarks.common import compute_geometric_mean, measure_seconds, print_machine_info, print_table
from benchmarks.trainer.baselines import NetworkConfig, create_jax_epoch, create_torch_epoch
from benchmarks.trainer.matmuls import create_matmul_epoch
from hpsearch.tabular.families.mlp.hyperparameters import MLPHyperparameters
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer
from hpsearch.tabular.families.mlp.training import MLPLearner, MLPTrainingData

NETWORK_CONFIGS = [
    NetworkConfig([16, 32, 26], 32, "relu", 0),
    NetworkConfig([16, 64, 64, 26], 64, "relu", 0),
    NetworkConfig([64, 128, 128, 10], 64, "relu", 0),
    NetworkConfig([16, 256, 256, 26], 128, "relu", 0),
    NetworkConfig([784, 256, 128, 10], 128, "relu", 0),
    NetworkConfig([784, 512, 512, 10], 256, "relu", 0),
    NetworkConfig([13, 37, 5], 19, "tanh", 0),
    NetworkConfig([57, 101, 53, 2], 47, "relu", 0.3),
    NetworkConfig([36, 203, 203, 203, 7], 90, "tanh", 0.1),
    NetworkConfig([301, 77, 41], 333, "sigmoid", 0.2),
]
TRIAL_ROW_COUNT = 14_000
TRIAL_EPOCH_COUNT = 27


def create_hpsearch_epoch(config: NetworkConfig, features: np.ndarray, labels: np.ndarray) -> Callable:
    """Return a function that trains the built-in MLP specified by `config` for one epoch on `features` and `labels`."""
    hyperparameters = MLPHyperparameters(
        1e-3,
        hidden_units=config.widths[1:-1],
        batch_size=config.batch_size,
        activation=config.activation,
        dropout=config.dropout,
    )
    class_weights = np.ones(config.widths[-1], np.float32)
    learner = MLPLearner(hyperparameters, MLPInputLayer(config.widths[0]), class_weights, len(labels), 0)
    training_data = MLPTrainingData(features, labels.astype(float), np.arange(len(labels)))
    return lambda: learner.train_epoch(training_data, learner.step_count, 10**9)


def generate_dataset(widths: list[int], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    features = rng.standard_normal((row_count, widths[0]), np.float32)
    return features, rng.integers(widths[-1], size=row_count, dtype=np.int32)


def measure_step_microseconds(config: NetworkConfig) -> list[float]:
    """Return the median microseconds per step of `config` in hpsearch, PyTorch, JAX, and the matrix products alone."""
    weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(config.widths))
    step_count = max(16, min(400, int(2e9 / config.batch_size / weight_count)))
    row_count = step_count * config.batch_size
    epoch_functions = [
        create_epoch(config, *generate_dataset(config.widths, row_count))
        for create_epoch in (create_hpsearch_epoch, create_torch_epoch, create_jax_epoch)
    ]
    epoch_functions.append(create_matmul_epoch(config.widths, config.batch_size, row_count))
    # The implementations are interleaved, so that noise affects all of them equally. The first round is a warm-up.
    rounds = [[measure_seconds(run_epoch) for run_epoch in epoch_functions] for _ in range(8)][1:]
    return [1e6 * median(durations) / step_count for durations in zip(*rounds, strict=True)]


def measure_trial_seconds(config: NetworkConfig, create_epoch: Callable) -> float:
    """Return the seconds to create the network `config` with `create_epoch` and train it for a complete trial.

    The time includes any compilation.
    """
    features, labels = generate_dataset(config.widths, TRIAL_ROW_COUNT)

    def run_trial() -> None:
        run_epoch = create_epoch(config, features, labels)
        for _ in range(TRIAL_EPOCH_COUNT):
            run_epoch()

    return measure_seconds(run_trial)


def format_network_config(config: NetworkConfig) -> str:
    fields = ["-".join(map(str, config.widths)), str(config.batch_size)]
    if config.activation != "relu":
        fields.append(config.activation)
    if config.dropout:
        fields.append(f"dropout {config.dropout}")
    return ", ".join(fields)


def measure_network(config: NetworkConfig) -> list:
    """Return a row with hpsearch's step time and trial time for `config`, and their ratios to the baselines' times."""
    hpsearch_step, torch_step, jax_step, matmul_step = measure_step_microseconds(config)
    hpsearch_trial_seconds = measure_trial_seconds(config, create_hpsearch_epoch)
    return [
        format_network_config(config),
        hpsearch_step,
        torch_step / hpsearch_step,
        jax_step / hpsearch_step,
        f"{matmul_step / hpsearch_step:.0%}",
        hpsearch_trial_seconds,
        measure_trial_seconds(config, create_jax_epoch) / hpsearch_trial_seconds,
    ]


def main() -> None:
    print_machine_info()
    header = ["layers, batch", "µs a step", "PyTorch ÷ ours", "JAX ÷ ours", "in matmuls", "trial, s", "JAX's ÷ ours"]
    rows = [measure_network(config) for config in NETWORK_CONFIGS]
    print_table(header, rows)
    for label, column_index in (("PyTorch", 2), ("JAX", 3), ("JAX over a trial", 6)):
        speedup = compute_geometric_mean(row[column_index] for row in rows[:6])
        print(f"{label}: {speedup:.2f} times (geometric mean of the first six)")


if __name__ == "__main__":
    main()
