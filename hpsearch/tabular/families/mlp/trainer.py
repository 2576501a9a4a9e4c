"""The MLP's trainer, which fits the target encodings and the regression link of each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from msgspec.structs import asdict

from hpsearch.core.trial import Metrics, Params
from hpsearch.storage.records.model import CheckpointRecord
from hpsearch.tabular.data.target_encoding import TargetEncoding, compute_target_signals, fit_target_encoding
from hpsearch.tabular.families.base import Predictor
from hpsearch.tabular.families.mlp.hyperparameters import MLPHyperparameters
from hpsearch.tabular.families.mlp.predictor import MLPPredictor, RegressionLink, fit_link
from hpsearch.tabular.families.mlp.training import MLPLearner, MLPTrainingData
from hpsearch.tabular.families.trainer import FoldLearner, Trainer
from hpsearch.tabular.task import TabularTask

MAX_DIAGNOSTIC_ROW_COUNT = 2000


@dataclass
class MLPFoldLearner(FoldLearner):
    """An `MLPLearner` with the training data of its fold. Its checkpoint is a `CheckpointRecord`."""

    learner: MLPLearner
    training_data: MLPTrainingData

    def train_epoch(self, epoch: int, epoch_count: int) -> float:
        return self.learner.train_epoch(self.training_data, epoch, epoch_count)

    def to_predictor(self) -> MLPPredictor:
        return self.learner.to_predictor()

    def get_state(self) -> dict[str, np.ndarray]:
        return asdict(self.learner.to_checkpoint())

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.learner.restore_checkpoint(CheckpointRecord(**state))


class MLPTrainer(Trainer):
    """Trains MLPs. Target encodings and links are fitted on a fold's training rows on first use, and then cached."""

    def __init__(self, task: TabularTask, shared_data: int) -> None:
        super().__init__(task, shared_data)
        self._target_encodings_by_fold: dict[int, TargetEncoding] = {}
        self._links_by_fold_and_name: dict[tuple[int, str], RegressionLink] = {}

    def create_learner(self, params: Params, fold: int, seed: int) -> MLPFoldLearner:
        task, row_indexes = self.task, self.training_rows_by_fold[fold]
        hyperparameters = MLPHyperparameters(**params)
        input_layer = task.feature_layout.build_input_layer(hyperparameters)
        training_data = MLPTrainingData(
            self.features_by_fold[fold], self.labels_by_fold[fold].astype(float, copy=False), row_indexes
        )
        if len(input_layer.target_encoded_columns):
            encoding = self._get_target_encoding(fold, input_layer.target_encoded_columns)
            input_layer = replace(input_layer, target_encodings=encoding.inference_table)
            training_data = training_data._replace(
                target_encodings=encoding.out_of_fold_tables, target_encoding_blocks=task.target_encoding_blocks
            )
        head = task.class_weights if task.class_count else self._get_link(fold, hyperparameters.link)
        return MLPFoldLearner(MLPLearner(hyperparameters, input_layer, head, len(row_indexes), seed), training_data)

    def _get_target_encoding(self, fold: int, target_encoded_columns: np.ndarray) -> TargetEncoding:
        if fold not in self._target_encodings_by_fold:
            task, row_indexes = self.task, self.training_rows_by_fold[fold]
            signals = compute_target_signals(self.labels_by_fold[fold][row_indexes], task.class_count)
            blocks = task.target_encoding_blocks[row_indexes]
            self._target_encodings_by_fold[fold] = fit_target_encoding(
                self.features, target_encoded_columns, row_indexes, signals, blocks, task.is_time_ordered
            )
        return self._target_encodings_by_fold[fold]

    def _get_link(self, fold: int, link_name: str) -> RegressionLink:
        if (fold, link_name) not in self._links_by_fold_and_name:
            labels = self.labels_by_fold[fold][self.training_rows_by_fold[fold]]
            self._links_by_fold_and_name[fold, link_name] = fit_link(labels, link_name)
        return self._links_by_fold_and_name[fold, link_name]

    def compute_diagnostics(self, predictors: Sequence[Predictor]) -> Metrics:
        """Return each hidden layer's absolute mean and variance of pre-activations, averaged over its units.

        The statistics are measured with `predictors[0]` on the first fold's validation rows. The result is empty unless
        `task.record_layer_inputs` is true.
        """
        if not self.task.record_layer_inputs:
            return {}
        network, metrics = cast(MLPPredictor, predictors[0]), {}
        features = self.features[self.validator.row_indexes_by_fold[0][:MAX_DIAGNOSTIC_ROW_COUNT]]
        hidden_layer_numbers = range(1, len(network.layers))
        for number, pre_activations in zip(hidden_layer_numbers, network.iter_pre_activations(features), strict=False):
            metrics[f"layer_{number}_mean"] = float(np.abs(pre_activations.mean(axis=0)).mean())
            metrics[f"layer_{number}_variance"] = float(pre_activations.var(axis=0).mean())
        return metrics
