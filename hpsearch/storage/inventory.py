"""Record the directories that hpsearch created in a run. Only this module deletes files in those directories.

Only recorded paths are deleted, and no symbolic link is followed. An unrecorded path is treated as a user file, so a
lost or damaged record can only prevent a deletion.
"""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from hpsearch.core.errors import UserError
from hpsearch.core.files import detach_links
from hpsearch.core.task import CHECKPOINT_MARKER_FILE
from hpsearch.storage.file_names import CURVE_FILE, INVENTORY_FILE, LOG_FILE, MODEL_FILE, PREDICTIONS_FILE
from hpsearch.storage.records.manifest import DirectoryRecord

# The files that hpsearch itself writes to a job's directory. All other files there are the job's outputs.
BOOKKEEPING_FILES = (LOG_FILE, CURVE_FILE, MODEL_FILE, PREDICTIONS_FILE, CHECKPOINT_MARKER_FILE)
_decoder = msgspec.json.Decoder(DirectoryRecord)


def list_entries(directory: str | Path, prefix: str = "") -> Iterator[str]:
    """Yield the relative path of each entry under `directory`, children first, without following symbolic links."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in list(entries):
            if entry.is_dir(follow_symlinks=False):
                yield from list_entries(entry.path, f"{prefix}{entry.name}/")
            yield prefix + entry.name


def _escape_file_name(name: str) -> str:
    """Return `name` as valid Unicode, with a backslash escape for each byte that could not be decoded."""
    return name.encode(errors="backslashreplace").decode()


class DirectoryInventory:
    """Record job directories in an append-only file, by their paths relative to the run, such as `trials/3`."""

    def __init__(self, run_directory: Path) -> None:
        self._run_directory, self._path = run_directory, run_directory / INVENTORY_FILE
        self._records: dict[str, DirectoryRecord] = {}
        content = self._path.read_bytes() if self._path.is_file() else b""
        for line in content.splitlines():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                record = _decoder.decode(line)
                self._records[record.directory] = record
        # The next record is prefixed with a newline if the last line is incomplete.
        self._separator = b"\n" if content and not content.endswith(b"\n") else b""
        self._is_detached = False

    def get_record(self, name: str) -> DirectoryRecord | None:
        record = self._records.get(name)
        return record if record and record.state != "deleted" else None

    def list_directories(self) -> list[str]:
        return [name for name in self._records if self.get_record(name)]

    def save_record(self, record: DirectoryRecord) -> None:
        if not self._is_detached:
            detach_links(self._path)
            self._is_detached = True
        with self._path.open("ab") as stream:
            stream.write(self._separator + msgspec.json.encode(record) + b"\n")
        self._records[record.directory], self._separator = record, b""

    def reserve_directory(self, name: str) -> None:
        """Clear the path `name` for a new job, and record that all files created there belong to that job."""
        self._clear_path(name)
        self.save_record(DirectoryRecord(name, "running"))

    def record_contents(self, name: str) -> None:
        """Record the current entries of directory `name`. Entries that are added later count as user files."""
        entries = list_entries(self._run_directory / name)
        self.save_record(
            DirectoryRecord(
                name, "complete", [_escape_file_name(entry) for entry in entries if entry not in BOOKKEEPING_FILES]
            )
        )

    def rename_directory(self, name: str, new_name: str) -> None:
        self._clear_path(new_name)
        if record := self.get_record(name):
            self.save_record(msgspec.structs.replace(record, directory=new_name))
        (self._run_directory / name).rename(self._run_directory / new_name)
        self.save_record(DirectoryRecord(name, "deleted"))

    def delete_files(self, name: str, should_delete: Callable[[str], bool]) -> None:
        """Delete the recorded entries of directory `name` whose relative paths satisfy `should_delete`."""
        record, directory = self.get_record(name), self._run_directory / name
        if not record or self._has_link(name):
            return
        recorded_entries = {*record.files, *BOOKKEEPING_FILES}
        # The checkpoint marker is deleted first, so that a kill cannot leave it with a partial checkpoint.
        for entry in sorted(list_entries(directory), key=lambda entry: entry != CHECKPOINT_MARKER_FILE):
            if should_delete(entry) and (record.state == "running" or _escape_file_name(entry) in recorded_entries):
                path = directory / entry
                with suppress(OSError):  # A subdirectory that contains a user's file is not deleted.
                    path.rmdir() if path.is_dir(follow_symlinks=False) else path.unlink()

    def delete_directory(self, name: str) -> None:
        if not self.get_record(name):
            return
        self.delete_files(name, lambda entry: True)
        if not self._has_link(name):
            with suppress(OSError):
                (self._run_directory / name).rmdir()
        self.save_record(DirectoryRecord(name, "deleted"))

    def _has_link(self, name: str) -> bool:
        return any((self._run_directory / path).is_symlink() for path in (name, os.path.dirname(name)) if path)

    def _clear_path(self, name: str) -> None:
        """Make the path `name` available. Entries that hpsearch did not create are renamed, not deleted."""
        path = self._run_directory / name
        if "/" in name and path.parent.is_symlink():
            raise UserError(
                f"{path.parent} is a symbolic link, and hpsearch does not write through links inside a run. "
                "To store a run on another disk, use --out, or make the whole run directory a link."
            )
        path.parent.mkdir(exist_ok=True)
        self.delete_directory(name)
        if os.path.lexists(path):
            candidate_paths = (path.with_name(f"{path.name}.saved-{index}") for index in itertools.count(1))
            new_path = path.rename(next(itertools.filterfalse(os.path.lexists, candidate_paths)))
            logging.getLogger("hpsearch").warning(
                f"{path} held files that hpsearch did not create. They are now in {new_path}."
            )
