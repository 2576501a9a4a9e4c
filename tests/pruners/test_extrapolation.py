"""Tests of the estimation of a pruned trial's final loss."""

from hpsearch.core.ranking import Ranking
from hpsearch.core.trial import Trial, TrialState
from hpsearch.pruners.extrapolation import CurveExtrapolator


def test_estimate_subtracts_remaining_improvement_and_is_bounded_by_best_loss():
    extrapolator = CurveExtrapolator(Ranking("maximize"))
    extrapolator.observe_trial(Trial(1, 1, {}, 0, TrialState.COMPLETE, 90.0, 4, curve=[10.0, 50.0, 80.0, 90.0]))
    slow_trial = Trial(2, 1, {}, 0, TrialState.PRUNED, 20.0, 2, curve=[5.0, 20.0])
    fast_trial = Trial(3, 1, {}, 0, TrialState.PRUNED, 70.0, 2, curve=[5.0, 70.0])
    assert extrapolator.estimate_final_loss(slow_trial) == (-60, 0.5)
    assert extrapolator.estimate_final_loss(fast_trial).loss == -90
