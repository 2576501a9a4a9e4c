"""Terminal views other than the report: a data summary, search spaces, a dry run, one trial, and lists of runs."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hpsearch.core.files import ANSI_ESCAPE_PATTERN, escape_control_characters
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.secrets import SecretMasker
from hpsearch.core.trial import Params, Trial
from hpsearch.objectives.supervised import DataSummary
from hpsearch.reporting.console import TableColumn, render_curve_chart, render_table, select_visible_columns
from hpsearch.reporting.data_summary import MAX_LIST_ITEMS, list_summary_lines
from hpsearch.reporting.summary import RunSummary
from hpsearch.reporting.terminal import print_paragraph
from hpsearch.reporting.text import (
    MISSING_CELL,
    format_assignments,
    format_count,
    format_duration,
    format_parameter,
    format_value,
)
from hpsearch.storage.file_names import LOG_FILE
from hpsearch.storage.run import Run
from hpsearch.storage.run_directory import get_modification_time
from hpsearch.storage.serialization import STORED_STATUSES

if TYPE_CHECKING:
    from hpsearch.config.loader import Config

MAX_PLANNED_TRIAL_ROWS = 100
MAX_LOG_BYTES = 10 << 20
MAX_LOG_LINES = 60
MAX_LOG_LINE_LENGTH = 2000


def print_data_summary(console: Console, data: DataSummary, max_items: int = MAX_LIST_ITEMS) -> None:
    """Print the split, target and column types in `data`, with each list truncated to `max_items` entries."""
    for label, text, is_warning in list_summary_lines(data, max_items):
        print_paragraph(console, text, f"{label:12}", "yellow" if is_warning else "")


def _build_wrapping_table(titles: list[str], rows: list[list[str]]) -> Table:
    """Return a table of `rows` under `titles`, whose cells wrap rather than being truncated or dropped."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def print_spaces(console: Console, spaces: dict[str, SearchSpace]) -> None:
    """Print a column for each of `spaces`, titled by its key, then the last space's expressions and constraints."""
    names = dict.fromkeys(name for space in spaces.values() for name in space.parameters_by_name)
    rows = [
        [format_value(name), *(format_parameter(space.parameters_by_name.get(name)) for space in spaces.values())]
        for name in names
    ]
    console.print(_build_wrapping_table(["parameter", *spaces], rows))
    last_space = list(spaces.values())[-1]
    for name, expression in last_space.derived_expressions.items():
        print_paragraph(console, f"{name} = {expression}", "derived    ")
    for constraint in last_space.constraints:
        print_paragraph(console, constraint, "only where ")


def print_plan(console: Console, config: Config, data: DataSummary | None, planned_params: list[Params]) -> None:
    """Print a dry run: the summary `data` of a tabular run, the space of `config`, and `planned_params` by trial."""
    search, trial_count = config.settings.search, len(planned_params)
    if data:
        print_data_summary(console, data, max_items=sys.maxsize)
        console.print()
    for note in config.conversion_notes:
        print_paragraph(console, note, "Note  ", "yellow")
    print_spaces(console, {"values": config.space})
    console.print()
    if search.sampler_class.IS_ADAPTIVE:
        text = f"{search.method} starts with these {trial_count} trials; the rest follow from their results"
    else:
        text = f"{search.method} plans {format_count(trial_count, 'trial')}"
        if trial_count < (search.trials or 0):
            text += ", which use the space up"
        if trial_count > MAX_PLANNED_TRIAL_ROWS:
            text += f"; the first {MAX_PLANNED_TRIAL_ROWS} follow"
    print_paragraph(console, f"{text}.")
    _print_planned_trials(console, config.space, planned_params[:MAX_PLANNED_TRIAL_ROWS])


def _print_planned_trials(console: Console, space: SearchSpace, planned_params: list[Params]) -> None:
    columns = [TableColumn("trial", [str(number) for number in range(1, len(planned_params) + 1)])]
    for name in (parameter.name for parameter in space.tunable_parameters):
        cells = [format_value(params[name]) if name in params else MISSING_CELL for params in planned_params]
        columns.append(TableColumn(format_value(name), cells))
    visible_columns = select_visible_columns(columns, console.width)
    console.print(render_table(visible_columns, console.width), soft_wrap=True)
    if dropped_count := len(columns) - len(visible_columns):
        console.print(f"{format_count(dropped_count, 'more parameter')} in --format json", style="dim")


def print_run_location(console: Console, run_directory: Path, would_resume: bool, reason: str | None) -> None:
    """Print that the command would resume `run_directory` if `would_resume`, else create it, with `reason` if given."""
    text = f"This would resume {run_directory}" if would_resume else f"This would start a new run, {run_directory}"
    console.print()
    print_paragraph(console, f"{text}: {reason}." if reason else f"{text}.")


def print_trial(console: Console, run: Run, trial: Trial) -> None:
    """Print the status, parameters, metrics, learning curve and log tail of `trial`."""
    rank = run.history.rank_trials().index(trial) + 1
    heading = (
        f"{_format_trial_status(run, trial)}, rank {rank} of {len(run.history.trials)}, round {trial.round or 0}, "
        f"seed {trial.seed}, {format_count(trial.epoch_count, 'epoch')} in {format_duration(trial.duration_seconds)}"
    )
    print_paragraph(console, heading, f"Trial {trial.number:<4}")
    print_paragraph(console, format_assignments(trial.params, 13), "Settings  ")
    print_paragraph(console, format_assignments(trial.metrics, 6), "Scores    ")
    print_paragraph(console, ", ".join(format_value(score, 6) for score, _ in trial.seed_results), "By seed   ")
    print_paragraph(console, ", ".join(f"after epoch {epoch}" for epoch in trial.resume_epochs), "Resumed   ")
    print_paragraph(console, trial.scored_line or "", "Scored by ")
    print_paragraph(console, trial.error_summary, "Cause     ", "red")
    if len(trial.curve) > 1:
        console.print(render_curve_chart({run.metric: trial.curve}, [], console.width))
    if log_lines := read_log_tail(run, trial, MAX_LOG_BYTES, SecretMasker()):
        truncation_note = f" (the last {MAX_LOG_LINES} lines)" if len(log_lines) > MAX_LOG_LINES else ""
        print_paragraph(console, f"{run.find_trial_directory(trial) / LOG_FILE}{truncation_note}", "Log       ")
        for line in log_lines[-MAX_LOG_LINES:]:
            console.print(line[:MAX_LOG_LINE_LENGTH], soft_wrap=True)


def _format_trial_status(run: Run, trial: Trial) -> str:
    ranking = run.history.ranking
    status: str = "cut by the time limit" if trial.is_truncated else STORED_STATUSES[trial.state]
    if trial.has_outdated_code:
        status += ", with older code"
    if trial.score is not None and not ranking.is_feasible(trial):
        status += ", infeasible"
    elif ranking.secondary_objectives and trial in run.history.compute_pareto_front():
        status += ", on the front"
    return status


def read_log_tail(run: Run, trial: Trial, max_bytes: int, masker: SecretMasker) -> list[str]:
    """Return the lines in the last `max_bytes` of the log of `trial`, or an empty list if the log is unreadable.

    ANSI escape sequences and text overwritten by a carriage return are removed, and `masker` masks the secrets.
    """
    try:
        with (run.find_trial_directory(trial) / LOG_FILE).open("rb") as stream:
            start_offset = stream.seek(max(0, stream.seek(0, os.SEEK_END) - max_bytes))
            text = ANSI_ESCAPE_PATTERN.sub("", stream.read().decode(errors="replace")).rstrip()
            text = masker.mask_excerpt(text)
    except OSError:
        return []
    if not text:
        return []
    lines = (f"…{text}" if start_offset else text).split("\n")
    return [escape_control_characters(line.rstrip().rpartition("\r")[2]) for line in lines]


def print_runs(console: Console, runs: dict[Path, Run | str]) -> None:
    """Print a table row for each of `runs`, which maps a directory to its run, or to an error message if unreadable."""
    rows = list(map(_format_run_cells, runs.values()))
    names = [format_value(directory.name) for directory in runs]
    modification_times = [
        time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp)) if timestamp else ""
        for timestamp in map(get_modification_time, runs)
    ]
    columns = [
        TableColumn("run", names, is_right_aligned=False, max_width=max(20, console.width - 58)),
        TableColumn("trials", [row[0] for row in rows]),
        TableColumn("metric", [row[1] for row in rows], is_right_aligned=False, max_width=13),
        TableColumn("best", [row[2] for row in rows]),
        TableColumn("state", [row[3] for row in rows], is_right_aligned=False),
        TableColumn("changed", modification_times, is_right_aligned=False),
    ]
    console.print(render_table(columns, console.width))
    for run in runs.values():
        if isinstance(run, str):
            print_paragraph(console, run, style="yellow")


def _format_run_cells(run: Run | str) -> list[str]:
    """Return the trial count, metric, best score and state of `run`. A string `run` denotes an unreadable run."""
    if isinstance(run, str):
        return ["", "", "", "unreadable"]
    history = run.history
    state_labels = {"open": f"{len(history.pending_trials):,} out", "interrupted": "unfinished", "running": "running"}
    state_label = state_labels.get(run.get_state()) or ("babysat" if history.stages else "done")
    score_label = "" if (best_score := history.best_score) is None else format_value(best_score)
    return [f"{len(history.trials):,}", format_value(run.metric), score_label, state_label]


def print_comparison(console: Console, summaries: list[RunSummary], are_comparable: bool) -> None:
    """Print one column for each of `summaries`, followed by a warning unless `are_comparable` is true."""
    columns = list(map(_build_comparison_column, summaries))
    # The labels of parameters are indented, and are sorted last.
    labels = sorted(
        dict.fromkeys(label for column in columns for label in column), key=lambda label: label.startswith(" ")
    )
    rows = [[format_value(label), *(column.get(label, MISSING_CELL) for column in columns)] for label in labels]
    console.print(_build_wrapping_table(["", *(format_value(summary["folder"]) for summary in summaries)], rows))
    if not are_comparable:
        warning = "These runs differ in data, split, code, epochs or metric, so their scores may not compare."
        print_paragraph(console, warning, style="yellow")


def _build_comparison_column(summary: RunSummary) -> dict[str, str]:
    """Return the cells of `summary` in the comparison table, by row label."""
    trials, metric = summary["trials"], summary["metric"]
    cells = {"trials": f"{len(trials):,}", "time": format_duration(summary["seconds"])}
    if not trials or trials[0]["score"] is None or not summary["winner"]:
        return cells
    cells[f"best {metric}"] = format_value(summary["winner"]["score"], 5)
    cells["found after"] = format_duration(trials[0]["finished_at"])
    if summary["ensemble"]:
        cells[f"ensemble's {metric}"] = format_value(summary["ensemble"]["metrics"][metric], 5)
    cells |= {f"test {name}": format_value(value) for name, value in (summary["test"] or {}).items()}
    return cells | {f"  {name}": format_value(value) for name, value in trials[0]["params"].items()}
