"""A scheduler whose suggestions depend neither on the number of workers nor on the order in which they finish.

A round's schedule is a sequence of steps, each a new trial or more epochs of a paused trial. A step depends on the
results of the steps that precede it by at least the window size, and only on the parameters of the steps since then.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hpsearch.core.trial import Params, Trial, TrialStep, make_params_key
from hpsearch.pruners.base import Pruner
from hpsearch.samplers.base import Sampler
from hpsearch.schedulers.base import StudyView, TrialScheduler, TrialSuggestion


@dataclass(frozen=True)
class WindowOptions:
    """The default size of the scheduling window, and its growth during a search.

    Late in a search, each result changes the surrogate model little, and a larger window reduces worker idle time.

    Attributes:
        min_parallel_size: The smallest default size for more than one worker.
        growth_start_step: The step after which the window may grow.
        growth_rate: The window's size as a fraction of the number of steps after `growth_start_step`.
        max_growth_factor: The largest size as a multiple of the initial size.
    """

    min_parallel_size: int = 5
    growth_start_step: int = 36
    growth_rate: float = 0.6
    max_growth_factor: int = 4

    def compute_size(self, initial_size: int, step: int) -> int:
        """Return the window size after `step`, starting from `initial_size`. An `initial_size` of 1 never grows."""
        max_size = 1 if initial_size == 1 else self.max_growth_factor * initial_size
        return min(max(initial_size, int(self.growth_rate * (step - self.growth_start_step))), max_size)


DEFAULT_WINDOW_OPTIONS = WindowOptions()


def compute_default_window(worker_count: int, options: WindowOptions = DEFAULT_WINDOW_OPTIONS) -> int:
    """Return the initial window size for `worker_count`, which is small so that results are observed early."""
    return 1 if worker_count == 1 else max(options.min_parallel_size, worker_count + 1)


class DeterministicScheduler(TrialScheduler):
    """Schedules steps in a fixed order, and replays the finished steps of an interrupted round.

    Args:
        finished_steps: The steps that have a result so far, by index. Truncated steps are scheduled again.
        early_stopping: Whether trials get a pruning rule. If not, every paused trial is resumed to its last epoch.
        window: The initial number of steps that may be scheduled ahead of their results.
        last_epoch: The epoch at which every trial stops, or None if it is unknown.
        window_options: The constants that control the growth of `window`.

    The other arguments are those of `TrialScheduler`.
    """

    def __init__(
        self,
        sampler: Sampler,
        pruner: Pruner,
        round_number: int,
        max_trials: int | None,
        *,
        finished_steps: Mapping[int, TrialStep],
        early_stopping: bool,
        window: int,
        last_epoch: int | None,
        window_options: WindowOptions = DEFAULT_WINDOW_OPTIONS,
    ) -> None:
        super().__init__(sampler, pruner, round_number, max_trials)
        self._early_stopping, self._last_epoch = early_stopping, last_epoch or math.inf
        self._initial_window, self._window_options = window, window_options
        self._uses_results = sampler.IS_ADAPTIVE or early_stopping
        self._remaining_budget = max_trials or math.inf
        self._has_stopped_sampling = False
        self._last_trial_number = 0
        self._scheduled_keys: set[str] = set()
        self._latest_step_by_trial = {step.trial.number: index for index, step in sorted(finished_steps.items())}
        # The latest result of each trial that the next step may depend on, by trial number.
        self._observed_trials: dict[int, Trial] = {}
        # The parameters of each scheduled step that has not been observed, or None if the step resumes a trial.
        self._unobserved_steps: dict[int, Params | None] = {}
        self._rescheduled: list[TrialSuggestion] = []
        # This round continues after the last step of any other round. A later step index that has no result was
        # running when this round was interrupted.
        self._last_step = max(
            (index for index, step in finished_steps.items() if step.round != round_number), default=0
        )
        self._replay_earlier_steps(finished_steps)

    def _replay_earlier_steps(self, finished_steps: Mapping[int, TrialStep]) -> None:
        """Observe the `finished_steps` up to `_last_step`, and reschedule the truncated steps of this round."""
        for index in sorted(index for index in finished_steps if index <= self._last_step):
            trial = finished_steps[index].trial
            if finished_steps[index].round == self.round_number:
                paused_trial = self._observed_trials.get(trial.number)
                if not paused_trial:
                    self._remaining_budget -= 1
                if trial.is_truncated:
                    suggestion = TrialSuggestion(trial.number, trial.params, index, paused_trial=paused_trial)
                    self._rescheduled.append(suggestion)
            self._register_trial(trial.number, trial.params)
            self._observe_trial(trial)

    def suggest_trial(self, study: StudyView) -> TrialSuggestion | None:
        if self._rescheduled:
            return self._rescheduled.pop(0)
        while self._observe_steps(study, self._last_step + 1 - self._window_size):
            recorded_step = study.finished_steps.get(self._last_step + 1)
            if not recorded_step:
                return self._select_next_step(study)
            trial = recorded_step.trial
            if not self._observe_steps(study, recorded_step.last_observed_step):
                return None
            if self._remaining_budget <= 0 and trial.number not in self._observed_trials:
                return None
            suggestion = self._schedule_step(trial.number, trial.params)
            if trial.is_truncated:
                return suggestion
        return None

    @property
    def _window_size(self) -> int:
        return self._window_options.compute_size(self._initial_window, self._last_step)

    def _select_next_step(self, study: StudyView) -> TrialSuggestion | None:
        """Schedule and return the paused trial that the pruner selects, or else a new trial, or else return None."""
        while True:
            if self._early_stopping:
                paused_number = self.pruner.select_trial_to_resume()
            else:
                paused_number = self.pruner.select_best_paused_trial()
            if not self._is_available(paused_number) and (suggestion := self._schedule_new_trial(study)):
                return suggestion
            if not paused_number and self.is_space_exhausted:
                paused_number = self.pruner.select_remaining_contender()
            if paused_number and self._is_available(paused_number):
                return self._schedule_step(paused_number, self._observed_trials[paused_number].params)
            # If the space is exhausted, the next unobserved result is observed before the selection is repeated.
            if not (self.is_space_exhausted and self._unobserved_steps):
                return None
            if not self._observe_steps(study, next(iter(self._unobserved_steps))):
                return None

    def _is_available(self, paused_number: int | None) -> bool:
        """Return whether no later recorded step resumes trial `paused_number`.

        Such a step exists if a retrained step's result differs from that of its earlier attempt.
        """
        return paused_number is not None and self._latest_step_by_trial.get(paused_number, 0) <= self._last_step

    def _schedule_new_trial(self, study: StudyView) -> TrialSuggestion | None:
        # With an exhausted budget, `is_space_exhausted` is still computed, because resumption depends on it.
        if self._has_stopped_sampling or not (self._remaining_budget > 0 or self._early_stopping):
            return None
        number = study.find_free_number(after=self._last_trial_number)
        pending_params = [params for params in self._unobserved_steps.values() if params]
        candidates = self.sampler.generate_candidates(number, pending_params)
        params = next((params for params in candidates if make_params_key(params) not in self._scheduled_keys), None)
        if params is not None and self._remaining_budget > 0:
            return self._schedule_step(number, params)
        self._has_stopped_sampling, self.is_space_exhausted = True, params is None
        return None

    def _schedule_step(self, number: int, params: Params) -> TrialSuggestion:
        """Append a step for trial `number` and return its suggestion, which resumes the trial if it was observed."""
        paused_trial = self._observed_trials.get(number)
        last_observed_step = next(iter(self._unobserved_steps), self._last_step + 1) - 1
        self._last_step += 1
        if not paused_trial:
            self._remaining_budget -= 1
        self._register_trial(number, params)
        if self._uses_results:
            self._unobserved_steps[self._last_step] = None if paused_trial else params
        rule = self.pruner.resume_trial(number) if paused_trial else self.pruner.create_rule()
        pruning_rule = rule if self._early_stopping else None
        return TrialSuggestion(number, params, self._last_step, last_observed_step, pruning_rule, paused_trial)

    def _register_trial(self, number: int, params: Params) -> None:
        self._last_trial_number = max(self._last_trial_number, number)
        self._scheduled_keys.add(make_params_key(params))

    def _observe_steps(self, study: StudyView, last_index: int) -> bool:
        """Observe the results of the steps up to `last_index` in order. Return False if one of them is pending."""
        while (index := next(iter(self._unobserved_steps), last_index + 1)) <= last_index:
            step = study.finished_steps.get(index)
            if not step or step.trial.is_truncated:
                return False
            del self._unobserved_steps[index]
            self._observe_trial(step.trial)
        return True

    def _observe_trial(self, trial: Trial) -> None:
        self._observed_trials[trial.number] = trial
        is_paused = trial.is_partial and not trial.is_truncated and trial.progress < self._last_epoch
        self._report_result(trial, can_resume=is_paused and self.sampler.space.contains_params(trial.params))
