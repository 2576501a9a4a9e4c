"""The MLP as a `ModelFamily`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import Parameter, SearchSpace
from hpsearch.core.trial import Params
from hpsearch.objectives.base import StageRules
from hpsearch.samplers.base import SamplerPriors
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.target_encoding import get_target_encoding_width
from hpsearch.tabular.families.base import DatasetStatistics, ModelFamily
from hpsearch.tabular.families.mlp import priors, search_space
from hpsearch.tabular.families.mlp.feature_layout import FeatureLayout
from hpsearch.tabular.families.mlp.hyperparameters import MLP_HYPERPARAMETER_SPECS
from hpsearch.tabular.families.mlp.predictor import MLPPredictor
from hpsearch.tabular.families.mlp.stage_rules import MLPStageRules

if TYPE_CHECKING:
    from hpsearch.tabular.families.trainer import Trainer
    from hpsearch.tabular.task import TabularTask


@dataclass(frozen=True)
class MLPFamily(ModelFamily):
    """The built-in MLP. Its methods import Numba and `serialization` lazily, so that a config loads quickly."""

    name = MLPPredictor.family_name
    parameter_specs = MLP_HYPERPARAMETER_SPECS
    required_packages = ("numpy", "numba", "scipy")

    portfolio_options: priors.MLPPortfolioOptions = priors.MLPPortfolioOptions()

    def validate_parameters(self, parameters: list[Parameter], document: ConfigDocument) -> list[Parameter]:
        validated_parameters = super().validate_parameters(parameters, document)
        search_space.check_layer_count(parameters, validated_parameters, document)
        return validated_parameters

    def check_model_size(
        self, space: SearchSpace, statistics: DatasetStatistics, row_count: int, document: ConfigDocument
    ) -> None:
        search_space.check_network_size(space, statistics, row_count, document)

    def create_feature_layout(self, encoder: FeatureEncoder, class_count: int) -> FeatureLayout:
        return FeatureLayout.from_encoder(encoder, get_target_encoding_width(class_count))

    def get_default_space(self, statistics: DatasetStatistics) -> dict[str, Any]:
        return search_space.get_default_space(statistics)

    def get_sampler_priors(
        self, space: SearchSpace, statistics: DatasetStatistics, epoch_count: int, ranking: Ranking
    ) -> SamplerPriors:
        return priors.get_sampler_priors(space, statistics, epoch_count, ranking, self.portfolio_options)

    def estimate_training_seconds(
        self, params: Params, statistics: DatasetStatistics, completed_epochs: int, epoch_count: int
    ) -> float:
        return priors.estimate_training_seconds(params, statistics, completed_epochs)

    def create_stage_rules(self, space: SearchSpace) -> StageRules:
        return MLPStageRules(space)

    def preload_libraries(self) -> None:
        from hpsearch.tabular.families.mlp.training import load_kernels

        load_kernels()

    def create_trainer(self, task: TabularTask, shared_data: int) -> Trainer:
        from hpsearch.tabular.families.mlp.trainer import MLPTrainer

        return MLPTrainer(task, shared_data)

    def deserialize_predictor(
        self,
        metadata: Any,
        arrays: Mapping[str, np.ndarray],
        predictor_index: int,
        encoder: FeatureEncoder,
        class_count: int,
    ) -> MLPPredictor:
        from hpsearch.tabular.families.mlp.serialization import deserialize_network

        return deserialize_network(metadata, arrays, predictor_index, encoder, class_count)
