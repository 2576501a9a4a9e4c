"""Define the lines of journal.jsonl. Each struct's tag is the line's `event`."""

from typing import Any, Literal, NotRequired, TypedDict

from msgspec import UNSET, Struct, UnsetType

REUSED_ROUND = 0  # the `round` of a trial that was reused from another run
UNPLANNED_ROUND = -1  # the `round` of a step that the `add` command recorded

StoredStatus = Literal["complete", "stopped", "failed", "timeout"]
type StoredMetrics = dict[str, float]


class TrialRecord(Struct):
    number: int
    round: int
    params: dict[str, Any]
    seed: int
    status: StoredStatus = "complete"
    score: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    finished_at: float = 0.0
    metrics: StoredMetrics = {}
    curve: list[float] = []
    error: str | None = None
    diverged: bool = False
    cut: bool = False
    scored_line: str | None = None
    older_code: bool = False
    resumed_at: list[int] = []
    by_seed: list[tuple[float, StoredMetrics]] = []
    added: bool = False
    measures_improved: bool = False
    confirmed: tuple[float, StoredMetrics] | None = None
    at_epoch_limit: bool = False


class ParameterRecord(Struct, omit_defaults=True):
    """Represent a categorical parameter if `values` is set, and otherwise a numeric parameter."""

    name: str
    values: list[Any] | UnsetType = UNSET
    low: int | float = 0
    high: int | float = 0
    scale: Literal["linear", "log", "one_minus_log", "power_of_two"] = "linear"
    integer: bool = False
    step: int | float | None = None
    points: int | None = None
    zero: int | float = 0.0
    floor: int | float | None = None
    ceiling: int | float | None = None
    start: Any = None
    when: dict[str, list[Any]] = {}


class SpaceRecord(Struct):
    parameters: list[ParameterRecord]
    constraints: list[str]
    derived: dict[str, str] = {}


class FinalistRecord(TypedDict):
    trial: int
    mean: float | None
    interval: list[float] | None
    scores: list[float | None]
    verdict: Literal["better", "tie", "beaten", "failed", "infeasible", "on the front"]


class MemberRecord(TypedDict):
    trial: int
    share: float


class EnsembleRecord(TypedDict):
    members: list[MemberRecord]
    networks: int
    metrics: StoredMetrics
    family_shares: NotRequired[dict[str, float]]
    inference_microseconds: NotRequired[float]
    limit_penalty: NotRequired[float]


class AssessmentRecord(Struct):
    metrics: StoredMetrics = {}
    intervals: dict[str, list[float]] = {}
    baseline: StoredMetrics = {}
    standing: Literal["ahead", "behind", "guessing"] | None = None
    winner_alone: StoredMetrics = {}
    classes: list[str] = []
    confusion: list[list[int]] = []
    points: list[tuple[float, float]] = []
    threshold: float | None = None
    columns: dict[str, float] = {}
    columns_by: str = ""
    secondary_metrics: StoredMetrics = {}
    refit_row_count: int = 0
    steadier_estimate: Literal["validation", "test"] | None = None


class JournalRecord(Struct, tag_field="event"):
    pass


class RoundOpenedRecord(JournalRecord, tag="round"):
    round: int
    space: SpaceRecord
    trials: int | None
    time: float | None
    began: float


class RoundEndedRecord(JournalRecord, tag="ended"):
    round: int
    why: Literal["trials", "time", "space"]
    at: float


class TrialFinishedRecord(JournalRecord, tag="trial"):
    trial: TrialRecord
    step: int | None = None
    round: int | None = None
    informed_by: int = 0


class AskedRecord(JournalRecord, tag="asked"):
    trial: TrialRecord
    at: float


class SeedFinishedRecord(JournalRecord, tag="seed"):
    trial: TrialRecord


class FailuresRequeuedRecord(JournalRecord, tag="failures_set_aside"):
    trials: list[int]


class FailuresAcceptedRecord(JournalRecord, tag="failures_accepted"):
    pass


class RescoredRecord(JournalRecord, tag="rescored"):
    trial: int
    score: float
    metrics: StoredMetrics
    curve: list[float]


class SourcesRecord(JournalRecord, tag="code"):
    digests: dict[str, str | None]


class ChangesAcceptedRecord(JournalRecord, tag="changes_accepted"):
    changed: list[str]


class RepeatRecord(JournalRecord, tag="repeat"):
    trial: TrialRecord


class ConfirmedRecord(JournalRecord, tag="confirmed"):
    finalists: list[FinalistRecord]
    seeds: int
    level: float
    given_no_seed: bool
    unmoved: bool
    metrics: StoredMetrics = {}
    seeds_left_out: int = 0
    means: list[tuple[int, float, StoredMetrics]] = []
    seed_values: list[int] = []


class ReusedRecord(JournalRecord, tag="reused"):
    trials: list[TrialRecord]
    repeats: list[TrialRecord] = []
    confirmation: ConfirmedRecord | None = None


class TestedRecord(JournalRecord, tag="test"):
    trial: int
    score: float | None
    assessment: AssessmentRecord
    stage: int | None = None
    model: str | None = None
    ensemble: EnsembleRecord | None = None


class StageRecord(JournalRecord, tag="stage"):
    stage: int
    parent: int
    asked: int
    why: Literal["asked", "start", "sweep", "go_on", "slow_down", "nudge"]
    trial: TrialRecord
    train_curve: list[float]
    nudged: str = ""


class RolledBackRecord(JournalRecord, tag="went_back"):
    stage: int


class RequestRecord(JournalRecord, tag="request"):
    steps: tuple[int | None, dict[str, Any], int | None, int] | None
    after: int = 0


AnyRecord = (
    RoundOpenedRecord
    | RoundEndedRecord
    | TrialFinishedRecord
    | AskedRecord
    | SeedFinishedRecord
    | FailuresRequeuedRecord
    | FailuresAcceptedRecord
    | RescoredRecord
    | SourcesRecord
    | ChangesAcceptedRecord
    | RepeatRecord
    | ConfirmedRecord
    | ReusedRecord
    | TestedRecord
    | StageRecord
    | RolledBackRecord
    | RequestRecord
)
