"""Issue externally trained trials, and record their results. The caller must hold the run's lock."""

import math
import time

from hpsearch.core.errors import SearchStopped, UserError, format_list
from hpsearch.core.job import Job
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.secrets import SecretMasker
from hpsearch.core.trial import Metrics, Params, Trial, TrialState, filter_storable_metrics
from hpsearch.engine.study import Study, StudySettings
from hpsearch.storage.run import Run

# (metric name, value) pairs. Values whose name is None are matched by position to the config's metrics.
Scores = list[tuple[str | None, float]]


def _create_study(run: Run, seed: int = 0) -> Study:
    """Return a `Study` attached to the ask-and-tell `run`, for operations that need neither config nor sampler."""
    study = Study(StudySettings(run.history.ranking, seed, is_asynchronous=True))
    study.attach_run(run)
    return study


def open_external_round(run: Run, space: SearchSpace, max_trials: int | None) -> None:
    """Open the next round of `run` in `space`, with a budget of `max_trials`."""
    _create_study(run).open_round(run.history.last_round + 1, space, max_trials)


def issue_external_user_trial(run: Run, params: Params) -> Job:
    """Return the job of a new trial of `run` with `params`, outside every round's budget."""
    return _create_study(run, seed=run.manifest.search["seed"][0]).issue_user_trial(params)


def issue_external_trial(study: Study, run: Run, initial_space: SearchSpace, initial_budget: int | None) -> Job:
    """Return the next job of the latest round of `run`. Round 1 has `initial_space` and `initial_budget`.

    Raises:
        SearchStopped: If the round's budget or its search space is exhausted.
    """
    study.attach_run(run)
    round_number, space, budget = run.history.last_round or 1, initial_space, initial_budget
    if round_number > 1:
        space, budget = run.history.rounds[round_number].space, run.history.rounds[round_number].max_trials
    study.open_round(round_number, space, budget)
    if job := study.ask():
        return job
    if study.scheduler.is_space_exhausted:
        raise SearchStopped(f"The search space of {run.directory} is exhausted: every point in it has been issued.")
    remedy = "Raise search.trials" if round_number == 1 else "Refine it again"
    raise SearchStopped(f"Run {run.directory} has issued all of its {budget:,} trials. {remedy} for more.")


def record_external_result(run: Run, number: int, scores: Scores, failure_message: str | None) -> None:
    """Record `scores` for trial `number` of `run`, or its failure if `failure_message` is not None.

    Raises:
        UserError: If the trial is not pending, or if `scores` do not match the run's metrics.
    """
    _check_trial_is_pending(run, number)
    event, now = run.history.pending_trials[number], time.time()
    trial = event.trial
    if failure_message is not None:
        trial.mark_failed(SecretMasker().mask_text(failure_message) or "It was told as failed.")
    else:
        _apply_metrics(trial, run, _match_scores_to_metrics(run, scores))
    trial.duration_seconds = round(max(0.0, now - event.asked_at), 6)
    trial.finished_at = round(max(0.0, now - run.manifest.created), 4)
    _create_study(run).tell(trial)


def _check_trial_is_pending(run: Run, number: int) -> None:
    if trial := run.history.trials.get(number):
        recorded = "it failed" if trial.score is None else f"{run.metric} {trial.score:.6g}"
        raise UserError(f"Trial {number} of {run.directory} already has a result: {recorded}. Nothing was changed.")
    if number not in (pending_trials := run.history.pending_trials):
        allowed = f"Pending trials: {format_list(pending_trials, 10)}" if pending_trials else "No trial is pending"
        raise UserError(f"Run {run.directory} has no trial {number}. {allowed}.")


def _list_required_metrics(run: Run) -> list[str]:
    return list(dict.fromkeys([run.metric, *run.history.ranking.required_metrics]))


def _match_scores_to_metrics(run: Run, scores: Scores) -> Metrics:
    """Return `scores` keyed by metric name. Names are matched case-insensitively to the required metrics of `run`."""
    required_names = _list_required_metrics(run)
    if not run.manifest.metric and len(scores) == 1:  # the config names no metric, so any name denotes the score
        scores = [(None, scores[0][1])]
    canonical_names = {name.lower(): name for name in required_names}
    positional_values = [value for name, value in scores if not name]
    named_values = [(canonical_names.get(name.lower(), name), value) for name, value in scores if name]
    metrics = dict([*zip(required_names, positional_values, strict=False), *named_values])
    if len(metrics) < len(scores):
        raise UserError(
            f"The result has too many values: got {len(scores)}, but run {run.directory} takes one for each of: "
            f"{format_list(required_names)}."
        )
    if missing_names := [name for name in required_names if name not in metrics]:
        example = " ".join(f"{name}=NUMBER" for name in required_names)
        raise UserError(f"The result has no value for {format_list(missing_names)}. Pass {example}, or --failed.")
    return metrics


def _apply_metrics(trial: Trial, run: Run, metrics: Metrics) -> None:
    """Store `metrics` in `trial`, or mark it as diverged if a required metric is not finite."""
    required_names = _list_required_metrics(run)
    for name in required_names:
        if not math.isfinite(metrics[name]):
            trial.mark_failed(f"Diverged: {name} was {metrics[name]}.", TrialState.DIVERGED)
            return
    trial.score, trial.metrics = metrics[run.metric], filter_storable_metrics(metrics, required_names)
    trial.epoch_count, trial.curve = 1, [trial.score]
