"""Test the sampling distribution of a single parameter."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import build_search_space

SAMPLE_COUNT = 4000


def sample_values(entry):
    space = build_search_space({"x": entry})
    points = np.random.default_rng(0).random((SAMPLE_COUNT, 1))
    return np.array([params["x"] for params in space.decode_points(points)])


def test_log_scale_samples_each_decade_equally():
    decade_counts = Counter(np.floor(np.log10(sample_values({"min": 1e-4, "max": 1, "scale": "log"}))))
    assert [decade_counts[power] / SAMPLE_COUNT for power in (-4, -3, -2, -1)] == pytest.approx([0.25] * 4, abs=0.025)


def test_one_minus_log_scale_is_log_uniform_in_distance_from_one():
    assert np.mean(sample_values({"min": 0.9, "max": 0.999, "scale": "one_minus_log"}) > 0.99) == pytest.approx(
        0.5, abs=0.025
    )


@pytest.mark.parametrize(
    ("entry", "expected_values"),
    [
        ({"min": 1, "max": 4}, [1, 2, 3, 4]),
        ({"min": 0.1, "max": 0.4, "step": 0.1}, [0.1, 0.2, 0.3, 0.4]),
        ({"min": 10, "max": 40, "step": 8}, [16, 24, 32, 40]),
        ({"min": 16, "max": 200, "scale": "power_of_two"}, [16, 32, 64, 128]),
    ],
)
def test_discrete_range_samples_each_value_equally(entry, expected_values):
    counts = Counter(sample_values(entry).tolist())
    assert sorted(counts) == expected_values
    assert [count / SAMPLE_COUNT for count in counts.values()] == pytest.approx([0.25] * 4, abs=0.025)


def test_zero_probability_mixes_zero_with_log_uniform_samples():
    values = sample_values({"min": 1e-4, "max": 1e-2, "scale": "log", "zero": 0.3})
    assert np.mean(values == 0) == pytest.approx(0.3, abs=0.025)
    assert np.median(values[values > 0]) == pytest.approx(1e-3, rel=0.15)


@given(
    low=st.floats(1e-9, 0.9),
    width=st.floats(1e-6, 0.09),
    scale=st.sampled_from(["linear", "log", "one_minus_log"]),
    coordinate=st.floats(0, 1),
)
def test_decoded_values_stay_within_bounds(low, width, scale, coordinate):
    space = build_search_space({"x": {"min": low, "max": low + width, "scale": scale}})
    assert space.contains_params(space.decode_points(np.array([[coordinate]]))[0])
