"""Time the startup of commands, with a cold and a warm Numba cache, from a writable and a read-only installation."""

import compileall
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import hpsearch
from benchmarks.common import HPSEARCH_COMMAND, CommandTiming, time_command
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    TimingOptions,
    create_program_timer,
    delete_runs,
    format_result_row,
    measure_medians,
    write_table,
)

# This prefix runs a command with the installation mounted read-only, since file permissions do not restrict root.
READ_ONLY_PREFIX = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro site site && exec "$@"', "-"]
SEARCH_ARGUMENTS = ["run", "table.csv", "--target", "label", "--trials", 2, "--set", "epochs=1", "-q"]
COMPILE_MATMUL_SOURCE = "import numba, numpy; numba.njit(lambda a: a @ a)(numpy.eye(2))"
LOAD_DIGITS_SOURCE = "from sklearn.datasets import load_digits; load_digits()"


def time_first_two_searches(command_prefix: list[str]) -> list[CommandTiming]:
    """Return the timings of two searches from a new installation, each with `command_prefix` before the command.

    The first search compiles the trainer's Numba kernels, and the second loads them from the cache.
    """
    for directory in ("site", "cache"):
        shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(Path(hpsearch.__file__).parent, "site/hpsearch", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir("site", quiet=1)
    environment = {"PYTHONPATH": str(Path("site").resolve()), "XDG_CACHE_HOME": str(Path("cache").resolve())}
    timings = []
    for _ in range(2):
        delete_runs()
        timings.append(time_command([*command_prefix, *HPSEARCH_COMMAND, *SEARCH_ARGUMENTS], env=environment))
    return timings


def measure_cold_and_warm_start(
    command_prefix: list[str], baseline_seconds: float, options: TimingOptions
) -> Iterator[Measurement]:
    repeats = [time_first_two_searches(command_prefix) for _ in range(options.repeat_count)]
    for timings in zip(*repeats, strict=True):
        seconds = median(timing.seconds for timing in timings)
        yield Measurement(seconds, 0, median(timing.peak_megabytes for timing in timings), baseline_seconds)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    write_table(500, 8)
    time_numba = create_program_timer(COMPILE_MATMUL_SOURCE)
    numba_seconds = median(time_numba() for _ in range(options.repeat_count))
    for mode, command_prefix in (("writable", []), ("read-only", READ_ONLY_PREFIX)):
        measurements = measure_cold_and_warm_start(command_prefix, numba_seconds, options)
        yield format_result_row("run", f"cold / warm, {mode} install", "Numba compiles one matmul", measurements)

    baseline = create_program_timer(LOAD_DIGITS_SOURCE)
    case = BenchmarkCase(["run", "digits", "--dry-run"], partial(hpsearch.plan, "digits"), baseline)
    yield format_result_row("run --dry-run", "a bundled set", "scikit-learn loads it", [measure_medians(case, options)])
    case = BenchmarkCase(["--help"], None, create_program_timer(""))
    yield format_result_row("--help", "", "Python starts", [measure_medians(case, options)])
    case = BenchmarkCase(["schema"], hpsearch.schema, create_program_timer("from pydantic import BaseModel"))
    yield format_result_row("schema", "", "Python imports Pydantic", [measure_medians(case, options)])
