"""Test the ask-and-tell interface through the Python API and the CLI."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import UNIT_RANGE, run_cli, sort_trials_by_number, write_file

CONFIG = {"name": "lab", "goal": "minimize", "metric": "loss", "space": {"x": UNIT_RANGE, "y": UNIT_RANGE}}


def compute_quadratic_loss(x, y):
    return (x - 0.3) ** 2 + (y - 0.8) ** 2 - 1


@pytest.mark.slow
def test_sampler_learns_from_late_reordered_and_missing_results():
    study, rng, pending_trials = hpsearch.Study(CONFIG), np.random.default_rng(0), []
    for _ in range(50):
        pending_trials.append(study.ask())
        if len(pending_trials) > 4 and (trial := pending_trials.pop(rng.integers(5))).number % 5:
            study.tell(trial, compute_quadratic_loss(**trial.params))
    result = study.result()
    assert result.best_score < -0.999
    assert len(result.trials) + len(result.summary["waiting"]) == 50
    assert "Waiting for the result of trials" in hpsearch.report(result)
    assert {finding["kind"] for finding in result.summary["findings"]} == {"importance", "progress"}


def test_reused_and_new_study_objects_issue_same_trials():
    study = hpsearch.Study(CONFIG, out="one")
    for _ in range(12):
        trial, trial_of_new_study = study.ask(), hpsearch.Study(CONFIG, out="many").ask()
        assert trial == trial_of_new_study
        for run in ("one", "many"):
            hpsearch.tell(run, trial["trial"], np.float64(compute_quadratic_loss(**trial["params"])))


@pytest.mark.slow
def test_concurrent_commands_lose_no_trials():
    write_file("lab.yaml", CONFIG)

    def run_trial(_):
        issued_trial = json.loads(run_cli("ask", "lab.yaml").stdout)
        run_cli("tell", "lab", issued_trial["trial"], compute_quadratic_loss(**issued_trial["params"]))
        return issued_trial

    with ThreadPoolExecutor(8) as pool:
        issued_trials = sorted(pool.map(run_trial, range(16)), key=lambda trial: trial["trial"])
    assert [
        {"trial": trial["trial"], "params": trial["params"]} for trial in sort_trials_by_number(hpsearch.result("lab"))
    ] == issued_trials
    assert (
        len({str(trial["params"]) for trial in issued_trials}) == len({trial["trial"] for trial in issued_trials}) == 16
    )


@pytest.mark.slow
def test_cli_tells_metrics_and_failures_and_rejects_invalid_results():
    write_file("lab.yaml", CONFIG | {"metric": ["acc", "ms"], "goal": ["maximize", "minimize"], "require": "ms < 9"})
    for _ in range(6):
        run_cli("ask", "lab.yaml")
    for arguments in (
        ["1", "MS=3", "acc=-1e-3", "extra=4"],
        ["2", "0.5", "12"],
        ["3", "--failed", "no", "memory"],
        ["4", "nan", "1"],
    ):
        run_cli("tell", "lab", *arguments)
    original_journal = Path("runs/lab/journal.jsonl").read_bytes()
    for arguments, message in (
        (["1", "0.2", "1"], "already has a result: acc -0.001"),
        (["9", "0.2", "1"], "no trial 9. Pending trials: 5, 6"),
        (["5", "0.2"], "no value for ms"),
        (["5", "0,2", "1"], "must be a number"),
        (["5", "0.2", "acc=0.3"], "too many"),
        (["5"], "--failed"),
    ):
        assert message in run_cli("tell", "lab", *arguments, expected_exit_code=2).stderr
    assert Path("runs/lab/journal.jsonl").read_bytes() == original_journal
    summary = hpsearch.result("lab").summary
    assert (summary["pareto"], summary["trials"][0]["metrics"]) == ([1], {"acc": -0.001, "ms": 3, "extra": 4})
    assert [(trial["feasible"], trial["error"]) for trial in summary["trials"][1:3]] == [
        (False, None),
        (False, "no memory"),
    ]
    assert all("lab" in hpsearch.report("lab", format=format) for format in ("table", "html", "markdown"))


def test_ask_raises_when_budget_or_space_is_exhausted():
    study = hpsearch.Study(CONFIG | {"search": {"trials": 2}})
    assert [study.ask().trial, study.ask().trial] == [1, 2]
    with pytest.raises(hpsearch.SearchStopped, match="its 2 trials"):
        study.ask()
    assert hpsearch.Study(CONFIG | {"search": {"trials": 3}}).ask().trial == 3
    small_study = hpsearch.Study(CONFIG | {"space": {"x": [1, 2]}}, out="small")
    assert {small_study.ask().params["x"], small_study.ask().params["x"]} == {1, 2}
    with pytest.raises(hpsearch.SearchStopped, match="is exhausted"):
        small_study.ask()


@pytest.mark.slow
def test_changed_config_or_mode_is_rejected():
    hpsearch.Study(CONFIG).ask()
    with pytest.raises(UserError, match="the space changed"):
        hpsearch.Study(CONFIG | {"space": {"x": UNIT_RANGE}})
    assert "hpsearch ask" in run_cli("run", write_file("lab.yaml", CONFIG), expected_exit_code=2).stderr
    assert (
        "use run"
        in run_cli("ask", write_file("command.yaml", CONFIG | {"command": "true"}), expected_exit_code=2).stderr
    )
    assert "run elsewhere" in run_cli("confirm", "lab", expected_exit_code=2).stderr


@pytest.mark.slow
def test_ask_tell_run_supports_refine_and_add():
    study = hpsearch.Study(CONFIG)
    for _ in range(20):
        trial = study.ask()
        study.tell(trial.number, {"loss": compute_quadratic_loss(**trial.params)})
    late_trial, (_, space) = study.ask(), hpsearch.next_ranges(study)
    run_cli("refine", "lab")
    study.tell(late_trial, 0)
    assert all(space.contains_params(json.loads(run_cli("ask", "lab").stdout)["params"]) for _ in range(3))
    added_trial = json.loads(run_cli("add", "lab", "x=1").stdout)
    assert added_trial == {"trial": 25, "params": study.result().best_params | {"x": 1}}
