"""Tests that `SuspendAwareClock` excludes the time during which the process was suspended."""

import threading
import time

import pytest

from hpsearch.core.clock import SuspendAwareClock


@pytest.mark.parametrize(
    ("wall_interval", "cpu_interval", "expected_seconds"), [(0.4, 0, 0.4), (60, 0.01, 0.01), (5, 4.9, 5), (65, 5, 5)]
)
def test_long_interval_counts_only_cpu_time(wall_interval, cpu_interval, expected_seconds):
    wall_times, cpu_times = [7, 7 + wall_interval, 7.1 + wall_interval], [1, 1 + cpu_interval, 1 + cpu_interval]
    clock = SuspendAwareClock(iter(wall_times).__next__, iter(cpu_times).__next__)
    assert [clock.read_seconds(), clock.read_seconds()] == pytest.approx([expected_seconds, expected_seconds + 0.1])


def test_cpu_time_of_other_threads_does_not_mask_suspension():
    def consume_cpu_time():
        while time.thread_time() < 0.2:
            pass

    clock, thread = SuspendAwareClock(iter([0, 0.65]).__next__), threading.Thread(target=consume_cpu_time)
    thread.start()
    thread.join()
    assert clock.read_seconds() < 0.15
