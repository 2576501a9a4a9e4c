"""Define the records of run.json and artifacts.jsonl."""

from typing import Any, Literal, NotRequired, TypedDict

from msgspec import Struct

FORMAT = 3


class LeakRecord(TypedDict):
    column: str
    explained: float
    by_being_missing: bool


class DataSummaryRecord(TypedDict):
    rows: int
    classes: int
    target: str
    numeric: list[str]
    categorical: list[str]
    dates: list[str]
    ignored: dict[str, str]
    split: dict[str, int]
    class_counts: NotRequired[dict[str, dict[str, int]]]
    target_range: NotRequired[list[float]]
    notes: list[str]
    positive: NotRequired[str]
    grouped_by: NotRequired[str]
    leaks: NotRequired[list[LeakRecord]]
    text: NotRequired[list[str]]
    ordered_by: NotRequired[str]
    task_reason: NotRequired[str]
    split_reason: NotRequired[str]
    secondary_test: NotRequired[str]


class ManifestRecord(Struct, kw_only=True):
    """Hold the content of run.json."""

    format: int = FORMAT
    created: float = 0.0
    versions: dict[str, str] = {}
    name: str
    metric: str | None
    goal: Literal["minimize", "maximize"]
    objective: dict[str, Any]  # all values that affect a trial's score
    search: dict[str, Any]  # the values that affect the search but not a trial's score
    data: DataSummaryRecord | None
    project: str = ""  # the config's `folder`, relative to the run directory; empty if it is unknown
    inputs: dict[str, str] = {}  # the user's files, relative to `project`, with the hash of each data file


class DirectoryRecord(Struct, omit_defaults=True):
    """Represent a line of artifacts.jsonl: a directory that hpsearch created, and the files that its job wrote.

    A later line supersedes an earlier line with the same `directory`.
    """

    directory: str  # relative to the run directory
    state: Literal["running", "complete", "pruned", "deleted"]  # pruned: the trial's output files have been deleted
    files: list[str] = []  # every file, link and subdirectory, relative to `directory`
