"""Test that `MLPTrainer` fits high-cardinality columns, and that its target encodings have no label leakage."""

import numpy as np
import pytest

import hpsearch
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.job import Job
from hpsearch.tabular.data.splitting import TEST_FOLD
from hpsearch.tabular.data.target_encoding import (
    TARGET_ENCODING_BLOCK_COUNT,
    compute_target_signals,
    fit_target_encoding,
)
from hpsearch.tabular.families.mlp.trainer import MLPTrainer
from tests.helpers import write_columns

RICH_INPUT_PARAMS = {"bins": 8, "categories": "embedding", "target_codes": True}
SPLIT_SETTINGS = [{}, {"validation": 0.3}, {"group": "visit"}, {"order_by": "day"}]


def create_random_columns(task, row_count=3000):
    """Return `row_count` rows with random labels for `task`. Few rows per category maximize the effect of leakage."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=row_count) if task == "classification" else rng.normal(size=row_count).round(3)
    return {
        "shop": [f"s{number}" for number in rng.integers(row_count // 4, size=row_count)],
        "town": [f"t{number}" for number in rng.integers(40, size=row_count)],
        "kind": [f"k{number}" for number in rng.integers(20, size=row_count)],
        "price": rng.integers(row_count // 15, size=row_count),
        "visit": np.arange(row_count) // 2,
        "day": rng.integers(300, size=row_count),
        "y": labels,
    }


@pytest.mark.parametrize("is_time_ordered", [False, True])
def test_target_encoding_of_a_row_uses_only_other_blocks(is_time_ordered):
    rng = np.random.default_rng(0)
    values = rng.integers(30, size=600)
    blocks = rng.integers(TARGET_ENCODING_BLOCK_COUNT, size=600)
    labels = (rng.random(600) < values / 30).astype(int)
    features, encoded_columns = np.float32(values[:, None]), np.array([[0, 0, 30]])
    signals = compute_target_signals(labels, 2)
    encoding = fit_target_encoding(features, encoded_columns, np.arange(600), signals, blocks, is_time_ordered)
    count_encodings, mean_encodings = encoding.out_of_fold_tables[blocks, values].T
    is_other_block = blocks[:, None] > blocks if is_time_ordered else blocks[:, None] != blocks
    is_counted = (values[:, None] == values) & is_other_block
    assert np.corrcoef(count_encodings, np.log1p(is_counted.sum(axis=1)))[0, 1] == pytest.approx(1)
    is_majority = labels == np.bincount(labels).argmax()
    expected_signs = np.sign((is_counted @ (is_majority - is_majority.mean())).round(5))
    np.testing.assert_array_equal(np.sign(mean_encodings.round(5)), expected_signs)


@pytest.mark.slow
@pytest.mark.parametrize("split_settings", SPLIT_SETTINGS, ids=str)
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_random_labels_cannot_be_predicted(task, split_settings):
    columns = create_random_columns(task)
    if "group" in split_settings:
        # The rows of a visit share their label and their shop, which only a leak across groups could exploit.
        columns |= {"y": columns["y"][columns["visit"]], "shop": [f"s{visit}" for visit in columns["visit"]]}
    trainer = {"data": write_columns(columns), "target": "y", "ensemble": True, "columns": {"shop": "categorical"}}
    space = RICH_INPUT_PARAMS | {"learning_rate": [0.003, 0.01]}
    config = {"trainer": trainer | split_settings, "space": space, "epochs": 6, "score": "last"}
    summary = hpsearch.run(config, quiet=True).summary
    for metrics in (summary["ensemble"]["metrics"], summary["test"]):
        scores = {name.removeprefix("val_"): value for name, value in metrics.items()}
        assert scores["loss"] > 0.68 if task == "classification" else scores["r2"] < 0.02


def train_and_predict_folds(task, shared_data):
    """Train one trial of `task` on `shared_data` with target encodings, and return each fold's outputs for all rows."""
    trainer = MLPTrainer(task, shared_data)
    list(trainer.generate_reports(Job(1, 1, RICH_INPUT_PARAMS, seed=0, max_epochs=2)))
    predictors = trainer.latest_snapshot.predictors
    assert len(trainer.learners[0].to_predictor().input_layer.target_encoded_columns) >= 4
    return [predictor.predict_outputs(trainer.features) for predictor in predictors]


@pytest.mark.slow
@pytest.mark.parametrize("split_settings", SPLIT_SETTINGS, ids=str)
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_network_is_independent_of_its_validation_and_test_labels(task, split_settings):
    trainer = {"data": write_columns(create_random_columns(task, 1500)), "target": "y"} | split_settings
    objective = prepare_config(resolve_config({"trainer": trainer, "space": RICH_INPUT_PARAMS})).objective
    with open("shared", "w+b") as stream:
        stream.writelines(objective.get_shared_buffers())
        stream.flush()
        original_outputs, labels = train_and_predict_folds(objective.task, stream.fileno()), objective.task.labels
        is_held_out = np.isin(objective.task.fold_assignment, [0, TEST_FOLD])
        labels[is_held_out] = 1 - labels[is_held_out]
        changed_outputs = train_and_predict_folds(objective.task, stream.fileno())
    np.testing.assert_array_equal(original_outputs[0], changed_outputs[0])
    # The predictors of folds 1 and above train on the rows of fold 0, whose labels were changed.
    assert not any(map(np.array_equal, original_outputs[1:], changed_outputs[1:], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("space", [None, {"target_codes": True}, {"categories": "embedding"}], ids=str)
def test_all_categories_of_a_high_cardinality_column_are_learned(space):
    rng = np.random.default_rng(0)
    shops = rng.integers(600, size=6000)
    columns = {"shop": [f"s{number}" for number in shops], "x": rng.random(6000), "y": rng.random(600)[shops] > 0.5}
    config = {"trainer": {"data": write_columns(columns), "target": "y"}, "space": space, "epochs": 6}
    assert hpsearch.run(config, trials=4, quiet=True).summary["test"]["accuracy"] > 0.95


def test_one_hot_encoding_notes_its_limit_of_100_categories():
    trainer = {"data": write_columns(create_random_columns("classification")), "target": "y"}
    notes = hpsearch.plan({"trainer": trainer, "space": {"layers": 1}}).data["notes"]
    assert "100 commonest values of shop" in notes[0]


@pytest.mark.slow
def test_category_pairs_are_target_encoded():
    rng = np.random.default_rng(0)
    first_codes, second_codes = rng.integers(25, size=(2, 6000))
    columns = {
        "first": [f"a{code}" for code in first_codes],
        "second": [f"b{code}" for code in second_codes],
        "y": rng.random((25, 25))[first_codes, second_codes],
        # Without `noise`, rows with the same category pair would be duplicates, which are assigned to one fold.
        "noise": rng.random(6000),
    }
    config = {"trainer": {"data": write_columns(columns), "target": "y"}, "epochs": 5}
    assert hpsearch.run(config | {"space": {"target_codes": True, "layers": 0}}, quiet=True).summary["test"]["r2"] > 0.9
