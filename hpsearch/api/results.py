"""The `Result` class, and the functions that read runs: `result`, `runs`, `report`, `show` and `compare`."""

import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rich.console import Console

from hpsearch.api.outputs import validate_output_path
from hpsearch.config.secrets import SecretParameters
from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.core.files import StrPath, get_file_mode, write_file_atomically
from hpsearch.core.trial import Params, resolve_object_labels
from hpsearch.reporting import formats
from hpsearch.reporting.console import create_console
from hpsearch.reporting.formats import render_notebook_html
from hpsearch.reporting.summary import RunSummary, TrialRow, build_full_summary, build_ranking_summary
from hpsearch.reporting.terminal import print_report
from hpsearch.reporting.views import print_comparison, print_trial
from hpsearch.storage.manifest import list_identity_differences
from hpsearch.storage.run import Run
from hpsearch.storage.run_directory import find_run_directory, list_run_directories

REPORT_FORMAT_BY_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html", ".htm": "html"}
REPORT_FORMATS = ("table", "json", "csv", "markdown", "html")

ReportFormat = Literal["table", "json", "csv", "markdown", "html"]


@dataclass
class Result:
    """A snapshot of a run's state. Every public function with a `run` parameter accepts a `Result`."""

    record: Run = field(repr=False)
    function: Callable[..., Any] | None = field(default=None, repr=False)
    objects_by_label: dict[str, Any] = field(default_factory=dict, repr=False)
    secret_parameters: SecretParameters | None = field(default=None, repr=False)

    @property
    def folder(self) -> Path:
        """The run's directory."""
        return self.record.directory

    @cached_property
    def summary(self) -> RunSummary:
        """The dict that `report --format json` prints."""
        return build_full_summary(self.record)

    @property
    def trials(self) -> list[TrialRow]:
        """One dict for each trial, ordered from best to worst."""
        return list(build_ranking_summary(self.record)["trials"])

    @property
    def best_params(self) -> Params | None:
        """The best trial's parameters, or None if no trial has a feasible score."""
        if not (best_trial := self.record.history.get_best_trial()):
            return None
        params = (
            self.secret_parameters.unmask_params(best_trial.params) if self.secret_parameters else best_trial.params
        )
        return resolve_object_labels(params, self.objects_by_label)

    @property
    def best_score(self) -> float | None:
        """The best trial's score or, after `confirm`, its mean on the confirmation seeds."""
        return self.record.history.best_score

    @property
    def front(self) -> list[TrialRow]:
        """The trials on the Pareto front, ordered by score. With one objective, the list has only the best trial."""
        history, rows_by_number = self.record.history, {row["trial"]: row for row in self.trials}
        if history.ranking.secondary_objectives:
            return [rows_by_number[trial.number] for trial in history.compute_pareto_front()]
        best_trial = history.get_best_trial()
        return [rows_by_number[best_trial.number]] if best_trial else []

    def to_frame(self) -> Any:
        """Return a pandas frame with one row for each trial, best first, and the columns of `report --format csv`.

        Raises:
            UserError: If pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise UserError("to_frame needs pandas. Install it with: pip install pandas") from None
        header, rows = formats.build_flat_table(build_ranking_summary(self.record), include_all_parameters=True)
        return pandas.DataFrame(rows, columns=header)

    def _repr_html_(self) -> str:
        return render_notebook_html(self.summary)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        best_params = replace(self, secret_parameters=None).best_params
        return f"Result(folder='{self.folder}', best_score={self.best_score}, best_params={best_params})"


def result(run: StrPath | None = None) -> Result:
    """Return the `Result` of `run`.

    Args:
        run: A run's directory or name. The default is the latest run.

    Raises:
        UserError: If there is no such run, or if it is damaged or has a newer format.
    """
    return Result(Run(find_run_directory(run)))


def read_runs() -> dict[Path, Run | str]:
    """Return each run under runs/ by its directory, latest first. An unreadable run maps to its error message."""
    runs_by_directory: dict[Path, Run | str] = {}
    for run_directory in list_run_directories():
        try:
            runs_by_directory[run_directory] = Run(run_directory)
        except (UserError, OSError) as error:
            runs_by_directory[run_directory] = str(error)
    return runs_by_directory


def runs() -> list[Result]:
    """Return the `Result` of each run under runs/, latest first.

    A run that is damaged or has a newer format is omitted with a warning.
    """
    results = []
    for run_or_error in read_runs().values():
        if isinstance(run_or_error, str):
            logging.getLogger("hpsearch").warning(run_or_error)
        else:
            results.append(Result(run_or_error))
    return results


def report(
    run: StrPath | None = None,
    *,
    format: ReportFormat | None = None,
    top: int | None = None,
    output: StrPath | None = None,
    watch: bool = False,
    logs: bool = False,
    colour: bool = False,
) -> str:
    """Render the trial ranking and the analysis of `run` in `format`.

    Args:
        run: A run's directory or name, or a `Result`. The default is the latest run.
        format: The report's format. The default is that of the suffix of `output`, or else "table".
        top: The number of trials to include. The default is 10 in a table, and otherwise all.
        output: A file to which the report is also written.
        watch: Whether to keep rewriting the HTML page at `output` until the search has finished.
        logs: Whether an HTML page includes the logs of all trials, and not only those of failed trials.
        colour: Whether the "table" format includes ANSI styles if standard output supports them.

    Returns:
        The report's text.

    Raises:
        UserError: If there is no such run or format, if `watch` is passed without an HTML `output`, or if `output`
            would overwrite an input or a run's record.
    """
    stored_run = result(run).record
    directory, report_format = stored_run.directory, _select_report_format(format, output, watch)
    if watch and output:
        from hpsearch.api.html_report import watch_run  # slow to import

        return watch_run(directory, validate_output_path(output, directory), top, logs)
    text = _render_report(stored_run, report_format, top, logs, use_color=colour and not output)
    if output:
        output_path = validate_output_path(output, directory)
        write_file_atomically(output_path, text, get_file_mode(directory), follow_links=True)
    return text


def show(run: StrPath | None = None, *, trial: int | None = None, colour: bool = False) -> str:
    """Return the parameters, learning curve and log of trial number `trial` of `run` as text.

    Args:
        run: A run's directory or name, or a `Result`. The default is the latest run.
        trial: The trial's number. The default is the best trial.
        colour: Whether the text includes ANSI styles if standard output supports them.

    Raises:
        UserError: If there is no such run or trial.
    """
    stored_run = result(run).record
    history = stored_run.history
    selected_trial = next(iter(history.rank_trials(limit=1)), None) if trial is None else history.trials.get(trial)
    if not selected_trial:
        raise UserError(
            f"{stored_run.directory} has no trial {trial or 1}. It has {len(history.trials)} finished so far."
        )
    return _capture_output(lambda console: print_trial(console, stored_run, selected_trial), colour)


def compare(runs: Sequence[StrPath], *, colour: bool = False) -> str:
    """Return a text table with the best trial of each of `runs`.

    Args:
        runs: Each run's directory, name or `Result`.
        colour: Whether the text includes ANSI styles if standard output supports them.

    Raises:
        UserError: If one of `runs` does not exist.
    """
    stored_runs = [result(run).record for run in runs]
    is_comparable = all(_have_same_objective(stored_runs[0], stored_run) for stored_run in stored_runs)
    summaries = list(map(build_ranking_summary, stored_runs))
    return _capture_output(lambda console: print_comparison(console, summaries, is_comparable), colour)


def _select_report_format(requested_format: str | None, output: StrPath | None, watch: bool) -> str:
    suffix_format = REPORT_FORMAT_BY_SUFFIX.get(Path(output or "").suffix.lower())
    report_format = (requested_format or suffix_format or ("html" if watch else "table")).lower()
    if report_format not in REPORT_FORMATS:
        raise UserError(f"There is no format '{report_format}'. {format_suggestion(report_format, REPORT_FORMATS)}")
    if watch and (report_format != "html" or not output):
        raise UserError("--watch requires an HTML output file, as in: --output report.html")
    return report_format


def _render_report(
    run: Run, report_format: str, max_trials: int | None, includes_all_logs: bool, use_color: bool
) -> str:
    if report_format == "html":
        from hpsearch.api.html_report import render_run_page  # slow to import

        return render_run_page(run, max_trials, includes_all_logs)
    summary = build_ranking_summary(run) if report_format == "csv" else build_full_summary(run)
    if report_format == "table":
        return _capture_output(lambda console: print_report(console, summary, max_trials), use_color)
    formatters: dict[str, Callable[[RunSummary], str]] = {
        "json": formats.format_json,
        "csv": formats.format_csv,
        "markdown": formats.format_markdown,
    }
    return formatters[report_format]({**summary, "trials": summary["trials"][:max_trials]})


def _capture_output(print_to_console: Callable[[Console], None], use_color: bool) -> str:
    """Return the text that `print_to_console` prints. With `use_color`, it is styled as on standard output."""
    console = create_console(None if use_color else io.StringIO())
    with console.capture() as capture:
        print_to_console(console)
    return capture.get()


def _have_same_objective(first_run: Run, second_run: Run) -> bool:
    first_digests, second_digests = first_run.history.source_digests, second_run.history.source_digests
    has_same_code = all(second_digests.get(name, digest) == digest for name, digest in first_digests.items())
    return has_same_code and not list_identity_differences(first_run.manifest.objective, second_run.manifest.objective)
