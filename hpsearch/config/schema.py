"""Define the JSON Schema of a config, which editors use for completion and validation."""

from typing import Any

from hpsearch.config.loader import SettingsClasses, merge_settings_classes
from hpsearch.config.settings import ChoiceEntry, RangeEntry


def build_config_schema(settings_classes: SettingsClasses) -> dict[str, Any]:
    """Return the JSON Schema of a config that may select the objective of any of `settings_classes`."""
    schema = merge_settings_classes(settings_classes).model_json_schema()
    fixed_value_schema = {
        "type": "object",
        "required": ["value"],
        "properties": {"value": {}, "when": {"type": "object"}},
    }
    entry_schemas = [
        RangeEntry.model_json_schema(),
        ChoiceEntry.model_json_schema(),
        fixed_value_schema,
        {"not": {"type": "object"}},
    ]
    schema["$defs"]["Parameter"] = {"anyOf": entry_schemas}
    parameter_reference = {"$ref": "#/$defs/Parameter"}
    schema["properties"]["space"] = {
        "description": schema["properties"]["space"]["description"],
        "type": "object",
        "properties": {
            name: parameter_reference
            for settings_class in settings_classes
            for name in settings_class.PARAMETER_DOMAINS
        },
        "additionalProperties": parameter_reference,
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "hpsearch config"}
