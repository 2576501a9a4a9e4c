"""Tests of `DaskExecutor` against real Dask clusters on 127.0.0.1."""

import itertools
import re
import shutil
import socket
import subprocess
from pathlib import Path

import distributed
import psutil
import pytest

import hpsearch
from hpsearch.tabular.data.dataset import load_dataset
from tests.clocks import TIME_LIMIT_CLOCK, count_files, create_polled_time_source, inject_clock, read_file_time
from tests.cluster import start_dask_cluster
from tests.helpers import (
    HPSEARCH_COMMAND,
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    count_journal_lines,
    get_deterministic_fields,
    run_cli,
    wait_until,
    write_file,
)
from tests.kills import RESUMABLE_OBJECTIVE_SOURCE

pytestmark = pytest.mark.slow

IDENTITY_OBJECTIVE_SOURCE = "def objective(x): return x"
SLOW_CRASHING_OBJECTIVE_SOURCE = """
import os, time
def objective(x):
    print("evaluating", x)
    time.sleep(0.15)
    if x > 0.9:
        os._exit(1)
    return x
"""


@pytest.fixture
def cluster():
    with start_dask_cluster() as dask_cluster:
        yield dask_cluster


def start_slow_search(cluster):
    """Start a search of 30 trials on `cluster` in a subprocess, and return the process once it has recorded trials."""
    search = {"method": "random", "trials": 30}
    config = build_function_config(SLOW_CRASHING_OBJECTIVE_SOURCE, {"x": UNIT_RANGE}, search=search)
    command = [*HPSEARCH_COMMAND, "run", write_file("c.yaml", config), "--cluster", cluster.address, "-q"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: count_journal_lines("runs/c") > 3)
    return process


def test_paused_trial_resumes_from_checkpoint_on_cluster(cluster, caplog):
    cluster.add_worker()
    search = {"method": "grid", "early_stopping": True, "window": 1}
    space = {"x": [0.0, 1.0], "y": [0.0, 0.5]}
    config = build_function_config(RESUMABLE_OBJECTIVE_SOURCE, space, epochs=6, resumable=True, search=search)
    remote_result = hpsearch.run(config, cluster=cluster.address, out="remote", quiet=True)
    assert any(trial["resumed_at"] for trial in remote_result.trials)
    local_result = hpsearch.run(config, out="local", quiet=True)
    assert get_deterministic_fields(remote_result.trials) == get_deterministic_fields(local_result.trials)
    assert "starts over" not in caplog.text


def test_trainer_results_and_model_match_local_run(cluster):
    worker, config = cluster.add_worker(), build_trainer_config(search={"trials": 10, "window": 3})
    run_cli("run", write_file("c.yaml", config), "--cluster", cluster.address, "--out", "remote")
    remote_result, local_result = hpsearch.result("remote"), hpsearch.run(config, out="local", quiet=True)
    assert get_deterministic_fields(remote_result.trials) == get_deterministic_fields(local_result.trials)
    for name in ("model.npz", "trials/1/curve.csv"):
        assert Path("remote", name).read_bytes() == Path("local", name).read_bytes()
    wait_until(lambda: all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.Process(worker.pid).children()))


def test_constrained_pareto_front_matches_local_run_and_has_models(cluster):
    cluster.add_worker()
    config = build_trainer_config(
        space={"hidden_units": {"min": 2, "max": 128, "scale": "log"}},
        metric=["val_loss", "weights"],
        require="weights <= 400",
        search={"trials": 10, "window": 3},
    )
    remote_result = hpsearch.run(config, cluster=cluster.address, out="remote")
    local_result = hpsearch.run(config, out="local")
    assert len(remote_result.front) > 1
    assert get_deterministic_fields(remote_result.front) == get_deterministic_fields(local_result.front)
    assert get_deterministic_fields(remote_result.trials) == get_deterministic_fields(local_result.trials)
    for trial in remote_result.front:
        assert hpsearch.load_model(remote_result, trial=trial["trial"]).classes


def test_search_tolerates_worker_replacement_and_isolates_crashes(cluster):
    first_worker = cluster.add_worker()
    process = start_slow_search(cluster)
    first_worker.kill()
    cluster.add_worker(thread_count=4)
    assert process.wait(120) == 0
    trials = hpsearch.result("c").trials
    assert len(trials) == 30
    statuses = {(trial["status"], trial["params"]["x"] > 0.9) for trial in trials}
    assert statuses == {("complete", False), ("failed", True)}
    assert "evaluating" in Path("runs/c/trials/30/log.txt").read_text()


def test_lost_scheduler_exits_with_error_and_run_resumes(cluster):
    cluster.add_worker()
    process = start_slow_search(cluster)
    cluster.scheduler.kill()
    assert "was lost" in process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert sum(trial["status"] != "failed" for trial in hpsearch.run("c.yaml", workers=4, quiet=True).trials) > 20
    assert [path.name for path in Path("runs").iterdir()] == ["c"]


def test_unreachable_scheduler_exits_with_error():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # the port is reserved, but nothing listens on it
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        assert "No Dask scheduler" in run_cli("run", "iris", "--cluster", address, expected_exit_code=2).stderr
    assert not Path("runs").exists()


def test_subdirectories_are_returned_and_oversized_files_are_retained_on_worker(cluster):
    source = """
    def objective(x, trial):
        (trial.directory / "a/b").mkdir(parents=True)
        (trial.directory / "a/b/small.txt").write_text("content")
        (trial.directory / "a/large.bin").write_bytes(bytes(70 << 20))
        return x
    """
    cluster.add_worker()
    config_path = write_file("c.yaml", build_function_config(source, {"x": 1}))
    stderr = run_cli("run", config_path, "--cluster", cluster.address, "-q").stderr
    assert Path("runs/c/trials/1/a/b/small.txt").read_text() == "content"
    [retained_directory] = re.findall(r"a/large.bin stayed in (\S+) on", stderr)
    assert Path(retained_directory, "a/large.bin").stat().st_size == 70 << 20
    assert retained_directory in Path("runs/c/trials/1/log.txt").read_text()


def test_slow_data_loading_does_not_trigger_scheduler_timeout(cluster, monkeypatch):
    poll_counter = itertools.count()

    def load_dataset_slowly(request):
        write_file("clock", "." * 100)
        return load_dataset(request)

    def read_time():
        return next(poll_counter) / 100 + read_file_time()

    inject_clock(monkeypatch, "hpsearch.executors.dask.SuspendAwareClock", read_time)
    monkeypatch.setattr("hpsearch.tabular.prepare.load_dataset", load_dataset_slowly)
    cluster.add_worker()
    assert len(hpsearch.run(build_trainer_config(), cluster=cluster.address, quiet=True).trials) == 6


def test_dask_worker_exception_is_reported_with_its_type(cluster):
    source = "import shutil\ndef objective(x, trial):\n shutil.rmtree(trial.directory.parent.parent)\n return x"
    cluster.add_worker(thread_count=1)
    config_path = write_file("c.yaml", build_function_config(source, {"x": [1, 2]}))
    process = run_cli("run", config_path, "--cluster", cluster.address, expected_exit_code=2)
    assert "A Dask worker failed with FileNotFoundError" in process.stderr


def test_losing_last_worker_logs_warning_and_stops_search(cluster, monkeypatch, caplog):
    worker = cluster.add_worker()
    source = f"import os\ndef objective(x): return x if x < 3 else os.kill({worker.pid}, 9)"
    with distributed.Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(1)
    monkeypatch.setattr("hpsearch.executors.dask.NO_WORKERS_TIMEOUT_SECONDS", 1)
    config = build_function_config(source, {"x": [1, 2, 3]}, search={"method": "grid"}, workers=1)
    with pytest.raises(hpsearch.UserError, match="has no workers"):
        hpsearch.run(config, cluster=cluster.address, quiet=True)
    assert "Waiting for one" in caplog.text
    assert len(hpsearch.result().trials) == 2


def test_adaptive_cluster_scales_up_from_zero_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options) as adaptive_cluster:
        adaptive_cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        config = build_function_config(IDENTITY_OBJECTIVE_SOURCE, {"x": [1, 2]})
        assert hpsearch.run(config, cluster=adaptive_cluster.scheduler_address, quiet=True).best_score == 1


@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl on PATH")
def test_tls_connection_requires_credentials():
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -days 2"
    subprocess.run(command.split(), check=True, capture_output=True)
    cert_path, key_path = str(Path("cert.pem").resolve()), str(Path("key.pem").resolve())
    tls_options = ["--protocol", "tls", "--tls-ca-file", cert_path, "--tls-cert", cert_path, "--tls-key", key_path]
    config = build_function_config(IDENTITY_OBJECTIVE_SOURCE, {"x": [1, 2]})
    with start_dask_cluster(*tls_options) as tls_cluster:
        tls_cluster.add_worker()
        process = run_cli("run", write_file("c.yaml", config), "--cluster", tls_cluster.address, expected_exit_code=2)
        assert "tls: {ca:" in process.stderr
        config["tls"] = {"ca": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
        assert "Winner" in run_cli("run", write_file("c.yaml", config), "--cluster", tls_cluster.address).stdout


def test_time_limit_truncates_remote_trials_and_retains_scores(cluster, monkeypatch):
    read_time = create_polled_time_source(lambda: count_files("scored-*") == 2, step_seconds=0.05)
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, read_time)
    source = "import time\ndef objective(x):\n while True:\n  yield x\n  open(f'scored-{x}', 'w')\n  time.sleep(0.1)"
    cluster.add_worker()
    config = build_function_config(source, {"x": [1, 2]}, epochs=6000, search={"method": "grid", "time": "2s"})
    result = hpsearch.run(config, cluster=cluster.address, quiet=True)
    assert [(trial["score"], trial["cut"]) for trial in result.trials] == [(1, True), (2, True)]


def test_babysit_stages_resume_from_checkpoints_on_cluster(cluster):
    cluster.add_worker()
    for run_name, settings in (("remote", {"cluster": cluster.address}), ("local", {})):
        result = hpsearch.babysit(build_trainer_config(**settings), stages=3, out=run_name, quiet=True)
        assert [len(stage["train_curve"]) for stage in result.summary["schedule"]] == [1, 1, 1]
    assert Path("remote/model.npz").read_bytes() == Path("local/model.npz").read_bytes()


def test_refit_matches_local_run_and_is_refined(cluster):
    cluster.add_worker()
    config = build_trainer_config(search={"trials": 4, "window": 3})
    config["trainer"] |= {"ensemble": True, "refit": True, "models": ["mlp", "lightgbm"]}
    for name, options in (("remote", {"cluster": cluster.address}), ("local", {})):
        hpsearch.run(config, out=name, quiet=True, **options)
    assert Path("remote/model.npz").read_bytes() == Path("local/model.npz").read_bytes()
    remote_result = hpsearch.refine("remote", trials=2, cluster=cluster.address, quiet=True)
    local_result = hpsearch.refine("local", trials=2, quiet=True)
    assert get_deterministic_fields(remote_result.trials) == get_deterministic_fields(local_result.trials)
