"""Tests of the estimated parameter importances against analytical values."""

import numpy as np
import pytest

from tests.analysis.synthetic_problems import analyze_history
from tests.helpers import UNIT_RANGE, simulate_search


def estimate_importances(objective, space, **options):
    return analyze_history(simulate_search(objective, space, 80, **options)).importance.by_parameter


@pytest.mark.slow
@pytest.mark.parametrize("method", ["random", "coarse_to_fine"])
def test_importances_match_total_effects(method):
    space = {name: {"min": -2.0, "max": 2.0} for name in ("a", "b", "c", "unused")}
    estimates = [
        estimate_importances(lambda a, b, c, unused: 3 * a**2 + 2 * b**2 + c**2, space, method=method, seed=seed)
        for seed in range(3)
    ]
    medians = {name: np.median([importances[name].fraction for importances in estimates]) for name in space}
    assert medians == pytest.approx({"a": 9 / 14, "b": 4 / 14, "c": 1 / 14, "unused": 0}, abs=0.03)
    assert all(0 < importances["a"].uncertainty < 0.2 for importances in estimates)


def test_importances_match_total_effects_with_conditional_parameter():
    space = {"kind": ["p", "q"], "x": UNIT_RANGE, "y": UNIT_RANGE | {"when": {"kind": "q"}}}
    importances = estimate_importances(lambda kind, x, y=0: x + 2 * y, space, method="random")
    # Resampling changes `kind` with probability ½, so its total effect is ½ × ½ × E(2y)². For `y` it is ½ × 4/12.
    effects = {"kind": 1 / 3, "x": 1 / 12, "y": 1 / 6}
    expected = {name: effect / sum(effects.values()) for name, effect in effects.items()}
    actual = {name: importance.fraction for name, importance in importances.items()}
    assert actual == pytest.approx(expected, abs=0.06)
