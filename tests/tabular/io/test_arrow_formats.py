"""Test that Parquet directories, struct columns and Arrow IPC streams are read as Arrow and Polars read them."""

import gzip
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.reader import open_source
from hpsearch.tabular.io.table import TableReadOptions
from tests.helpers import write_file
from tests.tabular.io.test_tables import get_dataset_snapshot, load_dataset_from_file


def read_columns(table):
    source = open_source(table, TableReadOptions(), ())
    batches = list(source.batches)
    return {
        name: [value for batch in batches for value in batch.cells[index].to_pylist()]
        for index, name in enumerate(source.column_names)
    }


def write_parquet(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.table(columns), path)


SCHEMA_CHANGES = {
    "added column": ({"a": [1]}, {"a": [2], "b": ["x"]}),
    "removed and reordered columns": ({"a": [1], "b": [2], "c": [3]}, {"c": [4], "a": [5]}),
    "wider integer": ({"a": pa.array([1], pa.int8())}, {"a": [2**40]}),
    "integer to float": ({"a": [1]}, {"a": [2.5]}),
    "wider float": ({"a": pa.array([0.5], pa.float32())}, {"a": [0.1]}),
    "null type": ({"a": [None], "b": [1]}, {"a": ["x"], "b": [None]}),
    "large string": ({"a": ["x"]}, {"a": pa.array(["y"], pa.large_string())}),
    "finer timestamp": ({"a": pa.array([1], pa.timestamp("ms"))}, {"a": pa.array([1], pa.timestamp("us"))}),
    "added struct field": ({"a": [{"x": 1}]}, {"a": [{"x": 2.5, "y": "z"}]}),
}


@pytest.mark.parametrize("change", SCHEMA_CHANGES)
def test_directory_matches_an_arrow_dataset_with_the_unified_schema(change):
    tables = [pa.table(columns) for columns in SCHEMA_CHANGES[change]]
    for index, table in enumerate(tables):
        write_parquet(f"parts/year={2020 + index}/part.parquet", table)
    write_parquet("parts/_temporary/part.parquet", {"ignored": [1]})
    write_file("parts/.part.parquet.crc", "checksum")
    schemas = [*(table.schema for table in tables), pa.schema({"year": pa.int32()})]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    expected = pyarrow.dataset.dataset("parts", schema, partitioning="hive").to_table().flatten()
    assert read_columns("parts") == expected.to_pydict()


def test_directory_matches_a_relaxed_polars_concatenation():
    write_parquet("parts/0.parquet", {"a": [1, 2], "b": [None, None]})
    write_parquet("parts/1.parquet", {"b": ["x"], "a": [0.5], "c": [True]})
    expected = pl.concat([pl.read_parquet(f"parts/{index}.parquet") for index in range(2)], how="diagonal_relaxed")
    assert read_columns("parts") == expected.to_dict(as_series=False)


def test_required_column_may_be_absent_and_dictionary_encoding_may_differ():
    write_parquet("parts/0.parquet", {"a": pa.array(["x"]).dictionary_encode()})
    schema = pa.schema([("a", pa.string()), pa.field("b", pa.int64(), nullable=False)])
    write_parquet("parts/1.parquet", pa.table({"a": ["y"], "b": [1]}, schema))
    assert read_columns("parts") == {"a": ["x", "y"], "b": [None, 1]}


@pytest.mark.parametrize(
    "keys", [["007", "012"], [1, 2], [0.5, 1.5], [False, True], pl.Series(["a", "b"], dtype=pl.Categorical)]
)
def test_partition_key_that_polars_also_stores_keeps_its_type(keys):
    frame = pl.DataFrame({"key": keys, "value": [1, 2]})
    frame.write_parquet("parts", partition_by="key")
    assert read_columns("parts") == frame.to_dict(as_series=False)


def test_index_stored_only_in_later_files_is_recognized():
    Path("parts").mkdir()
    pd.DataFrame({"a": [1, 2, 3]}).to_parquet("parts/0.parquet")
    pd.DataFrame({"a": [1, 2, 3]}, index=[7, 3, 9]).to_parquet("parts/1.parquet")
    assert set(open_source("parts", TableReadOptions(), ()).index_columns) == {"__index_level_0__"}


def test_incompatible_types_are_rejected_with_the_column_and_file():
    write_parquet("parts/0.parquet", {"a": [1]})
    write_parquet("parts/1.parquet", {"a": ["x"]})
    with pytest.raises(UserError, match=r"'a' has type string in .*1\.parquet, but type int64"):
        read_columns("parts")


@pytest.mark.parametrize("directory", ["lake", "lake/table", "lake/table/data"])
@pytest.mark.parametrize(
    ("log_path", "table_format"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-5f2c.metadata.json", "Iceberg"),
    ],
)
def test_transactional_table_is_rejected(directory, log_path, table_format):
    write_parquet("lake/table/data/0.parquet", {"a": [1]})
    write_file(f"lake/table/{log_path}", "{}")
    with pytest.raises(UserError, match=f"{table_format} format.*superseded rows. Export"):
        read_columns(directory)


RECORDS = [
    {
        "address": None if index % 7 == 0 else {"city": "ab"[index % 2] * 3, "position": {"latitude": index % 11 / 3}},
        "label": "xy"[index % 3 % 2],
    }
    for index in range(60)
]


def serialize_ipc_stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=25)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("path", ["t.parquet", "parts", "t.feather", "t.arrow"])
def test_struct_columns_are_flattened_like_json(path):
    table = pa.Table.from_pylist(RECORDS)
    write_parquet("t.parquet", table)
    write_parquet("parts/0.parquet", table)
    pl.DataFrame(RECORDS).write_ipc("t.feather")
    Path("t.arrow").write_bytes(serialize_ipc_stream(table))
    assert get_dataset_snapshot(load_dataset_from_file(None, path)) == get_dataset_snapshot(
        load_dataset_from_file(json.dumps(RECORDS), "t.json")
    )
    assert list(read_columns(path)) == ["address.city", "address.position.latitude", "label"]


@pytest.mark.parametrize("build_frame", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_struct_columns_of_frames_are_flattened_like_json(build_frame):
    assert read_columns(build_frame(RECORDS)) == read_columns(write_file("t.json", json.dumps(RECORDS)))


def test_dicts_with_mixed_value_types_are_flattened():
    frame = pd.DataFrame({"a": [float("nan"), {"b": 1}, {"b": "x"}]})
    assert read_columns(frame) == {"a.b": [None, "1", "x"]}


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows", "t.ipc", "t.feather", "t.arrows.gz"])
def test_ipc_stream_is_read(name):
    frame = pl.DataFrame({"a": [1, None], "b": pl.Series(["x", "y"], dtype=pl.Categorical), "c": ["p", "q"]})
    content = frame.write_ipc_stream(None, compression="zstd").getvalue()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read_columns(name) == frame.to_dict(as_series=False)


def test_appended_streams_are_read_if_their_schemas_match():
    first, second, other = (serialize_ipc_stream(pa.table(columns)) for columns in ({"a": [1]}, {"a": [2]}, {"b": [3]}))
    Path("t.arrows").write_bytes(first + second)
    assert read_columns("t.arrows") == {"a": [1, 2]}
    Path("t.arrows").write_bytes(first + other)
    with pytest.raises(UserError, match="different schemas"):
        read_columns("t.arrows")


def test_truncated_stream_is_rejected():
    Path("t.arrows").write_bytes(serialize_ipc_stream(pa.table({"a": range(100)}))[:-50])
    with pytest.raises(UserError, match="cannot be read"):
        read_columns("t.arrows")
