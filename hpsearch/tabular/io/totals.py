"""Detect the rows of a table that aggregate its other rows: totals, subtotals and averages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpsearch.tabular.io import numbers
from hpsearch.tabular.io.batches import Batch
from hpsearch.tabular.io.columns import cast_to_text_or_number
from hpsearch.tabular.io.table import Column

_TOTAL_WORDS = r"(sub-?)?totals?|totale|totaal|sum|summe|gesamt|итого|合計|合计|总计"
LABEL_PATTERN = rf"(?i)^\s*((\S+ ){{0,2}}({_TOTAL_WORDS})( \S+){{0,2}}|average|avg|mean):?\s*$"
FOOTER_ROW_COUNT = 3  # the number of final rows that may aggregate the entire table
MAX_SCANNED_CATEGORIES = 20_000
MIN_ADDEND_COUNT = 3
SUM_TOLERANCE = 1e-3  # relative, to allow for addends that were rounded after they were summed
MEAN_TOLERANCE = 1e-2


def may_have_totals(columns: Iterable[Column], invalid_cells: Iterable[str]) -> bool:
    """Return whether the parsed `columns`, or the `invalid_cells` found in them, justify calling `find_total_lines`."""
    texts = list(invalid_cells)
    for column in columns:
        texts += column.categories[:MAX_SCANNED_CATEGORIES] + column.categories[-FOOTER_ROW_COUNT:]
        values = column.values
        is_last_large = column.type.kind == "numeric" and abs(values[-1]) > np.fmax.reduce(
            abs(values[-50:-1]), initial=0
        )
        if is_last_large and _are_close(values[-1], np.nansum(values[:-1], dtype=float), SUM_TOLERANCE):
            return True
    return bool(_find_labels(pa.array(texts, pa.string())).any())


def find_total_lines(batches: Iterable[Batch], decimal_mark: str | None) -> list[int]:
    """Return the line numbers of the rows of `batches` that aggregate other rows.

    The result depends only on the raw cells, so it is the same whichever columns are parsed. A label such as "Total"
    never suffices: a number in the row must be the sum or the mean of its column's other rows.
    """
    line_numbers, has_label, columns = _parse_batches(batches, decimal_mark)
    if not columns:
        return []
    is_total = _find_subtotals(has_label, columns)
    row_indexes = np.arange(len(line_numbers))
    is_candidate = has_label & ((row_indexes == 0) | (row_indexes >= len(row_indexes) - FOOTER_ROW_COUNT))
    is_candidate[-1] |= not (is_candidate.any() or is_total[-1])
    addends = [values[~is_total & ~is_candidate & ~np.isnan(values)] for values in columns]
    for index in np.flatnonzero(is_candidate):
        cells = [(values[index], others) for values, others in zip(columns, addends, strict=True)]
        cells = [(value, others) for value, others in cells if not np.isnan(value) and len(others) >= MIN_ADDEND_COUNT]
        sum_count = sum(_is_sum(value, others) for value, others in cells)
        if has_label[index]:
            mean_count = sum(_is_mean(value, others) for value, others in cells)
            is_total[index] |= sum_count > 0 or mean_count == len(cells) > 1
        else:
            is_total[index] |= sum_count > len(cells) / 2
    return list(line_numbers[is_total].tolist())


def _find_labels(cells: Any) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, LABEL_PATTERN).fill_null(False))


def _are_close(values: Any, expected_values: Any, tolerance: float) -> Any:
    return np.abs(values - expected_values) < tolerance * np.abs(expected_values)


def _is_sum(value: float, addends: np.ndarray) -> bool:
    is_largest = np.count_nonzero(addends) >= MIN_ADDEND_COUNT and abs(value) > np.abs(addends).max()
    return bool(is_largest and _are_close(value, addends.sum(), SUM_TOLERANCE))


def _is_mean(value: float, addends: np.ndarray) -> bool:
    return bool(abs(value - addends.mean()) < MEAN_TOLERANCE * addends.std())


def _parse_batches(
    batches: Iterable[Batch], decimal_mark: str | None
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return each row's line number, whether it has a cell that matches LABEL_PATTERN, and the numeric columns."""
    line_numbers, label_masks = [], []
    chunks_by_index: dict[int, list[np.ndarray]] = {}
    for batch in batches:
        if not len(batch.line_numbers):
            continue
        has_label = np.zeros(len(batch.line_numbers), bool)
        for index, cells in enumerate(map(cast_to_text_or_number, batch.cells)):
            if pa.types.is_string(cells.type):
                has_label |= _find_labels(cells)
                values = numbers.parse_numbers(cells, decimal_mark or numbers.detect_decimal_mark(cells)[0] or ".")[0]
            else:
                values = numbers.to_float_array(cells)
            chunks_by_index.setdefault(index, []).append(np.where(np.abs(values) < 1e30, values, np.nan))
        line_numbers.append(batch.line_numbers)
        label_masks.append(has_label)
    columns = (np.concatenate(chunks_by_index.pop(index)) for index in list(chunks_by_index))
    numeric_columns = [values for values in columns if not np.isnan(values).all()]
    return np.concatenate(line_numbers), np.concatenate(label_masks), numeric_columns


def _find_subtotals(has_label: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Return whether each row has a label and holds the sum of the rows since the previous label.

    One column must have such sums in several rows, and in over half of the rows that have a label. Otherwise they may
    be coincidences among rows whose category is "Total".
    """
    label_indexes, is_subtotal = np.flatnonzero(has_label), np.zeros(len(has_label), bool)
    for values in columns:
        addends = np.where(has_label, 0, np.nan_to_num(values))
        sums, addend_counts = (np.diff(np.cumsum(terms)[label_indexes], prepend=0) for terms in (addends, addends != 0))
        is_sum = _are_close(values[label_indexes], sums, SUM_TOLERANCE)
        if np.sum(is_sum & (addend_counts >= MIN_ADDEND_COUNT)) > max(1, len(label_indexes) / 2):
            is_subtotal[label_indexes[is_sum]] = True
    return is_subtotal
