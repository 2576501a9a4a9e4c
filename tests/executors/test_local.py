"""Tests of how the local executor maps the entries of `gpus` to CUDA_VISIBLE_DEVICES."""

import pytest

import hpsearch
from hpsearch.executors.local import resolve_devices
from tests.helpers import build_function_config


def run_search_on_gpus(gpus):
    return hpsearch.run(build_function_config("def objective(x): return x", {"x": 1}, gpus=gpus), quiet=True)


@pytest.mark.parametrize(
    ("visible_devices", "gpus"),
    [("-1", [0]), ("", [0]), ("NoDevFiles", [0]), ("none", [0]), ("-1,0", [0]), ("0,-1,1", [1]), ("0,,1", [0, 1])],
)
def test_device_outside_cuda_visible_devices_is_rejected(monkeypatch, visible_devices, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    with pytest.raises(hpsearch.UserError, match="CUDA_VISIBLE_DEVICES allows"):
        run_search_on_gpus(gpus)


@pytest.mark.parametrize("entry", [-1, "all", "cuda:0", 0.5, "0-3", "0,x", "0,0", ","])
def test_malformed_gpu_entry_is_rejected(monkeypatch, entry):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(hpsearch.UserError, match=r"gpus: .* is invalid"):
        run_search_on_gpus([entry])


@pytest.mark.parametrize(
    ("visible_devices", "gpus", "expected"),
    [
        (None, ["0", "0", "1, 2", "GPU-8932f937"], ["0", "0", "1,2", "GPU-8932f937"]),
        ("3,-1,1", ["0"], ["3"]),
        ("2, 3,", ["1"], ["3"]),
        ("MIG-GPU-8932f937/1/0", ["0"], ["MIG-GPU-8932f937/1/0"]),
        ("-1", [], []),
    ],
)
def test_valid_entries_resolve_to_visible_devices(monkeypatch, visible_devices, gpus, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert resolve_devices(gpus) == expected
