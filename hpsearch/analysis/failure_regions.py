"""Tests whether failed trials are concentrated in a region of one parameter, or occur at random."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from hpsearch.core.search_space import CategoricalParameter, Parameter, SearchSpace
from hpsearch.core.trial import Trial

Relation = Literal["==", ">=", "<="]


@dataclass(frozen=True)
class FailureRegionOptions:
    """Thresholds of `find_failure_region`.

    Attributes:
        significance_level: The probability that random failures are attributed to any region.
    """

    significance_level: float = 0.01


class FailureRegion(NamedTuple):
    """The region in which parameter `name` has `relation` to `value`.

    Attributes:
        failed_trial_numbers: The numbers of the failed trials in the region.
        trial_count: The number of all trials in the region.
    """

    name: str
    relation: Relation
    value: Any
    failed_trial_numbers: frozenset[int]
    trial_count: int


def find_failure_region(space: SearchSpace, trials: list[Trial], options: FailureRegionOptions) -> FailureRegion | None:
    """Return the threshold or categorical value that best separates the failed `trials`, by Fisher's exact test.

    Return None if that region is not significant after a Bonferroni correction.
    """
    is_failed = np.array([trial.score is None for trial in trials])
    if is_failed.all() or not is_failed.any():
        return None
    log_factorials = np.append(0, np.cumsum(np.log(np.arange(1, len(trials) + 1))))
    points = space.encode_params([trial.params for trial in trials])
    best_region, min_log_p_value, test_count = None, math.inf, 0.0
    for parameter, coordinates in zip(space.tunable_parameters, points.T, strict=True):
        rows = np.flatnonzero(~np.isnan(coordinates))
        if not len(rows):
            continue
        _, first_indices, value_indices = np.unique(coordinates[rows], return_index=True, return_inverse=True)
        counts_by_relation, parameter_test_count = _count_trials_by_region(parameter, value_indices, is_failed[rows])
        test_count += parameter_test_count
        for relation, (trial_counts, failure_counts) in counts_by_relation.items():
            log_p_values = compute_log_p_values(trial_counts, failure_counts, int(is_failed.sum()), log_factorials)
            if log_p_values.min() >= min_log_p_value:
                continue
            index, min_log_p_value = int(log_p_values.argmin()), float(log_p_values.min())
            is_inside = {"==": np.equal, ">=": np.greater_equal, "<=": np.less_equal}[relation](value_indices, index)
            failed_numbers = frozenset(trials[row].number for row in rows[is_inside & is_failed[rows]])
            value = trials[rows[first_indices[index]]].params[parameter.name]
            best_region = FailureRegion(parameter.name, relation, value, failed_numbers, int(trial_counts[index]))
    return best_region if best_region and min_log_p_value < math.log(options.significance_level / test_count) else None


def _count_trials_by_region(
    parameter: Parameter, value_indices: np.ndarray, is_failed: np.ndarray
) -> tuple[dict[Relation, np.ndarray], float]:
    """Return the trial and failure counts of the candidate regions of `parameter`, and the effective test count.

    `value_indices` holds the index of each trial's value among the sorted distinct values. The counts of each relation
    have shape (2, distinct values).
    """
    counts = np.array([np.bincount(value_indices), np.bincount(value_indices, is_failed)], int)
    value_count = counts.shape[1]
    if isinstance(parameter, CategoricalParameter) and not parameter.is_ordinal:
        return {"==": counts}, value_count
    # Tests at neighboring thresholds are strongly correlated, so their effective number grows logarithmically.
    return {"<=": counts.cumsum(axis=1), ">=": counts[:, ::-1].cumsum(axis=1)[:, ::-1]}, 2 * math.log(1 + value_count)


def compute_log_p_values(
    trial_counts: np.ndarray, failure_counts: np.ndarray, total_failure_count: int, log_factorials: np.ndarray
) -> np.ndarray:
    """Return an upper bound on the log p-value of a one-sided Fisher's exact test for each region.

    The hypergeometric tail is bounded by a geometric series that starts at its first term.

    Args:
        trial_counts: The number of trials in each region, with shape (regions,).
        failure_counts: The number of failed trials in each region, with shape (regions,).
        total_failure_count: The number of failed trials in the search.
        log_factorials: The values of log(k!) for k from 0 to the number of trials in the search.
    """

    def compute_log_binomial(n: Any, k: Any) -> Any:
        return log_factorials[n] - log_factorials[k] - log_factorials[n - k]

    total_trial_count = len(log_factorials) - 1
    total_success_count = total_trial_count - total_failure_count
    success_counts = trial_counts - failure_counts
    log_first_terms = (
        compute_log_binomial(total_failure_count, failure_counts)
        + compute_log_binomial(total_success_count, success_counts)
        - compute_log_binomial(total_trial_count, trial_counts)
    )
    ratios = (
        (total_failure_count - failure_counts)
        * success_counts
        / ((failure_counts + 1) * (total_success_count - success_counts + 1))
    )
    return np.where(ratios < 0.9, log_first_terms - np.log1p(-np.minimum(ratios, 0.9)), 0)
