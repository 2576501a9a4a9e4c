"""Check, before any trial runs, that each parameter reaches the intended flag of the script with its value.

The script's flags also determine how each parameter is formatted, so this module creates the `ArgumentFormatter`.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hpsearch.config.loader import Config
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.search_space import CategoricalParameter, SearchSpace
from hpsearch.core.trial import Params
from hpsearch.usercode.argument_formatter import HYDRA_PREFIXES, OPTION_LIKE, ArgumentFormatError, ArgumentFormatter
from hpsearch.usercode.arguments import DOCUMENT_PLACEHOLDERS, OPTION, PLACEHOLDER, format_placeholder
from hpsearch.usercode.flag_parsers import UNKNOWN_VALUE, Script, read_script_flags
from hpsearch.usercode.flag_parsers.model import find_abbreviated_name, find_nearest_name, normalize_name
from hpsearch.usercode.placeholder_checks import are_mutually_exclusive, find_placeholders
from hpsearch.usercode.settings import CommandSettings

# These programs run the script that follows their options, and pass the remaining arguments to that script unchanged.
LAUNCHER = re.compile(r"(python|pypy)[\d.]*t?|torchrun|accelerate|deepspeed|uv|torch\.distributed\.(run|launch)")
SAMPLE_COUNT = 64  # the number of values that are checked for a range or a derived parameter


class EntryPoint(NamedTuple):
    """The Python file that receives a command's arguments, and the index in `argv` of its first argument."""

    path: Path
    argument_index: int


class Binding(NamedTuple):
    """One occurrence of the parameter `name` in the command: in `template`, which is `argv[template_index]`."""

    name: str
    template: str
    previous_template: str
    template_index: int

    @property
    def option(self) -> str | None:
        """The option string that precedes the parameter's value in the command, or None."""
        option = self.template.partition("=")[0] if self.template.startswith("-") else self.previous_template
        is_option = OPTION.fullmatch(option) and OPTION_LIKE.match(option) and option != "--"
        return option if is_option and self.template != "{args}" else None


class ArgumentSetup(NamedTuple):
    """The result of reading a script's flags.

    Attributes:
        formatter: Converts parameter values to the script's arguments.
        defaults: The script's default value for each parameter whose flag has a literal default.
        depends_on_parser: Whether the script's flags change the format of any value.
    """

    formatter: ArgumentFormatter
    defaults: Params
    depends_on_parser: bool


def prepare_arguments(config: Config, settings: CommandSettings, argv: list[str], sources: list[Path]) -> ArgumentSetup:
    """Return the `ArgumentSetup` for the flags in `sources`, after checking each parameter in `argv` against them.

    Raises:
        UserError: A parameter would reach the wrong flag or no flag, or would arrive as a different value.
    """
    entry_point = _find_entry_point(argv, config.project_directory, sources)
    script = read_script_flags(sources, entry_point.path if entry_point else None)
    style = "hydra" if script.library == "hydra" and "flags" not in settings.model_fields_set else settings.flags
    formatter = ArgumentFormatter(style, settings.switches, script, uses_python_literals=settings.wandb)
    placeholders = find_placeholders(settings, argv)
    _check_flags(config, settings, formatter, argv, entry_point.argument_index if entry_point else 0)
    depends_on_parser = "args" in placeholders and _depends_on_parser(config, formatter)
    fixed_options = {template.partition("=")[0] for template in argv}
    flags = {name: script.find_flag(name) for name in config.space.parameters_by_name}
    defaults = {
        name: flag.default
        for name, flag in flags.items()
        if flag and flag.default is not UNKNOWN_VALUE and not flag.required and flag.option not in fixed_options
    }
    return ArgumentSetup(formatter, defaults, depends_on_parser)


def _depends_on_parser(config: Config, formatter: ArgumentFormatter) -> bool:
    """Return whether the flags in `formatter.script` change the format of any categorical value in `config.space`.

    Values of type str, int and float are not compared.
    """
    default_formatter = replace(formatter, script=Script())
    for parameter in config.space.parameters:
        for value in parameter.values if isinstance(parameter, CategoricalParameter) else ():
            if type(value) in (str, int, float):
                continue
            # A value that cannot be formatted passes `_check_flags` only if no trial passes that value as a flag.
            with suppress(ArgumentFormatError):
                arguments = formatter.format_parameter(parameter.name, value)
                if arguments != default_formatter.format_parameter(parameter.name, value):
                    return True
    return False


def _find_entry_point(argv: list[str], directory: Path, sources: list[Path]) -> EntryPoint | None:
    """Return the file among `sources` that receives the arguments of `argv`, which runs in `directory`.

    Return None if the arguments go to another program, such as a shell script or an installed module.
    """
    sources_by_path = {os.path.abspath(source): source for source in sources}
    has_launcher = False
    for index, template in enumerate(argv):
        if LAUNCHER.fullmatch(os.path.basename(template)):
            has_launcher = True
            continue
        if index and argv[index - 1] == "-m":
            stem = template.replace(".", os.sep)
            candidates = [os.path.join(stem, "__main__.py"), f"{stem}.py"]
        elif template.endswith(".py") and "=" not in template:
            candidates = [template]
        elif template == "-c" or template.endswith((".sh", ".bash")):
            return None
        else:
            continue
        paths = [sources_by_path.get(os.path.abspath(directory / candidate)) for candidate in candidates]
        path = next(filter(None, paths), None)
        return EntryPoint(path, index + 1) if path and (has_launcher or index == 0) else None
    return None


def _check_flags(
    config: Config, settings: CommandSettings, formatter: ArgumentFormatter, argv: list[str], argument_index: int
) -> None:
    """Raise `UserError` if a parameter in `argv` does not reach its flag with its value.

    The arguments before `argument_index` belong to a launcher such as torchrun, and are not checked.
    """
    script, sample_values = formatter.script, _sample_values(config.space)
    bindings = list(_find_bindings(argv, list(sample_values), passes_args=formatter.style != "env"))
    script_bindings = [binding for binding in bindings if binding.template_index >= argument_index]
    checks_names = script.is_complete and not (settings.wandb and script.reads_wandb_config)
    for binding in script_bindings:
        values = sample_values[binding.name]
        _check_parsed_declaration(config, formatter, binding, values)
        options = _format_options(config, formatter, binding, values)
        for option in sorted(options if checks_names and formatter.style not in HYDRA_PREFIXES else ()):
            if _is_accepted(script, option):
                continue
            is_optional = _has_other_consumer(config.space, settings, argv, binding, bindings, script)
            if not is_optional or _find_prefix_matches(script, option):
                _raise_unknown_option_error(config, script, binding, option)
    names = [binding.name for binding in script_bindings if binding.template == "{args}"]
    _check_distinct_flags(config, script, list(dict.fromkeys(names)))


def _sample_values(space: SearchSpace) -> dict[str, list[Any]]:
    """Return, by name, all values of each categorical parameter in `space` and a sample of each other parameter."""
    unit_values = np.linspace(0, 1, SAMPLE_COUNT)
    values = {
        parameter.name: parameter.values
        if isinstance(parameter, CategoricalParameter)
        else parameter.decode_values(unit_values)
        for parameter in space.parameters
    }
    try:
        points = space.decode_points(np.random.default_rng(0).random((SAMPLE_COUNT, len(space.tunable_parameters))))
        points = [point for point in points if space.satisfies_constraints(point)]
    except UserError:  # a formula that fails at a sampled point is reported if a trial reaches that point
        points = []
    constrained_names = {name for name in values if any(name in str(text) for text in space.constraints)}
    for name in (
        *space.derived_expressions,
        *constrained_names,
    ):  # a constraint may exclude the values that a flag rejects
        values[name] = [point[name] for point in points if name in point]
    return values


def _find_bindings(argv: list[str], names: list[str], passes_args: bool) -> Iterator[Binding]:
    for index, (previous_template, template) in enumerate(pairwise(["", *argv])):
        template_names = names if template == "{args}" and passes_args else PLACEHOLDER.findall(template)
        yield from (Binding(name, template, previous_template, index) for name in template_names if name in names)


def _format_options(config: Config, formatter: ArgumentFormatter, binding: Binding, values: list[Any]) -> set[str]:
    """Return the option strings that are passed when the parameter of `binding` has each of `values`.

    Raise `UserError` if the parameter's flag cannot yield one of `values`.
    """
    options: set[str] = set()
    for value in values:
        try:
            if binding.template == "{args}":
                arguments: list[str] | None = formatter.format_parameter(binding.name, value)
            else:
                arguments = format_placeholder(
                    formatter, {binding.name: value}, binding.previous_template, binding.template
                )
        except ArgumentFormatError as error:
            _raise_parameter_error(config, binding.name, f"the script's {error}. Change the config or the flag.")
        if arguments is None:
            arguments = [binding.option] if binding.option else []
        options.update(argument.partition("=")[0] for argument in arguments[:1])
    return options


def _check_parsed_declaration(
    config: Config, formatter: ArgumentFormatter, binding: Binding, values: list[Any]
) -> None:
    """Raise `UserError` if the format of `values` depends on a flag declaration that this interpreter cannot parse."""
    name = binding.name if binding.template == "{args}" else (binding.option or "").lstrip("-")
    if not name or name in formatter.switches or formatter.script.find_flag(name) or formatter.style in HYDRA_PREFIXES:
        return
    if all(type(value) in (str, int, float) for value in values):
        return
    for source in formatter.script.unparsed_sources:
        if re.search(rf"(?<![^\W_]){re.escape(normalize_name(name))}\b", normalize_name(source.text)):
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            _raise_parameter_error(
                config,
                binding.name,
                f"Python {version}, which runs hpsearch, cannot parse {source.location}, so the format of true, false, "
                "null and lists for this flag is unknown. Fix the syntax, or install hpsearch in the script's Python.",
            )


def _is_accepted(script: Script, option: str) -> bool:
    """Return whether the parser of `script` accepts `option`, without resolving it to an unrelated flag."""
    options = script.get_option_strings()
    if option in options:
        return True
    if script.library == "fire":  # fire accepts dashes for underscores, and a unique first letter
        return script.find_flag(option.lstrip("-")) is not None or len(option.lstrip("-")) == 1
    if not option.startswith("--"):
        return all(f"-{letter}" in options for letter in option[1:])
    names = [other[2:] for other in options if other.startswith("--")]
    return script.allows_abbreviations and find_abbreviated_name(option[2:], names) is not None


def _find_prefix_matches(script: Script, option: str) -> list[str]:
    options = script.get_option_strings() if script.allows_abbreviations else ()
    return sorted(other for other in options if other.startswith(option))


def _has_other_consumer(
    space: SearchSpace,
    settings: CommandSettings,
    argv: list[str],
    binding: Binding,
    bindings: list[Binding],
    script: Script,
) -> bool:
    """Return whether the parameter `binding.name` takes effect even if `parse_known_args` discards `binding`."""
    placeholders = {name for template in argv for name in PLACEHOLDER.findall(template)}
    variable_placeholders = {name for text in settings.env.values() for name in PLACEHOLDER.findall(text)}
    other_bindings = [other for other in bindings if other.name == binding.name and other != binding]
    return (
        bool((placeholders | variable_placeholders).intersection(DOCUMENT_PLACEHOLDERS))
        or settings.flags == "env"
        or binding.name in variable_placeholders
        or any(other.template != "{args}" or script.find_flag(other.name) for other in other_bindings)
        or any(binding.name in formula.referenced_names for formula in space.formulas.values())
        or any(binding.name in parameter.conditions for parameter in space.parameters)
    )


def _raise_unknown_option_error(config: Config, script: Script, binding: Binding, option: str) -> NoReturn:
    options_by_name = {other.lstrip("-"): other for other in sorted(script.get_option_strings(), reverse=True)}
    message = f"the script has no flag {option}"
    if len(prefix_matches := _find_prefix_matches(script, option)) == 1:
        message += f", and argparse would read it as {prefix_matches[0]}"
    nearest_name = find_nearest_name(option.lstrip("-"), options_by_name)
    if nearest_name is None:
        remedy = f"Use one of: {format_list(sorted(options_by_name.values()))}."
    elif binding.template == "{args}":
        remedy = f"Did you mean {options_by_name[nearest_name]}? If so, rename the parameter to '{nearest_name}'."
    else:
        remedy = f"Did you mean {options_by_name[nearest_name]}? If so, write that in 'command:'."
    _raise_parameter_error(config, binding.name, f"{message}. {remedy}")


def _check_distinct_flags(config: Config, script: Script, names: list[str]) -> None:
    """Raise `UserError` if two of the parameters `names` would set the same flag of `script` in one trial."""
    flags = {name: flag for name in names if (flag := script.find_flag(name))}
    for first_name, second_name in combinations(flags, 2):
        if flags[first_name] is flags[second_name] and not are_mutually_exclusive(
            config.space, first_name, second_name
        ):
            _raise_parameter_error(
                config,
                second_name,
                f"'{first_name}' and '{second_name}' both set the script's flag {flags[first_name].name}. Remove one.",
            )


def _raise_parameter_error(config: Config, name: str, message: str) -> NoReturn:
    config.document.raise_error(("derived" if name in config.space.derived_expressions else "space", name), message)
