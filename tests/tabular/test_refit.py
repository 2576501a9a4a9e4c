"""Test the retraining of the final model on the held-out rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.trial import Trial
from hpsearch.engine import refit as engine_refit
from tests.helpers import write_columns


def create_columns(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=row_count), rng.choice(["north", "south"], row_count)
    return {"x": x, "shop": shop, "y": 3 * x + 5 * (shop == "north") + rng.normal(0, 0.3, row_count)}


def search_table(columns, **options):
    return hpsearch.run(write_columns(columns), target="y", trials=3, quiet=True, **options)


def read_test_predictions(result):
    return pd.read_csv(result.folder / "predictions-test.csv")


@pytest.mark.slow
def test_final_model_learns_a_category_that_occurs_only_in_the_latest_rows():
    columns = create_columns() | {"step": np.arange(600) * 1.5}
    columns["shop"] = np.where(np.arange(600) >= 540, "airport", columns["shop"])
    columns["y"] = columns["y"] + 20 * (columns["shop"] == "airport")
    new_row, options = {"x": 0.0, "shop": "airport", "step": 900.0}, {"trainer.order_by": "step"}
    refitted = search_table(columns, set=options, out="refitted")
    unchanged = search_table(columns, set=options | {"trainer.refit": False}, out="unchanged")
    assert hpsearch.load_model(refitted).predict(new_row)[0] == pytest.approx(22.5, abs=4)
    assert hpsearch.load_model(unchanged).predict(new_row)[0] < 10
    assert refitted.summary["test"]["rmse"] > 10  # the test score is taken before the refit


@pytest.mark.slow
def test_scores_are_taken_before_the_test_rows_are_trained_on():
    refitted = search_table(create_columns(), out="refitted")
    test_rows = read_test_predictions(refitted)["row"].to_numpy() - 1
    columns = create_columns()
    predictions = hpsearch.load_model(refitted).predict(columns)[test_rows]
    recorded_predictions = read_test_predictions(refitted)["prediction"].to_numpy()
    assert len(test_rows) == 90 and not np.allclose(predictions, recorded_predictions, atol=1e-3)
    rmse = np.sqrt(np.mean((recorded_predictions - columns["y"][test_rows]) ** 2))
    assert refitted.summary["test"]["rmse"] == pytest.approx(rmse, rel=1e-4)
    assert not list(refitted.folder.glob("trials/*refit*"))


@pytest.mark.slow
def test_final_model_is_independent_of_the_worker_count():
    for worker_count in (1, 2):
        search_table(create_columns(), workers=worker_count, set={"search.window": 3}, out=f"run-{worker_count}")
    assert Path("run-1/model.npz").read_bytes() == Path("run-2/model.npz").read_bytes()


@pytest.mark.slow
def test_finished_run_is_refitted_again_only_if_the_setting_changes(monkeypatch):
    columns = create_columns()
    model_path = search_table(columns, out="run").folder / "model.npz"
    refitted_bytes = model_path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(engine_refit, "_create_jobs", None)
        search_table(columns, out="run")
        result = search_table(columns, out="run", set={"trainer.refit": False})
    test_predictions = read_test_predictions(result)
    actual = hpsearch.load_model(result).predict(columns)[test_predictions["row"] - 1]
    assert actual == pytest.approx(test_predictions["prediction"], abs=1e-3)
    search_table(columns, out="run")
    assert model_path.read_bytes() == refitted_bytes


@pytest.mark.slow
def test_failed_refit_leaves_the_tested_model(monkeypatch, caplog):
    create_jobs = engine_refit._create_jobs

    def create_invalid_jobs(session, refit):
        jobs = create_jobs(session, refit)
        object.__setattr__(jobs[0], "params", {"layers": -1})
        return jobs

    monkeypatch.setattr(engine_refit, "_create_jobs", create_invalid_jobs)
    result = search_table(columns := create_columns())
    test_predictions = read_test_predictions(result)
    actual = hpsearch.load_model(result).predict(columns)[test_predictions["row"] - 1]
    assert actual == pytest.approx(test_predictions["prediction"], abs=1e-3)
    assert "failed when retrained with the held-out rows" in caplog.text


@pytest.mark.slow
def test_time_limit_reserves_at_most_the_budget_of_the_refit():
    objective = prepare_config(resolve_config(write_columns(create_columns()), target="y")).objective

    def estimate_seconds(trial_seconds):
        trials = [Trial(number, 1, {}, 0, score=1.0, duration_seconds=trial_seconds) for number in range(3)]
        return objective.estimate_refit_seconds(trials, worker_count=2, time_limit=13)

    # One predictor trains on all rows, and a trial on 5 × 68% of them.
    assert estimate_seconds(0.1) == pytest.approx(14 * 0.1 / 3.4 / 2)
    assert estimate_seconds(5) == pytest.approx(3)
