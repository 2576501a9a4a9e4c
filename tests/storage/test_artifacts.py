"""Test that hpsearch deletes only the files that it created, and always retains the output files of the best trial."""

import os
import shutil
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import build_function_config, read_directory_tree, write_file

pytestmark = pytest.mark.slow

GRID_SEARCH = {"method": "grid"}
WEIGHT_SAVING_SOURCE = """
def objective(x, trial):
    (trial.directory / "checkpoints").mkdir()
    (trial.directory / "checkpoints" / "weights.txt").write_text(f"{x} {trial.seed}")
    is_repeat = trial.directory.parent.name == "repeats"
    return 10 * x if is_repeat and x == 1 else x
"""


def run_grid_search(values, trial_count=None, keep=1, **options):
    config = build_function_config(WEIGHT_SAVING_SOURCE, {"x": values}, search=GRID_SEARCH, name="grid", keep=keep)
    return hpsearch.run(config, trials=trial_count, quiet=True, **options)


def list_trials_with_weights(result):
    return sorted(path.parent.parent.name for path in result.folder.glob("trials/*/checkpoints/weights.txt"))


def test_keep_does_not_delete_user_files():
    run_grid_search([5, 4, 3], trial_count=1)
    write_file("deployed/weights.txt", "in production")
    shutil.copytree("runs/grid/trials/1", "runs/grid/trials/1-backup")
    shutil.copytree("runs/grid/trials/1", "runs/grid/trials/1-seed-2")
    Path("runs/grid/trials/1-deployed").symlink_to(Path("deployed").absolute())
    notes_path = write_file("runs/grid/trials/1/checkpoints/notes.txt", "added later")
    assert list_trials_with_weights(run_grid_search([5, 4, 3])) == ["1-backup", "1-seed-2", "3"]
    assert (Path("deployed/weights.txt").read_text(), notes_path.read_text()) == ("in production", "added later")


@pytest.mark.parametrize("name", ["trials/1", "trials/1/checkpoints"])
def test_keep_does_not_follow_symlink_that_replaced_directory(name):
    run_grid_search([5, 4], trial_count=1)
    shutil.move(f"runs/grid/{name}", "archive")
    Path("runs/grid", name).symlink_to(Path("archive").absolute())
    files = read_directory_tree("archive")
    run_grid_search([5, 4])
    assert read_directory_tree("archive") == files != {}


def test_user_directory_at_new_trial_path_is_renamed(caplog):
    run_grid_search([5, 4], trial_count=1)
    write_file("runs/grid/trials/2/notes.txt", "mine")
    assert list_trials_with_weights(run_grid_search([5, 4])) == ["2"]
    assert Path("runs/grid/trials/2.saved-1/notes.txt").read_text() == "mine"
    assert "2.saved-1" in caplog.text


def test_writing_run_files_does_not_modify_linked_files():
    run_grid_search([5, 4], trial_count=1)
    Path("runs/grid/best.yaml").rename("published.yaml")
    Path("runs/grid/best.yaml").symlink_to(Path("published.yaml").absolute())
    Path("snapshot.jsonl").hardlink_to("runs/grid/journal.jsonl")
    contents = [Path(name).read_bytes() for name in ("published.yaml", "snapshot.jsonl")]
    run_grid_search([5, 4])
    assert [Path(name).read_bytes() for name in ("published.yaml", "snapshot.jsonl")] == contents


def test_confirmed_best_trial_is_retrained_to_restore_outputs():
    result = hpsearch.confirm(run_grid_search([1, 2, 3]), seeds=2, quiet=True)
    assert (result.best_params, list_trials_with_weights(result)) == ({"x": 2}, ["2"])
    assert Path("runs/grid/trials/2/checkpoints/weights.txt").read_text() == f"2 {result.trials[0]['seed']}"


def test_second_best_trial_has_outputs_after_truncated_best_trial_diverges():
    source = """
    import os, time
    def objective(x, trial):
        (trial.directory / "checkpoints").mkdir()
        (trial.directory / "checkpoints" / "weights.txt").touch()
        yield x
        while x == 1 and not os.path.exists("diverge"):
            time.sleep(0.01)
            yield x
        yield float("nan") if x == 1 else x
    """
    config = build_function_config(source, {"x": [2, 1]}, search=GRID_SEARCH, keep=1, workers=2)
    assert hpsearch.run(config, time=1, quiet=True).best_params == {"x": 1}
    write_file("diverge", "")
    result = hpsearch.run(config, time=300, quiet=True)
    assert (result.best_params, list_trials_with_weights(result)) == ({"x": 2}, ["1"])


def test_reuse_copies_confirmed_means_and_best_outputs():
    source_result = hpsearch.confirm(run_grid_search([1, 2, 3], keep=None), seeds=2, quiet=True)
    second_result = run_grid_search([1, 2, 3, 4], keep=None, reuse=source_result, out="second")
    assert (
        (second_result.best_params, second_result.best_score)
        == (source_result.best_params, source_result.best_score)
        == ({"x": 2}, 2)
    )
    assert list_trials_with_weights(second_result) == ["2", "4"]
    # This space excludes the confirmed best trial.
    third_result = run_grid_search([1, 3, 5], keep=None, reuse=second_result, out="third", seed=7)
    assert (third_result.best_params, third_result.summary["confirmation"]["finalists"][-1]["mean"]) == ({"x": 3}, 10)


def test_keep_scans_bounded_number_of_entries_per_trial(monkeypatch):
    scanned_entries, scandir = [], os.scandir

    def record_scanned_entries(path="."):
        scanned_entries.extend(entry.name for entry in scandir(path) if "trials" in entry.path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", record_scanned_entries)
    run_grid_search(list(range(100, 160)))
    assert 60 < len(scanned_entries) < 60 * 10
