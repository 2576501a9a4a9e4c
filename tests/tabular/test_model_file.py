"""Test the serialization of the model file, the checkpoint and the trainer's identity from explicit records."""

import json
from pathlib import Path

import numpy as np
import pytest

import hpsearch
from hpsearch.core.errors import UserError
from hpsearch.tabular import model_file
from hpsearch.tabular.settings import TrainerSettings
from tests.helpers import REPOSITORY_ROOT, build_trainer_config

FIXTURE_RUNS_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-2-project/runs"


def read_archive_members(path):
    with np.load(path) as archive:
        return json.loads(archive["header"].tobytes()), {name: archive[name] for name in archive if name != "header"}


@pytest.mark.parametrize("name", ["classification", "regression", "pareto"])
def test_saving_a_format_2_model_preserves_its_arrays_and_records(name):
    model_file.write_model_file(
        model_file.read_model_file(FIXTURE_RUNS_DIRECTORY / name / "model.npz"), Path("saved.npz")
    )
    actual_header, actual_arrays = read_archive_members("saved.npz")
    expected_header, expected_arrays = read_archive_members(FIXTURE_RUNS_DIRECTORY / name / "model.npz")
    np.testing.assert_equal(actual_arrays, expected_arrays)
    assert [record["metadata"] for record in actual_header["predictors"]] == expected_header["networks"]
    for key in ("numbers", "categories", "pairs"):
        assert actual_header["encoding"][key] == expected_header["encoding"][key]
    for key in expected_header.keys() - {"format", "networks", "encoding"}:
        assert actual_header[key] == expected_header[key]


@pytest.mark.parametrize(
    ("keys", "value", "expected_cause"),
    [
        (("encoding", "numbers", 0, "median"), "1", r"encoding\.numbers\[0\]\.median"),
        (("encoding", "numbers", 0, "name"), "renamed", "columns of `readings`"),
        (("encoding", "readings"), [], "readings"),
        (("networks",), [], "at least one network"),
        (("networks", 0, "activation"), "step", "unknown activation 'step'"),
        (("networks", 0, "normalised"), [True], "weights of shape"),
        (("networks", 0, "inputs", "codes"), "absent", "missing entry: absent"),
        (("classes",), ["a", "b", "c"], "weights of shape"),
        (("shares",), [0.5] * 99, "`shares` must have"),
        (("positive",), 2, "`positive` must index"),
    ],
)
def test_damaged_header_is_reported_with_its_cause(keys, value, expected_cause):
    with np.load(FIXTURE_RUNS_DIRECTORY / "classification/model.npz") as archive:
        arrays = dict(archive)
    parent = header = json.loads(arrays["header"].tobytes())
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    np.savez("damaged.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(UserError, match=rf"damaged\.npz is not an hpsearch model, or it is damaged .*{expected_cause}"):
        model_file.read_model_file(Path("damaged.npz"))


@pytest.mark.slow
def test_checkpoint_has_the_arrays_that_format_2_wrote():
    run_directory = hpsearch.babysit(build_trainer_config(), stages=1, stage_epochs=1, quiet=True).folder
    checkpoint = "stages/1/state-0.npz"
    with (
        np.load(run_directory / checkpoint) as actual,
        np.load(FIXTURE_RUNS_DIRECTORY / "stages-babysit" / checkpoint) as expected,
    ):
        assert actual.files == expected.files


def test_every_trainer_setting_is_part_of_the_identity():
    from hpsearch.storage.records.table import TrainerIdentityRecord

    separate_keys = {"data", "validation", "test", "task", "threshold"}
    separate_keys |= {"refit", "inference_limit", "models"}  # they affect no trial's score
    assert {*TrainerIdentityRecord.__struct_fields__, *separate_keys} == TrainerSettings.model_fields.keys()
