"""Time one epoch of the trainer under each of its options, against the matrix products that the epoch requires."""

from collections.abc import Iterator
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import measure_seconds
from benchmarks.surface.timing import TimingOptions
from benchmarks.trainer.matmuls import create_matmul_epoch
from hpsearch.tabular.families.mlp.hyperparameters import MLPHyperparameters
from hpsearch.tabular.families.mlp.inputs import MLPInputLayer
from hpsearch.tabular.families.mlp.training import MLPLearner, MLPTrainingData

HEADER = ["network", "ms an epoch of 16,384 rows", "its matmuls alone", "share"]
ROW_COUNT = 16_384
FEATURE_COUNT = 40
EPOCH_COUNT = 11
DEFAULT_LABEL = "40-144-144-10, batch 128, Adam, relu"
OVERRIDES = [
    {},
    *({"optimizer": name} for name in ("sgd", "momentum", "rmsprop")),
    *({"activation": name} for name in ("tanh", "sigmoid")),
    *({"dropout": 0.3}, {"batch_norm": False}, {"batch_norm": "all"}, {"batch_size": 8}, {"batch_size": 4096}),
    *({"classes": 2}, {"classes": 500}),
]


def measure_epoch(features: np.ndarray, overrides: dict) -> tuple[float, float]:
    """Return the median seconds of an epoch on `features` with `overrides`, and of its matrix products alone."""
    params = {"hidden_units": 144, "batch_size": 128} | overrides
    class_count = params.pop("classes", 10)
    hyperparameters, row_indexes = MLPHyperparameters(**params), np.arange(ROW_COUNT)
    learner = MLPLearner(hyperparameters, MLPInputLayer(FEATURE_COUNT), np.ones(class_count, np.float32), ROW_COUNT, 0)
    training_data = MLPTrainingData(features, row_indexes % float(class_count), row_indexes)
    layer_widths = hyperparameters.get_layer_widths(FEATURE_COUNT, class_count)
    run_matmuls = create_matmul_epoch(layer_widths, hyperparameters.batch_size, ROW_COUNT)
    with threadpool_limits(1):
        timings = [
            (measure_seconds(learner.train_epoch, training_data, 0, 1), measure_seconds(run_matmuls))
            for _ in range(EPOCH_COUNT)
        ]
    epoch_seconds, matmul_seconds = map(median, zip(*timings, strict=True))
    return epoch_seconds, matmul_seconds


def generate_rows(options: TimingOptions) -> Iterator[list]:
    """Yield a row for each of `OVERRIDES`. `options` is unused, because each median covers `EPOCH_COUNT` epochs."""
    features = np.random.default_rng(0).standard_normal((ROW_COUNT, FEATURE_COUNT), np.float32)
    for overrides in OVERRIDES:
        epoch_seconds, matmul_seconds = measure_epoch(features, overrides)
        label = ", ".join(f"{name} {value}" for name, value in overrides.items()) or DEFAULT_LABEL
        yield [label, 1000 * epoch_seconds, 1000 * matmul_seconds, f"{matmul_seconds / epoch_seconds:.0%}"]
