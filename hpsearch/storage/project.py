"""Resolve the project directory, which holds the code and data of a run, from the run directory.

Stored paths are relative to the run, so a project that is moved or copied with its runs resolves to the new location.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from hpsearch.core.errors import UserError
from hpsearch.storage.file_names import CONFIG_FILE, MANIFEST_FILE, RUNS_DIRECTORY
from hpsearch.storage.manifest import Manifest
from hpsearch.storage.run import Run, read_manifest


def get_relative_path(project_directory: Path, start_directory: Path) -> str:
    """Return the relative path from `start_directory` to `project_directory`.

    The path is computed with and without resolving the symbolic links in `start_directory`, and the result with fewer
    components is returned.
    """
    paths = (
        os.path.relpath(project_directory, origin) for origin in (start_directory.absolute(), start_directory.resolve())
    )
    return min(paths, key=lambda path: path.count("/"))


def _generate_candidate_paths(start_directory: Path, path: str) -> Iterator[Path]:
    """Yield the two directories for which `get_relative_path` may have returned `path` from `start_directory`."""
    for origin in (start_directory.absolute(), start_directory.resolve()):
        yield Path(os.path.normpath(origin / path))


def find_project_directory(run_directory: Path) -> Path:
    """Return the project directory that the manifest of `run_directory` refers to."""
    manifest = read_manifest(run_directory)
    candidates = list(_generate_candidate_paths(run_directory, manifest.project))
    return _select_project_directory(candidates, _list_input_names(run_directory, manifest))


def _select_project_directory(candidates: list[Path], input_names: list[str]) -> Path:
    """Return the first of `candidates` that contains any of `input_names`, or else the first candidate."""
    return next((path for path in candidates if any((path / name).exists() for name in input_names)), candidates[0])


def resolve_saved_project_directory(config_path: Path, project_path: str, saved_in: str | None) -> Path | None:
    """Return the project directory of a config that a run has saved, or None for any other config.

    Args:
        config_path: The path of the config file.
        project_path: The config's `folder`, which is relative to the run directory.
        saved_in: The path of the run directory relative to the working directory in which hpsearch was started. It is
            required if the config was copied out of the run directory, or the run was copied out of its project.
    """
    directory = config_path.parent
    if not (directory / MANIFEST_FILE).is_file():
        return None if saved_in is None else _find_project_of_copied_config(directory, project_path, saved_in)
    if saved_in is None:
        return _find_relocated_project(directory, project_path) if os.path.isabs(project_path) else None
    candidates = list(_generate_candidate_paths(directory, project_path))
    candidates.append(Path(os.path.normpath(Path.cwd() / saved_in / project_path)))
    return _select_project_directory(candidates, _list_input_names(directory, read_manifest(directory)))


def _find_project_of_copied_config(config_directory: Path, project_path: str, saved_in: str) -> Path:
    """Return the project directory of a config that was copied from the run `saved_in` to `config_directory`."""
    base_directories = [config_directory.absolute(), *config_directory.absolute().parents, Path.cwd()]
    candidates = (base_directory / saved_in for base_directory in base_directories)
    default_directory = Path(os.path.abspath(config_directory / saved_in))
    run_directory = next((path for path in candidates if (path / MANIFEST_FILE).is_file()), default_directory)
    if _has_project(run_directory, project_path):
        return find_project_directory(run_directory)
    return next(_generate_candidate_paths(run_directory, project_path))


def _has_project(run_directory: Path, project_path: str) -> bool:
    return (run_directory / MANIFEST_FILE).is_file() and read_manifest(run_directory).project == project_path


def _find_relocated_project(run_directory: Path, project_path: str) -> Path | None:
    """Return the moved or copied project directory of the run in `run_directory`, or None if it is not found.

    This applies to runs of format 1 or 2, whose saved configs have an absolute `project_path`.
    """
    manifest = read_manifest(run_directory)
    input_names = _list_input_names(run_directory, manifest)
    if manifest.project and not os.path.isabs(manifest.project):
        project_directory = find_project_directory(run_directory)
        return project_directory if any((project_directory / name).exists() for name in input_names) else None
    parent = run_directory.absolute().parent
    launch_directory = parent.parent if parent.name == RUNS_DIRECTORY.name else parent
    parts = Path(project_path).parts[1:]
    candidates = (launch_directory.joinpath(*parts[index:]) for index in range(len(parts) + 1))
    return next(
        (path for path in candidates if input_names and all((path / name).exists() for name in input_names)), None
    )


def _list_input_names(run_directory: Path, manifest: Manifest) -> list[str]:
    """Return the relative paths of the inputs of the run in `run_directory` that lie inside its project."""
    names = [name for name in manifest.inputs if not name.startswith("<")]
    if not manifest.project:
        # Format 1 stores the names of the source files in the journal, and the name of the table in the config.
        with suppress(UserError, OSError):
            names += [name for name in Run(run_directory).history.source_digests if not name.startswith("<")]
        with suppress(UserError, OSError, KeyError, TypeError, yaml.YAMLError):
            names.append(yaml.load((run_directory / CONFIG_FILE).read_bytes(), yaml.BaseLoader)["trainer"]["data"])
    return [name for name in names if not os.path.isabs(name) and not name.startswith("..")]
