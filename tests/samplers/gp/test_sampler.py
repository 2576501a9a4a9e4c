"""Tests of the coarse-to-fine sampler on synthetic objectives, in simulated searches."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from hpsearch.api.configs import resolve_config
from hpsearch.core.trial import make_params_key
from hpsearch.engine.study import Study
from hpsearch.samplers.base import SamplerPriors
from hpsearch.samplers.gp.acquisition import AcquisitionOptimizerOptions
from hpsearch.samplers.gp.gaussian_process import GaussianProcessOptions
from hpsearch.samplers.gp.sampler import CoarseToFineOptions, CoarseToFineSampler
from hpsearch.samplers.gp.surrogate import SurrogateOptions
from tests.helpers import UNIT_RANGE, build_search_space, simulate_search
from tests.samplers.objectives import UNIT_SQUARE, compute_crossing_curve, compute_quadratic_loss

HIGH_DIMENSIONAL_SPACE = {f"x{index}": UNIT_RANGE for index in range(30)}
UNIT_SQUARE_CONFIG = {"function": "-", "goal": "minimize", "space": UNIT_SQUARE}


def compute_branin_loss(x, y):
    x, y = 15 * x - 5, 15 * y
    quadratic_term = (y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6) ** 2
    return quadratic_term + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def compute_wide_range_loss(rate, epsilon, penalty, **unused):
    """Return a loss that is constant in most of the search space, and grows exponentially for `rate` above 0.8."""
    if rate > 0.8:
        return 10 ** (40 * (rate - 0.8))
    step_size = rate - max(0.0, epsilon - 0.5)
    improvement = math.exp(-(((step_size - 0.7) / 0.15) ** 2)) / (1 + math.exp(25 * (penalty - 0.55)))
    return 2.3 - 2.2 * improvement


def collect_best_scores(objective, space, method, trial_count, seed_count):
    histories = (simulate_search(objective, space, trial_count, method=method, seed=seed) for seed in range(seed_count))
    return [history.get_best_trial().score for history in histories]


def compute_mean_y_after_initial_design(study):
    return np.mean([study.history.trials[number].params["y"] for number in range(6, 21)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "space", "trial_count"),
    [
        (lambda x: math.sin(13 * x) * math.sin(27 * x), {"x": UNIT_RANGE}, 25),
        (compute_branin_loss, UNIT_SQUARE, 30),
        (lambda **params: sum((x - 0.7) ** 2 for x in params.values()), HIGH_DIMENSIONAL_SPACE, 60),
    ],
    ids=["multimodal", "branin", "30 dimensions"],
)
def test_sampler_outperforms_random_search_with_double_budget(objective, space, trial_count):
    scores = collect_best_scores(objective, space, "coarse_to_fine", trial_count, seed_count=5)
    random_scores = collect_best_scores(objective, space, "random", 2 * trial_count, seed_count=5)
    assert np.median(scores) < np.median(random_scores)


@pytest.mark.slow
def test_sampler_outperforms_random_search_with_double_budget_on_wide_ranges():
    space = dict.fromkeys(["rate", "epsilon", "penalty", "a", "b", "c", "d", "e"], UNIT_RANGE)
    scores = collect_best_scores(compute_wide_range_loss, space, "coarse_to_fine", 30, seed_count=12)
    random_scores = collect_best_scores(compute_wide_range_loss, space, "random", 60, seed_count=12)
    assert np.mean(scores) < np.mean(random_scores)


@pytest.mark.parametrize(("factor", "offset"), [(1e-200, 0), (1e300, 0), (1, -1e6), (-1, 0)])
def test_sampler_converges_for_scores_of_any_sign_and_magnitude(factor, offset):
    goal = "minimize" if factor > 0 else "maximize"
    history = simulate_search(lambda x, y: factor * compute_quadratic_loss(x, y) + offset, UNIT_SQUARE, 25, goal=goal)
    assert compute_quadratic_loss(**history.get_best_trial().params) < 0.002


def test_sampler_converges_for_noisy_scores():
    rng = np.random.default_rng(0)
    history = simulate_search(lambda x, y: compute_quadratic_loss(x, y) + rng.normal(0, 0.01), UNIT_SQUARE, 40)
    assert compute_quadratic_loss(**history.get_best_trial().params) < 0.02


def test_sampler_handles_tied_scores():
    history = simulate_search(lambda x, y: round(compute_quadratic_loss(x, y), 1), UNIT_SQUARE, 30)
    assert history.get_best_trial().score == 0
    assert len(simulate_search(lambda x, y: 1.0, UNIT_SQUARE, 30).trials) == 30


@pytest.mark.slow
def test_sampler_supports_all_parameter_types_with_conditions_and_constraints():
    entries = {
        "kind": ["a", "b", "c"],
        "size": {"min": 2, "max": 256, "scale": "power_of_two"},
        "rate": {"min": 1e-5, "max": 1, "scale": "log", "zero": 0.2},
        "depth": {"min": 1, "max": 9, "when": {"kind": "b"}},
    }

    def compute_loss(kind, size, rate, depth=0):
        return (kind != "b") + abs(depth - 4) / 9 + 8 / size + (abs(math.log10(rate) + 3) / 5 if rate else 1)

    history = simulate_search(compute_loss, entries, 50, constraints=["size <= 64"])
    points = [trial.params for trial in history.trials.values()]
    assert all(map(build_search_space(entries, constraints=["size <= 64"]).contains_params, points))
    assert len(set(map(make_params_key, points))) == 50
    assert history.get_best_trial().score < 0.35


def test_sampler_exhausts_small_space():
    assert len(simulate_search(lambda a, b: a * b, {"a": [1, 2, 3], "b": {"min": 1, "max": 4}}, 99).trials) == 12


def test_sampler_avoids_failure_region():
    history = simulate_search(lambda x, y: math.nan if x > 0.5 else compute_quadratic_loss(x, y), UNIT_SQUARE, 40)
    assert sum(history.trials[number].has_diverged for number in range(11, 41)) <= 6


def test_pending_trials_are_far_apart():
    history = simulate_search(compute_branin_loss, UNIT_SQUARE, 16, window=6)
    points = np.array([list(history.trials[number].params.values()) for number in range(9, 15)])
    assert np.median(np.linalg.norm(points[:, None] - points, axis=2)) > 0.15


def test_sampler_observes_extrapolated_losses_of_pruned_trials(monkeypatch):
    observations, observe_trial = [], CoarseToFineSampler.observe_trial

    def record_observation(sampler, trial, estimate):
        observations.append((trial, estimate))
        observe_trial(sampler, trial, estimate)

    monkeypatch.setattr(CoarseToFineSampler, "observe_trial", record_observation)
    simulate_search(compute_crossing_curve, UNIT_SQUARE, 20, epochs=30)
    pruned = [(trial, estimate) for trial, estimate in observations if trial.is_partial]
    assert len(pruned) > 2
    assert all(estimate.loss < trial.score and 0 < estimate.extrapolated_fraction <= 1 for trial, estimate in pruned)


@pytest.mark.slow
def test_sampler_does_not_concentrate_on_outlier():
    space = {"x": UNIT_RANGE | {"start": 0.9}, "y": UNIT_RANGE | {"start": 0.2}}

    def measure_neighbor_fractions(seed):
        """Search with `seed`, and return the fractions of trials 16 to 40 near the outlier and near the optimum."""
        rng, points = np.random.default_rng(seed), []

        def compute_noisy_loss(x, y):
            points.append((x, y))
            return -0.3 if len(points) == 1 else compute_quadratic_loss(x, y) + rng.normal(0, 0.05)

        simulate_search(compute_noisy_loss, space, 40, seed=seed)
        outlier_distances = np.linalg.norm(np.array(points[15:]) - (0.9, 0.2), axis=1)
        optimum_distances = np.linalg.norm(np.array(points[15:]) - (0.3, 0.8), axis=1)
        return np.mean(outlier_distances < 0.1), np.mean(optimum_distances < 0.3)

    outlier_fraction, optimum_fraction = np.mean([measure_neighbor_fractions(seed) for seed in range(8)], axis=0)
    assert outlier_fraction < 0.1 < 0.6 < optimum_fraction


def test_sampler_prefers_points_with_lower_prior_cost():
    def measure_mean_y(cost_base):
        config = resolve_config(UNIT_SQUARE_CONFIG)
        priors = SamplerPriors(estimate_cost=lambda columns: cost_base ** columns["y"])
        study = Study(config, None, lambda space: priors)
        study.open_round(1, config.space, 20)
        for job in iter(study.ask, None):
            study.tell(replace(job.create_trial(), score=(job.params["x"] - 0.3) ** 2))
        return compute_mean_y_after_initial_design(study)

    assert measure_mean_y(1e4) < 0.3 < 0.7 < measure_mean_y(1e-4)


@pytest.mark.parametrize("cost_metric", ["seconds", "flops"])
def test_sampler_prefers_points_with_lower_measured_cost(cost_metric):
    def measure_mean_y(sign):
        config = resolve_config(UNIT_SQUARE_CONFIG | {"search": {"cost": cost_metric}})
        study = Study(config)
        study.open_round(1, config.space, 20)
        for job in iter(study.ask, None):
            cost = 100 ** (sign * job.params["y"])
            cost_fields = {"duration_seconds": cost} if cost_metric == "seconds" else {"metrics": {cost_metric: cost}}
            study.tell(replace(job.create_trial(), score=(job.params["x"] - 0.3) ** 2, **cost_fields))
        return compute_mean_y_after_initial_design(study)

    assert measure_mean_y(1) < 0.3 < 0.7 < measure_mean_y(-1)


def test_sampler_explores_when_learning_curves_are_duplicated():
    def compute_piecewise_constant_curve(x, y):
        return compute_quadratic_loss(round(x, 1), round(y, 1)) + 1 / np.arange(1, 5)

    history = simulate_search(
        compute_piecewise_constant_curve, UNIT_SQUARE, 60, epochs=4, search={"early_stopping": False}
    )
    assert sum(trial.score == history.get_best_trial().score for trial in history.trials.values()) < 8


@pytest.mark.parametrize(
    "options",
    [
        CoarseToFineOptions(initial_trial_count=7),
        CoarseToFineOptions(surrogate=SurrogateOptions(top_trial_count=1)),
        CoarseToFineOptions(surrogate=SurrogateOptions(gaussian_process=GaussianProcessOptions(curvature_mean=2))),
        CoarseToFineOptions(acquisition_optimizer=AcquisitionOptimizerOptions(local_step_sizes=())),
    ],
    ids=["sampler", "surrogate", "gaussian_process", "acquisition_optimizer"],
)
def test_options_affect_only_sampler_that_receives_them(options):
    def collect_points(sampler_factory):
        config = resolve_config(UNIT_SQUARE_CONFIG)
        study = Study(config, sampler_factory=sampler_factory)
        study.open_round(1, config.space, 9)
        for job in iter(study.ask, None):
            study.tell(replace(job.create_trial(), score=compute_quadratic_loss(**job.params)))
        return [trial.params for trial in study.history.trials.values()]

    default_points = collect_points(None)
    assert collect_points(partial(CoarseToFineSampler, options=options)) != default_points
    assert collect_points(partial(CoarseToFineSampler, options=CoarseToFineOptions())) == default_points
