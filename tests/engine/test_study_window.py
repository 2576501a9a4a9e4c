"""Tests of `search.window`, which limits the number of suggested trials that have no result yet."""

from hpsearch.api.configs import resolve_config
from hpsearch.engine.study import Study
from tests.helpers import UNIT_RANGE


def test_ask_returns_none_until_oldest_result_in_window_is_told():
    config = resolve_config({"function": "-", "goal": "maximize", "space": {"x": UNIT_RANGE}, "search": {"window": 2}})
    study = Study(config)
    study.open_round(1, config.space, 3)
    first, second = (job.create_trial() for job in iter(study.ask, None))
    first.score, second.score = 1.0, 2.0
    study.tell(second)
    assert study.ask() is None
    study.tell(first)
    assert (study.ask().number, study.history.get_best_trial()) == (3, second)
