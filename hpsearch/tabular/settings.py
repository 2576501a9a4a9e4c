"""The settings of a table search: the config's `trainer` section, and the validation that requires no data."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from hpsearch import tabular
from hpsearch.config.settings import (
    FloatSetting,
    IntegerSetting,
    NormalizeKeyword,
    Settings,
    SettingsSection,
    StringSetting,
    ensure_list,
    unwrap_singleton,
)
from hpsearch.config.yaml_document import ConfigDocument
from hpsearch.core.errors import UserError, format_suggestion
from hpsearch.core.search_space import Parameter
from hpsearch.core.search_space.distributions import NumericDomain
from hpsearch.tabular import families
from hpsearch.tabular.metrics import METRIC_DIRECTIONS

# A run stores these placeholder strings instead of the data frames passed as `data`, `validation` and `test`.
FRAME_PLACEHOLDERS = {"data": "<frame>", "validation": "<validation frame>", "test": "<test frame>"}


def _parse_fraction_or_path(value: Any) -> float | str:
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)? ?%", value):
        value = float(value[:-1]) / 100
    if isinstance(value, str) or (isinstance(value, int | float) and 0 <= value < 1):
        return value
    raise ValueError(f"must be a fraction of the rows below 1, such as 0.15, or a file, got {value}")


FractionOrPath = Annotated[float | str, BeforeValidator(_parse_fraction_or_path)]
LabelSetting = Annotated[
    str,
    BeforeValidator(lambda value: "" if value is None else str(value) if isinstance(value, bool) else value),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]


def _validate_family_name(name: str) -> str:
    if name.lower() not in families.MODEL_FAMILIES:
        raise ValueError(f"there is no model family '{name}'. {format_suggestion(name, families.MODEL_FAMILIES)}")
    return name.lower()


FamilyName = Annotated[str, AfterValidator(_validate_family_name)]
ColumnKind = Literal["numeric", "categorical", "date", "time", "text", "ignore"]


class TrainerSettings(SettingsSection):
    data: StringSetting
    """The path of a table or of an .npz with X and y, or a bundled dataset: digits, iris, wine, breast_cancer."""
    target: StringSetting | None = None
    """The column to predict."""
    task: Annotated[Literal["classification", "regression"], NormalizeKeyword] | None = None
    """The kind of prediction task. Default: inferred from the target."""
    positive: LabelSetting | None = None
    """The positive class of binary classification, for precision and recall. Default: the minority class."""
    threshold: Annotated[FloatSetting, Field(gt=0, lt=1)] | None = None
    """The minimum probability of a positive prediction. Default: tuned on validation rows, if the metric uses it."""
    ensemble: bool | None = None
    """Make the final model an ensemble of the best trials. Default: only with the default space."""
    models: Annotated[list[FamilyName], BeforeValidator(ensure_list), Field(min_length=1)] | None = None
    """The model families to search: mlp, lightgbm. Default: both for an ensemble over the default space, else mlp."""
    inference_limit: Annotated[FloatSetting, Field(gt=0)] | None = None
    """The ensemble's maximum time per row on one core, in microseconds. Default: 30, or more for over 100 columns."""
    validation: FractionOrPath | None = None
    """The validation rows, as a fraction or a file. Default: 0.15, or cross-validation unless the table is large."""
    test: FractionOrPath = 0.15
    """The test rows, as a fraction (0 for none) or a file."""
    folds: Annotated[IntegerSetting, Field(ge=2, le=20)] | None = None
    """Score by cross-validation with this many folds."""
    group: StringSetting | None = None
    """Rows with the same value in this column are assigned to the same split."""
    order_by: StringSetting | None = None
    """Validate and test on the latest rows by this column."""
    split: Annotated[Literal["auto", "random"], NormalizeKeyword] = "auto"
    """With `auto`, the split is temporal or grouped if the data requires it. `random` disables that inference."""
    refit: bool | None = None
    """Retrain the final model on all rows after taking the test score. Default: only with the default space."""
    class_weights: (
        Annotated[Literal["balanced"], NormalizeKeyword] | dict[str, Annotated[FloatSetting, Field(gt=0)]] | None
    ) = None
    """The weight of each class in the training loss, or `balanced` for inverse class frequencies."""
    columns: dict[str, Annotated[ColumnKind, NormalizeKeyword]] = {}
    """Override the inferred type of these columns."""
    header: bool | None = None
    """Whether the table's first row names its columns."""
    separator: Annotated[str, Field(pattern=r"^([ -~\t]|tab|space)$")] | None = None
    """The field separator: one character, `tab` or `space`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    date_order: Annotated[Literal["day_first", "month_first"], NormalizeKeyword] | None = None
    """The order of day and month in ambiguous dates such as 01/02/2024."""
    encoding: StringSetting | None = None
    """The file's text encoding."""
    sheet: StringSetting | None = None
    """The workbook's sheet, or the file in a zip archive."""
    missing: Annotated[list[LabelSetting], BeforeValidator(ensure_list)] | None = None
    """The strings that mean a missing value, instead of the default ones. An empty cell is always missing."""
    skip_bad_lines: bool = False
    """Skip lines with the wrong number of fields."""
    record_layer_inputs: bool = False
    """Record the mean and variance of each hidden layer's inputs in every trial's curve."""


class _ParameterDomains:
    """A descriptor that returns the parameter domains of all registered families."""

    def __get__(self, settings: Settings | None, owner: type) -> dict[str, NumericDomain | None]:
        return families.select_family([families.FAMILY_PARAMETER]).parameter_domains


class TabularSettings(Settings):
    OBJECTIVE_KEY = "trainer"
    PREPARE_FUNCTION = "hpsearch.tabular.prepare:prepare_tabular_config"
    PRELOAD_FUNCTION = tabular.PRELOAD_FUNCTION
    MIN_MEMORY_BYTES = 750 << 20
    IS_PARALLEL_SAFE = True
    PARAMETER_DOMAINS = _ParameterDomains()
    UNSUPPORTED_KEYS = ("gpus", "trials_per_gpu", "threads")

    trainer: TrainerSettings | None = None
    """Tune the built-in models on a table."""

    @property
    def default_name(self) -> str:
        assert self.trainer
        return Path(self.trainer.data).name.split(".")[0].strip("<>")

    @property
    def has_tradeoffs(self) -> bool:
        """Whether the run has several metrics, a constraint or the metric `weights`, which an ensemble would ignore."""
        return len(self.metric_names) > 1 or bool(self.require) or "weights" in self.metric_names

    def resolve_defaults(self, document: ConfigDocument) -> Self:
        """Return the validated settings, with `goal` set from the metrics. Errors are located in `document`.

        The default metric is resolved later, because it depends on the data.
        """
        metric_names = [name.lower() for name in self.metric_names]
        _check_metric_names("metric", metric_names, document)
        _check_metric_names("require", [constraint.metric.lower() for constraint in self.metric_constraints], document)
        # Every default metric is minimized.
        directions = [METRIC_DIRECTIONS[name] for name in metric_names] or ["minimize"]
        labels = metric_names or ["the default metric"]
        for label, expected, declared in zip(labels, directions, self.directions, strict=False):
            if declared != expected:
                document.raise_error(("goal",), f"{label} is a metric to {expected}. Remove 'goal'.")
        if self.trainer and self.trainer.ensemble and self.has_tradeoffs:
            document.raise_error(
                ("trainer", "ensemble"),
                "cannot be combined with several metrics, 'require' or the metric weights. Remove it.",
            )
        self._check_derived_names(document)
        return self.model_copy(
            update={
                "metric": unwrap_singleton(metric_names),
                "goal": unwrap_singleton(directions),
                "require": list(map(str.lower, self.require)),
            }
        )

    def _check_derived_names(self, document: ConfigDocument) -> None:
        specs = families.select_family(self.space or ()).parameter_specs
        for name in self.derived:
            if name not in specs or not self.space:
                document.raise_error(
                    ("derived", name),
                    f"must be a parameter of the trainer, and requires a 'space:'. {format_suggestion(name, specs)}",
                )

    def make_paths_relative(self) -> Self:
        assert self.trainer and self.folder
        paths = {key: Path(value) for key in FRAME_PLACEHOLDERS if isinstance(value := getattr(self.trainer, key), str)}
        # The prefix "./" distinguishes a directory from a bundled dataset of the same name.
        relative_paths = {
            key: f"./{path.relative_to(self.folder)}" for key, path in paths.items() if path.is_relative_to(self.folder)
        }
        return self.model_copy(update={"trainer": self.trainer.model_copy(update=relative_paths)})

    def to_babysit_settings(self) -> Self:
        assert self.trainer
        update: dict[str, Any] = {"ensemble": False, "refit": False}
        network_name, space_family = families.select_family().name, families.select_family(self.space or ())
        is_combined = families.FAMILY_PARAMETER in (self.space or ())
        if network_name not in (self.trainer.models or [network_name if is_combined else space_family.name]):
            raise UserError(f"babysit needs the model family {network_name}. For other families, use: hpsearch run")
        if self.trainer.models or is_combined:
            update["models"] = [network_name]
        return self.model_copy(update={"trainer": self.trainer.model_copy(update=update)})

    def validate_parameters(self, parameters: list[Parameter], document: ConfigDocument) -> list[Parameter]:
        return families.select_family(parameter.name for parameter in parameters).validate_parameters(
            parameters, document
        )


def _check_metric_names(key: str, metric_names: list[str], document: ConfigDocument) -> None:
    for name in metric_names:
        if name not in METRIC_DIRECTIONS:
            suggestion = format_suggestion(name, METRIC_DIRECTIONS)
            document.raise_error((key,), f"the trainer has no metric '{name}'. {suggestion}")
