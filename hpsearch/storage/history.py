"""Define the state of a run, which is reconstructed by replaying its events."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import assert_never

from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial, TrialState, TrialStep
from hpsearch.objectives.supervised import ModelEvaluation
from hpsearch.storage import events
from hpsearch.storage.events import StageFinished, StagesRequested


class StageTree(dict[int, StageFinished]):
    """Hold the stages of a babysit model, by stage number.

    The stages form a tree, because a rollback starts a new branch. Stage 0 is the untrained model and has no entry.
    """

    head = 0  # the stage from which training continues
    pending_request: StagesRequested | None = None  # the babysit command that has not finished, if any

    def add_stage(self, stage: StageFinished) -> None:
        self[stage.number] = stage
        self.head = stage.parent_number if stage.trial.has_diverged else stage.number

    def get_lineage(self, number: int) -> list[StageFinished]:
        """Return the ancestors of stage `number`, oldest first, followed by that stage."""
        lineage = []
        while number:
            lineage.append(self[number])
            number = self[number].parent_number
        return lineage[::-1]

    def get_current_branch(self) -> list[StageFinished]:
        return self.get_lineage(self.head)

    def find_best_stage(self, ranking: Ranking) -> int:
        """Return the number of the best stage on the current branch under `ranking`, or 0 if the branch is empty."""
        if not self.head:
            return 0
        return min(self.get_current_branch(), key=lambda stage: ranking.compute_loss(stage.trial)).number

    def to_trial(self, ranking: Ranking) -> Trial:
        """Return one trial with the current branch's best score under `ranking`.

        Its curve covers the current branch. Its epoch count and duration are the sums over all stages.
        """
        seconds = sum(stage.trial.duration_seconds for stage in self.values())
        trial = replace(
            self[self.find_best_stage(ranking) or len(self)].trial,
            curve=[score for stage in self.get_current_branch() for score in stage.trial.curve],
            epoch_count=sum(stage.trial.epoch_count for stage in self.values()),
            duration_seconds=seconds,
            finished_at=seconds,
        )
        if not self.head:
            state = TrialState.DIVERGED if trial.has_diverged else TrialState.FAILED
            trial.mark_failed(trial.error or "No stage has been kept.", state)
        return trial


@dataclass
class Round:
    """Hold the search space, budget and progress of one round. `end_reason` is None while the round is open."""

    space: SearchSpace
    max_trials: int | None
    time_limit: float | None
    end_reason: events.RoundEndReason | None = None
    elapsed_seconds: float = 0.0


@dataclass
class History:
    """Hold the state of a run after all events so far.

    Attributes:
        ranking: The order of the trials.
        save_event: The callback that persists each event that is passed to `record_event`.
        trials: The latest result of each trial, by trial number.
        steps: The finished steps, by step index.
        partial_seed_results: The finished seeds of unfinished steps under `repeats`, by trial number and seed.
        pending_trials: The trials that `ask` issued and `tell` has not completed, by trial number.
        rounds: The rounds, by round number.
        confirmation_repeats: The repeats that `confirm` has trained with the current code, by trial number and seed.
        confirmation: The latest confirmation. `get_valid_confirmation` checks whether it still applies.
        confirmed_repeats: The value of `confirmation_repeats` when `confirmation` was recorded.
        confirmation_seed_counts: The seed counts of all confirmations so far.
        evaluations_by_trial: The latest evaluation of a final model, by the number of its best trial.
        evaluations: The evaluations of all final models, oldest first.
        has_new_trials: Whether a trial has finished since the last of `evaluations`.
        stages: The babysit stages.
        source_digests: The recorded digest of each source file.
        accepted_changes: The names of the files whose changes the user has accepted.
        unverified_failures: The numbers of the failed trials for which the environment has not been ruled out as the
            cause.
        elapsed_seconds: The total search time, across resumes.
    """

    ranking: Ranking
    save_event: Callable[[events.AnyEvent], None] = lambda event: None
    trials: dict[int, Trial] = field(default_factory=dict)
    steps: dict[int, TrialStep] = field(default_factory=dict)
    partial_seed_results: dict[int, dict[int, Trial]] = field(default_factory=dict)
    pending_trials: dict[int, events.TrialAsked] = field(default_factory=dict)
    rounds: dict[int, Round] = field(default_factory=dict)
    confirmation_repeats: dict[tuple[int, int], Trial] = field(default_factory=dict)
    confirmation: events.FinalistsConfirmed | None = None
    confirmed_repeats: dict[tuple[int, int], Trial] = field(default_factory=dict)
    confirmation_seed_counts: set[int] = field(default_factory=set)
    evaluations_by_trial: dict[int, events.ModelEvaluated] = field(default_factory=dict)
    evaluations: list[events.ModelEvaluated] = field(default_factory=list)
    has_new_trials: bool = False
    stages: StageTree = field(default_factory=StageTree)
    source_digests: dict[str, str | None] = field(default_factory=dict)
    accepted_changes: list[str] = field(default_factory=list)
    unverified_failures: set[int] = field(default_factory=set)
    elapsed_seconds: float = 0.0
    # All (step index, step) pairs of each trial, so that requeuing a failure can restore the previous step.
    _steps_by_trial: dict[int, list[tuple[int, TrialStep]]] = field(default_factory=dict)

    def record_event(self, event: events.AnyEvent) -> None:
        """Persist `event`, and then apply it."""
        self.save_event(event)
        self.replay_events([event])

    def replay_events(self, saved_events: Iterable[events.AnyEvent]) -> None:
        """Apply `saved_events` in order, without persisting them."""
        for event in saved_events:
            self._apply_event(event)
        if self.stages:
            self.trials[1] = self.stages.to_trial(self.ranking)
            self.elapsed_seconds = self.trials[1].duration_seconds

    def _apply_event(self, event: events.AnyEvent) -> None:
        match event:
            case events.TrialFinished():
                self._add_finished_trial(event)
                self.has_new_trials = True
            case events.TrialAsked(trial):
                if trial.number not in self.trials:
                    self.pending_trials[trial.number] = event
            case events.SeedFinished(trial):
                self.partial_seed_results.setdefault(trial.number, {})[trial.seed] = trial
            case events.TrialsReused():
                self._add_reused_trials(event)
            case events.RoundOpened():
                self._open_round(event)
            case events.RoundEnded():
                self._end_round(event)
            case events.FailuresRequeued(trial_numbers):
                self._requeue_trials(trial_numbers)
            case events.FailuresAccepted():
                self.unverified_failures.clear()
            case events.TrialRescored():
                self._rescore_trial(event)
            case events.SourcesRecorded(digests):
                self.source_digests |= digests
            case events.ChangesAccepted(changed_files):
                self._accept_changes(changed_files)
            case events.RepeatFinished(trial):
                self.confirmation_repeats[trial.number, trial.seed] = trial
            case events.FinalistsConfirmed():
                self._set_confirmation(event)
            case events.ModelEvaluated():
                self.evaluations_by_trial[event.trial_number] = event
                self.evaluations.append(event)
                self.has_new_trials = False
            case events.StageFinished():
                self.stages.add_stage(event)
            case events.StagesRequested(arguments):
                self.stages.pending_request = event if arguments else None
            case events.StageRolledBack(stage_number):
                self.stages.head = stage_number
            case _:
                assert_never(event)

    def _add_finished_trial(self, event: events.TrialFinished) -> None:
        trial = event.trial
        trial_steps = self._steps_by_trial.setdefault(trial.number, [])
        if event.step is not None:
            index, step = event.step, TrialStep(event.round, event.last_observed_step, trial)
        elif trial_steps:
            index, previous_step = trial_steps[-1]
            step = previous_step._replace(trial=trial)
        else:
            index, step = trial.number, TrialStep(trial.round, event.last_observed_step, trial)
        trial_steps.append((index, step))
        self.trials[trial.number], self.steps[index] = trial, step
        self.pending_trials.pop(trial.number, None)
        self._advance_elapsed_time(step.round, trial.finished_at)
        if not trial.is_truncated:
            self.partial_seed_results.pop(trial.number, None)
        if trial.is_retryable_failure:
            self.unverified_failures.add(trial.number)
        elif self.unverified_failures:
            # `trial` had no retryable failure, so the environment did not cause the failures of lower-numbered trials.
            self.unverified_failures = {number for number in self.unverified_failures if number > trial.number}

    def _add_reused_trials(self, event: events.TrialsReused) -> None:
        for trial in event.trials:
            self._add_finished_trial(events.TrialFinished(trial))
        self.confirmation_repeats = {(repeat.number, repeat.seed): repeat for repeat in event.repeats}
        if event.confirmation:
            self._set_confirmation(event.confirmation)
        self.confirmation_repeats = {
            key: repeat for key, repeat in self.confirmation_repeats.items() if not repeat.has_outdated_code
        }

    def _open_round(self, event: events.RoundOpened) -> None:
        elapsed_seconds = self.rounds[event.round].elapsed_seconds if event.round in self.rounds else 0.0
        self.rounds[event.round] = Round(event.space, event.max_trials, event.time_limit, None, elapsed_seconds)

    def _end_round(self, event: events.RoundEnded) -> None:
        self.rounds[event.round].end_reason = event.reason
        self.unverified_failures.clear()
        self._advance_elapsed_time(event.round, event.ended_at)

    def _rescore_trial(self, event: events.TrialRescored) -> None:
        trial = replace(self.trials[event.trial_number], score=event.score, metrics=event.metrics, curve=event.curve)
        if trial.seed_results:
            trial = trial.average_seed_results([(event.score, event.metrics), *trial.seed_results[1:]])
        self.trials[event.trial_number] = trial

    def _accept_changes(self, changed_files: list[str]) -> None:
        self.accepted_changes += [name for name in changed_files if name not in self.accepted_changes]
        # Later means must not combine results of the old code with results of the new code.
        self.confirmation_repeats.clear()
        self.partial_seed_results.clear()
        step_trials = [step.trial for step in self.steps.values()]
        stage_trials = [stage.trial for stage in self.stages.values()]
        for trial in [*self.trials.values(), *self.confirmed_repeats.values(), *step_trials, *stage_trials]:
            trial.has_outdated_code = True

    def _set_confirmation(self, event: events.FinalistsConfirmed) -> None:
        self.confirmation, self.confirmed_repeats = event, dict(self.confirmation_repeats)
        self.confirmation_seed_counts.add(event.seed_count)
        for number, score, metrics in event.mean_results:
            self.trials[number].confirmed_result = score, metrics

    def _requeue_trials(self, trial_numbers: list[int]) -> None:
        """Remove the failed last step of each of `trial_numbers`, and reopen the round of the last such step.

        The time since the last remaining trial finished is subtracted from the elapsed time of the round and of the
        run.
        """
        failed_steps = [self._remove_last_step(number) for number in trial_numbers if number in self.trials]
        self.unverified_failures -= set(trial_numbers)
        if failed_steps and failed_steps[-1].round in self.rounds:
            failed_round = self.rounds[failed_steps[-1].round]
            last_finished_at = max((trial.finished_at for trial in self.trials.values()), default=0.0)
            failed_seconds = min(failed_round.elapsed_seconds, self.elapsed_seconds - last_finished_at)
            failed_round.end_reason = None
            failed_round.elapsed_seconds -= failed_seconds
            self.elapsed_seconds -= failed_seconds

    def _remove_last_step(self, trial_number: int) -> TrialStep:
        """Remove and return the last step of trial `trial_number`, and restore any earlier paused or truncated step."""
        trial_steps = self._steps_by_trial[trial_number]
        index, removed_step = trial_steps.pop()
        del self.trials[trial_number], self.steps[index]
        if trial_steps:
            index, step = trial_steps[-1]
            self.trials[trial_number], self.steps[index] = step.trial, step
        return removed_step

    def _advance_elapsed_time(self, round_number: int | None, elapsed_seconds: float) -> None:
        if elapsed_seconds > self.elapsed_seconds and round_number in self.rounds:
            self.rounds[round_number].elapsed_seconds += elapsed_seconds - self.elapsed_seconds
            self.elapsed_seconds = elapsed_seconds

    @property
    def last_round(self) -> int:
        return max(self.rounds, default=0)

    def compute_union_space(self) -> SearchSpace:
        """Return the smallest search space that contains the spaces of all rounds."""
        spaces = [self.rounds[number].space for number in sorted(self.rounds)]
        return reduce(SearchSpace.compute_union, spaces) if spaces else SearchSpace([])

    def get_valid_confirmation(self) -> events.FinalistsConfirmed | None:
        return get_valid_confirmation(self.trials, self.ranking, self.confirmation)

    def rank_trials(self, limit: int | None = None) -> list[Trial]:
        return rank_trials(self.trials, self.ranking, self.confirmation, limit)

    def get_best_trial(self) -> Trial | None:
        return next(filter(self.ranking.is_feasible, self.rank_trials(limit=1)), None)

    def compute_pareto_front(self) -> list[Trial]:
        return self.ranking.compute_pareto_front(self.trials.values())

    @property
    def has_scored_trial(self) -> bool:
        """Return whether any trial has a score, even an infeasible trial."""
        return any(trial.score is not None for trial in self.trials.values())

    @property
    def best_score(self) -> float | None:
        """Return the score of the best trial, or None if no trial is feasible.

        After `confirm`, the score is the mean on new seeds, which is free of selection bias.
        """
        if confirmation := self.get_valid_confirmation():
            return confirmation.finalists[0]["mean"]
        return best_trial.score if (best_trial := self.get_best_trial()) else None

    @property
    def best_stage(self) -> int:
        return self.stages.find_best_stage(self.ranking)

    def get_evaluation_event(self) -> events.ModelEvaluated | None:
        """Return the evaluation event that matches the best trial, its score and the best stage, or None."""
        best_trial = self.get_best_trial()
        if not best_trial or not (event := self.evaluations_by_trial.get(best_trial.number)):
            return None
        return event if event.score == best_trial.score and event.stage_number in (None, self.best_stage) else None

    def get_model_evaluation(self) -> ModelEvaluation:
        """Return the evaluation of the current final model, or an empty evaluation if there is none yet."""
        return event.evaluation if (event := self.get_evaluation_event()) else ModelEvaluation()


def get_valid_confirmation(
    trials: Mapping[int, Trial], ranking: Ranking, confirmation: events.FinalistsConfirmed | None
) -> events.FinalistsConfirmed | None:
    """Return `confirmation` if the best of `trials` under `ranking` is a feasible finalist, and otherwise None."""
    if confirmation is None or not trials:
        return None
    [best_trial] = ranking.sort_trials(trials.values(), limit=1)
    is_finalist = any(finalist["trial"] == best_trial.number for finalist in confirmation.finalists)
    return confirmation if is_finalist and ranking.is_feasible(best_trial) else None


def rank_trials(
    trials: Mapping[int, Trial],
    ranking: Ranking,
    confirmation: events.FinalistsConfirmed | None,
    limit: int | None = None,
) -> list[Trial]:
    """Return the best `limit` of `trials`, best first. If `limit` is None, return all trials.

    If `confirmation` is valid, its feasible finalists come first, ordered by mean score. The remaining trials follow in
    the order of `ranking`.
    """
    confirmation = get_valid_confirmation(trials, ranking, confirmation)
    finalist_numbers = [finalist["trial"] for finalist in confirmation.finalists] if confirmation else []
    finalist_numbers = [
        number for number in finalist_numbers if number in trials and ranking.is_feasible(trials[number])
    ]
    other_trials = [
        trial for trial in ranking.sort_trials(trials.values(), limit) if trial.number not in finalist_numbers
    ]
    return [*map(trials.__getitem__, finalist_numbers), *other_trials][:limit]
