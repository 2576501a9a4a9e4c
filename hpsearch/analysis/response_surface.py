"""The response surface: a Gaussian process model of the loss, without outliers and irrelevant parameters.

Parameter importance, limiting bounds and convergence are all derived from this model.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Trial
from hpsearch.pruners.extrapolation import CurveExtrapolator
from hpsearch.samplers.gp import gaussian_process as gp
from hpsearch.samplers.gp.warping import WarpingOptions, standardize_values, warp_by_log

# A parameter with this log length scale has no effect on the kernel.
DISABLED_LOG_LENGTH_SCALE = 30.0
# The profile likelihood is maximized over these ratios of the noise variance to the signal variance.
NOISE_RATIOS = np.geomspace(1e-7, 1e3, 41)


@dataclass(frozen=True)
class ResponseSurfaceOptions:
    """Tuning constants of `ResponseSurface`.

    Attributes:
        kernel_prior: The prior of the kernel parameters.
        max_training_size: The maximum number of trials in the model.
        top_trial_count: The number of best trials that are always in the model, and that represent the best region.
        min_explained_variance: The fraction of the variance that leave-one-out predictions must explain.
        min_log_likelihood_gain: The log-likelihood that a relevant parameter must add, in excess of the logarithm of
            the parameter count.
        outlier_threshold: The leave-one-out error of an outlier exceeds this many robust standard deviations.
        max_outlier_fraction: The maximum fraction of the trials that are removed as outliers.
        clipping_factor: The excess over the best loss is clipped to this multiple of its upper quartile.
        warping: The options of the logarithmic transform.
    """

    kernel_prior: gp.KernelPrior = gp.KernelPrior((0.6, 0.9), (4.0, 1.0), (0.003, 2.0))
    max_training_size: int = 200
    top_trial_count: int = 5
    min_explained_variance: float = 0.25
    min_log_likelihood_gain: float = 3.0
    outlier_threshold: float = 5.0
    max_outlier_fraction: float = 0.05
    clipping_factor: float = 10
    warping: WarpingOptions = WarpingOptions()


class SurfaceFit(NamedTuple):
    """A Gaussian process posterior, with the kernel parameters and standardized observations that define it."""

    posterior: gp.Posterior
    theta: np.ndarray
    observations: gp.Observations

    @property
    def unexplained_variance(self) -> float:
        """The mean squared leave-one-out error, which is a fraction of the variance of the observations."""
        return float(np.mean(self.posterior.compute_leave_one_out_errors() ** 2))

    @property
    def relevance_mask(self) -> np.ndarray:
        """A mask of the tunable parameters that affect the model, with shape (parameters,)."""
        return self.theta[:-2] < DISABLED_LOG_LENGTH_SCALE


def compute_min_trial_count(space: SearchSpace) -> int:
    """Return the number of scored trials that a response surface over `space` requires."""
    return max(10, 3 * len(space.tunable_parameters))


def _compute_excess_losses(losses: np.ndarray) -> np.ndarray:
    """Return `losses` minus their minimum, halved to prevent overflow. Infinity is clipped to the finite maximum."""
    return np.asarray(np.minimum(losses, losses[np.isfinite(losses)].max()) / 2 - losses.min() / 2)


class ResponseSurface:
    """Selects the trials to model, removes outliers, and fits Gaussian processes on demand.

    Attributes:
        has_enough_trials: Whether a model can be fitted. If not, `embedding`, `points` and `losses` are not set.
        outlier_trial_numbers: The numbers of the trials that were removed as outliers.
        points: The unit-cube points of the modeled trials, top trials first, with shape (trials, parameters).
        losses: The estimated final losses at `points`, with shape (trials,).
    """

    def __init__(
        self,
        space: SearchSpace,
        ranked_trials: list[Trial],
        ranking: Ranking,
        failure_region_numbers: frozenset[int],
        options: ResponseSurfaceOptions,
    ) -> None:
        """Select the modeled trials from `ranked_trials`, estimate their final losses, and remove outliers.

        Args:
            space: A space that contains every trial.
            ranked_trials: All trials, best first.
            ranking: The ranking that converts scores to losses.
            failure_region_numbers: The numbers of the trials whose failure is attributed to their parameters. Those
                that diverged are modeled with the worst loss. All other failed trials are ignored.
            options: The kernel prior and the thresholds of trial selection, outlier detection and relevance.
        """
        self.space = space
        self.options = options
        self.outlier_trial_numbers: set[int] = set()
        trials = [
            trial
            for trial in ranked_trials
            if trial.score is not None or (trial.has_diverged and trial.number in failure_region_numbers)
        ]
        scored_count = sum(trial.score is not None for trial in trials)
        self.has_enough_trials = scored_count >= compute_min_trial_count(space) and bool(space.tunable_parameters)
        if not self.has_enough_trials:
            return

        extrapolator = CurveExtrapolator(ranking)
        for trial in trials[:50]:
            extrapolator.observe_trial(trial)
        self.embedding = gp.Embedding(space)
        trials, points = self._select_diverse_trials(trials)
        losses = np.array([extrapolator.estimate_final_loss(trial).loss for trial in trials])
        is_outlier = self._detect_outliers(self.embedding.embed_points(points), losses)
        self.outlier_trial_numbers = {trials[index].number for index in np.flatnonzero(is_outlier)}
        self.points, self.losses = points[~is_outlier], losses[~is_outlier]

    def embed_quantized_points(self, points: np.ndarray) -> np.ndarray:
        """Round unit-cube `points` to valid parameter values, and return their kernel inputs."""
        return self.embedding.embed_points(self.space.quantize_points(points))

    def _select_diverse_trials(self, ranked_trials: list[Trial]) -> tuple[list[Trial], np.ndarray]:
        """Return the top trials followed by a farthest-point sample of `ranked_trials`, and their unit-cube points.

        Farthest-point sampling prevents a densely sampled region from dominating the fit.
        """
        top_count = self.options.top_trial_count
        candidates = ranked_trials[:top_count] + ranked_trials[top_count :: 1 + len(ranked_trials) // 2000]
        points = self.space.encode_params([trial.params for trial in candidates])
        x = self.embedding.embed_points(points)
        squared_distances = np.full(len(candidates), np.inf)
        selected_indices = []
        for step in range(min(self.options.max_training_size, len(candidates))):
            index = step if step < top_count else int(squared_distances.argmax())
            selected_indices.append(index)
            squared_distances = np.minimum(squared_distances, ((x - x[index]) ** 2).sum(axis=1))
            squared_distances[index] = -1
        return [candidates[index] for index in selected_indices], points[selected_indices]

    def _detect_outliers(self, x: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Return a mask of the `losses` that are far from their leave-one-out predictions at `x`.

        The length scales are fitted to the ranks of `losses`, which outliers do not distort.
        """
        options, parameter_indices = self.options, self.embedding.parameter_indices
        quantiles = (losses.argsort(kind="stable").argsort() + 0.5) / len(losses)
        normal_scores = np.array(list(map(NormalDist().inv_cdf, quantiles)))
        theta = gp.fit_kernel_parameters(gp.Observations(x, normal_scores, parameter_indices), options.kernel_prior)
        excess_losses = _compute_excess_losses(losses)
        y = np.arcsinh(excess_losses / (np.quantile(excess_losses, 0.9) or 1))
        is_finite = np.isfinite(losses)
        is_outlier = np.zeros(len(losses), bool)
        for _ in range(math.ceil(options.max_outlier_fraction * len(losses))):
            rows = np.flatnonzero(~is_outlier)
            posterior = gp.Posterior(theta, gp.Observations(x[rows], y[rows], parameter_indices))
            errors = np.abs(posterior.compute_leave_one_out_errors())
            z_scores = errors * np.sqrt(posterior.precision.diagonal())
            worst_index = int(np.argmax(z_scores * is_finite[rows]))
            is_large = errors[worst_index] > y[rows].std()
            if not (is_large and z_scores[worst_index] > options.outlier_threshold * np.quantile(z_scores, 0.68)):
                break
            is_outlier[rows[worst_index]] = True
        return is_outlier

    @cached_property
    def linear_fit(self) -> SurfaceFit | None:
        """The fit to the clipped losses, or `log_fit` if that fit fails, as it can with a few very high losses."""
        if not self.has_enough_trials:
            return None
        excess_losses = _compute_excess_losses(self.losses)
        # The quartile is taken over the most dispersed trials. A cluster at the optimum would make it too small.
        dispersed = np.sort(excess_losses[self.options.top_trial_count :][: compute_min_trial_count(self.space)])
        upper_quartile = dispersed[len(dispersed) * 3 // 4]
        clipped = np.minimum(excess_losses, self.options.clipping_factor * upper_quartile or np.inf)
        clipped /= clipped.max() or 1
        return self._fit_surface(standardize_values(clipped)) or self.log_fit

    @cached_property
    def log_fit(self) -> SurfaceFit | None:
        """The fit to the log-warped losses, which resolves the best region in more detail."""
        return self._fit_surface(warp_by_log(self.losses, self.options.warping)) if self.has_enough_trials else None

    def _fit_surface(self, y: np.ndarray) -> SurfaceFit | None:
        """Return a fit to the standardized values `y`, or None.

        The result is None if `y` is constant, no parameter is relevant, or the leave-one-out predictions explain no
        more than `options.min_explained_variance`.
        """
        if not y.any():
            return None
        prior = self.options.kernel_prior
        observations = gp.Observations(self.embedding.embed_points(self.points), y, self.embedding.parameter_indices)
        is_relevant = self._select_relevant_parameters(observations, gp.fit_kernel_parameters(observations, prior))
        if not is_relevant.any():
            return None
        masked_x = observations.x * is_relevant[observations.parameter_indices]
        theta = gp.fit_kernel_parameters(observations._replace(x=masked_x), prior)
        theta[:-2][~is_relevant] = DISABLED_LOG_LENGTH_SCALE
        fit = SurfaceFit(gp.Posterior(theta, observations), theta, observations)
        return fit if fit.unexplained_variance < 1 - self.options.min_explained_variance else None

    def _select_relevant_parameters(self, observations: gp.Observations, theta: np.ndarray) -> np.ndarray:
        """Return a mask of the relevant parameters, by backward elimination from the longest length scale in `theta`.

        A parameter is relevant if disabling it lowers the log-likelihood of `observations` by at least
        `options.min_log_likelihood_gain` plus the logarithm of the parameter count.
        """
        required_gain = self.options.min_log_likelihood_gain + math.log(len(theta) - 2)
        likelihood = gp.compute_profile_likelihood(theta, observations, NOISE_RATIOS)
        for axis in np.argsort(-theta[:-2]):
            reduced_theta = np.where(np.arange(len(theta)) == axis, DISABLED_LOG_LENGTH_SCALE, theta)
            reduced_likelihood = gp.compute_profile_likelihood(reduced_theta, observations, NOISE_RATIOS)
            if reduced_likelihood > likelihood - required_gain:
                theta, likelihood = reduced_theta, reduced_likelihood
        return theta[:-2] < DISABLED_LOG_LENGTH_SCALE
