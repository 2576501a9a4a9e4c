"""Tests that a run mixes scores from different versions of the code or settings only if the user accepts the change."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import (
    build_function_config,
    collapse_whitespace,
    run_cli,
    sort_trials_by_number,
    start_cli,
    wait_until,
    write_file,
)

GRID_SEARCH = {"method": "grid"}
BLOCKING_OBJECTIVE_SOURCE = """
import os, sys, time
def objective(x):
    open(f"started-{x}", "w")
    while x == 3 and not os.path.exists("release"):
        time.sleep(0.01)
    return x * 10
if __name__ == "__main__":
    print("m:", objective(int(sys.argv[1])))
"""
SETTINGS_READER_SOURCE = """
import json, os, sys
name = os.environ.get("FILE", "s.json")
factor = json.load(open(name, "r+")) if os.path.exists(name) else 1
print("m:", factor * int(sys.argv[1]))
"""


def write_search_config(objective_kind, source, **overrides):
    config = build_function_config(source, {"x": [1, 2, 3, 4, 5, 6]}, search=GRID_SEARCH, name="c", **overrides)
    command = {"function": None, "command": [sys.executable, "objective.py", "{x}"], "metric": "m"}
    return write_file("c.yaml", config | (command if objective_kind == "command" else {}))


def edit_source_during_trial(config, source):
    """Run `config`, overwrite objective.py with `source` during trial 3, and return the stderr and the exit code."""
    process = start_cli("run", config)
    wait_until(Path("started-3").exists)
    write_file("objective.py", source)
    write_file("release", "")
    return collapse_whitespace(process.communicate()[1]), process.returncode


@pytest.mark.slow
@pytest.mark.parametrize("objective_kind", ["function", "command"])
def test_source_edit_stops_search_until_changes_are_accepted(objective_kind):
    config = write_search_config(objective_kind, BLOCKING_OBJECTIVE_SOURCE)
    stderr, exit_code = edit_source_during_trial(config, BLOCKING_OBJECTIVE_SOURCE.replace("* 10", "* 1"))
    assert (exit_code, "objective.py changed" in stderr, "--accept-changes" in stderr) == (1, True, True)
    scores_before_edit = [trial["score"] for trial in sort_trials_by_number(hpsearch.result("c"))]
    assert scores_before_edit in ([10, 20, 30], [10, 20, 30, 40])  # a running trial had already loaded the old code

    assert "would start a new run, runs/c-2" in collapse_whitespace(run_cli("run", config, "--dry-run").stdout)
    assert "would resume runs/c:" in collapse_whitespace(run_cli("run", config, "--dry-run", "--accept-changes").stdout)
    assert "--accept-changes" in run_cli("confirm", "c", expected_exit_code=2).stderr
    assert "--accept-changes" in run_cli("refine", "c", "--dry-run").stdout
    assert "--accept-changes --out runs/c" in collapse_whitespace(run_cli("run", config).stderr)
    assert [trial["score"] for trial in hpsearch.result("c-2").trials] == [1, 2, 3, 4, 5, 6]

    stdout = collapse_whitespace(run_cli("run", config, "--accept-changes", "--out", "runs/c").stdout)
    assert "1†" in stdout and "ran before objective.py changed" in stdout
    scores_after_edit = [(trial["score"], trial["older_code"]) for trial in sort_trials_by_number(hpsearch.result("c"))]
    assert scores_after_edit == [(score, True) for score in scores_before_edit] + [
        (x, False) for x in range(len(scores_before_edit) + 1, 7)
    ]
    run_cli("confirm", "c", "--seeds", 2)


@pytest.mark.slow
@pytest.mark.parametrize("objective_kind", ["function", "command"])
def test_comment_and_formatting_edits_are_ignored(objective_kind):
    config = write_search_config(objective_kind, BLOCKING_OBJECTIVE_SOURCE)
    assert (
        edit_source_during_trial(
            config, BLOCKING_OBJECTIVE_SOURCE.replace("x * 10", "(\n        x*10  # comment\n    )")
        )[1]
        == 0
    )
    write_file("objective.py", "# A new comment.\n\n" + BLOCKING_OBJECTIVE_SOURCE.replace('"release"', "'release'"))
    result = hpsearch.run(config, quiet=True)
    assert (result.folder, len(result.trials)) == (Path("runs/c"), 6)


@pytest.mark.slow
@pytest.mark.parametrize("objective_kind", ["function", "command"])
@pytest.mark.parametrize(
    ("file_name", "factor_expression"),
    [
        ("conf/model/small.yaml", "int(open('conf/model/small.yaml').read()[2:])"),
        ("external/package/scale.py", "__import__('package.scale').scale.F"),
        ("plugins/p.py", "__import__('runpy').run_path('plugins/p.py')['F']"),
    ],
)
def test_change_to_dynamically_loaded_file_starts_new_run(monkeypatch, objective_kind, file_name, factor_expression):
    monkeypatch.setenv("PYTHONPATH", str(Path("external").resolve()))
    config, results = (
        write_search_config(objective_kind, BLOCKING_OBJECTIVE_SOURCE.replace("10", factor_expression)),
        [],
    )
    for value in (2, 2, 30):
        write_file(file_name, f"F={value}")
        result = hpsearch.run(config, trials=2, quiet=True)
        results.append((result.folder.name, result.best_score))
    assert results == [("c", 2), ("c", 2), ("c-2", 30)]


@pytest.mark.slow
def test_pythonpath_pointing_to_other_version_is_detected(monkeypatch):
    config = build_function_config("from scale import F\ndef objective(x): return F", {"x": 1})
    for value in (2, 3):
        monkeypatch.setenv("PYTHONPATH", str(write_file(f"v{value}/scale.py", f"F = {value}").parent.resolve()))
        assert hpsearch.run(config, quiet=True).best_score == value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "file_name", "overrides"),
    [
        ("sh s.sh p.json {x}", "p.json", {}),
        ("sh outer.sh {x}", "inner.sh", {}),
        ("sh s.sh p.txt {x}", "p.txt", {"watch": "*.txt"}),
    ],
)
def test_non_python_files_are_tracked(command, file_name, overrides):
    write_file("s.sh", '. "./$1"')
    write_file("outer.sh", "sh inner.sh")
    for value in (2, 3):
        write_file(file_name, f"echo m: {value}")
        config = {"command": command, "metric": "m", "goal": "minimize", "space": {"x": 1}} | overrides
        assert hpsearch.run(config, quiet=True).best_score == value


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["python", "sh"])
def test_files_written_by_trials_are_not_tracked(writer):
    script = """
    import json, os, sys, subprocess
    results = json.load(open("all.json"))
    json.dump([*results, sys.argv[1]], open("all.tmp", "w"))
    os.replace("all.tmp", "all.json")
    json.dump(sys.argv[1], open(sys.argv[2], "w"))
    subprocess.run(f"echo {sys.argv[1]} > child.json", shell=True)
    print("m:", json.load(open("child.json")))
    """
    for name in ("all.json", "out.json"):
        write_file(name, "[]")
    program = write_file("s.py", script) if writer == "python" else write_file("s.sh", 'echo $1 > $2; echo "m: $1"')
    command = [sys.executable if writer == "python" else "sh", str(program), "{x}", "out.json"]
    config = {
        "command": command,
        "metric": "m",
        "goal": "minimize",
        "space": {"x": [1, 2, 3, 4]},
        "search": GRID_SEARCH,
    }
    run_names = [hpsearch.run(config, trials=trial_count, quiet=True).folder.name for trial_count in (2, 4)]
    assert run_names == ["search", "search"]


@pytest.mark.slow
def test_change_to_unwatched_file_is_ignored():
    config = build_function_config(
        "def objective(x): return len(open('notes.json').read())", {"x": 1}, unwatched="*.json"
    )
    for text in ("1", "22"):
        write_file("notes.json", text)
        assert hpsearch.run(config, quiet=True).folder.name == "search"


def test_user_sitecustomize_module_is_imported():
    write_file("site/sitecustomize.py", "VALUE = 7")
    write_file(
        "s.py",
        "import sitecustomize, sys\nprint('m:', sitecustomize.VALUE + ('hpsearch/source_tracking' in str(sys.path)))",
    )
    config = {"command": [sys.executable, "s.py", "{x}"], "metric": "m", "goal": "minimize", "space": {"x": 1}}
    assert hpsearch.run(config | {"env": {"PYTHONPATH": "site"}}, quiet=True).best_score == 7


@pytest.mark.slow
@pytest.mark.parametrize("change", ["edited", "created", "variable"])
def test_changed_settings_start_new_run(monkeypatch, change):
    monkeypatch.setenv("SETTINGS_FILE", "s.json")
    write_file("other.json", "-1")
    if change != "created":
        write_file("s.json", "1")
    config = write_search_config("command", SETTINGS_READER_SOURCE, env={"FILE": "${SETTINGS_FILE}"})
    run_cli("run", config, "--trials", 2)
    if change == "variable":
        monkeypatch.setenv("SETTINGS_FILE", "other.json")
    else:
        write_file("s.json", "-1")
    if change == "created":
        assert "s.json changed" in collapse_whitespace(run_cli("run", config, expected_exit_code=1).stderr)
    run_cli("run", config)
    assert (hpsearch.result("c").best_score, hpsearch.result("c-2").best_score) == (1, -6)
    assert "would overwrite" in run_cli("report", "c-2", "-o", os.environ["SETTINGS_FILE"], expected_exit_code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("worker_count", [1, 3])
def test_file_written_by_later_trial_is_reclassified_as_output(worker_count):
    source = """
    import json, time
    def objective(x):
        json.load(open("best.json"))
        if x == 4:
            json.dump(x, open("new", "w"))
            __import__("os").replace("new", "best.json")
            time.sleep(0.5)
        return x
    """
    write_file("best.json", "0")
    result = hpsearch.run(write_search_config("function", source), workers=worker_count, quiet=True)
    assert [trial["score"] for trial in result.trials] == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_symlink_pointing_to_other_version_is_detected():
    for value in (2, 3):
        write_file(f"v{value}/helper.py", f"F = {value}")
        Path("t.py").unlink(missing_ok=True)
        Path("t.py").symlink_to(write_file(f"v{value}/t.py", "import helper\nprint('m:', helper.F)"))
        config = {"command": [sys.executable, "t.py", "{x}"], "metric": "m", "goal": "minimize", "space": {"x": 1}}
        assert hpsearch.run(config, quiet=True).best_score == value


@pytest.mark.slow
def test_run_copied_with_project_uses_copied_sources(monkeypatch):
    monkeypatch.chdir(write_file("first/empty", "").parent)
    write_file("release", "")
    run_cli("run", write_search_config("function", BLOCKING_OBJECTIVE_SOURCE), "--trials", 3)
    monkeypatch.chdir(shutil.copytree(".", "../second"))
    write_file("objective.py", BLOCKING_OBJECTIVE_SOURCE.replace("* 10", "* -10"))
    assert "objective.py changed" in run_cli("confirm", expected_exit_code=2).stderr
    assert hpsearch.confirm(seeds=2, accept_changes=True, quiet=True).best_score == -30
