"""Classification and regression metrics, and the choice of a decision threshold.

A macro average excludes the classes that do not occur.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpsearch.core.ranking import MetricConstraint

# Each of the next four dictionaries maps a metric's name to its optimization direction.
CLASSIFICATION_METRICS = {
    "val_loss": "minimize",
    "val_accuracy": "maximize",
    "val_balanced_accuracy": "maximize",
    "val_f1": "maximize",
    "val_auc": "maximize",
}
BINARY_METRICS = dict.fromkeys(("val_average_precision", "val_precision", "val_recall", "val_positive_f1"), "maximize")
REGRESSION_METRICS = {"val_rmse": "minimize", "val_mae": "minimize", "val_r2": "maximize"}
METRIC_DIRECTIONS = CLASSIFICATION_METRICS | BINARY_METRICS | REGRESSION_METRICS | {"weights": "minimize"}

# One confident positive prediction maximizes precision, and predicting all rows positive maximizes recall. The
# threshold for each metric in `F_SCORE_BETAS` therefore maximizes the F-beta score with the listed beta.
F_SCORE_BETAS = {"val_precision": 0.5, "val_positive_f1": 1.0, "val_recall": 2.0}
THRESHOLD_METRICS = ("val_balanced_accuracy", "val_f1", *F_SCORE_BETAS)


class DecisionRule(NamedTuple):
    """The rule that converts a binary classifier's probabilities into classes."""

    positive_index: int
    threshold: float | None = None  # the minimum probability of a positive prediction; None selects the argmax


class ThresholdCurve(NamedTuple):
    """The confusion counts with the threshold at each positive row's score. No other threshold can be optimal."""

    positive_scores: np.ndarray  # sorted ascending
    negative_scores: np.ndarray  # sorted ascending
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def from_scores(cls, scores: np.ndarray, is_positive: np.ndarray) -> ThresholdCurve:
        positive_scores, negative_scores = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
        true_positives = len(positive_scores) - np.searchsorted(positive_scores, positive_scores)
        false_positives = len(negative_scores) - np.searchsorted(negative_scores, positive_scores)
        return cls(positive_scores, negative_scores, true_positives, false_positives)

    def compute_auc(self) -> float:
        """Return the probability that a positive row has a higher score than a negative row. A tie counts as half."""
        negative_count = len(self.negative_scores)
        lower_counts = negative_count - self.false_positives
        lower_or_equal_counts = np.searchsorted(self.negative_scores, self.positive_scores, "right")
        return float((lower_counts + lower_or_equal_counts).mean() / (2 * negative_count))


def get_metric_names(class_count: int) -> list[str]:
    """Return the names of the metrics of a task with `class_count` classes, where 0 means regression."""
    if not class_count:
        return list(REGRESSION_METRICS)
    return list(CLASSIFICATION_METRICS | (BINARY_METRICS if class_count == 2 else {}))


def apply_decision_rule(probabilities: np.ndarray, decision_rule: DecisionRule | None) -> np.ndarray:
    """Return the predicted class index for each row of `probabilities`, of shape (row_count, class_count)."""
    if not decision_rule or decision_rule.threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    positive_index = decision_rule.positive_index
    is_positive = probabilities[:, positive_index] >= np.float32(decision_rule.threshold)
    return np.where(is_positive, positive_index, 1 - positive_index)


def compute_prediction_metrics(
    outputs: np.ndarray, labels: np.ndarray, include_auc: bool, decision_rule: DecisionRule | None = None
) -> dict[str, float]:
    """Return the metrics of `outputs` against `labels`, named without the prefix `val_`.

    Args:
        outputs: Log-probabilities of shape (row_count, class_count), or regression values of shape (row_count,).
        labels: Class indexes or target values, of shape (row_count,).
        include_auc: Whether to compute a multiclass AUC, which can take longer than a training epoch.
        decision_rule: For binary classification, enables the binary metrics and sets the threshold.
    """
    if outputs.ndim == 1:
        return _compute_regression_metrics(outputs, labels)
    return _compute_classification_metrics(outputs, labels, include_auc, decision_rule)


def compute_confusion_matrix(
    log_probabilities: np.ndarray, labels: np.ndarray, decision_rule: DecisionRule | None
) -> np.ndarray:
    """Return the confusion matrix of `log_probabilities` against `labels`, with `decision_rule` applied.

    The first axis is the true class, and the second axis is the predicted class.
    """
    class_count = log_probabilities.shape[1]
    has_threshold = decision_rule and decision_rule.threshold is not None
    predicted = apply_decision_rule(np.exp(log_probabilities) if has_threshold else log_probabilities, decision_rule)
    return np.bincount(labels * class_count + predicted, minlength=class_count**2).reshape(class_count, class_count)


def _compute_regression_metrics(values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    errors = np.abs(values - labels)
    mean_squared_error, variance = float(np.mean(errors**2)), float(labels.var())
    return {
        "rmse": mean_squared_error**0.5,
        "mae": float(errors.mean()),
        "r2": 1 - mean_squared_error / variance if variance else 0.0,
    }


def _compute_classification_metrics(
    log_probabilities: np.ndarray, labels: np.ndarray, include_auc: bool, decision_rule: DecisionRule | None
) -> dict[str, float]:
    confusion = compute_confusion_matrix(log_probabilities, labels, decision_rule)
    correct_counts, actual_counts, predicted_counts = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    combined_counts = actual_counts + predicted_counts
    is_present, is_present_or_predicted = actual_counts > 0, combined_counts > 0
    metrics = {
        "loss": 0.0 - log_probabilities[np.arange(len(labels)), labels].mean(dtype=float),
        "accuracy": correct_counts.sum() / len(labels),
        "balanced_accuracy": (correct_counts[is_present] / actual_counts[is_present]).mean(),
        "f1": (2 * correct_counts[is_present_or_predicted] / combined_counts[is_present_or_predicted]).mean(),
    }
    if decision_rule and is_present.all():
        positive = decision_rule.positive_index
        log_odds = log_probabilities[:, positive] - log_probabilities[:, 1 - positive]
        curve = ThresholdCurve.from_scores(log_odds, labels == positive)
        metrics |= {
            "auc": curve.compute_auc(),
            "average_precision": np.mean(curve.true_positives / (curve.true_positives + curve.false_positives)),
            "precision": correct_counts[positive] / max(predicted_counts[positive], 1),
            "recall": correct_counts[positive] / actual_counts[positive],
            "positive_f1": 2 * correct_counts[positive] / combined_counts[positive],
        }
    elif include_auc and is_present.sum() > 1:
        curves = (
            ThresholdCurve.from_scores(log_probabilities[:, class_index], labels == class_index)
            for class_index in np.flatnonzero(is_present)
        )
        metrics["auc"] = np.mean([curve.compute_auc() for curve in curves])
    return {name: float(value) for name, value in metrics.items()}


def find_best_threshold(
    log_probabilities: np.ndarray,
    labels: np.ndarray,
    positive_index: int,
    metric: str,
    constraints: Sequence[MetricConstraint] = (),
) -> float:
    """Return the probability threshold that maximizes `metric`, subject to `constraints` on precision and recall.

    The threshold is the midpoint between the lowest probability that is predicted positive and the next lower one.
    """
    probabilities = np.exp(log_probabilities[:, positive_index])
    curve = ThresholdCurve.from_scores(probabilities, labels == positive_index)
    best_index = _score_thresholds(curve, metric, constraints).argmax()
    lowest_positive = curve.positive_scores[best_index]
    highest_negative = probabilities[probabilities < lowest_positive].max(initial=0)
    midpoint = (lowest_positive + highest_negative) / 2
    return float(midpoint if midpoint > highest_negative else lowest_positive)


def _score_thresholds(curve: ThresholdCurve, metric: str, constraints: Sequence[MetricConstraint]) -> np.ndarray:
    """Return a score per threshold of `curve`, whose argmax optimizes `metric` subject to `constraints`."""
    positive_count, negative_count = len(curve.positive_scores), len(curve.negative_scores)
    true_positives, false_positives = curve.true_positives, curve.false_positives
    false_negatives, true_negatives = positive_count - true_positives, negative_count - false_positives
    beta_squared = F_SCORE_BETAS.get(metric, 1) ** 2
    scores = true_positives / (true_positives + (beta_squared * false_negatives + false_positives) / (1 + beta_squared))
    if metric == "val_f1":
        scores += true_negatives / (true_negatives + (false_negatives + false_positives) / 2)
    elif metric == "val_balanced_accuracy":
        scores = true_positives / positive_count + true_negatives / negative_count
    rates = {
        "val_precision": true_positives / (true_positives + false_positives),
        "val_recall": true_positives / positive_count,
    }
    feasibility_masks = [
        constraint.is_satisfied_by(rates[constraint.metric]) for constraint in constraints if constraint.metric in rates
    ]
    if feasibility_masks:
        # A constraint excludes the degenerate thresholds, so precision or recall is maximized directly.
        scores = rates.get(metric, scores) + 2 * np.all(feasibility_masks, axis=0)
    return scores
