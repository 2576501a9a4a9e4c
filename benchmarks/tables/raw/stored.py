"""The stored results of the raw-table benchmark: one JSON object per method and dataset."""

import json
from pathlib import Path

RESULTS_PATH = Path(__file__).with_name("stored.jsonl")

type Results = dict[tuple[str, str], dict]  # by method and dataset name


def read_stored_results() -> Results:
    lines = RESULTS_PATH.read_text().splitlines() if RESULTS_PATH.exists() else []
    return {(result["method"], result["dataset"]): result for result in map(json.loads, lines)}


def store_result(result: dict) -> None:
    """Store `result`, replacing any stored result with the same "method" and "dataset"."""
    results = read_stored_results() | {(result["method"], result["dataset"]): result}
    RESULTS_PATH.write_text("".join(f"{json.dumps(stored_result)}\n" for stored_result in results.values()))
