"""Builders and assertions that several test packages share."""

import json
import os
import random
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil

from hpsearch.api.configs import resolve_config
from hpsearch.core.task import Runner, Task
from hpsearch.engine.study import Study
from hpsearch.executors.trial_runner import run_trial
from hpsearch.storage.events import RoundEnded, RoundOpened, TrialFinished
from hpsearch.storage.manifest import Manifest
from hpsearch.storage.run_directory import open_or_create_run

REPOSITORY_ROOT = Path(__file__).parent.parent
HPSEARCH_COMMAND = [sys.executable, "-m", "hpsearch"]
UNIT_RANGE = {"min": 0.0, "max": 1.0}


def write_file(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n") if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return path


def build_subprocess_environment():
    """Return a copy of `os.environ` whose PATH resolves `python` and `hpsearch` to the installation under test."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run_cli(*arguments, expected_exit_code=0, **options):
    process = subprocess.run(
        [*HPSEARCH_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=build_subprocess_environment(),
        **options,
    )
    assert process.returncode == expected_exit_code, process.stderr
    assert expected_exit_code != 2 or "Traceback" not in process.stderr
    return process


def build_function_config(source, space, **extra):
    write_file("objective.py", source)
    return {"function": "objective.py:objective", "goal": "minimize", "space": space} | extra


def write_blobs_csv(name="blobs.csv", row_count=300, seed=0):
    """Write the CSV file `name` with `row_count` rows of three overlapping classes, and return its path.

    The target column is `kind`, and `seed` seeds the features.
    """
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 3
    features = rng.standard_normal((row_count, 4)) + 2.5 * np.eye(3, 4)[labels]
    lines = [
        ",".join([*(f"{x:.4f}" for x in row), ("ant", "bee", "cat")[y]])
        for row, y in zip(features, labels, strict=True)
    ]
    return write_file(name, "\n".join(["a,b,c,d,kind", *lines, ""]))


def write_columns(columns, name="table.csv"):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    return str(write_file(name, "\n".join(",".join(map(str, row)) for row in [columns, *rows]) + "\n"))


def build_trainer_config(**extra):
    space = {"learning_rate": {"min": 1e-3, "max": 0.1, "scale": "log"}, "hidden_units": [4, 8, 16]}
    trainer = {"data": str(write_blobs_csv()), "target": "kind", "validation": 0.2}
    return {"name": "blobs", "trainer": trainer, "epochs": 6, "space": space, "search": {"trials": 6}} | extra


def get_deterministic_fields(trials):
    """Return a tuple of the timing-independent fields for each trial row in `trials`."""
    return [tuple(trial[key] for key in ("trial", "round", "params", "status", "score", "epochs")) for trial in trials]


def build_search_space(entries, **extra):
    return resolve_config({"function": "f.py:f", "goal": "minimize", "space": entries} | extra).space


class InProcessRunner(Runner):
    def __init__(self, function):
        self.function = function

    def generate_reports(self, job):
        for report in np.atleast_1d(self.function(**job.params)).tolist():
            yield (report["score"], report) if isinstance(report, dict) else (report, {})


def simulate_search(function, space, trials, workers=1, order_seed=0, window=1, method="coarse_to_fine", **extra):
    """Minimize `function` over `space` with a budget of `trials`, without processes or files, and return the history.

    Up to `workers` jobs are pending at a time, and `order_seed` seeds the random order in which they finish.
    """
    search = {"method": method, "window": window} | extra.pop("search", {})
    config = resolve_config({"function": "f.py:f", "goal": "minimize", "space": space, "search": search} | extra)
    study, pending_jobs, rng = Study(config), [], random.Random(order_seed)
    study.open_round(1, config.space, trials)
    while True:
        while len(pending_jobs) < workers and (job := study.ask()):
            pending_jobs.append(job)
        if not pending_jobs:
            return study.history
        job = pending_jobs.pop(rng.randrange(len(pending_jobs)))
        study.tell(run_trial(InProcessRunner(function), Task(**config.get_task_fields()), job).trial)


def save_simulated_run(history, name="made"):
    """Write the `history` of a simulated search to runs/made with the run name `name`, and return that directory."""
    manifest = Manifest(name=name, metric="loss", goal="minimize", objective={"score": "best"}, search={}, data=None)
    with open_or_create_run(Path("runs/made"), manifest, "") as run:
        run.history.record_event(RoundOpened(1, history.rounds[1].space, len(history.trials), None, 0))
        for trial in history.trials.values():
            trial.finished_at = trial.number / 10
            run.history.record_event(TrialFinished(trial))
        run.history.record_event(RoundEnded(1, "trials", len(history.trials) / 10))
    return run.directory


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(0.01)


def is_process_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def count_journal_lines(run_directory):
    path = Path(run_directory, "journal.jsonl")
    return path.read_bytes().count(b"\n") if path.exists() else 0


def sort_trials_by_number(result):
    return sorted(result.trials, key=lambda trial: trial["trial"])


def start_cli(*arguments):
    """Start the CLI with `arguments` in a subprocess with piped stdout and stderr, and return its `Popen` object."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*HPSEARCH_COMMAND, *map(str, arguments)], env=build_subprocess_environment(), **pipes)


def collapse_whitespace(text):
    return " ".join(text.split())


def read_directory_tree(directory):
    """Return the content of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
