"""Test the ensemble that a default search builds as its final model."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.tabular import prepare
from hpsearch.tabular.ensemble import EnsembleOptions
from tests.helpers import (
    build_trainer_config,
    count_journal_lines,
    run_cli,
    start_cli,
    wait_until,
    write_blobs_csv,
    write_columns,
)
from tests.tabular.synthetic_tables import create_shop_columns, search_shop_table


def set_ensemble_options(monkeypatch, options):
    """Patch `prepare_tabular_config` to receive `options` as its `ensemble_options` argument."""
    monkeypatch.setattr(
        prepare, "prepare_tabular_config", partial(prepare.prepare_tabular_config, ensemble_options=options)
    )


@pytest.mark.slow
def test_report_scores_both_the_ensemble_and_the_best_trial():
    result, labels = search_shop_table(), create_shop_columns("classification", 400, seed=1)["y"]
    best_trial, ensemble, test_scores = (result.summary[key] for key in ("winner", "ensemble", "test"))
    assert len(ensemble["members"]) > 1
    assert sum(member["share"] for member in ensemble["members"]) == pytest.approx(1)
    assert ensemble["metrics"]["val_loss"] < best_trial["score"]
    for source, expected_scores in (
        (result, test_scores),
        (shutil.copy(result.folder / "model.npz", "moved.npz"), test_scores),
        (result.folder / f"trials/{best_trial['trial']}/model.npz", best_trial["test"]),
    ):
        probabilities = hpsearch.load_model(source).predict_proba("held.csv")
        assert sklearn_metrics.log_loss(labels, probabilities) == pytest.approx(expected_scores["loss"], rel=1e-5)
    for report_format in ("table", "markdown", "html"):
        report = hpsearch.report(result, format=report_format)
        assert all(f"{scores['loss']:.4g}" in report for scores in (test_scores, best_trial["test"]))


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["val_accuracy", "val_auc", "val_r2", "val_mae"])
def test_ensemble_never_scores_worse_than_the_best_trial(metric):
    task = "regression" if metric in ("val_r2", "val_mae") else "classification"
    summary = search_shop_table(task, set={"metric": metric}).summary
    difference = summary["ensemble"]["metrics"][metric] - summary["winner"]["score"]
    assert difference * (1 if summary["goal"] == "maximize" else -1) >= -1e-7


@pytest.mark.slow
def test_model_is_independent_of_the_test_rows():
    first_result = search_shop_table(out="first")
    test_columns = create_shop_columns("classification", 300, seed=2)
    write_columns(test_columns | {"y": test_columns["y"][::-1]}, "other.csv")
    second_result = search_shop_table(out="second", set={"trainer.test": "other.csv"})
    assert second_result.summary["test"]["loss"] > 1.5 * first_result.summary["test"]["loss"]
    assert Path("first/model.npz").read_bytes() == Path("second/model.npz").read_bytes()


def test_cross_validation_trains_on_all_rows_except_the_test_rows():
    split = hpsearch.plan(write_columns(create_shop_columns("regression", 8000)), target="y").data["split"]
    assert split == {"train": 6800, "validation": 6800, "test": 1200, "folds": 5}


@pytest.mark.slow
def test_ensemble_is_the_default_only_with_the_default_space():
    config = build_trainer_config()
    assert hpsearch.run(config, quiet=True).summary["ensemble"] is None
    assert hpsearch.run(config, set={"trainer.ensemble": True}, quiet=True).summary["ensemble"]["networks"] >= 1
    result = hpsearch.run(write_blobs_csv(), target="kind", trials=2, set={"trainer.ensemble": False}, quiet=True)
    assert result.summary["ensemble"] is None


@pytest.mark.slow
def test_member_whose_model_was_not_retained_is_retrained(monkeypatch):
    expected_result = search_shop_table(out="all")
    set_ensemble_options(monkeypatch, EnsembleOptions(retained_model_count=1))
    result = search_shop_table(out="one")
    assert {int(path.parent.name) for path in result.folder.glob("trials/*/model.npz")} == {result.trials[0]["trial"]}
    assert len(list(result.folder.glob("trials/*/predictions.npz"))) == len(result.trials)
    assert len(result.summary["ensemble"]["members"]) > 1
    assert Path("one/model.npz").read_bytes() == (expected_result.folder / "model.npz").read_bytes()


@pytest.mark.slow
def test_inference_limit_is_a_setting_whose_penalty_is_reported():
    unlimited = search_shop_table(set={"trainer.inference_limit": 1000}, out="run").summary["ensemble"]
    assert unlimited["limit_penalty"] == 0 and unlimited["inference_microseconds"] > 1.5
    limited_result = search_shop_table(set={"trainer.inference_limit": 0.01}, out="run")
    limited = limited_result.summary["ensemble"]
    actual_penalty = limited["metrics"]["val_loss"] / unlimited["metrics"]["val_loss"] - 1
    assert limited["networks"] == 1 and limited["inference_microseconds"] < 1.5
    assert 0 < limited["limit_penalty"] == pytest.approx(actual_penalty, rel=0.01)
    assert "trainer.inference_limit" in hpsearch.report(limited_result, format="html")
    assert search_shop_table(set={"trainer.inference_limit": 1000}, out="run").summary["ensemble"] == unlimited


@pytest.mark.slow
def test_killed_and_extended_search_gives_the_same_model_file():
    table_path = write_columns(create_shop_columns("regression"))
    arguments = ["run", table_path, "--target", "y", "--set", "epochs=6", "--set", "search.window=3"]
    run_cli(*arguments, "--trials", 14, "--out", "uninterrupted")
    run_cli(*arguments, "--trials", 3, "--out", "killed", "--workers", 1)
    line_count = count_journal_lines("killed")
    process = start_cli(*arguments, "--trials", 14, "--out", "killed")
    wait_until(lambda: count_journal_lines("killed") > line_count + 4)
    process.kill()
    process.communicate()
    assert len(hpsearch.load_model("killed").predict(create_shop_columns("regression", 5))) == 5
    run_cli("run", "killed/config.yaml", "--trials", 14)
    assert Path("killed/model.npz").read_bytes() == Path("uninterrupted/model.npz").read_bytes()


@pytest.mark.slow
def test_deleted_ensemble_is_reported_and_rebuilt():
    result = search_shop_table()
    expected_bytes = (result.folder / "model.npz").read_bytes()
    (result.folder / "model.npz").unlink()
    with pytest.raises(UserError, match="lacks its ensemble"):
        hpsearch.load_model(result)
    resumed_result = hpsearch.run(result.folder / "config.yaml", quiet=True)
    assert (resumed_result.folder / "model.npz").read_bytes() == expected_bytes


@pytest.mark.slow
def test_first_trials_of_a_large_table_train_on_a_fraction_of_its_rows():
    np.savez("large.npz", X=np.random.default_rng(0).random((400_000, 40), np.float32), y=np.arange(400_000) % 2)
    plan = hpsearch.plan("large.npz", set={"trainer.models": "mlp"})
    total_passes = [point["passes"] * plan.config.settings.epochs for point in plan.points]
    assert total_passes[0] < 2 and max(total_passes) > 5 * total_passes[0]
    assert (len(total_passes), len(hpsearch.plan("large.npz", trials=10).points)) == (8, 10)


@pytest.mark.slow
def test_reused_trials_without_models_do_not_count_as_candidates(monkeypatch):
    set_ensemble_options(monkeypatch, EnsembleOptions(retained_model_count=2))
    result = search_shop_table(reuse=search_shop_table(out="first"), out="second", trials=3)
    new_trial_numbers = [trial["trial"] for trial in result.trials if trial["round"]][:2]
    assert all((result.folder / f"trials/{number}/model.npz").exists() for number in new_trial_numbers)
