"""Parameter importance, as normalized total effects on the response surface.

The total effect of a parameter is half the mean squared change in the loss when only that parameter is resampled.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpsearch.analysis.response_surface import ResponseSurface, SurfaceFit
from hpsearch.core.search_space import SearchSpace
from hpsearch.samplers.gp import gaussian_process as gp


@dataclass(frozen=True)
class ImportanceOptions:
    """Tuning constants of `compute_importance`.

    Attributes:
        sample_count: The number of Monte Carlo samples.
        resample_count: The number of random halves of the trials from which the uncertainty is estimated.
        max_relative_variance: The model covers the space if its mean posterior variance is below this multiple of
            the variance of its predictions.
        min_uncertainty: The lower bound of a reported uncertainty.
        undetected_effect_factor: An effect of this multiple of the unexplained variance, divided by the trial count,
            can remain undetected.
    """

    sample_count: int = 1024
    resample_count: int = 16
    max_relative_variance: float = 1.0
    min_uncertainty: float = 0.006
    undetected_effect_factor: float = 8.0


class ParameterImportance(NamedTuple):
    """A parameter's fraction of the sum of all total effects, and the standard deviation of that fraction."""

    fraction: float
    uncertainty: float


class ImportanceResult(NamedTuple):
    """The importances of all tunable parameters.

    Attributes:
        by_parameter: The importances by parameter name, largest first. The fractions sum to 1, and that of an
            irrelevant parameter is 0. The mapping is empty if no model could be fitted.
        covers_space: True if the importances refer to the whole space, and False if only to the evaluated values.
    """

    by_parameter: dict[str, ParameterImportance]
    covers_space: bool = True


def compute_importance(surface: ResponseSurface, options: ImportanceOptions) -> ImportanceResult:
    """Return the importance of each tunable parameter of `surface`, estimated by Monte Carlo sampling."""
    fit = surface.linear_fit
    if not fit:
        return ImportanceResult({})
    parameters, trial_count = surface.space.tunable_parameters, len(fit.observations.y)
    rng = np.random.default_rng(0)
    weights = _compute_resampled_weights(fit, options.resample_count, rng)

    samples = rng.random((2, options.sample_count, len(parameters)))
    means, deviations = fit.posterior.predict_distribution(surface.embed_quantized_points(samples[0]))
    posterior_variance = (deviations**2).mean()
    covers_space = bool(posterior_variance < options.max_relative_variance * means.var())
    if not covers_space:
        # The search stayed in one region and the model is unreliable elsewhere, so evaluated values are sampled.
        rows = rng.integers(trial_count, size=samples.shape)
        samples = np.nan_to_num(surface.points, nan=0.5)[rows, range(len(parameters))]

    is_influential = _compute_influence_mask(surface.space, fit)
    squared_changes = _compute_squared_changes(surface, fit, weights, samples, is_influential)
    undetected_variance = (
        options.undetected_effect_factor * fit.unexplained_variance / trial_count + covers_space * posterior_variance
    )
    fractions, uncertainties = _estimate_fractions(squared_changes, is_influential, undetected_variance)
    uncertainties = np.clip(uncertainties, options.min_uncertainty, 0.5)
    importances = {
        parameter.name: ParameterImportance(fraction, uncertainty)
        for parameter, fraction, uncertainty in zip(parameters, fractions.tolist(), uncertainties.tolist(), strict=True)
    }
    return ImportanceResult(dict(sorted(importances.items(), key=lambda item: -item[1].fraction)), covers_space)


def _compute_resampled_weights(fit: SurfaceFit, resample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the posterior weights of `fit` and of fits to random halves, with shape (trials, 1 + resample_count)."""
    observations = fit.observations
    trial_count = len(observations.y)
    weights = np.zeros((trial_count, 1 + resample_count))
    weights[:, 0] = fit.posterior.weights
    for column in range(1, 1 + resample_count):
        rows = rng.permutation(trial_count)[: (trial_count + 1) // 2]
        subset = observations._replace(x=observations.x[rows], y=observations.y[rows])
        weights[rows, column] = gp.Posterior(fit.theta, subset).weights
    return weights


def _compute_influence_mask(space: SearchSpace, fit: SurfaceFit) -> np.ndarray:
    """Return a mask of the parameters that are relevant in `fit`, or that are a condition of a relevant parameter."""
    parent_names = {
        parent_name
        for parameter, is_relevant in zip(space.tunable_parameters, fit.relevance_mask, strict=True)
        if is_relevant
        for parent_name in parameter.conditions
    }
    return fit.relevance_mask | [parameter.name in parent_names for parameter in space.tunable_parameters]


def _compute_squared_changes(
    surface: ResponseSurface, fit: SurfaceFit, weights: np.ndarray, samples: np.ndarray, is_influential: np.ndarray
) -> np.ndarray:
    """Return the squared change in the prediction when one coordinate of `samples[0]` is taken from `samples[1]`.

    `samples` has shape (2, samples, parameters), and `weights` has shape (trials, fits). The result has shape
    (parameters, samples, fits), and is zero for the parameters outside `is_influential`.
    """

    def predict_losses(points: np.ndarray) -> np.ndarray:
        return fit.posterior.compute_covariance(surface.embed_quantized_points(points)) @ weights

    base_points, replacement_points = samples
    base_losses = predict_losses(base_points)
    squared_changes = np.zeros((len(is_influential), *base_losses.shape))
    for axis in np.flatnonzero(is_influential):
        points = np.where(np.arange(len(is_influential)) == axis, replacement_points, base_points)
        squared_changes[axis] = (predict_losses(points) - base_losses) ** 2
    return squared_changes


def _estimate_fractions(
    squared_changes: np.ndarray, is_influential: np.ndarray, undetected_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each parameter's fraction of the total effect and its standard deviation, each with shape (parameters,).

    The standard deviation combines three errors. Fits to half of the trials vary about as much as the full fit would
    over new data. Monte Carlo sampling adds a sampling error. `undetected_variance` represents the effects that are
    not detectable from the trials: those of parameters that appear irrelevant, and those in unsampled regions.
    """
    effects = squared_changes.mean(axis=1)
    total_effects = effects.sum(axis=0) + 1e-300
    fractions_by_fit = effects / total_effects
    fractions, sample_count = fractions_by_fit[:, 0], squared_changes.shape[1]

    resampling_errors = np.sqrt(((fractions_by_fit[:, 1:] - fractions_by_fit[:, :1]) ** 2).mean(axis=1))
    sampling_errors = squared_changes[:, :, 0].std(axis=1) / np.sqrt(sample_count) / total_effects[0] * (1 - fractions)
    undetected_ratio = undetected_variance / (total_effects[0] / 2)
    undetected_fraction = undetected_ratio / (1 + undetected_ratio)
    sensitivities = np.where(is_influential, np.sqrt(fractions * (np.sum(~is_influential) + 1 - fractions)), 1)
    undetected_errors = undetected_fraction * sensitivities
    return fractions, np.sqrt(resampling_errors**2 + sampling_errors**2 + undetected_errors**2)
