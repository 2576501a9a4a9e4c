"""Mask secret parameter values in the search space, so that they are never written to the journal or a report."""

from dataclasses import dataclass, field, replace
from typing import Any

from hpsearch.core.search_space import CategoricalParameter, Parameter, SearchSpace
from hpsearch.core.secrets import mask_choices
from hpsearch.core.trial import Params


@dataclass(frozen=True)
class SecretParameters:
    """Translate between the masked values in the search space and the unmasked values passed to the user's code."""

    masked_values: dict[str, list[Any]] = field(default_factory=dict)  # by parameter name
    real_values: dict[str, list[Any]] = field(default_factory=dict, repr=False)

    @classmethod
    def from_space(cls, space: SearchSpace) -> SecretParameters:
        """Return the masked and unmasked values of each categorical parameter of `space` that contains a secret.

        A parameter that a condition, constraint or formula refers to is excluded, because evaluation requires its
        unmasked value.
        """
        parent_names = {name for parameter in space.parameters for name in parameter.conditions}
        expressions = " ".join([*space.constraints, *space.derived_expressions.values()])
        choices = {
            parameter.name: parameter.values
            for parameter in space.parameters
            if isinstance(parameter, CategoricalParameter)
            and parameter.name not in parent_names
            and parameter.name not in expressions
        }
        masked_choices = {name: mask_choices(name, values) for name, values in choices.items()}
        secret_names = [
            name
            for name in choices
            if masked_choices[name] is not choices[name] and masked_choices[name] != choices[name]
        ]
        return cls(
            {name: masked_choices[name] for name in secret_names}, {name: choices[name] for name in secret_names}
        )

    def __bool__(self) -> bool:
        return bool(self.real_values)

    def mask_params(self, params: Params) -> Params:
        return _translate_params(params, self.real_values, self.masked_values)

    def unmask_params(self, params: Params) -> Params:
        return _translate_params(params, self.masked_values, self.real_values)

    def mask_space(self, space: SearchSpace) -> SearchSpace:
        return _translate_space(space, self.real_values, self.masked_values)

    def unmask_space(self, space: SearchSpace) -> SearchSpace:
        return _translate_space(space, self.masked_values, self.real_values)


def _translate_value(name: str, value: Any, sources: dict[str, list[Any]], targets: dict[str, list[Any]]) -> Any:
    """Return the element of `targets[name]` at the index of `value` in `sources[name]`, or `value` if absent."""
    return targets[name][sources[name].index(value)] if value in sources.get(name, ()) else value


def _translate_params(params: Params, sources: dict[str, list[Any]], targets: dict[str, list[Any]]) -> Params:
    return (
        {name: _translate_value(name, value, sources, targets) for name, value in params.items()} if sources else params
    )


def _translate_space(space: SearchSpace, sources: dict[str, list[Any]], targets: dict[str, list[Any]]) -> SearchSpace:
    def translate_parameter(parameter: Parameter) -> Parameter:
        if not isinstance(parameter, CategoricalParameter):
            return parameter
        initial_value, *values = (
            _translate_value(parameter.name, value, sources, targets)
            for value in (parameter.initial_value, *parameter.values)
        )
        return replace(parameter, values=values, initial_value=initial_value)

    return replace(space, parameters=list(map(translate_parameter, space.parameters))) if sources else space
