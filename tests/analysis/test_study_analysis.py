"""Test the analysis of simulated searches, and the reported findings, against known ground truth."""

import math
import shutil

import numpy as np
import pytest

import hpsearch
from hpsearch.analysis.failure_regions import FailureRegionOptions
from hpsearch.analysis.response_surface import ResponseSurfaceOptions
from hpsearch.analysis.study_analysis import AnalysisOptions, StudyAnalysis
from hpsearch.storage.run import acquire_run_lock
from tests.analysis.synthetic_problems import TUNING_PROBLEMS, analyze_history
from tests.helpers import UNIT_RANGE, save_simulated_run, simulate_search
from tests.samplers.objectives import UNIT_SQUARE

SYMMETRIC_RANGE = {"min": -2.0, "max": 2.0}


def get_finding_texts(history):
    """Save `history` as a run, and return the text of each of its findings by kind."""
    shutil.rmtree("runs", ignore_errors=True)
    findings = hpsearch.result(save_simulated_run(history)).summary["findings"]
    return {finding["kind"]: finding["text"] for finding in findings}


def simulate_search_with_failure_region():
    return simulate_search(lambda x, y: math.nan if x > 0.7 else y, UNIT_SQUARE, 50, method="random")


@pytest.mark.parametrize("trial_count", [6, 60])
def test_pure_noise_is_reported_as_too_few_trials(trial_count):
    rng, space = np.random.default_rng(0), {"x": SYMMETRIC_RANGE, "y": SYMMETRIC_RANGE}
    history = simulate_search(lambda x, y: rng.random(), space, trial_count, method="random")
    summary = hpsearch.result(save_simulated_run(history)).summary
    assert (summary["importance"], summary["edges"]) == ({}, [])
    assert any("too few trials" in finding["text"] for finding in summary["findings"])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("method", ["random", "coarse_to_fine"])
def test_only_bound_that_excludes_optimum_is_limiting(method, seed):
    rng = np.random.default_rng(seed)
    space = {
        "truncated": {"min": 1e-4, "max": 1e-2, "scale": "log"},
        "interior": SYMMETRIC_RANGE,
        "unused": SYMMETRIC_RANGE,
        "dropout": {"min": 0.0, "max": 0.5},
    }

    def compute_loss(truncated, interior, unused, dropout):
        return (math.log10(truncated) + 1) ** 2 + (interior - 0.7) ** 2 / 2 + 4 * dropout + rng.normal(0, 0.05)

    bounds = analyze_history(simulate_search(compute_loss, space, 60, method=method, seed=seed)).limiting_bounds
    assert [(parameter.name, side) for parameter, side in bounds] == [("truncated", "max")]


@pytest.mark.slow
def test_findings_have_low_false_positive_rate_and_detect_strong_parameters():
    searches = [(20, "random"), (20, "coarse_to_fine"), (60, "random"), (60, "coarse_to_fine")] * 2
    evaluations = [
        problem.evaluate_findings(problem.run_search(trial_count, method, seed))
        for problem in TUNING_PROBLEMS.values()
        for seed, (trial_count, method) in enumerate(searches)
    ]
    errors = np.concatenate([evaluation.importance_errors for evaluation in evaluations])
    detections = np.concatenate([evaluation.detections["a strong parameter"] for evaluation in evaluations])
    assert np.mean([any(evaluation.false_positives.values()) for evaluation in evaluations]) <= 0.05
    assert np.mean(detections) >= 0.8
    assert np.mean(errors <= 1) >= 0.68
    assert np.mean(errors <= 2) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("outlier_score", [40, -3])
def test_single_outlier_is_detected_and_does_not_affect_analysis(outlier_score):
    history = TUNING_PROBLEMS["one of four"].run_search(300, "random", seed=0)
    history.trials[7].score = outlier_score
    analysis = analyze_history(history)
    assert analysis.importance.by_parameter["a"].fraction == 1
    assert analysis.outlier_trial_numbers == {7}
    assert analysis.limiting_bounds == []


def test_failure_region_is_reported():
    assert "where x is at least 0.7" in get_finding_texts(simulate_search_with_failure_region())["failures"]


def test_options_override_default_thresholds():
    history = simulate_search_with_failure_region()
    options = AnalysisOptions(
        failure_region=FailureRegionOptions(significance_level=1e-100),
        response_surface=ResponseSurfaceOptions(min_explained_variance=1.0),
    )
    default_analysis = analyze_history(history)
    strict_analysis = StudyAnalysis(history.compute_union_space(), history.rank_trials(), history.ranking, options)
    assert default_analysis.failure_region and default_analysis.importance.by_parameter
    assert (strict_analysis.failure_region, strict_analysis.importance.by_parameter) == (None, {})


@pytest.mark.slow
def test_convergence_is_reported_only_when_remaining_improvement_is_small():
    def compute_loss(**params):
        return sum((x - 0.3) ** 2 for x in params.values())

    assert "levelled off" in get_finding_texts(simulate_search(compute_loss, UNIT_SQUARE, 40))["progress"]
    history = simulate_search(compute_loss, dict.fromkeys("wxyz", UNIT_RANGE), 40, method="random", seed=2)
    assert history.get_best_trial().number < 32
    assert "progress" not in get_finding_texts(history)
    history.trials[40].params, history.trials[40].score = dict.fromkeys("wxyz", 0.3), 0.0
    assert "still improving" in get_finding_texts(history)["progress"]


def test_locked_run_is_reported_as_running():
    run_directory = save_simulated_run(simulate_search(lambda x: x, {"x": UNIT_RANGE}, 30))
    with acquire_run_lock(run_directory):
        summary = hpsearch.result(run_directory).summary
    assert summary["state"] == "running" != hpsearch.result(run_directory).summary["state"]
    [progress_text] = [finding["text"] for finding in summary["findings"] if finding["kind"] == "progress"]
    assert "still running" in progress_text


@pytest.mark.parametrize(
    ("objective", "expected_names"),
    [
        (lambda a, b, c: a + 1 / np.arange(1, 6), ["b", "c"]),
        (lambda a, b, c: round(a + b / 9, 2), ["c"]),
        (lambda a, b, c: 0.5, ["a", "b", "c"]),
        # The loss is constant in `b` and in `c` in part of the space, but depends on each in another part.
        (lambda a, b, c: a + min(b, 2) + (c == "x") * (a > 2) + 1 / np.arange(1, 6), []),
    ],
)
def test_parameters_with_identical_results_are_ineffective(objective, expected_names):
    history = simulate_search(objective, {"a": [1, 2, 3], "b": [1, 2, 3, 4], "c": ["x", "y"]}, None, method="grid")
    assert analyze_history(history).ineffective_parameters == expected_names
    text = get_finding_texts(history).get("no_effect", "")
    assert text.startswith(f"Trials that differ only in {', '.join(expected_names)} give") == bool(expected_names)
