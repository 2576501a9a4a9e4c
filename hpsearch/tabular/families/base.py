"""The interfaces between the table pipeline and a model family: `ModelFamily` and `Predictor`.

To add a family, subclass `ModelFamily`, `Predictor`, `trainer.Trainer` and `trainer.FoldLearner`, and add an instance
to `registry.MODEL_FAMILIES`. Loading a table's config imports every family, so a family imports its training library
only inside functions.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import Parameter, SearchSpace
from hpsearch.core.search_space.distributions import NumericDomain
from hpsearch.core.task import Runner
from hpsearch.core.trial import Params
from hpsearch.objectives.base import StageRules
from hpsearch.samplers.base import SamplerPriors
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.families.parameter_specs import HyperparameterSpec, validate_parameters
from hpsearch.tabular.families.stage_rules import FamilyStageRules

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder
    from hpsearch.tabular.task import TabularTask


COST_PER_MICROSECOND = 30_000  # the `Predictor.inference_cost` that one core computes in a microsecond


@dataclass(frozen=True, kw_only=True)
class DatasetStatistics:
    """The properties of a table that a family's default search space and priors depend on."""

    training_row_count: int  # per fold
    fold_count: int
    class_count: int  # 0 for regression
    feature_layout: Any  # the result of `ModelFamily.create_feature_layout`
    has_skewed_target: bool
    is_ranked_by_mae: bool
    max_inference_cost: float = math.inf  # the limit on the sum of `Predictor.inference_cost` in an ensemble

    @property
    def output_count(self) -> int:
        return self.class_count or 1


class SerializedPredictor(NamedTuple):
    """The metadata and arrays of one predictor in a model file."""

    metadata: Any  # builtin values or a msgspec Struct, stored as JSON in the header
    arrays: dict[str, np.ndarray]  # by name in the archive; object arrays are not allowed


class Predictor(ABC):
    """The fitted model of one fold. It is immutable, and workers return it by pickling."""

    family_name: ClassVar[str]  # the `name` of the `ModelFamily` that deserializes this predictor

    @abstractmethod
    def predict_outputs(self, features: np.ndarray, row_indexes: np.ndarray | None = None) -> np.ndarray:
        """Predict the rows `row_indexes` of `features`, or all rows if it is None.

        Args:
            features: The read-only encoded matrix, float32 of shape (row_count, encoder.encoded_column_count).
            row_indexes: Integer indexes into the first axis of `features`.

        Returns:
            For classification, float32 log-probabilities of shape (predicted_row_count, class_count).
            For regression, float64 values in the target's units, of shape (predicted_row_count,).
        """

    @property
    @abstractmethod
    def inference_cost(self) -> int:
        """The time to predict one row, as a positive count of equivalent multiplications. Ensembles limit its sum."""

    @property
    @abstractmethod
    def weight_count(self) -> int:
        """The number of learned values that prediction uses, which trials report as the metric `weights`."""

    @abstractmethod
    def serialize(self, predictor_index: int) -> SerializedPredictor:
        """Return the metadata and arrays from which `ModelFamily.deserialize_predictor` restores this predictor.

        All predictors of a model share one archive, so each array's name must start with `f"{predictor_index}."`,
        or else include a hash of its content.
        """

    @abstractmethod
    def export_onnx(self, graph: GraphBuilder, features: str) -> str:
        """Add this predictor's nodes to `graph`, and return the name of its output tensor.

        `features` names the encoded matrix. The output is float32 probabilities of shape (row_count, class_count),
        or for regression float64 values of shape (row_count, 1).
        """


class ModelFamily(ABC):
    """A model type with its hyperparameter specs. An instance is immutable, and is pickled to the workers."""

    name: ClassVar[str]  # stored in model files and run identities, so it must never change
    parameter_specs: ClassVar[Mapping[str, HyperparameterSpec]]
    # The packages whose versions affect scores, and so must match on every machine of a cluster.
    required_packages: ClassVar[tuple[str, ...]] = ("numpy",)

    @property
    def default_params(self) -> Params:
        """The default value of each parameter by name, which applies if the search space omits that parameter."""
        return {name: spec.default for name, spec in self.parameter_specs.items()}

    @property
    def parameter_domains(self) -> dict[str, NumericDomain | None]:
        """The domain of each parameter, or None for a categorical parameter."""
        return {name: spec.numeric_domain for name, spec in self.parameter_specs.items()}

    def validate_parameters(self, parameters: list[Parameter], document: ConfigDocument) -> list[Parameter]:
        """Return the `parameters` of a config's space with canonical values and with their implied conditions.

        Raises:
            UserError: If a name or a value is invalid. The message includes its location in `document`.
        """
        return validate_parameters(parameters, self.parameter_specs, document)

    def check_availability(self) -> None:
        """Raise UserError if this machine cannot load the family's library."""
        return

    def check_model_size(
        self, space: SearchSpace, statistics: DatasetStatistics, row_count: int, document: ConfigDocument
    ) -> None:
        """Raise UserError, located in `document`, if `space` allows a model too large to train on `row_count` rows."""
        return

    @abstractmethod
    def create_feature_layout(self, encoder: FeatureEncoder, class_count: int) -> Any:
        """Return the family's description of the columns that `encoder` produces, for `class_count` classes.

        Workers receive this value as `task.feature_layout` instead of `encoder`, so it must be small and picklable.
        """

    @abstractmethod
    def get_default_space(self, statistics: DatasetStatistics) -> dict[str, Any]:
        """Return the search space for a table with these `statistics`, in the syntax of a config's `space`."""

    def get_sampler_priors(
        self, space: SearchSpace, statistics: DatasetStatistics, epoch_count: int, ranking: Ranking
    ) -> SamplerPriors:
        """Return the portfolio, the cost estimate and the overfitting rule for trials of `epoch_count` epochs.

        Every initial point must lie in `space`, and should satisfy the metric constraints of `ranking`. The
        overfitting rule is applied only if trials are ranked by their lowest validation loss.
        """
        return SamplerPriors()

    def estimate_training_seconds(
        self, params: Params, statistics: DatasetStatistics, completed_epochs: int, epoch_count: int
    ) -> float:
        """Return the time of a trial with `params` that stops after `completed_epochs` of `epoch_count`, on one core.

        The estimate uses no clock, so that a seeded search is reproducible. The default ignores `params`.
        """
        return 1e-6 * statistics.training_row_count * statistics.fold_count * completed_epochs

    def create_stage_rules(self, space: SearchSpace) -> StageRules:
        """Return the rules for changing parameters between the stages of a babysit run over `space`."""
        return FamilyStageRules(space, self.parameter_specs)

    def preload_libraries(self) -> None:
        """Import or compile the training libraries. This runs in the fork server, so it must start no threads."""
        return

    @abstractmethod
    def create_trainer(self, task: TabularTask, shared_data: int) -> Runner:
        """Return one worker's trainer for `task`. `shared_data` is the file descriptor of the encoded matrix."""

    @abstractmethod
    def deserialize_predictor(
        self,
        metadata: Any,
        arrays: Mapping[str, np.ndarray],
        predictor_index: int,
        encoder: FeatureEncoder,
        class_count: int,
    ) -> Predictor:
        """Return the predictor that `Predictor.serialize(predictor_index)` stored.

        Args:
            metadata: The stored metadata as builtin values, not yet validated.
            arrays: All arrays of the model file, by name.
            predictor_index: The predictor's index in the model.
            encoder: The model's encoder.
            class_count: The model's number of classes, or 0 for regression.

        Raises:
            ArchiveError, KeyError or msgspec.ValidationError: If the data is incomplete or inconsistent. Each is
                reported to the user as a corrupt model file.
        """
