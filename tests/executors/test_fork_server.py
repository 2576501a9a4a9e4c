"""Tests that results do not depend on how the fork server loads the trainer or starts the workers."""

from pathlib import Path

import pytest

import hpsearch
from tests.helpers import build_function_config, build_trainer_config, get_deterministic_fields, run_cli, write_file

pytestmark = pytest.mark.slow


def test_empty_valid_and_corrupt_numba_caches_give_identical_results(monkeypatch, capsys):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(Path("cache").resolve()))
    config_path = write_file("c.yaml", build_trainer_config(space={"hidden_units": [33, 64], "batch_norm": ["all"]}))
    monkeypatch.setattr("hpsearch.api.search.COMPILE_NOTICE_DELAY_SECONDS", 0)
    hpsearch.run(config_path, out="cold")
    assert "compiles the trainer" in capsys.readouterr().err
    run_cli("run", config_path, "--out", "warm")
    [cache_index_path] = Path("cache").rglob("*.nbi")
    cache_index_path.write_bytes(b"")
    run_cli("run", config_path, "--out", "rebuilt")
    expected_trials = get_deterministic_fields(hpsearch.result("warm").trials)
    for run_name in ("cold", "rebuilt"):
        assert get_deterministic_fields(hpsearch.result(run_name).trials) == expected_trials
        assert Path(run_name, "model.npz").read_bytes() == Path("warm/model.npz").read_bytes()
    assert cache_index_path.stat().st_size


def test_fresh_workers_match_results_of_forked_workers(monkeypatch):
    forked_result = hpsearch.run(build_trainer_config(), out="forked", quiet=True)
    monkeypatch.setenv("HPSEARCH_FRESH_WORKERS", "1")
    fresh_result = hpsearch.run(build_trainer_config(), out="fresh", quiet=True)
    assert get_deterministic_fields(fresh_result.trials) == get_deterministic_fields(forked_result.trials)
    source = "import psutil\ndef objective(x): return 'hpsearch.executors.worker' in psutil.Process().cmdline()"
    assert hpsearch.run(build_function_config(source, {"x": 1}), quiet=True).best_score == 1
