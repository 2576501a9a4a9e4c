"""The interface of a pruner."""

from abc import ABC, abstractmethod

from hpsearch.core.job import OverfittingRule, PruningRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial
from hpsearch.samplers.base import LossEstimate


class Pruner(ABC):
    """Decides when a trial pauses, and which paused trial resumes.

    A pruner runs in the parent process, and gives each job a `PruningRule` that the worker applies after every epoch.

    Every implementation satisfies this contract, which tests/pruners/test_contract.py verifies for each entry of
    `hpsearch.pruners.registry.PRUNERS`:

    - Decisions depend only on the constructor arguments and on the sequence of method calls. A pruner reads no file,
      no clock and no global random state, and does not modify the trials.
    - A `select_` method returns only a paused trial: one whose latest observation was partial, with `can_resume`
      set, and that has not been resumed since. Selecting a trial does not resume it.
    - The loss estimate of a complete trial is its loss, and that of a failed trial is infinite.
    - A rule can be pickled, and is not affected by later observations. A worker imports the rule's module to unpickle
      it, so the built-in rules are in `hpsearch.pruners.rules`, which does not import NumPy.
    - Resuming the trials that `select_trial_to_resume` and `select_remaining_contender` return terminates.
    """

    def __init__(
        self, space: SearchSpace, ranking: Ranking, max_epochs: int | None, overfitting_rule: OverfittingRule | None
    ) -> None:
        """Initialize the pruner.

        Args:
            space: The search space of the current round.
            ranking: The direction, secondary objectives and metric constraints of the search.
            max_epochs: The number of epochs of a fully trained trial, or None if it is not configured.
            overfitting_rule: The rule that detects that a trial's loss will not recover, or None.
        """
        self.space = space
        self.ranking = ranking
        self.max_epochs = max_epochs
        self.overfitting_rule = overfitting_rule

    @classmethod
    @abstractmethod
    def supports_ranking(cls, ranking: Ranking) -> bool:
        """Return whether this pruner supports a search that is ranked by `ranking`."""

    @abstractmethod
    def observe_trial(self, trial: Trial, can_resume: bool) -> list[tuple[Trial, LossEstimate]]:
        """Record the latest result of `trial`, which is a candidate for resumption only if `can_resume`.

        Return `trial` and every other trial whose estimated final loss has changed, each with that estimate.
        """

    @abstractmethod
    def create_rule(self) -> PruningRule | None:
        """Return the pruning rule for a new trial, or None if the trial must train to its last epoch."""

    @abstractmethod
    def select_trial_to_resume(self) -> int | None:
        """Return the number of a paused trial to resume in preference to starting a new trial, or None."""

    @abstractmethod
    def select_remaining_contender(self) -> int | None:
        """Return the number of a paused trial that could still become the best trial, or None.

        The scheduler calls this method when the search space is exhausted.
        """

    @abstractmethod
    def select_best_paused_trial(self) -> int | None:
        """Return the number of the paused trial with the lowest loss, or None if no trial is paused.

        The scheduler calls this method when early stopping is disabled.
        """

    @abstractmethod
    def resume_trial(self, number: int) -> PruningRule | None:
        """Record that trial `number` is no longer paused, and return the rule for its next job."""
