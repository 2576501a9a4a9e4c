"""Read delimited text, such as CSV and TSV, in blocks of complete lines."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from hpsearch.core.errors import UserError, format_list
from hpsearch.tabular.io.batches import HEAD_ROW_COUNT, MAX_ROW_ERROR_COUNT, Batch, TableSource, build_text_source
from hpsearch.tabular.io.csv_parser import ParsedBlock, count_fields_per_row, escape_stray_quotes, parse_block
from hpsearch.tabular.io.files import TableFile
from hpsearch.tabular.io.layout import Row, TableLayout, count_non_empty_cells, detect_layout
from hpsearch.tabular.io.table import TableReadOptions, check_table_size, normalize_column_name

SEPARATORS = ("\t", ";", "|", ",")  # in order of preference; the comma is last because it also occurs in numbers
SEPARATOR_BY_NAME = {"tab": "\t", "space": " "}
SINGLE_COLUMN_SEPARATOR = "\x1f"  # a control character, so that no line is split
MAX_ROW_CHARACTERS = 32 << 20
# The head of a file ends at MAX_HEAD_CHARACTERS, provided that it has MIN_HEAD_LINE_COUNT lines.
MAX_HEAD_CHARACTERS = 1 << 20
MIN_HEAD_LINE_COUNT = 50
MIN_LINES_PER_AMBIGUOUS_QUOTE = 200  # more frequent rows that may be two merged rows are an error
MAX_LISTED_LINES = 10  # the maximum number of line numbers in the note on skipped lines


@dataclass(frozen=True)
class BlockOptions:
    """Block options set the sizes of the head and of the blocks in which a delimited file is read."""

    block_characters: int = 4 << 20  # multiplied by up to 16 for a wide table
    head_line_count: int = HEAD_ROW_COUNT  # the number of lines from which the separator and the layout are detected


DEFAULT_BLOCK_OPTIONS = BlockOptions()


def open_delimited(
    file: TableFile,
    options: TableReadOptions,
    expected_columns: Collection[str],
    block_options: BlockOptions = DEFAULT_BLOCK_OPTIONS,
) -> TableSource:
    """Return a source for the delimited `file`. The separator and header are detected unless `options` sets them."""
    stream = file.open_text(options.encoding)
    head_lines = _read_head_lines(stream, file.name, block_options.head_line_count)
    separator = SEPARATOR_BY_NAME.get(str(options.separator), options.separator)
    if not separator:
        separator = _detect_separator(head_lines[:60])
        if _is_single_column(head_lines[:60], separator, expected_columns):
            separator = SINGLE_COLUMN_SEPARATOR
    check_table_size(file.name, 1, min(count_fields_per_row("".join(head_lines[-2:]), separator), default=0))
    head_text = "".join(head_lines)
    head = parse_block(escape_stray_quotes(head_text, separator, is_final=True), separator, 1)
    numbered_rows = _list_head_rows(head, file.name)
    layout = detect_layout([row for _, row in numbered_rows], expected_columns, options.header, file.name)
    has_data = layout.first_data_index < len(numbered_rows)
    first_line_index = numbered_rows[layout.first_data_index][0] if has_data else head.line_count

    reader = _BlockReader(file, options, layout, separator, block_options.block_characters)
    batches = reader.iter_batches("".join(head_lines[first_line_index:]), stream, first_line_index + 1)
    source = build_text_source(file.name, layout, batches, file.notes)
    source.separator, source.row_errors = separator, reader.row_errors
    source.estimated_row_count = 0.7 * len(head_lines) * file.min_size_bytes / len(head_text.encode())
    return source


def read_line(stream: IO[str], file_name: str) -> str:
    """Return the next line of `stream`. Raise UserError if the line's length reaches MAX_ROW_CHARACTERS."""
    line = stream.readline(MAX_ROW_CHARACTERS)
    if len(line) == MAX_ROW_CHARACTERS:
        raise UserError(f"{file_name} has a line of over {MAX_ROW_CHARACTERS:,} characters, which is the limit.")
    return line


def _read_head_lines(stream: IO[str], file_name: str, max_line_count: int) -> list[str]:
    lines: list[str] = []
    character_count = 0
    while len(lines) < (max_line_count if character_count < MAX_HEAD_CHARACTERS else MIN_HEAD_LINE_COUNT):
        if not (line := read_line(stream, file_name)):
            break
        lines.append(line if line.endswith("\n") else f"{line}\n")
        character_count += len(line)
    return lines


def _list_head_rows(head: ParsedBlock, file_name: str) -> list[tuple[int, Row]]:
    """Return the line index and the cells of each row of `head`, which was parsed with a field count of 1."""
    line_indexes, cells = head.regular_rows.line_numbers.tolist(), head.regular_rows.cells[0].fill_null("").to_pylist()
    single_cell_rows = [(line_index, [cell.strip()]) for line_index, cell in zip(line_indexes, cells, strict=True)]
    numbered_rows = sorted([*head.irregular_rows, *single_cell_rows])
    if head.unbalanced_quote_line is not None or (head.remainder and not numbered_rows):
        raise _build_quote_error(file_name, 1 + (head.unbalanced_quote_line or 0))
    return numbered_rows


def _detect_separator(lines: list[str]) -> str:
    """Return the separator with which the largest fraction of `lines` has the same field count, above 1."""

    def compute_consistency(separator: str) -> float:
        row_counts = Counter(count_fields_per_row("".join(lines), separator))
        modal_count = max((count for field_count, count in row_counts.items() if field_count > 1), default=0)
        return modal_count / (row_counts.total() or 1)

    scores = {separator: compute_consistency(separator) for separator in SEPARATORS}
    best_separator = max(scores, key=scores.__getitem__)
    if scores[best_separator] <= 0.5 and compute_consistency(" ") > 0.5:
        return " "
    return best_separator if scores[best_separator] else ","


def _is_single_column(lines: list[str], separator: str, expected_columns: Collection[str]) -> bool:
    """Return whether `separator` occurs in `lines` only within cells, as the space does in a column of timestamps.

    That is so if the first line is the name of the only expected column, and is not a title above a header.
    """
    first_line, *other_lines = [line for line in lines if line.strip()] or [""]
    name = normalize_column_name(first_line)
    if list(map(normalize_column_name, expected_columns)) != [name]:
        return False
    cells = (cell.strip().strip('"') for line in other_lines[:5] for cell in line.split(separator))
    return name not in map(normalize_column_name, cells)


def _build_quote_error(file_name: str, line_number: int) -> UserError:
    return UserError(
        f"{file_name}, line {line_number}: a quote opens here and is not closed in its cell, so the following lines "
        'would be merged into that cell. Close the quote, or escape it by doubling it, as in "12"" nail".'
    )


class _BlockReader:
    """A block reader converts the data lines of a delimited file to batches, and adds notes on skipped lines."""

    def __init__(
        self, file: TableFile, options: TableReadOptions, layout: TableLayout, separator: str, block_characters: int
    ) -> None:
        self.file, self.read_options, self.layout, self.separator = file, options, layout, separator
        self.field_count = len(layout.column_names)
        self.block_characters = block_characters * min(16, 1 + self.field_count // 250)
        self.skipped_lines: list[tuple[int, str]] = []  # the line number and the first 40 characters of each line
        self.row_errors: list[UserError] = []

    def iter_batches(self, prefix: str, stream: IO[str], line_number: int) -> Iterator[Batch]:
        """Yield batches of the rows of the text `prefix`, which starts at `line_number`, and then of `stream`."""
        remainder, ambiguous_lines = "", []
        with stream:
            for text, next_text in itertools.pairwise(itertools.chain(self._iter_blocks(prefix, stream), [""])):
                is_final = not next_text.strip("\n")
                if is_final:  # trailing blank lines are not rows, even in a single-column table
                    text = text.rstrip("\n") and text.rstrip("\n") + "\n"
                block = parse_block(
                    escape_stray_quotes(remainder + text, self.separator, is_final), self.separator, self.field_count
                )
                if block.unbalanced_quote_line is not None:
                    raise _build_quote_error(self.file.name, line_number + block.unbalanced_quote_line)
                if len(block.remainder) > MAX_ROW_CHARACTERS or (block.remainder and not next_text):
                    raise _build_quote_error(self.file.name, line_number + block.line_count)
                ambiguous_lines += [line_number + line_index for line_index in block.ambiguous_quote_lines]
                yield self._build_batch(block, line_number)
                line_number, remainder = line_number + block.line_count, block.remainder
        self._report_ambiguous_quotes(ambiguous_lines, line_number)
        self._report_skipped_lines()

    def _iter_blocks(self, prefix: str, stream: IO[str]) -> Iterator[str]:
        while text := prefix + stream.read(self.block_characters) + read_line(stream, self.file.name):
            yield text if text.endswith("\n") else f"{text}\n"
            prefix = ""

    def _build_batch(self, block: ParsedBlock, first_line_number: int) -> Batch:
        """Return the regular rows of `block`, merged with the rows whose extra fields are all empty."""
        batch, truncated_rows = block.regular_rows, []
        for line_index, row in block.irregular_rows:
            if len(row) > self.field_count and not any(row[self.field_count :]):
                truncated_rows.append((line_index, row[: self.field_count]))
            elif any(row) and row != self.layout.header:
                self._handle_invalid_row(first_line_number + line_index, row)
        if truncated_rows:
            extra_batch = Batch.from_rows(truncated_rows)
            line_indexes = np.concatenate([batch.line_numbers, extra_batch.line_numbers])
            order = np.argsort(line_indexes)
            array_pairs = zip(batch.cells, extra_batch.cells, strict=True)
            batch = Batch([pa.concat_arrays(arrays).take(order) for arrays in array_pairs], line_indexes[order])
        return Batch(batch.cells, batch.line_numbers + first_line_number)

    def _handle_invalid_row(self, line_number: int, row: Row) -> None:
        """Skip `row` and, unless it has one non-empty cell or `skip_bad_lines` is set, add to `row_errors`."""
        if count_non_empty_cells(row) > 1 and not self.read_options.skip_bad_lines:
            error = UserError(
                f"{self.file.name}, line {line_number}: {len(row)} fields, but the table has {self.field_count}. "
                "Correct the line, quote the cells that contain the separator, or set 'separator:'. To skip such "
                "lines, add --set trainer.skip_bad_lines=true (for predict, --skip-bad-lines)."
            )
            self.row_errors.append(error)
            if len(self.row_errors) > MAX_ROW_ERROR_COUNT:
                raise self.row_errors[0]
        self.skipped_lines.append((line_number, self.separator.join(row).strip(self.separator)[:40]))

    def _report_ambiguous_quotes(self, line_numbers: list[int], line_count: int) -> None:
        """Add a note on the rows at `line_numbers`, or raise UserError if they are not rare in `line_count` lines."""
        if len(line_numbers) > line_count // MIN_LINES_PER_AMBIGUOUS_QUOTE:
            raise _build_quote_error(self.file.name, line_numbers[0])
        if line_numbers:
            self.file.notes.append(
                f"A quoted cell on line {format_list(line_numbers, MAX_LISTED_LINES)} continues on the next line, so "
                "both lines are one row. If they are two rows, remove or double the quotes."
            )

    def _report_skipped_lines(self) -> None:
        if not self.skipped_lines:
            return
        (first_line_number, excerpt), *other_lines = self.skipped_lines
        self.file.notes.append(f"Skipped line {first_line_number}, which is not a row of the table: {excerpt!r}")
        if other_lines:
            line_numbers = format_list((line_number for line_number, _ in other_lines), MAX_LISTED_LINES)
            self.file.notes.append(f"Skipped {len(other_lines):,} more such line(s): {line_numbers}.")
