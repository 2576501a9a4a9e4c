"""The specs of a family's hyperparameters, and the validation of a search space against those specs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.errors import UserError, format_list, format_suggestion
from hpsearch.core.search_space import CategoricalParameter, NumericParameter, Parameter
from hpsearch.core.search_space.distributions import NumericDomain, is_number

BOOLEAN_SPELLINGS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
DEFAULT_UPPER_LIMIT = 1e30


class ParameterCondition(NamedTuple):
    """The condition that a parameter has an effect only if the parameter `parent` has one of `values`."""

    parent: str
    values: tuple[Any, ...]
    is_strict: bool = False  # whether an inactive parameter is an error even if it is fixed rather than searched
    hint: str = ""  # appended to the error message for an inactive parameter


@dataclass(frozen=True)
class HyperparameterSpec:
    """The declaration of one hyperparameter, from which validation, the schema, babysit and `init` are derived."""

    default: Any
    allowed_values: NumericDomain | tuple[Any, ...]
    condition: ParameterCondition | None = None
    accepts_list: bool = False  # whether a single value may be a list of numbers
    affects_architecture: bool = False  # whether the layout of a checkpoint depends on this parameter
    needs_rich_encoder: bool = False  # whether this parameter requires the encoder's ranks and value indexes
    is_regression_only: bool = False
    aliases: tuple[str, ...] = ()  # names for which an error message suggests this parameter
    description: str = ""  # the comment that `init` writes

    @property
    def numeric_domain(self) -> NumericDomain | None:
        return self.allowed_values if isinstance(self.allowed_values, NumericDomain) else None


HyperparameterSpecs = Mapping[str, HyperparameterSpec]


def declare_hyperparameter(default: Any, allowed_values: NumericDomain | tuple[Any, ...], **spec_fields: Any) -> Any:
    """Return a dataclass field with `default`, and with a `HyperparameterSpec` for `allowed_values` as metadata."""
    return field(default=default, metadata={"spec": HyperparameterSpec(default, allowed_values, **spec_fields)})


def collect_specs(hyperparameters_class: Any) -> dict[str, HyperparameterSpec]:
    """Return the spec of each field of the dataclass `hyperparameters_class`, by name."""
    return {declaration.name: declaration.metadata["spec"] for declaration in fields(hyperparameters_class)}


def needs_rich_encoder(parameter_names: Iterable[str], specs: HyperparameterSpecs) -> bool:
    """Return whether, according to `specs`, any of `parameter_names` requires the encoder's ranks and value indexes."""
    return any(name in specs and specs[name].needs_rich_encoder for name in parameter_names)


def validate_value(name: str, value: Any, spec: HyperparameterSpec) -> Any:
    """Return the canonical form of `value`, or raise UserError if `spec` does not allow it for the parameter `name`."""
    domain = spec.numeric_domain
    if domain is None:
        choice = BOOLEAN_SPELLINGS.get(str(value).lower(), str(value).lower())
        if choice not in spec.allowed_values:
            spellings = (str(allowed).lower() for allowed in spec.allowed_values)
            raise UserError(f"{name}: unknown value '{value}'. {format_suggestion(value, spellings)}")
        return choice
    if spec.accepts_list and isinstance(value, list | tuple) and all(map(is_number, value)):
        return [validate_value(name, element, spec) for element in value]
    is_in_range = is_number(value) and domain.lower_limit <= value <= (domain.upper_limit or DEFAULT_UPPER_LIMIT)
    if not is_in_range or (domain.is_integer and value % 1):
        raise UserError(f"{name}: {value!r} is invalid: it {domain.error_message}")
    return int(value) if domain.is_integer else value


def validate_parameters(
    parameters: list[Parameter], specs: HyperparameterSpecs, document: ConfigDocument
) -> list[Parameter]:
    """Return `parameters` with canonical values and with the conditions that `specs` declares, or raise UserError."""
    for parameter in parameters:
        _check_parameter_name(parameter.name, specs, document)
    parameters_by_name = {
        parameter.name: _validate_parameter(parameter, specs[parameter.name], document) for parameter in parameters
    }
    return [_add_condition(parameter, parameters_by_name, specs, document) for parameter in parameters_by_name.values()]


def _check_parameter_name(name: str, specs: HyperparameterSpecs, document: ConfigDocument) -> None:
    if name in specs:
        return
    names_by_alias = {alias: declared_name for declared_name, spec in specs.items() for alias in spec.aliases}
    if name == "epochs":
        remedy = "It belongs at the top level."
    else:
        remedy = format_suggestion(names_by_alias.get(name, name), specs)
    document.raise_error(("space", name), f"the trainer has no such parameter. {remedy}")


def _validate_parameter(parameter: Parameter, spec: HyperparameterSpec, document: ConfigDocument) -> Parameter:
    try:
        if isinstance(parameter, CategoricalParameter):
            return _validate_choices(parameter, spec)
        _check_range(parameter, spec)
    except UserError as error:
        document.raise_error(("space", parameter.name), str(error).removeprefix(f"{parameter.name}: "))
    return parameter


def _validate_choices(parameter: CategoricalParameter, spec: HyperparameterSpec) -> CategoricalParameter:
    values = [validate_value(parameter.name, value, spec) for value in parameter.values]
    unique_values = [value for index, value in enumerate(values) if value not in values[:index]]
    initial_value = parameter.initial_value
    if initial_value is not None:
        initial_value = validate_value(parameter.name, initial_value, spec)
    return replace(parameter, values=unique_values, initial_value=initial_value)


def _check_range(parameter: NumericParameter, spec: HyperparameterSpec) -> None:
    domain = spec.numeric_domain
    if domain is None:
        raise UserError(f"takes one of {format_list(spec.allowed_values)}, or a list of them, not a range.")
    if domain.is_integer and not parameter.is_integer:
        raise UserError(domain.error_message)
    bounds = [parameter.lower_limit, parameter.upper_limit, parameter.low, parameter.high]
    if parameter.zero_probability:
        bounds.append(0)
    for bound in bounds:
        if bound is not None:
            validate_value(parameter.name, bound, spec)


def _add_condition(
    parameter: Parameter, parameters_by_name: dict[str, Parameter], specs: HyperparameterSpecs, document: ConfigDocument
) -> Parameter:
    """Return `parameter` with its condition from `specs`, so that inactive values create no duplicate trials."""
    condition = specs[parameter.name].condition
    if not condition:
        return parameter
    parent = condition.parent
    default_parent = CategoricalParameter(parent, [specs[parent].default])
    parent_values = parameters_by_name.get(parent, default_parent).list_values(False)
    declared_values = parameter.conditions.get(parent, parent_values)
    active_values = [value for value in declared_values if value in condition.values or value not in parent_values]
    if not active_values and (condition.is_strict or parameter.value_count > 1):
        remedy = f"Set '{parent}: {str(condition.values[0]).lower()}', or remove it. {condition.hint}".rstrip()
        document.raise_error(
            ("space", parameter.name),
            f"every trial would ignore it, as {parent} is {format_list(declared_values)}. {remedy}",
        )
    if not active_values or active_values == parent_values:
        return parameter
    return replace(parameter, conditions=parameter.conditions | {parent: active_values})


def find_nearest_value(parameter: Parameter, target: Any) -> Any:
    """Return the value of `parameter` that is nearest to `target`."""
    if isinstance(parameter, NumericParameter):
        clipped = target if parameter.contains_value(target) else np.clip(target, parameter.low, parameter.high)
        return parameter.decode_values(parameter.encode_values([clipped]))[0]
    if parameter.is_ordinal and is_number(target):
        return min(parameter.values, key=lambda value: abs(np.log((value + 1e-9) / (target + 1e-9))))
    return target if parameter.contains_value(target) else parameter.values[0]
