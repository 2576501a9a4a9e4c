"""Read names, literals and keyword arguments from the syntax tree of a script."""

import ast
from typing import Any

from hpsearch.usercode.flag_parsers.model import UNKNOWN_VALUE


def get_dotted_name(node: ast.AST) -> str:
    """Return the name or attribute chain of `node`, such as "click.option", or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return f"{get_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def get_function_name(call: ast.Call) -> str:
    return get_dotted_name(call.func).rpartition(".")[2]


def evaluate_literal(node: ast.expr | None) -> Any:
    """Return the value of a literal `node` or of a lambda that returns one, and otherwise `UNKNOWN_VALUE`."""
    try:
        return None if node is None else ast.literal_eval(node.body if isinstance(node, ast.Lambda) else node)
    except ValueError, TypeError:
        return UNKNOWN_VALUE


def evaluate_keywords(call: ast.Call) -> dict[str, Any]:
    return {str(keyword.arg): evaluate_literal(keyword.value) for keyword in call.keywords}


def get_keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def get_source(node: ast.expr | None) -> str:
    return ast.unparse(node) if node else ""


def get_option_strings(call: ast.Call) -> list[str]:
    """Return the option strings among the arguments of `call`, those with two dashes first."""
    options = [text for text in map(evaluate_literal, call.args) if isinstance(text, str) and text.startswith("-")]
    return sorted(options, key=lambda text: not text.startswith("--"))


def to_choices(value: Any) -> list[Any] | None:
    if isinstance(value, set):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, list | tuple) and value else None
