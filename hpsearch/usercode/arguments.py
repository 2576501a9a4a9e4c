"""Substitute a trial's values for the placeholders of a command.

No shell is involved, so a value is never split into several arguments or interpreted.
"""

import copy
import json
import re
from pathlib import Path
from typing import NamedTuple

from hpsearch.core.job import Job
from hpsearch.core.trial import Params
from hpsearch.usercode.argument_formatter import (
    HYDRA_PREFIXES,
    OPTION_LIKE,
    ArgumentFormatter,
    expand_negative_exponent,
    format_hydra_value,
)
from hpsearch.usercode.task import CommandTask

PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}\s]+)\}")
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
PLACEHOLDER_OR_VARIABLE = re.compile(f"{PLACEHOLDER.pattern}|{VARIABLE.pattern}")
SINGLE_VALUE_ARGUMENT = re.compile(r"(?:(?P<flag>\+{0,2}[\w./@-]+)=)?\{(?P<name>[^{}\s]+)\}")
OPTION = re.compile(r"--?[\w.-]+")

# These placeholders pass all parameters as one document, in which dotted names are nested.
DOCUMENT_PLACEHOLDERS = ("json", "yaml", "json_text")
ALL_PARAMETER_PLACEHOLDERS = ("args", *DOCUMENT_PLACEHOLDERS)
BUILT_IN_PLACEHOLDERS = (*ALL_PARAMETER_PLACEHOLDERS, "seed", "directory", "trial", "epochs", "first_epoch")


class CommandLine(NamedTuple):
    """The arguments, the additional environment variables and the metrics path of one trial."""

    argv: list[str]
    environment: dict[str, str]
    metrics_path: str | None


def build_command_line(task: CommandTask, job: Job) -> CommandLine:
    """Return the command of `task` with the values of `job`, and write the files for {json} and {yaml}."""
    return _CommandLineBuilder(task, job).build_command_line()


class _CommandLineBuilder:
    def __init__(self, task: CommandTask, job: Job) -> None:
        self._task, self._job, self._formatter = task, job, task.formatter
        self._values = {
            "seed": job.seed,
            "directory": job.directory,
            "trial": job.number,
            "epochs": job.max_epochs,
            "first_epoch": job.first_epoch,
        } | job.params

    def build_command_line(self) -> CommandLine:
        metrics_path = self._task.metrics_from and PLACEHOLDER.sub(self._expand_match, self._task.metrics_from)
        return CommandLine(self._build_argv(), self._build_environment(), metrics_path)

    def _build_argv(self) -> list[str]:
        formatter, params = self._formatter, self._job.params
        argv: list[str] = []
        for previous_template, template in zip(["", *self._task.argv], self._task.argv, strict=False):
            # An option and its value, as in `--momentum {momentum}`, are removed or replaced together.
            follows_option = template.startswith("{") and OPTION.fullmatch(previous_template)
            start_index = len(argv) - bool(follows_option)
            if template == "{args}":
                if formatter.style != "env":
                    argv += [item for name, value in params.items() for item in formatter.format_parameter(name, value)]
            elif self._has_inactive_parameter(template):
                del argv[start_index:]
            elif (arguments := format_placeholder(formatter, params, previous_template, template)) is not None:
                argv[start_index:] = arguments
            else:
                argv.append(self._expand_argument(template))
        return argv

    def _expand_argument(self, template: str) -> str:
        params, match = self._job.params, PLACEHOLDER.fullmatch(template)
        if match and match[1] in params and self._formatter.script.library:
            return expand_negative_exponent(params[match[1]], self._expand_match(match))
        pattern = PLACEHOLDER_OR_VARIABLE if self._task.wandb else PLACEHOLDER
        return pattern.sub(self._expand_match, template)

    def _build_environment(self) -> dict[str, str]:
        environment = {}
        if self._formatter.style == "env":
            for name, value in self._job.params.items():
                environment[to_environment_variable_name(name)] = self._formatter.format_value(value)
        for name, template in self._task.env.items():
            if not self._has_inactive_parameter(template):
                environment[name] = PLACEHOLDER_OR_VARIABLE.sub(self._expand_match, template)
        return environment

    def _has_inactive_parameter(self, template: str) -> bool:
        """Return whether `template` refers to a conditional parameter that this trial does not have."""
        names = PLACEHOLDER.findall(template)
        return any(name in self._task.parameter_names and name not in self._job.params for name in names)

    def _expand_match(self, match: re.Match[str]) -> str:
        """Return the replacement text for a placeholder (group 1 of `match`) or an environment variable (group 2)."""
        name = match[1]
        if name is None:
            return self._task.variables[match[2]]
        if name in self._values:
            return self._formatter.format_value(self._values[name])
        if name not in DOCUMENT_PLACEHOLDERS:
            return match[0]
        document = nest_params(self._job.params, flatten_conflicts=self._task.wandb)
        if name == "json_text":
            return json.dumps(document)
        return _write_parameter_file(document, Path(self._job.directory), name)


def format_placeholder(
    formatter: ArgumentFormatter, params: Params, previous_template: str, template: str
) -> list[str] | None:
    """Return the arguments, including the flag, for the `template` `--flag={name}`, `{name}` or Hydra's `key={name}`.

    For `{name}`, the flag is `previous_template`. Return None if `template` has another form, if the name is not in
    `params`, or if the script does not declare the flag.
    """
    match = SINGLE_VALUE_ARGUMENT.fullmatch(template)
    if not match or match["name"] not in params:
        return None
    option, value = match["flag"] or previous_template, params[match["name"]]
    if formatter.style in HYDRA_PREFIXES and match["flag"] and not option.startswith("-"):
        return [f"{option}={format_hydra_value(value)}"]
    name = option.lstrip("-")
    flag = formatter.script.find_flag(name) if OPTION.fullmatch(option) else None
    if not flag or not (option.startswith("--") or option in flag.get_option_strings()):
        return None
    is_scalar = not isinstance(value, list | tuple) and value is not None
    # A scalar may be one of several arguments, as in `--betas {beta1} {beta2}`.
    is_single_argument = value is not None if flag.kind == "value" else flag.kind == "sequence" and is_scalar
    if not is_single_argument or flag.extends_default or flag.constants or len(formatter.script.find_flags(name)) > 1:
        return formatter.format_parameter(name, value)
    text = formatter.format_argument(flag, value)
    if not match["flag"]:
        text = expand_negative_exponent(value, text)
    return [f"{option}={text}"] if match["flag"] or OPTION_LIKE.match(text) else [option, text]


def nest_params(params: Params, flatten_conflicts: bool = False) -> Params:
    """Return `params` with dotted names as nested dicts.

    If `params` has both `a` and `a.b`, the latter overrides the key `b` in the value of `a`. With `flatten_conflicts`,
    `a.b` instead stays a top-level key, as W&B's agent passes it.
    """
    root: Params = {}
    for name in sorted(params, key=lambda name: name.count(".")):
        is_flat = flatten_conflicts and any(name.startswith(f"{other_name}.") for other_name in params)
        *section_names, key = [name] if is_flat else name.split(".")
        section = root
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[key] = copy.deepcopy(params[name])
    return root


def _write_parameter_file(document: Params, directory: Path, file_format: str) -> str:
    """Write `document` in `file_format` to params.json or params.yaml in `directory`, and return the file's path."""
    import yaml

    path = directory / f"params.{file_format}"
    text = json.dumps(document, indent=1) if file_format == "json" else yaml.safe_dump(document, sort_keys=False)
    path.write_text(text)
    return str(path)


def to_environment_variable_name(parameter: str) -> str:
    """Return the name of the variable that passes `parameter` when the setting `flags` is "env"."""
    return re.sub(r"\W", "_", parameter).upper()
