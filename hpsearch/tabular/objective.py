"""The objective that trains a model family on a table, and builds the final model from the trials' models."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path

import numpy as np

from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial
from hpsearch.objectives.base import StageRules
from hpsearch.objectives.supervised import EnsembleMember, EnsembleSummary, FinalModel, SupervisedObjective
from hpsearch.samplers.base import SamplerPriors
from hpsearch.storage.records.table import TABLE_STATE_FILE, TableOriginRecord
from hpsearch.tabular import model_file
from hpsearch.tabular.calibration import calibrate_mean, is_mean_biased
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.data.table_state import save_table_state
from hpsearch.tabular.ensemble import EnsembleOptions
from hpsearch.tabular.ensemble_builder import EnsembleBuilder, Member, Selection, load_verified_model
from hpsearch.tabular.evaluation import TabularFinalModel
from hpsearch.tabular.families.base import COST_PER_MICROSECOND, DatasetStatistics, Predictor
from hpsearch.tabular.families.combined import FAMILY_PARAMETER
from hpsearch.tabular.member_priorities import MemberPrioritizer
from hpsearch.tabular.model import Model, to_outputs, to_predictions
from hpsearch.tabular.refit import RefitBudget
from hpsearch.tabular.task import FoldValidator, TabularTask, TrialModel


@dataclass(kw_only=True)
class TabularObjective(SupervisedObjective):
    """The objective of a table search, in the parent process. Model-specific logic is delegated to `task.family`."""

    task: TabularTask
    dataset: Dataset
    dataset_statistics: DatasetStatistics
    epoch_count: int
    origin: TableOriginRecord
    ensemble_options: EnsembleOptions

    @property
    def retained_model_count(self) -> int:
        return self.ensemble_options.retained_model_count if self.uses_ensemble else 1

    def save_run_state(self, run_directory: Path) -> None:
        """Write `TABLE_STATE_FILE` to `run_directory` if missing. Later commands restore the dataset from that file."""
        if not (path := run_directory / TABLE_STATE_FILE).exists():
            save_table_state(replace(self.dataset.state, notes=self.dataset.summary["notes"]), self.origin, path)

    def get_sampler_priors(
        self, space: SearchSpace, find_directory: Callable[[Trial], Path] = lambda trial: Path()
    ) -> SamplerPriors:
        task = self.task
        priors = task.family.get_sampler_priors(space, self.dataset_statistics, self.epoch_count, task.ranking)
        if self.uses_ensemble and FAMILY_PARAMETER in space.parameters_by_name:
            max_cost, options = self.dataset_statistics.max_inference_cost, self.ensemble_options
            prioritizer = MemberPrioritizer(task, find_directory, self._estimate_trial_seconds, max_cost, options)
            priors = replace(priors, prioritize_members=prioritizer.prioritize_members)
        is_ranked_by_lowest_loss = task.metric == task.loss_metric and task.ranking.score_aggregation == "best"
        return priors if is_ranked_by_lowest_loss else replace(priors, overfitting_rule=None)

    def _estimate_trial_seconds(self, trial: Trial, epoch_count: int | None = None) -> float:
        """Return the training time of the first `epoch_count` epochs of `trial`, or of all that it trained."""
        family, completed_epochs = self.task.family, epoch_count or trial.epoch_count
        return family.estimate_training_seconds(
            trial.params, self.dataset_statistics, completed_epochs, self.epoch_count
        )

    def create_stage_rules(self, space: SearchSpace) -> StageRules:
        return self.task.family.create_stage_rules(space)

    def get_shared_buffers(self) -> Iterator[np.ndarray]:
        yield from self.dataset.iter_encoded_blocks()
        self.dataset.generated_columns = None
        if not self.uses_refit:  # later steps read only the shared encoded matrix
            self.dataset.tables.clear()

    def save_model(self, model: TrialModel, path: Path) -> None:
        folds = self._usable_folds
        weights = [(fold in folds) / len(folds) for fold in range(len(model.predictors))]
        model_file.write_model_file(self._build_model(model.predictors, weights, model.threshold), path)

    def allows_ensemble(self, ensemble: EnsembleSummary) -> bool:
        return (
            ensemble.get("inference_microseconds", 0)
            <= self.dataset_statistics.max_inference_cost / COST_PER_MICROSECOND
        )

    def reproduces_score(self, path: Path, trial: Trial, shared_data: int) -> bool:
        validator = FoldValidator(self.task, self.task.load_features(shared_data))
        return load_verified_model(trial, path, validator) is not None

    @cached_property
    def _refit_budget(self) -> RefitBudget:
        return RefitBudget.from_task(self.task)

    def estimate_refit_seconds(self, trials: Collection[Trial], worker_count: int, time_limit: float) -> float:
        budget = self._refit_budget
        predictor_count = budget.TYPICAL_PREDICTOR_COUNT if self.uses_ensemble else 1
        if not (top_trials := self.uses_refit and self.task.ranking.select_top_trials(trials, predictor_count)):
            return 0.0
        durations = budget.predictor_work * np.array([trial.duration_seconds for trial in top_trials])
        search_seconds = worker_count * time_limit / (1 + budget.MAX_WORK_FRACTION)
        total_seconds = min(predictor_count * durations.mean(), budget.get_limit(search_seconds, durations[0]))
        return float(max(total_seconds / worker_count, durations[0]))

    def build_final_model(
        self, models: list[tuple[Trial, Path]], restore_model: Callable[[Trial], None], shared_data: int
    ) -> FinalModel:
        validator = FoldValidator(self.task, self.task.load_features(shared_data))
        builder = EnsembleBuilder(
            directories=[(trial, path.parent) for trial, path in models],
            restore_model=restore_model,
            validator=validator,
            max_inference_cost=self.dataset_statistics.max_inference_cost,
            refit_costs=self._compute_refit_costs([trial for trial, _ in models]) if self.uses_refit else {},
            max_member_count=self.ensemble_options.max_refit_seed_count if self.uses_refit else len(self._usable_folds),
            options=self.ensemble_options,
        )
        best = builder.load_model(*builder.directories[0])
        assert best, "the engine has verified the best trial's model"
        if self.uses_ensemble:
            selection = builder.select_ensemble()
            members, predictions = selection.members, selection.predictions
            ensemble = _summarize_selection(selection, validator)
            model = self._combine_fold_predictors(members, ensemble["metrics"].get("threshold", self.task.threshold))
        else:
            members, predictions = [Member(models[0][0], best.model, 1.0, 1)], to_predictions(best.predictions.outputs)
            model, ensemble = best.model, None
        calibrates_mean = is_mean_biased(predictions, validator)
        return TabularFinalModel(
            model=calibrate_mean(model, self.task, validator.features) if calibrates_mean else model,
            best_trial_model=best.model,
            ensemble=ensemble,
            refit_members=[(member.trial, weight) for member, weight in _expand_members(members) if self.uses_refit],
            calibrates_mean=calibrates_mean,
            validation_predictions=predictions,
            dataset=self.dataset,
            task=self.task,
            validator=validator,
        )

    def _compute_refit_costs(self, trials: list[Trial]) -> dict[int, float]:
        """Return the cost of refitting one predictor of each of `trials`, best first, as a fraction of the limit."""
        budget, ranking = self._refit_budget, self.task.ranking
        seconds = {
            trial.number: budget.predictor_work * self._estimate_trial_seconds(trial, ranking.find_scored_epoch(trial))
            for trial in trials
        }
        limit = budget.get_limit(sum(map(self._estimate_trial_seconds, trials)), seconds[trials[0].number])
        return {number: trial_seconds / limit for number, trial_seconds in seconds.items()}

    @property
    def _usable_folds(self) -> range:
        """The folds whose predictors may predict new rows. Under a temporal split, all but the last are outdated."""
        return range(self.task.fold_count - 1 if self.task.is_time_ordered else 0, self.task.fold_count)

    def _combine_fold_predictors(self, members: list[Member], threshold: float | None) -> Model:
        """Return the model of `members`, whose predictors are taken from successive folds."""
        entries = _expand_members(members)
        predictors = [member.model.predictors[fold] for (member, _), fold in zip(entries, cycle(self._usable_folds))]
        return self._build_model(predictors, [weight for _, weight in entries], threshold)

    def _build_model(self, predictors: list[Predictor], weights: list[float], threshold: float | None) -> Model:
        dataset = self.dataset
        return Model(
            predictors=predictors,
            encoder=dataset.encoder,
            class_names=dataset.class_names,
            column_names=dataset.column_names,
            ensemble_weights=weights,
            label_type=dataset.label_type,
            positive_index=dataset.positive_index,
            threshold=threshold,
        )


def _expand_members(members: list[Member]) -> list[tuple[Member, float]]:
    """Return each of `members` once for each of its predictors, with that predictor's weight."""
    return [
        (member, member.weight / member.predictor_count) for member in members for _ in range(member.predictor_count)
    ]


def _summarize_selection(selection: Selection, validator: FoldValidator) -> EnsembleSummary:
    shares: dict[str, float] = defaultdict(float)
    for member in selection.members:
        shares[member.trial.params.get(FAMILY_PARAMETER, validator.task.family.name)] += member.weight
    return EnsembleSummary(
        members=[EnsembleMember(trial=member.trial.number, share=member.weight) for member in selection.members],
        networks=sum(member.predictor_count for member in selection.members),
        metrics=validator.compute_metrics(to_outputs(selection.predictions)),
        family_shares=dict(shares),
        inference_microseconds=selection.inference_cost / COST_PER_MICROSECOND,
        limit_penalty=selection.limit_penalty,
    )
