"""Test that a command which is killed, interrupted or unable to write leaves no process and a resumable run."""

import random
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import hpsearch
from tests.helpers import (
    HPSEARCH_COMMAND,
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    get_deterministic_fields,
    is_process_running,
    run_cli,
    wait_until,
    write_file,
)
from tests.kills import check_ask_tell_recovery_after_kills, check_recovery_after_kills

pytestmark = pytest.mark.slow

HANGING_OBJECTIVE_SOURCE = """
import subprocess
def objective(x):
    if x == 3:
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("hanging", "w").close()
        sum(range(10**15))
    return x
"""


@pytest.mark.parametrize(
    ("command", "objective_kind", "method"),
    [
        ("run", "trainer", "coarse_to_fine"),
        ("run", "ensemble", "coarse_to_fine"),
        ("run", "function", "random"),
        ("run", "command", "grid"),
        ("run", "resumable", "grid"),
        ("run", "front", "coarse_to_fine"),
        ("refine", "function", "coarse_to_fine"),
        ("confirm", "trainer", "random"),
        ("babysit", "trainer", "random"),
    ],
)
def test_resumed_command_matches_uninterrupted_run(command, objective_kind, method):
    assert check_recovery_after_kills(command, objective_kind, method, 2, random.Random(0))[0] == 2


def test_killed_ask_tell_clients_lose_no_acknowledged_call():
    assert check_ask_tell_recovery_after_kills(4, random.Random(0)) == 4


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_running_search_holds_lock_and_signal_terminates_its_descendants(signal_number):
    config = write_file(
        "c.yaml", build_function_config(HANGING_OBJECTIVE_SOURCE, {"x": [1, 2, 3]}, search={"method": "grid"})
    )
    process = subprocess.Popen(
        [*HPSEARCH_COMMAND, "run", config], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    try:
        wait_until(lambda: Path("hanging").exists() and len(hpsearch.result().trials) == 2)
        assert "Another hpsearch" in run_cli("run", config, expected_exit_code=2).stderr
        descendant_pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    finally:
        process.send_signal(signal_number)
    stdout, stderr = process.communicate()
    assert len(descendant_pids) == 4  # the fork server, the reaper, the worker and the worker's child
    wait_until(lambda: not any(map(is_process_running, descendant_pids)))
    assert [trial["status"] for trial in hpsearch.result().trials] == ["complete"] * 2
    if signal_number != signal.SIGKILL:
        assert (process.returncode, "Winner" in stdout, "To resume: hpsearch run c.yaml" in stderr) == (130, True, True)


def test_kill_during_first_compilation_terminates_fork_server(monkeypatch):
    cache_directory = Path("empty-cache").resolve()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_directory))
    process = subprocess.Popen([*HPSEARCH_COMMAND, "run", write_file("c.yaml", build_trainer_config()), "-q"])
    wait_until(cache_directory.exists)
    [fork_server] = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    wait_until(lambda: not is_process_running(fork_server.pid))
    assert list(cache_directory.rglob("*.nbc")) == []


def test_search_continues_after_fork_server_is_killed():
    source = """
    import os, psutil
    def objective(x):
        if x == 1:
            fork_server = psutil.Process().parent().parent()
            assert "hpsearch.executors.fork_server" in fork_server.cmdline()
            fork_server.kill()
        return os._exit(1) if x == 2 else x
    """
    result = hpsearch.run(build_function_config(source, {"x": [1, 2, 3]}, search={"method": "grid"}), quiet=True)
    assert [trial["score"] for trial in result.trials] == [1, 3, None]


def test_write_error_is_reported_and_run_resumes():
    config = write_file(
        "c.yaml", build_function_config("def objective(x): return x", {"x": UNIT_RANGE}, search={"trials": 40})
    )
    process = run_cli(
        "run", config, expected_exit_code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
    )
    assert "give the same command again" in process.stderr
    assert 0 < len(hpsearch.result().trials) < 40
    assert get_deterministic_fields(hpsearch.run(config, quiet=True).trials) == get_deterministic_fields(
        hpsearch.run(config, out="uninterrupted", quiet=True).trials
    )
