"""Find and install the final model of a run.

The journal records the hash of a new model before that model replaces the previous model file.
"""

from pathlib import Path
from typing import NamedTuple

from hpsearch.core.files import compute_file_hash
from hpsearch.storage.events import ModelEvaluated
from hpsearch.storage.file_names import MODEL_FILE, NEXT_MODEL_FILE
from hpsearch.storage.run import Run


class FinalModelFile(NamedTuple):
    path: Path
    evaluation_event: ModelEvaluated


def find_final_model(run: Run) -> FinalModelFile | None:
    """Return the path and the evaluation event of the final model of the last finished command of `run`.

    Return None if no model file matches a recorded hash.
    """
    for name in (NEXT_MODEL_FILE, MODEL_FILE):
        if not (path := run.directory / name).is_file():
            continue
        # Format 1 recorded no hash.
        digests = (compute_file_hash(path), None) if name == MODEL_FILE else (compute_file_hash(path),)
        candidates = [run.history.get_evaluation_event(), *reversed(run.history.evaluations)]
        if evaluation := next((event for event in candidates if event and event.model_hash in digests), None):
            return FinalModelFile(path, evaluation)
    return None


def install_final_model(run: Run) -> None:
    """Rename `NEXT_MODEL_FILE` to `MODEL_FILE` if the journal of `run` records its hash, and otherwise delete it."""
    final_model = find_final_model(run)
    if final_model and final_model.path.name == NEXT_MODEL_FILE:
        run.sync_journal()
        final_model.path.replace(run.directory / MODEL_FILE)
    else:
        (run.directory / NEXT_MODEL_FILE).unlink(missing_ok=True)
