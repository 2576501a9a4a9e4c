"""Tests of the coarse-to-fine sampler with secondary objectives and metric constraints."""

import itertools

import numpy as np
import pytest

from tests.helpers import simulate_search
from tests.samplers.objectives import TWO_OBJECTIVES, UNIT_CUBE

pytestmark = pytest.mark.slow


def compute_loss_and_size(x, y, z):
    return [{"score": (1 - x) ** 2 + (y - 0.3) ** 2 + (z - 0.6) ** 2, "size": 10 ** (3 * x)}]


def compute_hypervolume(history):
    points = sorted((np.log10(trial.metrics["size"]) / 3, trial.score) for trial in history.compute_pareto_front())
    neighbors = itertools.pairwise([*points, (1, 0)])
    return sum((next_size - size) * max(0, 1 - loss) for (size, loss), (next_size, _) in neighbors)


def test_hypervolume_exceeds_random_search_with_triple_budget():
    def compute_mean_hypervolume(method, trial_count):
        histories = [
            simulate_search(compute_loss_and_size, UNIT_CUBE, trial_count, method=method, seed=seed, **TWO_OBJECTIVES)
            for seed in range(3)
        ]
        return np.mean(list(map(compute_hypervolume, histories)))

    assert compute_mean_hypervolume("coarse_to_fine", 30) > compute_mean_hypervolume("random", 90)


@pytest.mark.parametrize("worker_count", [1, 4])
def test_few_trials_violate_metric_constraint(worker_count):
    history = simulate_search(
        compute_loss_and_size, UNIT_CUBE, 40, worker_count, window=worker_count, require=["size <= 5"]
    )
    assert history.get_best_trial().score < (1 - np.log10(5) / 3) ** 2 + 0.02
    # With random search, the fraction of trials that violate `size <= 5` is 0.77.
    assert np.mean([trial.metrics["size"] > 5 for trial in history.trials.values()]) < 0.4
