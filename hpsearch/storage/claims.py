"""Issue each trial number of an ask-and-tell run once, by creating a claim file that is named by the number.

Exclusive creation is atomic on every file system, even one on which `flock` is local to a machine. A claim contains the
trial's `asked` record, so `tell` still accepts the trial's result if that line of the journal is lost.
"""

import os
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import msgspec

from hpsearch.core.errors import UserError
from hpsearch.storage import journal
from hpsearch.storage.events import TrialAsked
from hpsearch.storage.file_names import CLAIMS_DIRECTORY
from hpsearch.storage.records.journal import AskedRecord
from hpsearch.storage.serialization import decode_event, encode_event

WRITE_TIMEOUT = 1.0  # the seconds to wait for another process to write the content of its claim


def claim_trial_number(run_directory: Path, event: TrialAsked) -> bool:
    """Create the claim file of `event.trial` in `run_directory`. Return True, or False if the file exists."""
    (run_directory / CLAIMS_DIRECTORY).mkdir(exist_ok=True)
    path = run_directory / CLAIMS_DIRECTORY / str(event.trial.number)
    try:
        with path.open("xb") as stream:
            stream.write(journal.encode_journal_line(msgspec.to_builtins(encode_event(event))))
    except FileExistsError:
        deadline = time.monotonic() + WRITE_TIMEOUT
        # The caller reads the parameters from the existing claim next, so wait until they are written.
        while not path.stat().st_size and time.monotonic() < deadline:
            time.sleep(0.005)
        return False
    return True


def _list_claimed_numbers(run_directory: Path) -> list[int]:
    directory = run_directory / CLAIMS_DIRECTORY
    return sorted(int(name) for name in os.listdir(directory) if name.isdecimal()) if directory.is_dir() else []


def read_claims(run_directory: Path, excluded_numbers: Container[int]) -> list[TrialAsked]:
    """Return the event of each readable claim in `run_directory` whose number is not in `excluded_numbers`."""
    events = []
    for number in _list_claimed_numbers(run_directory):
        if number not in excluded_numbers:
            with suppress(UserError, OSError, msgspec.ValidationError):
                records = msgspec.convert(
                    journal.read_journal(run_directory / CLAIMS_DIRECTORY / str(number)), list[AskedRecord]
                )
                events += [event for event in map(decode_event, records) if isinstance(event, TrialAsked)]
    return events
