"""The stored results of the clean-table benchmark, which take over an hour to compute."""

import json
from pathlib import Path
from typing import NamedTuple

RESULTS_PATH = Path(__file__).with_name("stored.jsonl")

type ResultKey = tuple[str, str, int]  # the method, the dataset name and the split index


class Measurement(NamedTuple):
    test_error: float
    seconds: float


def read_stored_results() -> dict[ResultKey, Measurement]:
    rows = map(json.loads, RESULTS_PATH.read_text().splitlines() if RESULTS_PATH.exists() else [])
    return {tuple(key): Measurement(test_error, seconds) for *key, test_error, seconds in rows}


def store_result(key: ResultKey, measurement: Measurement) -> None:
    """Store `measurement` under `key`, replacing any stored result with that key."""
    rounded_measurement = Measurement(float(f"{measurement.test_error:.6g}"), round(measurement.seconds, 1))
    results = read_stored_results() | {key: rounded_measurement}
    RESULTS_PATH.write_text(
        "".join(f"{json.dumps([*stored_key, *values])}\n" for stored_key, values in results.items())
    )
