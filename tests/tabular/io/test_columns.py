"""Test column type inference for cells with units, times, dates, codes, missing values and labels."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from hpsearch.tabular.io.reader import open_source, stream_table
from hpsearch.tabular.io.table import TableReadOptions
from tests.tabular.io.test_tables import format_labeled_csv, load_dataset_from_file

EPOCH = date(1970, 1, 1)
INTEGERS = np.random.default_rng(0).permutation(np.arange(300) % 150 + 20)
TIMESTAMPS = [datetime(2020, 1, 1) + timedelta(days=int(n), seconds=int(n) * 61) for n in INTEGERS]
EPOCH_DAYS = INTEGERS + (date(2020, 1, 1) - EPOCH).days


def load_column(cells, name="c"):
    """Load a CSV file whose column `name` contains `cells`, and return the parsed column and the data summary."""
    dataset = load_dataset_from_file(format_labeled_csv(["a", "b", "b"] * (len(cells) // 3), **{name: cells}))
    return dataset.tables[0].columns[name], dataset.summary


@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [
        ([f"{n / 10}kg" for n in INTEGERS], INTEGERS / 10),
        ([f"{n * 100} g" if n < 50 else f"{n / 10} Kg" for n in INTEGERS], INTEGERS / 10),
        ([f"{n * 100}K" if n < 50 else f"{n / 10}M" for n in INTEGERS], INTEGERS * 1e5),
        ([f"{n * 100:,}+" for n in INTEGERS], INTEGERS * 100),
        ([f"{n}M" if n > 40 else "Varies" for n in INTEGERS], np.where(INTEGERS > 40, INTEGERS * 1e6, np.nan)),
        ([f"{n} km/h" for n in INTEGERS], INTEGERS),
        ([f"{n // 60}:{n % 60:02}.250" for n in INTEGERS], INTEGERS + 0.25),
        ([f"{9 + n // 60:02}:{n % 60:02}" for n in INTEGERS], 60 * INTEGERS + 9 * 3600),
        (
            [f"{(datetime(2020, 1, 1, 11) + timedelta(minutes=int(n))):%I:%M %p}" for n in INTEGERS],
            60 * INTEGERS + 11 * 3600,
        ),
        ([str(timedelta(seconds=int(n) * 31)).removeprefix("0:") for n in INTEGERS], INTEGERS * 31),
        ([f"{timestamp:%Y%m%d}" for timestamp in TIMESTAMPS], EPOCH_DAYS),
        ([f"{timestamp:%Y%m%dT%H%M%S}" for timestamp in TIMESTAMPS], EPOCH_DAYS + INTEGERS * 61 / 86400),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_units_times_and_compact_dates_are_parsed_as_numbers(cells, expected_values):
    np.testing.assert_allclose(load_column(cells)[0].values, expected_values, rtol=1e-7)


@pytest.mark.parametrize("years", [range(1935, 2004), range(1995, 2026), range(2020, 2055)])
@pytest.mark.parametrize("date_format", ["%m/%d/%y", "%d-%b-%y"])
def test_century_of_two_digit_years_is_inferred_and_reused_for_prediction(years, date_format):
    dates = [date(years[index % len(years)], 1 + index % 12, 1 + index % 28) for index in range(300)]
    column, _ = load_column([value.strftime(date_format) for value in dates])
    assert column.values.tolist() == [(value - EPOCH).days for value in dates]
    source = open_source({"c": dates[0].strftime(date_format)}, TableReadOptions(), ())
    [single_row_table] = stream_table(source, TableReadOptions(), {"c": column.type}, ())
    assert single_row_table.columns["c"].values.tolist() == column.values[:1].tolist()


@pytest.mark.parametrize(
    ("name", "cells", "expected_kind"),
    [
        ("berth", ["ABC"[n % 3] if n < 40 else n % 16 for n in INTEGERS], "categorical"),
        ("age", ["refused" if n < 30 else n % 60 for n in INTEGERS], "numeric"),
        ("version", [f"{n % 5}.{n % 7}{'' if n % 3 else '.3'} and up" for n in INTEGERS], "categorical"),
        ("ZIP Code", 10_000 + INTEGERS % 20 * 37, "categorical"),
        ("storeId", INTEGERS % 20, "categorical"),
        ("paid", INTEGERS % 20, "numeric"),
        (
            "engine",
            [f"Acme Turbo Mk {n % 4 if index > 2 else 7 + index}" for index, n in enumerate(INTEGERS)],
            "categorical",
        ),
    ],
    ids=lambda value: str(value)[:9],
)
def test_codes_and_long_names_are_categorical(name, cells, expected_kind):
    assert name in load_column(cells, name)[1][expected_kind]


def test_missing_option_replaces_the_default_markers():
    text = format_labeled_csv(["EU", "NA", "APAC"] * 20, size=[-999, 1, 2, "NA"] * 15)
    assert 'missing: [""]' in load_dataset_from_file(text).summary["notes"][0]
    dataset = load_dataset_from_file(text, read_options=TableReadOptions(missing=["-999"]))
    assert sorted(dataset.class_names) == ["APAC", "EU", "NA"]
    np.testing.assert_array_equal(dataset.tables[0].columns["size"].values[:4], [np.nan, 1, 2, np.nan])


@pytest.mark.parametrize(("decimal_mark", "expected_median"), [(",", 2.25), (".", 2250)])
def test_decimal_option_resolves_an_ambiguous_mark(decimal_mark, expected_median):
    text = "a;label\n" + "".join(f"{n},250;{'xy'[n % 2]}\n" for n in (1, 2, 3) * 9)
    dataset = load_dataset_from_file(text, read_options=TableReadOptions(decimal=decimal_mark))
    assert dataset.encoder.numeric_features[0].median == expected_median


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_durations_are_parsed_as_seconds_and_the_frame_index_is_excluded(unit):
    durations = pd.to_timedelta(INTEGERS, "s").as_unit(unit)
    frame = pd.DataFrame({"wait": durations, "label": ["a", "b"] * 150}, pd.Index(TIMESTAMPS, name="at"))
    frame.to_parquet("t.parquet")
    dataset = load_dataset_from_file(None, "t.parquet")
    assert dataset.tables[0].columns["wait"].values.tolist() == [*INTEGERS]
    assert dataset.summary["numeric"] == ["wait"]


@pytest.mark.parametrize(
    ("labels", "expected_class_count"),
    [(["1", "10", "1,000", "10,000"], 4), (["1", "1.000", "2", "2.000"], 4), (["1", "1.0", "0", "0.000"], 2)],
)
def test_labels_are_merged_only_if_they_differ_by_a_zero_fraction(labels, expected_class_count):
    assert load_dataset_from_file(format_labeled_csv(labels * 50)).summary["classes"] == expected_class_count
