"""Test the detection of timestamps in one or several columns, against Python's `datetime`."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from hpsearch.tabular.data.features.timestamps import compute_month_start, find_timestamps
from hpsearch.tabular.io.table import Column, ColumnType


def build_column(values, kind="numeric"):
    if isinstance(values[0], str):
        categories, codes = np.unique(values, return_inverse=True)
        return Column(ColumnType("categorical"), codes, categories.tolist())
    return Column(ColumnType(kind), np.array(values, float if kind == "date" else np.float32))


def to_days(*fields):
    return (datetime(*fields) - datetime(1970, 1, 1)) / timedelta(days=1)


def test_month_starts_match_datetime():
    years, months = np.meshgrid(np.arange(1890, 2110), np.arange(1, 13))
    expected = [to_days(year, month, 1) for year, month in zip(years.flat, months.flat, strict=True)]
    assert compute_month_start(years.ravel(), months.ravel()).tolist() == expected


@pytest.mark.parametrize(
    ("values_by_name", "expected_fields"),
    [
        ({"YEAR": [2020], "Month": [2], "day": [29]}, (2020, 2, 29)),
        ({"day": [9], "hr": [18], "minute": [30], "mnth": ["Sept"], "yr": [1999]}, (1999, 9, 9, 18, 30)),
        ({"start_date_year": [2015], "start_date_month": ["July"], "start_date_day_of_month": [13]}, (2015, 7, 13)),
        ({"Year": [2008], "Month": [1], "DayofMonth": [3]}, (2008, 1, 3)),
        ({"MoSold": [5], "YrSold": [2010]}, (2010, 5, 1)),
        ({"year": [2015], "quarter": ["Q3"]}, (2015, 7, 1)),
        ({"year": [2016], "doy": [61]}, (2016, 3, 1)),
        ({"year": [2016], "week": [3]}, (2016, 1, 15)),
    ],
)
def test_components_are_combined(values_by_name, expected_fields):
    columns = {name: build_column(values) for name, values in values_by_name.items()}
    [timestamp] = find_timestamps(columns)
    assert set(timestamp.source_names) == set(columns)
    assert not timestamp.is_year_only
    assert timestamp.compute_days(columns) == pytest.approx([to_days(*expected_fields)], abs=1e-9)


def test_times_are_assigned_to_the_date_with_the_same_qualifier():
    columns = {
        "end_date": build_column([11, 12], "date"),
        "start_date": build_column([10, np.nan], "date"),
        "StartTime": build_column([21600, 0], "time"),
        "end_hour": build_column([12, np.nan]),
    }
    end, start = find_timestamps(columns)
    assert (end.name, start.name) == ("end_date", "start_date")
    np.testing.assert_array_equal(end.compute_days(columns), [11.5, 12])
    np.testing.assert_array_equal(start.compute_days(columns), [10.25, np.nan])


def test_an_hour_is_not_added_to_a_date_that_has_a_time():
    columns = {"date": build_column([10.25, 10.5], "date"), "hour": build_column([6, 12])}
    assert [timestamp.source_names for timestamp in find_timestamps(columns)] == [["date"]]


@pytest.mark.parametrize(
    "other_values_by_name",
    [{}, {"month": [3, 14]}, {"months": [3, 4]}, {"birth_month": [3, 4]}, {"day": [3, 20]}, {"hour": [3, 4]}],
)
def test_a_year_without_a_valid_subdivision_is_flagged(other_values_by_name):
    columns = {name: build_column(values) for name, values in ({"year": [1990, 1991]} | other_values_by_name).items()}
    [timestamp] = find_timestamps(columns)
    assert timestamp.is_year_only
    assert timestamp.compute_days(columns).tolist() == [to_days(1990, 1, 1), to_days(1991, 1, 1)]


def test_a_name_or_a_range_alone_is_no_timestamp():
    assert find_timestamps({"year": build_column([1, 2]), "price": build_column([1990, 1991])}) == []
