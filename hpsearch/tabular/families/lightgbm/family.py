"""Boosted trees as a `ModelFamily`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params
from hpsearch.samplers.base import SamplerPriors
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.families.base import DatasetStatistics, ModelFamily, Predictor
from hpsearch.tabular.families.lightgbm import priors
from hpsearch.tabular.families.lightgbm.hyperparameters import TREE_HYPERPARAMETER_SPECS, TreeHyperparameters
from hpsearch.tabular.families.lightgbm.inputs import TreeInputs
from hpsearch.tabular.families.parameter_specs import find_nearest_value

if TYPE_CHECKING:
    from hpsearch.tabular.families.trainer import Trainer
    from hpsearch.tabular.task import TabularTask


@dataclass(frozen=True)
class LightGBMFamily(ModelFamily):
    """LightGBM's gradient-boosted trees. Its methods import the library lazily, so that a config loads quickly."""

    name = "lightgbm"
    parameter_specs = TREE_HYPERPARAMETER_SPECS
    required_packages = ("numpy", "lightgbm")

    portfolio_options: priors.TreePortfolioOptions = priors.TreePortfolioOptions()

    def check_availability(self) -> None:
        from hpsearch.tabular.families.lightgbm.library import load_library

        load_library()

    def create_feature_layout(self, encoder: FeatureEncoder, class_count: int) -> TreeInputs:
        return TreeInputs.from_encoder(encoder)

    def get_default_space(self, statistics: DatasetStatistics) -> dict[str, Any]:
        return priors.get_default_space(statistics)

    def get_sampler_priors(
        self, space: SearchSpace, statistics: DatasetStatistics, epoch_count: int, ranking: Ranking
    ) -> SamplerPriors:
        initial_points = [
            {parameter.name: find_nearest_value(parameter, params[parameter.name]) for parameter in space.parameters}
            for params in priors.iter_portfolio(statistics, self.portfolio_options)
        ]
        return SamplerPriors(initial_points, prefers_local_search=True)

    def estimate_training_seconds(
        self, params: Params, statistics: DatasetStatistics, completed_epochs: int, epoch_count: int
    ) -> float:
        hyperparameters = TreeHyperparameters(**params)
        iteration_count = hyperparameters.count_iterations(completed_epochs, epoch_count)
        return priors.estimate_training_seconds(hyperparameters, iteration_count, statistics)

    def preload_libraries(self) -> None:
        import hpsearch.tabular.families.lightgbm.trainer  # noqa: F401

    def create_trainer(self, task: TabularTask, shared_data: int) -> Trainer:
        from hpsearch.tabular.families.lightgbm.trainer import TreeTrainer

        return TreeTrainer(task, shared_data)

    def deserialize_predictor(
        self,
        metadata: Any,
        arrays: Mapping[str, np.ndarray],
        predictor_index: int,
        encoder: FeatureEncoder,
        class_count: int,
    ) -> Predictor:
        from hpsearch.tabular.families.lightgbm.predictor import deserialize_trees

        return deserialize_trees(metadata, arrays, predictor_index, encoder, class_count)
