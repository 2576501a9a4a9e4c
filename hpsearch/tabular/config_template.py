"""Render the default search of a table as a commented config, for `hpsearch init`."""

from typing import get_args

from hpsearch.config.loader import PreparedConfig
from hpsearch.config.yaml_document import format_commented_line
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.io.table import normalize_column_name
from hpsearch.tabular.metrics import get_metric_names
from hpsearch.tabular.objective import TabularObjective
from hpsearch.tabular.settings import ColumnKind, TabularSettings, TrainerSettings

MAX_LISTED_COLUMN_COUNT = 40


def render_table_config_template(prepared_config: PreparedConfig, data_path: str) -> str:
    """Return the YAML of a config equivalent to `prepared_config`. `data_path` is relative to the config file."""
    objective, settings = prepared_config.objective, prepared_config.config.settings
    assert isinstance(objective, TabularObjective) and isinstance(settings, TabularSettings) and settings.trainer
    dataset, family = objective.dataset, objective.task.family
    target_description = f"{dataset.summary['classes']} classes" if dataset.class_names else "a quantity to predict"
    other_metrics = [name for name in get_metric_names(len(dataset.class_names)) if name != settings.metric]
    space_lines = [
        format_commented_line(name, entry, family.parameter_specs[name].description, 2)
        for name, entry in (objective.origin.defaults.space or {}).items()
    ]
    return "\n".join(
        [
            f"# {dataset.summary['rows']:,} rows and {target_description}. Search with: hpsearch run THIS_FILE",
            format_commented_line("name", settings.name),
            "trainer:",
            *_render_trainer_lines(dataset, data_path),
            *_render_split_lines(dataset, settings.trainer),
            *_render_column_lines(dataset, settings.trainer),
            format_commented_line("epochs", settings.epochs, "the most that one trial trains"),
            format_commented_line("metric", settings.metric, f"or {', '.join(other_metrics)}"),
            "space:  # in order of importance",
            *space_lines,
            "search:",
            format_commented_line("trials", settings.search.trials, "or a limit such as time: 10m", 2),
            "",
        ]
    )


def _render_trainer_lines(dataset: Dataset, data_path: str) -> list[str]:
    lines = [
        format_commented_line("data", data_path, "relative to this file", 2),
        format_commented_line("target", dataset.target, "", 2),
        format_commented_line("task", "classification" if dataset.class_names else "regression", "", 2),
        format_commented_line("ensemble", True, "of the best trials; false keeps the winner alone", 2),
        format_commented_line("test", 0.15, "the share of rows kept back to score the final model", 2),
        format_commented_line("refit", True, "after the test, train the final model on all rows", 2),
    ]
    if "positive" in dataset.summary:
        lines.append("  # " + format_commented_line("positive", dataset.summary["positive"], "the rarer class"))
    if dataset.class_names:
        lines.append("  # class_weights: balanced")
    return lines


def _render_split_lines(dataset: Dataset, trainer: TrainerSettings) -> list[str]:
    """Return the split settings that `trainer` declares, or else the setting that overrides an inferred split."""
    lines = []
    if trainer.group:
        lines.append(format_commented_line("group", trainer.group, "equal values stay on one side of the split", 2))
    if trainer.order_by:
        lines.append(format_commented_line("order_by", trainer.order_by, "the latest rows are held out", 2))
    if not lines and (column := dataset.summary.get("ordered_by") or dataset.summary.get("grouped_by")):
        split_kind = "temporal" if dataset.summary.get("ordered_by") else "grouped"
        lines.append(format_commented_line("split", "auto", f"{split_kind}, by '{column}'; or random", 2))
    return lines


def _render_column_lines(dataset: Dataset, trainer: TrainerSettings) -> list[str]:
    """Return the section `columns`: the types that `trainer` declares, then other non-numeric types as comments."""
    entries = [
        (name, column_type.kind, "")
        for name, column_type in dataset.encoder.column_types.items()
        if column_type.kind != "numeric" and column_type.kind in get_args(ColumnKind)
    ]
    entries += [(name, "ignore", reason) for name, reason in dataset.summary["ignored"].items()]
    declared_names = set(map(normalize_column_name, [*trainer.columns, trainer.group or "", trainer.order_by or ""]))
    entries = [entry for entry in entries if normalize_column_name(entry[0]) not in declared_names]
    if not entries and not trainer.columns:
        return []
    comment = "  # as they were read; the rest are numeric. Uncomment one to overrule it." if entries else ""
    return [
        f"  columns:{comment}",
        *(format_commented_line(name, kind, indent=4) for name, kind in trainer.columns.items()),
        *("    # " + format_commented_line(*entry) for entry in entries[:MAX_LISTED_COLUMN_COUNT]),
    ]
