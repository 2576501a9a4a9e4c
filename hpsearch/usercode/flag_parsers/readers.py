"""Read the flags that a script declares with click, typer, fire, a dataclass parser or nanoGPT's configurator."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpsearch.source_tracking.python_syntax import parse_file
from hpsearch.usercode.flag_parsers.ast_nodes import (
    evaluate_keywords,
    evaluate_literal,
    get_dotted_name,
    get_keyword,
    get_option_strings,
    get_source,
    to_choices,
)
from hpsearch.usercode.flag_parsers.model import UNKNOWN_VALUE, Flag

DATACLASS_PARSER = re.compile(r"HfArgumentParser$|^tyro\.cli|^simple_parsing\.parse")

type NamedCall = tuple[str, ast.Call]  # the dotted name of the called function, and the call


def read_click_flags(calls: list[NamedCall]) -> Iterator[Flag]:
    """Yield a flag for each `click.option` call in `calls`."""
    for function_name, call in calls:
        if function_name in ("click.option", "option") and get_option_strings(call):
            yield replace(_read_click_flag(call), option_strings=_split_option_strings(call))


def _split_option_strings(call: ast.Call) -> tuple[str, ...]:
    """Return every option string in `call`, a click or typer option. The declaration `--x/--no-x` contains two."""
    return tuple(part.strip() for declaration in get_option_strings(call) for part in declaration.split("/"))


def _read_click_flag(call: ast.Call) -> Flag:
    keywords, type_node = evaluate_keywords(call), get_keyword(call, "type")
    option, _, negative_option = (part.strip() for part in get_option_strings(call)[0].partition("/"))
    aliases = tuple(text.lstrip("-") for text in map(evaluate_literal, call.args) if isinstance(text, str))
    flag = Flag(
        option.lstrip("-"),
        option,
        default=keywords.get("default"),
        type=get_source(type_node),
        negative_option=negative_option or None,
        aliases=aliases,
    )
    if keywords.get("flag_value") is False:
        return Flag(aliases[-1], None, "switch", keywords.get("default", True), negative_option=option)
    if keywords.get("count") is True:
        return replace(flag, kind="count", default=0)
    if "flag_value" in keywords and keywords["flag_value"] is not True and keywords.get("is_flag") is not False:
        constant = keywords["flag_value"]
        default = constant if flag.default is True else flag.default
        return replace(flag, kind="switch", default=default, constants=((option, constant),))
    if negative_option or keywords.get("is_flag") is True or keywords.get("flag_value") is True:
        return replace(flag, kind="switch", default=keywords.get("default", False))
    flag = _apply_click_type(flag, type_node)
    if keywords.get("multiple") is True:
        flag = replace(flag, kind="append")
    elif keywords.get("nargs", 1) != 1 or isinstance(type_node, ast.Tuple):
        flag = replace(flag, kind="sequence")
    return replace(flag, required=keywords.get("required") is True)


def _apply_click_type(flag: Flag, type_node: ast.expr | None) -> Flag:
    """Return `flag` with the type, bounds or choices that `type_node`, the option's `type` argument, specifies."""
    if isinstance(type_node, ast.Call) and "Range" in flag.type:
        positional_bounds = dict(zip(("min", "max"), map(evaluate_literal, type_node.args), strict=False))
        bounds = positional_bounds | evaluate_keywords(type_node)
        type_name = "int" if "Int" in flag.type else "float"
        return replace(flag, type=type_name, bounds=(bounds.get("min"), bounds.get("max")))
    if isinstance(type_node, ast.Call) and "Choice" in flag.type and type_node.args:
        return replace(flag, choices=to_choices(evaluate_literal(type_node.args[0])))
    if not type_node and type(flag.default) in (int, float):  # click infers the type from the default
        return replace(flag, type=type(flag.default).__name__)
    return flag


def _get_parameters(function: ast.FunctionDef) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """Return each parameter of `function` with the node of its default, or with None if it has no default."""
    signature = function.args
    required_count = len(signature.args) - len(signature.defaults)
    default_nodes = [*([None] * required_count), *signature.defaults, *signature.kw_defaults]
    return zip([*signature.args, *signature.kwonlyargs], default_nodes, strict=True)


def read_function_defaults(path: Path, function_name: str) -> dict[str, Any]:
    """Return the literal defaults of the function `function_name` in the file `path`, by parameter name."""
    return {
        parameter.arg: default
        for node in ast.walk(parse_file(path) or ast.Pass())
        if isinstance(node, ast.FunctionDef) and node.name == function_name
        for parameter, default_node in _get_parameters(node)
        if default_node and (default := evaluate_literal(default_node)) is not UNKNOWN_VALUE
    }


def read_global_flags(trees: list[ast.Module]) -> Iterator[Flag]:
    """Yield a flag for each constant that one of `trees` assigns before it executes configurator.py.

    In nanoGPT and its forks, the argument --name=VALUE overrides such a constant.
    """
    for tree in trees:
        end = next((index for index, node in enumerate(tree.body) if "configurator.py" in ast.unparse(node)), 0)
        for statement in tree.body[:end]:
            if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
                default = evaluate_literal(statement.value)
                if isinstance(default, bool | int | float | str):
                    yield Flag(target.id, f"--{target.id}", "literal", default, type(default).__name__)


def read_fire_flags(calls: list[NamedCall], nodes: list[ast.AST]) -> Iterator[Flag]:
    """Yield a flag for each parameter of the functions and classes in `nodes` that a `Fire` call exposes."""
    fire_calls = [call for function_name, call in calls if function_name.rpartition(".")[2] == "Fire"]
    exposed_names = {node.id for call in fire_calls for node in ast.walk(call) if isinstance(node, ast.Name)}
    exposed_names -= {"fire", "Fire"}
    exposes_module = bool(fire_calls) and not exposed_names
    definitions = [
        node
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and (exposes_module or node.name in exposed_names)
    ]
    functions = (
        node for definition in definitions for node in ast.walk(definition) if isinstance(node, ast.FunctionDef)
    )
    for function in functions:
        for parameter, default_node in _get_parameters(function):
            if (name := parameter.arg) != "self":
                default, annotation = evaluate_literal(default_node), get_source(parameter.annotation)
                yield Flag(name, f"--{name}", "literal", default, annotation, required=not default_node)


def read_typer_flags(calls: list[NamedCall], nodes: list[ast.AST]) -> Iterator[Flag]:
    """Yield a flag for each option of the typer commands that `nodes` define."""
    if not any(function_name in ("typer.run", "typer.Typer", "Typer") for function_name, _ in calls):
        return
    command_names = {
        get_dotted_name(call.args[0]) for function_name, call in calls if function_name == "typer.run" and call.args
    }
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        has_command_decorator = any(".command" in ast.unparse(decorator) for decorator in function.decorator_list)
        if function.name in command_names or has_command_decorator:
            for parameter, default_node in _get_parameters(function):
                if flag := _read_typer_flag(parameter, default_node):
                    yield flag


def _read_typer_flag(parameter: ast.arg, default_node: ast.expr | None) -> Flag | None:
    """Return the flag for `parameter` of a typer command, or None if `parameter` is a positional argument."""
    roots = filter(None, (parameter.annotation, default_node))
    calls = [node for root in roots for node in ast.walk(root) if isinstance(node, ast.Call)]
    option_call = next((call for call in calls if get_dotted_name(call.func).endswith("Option")), None)
    if not option_call and (not default_node or any(get_dotted_name(call.func).endswith("Argument") for call in calls)):
        return None
    keywords = evaluate_keywords(option_call) if option_call else {}
    declarations = get_option_strings(option_call) if option_call else []
    if option_call and option_call is default_node:
        default = keywords.get("default", evaluate_literal(option_call.args[0]) if option_call.args else UNKNOWN_VALUE)
    else:
        default = evaluate_literal(default_node)
    name = parameter.arg.replace("_", "-")
    annotation = re.sub(r"Annotated\[(.*?), (typer\.)?Option.*", r"\1", get_source(parameter.annotation))
    option, _, negative_option = (declarations[0] if declarations else f"--{name}/--no-{name}").partition("/")
    flag = Flag(
        option.lstrip("-"),
        option,
        default=default,
        type=annotation,
        aliases=(name,),
        choices=_read_literal_choices(parameter.annotation),
        bounds=(keywords.get("min"), keywords.get("max")),
        option_strings=_split_option_strings(option_call) if option_call else (),
    )
    if keywords.get("count") is True:
        return replace(flag, kind="count", default=0)
    if re.search(r"\bbool\b", annotation) or (not annotation and isinstance(default, bool)):
        return replace(flag, kind="switch", negative_option=negative_option or None)
    if re.search(r"(?i)\blist\b", annotation):
        flag = replace(flag, kind="append")
    elif re.search(r"(?i)\btuple\b", annotation):
        flag = replace(flag, kind="sequence")
    return replace(flag, required=not default_node)


def _read_literal_choices(annotation: ast.expr | None) -> list[Any] | None:
    for node in ast.walk(annotation or ast.Pass()):
        if isinstance(node, ast.Subscript) and get_dotted_name(node.value).endswith("Literal"):
            return to_choices(evaluate_literal(node.slice))
    return None


def read_dataclass_flags(calls: list[NamedCall], nodes: list[ast.AST]) -> Iterator[Flag]:
    """Yield a flag for each field of the dataclasses that are passed to HfArgumentParser, tyro or simple-parsing.

    The flags follow the rules of HfArgumentParser, except that a boolean field is a switch with tyro.
    """
    parser_calls = {function_name: call for function_name, call in calls if DATACLASS_PARSER.search(function_name)}
    class_names = {node.id for call in parser_calls.values() for node in ast.walk(call) if isinstance(node, ast.Name)}
    for definition in (node for node in nodes if isinstance(node, ast.ClassDef) and node.name in class_names):
        for statement in definition.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                yield _read_dataclass_flag(statement.target.id, statement, uses_tyro="tyro.cli" in parser_calls)


def _read_dataclass_flag(name: str, statement: ast.AnnAssign, uses_tyro: bool) -> Flag:
    annotation, default = get_source(statement.annotation), evaluate_literal(statement.value)
    if isinstance(statement.value, ast.Call) and get_dotted_name(statement.value.func).endswith("field"):
        keywords = evaluate_keywords(statement.value)
        default = keywords.get("default", keywords.get("default_factory", UNKNOWN_VALUE))
    flag = Flag(
        name,
        f"--{name}",
        "sequence" if re.search(r"(?i)\b(list|tuple)\b", annotation) else "value",
        default,
        annotation,
        choices=_read_literal_choices(statement.annotation),
        required=not statement.value,
    )
    return replace(flag, kind="switch", negative_option=f"--no-{name}") if annotation == "bool" and uses_tyro else flag
