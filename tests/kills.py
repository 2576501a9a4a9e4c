"""Kill a command at a random time, rerun it, and compare the final run state with that of an uninterrupted run."""

import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

import hpsearch
from tests.helpers import (
    HPSEARCH_COMMAND,
    UNIT_RANGE,
    build_trainer_config,
    count_journal_lines,
    get_deterministic_fields,
    is_process_running,
    run_cli,
    wait_until,
    write_file,
)

RUN_DIRECTORY = "search-run"
INITIAL_DIRECTORY = "initial-run"  # the state of the run before the command under test
OBJECTIVE_SOURCE = """
import sys, time
def objective(x, y):
    open("started.txt", "a").write(".")
    for epoch in range(1, 7):
        time.sleep(0.003)
        yield (x - 0.3) ** 2 + y + 0.1 / epoch
if __name__ == "__main__":
    for loss in objective(*map(float, sys.argv[1:])):
        print("loss:", loss)
"""
RESUMABLE_OBJECTIVE_SOURCE = """
import time
def objective(x, y, trial):
    open("started.txt", "a").write(".")
    saved = trial.directory / "gap"
    gap = float(saved.read_text()) if trial.first_epoch else 1.0
    for epoch in range(trial.first_epoch + 1, 7):
        time.sleep(0.003)
        gap *= 0.3 if epoch > 4 * x else 1
        saved.write_text(repr(gap))
        yield y / 10 + (1 - x / 2) * (0.3 + gap) + x * gap + trial.seed % 7 / 1000
"""
ASK_TELL_CLIENT_SOURCE = """
import os, hpsearch
study = hpsearch.Study("config.yaml", out="search-run")
while True:
    trial = study.ask()
    os.write(1, f"asked {trial.number} {trial.params['x']!r}\\n".encode())
    study.tell(trial, trial.params["x"])
    os.write(1, f"told {trial.number} {trial.params['x']!r}\\n".encode())
"""
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def build_kill_test_config(objective_kind, method):
    """Return the config that searches `objective_kind` with `method`, and write the files that it refers to."""
    search = {"method": method, "trials": 12, "window": 3, "early_stopping": True}
    match objective_kind:
        case "trainer":
            config = build_trainer_config(search=search, epochs=20, name="run")
            config["space"]["learning_rate"]["points"] = 4
            return config
        case "trainer's front":
            config = build_kill_test_config("trainer", method)
            return config | {"metric": ["val_loss", "weights"], "require": "val_accuracy > 0.5"}
        case "front":
            config = build_kill_test_config("resumable", method)
            source = re.sub("yield (.*)", r'yield {"loss": \1, "size": 1 - y}', RESUMABLE_OBJECTIVE_SOURCE)
            write_file("objective.py", source)
            return config | {"metric": ["loss", "size"], "goal": ["minimize"] * 2, "require": "size < 0.9"}
        case "ensemble":
            return {"name": "run", "trainer": build_trainer_config()["trainer"], "search": search | {"trials": 20}}
        case _:
            return build_user_code_config(objective_kind, search)


def build_user_code_config(objective_kind, search):
    function_settings = {"function": "objective.py:objective"}
    objective_settings = {
        "function": function_settings,
        "command": {"command": [sys.executable, "-S", "objective.py", "{x}", "{y}"]},
        "resumable": function_settings | {"resumable": True},
        "repeats": function_settings | {"repeats": 2},
    }[objective_kind]
    if objective_kind in ("resumable", "repeats"):
        write_file("objective.py", RESUMABLE_OBJECTIVE_SOURCE)
        search = search | {"trials": 16}  # Paused trials are resumed once the complete grid has been sampled.
    else:
        write_file("objective.py", OBJECTIVE_SOURCE)
    space = {name: {"min": 0.0, "max": 1.0, "points": 4} for name in "xy"}
    return objective_settings | {
        "name": "run",
        "metric": "loss",
        "goal": "minimize",
        "epochs": 6,
        "space": space,
        "search": search,
    }


def read_run_state():
    summary, model_path = hpsearch.result(RUN_DIRECTORY).summary, Path(RUN_DIRECTORY, "model.npz")
    final_results = [summary[key] for key in ("test", "confirmation", "pareto", "ensemble")]
    return get_deterministic_fields(summary["trials"]), final_results, model_path.exists() and model_path.read_bytes()


def count_started_trials():
    return Path("started.txt").stat().st_size if Path("started.txt").exists() else 0


def prepare_command(command, objective_kind, method):
    """Write the config for `objective_kind` and `method` and `INITIAL_DIRECTORY`, and return the argv of `command`."""
    config_path = write_file("config.yaml", build_kill_test_config(objective_kind, method))
    Path(INITIAL_DIRECTORY).mkdir()
    if command in ("refine", "confirm"):
        run_cli("run", config_path, "--out", INITIAL_DIRECTORY)
        return [command, RUN_DIRECTORY, "-q"]
    arguments = [command, str(config_path), "--out", RUN_DIRECTORY, "-q"]
    return [*arguments, "--auto"] if command == "babysit" else arguments


def reset_run_directory():
    shutil.rmtree(RUN_DIRECTORY, ignore_errors=True)
    shutil.copytree(INITIAL_DIRECTORY, RUN_DIRECTORY)
    Path("started.txt").unlink(missing_ok=True)


def start_with_random_worker_count(arguments, rng, **options):
    worker_count = rng.randint(1, 3)
    worker_option = [] if arguments[0] == "babysit" else ["--workers", str(worker_count)]
    return subprocess.Popen([*HPSEARCH_COMMAND, *arguments, *worker_option], stdout=subprocess.DEVNULL, **options)


def start_and_kill_command(arguments, final_line_count, rng):
    """Start the command with `arguments`, and signal it before its journal has `final_line_count` lines.

    Return the process IDs of its descendants and the time of the signal.
    """
    line_threshold = rng.randrange(count_journal_lines(INITIAL_DIRECTORY), final_line_count - 1)
    process = start_with_random_worker_count(arguments, rng, stderr=subprocess.DEVNULL)
    if rng.random() < 0.15:
        time.sleep(rng.uniform(0.1, 0.5))  # The signal may arrive before the run has been created.
    else:
        wait_until(lambda: count_journal_lines(RUN_DIRECTORY) > line_threshold)
        time.sleep(rng.uniform(0, 0.005))
    descendant_pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    killed_at = time.monotonic()
    process.send_signal(rng.choice(SIGNALS))
    process.wait()
    return descendant_pids, killed_at


def check_recovery_after_kills(command, objective_kind, method, kill_count, rng):
    """Assert that `command` recovers from each of `kill_count` kills, using files in the working directory.

    Return the number of kills, and the longest time in seconds from a kill to the exit of all descendant processes.
    """
    arguments = prepare_command(command, objective_kind, method)
    reset_run_directory()
    run_cli(*arguments)
    expected_state = read_run_state()
    final_line_count, expected_start_count = count_journal_lines(RUN_DIRECTORY), count_started_trials()

    exit_delays = []
    while len(exit_delays) < kill_count:
        reset_run_directory()
        descendant_pids, killed_at = start_and_kill_command(arguments, final_line_count, rng)
        if command == "refine" and count_journal_lines(RUN_DIRECTORY) == final_line_count:
            continue  # The command had finished, so running it again would open another round.
        resumed_process = start_with_random_worker_count(arguments, rng)
        wait_until(lambda pids=descendant_pids: not any(map(is_process_running, pids)))
        exit_delays.append(time.monotonic() - killed_at)
        assert resumed_process.wait() == 0
        assert read_run_state() == expected_state
        # At most three running jobs and one queued job are repeated.
        assert count_started_trials() <= expected_start_count + 4
    return len(exit_delays), max(exit_delays, default=0.0)


def check_ask_tell_recovery_after_kills(min_kill_count, rng):
    """Kill pairs of concurrent ask-and-tell clients, and assert that every call that returned was persisted.

    Return the number of kills, which is at least `min_kill_count`.
    """
    write_file("config.yaml", {"goal": "minimize", "space": {"x": UNIT_RANGE, "y": UNIT_RANGE}})
    output_lines, kill_count = [], 0
    while kill_count < min_kill_count:
        clients = [
            subprocess.Popen(
                [sys.executable, "-c", ASK_TELL_CLIENT_SOURCE],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            for _ in range(2)
        ]
        output_lines += [client.stdout.readline() for client in clients]
        for client in clients:
            time.sleep(rng.uniform(0, 0.05))
            assert client.poll() is None
            client.send_signal(rng.choice(SIGNALS))
            output_lines, kill_count = [*output_lines, *client.communicate()[0].splitlines()], kill_count + 1
    result = hpsearch.result(RUN_DIRECTORY)
    for number in result.summary["waiting"]:
        hpsearch.tell(RUN_DIRECTORY, number, failed=True)
    trials = {trial["trial"]: trial for trial in hpsearch.result(RUN_DIRECTORY).trials}
    assert sorted(trials) == list(range(1, len(trials) + 1))
    for operation, number, x in map(str.split, output_lines):
        assert trials[int(number)]["params"]["x"] == float(x)
        assert operation == "asked" or trials[int(number)]["score"] == float(x)
    assert len(set(map(str.strip, output_lines))) == len(output_lines)
    return kill_count
