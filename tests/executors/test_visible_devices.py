"""Test that trials use only the GPUs that are listed in the inherited CUDA_VISIBLE_DEVICES."""

import os

import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import build_function_config


@pytest.mark.parametrize(
    ("visible_devices", "gpus", "expected"),
    [
        ("2,3", [0, 1], ["2", "3"]),
        ("2,3", [3], ["3"]),
        ("GPU-a,GPU-b,7", ["0,2"], ["GPU-a,7"]),
        ("2,3", [0, 1, 2], None),
        ("", [0], None),
        ("2,3", [5], None),
    ],
)
def test_only_inherited_devices_are_assigned_to_trials(monkeypatch, visible_devices, gpus, expected):
    source = f"""
    import os, time
    def objective(x):
        open("on-" + os.environ["CUDA_VISIBLE_DEVICES"], "w")
        while sum(name.startswith("on-") for name in os.listdir()) < {len(gpus)}:
            time.sleep(0.01)
        return x
    """
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    config = build_function_config(source, {"x": [1, 2]}, gpus=gpus, search={"method": "grid"}, timeout=10)
    if expected:
        hpsearch.run(config, quiet=True)
    else:
        with pytest.raises(UserError, match="CUDA_VISIBLE_DEVICES allows"):
            hpsearch.run(config, quiet=True)
    assert sorted(name[3:] for name in os.listdir() if name.startswith("on-")) == (expected or [])
