"""Detects whether a search could still improve, either beyond a parameter's bound or with more trials."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpsearch.analysis.response_surface import ResponseSurface, SurfaceFit
from hpsearch.core.search_space import NumericParameter
from hpsearch.samplers.gp.acquisition import sample_neighbors

LATE_PHASE_FRACTION = 0.2

ConvergenceStatus = Literal["improving", "levelled off"]


@dataclass(frozen=True)
class ConvergenceOptions:
    """Thresholds of `find_limiting_bounds` and `assess_convergence`.

    Attributes:
        max_bound_distance: The maximum distance between a limiting bound and the median of the top trials, as a
            fraction of the range.
        interior_distance: The loss at a limiting bound must be significantly lower than at this fraction of the
            range from that bound.
        z_threshold: The number of standard errors that a significant difference exceeds.
        negligible_improvement: A search has converged if its recent and its remaining improvement are below this
            fraction of the gap between the best loss and the median loss over the space.
        notable_improvement: A search is improving if its recent improvement is above this fraction of the gap
            between the best loss and the median loss.
        late_phase_fraction: The fraction of the trials that count as recent.
    """

    max_bound_distance: float = 0.25
    interior_distance: float = 0.15
    z_threshold: float = 2.5
    negligible_improvement: float = 0.03
    notable_improvement: float = 0.05
    late_phase_fraction: float = LATE_PHASE_FRACTION


def find_limiting_bounds(surface: ResponseSurface, options: ConvergenceOptions) -> list[tuple[NumericParameter, str]]:
    """Return the bounds that the top trials of `surface` are close to and toward which the loss still decreases.

    Each bound is given as its parameter and its side, which is "min" or "max".
    """
    fit = surface.log_fit
    if not fit:
        return []
    top_count = surface.options.top_trial_count
    # The best trials are reranked by the posterior mean, which is less noisy than their losses.
    candidates = surface.points[: 2 * top_count]
    means = fit.posterior.predict_mean(surface.embedding.embed_points(candidates))
    top_points = candidates[np.argsort(means, kind="stable")[:top_count]]

    limiting_bounds = []
    for axis, parameter in enumerate(surface.space.tunable_parameters):
        active_points = top_points[~np.isnan(top_points[:, axis])]
        if not isinstance(parameter, NumericParameter) or len(active_points) < 3 or not fit.relevance_mask[axis]:
            continue
        for side, bound_coordinate in (("min", 0.0), ("max", 1.0)):
            coordinates = parameter.quantize_coordinates(np.abs(bound_coordinate - np.linspace(0, 0.6, 13)))
            is_near_bound = abs(np.median(active_points[:, axis]) - coordinates[0]) <= options.max_bound_distance
            if (
                is_near_bound
                and not _is_domain_limit(parameter, side)
                and _is_loss_lowest_at_bound(surface, fit, active_points, axis, coordinates, options)
            ):
                limiting_bounds.append((parameter, side))
    return limiting_bounds


def _is_loss_lowest_at_bound(
    surface: ResponseSurface,
    fit: SurfaceFit,
    points: np.ndarray,
    axis: int,
    coordinates: np.ndarray,
    options: ConvergenceOptions,
) -> bool:
    """Return whether the predicted loss of `points` rises significantly as `axis` moves along `coordinates`.

    `coordinates` start at the bound and move inward. The losses are in standard deviations.
    """
    shifted_points = np.repeat(points[None], len(coordinates), axis=0)
    shifted_points[:, :, axis] = coordinates[:, None]
    x = surface.embedding.embed_points(shifted_points.reshape(-1, points.shape[1]))
    x = x.reshape(len(coordinates), len(points), -1)
    profile = np.array([fit.posterior.predict_mean(step_x).mean() for step_x in x])
    interior_index = int(np.argmax(np.abs(coordinates - coordinates[0]) >= options.interior_distance - 1e-9))
    increase, standard_error = fit.posterior.predict_difference(x[interior_index], x[0])
    return bool(
        profile[0] <= profile.min() + 0.005
        and profile[-1] - profile[0] > 0.25
        and increase > options.z_threshold * standard_error
    )


def _is_domain_limit(parameter: NumericParameter, side: str) -> bool:
    """Return whether `parameter` has no legal values beyond its bound on `side`."""
    if side == "max":
        return parameter.upper_limit is not None and parameter.high >= parameter.upper_limit
    if parameter.zero_probability:
        return True
    return parameter.lower_limit is not None and parameter.low <= parameter.lower_limit


def assess_convergence(
    surface: ResponseSurface, points: np.ndarray, losses: np.ndarray, options: ConvergenceOptions
) -> ConvergenceStatus | None:
    """Return "improving", "levelled off" if the search has converged, or None if `surface` supports neither status.

    Args:
        surface: The response surface of the search.
        points: The unit-cube points of the feasible trials in chronological order, with shape (trials, parameters).
        losses: The losses at `points`, with shape (trials,).
        options: The significance and improvement thresholds.
    """
    early_count = int(len(losses) * (1 - options.late_phase_fraction))
    if not early_count or not (fit := surface.linear_fit):
        return None
    posterior, rng = fit.posterior, np.random.default_rng(0)
    best_x = surface.embedding.embed_points(points[[losses.argmin()]])
    early_best_x = surface.embedding.embed_points(points[[losses[:early_count].argmin()]])
    uniform_points = rng.random((500, points.shape[1]))
    median_loss = np.median(posterior.predict_mean(surface.embed_quantized_points(uniform_points)))
    gap = float(median_loss - posterior.predict_mean(best_x)[0])
    recent_improvement, standard_error = posterior.predict_difference(early_best_x, best_x)
    is_significant = recent_improvement > options.z_threshold * standard_error
    if is_significant and recent_improvement > options.notable_improvement * gap > 0:
        return "improving"

    top_points = np.nan_to_num(points[np.argsort(losses)[: surface.options.top_trial_count]], nan=0.5)
    neighbors = sample_neighbors(top_points, 500, 0.3, rng)
    candidate_x = surface.embed_quantized_points(np.vstack([uniform_points, neighbors]))
    remaining_improvement = _estimate_remaining_improvement(fit, best_x, candidate_x)
    has_converged = max(recent_improvement, remaining_improvement) < options.negligible_improvement * gap
    return "levelled off" if has_converged else None


def _estimate_remaining_improvement(fit: SurfaceFit, best_x: np.ndarray, candidate_x: np.ndarray) -> float:
    """Return the highest mean plus one standard deviation of the improvement of `candidate_x` over `best_x`.

    Only the ten candidates with the smallest lower confidence bounds are compared.
    """
    means, deviations = fit.posterior.predict_distribution(candidate_x)
    rows = np.argsort(means - deviations)[:10]
    differences = [fit.posterior.predict_difference(best_x, candidate_x[[row]]) for row in rows]
    return max(improvement + standard_error for improvement, standard_error in differences)
