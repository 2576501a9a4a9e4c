"""Write a config into a run directory, with paths that stay valid when the project is moved or copied."""

import os
from dataclasses import replace
from pathlib import Path

from hpsearch.config.loader import Config
from hpsearch.core.files import write_file_atomically
from hpsearch.storage.project import get_relative_path


def format_saved_config(config: Config, run_directory: Path, comment: str) -> str:
    """Return `config` as YAML text whose `folder` key is relative to `run_directory`."""
    project_path = get_relative_path(config.project_directory, run_directory)
    config = replace(config, settings=config.settings.make_paths_relative())
    return config.replace_settings(folder=project_path, saved_in=os.path.relpath(run_directory)).to_yaml(comment)


def save_config(config: Config, path: Path, comment: str) -> None:
    """Write `config` atomically to `path`, which must be in a run directory, with `comment` as its header."""
    write_file_atomically(path, format_saved_config(config, path.parent, comment), config.file_mode)
