"""Paired significance tests of finalists that were trained on the same seeds.

In this module, `losses` has shape (finalists, seeds) and is infinite where a training failed. `is_unstable` has shape
(finalists,), and marks the finalists that are excluded from the comparison.
"""

import math
import statistics
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from hpsearch.core.ranking import Ranking, dominates_point
from hpsearch.core.trial import Metrics

Verdict = Literal["better", "tie", "beaten", "failed", "infeasible", "on the front"]


@dataclass(frozen=True)
class SignificanceOptions:
    """The alpha-spending schedule of repeated confirmations.

    Attributes:
        familywise_level: The probability that any of several equal finalists is declared better than another, over
            all confirmations.
        spending_fraction: The fraction of the remaining level that each confirmation spends.
    """

    familywise_level: float = 0.05
    spending_fraction: float = 0.6


DEFAULT_SIGNIFICANCE_OPTIONS = SignificanceOptions()


class Finalist(TypedDict):
    """The stored result of one finalist.

    Attributes:
        trial: The trial number.
        mean: The mean score over the shared seeds, or None if the finalist is unstable.
        interval: The 95% confidence interval of `mean`, or None if the finalist is unstable.
        scores: The score on each seed, with None for a failure.
        verdict: The result of the comparison with the other finalists.
    """

    trial: int
    mean: float | None
    interval: list[float] | None
    scores: list[float | None]
    verdict: Verdict


def compute_significance_level(
    previous_test_count: int, options: SignificanceOptions = DEFAULT_SIGNIFICANCE_OPTIONS
) -> float:
    """Return the significance level of a confirmation that follows `previous_test_count` earlier confirmations.

    Each confirmation is another opportunity for a false positive, so the levels form a geometric series whose sum is
    `options.familywise_level`.
    """
    fraction = options.spending_fraction
    return round(options.familywise_level * fraction * (1 - fraction) ** previous_test_count, 12)


def find_shared_seeds(losses: np.ndarray, is_unstable: np.ndarray) -> np.ndarray:
    """Return a mask of the seeds on which `losses` is finite for every stable finalist, with shape (seeds,)."""
    return np.isfinite(losses[~is_unstable]).all(axis=0) & ~is_unstable.all()


def compare_paired_losses(
    trial_numbers: list[int],
    losses: np.ndarray,
    ranking: Ranking,
    is_unstable: np.ndarray,
    level: float = DEFAULT_SIGNIFICANCE_OPTIONS.familywise_level,
) -> list[Finalist]:
    """Return the finalists sorted by mean loss over the shared seeds, each compared with the best by a paired t-test.

    The best finalist is selected after the losses are known, so `level` is divided among all ordered pairs.

    Args:
        trial_numbers: The trial number of each finalist.
        losses: The losses, with shape (finalists, seeds).
        ranking: The ranking that converts losses to scores.
        is_unstable: A mask of the finalists that rank last with the verdict "failed".
        level: The significance level of all tests together.
    """
    from scipy.special import stdtrit

    shared_losses = losses[:, find_shared_seeds(losses, is_unstable)]
    shared_losses[is_unstable] = 0
    # Dividing by a power of two is exact, and prevents squares from overflowing.
    scale = 2.0 ** (math.frexp(np.abs(shared_losses).max())[1] - 1)
    shared_losses /= scale
    finalist_count, seed_count = shared_losses.shape
    critical_value = stdtrit(seed_count - 1, 1 - level / max(1, finalist_count * (finalist_count - 1)))
    order = sorted(range(finalist_count), key=lambda row: (is_unstable[row], shared_losses[row].sum()))

    finalists: list[Finalist] = []
    for row in order:
        scores = [ranking.to_score(loss) if math.isfinite(loss) else None for loss in losses[row].tolist()]
        finalist = Finalist(trial=trial_numbers[row], mean=None, interval=None, scores=scores, verdict="failed")
        finalists.append(finalist)
        if is_unstable[row]:
            continue
        mean = ranking.to_score(statistics.mean(shared_losses[row].tolist()))
        half_width = float(stdtrit(seed_count - 1, 0.975) * shared_losses[row].std(ddof=1)) / math.sqrt(seed_count)
        differences = shared_losses[row] - shared_losses[order[0]]
        is_worse = differences.mean() > critical_value * differences.std(ddof=1) / math.sqrt(seed_count)
        finalist["mean"] = scale * mean
        finalist["interval"] = [float(np.nan_to_num(scale * bound)) for bound in (mean - half_width, mean + half_width)]
        finalist["verdict"] = "beaten" if is_worse else "tie"
    finalists[0]["verdict"] = "tie" if any(finalist["verdict"] == "tie" for finalist in finalists[1:]) else "better"
    return finalists


def rank_finalists(
    trial_numbers: list[int],
    losses: np.ndarray,
    ranking: Ranking,
    is_unstable: np.ndarray,
    mean_metrics: list[Metrics],
    level: float,
) -> list[Finalist]:
    """Return the result of `compare_paired_losses`, adjusted for the constraints and objectives of `ranking`.

    A finalist whose entry of `mean_metrics` violates a constraint ranks after the feasible finalists. With secondary
    objectives, a finalist has the verdict "beaten" only if another finalist dominates it.
    """
    finalists = compare_paired_losses(trial_numbers, losses, ranking, is_unstable, level)
    is_infeasible = np.array([ranking.violates_constraints(metrics) for metrics in mean_metrics]) & ~is_unstable
    if is_infeasible.any():
        infeasible_numbers = {trial_numbers[row] for row in np.flatnonzero(is_infeasible)}
        infeasible = [
            finalist | {"verdict": "infeasible"} for finalist in finalists if finalist["trial"] in infeasible_numbers
        ]
        unstable = [finalist for finalist in finalists if finalist["mean"] is None]
        feasible = []
        if not (is_excluded := is_unstable | is_infeasible).all():
            # The feasible finalists are compared again among themselves, on the seeds of the first comparison.
            shared_losses = np.where(find_shared_seeds(losses, is_unstable), losses, np.inf)
            compared = compare_paired_losses(trial_numbers, shared_losses, ranking, is_excluded, level)
            feasible = [finalist for finalist in compared if finalist["mean"] is not None]
        finalists = [*feasible, *infeasible, *unstable]
    if ranking.secondary_objectives:
        _assign_dominance_verdicts(finalists, ranking, dict(zip(trial_numbers, mean_metrics, strict=True)))
    return finalists


def _assign_dominance_verdicts(
    finalists: list[Finalist], ranking: Ranking, metrics_by_trial: dict[int, Metrics]
) -> None:
    """Set the verdict of each stable, feasible member of `finalists` by Pareto dominance of the means."""
    eligible = [finalist for finalist in finalists if finalist["verdict"] not in ("failed", "infeasible")]
    points = [
        (
            ranking.to_loss(finalist["mean"] or 0.0),
            *ranking.compute_secondary_losses(metrics_by_trial[finalist["trial"]]),
        )
        for finalist in eligible
    ]
    for finalist, point in zip(eligible, points, strict=True):
        finalist["verdict"] = "beaten" if any(dominates_point(other, point) for other in points) else "on the front"
