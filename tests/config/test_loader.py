"""Test the normalization and the defaults of a loaded config."""

from pathlib import Path

import pytest

import hpsearch
from hpsearch.api.configs import resolve_config
from tests.config.prefixes import TRAINER_SPACE_PREFIX
from tests.helpers import write_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_case_spelling_and_encoding_variants_load_as_canonical_config(encoding):
    canonical = (
        TRAINER_SPACE_PREFIX
        + "  optimizer: adam\n  batch_norm: [true, false]\n  beta1: {min: 0.5, max: 0.9, scale: one_minus_log}\n"
    )
    canonical += "search: {time: 90s, early_stopping: false}\n"
    variant = (
        canonical.replace("adam", "Adam  # why not").replace("[true, false]", "[yes, Off]").replace("90s", "1 min 30 s")
    )
    variant = variant.replace("one_minus_log", "One-Minus-Log").replace("early_stopping: false", "Early-Stopping: no")
    expected = resolve_config(write_file("c.yaml", canonical)).to_dict()
    Path("c.yaml").write_bytes(variant.replace("\n", "\r\n").encode(encoding))
    assert resolve_config(Path("c.yaml")).to_dict() == expected


def test_points_omit_parameters_that_the_optimizer_ignores():
    space = {"optimizer": ["sgd", "momentum", "adam"], "momentum": [0.5, 0.9], "beta1": 0.8}
    plan = hpsearch.plan({"trainer": {"data": "iris"}, "space": space, "search": {"method": "grid"}})
    assert plan.points == [
        {"optimizer": "sgd"},
        {"optimizer": "momentum", "momentum": 0.5},
        {"optimizer": "momentum", "momentum": 0.9},
        {"optimizer": "adam", "beta1": 0.8},
    ]
