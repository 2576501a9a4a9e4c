"""Test reporting, prediction and resumption for runs and models of format 1, written by versions 0.1.0 and 0.2.0."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from tests.helpers import REPOSITORY_ROOT, read_directory_tree, run_cli, write_file

PROJECT_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-1-project"
EXPECTED = json.loads((PROJECT_DIRECTORY / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copied_project(temporary_working_directory):
    shutil.copytree(PROJECT_DIRECTORY, ".", dirs_exist_ok=True)


def contains_values(actual, expected):
    """Return whether `actual` recursively contains every value of `expected`. Dicts in `actual` may have extra keys."""
    if isinstance(expected, dict):
        return all(contains_values(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_values, actual, expected, strict=True))
    if isinstance(expected, float):
        # Python versions differ in the rounding of the last bit of a sum.
        return actual == pytest.approx(expected, rel=1e-15, abs=0)
    return actual == expected


@pytest.mark.parametrize("name", EXPECTED)
def test_report_and_predict_do_not_modify_run(name):
    original_files, expected = read_directory_tree("runs"), EXPECTED[name]
    assert contains_values(
        hpsearch.result(name).summary, {key: expected[key] for key in ("trials", "test", "schedule", "data")}
    )
    for report_format in ("table", "html"):
        assert name in hpsearch.report(name, format=report_format)
    if expected["data"]:
        np.testing.assert_allclose(
            hpsearch.load_model(name).predict_proba("table.csv")[:3], expected["probabilities"], 1e-4
        )
    assert read_directory_tree("runs") == original_files


@pytest.mark.slow
@pytest.mark.parametrize("name", ["table", "command"])
def test_finished_run_can_be_extended_refined_and_confirmed(name):
    run_cli("run", f"{name}.yaml", "--trials", 5)
    run_cli("refine", name, "--trials", 2)
    run_cli("confirm", name, "--seeds", 2)
    trials = {trial["trial"]: trial for trial in hpsearch.result(name).trials}
    assert len(trials) == 7
    assert all(
        contains_values(trials[stored_trial["trial"]], stored_trial | {"rank": trials[stored_trial["trial"]]["rank"]})
        for stored_trial in EXPECTED[name]["trials"]
    )


def test_killed_run_keeps_its_trials_and_finishes_round():
    result = hpsearch.run("killed.yaml", quiet=True)
    assert result.folder == Path("runs/killed")
    trials = {trial["trial"]: trial for trial in result.trials}
    assert trials.keys() == {number for number, _, _ in EXPECTED["killed"]["resumed"]}
    for stored_trial in EXPECTED["killed"]["trials"]:
        assert contains_values(
            trials[stored_trial["trial"]], stored_trial | {"rank": trials[stored_trial["trial"]]["rank"]}
        )
    assert result.best_score < EXPECTED["killed"]["trials"][0]["score"]


@pytest.mark.slow
def test_babysit_run_resumes():
    result = hpsearch.babysit("nursed.yaml", out="runs/nursed", stages=1, quiet=True)
    assert contains_values(result.summary["schedule"][:-1], EXPECTED["nursed"]["schedule"])
    assert result.summary["schedule"][-1]["stage"] == 5


def test_source_change_starts_new_run():
    write_file("train.py", Path("train.py").read_text().replace("0.3", "0.4"))
    assert hpsearch.run("killed.yaml", quiet=True).folder == Path("runs/killed-2")


@pytest.mark.slow
def test_refined_and_confirmed_run_loads_and_can_be_refined():
    run_directory = shutil.copytree(REPOSITORY_ROOT / "tests/fixtures/format-1", "confirmed")
    expected = json.loads((REPOSITORY_ROOT / "tests/fixtures/format-1.json").read_text())
    assert contains_values(
        hpsearch.result(run_directory).summary, {key: expected[key] for key in ("trials", "test", "confirmation")}
    )
    probabilities = hpsearch.load_model(run_directory).predict_proba(expected["rows"])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-5)
    assert len(hpsearch.refine(run_directory, trials=2, quiet=True).trials) == len(expected["trials"]) + 2
