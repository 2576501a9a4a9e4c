"""Define a job, which is one uninterrupted part of a trial, and the result that a worker returns for it."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from hpsearch.core.trial import Metrics, Params, Trial


class OverfittingRule(NamedTuple):
    """Detect a loss that exceeded the best loss by `relative_margin` in each of the last `window_epochs` epochs."""

    window_epochs: int
    relative_margin: float

    def detects_overfitting(self, losses: list[float], best_loss: float) -> bool:
        return min(losses[-self.window_epochs :]) > best_loss + self.relative_margin * abs(best_loss)


class PruningRule(Protocol):
    """Define a criterion for pruning a trial. The pruner creates one rule per job, and the worker evaluates it."""

    def should_prune(self, losses: list[float], epoch_losses: list[float], metrics: Metrics, /) -> bool:
        """Return whether to stop the trial after its latest epoch.

        Args:
            losses: For each epoch so far, the loss that the trial would be ranked by if it stopped at that epoch.
            epoch_losses: For each epoch so far, the loss that was reported for that epoch.
            metrics: The trial's current metrics.
        """


@dataclass(frozen=True)
class Job:
    """Represent a range of epochs of one trial. By default the range covers all epochs.

    Attributes:
        number: The trial number.
        round: The round of the trial, or None for a trial that was reused from another run.
        params: The parameter values.
        seed: The seed for training.
        max_epochs: The epoch count of the whole trial, on which learning rate schedules are based.
        first_epoch: The number of epochs that were completed before this job.
        last_epoch: The epoch after which the job stops, or None for `max_epochs`.
        checkpoint_directory: The directory of the job that ended at `first_epoch`.
        saves_checkpoint: Whether the job saves a checkpoint at `last_epoch`.
        is_resumable: Whether the job saves a checkpoint if `pruning_rule` stops it.
        paused_trial: The trial's result when it was paused. Without a checkpoint, the job restarts from epoch 0.
        pruning_rule: The criterion for stopping the job early.
        directory: The directory for the job's output files.
        max_model_loss: The worker returns the model only if the trial's loss is at most this value.
    """

    number: int
    round: int | None
    params: Params
    seed: int
    max_epochs: int | None
    first_epoch: int = 0
    last_epoch: int | None = None
    checkpoint_directory: str | None = None
    saves_checkpoint: bool = False
    is_resumable: bool = False
    paused_trial: Trial | None = None
    pruning_rule: PruningRule | None = None
    directory: str = ""
    max_model_loss: float = -math.inf

    def create_trial(self) -> Trial:
        """Return a new `Trial` with this job's `number`, `round`, `params` and `seed`, and no result."""
        return Trial(self.number, self.round, self.params, self.seed)

    @property
    def epoch_count(self) -> int | None:
        """Return the number of epochs that the job trains, or None if there is no limit."""
        end_epoch = self.max_epochs if self.last_epoch is None else self.last_epoch
        return end_epoch and end_epoch - self.first_epoch

    @property
    def resumed_trial(self) -> Trial | None:
        """Return the paused trial whose learning curve this job extends, or None if the job starts at epoch 0."""
        return self.paused_trial if self.first_epoch else None

    @property
    def requires_forced_stop(self) -> bool:
        """Return whether the worker must stop the objective at `last_epoch`, which it would otherwise train past."""
        return self.last_epoch not in (None, self.max_epochs) and not self.saves_checkpoint


class FileAccess(NamedTuple):
    """Represent an access to a file, or to the files that match a glob pattern.

    `kind` is "new" for a read of a file that was modified after the trial started, "named" for a file that an argument
    or the code refers to, and "connected" for an SQLite database. Two kinds have an empty `name`: "no_hook" if no
    process of a command installed the audit hook, and "hook_bypassed" if a Python process was started without the hook.
    """

    name: str  # relative to the project directory
    kind: Literal["loaded", "new", "written", "named", "connected", "no_hook", "hook_bypassed"]
    change_stamp: int | None = None  # This, `modified_at` and `checksum` are sampled when the file is read.
    modified_at: int = 0
    checksum: int | None = None  # the CRC-32, or None if the file exceeds the audit hook's checksum limits
    is_pattern: bool = False


@dataclass
class JobResult:
    """Hold the result that a worker returns for a job.

    Attributes:
        trial: The trial, with its state and score.
        epoch_metrics: All metrics of each epoch.
        model: The model as of the best epoch, if the objective returns models.
        file_accesses: The accesses to source, settings and data files.
        user_message: A message that must be shown to the user.
        is_fatal: Whether every other trial would fail with the same error.
        has_started: Whether the job was started before the search stopped.
        was_signalled: Whether a signal terminated the job's process.
        has_orphan_processes: Whether the job left child processes running.
        directory: The output directory of the job.
    """

    trial: Trial
    epoch_metrics: list[Metrics] = field(default_factory=list)
    model: Any = None
    file_accesses: set[FileAccess] = field(default_factory=set)
    user_message: str | None = None
    is_fatal: bool = False
    has_started: bool = True
    was_signalled: bool = False
    has_orphan_processes: bool = False
    directory: str = ""
