"""Provide the preparation steps that function objectives and command objectives have in common."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hpsearch.config.loader import Config
from hpsearch.core.job import FileAccess
from hpsearch.source_tracking.file_access import find_strings
from hpsearch.source_tracking.static_scan import extract_strings, resolve_data_references
from hpsearch.usercode.settings import CodeSettings

RELATIVE_PATH_HINT = "Paths are relative to the config's directory."


def build_task_fields(config: Config, settings: CodeSettings, source_digests: dict[str, str]) -> dict[str, Any]:
    """Return the constructor arguments that `FunctionTask` and `CommandTask` have in common."""
    return config.get_task_fields() | {
        "project_directory": str(config.project_directory),
        "runs_in_trial_directory": settings.workdir == "trial",
        "source_digests": source_digests,
    }


def find_data_references(
    config: Config, source_names: Iterable[str], strings: Iterable[str], suffixes: tuple[str, ...]
) -> list[FileAccess]:
    """Return the referenced files that have one of `suffixes`.

    The references are `strings`, the strings in the files `source_names`, and the directory names in `config.space`.
    """
    sources = [config.project_directory / name for name in source_names]
    directories = [
        text for text in find_strings(config.space.to_dict()) if os.path.isdir(config.project_directory / text)
    ]
    all_strings = {*strings, *directories, *extract_strings(sources)}
    base_directories = {source.parent for source in sources if source.suffix == ".py"}
    return resolve_data_references(all_strings, base_directories, config.project_directory, suffixes)


def find_watched_files(config: Config, settings: CodeSettings) -> list[Path]:
    """Return the files that match the patterns in `settings.watch`. Raise `UserError` if a pattern matches none."""
    watched_files: list[Path] = []
    for pattern in settings.watch:
        names = glob.glob(pattern, root_dir=config.project_directory, recursive=True)
        files = [path for name in names if (path := config.project_directory / name).is_file()]
        if not files:
            config.document.raise_error(("watch",), f"no file matches '{pattern}'. {RELATIVE_PATH_HINT}")
        watched_files += files
    return watched_files
