"""Rebuild a run's dataset from its manifest, a stored model and the splitting rule of its format.

The result is verified against the run's counts, predictions and scores, so that scores of different splits are never
mixed.
"""

import csv
import math
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.trial import Metrics
from hpsearch.objectives.supervised import DataSummary
from hpsearch.storage.file_names import MODEL_FILE
from hpsearch.storage.records.table import TABLE_STATE_FILE
from hpsearch.storage.run import Run
from hpsearch.tabular import model_file
from hpsearch.tabular.data.dataset import (
    Dataset,
    TableState,
    append_held_out_rows,
    build_dataset,
    load_dataset,
    read_held_out_tables,
)
from hpsearch.tabular.data.labels import encode_labels, find_new_classes, get_class_names, get_positive_index
from hpsearch.tabular.data.preprocessing_fit import fit_encoder
from hpsearch.tabular.data.request import DatasetRequest, read_typed_table
from hpsearch.tabular.data.splitting import TEST_FOLD, get_training_mask
from hpsearch.tabular.families.mlp.search_space import RICH_ENCODER_PARAMETERS
from hpsearch.tabular.io.table import ColumnType, Table, find_column
from hpsearch.tabular.io.target import infer_label_type
from hpsearch.tabular.metrics import compute_prediction_metrics
from hpsearch.tabular.migration.splitting import recover_split
from hpsearch.tabular.model import Model

MAX_REFERENCE_MODELS = 3
# These tolerances allow for floating-point differences in the loss of the same model on another processor.
RELATIVE_TOLERANCE = 1e-4
LOG_LOSS_TOLERANCE = 1e-7
# Columns with these exclusion reasons were dropped after the split, so they are included in duplicate detection.
ENCODER_EXCLUSION_REASONS = ("empty", "constant", "no value is common enough to learn from")
VERIFIED_SUMMARY_KEYS = (
    *("rows", "classes", "split", "class_counts", "numeric", "categorical", "dates", "text"),
    *("ordered_by", "split_reason", "secondary_test"),
)


class ReferenceModel(NamedTuple):
    """A reference model is a stored model of the run, against which a recovered split is verified."""

    model: Model
    metrics: Metrics | None  # as recorded for its trial; None for an ensemble, whose members do not map to folds


def load_reference_models(run: Run) -> list[ReferenceModel]:
    """Return the models of up to MAX_REFERENCE_MODELS best trials of `run` or, if none is readable, its final model."""
    history = run.history
    trials = [trial for trial in history.ranking.sort_trials(history.trials.values()) if trial.score is not None]
    best_trial = history.get_best_trial() if history.has_scored_trial else None
    if history.stages:
        trials = [best_trial] if best_trial else []
    references = []
    for trial in islice((trial for trial in trials if run.get_model_path(trial).is_file()), MAX_REFERENCE_MODELS):
        with suppress(UserError):
            references.append(
                ReferenceModel(model_file.read_model_file(run.get_model_path(trial)), trial.primary_seed_metrics)
            )
    if not references and best_trial and (run.directory / MODEL_FILE).is_file():
        metrics = None if run.manifest.objective["trainer"].get("ensemble") else best_trial.primary_seed_metrics
        with suppress(UserError):
            references.append(ReferenceModel(model_file.read_model_file(run.directory / MODEL_FILE), metrics))
    return references


def find_mismatch(dataset: Dataset, run: Run, references: list[ReferenceModel]) -> str | None:
    """Return a description of the first mismatch between `dataset` and `run` or its `references`, or None."""
    expected_summary = run.manifest.data
    assert expected_summary
    for key in VERIFIED_SUMMARY_KEYS:
        if key in expected_summary and (actual := dataset.summary.get(key)) != expected_summary.get(key):
            return f"`data.{key}` is {expected_summary.get(key)} in the manifest, but was recovered as {actual}"
    is_primary_test = dataset.fold_assignment == TEST_FOLD
    is_primary_test[dataset.state.secondary_test_rows] = False
    for subset, mask in (("test", is_primary_test), ("validation", dataset.fold_assignment >= 0)):
        path = run.directory / f"predictions-{subset}.csv"
        row_numbers = _read_row_numbers(path) if path.is_file() else None
        if row_numbers is not None and row_numbers != dataset.row_locations[0, mask].tolist():
            return f"the recovered {subset} rows are not those of {path}"
    scored_models = [(model, metrics) for model, metrics in references if metrics]
    if scored_models:
        features = np.concatenate(list(dataset.iter_encoded_blocks()))
        if not any(_reproduces_loss(model, metrics, dataset, features) for model, metrics in scored_models):
            return "no stored model reproduces its validation loss on the recovered split"
    return None


def _read_row_numbers(path: Path) -> list[int] | None:
    """Return the `row` column of the predictions file `path`, or None if an edit has changed the file's format."""
    with path.open(newline="", encoding="utf-8") as stream, suppress(KeyError, ValueError, TypeError, csv.Error):
        return [int(row["row"]) for row in csv.DictReader(stream)]
    return None


def _reproduces_loss(model: Model, metrics: Metrics, dataset: Dataset, features: np.ndarray) -> bool:
    fold_rows = [np.flatnonzero(dataset.fold_assignment == fold) for fold in range(dataset.fold_assignment.max() + 1)]
    if len(model.predictors) != len(fold_rows) or model.encoder.section_offsets != dataset.encoder.section_offsets:
        return False
    outputs = [
        predictor.predict_outputs(features, rows) for predictor, rows in zip(model.predictors, fold_rows, strict=True)
    ]
    scores = compute_prediction_metrics(
        np.concatenate(outputs), dataset.labels[np.concatenate(fold_rows)], include_auc=False
    )
    name, absolute_tolerance = ("loss", LOG_LOSS_TOLERANCE) if dataset.class_names else ("rmse", 0.0)
    return math.isclose(scores[name], metrics[f"val_{name}"], rel_tol=RELATIVE_TOLERANCE, abs_tol=absolute_tolerance)


def recover_dataset(request: DatasetRequest, run_directory: Path) -> Dataset:
    """Return the dataset of the run in `run_directory`, verified against its counts, predictions and model scores.

    Raises:
        UserError: Neither the rule of formats 1 and 2 nor the current rule reproduces the run's split.
    """
    run = Run(run_directory)
    references = load_reference_models(run)
    try:
        dataset = _rebuild_dataset(request, run, references[0].model if references else None)
        mismatch = find_mismatch(dataset, run, references)
    except UserError as error:
        mismatch = str(error).rstrip(".")
    if not mismatch:
        return dataset
    # A run of the current format may have lost its table state file.
    task = "classification" if run.manifest.data and run.manifest.data["classes"] else "regression"
    dataset = load_dataset(replace(request, implied_task=task))
    if not run.history.has_scored_trial or not find_mismatch(dataset, run, references):
        return dataset
    raise UserError(
        f"{run_directory} has no {TABLE_STATE_FILE}, and its split cannot be recovered: {mismatch}. New scores would "
        "not be comparable with its old ones. Start a new run with: hpsearch run CONFIG --out DIRECTORY"
    )


def _rebuild_dataset(request: DatasetRequest, run: Run, model: Model | None) -> Dataset:
    summary, decisions = run.manifest.data, run.manifest.objective["split"]
    assert summary
    target, ignored = summary["target"], dict(summary["ignored"])
    feature_types = model.encoder.column_types if model else _get_declared_types(summary, request)
    dropped_names = [name for name, reason in ignored.items() if reason in ENCODER_EXCLUSION_REASONS]
    split_names = [name for name in (request.group_column, request.order_by, decisions.get("grouped_by")) if name]
    table = _read_run_table(request, summary, feature_types, [*dropped_names, *split_names])

    class_names = get_class_names(table.columns[target])
    labels = encode_labels(table.columns[target], class_names)
    is_cross_validated = summary["split"]["folds"] > 1
    split = recover_split(request, table, [*feature_types, *dropped_names], labels, decisions, is_cross_validated)
    has_rich_encoder = not RICH_ENCODER_PARAMETERS.isdisjoint(dict(run.manifest.search["space"]))
    if model:
        encoder = model.encoder
    else:
        features = {name: table.columns[name] for name in table.column_order if name in feature_types}
        encoder, _ = fit_encoder(features, np.flatnonzero(get_training_mask(split.fold_assignment)), has_rich_encoder)

    target_type, label_type = table.columns[target].type, table.columns[target].label_type
    tables, fold_assignment, groups = [table], split.fold_assignment, split.groups
    for fold, held_out_table in read_held_out_tables(request, encoder, target, target_type):
        class_names += find_new_classes(held_out_table.columns[target], class_names)
        tables.append(held_out_table)
        fold_assignment, groups = append_held_out_rows(fold_assignment, groups, fold, len(held_out_table))
    if infer_label_type(class_names) != infer_label_type(get_class_names(table.columns[target])):
        label_type = "text"
    if "positive" in summary and summary["positive"] in class_names:
        positive_index: int | None = class_names.index(summary["positive"])
    else:
        positive_index = get_positive_index(request.positive_class, class_names, labels)
    state = TableState(
        target=target,
        target_type=target_type,
        class_names=class_names,
        label_type=label_type,
        positive_index=positive_index,
        column_names=model.column_names if model else [name for name in table.column_order if name != target],
        ignored=ignored,
        grouped_by=decisions.get("grouped_by"),
        encoder=encoder,
        has_rich_encoder=has_rich_encoder,
        notes=summary["notes"],
        fold_assignment=fold_assignment,
        groups=groups,
        target_encoding_blocks=split.target_encoding_blocks,
        task_reason=summary.get("task_reason"),
    )
    return build_dataset(request, state, tables)


def _read_run_table(
    request: DatasetRequest, summary: DataSummary, feature_types: dict[str, ColumnType], extra_names: list[str]
) -> Table:
    """Return `request.data` with the target, the `feature_types` columns and the `extra_names` columns parsed.

    The types of the columns in `extra_names` are inferred.
    """
    target = summary["target"]
    stored_names = [target, *feature_types, *summary["ignored"]]
    column_types: dict[str, ColumnType | None] = {find_column(name, stored_names) or name: None for name in extra_names}
    target_type = ColumnType.from_kind("categorical" if summary["classes"] else "numeric", request.read_options)
    return read_typed_table(request, column_types | feature_types | {target: target_type}, target)


def _get_declared_types(summary: DataSummary, request: DatasetRequest) -> dict[str, ColumnType]:
    """Return a declared type for each feature in `summary`, for a run with no model. Styles and units are inferred."""
    kinds = dict.fromkeys(summary["numeric"], "numeric") | dict.fromkeys(summary["dates"], "date")
    kinds |= dict.fromkeys(summary["categorical"], "categorical")
    return {name: ColumnType.from_kind(kind, request.read_options) for name, kind in kinds.items()}
