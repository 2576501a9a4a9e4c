"""Test the selection of ensemble weights from row scores."""

import numpy as np
import pytest
from scipy.optimize import minimize

from hpsearch.tabular.ensemble import EnsembleOptions, SelectionLoss, allocate_predictors, limit_weights, select_weights

ROW_COUNT = 4000
OPTIONS = EnsembleOptions()
RMSE = SelectionLoss("rmse", np.full(ROW_COUNT, 1 / ROW_COUNT))


def draw_residuals(deviations, seed=0):
    """Return independent residuals with `deviations`, for which the best weights are proportional to 1 / variance."""
    return np.float32(np.random.default_rng(seed).normal(size=(len(deviations), ROW_COUNT)) * np.c_[deviations])


@pytest.mark.parametrize("kind", ["rmse", "mae", "log_loss"])
def test_weights_are_near_the_constrained_optimum(kind):
    row_scores, loss = draw_residuals([1, 1.2, 2, 3]), RMSE._replace(kind=kind)
    if kind == "log_loss":
        row_scores = 1 / (1 + np.exp(row_scores - 1))
    optimum = minimize(
        lambda weights: loss.compute_errors(weights @ row_scores),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    assert loss.compute_errors(select_weights(row_scores, loss, OPTIONS) @ row_scores) < 1.005 * optimum.fun


def test_weak_but_different_trial_is_preferred_to_a_copy_of_the_best():
    best, different = draw_residuals([1, 1.5])
    weights = select_weights(np.array([best, 1.01 * best, different]), RMSE, OPTIONS)
    assert weights == pytest.approx([0.7, 0, 0.3], abs=0.04)


def test_limit_prefers_several_cheap_members_to_one_expensive_member():
    row_scores, costs = draw_residuals([1, 1.2, 1.2, 1.2]), np.c_[[0.95, 0.3, 0.3, 0.3]]
    weights = limit_weights(select_weights(row_scores, RMSE, OPTIONS), row_scores, RMSE, costs, OPTIONS)
    assert weights == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.04)


@pytest.mark.parametrize("seed", range(10))
def test_predictors_stay_within_every_limit(seed):
    rng = np.random.default_rng(seed)
    row_scores, costs = draw_residuals(rng.uniform(1, 2, 8), seed), rng.uniform(0.02, 0.6, (8, 2))
    weights = limit_weights(select_weights(row_scores, RMSE, OPTIONS), row_scores, RMSE, costs, OPTIONS)
    counts = allocate_predictors(weights[weights > 0], costs[weights > 0], 3)
    assert weights.sum() == pytest.approx(1) and 1 <= counts.min() <= counts.max() <= 3
    assert (counts @ costs[weights > 0] <= 1).all()
