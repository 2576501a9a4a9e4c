"""Tests that a trial retains its score and can save its files when a time limit, a pruner or a signal stops it."""

import signal
import sys
from pathlib import Path

import pytest

import hpsearch
from tests.clocks import TIME_LIMIT_CLOCK, TIMEOUT_CLOCK, count_files, expire_time_limit_when_blocked, inject_clock
from tests.helpers import (
    build_function_config,
    collapse_whitespace,
    get_deterministic_fields,
    sort_trials_by_number,
    start_cli,
    wait_until,
    write_file,
)

pytestmark = pytest.mark.slow

GRID_SEARCH = {"method": "grid"}
INFINITE_OBJECTIVE_SOURCE = """
import sys, time
def objective(x):
    yield x + 1
    yield x
    open(f"scored-{{x}}", "w").close()
    while True:
        {wait_statement}
        yield x
if __name__ == "__main__":
    for loss in objective(int(sys.argv[1])):
        print("loss:", loss)
"""
BLOCKING_OBJECTIVE_SOURCE = """
import os, time
def objective(x, trial):
    for epoch in range(1, 21):
        (trial.directory / "checkpoint").write_text(str(epoch))
        yield x + 1 / epoch
        while x == 1 and epoch == 18 and os.path.exists("slow"):
            open("blocked", "w").close()
            time.sleep(0.01)
"""
CHECKPOINTING_SCRIPT_SOURCE = """
import signal, sys, time
x, mode = int(sys.argv[1]), sys.argv[2]
def save_checkpoint(*_):
    with open(f"checkpoint-{x}", "w") as file:
        time.sleep(0.3 * (x > 0))
        file.write("complete")
if mode == "handler":
    signal.signal(signal.SIGTERM, lambda *_: (save_checkpoint(), sys.exit()))
if mode == "ignore_sigterm":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
log = open(f"log-{x}", "w") if mode == "logging" else None
for epoch in range(1, 11):
    time.sleep(0.05 * (x > 0) + 600 * (x > 0 and epoch == 9))
    print("loss:", x + 1 / epoch)
    if mode != "handler":
        save_checkpoint()
"""


@pytest.mark.parametrize(
    # The time limit is 1 s, and trials are interrupted after 2 s.
    ("objective_kind", "wait_statement", "elapsed_seconds"),
    [
        ("function", "time.sleep(0.05)", 1.5),
        ("function", "time.sleep(600)", 3),
        ("function", "sum(range(10**15))", 3),
        ("command", "time.sleep(0.05)", 1.5),
        ("command without epochs", "time.sleep(600)", 3),
    ],
)
def test_time_limit_truncates_running_trials_and_retains_scores(
    monkeypatch, objective_kind, wait_statement, elapsed_seconds
):
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, lambda: elapsed_seconds * (count_files("scored-*") >= 4))
    config = build_function_config(
        INFINITE_OBJECTIVE_SOURCE.format(wait_statement=wait_statement),
        {"x": [40, 30, 20, 10, 0]},
        search=GRID_SEARCH,
        grace=0.5,
    )
    if objective_kind != "function":
        config |= {"function": None, "command": [sys.executable, "objective.py", "{x}"], "metric": "loss"}
    epoch_settings = {} if objective_kind.endswith("epochs") else {"epochs": 10_000}
    result = hpsearch.run(config | epoch_settings, workers=4, time="1s", quiet=True)
    assert [(trial["params"]["x"], trial["cut"]) for trial in result.trials] == [(x, True) for x in (10, 20, 30, 40)]
    assert result.best_score in (10, 11)


def test_all_running_functions_complete_if_none_finished_before_time_limit(monkeypatch):
    source = """
    import os, time
    def objective(x):
        open(f"started-{x}", "w").close()
        while not os.path.exists("expired"):
            time.sleep(0.01)
        time.sleep(x / 10)
        return -x
    """

    def read_time():
        if count_files("started-*") >= 4:
            write_file("expired", "")
        return 100 * Path("expired").exists()

    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, read_time)
    result = hpsearch.run(
        build_function_config(source, {"x": [1, 2, 3, 4, 5]}, search=GRID_SEARCH), workers=4, time=0.2, quiet=True
    )
    assert [(trial["score"], trial["status"]) for trial in result.trials] == [(-x, "complete") for x in (4, 3, 2, 1)]


def test_time_limit_logs_warning_for_unscored_trial(monkeypatch, caplog):
    source = """
    import time
    def objective(x):
        if x == 2:
            open("blocked", "w").close()
            time.sleep(600)
        return x
    """
    expire_time_limit_when_blocked(monkeypatch)
    hpsearch.run(
        build_function_config(source, {"x": [1, 2]}, search=GRID_SEARCH | {"window": 1}), time="2s", quiet=True
    )
    assert "Time ran out on trial 2" in caplog.text
    assert len(hpsearch.result().trials) == 1


def test_truncated_best_trial_is_ranked_and_completed_on_resume(monkeypatch):
    expire_time_limit_when_blocked(monkeypatch)
    config = build_function_config(
        BLOCKING_OBJECTIVE_SOURCE, {"x": [5, 1, 9]}, epochs=20, search=GRID_SEARCH | {"early_stopping": True}
    )
    write_file("slow", "")
    truncated_result = hpsearch.run(config, time="2s", quiet=True)
    assert [(trial["trial"], trial["epochs"], trial["cut"]) for trial in truncated_result.trials] == [
        (2, 18, True),
        (1, 20, False),
    ]
    assert "cut by the time limit" in collapse_whitespace(hpsearch.report(truncated_result))
    Path("slow").unlink()
    Path("blocked").unlink()
    extended_result = hpsearch.run(config, time="1h", quiet=True)
    uninterrupted_result = hpsearch.run(config, out="uninterrupted", quiet=True)
    assert get_deterministic_fields(extended_result.trials) == get_deterministic_fields(uninterrupted_result.trials)
    assert sorted(path.read_text() for path in truncated_result.folder.glob("trials/2*/checkpoint")) == ["18", "20"]


def build_checkpointing_config(mode, **overrides):
    command = [sys.executable, str(write_file("train.py", CHECKPOINTING_SCRIPT_SOURCE)), "{x}", mode]
    config = {"command": command, "metric": "loss", "goal": "minimize", "epochs": 10, "space": {"x": [0, 50]}}
    return config | {"search": GRID_SEARCH | {"early_stopping": True}} | overrides


@pytest.mark.parametrize("mode", ["plain", "logging", "handler"])
def test_pruned_command_finishes_saving_checkpoint(mode):
    result = hpsearch.run(build_checkpointing_config(mode), quiet=True)
    assert [(trial["status"], trial["epochs"]) for trial in sort_trials_by_number(result)] == [
        ("complete", 10),
        ("stopped", 2),
    ]
    assert Path("checkpoint-50").read_text() == "complete"


def test_command_ignoring_sigterm_is_killed_after_grace_period():
    result = hpsearch.run(build_checkpointing_config("ignore_sigterm", grace="0.5s"), quiet=True)
    assert sort_trials_by_number(result)[1]["status"] == "stopped"


def has_printed_loss():
    log_path = Path("runs/c/trials/1/log.txt")
    return log_path.exists() and "loss" in log_path.read_text()


def test_timed_out_command_saves_checkpoint(monkeypatch):
    inject_clock(monkeypatch, TIMEOUT_CLOCK, lambda: 100 * has_printed_loss())
    with pytest.raises(hpsearch.UserError, match="after the timeout of 3 s"):
        hpsearch.run(
            write_file("c.yaml", build_checkpointing_config("handler", space={"x": 50}, timeout="3s")), quiet=True
        )
    assert Path("checkpoint-50").read_text() == "complete"


def test_command_saves_checkpoint_on_sigint():
    process = start_cli("run", write_file("c.yaml", build_checkpointing_config("handler", space={"x": 50})), "-q")
    wait_until(has_printed_loss)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert Path("checkpoint-50").read_text() == "complete"


def test_confirm_completes_truncated_best_trial(monkeypatch):
    expire_time_limit_when_blocked(monkeypatch)
    config = build_function_config(BLOCKING_OBJECTIVE_SOURCE, {"x": [5, 1]}, epochs=20, search=GRID_SEARCH)
    write_file("slow", "")
    truncated_result = hpsearch.run(config, time="1.5s", quiet=True)
    Path("slow").unlink()
    result = hpsearch.confirm(truncated_result, seeds=2, quiet=True)
    assert (result.trials[0]["cut"], result.trials[0]["score"], result.best_score) == (False, 1.05, 1.05)
    assert hpsearch.run(result.folder / "best.yaml", quiet=True).best_score == 1.05


def test_best_yaml_reproduces_score_of_truncated_command_without_epochs(monkeypatch):
    expire_time_limit_when_blocked(monkeypatch)
    write_file(
        "s.sh", "echo m: 3; echo m: 2; sleep 0.2; touch blocked; sleep $(cat pause); echo m: 1; sleep 0.2; echo m: 0"
    )
    write_file("pause", "600")
    config = {"command": "sh s.sh {x}", "metric": "m", "goal": "minimize", "space": {"x": 1}}
    truncated_result = hpsearch.run(config, time="0.5s", quiet=True)
    write_file("pause", "0.2")
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, lambda: 0)
    replayed_result = hpsearch.run(truncated_result.folder / "best.yaml", quiet=True)
    assert replayed_result.best_score == truncated_result.best_score == 2
