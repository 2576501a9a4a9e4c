"""The parameter changes that babysit may make to a model of any family."""

from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params
from hpsearch.objectives.base import StageRules
from hpsearch.tabular.families.parameter_specs import HyperparameterSpecs, needs_rich_encoder, validate_value


class FamilyStageRules(StageRules):
    """The stage rules for `space`, derived from a family's hyperparameter `specs`."""

    def __init__(self, space: SearchSpace, specs: HyperparameterSpecs) -> None:
        super().__init__(space)
        self.specs = specs
        self.architecture_parameters = [name for name, spec in specs.items() if spec.affects_architecture]

    def apply_changes(self, params: Params, changes: Params, has_started: bool) -> Params:
        for name in changes:
            self._check_is_mutable(name, has_started)
        params = params | {name: validate_value(name, value, self.specs[name]) for name, value in changes.items()}
        for name in changes:
            self._check_has_effect(name, params)
        return params

    def _check_is_mutable(self, name: str, has_started: bool) -> None:
        if name not in self.specs:
            raise UserError(f"There is no setting '{name}'. {format_suggestion(name, self.specs)}")
        if has_started and name in self.architecture_parameters:
            raise UserError(
                f"{name} sets the model's shape, so it cannot change during training. Go back to stage 0 first."
            )
        if self.specs[name].needs_rich_encoder and not needs_rich_encoder(self.space.parameters_by_name, self.specs):
            raise UserError(
                f"The table was encoded without the columns that {name} needs. Add it to the config's space."
            )

    def _check_has_effect(self, name: str, params: Params) -> None:
        if condition := self.specs[name].condition:
            parent_value = params.get(condition.parent, self.specs[condition.parent].default)
            if parent_value not in condition.values:
                raise UserError(f"{name} does nothing while {condition.parent} is {parent_value}. Change that too.")
