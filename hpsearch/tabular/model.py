"""The public `Model`, which predicts classes or values from raw rows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.files import escape_control_characters
from hpsearch.tabular.data.drift import DriftDetector
from hpsearch.tabular.data.preprocessing import INFERENCE_BLOCK_ROW_COUNT, FeatureEncoder
from hpsearch.tabular.data.threads import run_jobs_in_threads
from hpsearch.tabular.families.base import Predictor
from hpsearch.tabular.io import arrays
from hpsearch.tabular.io.table import Table, TableReadOptions
from hpsearch.tabular.io.target import cast_class_names
from hpsearch.tabular.metrics import DecisionRule, apply_decision_rule

MIN_PROBABILITY = 1e-37  # the lower bound applied before taking a logarithm

# The probabilities or values of a block of rows, and that block's cells of each passthrough column.
PredictionBlock = tuple[np.ndarray, list[Any]]


def to_predictions(outputs: np.ndarray) -> np.ndarray:
    """Return the log-probabilities `outputs` as probabilities, for averaging. Regression values are unchanged."""
    return np.exp(outputs) if outputs.ndim == 2 else outputs


def to_outputs(predictions: np.ndarray) -> np.ndarray:
    """Return the probabilities `predictions` as log-probabilities. Regression values are unchanged."""
    return np.log(np.maximum(predictions, MIN_PROBABILITY)) if predictions.ndim == 2 else predictions


@dataclass
class Model:
    """A weighted average of predictors of any families: the folds of one trial, or the members of an ensemble."""

    predictors: list[Predictor]
    encoder: FeatureEncoder
    class_names: list[str]  # as spelled in the table; empty for regression
    column_names: list[str]  # the training table's columns, without the target
    ensemble_weights: list[float]  # one per predictor
    label_type: str = "text"
    positive_index: int | None = None  # set only for binary classification
    threshold: float | None = None  # the minimum probability of a positive prediction; None selects the argmax

    @property
    def classes(self) -> list[Any]:
        """The class labels, in their training type and in the column order of `predict_proba`."""
        return list(cast_class_names(self.class_names, self.label_type).tolist())

    def predict_proba(self, rows: Any, read_options: TableReadOptions | None = None) -> np.ndarray:
        """Return the class probabilities of `rows`, with shape (row_count, len(classes)).

        Args:
            rows: A file path, a data frame, a dict of columns, a dict for one row, a list of dicts, or an array with
                the columns of the training table except the target.
            read_options: The options for parsing a file. By default they are inferred from the file.

        Raises:
            UserError: If this is a regression model, if a column is missing, or if a value cannot be parsed.
        """
        if not self.class_names:
            raise UserError("This is a regression model, so it has no probabilities. Call predict.")
        return self._predict_all_blocks(rows, read_options, np.empty((0, len(self.class_names)), np.float32))

    def predict(self, rows: Any, read_options: TableReadOptions | None = None) -> np.ndarray:
        """Return the class label or regression value for each of `rows`, with shape (row_count,).

        `rows` and `read_options` are as for `predict_proba`.

        Raises:
            UserError: If a column is missing, or if a value cannot be parsed.
        """
        if not self.class_names:
            return self._predict_all_blocks(rows, read_options, np.empty(0))
        class_indexes = self.select_class_indexes(self.predict_proba(rows, read_options))
        return cast_class_names(self.class_names, self.label_type)[class_indexes]

    def select_class_indexes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the predicted class index for each row of `probabilities`, applying `threshold` if it is set."""
        decision_rule = None if self.positive_index is None else DecisionRule(self.positive_index, self.threshold)
        return apply_decision_rule(probabilities, decision_rule)

    def stream_predictions(
        self, rows: Any, read_options: TableReadOptions, passthrough_names: Sequence[str] = ()
    ) -> Iterator[PredictionBlock]:
        """Yield the predictions for `rows` block by block, with the raw cells of the columns `passthrough_names`.

        After the last block, skipped lines, unparsable values and drift from the training data are logged as warnings.
        """
        notes, drift_detector = list[str](), DriftDetector(self.encoder)

        def predict_block(encode_block: Callable[[], np.ndarray], passthrough_cells: list[Any]) -> PredictionBlock:
            return self.predict_encoded(encode_block()), passthrough_cells

        def generate_jobs() -> Iterator[Callable[[], PredictionBlock]]:
            nonlocal notes
            for table in self._read_tables(rows, read_options, passthrough_names):
                notes = table.notes
                drift_detector.add_table(table)
                for block, encode_block in self.encoder.iter_block_encoders(table, len(self.class_names)):
                    yield partial(predict_block, encode_block, [cells[block] for cells in table.passthrough_columns])

        yield from run_jobs_in_threads(generate_jobs())
        for note in (*notes, *drift_detector.describe_drift()):
            logging.getLogger("hpsearch").warning(escape_control_characters(note))

    def predict_encoded(self, features: np.ndarray) -> np.ndarray:
        """Return the probabilities or regression values for the encoded matrix `features`."""
        # The summation order of BLAS depends on the matrix shape. Padding to full blocks makes a row's result
        # bit-identical for every batch size.
        padded_features = np.pad(features, ((0, -len(features) % INFERENCE_BLOCK_ROW_COUNT), (0, 0)))
        members = zip(self.predictors, self.ensemble_weights, strict=True)
        average = sum(
            weight * to_predictions(predictor.predict_outputs(padded_features)) for predictor, weight in members
        )
        return np.asarray(average)[: len(features)]

    def _predict_all_blocks(
        self, rows: Any, read_options: TableReadOptions | None, empty_result: np.ndarray
    ) -> np.ndarray:
        blocks = self.stream_predictions(rows, read_options or TableReadOptions())
        return np.concatenate([empty_result, *(predictions for predictions, _ in blocks)])

    def _read_tables(
        self, rows: Any, read_options: TableReadOptions, passthrough_names: Sequence[str]
    ) -> Iterable[Table]:
        if isinstance(rows, str | PathLike) and Path(rows).suffix.lower() == ".npz":
            if passthrough_names:
                raise UserError(
                    f"The arrays of {rows} have no named columns to keep. The predictions are in the order of its rows."
                )
            table = arrays.read_npz(Path(rows), has_labels=False)
            self._check_column_count(len(table.columns))
            table.columns = dict(zip(self.column_names, table.columns.values(), strict=True))
            return [table]

        from hpsearch.tabular.io.reader import open_source, stream_table

        if isinstance(rows, np.ndarray | list | tuple) and len(rows) and not isinstance(rows[0], Mapping):
            matrix = np.atleast_2d(rows)
            matrix = matrix.reshape(len(matrix), -1)
            self._check_column_count(matrix.shape[1])
            rows = dict(zip(self.column_names, matrix.T, strict=True))
        column_types = self.encoder.column_types
        return stream_table(
            open_source(rows, read_options, column_types), read_options, column_types, passthrough_names
        )

    def _check_column_count(self, column_count: int) -> None:
        if column_count != len(self.column_names):
            raise UserError(
                f"The model was trained on {len(self.column_names)} columns, and this array has {column_count}."
            )
