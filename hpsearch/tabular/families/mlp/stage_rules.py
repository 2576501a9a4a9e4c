"""The MLP's rules for babysit: the initial parameters, the end of a cosine schedule, and regularization."""

from hpsearch.core.errors import UserError
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params
from hpsearch.tabular.families.mlp.hyperparameters import MLP_HYPERPARAMETER_SPECS
from hpsearch.tabular.families.mlp.priors import get_babysit_params
from hpsearch.tabular.families.stage_rules import FamilyStageRules


class MLPStageRules(FamilyStageRules):
    def __init__(self, space: SearchSpace) -> None:
        super().__init__(space, MLP_HYPERPARAMETER_SPECS)
        self.initial_params = get_babysit_params(space)

    def limit_epoch_count(self, params: Params, requested_epochs: int, completed_epochs: int, max_epochs: int) -> int:
        if params.get("lr_schedule") != "cosine":
            return requested_epochs
        if completed_epochs >= max_epochs:  # after the cosine schedule ends, the learning rate would increase again
            raise UserError(f"The cosine schedule ended at epoch {max_epochs}. To continue, set lr_schedule=inverse.")
        return min(requested_epochs, max_epochs - completed_epochs)

    def remove_finite_schedule(self, params: Params) -> Params:
        return params | {"lr_schedule": "inverse"} if params.get("lr_schedule") == "cosine" else params

    def suggest_regularization(self, params: Params) -> Params:
        return {"dropout": min(0.6, params.get("dropout", 0) + 0.15)}
