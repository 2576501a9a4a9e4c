"""The interface of a sampler, and the inputs that a sampler receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from hpsearch.core.job import OverfittingRule
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Metrics, Params, Trial

SECONDS_METRIC = "seconds"


@dataclass(frozen=True)
class SamplerPriors:
    """Information about the objective that is available before the first trial.

    Attributes:
        initial_points: Parameter sets that are known to perform well. They are evaluated first.
        prefers_local_search: Whether the optimum is expected to lie near `initial_points`.
        estimate_cost: A function that returns the relative training cost of n points, with shape (n,). Its argument
            maps each tunable parameter's name to the unit-cube coordinates of the points, with shape (n,).
        cost_metric: The name of a metric, or `SECONDS_METRIC`, from which the cost is learned instead.
        overfitting_rule: The rule that detects that a trial's loss will not recover.
        compute_static_metrics: A function that returns the metrics that depend only on a trial's parameters.
        ranking: The direction, secondary objectives and metric constraints of the search.
        prioritize_members: If the result of the search is an ensemble, a function that selects the members from the
            given trials, each with a positive priority for further search near it.
    """

    initial_points: Sequence[Params] = ()
    prefers_local_search: bool = False
    estimate_cost: Callable[[dict[str, np.ndarray]], np.ndarray] | None = None
    cost_metric: str | None = None
    overfitting_rule: OverfittingRule | None = None
    compute_static_metrics: Callable[[Params], Metrics] | None = None
    ranking: Ranking = Ranking("minimize")
    prioritize_members: Callable[[list[Trial]], list[tuple[Trial, float]]] | None = None


class LossEstimate(NamedTuple):
    """The measured or extrapolated loss of a trial at its last epoch.

    Attributes:
        loss: The final loss, which is infinite for a failed trial.
        extrapolated_fraction: The degree to which `loss` is extrapolated, from 0 for a fully trained trial to 1.
    """

    loss: float
    extrapolated_fraction: float = 0.0


class Sampler(ABC):
    """Proposes the parameters of new trials.

    Every implementation satisfies this contract, which tests/samplers/test_contract.py verifies for each entry of
    `hpsearch.samplers.registry.SAMPLERS`:

    - Candidates depend only on the constructor arguments and on the sequence of method calls. A sampler reads no
      file, no clock and no global random state, and does not modify its arguments.
    - A new instance that observes the same trials proposes the same next point, so a search can be resumed.
    - Every candidate belongs to `space` and satisfies its constraints.
    - The caller takes the first candidate that is neither observed nor pending, so candidates may repeat. The
      iterator ends only when `space` has no other point.
    - Observations may be failed trials, updated estimates, and points of `full_space` that are outside `space`.

    Attributes:
        IS_ADAPTIVE: Whether observed losses change the candidates.
        IS_GRID: Whether the sampler enumerates the `points` of each range, and therefore terminates without a budget.
    """

    IS_ADAPTIVE: ClassVar[bool] = False
    IS_GRID: ClassVar[bool] = False

    def __init__(self, space: SearchSpace, full_space: SearchSpace, seed: int, priors: SamplerPriors) -> None:
        """Initialize the sampler.

        Args:
            space: The search space of the current round, from which candidates are drawn.
            full_space: The union of the spaces of all rounds, which contains every observed trial.
            seed: The seed of all random draws.
            priors: Information about the objective that is available before the first trial.
        """
        self.space = space
        self.full_space = full_space
        self.seed = seed
        self.priors = priors

    def observe_trial(self, trial: Trial, estimate: LossEstimate) -> None:
        """Record `estimate` as the final loss of `trial`.

        A pruned trial is observed again whenever its estimate changes. The default implementation does nothing.
        """
        return

    @abstractmethod
    def generate_candidates(self, number: int, pending: list[Params]) -> Iterator[Params]:
        """Return an iterator over valid points, in order of decreasing preference.

        Args:
            number: The number of the trial for which a point is requested.
            pending: The parameters of earlier trials whose results have not been observed yet.
        """

    @property
    def predetermined_trial_count(self) -> int | None:
        """The number of initial trials whose points are independent of results, or None if all points are."""
        return None
