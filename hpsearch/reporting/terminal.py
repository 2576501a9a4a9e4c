"""The terminal report of a run: its ranking, best trial, scores and findings."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from rich.console import Console
from rich.text import Text

from hpsearch.core.errors import format_list, format_trial_numbers
from hpsearch.core.files import escape_control_characters
from hpsearch.objectives.supervised import DataSummary
from hpsearch.reporting.console import TableColumn, render_curve_chart, render_table, select_visible_columns
from hpsearch.reporting.data_summary import list_report_lines
from hpsearch.reporting.findings import Finding
from hpsearch.reporting.scores import (
    build_score_table,
    format_ensemble_members,
    format_feature_importances,
    format_refit_note,
    format_score_estimate,
    format_score_notes,
)
from hpsearch.reporting.summary import (
    BestTrialRow,
    ConfirmationSummary,
    ConfusionMatrix,
    RunSummary,
    TrialRow,
    concatenate_stage_curves,
    format_objectives,
    list_secondary_metrics,
)
from hpsearch.reporting.text import (
    MISSING_CELL,
    format_assignments,
    format_count,
    format_duration,
    format_value,
    quote_shell_argument,
)

DEFAULT_RANKING_ROWS = 10
MAX_PARETO_ROWS = 25
MAX_CONFUSION_MATRIX_CLASSES = 12
MARKER_LEGEND = {"*": "stopped early", "…": "cut by the time limit", "†": "trained with older code", "✗": "infeasible"}
# A line is not broken between an option and its value, so that the pair can be copied.
OPTION_SEPARATOR_PATTERN = re.compile(r"(--[a-z-]+) ")
STATUS_STYLES = {"stopped": "dim", "failed": "red", "timeout": "red"}


def print_paragraph(console: Console, text: str, label: str = "", style: str = "") -> None:
    """Print `text` in `style`, wrapped with a hanging indent after the bold `label`. An empty `text` prints nothing."""
    lines = textwrap.wrap(
        OPTION_SEPARATOR_PATTERN.sub(r"\1\0", escape_control_characters(text)),
        max(20, console.width - len(label)),
        break_on_hyphens=False,
        break_long_words=False,
    )
    for index, line in enumerate(line.replace("\0", " ") for line in lines):
        console.print(Text.assemble((" " * len(label) if index else label, "bold"), (line, style)), soft_wrap=True)


def _print_command(console: Console, command: str, label: str = "    ") -> None:
    """Print `command` after `label` without wrapping, so that it can be copied."""
    console.print(Text.assemble((label, "bold"), (escape_control_characters(command), "cyan")), soft_wrap=True)


def _get_epoch_marker(trial: TrialRow) -> str:
    return "…" if trial["cut"] else "*" if trial["status"] == "stopped" else ""


def _get_trial_markers(trial: TrialRow) -> str:
    return "†" * trial["older_code"] + "✗" * (trial["score"] is not None and not trial["feasible"])


def _get_row_style(trial: TrialRow) -> str:
    return "green" if trial["rank"] == 1 and trial["feasible"] else STATUS_STYLES.get(trial["status"], "")


def _list_varying_metrics(trials: list[TrialRow]) -> list[str]:
    """Return the metric names of `trials`, except for metrics with the same value in every trial that has metrics.

    Such constants are typically numbers parsed from a script's startup output.
    """
    trial_metrics = [trial["metrics"] for trial in trials if trial["metrics"]]
    names = list(dict.fromkeys(name for metrics in trial_metrics for name in metrics))
    if len(trial_metrics) < 2:
        return names
    return [name for name in names if len({metrics.get(name) for metrics in trial_metrics}) > 1]


def render_ranking_table(
    trials: list[TrialRow], metric: str, parameter_names: list[str], width: int, secondary_metrics: Sequence[str] = ()
) -> tuple[Text, int]:
    """Return the table of `trials`, and the number of parameter columns that were dropped to fit `width` characters."""

    def build_column(section: Literal["params", "metrics"], name: str, digits: int) -> TableColumn:
        cells = [
            format_value(trial[section][name], digits) if name in trial[section] else MISSING_CELL for trial in trials
        ]
        return TableColumn(format_value(name), cells)

    score_cells = [trial["status"] if trial["score"] is None else format_value(trial["score"], 5) for trial in trials]
    columns = [
        TableColumn("#", [str(trial["rank"]) for trial in trials]),
        TableColumn("trial", [f"{trial['trial']}{_get_trial_markers(trial)}" for trial in trials]),
        TableColumn(format_value(metric), score_cells),
    ]
    columns += [build_column("metrics", name, 5) for name in secondary_metrics if name != metric]
    if any(trial["epochs"] > 1 or trial["cut"] for trial in trials):
        columns.append(TableColumn("ep.", [f"{trial['epochs']}{_get_epoch_marker(trial)}" for trial in trials]))
    columns += [build_column("params", name, 3) for name in parameter_names]
    primary_column_count = len(columns)
    other_metrics = [name for name in _list_varying_metrics(trials) if name not in (metric, *secondary_metrics)]
    columns += [build_column("metrics", name, 4) for name in other_metrics]
    visible_columns = select_visible_columns(columns, width)
    table = render_table(visible_columns, width, [_get_row_style(trial) for trial in trials])
    return table, max(0, primary_column_count - len(visible_columns))


def print_report(console: Console, summary: RunSummary, top: int | None = None) -> None:
    """Print `summary` with its `top` best trials. By default, a multi-objective run lists its Pareto front."""
    print_paragraph(console, _format_heading(summary), style="bold")
    if summary["waiting"]:
        print_paragraph(console, f"Waiting for the result of {format_trial_numbers(summary['waiting'])}.")
    if not summary["trials"]:
        return
    console.print()
    if summary["schedule"] is not None:
        print_schedule(console, summary)
    elif summary["pareto"] and not top:
        _print_pareto_front(console, summary, summary["pareto"])
    else:
        _print_ranking(console, summary, summary["trials"][: top or DEFAULT_RANKING_ROWS])
    if summary["confirmation"]:
        _print_confirmation(console, summary["confirmation"])
    if summary["winner"]:
        _print_best_trial(console, summary, summary["winner"])
    if summary["findings"]:
        _print_findings(console, summary["findings"])


def _format_heading(summary: RunSummary) -> str:
    trials = summary["trials"]
    if summary["schedule"] is not None:
        totals = f"one babysat model, {format_count(trials[0]['epochs'], 'epoch')} trained in all"
    else:
        totals = format_count(len(trials), "trial")
        status_counts = Counter("cut" if trial["cut"] else trial["status"] for trial in trials)
        if len(status_counts) > 1:
            totals += f" ({', '.join(f'{count:,} {status}' for status, count in status_counts.items())})"
        totals += f" in {format_duration(summary['seconds'])}"
    return f"{summary['name']}: {totals}; {format_objectives(summary)}"


def _print_findings(console: Console, findings: list[Finding]) -> None:
    """Print `findings`. A command that consecutive findings share is printed once, after the last such finding."""
    console.print()
    commands = [finding["command"] for finding in findings]
    for finding, next_command in zip_longest(findings, commands[1:]):
        print_paragraph(console, finding["text"], "• ")
        if finding["command"] not in (None, next_command):
            _print_command(console, finding["command"])


def _print_pareto_front(console: Console, summary: RunSummary, pareto_numbers: list[int]) -> None:
    """Print up to `MAX_PARETO_ROWS` trials, evenly spaced along `pareto_numbers`."""
    trials_by_number = {trial["trial"]: trial for trial in summary["trials"]}
    front_size = len(pareto_numbers)
    note = f" ({MAX_PARETO_ROWS} are shown)" if front_size > MAX_PARETO_ROWS else ""
    print_paragraph(
        console, f"The Pareto front has {format_count(front_size, 'trial')}{note}. No other beats one in every metric."
    )
    indexes = {round(row_index * (front_size - 1) / (MAX_PARETO_ROWS - 1)) for row_index in range(MAX_PARETO_ROWS)}
    _print_ranking(console, summary, [trials_by_number[pareto_numbers[index]] for index in sorted(indexes)])


def _print_ranking(console: Console, summary: RunSummary, trials: list[TrialRow]) -> None:
    """Print the table of `trials` and its legend.

    If columns must be dropped, the parameters of the first trial come first, in order of importance.
    """
    metric, secondary_metrics = summary["metric"], list_secondary_metrics(summary)
    table, dropped_count = render_ranking_table(trials, metric, summary["searched"], console.width, secondary_metrics)
    if dropped_count:
        names = sorted(summary["importance"] or summary["searched"], key=lambda name: name not in trials[0]["params"])
        table, dropped_count = render_ranking_table(trials, metric, names, console.width, secondary_metrics)
    console.print(table, soft_wrap=True)
    used_markers = {*map(_get_epoch_marker, trials), *"".join(map(_get_trial_markers, trials))}
    notes = [f"{marker} {meaning}" for marker, meaning in MARKER_LEGEND.items() if marker in used_markers]
    if dropped_count:
        notes.append(f"{format_count(dropped_count, 'more parameter')} in --format csv")
    if omitted_trial_count := len(summary["trials"]) - len(trials):
        notes.append(f"{omitted_trial_count:,} more with --top")
    if summary["pareto"] and len(trials) > len(summary["pareto"]):
        notes.append(f"on the front: {format_list(summary['pareto'])}")
    print_paragraph(console, "; ".join(notes), style="dim")


def _print_confirmation(console: Console, confirmation: ConfirmationSummary) -> None:
    finalists = confirmation["finalists"]
    intervals = [" to ".join(format_value(bound, 5) for bound in finalist["interval"] or ()) for finalist in finalists]
    columns = [
        TableColumn("trial", [str(finalist["trial"]) for finalist in finalists]),
        TableColumn("mean", [format_value(finalist["mean"], 5) for finalist in finalists]),
        TableColumn("95% interval", intervals, max_width=40),
        TableColumn("verdict", [finalist["verdict"] for finalist in finalists], is_right_aligned=False),
    ]
    console.print(f"\nOn {confirmation['seeds']} fresh seeds, which decide the order above:")
    console.print(render_table(columns, console.width))


def _print_best_trial(console: Console, summary: RunSummary, best_trial: BestTrialRow) -> None:
    console.print()
    description = f"trial {best_trial['trial']}"
    if summary["schedule"]:
        description = "the best epoch, with the settings that it had by then"
    if summary["pareto"]:
        description += f", the best in {summary['metric']}"
    print_paragraph(console, f"{description}:  {format_assignments(summary['trials'][0]['params'])}", "Winner   ")
    if summary["data"]:
        _print_model_evaluation(console, summary, summary["data"], best_trial)
        return
    qualifier = "fresh " if summary["confirmation"] else ""
    seed_note = f"  (means on {best_trial['seeds']} {qualifier}seeds)" if best_trial["seeds"] > 1 else ""
    print_paragraph(console, format_assignments(best_trial["metrics"]) + seed_note, "Scores   ")


def _print_model_evaluation(console: Console, summary: RunSummary, data: DataSummary, best_trial: BestTrialRow) -> None:
    if summary["ensemble"]:
        print_paragraph(console, format_ensemble_members(summary["ensemble"]), "Ensemble ")
    console.print()
    for line in list_report_lines(data):
        print_paragraph(console, line.text, f"{line.label:9}")
    print_paragraph(console, format_score_estimate(summary), "Score    ", "bold")
    console.print()
    columns = [
        TableColumn(title, cells, is_right_aligned=bool(title)) for title, cells in build_score_table(summary).items()
    ]
    for optional_title in ("val. winner", "test winner"):
        if len(select_visible_columns(columns, console.width)) < len(columns):
            columns = [column for column in columns if column.title != optional_title]
    console.print(render_table(columns, console.width), soft_wrap=True)
    print_paragraph(console, format_score_notes(summary), style="dim")
    if summary["confusion"]:
        _print_confusion_matrix(console, summary["confusion"])
    console.print()
    print_paragraph(console, format_feature_importances(summary), "Columns  ")
    print_paragraph(console, format_refit_note(summary), "Model    ")
    trial_option = f" --trial {best_trial['trial']}" if summary["pareto"] else ""
    command = f"hpsearch predict {quote_shell_argument(summary['folder'])} NEW_ROWS.csv{trial_option}"
    _print_command(console, command, "Predict  ")


def _print_confusion_matrix(console: Console, matrix: ConfusionMatrix) -> None:
    """Print `matrix` if it fits the width of `console`, and otherwise its most frequent misclassifications."""
    labels, counts = [format_value(label) for label in matrix["classes"]], matrix["counts"]
    columns = [TableColumn("", labels, is_right_aligned=False, max_width=20)]
    for index, label in enumerate(labels):
        columns.append(TableColumn(label, [f"{row[index]:,}" for row in counts], max_width=14))
    console.print()
    fits_console = len(select_visible_columns(columns, console.width)) == len(columns)
    if fits_console and len(labels) <= MAX_CONFUSION_MATRIX_CLASSES:
        print_paragraph(console, "The test rows, by their true class (down) and the predicted one (across):")
        console.print(render_table(columns, console.width), soft_wrap=True)
        return
    misclassifications = [
        (count, true_index, predicted_index)
        for true_index, row in enumerate(counts)
        for predicted_index, count in enumerate(row)
        if count and predicted_index != true_index
    ]
    entries = [
        f"{labels[true_index]} taken for {labels[predicted_index]} ({count:,})"
        for count, true_index, predicted_index in sorted(misclassifications, reverse=True)
    ]
    print_paragraph(console, format_list(entries, 6) or "none", "Mistakes ")


def print_schedule(console: Console, summary: RunSummary) -> None:
    """Print the learning curve of the babysit run in `summary`, and the parameter changes on its current branch."""
    stages = summary["schedule"] or []
    changed_stages = [stage for stage in stages[1:] if stage["changes"]]
    change_epochs = [stage["first_epoch"] for stage in changed_stages]
    console.print(render_curve_chart(concatenate_stage_curves(summary), change_epochs, console.width))
    if stages:
        print_paragraph(console, format_assignments(stages[0]["changes"]), "From epoch 1: ")
    for stage in changed_stages:
        label = f"▲ epoch {stage['first_epoch']} (stage {stage['stage']}): "
        print_paragraph(console, format_assignments(stage["changes"]), label)
    if rolled_back_stages := summary["rolled_back"]:
        epoch_count = sum(len(stage["curve"]) for stage in rolled_back_stages)
        totals = f"{format_count(len(rolled_back_stages), 'other stage')} with {format_count(epoch_count, 'epoch')}"
        print_paragraph(console, f"{totals} rolled back; the page shows them.", style="dim")
