"""Open a run directory for reading or writing, and lock it."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from hpsearch.core.errors import RunUnavailableError, UserError
from hpsearch.core.files import PARTIAL_SUFFIX, get_file_mode, write_file_atomically
from hpsearch.core.trial import Trial
from hpsearch.storage import journal
from hpsearch.storage.claims import read_claims
from hpsearch.storage.events import AnyEvent
from hpsearch.storage.file_names import JOURNAL_FILE, LOCK_FILE, MANIFEST_FILE, MODEL_FILE
from hpsearch.storage.history import History
from hpsearch.storage.manifest import Manifest
from hpsearch.storage.migrations import upgrade_journal, upgrade_manifest
from hpsearch.storage.migrations.format_2 import create_inventory
from hpsearch.storage.records.journal import AnyRecord
from hpsearch.storage.records.manifest import FORMAT
from hpsearch.storage.serialization import decode_event, encode_event

RunState = Literal["running", "interrupted", "finished", "open"]
LOCK_RETRY_DELAYS = (0.01, 0.04, 0.15)  # in seconds


def read_manifest(run_directory: Path) -> Manifest:
    """Return the manifest of `run_directory`, upgraded to the current format.

    Raises:
        UserError: The manifest is damaged, or has a newer format than this version supports.
    """
    path = run_directory / MANIFEST_FILE
    try:
        stored_manifest = json.loads(path.read_bytes())
        if stored_manifest["format"] > FORMAT:
            raise UserError(
                f"{run_directory} has format {stored_manifest['format']}, "
                f"but this hpsearch reads formats up to {FORMAT}. Upgrade hpsearch."
            )
        manifest = msgspec.convert(upgrade_manifest(stored_manifest), Manifest)
        _ = manifest.ranking  # This validates the keys of `objective` and `search` that every reader needs.
    except ValueError, KeyError, TypeError, AttributeError:
        raise UserError(f"{path} is damaged. Restore it from a copy.") from None
    return manifest


def write_manifest(run_directory: Path, manifest: Manifest) -> None:
    write_file_atomically(
        run_directory / MANIFEST_FILE,
        json.dumps(msgspec.to_builtins(manifest), indent=1) + "\n",
        get_file_mode(run_directory),
    )


def _read_records(run_directory: Path) -> list[journal.Record]:
    # The manifest is read first, because a concurrent upgrade writes it last.
    stored_manifest = json.loads((run_directory / MANIFEST_FILE).read_bytes())
    return upgrade_journal(journal.read_journal(run_directory / JOURNAL_FILE), stored_manifest)


class Run:
    """Hold the manifest and the history of a run directory.

    Reading takes no lock, so a run can be read while its search is running.

    Args:
        run_directory: The directory of the run.
        writer: The open journal, or None for a read-only run. Use `open_run_for_writing` to get a writable run.

    Raises:
        UserError: The manifest or the journal is damaged, or has an unsupported format.
    """

    def __init__(self, run_directory: Path, writer: journal.Journal | None = None) -> None:
        self.directory, self._writer = run_directory, writer
        self._absolute_path, self._directory_status = str(run_directory.absolute()), run_directory.stat()
        self.manifest = read_manifest(run_directory)
        self.history = History(self.manifest.ranking, self._append_event)
        try:
            records = writer.records if writer else _read_records(run_directory)
            self.history.replay_events(map(decode_event, msgspec.convert(records, list[AnyRecord])))
        except msgspec.ValidationError as error:
            raise UserError(
                f"{run_directory / JOURNAL_FILE} has a record that this hpsearch cannot decode: {error}."
            ) from None
        except KeyError:
            raise UserError(
                f"{run_directory / JOURNAL_FILE} lacks a record that later records refer to. Restore it from a copy."
            ) from None
        if self.is_ask_tell:
            self.load_claims()

    @property
    def is_ask_tell(self) -> bool:
        return self.manifest.search.get("mode") == "ask"

    def load_claims(self) -> None:
        """Add to `history` the claimed trials that the journal did not contain when it was read."""
        self.history.replay_events(
            read_claims(self.directory, self.history.trials.keys() | self.history.pending_trials.keys())
        )

    def check_location(self) -> None:
        """Raise RunUnavailableError if the run directory has been moved or deleted since it was opened."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self._absolute_path), self._directory_status):
                return
        raise RunUnavailableError(
            f"{self._absolute_path} was moved, renamed or deleted while hpsearch was writing to it. If it still "
            "exists, it has every finished trial. Move it back, or resume it with: hpsearch run NEW_PATH/config.yaml"
        )

    @property
    def metric(self) -> str:
        return self.manifest.metric or "score"

    def get_state(self) -> RunState:
        """Return the current state of the run. An ask-and-tell run is always "open"."""
        if self.is_ask_tell:
            return "open"
        if not self._writer and is_run_locked(self.directory):
            return "running"
        last_round = self.history.rounds.get(self.history.last_round)
        is_unfinished = (
            self.history.stages.pending_request if self.history.stages else not (last_round and last_round.end_reason)
        )
        return "interrupted" if is_unfinished else "finished"

    def get_trial_directory(self, number: int) -> Path:
        return self.directory / "trials" / str(number)

    def get_stage_directory(self, stage: int) -> Path:
        return self.directory / "stages" / str(stage)

    def find_trial_directory(self, trial: Trial) -> Path:
        """Return the directory with the files of `trial`, which is its backup directory while it is being resumed."""
        backup_directory = self.get_backup_directory(trial)
        return (
            backup_directory
            if trial.is_partial and backup_directory.exists()
            else self.get_trial_directory(trial.number)
        )

    def get_backup_directory(self, trial: Trial) -> Path:
        """Return the directory to which the files of a paused or truncated `trial` are moved when it is resumed."""
        reason = "cut" if trial.is_truncated else "paused"
        return self.directory / "trials" / f"{trial.number}-{reason}-at-{trial.progress}"

    def get_model_path(self, trial: Trial) -> Path:
        """Return the path of the model file of `trial`, or of the best stage in a babysit run."""
        if self.history.stages:
            return self.get_stage_directory(self.history.best_stage) / MODEL_FILE
        return self.find_trial_directory(trial) / MODEL_FILE

    def _append_event(self, event: AnyEvent) -> None:
        assert self._writer, "this run was opened for reading"
        self.check_location()
        # An ask-and-tell run may have several writers, because each trial number is claimed atomically.
        if not self.is_ask_tell and self._writer.has_other_writer():
            raise RunUnavailableError(
                f"Another hpsearch is writing to {self.directory}, on a file system whose locks do not reach other "
                "machines. This command has stopped, so that no trial number is used twice."
            )
        self._writer.append_record(msgspec.to_builtins(encode_event(event)))

    def sync_journal(self) -> None:
        if self._writer:
            self._writer.sync_file()


def is_run_locked(run_directory: Path) -> bool:
    """Return whether a writer holds the lock of `run_directory`."""
    try:
        import fcntl

        with (run_directory / LOCK_FILE).open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except ImportError, OSError:
        pass
    return False


@contextmanager
def acquire_run_lock(run_directory: Path, blocking: bool = False) -> Iterator[None]:
    """Hold the exclusive lock of `run_directory` for the duration of the context.

    The kernel releases the lock when the process exits, so the lock is never stale.

    Raises:
        UserError: Another process holds the lock and `blocking` is false, or the file system does not support locks.
    """
    import fcntl  # Windows has no fcntl, but must still be able to read runs.

    with (run_directory / LOCK_FILE).open("a") as stream:
        try:
            # Retry, because a reader holds the lock briefly in `is_run_locked` to check whether a search is running.
            for delay in () if blocking else LOCK_RETRY_DELAYS:
                with suppress(BlockingIOError):
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(delay)
            fcntl.flock(stream, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        except BlockingIOError:
            raise UserError(
                f"Another hpsearch is writing to {run_directory}. Wait for it, or choose another directory with --out."
            ) from None
        except OSError as error:
            raise UserError(
                f"{run_directory} is on a file system that cannot lock files ({error.strerror}), so two searches "
                "could corrupt each other's results. Choose a local directory with --out, "
                "or mount it with the flock option."
            ) from None
        yield


@contextmanager
def open_run_for_writing(run_directory: Path) -> Iterator[Run]:
    """Yield the run in `run_directory` as writable, after upgrading it to the current format.

    The caller must hold the run's lock.
    """
    manifest = read_manifest(run_directory)
    if manifest.format < FORMAT:
        if (records := _read_records(run_directory)) != journal.read_journal(run_directory / JOURNAL_FILE):
            write_file_atomically(run_directory / JOURNAL_FILE, b"".join(map(journal.encode_journal_line, records)))
        create_inventory(run_directory)
        write_manifest(run_directory, msgspec.structs.replace(manifest, format=FORMAT))
    if manifest.search.get("mode") != "ask":
        for path in run_directory.glob(f".*{PARTIAL_SUFFIX}"):  # A killed process leaves these temporary files.
            path.unlink()
    with closing(journal.Journal(run_directory / JOURNAL_FILE)) as writer:
        os.utime(run_directory / JOURNAL_FILE)  # The most recent run is selected by this modification time.
        yield Run(run_directory, writer)
