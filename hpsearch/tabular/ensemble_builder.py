"""Load the trials of a run as ensemble candidates, and select the members of its ensemble."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.trial import Trial
from hpsearch.storage.file_names import MODEL_FILE
from hpsearch.tabular import model_file
from hpsearch.tabular.ensemble import EnsembleOptions, SelectionLoss, allocate_predictors, limit_weights, select_weights
from hpsearch.tabular.model import Model, to_outputs, to_predictions
from hpsearch.tabular.task import FoldValidator
from hpsearch.tabular.trial_predictions import TrialPredictions

# The tolerances for reproducing a model's loss on another processor. `LOG_LOSS_TOLERANCE` is absolute, and applies only
# to classification.
RELATIVE_TOLERANCE, LOG_LOSS_TOLERANCE = 1e-4, 1e-7
# A model must reproduce this many of its saved outputs, to within this fraction of their standard deviation.
CHECKED_ROW_COUNT, OUTPUT_TOLERANCE = 256, 1e-3


class VerifiedModel(NamedTuple):
    """A trial's model, of any family, which reproduces the trial's score with `predictions`."""

    model: Model
    predictions: TrialPredictions  # including the outputs


def load_verified_model(trial: Trial, path: Path, validator: FoldValidator) -> VerifiedModel | None:
    """Return the model file `path`, or None if it is unreadable or does not reproduce the recorded loss of `trial`."""
    try:
        model = model_file.read_model_file(path)
    except UserError:
        return None
    predictions = TrialPredictions.load(path.parent, len(validator.labels), includes_outputs=True)
    if not predictions or not _reproduces_outputs(model, predictions.outputs, validator):
        outputs = validator.predict_outputs(model.predictors)
        predictions = TrialPredictions.from_outputs(outputs, model.predictors, validator)
    metric, absolute_tolerance = validator.task.loss_metric, LOG_LOSS_TOLERANCE if validator.task.class_count else 0
    losses = validator.compute_metrics(predictions.outputs)[metric], trial.primary_seed_metrics[metric]
    is_reproduced = math.isclose(*losses, rel_tol=RELATIVE_TOLERANCE, abs_tol=absolute_tolerance)
    return VerifiedModel(model, predictions) if is_reproduced else None


def _reproduces_outputs(model: Model, outputs: np.ndarray, validator: FoldValidator) -> bool:
    if len(outputs) != len(validator.labels):
        return False
    sample = model.predictors[0].predict_outputs(
        validator.features, validator.row_indexes_by_fold[0][:CHECKED_ROW_COUNT]
    )
    return np.allclose(sample, outputs[: len(sample)], rtol=0, atol=OUTPUT_TOLERANCE * outputs.std())


class Member(NamedTuple):
    """A trial of an ensemble, whose `weight` is divided equally among `predictor_count` predictors."""

    trial: Trial
    model: Model
    weight: float
    predictor_count: int


class Selection(NamedTuple):
    """The members of an ensemble in descending order of weight.

    Attributes:
        predictions: The ensemble's out-of-fold probabilities or values.
        inference_cost: The sum of `Predictor.inference_cost` over all predictors.
        limit_penalty: The fraction by which the inference limit raises the validation error.
    """

    members: list[Member]
    predictions: np.ndarray
    inference_cost: int
    limit_penalty: float = 0.0


@dataclass(kw_only=True)
class EnsembleBuilder:
    """Selects an ensemble from the scored trials of a run.

    Attributes:
        directories: Each candidate with its directory, from the best trial to the worst.
        restore_model: Retrains a trial whose model file was not retained.
        max_inference_cost: The limit on the sum of `Predictor.inference_cost`.
        refit_costs: The cost of refitting one predictor of each trial as a fraction of the limit, by trial number.
        max_member_count: The maximum number of predictors of one member.
    """

    directories: list[tuple[Trial, Path]]
    restore_model: Callable[[Trial], None]
    validator: FoldValidator
    max_inference_cost: float
    refit_costs: Mapping[int, float]
    max_member_count: int
    options: EnsembleOptions

    def __post_init__(self) -> None:
        self._models: dict[int, VerifiedModel | None] = {}  # by trial number

    @cached_property
    def _loss(self) -> SelectionLoss:
        return SelectionLoss.from_task(self.validator.task, self.validator.labels)

    def load_model(self, trial: Trial, directory: Path) -> VerifiedModel | None:
        """Return the model of `trial` from `directory`, or None if it is missing or invalid."""
        if not self._models.get(trial.number) and (directory / MODEL_FILE).exists():
            self._models[trial.number] = load_verified_model(trial, directory / MODEL_FILE, self.validator)
        return self._models.get(trial.number)

    def select_ensemble(self) -> Selection:
        """Return the ensemble, or the best trial alone if that is within the limit and has a better score."""
        candidates = self._load_candidates()
        while not (selection := self._select_from(candidates)):
            candidates = [candidate for candidate in candidates if self._models.get(candidate[0].number, True)]
        best_trial, _, best_predictions = candidates[0]
        if best_predictions.inference_cost > self.max_inference_cost:
            return selection
        validator, ranking = self.validator, self.validator.task.ranking
        score = validator.compute_metrics(to_outputs(selection.predictions))[str(validator.task.metric)]
        is_worse = ranking.to_loss(score) > ranking.to_loss(best_trial.primary_seed_metrics[str(validator.task.metric)])
        return (is_worse and self._select_from(candidates[:1])) or selection

    def _load_candidates(self) -> list[tuple[Trial, Path, TrialPredictions]]:
        """Return each candidate with its saved row scores. Those of format 2 are computed from its model."""
        candidates, row_count = [], len(self.validator.labels)
        for trial, directory in self.directories[: max(1, self.options.max_score_count // row_count)]:
            predictions = TrialPredictions.load(directory, row_count, includes_outputs=False)
            if not predictions and (verified := self.load_model(trial, directory)):
                predictions = verified.predictions
            if predictions:
                candidates.append((trial, directory, predictions))
        return candidates

    def _select_from(self, candidates: list[tuple[Trial, Path, TrialPredictions]]) -> Selection | None:
        """Return the ensemble of `candidates`, or None if a selected member turns out to have no valid model."""
        row_scores = np.array([predictions.row_scores for *_, predictions in candidates])
        inference_costs = np.array([predictions.inference_cost for *_, predictions in candidates])
        refit_costs = [self.refit_costs.get(trial.number, 0.0) for trial, *_ in candidates]
        costs = np.column_stack([inference_costs / self.max_inference_cost, refit_costs])
        weights, limit_penalty = self._select_weights(row_scores, costs)
        indexes = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        counts = allocate_predictors(weights[indexes], costs[indexes], self.max_member_count)
        members, weighted_predictions = [], []
        for index, count in zip(indexes.tolist(), counts.tolist(), strict=True):
            trial, directory, _ = candidates[index]
            if not (directory / MODEL_FILE).exists():
                self.restore_model(trial)
            if not (verified := self.load_model(trial, directory)):
                self._models[trial.number] = None
                return None
            members.append(Member(trial, verified.model, float(weights[index]), count))
            weighted_predictions.append(members[-1].weight * to_predictions(verified.predictions.outputs))
        inference_cost = int(counts @ inference_costs[indexes])
        return Selection(members, np.sum(weighted_predictions, axis=0), inference_cost, limit_penalty)

    def _select_weights(self, row_scores: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the weights within the limits of `costs`, and the relative error that the inference limit adds."""
        loss, options = self._loss, self.options
        unlimited_weights = select_weights(row_scores, loss, options)
        unlimited_weights = limit_weights(unlimited_weights, row_scores, loss, costs[:, 1:], options)
        # A candidate that exceeds the inference limit by itself is eligible only if it is the fastest.
        indexes = np.flatnonzero(costs[:, 0] <= max(1, costs[:, 0].min()))
        weights = np.zeros(len(row_scores))
        if np.count_nonzero(unlimited_weights[indexes]) == np.count_nonzero(unlimited_weights):
            weights[indexes] = unlimited_weights[indexes]
        else:
            weights[indexes] = select_weights(row_scores[indexes], loss, options)
        weights[indexes] = limit_weights(weights[indexes], row_scores[indexes], loss, costs[indexes], options)
        error, unlimited_error = loss.compute_errors(np.array([weights, unlimited_weights]) @ row_scores)
        return weights, max(0.0, float(error / unlimited_error - 1)) if unlimited_error > 0 else 0.0
