"""Build the objective of a table search from its config, and resolve the defaults that depend on the data."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hpsearch.config.loader import DEFAULT_TRIAL_COUNT, Config, PreparedConfig
from hpsearch.core.errors import format_list, format_suggestion
from hpsearch.core.trial import derive_seed
from hpsearch.storage.records.model import NETWORK_FAMILY
from hpsearch.storage.records.table import DefaultsRecord, TableOriginRecord
from hpsearch.tabular.data.dataset import Dataset, load_dataset
from hpsearch.tabular.data.outliers import find_extreme_outliers, winsorize_labels
from hpsearch.tabular.data.proxy_model import estimate_explained_variance
from hpsearch.tabular.data.request import DatasetRequest
from hpsearch.tabular.data.splitting import DEFAULT_VALIDATION_FRACTION, TEST_FOLD, get_fold_training_mask
from hpsearch.tabular.ensemble import EnsembleOptions
from hpsearch.tabular.families.base import COST_PER_MICROSECOND, DatasetStatistics, ModelFamily
from hpsearch.tabular.families.combined import FAMILY_PARAMETER, CombinedFamily
from hpsearch.tabular.families.parameter_specs import needs_rich_encoder
from hpsearch.tabular.families.registry import select_family
from hpsearch.tabular.families.spaces import (
    build_default_space,
    complete_space,
    list_default_families,
    list_missing_families,
)
from hpsearch.tabular.identity import DataFingerprint, get_inferred_identity, get_trainer_identity, open_stored_run
from hpsearch.tabular.io.arrays import BUNDLED_DATASETS
from hpsearch.tabular.io.table import TableReadOptions, normalize_category
from hpsearch.tabular.metrics import REGRESSION_METRICS
from hpsearch.tabular.objective import TabularObjective
from hpsearch.tabular.settings import FRAME_PLACEHOLDERS, TabularSettings, TrainerSettings
from hpsearch.tabular.task import CHECKPOINT_PATTERN, TabularTask
from hpsearch.tabular.task_checks import check_task_settings
from hpsearch.tabular.task_data import get_task_data_fields

DEFAULT_ENSEMBLE_OPTIONS = EnsembleOptions()
# The epoch count for an ensemble or a Pareto front over the default space, in which `passes` sets an epoch's length.
DEFAULT_EPOCH_COUNT = 16
# Above this number of training rows, summed over all folds, the default trial count decreases in inverse proportion.
MAX_ROW_COUNT_FOR_FULL_SEARCH = 40_000
MIN_DEFAULT_TRIAL_COUNT = 8
MIN_INFERENCE_LIMIT, INFERENCE_LIMIT_PER_COLUMN, MAX_INFERENCE_LIMIT = 30, 0.3, 150  # in microseconds
MIN_PREDICTABILITY = 0.25  # the explained variance of the outlier indicator from which outliers are valid labels
SKEWNESS_THRESHOLD = 0.5
MAX_HELD_OUT_FRACTION = 0.9


def prepare_tabular_config(
    config: Config, run_directory: Path | None = None, ensemble_options: EnsembleOptions = DEFAULT_ENSEMBLE_OPTIONS
) -> PreparedConfig:
    """Load the table of `config`, and return the completed config with its objective.

    If `run_directory` has a run with the same data and trainer settings, its stored table state and defaults are used.
    Otherwise both are inferred. `ensemble_options` limits ensemble selection, if `config` enables it.

    Raises:
        UserError: If the data cannot be read, or if a setting does not apply to the data.
    """
    config = _apply_default_ensemble(config)
    fingerprint = _create_fingerprint(config)
    dataset, inferred_identity, stored_defaults = _load_dataset(config, fingerprint, run_directory)
    check_task_settings(config, _get_trainer(config), _get_family(config), dataset)
    metric = config.settings.primary_metric or stored_defaults.metric or _select_default_metric(dataset)
    statistics = _compute_dataset_statistics(dataset, select_family([FAMILY_PARAMETER]), metric)
    defaults = _complete_defaults(config, stored_defaults, dataset, statistics, metric)
    config = _apply_defaults(config, defaults)
    trainer, family, epoch_count = _get_trainer(config), _get_family(config), config.settings.epochs
    inference_limit = trainer.inference_limit or get_default_inference_limit(len(dataset.encoder.column_types))
    statistics = _compute_dataset_statistics(dataset, family, metric)
    statistics = replace(statistics, max_inference_cost=inference_limit * COST_PER_MICROSECOND)
    assert epoch_count
    family.check_model_size(config.space, statistics, len(dataset.labels), config.document)
    task = TabularTask(
        **config.get_task_fields(),
        **get_task_data_fields(dataset, family),
        family=family,
        is_time_ordered=bool(trainer.order_by or dataset.state.ordered_by),
        class_weights=_compute_class_weights(config, trainer, dataset),
        record_layer_inputs=trainer.record_layer_inputs,
        saves_predictions=bool(trainer.ensemble),
        positive_index=dataset.positive_index,
        threshold=trainer.threshold,
    )
    origin = TableOriginRecord(
        declared_task=trainer.task,
        declared_models=trainer.models,
        frame_digests=fingerprint.frame_digests,
        defaults=defaults,
    )
    objective = TabularObjective(
        identity=_build_identity(config, task, dataset, inferred_identity),
        input_digests=fingerprint.file_hashes,
        default_params=family.default_params,
        data_summary=dataset.summary,
        uses_ensemble=bool(trainer.ensemble),
        uses_refit=bool(trainer.refit),
        is_resumable=True,
        checkpoint_pattern=CHECKPOINT_PATTERN,
        task=task,
        dataset=dataset,
        dataset_statistics=statistics,
        epoch_count=epoch_count,
        origin=origin,
        ensemble_options=ensemble_options,
    )
    return PreparedConfig(config, objective)


def find_stored_configs(config: Config, run_directories: Iterable[Path]) -> Iterator[tuple[Path, Config]]:
    """Yield (run directory, completed config) for each of `run_directories` that matches `config`.

    A run matches if it has the same data and trainer settings, and its stored defaults complete `config`. The table is
    not parsed. A run that declared `trainer.task` matches only if `config` also declares `trainer.task`.
    """
    config = _apply_default_ensemble(config)
    trainer, fingerprint = _get_trainer(config), _create_fingerprint(config)
    for run_directory in run_directories:
        run = open_stored_run(run_directory, trainer, config.settings.seed, fingerprint)
        if not run or (run.origin.declared_task and not trainer.task):
            continue
        if run.origin.frame_digests == fingerprint.frame_digests:
            yield run_directory, _apply_defaults(config, _get_stored_defaults(run.origin, trainer))


def _get_trainer(config: Config) -> TrainerSettings:
    assert isinstance(config.settings, TabularSettings) and config.settings.trainer
    return config.settings.trainer


def _get_family(config: Config) -> ModelFamily:
    return select_family(config.space.parameters_by_name)


def _has_tradeoffs(config: Config) -> bool:
    return isinstance(config.settings, TabularSettings) and config.settings.has_tradeoffs


def _create_fingerprint(config: Config) -> DataFingerprint:
    trainer = _get_trainer(config)
    return DataFingerprint(_build_dataset_request(config, trainer), trainer)


def _load_dataset(
    config: Config, fingerprint: DataFingerprint, run_directory: Path | None
) -> tuple[Dataset, dict[str, Any], DefaultsRecord]:
    """Return the dataset of `fingerprint.request`, its inferred identity entries, and the stored defaults.

    The defaults are empty unless `run_directory` has a run that matches `config`.
    """
    request, seed = fingerprint.request, config.settings.seed
    run = open_stored_run(run_directory, _get_trainer(config), seed, fingerprint) if run_directory else None
    if not run or run.origin.frame_digests != fingerprint.frame_digests:
        dataset = load_dataset(replace(request, implied_task=request.implied_task or run.task) if run else request)
        identity = get_inferred_identity(fingerprint, dataset)
        # Data frames with different raw cells can parse to the same table, and run format 2 has no raw digests.
        if not run or identity["data"] != run.inferred_identity["data"]:
            return dataset, identity, DefaultsRecord(refit=request.uses_refit)
    return run.load_dataset(request), run.inferred_identity, _get_stored_defaults(run.origin, _get_trainer(config))


def _get_stored_defaults(origin: TableOriginRecord, trainer: TrainerSettings) -> DefaultsRecord:
    """Return the defaults in `origin`, without the default space if `trainer.models` names other families."""
    if origin.declared_models == trainer.models:
        return origin.defaults
    return msgspec.structs.replace(origin.defaults, space=None)


def _apply_default_ensemble(config: Config) -> Config:
    trainer = _get_trainer(config)
    if trainer.ensemble is not None or not _uses_default_search(config):
        return config
    return config.replace_settings(trainer=trainer.model_copy(update={"ensemble": True}))


def _uses_default_search(config: Config) -> bool:
    return not config.space.parameters and not _has_tradeoffs(config)


def _build_identity(
    config: Config, task: TabularTask, dataset: Dataset, inferred_identity: dict[str, Any]
) -> dict[str, Any]:
    """Return the objective's identity: the settings of `config` and the data hashes that affect a trial's score."""
    trainer = _get_trainer(config)
    identity = {
        "data": inferred_identity["data"],
        "trainer": get_trainer_identity(trainer, dataset.target),
        "split_seed": config.settings.seed,
        "split": inferred_identity["split"],
        "columns": inferred_identity["columns"],
        "threshold": "chosen" if task.tunes_threshold else trainer.threshold or 0.5,
    }
    # Without "family", a trial is of the MLP family unless its parameters name another.
    if task.family.name not in (NETWORK_FAMILY, CombinedFamily.name):
        identity["family"] = task.family.name
    return identity


def _compute_dataset_statistics(dataset: Dataset, family: ModelFamily, metric: str) -> DatasetStatistics:
    class_count = len(dataset.class_names)
    fold_count = int(dataset.fold_assignment.max()) + 1
    is_training_row = get_fold_training_mask(
        dataset.fold_assignment, fold_count // 2 if dataset.state.ordered_by else 0, bool(dataset.state.ordered_by)
    )
    skewness = 0.0 if class_count else _compute_skewness(winsorize_labels(dataset.labels[is_training_row]))
    return DatasetStatistics(
        training_row_count=int(is_training_row.sum()),
        fold_count=fold_count,
        class_count=class_count,
        feature_layout=family.create_feature_layout(dataset.encoder, class_count),
        has_skewed_target=abs(skewness) > SKEWNESS_THRESHOLD,
        is_ranked_by_mae=metric == "val_mae",
    )


def _compute_skewness(labels: np.ndarray) -> float:
    return float(np.mean(((labels - labels.mean()) / (labels.std() or 1)) ** 3))


def _complete_defaults(
    config: Config, stored_defaults: DefaultsRecord, dataset: Dataset, statistics: DatasetStatistics, metric: str
) -> DefaultsRecord:
    """Return `stored_defaults`, completed with inferred values for the remaining settings that `config` omits."""
    settings, has_default_space = config.settings, not config.space.parameters
    trainer = _get_trainer(config)
    family_names = trainer.models or list_default_families(has_default_space and bool(trainer.ensemble))
    needs_default_space = has_default_space or list_missing_families(config.space, trainer.models or ())
    uses_passes = has_default_space and (trainer.ensemble or _has_tradeoffs(config))
    inferred_epochs = DEFAULT_EPOCH_COUNT if uses_passes else get_default_epoch_count(len(dataset.labels))
    return DefaultsRecord(
        metric=stored_defaults.metric if settings.metric else metric,
        epochs=stored_defaults.epochs or (None if settings.epochs else inferred_epochs),
        space=stored_defaults.space or (build_default_space(family_names, statistics) if needs_default_space else None),
        trial_count=stored_defaults.trial_count or (get_default_trial_count(statistics) if has_default_space else None),
        threshold=stored_defaults.threshold,
        refit=stored_defaults.refit,
    )


def _apply_defaults(config: Config, defaults: DefaultsRecord) -> Config:
    settings, trainer = config.settings, _get_trainer(config)
    refit = defaults.refit if trainer.refit is None else trainer.refit
    config = config.replace_settings(
        metric=settings.metric or defaults.metric,
        epochs=settings.epochs or defaults.epochs,
        trainer=trainer.model_copy(update={"threshold": trainer.threshold or defaults.threshold, "refit": refit}),
    )
    if defaults.space and not config.space.parameters:
        config = config.replace_space(defaults.space)
        if defaults.trial_count and not config.has_budget:
            config = config.replace_search_settings(trials=defaults.trial_count)
    elif trainer.models:
        config = config.replace_space(complete_space(config.space, trainer.models, defaults.space or {}))
    return config


def get_default_epoch_count(row_count: int) -> int:
    """Return the default epoch count for a table of `row_count` rows, where `DEFAULT_EPOCH_COUNT` does not apply."""
    return 40 if row_count < 5000 else max(3, min(30, round(3_000_000 / row_count)))


def get_default_inference_limit(column_count: int) -> float:
    """Return the default `trainer.inference_limit`, which grows with `column_count` like the parsing time."""
    return float(np.clip(INFERENCE_LIMIT_PER_COLUMN * column_count, MIN_INFERENCE_LIMIT, MAX_INFERENCE_LIMIT))


def get_default_trial_count(statistics: DatasetStatistics) -> int:
    """Return the default trial count for a table with `statistics`.

    The count decreases with the number of training rows, so that the search takes one to two minutes.
    """
    total_row_count = statistics.training_row_count * statistics.fold_count
    trial_count = DEFAULT_TRIAL_COUNT * MAX_ROW_COUNT_FOR_FULL_SEARCH / total_row_count
    return int(np.clip(trial_count, MIN_DEFAULT_TRIAL_COUNT, DEFAULT_TRIAL_COUNT))


def _select_default_metric(dataset: Dataset) -> str:
    """Return the default metric for `dataset`. If outliers select `val_mae`, add a note to `dataset.summary`."""
    if dataset.class_names:
        return "val_loss"
    if not _has_label_errors(dataset):
        return "val_rmse"
    dataset.summary["notes"].append(
        f"A few values of '{dataset.target}' lie so far out that they alone would decide val_rmse, so trials are "
        "ranked by val_mae. If those rows matter most, set metric: val_rmse."
    )
    return "val_mae"


def _has_label_errors(dataset: Dataset) -> bool:
    """Return whether the target has extreme outliers that no feature predicts, unlike the sales of a large city."""
    rows = np.flatnonzero(dataset.fold_assignment != TEST_FOLD)
    is_outlier = find_extreme_outliers(dataset.labels[rows])
    if not is_outlier.any():
        return False
    table = dataset.tables[0]
    columns = (column for name, column in table.columns.items() if name != dataset.target)
    is_in_table = rows < len(table)
    return estimate_explained_variance(columns, rows[is_in_table], is_outlier[None, is_in_table]) < MIN_PREDICTABILITY


def _build_dataset_request(config: Config, trainer: TrainerSettings) -> DatasetRequest:
    _check_split_settings(config, trainer)
    parameter_names = [*config.space.parameters_by_name, *config.space.derived_expressions]
    read_options = {field.name: getattr(trainer, field.name) for field in fields(TableReadOptions)}
    return DatasetRequest(
        data=_resolve_data_source(config, "data"),
        target=trainer.target,
        validation=_resolve_data_source(config, "validation"),
        test=_resolve_data_source(config, "test"),
        fold_count=trainer.folds,
        group_column=trainer.group,
        order_by=trainer.order_by,
        split=trainer.split,
        implied_task=_find_implied_task(config, trainer),
        column_kinds=trainer.columns,
        read_options=TableReadOptions(**read_options),
        seed=derive_seed(config.settings.seed, "split"),
        task=trainer.task,
        positive_class=trainer.positive,
        uses_ensemble=bool(trainer.ensemble),
        uses_refit=_uses_default_search(config) if trainer.refit is None else trainer.refit,
        needs_rich_encoder=(
            not config.space.parameters
            or bool(trainer.models)
            or needs_rich_encoder(parameter_names, _get_family(config).parameter_specs)
        ),
    )


def _find_implied_task(config: Config, trainer: TrainerSettings) -> str | None:
    """Return the only task that the metrics of `config` and the settings `trainer` apply to, or None."""
    settings = config.settings
    names = {*settings.metric_names, *(constraint.metric for constraint in settings.metric_constraints)} - {"weights"}
    specs = _get_family(config).parameter_specs
    if names & REGRESSION_METRICS.keys() or any(
        specs[name].is_regression_only for name in config.space.parameters_by_name
    ):
        return "regression"
    return "classification" if names or trainer.positive or trainer.threshold or trainer.class_weights else None


def _check_split_settings(config: Config, trainer: TrainerSettings) -> None:
    document = config.document
    validation = DEFAULT_VALIDATION_FRACTION if trainer.validation is None else trainer.validation
    if validation == 0:
        document.raise_error(("trainer", "validation"), "must be above 0: trials are ranked on these rows. Try 0.15.")
    held_out_fraction = sum(value for value in (validation, trainer.test) if not isinstance(value, str))
    if held_out_fraction > MAX_HELD_OUT_FRACTION:
        document.raise_error(
            ("trainer", "test"),
            f"validation and test leave too few rows to train on: their sum must be at most {MAX_HELD_OUT_FRACTION}, "
            f"got {held_out_fraction:g}. Lower them.",
        )
    if trainer.folds and (trainer.validation is not None or trainer.order_by):
        document.raise_error(("trainer", "folds"), "cannot be combined with 'validation' or 'order_by'. Remove one.")


def _resolve_data_source(config: Config, key: str) -> Any:
    """Return the trainer setting `key` as a data frame, a path, a bundled dataset's name, a fraction or None."""
    value = getattr(_get_trainer(config), key)
    if not isinstance(value, str):
        return value
    if value == FRAME_PLACEHOLDERS[key]:
        if value not in config.objects_by_label:
            config.document.raise_error(
                ("trainer", key),
                "this was a data frame, which a run does not store. "
                "Call hpsearch.run with it again, and continue from its result.",
            )
        return config.objects_by_label[value]
    path, is_bundled_name = config.project_directory / Path(value).expanduser(), value.lower() in BUNDLED_DATASETS
    if path.is_file() or (path.is_dir() and not is_bundled_name):
        return path
    if key == "data" and is_bundled_name:
        return value.lower()
    if key == "data":
        alternative = f"A bundled dataset is also allowed: {format_list(BUNDLED_DATASETS)}"
    else:
        alternative = "A fraction such as 0.15 is also allowed"
    config.document.raise_error(
        ("trainer", key), f"there is no file {path}. Paths are relative to the config's directory. {alternative}."
    )


def _compute_class_weights(config: Config, trainer: TrainerSettings, dataset: Dataset) -> np.ndarray:
    """Return the float32 weight of each class of `dataset`, as `trainer.class_weights` specifies.

    The mean weight over the training rows is 1, which preserves the scale of the loss. For regression the array is
    empty.
    """
    weights = np.ones(len(dataset.class_names))
    if not dataset.class_names:
        return weights.astype(np.float32)
    class_sizes = np.bincount(dataset.labels[dataset.training_mask], minlength=len(weights))
    if trainer.class_weights == "balanced":
        weights /= np.maximum(class_sizes, 1)
    elif trainer.class_weights:
        class_keys = list(map(normalize_category, dataset.class_names))
        for label, weight in trainer.class_weights.items():
            if normalize_category(label) not in class_keys:
                config.document.raise_error(
                    ("trainer", "class_weights", label), f"not a class. {format_suggestion(label, dataset.class_names)}"
                )
            weights[class_keys.index(normalize_category(label))] = weight
    return (weights * class_sizes.sum() / (weights @ class_sizes)).astype(np.float32)
