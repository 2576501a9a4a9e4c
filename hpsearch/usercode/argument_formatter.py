"""Format one parameter as command-line arguments, so that the script's parser yields the configured value."""

import ast
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hpsearch.core.search_space.distributions import is_number, is_same_value
from hpsearch.usercode.flag_parsers import UNKNOWN_VALUE, Flag, Script

HYDRA_PREFIXES = {"hydra": "", "hydra_add": "+", "hydra_force": "++"}
HYDRA_KEYWORDS = ("true", "false", "null", "inf", "nan")
OPTION_LIKE = re.compile(r"-(?!\d+$|\d*\.\d+$).", re.S)  # text that argparse reads as an option, not as a value
CONVERTERS = {"int": int, "float": float, "str": str, "": str}


class ArgumentFormatError(ValueError):
    """Raised if no command line makes a flag yield the requested value."""


@dataclass(frozen=True)
class ArgumentFormatter:
    """Converts parameter values to the arguments that a script's parser expects.

    Attributes:
        style: The setting `flags`.
        switches: The setting `switches`.
        script: The flags that the script declares.
        uses_python_literals: Whether a value for an undeclared flag is written as `True` or `None` instead of as JSON.
    """

    style: str
    switches: list[str]
    script: Script
    uses_python_literals: bool = False

    def format_value(self, value: Any) -> str:
        """Return a string `value` unchanged, and any other value as JSON or as a Python literal."""
        if isinstance(value, str):
            return value
        return repr(value) if self.uses_python_literals else json.dumps(value, separators=(",", ":"))

    def format_parameter(self, name: str, value: Any) -> list[str]:
        """Return the arguments that set the parameter `name` to `value`.

        Raises:
            ArgumentFormatError: The script's flag for `name` cannot yield `value`.
        """
        if self.style in HYDRA_PREFIXES:
            return [f"{HYDRA_PREFIXES[self.style]}{name}={format_hydra_value(value)}"]
        option = "--" + (name.replace("_", "-") if self.style == "dashes" else name)
        flag = self.script.find_flag(name)
        if name in self.switches:
            return self._format_declared_switch(flag, name, option, value)
        # Sub-commands may each define the flag, and click has one flag per constant.
        *candidates, last_candidate = self.script.find_flags(name) or [flag or self._create_default_flag(name, option)]
        for candidate in candidates:
            try:
                return self.format_flag(candidate, value)
            except ArgumentFormatError:
                continue
        return self.format_flag(last_candidate, value)

    def _format_declared_switch(self, flag: Flag | None, name: str, option: str, value: Any) -> list[str]:
        """Return the arguments that set `name`, a parameter listed in the setting `switches`, to `value`."""
        if flag and flag.kind == "switch" and not flag.option and option not in flag.get_option_strings():
            return self.format_flag(flag, value)  # `name` is the `dest` of an option that stores false
        if flag and flag.kind == "switch" and flag.option and flag.default is True and not value:
            return self.format_flag(flag, value)  # omitting the option would mean true
        if flag and flag.kind == "switch" and flag.option and value:
            return [flag.option]
        return [(flag.option if flag and flag.name != name else None) or option] if value else []

    def _create_default_flag(self, name: str, option: str) -> Flag:
        """Return the flag to assume for the parameter `name` if the script does not declare one."""
        if self.script.library == "dataclass":  # such as a field of TrainingArguments, whose source is not read
            return Flag(name, option, "sequence")
        if self.script.library == "fire":
            return Flag(name, option, "literal", UNKNOWN_VALUE)
        return Flag(name, option, "value" if self.style == "equals" else "sequence", UNKNOWN_VALUE)

    def format_flag(self, flag: Flag, value: Any) -> list[str]:
        """Return the arguments that give `flag` the value `value`, or raise `ArgumentFormatError`."""
        if options := [option for option, constant in flag.constants if is_same_value(constant, value)]:
            return options[:1]
        if flag.kind == "switch":
            return _format_switch(flag, value)
        option = flag.option or f"--{flag.name}"
        if flag.kind == "literal":
            value = float(value) if flag.type == "float" and type(value) is int else value
            omits_quotes = self.script.library == "fire" and _is_unevaluated_by_fire(value)
            return self._join_option(option, value if omits_quotes else repr(value))
        if value is None and flag.default is None:
            return []
        if value is None and flag.default is not UNKNOWN_VALUE and flag.type in (*CONVERTERS, "bool"):
            raise ArgumentFormatError(f"{option} cannot be given null: omitting it means {flag.default!r}")
        if flag.kind == "count":
            return _format_count(flag, option, value)
        if flag.kind in ("sequence", "append") and value is not None:
            return self._format_sequence(flag, option, value)
        if flag.extends_default and (flag.default or flag.type in CONVERTERS):
            raise ArgumentFormatError(
                f"{option} extends a list by the items of one argument, so it cannot be {value!r}"
            )
        return self._join_option(option, self.format_argument(flag, value))

    def _format_sequence(self, flag: Flag, option: str, value: Any) -> list[str]:
        is_sequence = isinstance(value, list | tuple)
        items = _remove_default_prefix(flag, option, list(value) if is_sequence else [value])
        if not items and flag.extends_default:
            return []
        if not items and (flag.kind == "append" or flag.nargs == "+"):
            if flag.default and flag.default is not UNKNOWN_VALUE:
                raise ArgumentFormatError(f"{option} cannot be given an empty list: omitting it means {flag.default!r}")
            return []
        if flag.kind == "sequence":
            return self._format_occurrence(flag, option, items, can_join=not is_sequence)
        # With `nargs`, `append` yields a list of lists.
        groups = [list(item) if flag.nargs and isinstance(item, list | tuple) else [item] for item in items]
        if flag.nargs and is_sequence and not all(isinstance(item, list | tuple) for item in items):
            raise ArgumentFormatError(f"{option} yields a list of lists, so it cannot be given {value!r}")
        return [argument for group in groups for argument in self._format_occurrence(flag, option, group, True)]

    def _format_occurrence(self, flag: Flag, option: str, items: list[Any], can_join: bool) -> list[str]:
        """Return `option` followed by `items`. With `can_join`, a single item may be written as `option=item`."""
        if isinstance(flag.nargs, int) and len(items) != flag.nargs:
            raise ArgumentFormatError(f"{option} takes {flag.nargs} values, so it cannot be given {items!r}")
        texts = [self.format_argument(flag, item) for item in items]
        if len(items) == 1 and (can_join or (flag.nargs and OPTION_LIKE.match(texts[0]))):
            return self._join_option(option, texts[0])
        texts = [expand_negative_exponent(item, text) for item, text in zip(items, texts, strict=True)]
        if flag.nargs and (text := next(filter(OPTION_LIKE.match, texts), None)):
            raise ArgumentFormatError(f"{option} cannot be given {items!r}: argparse reads {text!r} as a flag")
        return [option, *texts]

    def format_argument(self, flag: Flag, value: Any) -> str:
        """Return the one argument that the `type` and `choices` of `flag` convert to `value`."""
        if flag.type == "bool" and flag.kind != "value" and self.script.library == "argparse":
            if value not in (True, False, "", "True", "true"):
                raise ArgumentFormatError(f"{flag.option} has type=bool, which converts {value!r} to True")
            return "True" if value else ""
        if isinstance(value, bool) and flag.kind == "truthy":  # any text but the empty string is true
            return "True" if value else ""
        if flag.type in ("int", "float") and isinstance(value, bool):
            value = int(value)
        if flag.type == "int" and isinstance(value, float) and value.is_integer():
            value = int(value)
        text = json.dumps(value) if "json" in flag.type else self.format_value(value)
        if isinstance(value, bool) and ("'True'" in flag.type or str(value) in (flag.default, *(flag.choices or ()))):
            text = str(value)  # as for type=lambda text: text == "True"
        self._validate_argument(flag, text)
        return text

    def _validate_argument(self, flag: Flag, text: str) -> None:
        if flag.type not in CONVERTERS:
            return
        try:
            converted = CONVERTERS[flag.type](text)
        except ValueError:
            raise ArgumentFormatError(f"{flag.option} has type {flag.type}, so it cannot be given {text}") from None
        if flag.choices and converted not in flag.choices:
            raise ArgumentFormatError(
                f"{flag.option} has the choices {flag.choices}, so it cannot be given {converted!r}"
            )
        minimum, maximum = flag.bounds
        if is_number(converted) and (
            (is_number(minimum) and converted < minimum) or (is_number(maximum) and converted > maximum)
        ):
            raise ArgumentFormatError(
                f"{flag.option} has the range {minimum} to {maximum}, so it cannot be given {text}"
            )

    def _join_option(self, option: str, text: str) -> list[str]:
        is_joined = self.style == "equals" or OPTION_LIKE.match(text)
        if is_joined and len(option) == 2 and self.script.library in ("click", "typer"):
            return [option, text]  # click would keep the = of -x=1 in the value
        return [f"{option}={text}"] if is_joined else [option, text]


def expand_negative_exponent(value: Any, text: str) -> str:
    """Return `text` without an exponent if `value` is a negative float, so that -1e-05 becomes -0.00001.

    Before Python 3.14, argparse reads the exponent notation as an option.
    """
    return format(Decimal(text), "f") if isinstance(value, float) and OPTION_LIKE.match(text) else text


def _remove_default_prefix(flag: Flag, option: str, items: list[Any]) -> list[Any]:
    """Return `items` without the leading items of `flag.default`, which `append` and `extend` retain."""
    if not flag.extends_default or not flag.default:
        return items
    if not isinstance(flag.default, list) or items[: len(flag.default)] != flag.default:
        default = "" if flag.default is UNKNOWN_VALUE else f" {flag.default!r}"
        raise ArgumentFormatError(f"{option} adds to its default{default}, so it cannot be given {items!r}")
    return items[len(flag.default) :]


def _format_count(flag: Flag, option: str, value: Any) -> list[str]:
    initial_count = flag.default or 0
    if not isinstance(value, int) or not isinstance(initial_count, int) or value < initial_count:
        raise ArgumentFormatError(
            f"{option} counts its occurrences up from its default, so it cannot be given {value!r}"
        )
    return [option] * (value - initial_count)


def _format_switch(flag: Flag, value: Any) -> list[str]:
    option = flag.option or flag.negative_option or flag.constants[0][0]
    if flag.constants and not any(isinstance(constant, bool) for _, constant in flag.constants):
        if is_same_value(flag.default, value):
            return []
        if isinstance(value, bool) and len(flag.constants) == 1:  # `value` selects whether the option is passed
            return [option] if value else []
    elif value is None or value in (True, False):
        if value is not None and (selected := flag.option if value else flag.negative_option):
            return [selected]
        if flag.default is UNKNOWN_VALUE:
            raise ArgumentFormatError(
                f"{option} has a computed default, so omitting it may not mean {json.dumps(value)}. "
                "If that default is false, list the parameter under 'switches:'"
            )
        if flag.default is None if value is None else bool(flag.default) == bool(value):
            return []
    elif is_same_value(flag.default, value):
        return []
    raise ArgumentFormatError(f"{option} takes no argument, and cannot be given {json.dumps(value)}")


def _is_unevaluated_by_fire(value: Any) -> bool:
    """Return whether `value` is a string that fire passes on unchanged instead of evaluating it as a literal."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_/][\w./-]*", value):
        return False
    try:
        ast.literal_eval(value)
    except ValueError, SyntaxError:
        return True
    return False


def format_hydra_value(value: Any) -> str:
    """Return `value` in the syntax of Hydra's override grammar."""
    if isinstance(value, dict):
        entries = (f"{_format_hydra_key(key)}:{format_hydra_value(item)}" for key, item in value.items())
        return "{" + ",".join(entries) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(format_hydra_value, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_./@+-]*", value) and value.lower() not in HYDRA_KEYWORDS:
        return value
    # A backslash is literal, except before a quote.
    escaped = re.sub(r"(\\*)('|$)", lambda match: match[1] * 2 + ("\\'" if match[2] else ""), value, flags=re.S)
    return f"'{escaped}'"


def _format_hydra_key(key: Any) -> str:
    return re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", key) if isinstance(key, str) else format_hydra_value(key)
