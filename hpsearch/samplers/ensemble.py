"""A sampler that searches for a good ensemble, and not for the best single trial.

After the initial points, each new point is a mutation of a member of the current ensemble. A member is chosen in
proportion to its priority, so the time goes to the model families and regions that contribute most for their cost.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpsearch.core.search_space import CategoricalParameter, SearchSpace
from hpsearch.core.trial import Params, Trial
from hpsearch.samplers.base import LossEstimate, Sampler, SamplerPriors
from hpsearch.samplers.random import RandomSampler, get_start_point


@dataclass(frozen=True)
class MutationOptions:
    """The size of a mutation, in the unit cube.

    Attributes:
        step_size: The standard deviation of a step along an ordered parameter.
        step_probability: The probability of such a step, for each ordered parameter.
        redraw_probability: The probability that an unordered parameter is drawn again.
        attempt_count: The number of mutations to propose before random points.
    """

    step_size: float = 0.2
    step_probability: float = 0.5
    redraw_probability: float = 0.3
    attempt_count: int = 16


class EnsembleSampler(Sampler):
    """Mutates the trials to which `priors.prioritize_members` gives a priority."""

    IS_ADAPTIVE = True

    def __init__(
        self,
        space: SearchSpace,
        full_space: SearchSpace,
        seed: int,
        priors: SamplerPriors,
        options: MutationOptions = MutationOptions(),
    ) -> None:
        super().__init__(space, full_space, seed, priors)
        self._options, self._fallback_sampler = options, RandomSampler(space, full_space, seed, priors)
        self._observed_numbers: set[int] = set()
        self._members: list[tuple[Trial, float]] = []  # each with its priority

    @property
    def predetermined_trial_count(self) -> int:
        return len(self.priors.initial_points)

    def observe_trial(self, trial: Trial, estimate: LossEstimate) -> None:
        assert self.priors.prioritize_members
        self._fallback_sampler.observe_trial(trial, estimate)
        self._observed_numbers.add(trial.number)
        if trial.score is not None:
            members = [member for member, _ in self._members if member.number != trial.number]
            self._members = self.priors.prioritize_members([*members, trial])

    def generate_candidates(self, number: int, pending: list[Params]) -> Iterator[Params]:
        started_count = len(self._observed_numbers) + len(pending)
        initial_points = [get_start_point(self.space, params) for params in self.priors.initial_points[:1]]
        initial_points += map(self.space.resolve_params, self.priors.initial_points[1:])
        candidates = itertools.chain(initial_points[started_count:], self._generate_mutations(number))
        return itertools.chain(
            filter(self.space.satisfies_constraints, candidates),
            self._fallback_sampler.generate_candidates(number, pending),
        )

    def _generate_mutations(self, number: int) -> Iterator[Params]:
        if not self._members:
            return
        options, parameters, rng = (
            self._options,
            self.space.tunable_parameters,
            np.random.default_rng([self.seed, number]),
        )
        trials, priorities = zip(*self._members, strict=True)
        centers = self.space.encode_params([trial.params for trial in trials])
        points = rng.choice(centers, options.attempt_count, p=np.divide(priorities, sum(priorities)))
        is_unordered = [
            isinstance(parameter, CategoricalParameter) and not parameter.is_ordinal for parameter in parameters
        ]
        steps = rng.normal(0, options.step_size, points.shape) * (rng.random(points.shape) < options.step_probability)
        # A parameter on which others depend, such as the model family, is not redrawn.
        parent_names = {name for parameter in self.space.parameters for name in parameter.conditions}
        may_redraw = np.array([parameter.name not in parent_names for parameter in parameters], bool)
        is_redrawn = may_redraw & (rng.random(points.shape) < options.redraw_probability)
        points = np.where(is_unordered, np.where(is_redrawn, rng.random(points.shape), points), points + steps)
        for point in np.clip(points, 0, 1):
            yield from self.space.decode_points(point[None])
