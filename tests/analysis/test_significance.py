"""Tests of the error rate and the power of the comparison of finalists."""

import numpy as np
import pytest

import hpsearch
from hpsearch.analysis.significance import compare_paired_losses, compute_significance_level
from hpsearch.core.ranking import Ranking
from tests.helpers import build_function_config


def compare_finalists(losses, **options):
    """Return `compare_paired_losses` for finalists that are numbered by their row in `losses`, with none unstable."""
    finalist_count = len(losses)
    return compare_paired_losses(
        list(range(finalist_count)), losses, Ranking("minimize"), np.zeros(finalist_count, bool), **options
    )


@pytest.mark.slow
@pytest.mark.parametrize(("finalist_count", "seed_count"), [(2, 5), (3, 5), (5, 3)])
def test_false_positive_rate_for_equal_finalists_is_within_level(finalist_count, seed_count):
    rng = np.random.default_rng(0)
    comparisons = [compare_finalists(rng.standard_normal((finalist_count, seed_count))) for _ in range(1500)]
    assert np.mean([any(finalist["verdict"] == "beaten" for finalist in finalists) for finalists in comparisons]) < 0.06


def test_paired_test_detects_difference_despite_shared_seed_noise():
    rng = np.random.default_rng(0)
    finalists = compare_finalists(rng.normal(0, 5, 5) + rng.normal([[1], [0], [2]], 0.1, (3, 5)))
    verdicts = [(finalist["trial"], finalist["verdict"]) for finalist in finalists]
    assert verdicts == [(1, "better"), (0, "beaten"), (2, "beaten")]


@pytest.mark.slow
def test_false_positive_rate_over_repeated_confirmations_is_within_level():
    def has_significant_difference(losses):
        return any(
            compare_finalists(losses[:, :seed_count], level=compute_significance_level(index))[0]["verdict"] == "better"
            for index, seed_count in enumerate((5, 10, 20))
        )

    samples = np.random.default_rng(0).standard_normal((3000, 2, 20))
    assert 0.02 < np.mean(list(map(has_significant_difference, samples))) < 0.05


@pytest.mark.slow
def test_confirm_lowers_significance_level_when_seeds_are_added():
    result = hpsearch.run(build_function_config("def objective(x):\n    return x", {"x": [1, 2]}), quiet=True)
    summaries = [hpsearch.confirm(result, seeds=seed_count, quiet=True).summary for seed_count in (2, 2, 4)]
    assert [summary["confirmation"]["level"] for summary in summaries] == [0.03, 0.03, 0.012]
