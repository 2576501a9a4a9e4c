"""Fit the feature generators and the encoder of a split table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpsearch.tabular.data.features.base import FitContext
from hpsearch.tabular.data.features.registry import GENERATOR_CLASSES, load_generator_class
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.preprocessing_fit import fit_encoder
from hpsearch.tabular.data.splitting import TEST_FOLD, get_fold_training_mask, get_training_mask
from hpsearch.tabular.io.table import Column


class FittedFeatures(NamedTuple):
    """An encoder, with the results of fitting it. `FittedGenerator` describes the last two fields."""

    encoder: FeatureEncoder
    exclusion_reasons: dict[str, str]  # of the uninformative columns, by name
    generated_columns: dict[str, Column]
    stacked_values: dict[str, np.ndarray]


def fit_features(
    columns: Mapping[str, Column],
    labels: np.ndarray,
    class_count: int,
    fold_assignment: np.ndarray,
    blocks: np.ndarray,
    *,
    is_time_ordered: bool,
    is_rich: bool,
    generator_kinds: Collection[str] = GENERATOR_CLASSES.keys(),
) -> FittedFeatures:
    """Fit the generators of `generator_kinds` and the encoder for the feature `columns` of the training table.

    `FitContext` describes the arguments, and `fit_encoder` describes `is_rich`.
    """
    folds = range(max(1, int(fold_assignment.max()) + 1))
    context = FitContext(
        columns=columns,
        training_rows=np.flatnonzero(get_training_mask(fold_assignment)),
        labels=labels,
        class_count=class_count,
        fold_assignment=fold_assignment,
        training_masks=np.array([get_fold_training_mask(fold_assignment, fold, is_time_ordered) for fold in folds]),
        blocks=blocks,
        is_time_ordered=is_time_ordered,
    )
    generator_classes = [load_generator_class(kind) for kind in GENERATOR_CLASSES if kind in generator_kinds]
    results = [result for generator_class in generator_classes for result in generator_class.fit_generators(context)]
    generated_columns = {name: column for result in results for name, column in result.columns.items()}
    stacked_values = {name: values for result in results for name, values in result.stacked_values.items()}
    encoder, exclusion_reasons = fit_encoder(
        {**columns, **generated_columns}, context.training_rows, is_rich, [result.generator for result in results]
    )
    return FittedFeatures(encoder, exclusion_reasons, generated_columns, stacked_values)


def get_training_columns(
    generated_columns: dict[str, Column], stacked_values: Mapping[str, np.ndarray], fold_assignment: np.ndarray
) -> dict[str, Column]:
    """Return `generated_columns`, with out-of-fold `stacked_values` in every row of `fold_assignment` but test rows.

    A validation row gets the value of its own fold, and a row that is only trained on gets that of fold 0.
    """
    columns = dict(generated_columns)
    for name, values_by_fold in stacked_values.items():
        out_of_fold_values = values_by_fold[np.maximum(fold_assignment, 0), np.arange(len(fold_assignment))]
        values = np.where(fold_assignment == TEST_FOLD, columns[name].values, out_of_fold_values)
        columns[name] = replace(columns[name], values=values)
    return columns
