"""Define a clock for time limits and timeouts, which does not advance while the process is suspended."""

import time
from collections.abc import Callable

MAX_POLL_INTERVAL = 0.5  # In seconds. Callers poll at about one tenth of this interval.


class SuspendAwareClock:
    """Measure the seconds since construction. Only the constructing thread may call `read_seconds`."""

    def __init__(
        self,
        read_wall_time: Callable[[], float] = time.monotonic,
        read_cpu_time: Callable[[], float] = time.thread_time,
    ) -> None:
        # The CPU time of the whole process grows faster than wall time when several threads run, and the excess
        # would mask a suspension of the same length, so the default is the CPU time of this thread.
        self._read_wall_time, self._read_cpu_time = read_wall_time, read_cpu_time
        self._seconds, self._wall_time, self._cpu_time = 0.0, read_wall_time(), read_cpu_time()

    def read_seconds(self) -> float:
        """Return the elapsed seconds, excluding the time for which the process was suspended.

        An interval between two calls that exceeds its CPU time by `MAX_POLL_INTERVAL` is treated as a suspension, and
        only its CPU time is counted.
        """
        wall_time, cpu_time = self._read_wall_time(), self._read_cpu_time()
        interval, cpu_interval = wall_time - self._wall_time, cpu_time - self._cpu_time
        self._seconds += interval if interval < cpu_interval + MAX_POLL_INTERVAL else cpu_interval
        self._wall_time, self._cpu_time = wall_time, cpu_time
        return self._seconds
