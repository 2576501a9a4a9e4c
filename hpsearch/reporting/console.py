"""Terminal rendering primitives: the console, tables that fit its width, and learning curve charts.

Text is never parsed as markup, because names and values are user input. This module lays out trial tables itself,
because `rich.table` makes a report of 10,000 rows take about three times as long.
"""

import os
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from hpsearch.reporting.text import format_value

MIN_COLUMN_GAP = 1
DEFAULT_COLUMN_GAP = 2
CHART_HEIGHT = 12
MAX_CHART_WIDTH = 110
AXIS_LABEL_WIDTH = 9
CURVE_MARKERS = (("●", "cyan"), ("·", "yellow"))  # the character and style of each curve


class _BrokenPipeTolerantConsole(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output when the reader (such as `head`) closes the pipe, so that the search continues."""
        self.quiet = True
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), self.file.fileno())


def create_console(stream: IO[str] | None = None, stderr: bool = False, quiet: bool = False) -> Console:
    """Return a console with markup disabled, which discards all output if `quiet` is true.

    The console writes to `stream`. If `stream` is None, it writes to stderr if `stderr` is true, and otherwise to
    stdout.
    """
    return _BrokenPipeTolerantConsole(
        file=stream, stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False
    )


class TableColumn(NamedTuple):
    """A column of a terminal table. Cells wider than `max_width` are truncated with an ellipsis."""

    title: str
    cells: list[str]
    is_right_aligned: bool = True
    max_width: int = 24

    def split_title(self) -> list[str]:
        """Return the two header lines. A title wider than the cells is split at the separator nearest its middle."""
        break_indexes = [index + 1 for index, character in enumerate(self.title[:-1]) if character in "_./ "]
        if not break_indexes or cell_len(self.title) <= max(map(cell_len, self.cells), default=0):
            return ["", self.title]
        break_index = min(break_indexes, key=lambda index: abs(2 * index - len(self.title)))
        return [self.title[:break_index].rstrip(), self.title[break_index:]]

    @property
    def width(self) -> int:
        return min(self.max_width, max(map(cell_len, [*self.split_title(), *self.cells])))


def select_visible_columns(columns: Sequence[TableColumn], width: int) -> list[TableColumn]:
    """Return the longest prefix of `columns` that fits in `width` characters, and at least the first column."""
    visible_columns: list[TableColumn] = []
    total_width = -MIN_COLUMN_GAP
    for column in columns:
        total_width += MIN_COLUMN_GAP + column.width
        if total_width > width and visible_columns:
            break
        visible_columns.append(column)
    return visible_columns


def render_table(columns: Sequence[TableColumn], width: int, row_styles: Sequence[str] = ()) -> Text:
    """Return `columns` as aligned text. The column gap is reduced if the table would exceed `width` characters."""
    column_widths = [column.width for column in columns]
    default_width = sum(column_widths) + DEFAULT_COLUMN_GAP * (len(columns) - 1)
    separator = " " * (DEFAULT_COLUMN_GAP if default_width <= width else MIN_COLUMN_GAP)

    def format_row(cells: Sequence[str]) -> str:
        return separator.join(
            _align_cell(cell, column_width, column.is_right_aligned)
            for column, column_width, cell in zip(columns, column_widths, cells, strict=True)
        ).rstrip()

    header_lines = [format_row(cells) for cells in zip(*(column.split_title() for column in columns), strict=True)]
    lines = [Text(line, "bold") for line in header_lines if line]
    for index, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        lines.append(Text(format_row(cells), row_styles[index] if row_styles else ""))
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def _align_cell(cell: str, width: int, is_right_aligned: bool) -> str:
    """Return `cell` padded or truncated to exactly `width` characters."""
    if cell_len(cell) > width:
        cell = set_cell_size(cell, width - 1) + "…"
    padding = " " * (width - cell_len(cell))
    return padding + cell if is_right_aligned else cell + padding


def render_curve_chart(curves: dict[str, list[float]], marked_epochs: list[int], console_width: int) -> Text:
    """Return a character plot of up to two `curves` against the epoch, with `marked_epochs` marked on the x axis."""
    curves = {name: curve for name, curve in curves.items() if curve}
    if not curves:
        return Text("(no epochs yet)")
    epoch_count, values = max(map(len, curves.values())), np.concatenate(list(curves.values()))
    column_count = min(min(console_width, MAX_CHART_WIDTH) - AXIS_LABEL_WIDTH - 2, 4 * epoch_count)
    # Losses decay geometrically, so on a linear scale the first epochs would compress all later ones.
    transform, inverse_transform = (np.log, np.exp) if values.min() > 0 else (np.asarray, np.asarray)
    low, high = transform(values.min()), transform(values.max())
    last_row_index = CHART_HEIGHT - 1

    def get_column_index(epoch: int) -> int:
        return round((epoch - 1) / max(epoch_count - 1, 1) * (column_count - 1))

    def format_axis_label(row_index: int) -> str:
        if row_index not in (0, CHART_HEIGHT // 2, last_row_index):
            return ""
        return format_value(float(inverse_transform(high - (high - low) * row_index / last_row_index)), 3)

    rows = [[Text(" ")] * column_count for _ in range(CHART_HEIGHT)]
    for curve, marker in reversed(list(zip(curves.values(), CURVE_MARKERS, strict=False))):
        for epoch, value in enumerate(curve, 1):
            row_index = round((high - transform(value)) / ((high - low) or 1) * last_row_index)
            rows[row_index][get_column_index(epoch)] = Text(*marker)
    lines = [Text.assemble(f"{format_axis_label(index):>{AXIS_LABEL_WIDTH}} │", *row) for index, row in enumerate(rows)]
    marked_columns = set(map(get_column_index, marked_epochs))
    x_axis = "".join("▲" if index in marked_columns else "─" for index in range(column_count))
    lines.append(Text(" " * AXIS_LABEL_WIDTH + " └" + x_axis))
    lines.append(_render_chart_legend(list(curves), epoch_count))
    return Text("\n").join(lines)


def _render_chart_legend(curve_names: list[str], epoch_count: int) -> Text:
    segments = [
        segment
        for name, marker in zip(curve_names, CURVE_MARKERS, strict=False)
        for segment in ("   ", marker, f" {format_value(name)}")
    ]
    return Text.assemble(" " * (AXIS_LABEL_WIDTH + 2), f"epochs 1 to {epoch_count}", *segments)
