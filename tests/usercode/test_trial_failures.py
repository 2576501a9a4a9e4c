"""Test that a trial which fails, hangs or crashes is recorded, and does not affect other trials."""

import sys
from pathlib import Path

import pytest

import hpsearch
from tests.clocks import TIMEOUT_CLOCK, create_polled_time_source, inject_clock
from tests.helpers import UNIT_RANGE, build_function_config, is_process_running, run_cli, write_file

GRID_SEARCH = {"method": "grid"}
FAULTY_OBJECTIVE = """
import os, signal, subprocess, sys, time

def objective(behavior):
    print("about to", behavior)
    if behavior in ("hang", "segfault", "orphan"):
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open(f"{behavior}.pid", "w").write(str(child.pid))
    if behavior == "raise": raise ValueError("boom")
    if behavior == "nan": return float("nan")
    if behavior == "none": return None
    if behavior == "exit": sys.exit(3)
    if behavior == "_exit": os._exit(4)
    if behavior == "segfault": os.kill(os.getpid(), signal.SIGSEGV)
    if behavior == "killed": os.kill(os.getpid(), signal.SIGKILL)
    if behavior == "hang": sum(range(10**15))
    if behavior == "stdin": input()
    if behavior == "large_output":
        for _ in range(300): os.write(1, b"\\xff\\xfe" * 50_000)
    return 1.0

if __name__ == "__main__":
    print("\\nloss:", objective(sys.argv[1]))
"""
EXPECTED_ERRORS = {
    "raise": "boom",
    "nan": "nan",
    "none": "None",
    "exit": "3",
    "_exit": "code 4",
    "segfault": "SIGSEGV",
    "killed": "SIGKILL",
    "hang": "timeout",
    "stdin": "EOFError",
}


@pytest.mark.slow
@pytest.mark.parametrize(("objective_type", "worker_count"), [("function", 1), ("function", 3), ("command", 2)])
def test_faulty_trial_does_not_affect_other_trials(monkeypatch, objective_type, worker_count):
    def is_only_hanging_trial_running():
        pid = Path("hang.pid").exists() and Path("hang.pid").read_text()
        return pid and is_process_running(int(pid)) and len(hpsearch.result().trials) == len(behaviors) - 1

    behaviors = [
        "succeed",
        *(behavior for behavior in EXPECTED_ERRORS if behavior != "hang"),
        "large_output",
        "orphan",
        "last",
        "hang",
    ]
    inject_clock(monkeypatch, TIMEOUT_CLOCK, create_polled_time_source(is_only_hanging_trial_running, step_seconds=0.1))
    config = build_function_config(FAULTY_OBJECTIVE, {"behavior": behaviors}, search=GRID_SEARCH, timeout="3s")
    if objective_type == "command":
        config |= {"function": None, "command": [sys.executable, "objective.py", "{behavior}"], "metric": "loss"}
    result = hpsearch.run(config, workers=worker_count, quiet=True)
    trials = {trial["params"]["behavior"]: trial for trial in result.trials}
    assert {behavior for behavior, trial in trials.items() if trial["score"] == 1} == {
        "succeed",
        "large_output",
        "orphan",
        "last",
    }
    for behavior, expected_error in EXPECTED_ERRORS.items():
        assert trials[behavior]["status"] == ("timeout" if behavior == "hang" else "failed")
        assert expected_error in trials[behavior]["error"]
        assert f"about to {behavior}" in trials[behavior]["error"]
    assert 2e6 < (result.folder / f"trials/{trials['large_output']['trial']}/log.txt").stat().st_size < 2.2e6
    if sys.platform == "linux":
        assert [is_process_running(int(path.read_text())) for path in Path().glob("*.pid")] == [False] * 3


@pytest.mark.slow
def test_initial_failures_show_user_traceback_and_consume_no_budget():
    source = "def objective(x):\n    return x * float(open('factor.txt').read())"
    config = write_file("c.yaml", build_function_config(source, {"x": UNIT_RANGE}, search={"trials": 8}))
    message = run_cli("run", config, expected_exit_code=1).stderr.partition("Error: No trial")[2]
    assert 'objective.py", line 2' in message
    assert "hpsearch/objectives" not in message
    assert len(hpsearch.result().trials) == 5
    write_file("factor.txt", "2")
    assert [trial["status"] for trial in hpsearch.run(config, quiet=True).trials] == ["complete"] * 8


def test_failure_after_nan_secondary_metric_is_recorded():
    source = """
    def objective(x):
        yield {"loss": 1, "other": float("nan")}
        yield {"loss": 1 / x}
    """
    trials = hpsearch.run(
        build_function_config(source, {"x": [0, 0.5]}, metric="loss", search=GRID_SEARCH), quiet=True
    ).trials
    assert [(trial["status"], trial["metrics"]) for trial in trials] == [("complete", {"loss": 1}), ("failed", {})]
