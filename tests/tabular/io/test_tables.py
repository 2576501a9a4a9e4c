"""Test that equivalent CSV dialects give the same dataset, and that invalid tables are rejected.

This module also defines the sample table and the helpers that the other table tests import.
"""

import csv
import io
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from hpsearch.core.errors import UserError
from hpsearch.tabular.data.dataset import load_dataset
from hpsearch.tabular.data.request import DatasetRequest
from tests.helpers import write_file

HEADER = ["income", "height", "city", "joined", "label"]


def generate_people_rows(row_count=60):
    """Return `row_count` rows of text cells for the columns in HEADER."""
    rng = np.random.default_rng(0)
    return [
        [
            f"{rng.uniform(500, 9e6):.2f}",
            "" if index % 9 == 4 else f"{rng.uniform(1, 2):.2f}",
            ("Zürich", "São Paulo, SP", "Oslo")[rng.integers(3)],
            str(date(2020, 1, 1) + timedelta(int(rng.integers(900)))),
            ("yes", "no")[index % 2],
        ]
        for index in range(row_count)
    ]


def format_csv(rows, **dialect):
    """Return `rows` as CSV text in the `dialect` of `csv.writer`."""
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return stream.getvalue()


def format_labeled_csv(labels, **extra_columns):
    """Return CSV text with a random column `x`, a column `label` of `labels`, and `extra_columns`."""
    columns = {"x": np.random.default_rng(0).random(len(labels)), "label": labels} | extra_columns
    return format_csv([list(columns), *zip(*columns.values(), strict=True)])


def load_dataset_from_file(content, path="t.csv", target="label", **request_fields):
    """Write `content` to `path` unless `content` is None, and return the dataset of `path` with the column `target`."""
    if content is not None:
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(DatasetRequest(Path(path), target, **request_fields))


def encode_features(dataset):
    return np.concatenate(list(dataset.iter_encoded_blocks()))


def get_dataset_snapshot(dataset):
    """Return the rounded features, the labels and the fold assignment of `dataset`, for comparison."""
    return encode_features(dataset).round(4).tolist(), dataset.labels.tolist(), dataset.fold_assignment.tolist()


def transform_column(rows, column_name, transform):
    """Return HEADER followed by `rows`, with `transform` applied to each cell of the column `column_name`."""
    index = HEADER.index(column_name)
    return [HEADER, *([*row[:index], transform(row[index]), *row[index + 1 :]] for row in rows)]


def format_german_number(cell):
    """Return `cell` with a decimal comma and grouped thousands if it has two decimals, else unchanged."""
    return f"{float(cell):,.2f}".translate(str.maketrans(",.", ".,")) if cell[-3:-2] == "." else cell


def create_date_variant(date_format):
    def format_date(cell):
        return date.fromisoformat(cell).strftime(date_format)

    return lambda rows: format_csv(transform_column(rows, "joined", format_date))


def fill_with_missing_marker(cell):
    return cell or np.random.choice(["NA", "n/a", "?", " ", "NULL", "-"])


CSV_VARIANTS = {
    "semicolons": lambda rows: format_csv([HEADER, *rows], delimiter=";"),
    "tabs": lambda rows: format_csv([HEADER, *rows], delimiter="\t"),
    "runs of spaces": lambda rows: format_csv(
        transform_column(rows, "height", lambda cell: cell or "?"), delimiter="|", quoting=csv.QUOTE_ALL
    ).replace("|", "   "),
    "decimal commas": lambda rows: format_csv(
        [HEADER, *([*map(format_german_number, row)] for row in rows)], delimiter=";"
    ),
    "thousands and currency": lambda rows: format_csv(
        transform_column(rows, "income", lambda cell: f"${float(cell):,.2f}")
    ),
    "full-width digits": lambda rows: format_csv(
        transform_column(rows, "height", lambda cell: cell.replace("1", "１"))
    ),
    "utf-16": lambda rows: format_csv([HEADER, *rows]).encode("utf-16"),
    "bom and crlf": lambda rows: format_csv([HEADER, *rows], lineterminator="\r\n").encode("utf-8-sig"),
    "cp1252": lambda rows: format_csv([HEADER, *rows]).encode("cp1252"),
    "empty rows": lambda rows: format_csv([[], HEADER, *rows[:5], [], [""] * 5, *rows[5:], [], [""] * 5]),
    "title and footer": lambda rows: format_csv(
        [["Survey of 2021", "", "", "", ""], ["By region"], [], HEADER, *rows, ["End"]]
    ),
    "repeated header": lambda rows: format_csv([HEADER, *rows[:20], HEADER, *rows[20:]]),
    "trailing comma in header": lambda rows: format_csv([[*HEADER, ""], *rows]),
    "trailing comma in rows": lambda rows: format_csv([HEADER, *([*row, ""] for row in rows)]),
    "row names": lambda rows: format_csv([HEADER, *([f"r{index}", *row] for index, row in enumerate(rows))]),
    "unnamed index": lambda rows: format_csv([["", *HEADER], *([index, *row] for index, row in enumerate(rows))]),
    "spaces around cells": lambda rows: format_csv([[f" {cell} " for cell in row] for row in [HEADER, *rows]]),
    "missing markers": lambda rows: format_csv(transform_column(rows, "height", fill_with_missing_marker)),
    "letter case": lambda rows: format_csv(
        [[name.upper() for name in HEADER], *rows[:9], *([*row[:4], row[4].title()] for row in rows[9:])]
    ),
    "day first": create_date_variant("%d/%m/%Y"),
    "month first": create_date_variant("%m/%d/%Y 12:00 AM"),
    "month names": create_date_variant("%b %d, %Y"),
}


def list_one_hot_categories(dataset):
    return [feature.one_hot_categories for feature in dataset.encoder.categorical_features]


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [60, 7000], ids=["small", "large"])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_gives_the_same_dataset_as_the_reference_file(variant, row_count):
    rows = generate_people_rows(row_count)
    expected, actual = (
        load_dataset_from_file(format_csv([HEADER, *rows])),
        load_dataset_from_file(CSV_VARIANTS[variant](rows)),
    )
    assert (expected.summary["numeric"], expected.summary["categorical"]) == (["income", "height", "joined"], ["city"])
    assert get_dataset_snapshot(actual) == get_dataset_snapshot(expected)
    assert list_one_hot_categories(actual) == list_one_hot_categories(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows"),
        ("a,lable\n1,x\n2,y\n", "Did you mean 'lable'.*a, lable"),
        ("a,label\n1,x\n2,x\n", "only the class 'x'"),
        ("a,label\n" + "".join(f"{index % 7},x{index}\n" for index in range(99)), "looks like an identifier"),
        ("a,b,label\n1,2,x\n3,4,y\n5,x\n6,7,y\n", "line 4: 2 fields"),
        ("a,b,label\n" + "1,2,x\n" * 60_000 + "\n1,2,3,y\n" * 11, "line 60003: 4 fields"),
        ('a,label\n1,x\n2,"y\n3,x\n4,y\n', "line 3: a quote"),
        ("a;label\n1,234;x\n2,345;y\n", "line 2: '1,234'.*decimal"),
        ("a,label\n01/02/2024,x\n03/04/2024,y\n", "line 2: '01/02/2024'.*date_order"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_table_is_rejected_with_the_cause(content, message):
    with pytest.raises(UserError, match=message):
        load_dataset_from_file(content)


def test_unlabeled_rows_and_invalid_cells_are_reported_with_line_numbers():
    rows = generate_people_rows()
    rows[3][4], rows[7][0] = "", "14.6 9"
    summary = load_dataset_from_file(format_csv([HEADER, *rows])).summary
    assert summary["rows"] == 59
    assert "line 9: '14.6 9'" in summary["notes"][0]
    assert "1 row(s) with no label, on line 5" in summary["notes"][1]


@pytest.mark.slow
def test_oversized_table_is_rejected_from_its_file_size():
    with write_file("t.csv", "a,label\n" + "1,x\n" * 1_100_000).open("ab") as stream:
        stream.truncate(2 * 10**9)  # The file is sparse, so parsing its zero bytes would raise a different error.
    with pytest.raises(UserError, match="500,000,000 cells"):
        load_dataset_from_file(None)
