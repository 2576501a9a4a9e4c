"""Test that a run in a moved, copied or renamed project uses the files at the project's new path."""

import contextlib
import shutil
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import (
    REPOSITORY_ROOT,
    UNIT_RANGE,
    build_subprocess_environment,
    build_trainer_config,
    read_directory_tree,
    write_blobs_csv,
    write_file,
)

pytestmark = pytest.mark.slow

OBJECTIVE_SOURCE = """
def objective(x):
    open("output.txt", "a").write("trained\\n")
    return x
"""


def create_project(config_directory):
    write_file(f"original/{config_directory}/objective.py", OBJECTIVE_SOURCE)
    config = {
        "function": "objective.py:objective",
        "goal": "minimize",
        "space": {"x": UNIT_RANGE},
        "search": {"trials": 3},
    }
    write_file(f"original/{config_directory}/search.yaml", config)
    with contextlib.chdir("original"):
        hpsearch.refine(hpsearch.run(f"{config_directory}/search.yaml", quiet=True), trials=1, quiet=True)


@pytest.mark.parametrize("config_directory", [".", "experiments/first"])
def test_saved_configs_in_copied_project_use_copied_files(config_directory):
    create_project(config_directory)
    shutil.copytree("original", "elsewhere/copy")
    original_files, output_path = (
        read_directory_tree("original"),
        Path("elsewhere/copy", config_directory, "output.txt"),
    )
    with contextlib.chdir("elsewhere/copy"):
        hpsearch.run("runs/search/best.yaml", quiet=True)
        assert hpsearch.run("runs/search/config.yaml", trials=4, quiet=True).folder == Path("runs/search")
        hpsearch.run(shutil.copy("runs/search/round-2.yaml", "edited.yaml"), trials=1, out="edited", quiet=True)
    hpsearch.refine("elsewhere/copy/runs/search", trials=1, quiet=True)
    assert read_directory_tree("original") == original_files
    assert len(output_path.read_text().split()) == 4 + 4


def test_run_stores_no_absolute_path():
    write_file("search.yaml", build_trainer_config())
    hpsearch.run("search.yaml", trials=1, quiet=True)
    hpsearch.run(write_blobs_csv().absolute(), target="kind", trials=1, out="by-table", quiet=True)
    files = read_directory_tree("runs") | read_directory_tree("by-table")
    assert [path for path, content in files.items() if bytes(Path.cwd()) in content] == []


def test_run_moved_out_of_project_resumes_from_project_directory():
    create_project(".")
    Path("archive").mkdir()
    shutil.move("original/runs/search", "archive")
    with contextlib.chdir("original"):
        assert len(hpsearch.refine("../archive/search", trials=1, quiet=True).trials) == 5


@pytest.mark.parametrize(
    ("format_name", "run_name", "stored_project_path"),
    [("format-2", "repeats", "/project"), ("format-1", "command", "../..")],
)
def test_copied_project_of_older_format_uses_copied_code(format_name, run_name, stored_project_path, monkeypatch):
    monkeypatch.setenv("PATH", build_subprocess_environment()["PATH"])
    shutil.copytree(REPOSITORY_ROOT / f"tests/fixtures/{format_name}-project", "original")
    for path in Path("original/runs", run_name).glob("*"):
        if path.suffix in (".yaml", ".json"):
            path.write_text(path.read_text().replace(stored_project_path, str(Path("original").absolute())))
    shutil.copytree("original", "copy")
    write_file("original/train.py", "raise SystemExit('the original ran')")
    with contextlib.chdir("copy"):
        assert hpsearch.run(f"runs/{run_name}/best.yaml", quiet=True).best_score is not None
        assert len(hpsearch.run(f"runs/{run_name}/config.yaml", trials=4, quiet=True).trials) == 4


def test_renaming_run_during_search_stops_it_and_keeps_it_resumable():
    source = """
    import os
    def objective(x, trial):
        if trial.number == 3 and not os.path.exists("runs/renamed"):
            os.rename("runs/search", "runs/renamed")
        return x
    """
    write_file("objective.py", source)
    write_file("search.yaml", {"function": "objective.py:objective", "goal": "minimize", "space": {"x": UNIT_RANGE}})
    with pytest.raises(hpsearch.SearchStopped, match="moved, renamed or deleted"):
        hpsearch.run("search.yaml", trials=6, quiet=True)
    assert [path.name for path in Path("runs").iterdir()] == ["renamed"]
    result = hpsearch.run("runs/renamed/config.yaml", quiet=True)
    assert (result.folder.name, [trial["status"] for trial in result.trials]) == ("renamed", ["complete"] * 6)
