"""The HTML report: one self-contained file that works offline.

This module renders the document and its overview (findings, best trial and scores), which needs no JavaScript. The
scripts in this directory render the trial table and the Plotly figures from the data that `data.py` serializes.
"""

import base64
import hashlib
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import Any

from plotly.offline import get_plotlyjs

from hpsearch.analysis.significance import Finalist
from hpsearch.core.errors import format_trial_numbers
from hpsearch.core.files import escape_control_characters
from hpsearch.reporting.data_summary import list_summary_lines
from hpsearch.reporting.findings import Finding
from hpsearch.reporting.html.data import pack_report_data
from hpsearch.reporting.scores import (
    build_score_table,
    format_ensemble_members,
    format_refit_note,
    format_score_estimate,
    format_score_notes,
)
from hpsearch.reporting.summary import RunSummary, format_objectives
from hpsearch.reporting.text import format_assignments, format_count, format_duration, format_value
from hpsearch.storage.run import Run

RUN_STATE_NOTES = {"running": " Still running.", "interrupted": " Interrupted."}
# These scripts are concatenated in this order, and share one global scope.
SCRIPT_FILES = (
    "common.js",
    "filter.js",
    "table.js",
    "detail.js",
    "axes.js",
    "traces.js",
    "trial_figures.js",
    "model_figures.js",
    "dashboard.js",
    "main.js",
)


def render_html_report(
    run: Run, summary: RunSummary, snippets: dict[str, str], include_all_logs: bool, auto_reload: bool = False
) -> str:
    """Return the HTML report of `run`.

    Args:
        run: The run, from which curves and logs are read.
        summary: The summary of `run`. The report lists only the trials in it.
        snippets: The best trial's parameters as text to copy, by format name.
        include_all_logs: Whether to include the logs of all trials rather than only those of failed trials.
        auto_reload: Whether the open page polls its file for updates.
    """
    scripts = [_read_asset("reload_frame.js"), get_plotlyjs(), "".join(map(_read_asset, SCRIPT_FILES))]
    packed_data = pack_report_data(run, summary, include_all_logs)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_build_security_policy(scripts)}"><link rel="icon" href="data:,">
<title>{_escape_html(summary["name"])} · hpsearch</title><style>{_read_asset("style.css")}</style></head><body>
<div id=overview>{_render_overview(summary, len(run.history.trials), snippets)}</div>
{_read_asset("body.html")}
<script id=data type="text/plain" data-auto-reload="{str(auto_reload).lower()}">{packed_data}</script>
{"".join(f"<script>{script}</script>" for script in scripts)}</body></html>
"""


def _read_asset(file_name: str) -> str:
    return files(__package__).joinpath(file_name).read_text("utf-8")


def _build_security_policy(scripts: list[str]) -> str:
    """Return a Content Security Policy that allows only `scripts`, by hash, and no external resources."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    hashes = " ".join(f"'sha256-{digest}'" for digest in digests)
    return f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-src 'self' file:; script-src {hashes}"


def _escape_html(value: Any) -> str:
    return escape(escape_control_characters(value) if isinstance(value, str) else format_value(value, 5))


def _render_overview(summary: RunSummary, trial_count: int, snippets: dict[str, str]) -> str:
    subject = "One babysat model" if summary["schedule"] is not None else format_count(trial_count, "trial")
    heading = f"{subject} in {format_duration(summary['seconds'])}; {format_objectives(summary)}."
    heading += RUN_STATE_NOTES.get(summary["state"], "")
    if summary["waiting"]:
        heading += f" Waiting for {format_trial_numbers(summary['waiting'])}."
    cards = {"Findings": _render_findings(summary["findings"])}
    if summary["data"]:
        cards["Data"] = _render_definitions((line.label, line.text) for line in list_summary_lines(summary["data"]))
    cards |= _render_best_trial_cards(summary, snippets)
    estimate = format_score_estimate(summary)
    sections = "".join(f"<section><h2>{title}</h2>{body}</section>" for title, body in cards.items() if body)
    return (
        f"<h1>{_escape_html(summary['name'])}</h1><p class=muted>{_escape_html(heading)}</p>"
        f"{estimate and f'<p id=estimate>Score: {_escape_html(estimate)}</p>'}<div class=cards>{sections}</div>"
    )


def _render_findings(findings: list[Finding]) -> str:
    items = ""
    for finding in findings:
        command = f"<code>{_escape_html(finding['command'])}</code>" if finding["command"] else ""
        items += f"<li>{_escape_html(finding['text'])}{command}</li>"
    return items and f"<ul>{items}</ul>"


def _render_best_trial_cards(summary: RunSummary, snippets: dict[str, str]) -> dict[str, str]:
    """Return the HTML body of each card about the best trial of `summary`, by title.

    `snippets` has the text of each copy button, by format name. The caller omits cards with an empty body.
    """
    if not (best_trial := summary["winner"]):
        has_scored_trial = any(trial["score"] is not None for trial in summary["trials"])
        return {f"No trial {'is feasible' if has_scored_trial else 'has succeeded'}": " "}
    if summary["schedule"]:
        changes_by_epoch = {
            f"from epoch {stage['first_epoch']}": format_assignments(stage["changes"])
            for stage in summary["schedule"]
            if stage["changes"]
        }
        title, body = "The course that was kept", _render_definition_list(changes_by_epoch)
    else:
        title = f"Winner: trial {best_trial['trial']}"
        if summary["pareto"]:
            title += f", the best in {_escape_html(summary['metric'])}"
        buttons = "".join(f'<button data-copy="{escape(text)}">{name}</button> ' for name, text in snippets.items())
        body = _render_definition_list(summary["trials"][0]["params"])
        body += f"<p class=muted>Copy at full precision: {buttons}</p>"
    finalists = summary["confirmation"]["finalists"] if summary["confirmation"] else []
    verdicts = {f"trial {finalist['trial']}": _format_verdict(finalist) for finalist in finalists}
    return {
        title: body,
        "Scores": _render_score_table(summary) or _render_definition_list(best_trial["metrics"]),
        "On fresh seeds": _render_definition_list(verdicts),
    }


def _render_score_table(summary: RunSummary) -> str:
    if not (columns := build_score_table(summary)):
        return ""
    rows = [columns, *zip(*columns.values(), strict=True)]
    body = "".join("<tr>" + "".join(f"<td>{_escape_html(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    notes = format_score_notes(summary)
    if summary["ensemble"]:
        notes += f" The ensemble, which predict uses: {format_ensemble_members(summary['ensemble'])}."
    notes = f"{notes} {format_refit_note(summary)}".strip()
    return f"<div class=scroll-x><table class=scores>{body}</table></div><p class=muted>{_escape_html(notes)}</p>"


def _format_verdict(finalist: Finalist) -> str:
    if not finalist["interval"]:
        return finalist["verdict"]
    interval = " to ".join(map(format_value, finalist["interval"]))
    return f"{format_value(finalist['mean'])} ({interval}), {finalist['verdict']}"


def _render_definition_list(values_by_name: dict[str, Any]) -> str:
    return _render_definitions(values_by_name.items())


def _render_definitions(definitions: Iterable[tuple[str, Any]]) -> str:
    entries = "".join(f"<dt>{_escape_html(name)}</dt><dd>{_escape_html(value)}</dd>" for name, value in definitions)
    return entries and f"<dl>{entries}</dl>"
