"""Test that a trial with user-specified parameters can be added to a search."""

import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    collapse_whitespace,
    run_cli,
    sort_trials_by_number,
)

pytestmark = pytest.mark.slow

SOURCE = "def objective(kind, x, degree=0):\n    return 1 / (kind != 'bad') * (x - 0.25) ** 2 + degree"
SPACE = {"kind": ["plain", "poly"], "x": UNIT_RANGE, "degree": {"min": 2, "max": 6, "when": {"kind": "poly"}}}


def test_added_trial_is_ranked_validated_and_uses_no_budget():
    config = build_function_config(SOURCE, SPACE, constraints="x < 0.9", search={"method": "random"})
    first = hpsearch.run(config, trials=6, quiet=True)
    assert "Trial 7 ranks 1 of 7" in collapse_whitespace(run_cli("add", first.folder, "x=0.25").stderr)
    assert hpsearch.result().best_params == {"kind": "plain", "x": 0.25}
    assert len(hpsearch.add(first, {"x": 0.25}, quiet=True).trials) == 7
    assert sort_trials_by_number(hpsearch.add(first, {"kind": "poly"}, quiet=True))[-1]["params"].keys() == SPACE.keys()
    assert [trial["trial"] for trial in sort_trials_by_number(hpsearch.run(config, trials=8, quiet=True))] == [
        *range(1, 11)
    ]
    for params, message in (
        ({"z": 1}, "no parameter 'z'"),
        ({"x": 2}, "must be from 0.0 to 1.0"),
        ({"kind": "bad"}, "plain, poly"),
        ({"degree": 3}, "only where kind is poly"),
        ({"x": 0.95}, "constraints"),
    ):
        with pytest.raises(UserError, match=message):
            hpsearch.add(first, params, quiet=True)


def test_added_best_trial_becomes_final_model():
    space = {"learning_rate": {"min": 1e-9, "max": 0.1, "scale": "log", "start": 1e-9}}
    first = hpsearch.run(build_trainer_config(space=space), trials=1, quiet=True)
    added = hpsearch.add(first, {"learning_rate": 0.03}, quiet=True)
    assert added.summary["test"]["accuracy"] > 0.8 > first.summary["test"]["accuracy"]
