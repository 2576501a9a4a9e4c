"""Test that every format and compression gives the same dataset as CSV, and that corrupt or oversized files fail."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from compression import zstd
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.reader import READER_BY_FORMAT
from hpsearch.tabular.io.table import FORMAT_BY_SUFFIX, TableReadOptions
from tests.helpers import write_file
from tests.tabular.io.test_tables import (
    HEADER,
    format_csv,
    generate_people_rows,
    get_dataset_snapshot,
    load_dataset_from_file,
)

ROWS = generate_people_rows()
RECORDS = [
    dict(zip(HEADER, [float(income), float(height) if height else None, *text_cells], strict=True))
    for income, height, *text_cells in ROWS
]
REFERENCE_CSV = format_csv([HEADER, *ROWS])


def build_zip_archive(content_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def format_people_arff():
    header = "% people\n@RELATION p\n@attribute income numeric\n@attribute height REAL\n@attribute city string\n"
    header += "@attribute 'joined' string\n@attribute label {yes, no}\n\n@DATA\n"
    lines = [f"{income},{height or '?'},'{city}',{joined},{label}\n" for income, height, city, joined, label in ROWS]
    return header + "".join(lines)


CONTENT_BY_FILE_NAME = {
    "records.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"count": 60, "results": RECORDS}),
    "split.json": json.dumps({"columns": HEADER, "data": [list(record.values()) for record in RECORDS]}),
    "by-column.json": json.dumps({name: dict(enumerate(record[name] for record in RECORDS)) for name in HEADER}),
    "lists.json": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "mixed.jsonl": "\n\n".join(json.dumps(record | {"height": record["height"] or "NA"}) for record in RECORDS),
    "t.arff": format_people_arff(),
    "t.csv.zip": build_zip_archive({"data/t.csv": REFERENCE_CSV, "README.txt": "About", "__MACOSX/._t.csv": "x"}),
    "t.zip": build_zip_archive({"t.json": json.dumps(RECORDS)}),
    "t.csv.bz2": bz2.compress(REFERENCE_CSV.encode()),
    "t.csv.zst": zstd.compress(REFERENCE_CSV.encode()),
    "t.CSV.XZ": lzma.compress(REFERENCE_CSV.encode()),
}
CSV_ARCHIVE = build_zip_archive({"t.csv": REFERENCE_CSV})


def load_snapshot(content, path="t.csv", **options):
    return get_dataset_snapshot(load_dataset_from_file(content, path, **options))


def test_every_format_has_a_suffix_and_a_reader():
    assert set(FORMAT_BY_SUFFIX.values()) == set(READER_BY_FORMAT)


@pytest.mark.parametrize("file_name", CONTENT_BY_FILE_NAME)
def test_file_format_gives_the_same_dataset_as_csv(file_name):
    assert load_snapshot(CONTENT_BY_FILE_NAME[file_name], file_name) == load_snapshot(REFERENCE_CSV)


def test_feather_file_and_parquet_directory_give_the_same_dataset_as_csv():
    table = pa.Table.from_pylist(RECORDS)
    pyarrow.feather.write_feather(table, "t.feather")
    write_file("parts/_SUCCESS", "")
    for index in range(2):
        pyarrow.parquet.write_table(table[30 * index : 30 * index + 30], f"parts/part-{index}.parquet")
    assert load_snapshot(None, "t.feather") == load_snapshot(None, "parts") == load_snapshot(REFERENCE_CSV)


def test_parquet_workbook_gzip_and_headerless_files_give_the_same_dataset_as_csv():
    expected = load_snapshot(REFERENCE_CSV)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv("t.csv"), "t.parquet")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes about the data", "on a separate sheet"])
    sheet = workbook.create_sheet("data")
    sheet.append(["Title"])
    sheet.append(HEADER)
    for record in RECORDS:
        sheet.append(list((record | {"joined": date.fromisoformat(record["joined"])}).values()))
    workbook.save("t.xlsx")
    assert load_snapshot(None, "t.parquet") == load_snapshot(None, "t.xlsx") == expected
    assert load_snapshot(gzip.compress(Path("t.csv").read_bytes()), "t.csv.gz") == expected
    assert load_snapshot(format_csv(ROWS), target="column_5") == expected


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("t.jsonl", '{"a": 1, "label": 2}\n\n{"a": oops}\n', "line 3 cannot be read as JSON"),
        ("t.json", f'[{{"label": {"9" * 5000}}}]', "number out of range"),
        ("t.json", '{"columns": ["a", "label"], "data": [1, 2, 3]}', "not a table"),
        ("t.arff", "@relation r\n@attribute\n@data\n", "line 2: invalid ARFF"),
        ("t.zip", CSV_ARCHIVE[:20] + CSV_ARCHIVE[40:], "cannot be read"),
        ("t.json", "[1, 2]", "contains no table"),
        ("t.json", "[" * 100_000, "cannot be read"),
        ("t.arff", "@relation r\n@attribute label numeric\n@data\n1,2\n", "line 4"),
        (
            "t.zip",
            build_zip_archive({"train.csv": REFERENCE_CSV, "test.csv": REFERENCE_CSV}),
            "train.csv, test.csv.*'sheet:'",
        ),
        ("t.zip", b"PK junk", "cannot be read"),
        ("t.csv.bz2", b"junk", "cannot be read"),
        ("t.feather", b"junk", "cannot be read"),
        ("t.xlsx", b"junk", "cannot be read"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_file_is_rejected_with_the_cause(file_name, content, message):
    with pytest.raises(UserError, match=message):
        load_dataset_from_file(content, file_name)


def test_feather_file_with_a_corrupt_offset_is_rejected():
    pyarrow.feather.write_feather(pa.table({"label": ["a", "bb", "ccc"] * 20}), "t.feather", compression="uncompressed")
    offsets = np.array([0, 1, 3, 6], np.int32)
    with pytest.raises(UserError, match="cannot be read"):
        load_dataset_from_file(
            Path("t.feather").read_bytes().replace(offsets.tobytes(), (offsets << 28).tobytes()), "t.feather"
        )


def test_directory_without_parquet_files_is_rejected():
    Path("empty").mkdir()
    with pytest.raises(UserError, match="no Parquet files"):
        load_dataset_from_file(None, "empty")


def test_pickled_arrays_are_never_loaded():
    np.savez("t.npz", X=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(UserError, match="never loaded"):
        load_dataset_from_file(None, "t.npz")


def test_oversized_archive_member_is_rejected_from_its_size(monkeypatch):
    monkeypatch.setattr("hpsearch.tabular.io.table.MAX_CELLS", 100_000)
    monkeypatch.setattr("hpsearch.tabular.io.reader._read_batches", None)  # reading a row would raise TypeError
    with pytest.raises(UserError, match="more than 100,000 cells"):
        load_dataset_from_file(build_zip_archive({"t.csv": "a,label\n" + "1,2\n" * 100_000}), "t.zip")
    monkeypatch.setattr("hpsearch.tabular.io.files.MAX_IN_MEMORY_BYTES", 1000)
    with pytest.raises(UserError, match="the limit for its format"):
        load_dataset_from_file(CONTENT_BY_FILE_NAME["t.zip"], "t.zip")


def test_sheet_option_selects_an_archive_member():
    archive = build_zip_archive({"train.csv": REFERENCE_CSV, "test.csv": "a\n1\n"})
    assert (
        load_dataset_from_file(archive, "t.zip", read_options=TableReadOptions(sheet="train.csv")).summary["rows"] == 60
    )


@pytest.mark.slow
def test_empty_rows_above_an_isolated_cell_of_a_sheet_are_skipped():
    workbook = openpyxl.Workbook()
    for row in [HEADER, *ROWS]:
        workbook.active.append(row)
    workbook.active["A90000"] = 1
    workbook.save("t.xlsx")
    assert load_dataset_from_file(None, "t.xlsx").summary["notes"] == [
        "Left out 1 row(s) with no label, on line 90000."
    ]


def test_hidden_sheet_is_read_only_if_selected():
    workbook = openpyxl.Workbook()
    workbook.active.title, workbook.active.sheet_state = "old", "hidden"
    for sheet, rows in ((workbook.active, ROWS[:40]), (workbook.create_sheet("new"), ROWS)):
        for row in [HEADER, *rows]:
            sheet.append(row)
    workbook.active = 1
    workbook.save("t.xlsx")
    assert load_dataset_from_file(None, "t.xlsx").summary["rows"] == 60
    assert load_dataset_from_file(None, "t.xlsx", read_options=TableReadOptions(sheet="old")).summary["rows"] == 40
