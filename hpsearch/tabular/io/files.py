"""Open a table file as bytes or as text. The file may be compressed or a member of a ZIP archive."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from compression import zstd
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile, islice
from pathlib import Path, PurePath
from typing import IO, Any

from hpsearch.core.errors import UserError, format_list
from hpsearch.tabular.io.table import FORMAT_BY_SUFFIX, TableReadOptions

SAMPLE_BLOCK_BYTES = 64 << 10  # chardet scores legacy encodings on only the first 256 kB of its input
SAMPLE_BLOCK_COUNT = 64
MAX_IN_MEMORY_BYTES = 1 << 30  # the size limit for formats that cannot be read in blocks
DECOMPRESSOR_BY_SUFFIX: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
# Other single-byte encodings are excluded because they cannot be distinguished reliably from Windows-1252.
DETECTABLE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "iso-8859-1", "cp1251", "gb18030", "cp932", "cp949"),
)
ENCODING_EXAMPLES = "such as cp1252 (Western), cp1250 (Central European), cp1251 (Cyrillic), gbk or shift_jis"
ZIP_ENCRYPTED_FLAG = 1


@dataclass
class TableFile:
    """A table file can be opened any number of times, and each stream returns its decompressed content."""

    name: str
    suffix: str  # the lower-case suffix of the decompressed file
    min_size_bytes: int  # a lower bound on the decompressed size
    open: Callable[[], IO[bytes]]
    notes: list[str] = field(default_factory=list)

    def has_signature(self, *signatures: bytes) -> bool:
        """Return whether the content starts with any of `signatures`."""
        with self.open() as stream:
            return stream.read(max(map(len, signatures))).startswith(signatures)

    def _read_sample(self) -> bytes:
        """Return the first block of the content, plus up to 4 MB that start at the next block with a non-ASCII byte."""
        with self.open() as stream:
            blocks = iter(lambda: stream.read(SAMPLE_BLOCK_BYTES), b"")
            later_blocks = dropwhile(lambda block: block.isascii(), blocks)
            return next(blocks, b"") + b"".join(islice(later_blocks, SAMPLE_BLOCK_COUNT))

    @cached_property
    def detected_encoding(self) -> str:
        """Return the encoding that chardet detects, and add a note if it is not ASCII or a Unicode encoding."""
        import chardet

        sample = self._read_sample()
        encoding = chardet.detect(
            sample, max_bytes=len(sample) + 1, include_encodings=DETECTABLE_ENCODINGS, prefer_superset=True
        )["encoding"]
        if encoding is None:
            raise UserError(f"{self.name} is not text. The supported formats are {format_list(FORMAT_BY_SUFFIX, 99)}.")
        if not (sample.isascii() or encoding.lower().startswith("utf")):
            self.notes.append(
                f"The file is read as {encoding}. If its text looks wrong, set 'encoding:', {ENCODING_EXAMPLES}."
            )
        return encoding

    def open_text(self, encoding: str | None) -> IO[str]:
        """Return a text stream of the content, decoded with `encoding`, or with the detected encoding if it is None."""
        try:
            return io.TextIOWrapper(self.open(), encoding or self.detected_encoding)
        except LookupError:
            raise UserError(
                f"encoding must be utf-8, utf-16 or another codec name, {ENCODING_EXAMPLES}, got '{encoding}'."
            ) from None

    def read_content(self, stream: IO[Any]) -> Any:
        """Return the content of `stream`, and close the stream. Raise UserError above MAX_IN_MEMORY_BYTES."""
        with stream:
            content = stream.read(MAX_IN_MEMORY_BYTES + 1) if self.min_size_bytes <= MAX_IN_MEMORY_BYTES else None
        if content is None or len(content) > MAX_IN_MEMORY_BYTES:
            raise UserError(f"{self.name} is larger than 1 GB, the limit for its format. Save it as Parquet or CSV.")
        return content


def resolve_table_file(path: Path, options: TableReadOptions) -> TableFile:
    """Return the table file at `path`. In a ZIP archive, `options.sheet` selects the member."""
    suffix, size_bytes = path.suffix.lower(), path.stat().st_size
    if suffix == ".zip":
        return _resolve_archive_member(path, options.sheet)
    if suffix in DECOMPRESSOR_BY_SUFFIX:
        inner_suffix = path.with_suffix("").suffix.lower()
        return TableFile(str(path), inner_suffix, size_bytes, lambda: DECOMPRESSOR_BY_SUFFIX[suffix](path))
    return TableFile(str(path), suffix, size_bytes, lambda: path.open("rb"))


def _resolve_archive_member(path: Path, member_name: str | None) -> TableFile:
    member = _select_archive_member(path, member_name)
    if member.flag_bits & ZIP_ENCRYPTED_FLAG:
        raise UserError(f"{path} is encrypted with a password, which is not supported. Extract it first.")

    def open_member() -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:  # the member's stream keeps the underlying file open
            return archive.open(member)

    return TableFile(str(path), PurePath(member.filename).suffix.lower(), member.file_size, open_member)


def _select_archive_member(path: Path, member_name: str | None) -> zipfile.ZipInfo:
    """Return the member `member_name` of the ZIP file `path`, else its only table file, else its only member."""
    with zipfile.ZipFile(path) as archive:
        members = [info for info in archive.infolist() if not info.is_dir() and PurePath(info.filename).name[0] != "."]
    candidates = (
        [info for info in members if member_name in (info.filename, PurePath(info.filename).name)]
        or [info for info in members if PurePath(info.filename).suffix.lower() in FORMAT_BY_SUFFIX]
        or members
    )
    if len(candidates) != 1:
        names = format_list(info.filename for info in candidates) or "no file"
        raise UserError(
            f"{path} must contain one table, but contains {names}. Select one with 'sheet:', or extract it."
        )
    return candidates[0]
