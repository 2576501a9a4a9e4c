"""Test that `babysit` trains one model in stages, which are specified by arguments, at a prompt or automatically."""

from pathlib import Path

import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import build_function_config, build_trainer_config, run_cli, write_file

SPACE = {"learning_rate": {"min": 1e-6, "max": 100, "scale": "log", "start": 0.002}, "dropout": 0.2, "lr_decay": 0.1}
STATEFUL_SOURCE = """
def objective(lr, trial):
    state = trial.directory / "x.txt"
    x = float(state.read_text()) if trial.first_epoch else 1.0
    while True:
        x -= lr * x
        state.write_text(repr(x))
        yield abs(x)
"""


def get_schedule_curve(result):
    return [score for stage in result.summary["schedule"] for score in stage["curve"]]


@pytest.mark.slow
def test_staged_training_equals_uninterrupted_training():
    config = build_trainer_config(space=SPACE, epochs=12)
    uninterrupted = hpsearch.babysit(config, stages=1, stage_epochs=12, out="straight", quiet=True)
    for _ in range(2):
        staged = hpsearch.babysit(config, stages=2, stage_epochs=3, out="staged", quiet=True)
    assert get_schedule_curve(staged) == get_schedule_curve(uninterrupted)
    assert Path("staged/model.npz").read_bytes() == Path("straight/model.npz").read_bytes()


@pytest.mark.slow
def test_changes_are_recorded_replayed_and_reported_with_bounded_disk_use():
    config = write_file("c.yaml", build_trainer_config(space=SPACE))
    before = hpsearch.babysit(config, stages=30, quiet=True)
    assert len(list((before.folder / "stages").iterdir())) <= 14
    assert (
        "▲ epoch 3 (stage 31): learning_rate=0.05"
        in run_cli("babysit", config, "--back", 2, "--set", "learning_rate=0.05").stdout
    )
    after = hpsearch.result()
    assert get_schedule_curve(after)[:2] == get_schedule_curve(before)[:2]
    assert (len(get_schedule_curve(after)), after.trials[0]["epochs"]) == (3, 31)
    assert "same bits" in run_cli("babysit", config, "--replay").stderr
    assert len(hpsearch.load_model(after).predict("blobs.csv")) == 300
    assert "learning_rate=0.05" in hpsearch.report(after, format="html")
    with pytest.raises(UserError, match="shape"):
        hpsearch.babysit(config, set={"hidden_units": 9}, quiet=True)


@pytest.mark.slow
def test_prompt_prints_diagnosis_after_each_command(capsys):
    commands = iter(
        [
            "nonsense",
            "optimizer=sgd learning_rate=1e15",
            "learning_rate=1e-12 bn_momentum=0 dropout=0 batch_size=999 4",
            "back 1",
            "q",
        ]
    )
    result = hpsearch.babysit(build_trainer_config(space=SPACE), stage_epochs=2, ask=lambda: next(commands))
    output = capsys.readouterr().err
    for expected_text in ("Improving", "not a command", "Diverging", "Stalled", "train_loss"):
        assert expected_text in output
    assert len(get_schedule_curve(result)) == 2


@pytest.mark.slow
def test_higher_dropout_is_not_diagnosed_as_divergence(capsys):
    config = build_trainer_config(space={"learning_rate": 0.01, "hidden_units": 32})
    hpsearch.babysit(config, stages=1, stage_epochs=20, quiet=True)
    before, after = hpsearch.babysit(config, set={"dropout": 0.7}, stage_epochs=2).summary["schedule"]
    assert after["train_curve"][-1] > 2 * before["train_curve"][-1]
    assert "Diverging" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("start", [1e-5, 30])
def test_auto_recovers_from_bad_learning_rate_within_budget(start):
    config = build_trainer_config(space={"learning_rate": SPACE["learning_rate"] | {"start": start}}, epochs=10)
    result = hpsearch.babysit(config, auto=True, quiet=True)
    assert result.trials[0]["epochs"] <= 40
    assert result.best_score < 0.4


@pytest.mark.slow
def test_function_resumes_from_state_in_trial_directory():
    config = build_function_config(STATEFUL_SOURCE, {"lr": {"min": 0.01, "max": 1.0, "start": 0.5}}, epochs=20)
    hpsearch.babysit(config, stages=2, quiet=True)
    assert get_schedule_curve(hpsearch.babysit(config, back=1, set={"lr": 0.75}, quiet=True)) == [
        0.5,
        0.25,
        0.0625,
        0.015625,
    ]


def test_babysit_rejects_repeats():
    with pytest.raises(hpsearch.UserError, match="one seed"):
        hpsearch.babysit(build_trainer_config(repeats=2), stages=1, quiet=True)
