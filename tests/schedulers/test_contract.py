"""Test the contract of `TrialScheduler`. To test a new scheduler, add it to the `create_study` fixture."""

from dataclasses import replace

import pytest

from hpsearch.core.ranking import Ranking
from hpsearch.core.trial import make_params_key
from hpsearch.engine.study import Study, StudySettings
from hpsearch.samplers.random import RandomSampler
from hpsearch.schedulers.asynchronous import AsynchronousScheduler
from hpsearch.schedulers.base import TrialScheduler
from hpsearch.schedulers.deterministic import DeterministicScheduler
from tests.helpers import UNIT_RANGE, build_search_space

WINDOW = 3


class RecordingSampler(RandomSampler):
    """Records the results and the pending parameters that its scheduler passes to it."""

    IS_ADAPTIVE = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.observed_losses, self.pending_params = [], []

    def observe_trial(self, trial, estimate):
        super().observe_trial(trial, estimate)
        self.observed_losses.append((trial.number, estimate.loss))

    def generate_candidates(self, number, pending):
        self.pending_params = list(pending)
        return super().generate_candidates(number, pending)


@pytest.fixture(params=[DeterministicScheduler, AsynchronousScheduler])
def create_study(request):
    def create_open_study(max_trials, values=UNIT_RANGE, history=None, sampler_factory=None, window=WINDOW):
        is_asynchronous = request.param is AsynchronousScheduler
        settings = StudySettings(Ranking("minimize"), is_asynchronous=is_asynchronous, window=window)
        study = Study(settings, history, sampler_factory=sampler_factory)
        study.open_round(1, build_search_space({"x": values}), max_trials)
        assert type(study.scheduler) is request.param
        return study

    return create_open_study


def finish_job(study, job):
    study.tell(replace(job.create_trial(), score=job.params["x"]))


def run_sequentially(study):
    """Finish each job of `study` before the next call of `study.ask()`, and return the jobs."""
    jobs = []
    while job := study.ask():
        finish_job(study, job)
        jobs.append(job)
    return jobs


def test_all_scheduler_classes_are_under_test():
    assert set(TrialScheduler.__subclasses__()) == {DeterministicScheduler, AsynchronousScheduler}


def test_suggestions_are_distinct_numbered_points_within_budget(create_study):
    study = create_study(8)
    jobs = run_sequentially(study)
    assert [job.number for job in jobs] == list(range(1, 9))
    assert len({make_params_key(job.params) for job in jobs}) == 8
    assert all(study.current_round.space.contains_params(job.params) for job in jobs)
    assert not study.scheduler.is_space_exhausted


def test_suggesting_does_not_modify_history(create_study):
    study = create_study(8)
    suggestion = study.scheduler.suggest_trial(study)
    assert (suggestion.number, suggestion.paused_trial) == (1, None)
    assert (study.finished_trials, study.finished_steps, study.pending_trials) == ({}, {}, [])


def test_pending_trials_count_against_budget(create_study):
    assert len(list(iter(create_study(WINDOW - 1).ask, None))) == WINDOW - 1


def test_exhausted_space_is_reported(create_study):
    study = create_study(None, values=[1, 2, 3, 4])
    assert sorted(job.params["x"] for job in run_sequentially(study)) == [1, 2, 3, 4]
    assert study.scheduler.is_space_exhausted


def test_pending_params_are_passed_to_sampler_and_not_repeated(create_study):
    study = create_study(None, values=[1, 2, 3], sampler_factory=RecordingSampler)
    jobs = [study.ask() for _ in range(3)]
    assert study.sampler.pending_params == [job.params for job in jobs[:2]]
    assert sorted(job.params["x"] for job in jobs) == [1, 2, 3]


def test_sampler_observes_each_result_once(create_study):
    study = create_study(None, sampler_factory=RecordingSampler, window=1)
    jobs = []
    for _ in range(4):
        jobs.append(study.ask())
        finish_job(study, jobs[-1])
    study.ask()
    assert study.sampler.observed_losses == [(job.number, job.params["x"]) for job in jobs]


def test_new_scheduler_continues_history_like_uninterrupted_one(create_study):
    interrupted_study = create_study(7)
    jobs = run_sequentially(interrupted_study)
    jobs += run_sequentially(create_study(10, history=interrupted_study.history))
    assert jobs == run_sequentially(create_study(10))


def test_user_added_trial_uses_no_budget_and_is_not_repeated(create_study):
    first_study = create_study(3, values=[1, 2, 3, 4])
    job = first_study.issue_user_trial({"x": 2})
    first_study.tell(replace(job.create_trial(), score=2, is_user_added=True))
    jobs = run_sequentially(create_study(3, values=[1, 2, 3, 4], history=first_study.history))
    assert [job.number for job in jobs] == [2, 3, 4]
    assert sorted(job.params["x"] for job in jobs) == [1, 3, 4]
