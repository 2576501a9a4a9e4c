"""Tune a small model with each library, and compare each score and parameter with what the script recorded."""

import argparse
import json
import math
import os
import re
import sys
from pathlib import Path

import hpsearch
from benchmarks.common import create_temporary_directory, print_table

CONFIG_PATHS = sorted(Path(__file__).with_name("scripts").glob("*.yaml"))
TRIAL_COUNT = 3


def matches_reference(trial: dict, run_directory: Path, ranking) -> bool:
    """Return whether `trial` has the parameters and, up to the printed precision, the score that its script saved."""
    if trial["error"]:
        print(trial["error"], file=sys.stderr)
        return False
    reference = json.loads((run_directory / "trials" / str(trial["trial"]) / "reference.txt").read_text())
    scores = reference["scores"]
    expected_score = scores[-1] if ranking.score_aggregation == "last" else min(scores, key=ranking.to_loss)
    rounding_error = 0.51 * 10 ** -len(re.sub(r".*\.", "", repr(trial["score"])))
    is_score_close = math.isclose(trial["score"], expected_score, rel_tol=1e-6, abs_tol=min(rounding_error, 0.06))
    return is_score_close and reference["params"] == trial["params"]


def run_config(config_path: Path) -> tuple[int, str]:
    """Run `config_path`, and return how many trials match their reference, and the best trial's `scored_line`."""
    with create_temporary_directory() as output_directory:
        overrides = {"env.TRIAL_DIRECTORY": "{directory}"}
        result = hpsearch.run(config_path, out=output_directory / "run", trials=TRIAL_COUNT, set=overrides, quiet=True)
        ranking = result.record.history.ranking
        match_count = sum(matches_reference(trial, result.folder, ranking) for trial in result.trials)
        return match_count, result.trials[0]["scored_line"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Run only the configs with these names.")
    names = parser.parse_args().names
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    rows, has_mismatch = [], False
    for config_path in (path for path in CONFIG_PATHS if not names or path.stem in names):
        match_count, scored_line = run_config(config_path)
        has_mismatch |= match_count != TRIAL_COUNT
        line_count = len(config_path.read_text().splitlines())
        rows.append([config_path.stem, line_count, f"{match_count} of {TRIAL_COUNT}", f"`{scored_line[:70]}`"])
    print_table(["config", "lines", "trials that agree", "the winner's scored line"], rows)
    sys.exit(has_mismatch)


if __name__ == "__main__":
    main()
