"""Test that an objective receives the parameters that `derived` defines."""

import pytest

import hpsearch
from hpsearch import UserError
from tests.helpers import UNIT_RANGE, build_function_config, build_trainer_config

pytestmark = pytest.mark.slow


def test_derived_parameters_apply_to_constraints_refinement_and_best_yaml():
    source = "def objective(lr, kind, low, width, n=0, twice=0):\n assert width == 8 and twice == 2 * n\n return low"
    space = {"lr": UNIT_RANGE, "kind": ["a", "b"], "n": {"values": [1, 2], "when": {"kind": "b"}}}
    derived = {"low": "lr / 10", "width": "2 ** 3", "twice": "n * 2"}
    config = build_function_config(source, space, derived=derived, constraints=["low > 0.01"])
    result = hpsearch.refine(hpsearch.run(config, trials=8, quiet=True), trials=3, quiet=True)
    assert all(0.01 < trial["score"] == pytest.approx(trial["params"]["lr"] / 10) for trial in result.trials)
    assert hpsearch.run(result.folder / "best.yaml", quiet=True).best_params == result.best_params
    assert hpsearch.run(config | {"derived": derived | {"low": "lr / 5"}}, trials=1, quiet=True).folder != result.folder
    with pytest.raises(UserError, match=r"derived\.low: 'rl' in 'rl / 10' is not a parameter"):
        hpsearch.run(config | {"derived": {"low": "rl / 10"}})


def test_trainer_accepts_derived_parameters():
    config = build_trainer_config(space={"layers": [1, 2]}, derived={"hidden_units": "8 / layers"})
    model = hpsearch.load_model(result := hpsearch.run(config, quiet=True))
    assert model.predictors[0].layers[0].weights.shape[1] == 8 / result.best_params["layers"]
