"""Test the window size of the deterministic scheduler."""

from dataclasses import replace

import pytest

from hpsearch.core.ranking import Ranking
from hpsearch.engine.study import Study, StudySettings
from hpsearch.schedulers.deterministic import WindowOptions, compute_default_window
from tests.helpers import UNIT_RANGE, build_search_space


@pytest.mark.parametrize(("worker_count", "expected"), [(1, 1), (2, 5), (8, 9)])
def test_default_window_depends_on_worker_count(worker_count, expected):
    assert compute_default_window(worker_count) == expected


@pytest.mark.parametrize(("initial_size", "step", "expected"), [(5, 0, 5), (5, 56, 12), (5, 1000, 20), (1, 1000, 1)])
def test_window_grows_to_its_limit(initial_size, step, expected):
    assert WindowOptions().compute_size(initial_size, step) == expected


@pytest.mark.parametrize(
    ("options", "expected_job_count"),
    [(WindowOptions(), 2), (WindowOptions(growth_start_step=0, growth_rate=100, max_growth_factor=2), 4)],
)
def test_window_options_limit_jobs_without_results(options, expected_job_count):
    study = Study(StudySettings(Ranking("minimize"), window=2), window_options=options)
    study.open_round(1, build_search_space({"x": UNIT_RANGE}), 10)
    jobs = list(iter(study.ask, None))
    assert len(jobs) == expected_job_count
    study.tell(replace(jobs[0].create_trial(), score=0.0))
    assert study.ask().number == expected_job_count + 1
