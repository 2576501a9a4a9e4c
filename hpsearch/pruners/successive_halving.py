"""Successive halving thresholds, for searches in which the early rank of a trial predicts its final rank.

Early ranks are assumed to be predictive when learning curves differ from each other by more than they change during
training.
"""

import bisect
import statistics
from dataclasses import dataclass

from hpsearch.pruners.rules import extrapolate_loss


@dataclass(frozen=True)
class SuccessiveHalvingOptions:
    """Tuning constants of `SuccessiveHalving`.

    Attributes:
        reduction_factor: The ratio between the epochs of consecutive rungs. The first rung is at epoch 1.
        max_relative_change: Halving applies only while the median change of a curve is below this multiple of the
            interquartile range of the first-epoch losses.
        change_sample_size: The number of recent trials over which the median change is computed.
        min_rung_fraction: The earliest rung that prunes, as a fraction of the epochs.
        max_rung_fraction: The fraction of the epochs from which no rung prunes.
    """

    reduction_factor: int = 3
    max_relative_change: float = 1.0
    change_sample_size: int = 100
    min_rung_fraction: float = 0.01
    max_rung_fraction: float = 0.8


class SuccessiveHalving:
    """Records the extrapolated final losses of trials at each rung, and computes pruning thresholds from them."""

    def __init__(self, options: SuccessiveHalvingOptions) -> None:
        self._options = options
        self._sorted_losses_by_rung: dict[int, list[float]] = {}
        self._recorded_epochs_by_trial: dict[int, int] = {}
        self._loss_changes_by_trial: dict[int, float] = {}  # The oldest entry is first.

    def observe_curve(self, trial_number: int, losses: list[float], horizon: int) -> None:
        """Record the extrapolation of `losses` to epoch `horizon` at each rung that the trial has newly reached."""
        recorded_epochs = self._recorded_epochs_by_trial.get(trial_number, 0)
        rung = 1
        while rung <= len(losses):
            if rung > recorded_epochs:
                rung_losses = self._sorted_losses_by_rung.setdefault(rung, [])
                bisect.insort(rung_losses, extrapolate_loss(losses, rung, horizon))
            rung *= self._options.reduction_factor
        self._recorded_epochs_by_trial[trial_number] = max(recorded_epochs, len(losses))

        changes = self._loss_changes_by_trial
        if len(losses) > 1:
            changes[trial_number] = abs(losses[-1] - losses[0])
        if len(changes) > self._options.change_sample_size:
            del changes[next(iter(changes))]

    def compute_thresholds(self, best_curve: list[float], quantile: float) -> dict[int, float]:
        """Return the `quantile` of the extrapolated losses at each rung, or {} if early ranks are unreliable.

        A threshold is at least the extrapolation of `best_curve`, so a trial that matches that curve always passes.
        """
        if not self._are_early_ranks_reliable():
            return {}
        horizon = len(best_curve)
        return {
            rung: max(losses[int(quantile * len(losses))], extrapolate_loss(best_curve, rung, horizon))
            for rung, losses in self._sorted_losses_by_rung.items()
            if self._options.min_rung_fraction * horizon <= rung < self._options.max_rung_fraction * horizon
        }

    def _are_early_ranks_reliable(self) -> bool:
        changes = self._loss_changes_by_trial.values()
        if len(changes) < 2:
            return False
        first_losses = self._sorted_losses_by_rung[1]
        interquartile_range = first_losses[len(first_losses) * 3 // 4] - first_losses[len(first_losses) // 4]
        return statistics.median(changes) < self._options.max_relative_change * interquartile_range
