"""Split a block of delimited text into rows and fields with Arrow's CSV parser, which is used for every file size."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from hpsearch.tabular.io.batches import Batch
from hpsearch.tabular.io.layout import Row

SENTINEL_LINE = "\0end\n"  # appended to each block, and parsed as part of a cell if a quote is unclosed
QUOTED_PREFIX_PATTERN = r'"(?:[^"]|"")*+'  # a quoted cell without its closing quote
TAB_SEPARATED_QUOTE_PATTERN = re.compile(r'"(?<![^\t\n]")(?:[^"]|"")*+(?P<closing_quote>")?')
# If every line of a multiline row has the row's field count, and the lines have at least this many separators in total,
# the row is attributed to an unbalanced quote.
MIN_SUSPECT_SEPARATOR_COUNT = 6


class ParsedBlock(NamedTuple):
    """A parsed block holds the complete rows of a block of text. Line numbers are 0-based, relative to the block."""

    regular_rows: Batch  # the rows that have the expected number of fields
    irregular_rows: list[tuple[int, Row]]  # the rows with another field count, each with its line number
    unbalanced_quote_line: int | None  # the first line on which an unbalanced quote merges several rows
    line_count: int  # the number of lines before `remainder`
    remainder: str  # the text from the start of a row whose quote is still open at the end of the block
    ambiguous_quote_lines: Sequence[int] = ()  # where a valid two-line row starts that may also be two merged rows


def parse_block(text: str, separator: str, field_count: int) -> ParsedBlock:
    """Return the rows of `text`, which consists of complete lines, split into fields at `separator`.

    A row is regular if it has `field_count` fields. Blank lines are rows only if `field_count` is 1.
    """
    normalized_text = _normalize_spaces(text, separator)
    columns, invalid_rows = parse_columns(normalized_text + SENTINEL_LINE, separator, field_count)
    row_count = len(columns[0]) + len(invalid_rows)
    irregular_indexes = np.array([row.number - 1 for row in invalid_rows], int)
    regular_indexes = np.delete(np.arange(row_count), irregular_indexes)

    line_counts = np.ones(row_count, int)
    has_multiline_rows = row_count <= text.count("\n")
    if has_multiline_rows:
        line_counts[regular_indexes] += sum(
            np.asarray(pc.count_substring(cells, "\n").fill_null(0)) for cells in columns
        )
        line_counts[irregular_indexes] += np.array([row.text.count("\n") for row in invalid_rows], int)
    start_lines = np.cumsum(line_counts) - line_counts

    # The last row is SENTINEL_LINE, or the incomplete row that contains it.
    last_index, last_start_line = row_count - 1, int(start_lines[-1])
    regular_count = int(np.searchsorted(regular_indexes, last_index))
    batch = Batch([cells[:regular_count] for cells in columns], start_lines[regular_indexes[:regular_count]])
    irregular_rows = [
        (int(start_lines[index]), row)
        for index, row in _parse_invalid_rows(invalid_rows, separator)
        if index < last_index
    ]

    may_have_blank_lines = (
        field_count > 1 and all(cells.null_count for cells in batch.cells) and "\n\n" in f"\n{normalized_text}"
    )
    if not may_have_blank_lines and not has_multiline_rows:
        return ParsedBlock(batch, irregular_rows, None, last_start_line, "")
    lines = normalized_text.split("\n")
    if may_have_blank_lines:
        batch = batch.drop_rows([index for index, line in enumerate(batch.line_numbers.tolist()) if not lines[line]])
    field_counts = np.full(row_count, field_count)
    field_counts[irregular_indexes] = [row.actual_columns for row in invalid_rows]
    quote_line, ambiguous_lines = _find_unbalanced_quotes(lines, separator, start_lines, line_counts, field_counts)
    remainder = text.split("\n", last_start_line)[-1]
    return ParsedBlock(batch, irregular_rows, quote_line, last_start_line, remainder, ambiguous_lines)


def escape_stray_quotes(text: str, separator: str, is_final: bool) -> str:
    """Return `text` with each cell escaped whose opening quote would merge complete tab-separated rows.

    Tab-separated files often have no quoting, so that a cell may start with a literal quote. Unless `is_final`, a quote
    that is still open at the end of `text` is unchanged, since the following text may close it.
    """
    if separator != "\t" or '"' not in text:
        return text
    segments, copied_index, search_index = [], 0, 0
    while match := TAB_SEPARATED_QUOTE_PATTERN.search(text, search_index):
        start_index, search_index = match.span()
        if "\n" not in match[0] or not (is_final or match["closing_quote"]):
            continue
        line_start, line_end = text.rfind("\n", 0, start_index) + 1, text.find("\n", search_index - 1)
        tab_counts = {line.count("\t") for line in text[line_start:line_end].split("\n") if line}
        if len(tab_counts) == 1 and tab_counts != {0}:
            cell = match[0].partition("\n")[0].partition("\t")[0]
            segments += [text[copied_index:start_index], '"', cell.replace('"', '""'), '"']
            copied_index = search_index = start_index + len(cell)
    return "".join([*segments, text[copied_index:]])


def count_fields_per_row(text: str, separator: str) -> list[int]:
    """Return the number of fields in each non-empty row of `text`, in no particular order."""
    [cells], invalid_rows = parse_columns(_normalize_spaces(text, separator), separator, 1)
    field_counts = [row.actual_columns for row in invalid_rows if row.text.strip(f'{separator} "')]
    return [1] * (len(cells) - cells.null_count) + field_counts


def parse_columns(text: str, separator: str, field_count: int) -> tuple[list[Any], list[Any]]:
    """Return the columns of the rows of `text` that have `field_count` fields, and an `InvalidRow` per other row."""
    encoded_text, names = text.encode(), [str(index) for index in range(field_count)]
    invalid_rows: list[Any] = []

    def collect_invalid_row(row: Any) -> str:
        invalid_rows.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.py_buffer(encoded_text or b"\n"),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(encoded_text) + 2, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_invalid_row,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    )
    columns = [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns]
    return columns, invalid_rows


def _normalize_spaces(text: str, separator: str) -> str:
    """Return `text` without spaces before opening quotes or, if `separator` is a space, with space runs collapsed."""
    if separator == " ":
        return _collapse_unquoted_whitespace(text)
    cell_start = rf"(?<![^{re.escape(separator)}\n])"
    if '"' not in text or ' "' not in text or not re.search(f'{cell_start} +"', text):
        return text
    return re.sub(rf'{cell_start} *({QUOTED_PREFIX_PATTERN}(?:"|\Z))', r"\1", text)


def _collapse_unquoted_whitespace(text: str) -> str:
    segments = re.split(rf'(?<![^ \t\n])({QUOTED_PREFIX_PATTERN}(?:"|\Z))', text) if '"' in text else [text]
    for index in range(0, len(segments), 2):  # the segments at odd indexes are quoted cells
        collapsed_segment = re.sub("  +", " ", segments[index].replace("\t", " "))
        segments[index] = collapsed_segment.replace("\n ", "\n").replace(" \n", "\n")
    return "".join(segments).removeprefix(" ")


def _parse_invalid_rows(invalid_rows: list[Any], separator: str) -> list[tuple[int, Row]]:
    """Return the row index and the stripped cells of each of `invalid_rows`, sorted by index."""
    rows_by_field_count = defaultdict(list)
    for row in invalid_rows:
        rows_by_field_count[row.actual_columns].append(row)
    indexed_rows: list[tuple[int, Row]] = []
    for field_count, rows in rows_by_field_count.items():
        columns, _ = parse_columns("".join(f"{row.text}\n" for row in rows), separator, field_count)
        cells_by_row = zip(*(column.to_pylist() for column in columns), strict=True)
        for row, cells in zip(rows, cells_by_row, strict=False):
            indexed_rows.append((row.number - 1, [(cell or "").strip() for cell in cells]))
    return sorted(indexed_rows)


def _find_unbalanced_quotes(
    lines: list[str], separator: str, start_lines: np.ndarray, line_counts: np.ndarray, field_counts: np.ndarray
) -> tuple[int | None, list[int]]:
    """Return the `unbalanced_quote_line` and the `ambiguous_quote_lines` of a `ParsedBlock`.

    `start_lines`, `line_counts` and `field_counts` have one element per row.
    """
    ambiguous_lines: list[int] = []
    for index in np.flatnonzero(line_counts[:-1] > 1).tolist():
        start_line = int(start_lines[index])
        row_lines = lines[start_line : start_line + line_counts[index]]
        are_complete_rows = _are_complete_rows(row_lines, separator, int(field_counts[index]))
        if not _has_valid_quotes("\n".join(row_lines), separator) or (are_complete_rows and len(row_lines) > 2):
            return start_line, ambiguous_lines
        if are_complete_rows:
            ambiguous_lines.append(start_line)
    return None, ambiguous_lines


def _has_valid_quotes(row_text: str, separator: str) -> bool:
    """Return whether each quoted cell of `row_text` ends at its closing quote, which otherwise opens another cell."""
    separator_pattern = re.escape(separator)
    cell_pattern = rf'(?:{QUOTED_PREFIX_PATTERN}" *|(?!")[^{separator_pattern}\n]*+)'
    return bool(re.fullmatch(f"{cell_pattern}(?:{separator_pattern}{cell_pattern})*+", row_text))


def _are_complete_rows(lines: list[str], separator: str, field_count: int) -> bool:
    """Return whether each of `lines` has `field_count` fields if quotes are disregarded, too often for chance."""
    has_field_count = all(line.count(separator) == field_count - 1 for line in lines)
    return has_field_count and len(lines) * (field_count - 1) >= MIN_SUSPECT_SEPARATOR_COUNT
