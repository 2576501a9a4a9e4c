"""Regression tests that compare the trials, scores and findings of seeded searches with stored snapshots.

A change to the snapshots changes users' results, so it belongs in CHANGELOG.md. To regenerate them, run
`python -m tests.samplers.test_pinned`.
"""

import contextlib
import json
import tempfile

import pytest

import hpsearch
from tests.helpers import REPOSITORY_ROOT, UNIT_RANGE, build_function_config, build_trainer_config

pytestmark = pytest.mark.slow

SNAPSHOT_PATH = REPOSITORY_ROOT / "tests/fixtures/pinned.json"
OBJECTIVE_SOURCE = """
import math
def objective(x, y, kind, depth=0):
    for epoch in range(1, 21):
        final_loss = 0.5 * x + 2 * (y - 0.5) ** 2 + 0.2 * (kind != "b") + depth / 20
        yield math.nan if x > 0.9 else final_loss + 2 * math.exp(-epoch * (0.12 + 1.5 * x))
"""
CASES = ["coarse_to_fine", "random", "sobol", "trainer", "babysit"]


def run_case(case):
    if case == "babysit":
        return hpsearch.babysit(build_trainer_config(), stages=3, quiet=True)
    if case == "trainer":
        return hpsearch.run(
            build_trainer_config(search={"trials": 5, "window": 2, "early_stopping": False}), quiet=True
        )
    space = {
        "x": UNIT_RANGE,
        "y": UNIT_RANGE,
        "kind": ["a", "b", "c"],
        "depth": {"min": 1, "max": 3, "when": {"kind": "b"}},
    }
    search = {"method": case, "trials": 14, "window": 2, "early_stopping": True}
    result = hpsearch.run(build_function_config(OBJECTIVE_SOURCE, space, epochs=20, search=search), quiet=True)
    return hpsearch.refine(result, trials=4, quiet=True)


def create_snapshot(case):
    summary = run_case(case).summary
    trials = [
        [trial["trial"], trial["seed"], trial["status"], trial["epochs"], trial["score"], *trial["params"].values()]
        for trial in summary["trials"]
    ]
    return [*trials, [finding["kind"] for finding in summary["findings"]], list(summary["importance"].values())]


@pytest.mark.parametrize("case", CASES)
def test_seeded_search_matches_snapshot(case):
    def parse_approximate_float(text):
        """Parse `text` as a float and return its `pytest.approx`, because rounding differs between processors."""
        return pytest.approx(float(text), rel=1e-3, abs=1e-4)

    assert create_snapshot(case) == json.loads(SNAPSHOT_PATH.read_text(), parse_float=parse_approximate_float)[case]


if __name__ == "__main__":
    lines = []
    for case in CASES:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            lines.append(f'"{case}": [\n' + ",\n".join(map(json.dumps, create_snapshot(case))) + "\n]")
    SNAPSHOT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
