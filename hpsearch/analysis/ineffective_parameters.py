"""Detects parameters whose values all give identical results, which happens when a script ignores them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hpsearch.core.search_space import CategoricalParameter, Parameter, SearchSpace
from hpsearch.core.trial import Trial


@dataclass(frozen=True)
class IneffectiveParameterOptions:
    """Thresholds of `find_ineffective_parameters`.

    Attributes:
        min_range_fraction: The fraction of a parameter's range over which results must be identical. A smaller
            fraction could be a plateau.
        max_trial_count: The maximum number of trials that are examined.
        precise_pair_count: The required number of identical pairs of precise results, which never match by chance.
        rounded_pair_count: The required number of identical pairs of rounded scores.
        max_rounded_digits: A score with at most this many significant digits counts as rounded.
    """

    min_range_fraction: float = 0.5
    max_trial_count: int = 2000
    precise_pair_count: int = 1
    rounded_pair_count: int = 6
    max_rounded_digits: int = 6


def find_ineffective_parameters(
    space: SearchSpace, trials: list[Trial], options: IneffectiveParameterOptions
) -> list[str]:
    """Return the names of the parameters of `space` whose values have no effect on the results of `trials`."""
    trials = [trial for trial in trials[: options.max_trial_count] if trial.score is not None]
    trials_by_result = defaultdict(list)
    for trial in trials:
        trials_by_result[tuple(trial.curve) or trial.score].append(trial)
    candidate_names = [
        parameter.name
        for parameter in space.tunable_parameters
        if any(_has_multiple_values(parameter.name, group) for group in trials_by_result.values())
    ]
    if not candidate_names:
        return []
    jointly_verified_names = _verify_candidates(space, candidate_names, trials, options)
    if jointly_verified_names or len(candidate_names) == 1:
        return jointly_verified_names
    return [name for name in candidate_names if _verify_candidates(space, [name], trials, options)]


def _has_multiple_values(name: str, trials: list[Trial]) -> bool:
    return len(trials) > 1 and len({repr(trial.params[name]) for trial in trials if name in trial.params}) > 1


def _verify_candidates(
    space: SearchSpace, names: Collection[str], trials: list[Trial], options: IneffectiveParameterOptions
) -> list[str]:
    """Return the `names` for which identical results in `trials` meet the pair count and range fraction in `options`.

    Return an empty list if any two trials that differ only in `names` have different results.
    """
    other_names = [parameter.name for parameter in space.tunable_parameters if parameter.name not in names]
    trials_by_other_values = defaultdict(list)
    for trial in trials:
        trials_by_other_values[repr([trial.params.get(name) for name in other_names])].append(trial)
    groups = [group for group in trials_by_other_values.values() if len(group) > 1]
    if not all(_have_identical_results(group[0], trial) for group in groups for trial in group[1:]):
        return []

    verified_names = []
    for name in names:
        varying_groups = [group for group in groups if _has_multiple_values(name, group)]
        evidence = sum((len(group) - 1) / _get_required_pair_count(group[0], options) for group in varying_groups)
        parameter = space.parameters_by_name[name]
        if evidence > 1 - 1e-9 and _covers_range(parameter, varying_groups, options.min_range_fraction):
            verified_names.append(name)
    return verified_names


def _have_identical_results(first: Trial, second: Trial) -> bool:
    """Return whether the curves of `first` and `second` match over their common epochs, or else their scores match."""
    length = min(len(first.curve), len(second.curve))
    return first.curve[:length] == second.curve[:length] if length else first.score == second.score


def _get_required_pair_count(trial: Trial, options: IneffectiveParameterOptions) -> int:
    """Return the number of identical pairs that are required for results as precise as that of `trial`."""
    is_precise = len(set(trial.curve)) > 2 or float(f"{trial.score:.{options.max_rounded_digits}g}") != trial.score
    return options.precise_pair_count if is_precise else options.rounded_pair_count


def _covers_range(parameter: Parameter, groups: list[list[Trial]], min_fraction: float) -> bool:
    """Return whether one of `groups` spans `min_fraction` of the range of `parameter`.

    For an unordered parameter, all groups together must contain more than `min_fraction` of its values.
    """

    def encode_trials(trials: list[Trial]) -> np.ndarray:
        name = parameter.name
        return parameter.encode_values([trial.params[name] for trial in trials if name in trial.params])

    if isinstance(parameter, CategoricalParameter) and not parameter.is_ordinal:
        coordinates = encode_trials([trial for group in groups for trial in group])
        return len(set(coordinates)) > min_fraction * parameter.value_count
    return any(np.ptp(encode_trials(group)) >= min_fraction - 1e-9 for group in groups)
