"""Test how a Python function is loaded, seeded, called and scored."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Lasso, Ridge

import hpsearch
from hpsearch import UserError
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    collapse_whitespace,
    get_deterministic_fields,
    run_cli,
    sort_trials_by_number,
    write_file,
)

pytestmark = pytest.mark.slow

GRID_SEARCH = {"method": "grid"}
ANNOTATED_MODULE = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
import hpsearch
if TYPE_CHECKING:
    from elsewhere import Number, Trial

@dataclass
class Point:
    x: Number

def objective(x: Number = 1, trial: Trial = None) -> Number:
    return Point(x).x + (trial is None)

if __name__ == "__main__":
    import annotated
    for function in (annotated.objective, "annotated.py:objective"):
        print(hpsearch.run({"function": function, "goal": "maximize", "space": {"x": [1, 2]}}).best_score)
"""


def test_edited_imported_module_starts_new_run():
    config = build_function_config("from tools.scale import FACTOR\ndef objective(x): return x * FACTOR", {"x": [1]})
    results = []
    for factor in (2, 3):
        write_file("tools/scale.py", f"FACTOR = {factor}")
        results.append(hpsearch.run(config, quiet=True))
    assert [(result.folder.name, result.best_score) for result in results] == [("search", 2), ("search-2", 3)]


def test_generator_is_imported_once_seeded_and_scored_by_best_epoch():
    source = """
    import random, numpy
    open("imports.txt", "a").write("x")
    def objective(x, trial):
        (trial.directory / "seen.txt").write_text(f"{trial.number} {trial.seed}")
        for loss in (3, 1, 2, 0):
            yield {"loss": loss + x, "noise": random.random() + numpy.random.rand(), "note": "text"}
    """
    config = build_function_config(source, {"x": [0, 1, 2]}, metric="loss", epochs=3, search=GRID_SEARCH)
    first_result = hpsearch.run(config, quiet=True)
    assert Path("imports.txt").read_text() == "x"
    assert [trial["score"] for trial in first_result.trials] == [1, 2, 3]
    assert (first_result.folder / "trials/2/seen.txt").read_text() == f"2 {first_result.trials[1]['seed']}"
    last_result = hpsearch.run(config | {"score": "last"}, quiet=True)
    assert last_result.best_score == 2
    parallel_result = hpsearch.run(config, workers=3, out="parallel", quiet=True)
    assert [trial["metrics"] for trial in parallel_result.trials] == [trial["metrics"] for trial in first_result.trials]
    assert len({trial["metrics"]["noise"] for trial in first_result.trials}) == 3


def test_callable_resumes_and_refines_until_its_closure_changes():
    def run_search(center):
        config = {"function": lambda x: (x - center) ** 2, "goal": "minimize", "space": {"x": UNIT_RANGE}}
        return hpsearch.run(config, trials=12, quiet=True)

    first_result = run_search(0.3)
    assert first_result.best_params["x"] == pytest.approx(0.3, abs=0.03)
    assert get_deterministic_fields(run_search(0.3).trials) == get_deterministic_fields(first_result.trials)
    assert len(hpsearch.refine(first_result, trials=3, quiet=True).trials) == 15
    assert run_search(0.6).folder != first_result.folder


def test_each_gpu_is_assigned_to_trials_per_gpu_trials():
    source = """
    import os, pathlib, time
    def objective(x):
        pathlib.Path(f"started-{x}").touch()
        while len(list(pathlib.Path().glob("started-*"))) < 4:
            time.sleep(0.01)
        return int(os.environ["CUDA_VISIBLE_DEVICES"])
    """
    config = build_function_config(
        source, {"x": [1, 2, 3, 4]}, gpus=[3, 5], trials_per_gpu=2, search=GRID_SEARCH, timeout=30
    )
    assert [trial["score"] for trial in hpsearch.run(config, quiet=True).trials] == [3, 3, 5, 5]


def test_function_can_create_process_pools():
    source = """
    import multiprocessing, joblib
    def objective(x):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return sum(joblib.Parallel(2)(joblib.delayed(abs)(n) for n in pool.map(abs, [x, -x])))
    """
    trials = hpsearch.run(build_function_config(source, {"x": [1, 2, 3]}, search=GRID_SEARCH), quiet=True).trials
    assert [trial["error"] or trial["score"] for trial in trials] == [2, 4, 6]


@pytest.mark.parametrize("call", ["helper.scaled(x)", "scaled(x)"])
def test_callable_resumes_until_imported_module_is_edited(call):
    program = f"""
    import hpsearch, helper
    from helper import scaled
    config = {{"function": lambda x: {call}, "goal": "minimize", "space": {{"x": 1}}}}
    print(hpsearch.run(config, quiet=True).folder.name)
    """
    run_names = []
    for factor in (2, 2, 30):
        write_file("helper.py", f"def scaled(x): return x * {factor}")
        run_names.append(
            subprocess.check_output([sys.executable, write_file("program.py", program)], text=True).strip()
        )
    assert run_names == ["lambda", "lambda", "lambda-2"]


def test_annotations_may_use_type_checking_imports():
    write_file("annotated.py", ANNOTATED_MODULE)
    process = subprocess.run([sys.executable, "annotated.py"], capture_output=True, text=True)
    assert process.stdout.split() == ["2.0", "2.0"], process.stderr


def test_ranges_arrays_and_objects_are_valid_categorical_values():
    def compute_error(model, n, scale, **other_params):
        assert not hasattr(model, "coef_") and type(n) is int and type(scale) is float
        return abs(model.fit([[0], [n]], [0, scale]).coef_[0] - scale / n)

    def run_search(alpha):
        models = [Lasso(alpha=50), Ridge(alpha=alpha)]
        space = {"model": models, "n": range(1, 3), "scale": np.array([1.0, 2.0]), "large": range(0, 10**6, 10)}
        return models, hpsearch.run(
            {"function": compute_error, "goal": "minimize", "space": space}, trials=8, quiet=True
        )

    models, result = run_search(1e-9)
    assert result.best_params["model"] is models[1]
    assert "Ridge(alpha=1e-09)" in collapse_whitespace(hpsearch.report(result))
    assert run_search(1e-9)[1].folder == result.folder != run_search(1e-8)[1].folder
    assert len(hpsearch.refine(result, trials=2, quiet=True).trials) == 10
    with pytest.raises(UserError, match="is not stored"):
        hpsearch.refine(result.folder, function=compute_error)


def test_keep_retains_files_of_best_trials_only():
    source = "def objective(x, trial):\n (trial.directory / 'deep').mkdir()\n print(x)\n return x"
    result = hpsearch.run(build_function_config(source, {"x": [3, 1, 5, 2, 4]}, search=GRID_SEARCH, keep=2), quiet=True)
    hpsearch.confirm(result, seeds=2, quiet=True)
    assert sorted(path.parent.name for path in result.folder.rglob("deep")) == ["2", "4"]
    assert len(list(result.folder.glob("trials/*/log.txt"))) == 5


@pytest.mark.parametrize(
    ("signature", "entry", "expected_default"),
    [("y=2", [1, 2, 3], 2), ("**other_params", {"values": [1, 2, 3], "start": 3}, 3), ("**other_params", [1, 2], None)],
)
def test_from_option_reuses_trials_after_parameter_is_added(signature, entry, expected_default):
    source = f"def objective(x, {signature}): return x"
    run_cli("run", write_file("c.yaml", build_function_config(source, {"x": [1, 2]}, search=GRID_SEARCH)))
    write_file("c.yaml", build_function_config(source, {"x": [1, 2], "y": entry}, search=GRID_SEARCH))
    assert "add --from runs/c" in collapse_whitespace(run_cli("run", "c.yaml", "--dry-run").stdout)
    stderr = collapse_whitespace(
        run_cli("run", "c.yaml", "--from", "c", expected_exit_code=0 if expected_default else 2).stderr
    )
    assert (f"taken to have had y={expected_default}" if expected_default else "'start:'") in stderr
    if expected_default:
        trials = sort_trials_by_number(hpsearch.result("c-2"))
        assert [trial["params"]["y"] for trial in trials if trial["round"] == 0] == [expected_default] * 2
        assert len(trials) == 6
