"""Test the `list` command and `hpsearch.runs`."""

from pathlib import Path

import pytest

import hpsearch
from tests.helpers import UNIT_RANGE, run_cli, write_file

pytestmark = pytest.mark.slow

CONFIG = {"goal": "minimize", "space": {"x": UNIT_RANGE}}


def test_list_marks_unreadable_runs_and_shows_readable_ones():
    for name in ("valid", "damaged", "newer", "emptied"):
        study = hpsearch.Study(CONFIG | {"name": name})
        study.tell(study.ask(), 0.25)
    write_file("runs/damaged/journal.jsonl", "garbage\n")
    write_file("runs/newer/run.json", {"format": 1000})
    Path("runs/emptied/journal.jsonl").unlink()
    output = run_cli("list").stdout
    is_unreadable = {line.split()[0]: "unreadable" in line for line in output.splitlines()[1:5]}
    assert is_unreadable == {"valid": False, "damaged": True, "newer": True, "emptied": True}
    assert ("0.25" in output, "format 1000" in output) == (True, True)
    assert [result.folder.name for result in hpsearch.runs()] == ["valid"]
