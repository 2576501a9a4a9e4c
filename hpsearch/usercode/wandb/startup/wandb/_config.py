"""Implement `wandb.config` for the stand-in module. Its public names and parameters are those of wandb."""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any, Iterator, Mapping

DEFAULTS_FILE = "config-defaults.yaml"


class Error(Exception):
    pass


class ConfigError(Error):
    pass


def _read_config_file(path: str) -> dict[str, Any]:
    """Return the values in the YAML file `path`, in which each key maps to a mapping with the key `value`."""
    if not os.path.exists(path):
        raise ConfigError(f"Config file {path} does not exist.")
    sys.path.append(os.environ["HPSEARCH_YAML_PATH"])  # without wandb, its dependency PyYAML may be missing too
    try:
        yaml = importlib.import_module("yaml")
    finally:
        sys.path.pop()
    with open(path, "rb") as file:
        entries = yaml.safe_load(file) or {}
    return {key: entry["value"] for key, entry in entries.items() if key != "wandb_version"}


def _convert_to_dict(source: Any) -> dict[str, Any]:
    """Return the values of `source`: a mapping, a config file's path, absl's flags, or an object with attributes."""
    if isinstance(source, str):
        return _read_config_file(source)
    if isinstance(source, (Mapping, Config)):
        return dict(source.items())
    if hasattr(type(source), "flag_values_dict"):
        return source.flag_values_dict()
    return dict(vars(source))


def convert_to_json_value(value: Any) -> Any:
    """Return `value` converted as wandb stores it: sequences become lists, and non-JSON objects become strings."""
    if isinstance(value, dict):
        return {key: convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, range)):
        return [convert_to_json_value(item) for item in value]
    if hasattr(type(value), "tolist"):
        return value.tolist()
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def merge_values(base: Any, override: Any) -> Any:
    """Return `override`, merged recursively into `base` where both are dicts."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return {**base, **{key: merge_values(base.get(key), value) for key, value in override.items()}}


class Config:
    """Holds the config of a run.

    Its sources are, in increasing precedence, config-defaults.yaml, WANDB_CONFIG_PATHS, `script_config` and the sweep.
    The sweep's keys are locked: assignments to them are ignored.
    """

    _items: dict[str, Any]
    _locked_keys: set[str]

    def __init__(self, script_config: Any = None) -> None:
        vars(self).update(_items={}, _locked_keys=set())
        default_paths = [DEFAULTS_FILE] if os.path.exists(DEFAULTS_FILE) else []
        for source in filter(None, [*default_paths, *os.environ.get("WANDB_CONFIG_PATHS", "").split(",")]):
            self.update(source, allow_val_change=True)
        self.update(script_config or {}, allow_val_change=True)
        with open(os.environ["HPSEARCH_WANDB_CONFIG"]) as file:
            parameters = json.load(file)
        self._items.update(merge_values(self._items, parameters))
        self._locked_keys.update(parameters)

    def update(self, d: Any, allow_val_change: bool | None = None) -> None:
        values = {
            key.strip("-"): convert_to_json_value(value)
            for key, value in _convert_to_dict(d).items()
            if key not in self._locked_keys
        }
        for key, value in values.items():
            if not allow_val_change and key in self._items and self._items[key] != value:
                raise ConfigError(
                    f"Config key '{key}' is {self._items[key]!r}. To change it to {value!r}, call "
                    "config.update() with allow_val_change=True."
                )
        self._items.update(values)

    def setdefaults(self, d: Any) -> None:
        self.update({key: value for key, value in _convert_to_dict(d).items() if key not in self._items})

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __getattr__(self, key: str) -> Any:
        if key not in vars(self).get("_items", ()):  # copy and pickle look up attributes before the state is set
            raise AttributeError(f"wandb.config has no key '{key}'.")
        return self._items[key]

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __repr__(self) -> str:
        return repr(self.as_dict())

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def keys(self) -> list[str]:
        return list(self.as_dict())

    def items(self) -> list[tuple[str, Any]]:
        return list(self.as_dict().items())

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in self._items.items() if not key.startswith("_")}

    _as_dict = as_dict
