"""Test the journal's handling of truncation and corruption."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpsearch.core.errors import UserError
from hpsearch.storage import journal

RECORDS = [{"event": "note", "text": "é\n" * number, "number": number / 7} for number in range(4)]
CONTENT = b"".join(map(journal.encode_journal_line, RECORDS))


def test_truncated_journal_keeps_complete_records_and_accepts_appends():
    path = Path("journal.jsonl")
    for size in range(len(CONTENT) + 1):
        path.write_bytes(CONTENT[:size])
        complete_records = RECORDS[: CONTENT[: size + 1].count(b"\n")]
        assert journal.read_journal(path) == complete_records
        writer = journal.Journal(path)
        writer.append_record(RECORDS[0])
        writer.close()
        assert journal.read_journal(path) == [*complete_records, RECORDS[0]]


@given(st.integers(0, len(CONTENT) - 2), st.integers(1, 255))
def test_corrupted_byte_raises_error_with_line_number(offset, bit_mask):
    corrupted = CONTENT[:offset] + bytes([CONTENT[offset] ^ bit_mask]) + CONTENT[offset + 1 :]
    line_number = CONTENT[:offset].count(b"\n") + 1
    with pytest.raises(UserError, match=f"line {line_number}: "):
        journal.parse_journal(corrupted, "journal")
