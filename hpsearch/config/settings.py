"""Define the types, defaults and descriptions of the keys that every config has.

The attribute docstrings are the descriptions in the JSON Schema.
"""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.errors import UserError
from hpsearch.core.ranking import Direction, MetricConstraint, parse_metric_constraints
from hpsearch.core.search_space.distributions import NumericDomain, Parameter, Scale
from hpsearch.core.secrets import find_secrets_in_text
from hpsearch.samplers.base import Sampler
from hpsearch.samplers.gp.multi_objective import MAX_OBJECTIVES
from hpsearch.samplers.registry import SAMPLERS

SECONDS_PER_UNIT = {
    "ms": 0.001,
    **dict.fromkeys(("", "s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
}
DURATION_TERM_PATTERN = r"(\d+(?:\.\d+)?(?:e-\d+)?) *([a-z]*) *"
DEFAULT_ZERO_PROBABILITY = 0.2  # the value of `zero: true`


def _parse_duration(value: Any) -> float:
    """Return the seconds in `value`, which is a number of seconds or text such as `90s` or `1 min 30 s`."""
    text = str(value).lower().strip()
    terms = re.findall(DURATION_TERM_PATTERN, text) if not re.sub(DURATION_TERM_PATTERN, "", text) else []
    seconds = sum(
        float(number) * SECONDS_PER_UNIT.get(unit, SECONDS_PER_UNIT.get(unit.removesuffix("s"), math.nan))
        for number, unit in terms
    )
    if not 0 < seconds < 1e9:
        raise ValueError(f"must be a positive duration such as 90s, 10m or 2h, got '{value}'")
    return seconds


def _normalize_keyword(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _parse_zero_probability(value: Any) -> Any:
    return DEFAULT_ZERO_PROBABILITY if value is True else value


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, got {str(value).lower()}")
    return value


def ensure_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def unwrap_singleton(value: Any) -> Any:
    """Return the element of a one-element list or tuple `value`, None for an empty one, and otherwise `value`."""
    return (value[0] if value else None) if isinstance(value, list | tuple) and len(value) < 2 else value


NormalizeKeyword = BeforeValidator(_normalize_keyword)
DirectionSetting = Annotated[Direction, NormalizeKeyword]
IntegerSetting = Annotated[int, BeforeValidator(_reject_boolean)]
CountSetting = Annotated[IntegerSetting, Field(ge=1, le=10**9)]
FloatSetting = Annotated[float, BeforeValidator(_reject_boolean), Field(allow_inf_nan=False, ge=-1e100, le=1e100)]
DurationSetting = Annotated[float, BeforeValidator(_parse_duration), WithJsonSchema({"type": ["string", "number"]})]
StringSetting = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
StringListSetting = Annotated[list[StringSetting], BeforeValidator(ensure_list)]
ConditionsSetting = Annotated[
    dict[str, Annotated[list[Any], BeforeValidator(ensure_list)]], WithJsonSchema({"type": "object"})
]


class SettingsSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        """Return `data` with field names lowercased, their hyphens replaced by underscores, and null fields removed."""
        if not isinstance(data, dict):
            return data
        normalized: dict[str, Any] = {}
        for key, value in data.items():
            name = str(key).lower().replace("-", "_")
            name = name if name in cls.model_fields else key
            if name in normalized:
                raise ValueError(f"'{name}' is specified twice. Remove one")
            normalized[name] = value
        return {key: value for key, value in normalized.items() if value is not None or key not in cls.model_fields}


class RangeEntry(SettingsSection):
    """The parameter is sampled from a numeric range."""

    min: FloatSetting
    """The lowest value."""
    max: FloatSetting
    """The highest value."""
    scale: Annotated[Scale, NormalizeKeyword] = "linear"
    """The scale on which values are sampled uniformly."""
    type: Annotated[Literal["int", "float"], NormalizeKeyword] | None = None
    """Whether the values are integers or floating-point numbers."""
    step: Annotated[FloatSetting, Field(gt=0)] | None = None
    """Only multiples of this number are sampled."""
    points: Annotated[IntegerSetting, Field(ge=2, le=100_000)] | None = None
    """The number of values in a grid search, including `min` and `max`."""
    zero: Annotated[float, BeforeValidator(_parse_zero_probability), Field(ge=0, lt=1)] = 0
    """The probability that a sample is exactly 0."""
    limits: tuple[FloatSetting | None, FloatSetting | None] | None = None
    """The lower and upper limits that `refine --widen` does not exceed."""
    start: FloatSetting | None = None
    """The value to try first."""
    when: ConditionsSetting = {}
    """The parameter is active only if each listed parameter has one of the listed values."""


class ChoiceEntry(SettingsSection):
    """The parameter is sampled from a list of values."""

    values: list[Any]
    """The values to sample from."""
    start: Any = None
    """The value to try first."""
    when: ConditionsSetting = {}
    """The parameter is active only if each listed parameter has one of the listed values."""


class SearchSettings(SettingsSection):
    method: Annotated[Literal[tuple(SAMPLERS)], NormalizeKeyword] = "coarse_to_fine"  # type: ignore[valid-type]
    """The sampler that chooses the parameter values of each trial."""
    trials: CountSetting | None = None
    """The trial count of a round, across resumes. Default: up to 60, or unlimited for a grid or if `time` is set."""
    time: DurationSetting | None = None
    """The time limit of a round, such as 90s, 10m or 2h."""
    early_stopping: bool | None = None
    """Whether to pause (prune) unpromising trials. Default: true for coarse_to_fine only."""
    cost: StringSetting | None = None
    """Prefer trials with a low value of this metric, or of `seconds`. With `seconds`, runs are not reproducible."""
    window: CountSetting | None = None
    """The number of trials that may be scheduled before their results are known. It grows during the search."""
    give_up_after: CountSetting = 5
    """After this many consecutive failures, check whether any trial can still succeed, and stop if none can."""

    @property
    def sampler_class(self) -> type[Sampler]:
        return SAMPLERS[self.method]


class TlsSettings(SettingsSection):
    ca: StringSetting
    """The path of the certificate authority's certificate."""
    cert: StringSetting
    """The path of this client's certificate."""
    key: StringSetting | None = None
    """The path of this client's private key, unless the `cert` file contains it."""


class Settings(SettingsSection):
    """Hold the keys that all objectives share. Each objective has a subclass that adds its keys and overrides defaults.

    Attributes:
        OBJECTIVE_KEY: The config key that selects the objective.
        PREPARE_FUNCTION: The function that converts a `Config` to a `PreparedConfig`, as `module:function`.
        PRELOAD_FUNCTION: A function that is called once for all workers, on a single thread, as `module:function`.
        MIN_MEMORY_BYTES: The address space that each process needs.
        IS_PARALLEL_SAFE: Whether concurrent trials are known not to interfere with each other.
        ACCEPTS_OBJECTS: Whether a categorical value may be any Python object.
        SUPPORTS_CHECKPOINTS: Whether a job can resume from the directory of another job.
        PARAMETER_DOMAINS: The parameters that the objective defines, with the domain of each numeric one.
        UNSUPPORTED_KEYS: The keys of this class that do not apply to the objective.
    """

    OBJECTIVE_KEY: ClassVar[str]
    PREPARE_FUNCTION: ClassVar[str]
    PRELOAD_FUNCTION: ClassVar[str] = ""
    MIN_MEMORY_BYTES: ClassVar[int] = 0
    IS_PARALLEL_SAFE: ClassVar[bool] = False
    ACCEPTS_OBJECTS: ClassVar[bool] = False
    SUPPORTS_CHECKPOINTS: ClassVar[bool] = True
    PARAMETER_DOMAINS: ClassVar[Mapping[str, NumericDomain | None]] = {}
    UNSUPPORTED_KEYS: ClassVar[tuple[str, ...]] = ()

    name: Annotated[StringSetting, Field(pattern=r"^[^/\\\x00.][^/\\\x00]{0,120}$")] | None = None
    """The name of the run. Default: the config's file name without its extension."""
    folder: StringSetting | None = None
    """The base of relative paths and the working directory of your code. Default: the config's directory."""
    saved_in: StringSetting | None = None
    """The run directory in which hpsearch saved this config. If it is set, `folder` is relative to it."""
    seed: IntegerSetting = 0
    """The seed that determines the data split, the sampled points and the seed of each trial."""
    trial_seed: Annotated[IntegerSetting, Field(ge=0, lt=2**31)] | None = None
    """If set, every trial uses this seed."""
    repeats: Annotated[IntegerSetting, Field(ge=1, le=1000)] = 1
    """The number of seeds over which the score of each point is averaged."""
    epochs: Annotated[IntegerSetting, Field(ge=1, le=1_000_000)] | None = None
    """The maximum number of epochs of one trial."""
    stop_after: CountSetting | None = None
    """The epoch at which every trial is stopped. Learning rate schedules are still based on `epochs`."""
    metric: Annotated[StringSetting | list[StringSetting] | None, BeforeValidator(unwrap_singleton)] = None
    """The metric to optimize, or up to four for a Pareto front. Default for the trainer: val_loss or val_rmse."""
    goal: Annotated[DirectionSetting | list[DirectionSetting] | None, BeforeValidator(unwrap_singleton)] = None
    """The optimization direction of each metric. It is required unless the trainer is used."""
    require: StringListSetting = []
    """The constraints on measured metrics, such as latency_ms <= 10."""
    score: Annotated[Literal["best", "last"], NormalizeKeyword] | None = None
    """Whether a trial's score is its best reported value or its last one."""
    space: dict[str, Any] | None = None
    """The search space. Each parameter is a range, a list of choices or a fixed value."""
    derived: dict[str, StringSetting] = {}
    """The parameters that are computed from other parameters, such as min_lr: lr / 10."""
    constraints: StringListSetting = []
    """The expressions that the parameters of every point must satisfy."""
    search: SearchSettings = Field(default_factory=SearchSettings)
    """The search method and its budget."""
    strategy: Annotated[Literal["panda", "caviar"], NormalizeKeyword] | None = None
    """Whether trials run sequentially (panda) or in parallel (caviar). Default: caviar for the trainer, else panda."""
    workers: Annotated[IntegerSetting, Field(ge=1, le=1024)] | None = None
    """The number of parallel trials under caviar. Default: the number of usable CPU cores."""
    threads: Annotated[IntegerSetting, Field(ge=0)] | None = None
    """The number of BLAS and OpenMP threads for each trial of your code. 0 keeps the libraries' defaults."""
    timeout: DurationSetting | None = None
    """The time limit of one trial."""
    grace: DurationSetting = 10.0
    """The time that a stopped trial may take to save its state before it is killed."""
    keep: Annotated[IntegerSetting, Field(ge=0)] | None = None
    """The number of best trials whose output files are retained. Default: all trials."""
    gpus: StringListSetting = []
    """The GPUs to assign to trials through CUDA_VISIBLE_DEVICES."""
    trials_per_gpu: Annotated[IntegerSetting, Field(ge=1, le=64)] = 1
    """The number of trials that run on one GPU at the same time."""
    cluster: StringSetting | None = None
    """The address of a Dask scheduler: tcp://HOST:8786."""
    tls: TlsSettings | None = None
    """The credentials for a scheduler at tls://HOST:8786."""

    @classmethod
    def convert_document(cls, document: ConfigDocument) -> list[str]:
        """Convert `document` in place from another tool's format, and return a note on each unsupported feature."""
        return []

    @classmethod
    def get_supported_keys(cls) -> list[str]:
        return [key for key in cls.model_fields if key not in cls.UNSUPPORTED_KEYS]

    @property
    def metric_names(self) -> list[str]:
        return ensure_list(self.metric) if self.metric else []

    @property
    def primary_metric(self) -> str | None:
        return next(iter(self.metric_names), None)

    @property
    def directions(self) -> list[Direction]:
        return ensure_list(self.goal) if self.goal else []

    @property
    def metric_constraints(self) -> list[MetricConstraint]:
        return [constraint for text in self.require for constraint in parse_metric_constraints(text)]

    def check_metrics(self, document: ConfigDocument) -> None:
        """Raise UserError, with the line in `document`, if `metric`, `goal` or `require` is invalid."""
        if len(self.metric_names) > MAX_OBJECTIVES:
            document.raise_error(
                ("metric",),
                f"a Pareto front may have {MAX_OBJECTIVES} metrics, got {len(self.metric_names)}. "
                "Move some to 'require:' as constraints.",
            )
        if len(set(self.metric_names)) < len(self.metric_names):
            document.raise_error(("metric",), f"a metric is listed twice in {self.metric_names}. Remove one.")
        if self.goal and len(self.directions) != max(1, len(self.metric_names)):
            document.raise_error(
                ("goal",),
                "give one for each name under 'metric:', in the same order, as in [maximize, minimize]. "
                f"Expected {max(1, len(self.metric_names))}, got {len(self.directions)}.",
            )
        for index, text in enumerate(self.require):
            try:
                parse_metric_constraints(text)
            except UserError as error:
                document.raise_error(("require", index), str(error))

    def check_direction_and_space(self, document: ConfigDocument) -> None:
        """Raise UserError, with the line in `document`, if `goal` or `space` is missing.

        An objective that has no defaults for these keys calls this method.
        """
        if not self.goal:
            document.raise_error(
                (self.OBJECTIVE_KEY,), "add 'goal: minimize' or 'goal: maximize' to set the optimization direction."
            )
        if not self.space:
            document.raise_error((self.OBJECTIVE_KEY,), "add 'space:', with the parameters to tune.")

    @property
    def last_epoch(self) -> int | None:
        return self.stop_after and min(self.stop_after, self.epochs or self.stop_after)

    @property
    def default_name(self) -> str:
        return "search"

    @property
    def default_score_aggregation(self) -> Literal["best", "last"]:
        return "best"

    @property
    def may_hold_secrets(self) -> bool:
        return False

    def find_secrets(self) -> set[str]:
        """Return the secret values that these settings contain or refer to."""
        return find_secrets_in_text(self.cluster or "")

    def find_private_values(self) -> set[str]:
        """Return the setting values that may be secrets although their names are not secret-like."""
        return set()

    def resolve_defaults(self, document: ConfigDocument) -> Self:
        """Return these settings with the objective's defaults, after validating the keys against each other.

        Raises:
            UserError: The keys are inconsistent. The message names the line in `document`.
        """
        return self

    def make_paths_relative(self) -> Self:
        """Return these settings with each absolute path inside `folder` made relative to `folder`."""
        return self

    def to_babysit_settings(self) -> Self:
        """Return these settings as adjusted for the `babysit` command."""
        return self

    def validate_parameters(self, parameters: list[Parameter], document: ConfigDocument) -> list[Parameter]:
        """Return `parameters` normalized for the objective, or raise UserError with the line in `document`."""
        return parameters

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class AskTellSettings(Settings):
    """Hold the settings of an ask-and-tell run. Its trials run externally, so it has no objective or execution keys."""

    OBJECTIVE_KEY = ""
    ACCEPTS_OBJECTS = True
    UNSUPPORTED_KEYS = (
        *("trial_seed", "repeats", "epochs", "stop_after", "score", "strategy", "workers", "threads", "timeout"),
        *("grace", "keep", "gpus", "trials_per_gpu", "cluster", "tls"),
    )

    def resolve_defaults(self, document: ConfigDocument) -> Self:
        self.check_direction_and_space(document)
        for key in {"time", "window", "give_up_after"} & self.search.model_fields_set:
            document.raise_error(("search", key), "does not apply to ask and tell. Remove it.")
        return self
