"""The worker side of `CombinedFamily`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hpsearch.core.job import Job
from hpsearch.core.task import MetricReports, Runner
from hpsearch.core.trial import Params
from hpsearch.tabular.families.base import ModelFamily
from hpsearch.tabular.task import TabularTask


class CombinedTrainer(Runner):
    """Passes each job to the trainer of its family, which `split_params` selects. A trainer is created on first use."""

    def __init__(
        self, task: TabularTask, shared_data: int, split_params: Callable[[Params], tuple[ModelFamily, Params]]
    ) -> None:
        self._task, self._shared_data, self._split_params = task, shared_data, split_params
        self._trainers_by_name: dict[str, Runner] = {}
        self._trainer: Runner  # of the current job

    def generate_reports(self, job: Job) -> MetricReports:
        family, params = self._split_params(job.params)
        if family.name not in self._trainers_by_name:
            task = replace(self._task, family=family, feature_layout=self._task.feature_layout[family.name])
            self._trainers_by_name[family.name] = family.create_trainer(task, self._shared_data)
        self._trainer = self._trainers_by_name[family.name]
        return self._trainer.generate_reports(replace(job, params=params))

    def mark_best_report(self) -> None:
        self._trainer.mark_best_report()

    def get_best_model(self) -> Any:
        return self._trainer.get_best_model()

    def save_checkpoint(self, job: Job) -> bool:
        return self._trainer.save_checkpoint(job)
