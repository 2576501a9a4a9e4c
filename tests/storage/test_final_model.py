"""Test that the final model of a finished command remains usable until a better model replaces it."""

import shutil

import pytest

import hpsearch
from tests.helpers import build_trainer_config, run_cli, write_file

pytestmark = pytest.mark.slow


@pytest.fixture
def ensemble_config():
    config = build_trainer_config(search={"method": "random", "trials": 5})
    config["trainer"] = {"data": config["trainer"]["data"], "target": "kind", "ensemble": True, "folds": 2}
    return write_file("ensemble.yaml", config)


def test_ensemble_is_replaced_only_by_one_with_lower_loss(ensemble_config):
    first_result = hpsearch.run(ensemble_config, quiet=True)
    model_bytes, losses = (
        (first_result.folder / "model.npz").read_bytes(),
        [first_result.summary["ensemble"]["metrics"]["val_loss"]],
    )
    assert len(first_result.summary["ensemble"]["members"]) > 1
    shutil.rmtree(first_result.folder / "trials")
    second_result = hpsearch.run(ensemble_config, quiet=True)
    assert (first_result.folder / "model.npz").read_bytes() == model_bytes
    assert (second_result.summary["ensemble"], second_result.summary["test"]) == (
        first_result.summary["ensemble"],
        first_result.summary["test"],
    )
    for trial_count in (6, 12):
        losses.append(
            hpsearch.run(ensemble_config, trials=trial_count, quiet=True).summary["ensemble"]["metrics"]["val_loss"]
        )
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0]


def test_predict_uses_last_finished_model_after_interrupted_run(ensemble_config, monkeypatch):
    best_params = hpsearch.run(ensemble_config, trials=2, quiet=True).best_params
    finished_prediction = run_cli("predict", "blobs", "blobs.csv")

    def raise_interrupt(session):
        raise KeyboardInterrupt

    monkeypatch.setattr("hpsearch.api.search.save_final_outputs", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        hpsearch.run(ensemble_config, trials=12, quiet=True)
    assert hpsearch.result("blobs").best_params != best_params
    interrupted_prediction = run_cli("predict", "blobs", "blobs.csv")
    assert interrupted_prediction.stdout == finished_prediction.stdout
    assert ("last finished model" in interrupted_prediction.stderr, finished_prediction.stderr) == (True, "")
