"""Record the result of an externally trained trial.

This module is separate from `api.ask` because it reads no config, which reduces the startup time of `hpsearch tell`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpsearch.core.errors import UserError
from hpsearch.core.files import StrPath
from hpsearch.engine.ask_tell import Scores, record_external_result
from hpsearch.storage.run import Run, acquire_run_lock, open_run_for_writing, read_manifest
from hpsearch.storage.run_directory import find_run_directory

Score = float | Sequence[float | str] | Mapping[str, float]


def is_ask_tell_run(run: StrPath | None) -> bool:
    """Return whether the trials of `run`, a run's directory or name, are trained outside hpsearch."""
    return bool(read_manifest(find_run_directory(run)).search["mode"] == "ask")


@contextmanager
def lock_ask_tell_run(run_directory: Path) -> Iterator[Run]:
    """Block until the lock of `run_directory` is acquired, then yield the run opened for writing."""
    if (mode := read_manifest(run_directory).search["mode"]) != "ask":
        raise UserError(
            f"Run {run_directory} has mode '{mode}', but ask and tell require mode 'ask'. "
            "To train one more point in it, use: hpsearch add"
        )
    with acquire_run_lock(run_directory, blocking=True), open_run_for_writing(run_directory) as run:
        yield run


def tell(
    run: StrPath, trial: int | Mapping[str, Any], score: Score | None = None, *, failed: bool | str = False
) -> None:
    """Record the result of a trial that `ask` issued.

    Args:
        run: The directory or name of an ask-and-tell run.
        trial: The trial's number, or the dict that `ask` returned.
        score: One score, a sequence of metrics in the config's order, or a mapping of metrics by name.
        failed: True or an error message, if the trial has no score.

    Raises:
        UserError: If not exactly one of `score` and `failed` is passed, if the trial is not pending, or if `score`
            does not match the run's metrics.
    """
    if (score is None) == (not failed):
        passed = "both" if failed else "neither"
        raise UserError(f"Pass either the trial's score or --failed, got {passed}.")
    scores = [] if score is None else _parse_scores(score)
    failure_message = None
    if failed:
        failure_message = "" if failed is True else str(failed)
    number = trial["trial"] if isinstance(trial, Mapping) else trial
    with lock_ask_tell_run(find_run_directory(run)) as stored_run:
        record_external_result(stored_run, int(number), scores, failure_message)


def _parse_scores(score: Any) -> Scores:
    if hasattr(score, "tolist"):  # an array or a tensor
        score = score.tolist()
    if isinstance(score, Mapping):
        entries = list(score.items())
    else:
        entries = list(map(_parse_score_entry, score if isinstance(score, list | tuple) else [score]))
    return [(name and str(name), _parse_score_value(value)) for name, value in entries]


def _parse_score_entry(entry: Any) -> tuple[str | None, Any]:
    """Return (name, value) for `entry`, which is a NAME=VALUE string or a bare value, whose name is None."""
    name, _, value = entry.rpartition("=") if isinstance(entry, str) else ("", "", entry)
    return name.strip() or None, value


def _parse_score_value(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        raise UserError(f"A score must be a number such as 0.93 or 1e-3, got {value!r:.80}.") from None
