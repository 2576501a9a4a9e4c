"""Tests of pruning with secondary objectives and metric constraints."""

import numpy as np
import pytest

from hpsearch.core.trial import TrialState
from tests.helpers import simulate_search
from tests.samplers.objectives import TWO_OBJECTIVES

SPACE = {"width": [1, 2, 4, 8, 16, 32], "rate": [1e-2, 1e-5, 1e-4, 1e-3, 1e-1, 1]}


def compute_reports(width, rate):
    """Return 20 per-epoch metric reports, whose final loss is higher for a small `width` or a `rate` far from 0.01."""
    final_loss = 1 / width + abs(np.log10(rate) + 2) / 3
    return [{"score": final_loss + (2 - final_loss) * 0.7**epoch, "size": width} for epoch in range(1, 21)]


def simulate_pruned_search(objective, **config_entries):
    search = {"early_stopping": True}
    return simulate_search(objective, SPACE, None, method="random", epochs=20, search=search, **config_entries)


@pytest.mark.parametrize("seed", range(4))
def test_pruning_saves_epochs_and_keeps_entire_pareto_front(seed):
    history = simulate_pruned_search(compute_reports, seed=seed, **TWO_OBJECTIVES)
    front = history.compute_pareto_front()
    expected = [(width, 1e-2, 20) for width in reversed(SPACE["width"])]
    assert [(trial.params["width"], trial.params["rate"], trial.epoch_count) for trial in front] == expected
    assert sum(trial.epoch_count for trial in history.trials.values()) < 0.9 * 36 * 20


def test_no_trial_is_pruned_while_secondary_objective_can_improve():
    def compute_reports_with_late_size_change(width, rate):
        return [
            report | {"size": 9 if index < 15 else 1 / report["score"]}
            for index, report in enumerate(compute_reports(width, rate))
        ]

    history = simulate_pruned_search(compute_reports_with_late_size_change, **TWO_OBJECTIVES)
    assert {trial.state for trial in history.trials.values()} == {TrialState.COMPLETE}


def test_infeasible_trials_are_pruned_and_are_not_reference_trials():
    history = simulate_pruned_search(compute_reports, require="size <= 2")
    best_trial = history.get_best_trial()
    assert (best_trial.params, best_trial.epoch_count) == ({"width": 2, "rate": 1e-2}, 20)
    assert np.median([trial.epoch_count for trial in history.trials.values() if trial.metrics["size"] > 2]) == 1
