"""Test that transient failures consume no trial budget, and that reproducible failures are passed to the sampler."""

from pathlib import Path

import pytest

import hpsearch
from tests.clocks import TIMEOUT_CLOCK, inject_clock, read_file_time
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    get_deterministic_fields,
    run_cli,
    sort_trials_by_number,
    write_file,
)

GRID = {"method": "grid"}
DATA_READING_SOURCE = """
import os
def objective(x, trial):
    if trial.number == int(os.environ.get("MOVE_AT", 0)) and os.path.exists("data.json"):
        os.rename("data.json", "moved")
    return (x - float(open("data.json").read())) ** 2
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "worker_count", "trial_count"), [("coarse_to_fine", 1, 30), ("random", 3, 30), ("coarse_to_fine", 1, 7)]
)
def test_outage_stops_search_and_same_command_retries_failed_trials(monkeypatch, method, worker_count, trial_count):
    write_file("data.json", "0.3")
    search = {"method": method, "trials": trial_count}
    config = write_file(
        "c.yaml", build_function_config(DATA_READING_SOURCE, {"x": UNIT_RANGE}, search=search, workers=worker_count)
    )
    expected = hpsearch.run(config, out="expected", quiet=True)
    monkeypatch.setenv("MOVE_AT", "5")
    assert "No such file or directory: 'data.json'" in run_cli("run", config, "-q", expected_exit_code=1).stderr
    assert len(hpsearch.result().trials) < 15
    assert Path("runs/c/best.yaml").exists()
    monkeypatch.delenv("MOVE_AT")
    Path("moved").rename("data.json")
    result = hpsearch.run(config, quiet=True)
    assert (result.folder, get_deterministic_fields(result.trials)) == (
        Path("runs/c"),
        get_deterministic_fields(expected.trials),
    )


@pytest.mark.slow
def test_refine_and_confirm_recover_from_outage():
    source = "def objective(x): return (x - float(open('data').read())) ** 2"
    write_file("data", "0.3")
    hpsearch.run(build_function_config(source, {"x": UNIT_RANGE}), trials=8, quiet=True)
    for command in ("refine", "confirm"):
        Path("data").unlink()
        assert "'data'" in run_cli(command, expected_exit_code=1).stderr
        write_file("data", "0.3")
        run_cli(command)
    summary = hpsearch.result().summary
    assert sorted((trial["round"], trial["error"]) for trial in summary["trials"]) == [(1, None)] * 8 + [(2, None)] * 8
    assert None not in summary["confirmation"]["finalists"][0]["scores"]


@pytest.mark.slow
def test_transient_failures_use_no_budget():
    source = """
    def objective(x, calls=[]):
        calls.append(x)
        assert not 3 <= len(calls) <= 7
        return x
    """
    result = hpsearch.run(build_function_config(source, {"x": list(range(12))}, search=GRID), quiet=True)
    assert [trial["score"] for trial in result.trials] == list(range(12))


@pytest.mark.slow
@pytest.mark.parametrize("failing_values", [range(12), range(4, 25), range(21, 30)])
def test_reproducibly_failing_region_does_not_stop_search(failing_values):
    source = f"def objective(x):\n open('calls', 'a').write('.')\n assert x not in {failing_values}\n return x"
    config = build_function_config(source, {"x": list(range(30))}, search=GRID)
    for _ in range(2):
        result = hpsearch.run(config, quiet=True)
        assert [trial["status"] == "failed" for trial in sort_trials_by_number(result)] == [
            x in failing_values for x in range(30)
        ]
        assert len(Path("calls").read_text()) <= 36


@pytest.mark.slow
def test_sampler_avoids_region_that_raises():
    source = "def objective(x, y):\n assert x < 0.5\n return (x - 0.3) ** 2 + (y - 0.8) ** 2"
    trials = sort_trials_by_number(
        hpsearch.run(build_function_config(source, {"x": UNIT_RANGE, "y": UNIT_RANGE}), trials=40, quiet=True)
    )
    assert 0 < sum(trial["score"] is None for trial in trials) <= 10


def test_probe_leaves_files_of_finished_trials_unchanged():
    source = """
    def objective(x, trial):
        assert x < 3
        for epoch in range(1, 6):
            for name in (f"number-{trial.number}", f"x-{x}"):
                open(name, "w").write(f"{x} {epoch}")
            yield x
    """
    hpsearch.run(build_function_config(source, {"x": [1, 3, 4]}, search=GRID, epochs=5), quiet=True)
    assert Path("number-1").read_text() == Path("x-1").read_text() == "1 5"


@pytest.mark.slow
def test_non_idempotent_trial_is_not_diagnosed_as_outage():
    source = "import os\ndef objective(x):\n assert x < 3\n os.mkdir(f'out-{x}')\n return x"
    assert len(hpsearch.run(build_function_config(source, {"x": [1, 2, 3, 4]}, search=GRID), quiet=True).trials) == 4


@pytest.mark.slow
def test_transient_timeouts_use_no_budget(monkeypatch):
    inject_clock(monkeypatch, TIMEOUT_CLOCK, read_file_time)
    source = """
    import os, time
    def objective(x):
        open("calls", "a").write(".")
        if 3 <= os.path.getsize("calls") <= 7:
            open("clock", "a").write(".")
            time.sleep(600)
        return x
    """
    result = hpsearch.run(build_function_config(source, {"x": list(range(9))}, search=GRID, timeout="0.5s"), quiet=True)
    assert [trial["score"] for trial in result.trials] == list(range(9))
