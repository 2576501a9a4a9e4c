"""Test the selection of the run directory: whether a config resumes an existing run or creates a new run."""

import json
from pathlib import Path

import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import build_function_config, build_trainer_config, run_cli, write_blobs_csv, write_file

pytestmark = pytest.mark.slow

QUADRATIC_SOURCE = "def objective(x): return (x - 0.3) ** 2"


def test_changed_config_or_data_starts_new_run_and_logs_reason(capsys):
    config = build_trainer_config(search={"trials": 1})
    first_directory = hpsearch.run(config, quiet=True).folder
    assert hpsearch.run(config, set={"epochs": 2}).folder == Path("runs/blobs-2")
    assert "epochs changed" in capsys.readouterr().err
    assert hpsearch.run(config, quiet=True).folder == first_directory
    write_blobs_csv(seed=9)
    assert hpsearch.run(config, quiet=True).folder == Path("runs/blobs-3")
    with pytest.raises(UserError, match="the data changed"):
        hpsearch.refine(first_directory)


def test_directory_with_other_files_is_not_overwritten():
    write_file("existing/config.yaml", "user content")
    assert hpsearch.run(build_function_config(QUADRATIC_SOURCE, {"x": [1]}), out="existing", quiet=True).folder == Path(
        "existing-2"
    )
    assert Path("existing/config.yaml").read_text() == "user content"


def test_saved_config_resumes_run_created_with_out():
    hpsearch.run(build_function_config("def objective(x): return x", {"x": [1, 2, 3]}), out="a/b", trials=2, quiet=True)
    assert len(hpsearch.run("a/b/config.yaml", trials=3, quiet=True).trials) == len(hpsearch.result("a/b").trials) == 3
    assert not Path("runs").exists()


def test_sweep_file_resumes_run_with_score_inferred_by_version_0_3_0():
    write_file("train.py", "import wandb\nwandb.init().define_metric('loss', summary='min')\nwandb.log({'loss': 1})")
    sweep = {"method": "grid", "metric": {"name": "loss"}, "parameters": {"x": {"value": 1}}}
    write_file("sweep.yaml", sweep | {"command": ["python", "-S", "train.py"]})
    run_cli("run", "sweep.yaml", "--set", "score=best")
    manifest = json.loads(Path("runs/sweep/run.json").read_text())
    manifest["versions"]["hpsearch"] = "0.3.0"
    write_file("runs/sweep/run.json", manifest)
    run_cli("run", "sweep.yaml")
    assert list(Path("runs").iterdir()) == [Path("runs/sweep")]
