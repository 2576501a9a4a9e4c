"""Load a config: parse it, apply overrides, validate the settings, and fill in the defaults.

This module also defines the identity of a config, which determines whether the config may resume an existing run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from hpsearch.config.search_space import (
    build_validated_space,
    find_object_labels,
    parse_parameters,
    replace_objects_with_labels,
)
from hpsearch.config.secrets import SecretParameters
from hpsearch.config.settings import AskTellSettings, Settings
from hpsearch.config.validation import validate_section
from hpsearch.config.yaml_document import ConfigDocument, KeyPath, format_yaml, is_inside_parameter_value, read_document
from hpsearch.core.errors import UserError
from hpsearch.core.files import get_file_mode
from hpsearch.core.ranking import Ranking
from hpsearch.core.search_space import NumericParameter, SearchSpace
from hpsearch.core.secrets import find_secrets_in_text
from hpsearch.objectives.base import Objective

DEFAULT_TRIAL_COUNT = 60
MAX_GRID_SIZE = 1_000_000
# A saved config starts with these keys, followed by the objective-specific ones.
LEADING_KEYS = ("name", "folder", "saved_in", "seed", "trial_seed")

SettingsClasses = tuple[type[Settings], ...]
ProjectDirectoryResolver = Callable[[Path, str, str | None], Path | None]


@dataclass(frozen=True)
class Config:
    """Represent a validated config.

    Attributes:
        settings: The settings, with their defaults filled in.
        space: The search space, in which secret values are masked.
        document: The parsed source, with the line numbers for error messages.
        file_path: The path of the config file, or None if the config came from a dict.
        conversion_notes: A note on each feature of a converted file that has no equivalent.
        objects_by_label: The Python objects that categorical values refer to by label.
        has_budget: False if the config sets no budget, so that `search.trials` is only the default.
        secret_parameters: The mapping between the masked values in `space` and the unmasked values.
    """

    settings: Settings
    space: SearchSpace
    document: ConfigDocument
    file_path: Path | None = None
    conversion_notes: Sequence[str] = ()
    objects_by_label: dict[str, Any] = field(default_factory=dict)
    has_budget: bool = True
    secret_parameters: SecretParameters = field(default_factory=SecretParameters)

    @property
    def file_mode(self) -> int:
        """Return the file mode for a copy of the config.

        The mode is 0o600 if the config may hold a secret, and otherwise grants no more access than `file_path` does.
        """
        if self.settings.may_hold_secrets or self.secret_parameters or self.find_secrets():
            return 0o600
        return get_file_mode(self.file_path) if self.file_path and self.file_path.exists() else 0o666

    def find_secrets(self) -> frozenset[str]:
        """Return the secret values that the config contains or refers to."""
        secrets = self.settings.find_secrets()
        for name, values in self.secret_parameters.real_values.items():
            secrets |= find_secrets_in_text(repr({name: values[0]}) + repr(values))
        return frozenset(secrets)

    @property
    def project_directory(self) -> Path:
        return Path(str(self.settings.folder))

    @property
    def ranking(self) -> Ranking:
        settings = self.settings
        direction, *secondary_directions = settings.directions
        secondary_objectives = tuple(zip(settings.metric_names[1:], secondary_directions, strict=True))
        score_aggregation = settings.score or settings.default_score_aggregation
        return Ranking(direction, score_aggregation, secondary_objectives, tuple(settings.metric_constraints))

    def get_task_fields(self) -> dict[str, Any]:
        """Return the keyword arguments that every `Task` takes from the config."""
        settings = self.settings
        return {
            "metric": settings.primary_metric,
            "ranking": self.ranking,
            "timeout": settings.timeout,
            "grace_period": settings.grace,
        }

    def replace_settings(self, **values: Any) -> Config:
        return replace(self, settings=self.settings.model_copy(update=values))

    def replace_search_settings(self, **values: Any) -> Config:
        return self.replace_settings(search=self.settings.search.model_copy(update=values))

    def replace_space(self, entries: dict[str, Any]) -> Config:
        return replace(self, space=_build_space(self.settings, entries, self.document))

    def to_dict(self) -> dict[str, Any]:
        """Return the config as plain data that reproduces this search from any working directory."""
        settings = self.settings
        space = self.secret_parameters.unmask_space(self.space)
        data: dict[str, Any] = settings.to_dict() | {"seed": settings.seed, "space": space.to_dict()}
        data |= {
            "constraints": self.space.constraints,
            "derived": self.space.derived_expressions or None,
            "search": {"method": settings.search.method} | data.get("search", {}),
        }
        for name, entry in data["space"].items():
            domain = settings.PARAMETER_DOMAINS.get(name)
            if domain and isinstance(entry, dict) and entry.get("limits") == [domain.lower_limit, domain.upper_limit]:
                del entry["limits"]  # Limits that equal the objective's domain are redundant.
        objective_keys = [key for key in settings.get_supported_keys() if key not in Settings.model_fields]
        ordered_keys = [*LEADING_KEYS, *objective_keys, *settings.get_supported_keys()]
        return {key: data[key] for key in ordered_keys if data.get(key) not in (None, [])}

    def to_yaml(self, comment: str) -> str:
        return format_yaml(self.to_dict(), comment)


@cache
def merge_settings_classes(settings_classes: SettingsClasses) -> type[Settings]:
    """Return a settings class that accepts the keys of all `settings_classes`."""
    return type("Settings", settings_classes, {})


def load_config(
    source: Path | Mapping[str, Any],
    settings_classes: SettingsClasses,
    overrides: Mapping[str, Any] | None = None,
    name: str = "config",
    objects_by_label: Mapping[str, Any] | None = None,
    is_ask_tell: bool = False,
    resolve_project_directory: ProjectDirectoryResolver | None = None,
) -> Config:
    """Load and validate a config.

    Args:
        source: The path of a YAML file, or the config as a mapping.
        settings_classes: The settings class of each objective that the config may select.
        overrides: Values that replace those of the config, by dotted key.
        name: The name of the config in error messages, if `source` is a mapping.
        objects_by_label: The Python objects that labels in the search space refer to.
        is_ask_tell: Whether the config may select no objective, because its trials run externally.
        resolve_project_directory: A callback that takes the config's path, `folder` and `saved_in`. It returns the
            project directory if a run saved the config, and otherwise None.

    Raises:
        UserError: The config is invalid. The message names the line and the key.
    """
    document = _load_document(source, name)
    conversion_notes = [
        note for settings_class in settings_classes for note in settings_class.convert_document(document)
    ]
    for key, value in (overrides or {}).items():
        document.override_value(key, value)
    objects_by_label = dict(objects_by_label or {})
    if isinstance(document.data.get("space"), dict):
        document.data["space"] = replace_objects_with_labels(document.data["space"], objects_by_label)

    settings = _parse_settings(document, settings_classes, is_ask_tell)
    _check_object_labels(settings, objects_by_label, document)
    file_path = source if isinstance(source, Path) else None
    project_directory = _find_project_directory(settings, file_path, document, resolve_project_directory)
    has_budget = bool(settings.search.trials or settings.search.time or settings.search.sampler_class.IS_GRID)
    settings = settings.model_copy(
        update={"folder": str(project_directory), "saved_in": None} | _compute_default_settings(settings, file_path)
    )

    space = _build_space(settings, settings.space or {}, document)
    _check_constrained_metrics(settings, space, document)
    secret_parameters = SecretParameters.from_space(space)
    return Config(
        settings=settings,
        space=secret_parameters.mask_space(space),
        document=document,
        file_path=file_path,
        conversion_notes=conversion_notes,
        objects_by_label=objects_by_label,
        has_budget=has_budget,
        secret_parameters=secret_parameters,
    )


def _load_document(source: Path | Mapping[str, Any], name: str) -> ConfigDocument:
    document = read_document(source) if isinstance(source, Path) else ConfigDocument(name, _copy_mappings(source))
    if not document.data:
        raise UserError(f"{document.name}, line 1: the config is empty. Write one with: hpsearch init")
    if not isinstance(document.data, dict):
        raise UserError(
            f"{document.name}, line 1: a config must be a mapping of 'key: value' lines, got "
            f"{type(document.data).__name__}. If this is a table, add --target COLUMN."
        )
    return document


def _copy_mappings(value: Any, key_path: KeyPath = ()) -> Any:
    """Return `value`, located at `key_path`, with its mappings copied and their keys and paths as strings."""
    if isinstance(value, Mapping) and not is_inside_parameter_value(key_path):
        return {str(key): _copy_mappings(item, (*key_path, str(key))) for key, item in value.items()}
    return str(value) if isinstance(value, Path) else value


def _parse_settings(document: ConfigDocument, settings_classes: SettingsClasses, is_ask_tell: bool) -> Settings:
    """Validate `document`, and return an instance of the element of `settings_classes` that it selects.

    If `is_ask_tell` is true and `document` selects no objective, return `AskTellSettings`.
    """
    merged_settings = validate_section(merge_settings_classes(settings_classes), document.data, document)
    selected_class = _select_settings_class(merged_settings, settings_classes, document, is_ask_tell)
    specified_keys = merged_settings.model_fields_set
    for key in sorted(specified_keys.difference(selected_class.get_supported_keys())):
        objective_keys = " or a ".join(
            settings_class.OBJECTIVE_KEY
            for settings_class in settings_classes
            if key in settings_class.get_supported_keys()
        )
        document.raise_error((key,), f"applies only to a {objective_keys}. Remove it.")
    settings = selected_class.model_construct(**{key: getattr(merged_settings, key) for key in specified_keys})
    settings.check_metrics(document)
    if settings.cluster and (settings.gpus or settings.strategy == "panda"):
        document.raise_error(("cluster",), "cannot be combined with 'strategy: panda' or 'gpus'. Remove one.")
    return settings.resolve_defaults(document)


def _select_settings_class(
    settings: Settings, settings_classes: SettingsClasses, document: ConfigDocument, is_ask_tell: bool
) -> type[Settings]:
    """Return the unique element of `settings_classes` whose `OBJECTIVE_KEY` is set in `settings`.

    Return `AskTellSettings` if no key is set and `is_ask_tell` is true. Otherwise, raise UserError unless exactly one
    key is set.
    """
    matches = [settings_class for settings_class in settings_classes if getattr(settings, settings_class.OBJECTIVE_KEY)]
    if len(matches) == 1:
        return matches[0]
    if not matches and is_ask_tell:
        return AskTellSettings
    *other_keys, last_key = (f"'{settings_class.OBJECTIVE_KEY}:'" for settings_class in settings_classes)
    error_key = matches[-1].OBJECTIVE_KEY if matches else next(iter(document.data))
    remedy = "" if matches else " For trials that run elsewhere, use: hpsearch ask"
    document.raise_error(
        (error_key,),
        f"a config needs exactly one of {', '.join(other_keys)} and {last_key}, got {len(matches)}.{remedy}",
    )


def _check_object_labels(settings: Settings, objects_by_label: Mapping[str, Any], document: ConfigDocument) -> None:
    for name, entry in (settings.space or {}).items():
        for label in find_object_labels(entry):
            if not settings.ACCEPTS_OBJECTS:
                document.raise_error(("space", name), f"only a function can be given {label}. Use numbers and strings.")
            if label not in objects_by_label:
                document.raise_error(
                    ("space", name),
                    f"{label} is not stored. Call hpsearch.run with the config again, and continue from its result.",
                )


def _check_constrained_metrics(settings: Settings, space: SearchSpace, document: ConfigDocument) -> None:
    for constraint in settings.metric_constraints:
        if constraint.metric in space.parameters_by_name or constraint.metric in space.derived_expressions:
            document.raise_error(
                ("require",), f"'{constraint.metric}' is a parameter, not a measured metric. Use 'constraints:'."
            )


def _find_project_directory(
    settings: Settings,
    file_path: Path | None,
    document: ConfigDocument,
    resolve_project_directory: ProjectDirectoryResolver | None,
) -> Path:
    """Return the absolute path of the existing directory that `settings.folder` refers to."""
    base_directory = file_path.parent if file_path else Path()
    directory = (base_directory / (settings.folder or "")).resolve()
    if resolve_project_directory and file_path and settings.folder and ("folder",) not in document.overridden:
        directory = (resolve_project_directory(file_path, settings.folder, settings.saved_in) or directory).resolve()
    if not directory.is_dir():
        document.raise_error(
            ("folder",), f"{directory} is not a directory. Set it to the directory of your data or code."
        )
    return directory


def _compute_default_settings(settings: Settings, file_path: Path | None) -> dict[str, Any]:
    search = settings.search
    stem = file_path.stem if file_path else settings.default_name
    needs_trial_limit = search.time is None and not search.sampler_class.IS_GRID and bool(settings.OBJECTIVE_KEY)
    early_stopping = search.sampler_class.IS_ADAPTIVE if search.early_stopping is None else search.early_stopping
    is_parallel = settings.IS_PARALLEL_SAFE or settings.cluster or settings.gpus or (settings.workers or 1) > 1
    return {
        "name": settings.name or stem.lstrip(".") or "search",
        "strategy": settings.strategy or ("caviar" if is_parallel else "panda"),
        "search": search.model_copy(
            update={
                "trials": search.trials or (DEFAULT_TRIAL_COUNT if needs_trial_limit else None),
                "early_stopping": early_stopping,
            }
        ),
    }


def _build_space(settings: Settings, entries: dict[str, Any], document: ConfigDocument) -> SearchSpace:
    if not entries:
        return SearchSpace([], settings.constraints)  # The objective builds its default space after loading its data.
    parameters = settings.validate_parameters(parse_parameters(entries, settings.PARAMETER_DOMAINS, document), document)
    space = build_validated_space(parameters, settings.constraints, settings.derived, document)
    if settings.search.sampler_class.IS_GRID:
        _check_grid_size(space, document)
    return space


def _check_grid_size(space: SearchSpace, document: ConfigDocument) -> None:
    for parameter in space.tunable_parameters:
        if (
            isinstance(parameter, NumericParameter)
            and not parameter.grid_point_count
            and parameter.value_count > MAX_GRID_SIZE
        ):
            document.raise_error(
                ("space", parameter.name), "a grid search needs the number of values in this range. Add 'points: 5'."
            )
    if (point_count := space.count_points(grid=True)) > MAX_GRID_SIZE:
        document.raise_error(
            ("search", "method"),
            f"this grid has {point_count:,.0f} points, and the limit is {MAX_GRID_SIZE:,}. "
            "Use fewer, or 'method: random'.",
        )


@dataclass(frozen=True)
class PreparedConfig:
    """Represent a config whose files have been validated, together with the objective that it selects."""

    config: Config
    objective: Objective

    def get_objective_identity(self) -> dict[str, Any]:
        """Return all values that affect a trial's score, by their keys in the manifest."""
        return get_scoring_identity(self.config) | self.objective.identity


def get_scoring_identity(config: Config) -> dict[str, Any]:
    """Return the part of the objective's identity that `config` alone determines."""
    settings, ranking = config.settings, config.ranking
    return {
        "kind": settings.OBJECTIVE_KEY,
        "score": ranking.score_aggregation,
        "metric": settings.primary_metric or "",
        "goal": ranking.direction,
        "epochs": [settings.epochs, settings.stop_after] if settings.stop_after else settings.epochs or 0,
        "repeats": settings.repeats,
    }


def get_search_identity(config: Config) -> dict[str, Any]:
    """Return the values of `config` that affect the search but not a trial's score.

    A value of None matches any value in an existing run.
    """
    settings, space = config.settings, config.space
    return {
        "space": [[name, entry] for name, entry in (space.to_dict() | space.derived_expressions).items()],
        "constraints": space.constraints,
        "others": list(map(list, config.ranking.secondary_objectives)),
        "require": list(map(list, config.ranking.metric_constraints)),
        "seed": [settings.seed, settings.trial_seed],
        "method": settings.search.method,
        "early_stopping": settings.search.early_stopping,
        "cost": settings.search.cost or "",
        "window": settings.search.window,
        "threads": settings.threads,
    }
