"""Utilities for the timed hpsearch runs of the clean-table and raw-table benchmarks."""

from functools import cache

import hpsearch
from benchmarks.common import create_temporary_directory


@cache
def fill_compilation_cache() -> None:
    """Run a short search, once per process, so that JIT compilation does not count against a time limit."""
    with create_temporary_directory() as directory:
        hpsearch.run("iris", trials=4, quiet=True, out=directory)


def format_method_name(seconds: float) -> str:
    """Return the method name under which the results of hpsearch with a time limit of `seconds` are stored."""
    return f"hpsearch {seconds:g}"
