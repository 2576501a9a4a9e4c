"""Test the boosted trees against the `lightgbm` Python package, and their inputs, early stopping and stored arrays."""

import subprocess
import sys

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.tabular.families.lightgbm import library
from hpsearch.tabular.families.lightgbm.forest import format_forest, is_valid_forest, parse_forest
from hpsearch.tabular.families.lightgbm.library import BinnedDataset, Booster
from tests.helpers import write_columns
from tests.tabular.synthetic_tables import build_shop_onnx_inputs, create_shop_columns, predict_raw_scores

RNG = np.random.default_rng(0)
INPUTS = np.column_stack([RNG.normal(size=600), RNG.normal(size=600), RNG.integers(70, size=600)]).astype(np.float32)
SIGNAL = INPUTS[:, 0] + np.sin(INPUTS[:, 2])
INPUTS[RNG.random(600) < 0.2, 0] = np.nan
LABELS_BY_OBJECTIVE = {
    "regression": SIGNAL,
    "poisson": np.exp(SIGNAL),
    "binary": SIGNAL > 0,
    "multiclass": np.digitize(SIGNAL, [-0.5, 0.5]),
}


def train_forest(objective):
    """Return the booster parameters, the trained `Booster` and its `Forest`."""
    params = {"objective": objective, "num_class": 3 if objective == "multiclass" else 1, "num_leaves": 6}
    params |= {"min_data_per_group": 3, "cat_smooth": 1, "seed": 1}
    dataset = BinnedDataset(INPUTS, LABELS_BY_OBJECTIVE[objective], None, {"categorical_feature": 2})
    booster = Booster.create(params, dataset, None)
    booster.train_iterations(8)
    return params, booster, parse_forest(booster.to_text(8, size_hint=10))


@pytest.mark.parametrize("objective", LABELS_BY_OBJECTIVE)
def test_stored_forest_predicts_like_the_python_package(objective):
    params, booster, forest = train_forest(objective)
    dataset = lightgbm.Dataset(INPUTS, LABELS_BY_OBJECTIVE[objective].astype(float), categorical_feature=[2])
    expected = lightgbm.train(params | library.COMMON_PARAMS, dataset, 8).predict(INPUTS).reshape(600, -1)
    restored = Booster.from_text(format_forest(forest, objective, 3, booster.output_count))
    assert forest.num_cat.any() and is_valid_forest(forest, 3, booster.output_count)
    np.testing.assert_allclose(restored.predict(INPUTS), expected, rtol=1e-12)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 9), st.integers(0, 10**6), st.sampled_from([-70, -7, -1, 0, 1, 2, 5, 100]), st.booleans())
def test_corrupt_forest_is_rejected_or_predicts_without_crashing(field_index, position, value, truncates):
    arrays = [array.copy() for array in VALID_FOREST]
    position %= len(arrays[field_index])
    if truncates:
        arrays[field_index] = arrays[field_index][:position]
    else:
        arrays[field_index][position] = np.array(value).astype(arrays[field_index].dtype)
    forest = VALID_FOREST._make(arrays)
    if is_valid_forest(forest, 3, 1):
        assert not truncates
        assert np.isfinite(Booster.from_text(format_forest(forest, "regression", 3, 1)).predict(INPUTS)).all()


VALID_FOREST = train_forest("regression")[2]


def search_trees(columns, space, **options):
    config = {"trainer": {"data": write_columns(columns), "target": "y"} | options, "space": space, "epochs": 16}
    return hpsearch.run(config, trials=1, quiet=True)


@pytest.mark.slow
def test_missing_value_is_distinguished_from_the_median_in_one_split():
    values = np.tile([-1.5, 0.25, 1.5, np.nan], 100)
    result = search_trees(
        {"x": values, "y": np.where(np.isnan(values), 7.5, 0.5)}, {"num_leaves": 2}, task="regression"
    )
    model = hpsearch.load_model(result)
    assert model.predictors[0].inputs.width == 1
    assert model.predict({"x": [0.25, None]}) == pytest.approx([0.5, 7.5], abs=0.05)


@pytest.mark.slow
def test_arithmetic_features_let_one_split_compare_two_numbers():
    columns = {name: RNG.integers(1000, 2000, 900) for name in "abcdefgh"}
    columns["y"] = columns["g"] > columns["h"]
    scores = [
        search_trees(columns, {"num_leaves": 2, "num_iterations": 40, "arithmetic_features": is_on}).summary["test"]
        for is_on in (False, True)
    ]
    assert scores[1]["accuracy"] > 0.97 and scores[1]["loss"] < scores[0]["loss"] / 2


@pytest.mark.slow
def test_trial_ends_when_its_validation_loss_rises():
    result = search_trees({"x": RNG.normal(size=500), "y": RNG.normal(size=500)}, {"num_leaves": 30})
    assert (result.trials[0]["status"], result.trials[0]["epochs"]) == ("complete", 4)


@pytest.mark.slow
def test_table_that_allows_no_split_gets_a_constant_model():
    columns = {"x": np.arange(12) % 3 * 0.5, "y": np.arange(12) * 1.5}
    predictions = hpsearch.load_model(search_trees(columns, {"min_data_in_leaf": 50}, test=0)).predict(columns)
    assert predictions == pytest.approx(columns["y"].mean(), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "space"),
    [
        ("classification", {"min_data_in_leaf": 3}),
        ("binary", {"arithmetic_features": True, "extra_trees": True}),
        ("regression", {"arithmetic_features": True, "tree_link": "log", "max_cat_to_onehot": 256}),
    ],
)
def test_onnx_agrees_on_missing_and_unseen_values(task, space):
    onnxruntime = pytest.importorskip("onnxruntime")
    columns = create_shop_columns(task, 3000)
    if task == "binary":
        columns["y"] = columns["y"] == "a"
    result = search_trees(columns, space | {"num_iterations": 40}, folds=2)
    rows = create_shop_columns(task, 300, seed=3)
    for index, (name, value) in enumerate([("shop", "new"), ("town", ""), ("size", 1e30), ("price", np.nan)]):
        rows[name][index] = value
    actual = onnxruntime.InferenceSession(hpsearch.export(result)).run(None, build_shop_onnx_inputs(rows))[0]
    np.testing.assert_allclose(actual, predict_raw_scores(hpsearch.load_model(result), rows), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux wheels need the bundled runtime")
def test_trees_train_on_the_bundled_openmp_runtime():
    code = """
from hpsearch.tabular.families.lightgbm import library
import numpy as np
library._load_bundled_openmp()
booster = library.Booster.create({}, library.BinnedDataset(np.arange(99.0)[:, None], np.arange(99), None, {}), None)
booster.train_iterations(3)
paths = {line.split(maxsplit=5)[-1] for line in open("/proc/self/maps") if "gomp" in line}
assert booster.iteration_count == 3 and all("hpsearch-libgomp" in path for path in paths), paths
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_unloadable_library_is_left_out_by_default_and_refused_if_requested(monkeypatch, caplog):
    def fail_to_load():
        raise UserError("LightGBM cannot be loaded")

    monkeypatch.setattr(library, "load_library", fail_to_load)
    assert "model" not in hpsearch.plan("iris").points[0]
    assert "leaves out lightgbm" in caplog.text
    with pytest.raises(UserError, match="cannot be loaded"):
        hpsearch.plan("iris", set={"trainer.models": "lightgbm"})
