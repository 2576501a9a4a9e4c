"""The non-adaptive samplers (grid, random and Sobol), and the selection of start points and distant points."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params, Trial, make_params_key
from hpsearch.samplers.base import LossEstimate, Sampler, SamplerPriors
from hpsearch.samplers.gp.acquisition import sample_neighbors

BATCH_SIZE = 128
MAX_ENUMERABLE_POINTS = 1_000_000
# After this many consecutive duplicate or infeasible draws, an enumerable space is enumerated instead.
MAX_REJECTIONS_BEFORE_ENUMERATION = 2_000
# After this many consecutive rejected draws, a non-enumerable space is sampled by a random walk instead.
# The same limit ends the random walk.
MAX_REJECTIONS = 50_000


def get_start_values(space: SearchSpace, defaults: Params | None = None) -> Params:
    """Return, for each parameter of `space`, its `start` value, else its value in `defaults`, else its midpoint."""
    params = {}
    for parameter in space.parameters:
        if parameter.initial_value is not None:
            params[parameter.name] = parameter.initial_value
        else:
            midpoint = parameter.decode_values(np.array([0.5]))[0]
            params[parameter.name] = (defaults or {}).get(parameter.name, midpoint)
    return params


def get_start_point(space: SearchSpace, defaults: Params | None = None) -> Params:
    """Return `get_start_values(space, defaults)` with inactive parameters removed and derived parameters added."""
    return space.resolve_params(get_start_values(space, defaults))


def has_start_values(space: SearchSpace) -> bool:
    """Return whether any parameter of `space` has a `start` value."""
    return any(parameter.initial_value is not None for parameter in space.parameters)


class NonAdaptiveSampler(Sampler):
    """Base class of samplers that produce a fixed sequence of points, regardless of the observed losses."""

    @abstractmethod
    def generate_points(self) -> Iterator[Params]:
        """Return a new iterator over the sampler's distinct, valid points."""

    @cached_property
    def _remaining_points(self) -> Iterator[Params]:
        return self.generate_points()

    def generate_candidates(self, number: int, pending: list[Params]) -> Iterator[Params]:
        return self._remaining_points


class GridSampler(NonAdaptiveSampler):
    """Enumerates every combination of the parameters' grid values."""

    IS_GRID = True

    def generate_points(self) -> Iterator[Params]:
        return self.space.iterate_points(grid=True)


class RandomSampler(NonAdaptiveSampler):
    """Draws points uniformly on each parameter's scale, without replacement, beginning with the start point."""

    # A point of an earlier trial that satisfies the constraints. It is the fallback origin of the random walk.
    _feasible_point: Params | None = None

    def generate_points(self) -> Iterator[Params]:
        space = self.space
        rng = np.random.default_rng(self.seed)
        point_count = space.count_points()
        is_enumerable = point_count <= MAX_ENUMERABLE_POINTS
        accepted_points: dict[str, Params] = {}

        start_points = [get_start_point(space)] if has_start_values(space) else []
        random_points = itertools.chain.from_iterable(map(space.decode_points, self._generate_batches(rng)))
        max_rejections = MAX_REJECTIONS_BEFORE_ENUMERATION if is_enumerable else MAX_REJECTIONS
        yield from self._filter_draws(itertools.chain(start_points, random_points), accepted_points, max_rejections)
        if len(accepted_points) >= point_count:
            return
        if is_enumerable:
            remaining = [params for params in space.iterate_points() if make_params_key(params) not in accepted_points]
            yield from (remaining[index] for index in rng.permutation(len(remaining)))
        else:
            walk = self._generate_random_walk(accepted_points, rng)
            yield from self._filter_draws(walk, accepted_points, MAX_REJECTIONS)

    def observe_trial(self, trial: Trial, estimate: LossEstimate) -> None:
        if self.space.constraints and not self._feasible_point and self.space.contains_params(trial.params):
            self._feasible_point = trial.params

    def _filter_draws(
        self, draws: Iterator[Params], accepted_points: dict[str, Params], max_rejections: int
    ) -> Iterator[Params]:
        """Yield the `draws` that are feasible and not yet in `accepted_points`, and add each to `accepted_points`.

        Stop when the space is exhausted, or after `max_rejections` consecutive rejections.
        """
        point_count = self.space.count_points()
        rejection_count = 0
        while len(accepted_points) < point_count and rejection_count < max_rejections:
            params = next(draws, None)
            if params is None:
                return
            key = make_params_key(params)
            if key in accepted_points or not self.space.satisfies_constraints(params):
                rejection_count += 1
                continue
            accepted_points[key] = params
            rejection_count = 0
            yield params

    def _generate_random_walk(self, accepted_points: dict[str, Params], rng: np.random.Generator) -> Iterator[Params]:
        """Yield perturbations of `accepted_points`, or of `_feasible_point` if `accepted_points` is empty.

        Under tight constraints, uniform draws are rarely feasible, but the neighbors of a feasible point often are.
        """
        while origins := [*accepted_points.values()] or ([self._feasible_point] if self._feasible_point else []):
            centers = self.space.encode_params([origins[index] for index in rng.integers(len(origins), size=8)])
            centers = np.where(np.isnan(centers), rng.random(centers.shape), centers)
            step_size = 10 ** rng.uniform(-3, -0.3)
            yield from self.space.decode_points(sample_neighbors(centers, BATCH_SIZE, step_size, rng))

    def _generate_batches(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield arrays of unit-cube points with shape (BATCH_SIZE, tunable parameters) indefinitely."""
        while True:
            yield rng.random((BATCH_SIZE, len(self.space.tunable_parameters)))


class SobolSampler(RandomSampler):
    """Draws points from a scrambled Sobol sequence."""

    def _generate_batches(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        from scipy.stats import qmc

        sequence = qmc.Sobol(len(self.space.tunable_parameters), rng=rng)
        while True:
            yield sequence.random(BATCH_SIZE)


def select_distant_points(space: SearchSpace, evaluated_points: list[Params], count: int) -> list[Params]:
    """Return up to `count` valid points of `space`, by farthest-point sampling from a batch of random points.

    Each point maximizes the minimum L1 distance to `evaluated_points` and to the previously selected points.
    """
    evaluated_keys = set(map(make_params_key, evaluated_points))
    random_points = RandomSampler(space, space, 0, SamplerPriors()).generate_points()
    draws = itertools.islice(random_points, BATCH_SIZE if space.tunable_parameters else 0)
    candidates = [params for params in draws if make_params_key(params) not in evaluated_keys]
    selected_points: list[Params] = []
    while candidates and len(selected_points) < count:
        candidate_coordinates = np.nan_to_num(space.encode_params(candidates), nan=0.5)
        reference_coordinates = np.nan_to_num(space.encode_params([*evaluated_points, *selected_points]), nan=0.5)
        distances = np.abs(candidate_coordinates[:, None] - reference_coordinates).sum(axis=2).min(axis=1)
        selected_points.append(candidates.pop(int(distances.argmax())))
    return selected_points
