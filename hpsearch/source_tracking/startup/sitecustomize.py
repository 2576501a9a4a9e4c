"""Log the files that a Python process opens.

The user's interpreter runs this module at startup. The module must therefore use only the standard library of
Python 3.8, and must never raise an exception.
"""

from __future__ import annotations

import os
import stat
import sys

TYPE_CHECKING = False  # importing `typing` would slow every trial
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

LOG_PATH_VARIABLE = "HPSEARCH_FILES"
SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".json5", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env")
HOOK_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
IGNORED_DIRECTORIES = tuple(
    directory + os.sep
    for directory in (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(HOOK_DIRECTORY)), "/proc", "/sys")
)
AUDIT_EVENTS = frozenset(["open", "exec", "os.rename", "os.remove", "sqlite3.connect", "subprocess.Popen", "os.exec"])

# The accesses to one suffix in a directory are logged as one glob pattern once they exceed either of these two counts.
MAX_DIRECTORY_FILES = 32
MAX_SUBDIRECTORIES = 16
MAX_PATTERN_DEPTH = 4
MAX_RECORDS = 4000  # per trial and process, not counting those of Python files
MAX_CHECKSUM_BYTES = 1 << 20  # per file
CHECKSUM_BUDGET_BYTES = 4 << 20  # per trial and process

# The kinds of record.
READ, WRITE, OVERWRITE, CONNECT = "read", "write", "overwrite", "connect"
READ_PATTERN, WRITE_PATTERN = "read-pattern", "write-pattern"
HOOK_INSTALLED, HOOK_BYPASSED = "hook-installed", "hook-bypassed"


def is_installed_path(path: str) -> bool:
    """Return whether `path` belongs to an installed package."""
    return "site-packages" in path or "dist-packages" in path


def compute_checksum(path: str) -> int:
    """Return the CRC-32 of the file at `path`, reading at most one byte more than `MAX_CHECKSUM_BYTES`."""
    import zlib

    with open(path, "rb") as stream:
        return zlib.crc32(stream.read(MAX_CHECKSUM_BYTES + 1))


def is_python_executable(program: str) -> bool:
    """Return whether the file name of `program` is that of a Python interpreter, such as python3.14t."""
    return os.path.basename(program).rstrip("0123456789.t") in ("python", "pypy")


def has_isolation_flag(argv: list[str]) -> bool:
    """Return whether `argv` starts Python with -I, -E or -S, each of which prevents the import of this module."""
    is_in_options = False
    for previous_argument, argument in zip(["", *argv], argv):
        if not is_in_options:
            is_in_options = is_python_executable(argument)
        elif previous_argument not in ("-W", "-X") and argument[:2] not in ("-W", "-X", "--"):
            is_in_options = argument.startswith("-") and argument[:2] not in ("-m", "-c")
            if is_in_options and set(argument) & set("IES"):
                return True
    return False


def _escape_glob(path: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in path)


class AccessLogger:
    """Log each file access as the record `KIND CHANGE_STAMP MTIME CHECKSUM PATH`, terminated by a NUL byte.

    Args:
        write_record: The function that receives each record.
        log_path: The path of the log file if this process belongs to a command. Accesses to that file are skipped.
    """

    def __init__(self, write_record: Callable[[bytes], object], log_path: str = "") -> None:
        self._write_record = write_record
        self._log_path = log_path
        self.reset_state()

    def reset_state(self) -> None:
        """Clear the deduplication state and restore the limits, for a new trial."""
        self._logged_keys: set[tuple[str, str, int]] = set()
        self._children_by_directory: dict[tuple[str, str, int, str], set[str]] = {}
        self._collapsed_keys: set[tuple[str, str, str]] = set()
        self._remaining_checksum_bytes = CHECKSUM_BUDGET_BYTES

    def install_audit_hook(self) -> None:
        """Register this logger with `sys.addaudithook`, which cannot be undone."""

        def filter_audit_event(event: str, arguments: tuple) -> None:
            if event in AUDIT_EVENTS:
                try:  # noqa: SIM105 (importing `contextlib` would slow every trial)
                    self._handle_event(event, arguments)
                except Exception:
                    pass

        sys.addaudithook(filter_audit_event)

    def log_record(self, kind: str, path: str = "", file_stat: os.stat_result | None = None) -> None:
        """Write a record of `kind` for `path`, unless it is a duplicate. Pass `file_stat` for a read."""
        change_stamp = file_stat.st_ctime_ns + file_stat.st_size if file_stat else 0
        key = (kind, path, change_stamp)
        if key in self._logged_keys or (len(self._logged_keys) >= MAX_RECORDS and not path.endswith(".py")):
            return
        self._logged_keys.add(key)  # Add the key first, because `compute_checksum` raises a nested `open` event.
        checksum = -1
        if file_stat and file_stat.st_size <= min(MAX_CHECKSUM_BYTES, self._remaining_checksum_bytes):
            self._remaining_checksum_bytes -= max(file_stat.st_size, CHECKSUM_BUDGET_BYTES // 100)
            checksum = compute_checksum(path)
        modified_at = file_stat.st_mtime_ns if file_stat else 0
        self._write_record(
            b"%s %d %d %d %s\0" % (kind.encode(), change_stamp, modified_at, checksum, os.fsencode(path))
        )

    def _handle_event(self, event: str, arguments: tuple) -> None:
        if event == "open":
            flags = arguments[2]
            if flags & (os.O_TRUNC | os.O_EXCL):
                self._log_access(OVERWRITE, arguments[0])
                return
            if flags & (os.O_WRONLY | os.O_RDWR):
                self._log_access(WRITE, arguments[0])
            if not flags & os.O_WRONLY:
                self._log_access(READ, arguments[0])
        elif event == "exec":  # also raised for a module whose bytecode is cached
            if arguments[0].co_filename.endswith(".py"):
                self._log_access(READ, arguments[0].co_filename)
        elif event == "os.rename":
            self._log_access(WRITE, arguments[0])
            self._log_access(OVERWRITE, arguments[1])
        elif event == "os.remove":
            if arguments[1] in (None, -1):  # else the path is relative to a directory descriptor
                self._log_access(OVERWRITE, arguments[0])
        elif event == "sqlite3.connect":
            database = os.fsdecode(arguments[0])
            self._log_access(CONNECT, database[5:].partition("?")[0] if database.startswith("file:") else database)
        else:
            self._check_child_process(list(map(os.fsdecode, arguments[1])), arguments[-1] or os.environ)

    def _check_child_process(self, argv: list[str], environment: Mapping[str, str]) -> None:
        """Log `HOOK_BYPASSED` if `argv` and `environment` run a Python script without this module."""
        runs_script = any(argument.endswith(".py") and not is_installed_path(argument) for argument in argv)
        inherits_hook = HOOK_DIRECTORY in environment.get("PYTHONPATH", "") and LOG_PATH_VARIABLE in environment
        if self._log_path and runs_script and (has_isolation_flag(argv) or not inherits_hook):
            self.log_record(HOOK_BYPASSED)

    def _log_access(self, kind: str, raw_path: str | bytes) -> None:
        path = os.fsdecode(raw_path)
        if path.endswith(".pyc") or path == self._log_path or is_installed_path(path):
            return
        # This check precedes path normalization, because most files of a large dataset return here.
        raw_directory, _, file_name = path.rpartition(os.sep)
        suffix = file_name[file_name.rfind(".") :] if "." in file_name else ""
        if (kind, raw_directory, suffix) in self._collapsed_keys:
            return
        path = os.path.abspath(path)
        if path.startswith(IGNORED_DIRECTORIES):
            return
        file_stat = os.stat(path) if kind == READ else None
        if file_stat and not stat.S_ISREG(file_stat.st_mode):
            return
        pattern_kind = READ_PATTERN if kind in (READ, CONNECT) else WRITE_PATTERN
        if suffix != ".py" and self._collapse_into_pattern(pattern_kind, path, suffix):
            self._collapsed_keys.add((kind, raw_directory, suffix))
        else:
            self.log_record(kind, path, file_stat)

    def _collapse_into_pattern(self, kind: str, path: str, suffix: str) -> bool:
        """Add `path` to the child sets of its ancestor directories for `kind` and `suffix`.

        If a set exceeds `MAX_DIRECTORY_FILES` or `MAX_SUBDIRECTORIES`, log a glob pattern and return True. Otherwise
        return False.
        """
        for depth in range(MAX_PATTERN_DEPTH):
            path, child = os.path.split(path)
            children = self._children_by_directory.setdefault((kind, path, depth, suffix), set())
            children.add(child)
            if len(children) > (MAX_SUBDIRECTORIES if depth else MAX_DIRECTORY_FILES):
                # The format is DIRECTORY//PATTERN.
                self.log_record(kind, path + os.sep * 2 + "*/" * depth + "*" + _escape_glob(suffix))
                return True
        return False


def _start_logging(log_path: str) -> None:
    def append_record(record: bytes) -> None:
        try:
            descriptor = os.open(log_path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, record)
            finally:
                os.close(descriptor)
        except OSError:  # the trial has ended, and its log file has been deleted
            pass

    logger = AccessLogger(append_record, log_path)
    logger.log_record(HOOK_INSTALLED)
    logger.install_audit_hook()


def _import_shadowed_module() -> None:
    """Remove `HOOK_DIRECTORY` from `sys.path`, and import the user's `sitecustomize` module if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != HOOK_DIRECTORY]
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    if hasattr(sys, "addaudithook") and LOG_PATH_VARIABLE in os.environ:
        _start_logging(os.environ[LOG_PATH_VARIABLE])
    _import_shadowed_module()
