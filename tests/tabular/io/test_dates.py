"""Test the parsing of periods, times of day, ambiguous date orders and UTC offsets."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from hpsearch.core.errors import UserError
from hpsearch.tabular.data.features.timestamps import find_timestamps
from hpsearch.tabular.data.request import DatasetRequest, read_training_table
from hpsearch.tabular.io.reader import open_source, stream_table
from hpsearch.tabular.io.table import ColumnType, TableReadOptions
from tests.helpers import write_file

MONTHS = pd.period_range("2015-01", periods=36, freq="M")
QUARTERS = pd.period_range("2015Q1", periods=36, freq="Q")
CLOCK_TIMES = [datetime(2020, 1, 1) + timedelta(minutes=30 * index) for index in range(48)]


def read_cells(cells, name="c"):
    """Return the training table that has `cells` in the column `name`."""
    return read_training_table(DatasetRequest({name: cells, "y": np.arange(len(cells)) % 2}, "y"))[0]


def parse_for_prediction(rows, column_type, name="c"):
    [table] = stream_table(open_source(rows, TableReadOptions(), [name]), TableReadOptions(), {name: column_type}, ())
    return table.columns[name]


def to_days(timestamps):
    return ((pd.DatetimeIndex(timestamps) - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize(
    ("periods", "date_format"),
    [
        *((MONTHS, text) for text in ("%Y-%m", "%Y/%m", "%m/%Y", "%YM%m", "%Y%m", "%b %Y", "%Y %B", "%b-%y")),
        *((QUARTERS, text) for text in ("%YQ%q", "%Y-Q%q", "Q%q %Y", "%qQ%Y")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_period_is_parsed_as_its_first_day(periods, date_format):
    cells = periods.strftime(date_format).tolist()
    column = read_cells(cells).columns["c"]
    assert column.type.kind == "date"
    np.testing.assert_array_equal(column.values, to_days(periods.start_time))
    assert parse_for_prediction({"c": cells[5]}, column.type).values[0] == column.values[5]


@pytest.mark.parametrize("frequency", ["M", "Q", "W"])
def test_pandas_periods_are_dates(frequency):
    periods = pd.period_range("2015-01-05", periods=30, freq=frequency)
    np.testing.assert_array_equal(read_cells(pd.Series(periods)).columns["c"].values, to_days(periods.start_time))


def test_iso_week_is_parsed_as_its_monday():
    mondays = pd.date_range("2020-11-02", periods=20, freq="7D")
    cells = [monday.strftime("%G-W%V") for monday in mondays]
    np.testing.assert_array_equal(read_cells(cells).columns["c"].values, to_days(mondays))


@pytest.mark.parametrize(
    ("name", "values", "expected_kind"),
    [
        ("c", [*range(201501, 201513), 201601], "date"),
        ("month", range(201501, 201513), "date"),
        ("c", range(200001, 200013), "numeric"),
        ("month", [*range(201501, 201514), 201601], "numeric"),
    ],
)
def test_six_digits_are_a_month_only_with_clear_evidence(name, values, expected_kind):
    assert read_cells(list(values), name).columns[name].type.kind == expected_kind


@pytest.mark.parametrize(
    ("time_format", "step"),
    [("%H:%M:%S", 1), ("%H:%M", 1), ("%H.%M.%S", 1), ("%-I:%M %p", 1), ("%-I %p", 2), ("%H:%M", 12)],
)
def test_time_of_day_is_parsed_as_seconds(time_format, step):
    cells = [time.strftime(time_format) for time in CLOCK_TIMES[::step]] * 3
    column = read_cells(cells).columns["c"]
    assert column.type.kind == "time"
    assert column.values.tolist() == list(range(0, 86400, 1800 * step)) * 3
    assert parse_for_prediction({"c": cells[1]}, column.type).values[0] == 1800 * step


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("time", [f"{2 + index % 5}:{index:02}" for index in range(40)]),
        ("time", [f"{index}:15:00" for index in range(40)]),
        ("duration", [f"{time:%H:%M:%S}" for time in CLOCK_TIMES]),
    ],
)
def test_duration_is_not_a_time_of_day(name, cells):
    assert read_cells(cells, name).columns[name].type.kind == "numeric"


@pytest.mark.parametrize(("date_format", "expected_order"), [("%d/%m/%Y", "day_first"), ("%m/%d/%y", "month_first")])
def test_ambiguous_dates_are_read_in_the_only_regular_order(date_format, expected_order):
    table = read_cells(MONTHS.start_time.strftime(date_format).tolist())
    np.testing.assert_array_equal(table.columns["c"].values, to_days(MONTHS.start_time))
    assert expected_order in table.notes[0]


def test_dates_that_are_regular_in_both_orders_are_ambiguous():
    with pytest.raises(UserError, match="date_order"):
        read_cells([f"01/{month:02}/2020" for month in range(1, 13)])


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin", "America/St_Johns"])
def test_timestamp_with_offsets_gives_local_time(zone):
    timestamps = pd.date_range("2024-01-01", periods=90, freq="49h", tz=zone)
    columns = read_cells([timestamp.isoformat() for timestamp in timestamps]).columns
    [timestamp] = find_timestamps(columns)
    np.testing.assert_allclose(
        timestamp.compute_days(columns), to_days(timestamps.tz_localize(None)), atol=1e-9, rtol=0
    )


@pytest.mark.parametrize(
    ("training_offsets", "cell_offset", "message"),
    [
        (["+09:00"], "", r"line 1: .* has no UTC offset.*\+09:00"),
        ([""], "Z", "has a UTC offset, but the training times had none"),
        (["+01:00", "+02:00"], "Z", "is in UTC"),
    ],
)
def test_time_with_an_unknown_local_value_is_rejected(training_offsets, cell_offset, message):
    cells = [f"2024-03-{day}T10:00{offset}" for day in range(10, 20) for offset in training_offsets]
    column_type = read_cells(cells).columns["c"].type
    with pytest.raises(UserError, match=message):
        parse_for_prediction({"c": f"2024-04-01T10:00{cell_offset}"}, column_type)


def test_another_offset_is_converted_if_training_had_one():
    column = read_cells([f"2024-03-{day}T15:00+09:00" for day in range(10, 20)]).columns["c"]
    assert parse_for_prediction({"c": "2024-03-10T06:00Z"}, column.type).values[0] == column.values[0]


def test_type_without_stored_offsets_gives_utc():
    cells = ["1970-01-02T15:00+09:00", "1970-01-02T06:00", "1970-01-02T03:00-03:00"]
    assert parse_for_prediction({"c": cells}, ColumnType("date")).values.tolist() == [1.25] * 3


@pytest.mark.parametrize("cell_format", ["%Y-%m-%d %H:%M:%S", "%b %d, %Y"])
def test_single_column_is_not_split(cell_format):
    days = [date(1970, 1, day) for day in range(2, 6)]
    path = write_file("new.csv", "\n".join(["c", *(day.strftime(cell_format) for day in days)]))
    assert parse_for_prediction(path, ColumnType("date")).values.tolist() == [1, 2, 3, 4]


def test_text_is_parsed_like_categories():
    rows = {"c": ["12", "big dog", None, "Big dog"]}
    text_type = ColumnType("text")
    column, expected = (
        parse_for_prediction(rows, kind) for kind in (text_type, replace(text_type, kind="categorical"))
    )
    assert (column.type.kind, column.categories) == ("text", expected.categories)
    assert column.values.tolist() == [0, 1, -1, 1]


def test_lists_of_strings_are_joined():
    assert read_cells([["red", "big"], ["old"]] * 5).columns["c"].categories == ["red, big", "old"]


@pytest.mark.parametrize(
    ("name", "value", "expected_timestamp"),
    [
        ("order_date", 45292.25, "2024-01-01 06:00"),
        ("timestamp", 1704088800, "2024-01-01 06:00"),
        ("created_at", "1704088800000", "2024-01-01 06:00"),
        ("candidates", 45292, None),
        ("revenue", 1704088800, None),
        ("time", 45292, None),
    ],
)
def test_serial_number_is_a_date_only_under_the_name_of_one(name, value, expected_timestamp):
    column = read_cells([value] * 4, name).columns[name]
    expected_value = to_days([expected_timestamp])[0] if expected_timestamp else value
    assert column.values[0] == expected_value
    assert parse_for_prediction({"c": str(value)}, column.type).values[0] == expected_value
