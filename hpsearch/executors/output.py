"""Mask the secrets in the log and the result of a job, before they reach a file, a report or the terminal."""

import re
from pathlib import Path
from typing import BinaryIO

from hpsearch.core.files import ANSI_ESCAPE_PATTERN
from hpsearch.core.job import JobResult
from hpsearch.core.secrets import SecretMasker
from hpsearch.core.task import Task
from hpsearch.core.trial import Metrics

# The number of bytes that a log retains from the start of the output, and also from its end.
RETAINED_BYTES = 1 << 20
# Masking extends this many bytes beyond each truncation point, so that a secret that spans the point is matched.
MARGIN_BYTES = 1 << 16
# The limits of the excerpt that is appended to a trial's error.
MAX_TAIL_LINES = 20
MAX_TAIL_BYTES = 4000
MAX_TAIL_LINE_LENGTH = 300


class TrialLog:
    """Writes the first and last `RETAINED_BYTES` of a trial's output to `path`, with secrets masked by `masker`.

    Output is written in whole lines, so a secret is masked even if it spans two chunks. The first call of `write`
    creates the file.
    """

    def __init__(self, path: Path, masker: SecretMasker) -> None:
        self.path = path
        self.received_size = 0
        self._masker = masker
        self._file: BinaryIO | None = None
        self._head_size = 0
        self._omitted_size = 0
        self._buffer = bytearray()  # output that is not yet masked or written
        self._written_tail = b""

    def write(self, chunk: bytes) -> None:
        self._file = self._file or self.path.open("wb")
        self.received_size += len(chunk)
        self._buffer += chunk
        if self._head_size < RETAINED_BYTES:
            self._write_head()
        excess_size = len(self._buffer) - RETAINED_BYTES - MARGIN_BYTES
        if self._head_size >= RETAINED_BYTES and excess_size > 0:
            del self._buffer[:excess_size]
            self._omitted_size += excess_size

    def _write_head(self) -> None:
        """Move complete lines from the buffer to the file, until `RETAINED_BYTES` have been written."""
        free_size = RETAINED_BYTES - self._head_size
        if len(self._buffer) > free_size + MARGIN_BYTES:
            masked = self._masker.mask_bytes(self._buffer[: free_size + MARGIN_BYTES])
            split_index = max(0, len(masked) - MARGIN_BYTES)
            self._append_to_file(masked[:split_index])
            self._buffer[: free_size + MARGIN_BYTES] = masked[split_index:]
            self._head_size = RETAINED_BYTES
        elif end_index := 1 + max(self._buffer.rfind(line_end, 0, free_size) for line_end in (b"\n", b"\r")):
            self._append_to_file(self._masker.mask_bytes(self._buffer[:end_index]))
            del self._buffer[:end_index]
            self._head_size += end_index

    def _append_to_file(self, content: bytes) -> None:
        assert self._file
        self._file.write(content)
        self._file.flush()
        self._written_tail = (self._written_tail + content[-MAX_TAIL_BYTES:])[-MAX_TAIL_BYTES:]

    def close(self) -> None:
        """Write the buffered end of the output, preceded by the number of omitted bytes if any, and close the file."""
        if not self._file:
            return
        with self._file:
            masked = self._masker.mask_bytes(self._buffer)
            if self._omitted_size:
                self._append_to_file(b"\n[%d bytes left out]\n" % (self._omitted_size + MARGIN_BYTES))
            self._append_to_file(masked[MARGIN_BYTES:] if self._omitted_size else masked)

    def get_tail(self) -> str:
        """Return the last non-blank lines of the closed log, without ANSI escapes and overwritten text."""
        text = ANSI_ESCAPE_PATTERN.sub("", self._written_tail.decode(errors="replace"))
        lines = (re.split(r"[\r\x08]", line.rstrip())[-1][:MAX_TAIL_LINE_LENGTH] for line in text.split("\n"))
        return "\n".join([line for line in lines if line.strip()][-MAX_TAIL_LINES:])


def mask_job_result(result: JobResult, task: Task, masker: SecretMasker) -> None:
    """Mask the text in `result`, and drop any secondary metric whose name or value was parsed from a secret."""
    trial = result.trial
    trial.error = trial.error and masker.mask_excerpt(trial.error)
    trial.scored_line = trial.scored_line and masker.mask_excerpt(trial.scored_line)
    result.user_message = result.user_message and masker.mask_excerpt(result.user_message)
    if not task.WRITES_LOG:
        return
    required_names = {task.metric, *task.ranking.required_metrics}

    def drop_secret_metrics(metrics: Metrics) -> Metrics:
        return {
            name: value
            for name, value in metrics.items()
            if name in required_names or not masker.is_secret_metric(name, value)
        }

    trial.metrics = drop_secret_metrics(trial.metrics)
    result.epoch_metrics = list(map(drop_secret_metrics, result.epoch_metrics))
