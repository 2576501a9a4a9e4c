"""Convert the options of a command to overrides of config keys."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from hpsearch.config.settings import ensure_list
from hpsearch.config.yaml_document import read_document
from hpsearch.core.errors import UserError
from hpsearch.tabular import families
from hpsearch.tabular.io.table import normalize_column_name
from hpsearch.tabular.metrics import METRIC_DIRECTIONS, REGRESSION_METRICS

TABLE_OPTIONS = ("target", "task", "ignore", "group", "order_by")
# Any other option, except `ignore`, sets the config key of the same name.
KEY_BY_OPTION = {
    "trials": "search.trials",
    "time": "search.time",
    "target": "trainer.target",
    "task": "trainer.task",
    "group": "trainer.group",
    "order_by": "trainer.order_by",
}

ColumnNames = str | Collection[str]  # one name or several


def build_overrides(
    source: Path | Mapping[str, Any], assignments: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the values that replace those of the config `source`, by dotted key.

    Args:
        source: The path of a config file, or the config as a mapping.
        assignments: Values by dotted config key, as with `--set`.
        options: A command's options by keyword, which take precedence over `assignments` unless they are None.

    Raises:
        UserError: If an option does not apply to the objective of `source`, or contradicts another setting.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if ignored_names := _list_column_names(options.pop("ignore", ())):
        options["ignore"] = ignored_names
    overrides = dict(assignments)
    overrides |= {KEY_BY_OPTION.get(name, name): value for name, value in options.items() if name != "ignore"}
    overrides |= {f"trainer.columns.{name}": "ignore" for name in ignored_names}
    if overrides.get("workers") not in (None, 1) or overrides.get("cluster"):
        overrides.setdefault("strategy", "caviar")
    if options.keys().isdisjoint([*TABLE_OPTIONS, "metric"]) and assignments.keys().isdisjoint(["trainer.task"]):
        return overrides
    data = read_document(source).data if isinstance(source, Path) else source
    if not isinstance(data, Mapping):
        return overrides  # `load_config` reports the error
    if "trainer" not in data and assignments.keys().isdisjoint(["trainer", "trainer.data"]):
        reject_table_options(options, f"{source if isinstance(source, Path) else 'the config'} has no 'trainer:'")
        if "metric" in options and "goal" not in overrides:
            _check_goal(data, options["metric"])
        return overrides
    trainer = data["trainer"] if isinstance(data.get("trainer"), Mapping) else {}
    _check_target_is_not_named(options, overrides.get("trainer.target", trainer.get("target")))
    if "metric" in options:
        overrides["metric"] = list(map(_complete_metric_name, ensure_list(options["metric"])))
        overrides.setdefault("goal", None)  # each of the trainer's metrics has a fixed direction
    if "saved_in" in data and (task := overrides.get("trainer.task")):
        return _reset_settings_of_other_task(data, str(task).lower() == "regression") | overrides
    return overrides


def reject_table_options(options: Mapping[str, Any], reason: str) -> None:
    """Raise UserError if `options` sets one of `TABLE_OPTIONS`. `reason` states why the source is not a table."""
    for name in TABLE_OPTIONS:
        if options.get(name):
            raise UserError(f"{_format_option(name)} applies only to a table, but {reason}. Remove the option.")


def _format_option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _list_column_names(names: Any) -> list[str]:
    """Return `names`, which is one column name or an iterable of them, as strings. A frame's names may be numbers."""
    return list(map(str, names)) if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def _check_target_is_not_named(options: Mapping[str, Any], target: Any) -> None:
    if target is None:
        return
    for option in ("ignore", "group", "order_by"):
        if normalize_column_name(str(target)) in map(
            normalize_column_name, _list_column_names(options.get(option, ()))
        ):
            raise UserError(f"{_format_option(option)} must name a column other than the target, got '{target}'.")


def _complete_metric_name(name: Any) -> Any:
    """Return the trainer's metric that `name` denotes with or without the prefix "val_", or else `name`."""
    full_name = "val_" + str(name).lower().replace("-", "_").removeprefix("val_")
    return full_name if full_name in METRIC_DIRECTIONS else name


def _check_goal(data: Mapping[str, Any], metric: Any) -> None:
    """Raise UserError if `metric` replaces the metric of the config `data`, whose goal is the opposite of its own."""
    from hpsearch.usercode.template_heuristics import infer_goal  # slow to import, and few commands need it

    previous_metric, goal = data.get("metric"), data.get("goal")
    if isinstance(sweep_metric := data.get("metric"), Mapping):
        previous_metric, goal = sweep_metric.get("name"), sweep_metric.get("goal", "minimize")
    if not (isinstance(previous_metric, str) and isinstance(metric, str)) or metric == previous_metric:
        return
    conventional_goal = infer_goal(metric)
    if {conventional_goal, str(goal).lower()} == {"minimize", "maximize"}:
        raise UserError(
            f"--metric {metric} looks like a metric to {conventional_goal}, but the config's goal, for "
            f"{previous_metric}, is {goal}. Add --set goal={conventional_goal}, or --set goal={goal} to keep it."
        )


def _reset_settings_of_other_task(data: Mapping[str, Any], is_regression: bool) -> dict[str, Any]:
    """Return the overrides that remove the metrics and parameters of the other task from the saved config `data`.

    A saved config contains the defaults of its run's task, which the other task would reject.
    """
    overrides: dict[str, Any] = {}
    metric_names = [name for name in ensure_list(data.get("metric")) if name != "weights"]
    if any((str(name) in REGRESSION_METRICS) != is_regression for name in metric_names):
        overrides |= {"metric": None, "goal": None}
    if not is_regression and isinstance(space := data.get("space"), Mapping):
        specs = families.select_family(space).parameter_specs
        regression_names = {name for name, spec in specs.items() if spec.is_regression_only}
        overrides["space"] = {name: entry for name, entry in space.items() if name not in regression_names}
    return overrides
