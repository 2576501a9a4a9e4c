"""A guard for code that must not depend on files, the clock or global random state."""

import pickle
import random
from contextlib import contextmanager

import numpy as np
import pytest

FORBIDDEN_FUNCTIONS = [
    "builtins.open",
    "io.open",
    "os.open",
    "time.time",
    "time.time_ns",
    "time.monotonic",
    "time.perf_counter",
    "time.process_time",
]


def serialize_global_random_state():
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextmanager
def forbid_external_state():
    """Raise AssertionError if the `with` block opens a file, reads a clock, or uses a global random generator."""

    def reject_call(*arguments, **keywords):
        raise AssertionError(f"One of {FORBIDDEN_FUNCTIONS} was called, with the arguments {arguments}.")

    initial_state = serialize_global_random_state()
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in FORBIDDEN_FUNCTIONS:
            monkeypatch.setattr(name, reject_call)
        yield
    assert serialize_global_random_state() == initial_state, "A global random generator was used."
