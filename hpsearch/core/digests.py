"""Define digests that detect changes to source files, settings files and data sets.

A data set may be too large to hash in full, so its digest may cover only file metadata and a sample of the content.
"""

import ast
import glob
import hashlib
import json
import os
import stat
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hpsearch.core.files import compute_file_hash

MAX_TRACKED_FILES = 2000  # per run
MAX_HASHED_BYTES = 256 << 20  # per file, and per data set
MAX_HASHED_FILES = 5000  # per data set
METADATA_PREFIX = "stat:"
FILE_SET_PREFIX = "files:"


def get_change_stamp(path: Path | str) -> int | None:
    """Return the ctime of `path` in nanoseconds plus its size in bytes, or None if `stat` fails.

    The sum detects a modification without reading the file.
    """
    try:
        file_status = Path(path).stat()
    except OSError:
        return None
    return file_status.st_ctime_ns + file_status.st_size


def compute_source_digest(path: Path) -> str | None:
    """Return the digest of `path`, or None if it cannot be read. Python comments and formatting are ignored."""
    try:
        return _compute_cached_digest(path, get_change_stamp(path))
    except OSError:
        return None


def is_source_unchanged(path: Path, digest: str) -> bool:
    """Return whether `digest` is the source digest of `path` or, for a Python file, the hash of its raw bytes."""
    current_digest = compute_source_digest(path)
    return current_digest is not None and (
        current_digest == digest or (path.suffix == ".py" and compute_file_hash(path) == digest)
    )


@lru_cache(maxsize=2 * MAX_TRACKED_FILES)
def _compute_cached_digest(path: Path, change_stamp: int | None) -> str:
    """Return the source digest of `path`. `change_stamp` is only part of the cache key."""
    if path.suffix != ".py":
        return compute_file_hash(path)
    try:
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = " ".join(str(node.value.value).split())  # Formatters reindent docstrings.
        return hashlib.sha256(ast.unparse(tree).encode(errors="replace")).hexdigest()
    except SyntaxError, ValueError, RecursionError:
        return compute_file_hash(path)


def compute_json_digest(data: Any) -> str:
    """Return the SHA-256 hash of the JSON encoding of `data`, which can be stored without exposing secrets."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


class FileEntry(NamedTuple):
    name: str
    size: int
    modified_at: int


def compute_file_digest(path: Path, hash_content: bool) -> str | None:
    """Return a digest of `path`, or None if it cannot be read.

    The digest is a content hash if `hash_content` is true, and otherwise the file's size and modification time.
    """
    if hash_content:
        return compute_source_digest(path)
    try:
        file_status = path.stat()
    except OSError:
        return None
    return f"{METADATA_PREFIX}{file_status.st_size}:{file_status.st_mtime_ns}"


def is_file_unchanged(path: Path, digest: str) -> bool:
    """Return whether `path` still matches `digest`, which `compute_file_digest` returned."""
    if digest.startswith(METADATA_PREFIX):
        return compute_file_digest(path, hash_content=False) == digest
    return is_source_unchanged(path, digest)


class FileSet:
    """Hold the name, size and modification time of each file that matches the glob `pattern` under `root`."""

    def __init__(self, root: Path, pattern: str) -> None:
        self._root = root
        self.entries: list[FileEntry] = []
        for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)):
            try:
                file_status = os.stat(os.path.join(root, name))
            except OSError:
                continue
            if stat.S_ISREG(file_status.st_mode):
                self.entries.append(FileEntry(name, file_status.st_size, file_status.st_mtime_ns))

    @property
    def modified_at(self) -> int:
        return max((entry.modified_at for entry in self.entries), default=0)

    def compute_digest(self) -> str:
        return f"{FILE_SET_PREFIX}{self._hash_metadata()}:{self._hash_content()}:{self.modified_at}"

    def matches_digest(self, digest: str) -> bool:
        """Return whether the files still match `digest`, which `compute_digest` returned.

        If only a sample of the content is hashed, changed modification times are accepted only if every file is newer
        than the latest time in `digest`, as after the data set is copied.
        """
        metadata_hash, sample_hash, modified_at = digest.removeprefix(FILE_SET_PREFIX).split(":")
        if self._hash_metadata() == metadata_hash:
            return True
        is_copy = all(entry.modified_at > int(modified_at) for entry in self.entries)
        return (is_copy or len(self._select_sample()) == len(self.entries)) and self._hash_content() == sample_hash

    def _hash_metadata(self) -> str:
        return hashlib.sha256(ascii([entry[1:] for entry in self.entries]).encode() + self._encode_names()).hexdigest()

    def _encode_names(self) -> bytes:
        """Return the file names relative to their common directory, as bytes.

        The digest of a data set outside the project then stays valid when the project is moved.
        """
        names = [entry.name for entry in self.entries]
        prefix_length = os.path.commonprefix(names).rfind(os.sep) + 1  # noqa: RUF071
        return os.fsencode("\0".join(name[prefix_length:] for name in names))

    def _hash_content(self) -> str:
        hasher = hashlib.sha256(ascii([entry.size for entry in self.entries]).encode() + self._encode_names())
        for entry in self._select_sample():
            try:
                hasher.update(compute_file_hash(self._root / entry.name).encode())
            except OSError:
                hasher.update(b"unreadable")
        return hasher.hexdigest()

    def _select_sample(self) -> list[FileEntry]:
        total_bytes = sum(entry.size for entry in self.entries)
        step = 1 + max(len(self.entries) // MAX_HASHED_FILES, total_bytes // MAX_HASHED_BYTES)
        return [entry for entry in self.entries[::step] if entry.size <= MAX_HASHED_BYTES]
