"""Distinguish failures caused by a trial's parameters from failures caused by the environment.

After consecutive failures, probe jobs test for an outage, in which every trial would fail. A trial whose worker was
lost is recorded as failed, so that the search continues, and the next command retries that trial.
"""

from typing import Literal

from hpsearch.core.errors import NoTrialSucceeded, SearchStopped, UserError, format_trial_numbers
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial, TrialState
from hpsearch.engine.session import JobGenerator, Session
from hpsearch.engine.study import Study
from hpsearch.executors.base import WORKER_LOSS_ERRORS
from hpsearch.samplers.random import select_distant_points
from hpsearch.storage.events import RoundEndReason
from hpsearch.storage.file_names import LOG_FILE

DISTANT_PROBE_COUNT = 3  # points to probe if rerunning a successful trial is impossible or inconclusive
PROBE_TRIAL_NUMBER = 0  # trial numbers start at 1, so a probe cannot overwrite a trial's files

FailureVerdict = Literal["reproducible", "transient", "inconclusive"]


def diagnose_failures(session: Session, space: SearchSpace, failed_trials: list[Trial]) -> JobGenerator[FailureVerdict]:
    """Check that some point of `space` still succeeds, then rerun `failed_trials[0]` and return the verdict.

    The verdict is "reproducible" if the rerun fails, "transient" if it succeeds, and "inconclusive" if the time limit
    truncates a probe.

    Raises:
        SearchStopped: If the outage persists.
        NoTrialSucceeded: If the outage persists and no trial has a score.
    """
    if session.run.history.unverified_failures:  # otherwise a later trial has succeeded
        probe = yield from _probe_environment(session, space, failed_trials)
        if probe and probe.is_truncated:
            return "inconclusive"
    probe = yield from _run_probe(session, failed_trials[0])
    if probe.is_truncated:
        return "inconclusive"
    return "reproducible" if probe.is_retryable_failure else "transient"


def _probe_environment(session: Session, space: SearchSpace, failed_trials: list[Trial]) -> JobGenerator[Trial | None]:
    """Probe a control trial and then distant points of `space` until a probe succeeds. Return the last probe.

    The error of `create_outage_error` is raised if the probes fail, or if the control trial fails with the same error
    type as one of `failed_trials`.
    """
    control_trial, probe = _select_control_trial(session, failed_trials), None
    if control_trial:
        session.reporter.log_info(
            f"{len(failed_trials)} trials in a row failed. Checking that trial {control_trial.number} still works."
        )
        probe = yield from _run_probe(session, control_trial)
        if not probe.is_retryable_failure:
            return probe
        if _get_error_type(probe) in map(_get_error_type, failed_trials):
            raise create_outage_error(session, failed_trials, f"trial {control_trial.number}, which had worked before")
    # A trial may also fail only because it has run before, for example if its output directory must not exist.
    tried_params = [trial.params for trial in session.run.history.trials.values()]
    distant_points = select_distant_points(space, tried_params, DISTANT_PROBE_COUNT)
    for params in distant_points:
        trial = Trial(PROBE_TRIAL_NUMBER, failed_trials[0].round, params, failed_trials[0].seed)
        probe = yield from _run_probe(session, trial)
        if not probe.is_retryable_failure:
            return probe
    if distant_points or not control_trial:
        raise create_outage_error(session, failed_trials, "other points, far from them" if control_trial else None)
    return probe


def _select_control_trial(session: Session, failed_trials: list[Trial]) -> Trial | None:
    """Return the scored trial to rerun as a control, or None if no trial has a score.

    In order of priority, the trial was trained on the current code, is complete or has more epochs than all
    `failed_trials`, is not the best trial, and has the shortest duration.
    """
    history = session.run.history
    max_failed_progress, best_trial = max(trial.progress for trial in failed_trials), history.get_best_trial()

    def get_sort_key(trial: Trial) -> tuple[bool, bool, bool, float]:
        is_too_short = trial.state is not TrialState.COMPLETE and trial.progress <= max_failed_progress
        return trial.has_outdated_code, is_too_short, trial is best_trial, trial.duration_seconds

    scored_trials = [trial for trial in history.ranking.sort_trials(history.trials.values()) if trial.score is not None]
    return min(scored_trials, key=get_sort_key, default=None)


def _run_probe(session: Session, trial: Trial) -> JobGenerator[Trial]:
    """Rerun `trial` and return the result, which is not recorded.

    The probe stops at the same epoch as `trial`, so that both write identical files.
    """
    directory = session.run.directory / "check"  # on the same file system as the trials
    overrides = {"last_epoch": trial.progress} if trial.is_partial else {}
    result = yield session.study.create_job(trial, directory, number=PROBE_TRIAL_NUMBER, **overrides)
    session.artifacts.delete_directory(directory)
    return result.trial


def _get_error_type(trial: Trial) -> str:
    """Return "timeout" if `trial` timed out, or else the letters before the first colon in its last error line.

    For a Python traceback, these letters are the name of the exception class.
    """
    if trial.state is TrialState.TIMED_OUT:
        return "timeout"
    last_line = (trial.error or "").strip().rpartition("\n")[2]
    return "".join(filter(str.isalpha, last_line.partition(":")[0]))


def create_outage_error(session: Session, failed_trials: list[Trial], failed_probe: str | None = None) -> UserError:
    """Return the exception that stops the search after `failed_trials`.

    `failed_probe` describes the probe that also failed, and gives a SearchStopped. None means that no trial has
    succeeded, and gives a NoTrialSucceeded.
    """
    trial = failed_trials[0]
    log_path = session.run.get_trial_directory(trial.number) / LOG_FILE
    log_note = f"Its log is {log_path}. " if log_path.exists() else ""
    details = (
        f"Trial {trial.number}, with {trial.params}:\n\n{trial.error}\n\n"
        f"{log_note}Fix the cause and give the same command again: these failures use no budget. "
        "If that much of the space is expected to fail, raise search.give_up_after."
    )
    if not failed_probe:
        return NoTrialSucceeded(f"No trial succeeded: all {len(session.run.history.trials)} failed. {details}")
    return SearchStopped(
        f"The search stopped: {len(failed_trials)} trials in a row failed, and so did {failed_probe}. {details}"
    )


def _find_lost_trials(study: Study) -> list[Trial]:
    history = study.history
    numbers = {step.trial.number for step in history.steps.values() if step.round == study.round_number}
    trials = [history.trials[number] for number in sorted(numbers)]
    return [trial for trial in trials if trial.error_summary in WORKER_LOSS_ERRORS]


def requeue_lost_trials(study: Study) -> set[int]:
    """Requeue the trials of the current round of `study` whose worker was lost, and return their numbers.

    Requeuing a trial reopens the round.
    """
    numbers = {trial.number for trial in _find_lost_trials(study)}
    if numbers:
        study.requeue_trials(numbers)
    return numbers


def check_lost_trials(study: Study, requeued_numbers: set[int], end_reason: RoundEndReason) -> None:
    """Raise SearchStopped if the current round of `study` has trials whose worker was lost.

    The round stays open, so that `refine` resumes it, unless every lost trial is in `requeued_numbers`. In that case
    the round ends with `end_reason`, because a trial that always crashes its worker must not block later rounds.
    """
    if not (lost_trials := _find_lost_trials(study)):
        return
    numbers = {trial.number for trial in lost_trials}
    # Requeuing a resumed trial restores its score at its last pause.
    study.requeue_trials([trial.number for trial in lost_trials if trial.resume_epochs])
    if numbers <= requeued_numbers:
        study.end_round(end_reason)
        remedy = (
            "This also happened in the previous command, so check whether those parameters exhaust a worker's memory."
        )
    else:
        remedy = "The same command retries the lost trials, which use no budget."
    raise SearchStopped(
        f"The worker was lost during {format_trial_numbers(numbers)}. {lost_trials[0].error_summary} "
        f"The results of the other trials are saved. {remedy}"
    )
