"""Run the user's command for each trial in a worker, and report the metric values that it produces.

The values come from one of three sources: the files in `metrics_from`, the wandb log, or the command's output.
"""

import glob
import os
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from hpsearch.core.job import FileAccess, Job
from hpsearch.core.task import MetricReports, ProcessExitError, Runner, TrialError
from hpsearch.core.trial import Metrics
from hpsearch.source_tracking.file_access import FileAccessRecorder
from hpsearch.usercode.arguments import build_command_line
from hpsearch.usercode.metrics.files import MetricFiles
from hpsearch.usercode.metrics.lines import LogLine
from hpsearch.usercode.metrics.reader import MetricQuery, MetricReader
from hpsearch.usercode.metrics.secondary_metrics import PrintOrder
from hpsearch.usercode.process import OutputChunk, ProcessOutput, terminate_process_group
from hpsearch.usercode.task import CommandTask
from hpsearch.usercode.wandb.environment import check_config_delivery, prepare_wandb_process
from hpsearch.usercode.wandb.reader import WandbLog

MAX_DEFERRED_CHUNKS = 1000  # each chunk has up to 64 kB of output
DEFAULT_EPOCH_SECONDS = 1.0  # the epoch duration that is assumed until the command reports a value


def find_program(name: str, directory: str) -> str | None:
    """Return the path of the executable `name` as a shell in `directory` would resolve it, or None.

    The name "python" resolves to the interpreter on the user's PATH, not to the one that runs hpsearch.
    """
    if os.sep in name:
        return shutil.which(str(Path(directory, name)))
    return shutil.which(name) or (shutil.which("python3") if name == "python" else None)


class CommandRunner(Runner):
    """Runs one process per trial. `shared_data` is unused, since a command loads its data itself."""

    def __init__(self, task: CommandTask, shared_data: int) -> None:
        self.task = task
        self._recorder = FileAccessRecorder(task.project_directory)
        self._print_order: PrintOrder = {}
        # The remaining attributes belong to the current trial.
        self._reader: MetricReader
        self._metric_files: MetricFiles | None = None
        self._wandb_log: WandbLog | None = None
        self._unparsed_chunks: list[OutputChunk] = []

    def counts_epochs(self, job: Job) -> bool:
        return job.max_epochs is not None or self.task.logs_to_wandb

    def generate_reports(self, job: Job) -> MetricReports:
        """Run the command for `job`, and yield its reports. Closing the generator terminates the command.

        Raises:
            TrialError: The command cannot start, exits with an error, or does not report the metric.
        """
        task = self.task
        self._reader = MetricReader(self._build_query(job), self._print_order)
        self._recorder.begin_trial(job)
        argv, added_variables, metrics_path = build_command_line(task, job)
        working_directory = job.directory if task.runs_in_trial_directory else task.project_directory
        environment = os.environ | {"PYTHONUNBUFFERED": "1"} | added_variables
        self._open_metric_sources(job, metrics_path, working_directory)
        if task.wandb:
            argv, environment = prepare_wandb_process(job, argv, environment)
        with (
            self._recorder.record_subprocess_accesses(argv, environment) as (argv, environment),
            self._start_process(argv, working_directory, environment) as process,
            closing(ProcessOutput(process)) as output,
        ):
            last_report_time = time.monotonic()
            report_intervals: list[float] = []
            try:
                for report in self._read_reports(process, output):
                    report_intervals.append(time.monotonic() - last_report_time)
                    last_report_time += report_intervals[-1]
                    yield report
            finally:
                self._stop_process(job, process, output, report_intervals)
        check_config_delivery(job, task.wandb_only_parameters)
        if not job.resumed_trial:  # a resumed trial may have finished all of its epochs already
            self._check_metric_reported(metrics_path, working_directory)

    def save_checkpoint(self, job: Job) -> bool:
        """Return whether the command's checkpoint is valid: it is invalid if the command reported a further epoch."""
        if self._metric_files:
            self._add_lines(self._metric_files.read_new_lines(has_exited=False, ignore_rate_limit=True))
        elif not self._poll_wandb_log(has_exited=False):
            self._feed_output(self._unparsed_chunks)
        return next(self._reader.read_new_reports(), None) is None

    def count_completed_epochs(self, report_count: int) -> int:
        return self._reader.completed_epoch_count

    def should_discard_earlier_reports(self) -> bool:
        was_reset, self._reader.was_reset = self._reader.was_reset, False
        return was_reset

    def get_late_metrics(self, index: int) -> Metrics:
        """Return the secondary metrics of report `index`, without the parameter values that many programs print."""
        return {
            name: value
            for name, value in self._reader.get_secondary_metrics(index).items()
            if name not in self.task.parameter_names or name in self.task.ranking.required_metrics
        }

    def get_scored_line(self, index: int) -> str:
        return self._reader.format_scored_line(index)

    def get_file_accesses(self) -> set[FileAccess]:
        return self._recorder.pop_file_accesses(retain_modules=False)

    def _build_query(self, job: Job) -> MetricQuery:
        task = self.task
        return MetricQuery(
            metric=task.metric or "score",
            pattern=task.pattern,
            line_filter=task.line_filter,
            epochs=job.max_epochs,
            uses_last_report_only=task.ranking.score_aggregation == "last" and not self.counts_epochs(job),
            first_epoch=job.first_epoch,
            secondary_metrics=task.ranking.required_metrics,
        )

    def _open_metric_sources(self, job: Job, metrics_path: str | None, working_directory: str) -> None:
        """Open the metrics files at `metrics_path` or the wandb log of `job`.

        This must run before the command starts, so that existing content is ignored.
        """
        task = self.task
        self._metric_files = self._wandb_log = None
        if metrics_path:
            pattern = os.path.join(glob.escape(working_directory), metrics_path)
            self._metric_files = MetricFiles(pattern, self._reader.has_metric)
        elif task.wandb and not task.pattern:
            summary_direction = task.ranking.direction if task.uses_wandb_summary else None
            self._wandb_log = WandbLog(job, self._reader.query, self._print_order, summary_direction)

    def _start_process(
        self, argv: list[str], working_directory: str, environment: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        task = self.task
        program, *arguments = argv
        if task.runs_in_trial_directory:
            # The paths of source files are still relative to the project directory.
            arguments = [
                str(Path(task.project_directory, argument))
                if os.path.normpath(argument) in task.source_digests
                else argument
                for argument in arguments
            ]
        try:
            return subprocess.Popen(
                [find_program(program, task.project_directory) or program, *arguments],
                cwd=working_directory,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,  # so that `kill 0` in a script does not signal the worker
            )
        except (OSError, ValueError) as error:
            raise TrialError(f"The command cannot start: {error}.") from None

    def _stop_process(
        self, job: Job, process: subprocess.Popen[bytes], output: ProcessOutput, report_intervals: list[float]
    ) -> None:
        """Terminate `process` if it is still running, and store its unread `output` for `save_checkpoint`."""
        chunks: list[OutputChunk] = []
        if process.poll() is None:
            max_epoch_seconds = max(report_intervals, default=DEFAULT_EPOCH_SECONDS)
            # To be resumable from this epoch's checkpoint, the process must exit before it writes the next one.
            epoch_seconds = report_intervals[-1] if report_intervals and job.is_resumable else max_epoch_seconds
            terminate_process_group(
                process.pid,
                epoch_seconds,
                max_epoch_seconds,
                self.task.grace_period,
                lambda timeout: chunks.extend(output.read_chunks(timeout)),
            )
        self._unparsed_chunks = [*chunks, *output.read_chunks(0)]

    def _read_reports(self, process: subprocess.Popen[bytes], output: ProcessOutput) -> MetricReports:
        deferred_chunks: deque[OutputChunk] = deque(maxlen=MAX_DEFERRED_CHUNKS)
        for chunks in output.poll_until_exit():
            if self._metric_files:
                self._add_lines(self._metric_files.read_new_lines(has_exited=False))
            elif self._poll_wandb_log(has_exited=False) or self.task.logs_to_wandb:
                deferred_chunks += chunks
            else:
                self._feed_output(chunks)
            yield from self._reader.read_new_reports()
        if exit_code := process.wait():
            raise ProcessExitError("The command", exit_code)
        if self._metric_files:
            self._add_lines(self._metric_files.read_new_lines(has_exited=True))
        elif not self._poll_wandb_log(has_exited=True):  # the script may use wandb only when a flag enables it
            self._feed_output(deferred_chunks)
        self._reader.finish_input()
        yield from self._reader.read_new_reports()

    def _poll_wandb_log(self, has_exited: bool) -> bool:
        """Return whether the command has logged the metric to wandb. If so, switch to the reader of that log."""
        reader = self._wandb_log.poll_reader(has_exited) if self._wandb_log else None
        if reader and reader is not self._reader:
            reader.was_reset = self._reader.was_reset or bool(self._reader.emitted_reports)
            self._reader = reader
        return reader is not None

    def _add_lines(self, lines: Iterable[LogLine]) -> None:
        for line in lines:
            self._reader.add_line(line)

    def _feed_output(self, chunks: Iterable[OutputChunk]) -> None:
        for stream, text in chunks:
            self._reader.feed_text(stream, text)

    def _check_metric_reported(self, metrics_path: str | None, working_directory: str) -> None:
        if self._metric_files and not self._metric_files.was_written:
            raise TrialError(
                f"The command wrote nothing to {metrics_path}. Paths are relative to its working directory, "
                f"{working_directory}."
            )
        if not self._reader.emitted_reports:
            wandb_error = self._wandb_log and self._wandb_log.create_missing_metric_error()
            raise wandb_error or self._reader.create_missing_metric_error(metrics_path)
