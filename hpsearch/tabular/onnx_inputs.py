"""Describe the inputs of an exported model: their columns, their precision and their units."""

from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.io.numbers import HOURS_UNIT, MAGNITUDE_UNIT, MINUTES_UNIT
from hpsearch.tabular.io.table import ColumnType

DESCRIPTION_BY_UNIT = {
    HOURS_UNIT: "seconds, with 4:23 read as hours:minutes (15780)",
    MINUTES_UNIT: "seconds, with 4:23 read as minutes:seconds (263)",
    "+": "1, with 500+ read as 500",
    MAGNITUDE_UNIT: "1, with 1.5k read as 1500",
}


def list_input_columns(encoder: FeatureEncoder) -> tuple[list[str], list[str]]:
    """Return the table columns of the input `numbers`, and those of the input `categories`, in order."""
    feature_names = [feature.name for feature in encoder.numeric_features]
    feature_names += [feature.name for feature in encoder.categorical_features]
    names = [name for name in dict.fromkeys([*feature_names, *encoder.column_types]) if name in encoder.column_types]
    string_names = {name for name in names if encoder.column_types[name].kind in ("categorical", "text")}
    return [name for name in names if name not in string_names], [name for name in names if name in string_names]


def needs_float64_input(encoder: FeatureEncoder) -> bool:
    """Return whether float32 cannot resolve a feature of `encoder`, or the time of day of a generator's source."""
    source_types = (encoder.column_types[name] for generator in encoder.generators for name in generator.source_names)
    has_times = any(
        column_type.kind == "date" and (column_type.utc_offsets or column_type.unit) for column_type in source_types
    )
    return has_times or any(
        feature.offset for feature in encoder.numeric_features if feature.name in encoder.column_types
    )


def describe_units(encoder: FeatureEncoder) -> dict[str, str]:
    """Return the unit of each input column of `encoder` that is not a plain number, by column name."""
    units = {name: _describe_unit(column_type) for name, column_type in encoder.column_types.items()}
    return {name: unit for name, unit in units.items() if unit}


def _describe_unit(column_type: ColumnType) -> str | None:
    if column_type.kind == "date" and column_type.unit:
        return f"days since 1970-01-01, not the table's {column_type.unit}"
    if column_type.kind == "date":
        offsets = column_type.utc_offsets
        is_utc = offsets is None or (len(offsets) == 1 and offsets[0] is not None)
        return f"days since 1970-01-01, in {'UTC' if is_utc else 'local time'}"
    if column_type.kind == "time":
        return "seconds since midnight"
    return column_type.unit and DESCRIPTION_BY_UNIT.get(column_type.unit, column_type.unit)
