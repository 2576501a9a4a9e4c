"""The worker side of a model family: the epoch loop, validation and checkpoints that all families share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.files import open_atomic_writer
from hpsearch.core.job import Job
from hpsearch.core.task import MetricReports, Runner, TrialError
from hpsearch.core.trial import Metrics, Params, derive_seed
from hpsearch.tabular.data.splitting import get_fold_training_mask
from hpsearch.tabular.families.base import Predictor
from hpsearch.tabular.families.extrapolation import ExtrapolatingPredictor
from hpsearch.tabular.families.parameter_specs import validate_value
from hpsearch.tabular.families.trend import fit_extrapolation
from hpsearch.tabular.task import CHECKPOINT_PATTERN, FoldValidator, TabularTask, TrialModel
from hpsearch.tabular.trial_predictions import TrialPredictions


def create_runner(task: TabularTask, shared_data: int) -> Runner:
    """Return the runner of a worker for `task`. `shared_data` is the file descriptor of the encoded matrix."""
    return task.family.create_trainer(task, shared_data)


class FoldLearner(ABC):
    """The model of one fold during training."""

    @abstractmethod
    def train_epoch(self, epoch: int, epoch_count: int) -> float:
        """Train the zero-based `epoch` of `epoch_count`, and return the mean training loss, or NaN on divergence.

        The result must depend only on the learner's seed, its state and the arguments, so that resuming is exact.
        """

    @abstractmethod
    def to_predictor(self) -> Predictor:
        """Return a snapshot of the current model, which further training does not change."""

    def predict_validation_outputs(self) -> np.ndarray | None:
        """Return the current outputs for `Trainer.get_validation_features`, or None if a snapshot must predict them."""
        return None

    @abstractmethod
    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays of a checkpoint, by name."""

    @abstractmethod
    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore `state`, a result of `get_state`. Parameters without `affects_architecture` may have changed."""


class Trainer(Runner):
    """Runs one worker's trials. A trial has one `FoldLearner` per fold, and all folds advance one epoch at a time.

    An instance is reused across trials, so it may cache any value that depends only on the fold.

    Attributes:
        features: The read-only encoded matrix of all rows, float32 of shape (row_count, task.feature_count).
        features_by_fold: For each fold, the matrix to train on, which differs from `features` in stacked columns.
        labels_by_fold: For each fold, the labels to train on, which differ from `task.labels` by any trend.
        training_rows_by_fold: For each fold, the indexes of the only rows whose labels its learner may use.
    """

    def __init__(self, task: TabularTask, shared_data: int) -> None:
        self.task = task
        self.features = task.load_features(shared_data)
        self.training_rows_by_fold = [
            np.flatnonzero(get_fold_training_mask(task.fold_assignment, fold, task.is_time_ordered))
            for fold in range(task.fold_count)
        ]
        self.features_by_fold = [self._build_fold_features(fold) for fold in range(task.fold_count)]
        self._extrapolations = [
            fit_extrapolation(task.time_layout, features, task.labels, row_indexes) if task.time_layout else None
            for features, row_indexes in zip(self.features_by_fold, self.training_rows_by_fold, strict=True)
        ]
        self.labels_by_fold = [
            extrapolation.remove_trend(task.labels, self.features) if extrapolation else task.labels
            for extrapolation in self._extrapolations
        ]
        self.validator = FoldValidator(task, self.features)
        self.learners: list[FoldLearner] = []
        self.latest_snapshot = TrialModel([], None)
        self.best_snapshot: TrialModel | None = None
        self._latest_outputs = self.best_outputs = np.zeros(0)  # of the two snapshots, for the validation rows

    def _build_fold_features(self, fold: int) -> np.ndarray:
        if self.task.fold_count == 1 or not self.task.stacked_columns:
            return self.features
        features = self.features.copy()
        for column_index, values_by_fold in self.task.stacked_columns.items():
            features[: values_by_fold.shape[1], column_index] = values_by_fold[fold]
        return features

    def get_validation_features(self, fold: int) -> np.ndarray:
        """Return the encoded validation rows of `fold`, as its learner must see them."""
        features, extrapolation = self.features[self.validator.row_indexes_by_fold[fold]], self._extrapolations[fold]
        return extrapolation.clip_rows(features) if extrapolation else features

    @abstractmethod
    def create_learner(self, params: Params, fold: int, seed: int) -> FoldLearner:
        """Return an untrained learner for `fold`. `params` has a validated value for every parameter of the family."""

    def compute_diagnostics(self, predictors: Sequence[Predictor]) -> Metrics:
        """Return any family-specific metrics of `predictors`, one per fold, to record with an epoch's scores."""
        return {}

    def has_converged(self) -> bool:
        """Return whether further epochs would not improve `learners`, so that the trial is complete."""
        return False

    def generate_reports(self, job: Job) -> MetricReports:
        self.best_snapshot = None
        try:
            yield from self._train_job(job)
        finally:
            if self.best_snapshot and self.task.saves_predictions:
                predictions = TrialPredictions.from_outputs(
                    self.best_outputs, self.best_snapshot.predictors, self.validator
                )
                predictions.save(Path(job.directory))

    def _train_job(self, job: Job) -> MetricReports:
        assert job.max_epochs
        task, params = self.task, self._validate_params(job.params)
        self.learners = [
            self.create_learner(params, fold, derive_seed(job.seed, "fold", fold))
            for fold in range(len(self.training_rows_by_fold))
        ]
        if task.is_refit:
            yield self._train_without_validation(job.last_epoch or job.max_epochs, job.max_epochs), {}
            return
        if job.first_epoch:
            self._restore_checkpoint(job)
        for epoch in range(job.first_epoch, job.last_epoch or job.max_epochs):
            total_loss = sum(learner.train_epoch(epoch, job.max_epochs) for learner in self.learners)
            base_predictors = [learner.to_predictor() for learner in self.learners]
            predictors = self._add_extrapolation(base_predictors)
            self._latest_outputs = np.concatenate(list(starmap(self._predict_fold, enumerate(predictors))))
            metrics = self.validator.compute_metrics(self._latest_outputs)
            metrics |= self.compute_diagnostics(base_predictors)
            metrics["train_loss"] = total_loss / len(self.learners)
            metrics["weights"] = float(predictors[0].weight_count)
            self.latest_snapshot = TrialModel(predictors, metrics.get("threshold", task.threshold))
            has_diverged = not math.isfinite(total_loss + metrics[task.loss_metric])
            yield math.nan if has_diverged else metrics[str(task.metric)], metrics
            if self.has_converged():
                break
        if job.saves_checkpoint:
            self.save_checkpoint(job)

    def _predict_fold(self, fold: int, predictor: Predictor) -> np.ndarray:
        """Return the outputs of `predictor`, the latest snapshot of `fold`, for that fold's validation rows."""
        row_indexes, extrapolation = self.validator.row_indexes_by_fold[fold], self._extrapolations[fold]
        if (outputs := self.learners[fold].predict_validation_outputs()) is None:
            return predictor.predict_outputs(self.features, row_indexes)
        return extrapolation.add_trend(outputs, self.features[row_indexes]) if extrapolation else outputs

    def _train_without_validation(self, last_epoch: int, epoch_count: int) -> float:
        """Train the only learner to `last_epoch` of `epoch_count`, take its snapshot, and return its training loss."""
        [learner] = self.learners
        losses = [learner.train_epoch(epoch, epoch_count) for epoch in range(last_epoch)]
        self.latest_snapshot = TrialModel(self._add_extrapolation([learner.to_predictor()]), None)
        return losses[-1]

    def _add_extrapolation(self, predictors: list[Predictor]) -> list[Predictor]:
        return [
            ExtrapolatingPredictor(predictor, extrapolation) if extrapolation else predictor
            for predictor, extrapolation in zip(predictors, self._extrapolations, strict=True)
        ]

    def mark_best_report(self) -> None:
        self.best_snapshot, self.best_outputs = self.latest_snapshot, self._latest_outputs

    def get_best_model(self) -> TrialModel | None:
        return self.best_snapshot

    def save_checkpoint(self, job: Job) -> bool:
        for fold, learner in enumerate(self.learners):
            with open_atomic_writer(_get_checkpoint_path(job, fold)) as stream:
                np.savez(stream, allow_pickle=False, **learner.get_state())
        return True

    def _restore_checkpoint(self, job: Job) -> None:
        for fold, learner in enumerate(self.learners):
            with np.load(_get_checkpoint_path(job, fold)) as arrays:
                learner.restore_state(arrays)

    def _validate_params(self, params: Params) -> Params:
        """Return the family's defaults updated with `params`, or raise TrialError if a value is invalid.

        Derived values are computed per trial, so config validation has not checked them.
        """
        family = self.task.family
        try:
            values = {name: validate_value(name, value, family.parameter_specs[name]) for name, value in params.items()}
        except UserError as error:
            raise TrialError(str(error)) from None
        return family.default_params | values


def _get_checkpoint_path(job: Job, fold: int) -> Path:
    return Path(job.directory, CHECKPOINT_PATTERN.replace("*", str(fold)))
