"""Test the sampler that mutates the members of an ensemble."""

from collections import Counter

import numpy as np

from hpsearch.core.trial import Trial
from hpsearch.samplers.base import LossEstimate, SamplerPriors
from hpsearch.samplers.ensemble import EnsembleSampler
from tests.helpers import build_search_space

SPACE = build_search_space(
    {
        "model": ["a", "b"],
        "x": {"min": 0.0, "max": 1.0, "when": {"model": "a"}},
        "y": {"min": 0.0, "max": 1.0, "when": {"model": "b"}},
    }
)
INITIAL_POINTS = [{"model": "a", "x": 0.25}, {"model": "b", "y": 0.75}]


def create_sampler():
    """Return a sampler whose first trial has three times the priority of its second."""

    def prioritize_members(trials):
        return [(trial, {1: 3.0, 2: 1.0}[trial.number]) for trial in trials]

    return EnsembleSampler(SPACE, SPACE, 0, SamplerPriors(INITIAL_POINTS, prioritize_members=prioritize_members))


def test_initial_points_come_first():
    sampler = create_sampler()
    assert [next(sampler.generate_candidates(count + 1, INITIAL_POINTS[:count])) for count in (0, 1)] == INITIAL_POINTS
    assert SPACE.contains_params(next(sampler.generate_candidates(3, INITIAL_POINTS)))


def test_mutations_stay_near_their_member_and_follow_the_priorities():
    sampler = create_sampler()
    for number, params in enumerate(INITIAL_POINTS, 1):
        sampler.observe_trial(Trial(number, 1, params, 0, score=1.0), LossEstimate(1.0))
    points = [next(sampler.generate_candidates(number, [])) for number in range(3, 403)]
    assert all(map(SPACE.contains_params, points))
    assert 270 < Counter(params["model"] for params in points)["a"] < 330
    values = [params["x"] for params in points if "x" in params]
    assert abs(np.mean(values) - 0.25) < 0.03 and 0.08 < np.std(values) < 0.2
