"""Tests of the expected hypervolume improvement."""

import numpy as np
import pytest

from hpsearch.samplers.gp.hypervolume import BoxDecomposition


@pytest.mark.parametrize("objective_count", [2, 3, 4])
def test_expected_hypervolume_improvement_matches_monte_carlo_estimate(objective_count):
    rng, sample_shape = np.random.default_rng(objective_count), (400_000, objective_count)
    front = rng.random((5, objective_count))
    mean, deviation = np.full(objective_count, 0.4), np.full(objective_count, 0.15)
    points, losses = rng.uniform(-0.4, 1.2, sample_shape), rng.normal(mean, deviation, sample_shape)
    is_newly_dominated = (losses <= points).all(axis=1) & ~(front <= points[:, None]).all(axis=2).any(axis=1)

    boxes = BoxDecomposition(front, np.full(objective_count, 1.2), max_knot_count=7)
    [improvement] = boxes.compute_expected_improvement(mean[:, None], deviation[:, None])
    assert improvement == pytest.approx(is_newly_dominated.mean() * 1.6**objective_count, rel=0.05)
