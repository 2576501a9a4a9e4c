"""Test the coverage probability of the jackknife confidence intervals."""

import numpy as np
import pytest

from hpsearch.tabular.jackknife import Jackknife
from hpsearch.tabular.metrics import DecisionRule, compute_prediction_metrics

pytestmark = pytest.mark.slow


def sample_outputs_and_labels(row_count, group_size, rng):
    """Return a miscalibrated classifier's log-probabilities and the labels for `row_count` rows.

    The rows form groups of `group_size` identical rows, which are sampled with `rng`.
    """
    signal = rng.standard_normal(row_count // group_size)
    labels = (rng.random(len(signal)) < 1 / (1 + np.exp(2.5 - 1.5 * signal))).astype(int)
    probabilities = 1 / (1 + np.exp(1.5 - 1.5 * signal))
    return np.log([1 - probabilities, probabilities]).T.repeat(group_size, 0), labels.repeat(group_size)


def compute_binary_metrics(outputs, labels):
    return compute_prediction_metrics(outputs, labels, True, DecisionRule(1))


def compute_intervals(outputs, labels, group_size):
    jackknife = Jackknife(labels, np.arange(len(labels)) // group_size, 2)
    replicates = jackknife.compute_replicates(lambda subset: compute_binary_metrics(outputs[subset], labels[subset]))
    scores = compute_binary_metrics(outputs, labels)
    return {name: jackknife.compute_interval(name, score, replicates[name]) for name, score in scores.items()}


@pytest.mark.parametrize("group_size", [1, 6])
def test_intervals_have_their_nominal_coverage(group_size):
    rng = np.random.default_rng(1)
    population_metrics = compute_binary_metrics(*sample_outputs_and_labels(600_000, group_size, rng))
    is_covered = []
    for _ in range(150):
        intervals = compute_intervals(*sample_outputs_and_labels(300 * group_size, group_size, rng), group_size)
        is_covered.append([low <= population_metrics[name] <= high for name, (low, high) in intervals.items()])
    coverage = np.mean(is_covered, axis=0)
    assert np.all((coverage > 0.87) & (coverage < 0.999)), dict(zip(population_metrics, coverage, strict=True))
