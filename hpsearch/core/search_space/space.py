"""Define a search space: parameters with their conditions, constraints and derived values.

An encoded point has one coordinate in [0, 1] for each tunable parameter. NaN marks an inactive parameter.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from hpsearch.core.search_space.distributions import CategoricalParameter, NumericParameter, Parameter, is_same_value
from hpsearch.core.search_space.expressions import Formula, ParameterConstraint
from hpsearch.core.trial import Params

MAX_POINT_COUNT = 1e15  # `count_points` stops counting above this value.


def is_parameter_active(parameter: Parameter, params: Params) -> bool:
    """Return whether `params` satisfies all conditions of `parameter`."""
    return all(
        parent in params and any(is_same_value(params[parent], value) for value in values)
        for parent, values in parameter.conditions.items()
    )


@dataclass(frozen=True)
class SearchSpace:
    """Hold the set of parameter combinations that a search may sample.

    Attributes:
        parameters: The sampled and the fixed parameters.
        constraints: The expressions that every point must satisfy.
        derived_expressions: The formula of each derived parameter, which may refer to earlier derived parameters.
    """

    parameters: list[Parameter]
    constraints: list[str] = field(default_factory=list)
    derived_expressions: dict[str, str] = field(default_factory=dict)

    @cached_property
    def parameters_by_name(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters}

    @cached_property
    def tunable_parameters(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.value_count > 1]

    @cached_property
    def topological_order(self) -> list[Parameter]:
        """Return `parameters`, ordered so that each conditional parameter follows its parent parameters."""
        sorter = TopologicalSorter({parameter.name: parameter.conditions for parameter in self.parameters})
        return [self.parameters_by_name[name] for name in sorter.static_order()]

    @cached_property
    def _conditional_parameters(self) -> list[Parameter]:
        return [parameter for parameter in self.topological_order if parameter.conditions]

    @cached_property
    def _parsed_constraints(self) -> list[ParameterConstraint]:
        return [
            ParameterConstraint(text, [*self.parameters_by_name, *self.derived_expressions])
            for text in self.constraints
        ]

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        names = list(self.derived_expressions)
        return {
            name: Formula(self.derived_expressions[name], [*self.parameters_by_name, *names[:index]])
            for index, name in enumerate(names)
        }

    def add_derived_params(self, params: Params) -> Params:
        """Return `params` with the derived parameters recomputed.

        A derived parameter is omitted if its formula refers to an inactive parameter.
        """
        params = {name: value for name, value in params.items() if name not in self.derived_expressions}
        for name, formula in self.formulas.items():
            if formula.referenced_names <= params.keys():
                params[name] = formula.compute_value(params)
        return params

    def satisfies_constraints(self, params: Params) -> bool:
        return all(constraint.is_satisfied_by(params) for constraint in self._parsed_constraints)

    def contains_params(self, params: Params) -> bool:
        """Return whether `params` is exactly a point that can be sampled from this space."""
        active_names = {parameter.name for parameter in self.parameters if is_parameter_active(parameter, params)}
        return (
            active_names == params.keys() - self.derived_expressions.keys()
            and all(self.parameters_by_name[name].contains_value(params[name]) for name in active_names)
            and self.add_derived_params(params) == params
            and self.satisfies_constraints(params)
        )

    def resolve_params(self, params: Params) -> Params:
        """Return `params` with the inactive parameters removed and the derived parameters added."""
        params = dict(params)
        for parameter in self._conditional_parameters:
            if not is_parameter_active(parameter, params):
                params.pop(parameter.name, None)
        return self.add_derived_params(params) if self.derived_expressions else params

    def decode_points(self, points: np.ndarray) -> list[Params]:
        """Return the parameter values for each row of `points`, of shape (point_count, tunable_parameter_count)."""
        tunable_names = [parameter.name for parameter in self.tunable_parameters]
        columns = dict(zip(tunable_names, np.nan_to_num(points, nan=0.5).T, strict=True))
        values_by_name = {
            parameter.name: parameter.decode_values(columns.get(parameter.name, np.zeros(len(points))))
            for parameter in self.parameters
        }
        return [
            self.resolve_params({name: values[index] for name, values in values_by_name.items()})
            for index in range(len(points))
        ]

    def encode_params(self, params_list: Sequence[Params]) -> np.ndarray:
        """Encode `params_list` as an array of shape (len(params_list), tunable_parameter_count)."""
        points = np.full((len(params_list), len(self.tunable_parameters)), np.nan)
        for axis, parameter in enumerate(self.tunable_parameters):
            indexes = [index for index, params in enumerate(params_list) if parameter.name in params]
            points[indexes, axis] = parameter.encode_values([params_list[index][parameter.name] for index in indexes])
        return points

    def quantize_points(self, points: np.ndarray) -> np.ndarray:
        """Return `encode_params(decode_points(points))`, computed with array operations only."""
        columns = {parameter.name: np.full(len(points), 0.5) for parameter in self.parameters}
        columns |= {
            parameter.name: parameter.quantize_coordinates(column)
            for parameter, column in zip(self.tunable_parameters, points.T, strict=True)
        }
        for parameter in self._conditional_parameters:
            for parent, values in parameter.conditions.items():
                distances = np.abs(columns[parent][:, None] - self.parameters_by_name[parent].encode_values(values))
                is_active = (distances < 1e-9).any(axis=1)
                columns[parameter.name] = np.where(is_active, columns[parameter.name], np.nan)
        return (
            np.array([columns[parameter.name] for parameter in self.tunable_parameters]).reshape(points.shape[::-1]).T
        )

    def count_points(self, grid: bool = False) -> float:
        """Return the number of points, ignoring `constraints`, without enumerating them.

        If `grid` is true, a range with a `grid_point_count` contributes only its grid values.
        """
        parent_names = {parent for parameter in self.parameters for parent in parameter.conditions}
        parents = [parameter for parameter in self.topological_order if parameter.name in parent_names]
        value_counts = [
            (parameter, _count_values(parameter, grid))
            for parameter in self.parameters
            if parameter.name not in parent_names
        ]
        point_count = 0.0
        for parent_params in _iterate_combinations(parents, grid):
            point_count += math.prod(
                float(value_count)
                for parameter, value_count in value_counts
                if is_parameter_active(parameter, parent_params)
            )
            if point_count > MAX_POINT_COUNT:
                break
        return point_count

    def iterate_points(self, grid: bool = False) -> Iterator[Params]:
        """Yield each point of a finite space, or of its grid if `grid` is true, that satisfies `constraints`."""
        for combination in _iterate_combinations(self.topological_order, grid):
            params = self.add_derived_params(
                {name: combination[name] for name in self.parameters_by_name if name in combination}
            )
            if self.satisfies_constraints(params):
                yield params

    def compute_union(self, other: SearchSpace) -> SearchSpace:
        """Return the smallest space that contains this space and `other`.

        Both spaces must have the same parameter names, as the rounds of one run do.
        """
        parameters = [
            _merge_parameters(parameter, other.parameters_by_name.get(parameter.name, parameter))
            for parameter in self.parameters
        ]
        return replace(self, parameters=parameters)

    def to_dict(self) -> dict[str, Any]:
        return {parameter.name: parameter.to_config_entry() for parameter in self.parameters}


def _iterate_combinations(parameters: list[Parameter], grid: bool) -> Iterator[Params]:
    """Return an iterator over all value combinations of `parameters`, which must be in topological order."""
    value_lists = [parameter.list_values(grid) for parameter in parameters]

    def extend_combination(params: Params, index: int) -> Iterator[Params]:
        if index == len(parameters):
            yield params
        elif not is_parameter_active(parameters[index], params):
            yield from extend_combination(params, index + 1)
        else:
            for value in value_lists[index]:
                yield from extend_combination(params | {parameters[index].name: value}, index + 1)

    return extend_combination({}, 0)


def _count_values(parameter: Parameter, grid: bool) -> float:
    if grid and isinstance(parameter, NumericParameter) and parameter.grid_point_count:
        return len(parameter.list_values(grid))
    return parameter.value_count


def _merge_parameters(first: Parameter, second: Parameter) -> Parameter:
    """Return the parameter with the smallest domain that contains the values of both `first` and `second`."""
    if isinstance(first, CategoricalParameter):
        if isinstance(second, NumericParameter):
            return _merge_parameters(second, first)
        new_values = [value for value in second.values if not first.contains_value(value)]
        return replace(first, values=first.values + new_values)
    if isinstance(second, NumericParameter):
        values = [second.low, second.high]
    else:
        values = [value for value in second.values if value or not first.zero_probability]
    return replace(first, low=min([first.low, *values]), high=max([first.high, *values]))
