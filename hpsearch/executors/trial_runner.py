"""Run one job in the current process: consume its metric reports, maintain its score, and apply its pruning rule.

Pruning, divergence and stop requests are handled in this module, so they are identical for every objective.
"""

import math
import sys
import time
import traceback
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import accumulate
from pathlib import Path

from hpsearch.core.errors import format_suggestion
from hpsearch.core.job import Job, JobResult
from hpsearch.core.ranking import Ranking
from hpsearch.core.task import AmbiguousMetricError, ProcessExitError, Runner, Task, TrialError, write_checkpoint_marker
from hpsearch.core.trial import Metrics, Trial, TrialState, filter_storable_metrics

# A learning curve whose metric reports are not epochs is downsampled to at most this many points.
MAX_CURVE_POINTS = 1000
MAX_ERROR_LENGTH = 500
PACKAGE_DIRECTORY = str(Path(__file__).parent.parent)


class TrialInterrupt(BaseException):
    """Stops a trial immediately. It derives from BaseException so that `except Exception` does not catch it."""


class SupervisorChannel:
    """Connects a running trial to its supervisor. This base class discards progress and never stops the trial."""

    def report_progress(self, report_count: int, trial: Trial) -> None:
        """Notify the supervisor of the state of `trial` after `report_count` metric reports."""

    def is_stop_requested(self) -> bool:
        """Return whether the supervisor has requested a stop at the end of the current epoch."""
        return False

    def allow_interrupts(self) -> AbstractContextManager[None]:
        """Return a context manager within which the supervisor can raise TrialInterrupt."""
        return nullcontext()


def run_trial(runner: Runner, task: Task, job: Job, channel: SupervisorChannel | None = None) -> JobResult:
    """Run `job` in this process and return its result. An exception in the user's code fails the trial.

    Args:
        runner: The runner that trains and yields the metric reports.
        task: The task that `job` belongs to, which provides the ranking.
        job: The parameters, epochs and pruning rule to run with.
        channel: The channel to the supervisor, or None to run unsupervised.
    """
    result, started_at = JobResult(job.create_trial()), time.perf_counter()
    trial, channel = result.trial, channel or SupervisorChannel()
    _reset_trial(trial, job)
    try:
        with channel.allow_interrupts():
            _ReportProcessor(runner, task, job, result, channel).process_reports()
    except TrialInterrupt:
        trial.mark_truncated()
    except BaseException as error:  # SystemExit is included, since it must end the trial and not the worker
        trial.mark_failed(_report_exception(error))
        result.is_fatal = isinstance(error, AmbiguousMetricError)
        result.was_signalled = isinstance(error, ProcessExitError) and error.was_signalled
    trial.metrics = filter_storable_metrics(trial.metrics, task.ranking.required_metrics)
    if not runner.counts_epochs(job):
        trial.curve = trial.curve[:: -(1 + len(trial.curve) // MAX_CURVE_POINTS)][::-1]  # includes the last point
    trial.duration_seconds = round(time.perf_counter() - started_at, 6)
    if trial.score is not None and task.ranking.compute_loss(trial) <= job.max_model_loss:
        result.model = runner.get_best_model()
    result.file_accesses = runner.get_file_accesses()
    return result


def _reset_trial(trial: Trial, job: Job) -> None:
    """Set the results in `trial` to those of the trial that `job` resumes, or clear them if it resumes none."""
    initial_trial = job.resumed_trial or job.create_trial()
    trial.score = initial_trial.score
    trial.epoch_count = initial_trial.epoch_count
    trial.curve = [*initial_trial.curve]
    trial.metrics = initial_trial.metrics
    trial.scored_line = initial_trial.scored_line
    trial.has_improved_secondary_metrics = initial_trial.has_improved_secondary_metrics


class _ReportProcessor:
    """Consumes the metric reports that `runner` yields for `job`, and records them in `result`."""

    def __init__(self, runner: Runner, task: Task, job: Job, result: JobResult, channel: SupervisorChannel) -> None:
        trial, ranking = result.trial, task.ranking
        self._runner = runner
        self._job = job
        self._channel = channel
        self._trial = trial
        self._ranking = ranking
        self._metric_name = task.metric
        self._epoch_metrics = result.epoch_metrics
        self._metric_tracker = _RequiredMetricTracker(ranking, trial)
        # These values are cached, because they are read for every metric report.
        self._counts_epochs = runner.counts_epochs(job)
        self._job_epoch_count = job.epoch_count
        self._requires_forced_stop = job.requires_forced_stop

        self._initial_epoch_count = trial.epoch_count
        # For each epoch: its loss, and the loss by which the trial would be ranked if it ended there.
        self._epoch_losses = list(map(ranking.to_loss, trial.curve))
        is_ranked_by_best = ranking.score_aggregation == "best"
        self._ranked_losses = list(accumulate(self._epoch_losses, min) if is_ranked_by_best else self._epoch_losses)
        self._report_count = 0
        self._scored_report_index: int | None = None  # the index of the report that provides the trial's score
        self._is_pruned = False

    def process_reports(self) -> None:
        """Consume reports until the runner finishes or the trial must stop, then set the trial's final state.

        Raises:
            TrialError: If there is no report, or a required metric is missing.
        """
        runner, trial, score = self._runner, self._trial, math.nan
        with closing(runner.generate_reports(self._job)) as reports:
            for score, metrics in reports:
                if runner.should_discard_earlier_reports():
                    self._discard_reports()
                self._report_count = report_count = self._report_count + 1
                if self._counts_epochs:
                    trial.epoch_count = self._initial_epoch_count + runner.count_completed_epochs(report_count)
                else:
                    trial.epoch_count = 1
                if is_finite := math.isfinite(score):
                    metrics = self._record_report(score, metrics)
                is_at_limit = self._requires_forced_stop and report_count == self._job_epoch_count
                if self._counts_epochs or is_at_limit:
                    self._record_epoch(score, metrics)
                    if not is_finite or self._apply_stop_conditions(is_at_limit):
                        break
        self._finalize_trial(score)

    def _discard_reports(self) -> None:
        """Restore the state that preceded the job's first report."""
        _reset_trial(self._trial, self._job)
        self._report_count = 0
        self._scored_report_index = None
        del self._ranked_losses[self._initial_epoch_count :]
        del self._epoch_losses[self._initial_epoch_count :]
        self._epoch_metrics.clear()

    def _record_report(self, score: float, metrics: Metrics) -> Metrics:
        """Update the trial with a finite `score`, and return `metrics` with the latest required metrics added."""
        runner, trial, ranking, report_index = self._runner, self._trial, self._ranking, self._report_count - 1
        if ranking.required_metrics:
            metrics = self._metric_tracker.merge_report(runner.get_late_metrics(report_index), metrics)
        if ranking.score_aggregation == "last" or _is_better_report(score, metrics, trial, ranking):
            runner.mark_best_report()
            trial.score, trial.metrics, self._scored_report_index = score, metrics, report_index
        trial.curve.append(score)
        if runner.has_more_reports:
            self._channel.report_progress(self._initial_epoch_count + self._report_count, trial)
        return metrics

    def _record_epoch(self, score: float, metrics: Metrics) -> None:
        self._epoch_metrics.append(metrics)
        self._ranked_losses.append(self._ranking.compute_loss(self._trial))
        self._epoch_losses.append(self._ranking.to_loss(score))

    def _apply_stop_conditions(self, is_at_limit: bool) -> bool:
        """Return whether the trial must stop after the current epoch, and set its state if so.

        Args:
            is_at_limit: Whether this is the job's last epoch and the user's code would not stop by itself.
        """
        trial, rule = self._trial, self._job.pruning_rule
        if trial.epoch_count - self._initial_epoch_count == self._job_epoch_count and not self._requires_forced_stop:
            return False  # after its last epoch, the user's code may still save files before it returns
        if rule and rule.should_prune(self._ranked_losses, self._epoch_losses, self._metric_tracker.latest_values):
            self._is_pruned = True
            trial.state = TrialState.PRUNED
        elif is_at_limit:
            trial.state = TrialState.STOPPED_AT_LIMIT
        elif self._runner.has_more_reports and self._channel.is_stop_requested():
            trial.mark_truncated()
        else:
            return False
        return True

    def _finalize_trial(self, last_score: float) -> None:
        """Complete the trial's metrics, save its checkpoint if it was pruned, and check `last_score` for divergence."""
        runner, trial = self._runner, self._trial
        if not self._report_count and not self._initial_epoch_count:
            raise TrialError("The function yielded nothing.")
        if (index := self._scored_report_index) is not None:
            final_metrics = self._metric_tracker.compute_final_metrics(runner.get_late_metrics(index))
            trial.metrics, trial.scored_line = final_metrics, runner.get_scored_line(index)
        if self._is_pruned:
            self._save_checkpoint()
        if self._report_count and not math.isfinite(last_score):
            suffix = f" at epoch {trial.epoch_count}" if self._counts_epochs else ""
            message = f"Diverged: {self._metric_name or 'the score'} was {last_score}{suffix}."
            trial.mark_failed(message, TrialState.DIVERGED)
        elif trial.state is TrialState.COMPLETE:
            self._metric_tracker.validate_metrics()

    def _save_checkpoint(self) -> None:
        job, trial = self._job, self._trial
        is_at_epoch_boundary = trial.epoch_count == len(trial.curve)  # resumption requires an epoch boundary
        if job.is_resumable and is_at_epoch_boundary and self._runner.save_checkpoint(job):
            write_checkpoint_marker(Path(job.directory), trial.epoch_count)


class _RequiredMetricTracker:
    """Tracks the secondary objectives and constrained metrics of `trial`, which need not be in every metric report."""

    def __init__(self, ranking: Ranking, trial: Trial) -> None:
        self._ranking = ranking
        self._trial = trial
        self.latest_values = self._select_required_metrics(trial.metrics)
        # The sign is 1 for a metric that improves by decreasing, and -1 for a metric that improves by increasing.
        self._signs = [(name, 1 if direction == "minimize" else -1) for name, direction in ranking.secondary_objectives]
        self._signs += [(constraint.metric, constraint.sign) for constraint in ranking.metric_constraints]

    def _select_required_metrics(self, metrics: Metrics) -> Metrics:
        """Return the entries of `metrics` that the ranking requires and that are finite."""
        return {
            name: metrics[name] for name in self._ranking.required_metrics if math.isfinite(metrics.get(name, math.nan))
        }

    def merge_report(self, late_metrics: Metrics, metrics: Metrics) -> Metrics:
        """Update `latest_values` from `late_metrics` and `metrics`, and return `metrics | latest_values`."""
        previous_values = self.latest_values
        self.latest_values = latest_values = (
            previous_values | self._select_required_metrics(late_metrics) | self._select_required_metrics(metrics)
        )
        self._trial.has_improved_secondary_metrics |= any(
            sign * (latest_values[name] - previous_values[name]) < 0
            for name, sign in self._signs
            if name in previous_values
        )
        return metrics | latest_values

    def compute_final_metrics(self, late_metrics: Metrics) -> Metrics:
        """Return the metrics of the scored report, merged with its `late_metrics` and any missing `latest_values`."""
        metrics = late_metrics | self._trial.metrics | self._select_required_metrics(late_metrics)
        finite_metrics = self._select_required_metrics(metrics)
        return metrics | {name: value for name, value in self.latest_values.items() if name not in finite_metrics}

    def validate_metrics(self) -> None:
        """Mark the trial as diverged if a required metric is not finite, and raise TrialError if one is missing."""
        metrics = self._trial.metrics
        for name in self._ranking.required_metrics:
            if name not in metrics:
                raise TrialError(
                    f"The trial reported no '{name}', which the config needs. {format_suggestion(name, metrics)}"
                )
            if not math.isfinite(metrics[name]):
                self._trial.mark_failed(f"Diverged: {name} was {metrics[name]}.", TrialState.DIVERGED)
                return


def _is_better_report(score: float, metrics: Metrics, trial: Trial, ranking: Ranking) -> bool:
    """Return whether `score` and `metrics` rank above the current scored report of `trial` under `ranking`."""
    if trial.score is None or not ranking.required_metrics:
        return ranking.to_loss(score) < ranking.compute_loss(trial)
    report_key = ranking.compute_report_sort_key(score, metrics)
    return report_key < ranking.compute_report_sort_key(trial.score, metrics | trial.metrics)


def _report_exception(error: BaseException) -> str:
    """Print the traceback of `error` to the trial's log without the frames of hpsearch, and return a summary line.

    The message of a TrialError is returned unchanged, and no traceback is printed.
    """
    if isinstance(error, TrialError):
        return str(error)
    exception = traceback.TracebackException.from_exception(error)
    user_frames = [frame for frame in exception.stack if not frame.filename.startswith((PACKAGE_DIRECTORY, "<frozen"))]
    exception.stack[:] = user_frames or exception.stack
    print("".join(exception.format()), end="", file=sys.__stderr__)
    if isinstance(error, SystemExit):
        return f"The function called sys.exit({error.code!r})."
    return f"{type(error).__name__}: {str(error)[:MAX_ERROR_LENGTH]}".partition("\n")[0]
