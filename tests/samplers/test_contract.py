"""The contract of `Sampler`, tested for every entry of the registry and for an example implementation."""

import copy
import itertools
import math
import subprocess
import sys
from dataclasses import replace

import pytest

import hpsearch
from hpsearch.api.configs import resolve_config
from hpsearch.core.ranking import MetricConstraint, Ranking
from hpsearch.core.trial import Trial, TrialState, make_params_key
from hpsearch.engine.study import Study
from hpsearch.samplers.base import LossEstimate, SamplerPriors
from hpsearch.samplers.registry import SAMPLERS
from tests.helpers import (
    REPOSITORY_ROOT,
    UNIT_RANGE,
    build_function_config,
    build_search_space,
    build_subprocess_environment,
    simulate_search,
    write_file,
)
from tests.isolation import forbid_external_state
from tests.samplers.example_sampler import HillClimbingSampler

SPACE_ENTRIES = {
    "kind": ["a", "b", None],
    "x": UNIT_RANGE | {"points": 5},
    "rate": {"min": 1e-5, "max": 1, "scale": "log", "zero": 0.2, "points": 3},
    "depth": {"min": 1, "max": 3, "when": {"kind": "b"}},
    "fixed": 7,
}
CONSTRAINTS = ["x + rate < 1.5"]
FINITE_SPACES = [({"a": [1, 2, 3], "b": {"min": 1, "max": 4}}, 12), ({"a": 1}, 1)]
RANKINGS = {
    "one objective": Ranking("minimize"),
    "constraint": Ranking("minimize", metric_constraints=(MetricConstraint("size", "<=", 0.5),)),
    "two objectives": Ranking("minimize", secondary_objectives=(("size", "maximize"),)),
}
SAMPLER_CLASSES = SAMPLERS | {"example": HillClimbingSampler}


@pytest.fixture(params=SAMPLER_CLASSES)
def sampler_class(request):
    return SAMPLER_CLASSES[request.param]


@pytest.fixture
def space():
    return build_search_space(SPACE_ENTRIES, constraints=CONSTRAINTS)


def compute_loss(kind, x, rate, fixed, depth=0):
    return math.nan if x > 0.9 else (kind != "b") + (x - 0.3) ** 2 + rate + depth / 9


def create_sampler(sampler_class, space, seed=0):
    return sampler_class(space, space, seed, SamplerPriors())


def observe_point(sampler, number, params, objective=compute_loss):
    """Evaluate `objective` at `params`, and pass the result to `sampler` as trial `number`."""
    loss = objective(**params)
    trial = Trial(number, 1, params, 0, score=loss, metrics={"size": params.get("x", 0)})
    if math.isnan(loss):
        trial.mark_failed("The loss is NaN.", TrialState.DIVERGED)
    sampler.observe_trial(trial, LossEstimate(math.inf if trial.score is None else loss))


def suggest_point(sampler, observed, pending=()):
    """Return the first candidate of `sampler` that is in neither `observed` nor `pending`, or None if there is none."""
    excluded_keys = set(map(make_params_key, [*observed, *pending]))
    candidates = sampler.generate_candidates(len(observed) + len(pending) + 1, list(pending))
    return next((params for params in candidates if make_params_key(params) not in excluded_keys), None)


def run_sampler(sampler, trial_count, objective=compute_loss, pending_count=0):
    """Return up to `trial_count` points of `sampler`, evaluating `objective` at all but the latest `pending_count`."""
    observed, pending = [], []
    for _ in range(trial_count):
        if (params := suggest_point(sampler, observed, pending)) is None:
            break
        pending.append(params)
        if len(pending) > pending_count:
            observed.append(pending.pop(0))
            observe_point(sampler, len(observed), observed[-1], objective)
    return [*observed, *pending]


def get_trial_params(history):
    return [history.trials[number].params for number in sorted(history.trials)]


def test_same_seed_and_observations_give_same_points(sampler_class, space):
    first, second = (run_sampler(create_sampler(sampler_class, space), 10, pending_count=2) for _ in range(2))
    assert first == second


def test_new_instance_with_same_observations_proposes_same_point(sampler_class, space):
    *observed, expected = run_sampler(create_sampler(sampler_class, space), 10)
    sampler = create_sampler(sampler_class, space)
    for number, params in enumerate(observed, 1):
        observe_point(sampler, number, params)
    assert suggest_point(sampler, observed) == expected


def test_sampler_uses_no_files_clock_or_global_random_state(sampler_class, space):
    # The first run performs any lazy imports.
    expected = run_sampler(create_sampler(sampler_class, space), 8)
    with forbid_external_state():
        actual = run_sampler(create_sampler(sampler_class, space), 8)
    assert actual == expected


def test_sampler_does_not_modify_arguments(sampler_class, space):
    sampler = create_sampler(sampler_class, space)
    points = run_sampler(sampler, 8, pending_count=2)
    trial, pending = Trial(7, 1, points[6], 0, score=1.0, curve=[3.0, 2.0, 1.0]), points[7:]
    expected = copy.deepcopy((trial, pending, space))
    sampler.observe_trial(trial, LossEstimate(1.0))
    next(sampler.generate_candidates(9, pending))
    assert (trial, pending, space) == expected


@pytest.mark.parametrize("ranking_name", RANKINGS)
def test_every_candidate_is_valid(sampler_class, space, ranking_name):
    sampler = sampler_class(space, space, 0, SamplerPriors(ranking=RANKINGS[ranking_name]))
    points = run_sampler(sampler, 8)
    candidates = list(itertools.islice(sampler.generate_candidates(9, []), 30))
    assert (len(points), len(candidates)) == (8, 30)
    assert all(map(space.contains_params, points + candidates))


@pytest.mark.parametrize("pending_count", [3, 12])
def test_sampler_proposes_new_points_while_trials_are_pending(sampler_class, space, pending_count):
    points = run_sampler(create_sampler(sampler_class, space), 12, pending_count=pending_count)
    assert len(points) == 12
    assert all(map(space.contains_params, points))


@pytest.mark.parametrize(("entries", "point_count"), FINITE_SPACES)
@pytest.mark.parametrize("pending_count", [0, 3])
def test_candidates_end_only_when_space_is_exhausted(sampler_class, entries, point_count, pending_count):
    sampler = create_sampler(sampler_class, build_search_space(entries))
    assert len(run_sampler(sampler, 99, lambda **params: sum(params.values()), pending_count)) == point_count


@pytest.mark.parametrize("loss", [math.nan, 1.0], ids=["failed", "constant"])
def test_sampler_continues_after_uninformative_losses(sampler_class, space, loss):
    assert len(run_sampler(create_sampler(sampler_class, space), 10, lambda **params: loss)) == 10


def test_sampler_accepts_updated_estimates(sampler_class, space):
    sampler = create_sampler(sampler_class, space)
    points = run_sampler(sampler, 8)
    trial = Trial(2, 1, points[1], 0, TrialState.PRUNED, 5.0, 2, curve=[6.0, 5.0])
    sampler.observe_trial(trial, LossEstimate(4.0, extrapolated_fraction=0.8))
    sampler.observe_trial(replace(trial, state=TrialState.COMPLETE, score=-1.0), LossEstimate(-1.0))
    assert space.contains_params(suggest_point(sampler, points))


def test_candidates_stay_in_round_space_after_observations_outside_it(sampler_class, space):
    narrow_entries = SPACE_ENTRIES | {"x": {"min": 0.6, "max": 0.8, "points": 5}, "kind": ["b", None]}
    round_space = build_search_space(narrow_entries, constraints=CONSTRAINTS)
    sampler = sampler_class(round_space, space, 0, SamplerPriors())
    earlier_points = run_sampler(create_sampler(SAMPLERS["random"], space), 8)
    assert not all(map(round_space.contains_params, earlier_points))
    for number, params in enumerate(earlier_points, 1):
        observe_point(sampler, number, params)
    candidates = list(itertools.islice(sampler.generate_candidates(9, []), 20))
    assert len(candidates) == 20
    assert all(map(round_space.contains_params, candidates))


def test_losses_affect_only_points_after_predetermined_count(sampler_class, space):
    predetermined_count = create_sampler(sampler_class, space).predetermined_trial_count
    trial_count = (predetermined_count or 0) + 8
    points = run_sampler(create_sampler(sampler_class, space), trial_count)
    negated_points = run_sampler(
        create_sampler(sampler_class, space), trial_count, lambda **params: -compute_loss(**params)
    )
    assert points[:predetermined_count] == negated_points[:predetermined_count]
    assert (points != negated_points) == sampler_class.IS_ADAPTIVE


def test_only_grid_samplers_terminate_on_continuous_range(sampler_class):
    sampler = create_sampler(sampler_class, build_search_space({"x": UNIT_RANGE | {"points": 5}}))
    assert len(run_sampler(sampler, 8, lambda x: x)) == (5 if sampler_class.IS_GRID else 8)


@pytest.mark.parametrize("method", SAMPLERS)
def test_study_evaluates_valid_distinct_points(method, space):
    points = get_trial_params(simulate_search(compute_loss, SPACE_ENTRIES, 30, method=method, constraints=CONSTRAINTS))
    assert all(map(space.contains_params, points))
    assert len(set(map(make_params_key, points))) == 30


@pytest.mark.parametrize("method", SAMPLERS)
def test_study_points_do_not_depend_on_completion_order(method):
    sequential, parallel = (
        simulate_search(compute_loss, SPACE_ENTRIES, 20, worker_count, 1, window=3, method=method)
        for worker_count in (1, 3)
    )
    assert get_trial_params(sequential) == get_trial_params(parallel)


@pytest.mark.parametrize("method", SAMPLERS)
def test_resumed_study_proposes_same_point_as_uninterrupted_study(method):
    config = resolve_config({"function": "-", "goal": "minimize", "space": SPACE_ENTRIES, "search": {"method": method}})
    study = Study(config, simulate_search(compute_loss, SPACE_ENTRIES, 12, method=method))
    study.open_round(1, config.space, 13)
    assert study.ask().params == simulate_search(compute_loss, SPACE_ENTRIES, 13, method=method).trials[13].params


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize(("entries", "point_count"), FINITE_SPACES)
def test_study_exhausts_finite_space(method, entries, point_count):
    history = simulate_search(lambda **params: sum(params.values()), entries, 99, method=method)
    assert len(history.trials) == point_count


@pytest.mark.slow
def test_registry_entry_makes_new_sampler_available_to_configs():
    search = {"method": "hill_climbing", "trials": 6}
    write_file(
        "config.yaml", build_function_config("def objective(x):\n    return x", {"x": UNIT_RANGE}, search=search)
    )
    # The config schema reads `SAMPLERS` on import, so a new process registers the sampler before that import.
    script = """
from hpsearch.samplers.registry import SAMPLERS
from tests.samplers.example_sampler import HillClimbingSampler
SAMPLERS["hill_climbing"] = HillClimbingSampler
import hpsearch
hpsearch.report(hpsearch.run("config.yaml", out="run", workers=1))
"""
    environment = build_subprocess_environment() | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    summary = hpsearch.result("run").summary
    assert [trial["status"] for trial in summary["trials"]] == ["complete"] * 6
