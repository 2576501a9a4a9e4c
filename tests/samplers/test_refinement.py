"""Tests of the derivation of the next round's search space."""

import math

import pytest

from hpsearch.samplers.refinement import RefinementOptions, refine_search_space
from tests.helpers import UNIT_RANGE, build_search_space, simulate_search


def refine_after_random_search(objective, entries, widen=False, **config_entries):
    """Run a random search of `objective` over `entries`, and return the parameters of the refined space by name.

    Assert that the refined space survives serialization and contains the best trial. `widen` allows wider ranges.
    """
    history = simulate_search(objective, entries, 60, method="random", **config_entries)
    space = history.compute_union_space()
    refined_space = refine_search_space(space, space, history.rank_trials(), 5, widen)
    assert build_search_space(refined_space.to_dict(), constraints=refined_space.constraints) == refined_space
    assert refined_space.contains_params(history.get_best_trial().params)
    return refined_space.parameters_by_name


def test_range_is_narrowed_on_log_scale():
    entries = {"rate": {"min": 1e-8, "max": 1, "scale": "log"}}
    rate = refine_after_random_search(lambda rate: abs(math.log10(rate) + 5), entries)["rate"]
    assert 3e-7 < rate.low < 1e-5 < rate.high < 3e-4


def test_range_is_narrowed_on_one_minus_log_scale():
    entries = {"beta": {"min": 0.5, "max": 0.99999, "scale": "one_minus_log"}}
    beta = refine_after_random_search(lambda beta: abs(math.log10(1 - beta) + 3), entries)["beta"]
    assert 0.99 < beta.low < 0.999 < beta.high < 0.9999


def test_only_significantly_worse_categorical_values_are_removed():
    entries = {
        "kind": ["good", "bad"],
        "unused": ["p", "q"],
        "x": UNIT_RANGE,
        "child": {"values": [1, 2], "when": {"kind": "bad"}},
    }
    parameters = refine_after_random_search(
        lambda kind, unused, x, child=0: x + (kind == "bad"), entries, constraints=["child < 3"]
    )
    assert parameters["kind"].values == ["good"]
    assert parameters["unused"].values == ["p", "q"]
    assert "child" not in parameters


@pytest.mark.parametrize(
    ("entry", "sign", "widened_bound"),
    [
        ({"min": 10, "max": 110}, -1, 160),
        ({"min": 10, "max": 110}, 1, 1),
        ({"min": 10, "max": 110, "limits": [5, 120]}, -1, 120),
        ({"min": 0.0, "max": 0.5}, 1, 0),
        ({"min": 0.1, "max": 0.9}, -1, 0.99),
        ({"min": 0.01, "max": 1.0, "scale": "log"}, 1, 0.001),
        ({"min": 4, "max": 64, "scale": "power_of_two"}, -1, 128),
    ],
)
def test_range_exceeds_bounds_only_when_widened_and_stays_in_domain(entry, sign, widened_bound):
    entries = {"x": entry, "y": UNIT_RANGE}
    for widen, expected in ((False, entry["max" if sign < 0 else "min"]), (True, widened_bound)):
        parameter = refine_after_random_search(lambda x, y: sign * x + y / 1e6, entries, widen)["x"]
        assert (parameter.high if sign < 0 else parameter.low) == expected


def test_widening_fraction_option_sets_new_bound():
    history = simulate_search(lambda x: -x, {"x": {"min": 10, "max": 110}}, 60, method="random")
    space, options = history.compute_union_space(), RefinementOptions(widening_fraction=1.0)
    assert refine_search_space(space, space, history.rank_trials(), 5, True, options).parameters[0].high == 210
