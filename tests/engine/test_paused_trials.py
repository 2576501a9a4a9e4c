"""End-to-end tests of the resumption of paused trials. Checkpoints must affect only the training time."""

import csv
import sys
from functools import partial
from pathlib import Path

import pytest

import hpsearch
from hpsearch.storage.artifacts import ArtifactStore, RetentionPolicy
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    collapse_whitespace,
    run_cli,
    sort_trials_by_number,
    write_file,
)

# `SCRIPT` serves as a function and as a command objective. It appends one character to trained.txt per trained epoch.
SCRIPT = """
import json, os, sys, time
from pathlib import Path

def train_model(warm_up, directory, first_epoch, epochs, epoch_seconds=0.0):
    checkpoint = Path(directory, "state.json")
    state = json.loads(checkpoint.read_text()) if first_epoch else {"epoch": 0, "gap": 1.0}
    assert state["epoch"] == first_epoch and epochs == 12
    for epoch in range(first_epoch + 1, epochs + 1):
        time.sleep(epoch_seconds)
        if os.path.exists("outage") and (first_epoch or len(Path("trained.txt").read_text()) > 18):
            raise OSError("the disk is unavailable")
        state = {"epoch": epoch, "gap": state["gap"] * (0.2 if epoch > warm_up else 1)}
        checkpoint.write_text(json.dumps(state))
        with open("trained.txt", "a") as log:
            log.write(".")
        final_loss = 0.3 - warm_up / 30
        yield final_loss + (1 - final_loss) * state["gap"]

def objective(warm_up, trial):
    for loss in train_model(warm_up, trial.directory, trial.first_epoch, trial.epochs):
        print("loss", loss)
        yield loss

if __name__ == "__main__":
    warm_up, directory, first_epoch, epochs, epoch_seconds, style = sys.argv[1:]
    losses = train_model(int(warm_up), directory, int(first_epoch), int(epochs), float(epoch_seconds))
    for epoch, loss in enumerate(losses, int(first_epoch) + 1):
        if style == "file":
            with open(f"{directory}/history.csv", "a") as stream:
                stream.write("epoch,loss\\n" * (epoch == 1) + f"{epoch},{loss}\\n")
        else:
            print({"bare": "", "counted": f"[{epoch}/12]", "from 0": f"epoch {epoch - 1}"}[style], "loss:", loss)
"""
PRUNED_GRID_SEARCH = {"method": "grid", "early_stopping": True}


def build_script_config(**entries):
    space = {"warm_up": [0, 4, 6]}
    return build_function_config(SCRIPT, space, epochs=12, metric="loss", search=PRUNED_GRID_SEARCH) | entries


def build_command_config(style, epoch_seconds):
    placeholders = ["{warm_up}", "{directory}", "{first_epoch}", "{epochs}"]
    command = [sys.executable, "objective.py", *placeholders, str(epoch_seconds), style]
    metric_source = {"metrics_from": "{directory}/history.csv"} if style == "file" else {}
    return build_script_config(
        space={"warm_up": [0, 6]}, function=None, command=command, resumable=True, **metric_source
    )


def run_search(config, **options):
    """Reset the count of trained epochs, and return the result of a search with `config`."""
    Path("trained.txt").write_text("")
    return hpsearch.run(config, quiet=True, **options)


def count_trained_epochs():
    return len(Path("trained.txt").read_text())


def get_trial_results(result):
    return [
        (trial.params, trial.state, trial.score, trial.epoch_count, trial.curve, trial.resume_epochs)
        for _, trial in sorted(result.record.history.trials.items())
    ]


@pytest.mark.slow
def test_resumable_function_trains_each_epoch_once_with_same_results():
    restarted = run_search(build_script_config(resumable=False), out="restarted")
    restarted_epoch_count = count_trained_epochs()
    resumed = run_search(build_script_config(resumable=True), out="resumed")
    resumed_epoch_count = count_trained_epochs()

    assert get_trial_results(resumed) == get_trial_results(restarted)
    assert resumed.best_params == {"warm_up": 6}
    assert resumed_epoch_count == sum(trial["epochs"] for trial in resumed.trials)
    assert restarted_epoch_count - resumed_epoch_count == sum(sum(trial["resumed_at"]) for trial in resumed.trials) > 0
    with open("resumed/trials/3/curve.csv") as stream:
        rows = [(int(row["epoch"]), float(row["loss"])) for row in csv.DictReader(stream)]
    assert rows == list(enumerate(resumed.record.history.trials[3].curve, 1))
    assert Path("resumed/trials/3/log.txt").read_text().count("loss") == 12
    assert sorted(path.name for path in Path("resumed/trials").iterdir()) == ["1", "2", "3"]
    assert "Resumed after epoch" in collapse_whitespace(hpsearch.show(resumed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "epoch_seconds"), [("bare", 0.15), ("counted", 0.15), ("from 0", 0.15), ("file", 0.25), ("bare", 0)]
)
def test_resumed_command_matches_function_even_if_it_trained_past_pruning_epoch(style, epoch_seconds):
    expected = run_search(build_script_config(space={"warm_up": [0, 6]}), out="function")
    result = run_search(build_command_config(style, epoch_seconds))
    assert get_trial_results(result) == get_trial_results(expected)
    assert result.trials[0]["resumed_at"]


@pytest.mark.slow
def test_command_with_slow_epochs_resumes_from_checkpoint():
    result = run_search(build_command_config("bare", epoch_seconds=0.4))
    assert result.trials[0]["resumed_at"]
    assert count_trained_epochs() == 24


@pytest.mark.slow
def test_trial_with_deleted_checkpoint_restarts():
    result = run_search(build_script_config(resumable=True, keep=1), out="resumable")
    assert get_trial_results(result) == get_trial_results(run_search(build_script_config()))


@pytest.mark.slow
def test_outage_during_resumption_preserves_scores_and_checkpoints():
    expected = run_search(build_script_config(resumable=True), out="expected")
    write_file("outage", "")
    with pytest.raises(hpsearch.UserError):
        run_search(build_script_config(resumable=True), out="run")
    statuses = [trial["status"] for trial in sort_trials_by_number(hpsearch.result("run"))]
    assert statuses == ["complete", "stopped", "stopped"]
    Path("outage").unlink()
    result = run_search(build_script_config(resumable=True), out="run")
    assert get_trial_results(result) == get_trial_results(expected)


@pytest.mark.slow
def test_unreadable_checkpoint_restarts_trial_and_logs_warning(caplog):
    expected = run_search(build_script_config(), out="expected")
    config = build_script_config(resumable=True)
    write_file("objective.py", SCRIPT.replace("json.loads(checkpoint.read_text())", "open('missing')"))
    assert get_trial_results(run_search(config)) == get_trial_results(expected)
    assert "so it starts over. FileNotFoundError" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("method", ["random", "coarse_to_fine"])
def test_reuse_without_early_stopping_completes_pruned_trials(method):
    def get_params_and_seeds(result):
        return [(trial["params"], trial["seed"]) for trial in sort_trials_by_number(result)]

    source = "def objective(x):\n    yield from (x + 1 / epoch for epoch in range(1, 21))"
    config = build_function_config(source, {"x": UNIT_RANGE | {"max": 9.0}}, epochs=20)
    first = hpsearch.run(config | {"search": {"trials": 6}}, out="first", quiet=True)
    assert sum(trial["status"] == "stopped" for trial in first.trials) > 1

    unpruned_config = config | {"search": {"method": method, "trials": 2, "early_stopping": False}}
    second = hpsearch.run(unpruned_config, reuse=first, out="second", quiet=True)
    assert [trial["epochs"] for trial in second.trials] == [20] * 8
    assert get_params_and_seeds(second)[:6] == get_params_and_seeds(first)

    extended = hpsearch.run(unpruned_config, reuse=first, out="second", trials=3, quiet=True)
    assert len(extended.record.history.steps) == len(second.record.history.steps) + 1


@pytest.mark.slow
def test_trainer_resumes_bit_exactly_and_limits_checkpoint_count(monkeypatch):
    space = {"learning_rate": [0.03, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3], "lr_schedule": "cosine", "dropout": 0.1}
    unpruned_config = build_trainer_config(space=space, epochs=20, search={"method": "grid"})
    unpruned_trials = hpsearch.run(unpruned_config, out="unpruned", quiet=True).record.history.trials

    checkpoint_counts, commit_trial = [], ArtifactStore.commit_trial

    def commit_and_count_checkpoints(store, trial):
        commit_trial(store, trial)
        checkpoint_counts.append(len(list(Path("pruned").rglob("state-*"))))

    monkeypatch.setattr("hpsearch.api.run_context.RetentionPolicy", partial(RetentionPolicy, max_checkpoint_count=2))
    monkeypatch.setattr(ArtifactStore, "commit_trial", commit_and_count_checkpoints)
    config = build_trainer_config(space=space, epochs=20, search=PRUNED_GRID_SEARCH)
    trials = hpsearch.run(config, out="pruned", workers=1, quiet=True).record.history.trials
    assert sum(bool(trial.resume_epochs) for trial in trials.values()) > 2
    for number, trial in trials.items():
        assert trial.curve == unpruned_trials[number].curve[: trial.epoch_count]
    assert max(checkpoint_counts) == 2
    assert not list(Path("pruned").rglob("state-*"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"command": "echo {x} {directory}"}, "Add 'epochs:'"),
        ({"command": "echo {x}", "epochs": 3}, "Pass {directory}"),
        ({"function": "objective.py:objective"}, "needs a parameter named trial"),
    ],
)
def test_resumable_config_requires_epochs_and_checkpoint_directory(config, message):
    write_file("objective.py", "def objective(x): yield x")
    write_file("c.yaml", config | {"resumable": True, "metric": "loss", "goal": "minimize", "space": {"x": UNIT_RANGE}})
    with pytest.raises(hpsearch.UserError) as raised:
        hpsearch.run("c.yaml", quiet=True)
    assert message in str(raised.value)


@pytest.mark.slow
def test_progress_output_counts_resumed_trial_once():
    stderr = run_cli("run", write_file("c.yaml", build_script_config())).stderr
    assert "resumed from" in stderr
    assert "[3/3]" in stderr
    assert "[4/3]" not in stderr
