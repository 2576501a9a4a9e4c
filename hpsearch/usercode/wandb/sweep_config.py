"""Convert a W&B sweep file to a config, with a note for each setting that has no equivalent.

The file is parsed as YAML 1.1, as W&B's client parses it: `no` and `off` are false, and `010` is 8.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

import yaml

from hpsearch.config.search_space import MAX_CHOICES
from hpsearch.config.yaml_document import ConfigDocument, KeyPath
from hpsearch.core.errors import format_suggestion
from hpsearch.core.search_space.distributions import is_number
from hpsearch.source_tracking.static_scan import SCRIPT_SUFFIXES

TAG_PREFIX = "tag:yaml.org,2002:"
SEARCH_METHODS = {"grid": "grid", "random": "random", "bayes": "coarse_to_fine"}
# This maps each macro that passes the parameters to the equivalent placeholder and the value of `flags`.
ARGUMENT_MACROS = {
    "args": ("{args}", "equals"),
    "args_no_boolean_flags": ("{args}", "equals"),
    "args_no_equals": ("{args}", "space"),
    "args_no_hyphens": ("{args}", "hydra"),
    "args_append_hydra": ("{args}", "hydra_add"),
    "args_override_hydra": ("{args}", "hydra_force"),
    "args_json": ("{json_text}", "equals"),
    "args_json_file": ("{json}", "equals"),
}
DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
SERVICE_KEYS = ("description", "project", "entity", "apiVersion", "kind", "controller")
SUPPORTED_KEYS = {
    "method",
    "parameters",
    "program",
    "command",
    "metric",
    "metrics",
    "early_terminate",
    "run_cap",
    "name",
}
UNIFORM_DISTRIBUTIONS = (
    *("uniform", "int_uniform", "log_uniform", "log_uniform_values"),
    *("inv_log_uniform", "inv_log_uniform_values"),
)
NONUNIFORM_DISTRIBUTIONS = ("normal", "log_normal", "beta")
DISTRIBUTIONS = UNIFORM_DISTRIBUTIONS + NONUNIFORM_DISTRIBUTIONS
# A normal distribution is replaced by its mean plus or minus this many standard deviations, which covers 99% of its
# probability mass.
NORMAL_RANGE_SIGMAS = 2.5


class _SweepLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping for `node`. Keys such as `on` and `null` remain strings, since they name parameters."""
        self.flatten_mapping(node)
        for key_node, _ in node.value:
            if key_node.tag in (f"{TAG_PREFIX}bool", f"{TAG_PREFIX}null"):
                key_node.tag = f"{TAG_PREFIX}str"
        return super().construct_mapping(node, deep)


# PyYAML parses 1e-5 as a string. W&B's client sends that string to the service unquoted, so it denotes a number.
_SweepLoader.add_implicit_resolver(
    f"{TAG_PREFIX}float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$|[-+]\.\d+$"), list("-+.0123456789")
)
_SweepLoader.add_constructor(f"{TAG_PREFIX}timestamp", lambda loader, node: node.value)  # JSON has no dates


def _load_sweep(document: ConfigDocument) -> dict[str, Any]:
    if document.source is None:
        return document.data
    try:
        return yaml.load(document.source, _SweepLoader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        document.raise_error((), f"a sweep file must be valid YAML 1.1: {error.problem}{line}.")
    except (ValueError, LookupError) as error:
        document.raise_error((), f"a value does not match its YAML 1.1 type ({error}). Put it in quotes.")


def is_sweep(data: dict[str, Any]) -> bool:
    """Return whether `data` is a sweep config, either at the top level or under the key `sweep`."""
    sweep = data["sweep"] if isinstance(data.get("sweep"), dict) else data
    return "parameters" in sweep and "space" not in sweep


def convert_sweep(document: ConfigDocument) -> list[str]:
    """Convert the sweep in `document` to a config, and return the notes on the differences.

    The conversion is in place, so that later errors still name the line in the sweep file.

    Raises:
        UserError: The sweep is invalid, or uses a method, macro or distribution that has no equivalent.
    """
    converter = SweepConverter(document)
    document.data = converter.build_config()
    for config_key_path, sweep_key_path in converter.source_key_paths.items():
        if line_number := document.line_numbers.get((*converter.root_key_path, *sweep_key_path)):
            document.line_numbers[config_key_path] = line_number
    return converter.notes


class SweepConverter:
    """Builds the config for the sweep in `document`.

    Attributes:
        root_key_path: The key path of the sweep within `document`.
        notes: The descriptions of the settings that were changed or dropped.
        source_key_paths: The key path in the sweep for each key path in the config.
    """

    def __init__(self, document: ConfigDocument) -> None:
        self.document = document
        self.root_key_path = ("sweep",) if "parameters" not in document.data else ()
        data = _load_sweep(document)
        self.sweep = data["sweep"] if self.root_key_path else data
        self.notes: list[str] = []
        self.source_key_paths: dict[KeyPath, KeyPath] = {}
        self._is_grid = False

    def build_config(self) -> dict[str, Any]:
        """Return the config, and fill `notes` and `source_key_paths`."""
        method = self._convert_method()
        self._is_grid = method == "grid"
        space = dict(self._convert_parameters(self.sweep["parameters"], ("parameters",), ""))
        search = self._build_search_settings(method)
        self._record_ignored_keys()
        config: dict[str, Any] = {}
        if name := self.sweep.get("name"):
            config["name"] = re.sub(r"[^\w.-]+", "-", str(name)).strip("-.")[:100]
        command_settings = self._convert_command(space)
        config |= self._select_directory(command_settings["command"]) | command_settings
        return config | {"wandb": True} | self._convert_metrics() | {"space": space, "search": search}

    def _raise_error(self, key_path: KeyPath, message: str) -> NoReturn:
        self.document.raise_error((*self.root_key_path, *key_path), message)

    def _convert_method(self) -> str:
        method = str(self.sweep.get("method")).lower()
        if method == "custom" and "metrics" in self.sweep:  # the only method that W&B accepts with several metrics
            method = "bayes"
            self.notes.append(f"method custom is run as {SEARCH_METHODS[method]}, which searches for the Pareto front.")
        if method not in SEARCH_METHODS:
            suggestion = format_suggestion(method, SEARCH_METHODS)
            self._raise_error(("method",), f"'{self.sweep.get('method', '')}' has no equivalent. {suggestion}")
        return SEARCH_METHODS[method]

    def _build_search_settings(self, method: str) -> dict[str, Any]:
        search: dict[str, Any] = {"method": method}
        if "run_cap" in self.sweep:
            search["trials"] = self.sweep["run_cap"]
            self.source_key_paths["search", "trials"] = ("run_cap",)
        elif not self._is_grid:
            self.notes.append("run_cap is not set, so the search ends after 60 trials, or as --trials or --time says.")
        search["early_stopping"] = bool(self.sweep.get("early_terminate"))
        if search["early_stopping"]:
            self.notes.append("early_terminate turns on hpsearch's own early stopping; its brackets are not used.")
        return search

    def _record_ignored_keys(self) -> None:
        for key in self.sweep.keys() - {*SUPPORTED_KEYS, *SERVICE_KEYS}:
            self.notes.append(f"{key} has no equivalent, and is left out.")
        if service_keys := [key for key in SERVICE_KEYS if key in self.sweep]:
            self.notes.append(f"{', '.join(service_keys)}: these matter only to W&B's service, and are left out.")

    def _select_directory(self, argv: list[str]) -> dict[str, str]:
        """Return the setting that runs `argv` in the current directory, as W&B's agent does.

        The result is empty, which selects the sweep file's directory, if the script exists only in that directory.
        """
        sweep_directory = Path(self.document.name).parent
        if self.document.source is None or sweep_directory.resolve() == Path.cwd():
            return {}
        modules = [module.replace(".", "/") for option, module in pairwise(argv) if option == "-m"]
        scripts = [item for item in argv if item == self.sweep.get("program") or item.lower().endswith(SCRIPT_SUFFIXES)]
        scripts += [module + suffix for module in modules for suffix in (".py", "/__main__.py")] + argv[:1]
        for script in scripts:
            if not os.path.isfile(script) and os.path.isfile(sweep_directory / script):
                return {}
        return {"folder": str(Path.cwd())}

    def _convert_metrics(self) -> dict[str, Any]:
        if "metrics" not in self.sweep:
            name, goal = self._convert_metric(self.sweep.get("metric"), ("metric",))
            return {"metric": name, "goal": goal}
        entries = self.sweep["metrics"]
        if "metric" in self.sweep:
            self._raise_error(("metrics",), "a sweep has either 'metric' or 'metrics'. Remove one.")
        if not isinstance(entries, list) or not entries:
            self._raise_error(("metrics",), "must be a list, as in [{name: loss, goal: minimize}, {name: size}].")
        self.source_key_paths["metric",] = ("metrics",)
        metrics = [self._convert_metric(entry, ("metrics", index)) for index, entry in enumerate(entries)]
        return {"metric": [name for name, _ in metrics], "goal": [goal for _, goal in metrics]}

    def _convert_metric(self, metric: Any, key_path: KeyPath) -> tuple[str, str]:
        """Return the name and goal of `metric`."""
        if not isinstance(metric, dict) or "name" not in metric:
            self._raise_error(key_path, "hpsearch ranks the trials, so it needs metric: {name: NAME, goal: minimize}.")
        goal = str(metric.get("goal", "minimize")).lower()
        if goal[:3] not in ("min", "max"):
            self._raise_error((*key_path, "goal"), f"must be minimize or maximize, got '{goal}'.")
        if goal not in ("minimize", "maximize"):
            self.notes.append(f"metric.goal '{goal}' is taken as {goal[:3]}imize; W&B itself would minimize.")
        self.notes += [f"metric.{key} has no equivalent, and is left out." for key in metric.keys() - {"name", "goal"}]
        return metric["name"], f"{goal[:3]}imize"

    def _convert_command(self, space: dict[str, Any]) -> dict[str, Any]:
        """Return the setting `command`, with `flags` and `switches` if the sweep's macros require them."""
        argv: list[str] = []
        format_settings: dict[str, Any] = {}
        command = self.sweep.get("command", DEFAULT_COMMAND)
        self.source_key_paths["command",] = ("command",) if "command" in self.sweep else ("program",)
        for argument in map(str, command if isinstance(command, list) else str(command).split()):
            macro = argument[2:-1] if re.fullmatch(r"\$\{\w+\}", argument) else None
            if macro is None:
                argv.append(argument.replace("${envvar:", "${"))
            elif macro in ARGUMENT_MACROS:
                placeholder, style = ARGUMENT_MACROS[macro]
                argv.append(placeholder)
                format_settings = {} if style == "equals" else {"flags": style}
                if macro == "args_no_boolean_flags":
                    format_settings["switches"] = [name for name, entry in space.items() if _is_boolean(entry)]
            elif macro != "env":
                argv.append(self._expand_macro(macro))
        if argv and re.fullmatch(r"\w+=.*", argv[0]):
            argv.insert(0, "env")
        return {"command": argv} | format_settings

    def _expand_macro(self, macro: str) -> str:
        if macro == "interpreter":
            return "python"
        if macro != "program":
            suggestion = format_suggestion(macro, [*ARGUMENT_MACROS, "program", "interpreter"])
            self._raise_error(("command",), f"there is no macro ${{{macro}}}. {suggestion}")
        if not self.sweep.get("program"):
            self._raise_error(("program",), "missing. Set it to the script to run.")
        return str(self.sweep["program"])

    def _convert_parameters(self, entries: Any, key_path: KeyPath, prefix: str) -> Iterator[tuple[str, Any]]:
        """Yield the dotted name, starting with `prefix`, and the space entry of each parameter in `entries`."""
        if not isinstance(entries, dict) or not entries:
            self._raise_error(key_path, "must be a non-empty mapping of parameters, indented beneath this key.")
        entries = {str(name): entry for name, entry in entries.items()}
        for name, entry in sorted(entries.items()) if self._is_grid else entries.items():
            entry_path, dotted_name = (*key_path, name), prefix + name
            if isinstance(entry, dict) and entry.keys() == {"parameters"}:
                self.notes.append(f"{dotted_name} is nested: as flags, its parameters are spelt {name}.NAME.")
                yield from self._convert_parameters(entry["parameters"], (*entry_path, "parameters"), f"{dotted_name}.")
            elif ("space", dotted_name) in self.source_key_paths:
                self._raise_error(entry_path, f"'{dotted_name}' is both a nested and a dotted parameter. Rename one.")
            else:
                self.source_key_paths["space", dotted_name] = entry_path
                yield (
                    dotted_name,
                    self._convert_entry(entry if isinstance(entry, dict) else {"value": entry}, entry_path),
                )

    def _convert_entry(self, entry: dict[str, Any], key_path: KeyPath) -> Any:
        if "value" in entry:
            return {"value": entry["value"]} if isinstance(entry["value"], list | dict) else entry["value"]
        if "values" not in entry:
            return self._convert_distribution(entry, key_path)
        if "probabilities" in entry:
            self.notes.append(f"{key_path[-1]}: probabilities have no equivalent, so its values are equally likely.")
        values = entry["values"] if isinstance(entry["values"], list) else [entry["values"]]
        return list({repr(value): value for value in values}.values())

    def _convert_distribution(self, entry: dict[str, Any], key_path: KeyPath) -> dict[str, Any] | list[float]:
        """Return the range, or the list of grid values, for the numeric distribution `entry`."""
        name = key_path[-1]
        arguments = {key: self._parse_number(entry[key], (*key_path, key)) for key in entry.keys() - {"distribution"}}
        has_integer_bounds = all(isinstance(arguments.get(key), int) for key in ("min", "max"))
        distribution = str(entry.get("distribution", "")) or ("int_uniform" if has_integer_bounds else "uniform")
        base_distribution = distribution.removeprefix("q_")
        step = arguments.get("q", 1.0) if distribution.startswith("q_") else None
        if step is not None and step == int(step):
            step = int(step)
        if base_distribution not in DISTRIBUTIONS:
            suggestion = format_suggestion(distribution, DISTRIBUTIONS)
            self._raise_error((*key_path, "distribution"), f"unknown value '{distribution}'. {suggestion}")
        try:
            low, high = _compute_bounds(base_distribution, arguments)
        except KeyError, OverflowError:
            unit = ", as exponents of e" if base_distribution.endswith("log_uniform") else ""
            self._raise_error(key_path, f"{distribution} needs a min and a max{unit}.")
        if base_distribution in NONUNIFORM_DISTRIBUTIONS:
            self.notes.append(
                f"{name}: {distribution} has no equivalent, so it is drawn evenly from {low:.4g} to {high:.4g}."
            )
        if self._is_grid and distribution == "q_uniform" and step:
            self.notes.append(f"{name}: as in W&B, a grid of q_uniform leaves out its max.")
            return self._list_grid_values(low, high, step, key_path)
        return _build_range_entry(base_distribution, low, high, step)

    def _list_grid_values(self, low: float, high: float, step: float, key_path: KeyPath) -> list[float]:
        """Return the values from `low` up to but excluding `high`, at intervals of `step`."""
        value_count = (high - low) / step
        if value_count > MAX_CHOICES:
            self._raise_error(
                key_path, f"q={step} gives {value_count:,.0f} values, and the limit is {MAX_CHOICES:,}. Increase q."
            )
        values = [float(f"{low + index * step:.12g}") for index in range(math.ceil(max(value_count, 0) - 1e-9))]
        return [int(value) if value.is_integer() else value for value in values]

    def _parse_number(self, value: Any, key_path: KeyPath) -> float:
        with suppress(TypeError, ValueError):
            if math.isfinite(number := value if is_number(value) else float(value)):
                return number
        self._raise_error(key_path, f"must be a number, got {value!r:.40}.")


def _compute_bounds(distribution: str, arguments: dict[str, float]) -> tuple[float, float]:
    """Return the minimum and maximum of the range that replaces the unquantized `distribution` with `arguments`."""
    if distribution == "beta":
        return 0.0, 1.0
    if distribution in NONUNIFORM_DISTRIBUTIONS:
        mean, half_width = arguments.get("mu", 0), NORMAL_RANGE_SIGMAS * arguments.get("sigma", 1)
        low, high = mean - half_width, mean + half_width
    else:
        low, high = arguments["min"], arguments["max"]
    if distribution == "inv_log_uniform":
        low, high = -high, -low
    return (math.exp(low), math.exp(high)) if distribution.endswith(("log_uniform", "log_normal")) else (low, high)


def _build_range_entry(distribution: str, low: float, high: float, step: float | None) -> dict[str, Any]:
    is_integer = distribution == "int_uniform" or isinstance(step, int)
    if is_integer:
        # Rounding is needed because exp(log(256)) is slightly below 256.
        low, high = math.ceil(round(low, 9)), math.floor(round(high, 9))
    entry: dict[str, Any] = {"min": low, "max": high}
    if "log" in distribution:
        entry["scale"] = "log"
    entry["type"] = "int" if is_integer else "float"
    if step:
        entry["step"] = step
    return entry


def _is_boolean(entry: Any) -> bool:
    return all(isinstance(value, bool) for value in (entry if isinstance(entry, list) else [entry]))
