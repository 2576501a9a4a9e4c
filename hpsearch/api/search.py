"""The `run` function, its dry run `plan`, and the execution of one search round."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from hpsearch.api.configs import ConfigSource, resolve_config
from hpsearch.api.options import ColumnNames
from hpsearch.api.results import Result, result
from hpsearch.api.run_context import RunContext, open_run_for_config
from hpsearch.api.run_directory import RunLocation, prepare_and_locate_run
from hpsearch.config.loader import Config
from hpsearch.core.errors import RunUnavailableError, SearchStopped
from hpsearch.core.files import StrPath
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params
from hpsearch.engine.failure_diagnosis import check_lost_trials, requeue_lost_trials
from hpsearch.engine.finalization import save_final_outputs
from hpsearch.engine.search import SearchPolicy
from hpsearch.engine.session import Session
from hpsearch.engine.study import Study
from hpsearch.objectives.supervised import DataSummary
from hpsearch.reporting.data_summary import summarize_objective_data
from hpsearch.reporting.progress import ProgressTarget
from hpsearch.reporting.text import format_count, format_duration
from hpsearch.samplers.random import MAX_ENUMERABLE_POINTS
from hpsearch.storage.events import RoundEndReason
from hpsearch.storage.run import Run

DEFAULT_DRY_RUN_TRIALS = 60  # for a search without a trial budget
MAX_DISPLAYED_SPACE_SIZE = 1e9  # the progress display treats a larger space as infinite
COMPILE_NOTICE_DELAY_SECONDS = 2.0  # seconds; a worker that takes longer to load is compiling the trainer

Strategy = Literal["panda", "caviar"]
Duration = str | float  # text such as "10m", or seconds


def run(
    config: ConfigSource,
    *,
    target: str | None = None,
    task: str | None = None,
    ignore: ColumnNames | None = None,
    group: str | None = None,
    order_by: str | None = None,
    metric: str | None = None,
    out: StrPath | None = None,
    trials: int | None = None,
    time: Duration | None = None,
    workers: int | None = None,
    strategy: Strategy | None = None,
    seed: int | None = None,
    cluster: str | None = None,
    set: Mapping[str, Any] | None = None,
    reuse: StrPath | None = None,
    accept_changes: bool = False,
    quiet: bool = False,
) -> Result:
    """Start the search that `config` describes, or resume it. An argument that is None keeps the config's value.

    Args:
        config: A config as a path or a dict, or a table as a path or a frame.
        target: The table's column to predict.
        task: "classification" or "regression". By default it is inferred from the target.
        ignore: The column or columns of the table that are not features.
        group: The column whose equal values keep rows on one side of the split.
        order_by: The column by which the latest rows are held out.
        metric: The metric to optimize. For a table, the prefix "val_" is optional.
        out: The run's directory. The default is runs/NAME.
        trials: The round's total number of trials, including those of earlier commands.
        time: The round's time limit, in seconds or as text such as "10m".
        workers: The number of trials that run in parallel.
        strategy: "panda" for sequential trials, or "caviar" for parallel trials.
        seed: The run's seed.
        cluster: The address of a Dask scheduler to train on.
        set: Values by dotted config key, as with `--set`.
        reuse: A run whose compatible trials are imported, as with `--from`.
        accept_changes: Whether to continue in the same run although the objective's code was edited.
        quiet: Whether to suppress the progress display.

    Returns:
        The run's `Result`.

    Raises:
        UserError: If the config, the data or an argument is invalid.
        NoTrialSucceeded: If every trial fails.
        SearchStopped: If an outage, a lost worker or an edit stops the search.
    """
    run_config = resolve_config(
        config,
        set,
        target=target,
        task=task,
        ignore=ignore,
        group=group,
        order_by=order_by,
        metric=metric,
        trials=trials,
        time=time,
        workers=workers,
        strategy=strategy,
        seed=seed,
        cluster=cluster,
    )
    source_run = result(reuse).record if reuse else None
    identity = _build_run_identity(source_run)
    with open_run_for_config(run_config, out, quiet, identity, accept_changes, source_run) as context:
        search_settings = context.config.settings.search
        execute_round(context, 1, context.config.space, search_settings.trials, search_settings.time)
        return context.create_result()


@dataclass(frozen=True)
class SearchPlan:
    """The result of a dry run.

    Attributes:
        config: The config with its defaults resolved.
        data: A summary of the table, or None for a function or a command.
        points: The parameters of the first trials. For coarse_to_fine, only trials independent of all results.
        place: The location of the run that would be resumed or started.
    """

    config: Config
    data: DataSummary | None
    points: list[Params]
    place: RunLocation


def plan(
    config: ConfigSource,
    *,
    target: str | None = None,
    set: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
    reuse: StrPath | None = None,
    accept_changes: bool = False,
    **options: Any,
) -> SearchPlan:
    """Return the `SearchPlan` that `run` would execute for `config`, without training or writing any file.

    Args:
        config: A config as a path or a dict, or a table as a path or a frame.
        target: The table's column to predict.
        set: Values by dotted config key, as with `--set`.
        out: The run's directory. The default is runs/NAME.
        reuse: A run whose compatible trials would be imported, as with `--from`.
        accept_changes: Whether the run would continue although the objective's code was edited.
        **options: The other arguments of `run`, except `quiet`.

    Raises:
        UserError: If the config, the data or an argument is invalid.
    """
    source_run = result(reuse).record if reuse else None
    run_config = resolve_config(config, set, target=target, **options)
    identity = _build_run_identity(source_run)
    prepared, location = prepare_and_locate_run(run_config, out, identity, accept_changes, source_run)
    run_config, search_settings = prepared.config, prepared.config.settings.search
    # A dry run records no results, so the scheduler's window must cover every listed trial.
    study_config = run_config.replace_search_settings(window=DEFAULT_DRY_RUN_TRIALS, early_stopping=False)
    study = Study(study_config, None, prepared.objective.get_sampler_priors)
    default_trials = None if search_settings.sampler_class.IS_GRID else DEFAULT_DRY_RUN_TRIALS
    study.open_round(1, run_config.space, search_settings.trials or default_trials)
    jobs = islice(iter(study.ask, None), study.sampler.predetermined_trial_count)
    data = summarize_objective_data(prepared.objective)
    return SearchPlan(run_config, data, [job.params for job in jobs], location)


def _build_run_identity(source_run: Run | None) -> dict[str, Any]:
    return {"mode": "search", "reused_from": source_run and source_run.manifest.created}


def execute_round(
    context: RunContext, round_number: int, space: SearchSpace, max_trials: int | None, time_limit: float | None
) -> None:
    """Start or resume round `round_number` in `space`, run it to its end, and save the run's outputs."""
    study = context.study
    study.open_round(round_number, space, max_trials, time_limit)
    requeued_numbers = requeue_lost_trials(study)
    space_size = space.count_points(grid=context.config.settings.search.sampler_class.IS_GRID)
    target = _announce_round(context, space_size)
    if not study.current_round.end_reason:
        _wait_for_workers(context)
    with context.open_session(target) as session:
        end_reason = None if study.current_round.end_reason else _run_search_policy(context, session)
        save_final_outputs(session)
    context.save_ranking()
    if end_reason:
        check_lost_trials(study, requeued_numbers, end_reason)
        study.end_round(end_reason)
    if end_reason == "space":
        context.log_info(_describe_exhausted_space(context.run, space_size))


def _announce_round(context: RunContext, space_size: float) -> ProgressTarget:
    """Log the budget and state of the current round of `context.study`, and return the round's `ProgressTarget`."""
    run_directory, settings = context.run.directory, context.config.settings
    round_number, current_round = context.study.round_number, context.study.current_round
    max_trials, time_limit = current_round.max_trials, current_round.time_limit
    trials = context.run.history.trials.values()
    finished_count = sum(trial.round == round_number and not trial.is_user_added for trial in trials)
    is_bounded = max_trials or space_size < MAX_DISPLAYED_SPACE_SIZE
    total_count = min(max_trials or space_size, space_size) if is_bounded else None
    limits = [format_count(int(total_count), "trial")] if total_count else []
    budget = " or ".join([*limits, format_duration(time_limit)] if time_limit else limits)
    if current_round.end_reason:
        context.log_info(
            f"{run_directory} has had its {budget}. A larger budget extends it, unless its space is used up."
        )
    else:
        action = f"Resuming after {finished_count:,} of" if finished_count else "Searching for"
        workers = format_count(context.executor.worker_count, "worker")
        context.log_info(
            f"{action} {budget} in {run_directory} ({settings.search.method}, {settings.strategy} on {workers})."
        )
    label = f"round {round_number}" if round_number > 1 else str(settings.name)
    remaining_seconds = time_limit and time_limit - current_round.elapsed_seconds
    return ProgressTarget(label, finished_count, total_count, remaining_seconds)


def _wait_for_workers(context: RunContext) -> None:
    if not context.executor.wait_until_loaded(COMPILE_NOTICE_DELAY_SECONDS):
        context.log_info("The first search on a machine compiles the trainer. Any time limit starts after that.")
        context.executor.wait_until_loaded()


def _run_search_policy(context: RunContext, session: Session) -> RoundEndReason:
    """Run the current round of `session` and return its end reason. On SearchStopped, save outputs and re-raise."""
    try:
        return SearchPolicy(session).run_round()
    except RunUnavailableError:
        raise
    except SearchStopped:
        with suppress(SearchStopped):  # the same outage may prevent retraining the best trial
            save_final_outputs(session)
        context.save_ranking()
        raise


def _describe_exhausted_space(stored_run: Run, space_size: float) -> str:
    if space_size > MAX_ENUMERABLE_POINTS:
        return "No other point that meets the constraints could be found. Loosen them to go on."
    if any(trial.is_partial for trial in stored_run.history.trials.values()):
        return "The space is used up: every point in it has been tried, and those that were stopped are too far behind."
    return "The space is used up: every point in it has been trained."
