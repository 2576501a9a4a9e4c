"""The decorators that compile the training kernels. With NUMBA_DISABLE_JIT=1 the same source runs as plain NumPy."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

# The flags "nnan" and "ninf" are omitted, so that divergence remains detectable.
_COMPILE_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Return `function` compiled for calls from compiled code. Omitting the Python wrappers halves the compile time.

    The kernel is always inlined. Otherwise the process that compiles would call the standalone copy, while processes
    that load the cache would call the entry point's copy, which is optimized twice and sums in a different order.
    """
    return njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_COMPILE_OPTIONS)(function)


def compile_entry_point(function: Callable[..., Any]) -> Any:
    """Return `function` compiled for calls from Python, with disk caching if a cache directory is writable."""
    # Numba invalidates its cache only when the function's file changes, so the name includes the callees' checksum.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    compiled = njit(no_cfunc_wrapper=True, **_COMPILE_OPTIONS)(function)
    with suppress(RuntimeError, AttributeError):  # no cache directory is writable, or the JIT is disabled
        compiled.enable_caching()
    return compiled
