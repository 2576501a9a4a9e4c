"""Extrapolate a predictor of any family beyond the latest time that it was trained on.

A model's response to an unseen time is arbitrary, so the columns that increase with time are clipped to their training
range, which continues the latest level. A steady trend is removed from the labels before training and added back to
the predictions, for at most the length of the training period.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hpsearch.storage.records.model import ExtrapolationRecord
from hpsearch.tabular.data.serialization import ArchiveError
from hpsearch.tabular.families.base import Predictor, SerializedPredictor

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder

# The trend continues for this fraction of the training period on either side of it, and is constant beyond.
TREND_HORIZON = 1.0


@dataclass(frozen=True, kw_only=True)
class Extrapolation:
    """The transformation ŷ = max(output × exp(growth × t) + slope × t, min_value), with clipped time columns.

    t runs from −1 at the start of the training period to 0 at its end.

    Attributes:
        clipped_columns: The indexes of the encoded columns that increase with time.
        lower_bounds: The minimum of each of `clipped_columns` in training.
        upper_bounds: The maximum of each of `clipped_columns` in training.
        time_column: The index of the encoded column z that holds the time.
        time_transform: The (mean, std, origin, period) for which t = (sinh(mean + std × z) − origin) / period.
        slope: The additive trend over the training period, in the target's units.
        growth: The multiplicative trend over the training period, as a logarithm.
        min_value: The lower bound of a prediction, or None.
    """

    clipped_columns: list[int]
    lower_bounds: list[float]
    upper_bounds: list[float]
    time_column: int
    time_transform: tuple[float, float, float, float]
    slope: float = 0.0
    growth: float = 0.0
    min_value: float | None = None

    @property
    def has_trend(self) -> bool:
        return bool(self.slope or self.growth)

    def compute_times(self, features: np.ndarray) -> np.ndarray:
        """Return t for each row of the encoded matrix `features`."""
        mean, std, origin, period = self.time_transform
        times = (np.sinh(mean + std * features[:, self.time_column].astype(float)) - origin) / period
        return np.clip(times, -1 - TREND_HORIZON, TREND_HORIZON)

    def remove_trend(self, labels: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the `labels` of the rows `features`, shifted to the level at the end of the training period."""
        if not self.has_trend:
            return labels
        times = self.compute_times(features)
        return (labels - self.slope * times) * np.exp(-self.growth * times)

    def add_trend(self, outputs: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the `outputs` of a model for the rows `features`, shifted to the level at each row's time."""
        if not self.has_trend:
            return outputs
        times = self.compute_times(features)
        outputs = outputs * np.exp(self.growth * times) + self.slope * times
        return outputs if self.min_value is None else np.maximum(outputs, self.min_value)

    def clip_rows(self, features: np.ndarray) -> np.ndarray:
        """Return a copy of the encoded matrix `features`, with `clipped_columns` limited to their training range."""
        features, columns = features.copy(), self.clipped_columns
        features[:, columns] = np.clip(features[:, columns], self.lower_bounds, self.upper_bounds)
        return features

    def to_record(self) -> ExtrapolationRecord:
        return ExtrapolationRecord(
            clipped_columns=self.clipped_columns,
            lower_bounds=self.lower_bounds,
            upper_bounds=self.upper_bounds,
            time_column=self.time_column,
            time_transform=self.time_transform,
            slope=self.slope,
            growth=self.growth,
            min_value=self.min_value,
        )

    @classmethod
    def from_record(cls, record: ExtrapolationRecord, column_count: int) -> Extrapolation:
        """Return the extrapolation in `record`, or raise ArchiveError unless it fits `column_count` encoded columns."""
        if not all(0 <= column < column_count for column in (record.time_column, *record.clipped_columns)):
            raise ArchiveError(f"invalid header: `extrapolation` must index the {column_count} encoded columns")
        return cls(
            clipped_columns=record.clipped_columns,
            lower_bounds=record.lower_bounds,
            upper_bounds=record.upper_bounds,
            time_column=record.time_column,
            time_transform=record.time_transform,
            slope=record.slope,
            growth=record.growth,
            min_value=record.min_value,
        )


@dataclass(frozen=True)
class ExtrapolatingPredictor(Predictor):
    """The predictor `base`, which was trained under a temporal split, with `extrapolation` applied."""

    base: Predictor
    extrapolation: Extrapolation

    def predict_outputs(self, features: np.ndarray, row_indexes: np.ndarray | None = None) -> np.ndarray:
        features = features if row_indexes is None else features[row_indexes]
        return self.extrapolation.add_trend(self.base.predict_outputs(self.extrapolation.clip_rows(features)), features)

    @property
    def inference_cost(self) -> int:
        return self.base.inference_cost

    @property
    def weight_count(self) -> int:
        return self.base.weight_count

    def serialize(self, predictor_index: int) -> SerializedPredictor:
        return self.base.serialize(predictor_index)

    def export_onnx(self, graph: GraphBuilder, features: str) -> str:
        extrapolation = self.extrapolation
        indexes = np.array([extrapolation.clipped_columns], np.int64)
        clipped = graph.gather_columns(features, extrapolation.clipped_columns)
        clipped = graph.add_node("Max", clipped, np.array(extrapolation.lower_bounds, np.float32))
        clipped = graph.add_node("Min", clipped, np.array(extrapolation.upper_bounds, np.float32))
        indexes_by_row = graph.add_node("Expand", indexes, graph.add_node("Shape", clipped))
        outputs = self.base.export_onnx(
            graph, graph.add_node("ScatterElements", features, indexes_by_row, clipped, axis=1)
        )
        return self._add_trend_nodes(graph, features, outputs) if extrapolation.has_trend else outputs

    def _add_trend_nodes(self, graph: GraphBuilder, features: str, outputs: str) -> str:
        extrapolation = self.extrapolation
        mean, std, origin, period = map(np.array, extrapolation.time_transform)
        column = graph.cast_tensor(graph.gather_columns(features, [extrapolation.time_column]), np.float64)
        times = graph.add_float64_sinh(graph.add_node("Add", graph.add_node("Mul", column, std), mean))
        times = graph.add_node("Div", graph.add_node("Sub", times, origin), period)
        times = graph.add_node("Clip", times, np.array(-1 - TREND_HORIZON), np.array(TREND_HORIZON))
        factors = graph.add_node("Exp", graph.add_node("Mul", times, np.array(extrapolation.growth)))
        offsets = graph.add_node("Mul", times, np.array(extrapolation.slope))
        outputs = graph.add_node("Add", graph.add_node("Mul", outputs, factors), offsets)
        if extrapolation.min_value is None:
            return outputs
        return graph.add_node("Max", outputs, np.array(extrapolation.min_value))
