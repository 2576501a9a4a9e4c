"""Read the flags that `add_argument` calls define."""

import ast
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from hpsearch.usercode.flag_parsers.ast_nodes import (
    evaluate_literal,
    get_dotted_name,
    get_function_name,
    get_option_strings,
    get_source,
    to_choices,
)
from hpsearch.usercode.flag_parsers.model import UNKNOWN_VALUE, Flag, normalize_name

BOOLEAN_ACTIONS = {"store_true": True, "store_false": False}
NO_CONSTANT = object()


class Action(NamedTuple):
    """One `add_argument` call. `constant` is the value that the option stores if it takes no argument."""

    flag: Flag
    dest: str
    constant: Any = NO_CONSTANT


def read_argparse_flags(nodes: list[ast.AST]) -> tuple[list[Flag], list[Flag]]:
    """Return the values of `Script.flags` and `Script.presence_flags` that the calls in `nodes` define."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    literals = _find_named_literals(nodes)
    actions = [_read_action(call, literals) for call in calls if _is_add_argument(call)]
    parser_defaults = {
        keyword.arg: _evaluate_expression(keyword.value, literals)
        for call in calls
        if get_function_name(call) == "set_defaults"
        for keyword in call.keywords
    }
    actions_by_dest: dict[str, list[Action]] = {}
    for action in actions:
        actions_by_dest.setdefault(action.dest, []).append(action)
    flags: list[Flag] = []
    presence_flags: list[Flag] = []
    for dest, group in actions_by_dest.items():
        default = parser_defaults.get(dest, group[0].flag.default)  # argparse applies the first action's default
        switches = [action for action in group if action.constant is not NO_CONSTANT]
        constants = tuple((str(action.flag.option), action.constant) for action in switches)
        flags += [
            replace(action.flag, default=parser_defaults.get(dest, action.flag.default), constants=constants)
            for action in group
            if action.constant is NO_CONSTANT
        ]
        if len(switches) == len(group):
            flags.append(_merge_switches(switches, constants, default))
        presence_flags += [_create_presence_flag(action, constants, default) for action in switches]
    return flags, presence_flags


def _is_add_argument(call: ast.Call) -> bool:
    """Return whether `call` declares an option with `add_argument`, or with an alias such as `add`."""
    name = get_dotted_name(call.func)
    has_argparse_keyword = any(keyword.arg in ("type", "action") for keyword in call.keywords)
    is_alias = "." not in name and name not in ("option", "Option") and has_argparse_keyword
    return (name.endswith("add_argument") or is_alias) and bool(get_option_strings(call))


def _find_named_literals(nodes: list[ast.AST]) -> dict[str, Any]:
    """Return the values, by name, of the upper-case constants in `nodes`.

    A constant must be assigned once, and must have no subscript or attribute access, which could mutate it.
    """
    store_counts = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    accessed_names = {get_dotted_name(node.value) for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)}
    assignments = {get_dotted_name(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    return {
        name: evaluate_literal(value)
        for name, value in assignments.items()
        if name.isupper() and store_counts[name] == 1 and name not in accessed_names
    }


def _evaluate_expression(node: ast.expr, literals: dict[str, Any]) -> Any:
    return literals.get(node.id, UNKNOWN_VALUE) if isinstance(node, ast.Name) else evaluate_literal(node)


def _read_action(call: ast.Call, literals: dict[str, Any]) -> Action:
    options = get_option_strings(call)
    keywords = {keyword.arg: _evaluate_expression(keyword.value, literals) for keyword in call.keywords}
    sources = {keyword.arg: get_source(keyword.value) for keyword in call.keywords}
    name, action, nargs = options[0].lstrip("-"), keywords.get("action", "store"), keywords.get("nargs")
    dest = keywords["dest"] if isinstance(keywords.get("dest"), str) else normalize_name(name)
    flag = Flag(
        name,
        options[0],
        default=keywords.get("default"),
        type=sources.get("type", ""),
        aliases=(*(option.lstrip("-") for option in options[1:]), dest),
        choices=to_choices(keywords.get("choices")),
        required=keywords.get("required") is True,
        option_strings=tuple(options),
        nargs=None if nargs in (None, "?") else "*" if nargs is UNKNOWN_VALUE else nargs,
    )
    if "BooleanOptionalAction" in sources.get("action", ""):
        negative_options = [f"--no-{option[2:]}" for option in options if option.startswith("--")]
        flag = replace(
            flag, kind="switch", negative_option=f"--no-{name}", option_strings=(*options, *negative_options)
        )
    elif action in ("store_true", "store_false"):
        constant = BOOLEAN_ACTIONS[action]
        return Action(replace(flag, kind="switch", default=keywords.get("default", not constant)), dest, constant)
    elif action == "store_const":
        return Action(replace(flag, kind="switch"), dest, keywords.get("const"))
    elif action == "count":
        flag = replace(flag, kind="count")
    elif action == "append_const":
        flag = replace(flag, kind="switch", default=False)
    elif action == "append":
        flag = replace(flag, kind="append", extends_default=True)
    elif action == "extend":  # without `nargs`, argparse extends the list by the items of one converted argument
        flag = replace(flag, kind="sequence" if flag.nargs else "value", extends_default=True)
    elif flag.nargs:
        flag = replace(flag, kind="sequence")
    elif action is UNKNOWN_VALUE:  # a custom action converts the argument
        pass
    elif flag.type == "bool" or (not flag.type and isinstance(flag.default, bool)):
        flag = replace(flag, kind="truthy")
    elif flag.type.endswith("eval"):
        flag = replace(flag, kind="literal")
    return Action(flag, dest)


def _merge_switches(switches: list[Action], constants: tuple[tuple[str, Any], ...], default: Any) -> Flag:
    """Return the flag that sets the `dest` in which all `switches` store their `constants`."""
    enabling_flag = next((action.flag for action in switches if action.constant is True), None)
    disabling_flag = next((action.flag for action in switches if action.constant is False), None)
    dest = switches[0].dest
    return Flag(
        enabling_flag.name if enabling_flag else dest,
        enabling_flag.option if enabling_flag else None,
        "switch",
        default,
        negative_option=disabling_flag.option if disabling_flag else None,
        aliases=(dest, *(enabling_flag.aliases if enabling_flag else ())),
        constants=constants,
    )


def _create_presence_flag(action: Action, constants: tuple[tuple[str, Any], ...], default: Any) -> Flag:
    """Return a boolean flag that is true if the option of `action` is passed."""
    is_boolean = isinstance(action.constant, bool)
    opposite_option = next(
        (option for option, value in constants if is_boolean and value is (not action.constant)), None
    )
    aliases = tuple(alias for alias in action.flag.aliases if alias != action.dest)
    is_default = default if default is UNKNOWN_VALUE else default == action.constant
    return replace(action.flag, default=is_default, negative_option=opposite_option, aliases=aliases)
