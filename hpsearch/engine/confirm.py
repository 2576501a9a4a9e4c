"""Train the finalists on the same new seeds, and rank them by their mean scores."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from hpsearch.analysis.significance import compute_significance_level, find_shared_seeds, rank_finalists
from hpsearch.core.errors import NoTrialSucceeded, SearchStopped, UserError
from hpsearch.core.job import Job, JobResult
from hpsearch.core.ranking import Ranking
from hpsearch.core.trial import Trial, average_metrics
from hpsearch.engine.session import JobGenerator, Policy, Session
from hpsearch.storage.events import FinalistsConfirmed
from hpsearch.storage.history import History

MIN_SHARED_SEEDS = 2
MAX_ATTEMPTS = 2  # the maximum number of attempts per repeat in one command
DEFAULT_FINALIST_COUNT = 3
DEFAULT_PARETO_FINALIST_COUNT = 8


def select_finalists(history: History, max_count: int | None) -> list[int]:
    """Return the numbers of at most `max_count` best trials of `history`. None selects the default count.

    With several objectives, the finalists are evenly spaced trials of the Pareto front. If that has only one trial, the
    next best trial is added.
    """
    top_trials = history.ranking.select_top_trials(history.trials.values(), max_count or DEFAULT_FINALIST_COUNT)
    top_numbers = [trial.number for trial in top_trials]
    if not history.ranking.secondary_objectives:
        return top_numbers
    pareto_front = history.compute_pareto_front()
    count = min(max_count or DEFAULT_PARETO_FINALIST_COUNT, len(pareto_front))
    indexes = np.linspace(0, len(pareto_front) - 1, count).round().astype(int).tolist()
    pareto_numbers = [pareto_front[index].number for index in indexes]
    return list(dict.fromkeys([*pareto_numbers, *top_numbers]))[: max(2, count)]


def compare_finalists(
    repeats: Mapping[int, list[Trial]], ranking: Ranking, significance_level: float, is_unseeded: bool
) -> FinalistsConfirmed | None:
    """Return the finalists ranked by mean score, or None if fewer than `MIN_SHARED_SEEDS` seeds are comparable.

    `repeats` maps each finalist's trial number to its repeats, on the same seeds in the same order. `is_unseeded` is
    True if the objective does not accept a seed.
    """
    seeds = [repeat.seed for repeat in next(iter(repeats.values()))]
    losses = np.array([list(map(ranking.compute_loss, row)) for row in repeats.values()])
    has_diverged = np.array([[repeat.has_diverged for repeat in row] for row in repeats.values()])
    is_unstable = has_diverged.mean(axis=1) > 0.5  # caused by the finalist's parameters, not by the machine
    is_shared = find_shared_seeds(losses, is_unstable)
    if is_shared.sum() < MIN_SHARED_SEEDS:
        return None
    mean_metrics = {
        number: average_metrics([repeat.metrics for repeat in compress(row, is_shared)])
        for number, row in repeats.items()
    }
    finalists = rank_finalists(
        list(repeats), losses, ranking, is_unstable, list(mean_metrics.values()), significance_level
    )
    mean_results = [
        (finalist["trial"], mean_score, mean_metrics[finalist["trial"]])
        for finalist in finalists
        if (mean_score := finalist["mean"]) is not None
    ]
    compared_losses = losses[~is_unstable][:, is_shared]
    return FinalistsConfirmed(
        finalists=finalists,
        seed_count=len(seeds),
        significance_level=significance_level,
        is_unseeded=is_unseeded,
        has_constant_scores=bool(np.all(compared_losses == compared_losses[:, :1])),
        metrics=mean_metrics[finalists[0]["trial"]],
        excluded_seed_count=len(seeds) - int(is_shared.sum()),
        mean_results=mean_results if ranking.required_metrics else [],
        seed_values=seeds,
    )


class ConfirmPolicy(Policy):
    """Trains each trial in `finalist_numbers` on `seed_count` seeds, except for repeats that are already recorded."""

    def __init__(self, session: Session, finalist_numbers: list[int], seed_count: int) -> None:
        self._session, self._history = session, session.run.history
        if len(finalist_numbers) < 2:
            kind = "feasible trials" if self._history.ranking.metric_constraints else "trials with a score"
            raise UserError(f"confirm needs two {kind}, but {session.run.directory} has {len(finalist_numbers)}.")
        self._finalist_numbers = finalist_numbers
        self._seeds = session.study.derive_confirmation_seeds(seed_count)
        self._queued_repeats: list[tuple[int, int]] = []  # pairs of a trial number and a seed
        self._consecutive_failures: list[Trial] = []

    def confirm_finalists(self) -> None:
        """Train the missing repeats, and record the comparison of the finalists.

        Raises:
            SearchStopped: If too many repeats failed for a comparison.
            NoTrialSucceeded: If all repeats failed.
        """
        session, history = self._session, self._history
        for _ in range(MAX_ATTEMPTS):
            self._queued_repeats = self._list_missing_repeats()
            session.run_policy(self)
        if self._has_outage:
            raise self._create_failure_error(self._consecutive_failures[0])
        repeats = {
            number: [history.confirmation_repeats[number, seed] for seed in self._seeds]
            for number in self._finalist_numbers
        }
        earlier_test_count = sum(seed_count < len(self._seeds) for seed_count in history.confirmation_seed_counts)
        significance_level = compute_significance_level(earlier_test_count)
        confirmation = compare_finalists(
            repeats, history.ranking, significance_level, is_unseeded=not session.objective.accepts_seed
        )
        if not confirmation:
            failures = [repeat for row in repeats.values() for repeat in row if repeat.error]
            raise self._create_failure_error(min(failures, key=lambda repeat: repeat.has_diverged))
        session.run_generator(self._complete_truncated_trial(history.trials[confirmation.finalists[0]["trial"]]))
        history.record_event(confirmation)

    def get_next_job(self) -> Job | None:
        if not self._queued_repeats or self._has_outage:
            return None
        number, seed = self._queued_repeats.pop(0)
        directory = self._get_repeat_directory(number, seed)
        return self._session.study.create_job(self._history.trials[number], directory, seed=seed)

    def handle_result(self, result: JobResult) -> None:
        session, repeat = self._session, result.trial
        self._consecutive_failures = [*self._consecutive_failures, repeat] if repeat.is_retryable_failure else []
        session.study.record_confirmation_repeat(repeat)
        session.reporter.report_trial(repeat)
        if session.config.settings.keep is not None:
            session.artifacts.prune_directory(self._get_repeat_directory(repeat.number, repeat.seed))

    def _list_missing_repeats(self) -> list[tuple[int, int]]:
        repeats = self._history.confirmation_repeats
        keys = [(number, seed) for seed in self._seeds for number in self._finalist_numbers]
        return [key for key in keys if key not in repeats or repeats[key].is_retryable_failure]

    @property
    def _has_outage(self) -> bool:
        """Whether at least `search.give_up_after` consecutive repeats have failed, including one of every finalist."""
        if len(self._consecutive_failures) < self._session.config.settings.search.give_up_after:
            return False
        return {trial.number for trial in self._consecutive_failures} == set(self._finalist_numbers)

    def _get_repeat_directory(self, number: int, seed: int) -> Path:
        return self._session.run.directory / "repeats" / f"{number}-{self._seeds.index(seed) + 1}"

    def _complete_truncated_trial(self, best_trial: Trial) -> JobGenerator[None]:
        """Retrain `best_trial` if it was truncated, so that its model and files match its fully trained repeats."""
        if not best_trial.is_truncated:
            return
        session, run = self._session, self._session.run
        session.reporter.log_info(f"Training trial {best_trial.number} to its end, as the time limit cut it.")
        session.artifacts.begin_continuation(best_trial)
        directory = run.get_trial_directory(best_trial.number)
        result = yield session.study.create_job(best_trial, directory, max_model_loss=math.inf)
        if result.trial.score is None:
            raise self._create_failure_error(result.trial)
        session.save_model(result, run.get_model_path(result.trial))
        session.study.tell(replace(result.trial, finished_at=best_trial.finished_at))

    def _create_failure_error(self, failed_repeat: Trial) -> UserError:
        has_score = any(repeat.score is not None for repeat in self._history.confirmation_repeats.values())
        error_class = SearchStopped if has_score else NoTrialSucceeded
        return error_class(
            "Too many repeats failed to compare the finalists, so the ranking is unchanged. "
            f"Trial {failed_repeat.number}, on seed {failed_repeat.seed}:\n\n{failed_repeat.error}\n\n"
            "Fix the cause and give the same command again, which trains only those repeats."
        )
