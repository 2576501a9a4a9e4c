"""Read the formats that Arrow decodes: Parquet files and directories, and IPC files and streams."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from hpsearch.core.errors import UserError
from hpsearch.tabular.io.batches import TableSource, compute_batch_size
from hpsearch.tabular.io.files import TableFile
from hpsearch.tabular.io.frames import build_typed_source, flatten_column
from hpsearch.tabular.io.table import TableReadOptions

PARQUET_SIGNATURE = b"PAR1\x15"  # the magic number, then the first byte of a page header
IPC_FILE_SIGNATURE = b"ARROW1\0\0"
IPC_STREAM_SIGNATURE = b"\xff\xff\xff\xff"
# These glob patterns, relative to a table's root directory, match the logs that list the current data files.
TRANSACTION_LOG_PATTERNS = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/v[0-9]*.metadata.json": "Iceberg",
    "metadata/[0-9][0-9][0-9][0-9][0-9]-*.metadata.json": "Iceberg",
}


def open_parquet(file: TableFile, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    """Return a source for the Parquet `file`, with one column per field of each struct column."""
    import pyarrow.parquet

    parquet_file = pyarrow.parquet.ParquetFile(file.open(), pre_buffer=False)
    schema = parquet_file.schema_arrow
    batches = parquet_file.iter_batches(2 * compute_batch_size(len(schema)))
    return _build_source(file.name, schema, batches, _get_index_columns([schema]), parquet_file.metadata.num_rows)


def open_parquet_directory(directory: Path) -> TableSource:
    """Return a source for the Hive-partitioned Parquet files in `directory`, with their schemas unified."""
    import pyarrow.dataset
    import pyarrow.fs

    factory = pyarrow.dataset.FileSystemDatasetFactory(
        pyarrow.fs.LocalFileSystem(),
        pyarrow.fs.FileSelector(str(directory), recursive=True),
        pyarrow.dataset.ParquetFileFormat(),
        pyarrow.dataset.FileSystemFactoryOptions(str(directory), pyarrow.dataset.HivePartitioning.discover()),
    )
    # With fragments=0, no file is opened, so the schema has only the partition keys.
    file_dataset = factory.finish(factory.inspect(fragments=0))
    _reject_transactional_table(directory, file_dataset.files)
    if not file_dataset.files:
        raise UserError(f"Directory {directory} contains no Parquet files. Specify the path of the table's file.")
    schemas = {fragment.path: fragment.physical_schema for fragment in file_dataset.get_fragments()}
    fields = _unify_fields(schemas)
    # A partition key that is also stored in the files keeps its stored type, so that "007" is not read as 7.
    partition_fields = [fields.setdefault(field.name, field) for field in file_dataset.schema]
    partitioning = pyarrow.dataset.partitioning(
        pa.schema((field.name, _get_value_type(field.type)) for field in partition_fields), flavor="hive"
    )
    schema = pa.schema(fields.values())
    dataset = pyarrow.dataset.dataset(directory, schema, format="parquet", partitioning=partitioning)
    batches = dataset.to_batches(batch_size=compute_batch_size(len(schema)), use_threads=False)
    return _build_source(str(directory), schema, batches, _get_index_columns(schemas.values()), dataset.count_rows())


def _reject_transactional_table(directory: Path, file_paths: list[str]) -> None:
    """Raise UserError if `directory` is, contains or is part of a Delta Lake, Hudi or Iceberg table."""
    file_directories = {directory.resolve(), *(Path(path).parent.resolve() for path in file_paths)}
    for root in sorted(file_directories.union(*(path.parents for path in file_directories))):
        for pattern, table_format in TRANSACTION_LOG_PATTERNS.items():
            if any(root.glob(pattern)):
                raise UserError(
                    f"{directory} cannot be read as a Parquet directory: {root} is a table in {table_format} format, "
                    "whose files include deleted and superseded rows. Export its current version to a Parquet file "
                    f"with a {table_format} client, and use that file."
                )


def _unify_fields(schemas: dict[str, Any]) -> dict[str, Any]:
    """Return one nullable field per column name in `schemas`, which is keyed by file path. Types are promoted."""
    fields: dict[str, Any] = {}
    for path, schema in schemas.items():
        for field in schema:
            previous_type = fields.get(field.name, field).type
            try:
                fields[field.name] = pa.field(field.name, _promote_types(previous_type, field.type))
            except pa.ArrowException:
                raise UserError(
                    f"Column '{field.name}' has type {field.type} in {path}, but type {previous_type} in the files "
                    "before it. Write all files with the same type for that column."
                ) from None
    return fields


def _promote_types(first_type: Any, second_type: Any) -> Any:
    """Return the common supertype of `first_type` and `second_type`.

    Dictionary encoding is dropped if only one of the two types is dictionary-encoded.
    """
    if first_type == second_type:
        return first_type
    types = [first_type, second_type]
    if pa.null() not in types and pa.types.is_dictionary(first_type) != pa.types.is_dictionary(second_type):
        types = [_get_value_type(data_type) for data_type in types]
    schemas = [pa.schema({"column": data_type}) for data_type in types]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def _get_value_type(data_type: Any) -> Any:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def open_ipc(file: TableFile, options: TableReadOptions, expected_columns: Collection[str]) -> TableSource:
    """Return a source for `file`, in the IPC file (Feather) or IPC stream format. Both use the same suffixes."""
    if file.has_signature(IPC_FILE_SIGNATURE):
        reader = pa.ipc.open_file(file.open())
        batches: Iterator[Any] = map(reader.get_batch, range(reader.num_record_batches))
    else:
        stream = file.open()
        reader = pa.ipc.open_stream(stream)
        batches = _read_concatenated_streams(reader, stream, file.name)
    return _build_source(file.name, reader.schema, batches, _get_index_columns([reader.schema]))


def _read_concatenated_streams(reader: Any, stream: IO[bytes], name: str) -> Iterator[Any]:
    """Yield the batches of `reader`, then the batches of each further IPC stream that `stream` contains."""
    with stream:
        yield from reader
        while stream.peek(1):  # type: ignore[attr-defined]
            appended_reader = pa.ipc.open_stream(stream)
            if appended_reader.schema != reader.schema:
                raise UserError(f"{name} contains Arrow streams with different schemas. Write one table per file.")
            yield from appended_reader


def _get_index_columns(schemas: Iterable[Any]) -> set[str]:
    """Return the names of the columns that store a pandas index in any of `schemas`."""
    entries = (entry for schema in schemas for entry in (schema.pandas_metadata or {}).get("index_columns", ()))
    return {entry for entry in entries if isinstance(entry, str)}


def _build_source(
    name: str, schema: Any, batches: Iterator[Any], index_columns: Collection[str], row_count: int = 0
) -> TableSource:
    column_names = [leaf for field in schema for leaf, _ in flatten_column(field.name, pa.nulls(0, field.type))]
    source = build_typed_source(name, column_names, map(_extract_columns, batches), index_columns)
    source.estimated_row_count = row_count
    return source


def _extract_columns(batch: Any) -> list[Any]:
    """Return the flattened columns of `batch`, validated first because Arrow crashes on corrupt offsets."""
    batch.validate(full=True)
    return [array for column in batch.columns for _, array in flatten_column("", column)]
