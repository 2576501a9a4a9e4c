"""The surrogate model of one Optuna study, updated incrementally from its finished trials."""

import bisect
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from optuna.distributions import CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaTrialState

from hpsearch.core.ranking import Direction, MetricConstraint, Ranking
from hpsearch.core.search_space import CategoricalParameter, Parameter, SearchSpace
from hpsearch.core.trial import Params, Trial, TrialState
from hpsearch.engine.study import Study, StudySettings
from hpsearch.integrations.optuna_space import (
    DistributionHistory,
    Distributions,
    InferredSpace,
    convert_distribution,
    decode_value,
    encode_value,
    infer_space,
)
from hpsearch.samplers.gp.multi_objective import MAX_OBJECTIVES
from hpsearch.samplers.gp.sampler import INITIAL_TRIAL_COUNT

# Trials outside the current space are excluded once that space has this many scored trials per tunable parameter.
MIN_TRIALS_PER_PARAMETER = 2

Histories = dict[str, DistributionHistory]


class StudyModel:
    """Infers the search space of an Optuna study, and passes its finished trials to an in-memory `Study`."""

    def __init__(self, directions: list[StudyDirection], seed: int) -> None:
        if len(directions) > MAX_OBJECTIVES:
            raise ValueError(f"hpsearch supports up to {MAX_OBJECTIVES} objectives, got {len(directions)}.")
        self._directions: list[Direction] = [
            "minimize" if direction == StudyDirection.MINIMIZE else "maximize" for direction in directions
        ]
        self._seed = seed
        self._trial_count = 0
        self._unfinished_numbers: list[int] = []
        self._finished_trials: dict[int, FrozenTrial] = {}
        self._scored_numbers: list[int] = []  # sorted
        self._constraint_names: set[str] = set()
        self._histories: Histories = {}
        self.running_trials: list[FrozenTrial] = []
        # Each cache is stored with the inputs that it was computed from.
        self._points: tuple[Any, dict[int, Params]] = None, {}
        self._membership: tuple[Any, int, set[int]] = None, 0, set()
        self._inferred: tuple[Any, InferredSpace] | None = None
        self._cached_study: tuple[Any, Study] | None = None
        self._visited_numbers: set[int] = set()  # trials that the study has recorded or cannot represent

    def is_consistent_with(self, trials: list[FrozenTrial]) -> bool:
        """Return whether `trials`, indexed by number, contain every trial in the model."""
        if len(trials) < self._trial_count:
            return False
        # List comparison checks identity first, and storages return the same objects for finished trials.
        return list(map(trials.__getitem__, self._finished_trials)) == list(self._finished_trials.values())

    def update_trials(self, trials: list[FrozenTrial]) -> None:
        unfinished_trials = [trials[number] for number in self._unfinished_numbers] + trials[self._trial_count :]
        self._unfinished_numbers = [trial.number for trial in unfinished_trials if not trial.state.is_finished()]
        self._trial_count = len(trials)
        self.running_trials = []
        for trial in unfinished_trials:
            if trial.state == OptunaTrialState.RUNNING:
                self.running_trials.append(trial)
            elif trial.state.is_finished():
                self._finished_trials[trial.number] = trial
                self._constraint_names.update(trial.constraints)
                _add_distributions(self._histories, trial.distributions, trial.number)
                if _get_objective_values(trial):
                    bisect.insort(self._scored_numbers, trial.number)

    def infer_stable_histories(self) -> Histories:
        """Return the `DistributionHistory` of each parameter of the current space whose distribution is stable."""
        histories = self._get_histories()
        parameters = self._infer_space(histories).current.parameters_by_name
        return {name: history for name, history in histories.items() if name in parameters and history.is_stable}

    def get_latest_params(self, names: Collection[str]) -> dict[str, Any]:
        """Return the value of each parameter in `names`, taken from the latest finished trial with that parameter."""
        return {
            name: self._finished_trials[history.trial_number].params[name]
            for name, history in self._histories.items()
            if name in names
        }

    def suggest_params(
        self,
        trial_number: int,
        distributions: Distributions,
        fixed_params: dict[str, Any],
        suggested_params: dict[str, Any],
        pending_params: list[dict[str, Any]],
        required_name: str | None,
    ) -> tuple[dict[str, Any], Distributions]:
        """Return the suggested parameters for trial `trial_number`, and the distributions they were sampled from.

        The user's `fixed_params` and the trial's `suggested_params` keep their values. `distributions` override the
        inferred distributions. Parameter `required_name` is assigned a value even if its condition is false.
        """
        histories = self._get_histories()
        inferred = self._infer_space(histories)
        new_distributions = {
            name: distribution
            for name, distribution in distributions.items()
            if name not in inferred.current.parameters_by_name or distribution != histories[name].latest_distribution
        }
        if new_distributions:
            _add_distributions(histories, new_distributions, max(trial_number, self._trial_count))
            inferred = self._infer_space(histories)
        study, model_space = self._update_study(histories, inferred, fixed_params)

        search_distributions = {
            name: distributions.get(name, histories[name].expected_distribution)
            for name in inferred.current.parameters_by_name
        }
        constant_params = fixed_params | suggested_params
        constant_point = _encode_params(constant_params, histories)
        subspace = _create_subspace(inferred.current, model_space, search_distributions, constant_point, required_name)
        pending_points = [_project_point(_encode_params(params, histories), model_space) for params in pending_params]
        pending_points = [point for point in pending_points if point and _is_within_bounds(model_space, point)]
        point = study.suggest_in_subspace(trial_number + 1, pending_points, subspace)
        params = {name: decode_value(value, search_distributions[name]) for name, value in point.items()}
        return params | constant_params, search_distributions

    def _get_histories(self) -> Histories:
        """Return the distribution histories of finished trials and of running trials after the last scored trial."""
        histories = dict(self._histories)
        for trial in self.running_trials:
            if trial.number > self._last_scored_number:
                _add_distributions(histories, trial.distributions, trial.number)
        return histories

    @property
    def _last_scored_number(self) -> int:
        return self._scored_numbers[-1] if self._scored_numbers else -1

    def _encode_finished_trials(self, histories: Histories) -> dict[int, Params]:
        encoding = _get_encoding(histories)
        points = self._points[1] if self._points[0] == encoding else {}
        for number in list(self._finished_trials)[len(points) :]:
            points[number] = _encode_params(self._finished_trials[number].params, histories)
        self._points = encoding, points
        return points

    def _infer_space(self, histories: Histories) -> InferredSpace:
        points = self._encode_finished_trials(histories)
        key = len(points), dict(histories)
        if self._inferred is None or self._inferred[0] != key:
            scored_points = [points[number] for number in self._scored_numbers]
            self._inferred = key, infer_space(histories, scored_points, self._last_scored_number)
        return self._inferred[1]

    def _update_study(
        self, histories: Histories, inferred: InferredSpace, fixed_params: dict[str, Any]
    ) -> tuple[Study, SearchSpace]:
        """Return a `Study` that has recorded the finished trials, and the search space that its surrogate model covers.

        Trials outside `inferred.current`, or with other values for `fixed_params`, may have unreachable scores, which
        would distort the expected improvement. Such trials are excluded once `min_trial_count` matching trials have a
        score.
        """
        points = self._encode_finished_trials(histories)
        current_numbers = self._find_current_trials(points, inferred)
        fixed_items = _encode_params(fixed_params, histories).items()
        matching_numbers = (
            {number for number in current_numbers if fixed_items <= points[number].items()}
            if fixed_items
            else current_numbers
        )
        min_trial_count = max(INITIAL_TRIAL_COUNT, MIN_TRIALS_PER_PARAMETER * len(inferred.current.tunable_parameters))
        model_space, excluded_numbers = inferred.envelope, set[int]()
        for numbers in (matching_numbers, current_numbers):
            if len(numbers.intersection(self._scored_numbers)) >= min_trial_count:
                model_space, excluded_numbers = inferred.current, points.keys() - numbers
                break

        ranking = self._create_ranking()
        cache_key = inferred.current, model_space, self._points[0], ranking, excluded_numbers
        if self._cached_study is None or self._cached_study[0] != cache_key:
            study = Study(StudySettings(ranking, self._seed, is_asynchronous=True, sampler_seed=self._seed))
            study.open_round(1, inferred.current, None, full_space=model_space)
            self._cached_study = cache_key, study
            self._visited_numbers = set(excluded_numbers)
        study = self._cached_study[1]
        for number in sorted(points.keys() - self._visited_numbers):
            self._visited_numbers.add(number)
            point = _project_point(points[number], model_space)
            if point and _is_within_bounds(model_space, point):
                study.tell(_convert_trial(self._finished_trials[number], point))
        return study, model_space

    def _find_current_trials(self, points: dict[int, Params], inferred: InferredSpace) -> set[int]:
        """Return the numbers of the finished trials whose entries in `points` satisfy `inferred.is_current`."""
        key = inferred, self._points[0]
        _, checked_count, numbers = self._membership if self._membership[0] == key else (key, 0, set[int]())
        for number in list(points)[checked_count:]:
            is_partial = not _get_objective_values(self._finished_trials[number])
            if inferred.is_current(_project_point(points[number], inferred.envelope), is_partial):
                numbers.add(number)
        self._membership = key, len(points), numbers
        return numbers

    def _create_ranking(self) -> Ranking:
        objectives = tuple((f"value {index}", direction) for index, direction in enumerate(self._directions))
        constraints = tuple(
            MetricConstraint(f"constraint {name}", "<=", 0.0) for name in sorted(self._constraint_names)
        )
        return Ranking(self._directions[0], "last", objectives[1:], constraints)


def _create_subspace(
    space: SearchSpace,
    model_space: SearchSpace,
    distributions: Distributions,
    constant_point: Params,
    required_name: str | None,
) -> SearchSpace:
    """Return `space` with `distributions` as its ranges, and without a condition on `required_name`.

    Each value of `constant_point` that `model_space` can encode becomes a constant.
    """
    parameters: list[Parameter] = []
    for name, parameter in space.parameters_by_name.items():
        conditions = {} if name == required_name else parameter.conditions
        if name in constant_point and _is_within_bounds(model_space, {name: constant_point[name]}):
            parameters.append(CategoricalParameter(name, [constant_point[name]], conditions=conditions))
        else:
            parameters.append(replace(convert_distribution(name, distributions[name]), conditions=conditions))
    return SearchSpace(parameters)


def _add_distributions(histories: Histories, distributions: Distributions, trial_number: int) -> None:
    for name, distribution in distributions.items():
        if name in histories:
            histories[name] = histories[name].add_distribution(distribution, trial_number)
        else:
            histories[name] = DistributionHistory(distribution, distribution, trial_number)


def _get_encoding(histories: Histories) -> dict[str, Any]:
    """Return the cache key of `_encode_params`: the categorical distributions and numeric types in `histories`."""
    return {
        name: history.latest_distribution
        if isinstance(history.latest_distribution, CategoricalDistribution)
        else type(history.latest_distribution)
        for name, history in histories.items()
    }


def _encode_params(params: dict[str, Any], histories: Histories) -> Params:
    return {
        name: encode_value(value, histories[name].latest_distribution)
        for name, value in params.items()
        if name in histories
    }


def _project_point(point: Params, space: SearchSpace) -> Params:
    return {name: value for name, value in point.items() if name in space.parameters_by_name}


def _is_within_bounds(space: SearchSpace, point: Params) -> bool:
    """Return whether every value of `point` is within the bounds or categories of `space`, ignoring step sizes."""
    for name, value in point.items():
        parameter = space.parameters_by_name[name]
        if isinstance(parameter, CategoricalParameter):
            if value not in parameter.values:
                return False
        elif value is None or not parameter.low <= value <= parameter.high:
            return False
    return True


def _get_learning_curve(trial: FrozenTrial) -> list[float]:
    return [value for _, value in sorted(trial.intermediate_values.items()) if math.isfinite(value)]


def _get_objective_values(trial: FrozenTrial) -> list[float]:
    """Return `trial.values`, or a pruned trial's last intermediate value, or [] if missing or not finite."""
    values = trial.values or (_get_learning_curve(trial)[-1:] if trial.state == OptunaTrialState.PRUNED else [])
    return values if all(map(math.isfinite, values)) else []


def _convert_trial(frozen_trial: FrozenTrial, point: Params) -> Trial:
    trial = Trial(frozen_trial.number, 1, point, seed=0, curve=_get_learning_curve(frozen_trial))
    values = _get_objective_values(frozen_trial)
    if not values:
        trial.mark_failed("The trial has no finite objective value.")
        return trial
    trial.state = TrialState.PRUNED if frozen_trial.state == OptunaTrialState.PRUNED else TrialState.COMPLETE
    trial.score = values[0]
    trial.metrics = {f"value {index}": value for index, value in enumerate(values)}
    trial.metrics |= {f"constraint {name}": value for name, value in frozen_trial.constraints.items()}
    return trial
