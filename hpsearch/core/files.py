"""Write files atomically, restrict permissions, hash content, and escape text for spreadsheets and terminals."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
StrPath = str | os.PathLike[str]
NUMBER_LITERAL_PATTERN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# Matches the escape sequences that set a terminal's colors and title.
ANSI_ESCAPE_PATTERN = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07]{0,200}\x07)")
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
STANDARD_STREAM_PATTERN = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


@contextmanager
def open_atomic_writer(path: Path, mode: int | None = None, follow_links: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success, so that a kill or a full disk leaves `path` intact.

    Args:
        path: The file to write.
        mode: An upper bound on the permission bits. An existing file keeps its bits, masked by `mode`.
        follow_links: If true, write to the target of a symbolic link, as is expected for an output path that the user
            specifies. If false, replace the link itself.

    Raises:
        FileNotFoundError: The parent directory of `path` does not exist.
        PermissionError: `path` exists and is not writable.
    """
    if follow_links and is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return
    path = Path(os.path.realpath(path)) if follow_links else path
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(path.parent))
    existing_status = path.stat() if path.is_file(follow_symlinks=False) else None
    if existing_status and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    allowed_bits = 0o777 if mode is None else mode
    permissions = allowed_bits & (existing_status.st_mode if existing_status else 0o666)
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if existing_status:
            temporary_path.chmod(permissions)  # This restores the bits that the umask cleared.
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which a rename cannot replace.

    /dev/stdout counts as a stream even if it is redirected to a regular file.
    """
    return bool(STANDARD_STREAM_PATTERN.fullmatch(os.path.abspath(path))) or (path.exists() and not path.is_file())


def write_file_atomically(
    path: Path, content: str | bytes, mode: int | None = None, follow_links: bool = False
) -> None:
    """Replace the content of `path` with `content`. See `open_atomic_writer` for `mode` and `follow_links`."""
    with open_atomic_writer(path, mode, follow_links) as stream:
        stream.write(content.encode(errors="replace") if isinstance(content, str) else content)


def detach_links(path: Path) -> None:
    """Replace a symbolic or hard link at `path` with a copy, so that appending to `path` changes no other file."""
    if path.exists() and (path.is_symlink() or path.stat().st_nlink > 1):
        write_file_atomically(path, path.read_bytes())


def get_file_mode(path: Path) -> int:
    """Return the most permissive mode for a new file that denies access to every user who cannot read `path`."""
    file_status = path.stat()
    if file_status.st_mode & stat.S_IROTH:
        return 0o666
    is_same_group = file_status.st_gid == os.getegid() or (path.is_dir() and file_status.st_mode & stat.S_ISGID)
    return 0o660 if file_status.st_mode & stat.S_IRGRP and is_same_group else 0o600


def restrict_permissions(path: Path, mode: int) -> None:
    """Clear the group bits and the other bits of `path`, each unless `mode` grants that class read permission."""
    denied_bits = (0 if mode & stat.S_IRGRP else stat.S_IRWXG) | (0 if mode & stat.S_IROTH else stat.S_IRWXO)
    with suppress(FileNotFoundError):
        if not path.is_symlink() and (permissions := stat.S_IMODE(path.stat().st_mode)) & denied_bits:
            path.chmod(permissions & ~denied_bits)


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = len(text) > 1 and text[0] in "=+-@\t\r" and not NUMBER_LITERAL_PATTERN.fullmatch(text)
    return f"'{text}" if is_formula else text


def escape_control_characters(text: str) -> str:
    """Replace each character of `text` that a terminal would interpret with its Python escape sequence."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)
