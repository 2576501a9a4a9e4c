"""Gaussian process regression with a Matérn 5/2 kernel that has one length scale for each parameter.

    x   (n, columns)   observed points, as `Embedding` returns them
    y   (n,)           their standardized values
    ℓ   (parameters,)  length scales        s  signal variance        σ²  noise variance
    k(a, b) = s (1 + √5 r + 5 r²/3) exp(−√5 r),   r = |(a − b) / ℓ|,   d = √5 r

θ = log (ℓ, s, σ²) maximizes the marginal likelihood times a normal prior. A `QuadraticTrend` adds a prior mean m(a),
and adds φ(a) · φ(b) to the kernel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpsearch.core.search_space import CategoricalParameter, Parameter, SearchSpace

# The constant that is added to the diagonal of the kernel matrix, for numerical stability.
JITTER = 1e-6


@dataclass(frozen=True)
class GaussianProcessOptions:
    """Tuning constants of the Gaussian process.

    Attributes:
        correlated_extrapolation_variance: The error variance of a fully extrapolated value that is correlated with
            the errors of its neighbors, as a fraction of the signal variance.
        independent_extrapolation_variance: The uncorrelated error variance of a fully extrapolated value, as a
            fraction of the signal variance.
        initial_noise_variance: The value of σ² at which a fit starts. A fit that starts from a small σ² overfits
            the noise with short length scales.
        fit_step_count: The number of Rprop steps in a fit.
        curvature_mean: The prior mean of the amount by which the loss at the bounds exceeds that at the center, in
            standard deviations.
        curvature_deviation: The prior standard deviation of the amount that `curvature_mean` describes.
        main_effect_deviation: The prior standard deviation of the linear and quadratic terms of all parameters
            together.
    """

    correlated_extrapolation_variance: float = 0.5
    independent_extrapolation_variance: float = 0.01
    initial_noise_variance: float = 0.1
    fit_step_count: int = 16
    curvature_mean: float = 0.1
    curvature_deviation: float = 0.3
    main_effect_deviation: float = 0.2


DEFAULT_GP_OPTIONS = GaussianProcessOptions()


class KernelPrior(NamedTuple):
    """Log-normal priors of the kernel parameters, each given as its median and the standard deviation of its log.

    Attributes:
        length_scale: The prior of ℓ for a single parameter. The median scales with √(parameter count).
        signal_variance: The prior of s.
        noise_variance: The prior of σ².
    """

    length_scale: tuple[float, float]
    signal_variance: tuple[float, float]
    noise_variance: tuple[float, float]


def _count_columns(parameter: Parameter) -> int:
    is_one_hot = isinstance(parameter, CategoricalParameter) and not parameter.is_ordinal and parameter.value_count > 2
    return int(parameter.value_count) if is_one_hot else 1


class Embedding:
    """Maps unit-cube points to kernel inputs.

    An unordered parameter with more than two values is one-hot encoded, and is all zeros when it is inactive. Any
    other inactive parameter is set to 0.5.

    Attributes:
        column_counts: The number of columns of each tunable parameter.
        parameter_indices: The index of each column's parameter, with shape (columns,).
        is_one_hot: A mask of the one-hot columns, with shape (columns,).
        is_numeric: A mask of the columns of ordered parameters with more than two values, with shape (columns,).
    """

    def __init__(self, space: SearchSpace) -> None:
        counts = self.column_counts = [_count_columns(parameter) for parameter in space.tunable_parameters]
        self.parameter_indices = np.repeat(np.arange(len(counts)), counts)
        self.is_one_hot = np.repeat(counts, counts) > 1
        is_multivalued = np.array([parameter.value_count > 2 for parameter in space.tunable_parameters], bool)
        self.is_numeric = is_multivalued[self.parameter_indices] & ~self.is_one_hot
        self._category_coordinates = np.array([(index + 0.5) / count for count in counts for index in range(count)])

    def embed_points(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` with shape (n, parameters) to kernel inputs with shape (n, columns)."""
        columns = np.where(np.isnan(points), 0.5, points)[:, self.parameter_indices]
        if self.is_one_hot.any():
            is_selected = np.abs(points[:, self.parameter_indices] - self._category_coordinates) < 1e-9
            columns = np.where(self.is_one_hot, is_selected * 0.5, columns)
        return columns


class QuadraticTrend:
    """A parametric trend, fitted from few trials: quadratic in numeric columns, and linear in non-numeric columns.

    The prior mean is a shallow convex quadratic. Without it, the posterior variance is highest in the corners of the
    space, and the sampler proposes many trials in those corners, where models rarely train well.
    """

    def __init__(
        self,
        embedding: Embedding,
        options: GaussianProcessOptions = DEFAULT_GP_OPTIONS,
        curvature_factor: float = 1.0,
        main_effect_factor: float = 1.0,
    ) -> None:
        """Initialize the trend, scaling the priors in `options` by `curvature_factor` and `main_effect_factor`."""
        parameter_count = len(embedding.column_counts)
        self._options = options
        self._curvature_factor = curvature_factor
        self._is_numeric = embedding.is_numeric
        self._effect_scale = main_effect_factor * options.main_effect_deviation / math.sqrt(parameter_count or 1)
        self._column_centers = np.where(embedding.is_one_hot, 0, 0.5)
        self._column_scales = np.where(embedding.is_one_hot, 2, np.where(self._is_numeric, math.sqrt(12), 4))

    def compute_terms(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior mean m(x), with shape (n,), and the features φ(x), with shape (n, features)."""
        linear = (x - self._column_centers) * self._column_scales
        squares = linear[:, self._is_numeric] ** 2
        curvature = self._curvature_factor * squares.sum(axis=1) / math.sqrt(squares.shape[1] or 1)
        features = np.column_stack(
            [
                self._options.curvature_deviation * curvature,
                self._effect_scale * linear,
                self._effect_scale * (squares - 1),
            ]
        )
        return self._options.curvature_mean * curvature, features


class Observations(NamedTuple):
    """The training data of a Gaussian process.

    Attributes:
        x: The embedded points, with shape (n, columns).
        y: The standardized values, with shape (n,).
        parameter_indices: The index of each column's parameter, with shape (columns,).
        extrapolated_fractions: The degree to which each value is extrapolated, with shape (n,), or None for all 0.
        trend: The parametric trend, or None for a constant mean.
    """

    x: np.ndarray
    y: np.ndarray
    parameter_indices: np.ndarray
    extrapolated_fractions: np.ndarray | None = None
    trend: QuadraticTrend | None = None

    def compute_trend_terms(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return m(x) and φ(x). Without a trend, m is zero and φ has no columns."""
        return self.trend.compute_terms(x) if self.trend else (np.zeros(len(x)), np.zeros((len(x), 0)))

    def concatenate_points(self, x: np.ndarray, y: np.ndarray) -> Observations:
        """Return a copy that also contains the points `x`, with the non-extrapolated values `y`."""
        fractions = self.extrapolated_fractions
        if fractions is not None:
            fractions = np.concatenate([fractions, np.zeros(len(y))])
        return self._replace(x=np.vstack([self.x, x]), y=np.concatenate([self.y, y]), extrapolated_fractions=fractions)

    def compute_variance_inflation(self, options: GaussianProcessOptions) -> np.ndarray:
        """Return the elementwise factor of the kernel matrix for extrapolation errors, with shape (n, n).

        The errors of neighboring extrapolations are correlated, so they are modeled as a second process with the same
        length scales. A cluster of slowly converging pruned trials then does not produce a high posterior mean with a
        low variance in its region.
        """
        fractions = np.zeros(len(self.y)) if self.extrapolated_fractions is None else self.extrapolated_fractions
        return (
            1
            + options.correlated_extrapolation_variance * np.outer(fractions, fractions)
            + options.independent_extrapolation_variance * np.diag(fractions**2)
        )


def _compute_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return d = √5 r for every pair of a row of `left` and a row of `right`, both already divided by ℓ."""
    squares = left @ (right.T * -10)
    squares += 5 * np.einsum("ij,ij->i", left, left)[:, None]
    squares += 5 * np.einsum("ij,ij->i", right, right)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _compute_matern_kernel(distances: np.ndarray) -> np.ndarray:
    return (1 + distances * (1 + distances / 3)) * np.exp(-distances)


def _estimate_constant_mean(precision: np.ndarray, y: np.ndarray) -> float:
    """Return the generalized least squares mean of `y` under `precision`, which downweights clustered points."""
    return float(precision.sum(axis=0) @ y / precision.sum())


def fit_kernel_parameters(
    observations: Observations, prior: KernelPrior, options: GaussianProcessOptions = DEFAULT_GP_OPTIONS
) -> np.ndarray:
    """Return the maximum a posteriori estimate of θ for `observations` under `prior`, with shape (parameters + 2,).

    The optimizer is Rprop, which uses only the sign of the gradient and therefore needs no line search.
    """
    parameter_count = observations.parameter_indices[-1] + 1
    length_prior = (prior.length_scale[0] * math.sqrt(parameter_count), prior.length_scale[1])
    medians, deviations = np.array([*[length_prior] * parameter_count, prior.signal_variance, prior.noise_variance]).T
    prior_mean = np.log(medians)
    compute_gradient = build_likelihood_gradient(observations, options)

    theta = prior_mean.copy()
    theta[-1] = math.log(options.initial_noise_variance)
    step_sizes = 0.3 * deviations
    previous_direction = np.zeros(parameter_count + 2)
    for _ in range(options.fit_step_count if len(observations.y) else 0):
        direction = np.sign(compute_gradient(theta) - (theta - prior_mean) / deviations**2)
        step_sizes *= np.where(direction * previous_direction < 0, 0.5, np.where(previous_direction, 1.2, 1))
        theta = np.clip(theta + direction * step_sizes, prior_mean - 6 * deviations, prior_mean + 6 * deviations)
        previous_direction = direction
    return theta


def build_likelihood_gradient(
    observations: Observations, options: GaussianProcessOptions = DEFAULT_GP_OPTIONS
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from θ to the gradient of the log marginal likelihood of `observations`.

    The gradient is ½ Σ (α αᵀ − K⁻¹) ∘ ∂K, where α = K⁻¹ (y − mean).
    """
    trend_mean, features = observations.compute_trend_terms(observations.x)
    inflation = observations.compute_variance_inflation(options)
    identity = np.eye(len(observations.y))
    residuals = observations.y - trend_mean
    constant_covariance = features @ features.T + JITTER * identity

    def compute_gradient(theta: np.ndarray) -> np.ndarray:
        signal_variance, noise_variance = np.exp(theta[-2:])
        scaled_x = observations.x * np.exp(-theta[observations.parameter_indices])
        distances = _compute_distances(scaled_x, scaled_x)
        decay = signal_variance * inflation * np.exp(-distances)
        kernel = (1 + distances * (1 + distances / 3)) * decay
        precision = np.linalg.inv(kernel + constant_covariance + noise_variance * identity)
        alpha = precision @ (residuals - _estimate_constant_mean(precision, residuals))
        weights = np.outer(alpha, alpha) - precision
        # ∂k/∂log ℓ = (5/3) s (1 + d) exp(−d) Δ². With M = `pair_weights`, Σ M Δ² = 2 Σ (row sums of M) x² − 2 xᵀ M x.
        pair_weights = weights * (1 + distances) * decay * (5 / 3)
        cross_terms = np.einsum("ij,ij->j", scaled_x, pair_weights @ scaled_x)
        column_gradients = pair_weights.sum(axis=1) @ scaled_x**2 - cross_terms
        length_gradients = np.bincount(observations.parameter_indices, column_gradients)
        return np.array([*length_gradients, np.vdot(weights, kernel) / 2, noise_variance * np.trace(weights) / 2])

    return compute_gradient


def compute_profile_likelihood(theta: np.ndarray, observations: Observations, noise_ratios: np.ndarray) -> float:
    """Return the log-likelihood at the length scales of `theta`, maximized over s and over σ²/s in `noise_ratios`."""
    scaled_x = observations.x * np.exp(-theta[observations.parameter_indices])
    # The constant 1 accounts for the unknown mean.
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_matern_kernel(_compute_distances(scaled_x, scaled_x)) + 1)
    variances = np.maximum(eigenvalues, 0) + noise_ratios[:, None]
    signal_variances = np.mean((observations.y @ eigenvectors) ** 2 / variances, axis=1)
    return float(np.max(-len(eigenvalues) * np.log(signal_variances) - np.log(variances).sum(axis=1)) / 2)


class Posterior:
    """A Gaussian process with kernel parameters `theta`, conditioned on `observations`.

    Attributes:
        precision: The inverse K⁻¹ of the covariance matrix of the observations, with shape (n, n).
        constant_mean: The estimated constant term of the mean.
        weights: The vector α = K⁻¹ (y − mean), with shape (n,).
    """

    def __init__(
        self, theta: np.ndarray, observations: Observations, options: GaussianProcessOptions = DEFAULT_GP_OPTIONS
    ) -> None:
        self._signal_variance, noise_variance = np.exp(theta[-2:])
        self._observations = observations
        self._inverse_length_scales = np.exp(-theta[observations.parameter_indices])
        self._scaled_x = observations.x * self._inverse_length_scales
        trend_mean, self._features = observations.compute_trend_terms(observations.x)
        inflation = observations.compute_variance_inflation(options)
        kernel = self.compute_covariance(observations.x) * inflation + self._features @ self._features.T
        self.precision = np.linalg.inv(kernel + np.eye(len(trend_mean)) * (noise_variance + JITTER))
        self.constant_mean = _estimate_constant_mean(self.precision, observations.y - trend_mean)
        self.weights = self.precision @ (observations.y - trend_mean - self.constant_mean)

    def compute_covariance(self, x: np.ndarray) -> np.ndarray:
        """Return the kernel between `x` and the observed points, without the trend, with shape (len(x), n)."""
        distances = _compute_distances(x * self._inverse_length_scales, self._scaled_x)
        return self._signal_variance * _compute_matern_kernel(distances)

    def predict_distribution(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior means and standard deviations at `x`, each with shape (len(x),)."""
        trend_mean, features = self._observations.compute_trend_terms(x)
        covariance = self.compute_covariance(x) + features @ self._features.T
        prior_variances = self._signal_variance + np.einsum("ij,ij->i", features, features)
        variances = prior_variances - np.einsum("ij,ij->i", covariance @ self.precision, covariance)
        return trend_mean + self.constant_mean + covariance @ self.weights, np.sqrt(np.maximum(variances, 1e-12))

    def predict_mean(self, x: np.ndarray) -> np.ndarray:
        """Return the posterior means at `x`, with shape (len(x),)."""
        return self.predict_distribution(x)[0]

    def predict_difference(self, first_x: np.ndarray, second_x: np.ndarray) -> tuple[float, float]:
        """Return the mean and standard deviation of the average over `first_x` minus the average over `second_x`.

        The result is valid only for observations without a trend.
        """
        x = np.vstack([first_x, second_x])
        contrast = np.repeat([1 / len(first_x), -1 / len(second_x)], [len(first_x), len(second_x)])
        scaled_x = x * self._inverse_length_scales
        prior_covariance = self._signal_variance * _compute_matern_kernel(_compute_distances(scaled_x, scaled_x))
        cross_covariance = contrast @ self.compute_covariance(x)
        variance = contrast @ prior_covariance @ contrast - cross_covariance @ self.precision @ cross_covariance
        return float(cross_covariance @ self.weights), math.sqrt(max(variance, 0))

    def compute_leave_one_out_errors(self) -> np.ndarray:
        """Return each observed value minus its prediction from all other observations, with shape (n,)."""
        return np.asarray(self.weights / self.precision.diagonal())


def compute_normal_cdf(z: np.ndarray) -> np.ndarray:
    """Return Φ(z) elementwise. SciPy is not used, because importing it takes longer than proposing a point."""
    return np.array(list(map(math.erfc, (z / -math.sqrt(2)).ravel().tolist()))).reshape(z.shape) / 2


def compute_expected_improvement(mean: np.ndarray, deviation: np.ndarray, best_loss: np.ndarray | float) -> np.ndarray:
    """Return E max(best_loss − y, 0) for a normal y with `mean` μ and `deviation` σ. The arguments are broadcast.

    The result is σ (z Φ(z) + φ(z)), where z = (best_loss − μ) / σ and φ is the standard normal density.
    """
    z = np.maximum((best_loss - mean) / deviation, -30)
    return np.asarray(deviation * (z * compute_normal_cdf(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)))
