"""The out-of-fold predictions that each trial of an ensemble search saves in its directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpsearch.core.files import open_atomic_writer
from hpsearch.storage.file_names import PREDICTIONS_FILE
from hpsearch.tabular.families.base import Predictor
from hpsearch.tabular.io.arrays import CORRUPT_NPZ_ERRORS
from hpsearch.tabular.task import FoldValidator

MAX_SAVED_OUTPUT_COUNT = 1_000_000  # with more rows × classes, only the row scores are saved


class TrialPredictions(NamedTuple):
    """The predictions of a trial for the validation rows, in the order of `FoldValidator.labels`.

    Attributes:
        row_scores: The result of `compute_row_scores`.
        inference_cost: The mean `Predictor.inference_cost` of the trial's folds.
        outputs: The result of `FoldValidator.predict_outputs`, or an empty array if it is too large to save.
    """

    row_scores: np.ndarray
    inference_cost: int
    outputs: np.ndarray

    @classmethod
    def from_outputs(
        cls, outputs: np.ndarray, predictors: Sequence[Predictor], validator: FoldValidator
    ) -> TrialPredictions:
        inference_cost = sum(predictor.inference_cost for predictor in predictors) // len(predictors)
        return cls(compute_row_scores(outputs, validator.labels), inference_cost, outputs)

    def save(self, directory: Path) -> None:
        outputs = self.outputs if self.outputs.size <= MAX_SAVED_OUTPUT_COUNT else np.zeros(0)
        with open_atomic_writer(directory / PREDICTIONS_FILE) as stream:
            np.savez(stream, row_scores=self.row_scores, inference_cost=self.inference_cost, outputs=outputs)

    @classmethod
    def load(cls, directory: Path, row_count: int, includes_outputs: bool) -> TrialPredictions | None:
        """Return the predictions in `directory`, or None if they are missing, corrupt or not for `row_count` rows."""
        try:
            with np.load(directory / PREDICTIONS_FILE, allow_pickle=False) as archive:
                outputs = archive["outputs"] if includes_outputs else np.zeros(0)
                predictions = cls(archive["row_scores"], int(archive["inference_cost"]), outputs)
        except (FileNotFoundError, KeyError, *CORRUPT_NPZ_ERRORS):
            return None
        return predictions if predictions.row_scores.shape == (row_count,) else None


def compute_row_scores(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, as float32, the probability of each of the class `labels` in `outputs`, or else the residual.

    The row scores of a weighted average of models are the same weighted average of their row scores.
    """
    scores = np.exp(outputs[np.arange(len(labels)), labels]) if outputs.ndim == 2 else outputs - labels
    return scores.astype(np.float32)
