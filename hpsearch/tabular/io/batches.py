"""Define `TableSource`, which every format reader returns: column names and an iterator over batches of raw cells."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.layout import Row, TableLayout, count_non_empty_cells

HEAD_ROW_COUNT = 1000  # the number of rows from which the layout is detected
BATCH_CELL_COUNT = 1_000_000
MIN_BATCH_ROW_COUNT = 1000
MAX_ROW_ERROR_COUNT = 10  # a reader raises its first row error once it has more than this many


class Batch(NamedTuple):
    """A batch holds consecutive rows of a table as unparsed cells."""

    cells: list[Any]  # one Arrow array per column, of the same length as `line_numbers`
    line_numbers: np.ndarray

    @classmethod
    def from_rows(cls, numbered_rows: Iterable[tuple[int, Row]]) -> Batch:
        """Return a string batch of `numbered_rows`, which are (line number, row) pairs. Empty cells become null."""
        line_numbers, rows = zip(*numbered_rows, strict=True)
        arrays = [pa.array([cell or None for cell in column], pa.string()) for column in zip(*rows, strict=True)]
        return cls(arrays, np.array(line_numbers))

    def get_row(self, index: int) -> Row:
        """Return the stripped text cells of the row at `index`."""
        return [(cells[index].as_py() or "").strip() for cells in self.cells]

    def drop_rows(self, indexes: Collection[int]) -> Batch:
        """Return the batch without the rows at `indexes`."""
        if not len(indexes):
            return self
        remaining_indexes = np.delete(np.arange(len(self.line_numbers)), list(indexes))
        return Batch([cells.take(remaining_indexes) for cells in self.cells], self.line_numbers[remaining_indexes])


@dataclass
class TableSource:
    """A table source is an opened table whose cells are not yet parsed.

    Attributes:
        name: The name of the table in messages.
        column_names: The unique name of each column.
        batches: The rows of data, with one array per element of `column_names`. The iterator is single-pass.
        separator: The field separator of a delimited file, which is used to infer the decimal mark.
        estimated_row_count: The row count if it is available, so that an oversized table is rejected before reading.
        notes: Messages for the user. A reader may append to this list while `batches` is consumed.
        has_types: Whether the format stores column types, so that string labels are not converted to numbers.
        index_columns: The columns that were the index of a pandas frame.
        row_errors: The error for each malformed row that `batches` has omitted so far. The consumer decides whether
            to raise it.
    """

    name: str
    column_names: list[str]
    batches: Iterator[Batch]
    separator: str | None = None
    estimated_row_count: float = 0
    notes: list[str] = field(default_factory=list)
    has_types: bool = False
    index_columns: Collection[str] = ()
    row_errors: list[UserError] = field(default_factory=list)


def compute_batch_size(column_count: int) -> int:
    """Return the number of rows per batch for a table with `column_count` columns."""
    return max(MIN_BATCH_ROW_COUNT, BATCH_CELL_COUNT // max(column_count, 1))


def build_text_source(name: str, layout: TableLayout, batches: Iterator[Batch], notes: list[str]) -> TableSource:
    """Return a source for the text `batches`, which have one column per element of `layout.column_names`."""
    if layout.title_count:
        notes.append(f"Skipped {layout.title_count} line(s) above the table.")
    column_names = [column_name for column_name in layout.column_names if column_name]
    data_batches = _drop_unnamed_columns(batches, layout)
    return TableSource(name, column_names, _drop_header_rows(data_batches, column_names, layout), notes=notes)


def _drop_unnamed_columns(batches: Iterator[Batch], layout: TableLayout) -> Iterator[Batch]:
    for batch in batches:
        if len(batch.line_numbers):
            named_columns = [cells for name, cells in zip(layout.column_names, batch.cells, strict=True) if name]
            yield Batch(named_columns, batch.line_numbers)


def _drop_header_rows(batches: Iterator[Batch], column_names: list[str], layout: TableLayout) -> Iterator[Batch]:
    """Yield `batches` without repetitions of the header, and without a section title directly above a repetition."""
    annotated_batches = ((batch, _find_header_rows(column_names, batch) if layout.header else []) for batch in batches)
    sentinel: tuple[Batch, list[int]] = (Batch([], np.empty(0, int)), [])
    batch_pairs = itertools.pairwise(itertools.chain(annotated_batches, [sentinel]))
    for (batch, header_indexes), (_, next_header_indexes) in batch_pairs:
        preceding_indexes = [index - 1 for index in header_indexes if index]
        if next_header_indexes[:1] == [0]:
            preceding_indexes.append(len(batch.line_numbers) - 1)
        title_indexes = [
            index
            for index in preceding_indexes
            if len(column_names) > 1 and count_non_empty_cells(batch.get_row(index)) == 1
        ]
        yield batch.drop_rows([*header_indexes, *title_indexes])


def _find_header_rows(column_names: list[str], batch: Batch) -> list[int]:
    """Return the indexes of the rows of `batch` whose last two cells equal the last two `column_names`."""
    last_columns = zip(column_names[-2:], batch.cells[-2:], strict=True)
    masks = [pc.equal(pc.utf8_trim_whitespace(cells), name).fill_null(False) for name, cells in last_columns]
    return list(np.flatnonzero(np.all([np.asarray(mask) for mask in masks], axis=0)).tolist())
