"""`HPSearchCV`, a drop-in replacement for scikit-learn's `RandomizedSearchCV`.

The class converts `param_distributions` to a search space, in which each distribution is parameterized by its quantile,
and evaluates the trials of an in-memory `Study` in batches.
"""

import itertools
import math
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import rv_continuous
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import _insert_error_scores, _warn_or_raise_about_fit_failures
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from hpsearch.config.search_space import parse_parameters
from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.trial import Params, derive_seed
from hpsearch.engine.study import Study, StudySettings
from hpsearch.integrations.categorical import encode_categories, is_ordinal
from hpsearch.samplers.gp.sampler import INITIAL_TRIAL_COUNT

TAIL_PROBABILITY = 0.001  # excluded from each tail, since a continuous distribution never draws its bounds
NUMERIC_SAMPLE_SIZE = 4096
CATEGORICAL_SAMPLE_SIZE = 200
BRANCH_PARAMETER = "branch"
FIT_ERROR_HEADER = re.compile(r"\n-{80}\n(\d+) fits failed with the following error:\n")

FitRecord = dict[str, Any]  # scikit-learn's result for one candidate on one split
ValueDecoder = Callable[[Any], Any]  # from a parameter's value in the search space to the estimator's argument


@dataclass(frozen=True)
class EmpiricalRange(NumericParameter):
    """An integer range over the ranks of a sample's distinct values, weighted by each value's frequency."""

    cumulative_counts: np.ndarray = field(kw_only=True, compare=False)  # starts at 0

    def warp_values(self, values: Any) -> Any:
        return np.interp(values, np.arange(len(self.cumulative_counts)) - 0.5, self.cumulative_counts)

    def unwarp_values(self, warped: Any) -> Any:
        return np.interp(warped, self.cumulative_counts, np.arange(len(self.cumulative_counts)) - 0.5)


class EstimatorSpace:
    """A search space with one conditional branch for each dict of `param_distributions`."""

    def __init__(self, param_distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]], seed: int) -> None:
        branches = [param_distributions] if isinstance(param_distributions, Mapping) else param_distributions
        if not branches or not all(isinstance(branch, Mapping) for branch in branches):
            raise ValueError(f"The space must be a dict or a non-empty list of dicts, got {param_distributions!r}.")
        branch_codes = encode_categories(branches)
        parameters: list[Parameter] = [CategoricalParameter(BRANCH_PARAMETER, branch_codes)]
        self._decoders: dict[str, tuple[str, ValueDecoder]] = {}
        for code, branch in zip(branch_codes, branches, strict=True):
            for name, entry in branch.items():
                qualified_name = f"{code}/{name}"
                parameter, decoder = _convert_entry(name, entry, derive_seed(seed, qualified_name))
                parameters.append(replace(parameter, name=qualified_name, conditions={BRANCH_PARAMETER: [code]}))
                self._decoders[qualified_name] = name, decoder
        self.space = SearchSpace(parameters)

    def decode_params(self, params: Params) -> dict[str, Any]:
        """Return the estimator's keyword arguments for `params`, which is a point of `self.space`."""
        return {name: decode(params[key]) for key, (name, decode) in self._decoders.items() if key in params}


def _convert_entry(name: str, entry: Any, seed: int) -> tuple[Parameter, ValueDecoder]:
    if isinstance(entry, Mapping):
        if "when" in entry:
            raise ValueError(f"{name}: HPSearchCV does not support 'when'. Pass a list of dicts, one for each case.")
        return parse_parameters({name: dict(entry)}, {}, ConfigDocument("HPSearchCV", None))[0], lambda value: value
    if _has_continuous_ppf(entry):
        parameter = NumericParameter(name, TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)
        return parameter, lambda quantile: float(entry.ppf(quantile))
    if hasattr(entry, "rvs"):
        return _convert_sample(name, _draw_variates(entry, seed))
    if hasattr(entry, "icdf"):  # SciPy's random variable classes, which return even discrete values as floats
        sample = entry.sample(NUMERIC_SAMPLE_SIZE, rng=np.random.default_rng(seed))
        is_discrete = np.all(entry.pmf(sample) > 0) and np.all(sample % 1 == 0)
        return _convert_sample(name, (sample.astype(int) if is_discrete else sample).tolist())
    if isinstance(entry, str) or not hasattr(entry, "__len__") or not len(entry):
        raise ValueError(f"{name} must be a non-empty list, a distribution or a dict with min and max, got {entry!r}.")
    return _convert_categories(name, list(entry))


def _has_continuous_ppf(entry: Any) -> bool:
    """Return whether `entry.ppf` is the quantile function of the continuous scalars that `entry.rvs` draws."""
    family = getattr(entry, "dist", entry)
    if not isinstance(family, rv_continuous) or type(family).rvs is not rv_continuous.rvs:
        return False
    return is_ordinal(entry.ppf(0.5))


def _draw_variates(distribution: Any, seed: int) -> list[Any]:
    """Return a sample of `distribution` for `seed`, of `NUMERIC_SAMPLE_SIZE` or `CATEGORICAL_SAMPLE_SIZE` values.

    `rvs` is called as in scikit-learn: once per value, with `random_state` as the only argument.
    """
    rng = np.random.RandomState(seed)
    sample = [distribution.rvs(random_state=rng) for _ in range(CATEGORICAL_SAMPLE_SIZE)]
    if all(map(is_ordinal, sample)):
        sample += [distribution.rvs(random_state=rng) for _ in range(NUMERIC_SAMPLE_SIZE - len(sample))]
    return sample


def _convert_sample(name: str, sample: list[Any]) -> tuple[Parameter, ValueDecoder]:
    if not all(map(is_ordinal, sample)):
        distinct_values = {repr(value): value for value in sample[:CATEGORICAL_SAMPLE_SIZE]}
        return _convert_categories(name, list(distinct_values.values()))
    values, counts = zip(*sorted(Counter(sample).items()), strict=True)
    parameter = EmpiricalRange(name, 0, len(values) - 1, is_integer=True, cumulative_counts=np.cumsum([0, *counts]))
    return parameter, values.__getitem__


def _convert_categories(name: str, values: list[Any]) -> tuple[Parameter, ValueDecoder]:
    values_by_code = dict(zip(encode_categories(values), values, strict=True))
    return CategoricalParameter(name, list(values_by_code)), values_by_code.__getitem__


class HPSearchCV(BaseSearchCV):
    """Bayesian optimization with the arguments and attributes of `RandomizedSearchCV`.

    Args:
        estimator: The scikit-learn estimator to tune.
        space: Maps each parameter name to a list, a distribution, or a range in hpsearch's config syntax. It may also
            be a list of such dicts.
        param_distributions: `RandomizedSearchCV`'s name for `space`. `fit` raises ValueError unless exactly one of
            the two is set.
        n_iter: The number of candidates to evaluate, or fewer if the space is smaller.
        random_state: The seed or generator from which the sampler is seeded.

    The other arguments have the same meaning as in `RandomizedSearchCV`.
    """

    _parameter_constraints = {
        **BaseSearchCV._parameter_constraints,
        "space": [dict, list, None],
        "param_distributions": [dict, list, None],
        "n_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        space: Any = None,
        *,
        param_distributions: Any = None,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.space, self.param_distributions = space, param_distributions
        self.n_iter, self.random_state = n_iter, random_state
        super().__init__(
            estimator=estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]], *, callback_ctx: Any) -> None:
        if (self.space is None) == (self.param_distributions is None):
            passed = "neither" if self.space is None else "both"
            raise ValueError(f"Exactly one of space and param_distributions must be set, got {passed}.")
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        estimator_space = EstimatorSpace(self.param_distributions if self.space is None else self.space, seed)
        study = Study(StudySettings(Ranking("maximize"), seed, is_asynchronous=True, sampler_seed=seed))
        study.open_round(1, estimator_space.space, self.n_iter)
        search_context = callback_ctx.subcontext(task_name="search", max_subtasks=None)
        search_context.call_on_fit_task_begin(estimator=self)
        evaluator = _BatchEvaluator(self, evaluate_candidates, search_context)
        batch_size = INITIAL_TRIAL_COUNT
        while jobs := list(itertools.islice(iter(study.ask, None), batch_size)):
            records = evaluator.evaluate_batch([estimator_space.decode_params(job.params) for job in jobs])
            for job, split_records in zip(jobs, itertools.batched(records, self.n_splits_, strict=True), strict=True):
                study.tell(replace(job.create_trial(), score=self._compute_mean_score(split_records)))
            batch_size = math.ceil(effective_n_jobs(self.n_jobs) / self.n_splits_)
        search_context.call_on_fit_task_end(estimator=self)

        # RandomizedSearchCV evaluates a single batch, so these steps apply to the whole search.
        _warn_or_raise_about_fit_failures(evaluator.records, self.error_score)
        _insert_error_scores(evaluator.records, self.error_score)
        evaluator.results.clear()
        evaluator.results.update(super()._format_results(evaluator.candidates, self.n_splits_, evaluator.records))

    def _format_results(
        self, candidate_params: list[dict[str, Any]], n_splits: int, out: list[FitRecord], more_results: Any = None
    ) -> dict[str, Any]:
        """Return the records in `out` unformatted. `_run_search` formats them, including fully failed batches."""
        return {"records": out}

    def _compute_mean_score(self, records: tuple[FitRecord, ...]) -> float | None:
        """Return the mean test score of `records`, or None if a fit failed or the mean is not finite.

        With several scorers, the score is that of the scorer named by `refit`, or else of the first scorer.
        """
        if any(record["fit_error"] is not None for record in records):
            return None
        scores = [record["test_scores"] for record in records]
        if isinstance(scores[0], dict):
            scorer_name = self.refit if self.refit in scores[0] else next(iter(scores[0]))
            scores = [split_scores[scorer_name] for split_scores in scores]
        mean_score = float(np.mean(scores))
        return mean_score if math.isfinite(mean_score) else None


class _BatchEvaluator:
    """Evaluates batches of candidates, and stores the fit records of every batch.

    If all fits of a batch fail, `evaluate_candidates` raises ValueError and discards the batch, so its records are
    reconstructed from the error message.
    """

    def __init__(
        self, search: HPSearchCV, evaluate_candidates: Callable[..., dict[str, Any]], callback_context: Any
    ) -> None:
        self._search = search
        self._callback_context = callback_context
        self._evaluate_candidates = evaluate_candidates
        self._splitter = _CachedSplitter(search._checked_cv_orig)
        self.candidates: list[dict[str, Any]] = []
        self.records: list[FitRecord] = []
        self.results: dict[str, Any] = {}  # the object that `fit` assigns to `cv_results_`

    def evaluate_batch(self, candidates: list[dict[str, Any]]) -> list[FitRecord]:
        fit_count = len(candidates) * self._search.n_splits_
        context = self._callback_context.subcontext(
            task_name="batch", max_subtasks=fit_count, sequential_subtasks=False
        )
        context.call_on_fit_task_begin(estimator=self._search)
        start_time = time.perf_counter()
        try:
            with warnings.catch_warnings():
                batch_warning = rf"\n\d+ fits failed out of a total of {fit_count}\."
                warnings.filterwarnings("ignore", batch_warning, FitFailedWarning)
                self.results = self._evaluate_candidates(candidates, self._splitter, callback_ctx=context)
            records = self.results["records"][-fit_count:]
        except ValueError as error:
            if self._search.error_score == "raise" or not str(error).startswith(f"\nAll the {fit_count} fits failed"):
                raise
            fit_time = (time.perf_counter() - start_time) / fit_count
            fit_errors = itertools.islice(itertools.cycle(_parse_fit_errors(str(error))), fit_count)
            records = [self._create_failure_record(fit_error, fit_time) for fit_error in fit_errors]
        context.call_on_fit_task_end(estimator=self._search)
        self.candidates += candidates
        self.records += records
        return records

    def _create_failure_record(self, fit_error: str, fit_time: float) -> FitRecord:
        score_keys = ["test_scores", "train_scores"] if self._search.return_train_score else ["test_scores"]
        scores = dict.fromkeys(score_keys, self._search.error_score)
        return {"fit_error": fit_error, "fit_time": fit_time, "score_time": 0.0, "n_test_samples": 0, **scores}


def _parse_fit_errors(message: str) -> list[str]:
    """Return one traceback per failed fit from the `message` in which scikit-learn groups them."""
    _, *sections = FIT_ERROR_HEADER.split(message)
    counts_and_tracebacks = itertools.batched(sections, 2, strict=True)
    return [traceback for count, traceback in counts_and_tracebacks for _ in range(int(count))] or [message]


class _CachedSplitter:
    """Returns the same splits for every batch, even if `splitter` shuffles without a seed."""

    def __init__(self, splitter: Any) -> None:
        self._splitter = splitter
        self._splits: list[Any] = []

    def split(self, *data: Any, **routed_params: Any) -> list[Any]:
        self._splits = self._splits or list(self._splitter.split(*data, **routed_params))
        return self._splits
