"""Remove the bias of a regression model's mean prediction.

The training loss clips large errors, which reduces variance but underestimates the mean of a skewed target. Users sum
the predictions of such targets, so one factor restores the training mean.
"""

from dataclasses import replace

import numpy as np

from hpsearch.tabular.data.splitting import get_training_mask
from hpsearch.tabular.model import Model
from hpsearch.tabular.task import FoldValidator, TabularTask

MEAN_METRICS = ("val_rmse", "val_r2")  # the metrics that the conditional mean optimizes
MIN_RELATIVE_BIAS = 0.02
MAX_FACTOR = 10
MAX_SAMPLE_ROW_COUNT = 10_000


def is_mean_biased(predictions: np.ndarray, validator: FoldValidator) -> bool:
    """Return whether the out-of-fold `predictions` suggest a bias that `calibrate_mean` should measure and remove.

    This requires a metric in MEAN_METRICS, and labels of one sign.
    """
    labels = validator.labels
    if validator.task.metric not in MEAN_METRICS or labels.min() < 0 < labels.max():
        return False
    return bool(abs(predictions.mean() - labels.mean()) > MIN_RELATIVE_BIAS / 2 * abs(labels.mean()))


def calibrate_mean(model: Model, task: TabularTask, features: np.ndarray) -> Model:
    """Return `model` scaled so that its mean prediction for the training rows of `features` is their mean label.

    `model` is returned unchanged if its bias is below MIN_RELATIVE_BIAS.
    """
    row_indexes = np.flatnonzero(get_training_mask(task.fold_assignment))
    labels = task.labels[row_indexes]
    # A systematic sample in label order represents the tail better than a random sample does.
    step = -(-len(labels) // MAX_SAMPLE_ROW_COUNT)
    sample = row_indexes[np.argsort(labels, kind="stable")[step // 2 :: step]]
    relative_mean = float(model.predict_encoded(features[sample]).mean() / (labels.mean() or np.nan))
    if not abs(relative_mean - 1) > MIN_RELATIVE_BIAS or relative_mean < 1 / MAX_FACTOR:
        return model
    return replace(model, ensemble_weights=[weight / relative_mean for weight in model.ensemble_weights])
