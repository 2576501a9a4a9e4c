"""Measure the throughput of parsing a command's output, against the throughput of a pipe to /dev/null."""

import subprocess
import time
from collections.abc import Callable, Iterator

import hpsearch
from benchmarks.common import create_temporary_directory, measure_seconds, print_table

HEADER = ["output", "`epochs` set", "MB a second", "whole search, s", "a bare pipe, MB a second"]
OUTPUT_MEGABYTES = 20
# Each function formats the output line with index n.
LINE_FORMATTERS = {
    "other text": lambda n: f"INFO loaded shard {n} of the corpus from cache\n",
    "training lines": lambda n: f"step {n} train_loss: {1 / (n + 1):.6f} lr: 0.00030 tokens/s: {n % 977}\n",
    "a progress bar": lambda n: f"\rEpoch 1: {n % 100:3}%|████  | {n}/999999 [00:01<00:02, 17.5it/s, loss={n % 97}.5]",
    "JSON lines": lambda n: f'{{"step": {n}, "train_loss": {1 / (n + 1):.6f}, "grad_norm": 0.{n}}}\n',
    "the metric on every line": lambda n: f"step {n} val_loss: {1 / (n + 1):.6f} lr: 0.00030 tokens/s: {n % 977}\n",
}


def measure_throughput(format_line: Callable[[int], str], epochs: int | None, megabytes: int) -> list[float]:
    """Run one trial of a command that prints `megabytes` of lines from `format_line`, with the setting `epochs`.

    Returns:
        The trial's throughput in MB/s, the duration of the whole search in seconds, and a pipe's throughput in MB/s.
    """
    line_count = megabytes * 10**6 // len(format_line(10**5).encode())
    output = "".join(map(format_line, range(line_count))) + f"\nstep {line_count} val_loss: 0.0\n"
    config = {"command": "sh -c 'cat log' {x}", "metric": "val_loss", "goal": "minimize", "space": {"x": 1}}
    with create_temporary_directory() as directory:
        (directory / "log").write_text(output)
        started_at = time.perf_counter()
        result = hpsearch.run(config | {"folder": str(directory), "epochs": epochs}, out=directory / "run", quiet=True)
        search_seconds = time.perf_counter() - started_at
        assert result.best_score == 0
        pipe_seconds = measure_seconds(subprocess.call, ["sh", "-c", f"cat {directory}/log | cat > /dev/null"])
        return [megabytes / result.trials[0]["seconds"], search_seconds, megabytes / pipe_seconds]


def generate_rows() -> Iterator[list]:
    for name, format_line in LINE_FORMATTERS.items():
        for epochs in (None, 10):
            yield [name, "yes" if epochs else "no", *measure_throughput(format_line, epochs, OUTPUT_MEGABYTES)]


if __name__ == "__main__":
    print_table(HEADER, generate_rows())
