"""Process blocks of rows in a thread pool. NumPy releases the GIL for most of that work."""

import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

THREAD_COUNT = 2


def run_jobs_in_threads[T](jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield the results of `jobs` in order, consuming only a few jobs in advance so that files are streamed."""
    # BLAS is limited to one thread, because multithreading gives little speedup on cache-sized blocks.
    with threadpool_limits(1), ThreadPoolExecutor(THREAD_COUNT) as executor:
        yield from executor.map(operator.call, jobs, buffersize=2 * THREAD_COUNT)
