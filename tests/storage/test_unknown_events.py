"""Tests of journals that contain an event type that this version does not define."""

import pytest

import hpsearch
from hpsearch.storage import journal
from tests.helpers import UNIT_RANGE, save_simulated_run, simulate_search


def test_unknown_event_type_raises_user_error():
    run_directory = save_simulated_run(simulate_search(lambda x: x, {"x": UNIT_RANGE}, 2))
    with (run_directory / "journal.jsonl").open("ab") as stream:
        stream.write(journal.encode_journal_line({"event": "undefined_event"}))
    with pytest.raises(hpsearch.UserError, match="undefined_event"):
        hpsearch.result(run_directory)
