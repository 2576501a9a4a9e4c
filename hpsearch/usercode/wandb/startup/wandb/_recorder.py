"""Append a script's `log`, `summary` and `define_metric` calls to the event file that hpsearch reads."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import uuid
from typing import Any, Callable, Mapping

EVENT_FILE = os.environ["HPSEARCH_WANDB_LOG"]


def _write_event(**event: Any) -> None:
    with open(EVENT_FILE, "a") as file:
        file.write(json.dumps(event) + "\n")


def _extract_numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the scalars in `values` by their dotted keys. Text, media and arrays are skipped."""
    numbers = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            numbers.update(_extract_numbers(value, f"{prefix}{key}."))
            continue
        with contextlib.suppress(TypeError, ValueError, RuntimeError, AttributeError, OverflowError):
            numbers[f"{prefix}{key}"] = float((value.item() if hasattr(value, "item") else value) + 0)
    return numbers


class History:
    """Counts the steps of one W&B run. All `log` calls at one step form one row."""

    def __init__(self) -> None:
        self.step = 0
        self._run_key = uuid.uuid4().hex[:8]

    def record_values(self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None) -> bool:
        """Record the numbers in `data` at `step`, and return True.

        If `step` is below the current step, record nothing and return False, since W&B discards such a call.
        """
        if step is not None:
            if step < self.step:
                return False
            self.step = step = int(step)
        _write_event(values=_extract_numbers(data), step=step, row=f"{self._run_key}/{self.step}")
        if commit or (commit is None and step is None):
            self.step += 1
        return True


def start_history() -> History:
    """Return the history of a new run, and create the event file, which signals that the script received its config."""
    open(EVENT_FILE, "a").close()
    return History()


def record_summary(values: Mapping[str, Any], prefix: str = "") -> None:
    _write_event(values=_extract_numbers(values, prefix))


def record_definition(name: str, summary: str | None, overwrite: bool | None) -> list[str]:
    """Record a `define_metric` call for the metric `name`, and return the aggregations that `summary` lists."""
    aggregations = summary.lower().split(",") if summary else []
    _write_event(name=name, aggregations=aggregations, overwrite=bool(overwrite))
    return aggregations


def _add_observer(target_class: type, method_name: str, observer: Callable[..., None]) -> None:
    """Call `observer` after each successful call to `method_name`, unless `target_class` only inherits or lacks it."""
    method = vars(target_class).get(method_name)
    if method is None:
        return

    @functools.wraps(method)
    def call_observed_method(*arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        observer(*arguments, **options)
        return result

    setattr(target_class, method_name, call_observed_method)


def _observe_construction(run: Any, *_: Any, **__: Any) -> None:
    vars(run)["_hpsearch_history"] = start_history()


def _observe_log(run: Any, data: Any, step: Any = None, commit: Any = None, *_: Any, **__: Any) -> None:
    # wandb.attach does not call __init__, so the history may not exist yet.
    vars(run).setdefault("_hpsearch_history", History()).record_values(data, step, commit)


def _observe_definition(
    run: Any,
    name: str,
    step_metric: Any = None,
    step_sync: Any = None,
    hidden: Any = None,
    summary: str | None = None,
    *_: Any,
    **options: Any,
) -> None:
    record_definition(name, summary, options.get("overwrite"))


def _observe_summary(summary: Any, d: Mapping[str, Any]) -> None:  # `d` is the parameter's name in wandb
    prefix = ""
    while "_parent_key" in vars(summary):
        prefix, summary = f"{summary._parent_key}.{prefix}", summary._parent
    record_summary(d, prefix)


def instrument_library(wandb: Any) -> None:
    """Patch the real library `wandb` so that its `log`, `define_metric` and summary calls are recorded."""
    run_class = wandb.sdk.wandb_run.Run
    _add_observer(run_class, "__init__", _observe_construction)
    for target_class in (run_class, *run_class.__subclasses__()):  # mode="disabled" has a subclass
        _add_observer(target_class, "log", _observe_log)
        _add_observer(target_class, "define_metric", _observe_definition)
    _add_observer(wandb.sdk.wandb_summary.SummaryDict, "update", _observe_summary)
