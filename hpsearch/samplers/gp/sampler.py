"""The coarse-to-fine sampler: a space-filling initial design, followed by Bayesian optimization."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params, Trial, derive_seed
from hpsearch.samplers.base import LossEstimate, Sampler, SamplerPriors
from hpsearch.samplers.gp.acquisition import AcquisitionOptimizerOptions, optimize_acquisition
from hpsearch.samplers.gp.multi_objective import MultiObjectiveOptions, MultiObjectiveSurrogate
from hpsearch.samplers.gp.surrogate import Acquisition, SurrogateModel, SurrogateOptions
from hpsearch.samplers.random import RandomSampler, get_start_point, has_start_values

INITIAL_TRIAL_COUNT = 5


@dataclass(frozen=True)
class CoarseToFineOptions:
    """Tuning constants of `CoarseToFineSampler`.

    Attributes:
        initial_trial_count: The number of trials before the surrogate model is used.
        exploration_period: The interval, in trials, between exploratory proposals.
        exploration_margin: An exploratory proposal counts only the improvement in excess of this many standard
            deviations.
        random_probability_factor: The probability of a random proposal, as a multiple of the fraction of duplicate
            learning curves.
        max_random_probability: The upper bound of the probability of a random proposal.
        replacement_point_count: The number of random candidates that follow a point of the initial design, in case
            its static metrics violate a constraint.
        prior_cost_exponent: The exponent of `SamplerPriors.estimate_cost` in the divisor of the acquisition value.
        locality_weight: The weight of the penalty on the squared distance from the top trials, which applies if
            `SamplerPriors.prefers_local_search` is set. The weight is divided by the number of observed trials.
        surrogate: The options of the surrogate model.
        multi_objective: The additional options for secondary objectives and metric constraints.
        acquisition_optimizer: The options of the optimizer of the acquisition function.
    """

    initial_trial_count: int = INITIAL_TRIAL_COUNT
    exploration_period: int = 3
    exploration_margin: float = 0.6
    random_probability_factor: float = 12
    max_random_probability: float = 0.95
    replacement_point_count: int = 500
    prior_cost_exponent: float = 0.25
    locality_weight: float = 100
    surrogate: SurrogateOptions = SurrogateOptions()
    multi_objective: MultiObjectiveOptions = MultiObjectiveOptions()
    acquisition_optimizer: AcquisitionOptimizerOptions = AcquisitionOptimizerOptions()


DEFAULT_COARSE_TO_FINE_OPTIONS = CoarseToFineOptions()


class CoarseToFineSampler(Sampler):
    """Proposes the initial points, then a Latin hypercube, and then the points of highest expected improvement."""

    IS_ADAPTIVE = True

    def __init__(
        self,
        space: SearchSpace,
        full_space: SearchSpace,
        seed: int,
        priors: SamplerPriors,
        options: CoarseToFineOptions = DEFAULT_COARSE_TO_FINE_OPTIONS,
    ) -> None:
        """Initialize the sampler with the arguments of `Sampler` and the tuning constants in `options`."""
        super().__init__(space, full_space, seed, priors)
        self._options = options
        self._fallback_sampler = RandomSampler(space, full_space, seed, priors)
        self._surrogate = (
            MultiObjectiveSurrogate(
                full_space, priors.cost_metric, priors.ranking, options.surrogate, options.multi_objective
            )
            if priors.ranking.required_metrics
            else SurrogateModel(full_space, priors.cost_metric, options.surrogate)
        )

    @property
    def predetermined_trial_count(self) -> int:
        """The size of the initial design, in which at least two space-filling points follow the initial points."""
        return max(self._options.initial_trial_count, len(self.priors.initial_points) + 2)

    def observe_trial(self, trial: Trial, estimate: LossEstimate) -> None:
        self._fallback_sampler.observe_trial(trial, estimate)
        self._surrogate.add_trial(trial, estimate)

    def generate_candidates(self, number: int, pending: list[Params]) -> Iterator[Params]:
        return itertools.chain(
            filter(self._is_feasible, self._generate_preferred_candidates(number, pending)),
            self._fallback_sampler.generate_candidates(number, pending),
        )

    def _is_feasible(self, params: Params) -> bool:
        """Return whether `params` satisfies the parameter constraints and the constraints on static metrics."""
        if not self.space.satisfies_constraints(params):
            return False
        compute_static_metrics, ranking = self.priors.compute_static_metrics, self.priors.ranking
        if compute_static_metrics and ranking.metric_constraints:
            return not ranking.violates_constraints(compute_static_metrics(params))
        return True

    def _generate_preferred_candidates(self, number: int, pending: list[Params]) -> Iterator[Params]:
        """Yield the possibly infeasible candidates for trial `number` that take precedence over random points."""
        if not self.space.tunable_parameters:
            return
        started_count = len(self._surrogate) + len(pending)
        rng = np.random.default_rng([self.seed, number])

        first_point, *other_points = self.priors.initial_points or [{}]
        initial_points = [get_start_point(self.space, first_point), *map(self.space.resolve_params, other_points)]
        if started_count < len(initial_points):
            yield initial_points[started_count]
        elif has_start_values(self.space):
            yield initial_points[0]

        if started_count < self.predetermined_trial_count or len(self._surrogate) < 2:
            yield from self.space.decode_points(self._sample_latin_hypercube_row(started_count))
            if self.priors.compute_static_metrics and self.priors.ranking.metric_constraints:
                shape = (self._options.replacement_point_count, len(self.space.tunable_parameters))
                yield from self.space.decode_points(rng.random(shape))
        elif not self._surrogate.is_uninformative() and not self._should_sample_randomly(rng):
            points = self._rank_candidates(number, self._surrogate.build_acquisition(pending), rng)
            # The first candidate is nearly always accepted, so the remaining candidates are decoded lazily.
            for batch in np.split(points, [1, 20]):
                yield from self.space.decode_points(batch)

    def _sample_latin_hypercube_row(self, trial_index: int) -> np.ndarray:
        """Return the design point for `trial_index`, with shape (1, parameters).

        After the first trial, each block of `initial_trial_count - 1` trials is one Latin hypercube, which covers the
        full range of every parameter.
        """
        row_count = self._options.initial_trial_count - 1
        block_index, row_index = divmod(trial_index - 1, row_count)
        rng = np.random.default_rng(derive_seed(self.seed, "opening", block_index))
        shape = (row_count, len(self.space.tunable_parameters))
        strata = rng.random(shape).argsort(axis=0)
        return ((strata + rng.random(shape)) / row_count)[[row_index]]

    def _should_sample_randomly(self, rng: np.random.Generator) -> bool:
        """Return True with a probability that grows with the fraction of duplicate learning curves.

        If different points give identical learning curves, a smooth surrogate model proposes equivalent points, and
        random search is more efficient.
        """
        probability = self._options.random_probability_factor * self._surrogate.compute_duplicate_curve_fraction()
        return rng.random() < min(probability, self._options.max_random_probability)

    def _rank_candidates(self, number: int, acquisition: Acquisition, rng: np.random.Generator) -> np.ndarray:
        """Return unit-cube points for trial `number`, in order of decreasing expected improvement per cost."""
        options = self._options
        is_global_search = not self.priors.prefers_local_search or bool(self.priors.ranking.required_metrics)
        # The posterior variance near a local optimum soon collapses. A large margin favors points in other regions.
        is_exploratory = is_global_search and (number - 1) % options.exploration_period == 0
        margin = options.exploration_margin if is_exploratory else 0

        def compute_acquisition_values(points: np.ndarray) -> np.ndarray:
            x = self._embed_points(points)
            values = acquisition.compute_improvement(x, margin) / self._estimate_costs(points, x, acquisition)
            if is_global_search:
                return values
            squared_distances = ((x[:, None] - acquisition.top_points[:3]) ** 2).sum(axis=2).min(axis=1)
            return values * np.exp(-squared_distances * options.locality_weight / len(self._surrogate))

        top_points = self.space.encode_params(acquisition.top_params)
        return optimize_acquisition(
            compute_acquisition_values, self.space, top_points, rng, options.acquisition_optimizer
        )

    def _embed_points(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` in the unit cube of `space` to inputs of the surrogate model, which covers `full_space`."""
        points = self.space.quantize_points(points)
        if self.space != self.full_space:
            points = self.full_space.encode_params(self.space.decode_points(points))
        return self._surrogate.embedding.embed_points(points)

    def _estimate_costs(self, points: np.ndarray, x: np.ndarray, acquisition: Acquisition) -> np.ndarray | float:
        """Return the cost that divides the acquisition value at `points`, embedded as `x`, or 1 if it is unknown."""
        if acquisition.predict_cost:
            return acquisition.predict_cost(x)
        if not self.priors.estimate_cost:
            return 1.0
        names = [parameter.name for parameter in self.space.tunable_parameters]
        return self.priors.estimate_cost(dict(zip(names, points.T, strict=True))) ** self._options.prior_cost_exponent
