"""Test that the encoding of a text table is detected for any offset of its first non-ASCII character."""

import gzip
import json
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from hpsearch.tabular.io.reader import open_source, stream_table
from hpsearch.tabular.io.table import ColumnType, TableReadOptions
from tests.tabular.io.test_tables import format_labeled_csv, load_dataset_from_file

PADDING = "x" * 1000
ASCII_ROW_COUNT = 4300  # The ASCII rows total more than 4 MB.


def format_table(suffix, words):
    words = ["tea"] * ASCII_ROW_COUNT + words
    records = [json.dumps({"padding": PADDING, "word": word}, ensure_ascii=False) for word in words]
    rows = "".join(f"{PADDING},{word}\n" for word in words)
    return {
        "csv": f"padding,word\n{rows}",
        "arff": f"@relation r\n@attribute padding string\n@attribute word string\n@data\n{rows}",
        "json": f"[{','.join(records)}]",
        "jsonl": "\n".join(records),
    }[suffix]


def read_words(path, **options):
    """Return the distinct values of the column `word` in `path`, except "tea", as parsed by `stream_table`."""
    read_options = TableReadOptions(**options)
    tables = stream_table(
        open_source(path, read_options, ["word"]), read_options, {"word": ColumnType("categorical")}, ()
    )
    return {word for table in tables for word in table.columns["word"].categories} - {"tea"}


@pytest.mark.parametrize("suffix", ["csv", "arff", "json", "jsonl"])
def test_utf8_after_an_ascii_prefix_is_decoded_in_every_container(suffix):
    content = format_table(suffix, ["café"]).encode()
    Path(f"t.{suffix}").write_bytes(content)
    Path(f"t.{suffix}.gz").write_bytes(gzip.compress(content, 1))
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr(f"t.{suffix}", content)
    assert [read_words(path) for path in (f"t.{suffix}", f"t.{suffix}.gz", "t.zip")] == [{"café"}] * 3


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["café"]),
        ("cp1252", ["café", "Müller", "5 €"]),
        ("utf-16", ["café"]),
        ("utf-16-le", ["café"]),
        ("utf-8-sig", ["café"]),
        ("cp1251", ["кошка и собака", "молоко", "хорошая погода"]),
    ],
)
def test_other_encodings_are_detected_after_an_ascii_prefix(encoding, words):
    Path("t.csv").write_bytes(format_table("csv", words).encode(encoding))
    assert read_words("t.csv") == set(words)


@pytest.mark.parametrize("offset", [(64 << 10) - 1, (4 << 20) - 1, 4 << 20])
def test_character_across_a_block_boundary_is_decoded(offset):
    prefix = "padding,word\n" + f"{PADDING},tea\n" * (offset // 1005 - 1)
    Path("t.csv").write_text(f"{prefix}{'x' * (offset - len(prefix) - 4)},café\n", encoding="utf-8")
    assert read_words("t.csv") == {"café"}


def test_explicit_encoding_overrides_detection():
    Path("t.csv").write_bytes(format_table("csv", ["Łódź"]).encode("cp1250"))
    assert read_words("t.csv", encoding="cp1250") == {"Łódź"}


def test_legacy_encoding_of_json_is_reported_once():
    Path("t.json").write_bytes('[{"word": "café"}]'.encode("cp1252"))
    [note] = open_source("t.json", TableReadOptions(), ()).notes
    assert "Windows-1252" in note


def test_cyrillic_encoding_is_detected_and_reported():
    dataset = load_dataset_from_file(format_labeled_csv(["кошка", "собака"] * 100).encode("cp1251"))
    assert dataset.class_names == ["кошка", "собака"]
    assert "Windows-1251" in dataset.summary["notes"][0]


@pytest.mark.slow
def test_detection_does_not_load_the_entire_file():
    Path("t.csv").write_text("padding,word\n" + f"{PADDING},tea\n" * 60_000 + "x,café\n", encoding="utf-8")
    tracemalloc.start()
    try:
        open_source("t.csv", TableReadOptions(), ["word"])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < Path("t.csv").stat().st_size / 2
