"""The single-objective surrogate model: a Gaussian process for the loss, and a ridge regression for the cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params, Trial
from hpsearch.samplers.base import SECONDS_METRIC, LossEstimate
from hpsearch.samplers.gp import gaussian_process as gp
from hpsearch.samplers.gp.warping import warp_by_half_rank

INITIAL_CAPACITY = 64
MAX_LOG_COST = 700  # The exponential of a larger value could overflow.
RECORD_FIELDS = [("loss", float), ("extrapolated_fraction", float), ("log_cost", float)]


@dataclass(frozen=True)
class SurrogateOptions:
    """Tuning constants of `SurrogateModel`.

    Attributes:
        kernel_prior: The prior of the kernel parameters of the single-objective loss model.
        max_training_size: The maximum number of trials in the model. Half are the best trials, and the other half
            are evenly spaced among the remaining ranks.
        refit_always_until: The trial count up to which the kernel parameters are refitted after every trial. Above
            this count, they are refitted whenever the trial count has grown by 10%.
        curve_prefix_length: The number of distinct initial values of a learning curve that two trials do not share
            by chance.
        cost_ridge_penalty: The L2 penalty of the cost regression.
        top_trial_count: The number of best trials around which candidates are drawn.
        gaussian_process: The options of the Gaussian process.
    """

    kernel_prior: gp.KernelPrior = gp.KernelPrior((0.7, 1.7), (8.0, 1.0), (0.0005, 2.5))
    max_training_size: int = 120
    refit_always_until: int = 20
    curve_prefix_length: int = 3
    cost_ridge_penalty: float = 0.02
    top_trial_count: int = 5
    gaussian_process: gp.GaussianProcessOptions = gp.DEFAULT_GP_OPTIONS


class Acquisition(NamedTuple):
    """An acquisition function, and the points around which to optimize it.

    Attributes:
        compute_improvement: A function from embedded points, with shape (n, columns), and an exploration margin to
            the expected improvement in excess of that margin, with shape (n,).
        top_params: The parameters of the best trials according to the model.
        top_points: The embedded points of `top_params`, with shape (len(top_params), columns).
        predict_cost: A function from embedded points to their costs, or None if no cost model could be fitted.
    """

    compute_improvement: Callable[[np.ndarray, float], np.ndarray]
    top_params: list[Params]
    top_points: np.ndarray
    predict_cost: Callable[[np.ndarray], np.ndarray] | None


class SurrogateModel:
    """Stores the observed trials, and builds an expected improvement acquisition function from them."""

    def __init__(
        self, space: SearchSpace, cost_metric: str | None, options: SurrogateOptions, metric_count: int = 0
    ) -> None:
        """Initialize an empty model.

        Args:
            space: A space that contains every trial that will be added.
            cost_metric: The name of the metric from which the cost is learned, `SECONDS_METRIC`, or None.
            options: The kernel prior, the training size limit and the other tuning constants.
            metric_count: The number of secondary metrics that a subclass stores for each trial.
        """
        self.embedding = gp.Embedding(space)
        self._space = space
        self._cost_metric = cost_metric
        self._options = options
        self._trend = gp.QuadraticTrend(self.embedding, options.gaussian_process)

        # The trials are stored by index, in the order in which they were first added.
        self._index_by_trial_number: dict[int, int] = {}
        self._params: list[Params] = []
        self._record_buffer = np.zeros(INITIAL_CAPACITY, [*RECORD_FIELDS, ("metrics", float, (metric_count,))])
        self._curve_prefix_hashes: dict[int, int] = {}
        self._embedded_points: dict[int, np.ndarray] = {}

        # θ is fitted lazily, to a snapshot of the records from when the fit was due. A resumed search therefore
        # obtains the same θ without repeating the earlier fits.
        self._fit_snapshot = self._records
        self._next_fit_size = 1
        self._thetas: list[np.ndarray] = []  # The kernel parameters θ of each Gaussian process.

    def __len__(self) -> int:
        return len(self._params)

    @property
    def _records(self) -> np.ndarray:
        return self._record_buffer[: len(self)]

    def add_trial(self, trial: Trial, estimate: LossEstimate) -> None:
        """Store `trial` with the loss `estimate`, replacing any earlier record of the same trial."""
        index = self._index_by_trial_number.setdefault(trial.number, len(self))
        self._params[index : index + 1] = [trial.params]
        if index == len(self._record_buffer):
            self._record_buffer = np.resize(self._record_buffer, 2 * index)
        self._record_buffer[index] = (
            estimate.loss,
            estimate.extrapolated_fraction,
            self._compute_log_cost(trial),
            self._get_metric_values(trial),
        )
        prefix = tuple(dict.fromkeys(trial.curve))[: self._options.curve_prefix_length]
        if len(prefix) == self._options.curve_prefix_length:
            self._curve_prefix_hashes[index] = hash(prefix)
        if len(self) == self._next_fit_size:
            self._next_fit_size += max(1, len(self) // 10 if len(self) >= self._options.refit_always_until else 1)
            self._fit_snapshot = self._records.copy()
            self._thetas = []

    def _get_metric_values(self, trial: Trial) -> list[float]:
        return []

    def _compute_log_cost(self, trial: Trial) -> float:
        """Return the logarithm of the cost of `trial`, or NaN if the cost is unknown or not positive."""
        if not self._cost_metric or trial.score is None:
            return math.nan
        default_cost = trial.duration_seconds / max(trial.epoch_count, 1) if self._cost_metric == SECONDS_METRIC else 0
        cost = trial.metrics.get(self._cost_metric, default_cost)
        return math.log(cost) if cost > 0 else math.nan

    def is_uninformative(self) -> bool:
        """Return whether no two observed trials have different losses, in which case no model can be fitted."""
        return len(self) < 2 or bool((self._records["loss"] == self._records["loss"][0]).all())

    def compute_duplicate_curve_fraction(self) -> float:
        """Return the fraction of the learning curves whose initial values duplicate those of an earlier curve."""
        hashes = self._curve_prefix_hashes.values()
        return 1 - len(set(hashes)) / len(hashes) if hashes else 0.0

    def _rank_records(self, records: np.ndarray) -> np.ndarray:
        """Return the indices of `records`, in order of increasing loss."""
        return np.argsort(records["loss"], kind="stable")

    def _warp_losses(self, losses: np.ndarray) -> np.ndarray:
        return warp_by_half_rank(losses)

    def _build_observations(self, records: np.ndarray) -> tuple[list[int], gp.Observations]:
        """Select at most `max_training_size` of `records`, and return their indices and their observations."""
        order = self._rank_records(records)
        if len(order) > self._options.max_training_size:
            half_size = self._options.max_training_size // 2
            spaced_ranks = np.linspace(half_size, len(order) - 1, half_size).astype(int)
            order = np.concatenate([order[:half_size], order[spaced_ranks]])
        indices = order.tolist()
        if uncached_indices := [index for index in indices if index not in self._embedded_points]:
            points = self._embed_params([self._params[index] for index in uncached_indices])
            self._embedded_points.update(zip(uncached_indices, points, strict=True))
        return indices, gp.Observations(
            x=np.array([self._embedded_points[index] for index in indices]),
            y=self._warp_losses(records["loss"][order]),
            parameter_indices=self.embedding.parameter_indices,
            extrapolated_fractions=records["extrapolated_fraction"][order],
            trend=self._trend,
        )

    def _embed_params(self, params_list: list[Params]) -> np.ndarray:
        return self.embedding.embed_points(self._space.encode_params(params_list))

    def build_acquisition(self, pending: list[Params]) -> Acquisition:
        """Return the acquisition function for the next trial, given the parameters of the `pending` trials."""
        options, gp_options = self._options, self._options.gaussian_process
        if not self._thetas:
            _, fit_observations = self._build_observations(self._fit_snapshot)
            self._thetas = [gp.fit_kernel_parameters(fit_observations, options.kernel_prior, gp_options)]
        indices, observations = self._build_observations(self._records)
        posterior = gp.Posterior(self._thetas[0], observations, gp_options)
        # The posterior mean at a trial is less noisy than the trial's loss.
        means = posterior.predict_mean(observations.x)
        top_rows = np.argsort(means, kind="stable")[: options.top_trial_count]
        best_loss = means.min()
        if pending:
            # Kriging believer: conditioning on the predicted losses leaves no improvement near the pending trials.
            pending_x = self._embed_params(pending[-options.max_training_size :])
            pending_means = posterior.predict_mean(pending_x)
            best_loss = min(best_loss, pending_means.min())
            augmented_observations = observations.concatenate_points(pending_x, pending_means)
            posterior = gp.Posterior(self._thetas[0], augmented_observations, gp_options)

        def compute_improvement(x: np.ndarray, margin: float) -> np.ndarray:
            return gp.compute_expected_improvement(*posterior.predict_distribution(x), float(best_loss) - margin)

        return Acquisition(
            compute_improvement,
            top_params=[self._params[indices[row]] for row in top_rows],
            top_points=observations.x[top_rows],
            predict_cost=self._fit_cost_model(observations.x, self._records["log_cost"][indices]),
        )

    def _fit_cost_model(self, x: np.ndarray, log_costs: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
        """Fit a ridge regression of `log_costs` on the trend's features at `x`, and return a cost predictor.

        Return None if fewer than two costs are finite.
        """
        is_measured = np.isfinite(log_costs)
        if is_measured.sum() < 2:
            return None
        _, features = self._trend.compute_terms(x[is_measured])
        feature_means = features.mean(axis=0)
        centered, y = features - feature_means, log_costs[is_measured]
        penalty = self._options.cost_ridge_penalty * np.eye(len(feature_means))
        weights = np.linalg.solve(centered.T @ centered + penalty, centered.T @ (y - y.mean()))

        def predict_cost(points: np.ndarray) -> np.ndarray:
            _, point_features = self._trend.compute_terms(points)
            return np.exp(np.clip((point_features - feature_means) @ weights + y.mean(), y.min(), MAX_LOG_COST))

        return predict_cost
