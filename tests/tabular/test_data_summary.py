"""Test the data summary of a search: target leakage, repeated identifiers and the list of columns."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.tabular.data.dataset import load_dataset
from hpsearch.tabular.data.request import DatasetRequest
from tests.helpers import run_cli, write_columns
from tests.tabular.synthetic_tables import (
    FRAUD_LABELS,
    NOISE,
    SIGNAL,
    get_findings,
    read_saved_predictions,
    search_columns,
)

IS_FRAUD = FRAUD_LABELS == "fraud"
IS_FLIPPED = np.random.default_rng(3).random(2000) < 0.004


def load_columns(columns, **request_fields):
    """Return the dataset of a table of `columns`, whose target is `label`."""
    return load_dataset(DatasetRequest(Path(write_columns(columns)), "label", **request_fields))


@pytest.mark.parametrize(
    ("labels", "leaking_values", "by_being_missing"),
    [
        (FRAUD_LABELS, np.where(IS_FRAUD & (NOISE > -1.5), SIGNAL.astype(str), ""), True),
        (FRAUD_LABELS, np.where(IS_FRAUD ^ IS_FLIPPED, "closed", "open"), False),
        (FRAUD_LABELS, np.abs(NOISE) * np.where(IS_FRAUD, 1, -1), False),
        (np.exp(SIGNAL), np.exp(SIGNAL) * 1.2 + NOISE / 50, False),
    ],
    ids=["missing", "categorical", "numeric", "regression"],
)
def test_column_that_determines_the_target_is_reported_as_a_leak(labels, leaking_values, by_being_missing):
    leaks = load_columns({"noise": np.roll(NOISE, 1), "after": leaking_values, "label": labels}).summary["leaks"]
    assert [(leak["column"], leak["by_being_missing"]) for leak in leaks] == [("after", by_being_missing)]


def test_strong_predictors_sorted_rows_and_duplicates_are_not_leaks():
    labels = SIGNAL + NOISE / 2 > 0
    order = np.argsort(labels, kind="stable").repeat(3)
    shops = np.array([f"s{number}" for number in range(2000)])
    columns = {"x": SIGNAL, "shop": shops, "other": np.roll(SIGNAL, 1), "label": labels}
    assert load_columns({name: values[order] for name, values in columns.items()}).summary["leaks"] == []


@pytest.mark.slow
def test_command_of_a_leak_finding_ignores_the_column():
    result = search_columns({"x": SIGNAL, "re.fund $": np.where(IS_FRAUD, "9", ""), "y": FRAUD_LABELS})
    [finding] = get_findings(result, "leak")
    run_cli(*shlex.split(finding["command"])[1:])
    assert hpsearch.result().summary["data"]["ignored"] == {"re.fund $": "ignored in the config"}


@pytest.mark.parametrize(("visit_count", "id_format"), [(3, "P{}"), (2, "{}"), (10, "{}")])
def test_repeated_identifier_groups_the_split(visit_count, id_format):
    patients = np.arange(600) // visit_count
    columns = {
        "patient_id": [id_format.format(7 * number) for number in patients],
        "x": SIGNAL[patients] + NOISE[:600] / 50,
        "label": NOISE[patients] > 0,
    }
    dataset = load_columns(columns)
    assert dataset.summary["grouped_by"] == "patient_id"
    assert (dataset.fold_assignment.reshape(-1, visit_count) == dataset.fold_assignment[::visit_count, None]).all()
    assert "grouped_by" not in load_columns(columns, column_kinds={"patient_id": "ignore"}).summary


@pytest.mark.slow
def test_duplicate_rows_stay_in_one_split_when_an_identifier_repeats():
    user_ids, signal = np.r_[0, np.arange(599)] * 3, np.tile(SIGNAL[:300], 2)
    result = search_columns({"user_id": user_ids, "x": signal, "y": signal > 0})
    test_indexes = set(read_saved_predictions(result, "test")["row"].astype(int) - 1)
    assert test_indexes == {(index + 300) % 600 for index in test_indexes}
    assert "'user_id' repeats" in get_findings(result, "group")[0]["text"]


@pytest.mark.slow
def test_dry_run_lists_every_column():
    features = {f"feature_{index}": np.roll(SIGNAL, index)[:50] for index in range(40)}
    output = run_cli("run", write_columns(features | {"y": SIGNAL[:50] > 0}), "--target", "y", "--dry-run").stdout
    assert all(name in output for name in features) and not Path("runs").exists()
