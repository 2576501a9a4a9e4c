"""Define an objective that trains models on labeled data, and the stored summaries of its data and its final model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from hpsearch.core.task import Task
from hpsearch.core.trial import Metrics, Trial
from hpsearch.objectives.base import Objective

# "behind" means that the model is better than chance but worse than the baseline on the primary metric.
BaselineComparison = Literal["ahead", "behind", "guessing"]


class TargetLeak(TypedDict):
    column: str
    explained: float  # the fraction of the target's variation that the column explains
    by_being_missing: bool


class DataSummary(TypedDict):
    """Hold the summary of a table for the manifest and the JSON report. The keys are part of both formats."""

    rows: int
    classes: int  # 0 for regression
    target: str
    numeric: list[str]
    categorical: list[str]
    dates: list[str]
    ignored: dict[str, str]
    split: dict[str, int]
    class_counts: NotRequired[dict[str, dict[str, int]]]
    target_range: NotRequired[list[float]]  # the minimum, median and maximum of a regression target
    notes: list[str]
    positive: NotRequired[str]  # the positive class in binary classification
    grouped_by: NotRequired[str]  # an identifier column with repeated values, by which the split is grouped
    leaks: NotRequired[list[TargetLeak]]
    text: NotRequired[list[str]]
    ordered_by: NotRequired[str]  # the timestamp of a temporal split
    task_reason: NotRequired[str]  # the evidence for the task, if a numeric target allows both
    split_reason: NotRequired[str]  # the evidence for an inferred temporal or grouped split
    secondary_test: NotRequired[str]  # describes the test rows that are scored separately


@dataclass(kw_only=True)
class ModelEvaluation:
    """Hold the evaluation of a final model on the test rows.

    If there are no test rows, `baseline_metrics` and `baseline_comparison` refer to the validation rows.

    Attributes:
        metrics: The test metrics.
        confidence_intervals: The bounds of the 95% confidence interval of each metric.
        baseline_metrics: The metrics of the baseline predictor.
        baseline_comparison: How the model compares with the baseline.
        best_trial_metrics: The test metrics of the best trial alone, if the final model is an ensemble.
        class_labels: The labels of the rows and columns of `confusion_matrix`.
        confusion_matrix: The row counts by true and predicted class, of shape (class_count, class_count).
        prediction_samples: A sample of (true, predicted) pairs, for regression.
        threshold: The decision threshold, for binary classification.
        feature_importances: The importance of each column, as an increase of `importance_metric`.
        importance_metric: The name of the metric that `feature_importances` is measured in.
        secondary_metrics: The metrics on the rows that `DataSummary.secondary_test` describes.
        refit_row_count: The number of rows that the saved model was retrained on, or 0. These are all rows
            except those of a separate test table.
        steadier_estimate: The more reliable score, if the validation and test scores differ widely.
    """

    metrics: Metrics = field(default_factory=dict)
    confidence_intervals: dict[str, list[float]] = field(default_factory=dict)
    baseline_metrics: Metrics = field(default_factory=dict)
    baseline_comparison: BaselineComparison | None = None
    best_trial_metrics: Metrics = field(default_factory=dict)
    class_labels: list[str] = field(default_factory=list)
    confusion_matrix: list[list[int]] = field(default_factory=list)
    prediction_samples: list[tuple[float, float]] = field(default_factory=list)
    threshold: float | None = None
    feature_importances: dict[str, float] = field(default_factory=dict)
    importance_metric: str = ""
    secondary_metrics: Metrics = field(default_factory=dict)
    refit_row_count: int = 0
    steadier_estimate: Literal["validation", "test"] | None = None


class EnsembleMember(TypedDict):
    trial: int
    share: float


class EnsembleSummary(TypedDict):
    members: list[EnsembleMember]
    networks: int  # the number of predictors, of any family
    metrics: Metrics  # measured on the validation rows that the ensemble was selected on
    family_shares: NotRequired[dict[str, float]]  # the weight of each model family
    inference_microseconds: NotRequired[float]  # the estimated time to predict one row on one core
    limit_penalty: NotRequired[float]  # the fraction by which `trainer.inference_limit` raises the error


@dataclass(kw_only=True)
class Refit(ABC):
    """Represent the retraining of a final model on more rows, with one job for each of `trials`, which may repeat."""

    trials: list[Trial]

    @abstractmethod
    def get_shared_buffers(self) -> Iterable[Any]:
        """Return the buffers to append to the file that every worker memory-maps."""

    @abstractmethod
    def create_task(self, shared_data_offset: int) -> Task:
        """Return the task of the jobs, whose buffers start at `shared_data_offset` in the shared file."""

    @abstractmethod
    def accept_models(self, models: list[Any], shared_data: int, shared_data_offset: int) -> None:
        """Update the final model with `models`, one for each of `trials`. `shared_data` is the shared file."""


class FinalModel(ABC):
    """Represent the final model of a run: an ensemble, or the best trial's model if `ensemble` is None."""

    ensemble: EnsembleSummary | None

    @abstractmethod
    def iter_refits(self) -> Iterator[Refit]:
        """Yield the refits to run, in order, before the model is saved and evaluated."""

    @abstractmethod
    def save_model(self, path: Path) -> None:
        """Write the model file to `path`."""

    @abstractmethod
    def evaluate_model(self, output_directory: Path, search_seconds: float) -> ModelEvaluation:
        """Evaluate the model, and save its predictions in `output_directory`.

        `search_seconds` is the duration of the search, which bounds the time to spend on the evaluation.
        """

    @abstractmethod
    def evaluate_best_trial(self) -> Metrics:
        """Return the test metrics of the best trial's model, or an empty dict if there are no test rows."""


@dataclass(kw_only=True)
class SupervisedObjective(Objective, ABC):
    """Represent an objective whose jobs return models, from which the run's final model is built."""

    data_summary: DataSummary
    uses_ensemble: bool = False
    uses_refit: bool = False  # whether the final model is retrained on all rows

    def allows_ensemble(self, ensemble: EnsembleSummary) -> bool:
        """Return whether the current settings allow `ensemble`, which an earlier command built."""
        return True

    @abstractmethod
    def save_model(self, model: Any, path: Path) -> None:
        """Write `model`, which a job has returned, to `path`."""

    @abstractmethod
    def reproduces_score(self, path: Path, trial: Trial, shared_data: int) -> bool:
        """Return whether the model at `path` reproduces the score of `trial`.

        `shared_data` is the file descriptor of the buffers from `get_shared_buffers`.
        """

    @abstractmethod
    def build_final_model(
        self, models: list[tuple[Trial, Path]], restore_model: Callable[[Trial], None], shared_data: int
    ) -> FinalModel:
        """Build the final model from `models`, which pairs each candidate with its model's path, best trial first.

        `restore_model` retrains a trial whose model file was not retained. `shared_data` is the file descriptor of the
        buffers from `get_shared_buffers`.
        """


def get_data_summary(objective: Objective) -> DataSummary | None:
    """Return the data summary of `objective`, or None if it is not a supervised objective."""
    return objective.data_summary if isinstance(objective, SupervisedObjective) else None
