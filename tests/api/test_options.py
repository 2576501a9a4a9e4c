"""Test the options `ignore`, `group`, `order_by`, `metric` and `task` of `run`, `init` and `babysit`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.api.configs import resolve_config
from hpsearch.core.errors import UserError
from tests.helpers import build_function_config, run_cli, write_file
from tests.tabular.synthetic_tables import NOISE, SIGNAL, read_saved_predictions

ROW_COUNT = 200
SPECIAL_NAMES = ["a.b.", "c, d", "e=f g", "-h", "it's: #1", "007"]
STEPS = np.random.default_rng(0).permutation(ROW_COUNT)
SITES = np.arange(ROW_COUNT) % 20
TRAINER = {"data": "table.csv", "target": "y"}
FUNCTION_SOURCE = "def objective(x):\n return {'loss': x, 'size': -x, 'accuracy': x}"


@pytest.fixture(autouse=True)
def write_table(temporary_working_directory):
    columns = {name: np.roll(NOISE, index)[-ROW_COUNT:] for index, name in enumerate(SPECIAL_NAMES)}
    columns |= {"x": SIGNAL[:ROW_COUNT], "step": STEPS / 4, "site": [f"s{site}" for site in SITES]}
    pd.DataFrame(columns | {"y": (SIGNAL + NOISE / 2)[:ROW_COUNT]}).to_csv("table.csv", index=False)


def read_test_indexes(result):
    return read_saved_predictions(result, "test")["row"].astype(int) - 1


@pytest.mark.slow
def test_ignore_option_takes_any_column_name():
    options = [argument for name in SPECIAL_NAMES for argument in ("--ignore", name)]
    data = json.loads(run_cli("run", "table.csv", "--target", "y", *options, "--dry-run", "--format", "json").stdout)
    assert list(data["data"]["ignored"]) == SPECIAL_NAMES
    assert (data["data"]["text"], data["data"]["ordered_by"]) == ([], None)


def test_ignore_option_extends_the_columns_of_a_config():
    config = write_file("c.yaml", {"trainer": TRAINER | {"columns": {"007": "ignore", "SITE": "categorical"}}})
    assert list(hpsearch.plan(config, ignore="site").data["ignored"]) == ["007", "site"]


@pytest.mark.slow
def test_each_option_selects_its_split_and_resumes_its_own_run():
    def search(trials=1, **options):
        return hpsearch.run("table.csv", target="y", trials=trials, quiet=True, set={"epochs": 2}, **options)

    option_sets = [
        {"order_by": "step"},
        {"group": "site", "ignore": "site"},
        {"ignore": ["007", "-h"]},
        {"metric": "r2"},
        {},
    ]
    ordered, grouped, *_ = results = [search(**options) for options in option_sets]
    assert [result.folder.name for result in results] == ["table", "table-2", "table-3", "table-4", "table-5"]
    assert sorted(STEPS[read_test_indexes(ordered)]) == list(range(170, 200))
    assert ordered.summary["data"]["ordered_by"] == "step"
    assert grouped.summary["data"]["grouped_by"] == "site"
    assert set(np.bincount(SITES[read_test_indexes(grouped)])) == {0, 10}
    for options, result in zip(option_sets, results, strict=True):
        location = hpsearch.plan("table.csv", target="y", set={"epochs": 2}, **options).place
        assert (location.folder, location.resumes) == (result.folder, True)


@pytest.mark.parametrize("split_option", [{"group": "site"}, {"order_by": "step"}])
def test_init_writes_the_options_into_the_config(split_option):
    options = {"target": "y", "ignore": SPECIAL_NAMES, "metric": "mae"} | split_option
    expected, actual = hpsearch.plan("table.csv", **options), hpsearch.plan(hpsearch.init("table.csv", **options))
    assert (actual.data, actual.points) == (expected.data, expected.points)
    assert actual.config.settings.metric == "val_mae"
    assert actual.config.settings.trainer.refit


@pytest.mark.slow
def test_babysit_takes_the_options_and_trainer_keys():
    options = ["--ignore", "c, d", "--order-by", "step", "--metric", "r2", "--set", "trainer.columns.007=ignore"]
    run_cli("babysit", "table.csv", "--target", "y", *options, "--set", "learning_rate=0.01")
    hpsearch.babysit("table.csv", target="y", ignore=["007", "c, d"], order_by="step", metric="val_r2", quiet=True)
    [result] = hpsearch.runs()
    summary = result.summary
    assert (summary["metric"], summary["data"]["ordered_by"], len(summary["schedule"])) == ("val_r2", "step", 2)
    assert {"c, d", "007"} <= set(summary["data"]["ignored"])
    assert summary["schedule"][0]["changes"]["learning_rate"] == 0.01


@pytest.mark.parametrize("name", ["r2", "val_r2", "R2", "val-r2"])
def test_metric_option_replaces_the_metric_and_goal_of_a_trainer(name):
    config = write_file("c.yaml", {"trainer": TRAINER, "metric": "val_rmse", "goal": "minimize"})
    settings = resolve_config(config, metric=name).settings
    assert (settings.metric, settings.goal) == ("val_r2", "maximize")


@pytest.mark.slow
def test_metric_option_selects_the_metric_of_a_function():
    config = build_function_config(FUNCTION_SOURCE, {"x": [1, 2]}, metric="loss")
    assert hpsearch.run(config, metric="size", quiet=True).best_params == {"x": 2}


def test_metric_option_with_the_opposite_goal_requires_an_explicit_goal():
    config = build_function_config(FUNCTION_SOURCE, {"x": [1, 2]}, metric="loss")
    with pytest.raises(UserError, match="Add --set goal=maximize"):
        resolve_config(config, metric="accuracy")
    assert resolve_config(config, {"goal": "minimize"}, metric="accuracy").settings.metric == "accuracy"


def test_init_uses_the_metric_option_for_a_script():
    source = "import argparse\nargparse.ArgumentParser().add_argument('--lr', default=0.1)\nprint('val_loss')"
    settings = resolve_config(hpsearch.init(write_file("train.py", source), metric="Dice")).settings
    assert (settings.metric, settings.goal) == ("Dice", "maximize")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"ignore": "sitee"}, "no column 'sitee'. Did you mean 'site'"),
        ({"group": "sitee"}, "no column 'sitee'. Did you mean 'site'"),
        ({"order_by": "stepp"}, "no column 'stepp'. Did you mean 'step'"),
        ({"ignore": ["x", "Y"]}, "--ignore must name a column other than the target"),
        ({"group": "y"}, "--group must name a column other than the target"),
        ({"order_by": "y"}, "--order-by must name a column other than the target"),
        ({"metric": "rmes"}, "no metric 'rmes'.*val_rmse"),
    ],
)
def test_invalid_option_value_is_rejected(options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        hpsearch.plan({"trainer": TRAINER}, **options)


@pytest.mark.parametrize("name", ["target", "task", "ignore", "group", "order_by"])
def test_table_option_is_rejected_for_other_sources(name):
    expected_message = f"--{name.replace('_', '-')} applies only to a table"
    with pytest.raises(UserError, match=expected_message):
        hpsearch.plan(build_function_config(FUNCTION_SOURCE, {"x": [1, 2]}), **{name: "x"})
    for source in ("objective.py", write_file("sweep.yaml", {"method": "grid", "parameters": {}})):
        with pytest.raises(UserError, match=expected_message):
            hpsearch.init(source, **{name: "x"})
    assert not Path("runs").exists()
