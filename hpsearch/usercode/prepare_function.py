"""Validate the config of a function objective, and build its task and its identity without running it."""

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from hpsearch.config.loader import Config, PreparedConfig
from hpsearch.core.errors import format_suggestion
from hpsearch.objectives.base import Objective, SourceFiles
from hpsearch.source_tracking.callable_digest import compute_callable_fingerprint
from hpsearch.source_tracking.startup.sitecustomize import SETTINGS_SUFFIXES
from hpsearch.source_tracking.static_scan import (
    DATA_SUFFIXES,
    add_python_path_digest,
    find_module_files,
    parse_python_path,
    scan_sources,
    select_data_suffixes,
)
from hpsearch.usercode.flag_parsers import read_function_defaults
from hpsearch.usercode.function import get_parameters
from hpsearch.usercode.prepare import RELATIVE_PATH_HINT, build_task_fields, find_data_references, find_watched_files
from hpsearch.usercode.settings import FunctionSettings
from hpsearch.usercode.task import SEED_FUNCTIONS_BY_MODULE, FunctionTask

# The processes that these packages spawn have no audit hook.
PROCESS_POOL_PACKAGES = ("multiprocessing", "concurrent", "joblib", "torch")


class ResolvedFunction(NamedTuple):
    """The result of resolving the setting `function`.

    Attributes:
        target: The value for `FunctionTask.target`.
        identity: The text that represents the function in the run's identity.
        source_files: The files that define the function, if the config specifies it as FILE:NAME or MODULE:NAME.
        default_params: The default values of the function's parameters.
    """

    target: str | bytes
    identity: str
    source_files: list[Path]
    default_params: dict[str, Any]


def prepare_function(config: Config) -> PreparedConfig:
    """Return `config` with the objective that calls its function.

    Raises:
        UserError: The function does not exist, or the function or an object in the space cannot be pickled.
    """
    settings, project_directory = config.settings, config.project_directory
    assert isinstance(settings, FunctionSettings)
    python_path = parse_python_path(os.environ.get("PYTHONPATH"), Path.cwd())
    # These objects are pickled by value, so changes are detected only by their digests and the files that they import.
    pickled_objects = _collect_pickled_objects(config, settings)
    fingerprints = {key: compute_callable_fingerprint(value) for key, value in pickled_objects.items()}
    function = _resolve_function(config, settings.function)
    imported_files = [file for fingerprint in fingerprints.values() for file in fingerprint.files]
    source_digests, packages = scan_sources(
        [*imported_files, *function.source_files, *find_watched_files(config, settings)], project_directory, python_path
    )
    packages |= {"numpy.random"}
    if isinstance(function.target, bytes):
        packages |= {name for name in SEED_FUNCTIONS_BY_MODULE if name.encode() in function.target}
    task = FunctionTask(
        **build_task_fields(config, settings, source_digests),
        target=function.target,
        pickled_objects=_pickle_value(config, config.objects_by_label, "space") if config.objects_by_label else None,
        module_search_path=list(map(os.path.abspath, sys.path)) if pickled_objects else [],
        seeded_modules=[name for name in SEED_FUNCTIONS_BY_MODULE if name in packages],
    )

    object_digests = {key: fingerprint.digest for key, fingerprint in fingerprints.items()}
    strings = {text for fingerprint in fingerprints.values() for text in fingerprint.strings}
    packages |= {text.partition(".")[0] for text in strings}
    data_suffixes = select_data_suffixes(packages) if packages.isdisjoint(PROCESS_POOL_PACKAGES) else DATA_SUFFIXES
    source_files = SourceFiles(
        add_python_path_digest(source_digests, project_directory, python_path) | object_digests,
        untracked_patterns=settings.unwatched,
        settings_suffixes=SETTINGS_SUFFIXES,
        data_references=find_data_references(config, source_digests, strings, data_suffixes),
    )
    objective = Objective(
        task,
        {"function": function.identity},
        source_files,
        default_params=function.default_params,
        is_resumable=settings.resumable,
    )
    return PreparedConfig(config, objective)


def _collect_pickled_objects(config: Config, settings: FunctionSettings) -> dict[str, Any]:
    """Return the objects that are pickled for the workers, by the keys under which a run stores their digests."""
    objects = {"<the function>": settings.function} if callable(settings.function) else {}
    return objects | {f"<{label.strip('<>')}>": value for label, value in config.objects_by_label.items()}


def _resolve_function(config: Config, function: Any) -> ResolvedFunction:
    if callable(function):
        target = _pickle_value(config, function, "function")
        return ResolvedFunction(target, "<callable>", [], _get_parameter_defaults(function))
    files = _find_function_files(config, str(function))
    defaults = read_function_defaults(files[-1], str(function).rpartition(":")[2]) if files else {}
    return ResolvedFunction(function, function, files, defaults)


def _pickle_value(config: Config, value: Any, key: str) -> bytes:
    """Return `value` serialized by cloudpickle. A failure is reported as an error in the setting `key`."""
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        config.document.raise_error((key,), f"it cannot be sent to a worker process, because pickling failed: {error}.")


def _get_parameter_defaults(function: Any) -> dict[str, Any]:
    parameters = get_parameters(function).values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def _find_function_files(config: Config, reference: str) -> list[Path]:
    """Return the files that are executed to import the function `reference`. The last file defines the function."""
    raise_error = config.document.raise_error
    location, _, function_name = reference.rpartition(":")
    if reference.startswith("<callable"):
        raise_error(
            ("function",), "this run tuned a Python callable. Call hpsearch from Python and pass it as function=."
        )
    if not location or not all(part.isidentifier() for part in function_name.split(".")):
        raise_error(("function",), f"must be FILE.py:NAME or package.module:NAME, got '{reference}'.")
    if not location.endswith(".py"):
        return _find_importable_module_files(config, location)
    path = config.project_directory / location
    if not path.is_file():
        raise_error(("function",), f"there is no file {path}. {RELATIVE_PATH_HINT}")
    source = path.read_bytes().decode(errors="replace")
    if not re.search(rf"\b{function_name.partition('.')[0]}\b|import \*", source):
        defined_names = re.findall(r"(?m)^def (.+?)[(]", source)
        suggestion = format_suggestion(function_name, defined_names)
        raise_error(("function",), f"{location} has no '{function_name}'. {suggestion}")
    return [path]


def _find_importable_module_files(config: Config, module_name: str) -> list[Path]:
    """Return the files of `module_name` and its packages in the project, or else the file of the installed module."""
    if files := find_module_files(module_name, config.project_directory):
        return files
    package_name = module_name.partition(".")[0]
    spec = importlib.util.find_spec(package_name) if package_name.isidentifier() else None
    if spec is None:
        config.document.raise_error(
            ("function",), f"there is no module '{module_name}' in {config.project_directory} or installed."
        )
    roots = [Path(location).parent for location in spec.submodule_search_locations or [spec.origin or ""]]
    return [file for root in roots for file in find_module_files(module_name, root)][-1:]
