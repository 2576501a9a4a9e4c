"""Test that a search accepts data frames, and that predicted labels have the type of the frame's target column."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hpsearch
from tests.helpers import run_cli, write_columns

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).standard_normal(300).round(3)


def run_single_trial(table, **options):
    return hpsearch.run(table, target="y", trials=1, quiet=True, **options)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("0", "1"), (0.5, 1.0)], ids=str)
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_predicted_labels_have_the_type_of_the_target_column(library, labels):
    frame = library.DataFrame({"x": X, "y": [labels[int(x > 0)] for x in X]})
    model = hpsearch.load_model(run_single_trial(frame))
    assert np.mean(model.predict(frame) == frame["y"].to_numpy()) > 0.9
    assert [(label, type(label)) for label in model.classes] == [(label, type(label)) for label in labels]
    assert model.predict({"x": 3, "other": "ignored"}).tolist() == [labels[1]]


def test_labels_from_a_file_have_the_type_that_pandas_infers():
    path = write_columns({"x": X, "y": (X > 0) * 7})
    frame = pd.read_csv(path)
    assert np.mean(hpsearch.load_model(run_single_trial(path)).predict(frame) == frame.y) > 0.9


def test_run_on_a_frame_resumes_and_refines_unless_the_frame_changes():
    frame = pd.DataFrame({"x": X, "size": pd.Categorical(np.arange(300) % 3), 5: X**2, "y": X > 0})
    result = run_single_trial(frame)
    assert (result.summary["data"]["numeric"], result.summary["data"]["categorical"]) == (["x", "5"], ["size"])
    assert run_single_trial(frame.copy()).folder == result.folder != run_single_trial(frame.assign(x=-X)).folder
    assert len(hpsearch.refine(result, trials=1, quiet=True).trials) == 2
    assert "data frame" in run_cli("refine", result.folder, expected_exit_code=2).stderr


def test_frames_are_accepted_as_validation_and_test_tables():
    frame = pl.DataFrame({"x": X, "y": 3 * X})
    trainer = {"data": frame[:200], "validation": frame[200:260], "test": frame[260:], "target": "y"}
    split = hpsearch.run({"trainer": trainer}, trials=1, quiet=True).summary["data"]["split"]
    assert split == {"train": 200, "validation": 60, "test": 40, "folds": 1}
