"""Test that writing an output file never overwrites an input or a run's records, and preserves links and file modes."""

import stat
import subprocess
from pathlib import Path

import pytest

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import HPSEARCH_COMMAND, build_trainer_config, run_cli, write_blobs_csv, write_file

pytestmark = pytest.mark.slow


@pytest.fixture
def finished_run():
    return hpsearch.run(write_file("c.yaml", build_trainer_config()), trials=2, quiet=True)


@pytest.mark.parametrize(
    "name",
    ["blobs.csv", "link.csv", "hard.csv", "moved.csv", "c.yaml", "runs/blobs/journal.jsonl", "runs/blobs/model.npz"],
)
def test_output_never_overwrites_input_or_run_record(finished_run, name):
    Path("link.csv").symlink_to("blobs.csv")
    Path("hard.csv").hardlink_to("blobs.csv")
    Path("moved.csv").write_bytes(Path("blobs.csv").read_bytes())
    original_content, new_table = Path(name).read_bytes(), write_blobs_csv("new.csv", seed=1)
    for command in (
        lambda: hpsearch.report(finished_run, output=name),
        lambda: hpsearch.predict(finished_run, new_table, output=name),
        lambda: hpsearch.predict(finished_run.folder / "model.npz", new_table, output=name),
        lambda: hpsearch.export(finished_run, output=name),
        lambda: hpsearch.next_ranges(finished_run, output=name),
    ):
        with pytest.raises(UserError, match="would overwrite"):
            command()
    assert Path(name).read_bytes() == original_content


def test_output_follows_links_keeps_file_mode_and_writes_to_devices(finished_run):
    write_file("private.csv", "old").chmod(0o600)
    Path("link.csv").symlink_to("private.csv")
    hpsearch.report(finished_run, output="link.csv")
    assert (Path("link.csv").is_symlink(), Path("private.csv").read_text()[:4]) == (True, "rank")
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    Path("stream.csv").symlink_to("/dev/stdout")
    assert run_cli("report", "-o", "stream.csv").stdout.startswith("rank")
    with write_file("all.txt", "first\n").open("a") as appended:
        subprocess.run([*HPSEARCH_COMMAND, "report", "-o", "/dev/fd/1", "--format", "csv"], stdout=appended, check=True)
    assert Path("all.txt").read_text().startswith("first\nrank")
