"""The `add` function, which adds a trial with user-specified parameters to a run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hpsearch.api.ask import AskedTrial
from hpsearch.api.configs import resolve_config
from hpsearch.api.results import Result
from hpsearch.api.run_context import load_saved_config, reopen_run
from hpsearch.api.tell import is_ask_tell_run, lock_ask_tell_run
from hpsearch.core.errors import UserError
from hpsearch.core.files import StrPath
from hpsearch.core.secrets import MASK
from hpsearch.core.trial import Params, Trial, TrialState
from hpsearch.engine.add import AddTrialPolicy, complete_params
from hpsearch.engine.ask_tell import issue_external_user_trial
from hpsearch.engine.finalization import save_final_outputs
from hpsearch.reporting.progress import ProgressTarget
from hpsearch.storage.file_names import CONFIG_FILE
from hpsearch.storage.history import History
from hpsearch.storage.run_directory import find_run_directory


def add(
    run: StrPath,
    params: Mapping[str, Any],
    *,
    cluster: str | None = None,
    function: Callable[..., Any] | None = None,
    accept_changes: bool = False,
    quiet: bool = False,
) -> Result | AskedTrial:
    """Train one trial with `params` in `run`, without counting it against the run's budget.

    Args:
        run: A run's directory or name, or a `Result`.
        params: Parameter values by name. The other parameters take the best trial's values.
        cluster: The address of a Dask scheduler to train on.
        function: The objective, if the run was started with a callable in another process.
        accept_changes: Whether to continue although the objective's code was edited.
        quiet: Whether to suppress the progress display.

    Returns:
        The run's `Result` or, for an ask-and-tell run, the `AskedTrial`, which is issued but not trained.

    Raises:
        UserError: If `params` is empty or outside the run's space, or if the run's data or code has changed.
        NoTrialSucceeded: If the trial fails.
    """
    if not params:
        raise UserError("params must set at least one parameter, as in: hpsearch add RUN learning_rate=0.01")
    if is_ask_tell_run(run):
        return _add_to_ask_tell_run(find_run_directory(run), dict(params))
    run_directory, config = load_saved_config(run, workers=1, cluster=cluster, function=function)
    with reopen_run(run_directory, config, quiet, accept_changes) as context:
        history = context.run.history
        trial_params = complete_params(history, config.secret_parameters.mask_params(dict(params)))
        with context.open_session(ProgressTarget("add", total_count=1)) as session:
            if trial := _find_duplicate_trial(history, trial_params):
                context.log_info(f"Trial {trial.number} has trained that point already.")
            else:
                trial = AddTrialPolicy(session, trial_params).train_trial()
            save_final_outputs(session)
        rank = history.rank_trials().index(trial) + 1
        context.log_info(f"Trial {trial.number} ranks {rank:,} of {len(history.trials):,}.")
        context.save_ranking()
        return context.create_result()


def _add_to_ask_tell_run(run_directory: Path, user_params: Params) -> AskedTrial:
    with lock_ask_tell_run(run_directory) as run:
        job = issue_external_user_trial(run, complete_params(run.history, user_params))
    params = job.params
    if MASK in repr(params):  # only the config has the values of secret parameters
        params = resolve_config(run_directory / CONFIG_FILE, is_ask_tell=True).secret_parameters.unmask_params(params)
    return AskedTrial(trial=job.number, params=params)


def _find_duplicate_trial(history: History, params: Params) -> Trial | None:
    """Return a complete trial of `history` that was trained with `params` on the current code, or None."""
    for trial in history.trials.values():
        if trial.params == params and trial.state is TrialState.COMPLETE and not trial.has_outdated_code:
            return trial
    return None
