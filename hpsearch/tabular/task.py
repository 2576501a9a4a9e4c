"""The description of a table that a worker receives, and the scoring of a trial on its validation rows."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hpsearch.core.task import Task
from hpsearch.core.trial import Metrics
from hpsearch.tabular.data.splitting import TEST_FOLD
from hpsearch.tabular.families.base import ModelFamily, Predictor
from hpsearch.tabular.families.trend import TimeLayout
from hpsearch.tabular.metrics import THRESHOLD_METRICS, DecisionRule, compute_prediction_metrics, find_best_threshold

CHECKPOINT_PATTERN = "state-*.npz"  # one file per fold


@dataclass(frozen=True, kw_only=True)
class TabularTask(Task):
    """The picklable inputs from which a worker trains `family` on a table. The encoded matrix is shared separately."""

    RUNNER_CLASS = "hpsearch.tabular.families.trainer:create_runner"
    WRITES_LOG = False

    family: ModelFamily
    feature_count: int  # the width of the encoded matrix
    feature_layout: Any  # the result of `family.create_feature_layout`
    labels: np.ndarray  # per row: a class index, or a float value
    fold_assignment: np.ndarray  # per row: its validation fold, TRAIN_FOLD or TEST_FOLD
    target_encoding_blocks: np.ndarray
    is_time_ordered: bool
    time_layout: TimeLayout | None = None  # set if the time of a temporal split is a feature
    shared_data_offset: int = 0  # the position of the encoded matrix in the shared file, in bytes
    # For each encoded column that is fitted on labels, its values of shape (fold_count, training table's row count).
    stacked_columns: dict[int, np.ndarray] = field(default_factory=dict)
    class_weights: np.ndarray  # empty for regression
    record_layer_inputs: bool
    saves_predictions: bool = False  # whether each trial saves its out-of-fold predictions, for an ensemble
    positive_index: int | None = None  # set only for binary classification
    threshold: float | None = None  # set only if the config fixes the decision threshold

    @property
    def REQUIRED_PACKAGES(self) -> tuple[str, ...]:  # type: ignore[override]  # noqa: N802
        return self.family.required_packages

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for regression."""
        return len(self.class_weights)

    @property
    def fold_count(self) -> int:
        return max(1, int(self.fold_assignment.max()) + 1)

    @property
    def is_refit(self) -> bool:
        """Whether the task has no validation rows, and only retrains a final model."""
        return bool(self.fold_assignment.max() < 0)

    @property
    def refits_before_test(self) -> bool:
        """Whether the model that is tested is first refitted on all other rows.

        A forecast depends most on its latest rows, so its test needs that refit too.
        """
        return not self.refits_after_test or (self.is_time_ordered and TEST_FOLD in self.fold_assignment)

    @property
    def refits_after_test(self) -> bool:
        """Whether a refit adds the test rows. It never adds a separate test table, which the user may score again."""
        return TEST_FOLD not in self.fold_assignment[len(self.target_encoding_blocks) :]

    @property
    def loss_metric(self) -> str:
        """The name of the task's continuous metric, which is sensitive to any change in a model's outputs."""
        return "val_loss" if self.class_count else "val_rmse"

    @property
    def tunes_threshold(self) -> bool:
        return self.positive_index is not None and self.threshold is None and self.metric in THRESHOLD_METRICS

    def get_decision_rule(self, threshold: float | None) -> DecisionRule | None:
        """Return the rule that applies `threshold`, or None unless the task is binary classification."""
        return None if self.positive_index is None else DecisionRule(self.positive_index, threshold)

    def load_features(self, shared_data: int) -> np.ndarray:
        """Return the encoded matrix, memory-mapped from the file descriptor `shared_data` without a copy."""
        buffer = mmap.mmap(shared_data, 0, access=mmap.ACCESS_READ)
        shape = (len(self.labels), self.feature_count)
        return np.ndarray(shape, np.float32, buffer, self.shared_data_offset)


class TrialModel(NamedTuple):
    """The model that a worker returns for a trial."""

    predictors: list[Predictor]  # one per fold
    threshold: float | None


class FoldValidator:
    """Scores the pooled out-of-fold predictions of a trial. `labels` has the validation labels in fold order."""

    def __init__(self, task: TabularTask, features: np.ndarray) -> None:
        self.task, self.features = task, features
        self.row_indexes_by_fold = [np.flatnonzero(task.fold_assignment == fold) for fold in range(task.fold_count)]
        self.labels = task.labels[np.concatenate(self.row_indexes_by_fold)]

    def predict_outputs(self, predictors: Sequence[Predictor]) -> np.ndarray:
        """Return the outputs of each of `predictors` on its fold's validation rows, in the order of `labels`."""
        folds = zip(predictors, self.row_indexes_by_fold, strict=True)
        return np.concatenate([predictor.predict_outputs(self.features, indexes) for predictor, indexes in folds])

    def compute_metrics(self, outputs: np.ndarray) -> Metrics:
        """Return the validation metrics of `outputs`, plus the tuned `threshold` if `task.tunes_threshold` is true."""
        task, tuned_values = self.task, Metrics()
        if task.positive_index is not None and task.tunes_threshold:
            tuned_values["threshold"] = find_best_threshold(
                outputs, self.labels, task.positive_index, str(task.metric), task.ranking.metric_constraints
            )
        decision_rule = task.get_decision_rule(tuned_values.get("threshold", task.threshold))
        include_auc = "val_auc" in (task.metric, *task.ranking.required_metrics)
        metrics = compute_prediction_metrics(outputs, self.labels, include_auc, decision_rule)
        return {f"val_{name}": value for name, value in metrics.items()} | tuned_values
