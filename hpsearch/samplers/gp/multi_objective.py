"""The surrogate model for secondary objectives and metric constraints, with one Gaussian process for each metric.

A candidate's acquisition value is its expected improvement, in the loss or in the hypervolume of the Pareto front,
weighted by its probability of satisfying the constraints.

An array of *outputs* has shape (1 + metrics, points). Its first row holds the warped loss, and the other rows hold the
standardized metrics in the order of `Ranking.required_metrics`, which lists the secondary objectives first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params, Trial
from hpsearch.samplers.gp import gaussian_process as gp
from hpsearch.samplers.gp.hypervolume import BoxDecomposition, compute_non_dominated_mask
from hpsearch.samplers.gp.surrogate import Acquisition, SurrogateModel, SurrogateOptions
from hpsearch.samplers.gp.warping import WarpingOptions, fit_metric_scaler, warp_by_log

MAX_OBJECTIVES = 4


@dataclass(frozen=True)
class MultiObjectiveOptions:
    """Tuning constants of `MultiObjectiveSurrogate`.

    Attributes:
        loss_kernel_prior: The prior of the kernel parameters of the loss model.
        loss_main_effect_factor: The factor on the prior standard deviation of the loss model's main effects.
        metric_kernel_prior: The prior of the kernel parameters of each metric model. Model sizes and durations are
            smooth functions of the parameters.
        metric_main_effect_factor: The factor on the main effects of each metric model. Sizes and durations are mostly
            additive in the parameters.
        loss_reference_margin: The distance from the Pareto front to the reference point in the loss, in standard
            deviations.
        metric_reference_margin: The distance from the Pareto front to the reference point in each secondary
            objective, in standard deviations.
        primary_objective_period: The interval, in trials, between proposals that optimize only the loss, which is
            the objective in which small improvements matter most.
        feasibility_exponent: The exponent of the probability of satisfying the constraints.
        exploration_margin_factor: The factor on the sampler's exploration margin. Optimization along a constraint
            boundary or a Pareto front requires smaller steps than unconstrained single-objective optimization.
        max_knot_counts: The resolution of the box decomposition along each secondary objective, for two, three and
            four objectives.
        warping: The options of the transforms of the loss and the metrics.
    """

    loss_kernel_prior: gp.KernelPrior = gp.KernelPrior((0.7, 0.8), (2.0, 1.0), (0.005, 2.0))
    loss_main_effect_factor: float = 2.0
    metric_kernel_prior: gp.KernelPrior = gp.KernelPrior((2.0, 1.0), (4.0, 1.5), (0.0005, 2.5))
    metric_main_effect_factor: float = 5.0
    loss_reference_margin: float = 0.8
    metric_reference_margin: float = 2.5
    primary_objective_period: int = 4
    feasibility_exponent: float = 2.0
    exploration_margin_factor: float = 0.4
    max_knot_counts: tuple[int, ...] = (40, 14, 7)
    warping: WarpingOptions = WarpingOptions()


class MetricData(NamedTuple):
    """The training data of the model of one secondary metric.

    Attributes:
        scale_values: The function that standardizes the metric.
        values: The standardized value for each modeled trial, or NaN if the trial did not report the metric.
        observations: The observations of the trials that reported the metric.
    """

    scale_values: Callable[[np.ndarray], np.ndarray]
    values: np.ndarray
    observations: gp.Observations


class MultiObjectiveSurrogate(SurrogateModel):
    """Models the loss and every metric in `ranking.required_metrics`."""

    def __init__(
        self,
        space: SearchSpace,
        cost_metric: str | None,
        ranking: Ranking,
        options: SurrogateOptions,
        multi_objective_options: MultiObjectiveOptions,
    ) -> None:
        super().__init__(space, cost_metric, options, metric_count=len(ranking.required_metrics))
        self._ranking = ranking
        self._metric_names = ranking.required_metrics
        self._multi_objective_options = multi_objective_options
        self._trend = gp.QuadraticTrend(
            self.embedding, options.gaussian_process, main_effect_factor=multi_objective_options.loss_main_effect_factor
        )
        self._metric_trend = gp.QuadraticTrend(
            self.embedding,
            options.gaussian_process,
            curvature_factor=0,
            main_effect_factor=multi_objective_options.metric_main_effect_factor,
        )
        self._objective_signs = np.array(
            [1 if direction == "minimize" else -1 for _, direction in ranking.secondary_objectives]
        )

    def _get_metric_values(self, trial: Trial) -> list[float]:
        return [trial.metrics.get(name, np.nan) for name in self._metric_names]

    def is_uninformative(self) -> bool:
        """Return whether some metric was never reported, or the loss and all metrics are constant."""
        metrics = self._records["metrics"]
        if len(self) < 2 or not np.isfinite(metrics).any(axis=0).all():
            return True
        return super().is_uninformative() and bool((np.nanmin(metrics, axis=0) == np.nanmax(metrics, axis=0)).all())

    def _compute_feasibility_mask(self, metrics: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `metrics`, with shape (trials, metrics), that are complete and feasible."""
        is_feasible = np.isfinite(metrics).all(axis=1)
        for constraint in self._ranking.metric_constraints:
            is_feasible &= constraint.is_satisfied_by(metrics[:, self._metric_names.index(constraint.metric)])
        return np.asarray(is_feasible)

    def _rank_records(self, records: np.ndarray) -> np.ndarray:
        """Return the indices of `records`, in order of increasing distance from the best feasible trials."""
        if len(records) <= self._options.max_training_size:
            return super()._rank_records(records)
        secondary_losses = records["metrics"][:, : len(self._objective_signs)] * self._objective_signs
        losses = np.column_stack([records["loss"], secondary_losses])
        ranks = np.nan_to_num(losses, nan=np.inf).argsort(axis=0, kind="stable").argsort(axis=0)
        # Under each of several Chebyshev scalarizations of the ranks, a trial is compared with the best feasible trial.
        weights = np.random.default_rng(0).dirichlet(np.ones(losses.shape[1]), 32)
        scalarized_ranks = (ranks[:, None] * weights).max(axis=2)
        is_feasible = self._compute_feasibility_mask(records["metrics"])
        best_ranks = scalarized_ranks[is_feasible if is_feasible.any() else slice(None)].min(axis=0)
        distances = (scalarized_ranks - best_ranks).min(axis=1)
        penalized_distances = np.where(is_feasible, distances, np.abs(distances) + len(records) / 20)
        return np.lexsort((records["loss"], penalized_distances))

    def _warp_losses(self, losses: np.ndarray) -> np.ndarray:
        """Return log-warped `losses`. Ranks are unsuitable, because the worse half may be on the Pareto front."""
        return warp_by_log(losses, self._multi_objective_options.warping)

    def _build_training_data(self, records: np.ndarray) -> tuple[list[int], gp.Observations, list[MetricData]]:
        """Return the indices of the modeled `records`, the observations of the loss, and the data of each metric."""
        indices, loss_observations = self._build_observations(records)
        metric_data = [
            self._build_metric_data(name, raw_values, loss_observations.x)
            for name, raw_values in zip(self._metric_names, records["metrics"][indices].T, strict=True)
        ]
        return indices, loss_observations, metric_data

    def _build_metric_data(self, name: str, raw_values: np.ndarray, x: np.ndarray) -> MetricData:
        bounds = [constraint.bound for constraint in self._ranking.metric_constraints if constraint.metric == name]
        is_reported = np.isfinite(raw_values)
        scale_values = fit_metric_scaler(raw_values[is_reported], bounds, self._multi_objective_options.warping)
        values = np.where(is_reported, scale_values(raw_values), np.nan)
        observations = gp.Observations(
            x[is_reported], values[is_reported], self.embedding.parameter_indices, trend=self._metric_trend
        )
        return MetricData(scale_values, values, observations)

    def _fit_thetas(self) -> list[np.ndarray]:
        """Return θ of the loss model, followed by θ of each metric model."""
        options, gp_options = self._multi_objective_options, self._options.gaussian_process
        _, loss_observations, metric_data = self._build_training_data(self._fit_snapshot)
        return [
            gp.fit_kernel_parameters(loss_observations, options.loss_kernel_prior, gp_options),
            *(
                gp.fit_kernel_parameters(metric.observations, options.metric_kernel_prior, gp_options)
                for metric in metric_data
            ),
        ]

    def _build_posteriors(self, observation_sets: list[gp.Observations]) -> list[gp.Posterior]:
        return [
            gp.Posterior(theta, observations, self._options.gaussian_process)
            for theta, observations in zip(self._thetas, observation_sets, strict=True)
        ]

    def build_acquisition(self, pending: list[Params]) -> Acquisition:
        self._thetas = self._thetas or self._fit_thetas()
        indices, loss_observations, metric_data = self._build_training_data(self._records)
        records, x = self._records[indices], loss_observations.x
        observation_sets = [loss_observations, *(metric.observations for metric in metric_data)]
        posteriors = self._build_posteriors(observation_sets)
        outputs = np.vstack([posteriors[0].predict_mean(x), *(metric.values for metric in metric_data)])
        is_feasible = self._compute_feasibility_mask(records["metrics"]) & np.isfinite(records["loss"])
        top_rows = self._select_top_rows(outputs, is_feasible, metric_data)
        feasible_outputs = outputs[:, is_feasible]
        if pending:
            # Kriging believer: the pending trials are assumed to have their predicted outputs.
            pending_x = self._embed_params(pending[-self._options.max_training_size :])
            pending_outputs = np.vstack([posterior.predict_mean(pending_x) for posterior in posteriors])
            posteriors = self._build_posteriors(
                [
                    observations.concatenate_points(pending_x, values)
                    for observations, values in zip(observation_sets, pending_outputs, strict=True)
                ]
            )
            is_pending_feasible = (self._compute_slacks(pending_outputs, metric_data) >= 0).all(axis=0)
            feasible_outputs = np.hstack([feasible_outputs, pending_outputs[:, is_pending_feasible]])
        return Acquisition(
            self._build_constrained_improvement(posteriors, feasible_outputs, metric_data, len(self) + len(pending)),
            top_params=[self._params[indices[row]] for row in top_rows],
            top_points=x[top_rows],
            predict_cost=self._fit_cost_model(x, records["log_cost"]),
        )

    def _build_constrained_improvement(
        self,
        posteriors: list[gp.Posterior],
        feasible_outputs: np.ndarray,
        metric_data: list[MetricData],
        started_trial_count: int,
    ) -> Callable[[np.ndarray, float], np.ndarray]:
        """Return a function for the expected improvement over `feasible_outputs` times the probability of feasibility.

        If no trial is feasible yet, the returned function gives that probability alone.
        """
        options, ranking = self._multi_objective_options, self._ranking
        constraint_rows = [1 + self._metric_names.index(constraint.metric) for constraint in ranking.metric_constraints]
        is_loss_only = not ranking.secondary_objectives or started_trial_count % options.primary_objective_period == 0
        compute_improvement = self._build_improvement(self._to_objective_losses(feasible_outputs).T, is_loss_only)

        def compute_constrained_improvement(x: np.ndarray, margin: float) -> np.ndarray:
            predictions = np.array([posterior.predict_distribution(x) for posterior in posteriors])
            means, deviations = predictions.transpose(1, 0, 2)
            z_scores = np.maximum(self._compute_slacks(means, metric_data) / deviations[constraint_rows], -15)
            probabilities = gp.compute_normal_cdf(z_scores).prod(axis=0)
            if not feasible_outputs.size:
                return np.asarray(probabilities)
            losses = self._to_objective_losses(means)
            losses[0] += options.exploration_margin_factor * margin
            improvements = compute_improvement(losses, deviations[: len(losses)])
            return np.asarray(improvements * probabilities**options.feasibility_exponent)

        return compute_constrained_improvement

    def _build_improvement(
        self, feasible_losses: np.ndarray, is_loss_only: bool
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Return a function from means and deviations to the expected improvement over `feasible_losses`.

        `feasible_losses` has shape (trials, objectives). The improvement is in the first objective if `is_loss_only`,
        and otherwise in the hypervolume.
        """
        if is_loss_only or not len(feasible_losses):
            best_loss = feasible_losses[:, 0].min(initial=np.inf)
            return lambda means, deviations: gp.compute_expected_improvement(means[0], deviations[0], best_loss)
        options, secondary_count = self._multi_objective_options, len(self._objective_signs)
        front = feasible_losses[compute_non_dominated_mask(feasible_losses)]
        margins = np.array([options.loss_reference_margin, *[options.metric_reference_margin] * secondary_count])
        boxes = BoxDecomposition(front, front.max(axis=0) + margins, options.max_knot_counts[secondary_count - 1])
        return boxes.compute_expected_improvement

    def _to_objective_losses(self, outputs: np.ndarray) -> np.ndarray:
        """Return the rows of `outputs` that are objectives, with the maximized secondary objectives negated."""
        return np.asarray(outputs[: 1 + len(self._objective_signs)] * np.append(1, self._objective_signs)[:, None])

    def _compute_slacks(self, outputs: np.ndarray, metric_data: list[MetricData]) -> np.ndarray:
        """Return the standardized slack of `outputs` in each constraint, with shape (constraints, points).

        A slack is negative where the constraint is violated.
        """
        slacks = np.zeros((len(self._ranking.metric_constraints), outputs.shape[1]))
        for row, constraint in enumerate(self._ranking.metric_constraints):
            metric_index = self._metric_names.index(constraint.metric)
            scaled_bound = metric_data[metric_index].scale_values(np.array(constraint.bound))
            slacks[row] = constraint.sign * (scaled_bound - outputs[1 + metric_index])
        return slacks

    def _select_top_rows(
        self, outputs: np.ndarray, is_feasible: np.ndarray, metric_data: list[MetricData]
    ) -> np.ndarray:
        """Return the indices of the modeled trials around which candidates are drawn.

        The selected trials are the Pareto front of `outputs` in random order, or the best feasible trials if there is
        one objective. If `is_feasible` is all False, they are the trials with the smallest total constraint violation.
        """
        top_count = self._options.top_trial_count
        feasible_rows = np.flatnonzero(is_feasible)
        if not len(feasible_rows):
            violations = -np.minimum(self._compute_slacks(outputs, metric_data), 0).sum(axis=0)
            return np.argsort(violations, kind="stable")[:top_count]
        if not self._ranking.secondary_objectives:
            return np.asarray(feasible_rows[np.argsort(outputs[0, feasible_rows], kind="stable")[:top_count]])
        is_on_front = compute_non_dominated_mask(self._to_objective_losses(outputs[:, feasible_rows]).T)
        return np.random.default_rng(len(self)).permutation(feasible_rows[is_on_front])
