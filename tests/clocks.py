"""Simulated clocks for `search.time` and `timeout`, for searches that run in the test process."""

from itertools import count, tee
from pathlib import Path

from hpsearch.core.clock import SuspendAwareClock

# The monkeypatch targets of the clocks that measure `search.time` and `timeout`.
TIME_LIMIT_CLOCK = "hpsearch.executors.base.SuspendAwareClock"
TIMEOUT_CLOCK = "hpsearch.executors.supervisor.SuspendAwareClock"


def inject_clock(monkeypatch, target, read_time):
    """Patch the clock class at the import path `target` with a factory of clocks that call `read_time()`.

    `read_time()` provides both wall time and CPU time, so no increment is interpreted as a suspension.
    """

    def create_clock():
        wall_times, cpu_times = tee(iter(read_time, None))
        return SuspendAwareClock(wall_times.__next__, cpu_times.__next__)

    monkeypatch.setattr(target, create_clock)


def read_file_time():
    """Return the simulated time in seconds: the byte size of the file `clock`, or 0 if that file does not exist.

    Trials advance the time by appending one byte per second.
    """
    return Path("clock").stat().st_size if Path("clock").exists() else 0


def create_polled_time_source(is_advancing, step_seconds):
    """Return a time source that advances by `step_seconds` on each call for which `is_advancing()` is true."""
    timestamps, current_time = count(step_seconds, step_seconds), 0

    def read_time():
        nonlocal current_time
        current_time = next(timestamps) if is_advancing() else current_time
        return current_time

    return read_time


def expire_time_limit_when_blocked(monkeypatch):
    """Freeze the clock of `search.time` until a trial creates the file `blocked`, then add 100 s on each poll."""
    inject_clock(monkeypatch, TIME_LIMIT_CLOCK, create_polled_time_source(Path("blocked").exists, step_seconds=100))


def count_files(pattern):
    """Return the number of paths in the working directory that match the glob `pattern`."""
    return len(list(Path().glob(pattern)))
