"""The final model of a search, and its evaluation: test metrics, a constant baseline and the saved predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from hpsearch.core.files import open_atomic_writer
from hpsearch.core.trial import Metrics, Trial
from hpsearch.objectives.supervised import BaselineComparison, EnsembleSummary, FinalModel, ModelEvaluation, Refit
from hpsearch.tabular import model_file
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.preprocessing import INFERENCE_BLOCK_ROW_COUNT
from hpsearch.tabular.data.refit_dataset import build_refit_dataset
from hpsearch.tabular.data.splitting import TEST_FOLD
from hpsearch.tabular.data.threads import run_jobs_in_threads
from hpsearch.tabular.jackknife import Jackknife
from hpsearch.tabular.metrics import (
    METRIC_DIRECTIONS,
    DecisionRule,
    compute_confusion_matrix,
    compute_prediction_metrics,
)
from hpsearch.tabular.model import Model, to_outputs
from hpsearch.tabular.permutation_importance import compute_permutation_importance
from hpsearch.tabular.refit import TabularRefit
from hpsearch.tabular.task import FoldValidator, TabularTask

PREDICTION_BATCH_SIZE = 20_000
THREAD_BATCH_SIZE = 2 * INFERENCE_BLOCK_ROW_COUNT
MAX_PLOTTED_ROW_COUNT = 500  # the maximum number of test rows in the report's figures
# Above this class count, the AUC's confidence interval and the saved probabilities are omitted, as both are too slow.
MAX_DETAILED_CLASS_COUNT = 100
# On these metrics, no decision threshold or class weighting makes an uninformative model outperform the baseline.
LEARNING_METRICS = ("auc", "loss", "rmse", "mae")
# The validation and test errors differ widely if their ratio exceeds MAX_ERROR_RATIO, and their difference exceeds
# MIN_ERROR_DIFFERENCE times the baseline's error.
MAX_ERROR_RATIO, MIN_ERROR_DIFFERENCE = 1.3, 0.05


@dataclass(kw_only=True)
class TabularFinalModel(FinalModel):
    """The final model of a table search: an ensemble, or the best trial's model.

    `model` never trains on the test rows, and is the one that is evaluated. A refit that adds them gives the model
    that is saved.
    """

    model: Model
    best_trial_model: Model
    ensemble: EnsembleSummary | None
    refit_members: list[tuple[Trial, float]]  # the trial and the weight of each predictor to retrain
    calibrates_mean: bool
    validation_predictions: np.ndarray  # of `model`, out of fold, in the order of `validator.labels`
    dataset: Dataset
    task: TabularTask
    validator: FoldValidator

    def __post_init__(self) -> None:
        self._features = self.validator.features  # encoded by `model.encoder`
        self._refit_model: Model | None = None
        self._refit_row_count = 0

    @property
    def _test_row_indexes(self) -> np.ndarray:
        test_rows = np.flatnonzero(self.dataset.fold_assignment == TEST_FOLD)
        return np.setdiff1d(test_rows, self.dataset.state.secondary_test_rows)

    def iter_refits(self) -> Iterator[Refit]:
        def replace_tested_model(model: Model, features: np.ndarray) -> None:
            self.model, self._features = model, features
            if not self.task.refits_after_test:
                self._refit_row_count = int(np.sum(self.dataset.fold_assignment != TEST_FOLD))

        def set_refit_model(model: Model, features: np.ndarray) -> None:
            self._refit_model, self._refit_row_count = model, len(features)

        if self.refit_members and self.task.refits_before_test:
            yield self._create_refit(replace_tested_model, includes_test_rows=False)
        if self.refit_members and self.task.refits_after_test:
            yield self._create_refit(set_refit_model, includes_test_rows=True)

    def _create_refit(self, receive_model: Callable[[Model, np.ndarray], None], includes_test_rows: bool) -> Refit:
        return TabularRefit(
            trials=[trial for trial, _ in self.refit_members],
            dataset=build_refit_dataset(self.dataset, includes_test_rows, self.task.is_time_ordered),
            search_task=self.task,
            template=replace(self.model, ensemble_weights=[weight for _, weight in self.refit_members]),
            calibrates_mean=self.calibrates_mean,
            receive_model=receive_model,
        )

    def save_model(self, path: Path) -> None:
        model_file.write_model_file(self._refit_model or self.model, path)

    def evaluate_model(self, output_directory: Path, search_seconds: float) -> ModelEvaluation:
        importance_metric = "val_mae" if self.task.metric == "val_mae" else self.task.loss_metric
        importances = compute_permutation_importance(
            self.best_trial_model.predictors, self.validator, self.dataset.encoder, importance_metric, search_seconds
        )
        validation_indexes = np.concatenate(self.validator.row_indexes_by_fold)
        validation_path = output_directory / "predictions-validation.csv"
        self._write_predictions(validation_path, validation_indexes, self.validation_predictions)
        if len(self._test_row_indexes):
            evaluation = self._evaluate_test_rows(output_directory)
        else:
            evaluation = self._compare_with_baseline(validation_indexes, self.validation_predictions)
            evaluation = replace(evaluation, metrics={}, confidence_intervals={})
        return replace(
            evaluation,
            refit_row_count=self._refit_row_count,
            threshold=self.model.threshold,
            feature_importances=importances,
            importance_metric=importance_metric,
        )

    def evaluate_best_trial(self) -> Metrics:
        return self._score_rows(self.best_trial_model, self.validator.features, self._test_row_indexes)

    def _score_rows(self, model: Model, features: np.ndarray, row_indexes: np.ndarray) -> Metrics:
        """Return the metrics of `model` on the rows `row_indexes` of `features`, or no metrics if there are none."""
        if not len(row_indexes):
            return {}
        outputs = to_outputs(_predict_rows(model, features, row_indexes))
        decision_rule = self.task.get_decision_rule(model.threshold)
        return _compute_finite_metrics(outputs, self.dataset.labels[row_indexes], decision_rule)

    def _evaluate_test_rows(self, output_directory: Path) -> ModelEvaluation:
        model, row_indexes = self.model, self._test_row_indexes
        predictions, labels = _predict_rows(model, self._features, row_indexes), self.dataset.labels[row_indexes]
        self._write_predictions(output_directory / "predictions-test.csv", row_indexes, predictions)
        evaluation = self._compare_with_baseline(row_indexes, predictions)
        evaluation.secondary_metrics = self._score_rows(model, self._features, self.dataset.state.secondary_test_rows)
        evaluation.steadier_estimate = self._select_steadier_estimate(evaluation)
        if self.ensemble:
            evaluation.best_trial_metrics = self.evaluate_best_trial()
        if model.class_names:
            decision_rule = self.task.get_decision_rule(model.threshold)
            evaluation.class_labels = model.class_names
            evaluation.confusion_matrix = compute_confusion_matrix(
                to_outputs(predictions), labels, decision_rule
            ).tolist()
        else:
            sample = np.linspace(0, len(labels) - 1, min(len(labels), MAX_PLOTTED_ROW_COUNT)).astype(int)
            evaluation.prediction_samples = list(
                zip(labels[sample].tolist(), predictions[sample].tolist(), strict=True)
            )
        return evaluation

    def _select_steadier_estimate(self, evaluation: ModelEvaluation) -> Literal["validation", "test"] | None:
        """Return the more reliable of the validation score and the test score in `evaluation`, if they differ widely.

        The validation score is optimistic, because the model was selected on it, but usually has more rows. Under a
        temporal split the two scores belong to different periods, so neither is an error.
        """
        task, name = self.task, str(self.task.metric).removeprefix("val_")
        if (
            task.is_time_ordered
            or name not in evaluation.confidence_intervals
            or name not in evaluation.baseline_metrics
        ):
            return None

        def to_error(score: float) -> float:
            return score if task.ranking.direction == "minimize" else 1 - score

        validation_metrics = self.validator.compute_metrics(to_outputs(self.validation_predictions))
        validation_error = to_error(validation_metrics[str(task.metric)])
        low, high = sorted([validation_error, to_error(evaluation.metrics[name])])
        min_difference = MIN_ERROR_DIFFERENCE * to_error(evaluation.baseline_metrics[name])
        if high <= MAX_ERROR_RATIO * low or high - low <= min_difference:
            return None
        is_optimistic = validation_error < min(map(to_error, evaluation.confidence_intervals[name]))
        has_more_rows = len(self.validator.labels) > len(self._test_row_indexes)
        return "validation" if has_more_rows and not is_optimistic else "test"

    def _compute_baseline_output(self) -> np.ndarray:
        """Return the baseline's constant output: the training rows' log class frequencies, or their mean label."""
        labels, class_count = self.dataset.labels[self.dataset.training_mask], self.task.class_count
        if not class_count:
            return labels.mean()
        return np.log(np.maximum(np.bincount(labels, minlength=class_count), 0.5) / len(labels))

    def _compare_with_baseline(self, row_indexes: np.ndarray, predictions: np.ndarray) -> ModelEvaluation:
        """Return the metrics of `predictions` for `row_indexes`, with confidence intervals and baseline metrics."""
        task, labels, outputs = self.task, self.dataset.labels[row_indexes], to_outputs(predictions)
        baseline_outputs = np.broadcast_to(self._compute_baseline_output(), outputs.shape)
        decision_rule = task.get_decision_rule(self.model.threshold)
        metrics = _compute_finite_metrics(outputs, labels, decision_rule)
        baseline_metrics = _compute_finite_metrics(baseline_outputs, labels, task.get_decision_rule(None))

        jackknife = Jackknife(labels, self.dataset.groups[row_indexes], task.class_count or 1)
        include_auc = task.class_count <= MAX_DETAILED_CLASS_COUNT
        replicates = jackknife.compute_replicates(
            lambda subset: _compute_finite_metrics(outputs[subset], labels[subset], decision_rule, include_auc)
        )
        baseline_replicates = jackknife.compute_replicates(
            lambda subset: compute_prediction_metrics(baseline_outputs[subset], labels[subset], include_auc=False)
        )
        baseline_replicates["auc"] = np.array(0.5)
        margins = {
            name: jackknife.compute_margin(replicates[name] - baseline_replicates[name])
            for name in LEARNING_METRICS
            if name in replicates and name in metrics
        }
        intervals = {
            name: jackknife.compute_interval(name, score, replicates[name])
            for name, score in metrics.items()
            if name in replicates
        }
        return ModelEvaluation(
            metrics=metrics,
            baseline_metrics=baseline_metrics,
            confidence_intervals=intervals,
            baseline_comparison=self._classify_comparison(metrics, baseline_metrics, margins),
        )

    def _classify_comparison(self, metrics: Metrics, baseline_metrics: Metrics, margins: Metrics) -> BaselineComparison:
        """Return "guessing", "ahead" or "behind" for `metrics` relative to `baseline_metrics`.

        `margins` maps a metric's name to its minimum statistically significant improvement.
        """

        def compute_improvement(name: str) -> float:
            sign = 1 if METRIC_DIRECTIONS[f"val_{name}"] == "maximize" else -1
            return (metrics[name] - baseline_metrics[name]) * sign

        if not any(compute_improvement(name) > margin for name, margin in margins.items()):
            return "guessing"
        metric = str(self.task.metric).removeprefix("val_")
        # Unequal class weights are expected to increase the unweighted loss.
        has_weighted_loss = metric == "loss" and np.ptp(self.task.class_weights) > 0
        return "ahead" if has_weighted_loss or metric not in metrics or compute_improvement(metric) > 0 else "behind"

    def _write_predictions(self, path: Path, row_indexes: np.ndarray, predictions: np.ndarray) -> None:
        """Write `predictions` to `path` in table order, with each row's number, line number and true label."""
        import pyarrow as pa

        from hpsearch.tabular.predictions import PredictionWriter

        dataset, order = self.dataset, np.argsort(row_indexes)
        include_probabilities = len(dataset.class_names) <= MAX_DETAILED_CLASS_COUNT
        with open_atomic_writer(path) as stream:
            writer = PredictionWriter(
                self.model, ["row", "line", "true"], stream.write, include_probabilities=include_probabilities
            )
            for batch in np.array_split(order, 1 + len(order) // PREDICTION_BATCH_SIZE):
                labels = dataset.labels[row_indexes[batch]]
                label_cells = pa.array(dataset.class_names).take(labels) if dataset.class_names else pa.array(labels)
                columns = [*map(pa.array, dataset.row_locations[:, row_indexes[batch]]), label_cells]
                writer.write_predictions(predictions[batch], [cells.cast(pa.string()) for cells in columns])


def _predict_rows(model: Model, features: np.ndarray, row_indexes: np.ndarray) -> np.ndarray:
    batches = np.split(row_indexes, range(THREAD_BATCH_SIZE, len(row_indexes), THREAD_BATCH_SIZE))
    jobs = (partial(model.predict_encoded, features[batch]) for batch in batches)
    return np.concatenate(list(run_jobs_in_threads(jobs)))


def _compute_finite_metrics(
    outputs: np.ndarray, labels: np.ndarray, decision_rule: DecisionRule | None, include_auc: bool = True
) -> Metrics:
    metrics = compute_prediction_metrics(outputs, labels, include_auc, decision_rule)
    return {name: value for name, value in metrics.items() if np.isfinite(value)}
