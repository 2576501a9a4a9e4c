"""Read ARFF in batches.

Dense and sparse rows are normalized to CSV for Arrow's parser, then converted to their declared types. The functions
that parse one line raise ValueError, which their callers convert to a UserError with the line number.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.core.errors import UserError, format_list
from hpsearch.tabular.io.batches import Batch, TableSource, compute_batch_size
from hpsearch.tabular.io.csv_parser import parse_columns
from hpsearch.tabular.io.delimited import read_line
from hpsearch.tabular.io.files import TableFile
from hpsearch.tabular.io.java_dates import compile_date_pattern, normalize_date
from hpsearch.tabular.io.layout import deduplicate_names
from hpsearch.tabular.io.table import TableReadOptions

QUOTED_PATTERN = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# An unquoted value may contain spaces and percent signs. A percent sign after a space starts a comment.
UNQUOTED_PATTERN = r"""[^\s,'"{}%][^\s,{}]*+(?:\ ++[^\s,'"{}%][^\s,{}]*+)*+"""
VALUE_PATTERN = rf"{QUOTED_PATTERN}|{UNQUOTED_PATTERN}"
COMMENT_PATTERN = r"\s*+(?:%.*)?"
DENSE_VALUE = re.compile(rf"\s*+({VALUE_PATTERN}|)(?:\s*+(,)|{COMMENT_PATTERN}\Z|(\s))")
SPARSE_VALUE = re.compile(rf"\s*+(\d++)\s++({VALUE_PATTERN})\s*+(?:,|\Z)")
BRACED_LIST = re.compile(rf"""\{{((?:(?<![^\s,{{])(?:{QUOTED_PATTERN})|[^{{}}])*+)\}}{COMMENT_PATTERN}""")
INSTANCE_WEIGHT = re.compile(rf",\s*\{{[\d.\s]+\}}{COMMENT_PATTERN}$")
DECLARATION = re.compile(rf"(?i)@attribute\s+({QUOTED_PATTERN}|[^\s{{]++)\s*(\S.*)")
DATE_TYPE = re.compile(rf"(?i)date(?:\s+({QUOTED_PATTERN}|[^\s%][^%]*?))?{COMMENT_PATTERN}")
SCALAR_TYPE = re.compile(rf"(?i)(numeric|real|integer|string)(?:\s*[\[(].*[\])])?{COMMENT_PATTERN}")
ESCAPE_SEQUENCE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-7]{1,3}|.)")
ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
ISO_DATE_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"
NON_CSV_SYNTAX = re.compile(r"""['"{}%\t]""")
OMITTED_DATE = "\0"  # placeholder for a date that a sparse row omits, whose value is the Unix epoch

type NumberedLine = tuple[int, str]


class InvalidValueError(Exception):
    """The cell `value` at `row_index` of a column is invalid for the column's declared type."""

    def __init__(self, row_index: int, value: str) -> None:
        self.row_index, self.value = row_index, value


@dataclass(frozen=True)
class ArffAttribute:
    """An ARFF attribute declares the name and the type of one column."""

    name: str
    type: str  # numeric, real, integer, string, nominal or date
    categories: tuple[str, ...] = ()
    date_pattern: str = ISO_DATE_PATTERN


def parse_attribute(line: str) -> ArffAttribute:
    """Return the attribute that `line` declares. Raise ValueError if the declaration is invalid or unsupported."""
    if not (declaration := DECLARATION.fullmatch(line)):
        raise ValueError("expected '@attribute NAME TYPE'")
    name, type_text = unquote_value(declaration[1]), declaration[2]
    if match := SCALAR_TYPE.fullmatch(type_text):
        return ArffAttribute(name, match[1].lower())
    if match := BRACED_LIST.fullmatch(type_text):
        return ArffAttribute(name, "nominal", categories=tuple(value.strip() for value in parse_dense_row(match[1])))
    if match := DATE_TYPE.fullmatch(type_text):
        pattern = unquote_value(match[1] or "") or ISO_DATE_PATTERN
        try:
            compile_date_pattern(pattern)
        except ValueError as error:
            raise ValueError(f"attribute '{name}' has the date pattern {pattern!r}, in which {error}") from None
        return ArffAttribute(name, "date", date_pattern=pattern)
    raise ValueError(
        f"attribute '{name}' has type {type_text[:40]!r}, but the supported types are numeric, real, integer, "
        "string, date and {nominal, values}"
    )


def parse_dense_row(line: str) -> list[str]:
    """Return the unquoted values of the comma- or tab-separated `line`. Raise ValueError on a syntax error."""
    values, offset = [], 0
    while match := DENSE_VALUE.match(line, offset):
        values.append(unquote_value(match[1]))
        if match.lastindex == 1:  # no separator follows
            return values
        offset = match.end()
    raise ValueError(_describe_syntax_error(line, offset))


def parse_sparse_row(line: str, default_values: list[str]) -> list[str]:
    """Return a copy of `default_values`, updated with the entries of the sparse row `line`: {index value, ...}."""
    if not (braced_list := BRACED_LIST.fullmatch(line)):
        raise ValueError(_describe_syntax_error(line, 0))
    entries, values, offset = braced_list[1].strip(), default_values.copy(), 0
    while offset < len(entries):
        if not (match := SPARSE_VALUE.match(entries, offset)):
            raise ValueError(_describe_syntax_error(entries, offset))
        if (index := int(match[1])) >= len(values):
            raise ValueError(f"attribute index {index} is out of range for {len(values)} attributes")
        values[index], offset = unquote_value(match[2]), match.end()
    return values


def _describe_syntax_error(line: str, offset: int) -> str:
    if INSTANCE_WEIGHT.search(line):
        return "instance weights are not supported"
    return f"unbalanced quote or brace, or missing separator, at {line[offset : offset + 40]!r}"


def unquote_value(token: str) -> str:
    """Return `token` without its quotes, and with its escape sequences decoded."""
    if not token.startswith(("'", '"')):
        return token
    return ESCAPE_SEQUENCE.sub(_decode_escape, token[1:-1]) if "\\" in token else token[1:-1]


def _decode_escape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    if len(code) > 1:
        return chr(int(code[1:], 16))
    return ESCAPED_CHARACTERS.get(code, code if code in "\\'\"%" else match[0])


def open_arff(file: TableFile, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    """Return a source for the ARFF `file`, decoded with `options.encoding`. Raise UserError for an invalid header."""
    lines = _read_lines(file, options.encoding)
    attributes = _parse_header(lines, file.name)
    names = [str(name) for name in deduplicate_names(attribute.name.strip() or "column" for attribute in attributes)]
    line_batches = itertools.batched(lines, compute_batch_size(len(attributes)), strict=False)
    batches = (_parse_batch(line_batch, attributes, file.name) for line_batch in line_batches)
    # has_types stays False because nominal values are text even where they denote integers or booleans.
    return TableSource(file.name, names, batches, notes=file.notes)


def _read_lines(file: TableFile, encoding: str | None) -> Iterator[NumberedLine]:
    """Yield the line number and the stripped text of each line of `file`, except blank lines and comments."""
    with file.open_text(encoding) as stream:
        for line_number, raw_line in enumerate(iter(lambda: read_line(stream, file.name), ""), 1):
            if (line := raw_line.strip()) and not line.startswith("%"):
                yield line_number, line


def _build_error(file_name: str, line_number: int, reason: object) -> UserError:
    return UserError(f"{file_name}, line {line_number}: invalid ARFF: {reason}.")


def _parse_header(lines: Iterator[NumberedLine], file_name: str) -> list[ArffAttribute]:
    """Consume `lines` up to and including @data, and return the declared attributes."""
    attributes: list[ArffAttribute] = []
    for line_number, line in lines:
        keyword = line.lower()
        if keyword.startswith("@data") and attributes:
            return attributes
        if keyword.startswith("@attribute"):
            try:
                attributes.append(parse_attribute(line))
            except ValueError as error:
                raise _build_error(file_name, line_number, error) from None
        elif keyword.startswith("@data"):
            break
    raise UserError(f"{file_name} is invalid ARFF: expected @attribute lines followed by a @data line.")


def _parse_batch(lines: tuple[NumberedLine, ...], attributes: list[ArffAttribute], file_name: str) -> Batch:
    default_values = [_get_sparse_default(attribute) for attribute in attributes]
    csv_rows = []
    for line_number, line in lines:
        try:
            csv_rows.append(_convert_to_csv(line, default_values))
        except ValueError as error:
            raise _build_error(file_name, line_number, error) from None
    text_columns, _ = parse_columns("\n".join(csv_rows) + "\n", ",", len(attributes))
    line_numbers = np.array([line_number for line_number, _ in lines])
    columns = []
    for attribute, cells in zip(attributes, text_columns, strict=True):
        try:
            columns.append(_convert_column(cells, attribute))
        except InvalidValueError as error:
            reason = f"attribute '{attribute.name}' requires {_describe_type(attribute)}, got {error.value[:40]!r}"
            raise _build_error(file_name, line_numbers[error.row_index], reason) from None
    return Batch(columns, line_numbers)


def _get_sparse_default(attribute: ArffAttribute) -> str:
    """Return the default value of `attribute`, which applies when a sparse row omits the attribute."""
    if attribute.type == "nominal":
        return attribute.categories[0]
    return {"string": "?", "date": OMITTED_DATE}.get(attribute.type, "0")


def _convert_to_csv(line: str, default_values: list[str]) -> str:
    """Return `line` as a CSV row with one field per element of `default_values`."""
    attribute_count = len(default_values)
    if line.count(",") == attribute_count - 1 and not NON_CSV_SYNTAX.search(line):
        return line
    values = parse_sparse_row(line, default_values) if line[0] == "{" else parse_dense_row(line)
    if len(values) == 1 and attribute_count > 1:  # Weka also accepts spaces as separators
        values = values[0].split()
    if len(values) < attribute_count or any(values[attribute_count:]):
        raise ValueError(f"expected {attribute_count} values, got {len(values)}")
    return ",".join(['"' + value.replace('"', '""') + '"' for value in values[:attribute_count]])


def _describe_type(attribute: ArffAttribute) -> str:
    if attribute.type == "nominal":
        return f"one of {format_list(attribute.categories)}"
    return f"a date in the pattern {attribute.date_pattern!r}" if attribute.type == "date" else "a number"


def _convert_column(cells: Any, attribute: ArffAttribute) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    missing_markers = [""] if "?" in attribute.categories else ["", "?"]
    cells = pc.if_else(pc.is_in(cells, pa.array(missing_markers)), None, cells)
    match attribute.type:
        case "string":
            return cells
        case "nominal":
            is_declared = pc.is_in(cells, pa.array([*attribute.categories, None], pa.string()))
            if (row_index := pc.index(is_declared, False).as_py()) >= 0:
                raise InvalidValueError(row_index, cells[row_index].as_py())
            return cells.dictionary_encode()
        case "date":
            pattern = compile_date_pattern(attribute.date_pattern)
            return _map_values(cells, lambda text: _convert_date(text, attribute, pattern), pa.string())
        case _:
            return _convert_numbers(cells, attribute)


def _convert_numbers(cells: Any, attribute: ArffAttribute) -> Any:
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:  # Arrow's exception does not include the index of the invalid cell
        numbers = _map_values(cells, float, pa.float64())
    if attribute.type == "integer":
        with suppress(pa.ArrowInvalid):  # integer is an alias of numeric, so fractions are valid
            return numbers.cast(pa.int64())
    return numbers


def _convert_date(text: str, attribute: ArffAttribute, pattern: re.Pattern[str]) -> str:
    if text == OMITTED_DATE:
        return "1970-01-01T00:00:00"
    if attribute.date_pattern == ISO_DATE_PATTERN:
        with suppress(ValueError):  # also accepts a date alone, fractional seconds and a UTC offset
            return datetime.fromisoformat(text).isoformat()
    return normalize_date(text, pattern)


def _map_values(cells: Any, convert: Callable[[str], Any], data_type: Any) -> Any:
    """Return `cells` mapped by `convert` to an Arrow array of `data_type`, with one call per distinct value."""
    encoded, values = cells.dictionary_encode(), []
    for text in encoded.dictionary.to_pylist():
        try:
            values.append(convert(text))
        except ValueError, OverflowError:
            raise InvalidValueError(pc.index(cells, text).as_py(), text) from None
    return pa.array(values, data_type).take(encoded.indices)
