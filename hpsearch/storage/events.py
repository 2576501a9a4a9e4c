"""Define the events that make up the history of a run. `serialization` converts them to the journal's records."""

from typing import Literal

from msgspec import Struct

from hpsearch.analysis.significance import Finalist
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Metrics, Params, Trial
from hpsearch.objectives.supervised import EnsembleSummary, ModelEvaluation

RoundEndReason = Literal["trials", "time", "space"]
StageReason = Literal["asked", "start", "sweep", "go_on", "slow_down", "nudge"]


class Event(Struct):
    """This is the base class of all events."""


class RoundOpened(Event):
    """Round `round` was opened, or was reopened with a new `max_trials` or `time_limit`."""

    round: int
    space: SearchSpace
    max_trials: int | None
    time_limit: float | None
    started_at: float


class TrialFinished(Event):
    """A trial finished or was paused.

    If `step` is None, it defaults to the step of the trial's previous record, or else to the trial number.
    """

    trial: Trial
    step: int | None = None
    round: int | None = None  # the round that scheduled `step`, or None if the user added the trial
    last_observed_step: int = 0


class TrialAsked(Event):
    """`ask` issued `trial`, which is pending until `tell` records its result."""

    trial: Trial
    asked_at: float


class SeedFinished(Event):
    """One seed of a trial finished under `repeats`, while its other seeds are pending."""

    trial: Trial


class RoundEnded(Event):
    """A round ended because its trial budget, time limit or search space was exhausted."""

    round: int
    reason: RoundEndReason
    ended_at: float


class TrialsReused(Event):
    """`trials` were copied from another run, with that run's `confirmation` and the finalists' `repeats`."""

    trials: list[Trial]
    repeats: list[Trial] = []
    confirmation: FinalistsConfirmed | None = None


class FailuresRequeued(Event):
    """The failed trials in `trial_numbers` were requeued for training."""

    trial_numbers: list[int]


class FailuresAccepted(Event):
    """The failures so far were attributed to the trials' parameters, not to the environment."""


class TrialRescored(Event):
    """Trial `trial_number` was retrained to recover its model, and produced a different `score`."""

    trial_number: int
    score: float
    metrics: Metrics
    curve: list[float]


class SourcesRecorded(Event):
    """The digests of newly discovered or changed source files were recorded."""

    digests: dict[str, str | None]  # None for a file that trials write, and "" for a deleted file


class ChangesAccepted(Event):
    """The user accepted the changes to `changed_files`, so all earlier trials have outdated code."""

    changed_files: list[str]


class RepeatFinished(Event):
    """`confirm` finished training a finalist on one new seed."""

    trial: Trial


class FinalistsConfirmed(Event):
    """`confirm` compared the `finalists` on `seed_count` new seeds."""

    finalists: list[Finalist]
    seed_count: int
    significance_level: float
    is_unseeded: bool
    has_constant_scores: bool
    metrics: Metrics = {}  # the mean metrics of the best finalist
    excluded_seed_count: int = 0  # the number of seeds on which some finalist has no score
    # The number, mean score and mean metrics of each finalist, if constraints or a Pareto front need them.
    mean_results: list[tuple[int, float, Metrics]] = []
    seed_values: list[int] = []


class ModelEvaluated(Event):
    """A final model was evaluated while trial `trial_number` was the best trial."""

    trial_number: int
    score: float | None
    evaluation: ModelEvaluation
    stage_number: int | None = None
    model_hash: str | None = None  # the hash of the model file
    ensemble: EnsembleSummary | None = None  # None unless the model is an ensemble


class StageFinished(Event):
    """A babysit stage finished. `trial` covers only the epochs of this stage."""

    number: int
    parent_number: int
    requested_epochs: int
    reason: StageReason
    trial: Trial
    train_curve: list[float]
    perturbed_parameter: str = ""


class StageRolledBack(Event):
    """The babysit model was rolled back to stage `stage_number`."""

    stage_number: int


class StagesRequested(Event):
    """A babysit command started, or finished if `arguments` is None.

    After a kill, this event lets the same command train only the remaining stages.
    """

    # The stage to roll back to, the parameter changes, the stage count, and the epochs per stage.
    arguments: tuple[int | None, Params, int | None, int] | None
    previous_stage_count: int = 0


AnyEvent = (
    RoundOpened
    | TrialFinished
    | TrialAsked
    | SeedFinished
    | RoundEnded
    | TrialsReused
    | FailuresRequeued
    | FailuresAccepted
    | TrialRescored
    | SourcesRecorded
    | ChangesAccepted
    | RepeatFinished
    | FinalistsConfirmed
    | ModelEvaluated
    | StageFinished
    | StageRolledBack
    | StagesRequested
)
