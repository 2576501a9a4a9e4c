"""Test calendar features and date differences against pandas, and their export against ONNX Runtime."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.tabular.data.feature_fit import fit_features
from hpsearch.tabular.data.features.calendar import MAX_DIFFERENCE_COUNT
from hpsearch.tabular.data.request import DatasetRequest, read_training_table
from hpsearch.tabular.data.splitting import TRAIN_FOLD
from tests.tabular.io.test_dates import to_days
from tests.tabular.io.test_frames import run_single_trial

TIMES = pd.date_range("1999-12-25", periods=400, freq="37h20min")


def generate_features(columns, labels=None):
    """Return the generated columns of a table of `columns`, by name, without the first column's prefix.

    Without `labels`, the split is temporal, so that no cycle is screened out.
    """
    frame = pd.DataFrame(columns)
    is_time_ordered = labels is None
    labels = np.arange(len(frame)) % 2 if is_time_ordered else np.asarray(labels)
    class_count = 0 if labels.dtype == float else labels.max() + 1
    table = read_training_table(DatasetRequest(frame.assign(y=labels), "y"))[0]
    del table.columns["y"]
    folds = np.full(len(frame), TRAIN_FOLD)
    fitted = fit_features(
        table.columns, labels, class_count, folds, folds + 1, is_time_ordered=is_time_ordered, is_rich=False
    )
    return {name.removeprefix(f"{frame.columns[0]} → "): column for name, column in fitted.generated_columns.items()}


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "Europe/Berlin"])
def test_features_match_pandas_in_local_time(zone):
    times = pd.date_range("1967-01-01", periods=900, freq="667h20min", tz=zone)
    features = generate_features({"at": [time.isoformat() for time in times]})
    hours = times.hour + times.minute / 60
    expected = {
        "hour": hours,
        "hour_sin": np.sin(hours / 12 * np.pi),
        "hour_cos": np.cos(hours / 12 * np.pi),
        "weekday": times.day_of_week,
        "day_of_month": times.day,
        "month": times.month,
        "day_of_year": times.day_of_year,
        "year_sin": np.sin((times.day_of_year - 1) / 365.25 * 2 * np.pi),
        "year_cos": np.cos((times.day_of_year - 1) / 365.25 * 2 * np.pi),
    }
    assert list(features) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(features[name].values, values, atol=1e-5, err_msg=name)
    assert features["weekday"].categories[features["weekday"].values[0]] == times[0].day_name()


@pytest.mark.parametrize(
    ("frequency", "row_count", "expected_names"),
    [
        ("h", 30, ""),
        ("h", 100, "hour hour_sin hour_cos"),
        ("D", 30, "weekday"),
        ("D", 300, "weekday day_of_month"),
        ("W", 100, "day_of_month month day_of_year year_sin year_cos"),
        ("ME", 12, ""),
        ("ME", 40, "month year_sin year_cos"),
        ("YS", 40, ""),
    ],
)
def test_only_cycles_that_vary_and_repeat_are_generated(frequency, row_count, expected_names):
    dates = pd.date_range("2020-01-01", periods=row_count, freq=frequency)
    assert list(generate_features({"at": dates})) == expected_names.split()


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize(
    ("compute_effect", "expected_names"),
    [
        (lambda times: 0, ""),
        (lambda times: times.day_of_week >= 5, "weekday"),
        (lambda times: np.cos(times.hour / 12 * np.pi), "hour hour_sin hour_cos"),
        (lambda times: times.month == 12, "month day_of_year year_sin year_cos"),
    ],
)
def test_small_table_gets_only_the_cycles_that_its_labels_depend_on(compute_effect, expected_names, task):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1100 * 24, size=800), "h")
    covariate, noise = rng.normal(size=(2, 800))
    signal = np.asarray(2 * compute_effect(times) + noise)
    labels = signal + 30 * covariate.clip(-1.5, 1.5) if task == "regression" else np.digitize(signal, [0, 1])
    assert list(generate_features({"at": times, "x": covariate.clip(-1.5, 1.5)}, labels)) == expected_names.split()


def test_components_get_periodic_features_but_no_copies():
    features = generate_features({"year": TIMES.year, "month": TIMES.month, "day": TIMES.day, "hour": TIMES.hour})
    assert list(features) == ["days", "hour_sin", "hour_cos", "weekday", "day_of_year", "year_sin", "year_cos"]
    np.testing.assert_allclose(features["days"].values, to_days(TIMES.floor("h")), atol=1e-9, rtol=0)
    assert generate_features({"year": TIMES.year}) == {}


@pytest.mark.slow
def test_differences_between_dates_are_generated_in_bounded_number():
    delays = np.arange(len(TIMES)) % 9
    features = generate_features({"ordered": TIMES, "shipped": TIMES + pd.to_timedelta(delays, "D")})
    assert features["shipped → days since ordered"].values.tolist() == delays.tolist()
    features = generate_features({f"d{index}": TIMES + pd.to_timedelta(delays * index, "D") for index in range(6)})
    assert sum("days since" in name for name in features) == MAX_DIFFERENCE_COUNT


@pytest.mark.slow
def test_onnx_model_matches_predict_for_every_kind_of_timestamp():
    rng = np.random.default_rng(0)
    starts, ends = TIMES[rng.permutation(400)], TIMES[rng.permutation(400)]
    seconds = 60 * rng.integers(1440, size=400)
    frame = pd.DataFrame(
        {
            "seen": [time.isoformat() for time in TIMES.tz_localize("Asia/Tokyo")],
            "start_year": starts.year,
            "start_month": starts.strftime("%b"),
            "start_day": starts.day,
            "end_date": ends.strftime("%Y-%m-%d"),
            "end_time": ends.strftime("%H:%M"),
            "alarm": [f"{value // 3600}:{value // 60 % 60:02}" for value in seconds],
            "level": np.where(np.arange(400) % 9, rng.random(400), -999),
            "position": np.arange(400),
            "y": rng.normal(size=400),
        }
    )
    space = {"bins": 8, "target_codes": True}
    result = hpsearch.run(
        {"trainer": {"data": frame, "target": "y", "order_by": "position"}, "epochs": 2, "space": space}, quiet=True
    )
    numbers = frame.assign(
        seen=to_days(TIMES) - 9 / 24,
        end_date=to_days(ends.floor("D")),
        end_time=3600.0 * ends.hour + 60 * ends.minute,
        alarm=seconds.astype(float),
    )
    for index, name in enumerate(["seen", "start_month", "end_date", "end_time", "alarm"]):
        frame.loc[index, name] = None
        numbers.loc[index, name] = "" if name == "start_month" else np.nan
    frame.loc[7, "start_month"] = numbers.loc[7, "start_month"] = "MARCH"

    session = pytest.importorskip("onnxruntime").InferenceSession(hpsearch.export(result))
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    inputs = {
        "numbers": numbers[metadata["numeric_columns"]].to_numpy(float),
        "categories": numbers[metadata["categorical_columns"]].to_numpy(object),
    }
    model = hpsearch.load_model(result)
    assert len(model.encoder.generators) == 7
    np.testing.assert_allclose(session.run(None, inputs)[0], model.predict(frame), atol=1e-4)
    assert metadata["units"]["seen"] == "days since 1970-01-01, in UTC"
    assert metadata["units"]["alarm"] == "seconds since midnight"


@pytest.mark.slow
def test_daily_cycle_is_forecast_without_a_warning(caplog):
    times = pd.date_range("2024-01-01", periods=1000, freq="h")
    frame = pd.DataFrame({"at": times, "y": 100 + 20 * np.sin(times.hour / 12 * np.pi) + np.arange(1000) % 7 / 100})
    model = hpsearch.load_model(hpsearch.run(frame[:800], target="y", trials=2, quiet=True))
    with caplog.at_level(logging.WARNING):
        caplog.clear()
        predictions = model.predict(frame[800:])
    assert np.mean((predictions - frame.y[800:]) ** 2) < 0.05 * frame.y.var()
    assert not caplog.messages


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed_values", "expected_warning"),
    [({"year": 2030, "month": 11}, None), ({"year": 1990}, "'year' lies far"), ({"x": 1.5}, "'x' lies outside")],
)
def test_single_row_out_of_range_is_reported_unless_it_is_only_later(changed_values, expected_warning, caplog):
    indexes = np.arange(120)
    columns = {"year": 2020 + indexes % 2, "month": 1 + indexes % 5, "x": indexes * 7 % 120 / 119, "y": indexes % 3}
    model = hpsearch.load_model(run_single_trial(pd.DataFrame(columns)))
    with caplog.at_level(logging.WARNING):
        caplog.clear()
        model.predict({"year": 2020, "month": 2, "x": 0.5} | changed_values)
    assert [expected_warning in message for message in caplog.messages] == [True] * bool(expected_warning)
