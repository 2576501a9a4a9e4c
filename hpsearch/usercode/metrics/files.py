"""Read the files that `metrics_from` names while the command is writing them.

Each file format has a `MetricFileReader`, which `_create_reader` selects by the file's name.
"""

import csv
import glob
import json
import os
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

from hpsearch.core.digests import get_change_stamp
from hpsearch.core.files import NUMBER_LITERAL_PATTERN
from hpsearch.core.task import AmbiguousMetricError, TrialError
from hpsearch.source_tracking.file_access import CURRENT_FILE_ACCESS_RECORDER
from hpsearch.usercode.metrics.lines import LogLine, flatten_mapping, parse_record
from hpsearch.usercode.metrics.names import PHASES_BY_WORD

MAX_METRIC_FILE_BYTES = 100_000_000
DELIMITED_SUFFIXES = (".csv", ".tsv")
METRIC_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", *DELIMITED_SUFFIXES)
DELIMITER_SAMPLE_LINE_COUNT = 20
TENSORBOARD_FILE_MARKER = "tfevents"
MAX_POLLING_TIME_FRACTION = 0.1

type MetricRecord = dict[str, Any]
type LinePredicate = Callable[[LogLine], bool]


class MetricFiles:
    """Polls the files that match a glob pattern.

    Create the instance before the command starts: files that already exist are assumed to hold another trial's records.

    Args:
        pattern: A glob pattern that matches files, or directories that contain them.
        has_metric: Returns whether a line contains the scored metric.
    """

    def __init__(self, pattern: str, has_metric: LinePredicate) -> None:
        self._pattern = pattern
        self._has_metric = has_metric
        self._next_poll_time = 0.0
        self._has_read_metric = False
        paths = self._find_paths()
        self._readers = {path: _create_reader(path, True, has_metric) for path in paths}
        self._initial_versions = set(map(_get_file_version, paths)) - {None}

    @property
    def was_written(self) -> bool:
        """Whether the trial has created or modified any of the files."""
        return any(reader.was_written for reader in self._readers.values())

    def read_new_lines(self, has_exited: bool, ignore_rate_limit: bool = False) -> Iterator[LogLine]:
        """Yield the records that were written since the last call.

        Args:
            has_exited: Whether the command has exited, so that the files are complete.
            ignore_rate_limit: Whether to read the files even if that exceeds `MAX_POLLING_TIME_FRACTION`.

        Raises:
            TrialError: A file is too large, a complete file is malformed, or all metric values predate the trial.
        """
        start_time = time.monotonic()
        if start_time < self._next_poll_time and not (has_exited or ignore_rate_limit):
            return
        lines: list[LogLine] = []
        for path in self._find_paths():
            if path not in self._readers:
                was_renamed = _get_file_version(path) in self._initial_versions
                self._readers[path] = _create_reader(path, was_renamed, self._has_metric)
            lines += self._readers[path].read_new_lines(has_exited)
        self._next_poll_time = start_time + (time.monotonic() - start_time) / MAX_POLLING_TIME_FRACTION
        self._has_read_metric = self._has_read_metric or any(map(self._has_metric, lines))
        if has_exited and not self._has_read_metric:
            self._reject_stale_files()
        yield from lines

    def _find_paths(self) -> list[Path]:
        matches = [Path(name) for name in glob.glob(self._pattern, recursive=True)]
        paths = [path for path in matches if path.is_file()]
        for directory in filter(Path.is_dir, matches):
            event_paths = list(directory.rglob(f"*{TENSORBOARD_FILE_MARKER}*"))
            paths += event_paths or [
                path for path in directory.rglob("*") if path.suffix.lower() in METRIC_FILE_SUFFIXES
            ]
        return sorted(paths)

    def _reject_stale_files(self) -> None:
        recorder = CURRENT_FILE_ACCESS_RECORDER.get()
        if recorder and recorder.is_resumed_trial:
            return  # a resumed trial may have finished all of its epochs already
        for reader in self._readers.values():
            if reader.has_stale_metric():
                raise TrialError(
                    f"{reader.path} contains only metric values that it had before this trial started, so they may be "
                    "another trial's. Use one file per trial: put {directory} in 'metrics_from' and in the command."
                )


class MetricFileReader(ABC):
    """The interface of an incremental reader for one metrics file.

    Attributes:
        path: The path of the file.
        was_written: Whether the current trial has created or modified the file.
    """

    path: Path
    was_written: bool

    @abstractmethod
    def read_new_lines(self, has_exited: bool) -> Iterable[LogLine]:
        """Return the records that the current trial wrote since the last call, converted by `parse_record`.

        Args:
            has_exited: Whether the command has exited. Until then, the last record may be incomplete.

        Raises:
            TrialError: The file cannot be parsed.
        """

    def has_stale_metric(self) -> bool:
        """Return whether the trial modified the file, but the file still has a metric value that predates the trial."""
        return False


class RecordFileReader(MetricFileReader):
    """Reads a JSON, JSON Lines or CSV file that the command appends to or rewrites.

    If `predates_trial` is true, the file's initial records are stale and are never returned.
    """

    def __init__(self, path: Path, predates_trial: bool, has_metric: LinePredicate) -> None:
        self.path = path
        self.was_written = False
        self._has_metric = has_metric
        self._change_stamp = get_change_stamp(path) if predates_trial else None
        self._stale_records = (self._read_records(has_exited=False) or []) if predates_trial else []
        self._returned_records: list[MetricRecord] = []

    def read_new_lines(self, has_exited: bool) -> list[LogLine]:
        change_stamp, recorder = get_change_stamp(self.path), CURRENT_FILE_ACCESS_RECORDER.get()
        self.was_written |= change_stamp != self._change_stamp
        if not self.was_written or (change_stamp == self._change_stamp and not has_exited):
            return []
        if self._stale_records and recorder and recorder.was_overwritten_unread(self.path):
            self._stale_records = []  # the trial never read the stale records, so equal values are new
        if (records := self._read_records(has_exited)) is None:
            return []
        self._change_stamp = change_stamp
        records = self._remove_stale_records(records, has_exited)
        if _has_prefix(self._returned_records, records):
            return []  # the file was read during a rewrite
        is_appended = _has_prefix(records, self._returned_records)
        new_records = records[len(self._returned_records) :] if is_appended else records
        self._returned_records = records
        return [parse_record(record, source_name=self.path.stem) for record in new_records]

    def has_stale_metric(self) -> bool:
        if not self.was_written or not self._stale_records or self._is_in_trial_directory():
            return False
        return any(map(self._get_metric_values, self._read_records(has_exited=True) or []))

    def _is_in_trial_directory(self) -> bool:
        recorder = CURRENT_FILE_ACCESS_RECORDER.get()
        return recorder is not None and recorder.is_in_trial_directory(self.path)

    def _remove_stale_records(self, records: list[MetricRecord], has_exited: bool) -> list[MetricRecord]:
        if not self._stale_records:
            return records
        unmatched_counts, added_records = Counter(map(repr, self._stale_records)), []
        for record in records:
            if unmatched_counts[key := repr(record)]:
                unmatched_counts[key] -= 1
            else:
                added_records.append(record)
        if added_records and not unmatched_counts.total():  # records were only inserted, at any position
            return added_records
        if self._is_in_trial_directory():
            return records if added_records or has_exited else []
        return self._remove_stale_values(records)

    def _remove_stale_values(self, records: list[MetricRecord]) -> list[MetricRecord]:
        """Return the `records` that the current trial wrote, identified by their metric values.

        This handles a file in which stale records were altered or removed.
        """
        values = list(map(self._get_metric_values, records))
        new_values = list(filter(None, values))
        old_values = list(filter(None, map(self._get_metric_values, self._stale_records)))
        if old_values and Counter(new_values) <= Counter(old_values):
            return []
        if len(new_values) == len(old_values) == 1:
            # The file holds only the latest epoch, and the stale value has been replaced.
            self._stale_records = []
            return records
        # The file may start with all old values, or with a suffix of them if the file has a maximum length.
        for start, old_value in enumerate(old_values):
            remaining_count = len(old_values) - start
            if old_value == new_values[0] and old_values[start:] == new_values[:remaining_count]:
                indexes = [index for index, value in enumerate(values) if value]
                return records[indexes[remaining_count - 1] + 1 :]
        return records

    def _get_metric_values(self, record: MetricRecord) -> tuple[float | str, ...]:
        line = parse_record(record, source_name=self.path.stem)
        texts = (field.value_text for field in line.fields if self._has_metric(line._replace(fields=[field])))
        return tuple(float(text) if NUMBER_LITERAL_PATTERN.fullmatch(text) else text for text in texts)

    def _read_records(self, has_exited: bool) -> list[MetricRecord] | None:
        """Return all records of the file, or None if the file is missing or incomplete.

        If `has_exited` is true, a malformed file raises `TrialError`.
        """
        try:
            if self.path.stat().st_size > MAX_METRIC_FILE_BYTES:
                raise TrialError(
                    f"{self.path} has more than {MAX_METRIC_FILE_BYTES:,} bytes, the limit for a metrics file."
                )
            text = self.path.read_text("utf-8-sig", errors="replace")
            return _parse_records(text, self.path.suffix.lower(), has_exited, self._has_metric)
        except FileNotFoundError:
            return None
        except (ValueError, csv.Error, RecursionError) as error:
            if has_exited:
                raise TrialError(f"{self.path} is not JSON, JSON Lines or CSV: {error}.") from None
            return None


class TensorBoardFileReader(MetricFileReader):
    """Reads the scalars of the TensorBoard event file at `path`.

    Each process creates a new event file, so the file is ignored if `predates_trial` is true.
    """

    def __init__(self, path: Path, predates_trial: bool) -> None:
        self.path = path
        self.was_written = not predates_trial
        self._loader: Any = None

    def read_new_lines(self, has_exited: bool) -> Iterator[LogLine]:
        if not self.was_written:
            return
        try:
            from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
            from tensorboard.util.tensor_util import make_ndarray
        except ImportError:
            raise AmbiguousMetricError(
                "Reading TensorBoard event files requires the tensorboard extra: pip install '.[tensorboard]'"
            ) from None
        self._loader = self._loader or EventFileLoader(os.fspath(self.path))
        # Keras names its directories train/ and validation/, and add_scalars creates loss_val/.
        phase = PHASES_BY_WORD.get(self.path.parent.name.lower().rpartition("_")[2])
        for event in self._loader.Load():
            for value in event.summary.value:
                if value.HasField("tensor") and (array := make_ndarray(value.tensor)).size == 1:
                    yield parse_record({"step": event.step, value.tag: array.item()}, phase=phase)


def _create_reader(path: Path, predates_trial: bool, has_metric: LinePredicate) -> MetricFileReader:
    if TENSORBOARD_FILE_MARKER in path.name:
        return TensorBoardFileReader(path, predates_trial)
    return RecordFileReader(path, predates_trial, has_metric)


def _get_file_version(path: Path) -> tuple[int, int, int] | None:
    """Return the inode number, mtime in nanoseconds and size of `path`, or None if `path` is missing.

    A write changes these values, but a rename does not.
    """
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _has_prefix(records: list[MetricRecord], prefix: list[MetricRecord]) -> bool:
    """Return whether `records` starts with `prefix`. Records are also compared by `repr`, since NaN != NaN."""
    if len(records) < len(prefix):
        return False
    first_records = records[: len(prefix)]
    return first_records == prefix or repr(first_records) == repr(prefix)


def _parse_records(text: str, suffix: str, is_complete: bool, has_metric: LinePredicate) -> list[MetricRecord]:
    """Parse `text` as CSV, JSON or JSON Lines. Unless `is_complete` is true, an unterminated last line is ignored."""
    complete_text = text if is_complete else text[: text.rfind("\n") + 1]
    if suffix in DELIMITED_SUFFIXES or text.lstrip()[:1] not in "{[":
        return _parse_delimited_records(complete_text)
    try:
        return _extract_json_records(json.loads(text), has_metric)
    except ValueError:
        if "\n" not in complete_text and not is_complete and text.strip():
            raise
        records = [json.loads(line) for line in complete_text.splitlines() if line.strip()]
        return [record for record in records if isinstance(record, dict)]


def _parse_delimited_records(text: str) -> list[MetricRecord]:
    """Parse `text` as a delimited table, skipping comments and the title lines above its header."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    sample_lines = lines[:DELIMITER_SAMPLE_LINE_COUNT]
    delimiter = max(",;\t", key=lambda candidate: sum(candidate in line for line in sample_lines))
    max_delimiter_count = max((line.count(delimiter) for line in sample_lines), default=0)
    table_lines = dropwhile(lambda line: 2 * line.count(delimiter) <= max_delimiter_count > 0, lines)
    rows = csv.DictReader(table_lines, delimiter=delimiter, skipinitialspace=True)
    return [{key: cell for key, cell in row.items() if key and cell} for row in rows]


def _extract_json_records(document: Any, has_metric: LinePredicate) -> list[MetricRecord]:
    """Return the records in a JSON `document`, preferring the first list of records that satisfies `has_metric`.

    The document may be a list of records, an object that contains such a list (as trainer_state.json does), an object
    with one list of numbers per metric (as a Keras history is), or a single record.
    """
    if not isinstance(document, dict):
        return [record for record in document if isinstance(record, dict)] if isinstance(document, list) else []
    lists_by_key = {key: value for key, value in flatten_mapping(document) if isinstance(value, list)}
    row_count = max(map(len, lists_by_key.values()), default=0)
    transposed_records = [
        {
            key: values[row_index]
            for key, values in lists_by_key.items()
            if row_index < len(values) and not isinstance(values[row_index], dict)
        }
        for row_index in range(row_count)
    ]
    candidates = [*(_extract_json_records(values, has_metric) for values in lists_by_key.values()), transposed_records]
    for records in candidates:
        if any(has_metric(parse_record(record)) for record in records):
            return records
    return [document]
