"""Test that each trial number is issued once, even if a journal line is missing or file locks have no effect."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import UNIT_RANGE, build_function_config, write_file

CONFIG = {"name": "lab", "goal": "minimize", "space": {"x": UNIT_RANGE}}
DISABLE_LOCKS_SOURCE = "import fcntl, sys; fcntl.flock = lambda *_: None; import hpsearch\n"


@pytest.mark.parametrize("deleted_number", [2, 3])
def test_deleting_journal_line_does_not_reissue_trial_number(deleted_number):
    study = hpsearch.Study(CONFIG)
    asked_trials = [study.ask() for _ in range(3)]
    journal_path = Path("runs/lab/journal.jsonl")
    lines = journal_path.read_text().splitlines(keepends=True)
    journal_path.write_text("".join(line for line in lines if f'"number":{deleted_number},' not in line))
    asked_trials.append(study.ask())
    assert [trial.number for trial in asked_trials] == [1, 2, 3, 4]
    for trial in asked_trials:
        study.tell(trial, trial.params["x"])
    assert [trial["score"] - trial["params"]["x"] for trial in study.result().trials] == [0] * 4


@pytest.mark.slow
def test_concurrent_asks_return_distinct_trials_without_locks():
    write_file("lab.yaml", CONFIG)
    program = DISABLE_LOCKS_SOURCE + (
        "import json; Study = hpsearch.Study; print(flush=True); sys.stdin.readline(); study = Study('lab.yaml')\n"
        "print(json.dumps([study.ask() for _ in range(10)]))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    asked_trials = [trial for process in processes for trial in json.loads(process.communicate()[0])]
    assert (
        sorted(trial["trial"] for trial in asked_trials)
        == sorted(hpsearch.result("lab").summary["waiting"])
        == [*range(1, 41)]
    )
    assert len({trial["params"]["x"] for trial in asked_trials}) == 40


@pytest.mark.slow
def test_search_stops_when_second_writer_bypasses_lock():
    second_writer_source = DISABLE_LOCKS_SOURCE + "hpsearch.add('search', {'x': 0.125}, quiet=True)"
    source = f"""
    import subprocess, sys
    def objective(x, trial):
        if trial.number == 3 and x != 0.125:
            subprocess.run([sys.executable, "-c", {second_writer_source!r}], check=True)
        return x
    """
    config = write_file(
        "search.yaml", build_function_config(source, {"x": UNIT_RANGE}, search={"trials": 4, "window": 1})
    )
    with pytest.raises(hpsearch.SearchStopped, match="Another hpsearch is writing"):
        hpsearch.run(config, quiet=True)
    assert [trial["params"] for trial in hpsearch.result("search").trials if trial["trial"] == 3] == [{"x": 0.125}]
