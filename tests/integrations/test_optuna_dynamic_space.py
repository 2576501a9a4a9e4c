"""Test that Optuna's `TPESampler` and hpsearch's sampler fulfill the same contract for a dynamic search space."""

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution

from hpsearch.integrations.optuna import Sampler

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@pytest.fixture(params=[Sampler, optuna.samplers.TPESampler], ids=["hpsearch", "tpe"])
def study(request):
    return optuna.create_study(sampler=request.param(seed=0))


@pytest.fixture
def hpsearch_study():
    return optuna.create_study(sampler=Sampler(seed=0))


def create_objective(optimum, low, high, **options):
    return lambda trial: (trial.suggest_float("x", low, high, **options) - optimum) ** 2


def run_phases(study, *phases):
    """Optimize `study` for each (objective, trial_count) pair in `phases`, and return the trials of the last phase."""
    for objective, trial_count in phases:
        study.optimize(objective, trial_count)
    return study.trials[-trial_count:]


def compute_median_error(trials, optimum, name="x"):
    return np.median([abs(trial.params[name] - optimum) for trial in trials])


@pytest.mark.parametrize(
    ("before", "after", "optimum"),
    [
        pytest.param({"low": -100, "high": 100}, {"low": 0, "high": 1}, 0.2, id="narrowed"),
        pytest.param({"low": -3, "high": -2}, {"low": 0, "high": 1}, 0.2, id="shifted"),
        pytest.param({"low": 0.6, "high": 0.8}, {"low": 0, "high": 1}, 0.2, id="widened"),
        pytest.param({"low": 0, "high": 1, "step": 0.5}, {"low": 0, "high": 1}, 0.2, id="step removed"),
        pytest.param({"low": 0, "high": 1}, {"low": 0.001, "high": 0.999, "step": 0.002}, 0.2, id="step added"),
    ],
)
def test_sampler_converges_in_changed_range(study, before, after, optimum):
    trials = run_phases(study, (create_objective(optimum, **before), 15), (create_objective(optimum, **after), 40))
    distribution = FloatDistribution(**after)
    assert all(distribution._contains(trial.params["x"]) for trial in trials)
    assert compute_median_error(trials[15:], optimum) < 0.15  # Uniform sampling gives an error of 0.3.


def test_sampler_converges_in_range_that_excludes_previous_optimum(hpsearch_study):
    def create_bimodal_objective(low):
        return lambda trial: min(((x := trial.suggest_float("x", low, 1)) + 5) ** 2 - 9, (x - 0.2) ** 2)

    trials = run_phases(hpsearch_study, (create_bimodal_objective(-10), 15), (create_bimodal_objective(0), 30))
    assert compute_median_error(trials[10:], 0.2) < 0.15


def test_sampler_converges_after_parameter_is_added(study):
    def compute_loss(trial):
        return (trial.suggest_float("x", 0, 1) - 0.2) ** 2 + (trial.suggest_float("y", 0, 1) - 0.8) ** 2

    trials = run_phases(study, (create_objective(0.2, 0, 1), 12), (compute_loss, 40))
    assert compute_median_error(trials[20:], 0.8, "y") < 0.2


def test_sampler_optimizes_free_parameter_of_partially_enqueued_trials(study):
    def compute_loss(trial):
        return (trial.suggest_float("x", 0, 1) - 0.2) ** 2 + trial.suggest_float("y", 0, 1) / 100

    study.optimize(compute_loss, 20)
    for _ in range(10):
        study.enqueue_trial({"y": 0.9})
    trials = run_phases(study, (compute_loss, 10))
    assert {trial.params["y"] for trial in trials} == {0.9}
    assert compute_median_error(trials, 0.2) < 0.15


@pytest.mark.slow
def test_sampler_respects_range_that_depends_on_another_parameter(study):
    def compute_loss(trial):
        x = trial.suggest_float("x", 0.1, 1)
        return (x - 0.8) ** 2 + (trial.suggest_float("y", 0, x) - 0.1) ** 2

    trials = run_phases(study, (compute_loss, 40))
    assert all(trial.params["y"] <= trial.params["x"] for trial in trials)
    assert compute_median_error(trials[20:], 0.1, "y") < 0.15


def test_optuna_rejects_changed_choices_and_scale(study):
    study.optimize(lambda trial: trial.suggest_float("x", 1, 2) + trial.suggest_categorical("c", [1, 2]), 3)
    with pytest.raises(ValueError, match="log configuration"):
        study.optimize(create_objective(1, 1, 2, log=True), 1)
    with pytest.raises(ValueError, match="dynamic value space"):
        study.optimize(lambda trial: trial.suggest_categorical("c", [1, 2, 3]), 1)


@pytest.mark.parametrize("is_conditional", [False, True])
def test_dropped_parameter_causes_no_duplicate_trials(hpsearch_study, is_conditional):
    def create_discrete_objective(uses_y):
        def compute_loss(trial):
            is_active = trial.suggest_categorical("branch", ["a", "b"]) == "a" if is_conditional else True
            loss = (trial.suggest_int("x", 0, 40) - 9) ** 2 + 100 * (not is_active)
            return loss + 500 * trial.suggest_float("y", 0, 1) if uses_y and is_active else loss

        return compute_loss

    trials = run_phases(hpsearch_study, (create_discrete_objective(True), 20), (create_discrete_objective(False), 15))
    points = [tuple(trial.params.values()) for trial in trials[3:]]
    assert len(set(points)) == len(points)
    assert min(trial.value for trial in trials) == 0


def test_trials_with_dropped_parameter_do_not_mask_new_optimum(hpsearch_study):
    def compute_old_loss(trial):
        return (trial.suggest_float("x", 0, 1) - 0.9) ** 2 + trial.suggest_float("y", 0, 1) / 10 - 1

    trials = run_phases(hpsearch_study, (compute_old_loss, 25), (create_objective(0.2, 0, 1), 15))
    assert min(trial.value for trial in trials) < 0.01**2


def test_first_trials_in_narrowed_range_use_the_model(hpsearch_study):
    trials = run_phases(hpsearch_study, (create_objective(0, -10, 10), 15), (create_objective(0, 5, 10), 1))
    assert trials[0].params["x"] < 5.5


def test_first_trial_of_resumed_study_uses_widened_range(hpsearch_study):
    hpsearch_study.optimize(create_objective(5, 0, 1), 10)
    hpsearch_study.sampler = Sampler(seed=0)
    assert run_phases(hpsearch_study, (create_objective(5, 0, 10), 1))[0].params["x"] > 1


@pytest.mark.parametrize("method", ["enqueue_trial", "PartialFixedSampler"])
def test_free_parameter_is_conditioned_on_fixed_parameter(hpsearch_study, method):
    def compute_loss(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return (x - y) ** 2 + y / 2

    hpsearch_study.optimize(compute_loss, 20)
    if method == "enqueue_trial":
        for _ in range(12):
            hpsearch_study.enqueue_trial({"y": 0.8})
    else:
        hpsearch_study.sampler = optuna.samplers.PartialFixedSampler({"y": 0.8}, hpsearch_study.sampler)
    assert compute_median_error(run_phases(hpsearch_study, (compute_loss, 12)), 0.8) < 0.15


def test_added_trials_may_have_other_choices_and_scale(hpsearch_study):
    def compute_loss(trial):
        penalty = trial.suggest_categorical("solver", ["b", "c"]) == "b"
        return (np.log10(trial.suggest_float("x", 1e-3, 1, log=True)) + 2) ** 2 + penalty

    distributions = {"solver": CategoricalDistribution(["a", "b"]), "x": FloatDistribution(-1, 1)}
    for solver, x in [("a", -0.5), ("b", 0.0), ("b", 0.5)]:
        params = {"solver": solver, "x": x}
        hpsearch_study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=5))
    assert min(trial.value for trial in run_phases(hpsearch_study, (compute_loss, 15))) < 0.01


def test_exhausted_space_repeats_best_values(hpsearch_study):
    trials = run_phases(hpsearch_study, (lambda trial: (trial.suggest_int("x", 0, 7) - 1) ** 2, 20))
    assert {trial.params["x"] for trial in trials[:8]} == set(range(8))
    assert compute_median_error(trials[8:], 1) == 0
