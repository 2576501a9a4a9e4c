"""Read a script's wandb calls from the event file or from wandb's transaction log.

`startup/wandb/_recorder.py` writes the event file. If that module was not loaded, as under `python -I`, the calls are
decoded from the `.wandb` transaction log of the offline run, which is a LevelDB log of protobuf `Record` messages.
wandb's reader for it is not available, since wandb is installed in the user's environment and not in hpsearch's.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpsearch.core.task import TrialError
from hpsearch.usercode.metrics.lines import flatten_mapping

TRANSACTION_LOG_PATTERN = "wandb/offline-run-*/*.wandb"
FILE_HEADER = b":W&B\xe1\xbe\x00"  # the last byte is the format version
BLOCK_SIZE = 32768
FRAGMENT_HEADER = struct.Struct("<IHB")  # checksum, length, type
FINAL_FRAGMENT_TYPES = (1, 4)  # a complete record, and the last fragment of one

# Field numbers in wandb_internal.proto.
RECORD_HISTORY, RECORD_SUMMARY, RECORD_METRIC = 2, 3, 12
ITEMS, CLIENT_INFO = 1, 200
ITEM_KEY, ITEM_NESTED_KEY, ITEM_VALUE_JSON = 1, 2, 16
METRIC_NAME, METRIC_GLOB, METRIC_SUMMARY, METRIC_CONTROL, METRIC_EXPANDED_FROM_GLOB = 1, 2, 7, 9, 10
AGGREGATION_FIELDS = {1: "min", 2: "max", 3: "mean", 4: "best", 5: "last", 8: "first"}
VARINT, LENGTH_DELIMITED, FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf wire types


class LoggedValues(NamedTuple):
    """The numbers of one `wandb.log` call, or of one assignment to the summary."""

    values: dict[str, float]  # by dotted key
    row: str | None = None  # the ID of the history row, or None for an assignment to the summary
    step: int | None = None  # the `step` argument, if the script passed it


class MetricDefinition(NamedTuple):
    """The arguments of one `define_metric` call."""

    name: str  # a key, or a prefix followed by *
    aggregations: list[str]
    overwrite: bool = False


type WandbEvent = LoggedValues | MetricDefinition


class EventFile:
    """Reads the event file at `path` incrementally, starting after the content that it already has."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, path.stat().st_size if path.exists() else 0

    def read_new_events(self) -> list[WandbEvent]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, _incomplete_line = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        records = map(json.loads, lines)
        return [LoggedValues(**record) if "values" in record else MetricDefinition(**record) for record in records]


def read_transaction_log(path: Path) -> list[WandbEvent]:
    """Return the events in the `.wandb` file at `path`. Raise `TrialError` if the file is malformed."""
    try:
        records = enumerate(_split_records(path.read_bytes()))
        return [event for index, record in records for event in _decode_events(record, f"{path}/{index}")]
    except (ValueError, LookupError) as error:
        raise TrialError(f"Cannot read the W&B log {path}: {error}.") from None


def _split_records(content: bytes) -> Iterator[bytes]:
    if content and not content.startswith(FILE_HEADER):
        raise ValueError(f"unsupported file header {content[: len(FILE_HEADER)]!r}")
    offset, record = len(FILE_HEADER), b""
    while offset + FRAGMENT_HEADER.size <= len(content):
        if (block_remainder := BLOCK_SIZE - offset % BLOCK_SIZE) < FRAGMENT_HEADER.size:
            offset += block_remainder  # padding
            continue
        _, length, fragment_type = FRAGMENT_HEADER.unpack_from(content, offset)
        offset += FRAGMENT_HEADER.size + length
        if offset > len(content):
            raise ValueError("the last record is truncated")
        record += content[offset - length : offset]
        if fragment_type in FINAL_FRAGMENT_TYPES:
            yield record
            record = b""


def _decode_events(content: bytes, row: str) -> Iterator[WandbEvent]:
    record = _decode_message(content)
    for history in map(_decode_message, record[RECORD_HISTORY]):
        yield LoggedValues(_decode_numbers(history[ITEMS]), row)
    for summary in map(_decode_message, record[RECORD_SUMMARY]):
        if record[CLIENT_INFO]:  # summaries without client info are derived from the history
            yield LoggedValues(_decode_numbers(summary[ITEMS]))
    for metric in map(_decode_message, record[RECORD_METRIC]):
        if not metric[METRIC_EXPANDED_FROM_GLOB]:
            name = b"".join(metric[METRIC_NAME] or metric[METRIC_GLOB]).decode()
            enabled_fields = _decode_message(b"".join(metric[METRIC_SUMMARY]))
            aggregations = [text for number, text in AGGREGATION_FIELDS.items() if enabled_fields[number]]
            yield MetricDefinition(name, aggregations, overwrite=any(metric[METRIC_CONTROL]))


def _decode_numbers(items: list[bytes]) -> dict[str, float]:
    values = {
        b".".join(item[ITEM_NESTED_KEY] or item[ITEM_KEY]).decode(): json.loads(value_json)
        for item in map(_decode_message, items)
        for value_json in item[ITEM_VALUE_JSON]
    }
    return {
        key: float(value)
        for key, value in flatten_mapping(values)
        if isinstance(value, int | float) and not key.startswith("_")
    }


def _decode_message(content: bytes) -> defaultdict[int, list[bytes]]:
    """Return the encoded field values of the protobuf message `content`, by field number."""
    fields, offset = defaultdict[int, list[bytes]](list), 0
    while offset < len(content):
        tag, start = _decode_varint(content, offset)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            _, offset = _decode_varint(content, start)
        elif wire_type == LENGTH_DELIMITED:
            length, start = _decode_varint(content, start)
            offset = start + length
        else:
            offset = start + FIXED_SIZES[wire_type]
        fields[number].append(content[start:offset])
    return fields


def _decode_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` in `content`, and the offset of the next byte."""
    value = shift = 0
    while True:
        byte = content[offset]
        value, shift, offset = value | (byte & 0x7F) << shift, shift + 7, offset + 1
        if byte < 0x80:
            return value, offset
