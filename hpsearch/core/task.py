"""Define the worker-side interface of an objective.

A `Task` is sent to each worker once, and the worker constructs a `Runner` from it. A checkpoint marker file records
that a paused trial's directory holds a complete checkpoint. The marker is written after the checkpoint files and
removed before them.
"""

import signal
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hpsearch.core.job import FileAccess, Job
from hpsearch.core.ranking import Ranking
from hpsearch.core.trial import Metrics

CHECKPOINT_MARKER_FILE = ".paused-at"
SIGNAL_EXPLANATIONS = {"SIGKILL": ", as happens when memory runs out", "SIGSEGV": " (segmentation fault)"}

# Each metric report is a score and all metrics that were reported with it.
MetricReports = Generator[tuple[float, Metrics]]


def write_checkpoint_marker(directory: Path, epoch: int) -> None:
    """Record that `directory` holds a complete checkpoint of `epoch`."""
    (directory / CHECKPOINT_MARKER_FILE).write_text(str(epoch))


def has_checkpoint(directory: Path, epoch: int) -> bool:
    """Return whether `directory` holds a complete checkpoint of `epoch`."""
    marker_path = directory / CHECKPOINT_MARKER_FILE
    return marker_path.is_file() and marker_path.read_bytes() == b"%d" % epoch


def remove_checkpoint_marker(directory: Path) -> None:
    (directory / CHECKPOINT_MARKER_FILE).unlink(missing_ok=True)


class Runner(ABC):
    """Run jobs in a worker. Only `generate_reports` must be overridden.

    Attributes:
        has_more_reports: False once the most recently yielded report is known to be the job's last.
    """

    has_more_reports = True

    @abstractmethod
    def generate_reports(self, job: Job) -> MetricReports:
        """Train `job`, and yield each metric report as `(score, metrics)`. Closing the generator stops the job.

        Raises:
            TrialError: The job failed, and the message explains the cause without a traceback.
        """

    def counts_epochs(self, job: Job) -> bool:
        """Return whether the reports of `job` correspond to epochs."""
        return True

    def count_completed_epochs(self, report_count: int) -> int:
        """Return the number of epochs that the job has completed after `report_count` reports."""
        return report_count

    def should_discard_earlier_reports(self) -> bool:
        """Return whether the reports before the most recent one came from a superseded metric series."""
        return False

    def get_scored_line(self, index: int) -> str | None:
        """Return the output line from which the report at `index` was parsed, or None if there is no ambiguity."""
        return None

    def mark_best_report(self) -> None:
        """Record that the most recent report is the one that currently determines the trial's score."""
        return

    def get_late_metrics(self, index: int) -> Metrics:
        """Return the metrics that belong to the report at `index` but were received separately."""
        return {}

    def save_checkpoint(self, job: Job) -> bool:
        """Save the checkpoint of a paused `job`, and return whether the trial can resume from the job's last epoch.

        This is called after the generator of `generate_reports` has been closed.
        """
        return True

    def get_best_model(self) -> Any:
        """Return the model as of the last call of `mark_best_report`, or None if the objective returns no models."""
        return None

    def get_file_accesses(self) -> set[FileAccess]:
        """Return the file accesses that were recorded during the job."""
        return set()


@dataclass(frozen=True, kw_only=True)
class Task:
    """Hold the picklable description of an objective that a worker needs to run its jobs.

    Attributes:
        RUNNER_CLASS: The `Runner` subclass as `module:Class`, so that only workers import it. Its constructor takes the
            task and the shared data.
        REQUIRED_PACKAGES: The packages whose versions affect the scores.
        WRITES_LOG: Whether a trial has a log file even if it succeeds.
        metric: The name of the primary metric.
        ranking: The ranking that selects a trial's best metric report.
        timeout: The time limit of one trial in seconds, or None.
        grace_period: The seconds that a stopped trial may take to save its state.
        thread_count: The number of BLAS and OpenMP threads. 0 keeps the libraries' defaults.
        project_directory: The directory of the user's code.
        secrets: The values to mask in all output.
        private_values: The values to mask in logs and error messages.
        source_digests: The digest of each source file, by its path relative to `project_directory`.
    """

    RUNNER_CLASS: ClassVar[str]
    REQUIRED_PACKAGES: ClassVar[tuple[str, ...]] = ()
    WRITES_LOG: ClassVar[bool] = True

    metric: str | None
    ranking: Ranking
    timeout: float | None = None
    grace_period: float = 10.0
    thread_count: int = 0
    project_directory: str = ""
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    private_values: frozenset[str] = field(default=frozenset(), repr=False)
    source_digests: dict[str, str] = field(default_factory=dict)

    def get_process_fields(self) -> dict[str, Any]:
        """Return the fields that configure a worker process and not its objective, by name."""
        return {"thread_count": self.thread_count, "secrets": self.secrets, "private_values": self.private_values}


class TrialError(Exception):
    """A trial failed. The error is reported by its message, without a traceback."""


class AmbiguousMetricError(TrialError):
    """The config does not identify the metric uniquely. Every trial would fail, so the search stops immediately."""


class ProcessExitError(TrialError):
    """A trial's process exited with a nonzero code or was terminated by a signal."""

    def __init__(self, process_description: str, exit_code: int) -> None:
        """Build the message from `process_description` and `exit_code`. An `exit_code` of -N denotes signal N."""
        self.was_signalled = exit_code < 0
        if self.was_signalled:
            signal_name = next(
                (member.name for member in signal.Signals if member == -exit_code), f"signal {-exit_code}"
            )
            cause = f"was killed by {signal_name}{SIGNAL_EXPLANATIONS.get(signal_name, '')}"
        else:
            cause = f"exited with code {exit_code}"
        super().__init__(f"{process_description} {cause}.")
