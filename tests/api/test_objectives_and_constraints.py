"""Tests of runs that have several objectives, or constraints on measured metrics."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.core.ranking import MetricConstraint, Ranking, parse_metric_constraints
from hpsearch.core.trial import Trial
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    collapse_whitespace,
    get_deterministic_fields,
    run_cli,
    simulate_search,
    sort_trials_by_number,
    write_file,
)
from tests.samplers.objectives import TWO_OBJECTIVES, UNIT_CUBE

LOSS_AND_SIZE_SOURCE = """
def objective(x, y, z):
    return {"loss": (1 - x) ** 2 + (y - 0.3) ** 2 + (z - 0.6) ** 2, "size": 10 ** (3 * x)}
"""
SEED_DEPENDENT_SIZE_SOURCE = """
def objective(x, trial):
    return {"loss": x, "size": 5 if x > 1 or trial.seed == 7 else 20}
"""


def find_non_dominated_keys(points):
    """Return the keys of `points` whose objective vectors are Pareto-optimal under minimization, by brute force."""
    return {
        key
        for key, point in points.items()
        if not any(all(np.less_equal(other, point)) and any(np.less(other, point)) for other in points.values())
    }


@pytest.mark.slow
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 4), min_size=1, max_size=15))
def test_pareto_front_and_trial_order_match_definitions(rows):
    ranking = Ranking("maximize", "best", (("b", "minimize"), ("c", "maximize")), (MetricConstraint("d", "<", 3),))
    trials = [
        Trial(number, 1, {}, 0, score=a, metrics={"b": b, "c": c, "d": d}) for number, (a, b, c, d) in enumerate(rows)
    ]
    front = find_non_dominated_keys({number: (-a, b, -c) for number, (a, b, c, d) in enumerate(rows) if d < 3})
    assert {trial.number for trial in ranking.compute_pareto_front(trials)} == front
    sorted_trials = ranking.sort_trials(trials)
    assert [max(2, trial.metrics["d"]) for trial in sorted_trials] == sorted(max(2, row[3]) for row in rows)
    assert not front or sorted_trials[0].number in front


def test_trial_score_comes_from_best_feasible_epoch():
    reports = [{"score": 3, "recall": 0.9}, {"score": 2, "recall": 0.8}, {"score": 1, "recall": 0.5}]
    history = simulate_search(lambda x: reports, {"x": UNIT_RANGE}, 1, epochs=3, require="recall > 0.7")
    assert history.get_best_trial().score == 2


@pytest.mark.slow
@pytest.mark.parametrize("worker_count", [1, 3])
def test_pareto_front_is_reported_and_unaffected_by_resume(worker_count):
    config = build_function_config(
        LOSS_AND_SIZE_SOURCE, UNIT_CUBE, require="size < 500", search={"window": 3}, **TWO_OBJECTIVES
    )
    result = hpsearch.run(config, trials=16, out="uninterrupted", quiet=True)
    hpsearch.run(config, trials=9, workers=worker_count, out="resumed", quiet=True)
    resumed = hpsearch.run(config, trials=16, workers=worker_count, out="resumed", quiet=True)
    expected_fields = get_deterministic_fields(sort_trials_by_number(result))
    assert get_deterministic_fields(sort_trials_by_number(resumed)) == expected_fields

    feasible_points = {
        trial["trial"]: (trial["score"], trial["metrics"]["size"])
        for trial in result.trials
        if trial["metrics"]["size"] < 500
    }
    expected_front, feasible_count = find_non_dominated_keys(feasible_points), len(feasible_points)
    assert set(result.summary["pareto"]) == expected_front == {trial["trial"] for trial in result.front}
    assert [trial["feasible"] for trial in result.trials] == [True] * feasible_count + [False] * (16 - feasible_count)
    rows = csv.DictReader(io.StringIO(hpsearch.report(result, format="csv")))
    assert {int(row["trial"]) for row in rows if row["pareto"] == "true"} == expected_front
    assert "Pareto front" in hpsearch.report(result)


@pytest.mark.slow
def test_refined_space_contains_entire_pareto_front():
    config = build_function_config(LOSS_AND_SIZE_SOURCE, UNIT_CUBE, **TWO_OBJECTIVES)
    result = hpsearch.run(config, trials=25, quiet=True)
    _, space = hpsearch.next_ranges(result)
    assert all(space.contains_params(trial["params"]) for trial in result.front)
    assert len(hpsearch.refine(result, trials=5, quiet=True).trials) == 30


@pytest.mark.slow
def test_least_violating_trial_is_reported_when_none_is_feasible():
    write_file("c.yaml", build_function_config(LOSS_AND_SIZE_SOURCE, UNIT_CUBE, metric="loss", require=["size <= 0.5"]))
    summary = json.loads(run_cli("run", "c.yaml", "--trials", 10, "--format", "json").stdout)
    first_trial = summary["trials"][0]
    assert (summary["winner"], summary["pareto"]) == (None, None)
    assert first_trial["metrics"]["size"] == min(trial["metrics"]["size"] for trial in summary["trials"])
    report = collapse_whitespace(run_cli("report").stdout)
    assert f"No trial meets size <= 0.5. The nearest is trial {first_trial['trial']}" in report
    assert "No trial is feasible" in hpsearch.report(format="html")
    assert len(hpsearch.run("c.yaml", trials=12, quiet=True).trials) == 12
    assert len(hpsearch.refine(trials=2, quiet=True).trials) > 12


@pytest.mark.slow
def test_finalist_that_is_infeasible_on_new_seeds_is_not_best():
    config = build_function_config(
        SEED_DEPENDENT_SIZE_SOURCE, {"x": [1, 2, 3, 4]}, metric="loss", require="size<10", trial_seed=7
    )
    result = hpsearch.run(config, quiet=True)
    confirmed = hpsearch.confirm(result, seeds=2, quiet=True)
    assert (result.best_params, confirmed.best_params, confirmed.best_score) == ({"x": 1}, {"x": 2}, 2)
    verdicts = [finalist["verdict"] for finalist in confirmed.summary["confirmation"]["finalists"]]
    assert verdicts == ["better", "beaten", "infeasible"]
    assert (confirmed.trials[-1]["params"], confirmed.trials[-1]["feasible"]) == ({"x": 1}, False)


@pytest.mark.slow
def test_confirm_removes_trials_that_are_dominated_on_new_seeds():
    source = "def objective(x, trial):\n    return x, 4 - x if trial.seed == 7 else {1: 3, 2: 9, 3: 1}[x]"
    result = hpsearch.run(build_function_config(source, {"x": [1, 2, 3]}, trial_seed=7, **TWO_OBJECTIVES), quiet=True)
    confirmed = hpsearch.confirm(result, seeds=2, quiet=True)
    assert [trial["params"]["x"] for trial in result.front] == [1, 2, 3]
    assert [trial["params"]["x"] for trial in confirmed.front] == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("position", ["before", "after"])
def test_secondary_metric_of_command_is_parsed_before_or_after_epochs(position):
    lines = [
        "print(f'Latency (ms): {width * 2}')",
        "for e in range(5): print(f'epoch {e + 1} val_acc: {width / 9 - 0.5 ** e / 9}')",
    ]
    body = "\n".join(lines if position == "before" else reversed(lines))
    write_file("train.py", f"import sys\nwidth = int(sys.argv[1])\n{body}")
    config = {
        "command": "python train.py {width}",
        "epochs": 5,
        "space": {"width": [1, 3, 5, 7, 8]},
        "metric": ["val_acc", "latency_ms"],
        "goal": ["maximize", "minimize"],
        "require": "latency_ms <= 10",
    }
    front = hpsearch.run(config, quiet=True).front
    actual = [(trial["params"]["width"], trial["metrics"]["latency_ms"], trial["epochs"]) for trial in front]
    assert actual == [(5, 10, 5), (3, 6, 5), (1, 2, 5)]


@pytest.mark.slow
def test_every_model_on_pareto_front_can_be_loaded_and_exported():
    space = {"hidden_units": [1, 2, 4, 16], "layers": 1, "learning_rate": 0.03}
    result = hpsearch.run(build_trainer_config(space=space, metric=["val_loss", "weights"]), quiet=True)
    assert len(result.front) > 2
    for trial in result.front:
        [network] = hpsearch.load_model(result, trial=trial["trial"]).predictors
        weight_count = sum(weights.size + biases.size for weights, biases in network.folded_layers)
        assert weight_count == trial["metrics"]["weights"]
    smallest_number = result.front[-1]["trial"]
    smallest_predictions = run_cli("predict", result.folder, "blobs.csv", "--trial", smallest_number).stdout
    assert smallest_predictions != run_cli("predict", result.folder, "blobs.csv").stdout
    assert f"trial-{smallest_number}.onnx" in run_cli("export", "--trial", smallest_number).stdout
    assert "It has those of" in run_cli("export", "--trial", 99, expected_exit_code=2).stderr


@pytest.mark.slow
def test_default_search_trains_only_networks_within_weight_constraint():
    result = hpsearch.run("iris", trials=14, set={"require": ["weights <= 1500"]}, quiet=True)
    assert all(trial["feasible"] for trial in result.trials)
    assert result.summary["ensemble"] is None


@pytest.mark.slow
def test_decision_threshold_satisfies_recall_constraint():
    overrides = {"metric": "val_precision", "require": "val_recall >= 0.995"}
    result = hpsearch.run("breast_cancer", trials=1, set=overrides, quiet=True)
    assert result.trials[0]["metrics"]["val_recall"] >= 0.995


def test_reversed_and_chained_constraints_are_parsed():
    assert parse_metric_constraints("1e3>=top-1 acc") == [MetricConstraint("top-1 acc", "<=", 1000)]
    expected = [MetricConstraint("x", ">", -2), MetricConstraint("x", "<=", 50_000)]
    assert parse_metric_constraints("-2 < x ≤ 50_000") == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"metric": ["a", "b"]}, "one for each"),
        ({"metric": list("abcde"), "goal": ["minimize"] * 5}, "may have 4"),
        ({"metric": ["a", "b"], "goal": ["minimize", "least"]}, "goal"),
        ({"require": "size == 3"}, "compare one metric"),
        ({"require": "size <= 10ms"}, "plain number"),
        ({"require": "x <= 0.5"}, "constraints"),
        ({"metric": "loss", "require": "sise <= 5"}, "no 'sise'.*Did you mean 'size'"),
    ],
    ids=str,
)
def test_invalid_objectives_and_constraints_raise_user_error(overrides, message):
    with pytest.raises(UserError, match=message):
        hpsearch.run(build_function_config(LOSS_AND_SIZE_SOURCE, UNIT_CUBE) | overrides, quiet=True)
