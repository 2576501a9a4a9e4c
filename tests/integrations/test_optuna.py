"""Test the Optuna sampler with Optuna's sampler test suite, and for search quality and isolation between studies."""

import pickle

import numpy as np
import optuna
import pytest
from optuna.testing import pytest_samplers

from hpsearch.integrations.optuna import Sampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


class TestOptunaSamplerSuite(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return lambda: Sampler(seed=0)


def compute_conditional_loss(trial):
    layer_count = trial.suggest_int("layers", 1, 3)
    widths = [trial.suggest_int(f"width_{index}", 8, 512, log=True) for index in range(layer_count)]
    loss = (np.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) + 2.2) ** 2 + abs(layer_count - 2)
    if trial.suggest_categorical("optimizer", ["adam", "sgd", None]) == "sgd":
        loss += (trial.suggest_float("momentum", 0.05, 0.95, step=0.1) - 0.85) ** 2 - 0.5
    return loss + np.mean((np.log2(widths) - 7) ** 2) / 10


def create_quadratic_objective(optimum):
    return lambda trial: (trial.suggest_float("x", 0, 1) - optimum) ** 2


def run_study(objective, sampler, trial_count=40, directions=("minimize",), **options):
    study = optuna.create_study(study_name="shared name", sampler=sampler, directions=directions)
    study.optimize(objective, trial_count, **options)
    return study


def get_params(study):
    return [trial.params for trial in study.trials]


@pytest.mark.slow
def test_sampler_outperforms_tpe_on_conditional_space():
    hpsearch_losses, tpe_losses = (
        [run_study(compute_conditional_loss, sampler_class(seed=seed)).best_value for seed in range(5)]
        for sampler_class in (Sampler, optuna.samplers.TPESampler)
    )
    assert np.mean(hpsearch_losses) < np.mean(tpe_losses)


@pytest.mark.slow
def test_seed_reproduces_search_after_pickling():
    expected = run_study(compute_conditional_loss, Sampler(1), 16)
    resumed = pickle.loads(pickle.dumps(run_study(compute_conditional_loss, Sampler(1), 9)))
    resumed.optimize(compute_conditional_loss, 7)
    assert get_params(resumed) == get_params(expected)


@pytest.mark.slow
def test_seed_reproduces_search_after_loading_from_database(tmp_path):
    options = {"study_name": "stored", "storage": f"sqlite:///{tmp_path}/study.db", "load_if_exists": True}
    for trial_count in (7, 5):
        resumed = optuna.create_study(sampler=Sampler(1), **options)
        resumed.optimize(compute_conditional_loss, trial_count)
    assert get_params(resumed) == get_params(run_study(compute_conditional_loss, Sampler(1), 12))


@pytest.mark.slow
@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner(), optuna.pruners.HyperbandPruner(1, 5, 2)])
def test_sampler_learns_from_pruned_and_failed_trials_on_threads(pruner):
    def compute_score(trial):
        x = trial.suggest_float("x", -5, 5)
        if x > 2:
            raise ValueError
        for step in range(5):
            trial.report(-((x + 1) ** 2) - 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return -((x + 1) ** 2)

    study = optuna.create_study(study_name="pruned", sampler=Sampler(0), direction="maximize", pruner=pruner)
    study.optimize(compute_score, 40, n_jobs=3, catch=ValueError)
    assert study.best_value > -0.02
    assert sum(trial.state == optuna.trial.TrialState.FAIL for trial in study.trials) < 10


@pytest.mark.slow
def test_sampler_supports_multiple_objectives_and_constraints():
    def compute_values(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("max_x", x - 0.3)
        return x, x + (y - 0.7) ** 2

    last_trials = run_study(compute_values, Sampler(0), directions=["maximize", "minimize"]).trials[15:]
    assert np.mean([trial.params["x"] <= 0.3 for trial in last_trials]) > 0.7
    assert np.median([abs(trial.params["y"] - 0.7) for trial in last_trials]) < 0.1


@pytest.mark.parametrize("first_trial", ["sampled", "enqueued", "added"])
def test_reused_study_name_inherits_no_state(first_trial):
    def run_second_study(sampler):
        study = optuna.create_study(study_name="shared name", sampler=sampler)
        if first_trial == "enqueued":
            study.enqueue_trial({"x": 0.5})
        elif first_trial == "added":
            distributions = {"x": optuna.distributions.FloatDistribution(0, 1)}
            study.add_trial(optuna.trial.create_trial(params={"x": 0.5}, distributions=distributions, value=0.09))
        study.optimize(create_quadratic_objective(0.2), 9)
        return get_params(study)

    reused_sampler = Sampler(0)
    run_study(create_quadratic_objective(0.9), reused_sampler, 10)
    assert run_second_study(reused_sampler) == run_second_study(Sampler(0))


def test_interleaved_studies_can_share_sampler_and_name():
    sampler = Sampler(0)
    studies = {optimum: optuna.create_study(study_name="shared name", sampler=sampler) for optimum in (0.2, 0.9)}
    for _ in range(9):
        for optimum, study in studies.items():
            study.optimize(create_quadratic_objective(optimum), 1)
    for optimum, study in studies.items():
        assert get_params(study) == get_params(run_study(create_quadratic_objective(optimum), Sampler(0), 9))


def test_concurrent_initial_trials_get_distinct_uncorrelated_values():
    study = optuna.create_study(sampler=Sampler(0))
    trials = [study.ask() for _ in range(6)]
    values = [trial.suggest_float(name, 0, 1) for name in "xy" for trial in trials]
    assert len(set(values) - {0.5}) >= 10
