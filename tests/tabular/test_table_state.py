"""Test that a table run stores its inferred settings, and reuses them even if the inference rules change."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.errors import UserError
from hpsearch.tabular.data import preprocessing_fit, splitting
from hpsearch.tabular.data.task_inference import TaskDecision
from hpsearch.tabular.io import reader
from tests.helpers import write_columns

pytestmark = pytest.mark.slow

SPACE = {"learning_rate": {"min": 0.01, "max": 0.1, "scale": "log"}, "hidden_units": 4}
RUN_DIRECTORY = Path("runs/table")
STATE_FILE = RUN_DIRECTORY / "table-state.npz"


def create_columns(row_count=150):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count).round(2)
    return {
        "patient_id": [f"P{index}" for index in rng.integers(0, 90, row_count)],
        "x": x,
        "weight": [f"{value}kg" for value in rng.integers(1, 30, row_count)],
        "zip": rng.choice(["10115", "20095", "01067", "-"], row_count),
        "day": [f"2021-03-{value:02}" for value in rng.integers(1, 29, row_count)],
        "color": rng.choice(["red", "green", "blue"], row_count),
        "grade": np.clip(x.round() + 3, 2, 4).astype(int),
    }


def create_config(data=None, **trainer):
    data = write_columns(create_columns()) if data is None else data
    trainer = {"data": data, "target": "grade", "folds": 2} | trainer
    return {"name": "table", "trainer": trainer, "space": SPACE, "search": {"trials": 2}, "workers": 1}


def change_inference_rules(monkeypatch):
    """Simulate a later release by patching the inferred task, column types, features, split, encoder and defaults."""
    split_stratified = splitting.split_stratified
    fit_categorical_feature = preprocessing_fit._fit_categorical_feature

    def exclude_color_column(name, column, labels):
        return "free text" if name == "color" else None

    def split_with_another_seed(*arguments):
        return split_stratified(*arguments[:-1], seed=1)

    def fit_two_categories(*arguments):
        feature = fit_categorical_feature(*arguments)
        if isinstance(feature, str):
            return feature
        return replace(feature, one_hot_categories=feature.one_hot_categories[:2], has_other=True)

    replacements = {
        "hpsearch.tabular.data.task_inference.infer_task": lambda *arguments: TaskDecision(True, "a rule changed"),
        "hpsearch.tabular.io.numbers.infer_unit": lambda sample: None,
        "hpsearch.tabular.data.column_roles.refine_column_type": lambda name, column: column,
        "hpsearch.tabular.data.column_roles.get_exclusion_reason": exclude_color_column,
        "hpsearch.tabular.data.splitting.split_stratified": split_with_another_seed,
        "hpsearch.tabular.data.preprocessing_fit._fit_categorical_feature": fit_two_categories,
        "hpsearch.tabular.prepare._select_default_metric": lambda dataset: (
            "val_accuracy" if dataset.class_names else "val_mae"
        ),
        "hpsearch.tabular.prepare.get_default_epoch_count": lambda row_count: 3,
        "hpsearch.tabular.prepare.DEFAULT_EPOCH_COUNT": 3,
        "hpsearch.tabular.prepare.build_default_space": lambda names, statistics: SPACE,
        "hpsearch.tabular.prepare.get_default_trial_count": lambda statistics: 99,
    }
    for name, value in replacements.items():
        monkeypatch.setattr(name, value)


def get_snapshot(prepared_config):
    task = prepared_config.objective.task
    arrays = [task.labels, task.fold_assignment, task.target_encoding_blocks, prepared_config.objective.dataset.groups]
    features = np.concatenate(list(prepared_config.objective.get_shared_buffers()))
    return (
        prepared_config.get_objective_identity(),
        prepared_config.objective.data_summary,
        [array.tobytes() for array in (*arrays, features)],
    )


def get_location(config, **options):
    """Return the run directory that `config` would use, and whether it would resume that run."""
    return hpsearch.plan(config, **options).place[:2]


@pytest.mark.parametrize(
    "trainer",
    [
        {},
        {"task": "regression", "group": "patient_id"},
        {"folds": None, "order_by": "day", "test": "table.csv", "columns": {"zip": "ignore"}},
        {"data": "iris", "target": None},
    ],
)
def test_restored_dataset_equals_the_inferred_dataset(trainer, monkeypatch):
    config = create_config(**trainer) | {"epochs": 2}
    expected_snapshot = get_snapshot(prepare_config(resolve_config(config)))
    hpsearch.run(config, quiet=True)
    change_inference_rules(monkeypatch)
    assert get_snapshot(prepare_config(resolve_config(config))) != expected_snapshot
    assert get_snapshot(prepare_config(resolve_config(config), RUN_DIRECTORY)) == expected_snapshot


def test_every_command_resumes_after_inference_rules_change(monkeypatch):
    config = create_config()
    expected_data = hpsearch.run(config, quiet=True).summary["data"]
    stored_bytes = STATE_FILE.read_bytes()
    change_inference_rules(monkeypatch)
    assert hpsearch.plan(config, out="other").data["classes"] != expected_data["classes"]
    assert hpsearch.plan(config).data == expected_data
    assert hpsearch.run(config, trials=3, quiet=True).folder == RUN_DIRECTORY
    hpsearch.refine("table", trials=1, quiet=True)
    hpsearch.add("table", {"learning_rate": 0.05}, quiet=True)
    hpsearch.confirm("table", top=2, seeds=2, quiet=True)
    result = hpsearch.result("table")
    assert (len(result.trials), result.summary["data"]) == (5, expected_data)
    assert STATE_FILE.read_bytes() == stored_bytes


def test_default_search_resumes_after_inference_rules_change(monkeypatch):
    path = write_columns(create_columns())
    options = {"target": "grade", "workers": 1, "set": {"trainer.folds": 2}}
    expected_config = hpsearch.plan(path, **options).config.to_dict()
    hpsearch.run(path, trials=1, quiet=True, **options)
    change_inference_rules(monkeypatch)
    plan = hpsearch.plan(path, **options)
    assert plan.place[:2] == (RUN_DIRECTORY, True)
    assert plan.config.to_dict() == expected_config


def test_babysit_resumes_after_inference_rules_change(monkeypatch):
    config = create_config()
    run_directory = hpsearch.babysit(config, stages=1, stage_epochs=1, quiet=True).folder
    change_inference_rules(monkeypatch)
    result = hpsearch.babysit(config, stages=1, stage_epochs=1, quiet=True)
    assert (result.folder, len(result.summary["schedule"])) == (run_directory, 2)


def test_reuse_inherits_the_split_with_a_space_that_needs_a_richer_encoder(monkeypatch):
    config = create_config() | {"epochs": 2}
    expected_data = hpsearch.run(config, quiet=True).summary["data"]
    change_inference_rules(monkeypatch)
    config |= {"space": SPACE | {"bins": [0, 4]}, "search": {"trials": 3}}
    result = hpsearch.run(config, reuse="table", quiet=True)
    assert (result.folder, result.summary["data"]) == (Path("runs/table-2"), expected_data)
    assert prepare_config(resolve_config(config), result.folder).objective.task.feature_layout.max_bins_by_column
    with np.load(STATE_FILE) as source, np.load(result.folder / STATE_FILE.name) as inherited:
        np.testing.assert_array_equal(inherited["fold_assignment"], source["fold_assignment"])
    assert get_location(config, reuse="table") == (result.folder, True)


def test_frame_run_resumes_until_a_cell_changes(monkeypatch):
    frame = pd.DataFrame(create_columns()).astype({"color": "category"})
    hpsearch.run(create_config(frame) | {"epochs": 2}, quiet=True)
    assert get_location(create_config(frame.astype({"weight": object})) | {"epochs": 2}) == (RUN_DIRECTORY, True)
    change_inference_rules(monkeypatch)
    assert get_location(create_config(frame.copy()) | {"epochs": 2}) == (RUN_DIRECTORY, True)
    for column, value in (("x", 9.0), ("weight", "99kg"), ("patient_id", None)):
        changed_frame = frame.copy()
        changed_frame.loc[149, column] = value
        assert get_location(create_config(changed_frame) | {"epochs": 2}) == (Path("runs/table-2"), False)


def test_changed_data_or_settings_start_a_new_run():
    hpsearch.run(create_config() | {"epochs": 2}, quiet=True)
    assert get_location(create_config(task="classification", target="GRADE") | {"epochs": 2}) == (RUN_DIRECTORY, True)
    for trainer in ({"task": "regression"}, {"folds": 3}, {"test": 0.2}, {"columns": {"x": "ignore"}}):
        assert get_location(create_config(**trainer) | {"epochs": 2}) == (Path("runs/table-2"), False)
    assert get_location(create_config() | {"epochs": 2, "seed": 1}) == (Path("runs/table-2"), False)
    assert get_location(create_config()) == (Path("runs/table-2"), False)
    path = write_columns(create_columns(151))
    assert get_location(create_config(path) | {"epochs": 2}) == (Path("runs/table-2"), False)
    with pytest.raises(UserError, match=r"the data.* changed"):
        hpsearch.refine("table", quiet=True)


def test_omitting_a_declared_task_starts_a_new_run():
    hpsearch.run(create_config(task="regression") | {"epochs": 2}, quiet=True)
    assert get_location(create_config() | {"epochs": 2}) == (Path("runs/table-2"), False)


def test_table_is_parsed_once_for_a_resumed_run_and_for_a_new_run(monkeypatch):
    config = create_config() | {"epochs": 2}
    hpsearch.run(config, quiet=True)
    read_table_spy = Mock(wraps=reader.read_table)
    monkeypatch.setattr(reader, "read_table", read_table_spy)
    assert (get_location(config), read_table_spy.call_count) == ((RUN_DIRECTORY, True), 1)
    assert (get_location(config | {"space": SPACE | {"layers": 1}}), read_table_spy.call_count) == (
        (Path("runs/table-2"), False),
        2,
    )


def test_corrupt_state_file_is_reported_and_can_be_recovered():
    config = create_config() | {"epochs": 2}
    hpsearch.run(config, quiet=True)
    expected_snapshot = get_snapshot(prepare_config(resolve_config(config), RUN_DIRECTORY))
    STATE_FILE.write_bytes(STATE_FILE.read_bytes()[:500])
    with pytest.raises(UserError, match=r"table-state\.npz is damaged"):
        hpsearch.plan(config)
    STATE_FILE.unlink()
    assert get_snapshot(prepare_config(resolve_config(config), RUN_DIRECTORY)) == expected_snapshot
