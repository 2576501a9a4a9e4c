"""Define which paths may be inputs of a run, and how each input is stored in the journal and compared."""

import glob
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import Self

from hpsearch.core.digests import FILE_SET_PREFIX, METADATA_PREFIX, FileSet, compute_file_digest, is_file_unchanged

ABSENT_DIGEST = "absent"  # the digest of a file that did not exist when the earlier trials ran
REMOVED_PREFIX = "removed:"  # precedes the digest of a data file that was missing when a trial succeeded

SYSTEM_DIRECTORIES = (
    *("/dev", "/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix", "/System", "/Library"),
    *("/proc", "/sys", "/run/user", "/run/secrets", "/var/run", "/var/log", "/private/etc"),
)
IGNORED_SUFFIXES = (".log", ".out", ".err", ".lock", ".pid", ".tmp", ".cache", ".so", ".dylib", ".pem", ".crt")
IGNORED_DIRECTORY_PATTERN = re.compile(
    r"(.*[_.-])?caches?([_.-].*)?|logs?|te?mp|node_modules|wandb|mlruns|.*\.(egg|dist)-info"
    r"|scikit_learn_data|nltk_data|tensorflow_datasets",
    re.IGNORECASE,
)


def matches_any_pattern(name: str, patterns: Iterable[str]) -> bool:
    """Return whether `name`, or a directory that contains it, matches one of `patterns`."""
    return any(fnmatch(name, pattern) or fnmatch(name, f"{pattern}/*") for pattern in map(os.path.normpath, patterns))


class InputFilter:
    """Determine whether an accessed file may be an input, from its path relative to `project_directory`."""

    def __init__(self, project_directory: Path, run_directory: Path) -> None:
        self._project_directory = project_directory
        self._run_prefix = os.path.relpath(run_directory.resolve(), project_directory) + os.sep
        temporary_directories = {"/tmp", "/var/tmp", tempfile.gettempdir()}
        self._temporary_directories = {*temporary_directories, *map(os.path.realpath, temporary_directories)}

    def accepts_source(self, name: str) -> bool:
        """Return whether the code or settings file `name` is outside the run directory and all hidden directories."""
        is_hidden = any(part.startswith(".") and part != ".." for part in PurePath(name).parent.parts)
        return not is_hidden and not name.startswith(self._run_prefix)

    def contains_run_directory(self, prefix: str) -> bool:
        """Return whether the relative path of the run directory starts with `prefix`."""
        return self._run_prefix.startswith(prefix)

    def accepts_data(self, name: str, is_named: bool) -> bool:
        """Return whether the data file `name` may be an input, as opposed to a log, a cache or a system file.

        If `is_named` is true, the config or the code names the file, and it is accepted even under /tmp.
        """
        file_name = os.path.basename(name)
        if not self.accepts_source(name) or file_name.startswith(".") or file_name.lower().endswith(IGNORED_SUFFIXES):
            return False
        path = Path(os.path.normpath(self._project_directory / name))
        temporary_root = next(filter(path.is_relative_to, sorted(self._temporary_directories, reverse=True)), None)
        if temporary_root and not is_named and not self._shares_subdirectory(path, temporary_root):
            return False
        directories = PurePath(name).parent.parts
        if any(IGNORED_DIRECTORY_PATTERN.fullmatch(part) for part in directories if not (is_named and part == "tmp")):
            return False
        return not any(
            path.is_relative_to(root) and not self._shares_subdirectory(path, root)
            for root in (*SYSTEM_DIRECTORIES, sys.prefix, sys.base_prefix)
        )

    def _shares_subdirectory(self, path: Path, root: str) -> bool:
        """Return whether `path` and the project are in the same subdirectory of `root`, such as /usr/src in /usr."""
        if not self._project_directory.is_relative_to(root):
            return False
        return path.is_relative_to(Path(root, *self._project_directory.relative_to(root).parts[:1]))


@dataclass(frozen=True)
class RecordedFile:
    """Represent a file or a glob pattern in the journal's `code` event.

    The entry is stored under the relative name, as `DIGEST` or as `DIGEST ABSOLUTE_PATH`. Only a file outside the
    project has the absolute path, which is used if the project was moved without the file.
    """

    project_directory: Path
    location: str  # relative to `project_directory`, or absolute
    digest: str
    absolute_path: str = ""
    was_removed: bool = False

    @classmethod
    def from_entry(cls, project_directory: Path, name: str, value: str) -> Self:
        """Parse the `value` that the journal stores for `name`, which is relative to `project_directory`."""
        digest, _, absolute_path = value.removeprefix(REMOVED_PREFIX).partition(" ")
        pattern = name if digest.startswith(FILE_SET_PREFIX) else glob.escape(name)
        if absolute_path and not next(glob.iglob(pattern, root_dir=project_directory, recursive=True), None):
            name = absolute_path
        return cls(project_directory, name, digest, absolute_path, value.startswith(REMOVED_PREFIX))

    @classmethod
    def from_digest(cls, project_directory: Path, name: str, digest: str) -> Self:
        """Create the record of `name`, with an absolute path if it is outside `project_directory`."""
        is_external = name.startswith(os.pardir + os.sep)
        return cls(project_directory, name, digest, os.path.normpath(project_directory / name) if is_external else "")

    def to_entry(self) -> str:
        """Return the journal value `DIGEST [ABSOLUTE_PATH]`, prefixed with `REMOVED_PREFIX` if `was_removed`."""
        value = f"{self.digest} {self.absolute_path}" if self.absolute_path else self.digest
        return REMOVED_PREFIX + value if self.was_removed else value

    @property
    def path(self) -> Path:
        return self.project_directory / self.location

    @property
    def is_pattern(self) -> bool:
        return self.digest.startswith(FILE_SET_PREFIX)

    def exists(self) -> bool:
        """Return whether the file exists, or whether any file matches the pattern."""
        if not self.is_pattern:
            return os.path.exists(self.path)
        return any(glob.iglob(self.location, root_dir=self.project_directory, recursive=True))

    def is_unchanged(self) -> bool:
        """Return whether the file system still matches `digest`."""
        if self.is_pattern:
            return FileSet(self.project_directory, self.location).matches_digest(self.digest)
        return not self.path.exists() if self.digest == ABSENT_DIGEST else is_file_unchanged(self.path, self.digest)

    def compute_current_entry(self) -> str:
        """Return the journal value for the file's current content, or an empty string if it no longer exists."""
        digest: str | None
        if self.is_pattern:
            file_set = FileSet(self.project_directory, self.location)
            digest = file_set.compute_digest() if file_set.entries else None
        else:
            digest = compute_file_digest(self.path, hash_content=not self.digest.startswith(METADATA_PREFIX))
        return replace(self, digest=digest, was_removed=False).to_entry() if digest else ""
