"""Tests of the learning curve pruner on synthetic curves, in simulated searches."""

import random
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpsearch.api.configs import resolve_config
from hpsearch.core.task import Task
from hpsearch.engine.study import Study
from hpsearch.executors.trial_runner import run_trial
from hpsearch.pruners.learning_curve import LearningCurveOptions, LearningCurvePruner
from hpsearch.pruners.successive_halving import SuccessiveHalvingOptions
from tests.helpers import UNIT_RANGE, InProcessRunner, simulate_search
from tests.samplers.objectives import UNIT_SQUARE, compute_crossing_curve

EPOCHS = np.arange(1, 31)
FINITE_WARMUP_SPACE = {"warm_up": [0, 6, 12, 18], "y": [0.0, 0.1, 0.2]}
EARLY_STOPPING = {"early_stopping": True}


def compute_step_warmup_curve(warm_up, y):
    """Return a loss curve that is constant for `warm_up` epochs, then decays to `0.3 - warm_up / 90 + y`."""
    final_loss = 0.3 - warm_up / 90 + y
    return final_loss + (1 - final_loss) * np.exp(-2.0 * np.maximum(EPOCHS - warm_up, 0))


def compute_gradual_warmup_curve(warm_up, y):
    final_loss = 0.3 - warm_up / 90 + (y - 0.3) ** 2
    learning_rates = np.minimum(1, (EPOCHS / max(warm_up, 1)) ** 3)
    return final_loss + (1 - final_loss) * np.exp(-0.5 * np.cumsum(learning_rates))


def get_step_results(history):
    return {
        index: (step.trial.number, step.trial.params, step.trial.score, step.trial.epoch_count)
        for index, step in history.steps.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_pruning_saves_epochs_and_keeps_slowly_converging_best_trial(seed):
    simulate = partial(simulate_search, compute_crossing_curve, UNIT_SQUARE, 60, method="random", epochs=30, seed=seed)
    unpruned, pruned = simulate(search={"early_stopping": False}), simulate(search=EARLY_STOPPING)
    best_trial_at_epoch_3 = min(unpruned.trials.values(), key=lambda trial: trial.curve[2])
    assert best_trial_at_epoch_3.number != unpruned.get_best_trial().number
    assert pruned.get_best_trial().score == unpruned.get_best_trial().score
    assert sum(trial.epoch_count for trial in pruned.trials.values()) < 2 / 3 * 60 * 30


def test_maximizing_negated_score_prunes_same_trials():
    def collect_epoch_counts(objective, goal):
        history = simulate_search(
            objective, UNIT_SQUARE, 30, method="random", epochs=30, goal=goal, search=EARLY_STOPPING
        )
        return [history.trials[number].epoch_count for number in range(1, 31)]

    expected = collect_epoch_counts(compute_crossing_curve, "minimize")
    assert collect_epoch_counts(lambda x, y: -compute_crossing_curve(x, y), "maximize") == expected
    assert min(expected) < 10


@pytest.mark.parametrize("method", ["coarse_to_fine", "grid", "random"])
@pytest.mark.parametrize(("trial_count", "window"), [(60, 1), (12, 1), (12, 5)])
def test_contenders_are_resumed_when_finite_space_is_exhausted(method, trial_count, window):
    space = FINITE_WARMUP_SPACE | {"warm_up": {"values": FINITE_WARMUP_SPACE["warm_up"], "start": 0}}
    history = simulate_search(
        compute_step_warmup_curve, space, trial_count, 3, window=window, method=method, epochs=30, search=EARLY_STOPPING
    )
    assert history.get_best_trial().score == pytest.approx(0.1)
    assert len(history.trials) == 12


@pytest.mark.slow
@pytest.mark.parametrize("objective", [compute_step_warmup_curve, compute_gradual_warmup_curve])
def test_trials_with_warmup_usually_become_best_in_continuous_space(objective):
    space = {"warm_up": {"values": [0, 15], "start": 0}, "y": UNIT_RANGE}
    histories = [simulate_search(objective, space, 40, epochs=30, seed=seed) for seed in range(10)]
    assert sum(history.get_best_trial().score < 0.25 for history in histories) >= 8


def test_trial_with_second_descent_is_trained_to_completion():
    def compute_curve(has_second_descent):
        later_losses = np.where(EPOCHS < 12, 0.8, 0.1) if has_second_descent else 0.3 + 0.1 / EPOCHS
        return np.where(EPOCHS == 1, 1.0, later_losses)

    space = {"has_second_descent": [0, 1]}
    history = simulate_search(compute_curve, space, 2, method="grid", epochs=30, search=EARLY_STOPPING)
    assert history.get_best_trial().score == 0.1


def test_trials_that_converge_to_high_loss_are_not_completed():
    space = {"x": list(range(25))}
    history = simulate_search(lambda x: x + 1 / EPOCHS, space, 25, method="grid", epochs=30, search=EARLY_STOPPING)
    assert [number for number, trial in history.trials.items() if trial.epoch_count > 15] == [1]


def test_trials_with_constant_curves_use_few_epochs():
    def compute_mostly_constant_curve(x, y):
        return 0.7 + y / 10 - (0.4 * (1 - np.exp(-EPOCHS / 8)) if x < 0.1 else 0 * EPOCHS)

    history = simulate_search(
        compute_mostly_constant_curve, UNIT_SQUARE, 200, method="random", epochs=30, search=EARLY_STOPPING
    )
    assert sum(step.trial.epoch_count for step in history.steps.values()) < 200 * 5
    assert history.get_best_trial().score < 0.33


@pytest.mark.slow
@pytest.mark.parametrize(("worker_count", "order_seed"), [(2, 0), (2, 1), (5, 2), (5, 3)])
def test_results_do_not_depend_on_worker_count_at_fixed_window(worker_count, order_seed):
    def collect_results(worker_count, order_seed):
        history = simulate_search(
            compute_crossing_curve, UNIT_SQUARE, 30, worker_count, order_seed, window=4, epochs=30
        )
        return {number: (trial.params, trial.score, trial.epoch_count) for number, trial in history.trials.items()}

    assert collect_results(worker_count, order_seed) == collect_results(1, 0)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from(["coarse_to_fine", "random"]), st.booleans())
def test_steps_do_not_depend_on_kills_or_completion_order(seed, window, method, is_finite):
    space = FINITE_WARMUP_SPACE if is_finite else {"warm_up": [0, 15], "y": UNIT_RANGE}
    entries = {"epochs": 30, "seed": seed, "search": {"window": window, "method": method, "early_stopping": True}}
    expected_history = simulate_search(compute_step_warmup_curve, space, 20, window=window, method=method, **entries)

    config = resolve_config({"function": "-", "goal": "minimize", "space": space} | entries)
    runner, task = InProcessRunner(compute_step_warmup_curve), Task(**config.get_task_fields())
    rng, history, is_killed = random.Random(seed), None, True
    while is_killed:
        study, pending_jobs, is_killed = Study(config, history), [], False
        study.open_round(1, config.space, 20)
        history = study.history
        while not is_killed and (pending_jobs := [*pending_jobs, *iter(study.ask, None)]):
            job = pending_jobs.pop(rng.randrange(len(pending_jobs)))
            study.tell(run_trial(runner, task, job).trial)
            is_killed = rng.random() < 0.3
    assert get_step_results(history) == get_step_results(expected_history)


def test_lenient_options_use_more_epochs():
    def count_epochs(options):
        search = {"method": "random", "early_stopping": True}
        config = resolve_config(
            {"function": "-", "goal": "minimize", "space": UNIT_SQUARE, "epochs": 30, "search": search}
        )
        runner, task = InProcessRunner(compute_crossing_curve), Task(**config.get_task_fields())
        study = Study(config, pruner_factory=partial(LearningCurvePruner, options=options))
        study.open_round(1, config.space, 20)
        for job in iter(study.ask, None):
            study.tell(run_trial(runner, task, job).trial)
        return sum(trial.epoch_count for trial in study.history.trials.values())

    without_halving = SuccessiveHalvingOptions(max_relative_change=0)
    lenient_options = LearningCurveOptions(grace_fraction=0.5, successive_halving=without_halving)
    assert count_epochs(LearningCurveOptions()) < count_epochs(lenient_options) == 20 * 30
