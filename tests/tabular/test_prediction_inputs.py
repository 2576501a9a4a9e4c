"""Test that prediction parses its input like the training table, copies passthrough columns, and warns about drift."""

import csv
import logging
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import run_cli, write_columns, write_file
from tests.tabular.io.test_frames import X, run_single_trial

TOWNS = np.array(["Évry", "New York", "1", ""])[np.arange(300) % 4]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("signs")
    columns = {"x": X, "town": TOWNS, "zip": 1000 + np.arange(300) % 7, "y": np.where(X > 0, "+ve", "-ve")}
    return run_single_trial(write_columns(columns, directory / "signs.csv"), out=directory / "run").folder


@pytest.mark.slow
def test_unused_columns_of_any_type_are_ignored(run_directory):
    model, frame = hpsearch.load_model(run_directory), pd.DataFrame({"x": [2, -2], "town": "Évry", "zip": 1001})
    assert model.predict(frame.assign(mixed=[1, "a"], objects=[object(), {}])).tolist() == ["+ve", "-ve"]
    assert model.predict(frame.iloc[1]).tolist() == ["-ve"]
    with pytest.raises(UserError, match="from 1 to 2 values"):
        model.predict({"x": [1], "town": ["a", "b"], "zip": [1]})


@pytest.mark.slow
def test_output_has_every_row_and_escapes_formulas_unless_exact(run_directory):
    write_file("new.csv", 'Id,x,town,zip,note\n007,2,Évry,1001,"a,""b"""\n,,,,\n\nNA,-2,1,1002,=1+1\n')
    command = ("predict", run_directory, "new.csv")
    escaped_result = run_cli(*command, "--keep", "Id", "--keep", "note")
    rows = list(csv.reader(escaped_result.stdout.splitlines()))
    assert [row[:3] for row in (rows[0], rows[1], rows[3])] == [
        ["Id", "note", "prediction"],
        ["007", 'a,"b"', "'+ve"],
        ["NA", "'=1+1", "'-ve"],
    ]
    assert len(rows) == 4
    assert "--exact" in escaped_result.stderr
    assert run_cli(*command, "--keep", "note", "--exact").stdout.splitlines()[3].startswith("=1+1,-ve,")
    assert "no column 'key'" in run_cli(*command, "--keep", "key", expected_exit_code=2).stderr


@pytest.mark.slow
def test_passthrough_cells_stay_aligned_with_predictions_across_batches(run_directory):
    frame = pd.DataFrame({"id": np.arange(400_000), "x": np.tile([3, -3, -3, 3, 3], 80_000), "town": "1", "zip": 1001})
    hpsearch.predict(run_directory, frame, keep="id", exact=True, output="out.csv")
    output = pd.read_csv("out.csv")
    assert (output.id == frame.id).all()
    assert ((output.prediction == "+ve") == (frame.x > 0)).all()


@pytest.mark.slow
def test_blank_line_is_a_row_in_a_single_column_table():
    model = hpsearch.load_model(run_single_trial(write_columns({"x": X, "y": X > 0})))
    assert len(model.predict(write_file("new.csv", "x\n1\n\n-1\n\n\n"))) == 3


@pytest.mark.parametrize(
    ("changed_columns", "expected_warning"),
    [
        ({}, None),
        ({"town": "Atlantis"}, "'town' has a value that is new, such as 'Atlantis'"),
        ({"x": X * 1000}, "'x' lies far outside"),
        ({"x": X / 10 + 4}, "'x' lies outside"),
        ({"x": np.nan}, "'x' is missing"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_drifted_column_is_reported_in_a_warning(run_directory, changed_columns, expected_warning, caplog):
    frame = pd.DataFrame({"x": np.random.default_rng(1).standard_normal(300), "town": TOWNS, "zip": "01003"})
    with caplog.at_level(logging.WARNING):
        hpsearch.load_model(run_directory).predict(frame.assign(**changed_columns))
    assert [expected_warning in message for message in caplog.messages] == [True] * bool(expected_warning)


def test_onnx_model_normalizes_categories_like_predict(run_directory):
    session = pytest.importorskip("onnxruntime").InferenceSession(hpsearch.export(run_directory, output="model.onnx"))
    towns = ["ÉVRY", "E\u0301vry", "new york", "New york", " New York", "1.0", "NA", "NaN", "?", "Atlantis", "nEW yORK"]
    columns = {"x": [0.0] * len(towns), "town": towns, "zip": ["01003"] * len(towns)}
    inputs = {"numbers": np.zeros((len(towns), 1), np.float32), "categories": np.array([towns, columns["zip"]]).T}
    expected_probabilities = hpsearch.load_model(run_directory).predict_proba(columns)
    np.testing.assert_allclose(session.run(None, inputs)[0], expected_probabilities, atol=1e-5)


@pytest.mark.slow
def test_onnx_model_distinguishes_timestamps_that_differ_by_seconds():
    seconds = np.random.default_rng(0).integers(600, size=300)
    timestamps = [datetime(2024, 5, 1) + timedelta(seconds=int(offset)) for offset in seconds]
    frame = pd.DataFrame({"at": timestamps, "y": seconds > 250})
    result = run_single_trial(frame)
    session = pytest.importorskip("onnxruntime").InferenceSession(hpsearch.export(result))
    days = (datetime(2024, 5, 1) - datetime(1970, 1, 1)).days + seconds[:, None] / 86400
    probabilities, _ = session.run(None, {"numbers": days})
    np.testing.assert_allclose(probabilities, hpsearch.load_model(result).predict_proba(frame), atol=1e-4)
    assert np.mean(probabilities.argmax(axis=1) == frame.y) > 0.95
