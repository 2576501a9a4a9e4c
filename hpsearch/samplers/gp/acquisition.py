"""Maximizes an acquisition function over the unit cube, by random search followed by local search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpsearch.core.search_space import SearchSpace


@dataclass(frozen=True)
class AcquisitionOptimizerOptions:
    """Tuning constants of `optimize_acquisition`.

    Attributes:
        uniform_candidate_count: The number of candidates that are drawn uniformly from the unit cube.
        neighbor_candidate_count: The number of candidates that are drawn around the top points.
        neighbor_step_size: The scale of the steps from the top points.
        local_candidate_count: The number of candidates in each iteration of the local search.
        local_step_sizes: The scale of the steps in each iteration of the local search.
    """

    uniform_candidate_count: int = 200
    neighbor_candidate_count: int = 300
    neighbor_step_size: float = 0.4
    local_candidate_count: int = 100
    local_step_sizes: tuple[float, ...] = (0.3, 0.15, 0.05)


def optimize_acquisition(
    acquisition: Callable[[np.ndarray], np.ndarray],
    space: SearchSpace,
    top_points: np.ndarray,
    rng: np.random.Generator,
    options: AcquisitionOptimizerOptions,
) -> np.ndarray:
    """Return all evaluated candidates, with shape (candidates, parameters), in order of decreasing acquisition value.

    The first candidates are uniform draws and neighbors of `top_points`. Each iteration of the local search then adds
    neighbors of the best feasible candidates, with a smaller step size. The result can contain infeasible points.

    Args:
        acquisition: A function from points with shape (n, parameters) to values with shape (n,).
        space: The space whose constraints the centers of the local search must satisfy.
        top_points: The unit-cube points of the best trials, with shape (n, parameters). NaN marks an inactive
            parameter.
        rng: The random generator.
        options: The candidate counts and step sizes.
    """

    def is_feasible(point: np.ndarray) -> bool:
        return not space.constraints or space.satisfies_constraints(space.decode_points(point[None])[0])

    top_points = np.clip(np.where(np.isnan(top_points), rng.random(top_points.shape), top_points), 0, 1)
    uniform_points = np.clip(rng.uniform(-0.1, 1.1, (options.uniform_candidate_count, top_points.shape[1])), 0, 1)
    neighbors = sample_neighbors(top_points, options.neighbor_candidate_count, options.neighbor_step_size, rng)
    points = np.vstack([uniform_points, neighbors])
    values = acquisition(points)
    for step_size in options.local_step_sizes:
        center_indices = [index for index in np.argsort(-values)[:50] if is_feasible(points[index])][:4] or [0]
        neighbors = sample_neighbors(points[center_indices], options.local_candidate_count, step_size, rng)
        points = np.vstack([points, neighbors])
        values = np.concatenate([values, acquisition(neighbors)])
    return points[np.argsort(-values, kind="stable")]


def sample_neighbors(centers: np.ndarray, count: int, step_size: float, rng: np.random.Generator) -> np.ndarray:
    """Return `count` perturbed copies of rows of `centers`, with shape (count, parameters).

    Earlier rows are chosen more often. Each perturbation is Gaussian, has a log-uniform multiple of `step_size` as its
    scale, and affects a random subset of the axes. Clipping to the unit cube puts some points exactly on a bound.
    """
    shape = (count, centers.shape[1])
    steps = rng.standard_normal(shape) * step_size * np.exp(rng.uniform(-2.5, 0.5, (count, 1)))
    is_perturbed = rng.random(shape) < rng.uniform(1 / shape[1], 1, (count, 1))
    center_indices = (rng.random(count) ** 2 * len(centers)).astype(int)
    return np.clip(centers[center_indices] + steps * is_perturbed, 0, 1)
