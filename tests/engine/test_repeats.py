"""Test that `repeats` scores each point by its mean over seeds, and that `search.cost` must name a reported metric."""

import statistics
from pathlib import Path

import pytest

import hpsearch
from tests.clocks import expire_time_limit_when_blocked
from tests.helpers import (
    UNIT_RANGE,
    build_function_config,
    build_trainer_config,
    collapse_whitespace,
    count_journal_lines,
    get_deterministic_fields,
    sort_trials_by_number,
    start_cli,
    wait_until,
    write_file,
)

NOISY_SOURCE = """
import json, random, time
def objective(x, trial):
    noise = random.gauss(0, 1)
    for epoch in range(1, 11):
        time.sleep(0.002)
        loss = 20 * x + noise + 1 / epoch
        with open(f"log-{trial.number}-{trial.seed}.txt", "a") as log:
            log.write(f"{loss}\\n")
        yield {"loss": loss, "noise": noise}
"""


def build_noisy_config(**settings):
    return (
        build_function_config(
            NOISY_SOURCE, {"x": UNIT_RANGE}, metric="loss", epochs=10, repeats=3, search={"trials": 6, "window": 2}
        )
        | settings
    )


def read_logged_losses(number):
    return [list(map(float, path.read_text().split())) for path in Path().glob(f"log-{number}-*")]


@pytest.mark.slow
def test_score_is_mean_over_seeds_for_complete_and_paused_trials():
    result = hpsearch.run(build_noisy_config(), workers=2, quiet=True)
    assert {trial["status"] for trial in result.trials} == {"complete", "stopped"}
    for trial in result.trials:
        final_losses = [losses[-1] for losses in read_logged_losses(trial["trial"])]
        assert len(set(final_losses)) == 3
        assert sorted(trial["seed_scores"]) == sorted(final_losses)
        assert trial["score"] == trial["metrics"]["loss"] == pytest.approx(statistics.mean(final_losses))
        assert trial["score"] == pytest.approx(
            20 * trial["params"]["x"] + trial["metrics"]["noise"] + 1 / trial["epochs"]
        )
    assert "(means on 3 seeds)" in collapse_whitespace(hpsearch.report(result))
    assert hpsearch.run(result.folder / "best.yaml", quiet=True).best_score == result.best_score


@pytest.mark.slow
def test_resume_after_kill_skips_finished_seeds():
    write_file("c.yaml", build_noisy_config(search={"method": "random", "trials": 2}, repeats=6))
    process = start_cli("run", "c.yaml", "--out", "killed", "-q")
    wait_until(lambda: count_journal_lines("killed") >= 6)
    process.kill()
    process.communicate()
    resumed = hpsearch.run("c.yaml", out="killed", quiet=True)
    retrained_count = sum(len(losses) > 10 for number in (1, 2) for losses in read_logged_losses(number))
    assert retrained_count <= 2  # At most one running job and one queued job are repeated.
    assert get_deterministic_fields(resumed.trials) == get_deterministic_fields(
        hpsearch.run("c.yaml", out="uninterrupted", quiet=True).trials
    )


def test_trial_that_diverges_on_one_seed_has_no_score():
    source = """
    def objective(x, trial):
        return float("nan") if x == 0 and trial.directory.name.endswith("seed-2") else x
    """
    result = hpsearch.run(
        build_function_config(source, {"x": [0, 1]}, repeats=2, search={"method": "grid"}), quiet=True
    )
    assert [trial["score"] for trial in sort_trials_by_number(result)] == [None, 1]


def test_trial_with_seeds_truncated_by_time_limit_is_not_best(monkeypatch):
    expire_time_limit_when_blocked(monkeypatch)
    source = """
    import time
    def objective(x, trial):
        if x == 0 and "seed" in trial.directory.name:
            open("blocked", "w").close()
            time.sleep(600)
        return x
    """
    config = build_function_config(source, {"x": [1, 0]}, repeats=2, search={"method": "grid", "time": 2, "window": 1})
    assert hpsearch.run(config, quiet=True).best_params == {"x": 1}


@pytest.mark.slow
def test_final_model_is_that_of_primary_seed():
    result = hpsearch.run(build_trainer_config(repeats=2), quiet=True)
    best_trial = result.record.history.get_best_trial()
    single_seed_result = hpsearch.run(result.folder / "best.yaml", set={"repeats": 1}, out="single-seed", quiet=True)
    assert single_seed_result.best_score == best_trial.seed_results[0][0] != best_trial.score
    assert (single_seed_result.folder / "model.npz").read_bytes() == (result.folder / "model.npz").read_bytes()


@pytest.mark.slow
def test_reuse_rejects_run_with_different_repeats():
    single_seed_result = hpsearch.run(build_noisy_config(repeats=1), trials=2, quiet=True)
    with pytest.raises(hpsearch.UserError, match="repeats changed"):
        hpsearch.run(build_noisy_config(), reuse=single_seed_result, quiet=True)


@pytest.mark.slow
def test_unreported_cost_metric_raises_with_suggestion():
    with pytest.raises(hpsearch.UserError, match=r"no such metric\. Did you mean 'noise'"):
        hpsearch.run(build_noisy_config(repeats=1, search={"cost": "noises"}), quiet=True)
