"""Tests that changes to the data that trials read are detected, and that changes to other files are ignored."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import hpsearch
from tests.helpers import build_function_config, write_file

SPACE = {"x": [1, 2, 3, 4]}
GRID_SEARCH = {"method": "grid"}


def build_config_from_body(body, space=SPACE):
    return build_function_config(f"import os, glob\ndef objective(x):\n    {body}", space, search=GRID_SEARCH)


def build_command_config(command, **overrides):
    return {"command": command, "metric": "m", "goal": "minimize", "space": SPACE, "search": GRID_SEARCH} | overrides


def run_search(config, trial_count=1):
    """Run `config` up to `trial_count` trials, and return the run's name and its best score."""
    result = hpsearch.run(config, trials=trial_count, quiet=True)
    return result.folder.name, result.best_score


def write_value(name, value):
    """Write the integer `value` to the file `name`, as Parquet, SQLite or text depending on its suffix."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table({"a": [value]}), path)
    elif path.suffix == ".db":
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"pragma user_version = {value}")
    else:
        path.write_text(str(value))


def assert_change_is_detected(config, name):
    write_value(name, 2)
    assert run_search(config) == ("search", 2)
    write_value(name, 2)
    assert run_search(config) == ("search", 2)
    write_value(name, 3)
    assert run_search(config) == ("search-2", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("data/a.csv", "return int(open('da' + 'ta/a' + '.csv').read())"),
        ("a.db", "return __import__('sqlite3').connect('a' + '.db').execute('pragma user_version').fetchone()[0]"),
        (
            "d/a.parquet",
            "import pyarrow.parquet as p; return p.ParquetFile(os.path.join('d', 'a.parquet')).read()[0][0].as_py()",
        ),
    ],
)
def test_data_read_by_function_is_tracked(name, body):
    assert_change_is_detected(build_config_from_body(body), name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "arguments", "overrides"),
    [
        ('echo "m: $(cat ${1#*=})"', "--data=a.xyz {x}", {}),
        ('echo "m: $(cat $DATA)"', "{x}", {"env": {"DATA": "a.xyz"}}),
        ('echo "m: $(cat $1)"', "{x}", {"space": {"x": "a.xyz"}}),
    ],
)
def test_data_passed_to_command_is_tracked(script, arguments, overrides):
    write_file("s.sh", script)
    assert_change_is_detected(build_command_config(f"sh s.sh {arguments}", **overrides), "a.xyz")


@pytest.mark.slow
def test_directory_passed_to_command_is_tracked():
    write_file("s.sh", 'echo "m: $(cat $1/*/*)"')
    assert_change_is_detected(build_command_config("sh s.sh data {x}"), "data/part/a.csv")


@pytest.mark.slow
def test_data_is_tracked_when_metrics_come_from_the_trial_directory():
    write_file("s.sh", 'printf "m\\n$(cat $1)" > $2/m.csv')
    config = build_command_config("sh s.sh a.txt {directory} {x}", metrics_from="{directory}")
    assert_change_is_detected(config, "a.txt")


@pytest.mark.slow
def test_data_is_tracked_for_a_command_without_sources():
    command = ["sh", "-c", 'echo "m: $(cat $0)"', "a.txt", "{x}"]
    assert_change_is_detected(build_command_config(command), "a.txt")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["{} -I", "{} -uE", "{} -S", "PYTHONPATH=src {}"])
def test_bypassed_audit_hook_logs_warning_and_tracks_named_settings(launcher, caplog):
    write_file("s.py", "print('m:', open('settings.json').read())")
    write_file("s.sh", launcher.format(sys.executable) + " s.py")
    write_file("settings.json", "2")
    config = build_command_config("sh s.sh {x}")
    assert run_search(config, 3) == ("search", 2)
    assert caplog.text.count("'watch:'") == 1
    write_file("settings.json", "3")
    assert run_search(config, 3) == ("search-2", 3)


@pytest.mark.slow
def test_outputs_caches_and_system_files_are_not_tracked(caplog, tmp_path_factory, monkeypatch):
    script = """
    import os, subprocess, sys, tempfile
    for name in ("/proc/uptime", "/etc/passwd", "cache/a.bin", "train.log", "history.csv", os.environ["SCRATCH"]):
        open(name).read()
    open("history.csv", "a").write(sys.argv[1])
    subprocess.run(f"echo {sys.argv[1]} | tee generated.txt > {sys.argv[2]}", shell=True)
    print("m:", open("generated.txt").read(), open("input.txt").read())
    """
    monkeypatch.setenv("SCRATCH", str(write_file("temporary/a.txt", "").resolve()))
    monkeypatch.setattr("tempfile.tempdir", os.path.dirname(os.environ["SCRATCH"]))
    names = ["cache/a.bin", "train.log", "history.csv", "result.txt", "generated.txt", "temporary/a.txt"]
    config = build_command_config([sys.executable, str(write_file("s.py", script)), "{x}", "result.txt"])
    write_file("input.txt", "")
    for trial_count in (2, 4):
        for name in names:
            write_file(name, str(trial_count))
        result = hpsearch.run(config, trials=trial_count, quiet=True)
        assert (result.folder.name, len(result.trials)) == ("search", trial_count)
    assert {name for name, digest in result.record.history.source_digests.items() if digest} == {"s.py", "input.txt"}
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["data/{}.json", "data/{}/{}.png"])
def test_dataset_is_recorded_as_one_pattern_that_matches_after_copy(monkeypatch, layout):
    monkeypatch.chdir(write_file("original/last.csv", "0").parent)
    pattern = layout.replace("{}", "*")
    for index in range(100):
        write_file(layout.replace("{}", str(index)), "1")
    config = build_config_from_body(
        f"return sum(int(open(name).read()) for name in [*glob.glob('{pattern}'), 'last.csv'])"
    )
    result = hpsearch.run(config, trials=1, quiet=True)
    assert set(result.record.history.source_digests) == {"objective.py", pattern, "last.csv"}
    monkeypatch.chdir(shutil.copytree(".", "../copy", copy_function=shutil.copy))
    assert run_search(config, 2) == ("search", 100)
    write_file(layout.replace("{}", "77"), "2")
    assert run_search(config, 2) == ("search-2", 101)


@pytest.mark.slow
def test_external_data_is_tracked_after_project_is_moved(monkeypatch):
    data_path = write_file("external/a.csv", "2").resolve()
    monkeypatch.chdir(write_file("project/empty", "").parent)
    config = build_config_from_body(f"return int(open('{data_path}').read())")
    run_search(config)
    monkeypatch.chdir(data_path.parent.parent)
    os.renames("project", "nested/project")
    monkeypatch.chdir("nested/project")
    assert run_search(config, 2) == ("search", 2)
    data_path.write_text("3")
    assert run_search(config, 2) == ("search-2", 3)


@pytest.mark.slow
def test_large_file_is_compared_by_size_and_time(monkeypatch):
    monkeypatch.setattr("hpsearch.source_tracking.discovery.MAX_HASHED_BYTES", 0)
    config, path = build_config_from_body("return int(open('a.csv').read())"), write_file("a.csv", "2")
    result = hpsearch.run(config, trials=1, quiet=True)
    assert result.record.history.source_digests["a.csv"] == f"stat:1:{path.stat().st_mtime_ns}"
    path.chmod(0o600)
    assert run_search(config) == ("search", 2)
    write_file("a.csv", "3")
    assert run_search(config) == ("search-2", 3)


@pytest.mark.slow
def test_file_added_to_a_data_directory_stops_the_resumed_search():
    write_file("data/a.csv", "1")
    config = build_config_from_body("return sum(int(open(name).read()) for name in glob.glob('data/*'))")
    run_search(config)
    write_file("data/b.csv", "1")
    with pytest.raises(hpsearch.UserError, match=r"data/b\.csv changed"):
        run_search(config, 2)


@pytest.mark.slow
def test_missing_data_file_counts_as_changed_after_successful_trial():
    paths = [write_file(f"data/{name}.csv", "1") for name in "ab"]
    config = build_config_from_body("return sum(int(open(name).read()) for name in glob.glob('data/*'))")
    run_search(config)
    paths[1].unlink()
    assert run_search(config) == ("search", 2)
    with pytest.raises(hpsearch.UserError, match=r"data/b\.csv changed"):
        run_search(config, 2)
    assert run_search(config, 2) == ("search-2", 1)


def test_data_edit_stops_a_running_search():
    write_file("a.csv", "1")
    config = build_config_from_body("os.system(f'[ {x} = 3 ] && echo 0 > a.csv'); return int(open('a.csv').read())")
    with pytest.raises(hpsearch.UserError, match=r"a\.csv changed"):
        run_search(config, 4)
    assert [trial["score"] for trial in hpsearch.result().trials] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["chmod 600 $0", "ln -f $0 $0.link", "touch $0"])
def test_metadata_change_is_ignored(command):
    names = ["a.csv", "a.json", "objective.py"]
    write_file("a.csv", "1")
    write_file("a.json", "1")
    shell_commands = "; ".join(command.replace("$0", name) for name in names)
    config = build_config_from_body(
        f"value = int(open('a.csv').read()) + int(open('a.json').read()); os.system('{shell_commands}'); return value"
    )
    assert [run_search(config, trial_count) for trial_count in (2, 4)] == [("search", 2)] * 2
    write_file("a.csv", "2")
    assert run_search(config) == ("search-2", 3)
