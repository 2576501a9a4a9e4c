"""Test that `confirm` ranks the finalists by their mean scores on shared seeds."""

import numpy as np
import pytest

import hpsearch
from tests.helpers import build_function_config, collapse_whitespace, run_cli, write_file

pytestmark = pytest.mark.slow

GRID = {"method": "grid"}
FLAKY_SOURCE = """
import os
def objective(x, trial):
    repeat = trial.directory.name
    if repeat in os.environ.get("FAILING", "").split() or (repeat == "1-2" and os.path.exists("once")):
        os.path.exists("once") and os.remove("once")
        raise MemoryError("out of memory")
    if repeat in os.environ.get("DIVERGING", "").split():
        return float("nan")
    return x + trial.seed % 7 / 100 - 0.5 * ("-" not in repeat)
"""


def run_finalist_search():
    return hpsearch.run(build_function_config(FLAKY_SOURCE, {"x": [1, 2, 3]}, search=GRID), quiet=True)


def test_failed_repeat_is_retried():
    write_file("once", "")
    confirmation = hpsearch.confirm(run_finalist_search(), quiet=True).summary["confirmation"]
    assert [(entry["trial"], None in entry["scores"]) for entry in confirmation["finalists"]] == [
        (number, False) for number in (1, 2, 3)
    ]


@pytest.mark.parametrize("variable_name", ["FAILING", "DIVERGING"])
def test_finalists_are_compared_on_shared_seeds(monkeypatch, variable_name):
    monkeypatch.setenv(variable_name, "1-2")
    result = hpsearch.confirm(run_finalist_search(), quiet=True)
    means = [entry["mean"] for entry in result.summary["confirmation"]["finalists"]]
    assert (result.best_params, np.diff(means).round(9).tolist()) == ({"x": 1}, [1, 1])
    assert "Trial 1 failed on 1 of them" in result.summary["findings"][0]["text"]


def test_best_trial_is_unchanged_when_all_its_repeats_fail(monkeypatch):
    result = run_finalist_search()
    monkeypatch.setenv("FAILING", "1-1 1-2 1-3")
    assert "out of memory" in run_cli("confirm", "--seeds", 3, expected_exit_code=1).stderr
    assert hpsearch.result().best_params == {"x": 1}
    monkeypatch.delenv("FAILING")
    assert hpsearch.confirm(result, seeds=3, quiet=True).summary["confirmation"]["finalists"][0]["verdict"] == "better"


def test_finalist_that_diverges_on_most_seeds_fails(monkeypatch):
    monkeypatch.setenv("DIVERGING", "1-1 1-2 1-3 1-4")
    verdicts = hpsearch.confirm(run_finalist_search(), quiet=True).summary["confirmation"]["finalists"]
    assert [(entry["trial"], entry["verdict"]) for entry in verdicts] == [(2, "better"), (3, "beaten"), (1, "failed")]


@pytest.mark.parametrize("score", ["x", "x * 1e160 * (1 + trial.seed % 7 / 100)", "x * 1.7e306", "x * 1e-300"])
def test_verdicts_are_correct_for_constant_and_extreme_scores(score):
    result = hpsearch.run(
        build_function_config(f"def objective(x, trial): return {score}", {"x": [1, 10, 100]}), quiet=True
    )
    confirmed = hpsearch.confirm(result, quiet=True)
    assert [entry["verdict"] for entry in confirmed.summary["confirmation"]["finalists"]] == [
        "better",
        "beaten",
        "beaten",
    ]
    assert confirmed.best_score == pytest.approx(result.best_score, rel=0.1)


def test_all_outputs_show_confirmed_mean_as_best_score():
    result = hpsearch.confirm(run_finalist_search(), quiet=True)
    mean = np.mean(result.summary["confirmation"]["finalists"][0]["scores"])
    assert result.best_score == pytest.approx(mean) == result.summary["winner"]["score"]
    assert f"Scores score={mean:.4g}" in collapse_whitespace(hpsearch.report(result))
    assert f"{mean:.6g}" in (result.folder / "best.yaml").read_text()
    assert f"{mean:.4g}" in run_cli("list").stdout


def test_confirmation_is_invalidated_by_new_best_trial():
    config = build_function_config(FLAKY_SOURCE, {"x": [3, 2, 9, 1]}, search=GRID)
    hpsearch.confirm(hpsearch.run(config, trials=2, quiet=True), quiet=True)
    assert hpsearch.run(config, trials=3, quiet=True).summary["confirmation"]
    result = hpsearch.run(config, trials=4, quiet=True)
    assert (result.summary["confirmation"], result.best_params) == (None, {"x": 1})


def test_confirm_replaces_best_trial_whose_score_was_noise():
    source = """
    def objective(x, trial):
        is_outlier = x == 2 and "trials" in trial.directory.parts
        return x + trial.seed % 7 / 1e3 + trial.seed % 5 * x / 1e3 - 9 * is_outlier
    """
    result = hpsearch.run(build_function_config(source, {"x": [1, 2, 3]}), quiet=True)
    confirmed = hpsearch.confirm(result, quiet=True)
    assert (result.best_params, confirmed.best_params) == ({"x": 2}, {"x": 1})
    assert [entry["verdict"] for entry in confirmed.summary["confirmation"]["finalists"]] == [
        "better",
        "beaten",
        "beaten",
    ]


def test_confirm_reports_objective_that_takes_no_seed():
    result = hpsearch.run(
        {"command": "echo m={x}", "metric": "m", "goal": "minimize", "space": {"x": [1, 2]}}, quiet=True
    )
    assert "takes no seed" in hpsearch.confirm(result, seeds=2, quiet=True).summary["findings"][0]["text"]
