"""Test a search over several model families."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.tabular.families.registry import MODEL_FAMILIES
from tests.helpers import build_trainer_config, get_deterministic_fields, write_columns
from tests.tabular.synthetic_tables import create_shop_columns, search_shop_table


def list_planned_families(source, **options):
    return {params.get("model") for params in hpsearch.plan(source, **options).points}


def test_families_share_no_parameter_name():
    names = [name for family in MODEL_FAMILIES.values() for name in family.parameter_specs]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("overrides", "expected_families"),
    [
        ({}, {"mlp", "lightgbm"}),
        ({"trainer.models": ["mlp"]}, {None}),
        ({"trainer.models": "LightGBM"}, {"lightgbm"}),
        ({"space": {"layers": [1, 2]}}, {None}),
        ({"space": {"layers": [1, 2]}, "trainer.models": ["mlp", "lightgbm"]}, {"mlp", "lightgbm"}),
        ({"space": {"model": ["mlp", "lightgbm"], "layers": [1, 2], "num_leaves": 4}}, {"mlp", "lightgbm"}),
    ],
)
def test_settings_select_the_families(overrides, expected_families):
    assert list_planned_families("iris", set=overrides) == expected_families


def test_trial_has_only_the_parameters_of_its_family():
    for params in hpsearch.plan("iris").points:
        assert params.keys() - {"model"} <= MODEL_FAMILIES[params["model"]].parameter_specs.keys()


@pytest.mark.parametrize(("family_name", "expected_family"), [("mlp", None), ("lightgbm", "lightgbm")])
def test_models_setting_narrows_a_drafted_config(family_name, expected_family):
    config_path = hpsearch.init(write_columns(create_shop_columns("regression", 200)), target="y")
    assert list_planned_families(config_path) == {"mlp", "lightgbm"}
    assert list_planned_families(config_path, set={"trainer.models": family_name}) == {expected_family}


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"trainer.models": ["lightgmb"]}, "no model family 'lightgmb'.*'lightgbm'"),
        ({"trainer.models": ["lightgbm"], "space": {"layers": 1}}, "it is for mlp"),
        ({"trainer.models": ["mlp"], "space": {"num_leaves": 4}}, "it is for lightgbm"),
        ({"space": {"num_leaves": 4, "max_bin": 9, "learning_rate": 0.1}}, "'shrinkage_rate'"),
        ({"space": {"model": "xgboost"}}, "unknown value 'xgboost'"),
    ],
)
def test_invalid_family_setting_is_refused(overrides, expected_message):
    with pytest.raises(UserError, match=expected_message):
        hpsearch.plan(build_trainer_config(), set=overrides)


@pytest.mark.slow
def test_babysit_trains_the_network_of_a_drafted_config_and_refuses_trees():
    config_path = hpsearch.init(write_columns(create_shop_columns("regression", 200)), target="y")
    result = hpsearch.babysit(config_path, stages=1, stage_epochs=1, quiet=True)
    assert hpsearch.load_model(result).predictors[0].family_name == "mlp"
    with pytest.raises(UserError, match="needs the model family mlp"):
        hpsearch.babysit(build_trainer_config(space={"num_leaves": 4}), stages=1, quiet=True)


@pytest.mark.slow
def test_search_of_the_network_alone_is_reused_by_a_search_of_both_families():
    network_result = search_shop_table(trials=2, out="network", set={"trainer.models": "mlp"})
    result = search_shop_table(trials=2, reuse=network_result, out="both")
    assert [trial["params"]["model"] for trial in result.trials if not trial["round"]] == ["mlp", "mlp"]


@pytest.mark.slow
def test_other_families_start_a_new_run_and_the_same_families_resume_it():
    def get_run_name(**overrides):
        return hpsearch.run("iris", trials=1, set=overrides | {"epochs": 2}, quiet=True).folder.name

    names = [
        get_run_name(**overrides) for overrides in ({"trainer.models": "mlp"}, {}, {"trainer.models": "lightgbm"}) * 2
    ]
    assert names == ["iris", "iris-2", "iris-3"] * 2


@pytest.mark.slow
def test_config_of_a_function_imports_no_family():
    code = """
import sys
from hpsearch.api import search
search.resolve_config({"function": "-", "goal": "minimize", "space": {"x": [1, 2]}})
assert "hpsearch.tabular.families.registry" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_search_is_the_same_at_any_worker_count_and_when_extended():
    table_path = write_columns(create_shop_columns("regression", 200))
    options = {"target": "y", "quiet": True, "set": {"epochs": 2, "search.window": 3, "trainer.folds": 2}}
    trial_count = len(hpsearch.plan(table_path, target="y").points) + 6
    expected = hpsearch.run(table_path, trials=trial_count, workers=2, out="whole", **options)
    hpsearch.run(table_path, trials=trial_count - 3, workers=1, out="extended", **options)
    Path("extended/model.npz").unlink()
    actual = hpsearch.run(table_path, trials=trial_count, workers=1, out="extended", **options)
    assert get_deterministic_fields(actual.trials) == get_deterministic_fields(expected.trials)
    assert Path("extended/model.npz").read_bytes() == Path("whole/model.npz").read_bytes()


@pytest.mark.slow
def test_tree_trials_are_refined_confirmed_and_retrained_from_best_yaml():
    result = search_shop_table(trials=3, set={"trainer.models": "lightgbm", "epochs": 3, "trainer.folds": 2})
    result = hpsearch.refine(result, trials=2, quiet=True)
    assert [trial["params"]["model"] for trial in result.trials] == ["lightgbm"] * 5
    assert hpsearch.run(result.folder / "best.yaml", quiet=True).trials[0]["score"] == result.trials[0]["score"]
    assert hpsearch.confirm(result, top=2, seeds=2, quiet=True).summary["confirmation"]
    assert "lightgbm" in hpsearch.report(result, format="html")


@pytest.mark.slow
def test_ranking_table_shows_the_parameters_of_the_best_family():
    config_path = hpsearch.init(write_columns(create_shop_columns("regression", 300)), target="y")
    result = hpsearch.run(config_path, trials=3, set={"space.learning_rate": 1e-9}, quiet=True)
    assert result.trials[0]["params"]["model"] == "lightgbm"
    assert "shrinkage" in hpsearch.report(result, format="table").partition("Winner")[0]


@pytest.mark.slow
def test_ensemble_uses_each_family_where_it_is_better():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6, 1500))
    steps = np.where(np.floor(3 * features[0]) % 2, 1.5, -1.5)
    columns = {f"x{index}": values for index, values in enumerate(features)}
    labels = steps + 2 * np.sin(features[1:].sum(axis=0) / 2)
    ensemble = hpsearch.run(write_columns(columns | {"y": labels}), target="y", trials=4, quiet=True).summary[
        "ensemble"
    ]
    assert ensemble["family_shares"].keys() == {"mlp", "lightgbm"}
    assert sum(ensemble["family_shares"].values()) == pytest.approx(1)
