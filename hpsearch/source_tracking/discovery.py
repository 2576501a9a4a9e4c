"""Classify each file that trials access for the first time as an input, which is tracked, or as an output."""

import os
import time
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from hpsearch.config.loader import PreparedConfig
from hpsearch.core.digests import (
    MAX_HASHED_BYTES,
    MAX_TRACKED_FILES,
    FileSet,
    compute_file_digest,
    compute_source_digest,
    get_change_stamp,
)
from hpsearch.core.job import FileAccess
from hpsearch.source_tracking.recorded_files import ABSENT_DIGEST, InputFilter, RecordedFile, matches_any_pattern
from hpsearch.storage.history import History

# The number of data files and patterns that a run tracks, in addition to MAX_TRACKED_FILES of code and settings.
MAX_DATA_ENTRIES = 1000
# After a command has hashed this many bytes, further data files are recorded by size and modification time.
HASH_BUDGET_BYTES = 1 << 30
MAX_SKIPPED_NAMES = 10 * MAX_TRACKED_FILES


@dataclass
class Classification:
    """Hold the result of classifying the file accesses of one trial.

    Attributes:
        entries: The values to record in the journal, by file name. None marks an output.
        edited_names: The code and settings files that changed after the trial read them.
        warnings: The messages to show to the user.
    """

    entries: dict[str, str | None] = field(default_factory=dict)
    edited_names: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AccessContext:
    """Hold the file accesses and the tracked inputs from which files are classified.

    Attributes:
        accesses: The file accesses of a successful trial.
        writes: The subset of `accesses` that modified a file.
        tracked_files: The inputs that the run already tracks, by name.
    """

    accesses: set[FileAccess]
    writes: set[FileAccess]
    tracked_files: Mapping[str, RecordedFile]


class InputDiscovery:
    """Discover the inputs of a run from the file accesses of its successful trials.

    Args:
        history: The run's history, which holds the digests that are already recorded.
        prepared_config: The config and its objective.
        run_directory: The run's directory, whose files are never inputs.
        run_created_at: The run's creation time in Unix seconds, or None if the run has no scores for the current
            inputs. If it is set, an input that was created after that time counts as a change.

    Attributes:
        unclassified_digests: The initial digests of the settings files that the command names. Each file is classified
            as an input or an output after the first successful trial.
    """

    def __init__(
        self, history: History, prepared_config: PreparedConfig, run_directory: Path, run_created_at: float | None
    ) -> None:
        config = prepared_config.config
        self._history = history
        self._source_files = prepared_config.objective.source_files
        self._project_directory = config.project_directory
        self._input_filter = InputFilter(self._project_directory, run_directory)
        self._source_suffixes = (".py", *self._source_files.settings_suffixes)
        self._started_at_ns = time.time_ns()
        self._run_created_at = run_created_at
        self._remaining_hash_bytes = HASH_BUDGET_BYTES
        self._config_name = os.path.relpath(config.file_path, self._project_directory) if config.file_path else None
        self._skipped_names = {self._config_name} if self._config_name else set[str]()
        self.unclassified_digests = {
            name: self._source_files.digests[name]
            for name in self._source_files.possible_outputs
            if self._is_new_candidate(name)
        }

    def classify_accesses(self, context: AccessContext) -> Classification:
        """Return the classification of the unrecorded files in `context.accesses` and in `unclassified_digests`."""
        classification = Classification()
        new_accesses = self._select_new_accesses(context.accesses)
        for name in self.unclassified_digests:
            was_read = any(access.name == name and access.kind == "loaded" for access in new_accesses)
            self._classify_command_settings(name, was_read, is_written_by(name, context.writes), classification)
        patterns = [name for name, file in context.tracked_files.items() if file.is_pattern]
        for access in new_accesses:
            name = access.name
            if name in classification.entries or name in self.unclassified_digests:
                continue
            if name in classification.edited_names:
                continue
            if not self._is_new_candidate(name) or any(PurePath(name).full_match(pattern) for pattern in patterns):
                self._skip_file(name)
            elif not access.is_pattern and access.kind != "named" and name.endswith(self._source_suffixes):
                self._classify_source(access, context, classification)
            else:
                self._classify_data(access, context, classification)
                if access.is_pattern and classification.entries.get(name):
                    patterns.append(name)
        self.unclassified_digests = {}
        self._run_created_at = None
        return classification

    def _select_new_accesses(self, accesses: set[FileAccess]) -> list[FileAccess]:
        """Return the `accesses` that read or name an unrecorded file, in the order in which to classify them."""
        new_accesses = [
            access
            for access in accesses
            if access.name
            and access.kind != "written"
            and access.name not in self._history.source_digests
            and not self._is_access_skipped(access)
        ]
        # Patterns sort first, so that matching files are skipped. For each file, reads precede references by name.
        return sorted(
            new_accesses,
            key=lambda access: (not access.is_pattern, access.name.count(os.sep), access.name, access.kind == "named"),
        )

    def _is_new_candidate(self, name: str) -> bool:
        """Return whether the file `name` is unrecorded and may be an input."""
        return (
            name not in self._history.source_digests
            and not matches_any_pattern(name, self._source_files.untracked_patterns)
            and self._input_filter.accepts_source(name)
        )

    def _is_access_skipped(self, access: FileAccess) -> bool:
        """Return whether to ignore `access`. The config file is ignored if it is only named, not opened."""
        return access.name in self._skipped_names and (access.name != self._config_name or access.kind == "named")

    def _skip_file(self, name: str) -> None:
        if len(self._skipped_names) < MAX_SKIPPED_NAMES:
            self._skipped_names.add(name)

    def _classify_command_settings(
        self, name: str, was_read: bool, was_written: bool, classification: Classification
    ) -> None:
        if not (digest := compute_source_digest(self._project_directory / name)):
            return
        is_unchanged = digest == self.unclassified_digests[name]
        is_observed_output = was_written and not (was_read and is_unchanged)
        is_inferred_output = not was_read and not is_unchanged and name.endswith(".json")
        if is_observed_output or is_inferred_output:
            classification.entries[name] = None
        elif is_unchanged:
            classification.entries[name] = digest
        else:
            classification.edited_names.append(name)

    def _classify_source(self, access: FileAccess, context: AccessContext, classification: Classification) -> None:
        path = self._project_directory / access.name
        recorded_names = (*context.tracked_files, *classification.entries)
        source_count = sum(name.endswith(self._source_suffixes) for name in recorded_names)
        if access.kind == "new" or source_count >= MAX_TRACKED_FILES or not (digest := compute_source_digest(path)):
            return
        if _is_unchanged_since_read(path, access):
            was_added = self._was_created_between_commands(path, context.tracked_files.values())
            self._add_input(access.name, ABSENT_DIGEST if was_added else digest, classification)
        elif is_written_by(access.name, context.writes):
            classification.entries[access.name] = None
        else:
            classification.edited_names.append(access.name)

    def _classify_data(self, access: FileAccess, context: AccessContext, classification: Classification) -> None:
        is_named = any(other.name == access.name and other.kind == "named" for other in context.accesses)
        if not self._input_filter.accepts_data(access.name, is_named):
            self._skip_file(access.name)
            return
        recorded_names = (*context.tracked_files, *classification.entries)
        if sum(not name.endswith(self._source_suffixes) for name in recorded_names) >= MAX_DATA_ENTRIES:
            classification.warnings.append(
                f"Trials use more than {MAX_DATA_ENTRIES:,} data files or directories, and the rest are not watched. "
                "List those that may change under 'watch:'."
            )
            self._skip_file(access.name)
        elif access.is_pattern:
            self._classify_data_pattern(access, context, classification)
        else:
            self._classify_data_file(access, context, classification)

    def _classify_data_pattern(
        self, access: FileAccess, context: AccessContext, classification: Classification
    ) -> None:
        pattern = access.name
        if access.kind == "named" and not self._is_unobserved_input(pattern, context.accesses):
            return
        file_set = FileSet(self._project_directory, pattern)
        if is_written_by(pattern, context.writes) or self._is_during_command(file_set.modified_at):
            classification.entries[pattern] = None
        elif file_set.entries:
            self._add_input(pattern, file_set.compute_digest(), classification)

    def _classify_data_file(self, access: FileAccess, context: AccessContext, classification: Classification) -> None:
        name, path = access.name, self._project_directory / access.name
        try:
            file_stat = path.stat()
        except OSError:  # the file was temporary, or is on a cluster's file system
            return
        if is_written_by(name, context.writes) or (access.kind == "connected" and _has_pending_writes(path)):
            classification.entries[name] = None
        elif self._is_during_command(file_stat.st_mtime_ns) and not self._is_metadata_change(path, access):
            classification.entries[name] = None  # native code or a child process wrote the file
            if access.kind == "loaded" and not self._is_during_command(access.modified_at):
                classification.warnings.append(
                    f"{name} was modified during the first trial that read it, so it counts as an output and is not "
                    "watched. If it is an input, list it under 'watch:'."
                )
        elif self._extends_dataset(name, context):
            self._add_input(name, ABSENT_DIGEST, classification)
        else:
            hash_content = file_stat.st_size <= min(MAX_HASHED_BYTES, self._remaining_hash_bytes)
            self._remaining_hash_bytes -= file_stat.st_size if hash_content else 0
            if digest := compute_file_digest(path, hash_content):
                self._add_input(name, digest, classification)

    def _is_unobserved_input(self, pattern: str, accesses: set[FileAccess]) -> bool:
        """Return whether a `pattern` that is only named may match inputs that were read without an audit event.

        Return False if `accesses` includes a write to the pattern's directory or a read of a matching file.
        """
        prefix = pattern.partition("*")[0]
        if "**" in pattern and self._input_filter.contains_run_directory(prefix):
            return False
        return not any(
            (access.kind == "written" and access.name.startswith(prefix))
            or (access.kind == "loaded" and PurePath(access.name).full_match(pattern))
            for access in accesses
        )

    def _add_input(self, name: str, digest: str, classification: Classification) -> None:
        classification.entries[name] = RecordedFile.from_digest(self._project_directory, name, digest).to_entry()

    def _is_during_command(self, timestamp_ns: int) -> bool:
        return self._started_at_ns <= timestamp_ns <= time.time_ns()

    def _is_metadata_change(self, path: Path, access: FileAccess) -> bool:
        """Return whether `path` predates this command and still has the content that `access` read."""
        predates_command = access.checksum is not None and not self._is_during_command(access.modified_at)
        return predates_command and _is_unchanged_since_read(path, access)

    def _was_created_between_commands(self, path: Path, recorded_files: Iterable[RecordedFile]) -> bool:
        """Return whether `path` is newer than the run and older than this command.

        If all `recorded_files` are also newer than the run, the project was copied, and the result is False.
        """
        if self._run_created_at is None:
            return False
        modification_times = [file.path.stat().st_mtime for file in recorded_files if file.path.is_file()]
        oldest_time = min(modification_times, default=0)
        return oldest_time <= self._run_created_at < path.stat().st_mtime < self._started_at_ns / 1e9

    def _extends_dataset(self, name: str, context: AccessContext) -> bool:
        """Return whether the file `name` was added to an existing data set between two commands.

        The data set is the set of `context.tracked_files` with the same directory and suffix as `name`. The trial must
        have read `name` and every file of that set.
        """
        directory, suffix = os.path.dirname(name), os.path.splitext(name)[1]
        siblings = {
            tracked_name: file
            for tracked_name, file in context.tracked_files.items()
            if os.path.dirname(tracked_name) == directory and os.path.splitext(tracked_name)[1] == suffix
        }
        if not siblings:
            return False
        read_names = {access.name for access in context.accesses if access.kind == "loaded"}
        if not {*siblings, name} <= read_names:
            return False
        return self._was_created_between_commands(self._project_directory / name, siblings.values())


def is_written_by(name: str, writes: Collection[FileAccess]) -> bool:
    """Return whether any of `writes` modified the file `name`, or a file that matches the pattern `name`."""
    return any(
        write.name == name
        or (write.is_pattern and PurePath(name).full_match(write.name))
        or ("*" in name and PurePath(write.name).full_match(name))
        for write in writes
    )


def _is_unchanged_since_read(path: Path, access: FileAccess) -> bool:
    """Return whether `path` has the content that `access` read.

    An access on a cluster may have read a copy of the file. Such an access has no `change_stamp`, and the result is
    True.
    """
    if access.change_stamp in (None, get_change_stamp(path)):
        return True
    if access.checksum is None:
        return path.stat().st_mtime_ns == access.modified_at
    return zlib.crc32(path.read_bytes()) == access.checksum


def _has_pending_writes(database_path: Path) -> bool:
    """Return whether the SQLite database at `database_path` has a non-empty write-ahead log.

    In WAL mode, SQLite modifies the database file only at a checkpoint, which may occur after the search.
    """
    write_ahead_log = Path(f"{database_path}-wal")
    return write_ahead_log.is_file() and write_ahead_log.stat().st_size > 0
