"""Test that a trial is never scored by a value that its `metrics_from` file held before the trial started."""

import os
import sys
from pathlib import Path

import pytest

import hpsearch
from hpsearch.core.task import TrialError
from hpsearch.usercode.metrics.files import MetricFiles
from tests.helpers import sort_trials_by_number, write_file

JSON_LINES = '{"epoch": 1, "loss": 3}\n{"epoch": 2, "loss": 2}\n'
CSV = "epoch,loss\n1,3\n2,2\n"


def has_loss(line):
    return any(field.label == "loss" for field in line.fields)


def read_losses(name, old_content, new_content):
    write_file(name, old_content)
    files = MetricFiles(name, has_loss)
    write_file(f"{name}.new", new_content).replace(name)
    os.utime(name, (1, 1))
    lines = [*files.read_new_lines(has_exited=False), *files.read_new_lines(has_exited=True)]
    return [float(field.value_text) for line in lines for field in line.fields if field.label == "loss"]


@pytest.mark.parametrize(
    ("name", "old_content", "new_content"),
    [
        ("m.csv", CSV, CSV),
        ("m.csv", CSV, "epoch,loss\n1,3\n"),
        ("m.csv", CSV, "epoch,loss,extra\n1,3.0,7\n2,2.0,7\n"),
        ("m.csv", CSV, CSV + "3,\n"),
        ("m.jsonl", JSON_LINES, JSON_LINES),
        ("m.jsonl", JSON_LINES, JSON_LINES + '{"started": 5}\n'),
        ("m.json", '{"loss": 2}', '{\n "loss": 2\n}'),
        ("m.json", '{"loss": 2, "time": 1}', '{"loss": 2, "time": 9}'),
        ("m.json", '{"loss": [3, 2], "rate": [1, 1]}', '{"loss": [3, 2], "rate": [5, 5, 5]}'),
    ],
)
def test_file_without_new_metric_value_fails_the_trial(name, old_content, new_content):
    with pytest.raises(TrialError, match=r"before this trial started.*\{directory\}"):
        read_losses(name, old_content, new_content)


@pytest.mark.parametrize(
    ("new_content", "expected"),
    [
        (CSV + "1,3\n2,2\n", [3, 2]),
        ("epoch,loss\n1,3\n2,1\n", [3, 1]),
        ("epoch,loss\n2,2\n1,9\n", [9]),
        ("epoch,loss,extra\n1,3,\n2,2,\n1,9,7\n", [9]),
    ],
)
def test_only_new_values_are_read(new_content, expected):
    assert read_losses("m.csv", CSV, new_content) == expected


def test_renamed_file_is_not_read():
    write_file("logs/m.csv", CSV)
    files = MetricFiles("logs", has_loss)
    Path("logs/m.csv").rename("logs/backup.csv")
    write_file("logs/m.csv", "epoch,loss\n1,9\n")
    assert [line.text for line in files.read_new_lines(has_exited=True)] == ["epoch=1  loss=9"]


@pytest.mark.slow
def test_stale_trials_fail_and_a_tie_does_not():
    script = """
    import json, pathlib, sys
    path, action = pathlib.Path("m.json"), sys.argv[1]
    if action == "touch":
        path.touch()
    elif action == "rewrite":
        path.write_text(json.dumps(json.loads(path.read_text())))
    else:
        path.write_text('{"loss": 7}')
    """
    config = {
        "command": [sys.executable, str(write_file("s.py", script)), "{action}"],
        "metric": "loss",
        "goal": "minimize",
        "metrics_from": "m.json",
        "space": {"action": ["first", "touch", "rewrite", "tie"]},
        "search": {"method": "grid"},
    }
    trials = sort_trials_by_number(hpsearch.run(config, quiet=True))
    assert [trial["score"] for trial in trials] == [7, None, None, 7]
    assert all("{directory}" in trial["error"] for trial in trials[1:3])
