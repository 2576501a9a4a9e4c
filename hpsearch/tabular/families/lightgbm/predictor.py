"""The trees of one fold at inference time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from hpsearch.storage.records.trees import TreesRecord, get_forest_array_name
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.serialization import ArchiveError
from hpsearch.tabular.families.base import Predictor, SerializedPredictor
from hpsearch.tabular.families.lightgbm.forest import Forest, compute_tree_cost, format_forest, is_valid_forest
from hpsearch.tabular.families.lightgbm.inputs import TreeInputs
from hpsearch.tabular.families.lightgbm.library import Booster

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder

MIN_PROBABILITY = 1e-15
INPUT_COST = 300  # the time to prepare one input, in equivalent multiplications


class TreeHead(NamedTuple):
    """The objective of the trees. A regression value is max(center + scale × prediction, min_value)."""

    objective: str
    center: float = 0.0
    scale: float = 1.0
    min_value: float | None = None

    def to_outputs(self, predictions: np.ndarray) -> np.ndarray:
        """Return LightGBM's `predictions`, of shape (row_count, output_count), as `Predictor.predict_outputs` does."""
        if self.objective == "binary":
            predictions = np.hstack([1 - predictions, predictions])
        if self.objective in ("binary", "multiclass"):
            return np.log(np.maximum(predictions, MIN_PROBABILITY)).astype(np.float32)
        values = self.center + self.scale * predictions[:, 0]
        return values if self.min_value is None else np.maximum(values, self.min_value)


@dataclass
class TreePredictor(Predictor):
    """Boosted trees with their inputs and their head.

    Attributes:
        output_count: The number of trees per boosting iteration.
        weight_count_limit: The tree count times the maximum leaf count, which is known without extracting the trees.
        load_forest: Returns the trees. Most snapshots of a trial are discarded, so it is called only on first use.
    """

    family_name = "lightgbm"

    inputs: TreeInputs
    head: TreeHead
    output_count: int
    weight_count_limit: int
    load_forest: Callable[[], Forest]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        load_forest = partial(Forest, *self.forest)
        return TreePredictor, (self.inputs, self.head, self.output_count, self.weight_count_limit, load_forest)

    @cached_property
    def forest(self) -> Forest:
        return self.load_forest()

    @cached_property
    def _booster(self) -> Booster:
        return Booster.from_text(format_forest(self.forest, self.head.objective, self.inputs.width, self.output_count))

    @property
    def inference_cost(self) -> int:
        return INPUT_COST * self.inputs.width + compute_tree_cost(self.forest.num_leaves)

    @property
    def weight_count(self) -> int:
        return self.weight_count_limit

    def predict_outputs(self, features: np.ndarray, row_indexes: np.ndarray | None = None) -> np.ndarray:
        inputs = self.inputs.transform_rows(features if row_indexes is None else features[row_indexes])
        return self.head.to_outputs(self._booster.predict(inputs))

    def serialize(self, predictor_index: int) -> SerializedPredictor:
        record = TreesRecord(
            objective=self.head.objective,
            center=self.head.center,
            scale=self.head.scale,
            min_value=self.head.min_value,
            output_count=self.output_count,
            pairs=self.inputs.pairs.tolist(),
        )
        arrays = {get_forest_array_name(predictor_index, name): array for name, array in self.forest._asdict().items()}
        return SerializedPredictor(record, arrays)

    def export_onnx(self, graph: GraphBuilder, features: str) -> str:
        from hpsearch.tabular.families.lightgbm.onnx_nodes import add_trees

        return add_trees(graph, self.inputs, self.forest, self.head, self.output_count, features)


def deserialize_trees(
    metadata: Any, arrays: Mapping[str, np.ndarray], predictor_index: int, encoder: FeatureEncoder, class_count: int
) -> TreePredictor:
    """Return the predictor that `TreePredictor.serialize` stored. See `ModelFamily.deserialize_predictor`."""
    record = msgspec.convert(metadata, TreesRecord)
    objectives = {0: ("regression", "regression_l1", "poisson"), 2: ("binary",)}.get(class_count, ("multiclass",))
    if record.objective not in objectives or record.output_count != (class_count if class_count > 2 else 1):
        raise ArchiveError(f"trees of the objective '{record.objective}' do not fit {class_count} classes")
    inputs = replace(TreeInputs.from_encoder(encoder), pairs=np.array(record.pairs, np.int64).reshape(-1, 2))
    if np.any((inputs.pairs < 0) | (inputs.pairs >= inputs.numeric_count)):
        raise ArchiveError(f"`pairs` must index the {inputs.numeric_count} numeric features")
    forest = Forest(*(arrays[get_forest_array_name(predictor_index, name)] for name in Forest._fields))
    if not is_valid_forest(forest, inputs.width, record.output_count):
        raise ArchiveError(f"the trees of predictor {predictor_index} are inconsistent")
    head = TreeHead(record.objective, record.center, record.scale, record.min_value)
    return TreePredictor(inputs, head, record.output_count, len(forest.leaf_value), partial(Forest, *forest))
