"""Synthetic objectives with known ground truth, and the evaluation of an analysis against it.

benchmarks/findings.py also uses this module.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from hpsearch.analysis.study_analysis import StudyAnalysis
from tests.helpers import UNIT_RANGE, build_search_space, simulate_search

UNLIMITED_RANGE = UNIT_RANGE | {"limits": [None, None]}
FOUR_PARAMETER_SPACE = dict.fromkeys("abcd", UNLIMITED_RANGE)
SIX_PARAMETER_SPACE = dict.fromkeys("abcdef", UNLIMITED_RANGE)
CONDITIONAL_SPACE = {
    "kind": ["p", "q", "r"],
    "a": UNLIMITED_RANGE,
    "b": UNLIMITED_RANGE | {"when": {"kind": "q"}},
    "c": UNLIMITED_RANGE | {"when": {"kind": "r"}},
    "d": UNLIMITED_RANGE,
}
NETWORK_SPACE = {
    "rate": {"min": 1e-5, "max": 1, "scale": "log"},
    "layers": {"min": 1, "max": 6},
    "norm": [True, False],
    "tag": ["u", "v", "w"],
    "decay": {"min": 1e-6, "max": 0.1, "scale": "log"},
}
# A parameter with at least this importance is a strong parameter.
MIN_STRONG_IMPORTANCE = 0.4
# A converged search has at most this regret, as a fraction of the gap between the optimum and the median loss.
MAX_CONVERGED_REGRET = 0.1


class FindingEvaluation(NamedTuple):
    """The comparison of one analysis with the ground truth.

    Attributes:
        false_positives: For each kind of finding, whether a false one was reported.
        detections: For each kind of true property, whether each of its instances was detected.
        importance_errors: The error of each nonzero importance, in reported standard deviations.
    """

    false_positives: dict[str, bool]
    detections: dict[str, list[bool]]
    importance_errors: list[float]


def analyze_history(history):
    return StudyAnalysis(history.compute_union_space(), history.rank_trials(), history.ranking)


@dataclass
class SyntheticProblem:
    """An objective function with noise, outliers and failures.

    Attributes:
        space: The search space, as config entries.
        compute_loss: The noise-free loss, as a function of the parameters.
        noise: The standard deviation of the noise, relative to that of the loss over the space.
        outlier_fraction: The fraction of the trials that are outliers. Their count is rounded up.
        failure_rate: The probability that a trial fails at random.
        should_fail: A predicate on the parameters that defines the failure region.
        failing_parameter: The name of the parameter that `should_fail` depends on.
        limiting_bounds: The parameter name and side of each bound beyond which the loss is lower.
    """

    space: dict
    compute_loss: Callable
    noise: float = 0.1
    outlier_fraction: float = 0.0
    failure_rate: float = 0.0
    should_fail: Callable = lambda **params: False
    failing_parameter: str | None = None
    limiting_bounds: set = field(default_factory=set)

    @cached_property
    def _samples(self):
        """Two independent quasi-random samples of the unit cube, with 4096 points each and one column per parameter."""
        return np.split(qmc.Sobol(2 * len(self.space), rng=0).random(4096), 2, axis=1)

    @cached_property
    def _sample_losses(self):
        return self._evaluate_points(self._samples[0])

    def _evaluate_points(self, points):
        params_list = build_search_space(self.space).decode_points(points)
        return np.array([self.compute_loss(**params) for params in params_list])

    @cached_property
    def true_importances(self):
        base_points, replacement_points = self._samples
        resampled_losses = [
            self._evaluate_points(np.where(axis_mask, replacement_points, base_points))
            for axis_mask in np.eye(len(self.space), dtype=bool)
        ]
        effects = np.mean((np.array(resampled_losses) - self._sample_losses) ** 2, axis=1)
        return dict(zip(self.space, effects / (effects.sum() or 1), strict=True))

    def run_search(self, trial_count, method, seed):
        """Simulate a search of `trial_count` trials with the sampler `method`, and return its history."""
        rng, loss_deviation = np.random.default_rng(seed), self._sample_losses.std() or 1
        outlier_indices = rng.permutation(trial_count)[: math.ceil(self.outlier_fraction * trial_count)]
        trial_indices = iter(range(trial_count))

        def measure_loss(**params):
            outlier_offset = rng.choice([-6, 8, 40]) * (next(trial_indices) in outlier_indices)
            if rng.random() < self.failure_rate or self.should_fail(**params):
                return math.nan
            return self.compute_loss(**params) + loss_deviation * (self.noise * rng.standard_normal() + outlier_offset)

        return simulate_search(measure_loss, self.space, trial_count, method=method, seed=seed)

    def evaluate_findings(self, history):
        """Analyze `history`, and return the `FindingEvaluation` that compares the analysis with the ground truth."""
        analysis, expected = analyze_history(history), self.true_importances
        # Failures increase the importance of `failing_parameter`, so the true importances are unknown if it is set.
        importances = {} if self.failing_parameter else analysis.importance.by_parameter
        importance_errors = [
            abs(importance.fraction - expected[name]) / importance.uncertainty
            for name, importance in importances.items()
            if expected[name]
        ]
        has_spurious_importance = any(
            importance.fraction >= 0.03 and not expected[name] for name, importance in importances.items()
        )
        reported_bounds = {(parameter.name, side) for parameter, side in analysis.limiting_bounds}
        false_positives = {
            "importance": has_spurious_importance or max(importance_errors, default=0) > 3,
            "edge": bool(reported_bounds - self.limiting_bounds),
            "failures": bool(analysis.failure_region) and analysis.failure_region.name != self.failing_parameter,
            "progress": self._is_convergence_status_false(history, analysis),
            "no_effect": any(expected[name] for name in analysis.ineffective_parameters),
        }
        detections = {
            "a strong parameter": [
                name in importances and importances[name].fraction > fraction / 2
                for name, fraction in expected.items()
                if fraction >= MIN_STRONG_IMPORTANCE and not self.failing_parameter
            ],
            "an edge": [bound in reported_bounds for bound in self.limiting_bounds],
            "a cause of failures": [bool(analysis.failure_region)] if self.failing_parameter else [],
            "a word on progress": [bool(analysis.convergence)] if any(expected.values()) else [],
        }
        return FindingEvaluation(false_positives, detections, importance_errors)

    def _is_convergence_status_false(self, history, analysis):
        trials = [
            trial
            for trial in history.rank_trials()
            if trial.score is not None and trial.number not in analysis.outlier_trial_numbers
        ]
        early_trials = sorted(trials, key=lambda trial: trial.number)[: int(0.8 * len(trials))]
        best_loss = self.compute_loss(**min(trials, key=lambda trial: trial.score).params)
        if analysis.convergence == "improving":
            return best_loss >= self.compute_loss(**min(early_trials, key=lambda trial: trial.score).params)
        min_loss, median_loss = np.quantile(self._sample_losses, [0, 0.5])
        max_regret = MAX_CONVERGED_REGRET * (median_loss - min_loss)
        return analysis.convergence == "levelled off" and best_loss - min_loss > max_regret


def compute_quadratic_loss(a, **unused):
    return (a - 0.35) ** 2


def compute_conditional_loss(kind, a, b=None, c=None, d=None):
    return (a - 0.6) ** 2 + {"p": 0.15, "q": 0 if b is None else (b - 0.3) ** 2, "r": 0.3}[kind]


# The analysis thresholds were tuned on these problems.
TUNING_PROBLEMS = {
    "one of four": SyntheticProblem(FOUR_PARAMETER_SPACE, compute_quadratic_loss),
    "an outlier and failures": SyntheticProblem(
        FOUR_PARAMETER_SPACE, compute_quadratic_loss, noise=0.25, outlier_fraction=0.003, failure_rate=0.1
    ),
    "only noise": SyntheticProblem(
        FOUR_PARAMETER_SPACE, lambda **unused: 0.0, noise=1, outlier_fraction=0.003, failure_rate=0.1
    ),
    "graded": SyntheticProblem(
        SIX_PARAMETER_SPACE, lambda a, b, c, **unused: 3 * (a - 0.5) ** 2 + (b - 0.2) ** 2 + 0.5 * abs(c - 0.8), 0.2
    ),
    "an edge": SyntheticProblem(
        FOUR_PARAMETER_SPACE,
        lambda a, b, **unused: (a - 1.4) ** 2 / 2 + (b - 0.8) ** 2,
        0.15,
        limiting_bounds={("a", "max")},
    ),
    "conditions": SyntheticProblem(CONDITIONAL_SPACE, compute_conditional_loss, 0.15, failure_rate=0.05),
    "a failing region": SyntheticProblem(
        FOUR_PARAMETER_SPACE,
        compute_quadratic_loss,
        failure_rate=0.05,
        should_fail=lambda b, **unused: b > 0.7,
        failing_parameter="b",
    ),
}
# These problems were held out from tuning.
HELD_OUT_PROBLEMS = {
    "a cusp": SyntheticProblem(
        SIX_PARAMETER_SPACE, lambda c, **unused: abs(c - 0.7), 0.2, outlier_fraction=0.02, failure_rate=0.1
    ),
    "heavy noise": SyntheticProblem(FOUR_PARAMETER_SPACE, lambda d, **unused: math.cos(5 * d), 0.6, failure_rate=0.15),
    "no noise": SyntheticProblem(
        SIX_PARAMETER_SPACE, lambda a, e, **unused: math.exp(3 * (a - 0.4) ** 2) + (e - 0.85) ** 2, 0
    ),
    "an interaction": SyntheticProblem(
        FOUR_PARAMETER_SPACE, lambda a, b, **unused: (a - b) ** 2 + (a + b - 0.9) ** 2 / 2, 0.15, outlier_fraction=0.003
    ),
    "a network": SyntheticProblem(
        NETWORK_SPACE,
        lambda rate, layers, norm, **unused: (
            math.hypot(1, math.log10(rate) + 2.5) + (layers - 3) ** 2 / 12 + 0.4 * norm
        ),
        0.15,
        outlier_fraction=0.003,
        failure_rate=0.05,
    ),
    "a slope": SyntheticProblem(
        SIX_PARAMETER_SPACE,
        lambda b, f, **unused: b + 2 * (f - 0.45) ** 2,
        0.25,
        failure_rate=0.1,
        limiting_bounds={("b", "min")},
    ),
    "a branch": SyntheticProblem(
        CONDITIONAL_SPACE,
        lambda kind, a, c=0.6, **unused: abs(a - 0.25) + 0.3 * (kind == "p") + 2 * (c - 0.5) ** 2,
        0.2,
        outlier_fraction=0.003,
    ),
    "a failing choice": SyntheticProblem(
        NETWORK_SPACE,
        lambda rate, **unused: (math.log10(rate) + 3) ** 2,
        failure_rate=0.05,
        should_fail=lambda tag, **unused: tag == "v",
        failing_parameter="tag",
    ),
    "nothing": SyntheticProblem(NETWORK_SPACE, lambda **unused: 0.0, noise=1, failure_rate=0.2),
}
