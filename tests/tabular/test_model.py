"""Test prediction from raw rows with a trained model, through the CLI, the Python API and ONNX."""

import csv
import json
from datetime import date
from pathlib import Path

import numpy as np
import onnx
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import build_trainer_config, run_cli, write_file
from tests.tabular.io.test_tables import HEADER, format_csv, format_german_number, generate_people_rows

LABELS_BY_ANSWER = {"yes": "=HYPERLINK(1)", "no": 'no, "never"'}
ROWS = [[*row[:4], LABELS_BY_ANSWER["yes" if row[2] == "Oslo" else "no"]] for row in generate_people_rows(500)]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("people")
    write_file(directory / "people.csv", format_csv([HEADER, *ROWS]))
    run_cli("run", "people.csv", "--target", "LABEL", "--trials", 2, cwd=directory)
    return directory / "runs/people"


def predict_csv_rows(run_directory, rows, **dialect):
    hpsearch.predict(run_directory, write_file("new.csv", format_csv(rows, **dialect)), output="out.csv")
    return list(csv.reader(Path("out.csv").open(encoding="utf-8")))


@pytest.mark.slow
def test_predictions_use_the_original_labels_with_formulas_escaped(run_directory):
    header, *rows = predict_csv_rows(run_directory, [HEADER, *ROWS])
    assert header == ["prediction", "probability_=HYPERLINK(1)", 'probability_no, "never"']
    assert [row[0] for row in rows] == [f"'{row[4]}" if row[2] == "Oslo" else row[4] for row in ROWS]
    written_probabilities = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(
        written_probabilities, hpsearch.load_model(run_directory / "model.npz").predict_proba("new.csv"), atol=1e-7
    )


def test_predictions_are_independent_of_column_order_locale_and_batch(run_directory):
    expected = predict_csv_rows(run_directory, [HEADER, *ROWS])
    assert predict_csv_rows(run_directory, [["extra", *row[3::-1]] for row in [HEADER, *ROWS]]) == expected
    assert (
        predict_csv_rows(run_directory, [[*map(format_german_number, row)] for row in [HEADER, *ROWS]], delimiter=";")
        == expected
    )
    for index in (0, 4, 499):
        assert predict_csv_rows(run_directory, [HEADER, ROWS[index]])[1] == expected[index + 1]


def test_unseen_and_missing_values_give_valid_probabilities(run_directory):
    [_, row] = predict_csv_rows(run_directory, [HEADER[:4], ["", "", "Atlantis", ""]])
    assert float(row[1]) + float(row[2]) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [([HEADER[1:], ROWS[0][1:]], "no column 'income'"), ([HEADER, ROWS[0], ["lots", *ROWS[1][1:]]], "line 3: 'lots'")],
)
def test_invalid_input_is_reported_and_preserves_the_existing_output(run_directory, rows, expected_message):
    write_file("out.csv", "old")
    with pytest.raises(UserError, match=expected_message):
        predict_csv_rows(run_directory, rows)
    assert Path("out.csv").read_text() == "old"


def test_predict_accepts_records_columns_and_arrays(run_directory):
    model, rows = hpsearch.load_model(run_directory), [row[:4] for row in ROWS[:3]]
    expected = model.predict_proba(write_file("new.csv", format_csv([HEADER[:4], *rows])))
    records = [
        {"income": float(income), "height": float(height), "city": city, "joined": date.fromisoformat(joined)}
        for income, height, city, joined in rows
    ]
    for source in (records, dict(zip(HEADER, zip(*rows, strict=True), strict=False)), np.array(rows)):
        np.testing.assert_array_equal(model.predict_proba(source), expected)
    assert model.predict(records).tolist() == [row[4] for row in ROWS[:3]]


@pytest.mark.slow
def test_onnx_export_matches_predict_on_raw_rows(run_directory):
    onnxruntime = pytest.importorskip("onnxruntime")  # onnxruntime has no build for the newest Python.
    rows = [*ROWS, ["1", "", "Atlantis", "2031-01-01", ""]]
    run_cli("export", run_directory, "--output", "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["numeric_columns"]) == ["income", "height", "joined"]
    numbers = [
        [float(income), float(height or "nan"), (date.fromisoformat(joined) - date(1970, 1, 1)).days]
        for income, height, _, joined, _ in rows
    ]
    probabilities, labels = session.run(
        None, {"numbers": np.float32(numbers), "categories": np.array([[row[2]] for row in rows])}
    )
    model, table_path = hpsearch.load_model(run_directory), write_file("new.csv", format_csv([HEADER, *rows]))
    np.testing.assert_allclose(probabilities, model.predict_proba(table_path), atol=1e-5)
    assert labels.tolist() == model.predict(table_path).tolist()


@pytest.mark.slow
def test_init_writes_a_config_equivalent_to_the_default_search(run_directory):
    table_path = run_directory.parent.parent / "people.csv"
    config = hpsearch.init(table_path, target="label")
    assert hpsearch.run(config, out=run_directory, trials=2, quiet=True).folder == run_directory


@pytest.mark.slow
def test_class_weight_increases_the_predictions_of_its_class():
    def compute_cat_fraction(class_weights):
        config = build_trainer_config(space={"layers": 0, "learning_rate": 0.1}, score="last")
        config["trainer"]["class_weights"] = class_weights
        return np.mean(hpsearch.load_model(hpsearch.run(config, quiet=True)).predict("blobs.csv") == "cat")

    assert compute_cat_fraction({"cat": 50}) > compute_cat_fraction("balanced") + 0.05


@pytest.mark.slow
def test_damaged_model_file_is_rejected():
    process = run_cli("predict", write_file("model.npz", "junk"), "rows.csv", expected_exit_code=2)
    assert "not an hpsearch model" in process.stderr


@pytest.mark.slow
def test_skipped_line_is_reported_with_its_number(run_directory):
    process = run_cli(
        "predict", run_directory, write_file("new.csv", format_csv([HEADER, *ROWS[:3], ["1234.5"], ROWS[3]]))
    )
    assert (len(process.stdout.splitlines()), "Skipped line 5" in process.stderr) == (5, True)


@pytest.mark.slow
def test_extreme_values_give_valid_predictions():
    write_file("tiny.csv", "\n".join(["x,label", *(f"{index / 1e9},{index > 50}" for index in range(100))]))
    model = hpsearch.load_model(hpsearch.run("tiny.csv", target="label", trials=1, quiet=True))
    assert model.predict({"x": [1e36, -1e36]}).tolist() == [True, False]
