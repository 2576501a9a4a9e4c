"""The `confirm` function, which compares the best trials of a run on new seeds."""

from collections.abc import Callable
from typing import Any

from hpsearch.api.results import Result
from hpsearch.api.run_context import load_saved_config, reopen_run
from hpsearch.core.errors import UserError
from hpsearch.core.files import StrPath
from hpsearch.engine.confirm import ConfirmPolicy, select_finalists
from hpsearch.engine.finalization import save_final_outputs
from hpsearch.reporting.progress import ProgressTarget


def confirm(
    run: StrPath | None = None,
    *,
    top: int | None = None,
    seeds: int = 5,
    workers: int | None = None,
    cluster: str | None = None,
    function: Callable[..., Any] | None = None,
    accept_changes: bool = False,
    quiet: bool = False,
) -> Result:
    """Train the `top` best or Pareto-optimal trials of `run` on the same new seeds, and rank them by mean score.

    Args:
        run: A run's directory or name, or a `Result`. The default is the latest run.
        top: The number of finalists. The default is 3, or up to 8 with several objectives.
        seeds: The number of seeds for each finalist.
        workers: The number of trials that run in parallel.
        cluster: The address of a Dask scheduler to train on.
        function: The objective, if the run was started with a callable in another process.
        accept_changes: Whether to continue although the objective's code was edited.
        quiet: Whether to suppress the progress display.

    Returns:
        The run's `Result`.

    Raises:
        UserError: If there are fewer than 2 finalists or seeds, or if the run's data or code has changed.
        NoTrialSucceeded: If every repeat fails.
        SearchStopped: If too many repeats fail for a comparison.
    """
    if top is not None and top < 2:
        raise UserError(f"top must be at least 2, got {top}.")
    if seeds < 2:
        raise UserError(f"seeds must be at least 2, got {seeds}.")
    run_directory, config = load_saved_config(run, workers=workers, cluster=cluster, function=function)
    with reopen_run(run_directory, config, quiet, accept_changes) as context:
        finalist_numbers = select_finalists(context.run.history, top)
        total_count = len(finalist_numbers) * seeds
        finished_count = min(total_count, len(context.run.history.confirmation_repeats))
        with context.open_session(ProgressTarget("confirm", finished_count, total_count)) as session:
            ConfirmPolicy(session, finalist_numbers, seeds).confirm_finalists()
            save_final_outputs(session)
        context.save_ranking()
        return context.create_result()
