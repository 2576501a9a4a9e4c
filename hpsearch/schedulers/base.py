"""The interface of a trial scheduler, and the suggestions that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from hpsearch.core.job import PruningRule
from hpsearch.core.trial import Params, Trial, TrialStep
from hpsearch.pruners.base import Pruner
from hpsearch.samplers.base import Sampler


class TrialSuggestion(NamedTuple):
    """A new trial, or more epochs of a paused trial.

    Attributes:
        number: The trial's number.
        params: The trial's parameters.
        step: The 1-based index of this suggestion in the run's schedule, or None if the scheduler defines no order.
        last_observed_step: The last step whose result the suggestion depends on.
        pruning_rule: The rule that the worker applies after each epoch, or None to train to the last epoch.
        paused_trial: The trial's result at its last pause, if the suggestion resumes it.
    """

    number: int
    params: Params
    step: int | None = None
    last_observed_step: int = 0
    pruning_rule: PruningRule | None = None
    paused_trial: Trial | None = None


class StudyView(Protocol):
    """The read-only part of a study that a scheduler uses."""

    @property
    def finished_trials(self) -> Mapping[int, Trial]:
        """The latest result of each trial, by trial number."""

    @property
    def finished_steps(self) -> Mapping[int, TrialStep]:
        """The result of each step, by step index."""

    @property
    def pending_trials(self) -> Sequence[Trial]:
        """The trials that an asynchronous study has issued and that have no result yet."""

    def find_free_number(self, after: int | None = None) -> int:
        """Return the lowest unused trial number above `after`, which defaults to the highest number in use."""


class TrialScheduler(ABC):
    """Combines a sampler and a pruner into the sequence of suggestions for one round.

    A scheduler reads results from the study, passes them to its pruner and sampler, and records nothing itself. It
    reads no clock and never suggests the same parameters for two trials.

    Args:
        sampler: The source of candidates for new trials.
        pruner: The pruner that estimates the final loss of partial trials and selects the trials to resume.
        round_number: The number of the round that the suggestions belong to.
        max_trials: The round's budget of new trials, or None for no limit. Trials that the user added do not count.

    Attributes:
        is_space_exhausted: Whether the sampler has no remaining candidates other than duplicates.
    """

    def __init__(self, sampler: Sampler, pruner: Pruner, round_number: int, max_trials: int | None) -> None:
        self.sampler, self.pruner = sampler, pruner
        self.round_number, self.max_trials = round_number, max_trials
        self.is_space_exhausted = False

    @abstractmethod
    def suggest_trial(self, study: StudyView) -> TrialSuggestion | None:
        """Return the next suggestion for `study`, without blocking.

        Return None if the budget or the space is exhausted, or if the next suggestion depends on a pending result.
        """

    def _report_result(self, trial: Trial, can_resume: bool) -> None:
        """Pass `trial` to the pruner, and every loss estimate that changes as a result to the sampler."""
        for updated_trial, estimate in self.pruner.observe_trial(trial, can_resume):
            self.sampler.observe_trial(updated_trial, estimate)
