"""Find the columns that specify a point in time, alone or together, and combine them into days since 1970-01-01."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hpsearch.storage.records.dates import TimestampRecord
from hpsearch.tabular.data.features.expressions import OnnxExpression, fill_missing
from hpsearch.tabular.io.table import MINUTES_PER_DAY, Column

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder

MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
# The words that name each component. Earlier entries have priority, since "day of month" also contains "month".
NAME_PATTERN_BY_COMPONENT = {
    "day_of_year": r"day ?of ?year|doy|yday",
    "day": r"day ?of ?month|day|dy|dd|dom|mday",
    "week": r"week ?of ?year|week|wk",
    "hour": r"hour ?of ?day|hour|hr|hh",
    "minute": r"minute|min",
    "month": r"month ?of ?year|month|mnth|mth|mon|mo|mm",
    "quarter": r"quarter|qtr",
    "year": r"year|yr|yyyy",
}
RANGE_BY_COMPONENT = {
    "year": (1500, 2200),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 31),
    "day_of_year": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
}
# The components that may follow a year, in order of preference.
YEAR_SUBDIVISIONS = (("month", "day"), ("day_of_year",), ("week",), ("month",), ("quarter",))
NUMBER_BY_CATEGORY = {
    "month": {name[:length]: number for number, name in enumerate(MONTH_NAMES, 1) for length in (3, 4, None)},
    "quarter": {template.format(number): number for number in range(1, 5) for template in ("q{}", "{}q", "qtr{}")},
}
IGNORED_NAME_WORDS = {"date", "time", "of", "the", "name", "number", "num", "no"}
WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
SECONDS_PER_DAY = 86400
DAYS_FROM_MARCH_OF_YEAR_0_TO_EPOCH = 719468
DAYS_PER_400_YEARS = 146097


@dataclass(frozen=True)
class Timestamp:
    """A timestamp is a date column or a year column, with the columns that subdivide it.

    Attributes:
        column_by_component: The column name of each component. The keys are "date", "time" or keys of
            RANGE_BY_COMPONENT. `find_timestamps` puts "date" or "year" first.
        categorical_components: The components whose columns are categorical, such as month names.
        utc_offset: The minutes to add to the values of the date column to get local time.
    """

    column_by_component: dict[str, str]
    categorical_components: tuple[str, ...] = ()
    utc_offset: int = 0

    @classmethod
    def from_record(cls, record: TimestampRecord) -> Self:
        """Return the timestamp that `record` stores."""
        return cls(cast(dict[str, str], record.columns), tuple(record.categorical), record.utc_offset)

    def to_record(self) -> TimestampRecord:
        """Return the timestamp as the record that model files store."""
        categorical_components = cast(Any, list(self.categorical_components))
        return TimestampRecord(cast(Any, self.column_by_component), categorical_components, self.utc_offset)

    @property
    def name(self) -> str:
        """Return the name of the date column or the year column."""
        return self.source_names[0]

    @property
    def source_names(self) -> list[str]:
        """Return the names of all columns of the timestamp, from the coarsest component to the finest."""
        return list(self.column_by_component.values())

    @property
    def is_year_only(self) -> bool:
        """Return whether the timestamp is a year with no finer component, which has no calendar features."""
        return list(self.column_by_component) == ["year"]

    def extract_components(self, columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
        """Return the float64 values of each component in `columns`, in local time, with NaN for a missing value."""
        return self._to_local_time(
            {key: _to_numbers(columns[name], key) for key, name in self.column_by_component.items()}
        )

    def export_components(self, graph: GraphBuilder, inputs: Mapping[str, str]) -> dict[str, OnnxExpression]:
        """Add the equivalent of `extract_components` to `graph`. `inputs` maps each source column to its tensor."""
        tensors = {
            key: _export_category_numbers(graph, inputs[name], key)
            if key in self.categorical_components
            else inputs[name]
            for key, name in self.column_by_component.items()
        }
        return self._to_local_time({key: OnnxExpression(graph, tensor) for key, tensor in tensors.items()})

    def compute_days(self, columns: Mapping[str, Column]) -> np.ndarray:
        """Return the local time of each row of `columns` as float64 days since 1970-01-01.

        A period is represented by its start. A missing time is midnight, and any other missing component gives NaN.
        """
        return np.asarray(combine_days(self.extract_components(columns)))

    def _to_local_time(self, components: dict[str, Any]) -> dict[str, Any]:
        if self.utc_offset and "date" in components:
            components["date"] += self.utc_offset / MINUTES_PER_DAY
        return components


def combine_days(components: Mapping[str, Any]) -> Any:
    """Return the days since 1970-01-01 of all `components`, which are arrays or ONNX expressions."""
    if "time" not in components and "hour" not in components:
        return combine_date(components)
    return combine_date(components) + fill_missing(combine_seconds(components), 0) / SECONDS_PER_DAY


def combine_date(components: Mapping[str, Any]) -> Any:
    """Return the days since 1970-01-01 of the date `components`, which are arrays or ONNX expressions."""
    if "date" in components:
        return components["date"]
    month = 3 * components["quarter"] - 2 if "quarter" in components else components.get("month", 1)
    day = 7 * components["week"] - 6 if "week" in components else components.get("day", 1)
    return compute_month_start(components["year"], month) + components.get("day_of_year", day) - 1


def combine_seconds(components: Mapping[str, Any]) -> Any:
    """Return the seconds since midnight of the time `components`, which are arrays or ONNX expressions, or 0."""
    if "hour" in components:
        return 3600 * components["hour"] + 60 * components.get("minute", 0)
    return components.get("time", 0)


def compute_month_start(year: Any, month: Any) -> Any:
    """Return the first day of `month`, from 1 to 12, of the Gregorian `year` as days since 1970-01-01."""
    # In a year that starts in March, the leap day is last, and every five months have 153 days.
    march_year, march_month = year + (month - 3) // 12, (month - 3) % 12
    leap_day_count = march_year // 4 - march_year // 100 + march_year // 400
    return 365 * march_year + leap_day_count + (153 * march_month + 2) // 5 - DAYS_FROM_MARCH_OF_YEAR_0_TO_EPOCH


def split_date(day: Any) -> tuple[Any, Any, Any]:
    """Return the year, the month and the day of the month of `day`, a whole number of days since 1970-01-01."""
    day_number = day + DAYS_FROM_MARCH_OF_YEAR_0_TO_EPOCH
    day_of_era = day_number % DAYS_PER_400_YEARS
    leap_day_count = day_of_era // 1460 - day_of_era // 36524 + day_of_era // (DAYS_PER_400_YEARS - 1)
    march_year = 400 * (day_number // DAYS_PER_400_YEARS) + (day_of_era - leap_day_count) // 365
    day_of_march_year = day - compute_month_start(march_year, 3)
    march_month = (5 * day_of_march_year + 2) // 153
    day_of_month = day_of_march_year - (153 * march_month + 2) // 5 + 1
    return march_year + march_month // 10, (march_month + 2) % 12 + 1, day_of_month


def parse_component(category: str, component: str) -> float:
    """Return the number that `category`, such as "Mar", "Q1" or "03", denotes as a `component`, or NaN."""
    key = category.lower().replace(" ", "").removesuffix(".")
    low, high = RANGE_BY_COMPONENT[component]
    if re.fullmatch(r"[0-9]{1,4}", key) and low <= int(key) <= high:
        return float(key)
    return NUMBER_BY_CATEGORY.get(component, {}).get(key, np.nan)


def find_timestamps(columns: Mapping[str, Column]) -> list[Timestamp]:
    """Return the timestamps in `columns`, in the order of their date or year columns.

    A component such as the month is recognized by its name together with its values. It belongs to the date or year
    whose name has the same other words, as `pickup_hour` does to `pickup_date`. No column is in two timestamps.
    """
    unassigned: dict[tuple[str, str], str] = {}  # the column name, by component and qualifier
    anchors = []
    for name, column in columns.items():
        component, qualifier = _identify_component(name, column)
        if component in ("date", "year"):
            anchors.append((component, qualifier, name))
        elif component:
            unassigned.setdefault((component, qualifier), name)

    groups: dict[str, dict[str, str]] = {}
    dates = []  # the qualifier and the components of each timestamp that specifies a day but no time
    for component, qualifier, name in anchors:
        group = groups[name] = {component: name}
        if component == "year":
            subdivisions = (keys for keys in YEAR_SUBDIVISIONS if all((key, qualifier) in unassigned for key in keys))
            group |= {key: unassigned.pop((key, qualifier)) for key in next(subdivisions, ())}
        if group.keys() & {"date", "day", "day_of_year"} and not _has_time_of_day(columns[name]):
            dates.append((qualifier, group))
    date_count = len(dates)
    dates = [(qualifier, group) for qualifier, group in dates if not _assign_time(group, qualifier, unassigned)]
    # Without a common qualifier, a time belongs to the first date if it has none itself, or if there is no other date.
    if dates and not _assign_time(dates[0][1], "", unassigned) and date_count == 1:
        qualifiers = (qualifier for component, qualifier in unassigned if component == "time")
        _assign_time(dates[0][1], next(qualifiers, ""), unassigned)
    return [
        Timestamp(
            group,
            tuple(key for key, source_name in group.items() if columns[source_name].type.kind == "categorical"),
            columns[name].type.fixed_utc_offset,
        )
        for name, group in groups.items()
    ]


def _has_time_of_day(column: Column) -> bool:
    local_days = column.values + column.type.fixed_utc_offset / MINUTES_PER_DAY
    return bool(np.any(np.abs(local_days - np.round(local_days)) > 0.5 / SECONDS_PER_DAY))


def _assign_time(group: dict[str, str], qualifier: str, unassigned: dict[tuple[str, str], str]) -> bool:
    """Move the time components with `qualifier` from `unassigned` to `group`, and return whether there are any."""
    for keys in (("time",), ("hour", "minute"), ("hour",)):
        if all((key, qualifier) in unassigned for key in keys):
            group |= {key: unassigned.pop((key, qualifier)) for key in keys}
            return True
    return False


def _identify_component(name: str, column: Column) -> tuple[str | None, str]:
    """Return the component that `column` holds, or None, and its qualifier: the other words of its `name`."""
    text = " ".join(WORD_PATTERN.findall(name)).lower()
    if column.type.kind in ("date", "time"):
        return column.type.kind, _build_qualifier(re.sub(r"\bday\b", "", text))
    if column.type.kind in ("numeric", "categorical") and not column.type.unit:
        for component, pattern in NAME_PATTERN_BY_COMPONENT.items():
            remainder, match_count = re.subn(rf"\b({pattern})\b", "", text)
            if match_count and _has_valid_values(column, component):
                return component, _build_qualifier(remainder)
    return None, ""


def _build_qualifier(text: str) -> str:
    return " ".join(word for word in text.split() if word not in IGNORED_NAME_WORDS)


def _has_valid_values(column: Column, component: str) -> bool:
    """Return whether `column` has values, all of which are integers in the range of `component`."""
    if column.type.kind == "categorical":
        values = np.array([parse_component(category, component) for category in column.categories[:1000]])
    else:
        values = column.values[~np.isnan(column.values)]
    low, high = RANGE_BY_COMPONENT[component]
    if not len(values) or not np.all((values >= low) & (values <= high) & (values % 1 == 0)):
        return False
    is_weekday = component == "day" and values.max() == 7
    return not is_weekday


def _to_numbers(column: Column, component: str) -> np.ndarray:
    if column.type.kind != "categorical":
        return column.values.astype(np.float64)
    return np.array([*(parse_component(category, component) for category in column.categories), np.nan])[column.values]


def _export_category_numbers(graph: GraphBuilder, categories: str, component: str) -> str:
    """Add nodes that apply `parse_component` to the tensor `categories`, and return the name of their output."""
    low, high = RANGE_BY_COMPONENT[component]
    keys = [*NUMBER_BY_CATEGORY.get(component, ()), *(str(number).zfill(2) for number in range(low, high + 1))]
    spellings = {
        convert_case(text) + suffix
        for key in keys
        for text in (key, key.removeprefix("0") or key, f"{key[:-1]} {key[-1]}")
        for convert_case in (str, str.upper, str.title)
        for suffix in ("", ".")
    }
    numbers = graph.add_node(
        "LabelEncoder",
        categories,
        domain="ai.onnx.ml",
        keys_strings=sorted(spellings),
        values_floats=[float(parse_component(spelling, component)) for spelling in sorted(spellings)],
        default_float=np.nan,
    )
    return graph.cast_tensor(numbers, np.float64)
