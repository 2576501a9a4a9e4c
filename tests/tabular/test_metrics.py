"""Test the metrics and the selection of the decision threshold against scikit-learn."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from hpsearch.tabular.metrics import compute_prediction_metrics, find_best_threshold
from tests.tabular.synthetic_tables import FRAUD_LABELS, SIGNAL


@pytest.mark.parametrize("class_count", [2, 5])
def test_classification_metrics_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(class_count), 20)[rng.integers(20, size=300)]
    labels = rng.integers(class_count, size=300)
    predicted = probabilities.argmax(1)
    assert compute_prediction_metrics(np.log(probabilities), labels, True) == pytest.approx(
        {
            "loss": sklearn_metrics.log_loss(labels, probabilities),
            "accuracy": sklearn_metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(labels, predicted),
            "f1": sklearn_metrics.f1_score(labels, predicted, average="macro"),
            "auc": sklearn_metrics.roc_auc_score(np.eye(class_count)[labels], probabilities),
        }
    )


def test_regression_metrics_match_scikit_learn():
    values, labels = np.random.default_rng(0).lognormal(size=(2, 50))
    assert compute_prediction_metrics(values, labels, True) == pytest.approx(
        {
            "rmse": sklearn_metrics.root_mean_squared_error(labels, values),
            "mae": sklearn_metrics.mean_absolute_error(labels, values),
            "r2": sklearn_metrics.r2_score(labels, values),
        }
    )


@pytest.mark.parametrize(
    ("metric", "compute_score"),
    [
        ("val_positive_f1", sklearn_metrics.f1_score),
        ("val_f1", partial(sklearn_metrics.f1_score, average="macro")),
        ("val_balanced_accuracy", sklearn_metrics.balanced_accuracy_score),
        ("val_recall", partial(sklearn_metrics.fbeta_score, beta=2)),
    ],
)
def test_best_threshold_matches_an_exhaustive_search(metric, compute_score):
    is_fraud, probabilities = FRAUD_LABELS[:400] == "fraud", np.float32(1 / (1 + np.exp(2 - SIGNAL[:400].round(1))))
    best_threshold = find_best_threshold(np.log([1 - probabilities, probabilities]).T, is_fraud.astype(int), 1, metric)
    expected_score = max(compute_score(is_fraud, probabilities >= threshold) for threshold in np.unique(probabilities))
    assert compute_score(is_fraud, probabilities >= best_threshold) == expected_score
