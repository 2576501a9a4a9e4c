"""Test the selection of a model family, and final models that combine several families."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.errors import UserError
from hpsearch.storage.run import Run
from hpsearch.tabular.families.registry import MODEL_FAMILIES, select_family
from tests.helpers import REPOSITORY_ROOT, build_trainer_config, write_columns
from tests.tabular.synthetic_tables import predict_raw_scores


@pytest.mark.parametrize(
    ("parameter_names", "expected_family"),
    [([], "mlp"), (["learning_rate"], "mlp"), (["unknown"], "mlp"), (["penalty", "unknown"], "linear")],
)
def test_parameter_names_select_the_family(linear_family, parameter_names, expected_family):
    assert select_family(parameter_names).name == expected_family


def test_misspelled_parameter_is_reported_by_the_selected_family(linear_family):
    with pytest.raises(UserError, match="'step_size'"):
        resolve_config(build_trainer_config(space={"penalty": 0.1, "step_sise": 0.1}))


def test_only_a_family_other_than_the_network_is_part_of_the_identity(linear_family):
    network_identity, linear_identity = (
        prepare_config(resolve_config(build_trainer_config(space=space))).get_objective_identity()
        for space in ({"layers": 1}, {"penalty": 0.1})
    )
    assert "family" not in network_identity
    assert linear_identity == network_identity | {"family": "linear"}


@pytest.mark.slow
def test_loading_a_config_and_predicting_do_not_import_numba():
    model_path = REPOSITORY_ROOT / "tests/fixtures/format-2-project/runs/classification/model.npz"
    code = f"""
import sys, hpsearch
from hpsearch.api.configs import resolve_config
resolve_config({{"trainer": {{"data": "iris"}}, "space": {{"layers": [1, 2]}}}})
model = hpsearch.load_model({str(model_path)!r})
assert len(model.predict({{name: [None] for name in model.column_names}})) == 1
assert "numba" not in sys.modules and "onnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def build_final_model_from_runs(config, results):
    """Return the final model that the objective of `config` builds from the best trials of all `results`."""
    runs = [Run(result.folder) for result in results]
    trials = [run.history.get_best_trial() for run in runs]
    models = [
        (replace(trial, number=index), run.get_model_path(trial))
        for index, (run, trial) in enumerate(zip(runs, trials, strict=True))
    ]
    objective = prepare_config(resolve_config(config)).objective
    with open("shared", "w+b") as stream:
        stream.writelines(objective.get_shared_buffers())
        stream.flush()
        return objective.build_final_model(models, pytest.fail, stream.fileno())


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_one_ensemble_file_and_onnx_graph_hold_both_families(linear_family, monkeypatch, task):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((300, 8)).astype(np.float32)
    signal = features.sum(axis=1) + 2 * np.abs(features[:, 0]) + rng.normal(0, 1, len(features))
    columns = {f"x{index}": values for index, values in enumerate(features.T)}
    table_path = write_columns(columns | {"y": signal if task == "regression" else signal > 1.5})
    configs = [
        {"trainer": {"data": table_path, "target": "y", "ensemble": True}, "epochs": 10, "space": space}
        for space in ({"learning_rate": 0.02}, {"step_size": 0.5})
    ]
    results = [hpsearch.run(config, trials=1, quiet=True) for config in configs]
    final_model = build_final_model_from_runs(configs[0], results)
    final_model.save_model(Path("mixed.npz"))

    model = hpsearch.load_model("mixed.npz")
    assert {predictor.family_name for predictor in model.predictors} == {"mlp", "linear"}
    with np.load("mixed.npz") as archive:
        assert json.loads(archive["header"].tobytes())["format"] == 3
    scores = predict_raw_scores(model, columns)
    np.testing.assert_array_equal(scores, predict_raw_scores(final_model.model, columns))
    session = pytest.importorskip("onnxruntime").InferenceSession(hpsearch.export("mixed.npz", output="mixed.onnx"))
    np.testing.assert_allclose(session.run(None, {"numbers": features})[0], scores, rtol=1e-4, atol=1e-5)

    monkeypatch.delitem(MODEL_FAMILIES, "linear")
    with pytest.raises(UserError, match=r"family 'linear'.*Upgrade hpsearch"):
        hpsearch.load_model("mixed.npz")
