"""Retrain the members of a final model on the rows that were held out, and budget that work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from hpsearch.core.ranking import Ranking
from hpsearch.objectives.supervised import Refit
from hpsearch.tabular.calibration import calibrate_mean
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.splitting import TEST_FOLD, get_fold_training_mask
from hpsearch.tabular.model import Model
from hpsearch.tabular.task import TabularTask, TrialModel
from hpsearch.tabular.task_data import get_task_data_fields


@dataclass(frozen=True)
class RefitBudget:
    """The limit on the training time of a refit.

    Attributes:
        predictor_work: The work of retraining one predictor, as a fraction of the work of its trial.
    """

    MAX_WORK_FRACTION: ClassVar[float] = 0.3  # of the training time of the search
    MIN_PREDICTOR_COUNT: ClassVar[float] = 2.5  # the limit always allows this many predictors of the best trial
    TYPICAL_PREDICTOR_COUNT: ClassVar[int] = 14

    predictor_work: float

    @classmethod
    def from_task(cls, task: TabularTask) -> RefitBudget:
        fold_assignment = task.fold_assignment
        masks = (get_fold_training_mask(fold_assignment, fold, task.is_time_ordered) for fold in range(task.fold_count))
        row_count = task.refits_before_test * np.sum(fold_assignment != TEST_FOLD)
        row_count += task.refits_after_test * len(fold_assignment)
        return cls(float(row_count / sum(map(np.sum, masks))))

    def get_limit(self, search_seconds: float, best_predictor_seconds: float) -> float:
        """Return the limit after `search_seconds` of trials, if refitting the best takes `best_predictor_seconds`."""
        return max(self.MAX_WORK_FRACTION * search_seconds, self.MIN_PREDICTOR_COUNT * best_predictor_seconds)


@dataclass(kw_only=True)
class TabularRefit(Refit):
    """Retrains one predictor for each of `trials` on the training rows of `dataset`.

    Attributes:
        template: The model whose predictors and encoder are replaced. It has one weight for each of `trials`.
        receive_model: Called with the retrained model and the encoded matrix of `dataset`.
    """

    dataset: Dataset
    search_task: TabularTask
    template: Model
    calibrates_mean: bool
    receive_model: Callable[[Model, np.ndarray], None]

    def get_shared_buffers(self) -> Iterator[np.ndarray]:
        return self.dataset.iter_encoded_blocks()

    def create_task(self, shared_data_offset: int) -> TabularTask:
        return replace(
            self.search_task,
            **get_task_data_fields(self.dataset, self.search_task.family),
            shared_data_offset=shared_data_offset,
            ranking=Ranking("minimize"),
            timeout=None,
            saves_predictions=False,
        )

    def accept_models(self, models: list[TrialModel], shared_data: int, shared_data_offset: int) -> None:
        task = self.create_task(shared_data_offset)
        predictors = [predictor for model in models for predictor in model.predictors]
        model = replace(self.template, predictors=predictors, encoder=self.dataset.encoder)
        features = task.load_features(shared_data)
        self.receive_model(calibrate_mean(model, task, features) if self.calibrates_mean else model, features)
