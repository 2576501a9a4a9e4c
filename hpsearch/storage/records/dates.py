"""Define the metadata that model files and table state files store for the feature generators of timestamps."""

from typing import Literal

from msgspec import Struct

Component = Literal["date", "time", "year", "quarter", "month", "week", "day", "day_of_year", "hour", "minute"]
CalendarFeature = Literal[
    "days", "hour", "hour_sin", "hour_cos", "weekday", "day_of_month", "month", "day_of_year", "year_sin", "year_cos"
]


class TimestampRecord(Struct, forbid_unknown_fields=True):
    columns: dict[Component, str]
    categorical: list[Component]  # the components whose columns are categorical
    utc_offset: int  # the minutes to add to the date column's values to get local time

    def __post_init__(self) -> None:
        if not self.has_date and list(self.columns) != ["time"]:
            raise ValueError("`columns` must have a date or a year, or only a time")
        if {"date", "time"} & set(self.categorical):
            raise ValueError("`categorical` must not list the date or the time")

    @property
    def has_date(self) -> bool:
        return "date" in self.columns or "year" in self.columns


class CalendarRecord(Struct, forbid_unknown_fields=True):
    timestamp: TimestampRecord
    features: list[CalendarFeature]

    def __post_init__(self) -> None:
        if not self.timestamp.has_date and not all(name.startswith("hour") for name in self.features):
            raise ValueError(f"`features` of a time of day must derive from the hour, got {self.features}")


class DateDifferenceRecord(Struct, forbid_unknown_fields=True):
    start: TimestampRecord
    end: TimestampRecord

    def __post_init__(self) -> None:
        if not (self.start.has_date and self.end.has_date):
            raise ValueError("`start` and `end` must each have a date or a year")
