"""Test that table runs of formats 1 and 2 resume with their original split and column types.

The runs in format-1-tables were written by 0.2.0, and those in format-2-tables by 0.3.0. splits.json contains the fold
assignment that the same version computed: one character per row, with `t` for test and `-` for training only.
"""

import json
import shutil
from pathlib import Path

import pytest

import hpsearch
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.errors import UserError
from hpsearch.tabular import model_file
from tests.helpers import REPOSITORY_ROOT, read_directory_tree

FIXTURES = {version: REPOSITORY_ROOT / f"tests/fixtures/format-{version}-tables" for version in (1, 2)}
EXPECTED_SPLITS = {version: json.loads((path / "splits.json").read_text()) for version, path in FIXTURES.items()}
RUNS = [(version, name) for version, splits in EXPECTED_SPLITS.items() for name in splits]


def copy_project(version):
    shutil.copytree(FIXTURES[version], ".", dirs_exist_ok=True)


def disable_inference(monkeypatch):
    """Patch the functions that infer the split, the features and the defaults to raise or return different values."""

    def fail_inference(*arguments):
        raise AssertionError("a current inference rule was applied")

    for name in (
        "hpsearch.tabular.data.dataset.SplitSelector.select_split",
        "hpsearch.tabular.data.dataset.resolve_task",
        "hpsearch.tabular.data.column_roles.get_exclusion_reason",
        "hpsearch.tabular.prepare._select_default_metric",
        "hpsearch.tabular.prepare.build_default_space",
    ):
        monkeypatch.setattr(name, fail_inference)
    monkeypatch.setattr("hpsearch.tabular.prepare.DEFAULT_EPOCH_COUNT", 3)


def prepare_objective(name):
    return prepare_config(resolve_config(f"{name}.yaml"), Path("runs", name)).objective


def format_split(objective):
    return "".join({-1: "-", -2: "t"}.get(fold, str(fold)) for fold in objective.task.fold_assignment.tolist())


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_split_and_column_types_are_recovered_without_inference(version, name, monkeypatch):
    copy_project(version)
    disable_inference(monkeypatch)
    files_before = read_directory_tree("runs")
    objective = prepare_objective(name)
    assert format_split(objective) == EXPECTED_SPLITS[version][name]
    assert objective.dataset.encoder == model_file.read_model_file(Path("runs", name, "model.npz")).encoder
    assert hpsearch.plan(f"{name}.yaml").place[:2] == (Path("runs", name), True)
    assert read_directory_tree("runs") == files_before


@pytest.mark.slow
@pytest.mark.parametrize("version", FIXTURES)
def test_run_with_repeated_identifier_is_refined_and_extended(version, monkeypatch):
    copy_project(version)
    disable_inference(monkeypatch)
    name = "repeated-identifier"
    old_scores = {trial["trial"]: trial["score"] for trial in hpsearch.result(name).trials}
    assert hpsearch.run(f"{name}.yaml", trials=3, quiet=True).folder == Path("runs", name)
    monkeypatch.setattr("hpsearch.tabular.identity.recover_dataset", None)  # the first command stored the state
    trials = hpsearch.refine(name, trials=1, workers=1, quiet=True).trials
    assert len(trials) == 4
    assert old_scores.items() <= {trial["trial"]: trial["score"] for trial in trials}.items()
    assert format_split(prepare_objective(name)) == EXPECTED_SPLITS[version][name]


def test_recovered_defaults_persist_after_a_command_that_uses_the_saved_config(monkeypatch):
    copy_project(2)
    disable_inference(monkeypatch)
    run_directory = Path("runs/default-space")
    prepare_config(resolve_config(run_directory / "config.yaml"), run_directory).objective.save_run_state(run_directory)
    assert hpsearch.plan("default-space.yaml").place[:2] == (run_directory, True)


@pytest.mark.parametrize("version", FIXTURES)
@pytest.mark.parametrize("deleted_files", ["trials/*/model.npz", "**/model.npz"])
def test_split_is_recovered_after_models_were_deleted(version, deleted_files, monkeypatch):
    copy_project(version)
    disable_inference(monkeypatch)
    for path in list(Path("runs/repeated-rows").glob(deleted_files)):
        path.unlink()
    assert format_split(prepare_objective("repeated-rows")) == EXPECTED_SPLITS[version]["repeated-rows"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "expected_cause"), [(1, "no stored model reproduces"), (2, "not those of .*predictions-test.csv")]
)
def test_incorrect_split_with_matching_counts_is_rejected(version, expected_cause, monkeypatch):
    copy_project(version)
    monkeypatch.setattr("hpsearch.tabular.prepare.derive_seed", lambda *arguments: 1)
    with pytest.raises(UserError, match=f"split cannot be recovered: .*{expected_cause}"):
        hpsearch.plan("column-types.yaml")


def test_changed_data_starts_a_new_run():
    copy_project(1)
    path = Path("group.csv")
    path.write_text(path.read_text() + "0.5,3,yes\n")
    location = hpsearch.plan("group.yaml").place
    assert (location.folder, location.resumes) == (Path("runs/group-2"), False)
    assert "the data" in location.why


def test_format_1_run_keeps_its_fixed_threshold():
    copy_project(1)
    task = prepare_objective("f1").task
    assert (task.threshold, task.tunes_threshold) == (0.5, False)
