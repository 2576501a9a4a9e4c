"""Tests that `search.time` and `timeout` exclude suspensions and the initial import of the objective."""

import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import hpsearch
from hpsearch.core.clock import SuspendAwareClock
from hpsearch.core.errors import NoTrialSucceeded
from hpsearch.core.trial import TrialState
from hpsearch.reporting.progress import LiveProgressReporter, ProgressTarget
from tests.clocks import TIME_LIMIT_CLOCK, TIMEOUT_CLOCK, create_polled_time_source, inject_clock, read_file_time
from tests.cluster import start_dask_cluster
from tests.helpers import (
    HPSEARCH_COMMAND,
    UNIT_RANGE,
    build_function_config,
    sort_trials_by_number,
    wait_until,
    write_file,
)

SEQUENTIAL_GRID_SEARCH = {"method": "grid", "window": 1}
SLOW_IMPORT_SOURCE = """
import os, time
def advance_clock(seconds):
    with open("clock", "a") as file:
        file.write("." * seconds)
    poll_count = os.path.getsize("polls")
    while os.path.getsize("polls") < poll_count + 3:
        time.sleep(0.01)
if os.getpid() != {parent_pid}:
    advance_clock(100)
def objective(x):
    with open("clock", "a") as file:
        file.write(".")
    return x
"""
HANGING_IMPORT_SOURCE = """
import os, time
if os.getpid() != {parent_pid} and os.path.exists("hang"):
    open("importing", "w").close()
    time.sleep(600)
def objective(x):
    return x
"""


@pytest.mark.slow
@pytest.mark.parametrize("include_descendants", [False, True])
def test_elapsed_time_excludes_sigstop_interval(include_descendants):
    """Suspend the search with SIGSTOP. The asserted bound uses the measured duration, so it holds under any load."""
    source = """
    import os, time
    def objective(x):
        open(f"started-{x}", "w").close()
        while not os.path.exists(f"release-{x}"):
            time.sleep(0.01)
        return x
    """
    config = build_function_config(source, {"x": [1, 2, 3]}, search=SEQUENTIAL_GRID_SEARCH | {"time": "1h"})
    # A process group that is orphaned while a member is stopped gets SIGHUP, so the search runs in a new session.
    command = [*HPSEARCH_COMMAND, "run", write_file("c.yaml", config), "-q"]
    search_process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    wait_until(Path("started-1").exists)
    start_time = time.monotonic()
    write_file("release-1", "")
    wait_until(Path("started-2").exists)
    wait_until(lambda: len(hpsearch.result().trials) == 1)
    processes = [
        psutil.Process(search_process.pid),
        *psutil.Process(search_process.pid).children(recursive=include_descendants),
    ]
    for process in processes:
        process.suspend()
    wait_until(lambda: processes[0].status() == psutil.STATUS_STOPPED)
    time.sleep(suspended_seconds := 2)
    for process in processes:
        process.resume()
    write_file("release-2", "")
    wait_until(lambda: len(hpsearch.result().trials) == 2)
    running_seconds = time.monotonic() - start_time - suspended_seconds
    write_file("release-3", "")
    assert search_process.wait() == 0
    trials = hpsearch.result().record.history.trials
    assert [trial.state for trial in trials.values()] == [TrialState.COMPLETE] * 3
    assert trials[2].finished_at - trials[1].finished_at <= running_seconds


@pytest.mark.slow
def test_suspension_triggers_neither_time_limit_nor_timeout(monkeypatch):
    source = """
    import os, time
    def objective(x):
        with open("clock", "a") as file:
            file.write("." * 100)
        time.sleep(0.12)
        return x
    """
    for target in (TIME_LIMIT_CLOCK, TIMEOUT_CLOCK):
        monkeypatch.setattr(target, lambda: SuspendAwareClock(read_file_time, lambda: 0))
    result = hpsearch.run(
        build_function_config(source, {"x": [1, 2, 3]}, search=SEQUENTIAL_GRID_SEARCH, timeout=3), time=4, quiet=True
    )
    assert [trial["status"] for trial in result.trials] == ["complete"] * 3
    assert result.summary["seconds"] == 0


@pytest.fixture
def slow_import_config(monkeypatch):
    """Return a config whose objective takes 100 simulated seconds to import in each worker, and 1 second per trial."""

    def read_time():
        with open("polls", "a") as file:
            file.write(".")
        return read_file_time()

    write_file("polls", "")
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, read_time)
    source = SLOW_IMPORT_SOURCE.format(parent_pid=os.getpid())
    return build_function_config(source, {"x": UNIT_RANGE}, search={"method": "random", "window": 1})


@pytest.mark.slow
def test_time_limit_excludes_import_in_run_resume_and_refine(slow_import_config):
    for trial_count in (3, 5):
        result = hpsearch.run(slow_import_config, time=10, trials=trial_count, quiet=True)
        assert (len(result.trials), result.summary["seconds"]) == (trial_count, trial_count)
    result = hpsearch.refine(result, time=10, trials=4, quiet=True)
    assert [trial["round"] for trial in sort_trials_by_number(result)] == [1] * 5 + [2] * 4
    assert result.summary["seconds"] == 9


@pytest.mark.slow
def test_time_limit_excludes_import_on_cluster(slow_import_config):
    with start_dask_cluster() as cluster:
        cluster.add_worker(thread_count=1)
        result = hpsearch.run(slow_import_config, time=10, trials=3, cluster=cluster.address, quiet=True)
    assert [trial["status"] for trial in result.trials] == ["complete"] * 3
    assert result.summary["seconds"] <= 3


def test_progress_bar_uses_executor_clock():
    reporter = LiveProgressReporter.__new__(LiveProgressReporter)
    reporter.progress_target = ProgressTarget("run", 0, None, 50)
    reporter.finished_trial_count = 0
    reporter.executor = SimpleNamespace(read_elapsed_seconds=lambda: 20)
    assert reporter._render_progress_bar().plain.endswith("0, 20.0 s, about 30.0 s left")


@pytest.mark.slow
@pytest.mark.parametrize("is_resumed", [False, True])
def test_hanging_import_under_time_limit_raises_error(monkeypatch, is_resumed):
    config = build_function_config(HANGING_IMPORT_SOURCE.format(parent_pid=os.getpid()), {"x": UNIT_RANGE})
    if is_resumed:
        hpsearch.run(config, trials=1, quiet=True)
    write_file("hang", "")
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, create_polled_time_source(Path("importing").exists, step_seconds=100))
    with pytest.raises(NoTrialSucceeded, match="No worker was ready after 360 s"):
        hpsearch.run(config, time=60, quiet=True)


@pytest.mark.slow
def test_hanging_import_under_timeout_raises_import_timeout_error(monkeypatch):
    config = build_function_config(HANGING_IMPORT_SOURCE.format(parent_pid=os.getpid()), {"x": 1}, timeout=5)
    write_file("hang", "")
    inject_clock(monkeypatch, TIMEOUT_CLOCK, create_polled_time_source(Path("importing").exists, step_seconds=100))
    with pytest.raises(NoTrialSucceeded, match="Importing the objective did not finish"):
        hpsearch.run(config, quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize(("statement", "expected_message"), [("1 / 0", "ZeroDivisionError"), ("os._exit(7)", "code 7")])
def test_failing_import_under_time_limit_raises_error(statement, expected_message):
    source = f"import os\nif os.getpid() != {os.getpid()}: {statement}\ndef objective(x): return x"
    with pytest.raises(NoTrialSucceeded, match=expected_message):
        hpsearch.run(build_function_config(source, {"x": UNIT_RANGE}), time="1h", quiet=True)
