"""Search several model families in one space, whose parameter `model` selects the family of a trial."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.errors import format_list
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import Parameter, SearchSpace
from hpsearch.core.task import Runner
from hpsearch.core.trial import Params
from hpsearch.samplers.base import SamplerPriors
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.families.base import DatasetStatistics, ModelFamily, Predictor
from hpsearch.tabular.families.parameter_specs import HyperparameterSpec, validate_parameters

if TYPE_CHECKING:
    from hpsearch.tabular.task import TabularTask

FAMILY_PARAMETER = "model"
# The family of each of the first trials, from `python -m benchmarks.tables.tree_portfolio`. Later ones alternate.
PORTFOLIO_ORDER = (*["mlp", "mlp", "lightgbm", "lightgbm"] * 2, "lightgbm", "mlp", "mlp", *["lightgbm"] * 4)


@dataclass(frozen=True)
class CombinedFamily(ModelFamily):
    """The union of `families`, which share no parameter name. Its feature layout maps each name to that family's."""

    name = "combined"

    families: Mapping[str, ModelFamily]

    @cached_property
    def parameter_specs(self) -> dict[str, HyperparameterSpec]:  # type: ignore[override]
        names = tuple(self.families)
        specs = {FAMILY_PARAMETER: HyperparameterSpec(names[0], names, affects_architecture=True)}
        return specs | {
            name: spec for family in self.families.values() for name, spec in family.parameter_specs.items()
        }

    @property
    def required_packages(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(name for family in self.families.values() for name in family.required_packages))

    def split_params(self, params: Params) -> tuple[ModelFamily, Params]:
        """Return the family of a trial with `params`, and the entries of `params` that the family declares."""
        family = self.families[params[FAMILY_PARAMETER]]
        return family, {name: value for name, value in params.items() if name in family.parameter_specs}

    def validate_parameters(self, parameters: list[Parameter], document: ConfigDocument) -> list[Parameter]:
        """Return the validated `parameters`, each conditional on the family that declares it."""
        validated = {
            parameter.name: parameter for parameter in validate_parameters(parameters, self.parameter_specs, document)
        }
        family_names = validated[FAMILY_PARAMETER].list_values(False)
        for family in self.families.values():
            declared = [parameter for parameter in parameters if parameter.name in family.parameter_specs]
            for parameter in family.validate_parameters(declared, document):
                if family.name not in family_names:
                    document.raise_error(
                        ("space", parameter.name),
                        f"every trial would ignore it: it is for {family.name}, and {FAMILY_PARAMETER} is "
                        f"{format_list(family_names)}.",
                    )
                conditions = parameter.conditions | ({FAMILY_PARAMETER: [family.name]} if family_names[1:] else {})
                validated[parameter.name] = replace(parameter, conditions=conditions)
        return list(validated.values())

    def check_model_size(
        self, space: SearchSpace, statistics: DatasetStatistics, row_count: int, document: ConfigDocument
    ) -> None:
        for family in self._list_families(space):
            family.check_availability()
            family.check_model_size(
                _select_subspace(space, family), select_statistics(statistics, family), row_count, document
            )

    def _list_families(self, space: SearchSpace) -> list[ModelFamily]:
        return [self.families[name] for name in space.parameters_by_name[FAMILY_PARAMETER].list_values(False)]

    def create_feature_layout(self, encoder: FeatureEncoder, class_count: int) -> dict[str, Any]:
        return {name: family.create_feature_layout(encoder, class_count) for name, family in self.families.items()}

    def get_default_space(self, statistics: DatasetStatistics) -> dict[str, Any]:
        entries: dict[str, Any] = {FAMILY_PARAMETER: list(self.families)}
        for family in self.families.values():
            entries |= family.get_default_space(select_statistics(statistics, family))
        return entries

    def get_sampler_priors(
        self, space: SearchSpace, statistics: DatasetStatistics, epoch_count: int, ranking: Ranking
    ) -> SamplerPriors:
        """Return the families' initial points in PORTFOLIO_ORDER, and the first overfitting rule that one has."""
        priors_by_name = {
            family.name: family.get_sampler_priors(
                _select_subspace(space, family), select_statistics(statistics, family), epoch_count, ranking
            )
            for family in self._list_families(space)
        }
        queues = {name: list(priors.initial_points) for name, priors in priors_by_name.items()}
        order = [*PORTFOLIO_ORDER, *list(queues) * max(map(len, queues.values()))]
        initial_points = [{FAMILY_PARAMETER: name} | queues[name].pop(0) for name in order if queues.get(name)]
        rules = (priors.overfitting_rule for priors in priors_by_name.values())
        return SamplerPriors(
            initial_points, prefers_local_search=True, overfitting_rule=next(filter(None, rules), None)
        )

    def estimate_training_seconds(
        self, params: Params, statistics: DatasetStatistics, completed_epochs: int, epoch_count: int
    ) -> float:
        family, params = self.split_params(params)
        return family.estimate_training_seconds(
            params, select_statistics(statistics, family), completed_epochs, epoch_count
        )

    def create_trainer(self, task: TabularTask, shared_data: int) -> Runner:
        from hpsearch.tabular.families.combined_trainer import CombinedTrainer

        return CombinedTrainer(task, shared_data, self.split_params)

    def deserialize_predictor(
        self,
        metadata: Any,
        arrays: Mapping[str, np.ndarray],
        predictor_index: int,
        encoder: FeatureEncoder,
        class_count: int,
    ) -> Predictor:
        raise TypeError("A predictor is stored under the name of its own family.")


def select_statistics(statistics: DatasetStatistics, family: ModelFamily) -> DatasetStatistics:
    """Return the `statistics` of a `CombinedFamily` with only the feature layout of `family`."""
    return replace(statistics, feature_layout=statistics.feature_layout[family.name])


def _select_subspace(space: SearchSpace, family: ModelFamily) -> SearchSpace:
    """Return the parameters of `space` that `family` declares, without their conditions on FAMILY_PARAMETER."""
    parameters = [
        replace(
            parameter,
            conditions={name: values for name, values in parameter.conditions.items() if name != FAMILY_PARAMETER},
        )
        for parameter in space.parameters
        if parameter.name in family.parameter_specs
    ]
    return replace(space, parameters=parameters)
