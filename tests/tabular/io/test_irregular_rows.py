"""Test the handling of totals, sentinels, stray quotes and rare malformed lines."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from hpsearch.core.errors import UserError
from hpsearch.tabular.data.request import DatasetRequest, read_training_table, read_typed_table
from hpsearch.tabular.data.serialization import deserialize_column_type, serialize_column_type
from hpsearch.tabular.io.delimited import BlockOptions, open_delimited
from hpsearch.tabular.io.reader import READER_BY_FORMAT
from hpsearch.tabular.io.table import ColumnType, TableReadOptions
from tests.helpers import write_file
from tests.tabular.io.test_dates import parse_for_prediction
from tests.tabular.io.test_tables import format_csv

HEADER = ["name", "x", "y"]
ROWS = [[f"item {index % 4}", 10 + index * 7 % 23, 100.5 + index * index] for index in range(30)]


def create_request(rows, **fields):
    return DatasetRequest(write_file("t.csv", format_csv([HEADER, *rows])), "y", **fields)


def read_rows(rows, **fields):
    return read_training_table(create_request(rows, **fields))[0]


def aggregate_rows(label, rows, aggregate=np.sum):
    return [label, *aggregate([row[1:] for row in rows], axis=0).round(2)]


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, aggregate_rows("Total", ROWS)],
        [*ROWS, aggregate_rows("", ROWS)],
        [*ROWS, ["", "TOTAL:", aggregate_rows("", ROWS)[2]]],
        [aggregate_rows("Grand total", ROWS), *ROWS],
        [*ROWS, aggregate_rows("Sum", ROWS), aggregate_rows("Average", ROWS, np.mean)],
        [
            *(*ROWS[:9], aggregate_rows("North total", ROWS[:9]), *ROWS[9:], aggregate_rows("South total", ROWS[9:])),
            aggregate_rows("Total", ROWS),
        ],
    ],
    ids=["last", "no label", "label among numbers", "first", "mean", "subtotals"],
)
def test_totals_are_skipped_with_a_note(rows):
    table = read_rows(rows)
    assert table.columns["y"].values.tolist() == [row[2] for row in ROWS]
    assert len(table.columns["name"].categories) == 4
    assert [note.startswith("Skipped line") for note in table.notes] == [True]


def test_rows_named_total_are_data_if_they_hold_no_sums():
    rows = [["Total" if index % 5 == 4 else name, *values] for index, (name, *values) in enumerate(ROWS)]
    assert len(read_rows(rows)) == len(ROWS)


def test_stored_target_type_determines_whether_totals_are_skipped():
    request = create_request([*ROWS, aggregate_rows("Total", ROWS)])
    target_type = deserialize_column_type(serialize_column_type(read_training_table(request)[0].columns["y"].type))
    assert len(read_typed_table(request, {"y": target_type}, "y")) == len(ROWS)
    assert len(read_typed_table(request, {"y": replace(target_type, has_totals=False)}, "y")) == len(ROWS) + 1


@pytest.mark.parametrize("sentinel", [-200, -999, -9999, -99.9])
def test_sentinel_is_missing_in_training_and_in_prediction(sentinel):
    rows = [*ROWS, *[["item 0", sentinel, 1.5]] * 5]
    table = read_rows(rows)
    assert np.isnan(table.columns["x"].values).tolist() == [False] * 30 + [True] * 5
    assert table.notes[0].startswith(f"{sentinel} counts as missing in x")
    column_type = deserialize_column_type(serialize_column_type(table.columns["x"].type))
    np.testing.assert_array_equal(parse_for_prediction({"c": [sentinel, 3]}, column_type).values, [np.nan, 3])
    assert not np.isnan(read_rows(rows, read_options=TableReadOptions(missing=[""])).columns["x"].values).any()


@pytest.mark.parametrize(
    "extra_rows",
    [[["a", -999, 1]] * 2, [["a", -137, 1]] * 5, [["a", -200, 1]] * 5 + [["a", -150, 1]], [["a", 1, -100]] * 5],
    ids=["rare", "unconventional", "near other values", "round label"],
)
def test_negative_value_without_strong_evidence_is_a_number(extra_rows):
    table = read_rows([*ROWS, *extra_rows])
    assert not np.isnan([table.columns["x"].values, table.columns["y"].values]).any()


def test_rare_malformed_line_is_skipped_in_training_but_not_in_prediction():
    rows = [*ROWS * 40, ["a", 1], *ROWS]
    table = read_rows(rows)
    assert len(table) == len(rows) - 1
    assert table.notes[0].startswith("Skipped line 1202")
    with pytest.raises(UserError, match="line 1202: 2 fields"):
        parse_for_prediction("t.csv", ColumnType("numeric"), "x")
    with pytest.raises(UserError, match="line 1202: 2 fields"):
        read_rows([*rows, ["a", 1]])


@pytest.mark.parametrize("block_characters", [50, 10_000])
def test_stray_quotes_in_a_tab_separated_file_are_literal(block_characters, monkeypatch):
    block_options = BlockOptions(block_characters, head_line_count=10)
    monkeypatch.setitem(READER_BY_FORMAT, "text", partial(open_delimited, block_options=block_options))
    texts = [f"message {index}" for index in range(40)]
    texts[3], texts[8], texts[20], texts[25], texts[37] = '"open', 'a 12" nail', '"again', 'closed"', '"last'
    lines = [f"{'ab'[index % 2]}\t{text}\n" for index, text in enumerate(texts)]
    lines[15], texts[15] = 'b\t"two\nlines"\n', "two\nlines"
    table = read_training_table(DatasetRequest(write_file("t.tsv", "".join(lines)), "column_1"))[0]
    assert table.columns["column_2"].categories == texts


def test_two_line_cell_that_resembles_two_rows_is_accepted_only_if_rare():
    header, line, ambiguous_row = "a,b,c,y\n", "1,w,2,0.5\n", '1,"w,2,3\n4,w",2,0.5\n'
    table = read_training_table(DatasetRequest(write_file("t.csv", header + ambiguous_row + line * 300), "y"))[0]
    assert len(table) == 301
    assert "line 2 continues" in table.notes[0]
    with pytest.raises(UserError, match="line 2: a quote opens"):
        read_training_table(DatasetRequest(write_file("t.csv", header + ambiguous_row + line * 30), "y"))
