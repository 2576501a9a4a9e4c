"""Tests of Gaussian process regression and of the embedding of parameters."""

import numpy as np

from hpsearch.samplers.gp import gaussian_process as gp
from tests.helpers import UNIT_RANGE, build_search_space


def create_observations_with_trend(rng, count):
    embedding = gp.Embedding(build_search_space({"x": UNIT_RANGE, "kind": ["a", "b", "c"]}))
    x = embedding.embed_points(np.column_stack([rng.random(count), (rng.integers(3, size=count) + 0.5) / 3]))
    y, extrapolated_fractions = rng.standard_normal(count), rng.random(count)
    return gp.Observations(x, y, embedding.parameter_indices, extrapolated_fractions, gp.QuadraticTrend(embedding))


def test_likelihood_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    observations, theta = create_observations_with_trend(rng, 15), rng.normal(-0.5, 0.3, 4)

    def compute_log_likelihood(theta):
        posterior = gp.Posterior(theta, observations)
        trend_mean, _ = observations.compute_trend_terms(observations.x)
        residuals = observations.y - trend_mean - posterior.constant_mean
        return (np.linalg.slogdet(posterior.precision)[1] - residuals @ posterior.weights) / 2

    expected = [
        (compute_log_likelihood(theta + step) - compute_log_likelihood(theta - step)) / 2e-5
        for step in np.eye(4) * 1e-5
    ]
    np.testing.assert_allclose(gp.build_likelihood_gradient(observations)(theta), expected, atol=1e-4)


def test_posterior_matches_scikit_learn():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rng = np.random.default_rng(0)
    x, y, test_x = rng.random((15, 2)), rng.standard_normal(15), rng.random((5, 2))
    posterior = gp.Posterior(np.log([0.3, 0.8, 2, 0.1]), gp.Observations(x, y, np.arange(2)))
    reference = GaussianProcessRegressor(2 * kernels.Matern([0.3, 0.8], nu=2.5), alpha=0.1, optimizer=None)
    means, deviations = reference.fit(x, y - posterior.constant_mean).predict(test_x, return_std=True)
    expected = [means + posterior.constant_mean, deviations]
    np.testing.assert_allclose(posterior.predict_distribution(test_x), expected, atol=1e-4)


def test_unordered_categories_are_embedded_equidistantly():
    space = build_search_space({"kind": ["a", "b", "c", "d"]})
    points = gp.Embedding(space).embed_points(space.encode_params([{"kind": kind} for kind in "abcd"]))
    distances = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(4, 1)]
    assert distances.min() == distances.max() > 0
