"""Progress display on stderr: a live panel on an interactive terminal, and log lines otherwise."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from hpsearch.core.trial import Params, Trial
from hpsearch.engine.session import ProgressReporter
from hpsearch.executors.base import Executor, PendingJob
from hpsearch.reporting.summary import build_trial_row
from hpsearch.reporting.terminal import print_paragraph, render_ranking_table
from hpsearch.reporting.text import format_assignments, format_duration, format_value, render_sparkline
from hpsearch.storage.run import Run
from hpsearch.storage.serialization import STORED_STATUSES

TOP_TRIAL_COUNT = 5
PROGRESS_BAR_WIDTH = 20
REDRAW_INTERVAL_SECONDS = 0.2
HEARTBEAT_INTERVAL_SECONDS = 5  # between log lines about running trials
MAX_HEARTBEAT_JOBS = 8
# The rate limit of log lines. While the limit is exceeded, only a new best trial is logged.
MAX_LINES_PER_SECOND = 20
MAX_BURST_LINES = 100


@dataclass
class ProgressTarget:
    """The budget that the progress bar measures: a trial count, a time limit, or both."""

    label: str
    completed_count: int = 0  # the number of trials that finished before this session
    total_count: float | None = None
    remaining_seconds: float | None = None  # of the time limit, at the start of this session


class LineProgressReporter(ProgressReporter):
    """Prints a line for each finished trial, and periodic heartbeat lines for running trials."""

    def __init__(self, console: Console, run: Run, executor: Executor, progress_target: ProgressTarget) -> None:
        self.console = console
        self.run = run
        self.executor = executor
        self.progress_target = progress_target
        self.searched_parameter_names = [
            parameter.name for parameter in run.history.compute_union_space().tunable_parameters
        ]
        self.top_trials = run.history.ranking.sort_trials(run.history.trials.values(), TOP_TRIAL_COUNT)
        self.start_time = self.last_output_time = time.monotonic()
        self.finished_trial_count = self.printed_line_count = 0

    def log_info(self, message: str) -> None:
        print_paragraph(self.console, message)

    def log_warning(self, message: str) -> None:
        print_paragraph(self.console, message, style="yellow")

    def report_trial(self, trial: Trial) -> None:
        self.finished_trial_count += not trial.resume_epochs
        # Repeats and babysit stages are not in `history.trials`, and are not ranked.
        if self.run.history.trials.get(trial.number) == trial:
            other_trials = [top_trial for top_trial in self.top_trials if top_trial.number != trial.number]
            self.top_trials = self.run.history.ranking.sort_trials([*other_trials, trial], TOP_TRIAL_COUNT)
        self._log_trial(trial)

    def refresh_display(self) -> None:
        if time.monotonic() - self.last_output_time > HEARTBEAT_INTERVAL_SECONDS:
            for pending_job in self.executor.running_jobs[:MAX_HEARTBEAT_JOBS]:
                self._print_line(self._format_running_job(pending_job))

    def _log_trial(self, trial: Trial) -> None:
        is_best = self.top_trials[:1] == [trial] and self.run.history.ranking.is_feasible(trial)
        max_line_count = MAX_BURST_LINES + MAX_LINES_PER_SECOND * (time.monotonic() - self.start_time)
        if not is_best and self.printed_line_count > max_line_count:
            return
        self.printed_line_count += 1
        stages = self.run.history.stages
        label = f"stage {len(stages)}" if stages else f"trial {trial.number}"
        result, params = self._format_trial_result(trial, is_best), self._format_searched_params(trial.params)
        self._print_line(f"[{self._format_trial_count()}] {label}: {result}  {params}".rstrip())

    def _print_line(self, text: str) -> None:
        self.last_output_time = time.monotonic()
        self.console.print(text, soft_wrap=True)

    def _format_trial_result(self, trial: Trial, is_best: bool) -> str:
        if trial.score is None:
            return f"{STORED_STATUSES[trial.state]}: {format_value(trial.error_summary)}"
        ranking = self.run.history.ranking
        text = f"{format_value(self.run.metric)} {format_value(trial.score, 5)}{' (best)' if is_best else ''}"
        if metrics := {name: trial.metrics[name] for name in ranking.required_metrics if name in trial.metrics}:
            text += f"  {format_assignments(metrics)}{' (infeasible)' if ranking.violates_constraints(metrics) else ''}"
        if trial.epoch_count > 1:
            status = "cut" if trial.is_truncated else STORED_STATUSES[trial.state]
            text += f"  {render_sparkline(trial.curve, 12)} {status} at epoch {trial.epoch_count}"
        if trial.resume_epochs:
            text += f", resumed from {trial.resume_epochs[-1]}"
        return text

    def _format_trial_count(self) -> str:
        target = self.progress_target
        text = f"{target.completed_count + self.finished_trial_count:,}"
        return f"{text}/{target.total_count:,.0f}" if target.total_count else text

    def _format_searched_params(self, params: Params) -> str:
        return format_assignments({name: params[name] for name in self.searched_parameter_names if name in params}, 3)

    def _format_running_job(self, pending_job: PendingJob) -> str:
        job, scores = pending_job.job, list(pending_job.scores)
        text = f"trial {job.number:<3} {format_duration(time.monotonic() - pending_job.started_at):>7}"
        if scores:
            last_epoch = job.epoch_count and job.epoch_count + (job.first_epoch if job.resumed_trial else 0)
            epoch_label = f"{pending_job.epoch}/{last_epoch}" if last_epoch else str(pending_job.epoch)
            text += f"  epoch {epoch_label:<6} {format_value(scores[-1]):<8} {render_sparkline(scores, 14):<14}"
        return f"{text}  {self._format_searched_params(job.params)}"


class LiveProgressReporter(LineProgressReporter):
    """Redraws a panel with a progress bar, the top trials and the running trials. Only failed trials are logged."""

    def __init__(self, console: Console, run: Run, executor: Executor, progress_target: ProgressTarget) -> None:
        super().__init__(console, run, executor, progress_target)
        self.live_display = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    def refresh_display(self) -> None:
        if time.monotonic() - self.last_output_time > REDRAW_INTERVAL_SECONDS:
            self.last_output_time = time.monotonic()
            self.live_display.update(Group(*self._render_panel()), refresh=True)

    def _log_trial(self, trial: Trial) -> None:
        if trial.score is None:
            super()._log_trial(trial)

    def _render_panel(self) -> Iterator[RenderableType]:
        yield self._render_progress_bar()
        ranking = self.run.history.ranking
        rows = [
            build_trial_row(rank, trial, ranking)
            for rank, trial in enumerate(self.top_trials, 1)
            if trial.score is not None
        ]
        if rows:
            table, _ = render_ranking_table(
                rows, self.run.metric, self.searched_parameter_names, self.console.width, ranking.required_metrics
            )
            yield Text()
            yield table
        yield Text()
        running_jobs, max_job_count = self.executor.running_jobs, max(1, self.console.height - 13)
        for pending_job in running_jobs[:max_job_count]:
            yield Text(self._format_running_job(pending_job), no_wrap=True, overflow="ellipsis")
        if len(running_jobs) > max_job_count:
            yield Text(f"and {len(running_jobs) - max_job_count} more", "dim")

    def _render_progress_bar(self) -> Text:
        elapsed_seconds = self.executor.read_elapsed_seconds()
        completed_fraction, remaining_seconds = self._estimate_progress(elapsed_seconds)
        filled_width = round(PROGRESS_BAR_WIDTH * completed_fraction)
        status = f" {self._format_trial_count()}, {format_duration(elapsed_seconds)}"
        if remaining_seconds is not None:
            status += f", about {format_duration(remaining_seconds)} left"
        return Text.assemble(
            (format_value(self.progress_target.label), "bold"),
            " ",
            ("━" * filled_width, "cyan"),
            ("─" * (PROGRESS_BAR_WIDTH - filled_width), "dim"),
            status,
            no_wrap=True,
        )

    def _estimate_progress(self, elapsed_seconds: float) -> tuple[float, float | None]:
        """Return the completed fraction and the remaining seconds (None if unknown) after `elapsed_seconds`.

        With both a trial count and a time limit, each value is for the limit that is nearer to being reached.
        """
        target, fractions, remaining_estimates = self.progress_target, [], []
        if target.remaining_seconds:
            fractions.append(elapsed_seconds / target.remaining_seconds)
            remaining_estimates.append(target.remaining_seconds - elapsed_seconds)
        if target.total_count:
            completed_count = target.completed_count + self.finished_trial_count
            fractions.append(completed_count / target.total_count)
            if self.finished_trial_count:
                seconds_per_trial = elapsed_seconds / self.finished_trial_count
                remaining_estimates.append(seconds_per_trial * (target.total_count - completed_count))
        return min(1, max(fractions, default=0)), max(0, min(remaining_estimates)) if remaining_estimates else None


@contextmanager
def open_progress_reporter(
    console: Console, run: Run, executor: Executor, progress_target: ProgressTarget
) -> Iterator[ProgressReporter]:
    """Yield a reporter for `run`: silent for a quiet `console`, live for an interactive one, else line-based."""
    if console.quiet:
        yield ProgressReporter()
    elif console.is_interactive:
        reporter = LiveProgressReporter(console, run, executor, progress_target)
        with reporter.live_display:
            yield reporter
    else:
        yield LineProgressReporter(console, run, executor, progress_target)
