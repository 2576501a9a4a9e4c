"""Check that a config's settings apply to the task of its table: regression, binary or multiclass classification."""

from hpsearch.config.loader import Config
from hpsearch.core.errors import format_list
from hpsearch.tabular.data.dataset import Dataset
from hpsearch.tabular.families.base import ModelFamily
from hpsearch.tabular.metrics import BINARY_METRICS, REGRESSION_METRICS, get_metric_names
from hpsearch.tabular.settings import TrainerSettings


def check_task_settings(config: Config, trainer: TrainerSettings, family: ModelFamily, dataset: Dataset) -> None:
    """Raise UserError if a metric, a trainer setting or a parameter of `config` does not apply to `dataset`."""
    document, task_description = config.document, _describe_task(dataset)
    _check_metrics(config, dataset)
    for key in ("positive", "threshold"):
        if dataset.positive_index is None and getattr(trainer, key) is not None:
            document.raise_error(("trainer", key), f"is for two classes, and {task_description}.")
    if trainer.class_weights and not dataset.class_names:
        document.raise_error(("trainer", "class_weights"), f"is for classification, and {task_description}.")
    for name in config.space.parameters_by_name:
        if dataset.class_names and family.parameter_specs[name].is_regression_only:
            document.raise_error(
                ("space", name), f"every trial would ignore it: it is for regression, and {task_description}."
            )


def _check_metrics(config: Config, dataset: Dataset) -> None:
    valid_names = get_metric_names(len(dataset.class_names))
    references = [("metric", name) for name in config.settings.metric_names]
    references += [("require", constraint.metric) for constraint in config.settings.metric_constraints]
    for key, name in references:
        if name in valid_names or name == "weights":
            continue
        metric_task = (
            "regression" if name in REGRESSION_METRICS else "two classes" if name in BINARY_METRICS else "classes"
        )
        config.document.raise_error(
            (key,),
            f"{name} is for {metric_task}, and {_describe_task(dataset)}. Or choose among {format_list(valid_names)}.",
        )


def _describe_task(dataset: Dataset) -> str:
    """Return an error message clause that states the inferred task of `dataset` and the option that overrides it."""
    if dataset.class_names:
        return (
            f"'{dataset.target}' is read as {len(dataset.class_names):,} classes. "
            "If it is a continuous target, add --task regression"
        )
    return f"'{dataset.target}' is read as a continuous target. If it holds classes, add --task classification"
