"""The setup shared by all training commands: start the executor, prepare the objective, and open the run."""

import logging
import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from rich.console import Console
from threadpoolctl import threadpool_limits

from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.api.results import Result
from hpsearch.api.run_directory import RunLocation, prepare_and_locate_run
from hpsearch.config.loader import Config, PreparedConfig, get_search_identity
from hpsearch.core.errors import RunInterruptedError, UserError, format_list
from hpsearch.core.files import StrPath, escape_control_characters, get_file_mode, write_file_atomically
from hpsearch.core.trial import Trial
from hpsearch.engine.reuse import import_trials, infer_implicit_params, select_reusable_trials
from hpsearch.engine.saved_configs import format_saved_config
from hpsearch.engine.session import Session
from hpsearch.engine.study import Study
from hpsearch.executors.base import Executor, count_usable_cores
from hpsearch.executors.local import LocalExecutor
from hpsearch.objectives.base import Objective
from hpsearch.objectives.supervised import get_data_summary
from hpsearch.reporting.console import create_console
from hpsearch.reporting.data_summary import summarize_objective_data
from hpsearch.reporting.formats import format_csv
from hpsearch.reporting.progress import ProgressTarget, open_progress_reporter
from hpsearch.reporting.summary import build_ranking_summary
from hpsearch.reporting.terminal import print_paragraph
from hpsearch.reporting.text import format_assignments
from hpsearch.reporting.views import print_data_summary
from hpsearch.schedulers.deterministic import compute_default_window
from hpsearch.source_tracking.tracker import SourceTracker, find_changed_inputs
from hpsearch.storage.artifacts import ArtifactStore, RetentionPolicy
from hpsearch.storage.file_names import CONFIG_FILE, MANIFEST_FILE, RANKING_FILE
from hpsearch.storage.manifest import Manifest, list_identity_differences
from hpsearch.storage.project import get_relative_path
from hpsearch.storage.run import Run, acquire_run_lock, open_run_for_writing, read_manifest
from hpsearch.storage.run_directory import find_run_directory, open_or_create_run, restrict_run_permissions

SAVED_CONFIG_COMMENT = "This run's settings, with every default filled in. Running this file resumes the run."


@dataclass
class RunContext:
    """A locked run with a started executor, for the duration of one command."""

    config: Config
    objective: Objective
    run: Run
    executor: Executor
    source_tracker: SourceTracker
    console: Console

    def __post_init__(self) -> None:
        get_priors = partial(self.objective.get_sampler_priors, find_directory=self.run.find_trial_directory)
        self.study = Study(self.config, self.run.history, get_priors)
        policy = RetentionPolicy(
            self.config.settings.keep, self.objective.retained_model_count, self.objective.checkpoint_pattern
        )
        self.artifacts = ArtifactStore(self.run, policy)

    @contextmanager
    def open_session(self, target: ProgressTarget) -> Iterator[Session]:
        """Yield a session that displays its progress toward `target`."""
        with open_progress_reporter(self.console, self.run, self.executor, target) as reporter:
            yield Session(
                config=self.config,
                objective=self.objective,
                run=self.run,
                study=self.study,
                executor=self.executor,
                source_tracker=self.source_tracker,
                reporter=reporter,
                artifacts=self.artifacts,
            )

    def log_info(self, message: str) -> None:
        print_paragraph(self.console, message)

    def save_ranking(self) -> None:
        write_file_atomically(self.run.directory / RANKING_FILE, format_csv(build_ranking_summary(self.run)))

    def create_result(self) -> Result:
        config = self.config
        function = getattr(config.settings, "function", None)
        function = function if callable(function) else None
        return Result(self.run, function, config.objects_by_label, config.secret_parameters)


@contextmanager
def open_run_for_config(
    config: Config,
    out: StrPath | None,
    quiet: bool,
    identity: Mapping[str, Any],
    accept_changes: bool,
    source_run: Run | None = None,
) -> Iterator[RunContext]:
    """Yield the `RunContext` of the run that `config` resumes, or of a new run.

    No file is written until all input has been validated. `identity` holds the command-specific entries of the search
    identity, such as "mode". `source_run` is the run that `--from` specifies.
    """
    with closing(_create_executor(config)) as executor:
        prepared, location = prepare_and_locate_run(config, out, identity, accept_changes, source_run)
        run_directory = location.folder
        reused_trials = select_reusable_trials(source_run, prepared, accept_changes) if source_run else []
        search_identity = get_search_identity(prepared.config) | dict(identity)
        search_identity = _resolve_worker_defaults(search_identity, run_directory, executor, config)
        manifest = _create_manifest(prepared, search_identity, run_directory)
        config = prepared.config.replace_search_settings(window=search_identity["window"])
        config = config.replace_settings(threads=search_identity["threads"])
        config_text = format_saved_config(config, run_directory, SAVED_CONFIG_COMMENT)
        with (
            open_or_create_run(run_directory, manifest, config_text, _get_run_file_mode(prepared)) as run,
            _start_training(replace(prepared, config=config), run, executor, quiet) as context,
        ):
            _print_introduction(context, location)
            if source_run and not run.history.trials:
                _reuse_trials(context, prepared, source_run, reused_trials)
            yield context


@contextmanager
def reopen_run(run_directory: Path, config: Config, quiet: bool, accept_changes: bool) -> Iterator[RunContext]:
    """Yield the context of the run in `run_directory`, after checking that its data and code are unchanged."""
    with (
        acquire_run_lock(run_directory),
        open_run_for_writing(run_directory) as run,
        closing(_create_executor(config)) as executor,
    ):
        prepared = prepare_config(config, run_directory)
        check_run_is_unchanged(run, prepared, accept_changes)
        with _start_training(prepared, run, executor, quiet) as context:
            yield context


def load_saved_config(run: StrPath | None, **options: Any) -> tuple[Path, Config]:
    """Return the directory of `run`, and its saved config with `options` applied.

    UserError is raised unless the run's mode is "search".
    """
    run_directory = find_run_directory(run)
    if (mode := read_manifest(run_directory).search["mode"]) == "ask":
        raise UserError(
            f"The trials of {run_directory} run elsewhere, so hpsearch cannot train them. Use ask and tell."
        )
    if mode != "search":
        raise UserError(
            f"Run {run_directory} has mode '{mode}', but this command requires mode 'search'. "
            "Continue it with: hpsearch babysit"
        )
    # Callables and other Python objects are not saved in the run directory, so they are taken from the `Result`.
    overrides = {"function": run.function} if isinstance(run, Result) and run.function else {}
    objects_by_label = run.objects_by_label if isinstance(run, Result) else None
    return run_directory, resolve_config(run_directory / CONFIG_FILE, overrides, objects_by_label, **options)


def check_run_is_unchanged(run: Run, prepared: PreparedConfig, accept_changes: bool) -> None:
    """Raise UserError if `prepared` differs from `run` in its identity or, without `accept_changes`, its code."""
    identity = prepared.get_objective_identity() | get_search_identity(prepared.config)
    differences = list_identity_differences(run.manifest.identity, identity)
    changed_inputs = [] if accept_changes else find_changed_inputs(run.history, prepared)
    if differences or changed_inputs:
        remedy = "Undo the change" if differences else "Undo the change, add --accept-changes"
        raise UserError(
            f"Run {run.directory} cannot continue: {format_list(differences or changed_inputs, 5)} changed since it "
            f"was created, so new scores would not be comparable with the recorded ones. {remedy}, or start a new "
            "run with: hpsearch run CONFIG"
        )


def _create_executor(config: Config) -> Executor:
    """Return the executor for `config`. It is created first, so that worker startup overlaps with reading the data."""
    if os.name != "posix":
        raise UserError("Searching needs Linux or macOS. On Windows, run hpsearch under WSL.")
    _check_memory_limit(config)
    if not config.settings.cluster:
        return LocalExecutor(config.settings)
    from hpsearch.executors.dask import DaskExecutor  # Dask is an optional dependency

    return DaskExecutor(config.settings)


def _check_memory_limit(config: Config) -> None:
    """Raise UserError if RLIMIT_AS is below `config.settings.MIN_MEMORY_BYTES`.

    Under a lower limit, native libraries hang or abort while loading.
    """
    import resource  # not available on Windows

    limit_bytes, required_bytes = resource.getrlimit(resource.RLIMIT_AS)[0], config.settings.MIN_MEMORY_BYTES
    if limit_bytes != resource.RLIM_INFINITY and limit_bytes < required_bytes:
        raise UserError(
            f"The virtual memory limit of each process (ulimit -v) must be at least {required_bytes >> 20:,} MB for "
            f"this search, got {limit_bytes >> 20:,} MB. Raise the limit."
        )


@contextmanager
def _start_training(prepared: PreparedConfig, run: Run, executor: Executor, quiet: bool) -> Iterator[RunContext]:
    """Start the workers of `executor`, yield the run's context, and terminate any remaining trials on exit."""
    config, objective = prepared.config, prepared.objective
    source_tracker = SourceTracker(run.history, prepared, run.directory, run.manifest.created)
    objective.save_run_state(run.directory)
    executor.write_shared_data(objective.get_shared_buffers())
    file_mode = _get_run_file_mode(prepared)
    restrict_run_permissions(run.directory, file_mode)
    task = replace(
        objective.task,
        thread_count=run.manifest.search["threads"],
        secrets=config.find_secrets(),
        private_values=frozenset(config.settings.find_private_values()),
    )
    executor.start_workers(task)
    try:
        with threadpool_limits(1):  # the BLAS thread count changes the rounding of the sampler's results
            yield RunContext(config, objective, run, executor, source_tracker, create_console(stderr=True, quiet=quiet))
    except KeyboardInterrupt:
        raise RunInterruptedError(run.directory) from None
    except OSError:
        run.check_location()
        raise
    finally:
        executor.terminate_trials()  # while the run is still locked
        with suppress(OSError):
            restrict_run_permissions(run.directory, file_mode)


def _resolve_worker_defaults(
    search_identity: dict[str, Any], run_directory: Path, executor: Executor, config: Config
) -> dict[str, Any]:
    """Return `search_identity` with default values for `window` and `threads` where they are None.

    For a new run, the defaults are derived from `executor.worker_count`. For an existing run, they are read from the
    manifest in `run_directory`.
    """
    shares_cores = executor.worker_count > 1 and not config.settings.cluster
    defaults = {
        "window": compute_default_window(executor.worker_count),
        "threads": max(1, count_usable_cores() // executor.worker_count) if shares_cores else 0,
    }
    if (run_directory / MANIFEST_FILE).exists():
        defaults |= read_manifest(run_directory).search
    return {key: defaults.get(key) if value is None else value for key, value in search_identity.items()}


def _create_manifest(prepared: PreparedConfig, search_identity: dict[str, Any], run_directory: Path) -> Manifest:
    config = prepared.config
    return Manifest(
        name=str(config.settings.name),
        metric=config.settings.primary_metric,
        goal=config.ranking.direction,
        objective=prepared.get_objective_identity(),
        search=search_identity,
        data=get_data_summary(prepared.objective),
        inputs=_list_inputs(prepared),
        project=get_relative_path(config.project_directory, run_directory),
    )


def _list_inputs(prepared: PreparedConfig) -> dict[str, str]:
    """Return a mapping from each input file of `prepared` to its hash, which is "" except for data files.

    The keys are paths relative to the project directory.
    """
    config, objective = prepared.config, prepared.objective
    paths = [config.project_directory / name for name in objective.task.source_digests]
    if config.file_path and not (config.file_path.parent / MANIFEST_FILE).exists():
        paths.insert(0, config.file_path.parent.resolve() / config.file_path.name)
    inputs = dict.fromkeys(map(str, paths), "") | objective.input_digests
    return {os.path.relpath(path, config.project_directory): digest for path, digest in inputs.items()}


def _get_run_file_mode(prepared: PreparedConfig) -> int:
    """Return the mode for the run's files: the bitwise AND of the modes of the config and data files of `prepared`."""
    data_modes = [get_file_mode(Path(path)) for path in prepared.objective.input_digests]
    return reduce(operator.and_, data_modes, prepared.config.file_mode)


def _print_introduction(context: RunContext, location: RunLocation) -> None:
    """Print the config's conversion notes, the reason for the run's `location`, and a new run's data summary."""
    for note in context.config.conversion_notes:
        logging.getLogger("hpsearch").warning(escape_control_characters(f"Note: {note}"))
    directory, resumes, reason = location
    if reason and resumes:
        context.log_info(f"Going on in {directory}: {reason}.")
    elif reason:
        context.log_info(f"This is a new run, {directory}, because {reason}.")
    if not context.run.history.trials and (data_summary := summarize_objective_data(context.objective)):
        print_data_summary(context.console, data_summary)


def _reuse_trials(context: RunContext, prepared: PreparedConfig, source_run: Run, trials: list[Trial]) -> None:
    has_code_changed = bool(find_changed_inputs(source_run.history, prepared))
    import_trials(context.study, context.artifacts, source_run, trials, has_code_changed)
    context.log_info(f"Reusing {len(trials)} of the {len(source_run.history.trials)} trials of {source_run.directory}.")
    if implicit_params := infer_implicit_params(source_run, prepared):
        context.log_info(f"They are taken to have had {format_assignments(implicit_params)}.")
