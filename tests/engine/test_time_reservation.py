"""Test that a time limit leaves time for the work that follows the search."""

from types import SimpleNamespace

import pytest

from hpsearch.engine.session import TimeLimit


def create_time_limit(limit_seconds):
    executor = SimpleNamespace(elapsed_seconds=0)
    executor.read_elapsed_seconds = lambda: executor.elapsed_seconds
    return executor, TimeLimit(executor, limit_seconds, run_seconds=0, round_seconds=0, has_score=True)


@pytest.mark.parametrize(("reservations", "expected_deadline"), [([3], 17), ([6, 2], 18), ([100], 12)])
def test_limit_expires_early_by_the_latest_reservation(reservations, expected_deadline):
    executor, time_limit = create_time_limit(20)
    for seconds in reservations:
        time_limit.reserve_seconds(seconds)
    executor.elapsed_seconds = expected_deadline - 0.01
    assert not time_limit.is_expired
    executor.elapsed_seconds = expected_deadline
    assert time_limit.is_expired
    time_limit.reserve_seconds(0)
    assert time_limit.is_expired
