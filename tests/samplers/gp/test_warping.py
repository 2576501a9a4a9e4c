"""Tests of the transforms that are applied to losses before a Gaussian process is fitted."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hpsearch.samplers.gp.warping import warp_by_half_rank


@given(st.lists(st.floats(allow_nan=False).filter(lambda loss: loss > -math.inf), min_size=1, max_size=30))
def test_half_rank_warping_is_finite_and_monotonic(losses):
    sorted_losses = np.sort(losses)
    warped = warp_by_half_rank(sorted_losses)
    assert np.isfinite(warped).all()
    assert (np.diff(warped) >= 0).all()
    assert (np.diff(warped)[sorted_losses[1:] == sorted_losses[:-1]] == 0).all()
