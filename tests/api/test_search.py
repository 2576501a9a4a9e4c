"""Test reproducibility, budgets, time limits and trial reuse end to end, through `hpsearch.run` and `hpsearch.plan`."""

import json
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.clocks import TIME_LIMIT_CLOCK, create_polled_time_source, inject_clock
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    get_deterministic_fields,
    run_cli,
    sort_trials_by_number,
    write_blobs_csv,
    write_file,
)

pytestmark = pytest.mark.slow

GRID = {"method": "grid"}
QUADRATIC_SOURCE = "def objective(x): return (x - 0.3) ** 2"


def test_panda_caviar_and_dry_run_give_identical_trials():
    config = build_trainer_config(search={"method": "sobol", "trials": 5})
    config["space"] |= {"hidden_units": [200, 300], "dropout": 0.2}
    panda, caviar = (
        hpsearch.run(config, out=strategy, strategy=strategy, quiet=True) for strategy in ("panda", "caviar")
    )
    assert get_deterministic_fields(panda.trials) == get_deterministic_fields(caviar.trials)
    assert Path("panda/model.npz").read_bytes() == Path("caviar/model.npz").read_bytes()
    planned = json.loads(run_cli("run", write_file("c.yaml", config), "--dry-run", "--format", "json").stdout)["trials"]
    assert [trial["params"] for trial in planned] == [
        trial["params"] for trial in sorted(panda.trials, key=lambda trial: trial["trial"])
    ]
    assert not Path("runs").exists()


def test_final_model_is_from_best_epoch_and_test_rows_do_not_affect_search():
    write_blobs_csv("validation.csv", 60, seed=1)
    config = build_trainer_config(epochs=30, space={"learning_rate": 0.05, "hidden_units": 128})
    results = []
    for seed in (2, 3):
        config["trainer"] |= {"validation": "validation.csv", "test": str(write_blobs_csv(f"test{seed}.csv", 90, seed))}
        results.append(hpsearch.run(config | {"search": {"method": "grid"}}, quiet=True))
    assert get_deterministic_fields(results[0].trials) == get_deterministic_fields(results[1].trials)
    assert results[0].summary["test"] != results[1].summary["test"]
    curve = results[0].record.history.get_best_trial().curve
    probabilities = hpsearch.load_model(results[0]).predict_proba("validation.csv")
    assert -np.log(probabilities[np.arange(60), np.arange(60) % 3]).mean() == pytest.approx(min(curve), rel=1e-4)
    assert min(curve) < 0.9 * curve[-1]


def test_diverged_trial_stops_immediately_and_ranks_last():
    space = {"learning_rate": [1e9, 0.1], "optimizer": "sgd", "batch_norm": False}
    completed, diverged = hpsearch.run(build_trainer_config(space=space, search={"method": "grid"}), quiet=True).trials
    assert (completed["status"], diverged["status"], diverged["score"], diverged["epochs"]) == (
        "complete",
        "failed",
        None,
        1,
    )


def test_extended_search_equals_uninterrupted_search():
    config = build_function_config(QUADRATIC_SOURCE, {"x": UNIT_RANGE})
    hpsearch.run(config, trials=8, quiet=True)
    extended = hpsearch.run(config, trials=25, workers=3, quiet=True)
    assert get_deterministic_fields(extended.trials) == get_deterministic_fields(
        hpsearch.run(config, trials=25, out="at-once", quiet=True).trials
    )


def test_exhausted_space_is_reported(capsys):
    assert len(hpsearch.run(build_function_config(QUADRATIC_SOURCE, {"x": [1, 2, 3]})).trials) == 3
    assert "used up" in capsys.readouterr().err


def test_reuse_imports_trials_inside_new_space():
    source_result = hpsearch.run(build_function_config(QUADRATIC_SOURCE, {"x": [1, 2, 3, 4]}), quiet=True)
    result = hpsearch.run(build_function_config(QUADRATIC_SOURCE, {"x": [3, 4, 5]}), reuse=source_result, quiet=True)
    assert [(trial["params"]["x"], trial["round"]) for trial in result.trials] == [(3, 0), (4, 0), (5, 1)]
    with pytest.raises(UserError, match=r"objective\.py changed"):
        hpsearch.run(build_function_config(QUADRATIC_SOURCE + " + 1", {"x": [3, 4]}), reuse=source_result)


def test_time_limit_yields_best_trial_even_if_none_finishes(monkeypatch):
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, create_polled_time_source(lambda: True, step_seconds=0.01))
    result = hpsearch.run(
        build_trainer_config(epochs=1_000_000, search={"time": "0.1s", "early_stopping": False}), quiet=True
    )
    assert result.trials[0]["status"] == "stopped"
    assert len(hpsearch.load_model(result).predict("blobs.csv")) == 300


def test_run_and_refine_record_time_limit():
    hpsearch.run(build_function_config(QUADRATIC_SOURCE, {"x": UNIT_RANGE}), time="0.2s", quiet=True)
    run_cli("refine", "--time", "0.3s")
    rounds = hpsearch.result().record.history.rounds
    assert [
        (search_round.max_trials, search_round.time_limit, search_round.end_reason) for search_round in rounds.values()
    ] == [(None, 0.2, "time"), (None, 0.3, "time")]


def test_dry_run_lists_initial_trials_of_trainer():
    config = build_trainer_config(search={"trials": 9, "window": 1})
    planned = hpsearch.plan(config).points
    trained = sorted(hpsearch.run(config, quiet=True).trials, key=lambda trial: trial["trial"])
    assert 5 <= len(planned) < 9
    assert [trial["params"] for trial in trained[: len(planned)]] == planned


@pytest.mark.parametrize("config_format", ["python", "yaml"])
def test_categorical_values_keep_their_types_after_resume(config_format):
    values = [{0: 1, 1: 5}, {"0": 1, True: None}, (1, (2, 3)), [1, [2, 3]], {"$tuple": [1]}]
    source = """
    def objective(x, y):
        assert y == {1: (2,)}
        open("received", "a").write(repr(x) + "\\n")
        return len(repr(x))
    """
    config = build_function_config(source, {"x": values, "y": {"value": {1: (2,)}}}, search=GRID, name="c")
    if config_format == "yaml":
        text = "[{0: 1, 1: 5}, {'0': 1, true: null}, !tuple [1, !tuple [2, 3]], [1, [2, 3]], {$tuple: [1]}]"
        space = f"space:\n  x: {text}\n  y: {{value: {{1: !tuple [2]}}}}\n"
        config = write_file(
            "c.yaml", f"function: objective.py:objective\ngoal: minimize\nsearch: {{method: grid}}\n{space}"
        )
    hpsearch.run(config, trials=2, quiet=True)
    result = hpsearch.confirm(hpsearch.run("runs/c/config.yaml", trials=5, quiet=True), top=5, seeds=2, quiet=True)
    assert sorted(Path("received").read_text().splitlines()) == sorted(map(repr, values * 3))
    assert repr([trial["params"]["x"] for trial in sort_trials_by_number(hpsearch.result(result))]) == repr(values)
    assert json.loads(hpsearch.report(result, format="json"))["trials"]
