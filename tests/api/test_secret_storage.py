"""Test that a run never stores a referenced secret, and that copies of a private config remain owner-readable only."""

import stat
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import run_cli, write_file

pytestmark = pytest.mark.slow


def write_secret_config(**settings):
    write_file("s.sh", 'echo "m: ${#API_KEY}"; [ -z "$TOKEN" ] || echo "sent $API_KEY"')
    config = {"command": "sh s.sh {args}", "metric": "m", "goal": "minimize", "space": {"x": {"min": 1, "max": 99}}}
    return write_file("c.yaml", config | {"search": {"trials": 3}} | settings)


def find_files_containing(secret):
    return [path for path in Path().rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_secret_from_environment_variable_is_never_stored(monkeypatch):
    config = write_secret_config(env={"API_KEY": "key-${TOKEN}"})
    assert "no variable TOKEN" in run_cli("run", config, expected_exit_code=2).stderr
    monkeypatch.setenv("TOKEN", "s3cret{x}")
    assert hpsearch.refine(hpsearch.run(config, quiet=True), quiet=True).best_score == len("key-s3cret{x}")
    assert find_files_containing("s3cret") == []


@pytest.mark.parametrize("settings", [{"env": {"API_KEY": "s3cret"}}, {"command": "sh s.sh {args} s3cret"}])
def test_copies_of_private_config_keep_its_file_mode(settings):
    write_secret_config(**settings).chmod(0o600)
    hpsearch.next_ranges(hpsearch.refine(hpsearch.run("c.yaml", quiet=True), quiet=True), output="next.yaml")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in find_files_containing("s3cret")}
    assert modes == dict.fromkeys(["c.yaml", "config.yaml", "best.yaml", "round-2.yaml", "next.yaml"], 0o600)
