"""Synthetic objective functions and their search spaces, shared by the tests of samplers and pruners."""

import numpy as np

from tests.helpers import UNIT_RANGE

UNIT_SQUARE = {"x": UNIT_RANGE, "y": UNIT_RANGE}
UNIT_CUBE = dict.fromkeys("xyz", UNIT_RANGE)
TWO_OBJECTIVES = {"metric": ["loss", "size"], "goal": ["minimize", "minimize"]}


def compute_quadratic_loss(x, y):
    """Return a convex loss whose minimum is 0, at `x=0.3` and `y=0.8`."""
    return (x - 0.3) ** 2 + (y - 0.8) ** 2


def compute_crossing_curve(x, y):
    """Return a loss curve of 30 epochs that converges more slowly, and to a lower value, for a lower `x`."""
    epochs = np.arange(1, 31)
    return -3 + 0.5 * x + 2 * (y - 0.5) ** 2 + 2 * np.exp(-epochs * (0.12 + 1.5 * x))
