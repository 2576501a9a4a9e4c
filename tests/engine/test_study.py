"""Test the factories, trial numbers and seeds of `Study`, and the modules that it imports."""

import subprocess
import sys
from dataclasses import replace

import pytest

import hpsearch
from hpsearch.core.ranking import Ranking
from hpsearch.engine.study import Study, StudySettings
from hpsearch.pruners.learning_curve import LearningCurvePruner
from hpsearch.samplers.random import SobolSampler
from tests.helpers import UNIT_RANGE, build_search_space

SETTINGS = StudySettings(Ranking("minimize"), seed=7, window=4)


def open_study(settings=SETTINGS, history=None, **options):
    study = Study(settings, history, **options)
    study.open_round(1, build_search_space({"x": UNIT_RANGE}), 4)
    return study


def test_factories_replace_sampler_and_pruner():
    pruners = []

    def create_pruner(*arguments):
        pruners.append(LearningCurvePruner(*arguments))
        return pruners[-1]

    study = open_study(sampler_factory=SobolSampler, pruner_factory=create_pruner)
    assert type(study.sampler) is SobolSampler
    assert pruners == [study.scheduler.pruner]


def test_trial_seeds_do_not_depend_on_how_trials_are_issued():
    scheduled_job, asynchronous_job = open_study().ask(), open_study(replace(SETTINGS, is_asynchronous=True)).ask()
    assert scheduled_job.seed == asynchronous_job.seed == open_study().issue_user_trial({"x": 0.5}).seed
    assert open_study(replace(SETTINGS, trial_seed=0)).ask().seed == 0


def test_resumed_study_reissues_numbers_of_interrupted_trials():
    study = open_study()
    jobs = list(iter(study.ask, None))
    study.tell(replace(jobs[2].create_trial(), score=1.0))
    assert [job.number for job in iter(open_study(history=study.history).ask, None)] == [1, 2, 4]
    assert study.find_free_number() == 4


@pytest.mark.slow
def test_tell_imports_neither_config_nor_sampler_implementations():
    hpsearch.Study({"name": "lab", "goal": "minimize", "space": {"x": UNIT_RANGE}}).ask()
    source = "import sys, hpsearch.cli; hpsearch.tell('lab', 1, 0.5); print(*sys.modules)"
    module_names = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout
    excluded_prefixes = ("hpsearch.config", "hpsearch.samplers.gp", "hpsearch.samplers.random", "pydantic", "scipy")
    assert [name for name in module_names.split() if name.startswith(excluded_prefixes)] == []
    assert hpsearch.result("lab").best_score == 0.5
