"""Read the output of a command's process, and terminate its process group without interrupting a checkpoint."""

import codecs
import math
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

OUTPUT_POLL_SECONDS = 0.05
TERMINATION_POLL_SECONDS = 0.005
# A script is assumed to open its checkpoint file within this time after it prints its metric.
MAX_CHECKPOINT_DELAY_SECONDS = 0.25
CHUNK_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 21  # the trial's log truncates longer lines
MAX_READS_AFTER_EXIT = 20


class OutputChunk(NamedTuple):
    """Decoded output of the stream with the file descriptor `stream`."""

    stream: int
    text: str


class ProcessOutput:
    """Reads stdout and stderr of `process` as data arrives, and copies both to the trial's log."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout and process.stderr
        self._process = process
        self._partial_lines: dict[int, bytearray] = {}  # by file descriptor
        self._selector = selectors.DefaultSelector()
        for stream in (process.stdout, process.stderr):
            self._selector.register(stream, selectors.EVENT_READ, codecs.getincrementaldecoder("utf-8")("replace"))

    def read_chunks(self, timeout: float) -> list[OutputChunk]:
        """Wait up to `timeout` seconds, and return one chunk for each stream that is readable."""
        chunks = []
        for key, _ in self._selector.select(timeout):
            if content := os.read(key.fd, CHUNK_BYTES):
                self._log_complete_lines(key.fd, content)
            else:
                self._selector.unregister(key.fileobj)
            chunks.append(OutputChunk(key.fd, key.data.decode(content)))
        return chunks

    def poll_until_exit(self) -> Iterator[list[OutputChunk]]:
        """Yield the chunks of each poll, which may be an empty list, until the process exits.

        Polling does not continue until EOF, because child processes may keep the streams open.
        """
        reads_after_exit = 0
        while reads_after_exit < MAX_READS_AFTER_EXIT:
            has_open_streams = bool(self._selector.get_map())
            if not has_open_streams:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(OUTPUT_POLL_SECONDS)
            has_exited = self._process.poll() is not None
            chunks = self.read_chunks(OUTPUT_POLL_SECONDS if has_open_streams and not has_exited else 0)
            if has_exited and not chunks:
                return
            reads_after_exit += has_exited
            yield chunks

    def close(self) -> None:
        """Copy the remaining output to the log, including incomplete lines."""
        self.read_chunks(0)
        self._selector.close()
        sys.stdout.buffer.write(b"\n".join(filter(None, self._partial_lines.values())))

    def _log_complete_lines(self, descriptor: int, content: bytes) -> None:
        """Log the complete lines of `content` from the stream `descriptor`, and buffer the incomplete last line.

        Otherwise, output of the second stream could split a secret, which would then not be masked.
        """
        partial_line = self._partial_lines.setdefault(descriptor, bytearray())
        end = 1 + max(content.rfind(b"\n"), content.rfind(b"\r"))
        if end or len(partial_line) > MAX_LINE_BYTES:
            sys.stdout.buffer.write(partial_line + content[:end])
            partial_line.clear()
        partial_line += content[end:]


def terminate_process_group(
    pid: int,
    epoch_seconds: float,
    max_epoch_seconds: float,
    grace_period: float,
    drain_output: Callable[[float], object],
) -> None:
    """Wait for a checkpoint to be written, send SIGTERM, wait for the processes to exit, and then send SIGKILL.

    Args:
        pid: The process ID of the process group leader.
        epoch_seconds: The expected duration of the current epoch.
        max_epoch_seconds: The duration of the longest epoch.
        grace_period: The maximum duration of each of the two waits, in seconds.
        drain_output: Reads the process's output. Its argument is the timeout in seconds.
    """
    start_delay = min(MAX_CHECKPOINT_DELAY_SECONDS, epoch_seconds / 2)
    _wait_for_checkpoint(pid, start_delay, 1.5 * max_epoch_seconds, grace_period, drain_output)
    processes = _list_process_tree(pid)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGTERM)
    deadline = time.monotonic() + grace_period
    while any(_is_running_in_group(process, pid) for process in processes) and time.monotonic() < deadline:
        drain_output(TERMINATION_POLL_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _wait_for_checkpoint(
    pid: int, start_delay: float, max_write_seconds: float, timeout: float, drain_output: Callable[[float], object]
) -> None:
    """Wait up to `timeout` seconds until `pid` and its descendants are not writing a checkpoint.

    Few scripts handle SIGTERM, so the signal must not arrive during a write. The script has `start_delay` seconds to
    open a file. A file that stays open for more than `max_write_seconds` is assumed to be a log.
    """
    start_time = time.monotonic()
    earliest_return_time = start_time + start_delay
    open_times: dict[str, float] = {}
    while (now := time.monotonic()) < start_time + timeout:
        open_paths = _find_files_open_for_writing(pid)
        if open_times.keys() - open_paths:
            # A file has just been closed, which is the safest time to send the signal.
            earliest_return_time = now
        open_times = {path: open_times.get(path, now) for path in open_paths}
        if now >= earliest_return_time and now - max(open_times.values(), default=-math.inf) > max_write_seconds:
            return
        drain_output(TERMINATION_POLL_SECONDS)


def _list_process_tree(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def _is_running_in_group(process: psutil.Process, group_id: int) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE and os.getpgid(process.pid) == group_id
    except psutil.Error, OSError:
        return False


def _find_files_open_for_writing(pid: int) -> set[str]:
    """Return the paths that `pid` and its descendants have open for writing.

    Files in append mode are assumed to be logs, and are excluded. Only Linux reports the mode, so on other systems the
    result has every open file.
    """
    paths: set[str] = set()
    for process in _list_process_tree(pid):
        with suppress(psutil.Error):
            paths.update(file.path for file in process.open_files() if getattr(file, "mode", "w") in ("w", "r+"))
    return paths
