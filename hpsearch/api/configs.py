"""Resolve the arguments of a public function to a config, and prepare the config's objective."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hpsearch.api.options import build_overrides
from hpsearch.config.loader import Config, PreparedConfig, load_config
from hpsearch.config.yaml_document import MAX_CONFIG_BYTES
from hpsearch.samplers.base import SamplerPriors
from hpsearch.samplers.random import GridSampler, RandomSampler
from hpsearch.storage.file_names import CONFIG_FILE, MANIFEST_FILE
from hpsearch.storage.project import resolve_saved_project_directory
from hpsearch.tabular.io.table import FORMAT_BY_SUFFIX
from hpsearch.tabular.settings import FRAME_PLACEHOLDERS, TabularSettings
from hpsearch.usercode.settings import CommandSettings, FunctionSettings

SETTINGS_CLASSES = (TabularSettings, FunctionSettings, CommandSettings)
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (*FORMAT_BY_SUFFIX, ".gz", ".bz2", ".xz", ".zst", ".zip", ".npz")

ConfigSource = Any  # a config as a path or a dict, or a table as a path or a frame


def resolve_config(
    source: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    objects_by_label: Mapping[str, Any] | None = None,
    is_ask_tell: bool = False,
    **options: Any,
) -> Config:
    """Return the validated `Config` for `source`, with `overrides` and `options` applied.

    Args:
        source: A config as a path or a dict, or a table as a path or a frame.
        overrides: Values by dotted config key, as with `--set`.
        objects_by_label: The Python objects that the labels in a saved config refer to.
        is_ask_tell: Whether the config may omit the objective.
        **options: A command's options, which take precedence over `overrides` unless they are None.

    Raises:
        UserError: If the config is invalid, or if an option does not apply to it.
    """
    target, source_name = options.get("target"), "config"
    if isinstance(source, str | PathLike):
        if _is_config_file(Path(source), target):
            return load_config(
                Path(source),
                SETTINGS_CLASSES,
                build_overrides(Path(source), overrides or {}, options),
                objects_by_label=objects_by_label,
                is_ask_tell=is_ask_tell,
                resolve_project_directory=resolve_saved_project_directory,
            )
        source, source_name = {"trainer": {"data": str(source)}}, f"hpsearch run {source}"
    elif not isinstance(source, Mapping) or (target in source and "trainer" not in source):
        source = {"trainer": {"data": source}}
    source, frames_by_label = _extract_frames(source)
    objects_by_label = {**(objects_by_label or {}), **frames_by_label}
    overrides = build_overrides(source, overrides or {}, options)
    return load_config(source, SETTINGS_CLASSES, overrides, source_name, objects_by_label, is_ask_tell)


def _extract_frames(source: Mapping[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Return `source` with a placeholder for each in-memory table, and a mapping from placeholder to table."""
    trainer = source.get("trainer")
    if not isinstance(trainer, Mapping):
        return source, {}
    labels = {
        key: FRAME_PLACEHOLDERS[key]
        for key, value in trainer.items()
        if key in FRAME_PLACEHOLDERS and _is_in_memory_table(value)
    }
    return {**source, "trainer": {**trainer, **labels}}, {label: trainer[key] for key, label in labels.items()}


def _is_in_memory_table(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _is_config_file(path: Path, target: str | None) -> bool:
    """Return whether `path` is a config rather than a table. `target` is the value of `--target`."""
    suffix = path.suffix.lower()
    if suffix == ".json" and target and path.is_file():
        return path.stat().st_size <= MAX_CONFIG_BYTES and b'"trainer"' in path.read_bytes()
    is_bundled_table = not suffix and not path.exists()
    return suffix in CONFIG_SUFFIXES or not (target or suffix in TABLE_SUFFIXES or is_bundled_table or path.is_dir())


def find_owning_run(config: Config) -> Path | None:
    """Return the directory of the run whose config.yaml `config` was read from, or None."""
    path = config.file_path
    return path.parent if path and path.name == CONFIG_FILE and (path.parent / MANIFEST_FILE).is_file() else None


def prepare_config(config: Config, run_directory: Path | None = None) -> PreparedConfig:
    """Return `config` with its objective loaded and its defaults resolved.

    A table is read with the split and column types that `run_directory` stores, if its data is the same.

    Raises:
        UserError: If the objective cannot be loaded, or if no point satisfies the constraints.
    """
    arguments = (config, run_directory) if isinstance(config.settings, TabularSettings) else (config,)
    prepared: PreparedConfig = resolve_name(config.settings.PREPARE_FUNCTION)(*arguments)
    space = prepared.config.space
    generator_class = GridSampler if config.settings.search.sampler_class.IS_GRID else RandomSampler
    if space.constraints and next(generator_class(space, space, 0, SamplerPriors()).generate_points(), None) is None:
        config.document.raise_error(("constraints",), "they rule out every point, or all but a very few. Loosen them.")
    return prepared
