"""Test that the ARFF reader supports all attribute types, Java date patterns, quoting, and dense and sparse rows."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from hpsearch.core.errors import UserError
from tests.tabular.io.test_arrow_formats import read_columns
from tests.tabular.io.test_tables import load_dataset_from_file

TIMESTAMPS = [datetime(2019, 12, 1, tzinfo=UTC) + timedelta(hours=29 * index, minutes=index) for index in range(40)]


def format_arff(attributes, rows):
    return "\n".join(["@relation test", *(f"@attribute {text}" for text in attributes), "@data", *rows, ""])


def read_arff(attributes, rows):
    Path("t.arff").write_text(format_arff(attributes, rows), encoding="utf-8")
    return read_columns("t.arff")


def load_days(declaration, values):
    rows = [f"{value},{'ab'[index % 2]}" for index, value in enumerate(values)]
    column = (
        load_dataset_from_file(format_arff([f"time {declaration}", "label {a,b}"], rows), "t.arff")
        .tables[0]
        .columns["time"]
    )
    assert column.type.kind == "date"
    return column.values


@pytest.mark.parametrize(
    ("declaration", "python_format", "offset_hours"),
    [
        ("DATE", "%Y-%m-%dT%H:%M:%S", 0),
        ("date \"yyyy-MM-dd'T'HH:mm:ss.SSS'Z'\"", "%Y-%m-%dT%H:%M:%S.000Z", 0),
        (r"date 'yyyy-MM-dd\'T\'HH:mmXXX' % comment", "%Y-%m-%dT%H:%M+05:30", 5.5),
        ('date "yyyy-MM-dd HH:mm:ss"', '"%Y-%m-%d %H:%M:%S"', 0),
        ("date yyyy-MM-dd HH:mm", "%Y-%m-%d %H:%M", 0),
        ("date yyyyMMddHHmm", "%Y%m%d%H%M", 0),
        ("date 'd/M/yy H:mm Z'", "'%d/%m/%y %H:%M -0800'", -8),
        ("date 'MMMM d, yyyy h:mm a'", "'%B %d, %Y %I:%M %p'", 0),
        ("date 'EEE MMM dd HH:mm:ss zzz yyyy'", "'%a %b %d %H:%M:%S CET %Y'", 1),
        ("date yyyy.DDD.HH.mm", "%Y.%j.%H.%M", 0),
    ],
)
def test_dates_are_parsed_with_the_declared_pattern(declaration, python_format, offset_hours):
    values = [(timestamp + timedelta(hours=offset_hours)).strftime(python_format) for timestamp in TIMESTAMPS]
    expected = [timestamp.timestamp() / 86400 for timestamp in TIMESTAMPS]
    np.testing.assert_allclose(load_days(declaration, [*values, "?"]), [*expected, np.nan], rtol=0, atol=1e-6)


def test_pattern_determines_the_order_of_day_and_month():
    values = ["01/02/1970", "01/03/1970", "01/04/1970"] * 10
    assert load_days("date dd/MM/yyyy", values)[:3].tolist() == [31, 59, 90]
    assert load_days("date MM/dd/yyyy", values)[:3].tolist() == [1, 2, 3]


def test_century_of_two_digit_years_is_inferred_from_the_column():
    days = load_days("date dd.MM.yy", [f"01.01.{year}" for year in range(40, 90)])
    assert days.tolist() == [(datetime(year, 1, 1) - datetime(1970, 1, 1)).days for year in range(1940, 1990)]


def test_quotes_comments_and_separators_are_parsed():
    rows = [
        r"1.5, 'it\'s, {ok}', 'New York'",
        "% comment",
        "",
        r'?,"say \"hi\"\nagain",Oslo % comment',
        "-2e3\t50%\t?",
        "3 O'Brien Oslo",
        "4,,Oslo,",
    ]
    assert read_arff(["'net weight' REAL % kg", "text string", "city{ 'New York' , Oslo }"], rows) == {
        "net weight": [1.5, None, -2000, 3, 4],
        "text": ["it's, {ok}", 'say "hi"\nagain', "50%", "O'Brien", None],
        "city": ["New York", "Oslo", None, "Oslo", "Oslo"],
    }


def test_sparse_rows_default_to_zero_and_the_first_category():
    rows = ["{0 2, 1 'b}, c', 2 2020-01-02}", "{}", "{0 ?,2 ?} % comment", "3,a,2021-03-04"]
    assert read_arff(["count integer", "label {a,'b}, c'}", "day date yyyy-MM-dd"], rows) == {
        "count": [2, 0, None, 3],
        "label": ["b}, c", "a", "a", "a"],
        "day": ["2020-01-02T00:00:00", "1970-01-01T00:00:00", None, "2021-03-04T00:00:00"],
    }


def test_integer_attribute_keeps_fractions():
    assert read_arff(["a integer"], ["1", "2.5"]) == {"a": [1, 2.5]}


@pytest.mark.parametrize(
    ("attribute", "row", "message"),
    [
        ("a numeric", "1,x", "line 5.*'a' requires a number, got 'x'"),
        ("a {x,y}", "1,z", "line 5.*requires one of x, y, got 'z'"),
        ("a date yyyy-MM-dd", "1,2021-02-30", "line 5.*'yyyy-MM-dd', got '2021-02-30'"),
        ("a date yyyy-ww", "1,2021-02", "line 3.*letter 'w' is not supported"),
        ("a relational", "1,x", "line 3.*type 'relational'"),
        ("a string", "1,'x", "line 5.*unbalanced quote"),
        ("a string", "1, 'x", "line 5.*unbalanced quote"),
        ("a string", "1", "line 5.*expected 2 values, got 1"),
        ("a string", "{2 x}", "line 5.*index 2 is out of range"),
        ("a string", "1,x,{5}", "line 5.*instance weights"),
    ],
)
def test_invalid_arff_is_rejected_with_the_line_and_cause(attribute, row, message):
    with pytest.raises(UserError, match=message):
        read_arff(["n numeric", attribute], [row])
