"""Test the CLI commands by running them as subprocesses."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from tests.helpers import REPOSITORY_ROOT, build_function_config, build_trainer_config, run_cli, write_file


@pytest.mark.slow
def test_run_refine_confirm_report_and_predict_share_one_run():
    config = write_file("blobs.yaml", build_trainer_config())
    assert "Winner" in run_cli("run", config).stdout
    run_directory = Path("runs/blobs")
    manifest = json.loads((run_directory / "run.json").read_text())
    assert (manifest["format"], manifest["versions"]["numpy"]) == (3, np.__version__)
    assert len(list(csv.DictReader((run_directory / "trials/1/curve.csv").open()))) == 6

    assert "round 2" in run_cli("refine", "--trials", 4).stderr
    assert "fresh seeds" in run_cli("confirm", "blobs", "--seeds", 2).stdout
    report = json.loads(run_cli("report", "--format", "json").stdout)
    assert sorted(trial["round"] for trial in report["trials"]) == [1] * 6 + [2] * 4
    assert report["trials"][0]["trial"] == report["confirmation"]["finalists"][0]["trial"]
    assert report["test"]["accuracy"] > 0.8
    assert [int(row["trial"]) for row in csv.DictReader((run_directory / "ranking.csv").open())] == [
        trial["trial"] for trial in report["trials"]
    ]
    assert hpsearch.run(run_directory / "best.yaml", quiet=True).best_score == report["trials"][0]["score"]
    assert (
        hpsearch.plan(run_directory / "round-2.yaml").config.space
        == hpsearch.result(run_directory).record.history.rounds[2].space
    )

    shutil.move(run_directory, "elsewhere")
    Path("blobs.csv").rename("rows.csv")
    assert len(run_cli("predict", "elsewhere", "rows.csv").stdout.splitlines()) == 301
    assert all(len(line) <= 80 for line in run_cli("report", "elsewhere").stdout.splitlines())


def test_version_matches_pyproject():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    assert run_cli("--version").stdout == f"hpsearch {project['version']}\n"


@pytest.mark.slow
def test_newer_run_format_is_rejected():
    write_file("future/run.json", {"format": 1000})
    assert "Upgrade" in run_cli("report", "future", expected_exit_code=2).stderr


@pytest.mark.slow
def test_list_show_and_compare_print_runs():
    for name in ("one", "two"):
        hpsearch.run(
            build_function_config("def objective(x):\n print('hello', x)\n return x", {"x": [1, 2]}, name=name),
            quiet=True,
        )
    assert [line.split()[:2] for line in run_cli("list").stdout.splitlines()[1:]] == [["two", "2"], ["one", "2"]]
    assert "hello 1" in run_cli("show", "one").stdout
    assert "runs/one  runs/two" in run_cli("compare", "one", "two").stdout
    assert "Did you mean 'one'" in run_cli("report", "onee", expected_exit_code=2).stderr
