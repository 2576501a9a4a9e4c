"""Infer the current search space, with its conditions, from the trials of a define-by-run objective.

Optuna's distributions and values are converted to hpsearch's parameters. A `DistributionHistory` tracks how each
parameter's distribution changes between trials.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter, SearchSpace
from hpsearch.core.search_space.distributions import Conditions
from hpsearch.core.search_space.space import is_parameter_active
from hpsearch.core.trial import Params
from hpsearch.integrations.categorical import encode_categories, is_ordinal

MAX_PARENT_SIZE = 30  # the maximum number of values of a conditional parameter's parent

Distributions = dict[str, BaseDistribution]
NumericDistribution = FloatDistribution | IntDistribution


@dataclass(frozen=True)
class OffsetRange(NumericParameter):
    """A range whose steps start at `low`, as Optuna's do, instead of at 0."""

    def quantize_values(self, values: Any) -> Any:
        return self.low + super().quantize_values(values - self.low)


def convert_distribution(name: str, distribution: BaseDistribution) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        return CategoricalParameter(name, encode_categories(distribution.choices))
    assert isinstance(distribution, NumericDistribution)
    if distribution.single():
        return CategoricalParameter(name, [distribution.low])
    is_integer = isinstance(distribution, IntDistribution)
    if distribution.log:
        return NumericParameter(name, distribution.low, distribution.high, "log", is_integer)
    range_class = OffsetRange if distribution.step else NumericParameter
    return range_class(name, distribution.low, distribution.high, "linear", is_integer, distribution.step)


def encode_value(value: Any, distribution: BaseDistribution) -> Any:
    """Return the category code of `value` or, for a numeric `distribution`, `value` as an int or a float.

    None is returned if `value` is not one of the choices, or is not a number, respectively.
    """
    if not isinstance(distribution, CategoricalDistribution):
        if not is_ordinal(value):
            return None
        return int(value) if isinstance(distribution, IntDistribution) and value % 1 == 0 else float(value)
    try:
        return encode_categories(distribution.choices)[int(distribution.to_internal_repr(value))]
    except ValueError:
        return None


def decode_value(value: Any, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[encode_categories(distribution.choices).index(value)]
    return int(value) if isinstance(distribution, IntDistribution) else float(value)


def merge_distributions(previous: BaseDistribution, latest: BaseDistribution) -> BaseDistribution:
    """Return a distribution that spans `previous` and `latest`, or `latest` if type, scale or choices differ."""
    if previous == latest or not (isinstance(previous, NumericDistribution) and isinstance(latest, type(previous))):
        return latest
    assert isinstance(latest, NumericDistribution)
    if previous.log != latest.log:
        return latest
    distribution_class: Any = type(latest)
    return distribution_class(min(previous.low, latest.low), max(previous.high, latest.high), log=latest.log)


def is_stable(run_length: int, change_count: int) -> bool:
    """Return whether a property with `change_count` changes, constant for the last `run_length` trials, is stable.

    An edit of the objective causes one change, which is accepted as stable immediately. A property that depends on
    other parameters changes repeatedly, so the required `run_length`, `change_count` squared, exceeds the trial count.
    """
    return run_length >= change_count**2


@dataclass(frozen=True)
class DistributionHistory:
    """The distributions of one parameter across trials."""

    latest_distribution: BaseDistribution
    envelope: BaseDistribution  # spans all distributions that are compatible with `latest_distribution`
    trial_number: int  # the number of the last trial that used `latest_distribution`
    run_length: int = 1
    change_count: int = 0

    @property
    def is_stable(self) -> bool:
        return is_stable(self.run_length, self.change_count)

    @property
    def expected_distribution(self) -> BaseDistribution:
        """The distribution predicted for the next trial: `latest_distribution` if stable, or else `envelope`."""
        return self.latest_distribution if self.is_stable else self.envelope

    def add_distribution(self, distribution: BaseDistribution, trial_number: int) -> DistributionHistory:
        if distribution == self.latest_distribution:
            return replace(self, trial_number=max(trial_number, self.trial_number), run_length=self.run_length + 1)
        if trial_number < self.trial_number:  # a parallel trial that finished out of order
            return replace(self, envelope=merge_distributions(distribution, self.envelope))
        envelope = merge_distributions(self.envelope, distribution)
        return DistributionHistory(distribution, envelope, trial_number, change_count=self.change_count + 1)


@dataclass(frozen=True)
class InferredSpace:
    current: SearchSpace
    envelope: SearchSpace  # also contains earlier ranges and dropped parameters
    required_names: frozenset[str]  # parameters that the objective suggests whenever their condition holds

    def is_current(self, point: Params, is_partial: bool) -> bool:
        """Return whether the current objective could produce `point`. With `is_partial`, parameters may be missing."""
        parameters = self.current.parameters_by_name
        if not all(name in parameters and parameters[name].contains_value(value) for name, value in point.items()):
            return False
        return is_partial or all(
            name in point or not is_parameter_active(parameters[name], point) for name in self.required_names
        )


def infer_space(
    histories: dict[str, DistributionHistory], scored_points: list[Params], last_scored_number: int
) -> InferredSpace:
    """Infer the space from the parameters' `histories` and from `scored_points`, which are in trial order."""
    current: dict[str, Parameter] = {}
    envelope: list[Parameter] = []
    required_names = set()
    for name, history in histories.items():
        presence = [name in point for point in scored_points]
        is_recent = history.trial_number >= last_scored_number
        if not is_recent and not any(presence):  # the parameter occurs only in earlier failed trials
            continue
        parameter = convert_distribution(name, history.expected_distribution)
        if any(presence) and not all(presence):
            parameter = replace(parameter, conditions=_infer_condition(name, current, scored_points, presence))
        if parameter.conditions:
            presence = _select_active_presence(presence, scored_points, parameter.conditions)
        run_lengths = [len(list(run)) for _, run in itertools.groupby(presence)]
        has_stable_presence = bool(run_lengths) and is_stable(run_lengths[-1], len(run_lengths) - 1)
        envelope.append(replace(convert_distribution(name, history.envelope), conditions=parameter.conditions))
        if has_stable_presence and presence[-1]:
            required_names.add(name)
        if is_recent or not has_stable_presence or presence[-1]:
            current[name] = parameter
    return InferredSpace(SearchSpace(list(current.values())), SearchSpace(envelope), frozenset(required_names))


def _select_active_presence(presence: list[bool], points: list[Params], condition: Conditions) -> list[bool]:
    [(parent_name, values)] = condition.items()
    return list(itertools.compress(presence, [point.get(parent_name) in values for point in points]))


def _infer_condition(
    name: str, parents: dict[str, Parameter], points: list[Params], presence: list[bool]
) -> Conditions:
    """Return the condition on one of `parents` that separates the `points` with and without `name`, or {}.

    If no parent separates all points, `name` may have been removed or added, so the search is repeated without the
    points after its last occurrence, and then without the points before its first occurrence.
    """
    start, stop = presence.index(True), len(presence) - presence[::-1].index(True)
    for window_start, window_stop in dict.fromkeys([(0, len(points)), (0, stop), (start, len(points))]):
        window = points[window_start:window_stop]
        with_parameter = [point for point in window if name in point]
        without_parameter = [point for point in window if name not in point]
        matches = []
        for parent in reversed(parents.values()) if without_parameter else ():
            if parent.value_count <= MAX_PARENT_SIZE:
                active_values = {point.get(parent.name) for point in with_parameter}
                inactive_values = {point.get(parent.name) for point in without_parameter}
                if None not in active_values and active_values.isdisjoint(inactive_values):
                    value_count = len(active_values) + len(inactive_values)
                    matches.append((value_count, {parent.name: sorted(active_values, key=str)}))
        if matches:
            return min(matches, key=lambda match: match[0])[1]
    return {}
