"""Validate config data against a settings section, and convert pydantic's errors to messages for the user."""

import re
from typing import Any, get_args

from pydantic import ValidationError

from hpsearch.config.settings import SettingsSection
from hpsearch.config.yaml_document import ConfigDocument, KeyPath
from hpsearch.core.errors import format_suggestion

# Maps the keys of other tuning tools to the equivalent hpsearch keys.
KEY_SYNONYMS = {"low": "min", "high": "max", "log": "scale", "n_trials": "trials", "direction": "goal"}


def validate_section[S: SettingsSection](
    section_class: type[S], data: Any, document: ConfigDocument, key_path: KeyPath = ()
) -> S:
    """Return `data`, which is at `key_path` in `document`, as an instance of `section_class`.

    Raises:
        UserError: `data` is invalid. The message names the line and the key.
    """
    try:
        return section_class.model_validate(data)
    except ValidationError as error:
        # A misspelled key also causes a "missing" error for the correct key, which is the less helpful message.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    # pydantic inserts the name of the union member into the location.
    relative_path = tuple(part for part in details["loc"] if not re.search(r"\[|^(str|float)$", str(part)))
    document.raise_error((*key_path, *relative_path), _format_error(details, section_class))


def _format_error(details: Any, section_class: type[SettingsSection]) -> str:
    """Return the message for `details`, which is one of pydantic's errors for `section_class`."""
    match details["type"]:
        case "extra_forbidden":
            return _format_unknown_key_error(details["loc"], section_class)
        case "literal_error":
            valid_values = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            return f"unknown value '{details['input']}'. {format_suggestion(details['input'], valid_values)}"
        case "missing":
            return "this key is required. Add it."
        case "value_error":
            return f"{details['ctx']['error']}."
        case "model_type":
            return "must be a mapping, with its keys and values indented on the following lines."
        case _:
            requirement = details["msg"].replace("Input should", "must").split(", unable")[0]
            return f"{requirement}, got {str(details['input'])[:80]!r}."


def _format_unknown_key_error(key_path: KeyPath, root_class: type[SettingsSection]) -> str:
    key, subsections = str(key_path[-1]), _find_subsections(root_class)
    key_locations = {
        name: f"under '{section_key}:'"
        for section_key, section_class in subsections.items()
        for name in section_class.model_fields
    }
    key_locations |= dict.fromkeys(root_class.model_fields, "at the top level, not indented")
    if key in key_locations:
        return f"unknown key in this section. It belongs {key_locations[key]}."
    if ":" in key:
        return "unknown key. Put a space after the colon."
    parent_class = subsections.get(key_path[0], root_class) if len(key_path) > 1 else root_class
    return f"unknown key. {format_suggestion(KEY_SYNONYMS.get(key, key), parent_class.model_fields)}"


def _find_subsections(section_class: type[SettingsSection]) -> dict[str | int, type[SettingsSection]]:
    """Return the class of each field of `section_class` that is itself a section, by its key."""
    return {
        key: field_type
        for key, field in section_class.model_fields.items()
        for field_type in (field.annotation, *get_args(field.annotation))
        if field_type in SettingsSection.__subclasses__()
    }
