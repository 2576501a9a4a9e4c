"""Test `HPSearchCV` as a replacement for `RandomizedSearchCV`. Tests that take `search_class` run against both."""

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.callback._testing.callbacks import RecordingCallback
from sklearn.datasets import load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from hpsearch.integrations.sklearn import HPSearchCV

X, Y = load_wine(return_X_y=True)
QUADRATIC_SPACE = {"a": stats.loguniform(1e-6, 1e3), "b": stats.norm(0, 2)}
pytestmark = pytest.mark.filterwarnings("ignore:One or more of the .* scores are non-finite")


class QuadraticEstimator(BaseEstimator):
    """An estimator whose score is maximal at `a=0.01` and `b=1`, and whose `fit` raises if `fails` is true."""

    def __init__(self, a=1.0, b=0.0, fails=False):
        self.a, self.b, self.fails = a, b, fails

    def fit(self, x, y):
        if self.fails:
            raise ValueError("fails is True")
        return self

    def score(self, x, y):
        return y.mean() - (np.log10(self.a) + 2) ** 2 - (self.b - 1) ** 2


class MonotonicEstimator(BaseEstimator):
    """An estimator whose score is `sign * sum(value)`, so the optimum is at a bound of the distribution of `value`."""

    def __init__(self, value=0, sign=1):
        self.value, self.sign = value, sign

    def fit(self, x, y):
        return self

    def score(self, x, y):
        return self.sign * float(np.sum(self.value))


class LogUniformInteger:
    def rvs(self, random_state):
        return int(10 ** random_state.uniform(0, 4))


class LayerSizes:
    def rvs(self, random_state):
        return (8,) * random_state.randint(1, 4)


@pytest.fixture(params=[HPSearchCV, RandomizedSearchCV])
def search_class(request):
    return request.param


def search_both_directions(search_class, distribution):
    searches = [
        search_class(MonotonicEstimator(sign=sign), {"value": distribution}, n_iter=8, cv=2, random_state=0)
        for sign in (-1, 1)
    ]
    return [params["value"] for search in searches for params in search.fit(X, Y).cv_results_["params"]]


DISTRIBUTION_CASES = {
    "uniform": (stats.uniform(0, 4), lambda value: 0 < value < 4),
    "shifted": (stats.expon(loc=3, scale=2), lambda value: 3 < value < np.inf),
    "unbounded": (stats.cauchy(), np.isfinite),
    "constant": (stats.uniform(2, 0), lambda value: value == 2),
    "circular": (stats.vonmises(1, loc=3), lambda value: abs(value) <= np.pi),
    "histogram": (stats.rv_histogram(([1, 0, 1], [0, 1, 5, 6]), density=False), lambda value: not 1 < value < 5),
    "gaps": (stats.rv_discrete(values=([1, 8, 32], [0.2, 0.5, 0.3])), lambda value: value in (1, 8, 32)),
    "zero mass": (stats.rv_discrete(values=([1, 2, 3], [0.5, 0.5, 0])), lambda value: value in (1, 2)),
    "integer": (stats.randint(2, 6, loc=10), lambda value: isinstance(value, int) and 12 <= value < 16),
    "heavy tail": (stats.zipf(1.3), lambda value: isinstance(value, int) and value >= 1),
    "vector": (stats.uniform([0, 5], 1), lambda value: 0 < value[0] < 1 and 5 < value[1] < 6),
    "rvs only": (LogUniformInteger(), lambda value: isinstance(value, int) and 1 <= value < 10_000),
    "tuples": (LayerSizes(), lambda value: value in [(8,), (8, 8), (8, 8, 8)]),
}


@pytest.mark.parametrize(("distribution", "is_in_support"), DISTRIBUTION_CASES.values(), ids=DISTRIBUTION_CASES)
def test_candidates_are_in_support_of_distribution(search_class, distribution, is_in_support):
    values = search_both_directions(search_class, distribution)
    assert values
    assert [value for value in values if not is_in_support(value)] == []


def test_random_variable_classes_are_supported():
    continuous = search_both_directions(HPSearchCV, 2 * stats.Uniform(a=0, b=1) + 3)
    assert 3 < min(continuous) < 3.1 and 4.9 < max(continuous) < 5
    discrete = search_both_directions(HPSearchCV, stats.Binomial(n=3, p=0.5))
    assert set(discrete) == {0, 1, 2, 3}
    assert all(isinstance(value, int) for value in discrete)


def test_initial_candidates_follow_quantiles_of_discrete_distribution():
    values = search_both_directions(HPSearchCV, LogUniformInteger())
    assert 80 < values[0] < 125  # The first candidate is near the median of the distribution.
    assert sorted(len(str(value)) for value in values[1:5]) == [1, 2, 3, 4]


@pytest.mark.parametrize("error_score", [np.nan, -99.0])
@pytest.mark.parametrize(
    ("scoring", "refit", "metric"),
    [
        (None, True, "score"),
        ({"main": QuadraticEstimator.score, "other": QuadraticEstimator.score}, "main", "main"),
        (lambda estimator, x, y: {"main": estimator.score(x, y)}, "main", "main"),
    ],
    ids=["single", "dict", "callable"],
)
def test_failed_candidates_get_error_score(search_class, error_score, scoring, refit, metric):
    options = {"scoring": scoring, "refit": refit, "error_score": error_score, "return_train_score": True}
    space = [{"fails": [False], "b": [0, 1]}, {"fails": [True], "b": range(8)}]
    with pytest.warns(FitFailedWarning, match="16 fits failed out of a total of 20") as caught_warnings:
        search = search_class(QuadraticEstimator(), space, n_iter=10, cv=2, random_state=0, **options).fit(X, Y)
    [message] = [str(warning.message) for warning in caught_warnings if warning.category is FitFailedWarning]
    assert message.count("fails is True") == message.count("16 fits failed with the following error") * 2

    results = search.cv_results_
    is_failed = np.array([params["fails"] for params in results["params"]])
    assert {len(column) for column in results.values()} == {10}
    for key in (f"mean_test_{metric}", f"split1_test_{metric}", f"mean_train_{metric}"):
        np.testing.assert_array_equal(results[key][is_failed], [error_score] * 8)
    assert set(results[f"rank_test_{metric}"][is_failed]) == {3}
    assert search.best_params_ == results["params"][search.best_index_] == {"fails": False, "b": 1}


def test_search_raises_if_all_fits_fail(search_class):
    with pytest.raises(ValueError, match=r"All the 20 fits failed(.|\n)*fails is True"):
        search_class(QuadraticEstimator(fails=True), QUADRATIC_SPACE, cv=2).fit(X, Y)


def test_error_score_raise_propagates_exception(search_class):
    with pytest.raises(ValueError, match=r"^fails is True$"):
        search_class(QuadraticEstimator(fails=True), QUADRATIC_SPACE, cv=2, error_score="raise").fit(X, Y)


def test_callbacks_observe_every_fit(search_class):
    callback = RecordingCallback()
    search_class(QuadraticEstimator(), QUADRATIC_SPACE, cv=2, n_iter=7).set_callbacks(callback).fit(X, Y)
    task_names = [entry["context"].task_name for entry in callback.record if entry["name"] == "on_fit_task_end"]
    assert task_names.count("candidate-split-evaluation") == 14


def test_all_candidates_share_shuffled_splits(search_class):
    search = search_class(QuadraticEstimator(), QUADRATIC_SPACE, cv=KFold(2, shuffle=True), n_iter=9)
    results = search.fit(X, Y).cv_results_
    assert np.ptp(results["split0_test_score"] - results["split1_test_score"]) < 1e-9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "name"), [(Ridge(), "alpha"), (LogisticRegression(), "C")], ids=["regressor", "classifier"]
)
def test_search_passes_same_estimator_checks_as_randomized_search(estimator, name):
    def get_passed_checks(search_class):
        search = search_class(estimator, {name: [0.1, 1.0]}, cv=2, n_iter=2, random_state=0, error_score="raise")
        return {check["check_name"] for check in check_estimator(search, on_fail=None) if check["status"] == "passed"}

    expected = get_passed_checks(RandomizedSearchCV)
    assert len(expected) > 30
    assert get_passed_checks(HPSearchCV) >= expected


@pytest.mark.slow
def test_search_supports_branches_groups_and_multiple_scorers():
    rbf_space = {
        "svc__kernel": ["rbf"],
        "svc__gamma": stats.loguniform(1e-4, 10),
        "standardscaler": [MinMaxScaler(), "passthrough"],
    }
    polynomial_space = {
        "svc__kernel": ["poly"],
        "svc__degree": stats.randint(1, 4),
        "svc__C": {"min": 0.1, "max": 10, "scale": "log"},
    }
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro", "cv": GroupKFold(3), "random_state": 0}
    pipeline, groups = make_pipeline(StandardScaler(), SVC()), np.arange(len(Y)) % 9
    search = HPSearchCV(pipeline, [rbf_space, polynomial_space], n_iter=12, n_jobs=2, **options)
    results = search.fit(X, Y, groups=groups).cv_results_
    assert len(results["params"]) == 12
    assert all(params.keys() in (rbf_space.keys(), polynomial_space.keys()) for params in results["params"])
    scores = cross_val_score(search.best_estimator_, X, Y, groups=groups, cv=GroupKFold(3), scoring="f1_macro")
    assert search.best_score_ == pytest.approx(scores.mean()) == max(results["mean_test_f1_macro"])
    reference = RandomizedSearchCV(pipeline, rbf_space, n_iter=2, **options).fit(X, Y, groups=groups)
    assert results.keys() >= reference.cv_results_.keys()


@pytest.mark.slow
def test_search_outperforms_randomized_search_with_third_of_fits():
    def compute_mean_best_score(search_class, n_iter):
        options = {"param_distributions": QUADRATIC_SPACE, "n_iter": n_iter, "cv": 2}
        searches = [search_class(QuadraticEstimator(), random_state=seed, **options) for seed in range(3)]
        return np.mean([search.fit(X, Y).best_score_ for search in searches])

    assert compute_mean_best_score(HPSearchCV, 20) > compute_mean_best_score(RandomizedSearchCV, 60)
