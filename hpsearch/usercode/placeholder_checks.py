"""Validate the placeholders of a command against the search space and the settings, before any trial runs."""

import re
from itertools import combinations, permutations
from typing import Any

from hpsearch.config.loader import Config
from hpsearch.core.errors import find_closest_match, format_suggestion
from hpsearch.core.search_space import CategoricalParameter, SearchSpace
from hpsearch.usercode.arguments import (
    ALL_PARAMETER_PLACEHOLDERS,
    BUILT_IN_PLACEHOLDERS,
    DOCUMENT_PLACEHOLDERS,
    PLACEHOLDER,
    to_environment_variable_name,
)
from hpsearch.usercode.settings import CommandSettings


def find_placeholders(settings: CommandSettings, argv: list[str]) -> set[str]:
    """Return the names of the placeholders in `argv` and in the values of `settings.env`."""
    return {name for template in (*argv, *settings.env.values()) for name in PLACEHOLDER.findall(template)}


def find_unpassed_parameters(space: SearchSpace, placeholders: set[str]) -> list[str]:
    """Return the names of the tunable parameters that neither `placeholders` nor a formula of `space` refers to."""
    referenced_names = placeholders.union(*(formula.referenced_names for formula in space.formulas.values()))
    return [parameter.name for parameter in space.tunable_parameters if parameter.name not in referenced_names]


def are_mutually_exclusive(space: SearchSpace, first_name: str, second_name: str) -> bool:
    """Return whether the `when` conditions in `space` exclude a trial with both `first_name` and `second_name`."""
    first_conditions, second_conditions = (
        space.parameters_by_name[name].conditions if name in space.parameters_by_name else {}
        for name in (first_name, second_name)
    )
    return any(
        not any(value in second_conditions[parent] for value in first_conditions[parent])
        for parent in first_conditions.keys() & second_conditions.keys()
    )


def check_placeholders(config: Config, settings: CommandSettings, argv: list[str], placeholders: set[str]) -> None:
    """Raise `UserError` if one of `placeholders` has no value, or a placeholder that `settings` requires is missing."""
    raise_error, parameters = config.document.raise_error, config.space.parameters_by_name
    _check_unknown_placeholders(config, argv, placeholders)
    if not settings.wandb:  # with wandb, a dotted name that conflicts with another name stays a top-level key
        for placeholder in sorted(placeholders.intersection(DOCUMENT_PLACEHOLDERS).difference(parameters)):
            _check_nested_names(config, placeholder)
    if settings.flags == "env":
        _check_variable_names(config)
    if "args" in placeholders and "{args}" not in argv:
        raise_error(("command",), "{args} must be a separate argument, not part of one.")
    if "epochs" in placeholders and "epochs" not in parameters and not settings.epochs:
        raise_error(("command",), "{epochs} has no value. Add 'epochs:'.")
    if settings.resumable and not settings.epochs:
        raise_error(("resumable",), "a command can be paused only if its epoch count is set. Add 'epochs:'.")
    if settings.resumable and "directory" not in placeholders and settings.workdir != "trial":
        raise_error(
            ("resumable",), "each trial needs a separate checkpoint. Pass {directory}, or set 'workdir: trial'."
        )
    if not placeholders.intersection(ALL_PARAMETER_PLACEHOLDERS) and settings.flags != "env" and not settings.wandb:
        for name in find_unpassed_parameters(config.space, placeholders):
            raise_error(("command",), f"'{name}' never reaches the command. Add {{args}} or {{{name}}}.")
    _check_switches(config, settings.switches)


def _check_unknown_placeholders(config: Config, argv: list[str], placeholders: set[str]) -> None:
    """Raise `UserError` if an unknown name in `placeholders` resembles a valid name or is an entire value in `argv`.

    Other text in braces may be part of the program's syntax, as in awk or `python -c`.
    """
    valid_names = [*config.space.parameters_by_name, *config.space.derived_expressions, *BUILT_IN_PLACEHOLDERS]
    for name in placeholders.difference(valid_names):
        is_entire_value = name.isidentifier() and any(
            re.fullmatch(rf"(\S+=)?\{{{re.escape(name)}\}}", argument) for argument in argv
        )
        if is_entire_value or find_closest_match(name, valid_names, cutoff=0.75):
            config.document.raise_error(
                ("command",), f"{{{name}}} is not a parameter. {format_suggestion(name, valid_names)}"
            )


def _check_nested_names(config: Config, placeholder: str) -> None:
    """Raise `UserError` if `placeholder` would nest a parameter `a.b` in a parameter `a` that has a non-dict value."""
    space = config.space
    for section, name in permutations([*space.parameters_by_name, *space.derived_expressions], 2):
        if not name.startswith(f"{section}.") or are_mutually_exclusive(space, section, name):
            continue
        parameter = space.parameters_by_name.get(section)
        values: list[Any] = parameter.values if isinstance(parameter, CategoricalParameter) else [None]
        for key in name.removeprefix(f"{section}.").split("."):
            if not all(isinstance(value, dict) for value in values):
                config.document.raise_error(
                    ("space", name),
                    f"{{{placeholder}}} nests dotted names, so '{section}' cannot be both a value and the section "
                    f"that holds '{name}'. Rename '{section}', for example to '{section}.name'.",
                )
            values = [value[key] for value in values if key in value]


def _check_variable_names(config: Config) -> None:
    """Raise `UserError` if two parameters in `config.space` would set the same environment variable in one trial."""
    space = config.space
    for first_name, second_name in combinations([*space.parameters_by_name, *space.derived_expressions], 2):
        variable_name = to_environment_variable_name(first_name)
        is_same_variable = variable_name == to_environment_variable_name(second_name)
        if is_same_variable and not are_mutually_exclusive(space, first_name, second_name):
            config.document.raise_error(
                ("space", second_name),
                f"'{first_name}' and '{second_name}' both set the variable {variable_name}. Rename one.",
            )


def _check_switches(config: Config, switches: list[str]) -> None:
    for name in switches:
        parameter = config.space.parameters_by_name.get(name)
        is_boolean = (
            parameter is not None
            and parameter.value_count <= 2
            and set(map(repr, parameter.list_values(False))) <= {"True", "False"}
        )
        if not is_boolean:
            config.document.raise_error(("switches",), f"'{name}' must be a parameter whose values are true and false.")
