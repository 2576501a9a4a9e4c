"""Define an append-only file of JSON lines, each with a checksum. Appending a line commits the record.

JSON would convert tuples to lists and all keys to strings, so parameter values with those types are stored as tagged
objects.
"""

import json
import os
import threading
import zlib
from pathlib import Path
from typing import Any

from hpsearch.core.errors import UserError
from hpsearch.core.files import detach_links

TUPLE_TAG = "$tuple"
PAIRS_TAG = "$pairs"
CONTAINER_TYPES = (dict, list, tuple)
SYNC_INTERVAL_SECONDS = 0.5
_CHECKSUM_PREFIX = b'{"crc":"%08x",'
_CHECKSUM_PREFIX_LENGTH = len(_CHECKSUM_PREFIX % 0)
_encode_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode

Record = dict[str, Any]


def encode_tagged_value(value: Any) -> Any:
    """Return `value` with each tuple, and each dict that JSON cannot represent, replaced by a tagged object."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value) and TUPLE_TAG not in value and PAIRS_TAG not in value:
            return {
                key: encode_tagged_value(item) if isinstance(item, CONTAINER_TYPES) else item
                for key, item in value.items()
            }
        return {PAIRS_TAG: [[key, encode_tagged_value(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [encode_tagged_value(item) if isinstance(item, CONTAINER_TYPES) else item for item in value]
    return {TUPLE_TAG: encode_tagged_value(list(value))} if isinstance(value, tuple) else value


def decode_tagged_value(record: dict[str, Any]) -> Any:
    """Return the tuple or dict that the tagged object `record` encodes. This is an `object_hook` for `json.loads`."""
    return (
        tuple(record[TUPLE_TAG]) if TUPLE_TAG in record else dict(record[PAIRS_TAG]) if PAIRS_TAG in record else record
    )


def encode_journal_line(record: Record) -> bytes:
    payload = _encode_json(encode_tagged_value(record)).encode()[1:]
    return _CHECKSUM_PREFIX % zlib.crc32(payload) + payload + b"\n"


def _has_valid_checksum(line: bytes) -> bool:
    return line[:_CHECKSUM_PREFIX_LENGTH] == _CHECKSUM_PREFIX % zlib.crc32(
        line[_CHECKSUM_PREFIX_LENGTH:]
    ) and line.endswith(b"}")


def parse_journal(content: bytes, name: str) -> tuple[list[Record], int]:
    """Return the complete records in `content`, and the number of bytes that they occupy.

    An incomplete last line without a line terminator is ignored.

    Raises:
        UserError: Any other line has an invalid checksum. `name` identifies the journal in the message.
    """
    *lines, last_line = content.split(b"\n")
    valid_size = len(content) - len(last_line)
    if _has_valid_checksum(last_line):
        lines, valid_size = [*lines, last_line], len(content)
    for line_number, line in enumerate(lines, 1):
        if not _has_valid_checksum(line.rstrip(b"\r")):
            raise UserError(
                f"{name}, line {line_number}: this record is damaged (invalid checksum). "
                "Restore the file from a copy, "
                "or delete that line to have its trial trained, or told, again."
            )
    records = b"[%s]" % b",".join(b"{" + line[_CHECKSUM_PREFIX_LENGTH:] for line in lines)
    return json.loads(records, object_hook=decode_tagged_value if b'{"$' in records else None), valid_size


def read_journal(path: Path) -> list[Record]:
    return parse_journal(path.read_bytes(), str(path))[0]


class Journal:
    """Append records to a journal. Lines are written unbuffered, and synced to disk within `SYNC_INTERVAL_SECONDS`."""

    def __init__(self, path: Path) -> None:
        detach_links(path)
        content = path.read_bytes()
        self.records, valid_size = parse_journal(content, str(path))
        self._file = path.open("ab", buffering=0)
        if valid_size < len(content):
            self._file.truncate(valid_size)
        if valid_size and not content[:valid_size].endswith(b"\n"):
            self._file.write(b"\n")
        self._size = os.fstat(self._file.fileno()).st_size
        self._needs_sync, self._close_requested = False, threading.Event()
        self._sync_error: OSError | None = None
        self._sync_thread = threading.Thread(target=self._sync_until_closed, daemon=True)
        self._sync_thread.start()

    def append_record(self, record: Record) -> None:
        if self._sync_error:
            raise self._sync_error
        line = encode_journal_line(record)
        while line:  # On a full disk, one write is partial and the next raises OSError.
            written_size = self._file.write(line)
            line, self._size = line[written_size:], self._size + written_size
        self._needs_sync = True

    def has_other_writer(self) -> bool:
        """Return whether another process has appended to the journal since this instance opened it."""
        return os.fstat(self._file.fileno()).st_size != self._size

    def sync_file(self) -> None:
        if self._needs_sync:
            self._needs_sync = False
            os.fsync(self._file.fileno())

    def _sync_until_closed(self) -> None:
        try:
            while not self._close_requested.wait(SYNC_INTERVAL_SECONDS):
                self.sync_file()
        except OSError as error:
            self._sync_error = error

    def close(self) -> None:
        self._close_requested.set()
        self._sync_thread.join()
        with self._file:
            self.sync_file()
