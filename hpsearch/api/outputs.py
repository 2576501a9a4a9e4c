"""Prevent an output file from overwriting an input or a run's records."""

import os
from contextlib import suppress
from pathlib import Path

from hpsearch.core.errors import UserError
from hpsearch.core.files import StrPath, compute_file_hash
from hpsearch.storage.file_names import CONFIG_FILE, INVENTORY_FILE, JOURNAL_FILE, LOCK_FILE, MANIFEST_FILE, MODEL_FILE
from hpsearch.storage.project import find_project_directory
from hpsearch.storage.run import Run, read_manifest
from hpsearch.storage.run_directory import list_run_directories

PROTECTED_RUN_FILES = (MANIFEST_FILE, JOURNAL_FILE, INVENTORY_FILE, LOCK_FILE, CONFIG_FILE, MODEL_FILE)


def validate_output_path(output: StrPath, run_directory: Path, *input_paths: StrPath) -> Path:
    """Return `output` as a `Path`, after checking that writing to it would overwrite no protected file.

    Raises:
        UserError: If `output` is one of `input_paths`, or an input or record of the run in `run_directory` or of any
            run under runs/.
    """
    output_path = Path(output)
    if not output_path.is_file():
        return output_path
    reason_by_path, reason_by_hash = _list_protected_files(run_directory)
    reason_by_path = {os.fspath(path): "" for path in input_paths} | reason_by_path
    reasons = [reason for path, reason in reason_by_path.items() if os.path.exists(path) and output_path.samefile(path)]
    # A data file that has been moved is identified by its content hash.
    if not reasons and reason_by_hash and (file_hash := compute_file_hash(output_path)) in reason_by_hash:
        reasons = [reason_by_hash[file_hash]]
    if reasons:
        raise UserError(f"The output would overwrite {output_path}{reasons[0]}. Choose another file.")
    return output_path


def _list_protected_files(run_directory: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Return the files that must not be overwritten, for `run_directory` and every run under runs/.

    The first dict is keyed by file path, and the second by the hash of a data file. Each value is the reason that the
    error message states.
    """
    reason_by_path: dict[str, str] = {}
    reason_by_hash: dict[str, str] = {}
    for directory in (*list_run_directories(), run_directory):
        with suppress(UserError, OSError):  # a model file may lie outside any run
            inputs, project_directory = read_manifest(directory).inputs, find_project_directory(directory)
            paths = [project_directory / name for name in inputs] + [directory / name for name in PROTECTED_RUN_FILES]
            reason_by_path |= dict.fromkeys(map(str, paths), f", which {directory} needs")
            data_hashes = filter(None, inputs.values())
            reason_by_hash |= dict.fromkeys(data_hashes, f", which holds the rows that {directory} was trained on")
    with suppress(UserError, OSError):
        source_digests = Run(run_directory).history.source_digests
        project_directory = find_project_directory(run_directory)
        source_paths = [os.path.join(project_directory, name) for name, digest in source_digests.items() if digest]
        reason_by_path |= dict.fromkeys(source_paths, f", which the trials of {run_directory} read")
    return reason_by_path, reason_by_hash
