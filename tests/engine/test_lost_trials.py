"""Test that a lost trial does not block the search, makes the command fail, and is retried by the next command."""

from pathlib import Path

import distributed
import pytest

import hpsearch
from hpsearch.core.errors import SearchStopped
from tests.helpers import UNIT_RANGE, build_function_config, get_deterministic_fields, sort_trials_by_number, write_file

pytestmark = pytest.mark.slow

# The ancestors of a worker are its reaper, the fork server, and the Dask worker if there is one.
PREEMPTED_SOURCE = """
import os, psutil, time
def objective(x, trial):
    if trial.number == {number} and os.path.exists("preempt"):
        psutil.Process().parents()[{ancestor_index}].{method}()
        time.sleep(600)
    return x
"""


def create_preempted_config(number=2, ancestor_index=0, method="terminate", **settings):
    source = PREEMPTED_SOURCE.format(number=number, ancestor_index=ancestor_index, method=method)
    write_file("preempt", "")
    return build_function_config(
        source, {"x": UNIT_RANGE}, **({"search": {"method": "random", "trials": 5}} | settings)
    )


def assert_lost_trial_is_retried(config, **options):
    with pytest.raises(SearchStopped, match=r"lost during trial 2\..*same command retries"):
        hpsearch.run(config, quiet=True, **options)
    trials = sort_trials_by_number(hpsearch.result())
    assert [trial["trial"] for trial in trials if trial["status"] == "complete"] == [1, 3, 4, 5]
    Path("preempt").unlink()
    result = hpsearch.run(config, quiet=True, **options)
    assert get_deterministic_fields(result.trials) == get_deterministic_fields(
        hpsearch.run(config, out="undisturbed", quiet=True).trials
    )


@pytest.mark.parametrize("repeats", [1, 2])
def test_trial_is_retried_after_supervisor_is_terminated(repeats):
    assert_lost_trial_is_retried(create_preempted_config(repeats=repeats))


def test_trial_is_retried_after_four_dask_workers_die():
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **addresses) as cluster:
        assert_lost_trial_is_retried(
            create_preempted_config(ancestor_index=2, method="kill", workers=1), cluster=cluster.scheduler_address
        )


def test_trial_that_always_loses_worker_does_not_prevent_later_rounds():
    hpsearch.run(create_preempted_config(number=7), quiet=True)
    for message in ("same command retries", "also happened in the previous command"):
        with pytest.raises(SearchStopped, match=message):
            hpsearch.refine(quiet=True)
    result = hpsearch.refine(quiet=True)
    assert [trial["round"] for trial in sort_trials_by_number(result)] == [1] * 5 + [2] * 5 + [3] * 5


def test_lost_trial_of_adaptive_search_is_retried_within_budget():
    config = create_preempted_config(number=9, search={"trials": 14})
    with pytest.raises(SearchStopped, match="lost during trial 9"):
        hpsearch.run(config, quiet=True)
    Path("preempt").unlink()
    trials = sort_trials_by_number(hpsearch.run(config, quiet=True))
    assert [(trial["trial"], trial["status"]) for trial in trials] == [(number, "complete") for number in range(1, 15)]
