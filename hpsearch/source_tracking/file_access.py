"""Record the files that a trial opens, as logged by `startup/sitecustomize.py`, and those that its arguments name."""

import fcntl
import glob
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import PurePath
from typing import IO, NamedTuple

from hpsearch.core.job import FileAccess, Job
from hpsearch.source_tracking.startup import sitecustomize as hook

RECORD_PATTERN = re.compile(r"([a-z-]+) (\d+) (-?\d+) (-?\d+) (.*)", re.DOTALL)
# This variable is set while a command runs, so that the metric reader can query how the command accessed a file.
CURRENT_FILE_ACCESS_RECORDER: ContextVar[FileAccessRecorder | None] = ContextVar("file_access_recorder", default=None)


class _LogRecord(NamedTuple):
    """Hold one parsed record of `sitecustomize.AccessLogger`."""

    kind: str
    change_stamp: int
    modified_at: int
    checksum: int
    path: str


def find_strings(value: object) -> Iterator[str]:
    """Yield each string and path in `value`, which may be nested in dicts, lists and tuples."""
    if isinstance(value, str | PurePath):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for element in value.values() if isinstance(value, dict) else value:
            yield from find_strings(element)


def split_argument(argument: str) -> set[str]:
    """Return the candidate paths in `argument`: the whole string, the value of KEY=VALUE, and each list item."""
    value = argument.partition("=")[2] or argument
    return {argument, value, *(item.strip("[]'\" ") for item in value.split(","))}


class FileAccessRecorder:
    """Record the file accesses of the trials in one worker, by path relative to `project_directory`.

    Use `install_hook` for a function, or `record_subprocess_accesses` for a command. Accesses inside the trial's
    directory are ignored.
    """

    def __init__(self, project_directory: str) -> None:
        self._project_directory = project_directory
        self._started_at_ns = time.time_ns()
        self._trial_directory_prefix = os.devnull
        self._accesses: set[FileAccess] = set()
        self._records: list[_LogRecord] = []
        self._log_file: IO[bytes] | None = None
        self._log_offset = 0
        self._logger: hook.AccessLogger | None = None
        self.is_resumed_trial = False

    def begin_trial(self, job: Job) -> None:
        """Start recording for `job`, and add the files that its parameters name."""
        self._collect_records()
        if self._logger:
            self._logger.reset_state()
        self._started_at_ns = time.time_ns()
        self._trial_directory_prefix = os.path.realpath(job.directory) + os.sep
        self.is_resumed_trial = job.resumed_trial is not None
        self._add_named_files(find_strings(job.params))

    def pop_file_accesses(self, retain_modules: bool) -> set[FileAccess]:
        """Return the accesses since the last call.

        If `retain_modules` is true, later calls repeat the accesses to Python files, since a module is imported once.
        """
        self._collect_records()
        accesses = self._accesses
        self._accesses = {access for access in accesses if retain_modules and access.name.endswith(".py")}
        return accesses

    def install_hook(self) -> None:
        """Log the files that this process and its forks open."""
        self._log_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (open until the process exits)
        fcntl.fcntl(self._log_file, fcntl.F_SETFL, os.O_APPEND)
        self._logger = hook.AccessLogger(partial(os.write, self._log_file.fileno()))
        self._logger.install_audit_hook()

    @contextmanager
    def record_subprocess_accesses(
        self, argv: list[str], environment: Mapping[str, str]
    ) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Yield `argv` and a copy of `environment` in which every Python process logs the files that it opens."""
        configured_values = [value for name, value in environment.items() if os.environ.get(name) != value]
        self._add_named_files(part for text in (*argv[1:], *configured_values) for part in split_argument(text))
        with tempfile.NamedTemporaryFile(prefix="hpsearch-") as log_file:
            search_path = os.pathsep.join(filter(None, [hook.HOOK_DIRECTORY, environment.get("PYTHONPATH")]))
            self._log_file, self._log_offset = log_file, 0
            CURRENT_FILE_ACCESS_RECORDER.set(self)
            try:
                yield argv, {**environment, "PYTHONPATH": search_path, hook.LOG_PATH_VARIABLE: log_file.name}
            finally:
                CURRENT_FILE_ACCESS_RECORDER.set(None)
                kinds = {record.kind for record in self._read_records()}
                if hook.HOOK_INSTALLED not in kinds:
                    self._accesses.add(FileAccess("", "no_hook"))
                if hook.HOOK_BYPASSED in kinds or hook.has_isolation_flag(argv):
                    self._accesses.add(FileAccess("", "hook_bypassed"))
                self._collect_records()
                self._log_file = None

    def is_in_trial_directory(self, path: str | PurePath) -> bool:
        """Return whether `path` resolves to a location inside the current trial's directory."""
        return os.path.realpath(path).startswith(self._trial_directory_prefix)

    def was_overwritten_unread(self, path: PurePath) -> bool:
        """Return whether the trial's first access to `path` discarded its previous content."""
        real_path = os.path.realpath(path)
        for record in self._read_records():
            if record.kind == hook.READ_PATTERN and PurePath(os.path.abspath(path)).full_match(record.path):
                return False
            if os.path.basename(record.path) == path.name and os.path.realpath(record.path) == real_path:
                return record.kind == hook.OVERWRITE
        return False

    def _read_records(self) -> list[_LogRecord]:
        """Parse any new records in the log file, and return all records not yet converted to file accesses."""
        if self._log_file and (size := os.fstat(self._log_file.fileno()).st_size) > self._log_offset:
            *lines, _ = os.pread(self._log_file.fileno(), size - self._log_offset, self._log_offset).split(b"\0")
            for line in lines:
                self._log_offset += len(line) + 1
                if not (match := RECORD_PATTERN.fullmatch(os.fsdecode(line))):  # truncated by a full disk
                    continue
                kind, change_stamp, modified_at, checksum, path = match.groups()
                self._records.append(_LogRecord(kind, int(change_stamp), int(modified_at), int(checksum), path))
        return self._records

    def _collect_records(self) -> None:
        """Convert the logged records to file accesses, and truncate the log file."""
        for record in set(self._read_records()):
            if record.path and not self.is_in_trial_directory(record.path):
                self._accesses.add(self._convert_record(record))
        self._records = []
        if self._log_file and self._log_offset:
            self._log_offset = self._log_file.truncate(0)

    def _convert_record(self, record: _LogRecord) -> FileAccess:
        if record.kind in (hook.READ_PATTERN, hook.WRITE_PATTERN):
            directory, _, pattern = record.path.rpartition(os.sep * 2)
            name = os.path.normpath(os.path.join(glob.escape(self._get_relative_name(directory or os.sep)), pattern))
            return FileAccess(name, "loaded" if record.kind == hook.READ_PATTERN else "written", is_pattern=True)
        name = self._get_relative_name(record.path)
        if record.kind != hook.READ:
            return FileAccess(name, "connected" if record.kind == hook.CONNECT else "written")
        checksum = None if record.checksum < 0 else record.checksum
        is_new = min(record.modified_at, record.change_stamp) >= self._started_at_ns  # chmod changes only the ctime
        return FileAccess(name, "new" if is_new else "loaded", record.change_stamp, record.modified_at, checksum)

    def _add_named_files(self, texts: Iterable[str]) -> None:
        """Add a "named" access for each of `texts` that is the path of an existing file."""
        for text in texts:
            path = os.path.join(self._project_directory, text)
            if os.path.isfile(path) and not self.is_in_trial_directory(path) and not hook.is_installed_path(path):
                self._accesses.add(FileAccess(self._get_relative_name(path), "named"))

    def _get_relative_name(self, path: str) -> str:
        return os.path.relpath(path, self._project_directory)
