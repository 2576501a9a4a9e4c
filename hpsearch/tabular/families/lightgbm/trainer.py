"""Train boosted trees on each fold, and stop a trial when its validation loss stops falling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from hpsearch.core.trial import Params
from hpsearch.tabular.data.outliers import winsorize_labels
from hpsearch.tabular.families.lightgbm.forest import Forest, iter_trees, parse_forest
from hpsearch.tabular.families.lightgbm.hyperparameters import TreeHyperparameters
from hpsearch.tabular.families.lightgbm.inputs import PAIRED_COLUMN_COUNT, TreeInputs
from hpsearch.tabular.families.lightgbm.library import TRAINING_DATA, VALIDATION_DATA, BinnedDataset, Booster
from hpsearch.tabular.families.lightgbm.predictor import TreeHead, TreePredictor
from hpsearch.tabular.families.trainer import FoldLearner, Trainer
from hpsearch.tabular.task import TabularTask

# A trial stops once its last epoch lowers the validation loss by less than this fraction, but not before MIN_EPOCHS.
MIN_RELATIVE_IMPROVEMENT, MIN_EPOCHS = 0.0005, 4
MAX_CACHED_ROW_COUNT = 2_000_000  # summed over the binned datasets of one worker
TEXT_BYTES_PER_LEAF, TEXT_BYTES_PER_TREE = 130, 500
MAX_BIN_SAMPLE_COUNT = 50_000
MIN_BAGGED_ROW_COUNT = 30  # LightGBM fails if a tree's sample is empty
# These trees select the numbers of the arithmetic features.
PILOT_HYPERPARAMETERS = TreeHyperparameters(shrinkage_rate=0.15, num_leaves=12, min_data_in_leaf=5, max_bin=63)
PILOT_TREE_COUNT, PILOT_TEXT_BYTES = 30, 1 << 20


class FoldData(NamedTuple):
    """The binned rows of one fold, with the transformations that produced them."""

    inputs: TreeInputs
    head: TreeHead
    training: BinnedDataset
    validation: BinnedDataset | None


@dataclass
class TreeLearner(FoldLearner):
    """The trees of one fold. LightGBM cannot save its random state, so a checkpoint is restored by training again."""

    hyperparameters: TreeHyperparameters
    data: FoldData
    booster: Booster
    epoch_count: int = 0  # of the whole trial
    validation_losses: list[float] = field(default_factory=list)  # one per trained epoch

    def train_epoch(self, epoch: int, epoch_count: int) -> float:
        start, stop = (self.hyperparameters.count_iterations(epochs, epoch_count) for epochs in (epoch, epoch + 1))
        self.booster.train_iterations(stop - start)
        self.epoch_count = epoch_count
        self.validation_losses.append(self.booster.compute_loss(VALIDATION_DATA) if self.data.validation else 0.0)
        return self.booster.compute_loss(TRAINING_DATA)

    def predict_validation_outputs(self) -> np.ndarray:
        return self.data.head.to_outputs(self.booster.get_validation_predictions())

    def to_predictor(self) -> TreePredictor:
        iteration_count, output_count = self.booster.iteration_count, self.booster.output_count
        tree_count = iteration_count * output_count
        leaf_count = tree_count * self.hyperparameters.num_leaves
        size_hint = TEXT_BYTES_PER_LEAF * leaf_count + TEXT_BYTES_PER_TREE * (tree_count + self.data.inputs.width + 20)
        load_forest = partial(_extract_forest, self.booster, iteration_count, size_hint)
        return TreePredictor(self.data.inputs, self.data.head, output_count, leaf_count, load_forest)

    def get_state(self) -> dict[str, np.ndarray]:
        return {"epochs": np.array([len(self.validation_losses), self.epoch_count])}

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        completed_epochs, epoch_count = state["epochs"].tolist()
        for epoch in range(completed_epochs):
            self.train_epoch(epoch, epoch_count)


def _extract_forest(booster: Booster, iteration_count: int, size_hint: int) -> Forest:
    return parse_forest(booster.to_text(iteration_count, size_hint))


class TreeTrainer(Trainer):
    """Trains boosted trees. The binned rows of each fold are cached across trials."""

    def __init__(self, task: TabularTask, shared_data: int) -> None:
        super().__init__(task, shared_data)
        self._pairs_by_fold: dict[int, np.ndarray] = {}
        cache_size = max(task.fold_count, MAX_CACHED_ROW_COUNT // len(task.labels))
        self._get_fold_data = lru_cache(cache_size)(self._build_fold_data)

    def create_learner(self, params: Params, fold: int, seed: int) -> TreeLearner:
        hyperparameters = TreeHyperparameters(**params)
        data = self._get_fold_data(
            fold, hyperparameters.arithmetic_features, hyperparameters.tree_link, hyperparameters.max_bin
        )
        booster = Booster.create(self._build_params(hyperparameters, data, seed), data.training, data.validation)
        return TreeLearner(hyperparameters, data, booster)

    def _build_params(self, hyperparameters: TreeHyperparameters, data: FoldData, seed: int) -> Params:
        objective = data.head.objective
        return {
            "objective": objective,
            "metric": "rmse" if objective in ("regression", "poisson") else objective,
            "num_class": self.task.class_count if objective == "multiclass" else 1,
            "is_provide_training_metric": True,
            "seed": seed,
            "shrinkage_rate": hyperparameters.shrinkage_rate,
            "num_leaves": hyperparameters.num_leaves,
            "min_data_in_leaf": hyperparameters.min_data_in_leaf,
            "feature_fraction_bynode": hyperparameters.feature_fraction_bynode,
            "extra_trees": hyperparameters.extra_trees,
            "max_cat_to_onehot": hyperparameters.max_cat_to_onehot,
            "bagging_fraction": hyperparameters.bagging_fraction
            if data.training.row_count >= MIN_BAGGED_ROW_COUNT
            else 1,
            "bagging_freq": 1,
            "lambda_l2": hyperparameters.lambda_l2,
        }

    def has_converged(self) -> bool:
        losses = np.sum([cast(TreeLearner, learner).validation_losses for learner in self.learners], axis=0)
        return len(losses) >= MIN_EPOCHS and losses[-1] > (1 - MIN_RELATIVE_IMPROVEMENT) * losses[:-1].min()

    def _select_pairs(self, fold: int) -> np.ndarray:
        """Return all pairs of the numbers that a few trees on the training rows of `fold` split on first."""
        if fold not in self._pairs_by_fold:
            data = self._get_fold_data(fold, False, "identity", PILOT_HYPERPARAMETERS.max_bin)
            booster = Booster.create(self._build_params(PILOT_HYPERPARAMETERS, data, seed=0), data.training, None)
            booster.train_iterations(-(-PILOT_TREE_COUNT // booster.output_count))
            importances = np.zeros(data.inputs.width)
            for tree in iter_trees(parse_forest(booster.to_text(booster.iteration_count, PILOT_TEXT_BYTES))):
                np.add.at(importances, tree.split_feature, 1 / np.arange(1, len(tree.split_feature) + 1))
            columns = np.argsort(-importances[: data.inputs.numeric_count], kind="stable")[:PAIRED_COLUMN_COUNT]
            self._pairs_by_fold[fold] = np.array(list(combinations(columns, 2)), np.int64).reshape(-1, 2)
        return self._pairs_by_fold[fold]

    def _build_fold_data(self, fold: int, has_arithmetic_features: bool, link_name: str, max_bin: int) -> FoldData:
        task, training_rows, labels = self.task, self.training_rows_by_fold[fold], self.labels_by_fold[fold]
        inputs = (
            replace(task.feature_layout, pairs=self._select_pairs(fold))
            if has_arithmetic_features
            else task.feature_layout
        )
        head = self._fit_head(labels[training_rows], link_name)
        params: Params = {
            "max_bin": max_bin,
            "bin_construct_sample_cnt": MAX_BIN_SAMPLE_COUNT,
            "feature_pre_filter": False,  # so that trials may differ in `min_data_in_leaf`
        }
        if inputs.category_columns:
            params["categorical_feature"] = ",".join(map(str, inputs.category_inputs))

        def bin_rows(rows: np.ndarray, row_indexes: np.ndarray, reference: BinnedDataset | None) -> BinnedDataset:
            is_weighted = task.class_count and np.ptp(task.class_weights) and not reference
            weights = task.class_weights[labels[row_indexes]] if is_weighted else None
            return BinnedDataset(rows, (labels[row_indexes] - head.center) / head.scale, weights, params, reference)

        training = bin_rows(inputs.transform_rows(self.features_by_fold[fold][training_rows]), training_rows, None)
        if task.is_refit:
            return FoldData(inputs, head, training, None)
        validation_inputs = inputs.transform_rows(self.get_validation_features(fold))
        return FoldData(
            inputs, head, training, bin_rows(validation_inputs, self.validator.row_indexes_by_fold[fold], training)
        )

    def _fit_head(self, labels: np.ndarray, link_name: str) -> TreeHead:
        """Return the head for the training `labels`. The log link applies only to non-negative labels."""
        if self.task.class_count:
            return TreeHead("binary" if self.task.class_count == 2 else "multiclass")
        min_value = 0.0 if labels.min() >= 0 else None
        if link_name == "log" and labels.min() >= 0 < labels.max() and self.task.metric != "val_mae":
            return TreeHead("poisson", 0.0, float(labels.mean()), min_value)
        objective, winsorized = (
            "regression_l1" if self.task.metric == "val_mae" else "regression",
            winsorize_labels(labels),
        )
        return TreeHead(objective, float(winsorized.mean()), float(winsorized.std()) or 1.0, min_value)
