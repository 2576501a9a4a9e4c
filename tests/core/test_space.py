"""Test the enumeration, the encoding and the serialization of search spaces."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpsearch.config.yaml_document import format_yaml, parse_document
from hpsearch.core.errors import UserError
from hpsearch.core.trial import make_params_key
from hpsearch.samplers.base import SamplerPriors
from hpsearch.samplers.registry import SAMPLERS
from tests.helpers import UNIT_RANGE, build_search_space, simulate_search

CONDITIONAL_ENTRIES = {
    "kind": ["a", "b", "c"],
    "width": {"min": 4, "max": 64, "scale": "power_of_two", "when": {"kind": ["a", "b"]}},
    "depth": {"min": 1, "max": 3, "when": {"width": [4, 8]}},
    "rate": {"min": 0.1, "max": 0.5, "step": 0.1},
    "fixed": {"value": [1, 2]},
}
CONDITIONAL_POINT_COUNT = (2 * (2 * 3 + 3) + 1) * 5


def generate_points(space, method, seed):
    return SAMPLERS[method](space, space, seed, SamplerPriors()).generate_points()


def test_grid_is_evenly_spaced_on_each_scale_and_includes_bounds():
    entries = {
        "a": {"min": 1e-4, "max": 1, "scale": "log", "points": 5},
        "b": {"min": 0.9, "max": 0.999, "scale": "one_minus_log", "points": 3},
    }
    expected = itertools.product([1e-4, 1e-3, 0.01, 0.1, 1], [0.9, 0.99, 0.999])
    assert [(params["a"], params["b"]) for params in generate_points(build_search_space(entries), "grid", 0)] == list(
        expected
    )


@pytest.mark.parametrize("method", ["grid", "random", "sobol"])
@pytest.mark.parametrize(
    ("constraints", "expected_count"),
    [([], CONDITIONAL_POINT_COUNT), (["rate < 0.25", "width <= 32"], (2 * 8 + 1) * 2)],
)
def test_finite_space_is_exhausted_without_duplicates(method, constraints, expected_count):
    space = build_search_space(CONDITIONAL_ENTRIES, constraints=constraints)
    samples = list(generate_points(space, method, 0))
    assert space.count_points() == CONDITIONAL_POINT_COUNT
    assert len(samples) == len(set(map(make_params_key, samples))) == expected_count
    assert all(map(space.contains_params, samples))


def test_sobol_samples_every_stratum():
    samples = itertools.islice(generate_points(build_search_space({"x": {"min": 0.0, "max": 16.0}}), "sobol", 3), 16)
    assert sorted(int(params["x"]) for params in samples) == list(range(16))


def test_oversized_grid_is_rejected_with_its_point_count():
    with pytest.raises(UserError, match="1,000,000,000,000 points"):
        build_search_space({name: {"min": 1, "max": 100} for name in "abcdef"}, search={"method": "grid"})


def test_quantize_points_equals_decode_then_encode():
    space, points = build_search_space(CONDITIONAL_ENTRIES), np.random.default_rng(0).random((200, 4))
    np.testing.assert_allclose(
        space.quantize_points(points), space.encode_params(space.decode_points(points)), atol=1e-9
    )


@pytest.mark.slow
@given(
    st.lists(
        st.text() | st.integers(-99, 99) | st.floats(allow_nan=False, allow_infinity=False), min_size=1, unique=True
    )
)
def test_space_round_trips_through_yaml(values):
    space = build_search_space(CONDITIONAL_ENTRIES | {"free": values})
    assert build_search_space(parse_document(format_yaml({"space": space.to_dict()}), "saved").data["space"]) == space


@pytest.mark.slow
@pytest.mark.parametrize("method", ["random", "coarse_to_fine"])
def test_tight_constraint_does_not_exhaust_continuous_space(method):
    space, constraint = dict.fromkeys("xyz", UNIT_RANGE), "x + y + z < 0.06"  # 1 sample in 28,000 is feasible.
    history = simulate_search(lambda x, y, z: x, space, 25, method=method, constraints=[constraint])
    assert len(history.trials) == 25
    assert all(sum(trial.params.values()) < 0.06 for trial in history.trials.values())
