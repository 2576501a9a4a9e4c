"""Detect changes to the user's code, settings and data, so that the scores of a run remain comparable."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hpsearch.config.loader import PreparedConfig
from hpsearch.core.digests import get_change_stamp
from hpsearch.core.job import FileAccess, JobResult
from hpsearch.objectives.base import SourceFiles
from hpsearch.source_tracking.discovery import AccessContext, InputDiscovery, is_written_by
from hpsearch.source_tracking.recorded_files import RecordedFile, matches_any_pattern
from hpsearch.storage import events
from hpsearch.storage.history import History

POLL_INTERVAL_SECONDS = 0.25
# A file that differs from its digest is compared again after this delay, in case an editor was still writing it.
SAVE_DELAY_SECONDS = 0.05
# At most this fraction of the time is spent on listing the files that match tracked patterns.
PATTERN_POLL_TIME_FRACTION = 0.01
MAX_PENDING_ACCESSES = 10_000
HOOK_WARNING = (
    "hpsearch cannot see which files the command's Python opens, because it runs with -I, -E or -S, or its PYTHONPATH "
    "is replaced. Files that the command and its scripts name are watched, and others are unwatched: list them under "
    "'watch:'."
)


def _is_file_entry(name: str) -> bool:
    """Return whether the journal entry `name` is a path or a pattern, and not a label such as `<the function>`."""
    return not name.startswith("<")


def _parse_file_entries(entries: Mapping[str, str | None], prepared_config: PreparedConfig) -> dict[str, RecordedFile]:
    return {
        name: RecordedFile.from_entry(prepared_config.config.project_directory, name, value)
        for name, value in entries.items()
        if value and _is_file_entry(name)
    }


def _get_tracked_files(history: History, prepared_config: PreparedConfig) -> dict[str, RecordedFile]:
    untracked_patterns = prepared_config.objective.source_files.untracked_patterns
    entries = {
        name: value
        for name, value in history.source_digests.items()
        if value and not matches_any_pattern(name, untracked_patterns)
    }
    return _parse_file_entries(entries, prepared_config)


def _is_unavailable_data(file: RecordedFile, source_files: SourceFiles) -> bool:
    """Return whether `file` is a missing data file or pattern that is not marked as removed.

    Missing data counts as a change only after a trial has succeeded without it.
    """
    is_source = file.location.endswith((".py", *source_files.settings_suffixes)) and not file.is_pattern
    return not (is_source or file.was_removed or file.exists())


def find_changed_inputs(history: History, prepared_config: PreparedConfig) -> list[str]:
    """Return the names of the inputs of `prepared_config` that differ from those recorded in `history`.

    Inputs that are not files, such as a callable, are listed only if no file has changed.
    """
    if not history.trials:
        return []
    source_files = prepared_config.objective.source_files
    changed_files = [
        name
        for name, file in _get_tracked_files(history, prepared_config).items()
        if not _is_unavailable_data(file, source_files) and not file.is_unchanged()
    ]
    return changed_files or [
        name.strip("<>")
        for name, digest in history.source_digests.items()
        if digest and not _is_file_entry(name) and not matches_any_pattern(name, source_files.untracked_patterns)
        if source_files.digests.get(name, digest) != digest
    ]


class SourceTracker:
    """Track the inputs of a run while its trials are running.

    The constructor records the current digests of the inputs, so the caller must first verify that the user accepts
    any change to those inputs.

    Args:
        history: The run's history, in which the digests are recorded.
        prepared_config: The config and its objective.
        run_directory: The run's directory, whose files are never inputs.
        run_created_at: The run's creation time, in seconds since the Unix epoch.

    Attributes:
        changed_inputs: The names of the inputs that have changed since they were recorded.
    """

    def __init__(
        self, history: History, prepared_config: PreparedConfig, run_directory: Path, run_created_at: float
    ) -> None:
        self._history = history
        self._prepared_config = prepared_config
        self._project_directory = prepared_config.config.project_directory
        self._source_files = prepared_config.objective.source_files
        self._valid_stamps: dict[str, set[int | None]] = {}  # the change stamps at which a file matched its digest
        self._polled_at = time.monotonic()
        self._next_pattern_poll_at = 0.0
        # These accesses are classified together with the accesses of the next successful trial.
        self._pending_accesses = set(self._source_files.data_references)
        self._warnings: dict[str, bool] = {}  # maps each message to whether it has been returned
        self.changed_inputs: list[str] = []

        if accepted_changes := find_changed_inputs(history, prepared_config):
            history.record_event(events.ChangesAccepted(accepted_changes))
        has_current_scores = history.has_scored_trial and not accepted_changes
        self._discovery = InputDiscovery(
            history, prepared_config, run_directory, run_created_at if has_current_scores else None
        )
        current_entries = {
            name: file.compute_current_entry()
            for name, file in _parse_file_entries(history.source_digests, prepared_config).items()
            if accepted_changes or not _is_unavailable_data(file, self._source_files)
        }
        scanned_entries = {name: digest for name, digest in self._source_files.digests.items() if self._is_input(name)}
        self._record_entries(current_entries | scanned_entries)

    def _is_input(self, name: str) -> bool:
        """Return whether `name`, a key of `SourceFiles.digests`, is known to be an input.

        A data file that is listed under `watch` is an input even if it was classified as an output.
        """
        if self._history.source_digests.get(name, "") is None:
            return not name.endswith((".py", *self._source_files.settings_suffixes))
        return name not in self._discovery.unclassified_digests

    def _record_entries(self, entries: Mapping[str, str | None]) -> None:
        """Write the `entries` that differ from the recorded ones to the journal, and reload the tracked files."""
        recorded_entries = self._history.source_digests
        if new_entries := {name: value for name, value in entries.items() if recorded_entries.get(name, "") != value}:
            self._history.record_event(events.SourcesRecorded(new_entries))
        self._tracked_files = _get_tracked_files(self._history, self._prepared_config)
        self._file_paths = {name: str(file.path) for name, file in self._tracked_files.items() if not file.is_pattern}

    def poll_inputs_if_due(self) -> None:
        """Call `poll_inputs` if its last call was more than `POLL_INTERVAL_SECONDS` ago."""
        if time.monotonic() - self._polled_at > POLL_INTERVAL_SECONDS:
            self.poll_inputs()

    def poll_inputs(self, successful_result: JobResult | None = None) -> None:
        """Compare the tracked files with their digests, and add those that differ to `changed_inputs`.

        A missing file counts as changed only if the trial of `successful_result` succeeded without accessing it.
        """
        self._polled_at = time.monotonic()
        self._poll_files(successful_result)
        self._poll_patterns_if_due()

    def _poll_files(self, successful_result: JobResult | None) -> None:
        for name, path in self._file_paths.items():
            stamp, valid_stamps = get_change_stamp(path), self._valid_stamps.setdefault(name, set())
            if stamp in valid_stamps or name in self.changed_inputs:
                continue
            if stamp is None and (
                not successful_result or any(access.name == name for access in successful_result.file_accesses)
            ):
                continue
            if self._tracked_files[name].is_unchanged():
                valid_stamps.add(stamp)
                continue
            time.sleep(SAVE_DELAY_SECONDS)
            if not self._tracked_files[name].is_unchanged():
                self.changed_inputs.append(name)

    def _poll_patterns_if_due(self) -> None:
        if (started_at := time.monotonic()) >= self._next_pattern_poll_at:
            self.changed_inputs += [
                name
                for name, file in self._tracked_files.items()
                if file.is_pattern and name not in self.changed_inputs and file.exists() and not file.is_unchanged()
            ]
            self._schedule_pattern_poll(started_at)

    def _schedule_pattern_poll(self, listing_started_at: float) -> None:
        listing_seconds = time.monotonic() - listing_started_at
        self._next_pattern_poll_at = listing_started_at + listing_seconds / PATTERN_POLL_TIME_FRACTION

    def _is_possible_output(self, name: str) -> bool:
        is_code = name.endswith(".py") or name in self._source_files.digests
        return name.endswith(self._source_files.settings_suffixes) or not is_code

    @property
    def has_confirmed_change(self) -> bool:
        """Return whether `changed_inputs` includes a file that cannot be a trial output.

        A changed settings or data file may be the output of a running trial, which is determined only from that trial's
        `file_accesses`.
        """
        return not all(map(self._is_possible_output, self.changed_inputs))

    def process_job_result(self, result: JobResult) -> None:
        """Update `changed_inputs`, and record the new inputs and outputs in `result.file_accesses`."""
        has_succeeded = result.trial.score is not None or result.trial.has_diverged
        self.poll_inputs(result if has_succeeded else None)
        writes = self._select_writes(result.file_accesses)
        self._reclassify_as_outputs(writes)
        if has_succeeded:
            self._record_removed_data()
            if not self.changed_inputs:
                self._discover_inputs(result.file_accesses, writes)
        elif len(self._pending_accesses) < MAX_PENDING_ACCESSES:
            # A function may cache what a failed trial loaded, and use it in later trials.
            self._pending_accesses |= set(filter(self._is_current_unrecorded_read, result.file_accesses))

    def _reclassify_as_outputs(self, writes: set[FileAccess]) -> None:
        """Stop tracking the settings and data that `writes` modified."""
        # Patterns are polled rarely, so a modified pattern may not be in `changed_inputs` yet.
        candidates = {*self.changed_inputs, *(name for name, file in self._tracked_files.items() if file.is_pattern)}
        if outputs := [name for name in candidates if self._is_possible_output(name) and is_written_by(name, writes)]:
            self._record_entries(dict.fromkeys(outputs))
            self.changed_inputs = [name for name in self.changed_inputs if name not in outputs]

    def _record_removed_data(self) -> None:
        """Mark the missing data files in `changed_inputs` as removed, since a trial has succeeded without them."""
        entries = {
            name: replace(self._tracked_files[name], was_removed=True).to_entry()
            for name in self.changed_inputs
            if name in self._file_paths and _is_unavailable_data(self._tracked_files[name], self._source_files)
        }
        if entries:
            self._record_entries(entries)

    def _is_current_unrecorded_read(self, access: FileAccess) -> bool:
        """Return whether `access` read the current version of a file that is not yet recorded."""
        if access.kind != "loaded" or access.name in self._history.source_digests:
            return False
        return access.change_stamp in (None, get_change_stamp(os.path.join(self._project_directory, access.name)))

    def _select_writes(self, accesses: set[FileAccess]) -> set[FileAccess]:
        """Return the writes in `accesses`, except to a file that was opened for updating and left unchanged."""
        written_names = {access.name for access in accesses if access.kind == "written"}
        unmodified_names = {
            access.name
            for access in accesses
            if access.name in written_names and access.kind == "loaded" and not access.is_pattern
            if access.change_stamp == get_change_stamp(self._project_directory / access.name)
        }
        return {access for access in accesses if access.kind == "written" and access.name not in unmodified_names}

    def _discover_inputs(self, accesses: set[FileAccess], writes: set[FileAccess]) -> None:
        accesses = accesses | {
            access
            for access in self._pending_accesses
            if access.kind == "named" or self._is_current_unrecorded_read(access)
        }
        self._pending_accesses = set()
        kinds = {access.kind for access in accesses}
        is_hook_bypassed = "hook_bypassed" in kinds or self._source_files.bypasses_hook
        if is_hook_bypassed or "no_hook" in kinds:
            accesses |= set(self._source_files.references_without_hook)
            if is_hook_bypassed or self._source_files.runs_python:
                self._warnings.setdefault(HOOK_WARNING, False)
        started_at = time.monotonic()
        classification = self._discovery.classify_accesses(AccessContext(accesses, writes, self._tracked_files))
        self.changed_inputs += classification.edited_names
        self._warnings = dict.fromkeys(classification.warnings, False) | self._warnings
        if classification.entries:
            self._record_entries(classification.entries)
            if any(file.is_pattern for name, file in self._tracked_files.items() if name in classification.entries):
                self._schedule_pattern_poll(started_at)
            self.poll_inputs()

    def pop_warnings(self) -> list[str]:
        """Return the warnings that no earlier call returned."""
        warnings = [message for message, was_returned in self._warnings.items() if not was_returned]
        self._warnings = dict.fromkeys(self._warnings, True)
        return warnings

    def used_recorded_inputs(self, result: JobResult) -> bool:
        """Return whether the trial of `result` is known to have read only the recorded version of each changed file."""
        for name in self.changed_inputs:
            stamps = {
                access.change_stamp
                for access in result.file_accesses
                if access.name == name and access.kind in ("loaded", "new")
            }
            if not stamps or not stamps <= self._valid_stamps.get(name, set()):
                return False
        return True
