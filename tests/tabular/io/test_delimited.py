"""Test that the result of parsing delimited text does not depend on the block size."""

import csv
import io
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.csv_parser import parse_block
from hpsearch.tabular.io.delimited import BlockOptions, open_delimited
from hpsearch.tabular.io.reader import READER_BY_FORMAT
from hpsearch.tabular.io.table import TableReadOptions
from tests.tabular.io.test_tables import (
    CSV_VARIANTS,
    HEADER,
    format_csv,
    format_labeled_csv,
    generate_people_rows,
    get_dataset_snapshot,
    load_dataset_from_file,
    transform_column,
)

SMALL_BLOCKS = BlockOptions(block_characters=97, head_line_count=30)
# In each column, the type or format inferred from the first rows differs from that of the entire column.
INCONSISTENT_COLUMNS = {
    "letters after numbers": [index % 30 for index in range(400)] + ["AB"[index % 2] for index in range(200)],
    "numbers after words": ["soon", "later"] * 30 + [index / 7 for index in range(540)],
    "date order determined late": [
        f"{1 + index // 200}/{2 + index % 9 + 15 * (index > 500)}/2020" for index in range(600)
    ],
    "decimal commas after integers": [*range(1000, 1900, 3), *(f"{index},5" for index in range(300))],
}
IRREGULAR_VARIANTS = {
    "multiline cells": lambda rows: format_csv(transform_column(rows, "city", lambda cell: f"{cell}\n\nby the sea")),
    "sections": lambda rows: format_csv(
        [HEADER, *(line for row in rows for line in (row, ["Part", *[""] * 4], HEADER))]
    ),
    "late spaces before quotes": lambda rows: (
        format_csv([HEADER, *rows[:50]]) + format_csv(rows[50:]).replace(',"', ', "')
    ),
    "late trailing commas": lambda rows: format_csv([HEADER, *rows[:50], *([*row, "", ""] for row in rows[50:])]),
}
INVALID_VARIANTS = {
    "late unclosed quote": lambda rows: format_csv([HEADER, *rows]) + '1,2,"Oslo\n' + format_csv(rows),
    "late short line": lambda rows: format_csv([HEADER, *rows, [], [1, 2]]),
}
ALL_VARIANTS = CSV_VARIANTS | IRREGULAR_VARIANTS | INVALID_VARIANTS


def load_snapshot_or_error(content):
    try:
        dataset = load_dataset_from_file(content)
    except UserError as error:
        return str(error)
    return get_dataset_snapshot(dataset), dataset.summary, dataset.row_locations.tolist()


def load_with_both_block_sizes(content, monkeypatch):
    """Return the result of loading `content` as a single block, and that of loading it in SMALL_BLOCKS."""
    single_block_result = load_snapshot_or_error(content)
    monkeypatch.setitem(READER_BY_FORMAT, "text", partial(open_delimited, block_options=SMALL_BLOCKS))
    return single_block_result, load_snapshot_or_error(content)


@pytest.mark.slow
@pytest.mark.parametrize("case", INCONSISTENT_COLUMNS)
def test_column_type_is_inferred_from_all_rows(case, monkeypatch):
    content = format_labeled_csv(["a", "b"] * 300, c=INCONSISTENT_COLUMNS[case])
    expected, actual = load_with_both_block_sizes(content, monkeypatch)
    assert actual == expected
    assert "c" not in expected[1]["ignored"]


@pytest.mark.slow
@pytest.mark.parametrize("variant", ALL_VARIANTS)
def test_result_is_independent_of_block_boundaries(variant, monkeypatch):
    expected, actual = load_with_both_block_sizes(ALL_VARIANTS[variant](generate_people_rows(90)), monkeypatch)
    assert actual == expected
    assert isinstance(expected, str) == (variant in INVALID_VARIANTS)


@pytest.mark.slow
@given(
    st.lists(st.lists(st.text('a, "\né', max_size=5), min_size=2, max_size=4), min_size=1, max_size=8), st.booleans()
)
def test_fields_and_line_numbers_match_the_csv_module(rows, quote_all):
    text = format_csv(rows, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    reader, expected_rows, line_count = csv.reader(io.StringIO(text)), [], 0
    for row in reader:
        expected_rows.append((line_count, [cell.strip() for cell in row]))
        line_count = reader.line_num
    block = parse_block(text, ",", 3)
    batch = block.regular_rows
    regular_rows = [(line_index, batch.get_row(index)) for index, line_index in enumerate(batch.line_numbers.tolist())]
    assert sorted([*regular_rows, *block.irregular_rows]) == expected_rows
    assert (block.line_count, block.remainder) == (line_count, "")


def test_skip_bad_lines_skips_and_reports_rows_with_the_wrong_field_count():
    rows = generate_people_rows()
    text = format_csv([HEADER, *rows[:9], [1, 2, 3], *rows[9:], [1] * 9])
    with pytest.raises(UserError, match=r"line 11.*skip_bad_lines"):
        load_dataset_from_file(text)
    dataset = load_dataset_from_file(text, read_options=TableReadOptions(skip_bad_lines=True))
    assert get_dataset_snapshot(dataset) == get_dataset_snapshot(load_dataset_from_file(format_csv([HEADER, *rows])))
    assert "line 11" in dataset.summary["notes"][0]
    assert "63" in dataset.summary["notes"][1]


@pytest.mark.parametrize("row_count", [40, 40_000])
@pytest.mark.parametrize(
    ("opening_line", "closing_line"),
    [('1.5,a,"12 inch', None), ('1.5,"a,w', None), ('1.5,a,"12 inch', '2.5,b,"14 inch'), ('1.5,a,"12', '2.5,b,14"')],
)
def test_unbalanced_quote_is_reported_with_its_line_number(row_count, opening_line, closing_line):
    lines = ["x,y,note", *(f"{index}.5,{'ab'[index % 2]},w{index % 3}" for index in range(row_count))]
    line_index = row_count // 2
    lines[line_index], lines[line_index + 9] = opening_line, closing_line or lines[line_index + 9]
    with pytest.raises(UserError, match=f"line {line_index + 1}: a quote opens"):
        load_dataset_from_file("\n".join(lines) + "\n", target="y")


@pytest.mark.parametrize("row_count", [40, 40_000])
def test_multiline_cells_are_parsed(row_count):
    lines = [f'{index}.5,{"ab"[index % 2]},"Dear sir,\nno ""thanks"", really\nbye"' for index in range(row_count)]
    assert load_dataset_from_file("\n".join(["x,y,note", *lines]), target="y").summary["rows"] == row_count
