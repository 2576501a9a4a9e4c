"""Kill runs of each case at random times, over 200 times in total, and fail if a kill changes a run's result."""

import contextlib
import itertools
import random
from collections.abc import Iterator

from joblib import Parallel, delayed

from benchmarks.common import create_temporary_directory, print_table
from tests.kills import check_ask_tell_recovery_after_kills, check_recovery_after_kills

HEADER = ["command", "objective", "method", "kills survived", "longest until all processes had gone, s"]
KILLS_PER_CASE = 8
ASK_TELL_KILL_COUNT = 30
# Each case is a command, an objective kind and a search method.
CASES = [
    *itertools.product(["run"], ["trainer", "function", "command"], ["coarse_to_fine", "grid"]),
    *itertools.product(["run"], ["resumable", "repeats", "front"], ["coarse_to_fine", "grid"]),
    *itertools.product(["run", "refine", "confirm"], ["ensemble", "trainer's front"], ["coarse_to_fine"]),
    ("run", "trainer", "random"),
    ("run", "function", "sobol"),
    ("refine", "function", "coarse_to_fine"),
    ("refine", "command", "grid"),
    ("confirm", "command", "random"),
    ("confirm", "front", "random"),
    ("babysit", "trainer", "random"),
]


def run_case(seed: int, case: tuple[str, str, str]) -> list:
    """Run `case` with kill times drawn from `seed`, and return a row with the columns of `HEADER`."""
    with create_temporary_directory() as directory, contextlib.chdir(directory):
        return [*case, *check_recovery_after_kills(*case, KILLS_PER_CASE, random.Random(seed))]


def generate_rows() -> Iterator[list]:
    yield from Parallel(2, return_as="generator")(delayed(run_case)(seed, case) for seed, case in enumerate(CASES))
    with create_temporary_directory() as directory, contextlib.chdir(directory):
        kill_count = check_ask_tell_recovery_after_kills(ASK_TELL_KILL_COUNT, random.Random(0))
    yield ["ask and tell", "", "coarse_to_fine", kill_count, ""]


if __name__ == "__main__":
    print_table(HEADER, generate_rows())
