"""Find, name and create run directories."""

import itertools
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.core.files import StrPath, restrict_permissions, write_file_atomically
from hpsearch.storage.file_names import CONFIG_FILE, JOURNAL_FILE, LOCK_FILE, MANIFEST_FILE, RUNS_DIRECTORY
from hpsearch.storage.journal import encode_tagged_value
from hpsearch.storage.manifest import Manifest, list_identity_differences
from hpsearch.storage.run import Run, acquire_run_lock, open_run_for_writing, read_manifest, write_manifest

VERSIONED_PACKAGES = ("hpsearch", "numpy", "numba", "scipy", "joblib", "pyarrow")


def list_run_directories() -> list[Path]:
    """Return the run directories under `RUNS_DIRECTORY`, most recently modified first."""
    return sorted(
        (path.parent for path in RUNS_DIRECTORY.glob(f"*/{MANIFEST_FILE}")), key=get_modification_time, reverse=True
    )


def get_modification_time(run_directory: Path) -> float:
    """Return the Unix modification time in seconds of the journal in `run_directory`, or 0 if `stat` fails."""
    try:
        return (run_directory / JOURNAL_FILE).stat().st_mtime_ns / 1e9
    except OSError:
        return 0.0


def restrict_run_permissions(run_directory: Path, mode: int) -> None:
    """Restrict the group and other permissions of `run_directory` and its entries to the file mode `mode`."""
    if mode != 0o666:
        for path in (run_directory.resolve(), *run_directory.iterdir()):
            restrict_permissions(path, mode)


def find_run_directory(name: StrPath | None) -> Path:
    """Return the directory of the run with the path or name `name`, or of the most recent run if `name` is None.

    Raises:
        UserError: There is no such run.
    """
    for run_directory in (Path(name), RUNS_DIRECTORY / name) if name else list_run_directories():
        if (run_directory / MANIFEST_FILE).is_file():
            return run_directory
    run_names = [run_directory.name for run_directory in list_run_directories()]
    if name and run_names:
        raise UserError(f"There is no run '{Path(name)}'. {format_suggestion(Path(name).name, run_names)}")
    message = f"There is no run '{name}'" if name else f"There is no run in {RUNS_DIRECTORY}/"
    raise UserError(f"{message}. Specify a run directory, or start one with: hpsearch run CONFIG")


def _ensure_directory_name(base_path: Path) -> Path:
    """Return `base_path`, resolved if it is a path such as `.` or `..`, which has no name to append a number to."""
    return base_path.resolve() if base_path.name in ("", "..") else base_path


def list_numbered_runs(base_path: Path) -> list[Path]:
    """Return those of the directories `base_path`, `base_path`-2, `base_path`-3 and so on that contain a run."""
    base_path = _ensure_directory_name(base_path)
    siblings = [path for path in base_path.parent.glob("*-[0-9]*") if path.name.rpartition("-")[0] == base_path.name]
    directories = sorted([base_path, *siblings], key=lambda path: (len(path.name), path.name))
    return [run_directory for run_directory in directories if (run_directory / MANIFEST_FILE).is_file()]


def find_available_directory(base_path: Path) -> Path:
    """Return the first of `base_path`, `base_path`-2, `base_path`-3 and so on in which a run can be created."""
    base_path = _ensure_directory_name(base_path)
    numbered_paths = (base_path.with_name(f"{base_path.name}-{number}") for number in itertools.count(2))
    return next(filter(is_directory_available, itertools.chain([base_path], numbered_paths)))


def is_directory_available(run_directory: Path) -> bool:
    if not run_directory.exists():
        return True
    # A kill during creation leaves a lock file without a manifest.
    is_partially_created = (run_directory / LOCK_FILE).exists() and not (run_directory / MANIFEST_FILE).exists()
    has_empty_journal = not (run_directory / JOURNAL_FILE).exists() or not (run_directory / JOURNAL_FILE).stat().st_size
    return run_directory.is_dir() and ((is_partially_created and has_empty_journal) or not any(run_directory.iterdir()))


def create_run(run_directory: Path, manifest: Manifest, config_text: str, mode: int) -> None:
    """Write the files of a new run to `run_directory`, with permissions no wider than `mode`.

    The caller must hold the run's lock. The manifest is written last, because its presence marks the directory as a
    run.
    """
    from importlib.metadata import version  # This import is slow, and `ask` must start quickly.

    write_file_atomically(run_directory / CONFIG_FILE, config_text, mode)
    (run_directory / JOURNAL_FILE).touch()
    restrict_run_permissions(run_directory, mode)
    versions = {"python": platform.python_version()} | {name: version(name) for name in VERSIONED_PACKAGES}
    identity = {"objective": encode_tagged_value(manifest.objective), "search": encode_tagged_value(manifest.search)}
    write_manifest(run_directory, replace(manifest, created=time.time(), versions=versions, **identity))


@contextmanager
def open_or_create_run(run_directory: Path, manifest: Manifest, config_text: str, mode: int = 0o666) -> Iterator[Run]:
    """Lock the run in `run_directory`, create it if it does not exist, and yield it as writable.

    Args:
        run_directory: The directory of the run.
        manifest: The manifest of a new run. An existing run must have the same identity.
        config_text: The YAML text to save as the run's config.
        mode: The file mode of the saved config.

    Raises:
        UserError: Another process holds the lock, or has created a different run in `run_directory`.
    """
    run_directory.mkdir(parents=True, exist_ok=True)
    with acquire_run_lock(run_directory):
        run_exists = (run_directory / MANIFEST_FILE).exists()
        if run_exists and list_identity_differences(read_manifest(run_directory).identity, manifest.identity):
            raise UserError(
                f"Another search has just created a different run in {run_directory}. Run the command again."
            )
        if run_exists:
            # The budget, the worker count or the project directory may have changed.
            write_file_atomically(run_directory / CONFIG_FILE, config_text, mode)
        else:
            create_run(run_directory, manifest, config_text, mode)
        with open_run_for_writing(run_directory) as run:
            updated_manifest = replace(
                run.manifest, data=manifest.data, project=manifest.project, inputs=run.manifest.inputs | manifest.inputs
            )
            if updated_manifest != run.manifest:
                run.manifest = updated_manifest
                write_manifest(run_directory, updated_manifest)
            yield run
