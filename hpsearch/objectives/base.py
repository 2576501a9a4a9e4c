"""Define the base class of all objectives, with defaults that are valid for any user code."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.core.job import FileAccess
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.task import Task
from hpsearch.core.trial import Params, Trial
from hpsearch.samplers.base import SamplerPriors


class StageRules:
    """Define how parameters may change between the babysit stages of one model.

    Attributes:
        space: The search space of the run.
        architecture_parameters: The names of the parameters that a checkpoint depends on.
        initial_params: The default parameter values for the first stage.
    """

    LEARNING_RATE_NAMES = ("learning_rate", "lr")
    REGULARIZER_NAMES = ("dropout", "weight_decay")

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self.architecture_parameters: Sequence[str] = ("layers", "hidden_units", "batch_norm")
        self.initial_params: Params = {}

    def apply_changes(self, params: Params, changes: Params, has_started: bool) -> Params:
        """Return `params` updated with `changes`. `has_started` is whether the model has completed a stage.

        Raises:
            UserError: `changes` names an unknown parameter, or a parameter that is fixed after the first stage.
        """
        for name in changes.keys() - self.space.parameters_by_name.keys():
            raise UserError(f"There is no setting '{name}'. {format_suggestion(name, self.space.parameters_by_name)}")
        return params | changes

    def limit_epoch_count(self, params: Params, requested_epochs: int, completed_epochs: int, max_epochs: int) -> int:
        """Return how many of `requested_epochs` the learning rate schedule in `params` allows.

        `completed_epochs` of the schedule's `max_epochs` have already been trained.
        """
        return requested_epochs

    def remove_finite_schedule(self, params: Params) -> Params:
        """Return `params` with any fixed-length learning rate schedule replaced by an unbounded schedule."""
        return params

    def suggest_regularization(self, params: Params) -> Params:
        """Return changes to `params` that strengthen regularization, or an empty dict if none are known."""
        return {}


@dataclass(frozen=True)
class SourceFiles:
    """Hold the user's source and settings files that are identified before any trial runs.

    Attributes:
        digests: The digest of each file, by its path relative to the project directory or by a `<description>`.
        possible_outputs: The keys of `digests` that may later be classified as trial outputs.
        untracked_patterns: The glob patterns of the files whose changes are ignored.
        settings_suffixes: The suffixes of settings files. Unlike a source file, such a file may be a trial output.
        data_references: The data files that the code refers to, and may read without an audit event.
        references_without_hook: The references to add if the audit hook is not installed.
        runs_python: Whether the command is expected to install the audit hook.
        bypasses_hook: Whether a shell script of the command starts Python without the audit hook.
    """

    digests: dict[str, str] = field(default_factory=dict)
    possible_outputs: Sequence[str] = ()
    untracked_patterns: Sequence[str] = ()
    settings_suffixes: tuple[str, ...] = ()
    data_references: Sequence[FileAccess] = ()
    references_without_hook: Sequence[FileAccess] = ()
    runs_python: bool = False
    bypasses_hook: bool = False


@dataclass
class Objective:
    """Represent the function that a search optimizes. Instances exist in the parent process.

    Attributes:
        task: The description that is sent to each worker.
        identity: All objective-specific values that affect the scores, except `source_files`.
        source_files: The user's source and settings files.
        input_digests: The hash of each data file, by its path.
        default_params: The values that the objective uses for parameters that are not in the search space.
        is_resumable: Whether a paused trial resumes from a checkpoint.
        checkpoint_pattern: The glob pattern of the checkpoint files, or None unless hpsearch manages those files.
        accepts_seed: Whether the objective receives the trial's seed.
        requires_all_parameters: Whether the settings are invalid unless the search space has every parameter.
    """

    task: Task
    identity: dict[str, Any]
    source_files: SourceFiles = field(default_factory=SourceFiles)
    input_digests: dict[str, str] = field(default_factory=dict)
    default_params: Params = field(default_factory=dict)
    is_resumable: bool = False
    checkpoint_pattern: str | None = None
    accepts_seed: bool = True
    requires_all_parameters: bool = False

    @property
    def retained_model_count(self) -> int:
        """Return the number of top-ranked trials whose models are retained."""
        return 0

    def get_sampler_priors(
        self, space: SearchSpace, find_directory: Callable[[Trial], Path] = lambda trial: Path()
    ) -> SamplerPriors:
        """Return the objective's priors over `space`. `find_directory` returns the directory of a finished trial."""
        return SamplerPriors()

    def create_stage_rules(self, space: SearchSpace) -> StageRules:
        """Return the rules for changing the parameters of `space` between babysit stages."""
        return StageRules(space)

    def estimate_refit_seconds(self, trials: Collection[Trial], worker_count: int, time_limit: float) -> float:
        """Return the time that `worker_count` workers would need to retrain the final model.

        `trials` are the finished trials of a search that may take `time_limit` seconds, including that time.
        """
        return 0.0

    def save_run_state(self, run_directory: Path) -> None:
        """Store in `run_directory` the state that a later command needs to prepare the same objective."""

    def get_shared_buffers(self) -> Iterable[Any]:
        """Return the buffers to write once to the file that every worker memory-maps."""
        return ()
