"""The contract of `Pruner`, tested for every entry of the registry and for an example implementation."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import hpsearch
from hpsearch.core.job import OverfittingRule
from hpsearch.core.ranking import MetricConstraint, Ranking
from hpsearch.core.trial import Trial, TrialState
from hpsearch.pruners.registry import PRUNERS, select_pruner_class
from tests.helpers import (
    REPOSITORY_ROOT,
    UNIT_RANGE,
    build_function_config,
    build_search_space,
    build_subprocess_environment,
    sort_trials_by_number,
    write_file,
)
from tests.isolation import forbid_external_state
from tests.pruners.example_pruner import DECISION_EPOCH, MedianPruner

EPOCH_COUNT = 30
TRIAL_COUNT = 40
SPACE_ENTRIES = {"warmup": [0, 8], "x": UNIT_RANGE, "size": [1, 2, 3]}
RANKINGS = {
    "minimize": Ranking("minimize"),
    "maximize": Ranking("maximize", "last"),
    "constraint": Ranking("minimize", metric_constraints=(MetricConstraint("size", "<=", 2),)),
    "two objectives": Ranking("minimize", secondary_objectives=(("size", "minimize"),)),
}
PRUNER_CLASSES = (*PRUNERS, MedianPruner)
SUPPORTED_CASES = [
    pytest.param((pruner_class, ranking, overfitting_rule), id=f"{pruner_class.__name__}-{name}-{overfitting_rule}")
    for pruner_class in PRUNER_CLASSES
    for name, ranking in RANKINGS.items()
    for overfitting_rule in (None, OverfittingRule(3, 0.1))
    if pruner_class.supports_ranking(ranking)
]
SELECTION_METHODS = ["select_trial_to_resume", "select_remaining_contender", "select_best_paused_trial"]


@pytest.fixture(params=SUPPORTED_CASES)
def pruner_factory(request):
    pruner_class, ranking, overfitting_rule = request.param
    space = build_search_space(SPACE_ENTRIES)
    return lambda: pruner_class(space, ranking, EPOCH_COUNT, overfitting_rule)


def compute_loss_curve(params):
    """Return the non-increasing loss curve for `params`. A larger `warmup` delays the decrease and lowers its limit."""
    final_loss = 0.3 - params["warmup"] / 40 + params["x"] / 2
    epochs = np.arange(1, EPOCH_COUNT + 1)
    return (final_loss + (1 - final_loss) * np.exp(-np.maximum(epochs - params["warmup"], 0))).tolist()


def find_pruning_epoch(rule, params, first_epoch=1):
    """Return the first epoch from `first_epoch` at which `rule` prunes a trial with `params`, or else `EPOCH_COUNT`."""
    losses, metrics = compute_loss_curve(params), {"size": params["size"]}
    for epoch in range(first_epoch, EPOCH_COUNT):
        if rule and rule.should_prune(losses[:epoch], losses[:epoch], metrics):
            return epoch
    return EPOCH_COUNT


def create_trial(number, params, ranking, epoch_count):
    curve = [ranking.to_score(loss) for loss in compute_loss_curve(params)[:epoch_count]]
    state = TrialState.COMPLETE if epoch_count == EPOCH_COUNT else TrialState.PRUNED
    return Trial(number, 1, params, 0, state, curve[-1], epoch_count, metrics={"size": params["size"]}, curve=curve)


class PrunerDriver:
    """Runs a random search under `pruner`, as a scheduler does, and records every decision.

    Every seventh trial fails, and every fifth trial cannot be resumed.
    """

    def __init__(self, pruner):
        self.pruner = pruner
        self.points = pruner.space.decode_points(np.random.default_rng(0).random((TRIAL_COUNT, len(SPACE_ENTRIES))))
        self.trials = {}
        self.paused_numbers = set()
        self.observations = []  # Each entry is (trial, its copy from before `observe_trial`, the returned estimates).
        self.selections = []  # Each entry is (selected trial number, paused trial numbers at the time of selection).
        self.rules = []  # Each entry is (rule, its pickled bytes at creation).

    def run_search(self):
        for number in range(1, TRIAL_COUNT + 1):
            self.resume_selected_trials("select_trial_to_resume")
            self.run_job(number, self.pruner.create_rule())
        self.resume_selected_trials("select_remaining_contender")
        return self

    def resume_selected_trials(self, method_name):
        for _ in range(TRIAL_COUNT * EPOCH_COUNT):
            selected_numbers = {name: getattr(self.pruner, name)() for name in SELECTION_METHODS}
            self.selections += [(number, set(self.paused_numbers)) for number in selected_numbers.values()]
            if (number := selected_numbers[method_name]) is None:
                return
            self.paused_numbers.discard(number)
            self.run_job(number, self.pruner.resume_trial(number))
        pytest.fail(f"{method_name} still returns a trial after {TRIAL_COUNT * EPOCH_COUNT} resumptions.")

    def run_job(self, number, rule):
        self.rules.append((rule, pickle.dumps(rule)))
        params = self.points[number - 1]
        first_epoch = self.trials[number].epoch_count + 1 if number in self.trials else 1
        trial = create_trial(number, params, self.pruner.ranking, find_pruning_epoch(rule, params, first_epoch))
        if number % 7 == 0:
            trial.mark_failed("The process exited.")
        can_resume = trial.is_partial and number % 5 != 0
        self.trials[number] = trial
        if can_resume:
            self.paused_numbers.add(number)
        self.observations.append((trial, copy.deepcopy(trial), self.pruner.observe_trial(trial, can_resume)))


@pytest.mark.parametrize("pruner_class", PRUNER_CLASSES)
def test_pruner_supports_a_tested_ranking(pruner_class):
    assert any(map(pruner_class.supports_ranking, RANKINGS.values()))


@pytest.mark.parametrize("ranking_name", RANKINGS)
def test_registry_has_pruner_for_every_ranking(ranking_name):
    assert select_pruner_class(RANKINGS[ranking_name]).supports_ranking(RANKINGS[ranking_name])


def test_new_pruner_selects_no_trial(pruner_factory):
    assert [getattr(pruner_factory(), name)() for name in SELECTION_METHODS] == [None] * 3


def test_decisions_are_deterministic_and_use_no_external_state(pruner_factory):
    expected = PrunerDriver(pruner_factory()).run_search()
    with forbid_external_state():
        actual = PrunerDriver(pruner_factory()).run_search()
    assert (actual.observations, actual.selections) == (expected.observations, expected.selections)


def test_pruner_stops_some_trials_early(pruner_factory):
    assert any(trial.is_partial for trial in PrunerDriver(pruner_factory()).run_search().trials.values())


def test_pruner_does_not_modify_trials(pruner_factory):
    for trial, expected, _ in PrunerDriver(pruner_factory()).run_search().observations:
        assert trial == expected


def test_only_paused_trials_are_selected(pruner_factory):
    for number, paused_numbers in PrunerDriver(pruner_factory()).run_search().selections:
        assert number is None or number in paused_numbers


def test_selection_does_not_resume_trial(pruner_factory):
    pruner = PrunerDriver(pruner_factory()).run_search().pruner
    for name in SELECTION_METHODS:
        assert getattr(pruner, name)() == getattr(pruner, name)()


def test_best_paused_trial_has_lowest_loss_and_is_not_selected_once_resumed(pruner_factory):
    pruner = pruner_factory()
    for number, (x, can_resume) in enumerate([(0.5, True), (0.1, False), (0.3, True), (0.9, True)], 1):
        trial = create_trial(number, {"warmup": 0, "x": x, "size": 1}, pruner.ranking, epoch_count=4)
        pruner.observe_trial(trial, can_resume)
    for expected in (3, 1, 4):
        assert pruner.select_best_paused_trial() == expected
        pruner.resume_trial(expected)
        assert expected not in [getattr(pruner, name)() for name in SELECTION_METHODS]
    assert pruner.select_best_paused_trial() is None


def test_estimates_include_observed_trial_and_are_exact_unless_partial(pruner_factory):
    driver = PrunerDriver(pruner_factory()).run_search()
    for observed_trial, _, estimates in driver.observations:
        assert observed_trial in [trial for trial, _ in estimates]
        for trial, estimate in estimates:
            if trial.is_partial:
                assert math.isfinite(estimate.loss) and 0 <= estimate.extrapolated_fraction <= 1
            else:
                assert estimate == (driver.pruner.ranking.compute_loss(trial), 0)


def test_rules_are_picklable_and_unaffected_by_later_observations(pruner_factory):
    driver = PrunerDriver(pruner_factory()).run_search()
    for rule, serialized_rule in driver.rules:
        restored_rule = pickle.loads(serialized_rule)
        for params in driver.points[:4]:
            assert find_pruning_epoch(restored_rule, params) == find_pruning_epoch(rule, params)


@pytest.mark.slow
def test_registry_entry_makes_new_pruner_control_search():
    source = "def objective(x):\n    yield from (x + 1 / epoch for epoch in range(1, 11))"
    search = {"method": "grid", "early_stopping": True, "window": 1}
    write_file("config.yaml", build_function_config(source, {"x": [2, 3, 1, 4]}, epochs=10, search=search))
    script = """
from hpsearch.pruners import registry
from tests.pruners.example_pruner import MedianPruner
registry.PRUNERS = (MedianPruner, *registry.PRUNERS)
import hpsearch
hpsearch.run("config.yaml", out="run", workers=1, quiet=True)
"""
    environment = build_subprocess_environment() | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    epoch_counts = [trial["epochs"] for trial in sort_trials_by_number(hpsearch.result("run"))]
    assert epoch_counts == [10, DECISION_EPOCH, 10, DECISION_EPOCH]
