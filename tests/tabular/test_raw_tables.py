"""Test the default search from end to end on a table with text and dates."""

import numpy as np
import pytest

import hpsearch
from tests.helpers import write_columns

ROW_COUNT = 1500


def create_ticket_columns():
    """Return tickets that are urgent if their text has the word "outage" or if they were opened on a weekend."""
    rng = np.random.default_rng(0)
    words = np.array(
        [f"{first}{second}" for first in ("re", "un", "pre", "out") for second in ("age", "pair", "set", "do")]
    )
    texts = [" ".join(rng.choice(words, 6)) for _ in range(ROW_COUNT)]
    dates = np.datetime64("2024-01-01") + rng.integers(500, size=ROW_COUNT)
    is_urgent = np.array(["outage" in text for text in texts]) | ~np.is_busday(dates)
    return {"body": texts, "opened": dates.astype(str), "y": is_urgent}


@pytest.mark.slow
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_text_and_dates_are_learned_and_shuffled_labels_score_at_chance(is_shuffled):
    columns = create_ticket_columns()
    if is_shuffled:
        columns["y"] = np.random.default_rng(1).permutation(columns["y"])
    summary = hpsearch.run(write_columns(columns), target="y", trials=4, quiet=True).summary
    assert summary["data"]["text"] == ["body"]
    scores = [summary["ensemble"]["metrics"]["val_auc"], summary["test"]["auc"]]
    assert scores == (pytest.approx([0.5, 0.5], abs=0.08) if is_shuffled else pytest.approx([1, 1], abs=0.01))
