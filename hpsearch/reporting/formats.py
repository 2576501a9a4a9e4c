"""Export of a run summary as JSON, CSV, Markdown and notebook HTML."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from hpsearch.core.files import escape_control_characters, escape_spreadsheet_formula
from hpsearch.reporting.data_summary import list_report_lines
from hpsearch.reporting.scores import (
    build_score_table,
    format_ensemble_members,
    format_feature_importances,
    format_refit_note,
    format_score_estimate,
    format_score_notes,
)
from hpsearch.reporting.summary import RunSummary, format_objectives
from hpsearch.reporting.text import format_count, format_duration, format_value

TRIAL_FIELDS = ("rank", "trial", "round", "status", "score", "epochs", "seconds")
OPTIONAL_FLAG_FIELDS = ("cut", "older_code")  # each field has a column only if it is true for some trial
MAX_NOTEBOOK_ROWS = 10
MAX_NOTEBOOK_PARETO_ROWS = 25


def format_json(summary: Mapping[str, Any]) -> str:
    """Return `summary` as JSON with one line per trial, which is readable and much faster than full indentation."""

    def serialize_field(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(json.dumps(item, allow_nan=False) for item in value) + "\n ]"
        return json.dumps(value, allow_nan=False)

    fields = (f" {json.dumps(key)}: {serialize_field(value)}" for key, value in summary.items())
    return "{\n" + ",\n".join(fields) + "\n}\n"


def build_flat_table(summary: RunSummary, include_all_parameters: bool) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of a table with one row per trial of `summary`.

    The columns are `TRIAL_FIELDS`, the parameters, the metrics, the boolean flags, and the error. Fixed and derived
    parameters are included only if `include_all_parameters` is true. A parameter or metric whose name collides with
    another column gets the prefix "params." or "metrics.".
    """
    trials = summary["trials"]
    parameter_names = summary["searched"]
    if include_all_parameters:
        parameter_names = list(dict.fromkeys(name for trial in trials for name in trial["params"]))
    metric_names = list(
        dict.fromkeys(name for trial in trials for name in trial["metrics"] if name != summary["metric"])
    )
    flag_columns = _build_flag_columns(summary)
    reserved_names = {*TRIAL_FIELDS, *flag_columns, "error"}
    header = [
        *TRIAL_FIELDS,
        *(f"params.{name}" if name in reserved_names else name for name in parameter_names),
        *(f"metrics.{name}" if name in reserved_names or name in parameter_names else name for name in metric_names),
        *flag_columns,
        "error",
    ]
    rows = [
        [
            *map(trial.get, TRIAL_FIELDS),
            *map(trial["params"].get, parameter_names),
            *map(trial["metrics"].get, metric_names),
            *(cells[index] for cells in flag_columns.values()),
            trial["error"],
        ]
        for index, trial in enumerate(trials)
    ]
    return header, rows


def _build_flag_columns(summary: RunSummary) -> dict[str, list[Any]]:
    trials = summary["trials"]
    columns: dict[str, list[Any]] = {
        field: [trial.get(field) for trial in trials]
        for field in OPTIONAL_FLAG_FIELDS
        if any(trial.get(field) for trial in trials)
    }
    if summary["require"]:
        columns["feasible"] = [trial["feasible"] for trial in trials]
    if summary["pareto"] is not None:
        pareto_numbers = set(summary["pareto"])
        columns["pareto"] = [trial["trial"] in pareto_numbers for trial in trials]
    return columns


def _truncate_error(row: list[Any]) -> list[Any]:
    """Return `row` with its last cell, the error, truncated to the first line."""
    return [*row[:-1], row[-1] and row[-1].partition("\n")[0]]


def format_csv(summary: RunSummary) -> str:
    """Return the trials of `summary` as CSV, with control characters and spreadsheet formulas escaped."""

    def format_cell(value: Any) -> Any:
        if isinstance(value, str):
            return escape_spreadsheet_formula(escape_control_characters(value))
        return json.dumps(value) if isinstance(value, bool | list | tuple | dict) else value

    header, rows = build_flat_table(summary, include_all_parameters=True)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows(map(format_cell, row) for row in [header, *map(_truncate_error, rows)])
    return buffer.getvalue()


def format_markdown(summary: RunSummary) -> str:
    """Return the trials, scores and findings of `summary` as a Markdown document."""
    header, rows = build_flat_table(summary, include_all_parameters=False)
    header[TRIAL_FIELDS.index("score")] = summary["metric"]
    has_errors = any(row[-1] for row in rows)
    column_count = len(header) if has_errors else len(header) - 1
    blocks = [
        f"# {_escape_markdown(summary['name'])}",
        _render_markdown_table(header[:column_count], (_truncate_error(row)[:column_count] for row in rows)),
    ]
    if summary["ensemble"]:
        blocks.append(f"The ensemble: {format_ensemble_members(summary['ensemble'])}.")
    blocks += map(_escape_markdown, _list_model_statements(summary))
    if score_columns := build_score_table(summary):
        blocks.append(_render_markdown_table(list(score_columns), zip(*score_columns.values(), strict=True)))
        blocks.append(_escape_markdown(format_score_notes(summary)))
    if feature_importances := format_feature_importances(summary):
        blocks.append(f"Columns: {_escape_markdown(feature_importances)}.")
    if summary["findings"]:
        blocks.append("\n".join(f"- {_escape_markdown(finding['text'])}" for finding in summary["findings"]))
    return "\n\n".join(blocks) + "\n"


def _list_model_statements(summary: RunSummary) -> list[str]:
    """Return the labeled lines on the data, leading score and refit of `summary`. Only a tabular run has any."""
    if not summary["data"]:
        return []
    text_by_label = {line.label: line.text for line in list_report_lines(summary["data"])}
    text_by_label |= {"Score": format_score_estimate(summary), "Model": format_refit_note(summary)}
    return [f"{label}: {text}" for label, text in text_by_label.items() if text]


def _render_markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def format_row(cells: Sequence[Any]) -> str:
        return "| " + " | ".join("" if cell is None else _escape_markdown(cell) for cell in cells) + " |"

    return "\n".join([format_row(header), "|" + "---|" * len(header), *map(format_row, rows)])


def _escape_markdown(value: Any) -> str:
    """Return `value` as text in which HTML and Markdown syntax is escaped."""
    text = escape(format_value(value, 5), quote=False)
    return re.sub(r"([\\`*\[\]|~$]|(?<!\w)_|_(?!\w))", r"\\\1", text)


def render_notebook_html(summary: RunSummary) -> str:
    """Return an HTML fragment with the top or Pareto-optimal trials, the scores and the findings of `summary`."""
    trials, pareto_numbers = summary["trials"], set(summary["pareto"] or ())
    pareto_trials = [trial for trial in trials if trial["trial"] in pareto_numbers]
    displayed_trials = pareto_trials[:MAX_NOTEBOOK_PARETO_ROWS] or trials[:MAX_NOTEBOOK_ROWS]
    header, rows = build_flat_table({**summary, "trials": displayed_trials}, include_all_parameters=False)
    header[TRIAL_FIELDS.index("score")] = summary["metric"]
    duration = format_duration(summary["seconds"])
    heading = f"{format_count(len(trials), 'trial')} in {duration}; {format_objectives(summary)}."
    if len(displayed_trials) < len(trials):
        heading += f" These are {'on the Pareto front' if pareto_numbers else 'the best'}."
    tables = _render_html_table(header[:-1], (row[:-1] for row in rows))
    tables += "".join(f"<p>{_escape_html(statement)}</p>" for statement in _list_model_statements(summary))
    if score_columns := build_score_table(summary):
        tables += _render_html_table(list(score_columns), zip(*score_columns.values(), strict=True))
    findings = "".join(f"<li>{_escape_html(finding['text'])}</li>" for finding in summary["findings"])
    # These CSS classes prevent MathJax from typesetting text between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{_escape_html(summary['name'])}</b>: {_escape_html(heading)}</p>{tables}<ul>{findings}</ul></div>"
    )


def _escape_html(value: Any) -> str:
    return "" if value is None else escape(format_value(value, 5))


def _render_html_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    titles = "".join(f"<th>{_escape_html(title)}</th>" for title in header)
    body = "".join("<tr>" + "".join(f"<td>{_escape_html(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><thead><tr>{titles}</tr></thead><tbody>{body}</tbody></table>"
