"""The public ask-and-tell client, for trials that run outside hpsearch, such as in a batch queue."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.api.configs import ConfigSource, find_owning_run, resolve_config
from hpsearch.api.tell import Score, lock_ask_tell_run, tell
from hpsearch.config.loader import Config, get_search_identity
from hpsearch.config.settings import AskTellSettings
from hpsearch.core.errors import UserError, format_list
from hpsearch.core.files import StrPath, write_file_atomically
from hpsearch.core.trial import Params, resolve_object_labels
from hpsearch.engine import study as engine
from hpsearch.engine.ask_tell import issue_external_trial
from hpsearch.engine.saved_configs import format_saved_config
from hpsearch.storage.file_names import CONFIG_FILE, LOCK_FILE, MANIFEST_FILE, RUNS_DIRECTORY
from hpsearch.storage.manifest import Manifest, list_identity_differences
from hpsearch.storage.project import get_relative_path
from hpsearch.storage.run import acquire_run_lock, read_manifest
from hpsearch.storage.run_directory import (
    create_run,
    find_run_directory,
    is_directory_available,
    restrict_run_permissions,
)

if TYPE_CHECKING:
    from hpsearch.api.results import Result

SAVED_CONFIG_COMMENT = "This run's settings. `hpsearch ask` with this file goes on in the run."


class AskedTrial(dict[str, Any]):
    """The dict that `hpsearch ask` prints. Its keys `trial` and `params` are also attributes."""

    @property
    def trial(self) -> int:
        return int(self["trial"])

    number = trial

    @property
    def params(self) -> Params:
        return dict(self["params"])


class AskTellStudy:
    """A search whose trials the caller trains. It is stored in a run directory, which many processes may share.

    Args:
        config: A path or a dict without `trainer`, `function` or `command`, or the run that such a config started.
        out: The run's directory. The default is runs/NAME.

    Attributes:
        folder: The run's directory.

    Raises:
        UserError: If `config` is invalid or names an objective, or if `out` contains other files or another search.
    """

    def __init__(self, config: ConfigSource, *, out: StrPath | None = None) -> None:
        if isinstance(config, str | PathLike) and not Path(config).is_file() and not Path(config).suffix:
            config = find_run_directory(config) / CONFIG_FILE
        self._config = resolve_config(config, is_ask_tell=True)
        settings = self._config.settings
        if not isinstance(settings, AskTellSettings):
            self._config.document.raise_error(
                (settings.OBJECTIVE_KEY,), "ask is for trials that run elsewhere. Remove it, or use run."
            )
        self.folder = Path(out or find_owning_run(self._config) or RUNS_DIRECTORY / str(settings.name))
        self._study = engine.Study(engine.StudySettings.from_config(self._config, is_asynchronous=True))
        _create_or_update_run(self._config, self.folder)

    def ask(self) -> AskedTrial:
        """Return the next trial's number and parameters, without waiting for the results of pending trials.

        Raises:
            SearchStopped: If the round's budget or its search space is exhausted.
        """
        config = self._config
        with lock_ask_tell_run(self.folder) as run:
            job = issue_external_trial(self._study, run, config.space, config.settings.search.trials)
        params = config.secret_parameters.unmask_params(job.params)
        return AskedTrial(trial=job.number, params=resolve_object_labels(params, config.objects_by_label))

    def tell(self, trial: int | Mapping[str, Any], score: Score | None = None, *, failed: bool | str = False) -> None:
        """Record the result of a trial that `ask` issued.

        Args:
            trial: The trial's number, or the dict that `ask` returned.
            score: One score, a sequence of metrics in the config's order, or a mapping of metrics by name.
            failed: True or an error message, if the trial has no score.

        Raises:
            UserError: If not exactly one of `score` and `failed` is passed, if the trial is not pending, or if
                `score` does not match the run's metrics.
        """
        tell(self.folder, trial, score, failed=failed)

    def result(self) -> "Result":  # noqa: UP037, as help() and editors evaluate it
        """Return a `Result` with the trials whose results `tell` has recorded."""
        from hpsearch.api.results import result  # the reporting package is slow to import

        run_result = result(self.folder)
        run_result.objects_by_label = self._config.objects_by_label
        run_result.secret_parameters = self._config.secret_parameters
        return run_result

    def __fspath__(self) -> str:
        return str(self.folder)


Study = AskTellStudy  # the public name, hpsearch.Study


def _create_manifest(config: Config, run_directory: Path) -> Manifest:
    metric, direction = config.settings.primary_metric, config.ranking.direction
    inputs = {os.path.relpath(config.file_path.resolve(), config.project_directory): ""} if config.file_path else {}
    return Manifest(
        name=str(config.settings.name),
        metric=metric,
        goal=direction,
        objective={"kind": "ask", "score": "last", "metric": metric or "", "goal": direction},
        search=get_search_identity(config) | {"mode": "ask"},
        data=None,
        project=get_relative_path(config.project_directory, run_directory),
        inputs=inputs,
    )


def _create_or_update_run(config: Config, run_directory: Path) -> None:
    """Create the run of `config` in `run_directory`, or check an existing run's identity and update its config.

    There is no fallback to another directory, because `tell` would then record results in the wrong run.
    """
    manifest = _create_manifest(config, run_directory)
    manifest_path, config_path = run_directory / MANIFEST_FILE, run_directory / CONFIG_FILE
    if not (is_directory_available(run_directory) or (run_directory / LOCK_FILE).exists() or manifest_path.exists()):
        raise UserError(f"{run_directory} contains other files. Choose another directory with --out.")
    run_directory.mkdir(parents=True, exist_ok=True)
    config_text = format_saved_config(config, run_directory, SAVED_CONFIG_COMMENT)
    # Ask and tell hold the lock briefly, but a run of another mode may hold it for a whole search.
    should_block = not manifest_path.exists() or read_manifest(run_directory).search["mode"] == "ask"
    with acquire_run_lock(run_directory, blocking=should_block):
        if not manifest_path.exists():
            create_run(run_directory, manifest, config_text, config.file_mode)
        elif differences := list_identity_differences(read_manifest(run_directory).identity, manifest.identity):
            raise UserError(
                f"{run_directory} is a different search: {format_list(differences)} changed since it was created. "
                "Undo the change, or start another run with --out or another 'name:'."
            )
        elif config_path.read_text(encoding="utf-8") != config_text:  # the budget may have changed
            write_file_atomically(config_path, config_text, config.file_mode)
            restrict_run_permissions(run_directory, config.file_mode)
