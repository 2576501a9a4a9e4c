"""Tests of the detection of regions in which trials fail."""

import math

import numpy as np
import pytest
from scipy.stats import fisher_exact

from hpsearch.analysis.failure_regions import compute_log_p_values
from tests.analysis.synthetic_problems import (
    FOUR_PARAMETER_SPACE,
    SyntheticProblem,
    analyze_history,
    compute_quadratic_loss,
)


@pytest.mark.slow
def test_random_failures_are_rarely_attributed_to_region():
    problem = SyntheticProblem(FOUR_PARAMETER_SPACE, compute_quadratic_loss, failure_rate=0.1)
    regions = [analyze_history(problem.run_search(40, "random", seed)).failure_region for seed in range(40)]
    assert sum(map(bool, regions)) <= 2


@pytest.mark.parametrize(("trial_count", "failure_count"), [(10, 6), (25, 7), (3, 3)])
def test_p_value_is_tight_upper_bound_on_fisher_exact_test(trial_count, failure_count):
    log_factorials = np.log([float(math.factorial(n)) for n in range(61)])
    [log_bound] = compute_log_p_values(np.array([trial_count]), np.array([failure_count]), 8, log_factorials)
    success_count = trial_count - failure_count
    expected = fisher_exact([[failure_count, success_count], [8 - failure_count, 52 - success_count]], "greater").pvalue
    assert 0.999 * expected <= np.exp(log_bound) <= 1.1 * expected
