"""Load the user's Python function in a worker, call it for each trial, and report the values that it returns."""

import annotationlib
import copy
import importlib
import importlib.util
import inspect
import itertools
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from hpsearch.core.errors import format_suggestion
from hpsearch.core.job import FileAccess, Job
from hpsearch.core.task import AmbiguousMetricError, MetricReports, Runner, TrialError
from hpsearch.core.trial import Metrics, resolve_object_labels
from hpsearch.source_tracking.file_access import FileAccessRecorder
from hpsearch.usercode.task import SEED_FUNCTIONS_BY_MODULE, FunctionTask


@dataclass(frozen=True)
class TrialInfo:
    """The argument for a function's parameter named `trial`.

    Attributes:
        number: The trial's number.
        seed: The trial's random seed.
        directory: The directory for the trial's files.
        epochs: The number of epochs to train, if the config sets `epochs`.
        first_epoch: The number of completed epochs, if the trial resumes from a checkpoint in `directory`.
    """

    number: int
    seed: int
    directory: Path
    epochs: int | None
    first_epoch: int


class FunctionRunner(Runner):
    """Imports the function once, and calls it for each trial. `shared_data` is unused."""

    def __init__(self, task: FunctionTask, shared_data: int) -> None:
        self.task = task
        self._recorder = FileAccessRecorder(task.project_directory)
        self._recorder.install_hook()
        _prepare_interpreter(task)
        self._function = _load_function(task.target)
        # These bytes come from the parent process, never from a file.
        self._objects_by_label = pickle.loads(task.pickled_objects) if task.pickled_objects else {}
        self._accepts_trial = "trial" in get_parameters(self._function)

    def generate_reports(self, job: Job) -> MetricReports:
        """Call the function with `job.params`, and yield a report for its result or for each item of its iterator.

        Raises:
            TrialError: The function cannot be resumed as configured, or a result does not contain the metric.
        """
        task = self.task
        os.chdir(job.directory if task.runs_in_trial_directory else task.project_directory)
        if job.is_resumable and not (self._accepts_trial or task.runs_in_trial_directory):
            raise AmbiguousMetricError(
                "With 'resumable: true', the function needs a parameter named trial, for trial.directory and "
                "trial.first_epoch."
            )
        self._recorder.begin_trial(job)
        _seed_generators(job.seed)
        result = self._function(**self._build_arguments(job))
        self.has_more_reports = isinstance(result, Iterator)
        if not self.has_more_reports:
            yield self._convert_result(result)
            return
        try:
            yield from (self._convert_result(value) for value in itertools.islice(result, job.epoch_count))
        finally:
            if hasattr(result, "close"):
                result.close()

    def get_file_accesses(self) -> set[FileAccess]:
        return self._recorder.pop_file_accesses(retain_modules=True)

    def _build_arguments(self, job: Job) -> dict[str, Any]:
        # The values are copied because the function may mutate them.
        arguments = copy.deepcopy(resolve_object_labels(job.params, self._objects_by_label))
        if not self._accepts_trial:
            return arguments
        epoch_count = job.epoch_count if job.saves_checkpoint else job.max_epochs
        return {"trial": TrialInfo(job.number, job.seed, Path(job.directory), epoch_count, job.first_epoch)} | arguments

    def _convert_result(self, result: Any) -> tuple[float, Metrics]:
        """Return the score and the metrics in `result`, which is a number, a mapping, or one number per objective."""
        metric, ranking = self.task.metric, self.task.ranking
        objective_names = [metric or "score", *(name for name, _ in ranking.secondary_objectives)]
        if isinstance(result, tuple | list) and len(result) == len(objective_names) > 1:
            result = dict(zip(objective_names, result, strict=True))
        if not isinstance(result, Mapping):
            if (score := _to_float(result)) is None:
                raise TrialError(
                    f"The function must return or yield a number or a dict of metrics, got {result!r:.80}."
                )
            return score, {metric or "score": score}
        metrics = {str(name): number for name, value in result.items() if (number := _to_float(value)) is not None}
        candidate_names = [name for name in metrics if name not in ranking.required_metrics]
        metric = metric or (candidate_names[0] if len(candidate_names) == 1 else "score")
        if metric not in metrics:
            raise TrialError(
                f"The function's result has no number named '{metric}'. Set 'metric:'. "
                f"{format_suggestion(metric, result)}"
            )
        return metrics[metric], metrics


def get_parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function` by name, or an empty mapping if it has no signature."""
    try:
        # An annotation may refer to a name that is imported only under TYPE_CHECKING.
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
    except ValueError:  # some built-in functions have no signature
        return {}


def _prepare_interpreter(task: FunctionTask) -> None:
    """Set the working directory, `sys.path`, `sys.argv` and the random seeds for importing the function of `task`."""
    os.chdir(task.project_directory)
    sys.path[:0] = [task.project_directory, *(entry for entry in task.module_search_path if entry not in sys.path)]
    sys.argv[1:] = []  # a module may parse the command-line arguments at import time
    for module_name in task.seeded_modules:
        with suppress(ImportError):
            importlib.import_module(module_name)
    # Cached bytecode would remain valid after an edit that keeps the file's size and its mtime in whole seconds.
    for source_name in task.source_digests:
        with suppress(OSError, ValueError):
            os.unlink(importlib.util.cache_from_source(source_name))
    _seed_generators(0)  # random data that a module generates on import is then the same in every worker


def _to_float(value: Any) -> float | None:
    """Return `value` as a float if it is a numeric scalar or a one-element array or tensor, and otherwise None."""
    try:
        return None if isinstance(value, str | bytes) else float(value.item() if hasattr(value, "item") else value)
    except TypeError, ValueError, RuntimeError, OverflowError:
        return None


def _seed_generators(seed: int) -> None:
    random.seed(seed)
    for module_name, function_name in SEED_FUNCTIONS_BY_MODULE.items():
        if module_name in sys.modules:
            attrgetter(function_name)(sys.modules[module_name])(seed)


def _load_function(target: str | bytes) -> Callable[..., Any]:
    """Return the function that `target` identifies, in one of the formats of `FunctionTask.target`."""
    if isinstance(target, bytes):
        import cloudpickle

        return cloudpickle.loads(target)  # these bytes come from the parent process, never from a file
    location, _, function_name = target.rpartition(":")
    if not location.endswith(".py"):
        return attrgetter(function_name)(importlib.import_module(location))
    path = Path(location).resolve()
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return attrgetter(function_name)(module)
