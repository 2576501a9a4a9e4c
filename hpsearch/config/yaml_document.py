"""Parse YAML to plain data with the line number of each key, and format plain data as YAML.

Scalars follow YAML 1.2: `1e-4` is a number, whereas `no`, `on` and dates are strings.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from hpsearch.core.errors import UserError
from hpsearch.core.files import NUMBER_LITERAL_PATTERN

MAX_CONFIG_BYTES = 256_000
MAX_DEPTH = 20
MAX_VALUES = 50_000  # after aliases are expanded
INTEGER_PATTERN = re.compile(r"[-+]?(0|[1-9]\d{0,17}|[1-9]\d{0,2}(_\d{3}){1,5})")
KEYWORD_VALUES = {"true": True, "false": False, "null": None, "~": None, "": None}
NON_FINITE_PATTERN = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
TUPLE_TAG = "!tuple"

KeyPath = tuple[str | int, ...]


def is_inside_parameter_value(key_path: KeyPath) -> bool:
    """Return whether `key_path` is inside a parameter's value, where mapping keys are data and not setting names."""
    is_in_list = any(isinstance(part, int) for part in key_path)
    return is_in_list or (key_path[:1] in (("space",), ("parameters",)) and key_path[2:3] in (("value",), ("start",)))


@dataclass
class ConfigDocument:
    """Hold the parsed data of a config, with the source locations that error messages need.

    Attributes:
        name: The name of the config in error messages.
        data: The parsed content.
        line_numbers: The line of each key, starting at 1.
        overridden: The keys that `override_value` has set.
        source: The YAML text, or None if `data` came from Python.
    """

    name: str
    data: Any
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)
    overridden: set[KeyPath] = field(default_factory=set)
    source: bytes | str | None = None

    def raise_error(self, key_path: KeyPath, message: str) -> NoReturn:
        """Raise a UserError with `message`, prefixed by the location and the dotted name of `key_path`."""
        prefixes = [key_path[:length] for length in range(len(key_path), 0, -1)]
        line = next((self.line_numbers[prefix] for prefix in prefixes if prefix in self.line_numbers), None)
        location = f"{self.name}, line {line}" if line else self.name
        if self.overridden.intersection(prefixes):
            location = f"{self.name}, as set on the command line"
        key = ".".join(part for part in key_path if isinstance(part, str) and part)
        raise UserError(f"{location}: {key}: {message}" if key else f"{location}: {message}")

    def override_value(self, dotted_key: str, value: Any) -> None:
        """Set `dotted_key`, such as `search.trials`, to `value`, and create any missing sections."""
        section, _, subkey = dotted_key.partition(".")
        keys = [section, *subkey.split(".")] if subkey else [section]
        # A parameter name may contain dots, as in Hydra configs.
        for name in self.data.get("space") or ():
            if section == "space" and isinstance(name, str) and f"{subkey}.".startswith(f"{name}."):
                keys = [section, name, *subkey.removeprefix(name).split(".")[1:]]
        if keys[:2] == ["trainer", "columns"] and len(keys) > 3:  # A column name may contain dots too.
            keys[2:] = [".".join(keys[2:])]
        parent = self.data
        for key in keys[:-1]:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        parent[keys[-1]] = value
        self.overridden.add(tuple(keys))


def read_document(path: Path) -> ConfigDocument:
    if not path.is_file():
        raise UserError(f"{path}: there is no such file. Check the path, or write a config with: hpsearch init")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(
            f"{path}: a config may have at most {MAX_CONFIG_BYTES:,} bytes, got {path.stat().st_size:,}. "
            "If this is a table, add --target COLUMN."
        )
    return parse_document(path.read_bytes(), str(path))


def parse_document(content: bytes | str, name: str) -> ConfigDocument:
    """Return the document parsed from the YAML `content`. `name` identifies the document in error messages.

    Raises:
        UserError: `content` is not valid YAML, or exceeds `MAX_DEPTH` or `MAX_VALUES`.
    """
    document = ConfigDocument(name, None, source=content)
    try:
        _check_nesting_depth(content, document)
        root = yaml.compose(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise UserError(_format_syntax_error(error, name)) from None
    except yaml.YAMLError, ValueError, OverflowError:
        raise UserError(f"{name}: this is not YAML text. Save it as UTF-8.") from None
    document.data = None if root is None else _convert_node(root, (), document)
    return document


def _check_nesting_depth(content: bytes | str, document: ConfigDocument) -> None:
    """Raise UserError if `content` is nested deeper than `MAX_DEPTH`. Unlike `yaml.compose`, this is iterative."""
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            document.raise_error((), f"a config may be nested at most {MAX_DEPTH} levels deep.")


def _format_syntax_error(error: yaml.MarkedYAMLError, name: str) -> str:
    mark = error.problem_mark or error.context_mark
    context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    if "'\\t'" in str(error.problem):
        remedy = "Indent with spaces, not tabs."
    else:
        remedy = "Check the indentation, brackets and quotes, and put a space after each colon."
    return f"{name}, line {mark.line + 1 if mark else 1}: {error.problem}{context}. {remedy}"


def parse_assignment(text: str) -> tuple[str, Any]:
    """Return the key and the YAML-parsed value of the command-line argument `text`, of the form KEY=VALUE."""
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise UserError(f"'{text}' must be KEY=VALUE, such as search.trials=20.")
    return key.strip(), value if value in (",", "|", "\t") else parse_document(value, f"the value of {key}").data


def _convert_node(node: yaml.Node, key_path: KeyPath, document: ConfigDocument) -> Any:
    """Return `node`, which is at `key_path`, as plain data, and record its line numbers in `document`."""
    document.line_numbers.setdefault(key_path, node.start_mark.line + 1)
    if len(key_path) > MAX_DEPTH or len(document.line_numbers) > MAX_VALUES:
        document.raise_error(
            (), f"a config may have at most {MAX_VALUES:,} values and {MAX_DEPTH} levels after aliases are expanded."
        )
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _parse_scalar(node.value)
    if isinstance(node, yaml.SequenceNode):
        items = [_convert_node(item, (*key_path, index), document) for index, item in enumerate(node.value)]
        return tuple(items) if node.tag == TUPLE_TAG else items
    return _convert_mapping_node(node, key_path, document)


def _convert_mapping_node(node: yaml.Node, key_path: KeyPath, document: ConfigDocument) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            document.raise_error(key_path, "a key must be a scalar. Quote any text that starts with { or [.")
        child_path = (*key_path, key_node.value)
        first_line = document.line_numbers.get(child_path)
        document.line_numbers[child_path] = key_node.start_mark.line + 1
        is_typed_key = is_inside_parameter_value(key_path) and not key_node.style
        key = _parse_scalar(key_node.value) if is_typed_key else key_node.value
        if key in mapping:
            document.raise_error(child_path, f"specified twice, first on line {first_line}. Remove one.")
        mapping[key] = _convert_node(value_node, child_path, document)
    return mapping.pop("<<") | mapping if isinstance(mapping.get("<<"), dict) else mapping


def _parse_scalar(text: str) -> Any:
    if INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if NUMBER_LITERAL_PATTERN.fullmatch(text) and not text.isdigit():  # 007 stays a string.
        return float(text)
    if NON_FINITE_PATTERN.fullmatch(text):
        return float(text.replace(".", ""))
    return KEYWORD_VALUES.get(text.lower(), text)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if _parse_scalar(data) == data else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(TUPLE_TAG, items))


def format_yaml(data: dict[str, Any], comment: str = "") -> str:
    """Format `data` as YAML under the header `comment`, with one line for each top-level or second-level key."""
    lines = [f"# {line}" for line in comment.splitlines()]
    for key, value in data.items():
        if isinstance(value, dict) and value:
            lines += [f"{key}:", *(f"  {_format_entry(name, entry)}" for name, entry in value.items())]
        else:
            lines.append(_format_entry(key, value))
    return "".join(f"{line}\n" for line in lines)


def _format_entry(key: str, value: object) -> str:
    return format_inline_yaml({key: value})[1:-1]


def format_inline_yaml(value: dict[str, Any]) -> str:
    text = yaml.dump(value, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=10**9, allow_unicode=True)
    return text.strip()


def format_commented_line(key: str, value: object, comment: str = "", indent: int = 0) -> str:
    """Return the YAML line `key: value`, indented by `indent` spaces and followed by a non-empty `comment`."""
    text = " " * indent + _format_entry(key, value)
    return f"{text}  # {' '.join(comment.split())}" if comment else text
