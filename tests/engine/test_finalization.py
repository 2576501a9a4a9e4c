"""Test that the final model, the test score and best.yaml all correspond to the best trial."""

import shutil

import numpy as np
import pytest

import hpsearch
from tests.helpers import build_trainer_config, write_blobs_csv, write_file

pytestmark = pytest.mark.slow

GRID = {"method": "grid"}


def build_config_with_validation_file(**settings):
    config = build_trainer_config(search=GRID, **settings)
    config["trainer"]["validation"] = str(write_blobs_csv("validation.csv", 60, seed=1))
    return config


def compute_validation_loss(run):
    probabilities = hpsearch.load_model(run).predict_proba("validation.csv")
    return -np.log(probabilities[np.arange(60), np.arange(60) % 3]).mean()


def test_reused_best_trial_gets_its_model_when_another_trial_is_truncated():
    config = build_config_with_validation_file(epochs=3000, space={"learning_rate": [0.003], "hidden_units": 8})
    first = hpsearch.run(config, quiet=True)
    config["space"]["learning_rate"] = [0.003, 1e-9]
    second = hpsearch.run(config, reuse=first, time="0.05s", workers=1, quiet=True)
    assert second.best_params["learning_rate"] == 0.003
    assert compute_validation_loss(second) == pytest.approx(second.best_score, rel=1e-4)


def test_model_of_another_trial_is_detected_and_replaced():
    other = hpsearch.run(build_config_with_validation_file(space={"learning_rate": 1e-9}), out="other", quiet=True)
    config = build_config_with_validation_file(space={"learning_rate": 0.03})
    result = hpsearch.run(config, quiet=True)
    shutil.copy(other.folder / "model.npz", result.folder / "trials/1/model.npz")
    assert compute_validation_loss(hpsearch.run(config, quiet=True)) == pytest.approx(result.best_score, rel=1e-4)
    shutil.rmtree(result.folder / "trials")
    shutil.copy(other.folder / "model.npz", result.folder / "model.npz")
    with pytest.raises(hpsearch.UserError, match="lacks the model of its best trial"):
        hpsearch.load_model(result)


def test_retrained_trial_with_different_score_is_ranked_by_new_score(monkeypatch, caplog):
    config = build_config_with_validation_file(space={"learning_rate": [0.3], "hidden_units": 33}, epochs=3)
    first = hpsearch.run(config, quiet=True)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Changes floating-point rounding, like another CPU.
    second = hpsearch.run(config, reuse=first, out="elsewhere", quiet=True)
    assert second.best_score != first.best_score
    assert compute_validation_loss(second) == pytest.approx(second.best_score, rel=1e-5)
    assert "when trained again" in caplog.text


def test_held_out_score_matches_saved_model_after_rollback_to_tied_stage():
    config = build_config_with_validation_file(space={"learning_rate": 0.01}, metric="val_accuracy")
    config["trainer"] |= {
        "validation": str(write_blobs_csv("validation.csv", 6, 1)),
        "test": str(write_blobs_csv("test.csv", 90, 2)),
    }
    first = hpsearch.babysit(config, stages=1, stage_epochs=5, quiet=True)
    second = hpsearch.babysit(config, back=0, set={"learning_rate": 0.02}, stage_epochs=5, quiet=True)
    assert first.best_score == second.best_score
    probabilities = hpsearch.load_model(second).predict_proba("test.csv")
    loss = -np.log(probabilities[np.arange(90), np.arange(90) % 3]).mean()
    assert second.summary["test"]["loss"] == pytest.approx(loss, rel=1e-4)


def test_best_yaml_runs_when_command_names_inactive_parameter():
    space = {"kernel": ["rbf", "poly"], "degree": {"values": [2, 3], "when": {"kernel": "poly"}}}
    space |= {"offset": {"min": 1, "max": 2, "when": {"degree": 3}}}
    write_file("s.sh", 'echo "m: $#"')
    config = {"command": "sh s.sh {kernel} -d {degree} -o {offset}", "metric": "m", "goal": "minimize", "space": space}
    result = hpsearch.run(config, quiet=True)
    rerun = hpsearch.run(result.folder / "best.yaml", quiet=True)
    assert (rerun.best_params, rerun.best_score) == (result.best_params, result.best_score) == ({"kernel": "rbf"}, 1)


def test_best_yaml_stops_at_epoch_where_best_trial_was_truncated():
    config = build_trainer_config(epochs=1_000_000, space={"learning_rate": 1e-6}, search=GRID | {"time": "0.2s"})
    truncated = hpsearch.run(config, quiet=True)
    rerun = hpsearch.run(truncated.folder / "best.yaml", set={"timeout": 30}, quiet=True)
    assert (rerun.best_score, rerun.trials[0]["epochs"]) == (truncated.best_score, truncated.trials[0]["epochs"])


def test_deleted_model_is_restored_bit_identically():
    config = build_trainer_config(epochs=40, space={"learning_rate": [0.05, 0.1], "hidden_units": 128})
    result = hpsearch.run(config, quiet=True)
    assert result.trials[0]["status"] == "stopped"
    model = (result.folder / "model.npz").read_bytes()
    shutil.rmtree(result.folder / "trials")
    hpsearch.run(config, quiet=True)
    assert (result.folder / "model.npz").read_bytes() == model
