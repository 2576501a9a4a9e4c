"""Test the inference of temporal and grouped splits, and their secondary test rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.storage.records.table import TABLE_STATE_FILE
from hpsearch.tabular.data.dataset import load_dataset
from hpsearch.tabular.data.request import DatasetRequest
from hpsearch.tabular.data.splitting import TEST_FOLD, TRAIN_FOLD
from hpsearch.tabular.data.table_state import load_table_state
from tests.helpers import write_columns

ROW_COUNT = 1200
_RNG = np.random.default_rng(0)
SIGNAL, NOISE, EFFECTS = _RNG.standard_normal((3, ROW_COUNT)).round(3)
DAYS = np.arange(ROW_COUNT)
RANDOM_DAYS = _RNG.integers(1500, size=ROW_COUNT)
SUBJECTS = DAYS // 20
SHUFFLED_SUBJECTS = _RNG.permutation(SUBJECTS)


def format_dates(days):
    return (np.datetime64("2020-01-01") + days).astype(str)


def load_columns(columns, **request_fields):
    """Return the dataset of a table of `columns` with the target `y`, with the settings of a default search."""
    fields = {"uses_ensemble": True, "uses_refit": True} | request_fields
    return load_dataset(DatasetRequest(Path(write_columns(columns)), "y", **fields))


def get_primary_mask(dataset):
    return ~np.isin(np.arange(len(dataset.labels)), dataset.state.secondary_test_rows)


def create_random_walk():
    return {"date": format_dates(DAYS), "x": SIGNAL, "y": NOISE.cumsum().round(3)}


def create_subject_columns(name, subjects=SUBJECTS, has_attribute=True):
    attribute = {"height": (170 + 9 * NOISE[subjects]).round()} if has_attribute else {}
    return {name: subjects + 1, **attribute, "x": SIGNAL, "y": (5 * EFFECTS[subjects] + SIGNAL + NOISE).round(3)}


def test_time_series_has_expanding_folds_and_its_date_is_a_feature_but_no_leak():
    dataset = load_columns(create_random_walk())
    summary, folds = dataset.summary, dataset.fold_assignment
    expected_folds = np.repeat([TRAIN_FOLD, 0, 1, 2, TEST_FOLD], [660, 120, 120, 120, 180])
    assert np.flatnonzero(folds != expected_folds).tolist() == dataset.state.secondary_test_rows.tolist()
    assert len(dataset.state.secondary_test_rows) == 36 and dataset.state.secondary_test_rows.max() < 660
    assert (summary["ordered_by"], summary["dates"], summary["leaks"]) == ("date", ["date"], [])
    assert (summary["split"]["test"], summary["split"]["secondary_test"]) == (180, 36)
    autocorrelation = pd.Series(dataset.labels).rank().autocorr()
    assert float(summary["split_reason"].split()[-1].rstrip(".")) == pytest.approx(autocorrelation, abs=0.02)
    assert np.unique(dataset.groups[-180:], return_counts=True)[1].tolist() == [15] * 12


@pytest.mark.parametrize("request_fields", [{"uses_ensemble": False}, {"validation": 0.15}])
def test_temporal_split_has_one_holdout_without_an_ensemble_or_with_a_fraction(request_fields):
    folds = load_columns(create_random_walk(), **request_fields).fold_assignment
    assert folds[840:].tolist() == [0] * 180 + [TEST_FOLD] * 180


@pytest.mark.parametrize("request_fields", [{"split": "random"}, {"fold_count": 3}, {"validation": Path("table.csv")}])
def test_settings_disable_the_inference(request_fields):
    for columns in (create_random_walk(), create_subject_columns("patient")):
        summary = load_columns(columns, **request_fields).summary
        assert not summary.keys() & {"ordered_by", "grouped_by", "secondary_test"}


def test_panel_is_a_forecast_and_keeps_its_key_as_a_feature():
    stores, days = np.divmod(DAYS, 100)
    sales = 5 * EFFECTS[stores] + np.sin(days / 5) + NOISE
    summary = load_columns({"date": format_dates(days), "customer_id": stores, "y": sales}).summary
    assert (summary["ordered_by"], summary["categorical"]) == ("date", ["customer_id"])
    assert "12 time series" in summary["split_reason"]


def test_timestamp_of_several_columns_orders_the_rows():
    years, months = np.divmod(DAYS[:240], 12)
    dataset = load_columns({"year": 2000 + years, "month": months + 1, "y": NOISE[:240].cumsum()})
    assert dataset.fold_assignment[-37:].tolist() == [2] + [TEST_FOLD] * 36


def test_datetime_index_orders_the_rows():
    frame = pd.DataFrame({"x": SIGNAL, "y": NOISE.cumsum()}, pd.date_range("2020", periods=ROW_COUNT, name="day"))
    assert load_dataset(DatasetRequest(frame, "y")).summary["ordered_by"] == "day"


@pytest.mark.parametrize(
    "labels",
    [SIGNAL + RANDOM_DAYS / 200 + NOISE / 2, SIGNAL * np.where(RANDOM_DAYS > 1100, -1, 1) + NOISE / 2 > 0],
    ids=["trend", "concept_drift"],
)
def test_drift_with_irregular_dates_selects_a_temporal_split(labels):
    dataset = load_columns({"sold_on": format_dates(RANDOM_DAYS), "x": SIGNAL, "y": labels})
    is_test = (dataset.fold_assignment == TEST_FOLD) & get_primary_mask(dataset)
    assert RANDOM_DAYS[is_test].min() > RANDOM_DAYS[~is_test].max()


@pytest.mark.parametrize(
    ("name", "days", "labels"),
    [
        ("date", DAYS, SIGNAL + NOISE),
        ("date", RANDOM_DAYS, SIGNAL + NOISE),
        ("date", RANDOM_DAYS, np.sin(RANDOM_DAYS * 2 * np.pi / 365) + NOISE / 2),
        ("BirthDate", np.sort(RANDOM_DAYS), np.sort(RANDOM_DAYS) / 100 + NOISE),
        ("signup_date", RANDOM_DAYS, RANDOM_DAYS / 100 + NOISE),
        ("nacimiento", -15 * RANDOM_DAYS, RANDOM_DAYS / 100 + NOISE),
        ("date", DAYS, DAYS > 500),
        ("date", DAYS[:30], DAYS[:30] + NOISE[:30]),
    ],
    ids=["regular", "irregular", "season", "birth", "attribute", "long_span", "one_class_last", "few_rows"],
)
def test_harmless_or_unusable_date_leaves_the_split_unchanged(name, days, labels):
    columns = {name: format_dates(days), "x": SIGNAL[: len(days)], "y": labels}
    dataset = load_columns(columns)
    assert dataset.summary["dates"] == [name]
    assert dataset.fold_assignment.tolist() == load_columns(columns, split="random").fold_assignment.tolist()


@pytest.mark.parametrize(
    ("name", "subjects", "has_attribute"),
    [
        ("subject#", SHUFFLED_SUBJECTS, False),
        ("idcode", SHUFFLED_SUBJECTS, False),
        ("device_id", SHUFFLED_SUBJECTS, True),
        ("chick", SUBJECTS, True),
    ],
)
def test_subjects_that_share_their_label_group_the_split(name, subjects, has_attribute):
    dataset = load_columns(create_subject_columns(name, subjects, has_attribute))
    assert (dataset.summary["grouped_by"], dataset.summary["ignored"]) == (name, {name: "groups the rows"})
    folds, is_primary = dataset.fold_assignment, get_primary_mask(dataset)
    assert pd.Series(folds[is_primary]).groupby(subjects[is_primary]).nunique().max() == 1
    assert (~is_primary).sum() == 36 and set(folds[~is_primary]) == {TEST_FOLD}
    assert set(subjects[~is_primary]) <= set(subjects[folds != TEST_FOLD])


def test_repeated_text_groups_the_split_and_stays_a_feature():
    titles = np.array([f"the tale number {number} of word{number % 7}" for number in DAYS // 2])
    columns = {"blurb": titles, "x": SIGNAL, "y": EFFECTS[DAYS // 2] > 0}
    summary = load_columns(columns).summary
    assert summary["grouped_by"] == "blurb" and "blurb" not in summary["ignored"]


def test_subjects_that_enroll_one_after_another_are_grouped_and_not_ordered():
    summary = load_columns(create_subject_columns("patient_id") | {"date": format_dates(DAYS)}).summary
    assert summary["grouped_by"] == "patient_id" and "ordered_by" not in summary


def test_store_stays_a_feature_and_new_stores_are_scored_separately():
    columns = create_subject_columns("store_id")
    dataset = load_columns(columns)
    assert dataset.summary["categorical"] == ["store_id"] and "grouped_by" not in dataset.summary
    is_primary = get_primary_mask(dataset)
    assert len(set(SUBJECTS[~is_primary])) == 3 and not set(SUBJECTS[~is_primary]) & set(SUBJECTS[is_primary])
    assert "secondary_test" not in load_columns(columns, uses_refit=False).summary


@pytest.mark.parametrize(
    ("columns", "request_fields"),
    [
        (create_subject_columns("patient_id") | {"y": SIGNAL + NOISE}, {}),
        (create_subject_columns("patient_id"), {"column_kinds": {"patient_id": "categorical"}}),
        ({"patient_id": SUBJECTS, "y": EFFECTS[SUBJECTS] + NOISE / 9}, {}),
    ],
    ids=["independent_labels", "declared", "only_feature"],
)
def test_subject_column_stays_a_feature(columns, request_fields):
    assert load_columns(columns, **request_fields).summary["categorical"] == ["patient_id"]


@pytest.mark.parametrize("labels", [SUBJECTS, SUBJECTS == 0], ids=["class_per_patient", "one_positive_patient"])
def test_identifier_that_cannot_group_the_split_gets_a_note_and_no_refusal(labels):
    summary = load_columns({"patient_id": SUBJECTS, "x": SIGNAL, "y": [f"c{label}" for label in labels]}).summary
    assert "grouped_by" not in summary and "'patient_id' repeats" in summary["notes"][0]


def test_secondary_test_keeps_duplicates_together():
    columns = {name: np.repeat(values, 2) for name, values in create_random_walk().items()}
    dataset = load_columns(columns)
    assert len(dataset.state.secondary_test_rows)
    assert dataset.fold_assignment[::2].tolist() == dataset.fold_assignment[1::2].tolist()


@pytest.mark.parametrize(("column_kinds", "features"), [({}, ["step", "x"]), ({"step": "ignore"}, ["x"])])
def test_order_by_column_is_a_feature_unless_it_is_ignored(column_kinds, features):
    dataset = load_columns({"step": DAYS, "x": SIGNAL, "y": NOISE}, order_by="step", column_kinds=column_kinds)
    assert dataset.summary["numeric"] == features
    assert np.flatnonzero(dataset.fold_assignment == TEST_FOLD).tolist() == DAYS[-180:].tolist()


def test_group_and_order_by_together_hold_out_the_groups_that_end_last():
    columns = {"ward": SUBJECTS, "step": SUBJECTS + DAYS % 20, "x": SIGNAL, "y": NOISE}
    options = {"group_column": "ward", "order_by": "step", "column_kinds": {"ward": "ignore"}}
    folds = load_columns(columns, **options).fold_assignment
    assert folds.tolist() == np.repeat([TRAIN_FOLD, 0, 1, 2, TEST_FOLD], [660, 120, 120, 120, 180]).tolist()
    panel = load_columns(columns | {"step": DAYS % 20}, **options)
    assert set((DAYS % 20)[panel.fold_assignment == TEST_FOLD]) == {17, 18, 19}
    assert "split by 'step' alone" in panel.summary["notes"][-1]


@pytest.mark.slow
@pytest.mark.parametrize("columns", [create_random_walk(), create_subject_columns("patient")], ids=["time", "subject"])
def test_run_resumes_with_its_inferred_split_even_without_its_state_file(columns):
    options = {"target": "y", "quiet": True, "set": {"epochs": 1}}
    first_result = hpsearch.run(write_columns(columns), trials=1, **options)
    state_path = first_result.folder / TABLE_STATE_FILE
    first_state = load_table_state(state_path)
    assert first_state.split_reason == first_result.summary["data"]["split_reason"]
    state_path.unlink()
    assert hpsearch.run("table.csv", trials=2, **options).folder == first_result.folder
    state = load_table_state(state_path)
    assert state.fold_assignment.tolist() == first_state.fold_assignment.tolist()
    assert state.secondary_test_rows.tolist() == first_state.secondary_test_rows.tolist() != []
