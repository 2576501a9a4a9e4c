"""Tests of the `start` values of a search space."""

import pytest

from tests.helpers import UNIT_RANGE, simulate_search
from tests.samplers.objectives import compute_quadratic_loss


@pytest.mark.parametrize("method", ["coarse_to_fine", "random"])
def test_start_point_is_evaluated_first(method):
    space = {"x": UNIT_RANGE | {"start": 0.12}, "y": {"values": [1, 2, 3], "start": 3}}
    assert simulate_search(compute_quadratic_loss, space, 3, method=method).trials[1].params == {"x": 0.12, "y": 3}
