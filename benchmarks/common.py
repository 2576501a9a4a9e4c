"""Utilities that the benchmarks share: argument parsing, timing of commands, and Markdown tables."""

import argparse
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

HPSEARCH_COMMAND = [sys.executable, "-m", "hpsearch"]
# A child process inherits its parent's peak resident memory, so this minimal program launches each timed command.
LAUNCHER_SOURCE = """
import os, sys, time
started_at = time.perf_counter()
_, wait_status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - started_at} {usage.ru_maxrss / 1024}", end="")
sys.exit(bool(wait_status))
"""


class CommandTiming(NamedTuple):
    """Holds the wall time of a command, the peak resident memory of its largest process, and its stdout."""

    seconds: float
    peak_megabytes: float
    output: str


def create_argument_parser(description: str, with_data_directory: bool = False) -> argparse.ArgumentParser:
    """Return a parser with `description`, and with the positional argument `data` if `with_data_directory` is true."""
    parser = argparse.ArgumentParser(description=description)
    if with_data_directory:
        parser.add_argument(
            "data",
            type=lambda text: Path(text).resolve(),
            help="the directory that contains tables/, regression/, lcbench/, xgboost/ and taskset/",
        )
    return parser


def print_machine_info() -> None:
    """Print the architecture, the core count, the Python version and the BLAS kernel."""
    import numpy  # noqa: F401
    from threadpoolctl import threadpool_info

    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, BLAS kernel {kernels}\n")


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield the path of a new temporary directory, and delete the directory on exit."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def write_config(directory: Path, config: dict, name: str = "config") -> Path:
    """Write `config` to the file `name`.yaml in `directory`, and return its path."""
    path = directory / f"{name}.yaml"
    path.write_text(json.dumps(config, default=str))
    return path


def measure_seconds(function: Callable, *arguments) -> float:
    """Return the wall time, in seconds, of one call of `function` with `arguments`."""
    started_at = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_at


def time_command(argv: list, working_directory: Path | None = None, env: dict | None = None) -> CommandTiming:
    """Run `argv` in `working_directory` with the additional environment variables `env`, and return its timing.

    Raises:
        subprocess.CalledProcessError: If the command fails.
    """
    launcher_argv = [sys.executable, "-S", "-c", LAUNCHER_SOURCE, *map(str, argv)]
    stdout = subprocess.check_output(launcher_argv, cwd=working_directory, env=os.environ | (env or {}), text=True)
    output, _, measurements = stdout.rpartition("\n")
    return CommandTiming(*map(float, measurements.split()), output)


def run_timed_search(config_path: Path, *options, env: dict | None = None) -> tuple[dict, CommandTiming]:
    """Run `hpsearch run` on `config_path` with `options` in a subprocess, and return its JSON report and its timing.

    Each trial in the report has the additional key `since_start`: the seconds from the start of the subprocess to the
    end of the trial.
    """
    process_started_at = time.time()
    argv = [*HPSEARCH_COMMAND, "run", config_path, "--quiet", "--format", "json", *options]
    timing = time_command(argv, config_path.parent, env)
    report = json.loads(timing.output)
    journal_lines = (config_path.parent / report["folder"] / "journal.jsonl").read_text().splitlines()
    round_started_at = next(record["began"] for record in map(json.loads, journal_lines) if record["event"] == "round")
    for trial in report["trials"]:
        trial["since_start"] = round_started_at - process_started_at + trial["finished_at"]
    return report, timing


def compute_geometric_mean(values: Iterable[float]) -> float:
    """Return the geometric mean of `values`, or 0 if any value is not positive."""
    values = list(values)
    return statistics.geometric_mean(values) if min(values) > 0 else 0.0


def print_table(header: list[str], rows: Iterable[list]) -> None:
    """Print `header` and `rows` as a Markdown table, flushing each row as soon as it is produced."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(_format_cell, row)) + " |", flush=True)
    print()


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if value == math.inf:
        return "never"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
