"""Describe how a table was read and split, as text that all formats share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from hpsearch.core.errors import format_list
from hpsearch.objectives.base import Objective
from hpsearch.objectives.supervised import DataSummary, TargetLeak, get_data_summary
from hpsearch.reporting.text import format_count, format_value
from hpsearch.storage.run import Run

MAX_LIST_ITEMS = 12
RANDOM_SPLIT_OPTION = "--set trainer.split=random"
OVERRIDE_HINT = (
    "with --task, --metric NAME, --ignore COLUMN, --group COLUMN or --order-by COLUMN; "
    "a column's type with --set trainer.columns.NAME=TYPE"
)


class SummaryLine(NamedTuple):
    """One labeled line of a data summary."""

    label: str
    text: str
    is_warning: bool = False


def get_declared_settings(run: Run) -> Mapping[str, Any]:
    """Return the `trainer` settings of the config of `run` that affect its scores."""
    return cast(Mapping[str, Any], run.manifest.objective.get("trainer", {}))


def complete_data_summary(data: DataSummary | None, trainer: Mapping[str, Any]) -> DataSummary | None:
    """Return `data` with the keys `text` and `ordered_by`, which JSON output always has.

    The settings `trainer` supply the columns of a declared split, which a stored summary may omit.
    """
    if data is None:
        return None
    defaults: dict[str, Any] = {"text": [], "ordered_by": trainer.get("order_by")}
    if trainer.get("group"):
        defaults["grouped_by"] = trainer["group"]
    return cast(DataSummary, {**data, **{key: data.get(key, value) for key, value in defaults.items()}})


def summarize_objective_data(objective: Objective) -> DataSummary | None:
    """Return the completed data summary of `objective`, or None unless it trains on a table."""
    return complete_data_summary(get_data_summary(objective), objective.identity.get("trainer", {}))


def list_summary_lines(data: DataSummary, max_items: int = MAX_LIST_ITEMS) -> list[SummaryLine]:
    """Return the non-empty lines that describe `data`, with each list truncated to `max_items` entries."""
    names_by_label = {
        "Numbers": [name for name in data["numeric"] if name not in data["dates"]],
        "Dates": data["dates"],
        "Categories": data["categorical"],
        "Text": data.get("text", []),
        "Left out": [f"{name} ({reason})" for name, reason in data["ignored"].items()],
    }
    lines = [
        SummaryLine("Data", _format_row_counts(data)),
        *_describe_target(data, max_items),
        *(SummaryLine(label, format_list(names, max_items)) for label, names in names_by_label.items()),
        SummaryLine("Task", _describe_task_override(data)),
        SummaryLine("Split", _describe_split_override(data)),
        SummaryLine("Second test", format_secondary_test_rows(data) if "secondary_test" in data else ""),
        *(SummaryLine("Leak?", format_leak_message(leak), True) for leak in data.get("leaks", [])[:max_items]),
        *(SummaryLine("Note", note, True) for note in data["notes"]),
        SummaryLine("Override", OVERRIDE_HINT),
    ]
    return [line for line in lines if line.text]


def list_report_lines(data: DataSummary) -> list[SummaryLine]:
    """Return the summary lines of `data` for a text report, whose findings cover the task, the split and leaks."""
    return [line for line in list_summary_lines(data) if line.label in ("Data", "Dates", "Text", "Left out")]


def format_leak_message(leak: TargetLeak) -> str:
    qualifier = ", just by being missing or not" if leak["by_being_missing"] else ""
    return (
        f"'{leak['column']}' alone nearly gives the answer{qualifier}: "
        f"it explains {leak['explained']:.0%} of the target."
    )


def get_other_task(data: DataSummary) -> str:
    return "regression" if data["classes"] else "classification"


def describe_split(data: DataSummary) -> str:
    """Return the temporal or grouped split of `data` with its evidence, or "" if the split is random."""
    timestamp, group = data.get("ordered_by"), data.get("grouped_by")
    sentences = [
        timestamp and f"The split is temporal: the latest rows by '{timestamp}' are held out.",
        group and f"'{group}' repeats, so rows that share a value of it stay on one side of the split.",
        data.get("split_reason"),
    ]
    return " ".join(filter(None, sentences))


def _describe_task_override(data: DataSummary) -> str:
    text = data.get("task_reason", "")
    return text and f"{text} To override: --task {get_other_task(data)}"


def _describe_split_override(data: DataSummary) -> str:
    text = describe_split(data)
    return f"{text} To override: {RANDOM_SPLIT_OPTION}" if "split_reason" in data else text


def _format_row_counts(data: DataSummary) -> str:
    split = data["split"]
    validation = f"{split['validation']:,} validate"
    if split["folds"] > 1:
        validation = (
            f"{split['folds']}-fold {'time-series cross-validation' if data.get('ordered_by') else 'cross-validation'}"
        )
    task = f"{format_count(data['classes'], 'class', 'classes')} of" if data["classes"] else "regression on"
    return (
        f"{format_count(data['rows'], 'row')}, {task} '{data['target']}': "
        f"{split['train']:,} train, {validation}, {split['test']:,} test"
    )


def format_secondary_test_rows(data: DataSummary) -> str:
    """Return the count and description of the secondary test rows of `data`, as in "120 random earlier rows"."""
    return f"{data['split']['secondary_test']:,} {data['secondary_test']}"


def _describe_target(data: DataSummary, max_items: int) -> list[SummaryLine]:
    if "target_range" in data:
        minimum, median, maximum = (format_value(value, 7) for value in data["target_range"])
        return [SummaryLine("Target", f"from {minimum} to {maximum}, with a median of {median}")]
    if not (counts_by_split := data.get("class_counts")):
        return []
    entries = (
        f"{label} ({' / '.join(f'{counts[label]:,}' for counts in counts_by_split.values())})"
        for label in counts_by_split["train"]
    )
    return [
        SummaryLine("Classes", f"{format_list(entries, max_items)}; as train / validation / test rows"),
        SummaryLine("Positive", data.get("positive", "")),
    ]
