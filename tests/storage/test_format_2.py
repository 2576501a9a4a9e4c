"""Test that runs and models of format 2 give the same reports, predictions and resumed trials as in version 0.3.0.

`expected.json` contains the output of version 0.3.0 for each run. The runs were created in /project, so each test also
covers a relocated project.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from tests.helpers import REPOSITORY_ROOT, build_subprocess_environment, read_directory_tree

PROJECT_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-2-project"
EXPECTED = json.loads((PROJECT_DIRECTORY / "expected.json").read_text())
TABLE_TOLERANCE = 1e-3  # Floating-point rounding in each training step differs between processors.


@pytest.fixture(autouse=True)
def copied_project(temporary_working_directory, monkeypatch):
    shutil.copytree(PROJECT_DIRECTORY, ".", dirs_exist_ok=True)
    monkeypatch.setenv("PATH", build_subprocess_environment()["PATH"])


def assert_contains(actual, expected, tolerance=1e-9):
    """Assert that `actual` recursively contains every value of `expected`, with the relative `tolerance` for floats.

    Dicts in `actual` may have extra keys, which later versions add.
    """
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, tolerance)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item, tolerance)
    else:
        assert actual == (pytest.approx(expected, rel=tolerance) if isinstance(expected, float) else expected)


def read_report(name):
    return json.loads(hpsearch.report(name, format="json"))


def predict_first_rows(name, trial=None):
    model = hpsearch.load_model(name, trial=trial)
    return (model.predict("prices.csv") if name == "regression" else model.predict_proba("classes.csv")[:, 1])[:8]


@pytest.mark.parametrize("name", EXPECTED)
def test_report_and_predictions_are_unchanged_and_write_nothing(name):
    files = read_directory_tree("runs")
    assert_contains(read_report(name), EXPECTED[name]["report"], tolerance=1e-6)
    for report_format in ("table", "html"):
        assert name in hpsearch.report(name, format=report_format)
    if "predictions" in EXPECTED[name]:
        np.testing.assert_allclose(predict_first_rows(name), EXPECTED[name]["predictions"], rtol=1e-4)
    assert read_directory_tree("runs") == files


def test_each_pareto_optimal_trial_predicts():
    for trial, expected in EXPECTED["pareto"]["trial_predictions"].items():
        np.testing.assert_allclose(predict_first_rows("pareto", int(trial)), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXPECTED if "resumed" in EXPECTED[name]])
def test_extending_a_run_gives_the_same_trials(name):
    expected = EXPECTED[name]["resumed"]
    assert hpsearch.run(f"{name}.yaml", trials=expected["trials"], quiet=True).folder == Path("runs", name)
    report = read_report(name)
    assert_contains(report["trials"], expected["results"], TABLE_TOLERANCE if report["data"] else 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classification", "regression"])
def test_running_a_finished_config_keeps_the_ensemble(name):
    hpsearch.run(f"{name}.yaml", quiet=True)
    assert_contains(read_report(name)["ensemble"], EXPECTED[name]["report"]["ensemble"], TABLE_TOLERANCE)
    np.testing.assert_allclose(predict_first_rows(name), EXPECTED[name]["predictions"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classification", "repeats"])
def test_refine_adds_trials(name):
    assert len(hpsearch.refine(name, trials=2, quiet=True).trials) == len(EXPECTED[name]["report"]["trials"]) + 2


def test_ask_and_tell_continues():
    study = hpsearch.Study("oven.yaml")
    assert_contains(study.ask(), EXPECTED["oven"]["next_ask"], tolerance=1e-6)
    study.tell(3, 9.0)
    assert (study.result().best_score, read_report("oven")["waiting"]) == (9.0, [5])


@pytest.mark.slow
def test_babysit_continues_from_its_checkpoint():
    schedule = hpsearch.babysit("stages.yaml", stages=1, quiet=True).summary["schedule"]
    expected = EXPECTED["stages-babysit"]
    assert_contains(schedule, [*expected["report"]["schedule"], expected["next_stage"]], TABLE_TOLERANCE)
