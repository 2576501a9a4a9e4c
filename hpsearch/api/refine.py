"""The `refine` function, which searches a further round around the best trials, and its dry run `next_ranges`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.api.outputs import validate_output_path
from hpsearch.api.results import Result, result
from hpsearch.api.run_context import RunContext, check_run_is_unchanged, load_saved_config, reopen_run
from hpsearch.api.search import Duration, execute_round
from hpsearch.api.tell import is_ask_tell_run, lock_ask_tell_run
from hpsearch.config.loader import Config
from hpsearch.core.errors import UserError
from hpsearch.core.files import StrPath, is_stream, write_file_atomically
from hpsearch.core.search_space import SearchSpace
from hpsearch.engine.ask_tell import open_external_round
from hpsearch.engine.saved_configs import save_config
from hpsearch.reporting.console import create_console
from hpsearch.reporting.views import print_spaces
from hpsearch.samplers.refinement import compute_default_top_count, refine_search_space
from hpsearch.storage.file_names import CONFIG_FILE
from hpsearch.storage.run import Run
from hpsearch.storage.run_directory import find_run_directory


def refine(
    run: StrPath | None = None,
    *,
    top: int | None = None,
    trials: int | None = None,
    time: Duration | None = None,
    widen: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    function: Callable[..., Any] | None = None,
    accept_changes: bool = False,
    quiet: bool = False,
) -> Result:
    """Search one more round of `run` in ranges around its `top` best trials, or resume an interrupted round.

    For an ask-and-tell run, the round is only opened, and subsequent `ask` calls sample from its ranges.

    Args:
        run: A run's directory or name, or a `Result`. The default is the latest run.
        top: The number of best trials that the new ranges must contain.
        trials: The round's total number of trials.
        time: The round's time limit, in seconds or as text such as "10m".
        widen: Whether to extend a range past a bound that the best trials are close to.
        workers: The number of trials that run in parallel.
        cluster: The address of a Dask scheduler to train on.
        function: The objective, if the run was started with a callable in another process.
        accept_changes: Whether to continue although the objective's code was edited.
        quiet: Whether to suppress the progress display.

    Returns:
        The run's `Result`.

    Raises:
        UserError: If the run has no successful trial, or if its data or code has changed.
        SearchStopped: If an outage, a lost worker or an edit stops the search.
    """
    if is_ask_tell_run(run):
        with lock_ask_tell_run(find_run_directory(run)) as stored_run:
            space = _compute_next_space(stored_run, top, widen)
            open_external_round(stored_run, space, trials)
        print_spaces(create_console(stderr=True, quiet=quiet), {"from the next ask on": space})
        return result(run)
    run_directory, config = load_saved_config(
        run, trials=trials, time=time, workers=workers, cluster=cluster, function=function
    )
    with reopen_run(run_directory, config, quiet, accept_changes) as context:
        round_number = context.run.history.last_round
        last_round = context.run.history.rounds.get(round_number)
        if last_round and round_number > 1 and not last_round.end_reason:
            time_limit = context.config.settings.search.time if time else last_round.time_limit
            execute_round(context, round_number, last_round.space, trials or last_round.max_trials, time_limit)
        else:
            _execute_next_round(context, _compute_next_space(context.run, top, widen))
        return context.create_result()


def next_ranges(
    run: StrPath | None = None, *, top: int | None = None, widen: bool = False, output: StrPath | None = None
) -> tuple[SearchSpace, SearchSpace]:
    """Compute the search space that `refine` would use for `run`, without training.

    Args:
        run: A run's directory or name, or a `Result`. The default is the latest run.
        top: The number of best trials that the new ranges must contain.
        widen: Whether to extend a range past a bound that the best trials are close to.
        output: A file to which the run's config is written with the new space.

    Returns:
        The last round's space and the next round's space.

    Raises:
        UserError: If the run has no successful trial, or if `output` would overwrite an input or a run's record.
    """
    if is_ask_tell_run(run):
        run_directory = find_run_directory(run)
        config = resolve_config(run_directory / CONFIG_FILE, is_ask_tell=True)
    else:
        run_directory, config = load_saved_config(run)
    stored_run = Run(run_directory)
    space = _compute_next_space(stored_run, top, widen)
    if output:
        _export_config(replace(config, space=space), validate_output_path(output, run_directory), run_directory)
    return stored_run.history.rounds[stored_run.history.last_round].space, space


def find_refine_error(run: StrPath | None, accept_changes: bool) -> str | None:
    """Return the message with which `refine` would reject `run` because its data or code has changed, or None."""
    if is_ask_tell_run(run):
        return None
    run_directory, config = load_saved_config(run)
    try:
        check_run_is_unchanged(Run(run_directory), prepare_config(config, run_directory), accept_changes)
    except UserError as error:
        return str(error)
    return None


def _compute_next_space(run: Run, top_count: int | None, widen: bool) -> SearchSpace:
    """Return a search space around the best `top_count` trials of `run` and all trials of its Pareto front."""
    history = run.history
    if not history.has_scored_trial:
        raise UserError(f"{run.directory} has no successful trial to refine around. Finish it with hpsearch run.")
    pareto_front = history.compute_pareto_front() if history.ranking.secondary_objectives else []
    pareto_numbers = {trial.number for trial in pareto_front}
    sorted_trials = history.ranking.sort_trials(history.trials.values())
    ranked_trials = [*pareto_front, *(trial for trial in sorted_trials if trial.number not in pareto_numbers)]
    scored_count = sum(trial.score is not None for trial in ranked_trials)
    top_count = max(top_count or compute_default_top_count(scored_count), len(pareto_front))
    last_space = history.rounds[history.last_round].space
    return refine_search_space(history.compute_union_space(), last_space, ranked_trials, top_count, widen)


def _execute_next_round(context: RunContext, space: SearchSpace) -> None:
    """Print `space`, save it as round-N.yaml, and search it in a new round."""
    run, config = context.run, context.config
    last_number, number = run.history.last_round, run.history.last_round + 1
    spaces = {f"round {last_number}": run.history.rounds[last_number].space, f"round {number}": space}
    print_spaces(context.console, spaces)
    comment = _format_round_comment(run.directory)
    save_config(replace(config, space=space), run.directory / f"round-{number}.yaml", comment)
    execute_round(context, number, space, config.settings.search.trials, config.settings.search.time)


def _export_config(config: Config, path: Path, run_directory: Path) -> None:
    """Write `config` to `path`, with its `folder` key relative to the parent directory of `path`.

    If `path` is a stream, `folder` is relative to the working directory.
    """
    base_directory = Path() if is_stream(path) else path.parent
    project_path = os.path.relpath(config.project_directory, base_directory.resolve())
    text = config.replace_settings(folder=project_path).to_yaml(_format_round_comment(run_directory))
    write_file_atomically(path, text, config.file_mode, follow_links=True)


def _format_round_comment(run_directory: Path) -> str:
    command = f"hpsearch run COPY --from {os.path.relpath(run_directory)}"
    return f"Ranges drawn around the best trials. To search an edited copy:\n  {command}"
