"""Implement the module that `import wandb` returns if the real library is not installed.

Its public names and parameters are those of wandb.
"""

from __future__ import annotations

import os
import statistics
from typing import Any, Callable, Iterator, Mapping

from ._config import Config, convert_to_json_value, merge_values
from ._config import Error as Error
from ._recorder import record_definition, record_summary, start_history

__version__ = "0.32.0"  # the release whose behaviour this module reproduces
_AGGREGATIONS: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


class _NullObject:
    """Ignores every call. It replaces the features that require a server: media, tables, artifacts and alerts."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """Accept the arguments of a class statement, so that a script may subclass wandb.Table."""

    def __call__(self, *arguments: Any, **options: Any) -> _NullObject:
        return self

    def __getattr__(self, name: str) -> _NullObject:
        if name.startswith("__") or name == "item":
            raise AttributeError(name)
        return _NullObject()

    def __str__(self) -> str:
        return os.environ["WANDB_RUN_ID"]

    __fspath__ = __str__


class Summary:
    """A view of `values`, which is the run's summary or its nested dict at the dotted `prefix`."""

    _values: dict[str, Any]
    _prefix: str

    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        vars(self).update(_values=values, _prefix=prefix)

    def update(self, d: Mapping[str, Any]) -> None:
        self._values.update(convert_to_json_value(dict(d)))
        record_summary(d, self._prefix)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        return Summary(value, f"{self._prefix}{key}.") if isinstance(value, dict) else value

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        return self[key]

    def __delitem__(self, key: str) -> None:
        self._values.pop(key, None)

    __delattr__ = __delitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def keys(self) -> list[str]:
        return list(self._values)

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self._values]

    def _as_dict(self) -> dict[str, Any]:
        return self._values


class Run:
    def __init__(self, config: Any = None, **options: Any) -> None:
        self.config, self.summary = Config(config), Summary({})
        self.id, self.sweep_id = os.environ["WANDB_RUN_ID"], os.environ["WANDB_SWEEP_ID"]
        self.disabled = options.get("mode") == "disabled"
        self.offline, self.resumed, self.starting_step = not self.disabled, False, 0
        self.name = options.get("name") or os.environ.get("WANDB_NAME") or f"trial-{self.id}"
        self.project = os.environ.get("WANDB_PROJECT", "uncategorized")
        self.entity = os.environ.get("WANDB_ENTITY", "")
        self.group, self.job_type = options.get("group") or "", options.get("job_type") or ""
        self.notes, self.tags = options.get("notes"), tuple(options.get("tags") or ())
        self.url = self.project_url = self.sweep_url = None
        self.dir = os.environ["WANDB_DIR"]
        self._history = start_history()
        self._aggregations: dict[str, list[str]] = {}  # by metric name or glob
        self._logged_values: dict[str, list[float]] = {}

    @property
    def step(self) -> int:
        return self._history.step

    def log(self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, **options: Any) -> None:
        if not isinstance(data, Mapping) or not all(isinstance(key, str) for key in data):
            raise TypeError(f"wandb.log requires a dict with str keys, got {data!r:.80}.")
        if self._history.record_values(data, step, commit):
            summary_values = self.summary._as_dict()
            for key, value in data.items():
                summary_values[key] = merge_values(summary_values.get(key), self._summarize_value(key, value))

    def _summarize_value(self, key: str, value: Any) -> Any:
        globs = [name for name in self._aggregations if name.endswith("*") and key.startswith(name[:-1])]
        definition = key if key in self._aggregations else max(globs, key=len, default="")
        aggregations = [name for name in self._aggregations.get(definition, ()) if name in _AGGREGATIONS]
        value = convert_to_json_value(value)
        if not aggregations or not isinstance(value, (int, float)):
            return value
        values = self._logged_values.setdefault(key, [])
        values.append(value)
        return {name: _AGGREGATIONS[name](values) for name in aggregations}

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        overwrite: bool | None = None,
        **options: Any,
    ) -> _NullObject:
        previous = [] if overwrite else self._aggregations.get(name, [])
        self._aggregations[name] = previous + record_definition(name, summary, overwrite)
        return _NullObject()

    def finish(self, *arguments: Any, **options: Any) -> None:
        global run
        if run is self:
            run = None

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *error: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Any:
        return getattr(_NullObject(), name)


run: Run | None = None
_latest_run: Run | None = None


def init(*arguments: Any, config: Any = None, reinit: Any = None, **options: Any) -> Run:
    """Return a new run with `config`, or the active run if one exists and `reinit` does not request a new run."""
    global run, _latest_run
    if run is None or reinit in (True, "finish_previous", "create_new"):
        run = _latest_run = Run(config, **options)
        globals().update(config=run.config, summary=run.summary)  # the script may have assigned wandb.config
    return run


def agent(sweep_id: Any, function: Callable[[], object], *arguments: Any, **options: Any) -> None:
    function()


def _get_latest_run() -> Run:
    global _latest_run
    _latest_run = _latest_run or Run()
    return _latest_run


def __getattr__(name: str) -> Any:
    is_run_attribute = name in ("config", "summary", "log", "define_metric", "finish")
    return getattr(_get_latest_run() if is_run_attribute else _NullObject(), name)
