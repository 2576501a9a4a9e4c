"""Find the run directory that a config resumes, or choose a new one."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hpsearch.api.configs import find_owning_run, prepare_config
from hpsearch.config.loader import Config, PreparedConfig, get_scoring_identity, get_search_identity
from hpsearch.core.errors import format_list
from hpsearch.core.files import StrPath
from hpsearch.objectives.supervised import get_data_summary
from hpsearch.source_tracking.tracker import find_changed_inputs
from hpsearch.storage.file_names import JOURNAL_FILE, RUNS_DIRECTORY
from hpsearch.storage.manifest import list_identity_differences
from hpsearch.storage.run import Run, read_manifest
from hpsearch.storage.run_directory import find_available_directory, list_numbered_runs
from hpsearch.tabular.settings import TabularSettings
from hpsearch.usercode.task import CommandTask

# These versions inferred `score: best` for a W&B sweep from a `define_metric` call in the source.
SCORE_INFERRING_VERSIONS = ("0.1.", "0.2.", "0.3.0")


class RunLocation(NamedTuple):
    """The directory of a run. The field names are keys in the output of `run --dry-run --format json`."""

    folder: Path
    resumes: bool
    why: str | None = None  # the reason for `folder`, if the user may have expected another directory


def prepare_and_locate_run(
    config: Config, out: StrPath | None, identity: Mapping[str, Any], accept_changes: bool, source_run: Run | None
) -> tuple[PreparedConfig, RunLocation]:
    """Return the prepared `config`, and the `RunLocation` of the run that it resumes or starts.

    `source_run` is the run that `--from` specifies.
    """
    out = out or _find_owning_run_of_mode(config, identity["mode"])
    source_directory = source_run.directory if source_run else None
    if not isinstance(config.settings, TabularSettings):
        prepared = prepare_config(config, source_directory)
        run_directories = [source_directory] if source_directory else list_numbered_runs(_get_base_path(config, out))
        if restored_config := _restore_inferred_score(prepared, run_directories):
            prepared = prepare_config(restored_config, source_directory)
        return prepared, _locate_run(prepared, out, identity, accept_changes)
    for run_directory in _find_resumable_table_runs(config, out, identity):
        prepared = prepare_config(config, run_directory)
        if _has_same_objective(run_directory, prepared):
            return prepared, RunLocation(run_directory, resumes=True)
    prepared = prepare_config(config, source_directory)
    location = _locate_run(prepared, out, identity, accept_changes)
    if location.resumes:  # the config omits a setting that the run declared, and inference gave the same value
        prepared = prepare_config(config, location.folder)
    return prepared, location


def _find_owning_run_of_mode(config: Config, mode: str) -> Path | None:
    """Return the directory of the run whose config.yaml `config` was read from, if that run has `mode`, or None."""
    run_directory = find_owning_run(config)
    return run_directory if run_directory and read_manifest(run_directory).search["mode"] == mode else None


def _get_base_path(config: Config, out: StrPath | None) -> Path:
    return Path(out or RUNS_DIRECTORY / str(config.settings.name))


def _has_same_objective(run_directory: Path, prepared: PreparedConfig) -> bool:
    return not list_identity_differences(read_manifest(run_directory).objective, prepared.get_objective_identity())


def _restore_inferred_score(prepared: PreparedConfig, run_directories: Iterable[Path]) -> Config | None:
    """Return `prepared.config` with `score: best` if that setting is required to match an earlier run, or None.

    The earlier run must be in `run_directories`, and must have been created by one of `SCORE_INFERRING_VERSIONS`.
    """
    task = prepared.objective.task
    if not (isinstance(task, CommandTask) and task.logs_to_wandb and task.uses_wandb_summary):
        return None
    identity = prepared.get_objective_identity()
    manifests = list(map(read_manifest, run_directories))
    if any(not list_identity_differences(manifest.objective, identity) for manifest in manifests):
        return None
    is_inferred = any(
        manifest.versions.get("hpsearch", "").startswith(SCORE_INFERRING_VERSIONS)
        and not list_identity_differences(manifest.objective, identity | {"score": "best"})
        for manifest in manifests
    )
    return prepared.config.replace_settings(score="best") if is_inferred else None


def _find_resumable_table_runs(config: Config, out: StrPath | None, identity: Mapping[str, Any]) -> Iterator[Path]:
    """Yield each run directory whose identity `config` matches under that run's stored defaults.

    The table is not parsed. `out` is yielded first, and then the numbered directories in descending order.
    """
    from hpsearch.tabular.prepare import find_stored_configs  # slow to import, and only tables need it

    base_path = _get_base_path(config, out)
    run_directories = list_numbered_runs(base_path)[::-1]
    if out:
        run_directories.sort(key=lambda run_directory: run_directory != base_path)
    for run_directory, stored_config in find_stored_configs(config, run_directories):
        expected_identity = get_scoring_identity(stored_config) | get_search_identity(stored_config) | dict(identity)
        if not list_identity_differences(read_manifest(run_directory).identity, expected_identity):
            yield run_directory


def _locate_run(
    prepared: PreparedConfig, out: StrPath | None, identity: Mapping[str, Any], accept_changes: bool
) -> RunLocation:
    """Return the location of the first run among BASE, BASE-2, ... whose identity matches `prepared` and `identity`.

    BASE is `out` or runs/NAME. If no run matches, the location is an available directory for a new run.
    """
    base_path = _get_base_path(prepared.config, out)
    expected_identity = prepared.get_objective_identity() | get_search_identity(prepared.config) | dict(identity)
    is_table, reason = bool(get_data_summary(prepared.objective)), None
    edits_by_directory: dict[Path, str] = {}  # for runs that differ only in their source files
    for directory in list_numbered_runs(base_path):
        if differences := list_identity_differences(read_manifest(directory).identity, expected_identity):
            reason = f"{format_list(differences)} changed since {directory}"
            is_search_without_reuse = "reused_from" in identity and identity["reused_from"] is None
            if is_search_without_reuse and _has_same_objective(directory, prepared):
                reason += f". To reuse its trials, add --from {shlex.quote(str(directory))}"
        elif not is_table and (changed_inputs := find_changed_inputs(Run(directory).history, prepared)):
            edits_by_directory[directory] = format_list(changed_inputs, 5)
            if out and accept_changes:
                break
        else:
            return RunLocation(directory, resumes=True)
    if edits_by_directory:
        latest = max(edits_by_directory, key=lambda directory: (directory / JOURNAL_FILE).stat().st_mtime_ns)
        edits = edits_by_directory[latest]
        if accept_changes:
            return RunLocation(latest, True, f"{edits} changed, so its trials so far are marked as older")
        options = f"--accept-changes --out {shlex.quote(str(latest))}"
        reason = f"{edits} changed since {latest}. To go on there instead, add {options}"
    directory = find_available_directory(base_path)
    if not reason and directory.resolve() != base_path.resolve():
        reason = f"{base_path} holds other files"
    return RunLocation(directory, False, reason)
