"""Score a trial from the values that it logs to wandb.

As in W&B, the summary of a metric is its last value, or the aggregation that `define_metric` selects.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hpsearch.core.errors import format_suggestion
from hpsearch.core.job import Job
from hpsearch.core.ranking import Direction
from hpsearch.core.task import TrialError
from hpsearch.core.trial import Metrics
from hpsearch.usercode.metrics.lines import parse_record
from hpsearch.usercode.metrics.reader import MetricQuery, MetricReader
from hpsearch.usercode.metrics.secondary_metrics import PrintOrder
from hpsearch.usercode.wandb.environment import EVENT_FILE
from hpsearch.usercode.wandb.events import (
    TRANSACTION_LOG_PATTERN,
    EventFile,
    LoggedValues,
    MetricDefinition,
    WandbEvent,
    read_transaction_log,
)

# Each function takes the current summary, the new value, and the count of values including the new one.
# If a metric has several aggregations, the first in this order is used.
AGGREGATIONS: dict[str, Callable[[float, float, int], float]] = {
    "last": lambda summary, value, count: value,
    "mean": lambda summary, value, count: summary + (value - summary) / count,
    "min": lambda summary, value, count: min(summary, value),
    "max": lambda summary, value, count: max(summary, value),
    "first": lambda summary, value, count: summary,
}


def select_aggregation(key: str, direction: Direction, definitions: Iterable[MetricDefinition]) -> str:
    """Return the aggregation that `definitions` select for `key`, preferring the one that optimizes `direction`.

    A definition by name takes precedence over a glob, and a longer glob over a shorter one.
    """
    aggregations_by_name: dict[str, list[str]] = {}
    for name, aggregations, overwrite in definitions:
        aggregations_by_name[name] = aggregations + ([] if overwrite else aggregations_by_name.get(name, []))
    globs = [name for name in aggregations_by_name if name.endswith("*") and key.startswith(name[:-1])]
    definition_name = key if key in aggregations_by_name else max(globs, key=len, default=key)
    aggregations = aggregations_by_name.get(definition_name, [])
    optimum = "min" if direction == "minimize" else "max"
    if optimum in aggregations or "best" in aggregations:
        return optimum
    return next((name for name in AGGREGATIONS if name in aggregations), "last")


class RunningSummary:
    """Computes the `aggregation` of the values of `source_key`, continuing from a `summary` of `count` values."""

    def __init__(self, source_key: str, aggregation: str, summary: float = math.nan, count: int = 0) -> None:
        self.source_key, self.aggregation = source_key, aggregation
        self._state = self._state_before_row = summary, count
        self._row: str | None = None

    def add_value(self, value: float, row: str) -> float:
        """Add `value`, which replaces an earlier value in the same history `row`, and return the new summary."""
        if not math.isfinite(value):
            return value  # the trial diverged
        if row != self._row:
            self._row, self._state_before_row = row, self._state
        summary, count = self._state_before_row
        self._state = AGGREGATIONS[self.aggregation](summary, value, count + 1) if count else value, count + 1
        return self._state[0]


class SummaryReader(MetricReader):
    """Reads metrics by exact key. Each key in `summaries` is reported as its running summary."""

    def __init__(self, query: MetricQuery, print_order: PrintOrder, summaries: dict[str, RunningSummary]) -> None:
        super().__init__(query, print_order, uses_exact_keys=True)
        self._summaries = summaries
        summary = summaries.get(query.metric)
        self._selects_single_value = bool(summary and summary.aggregation in ("min", "max", "first"))
        self._source_indexes: list[int] = []  # for each report, the index of the report that set its summary
        self._latest_report: tuple[float, Metrics] | None = None

    def add_values(self, event: LoggedValues) -> None:
        values = dict(event.values)
        for key, summary in self._summaries.items():
            if event.row and summary.source_key in event.values:
                values[key] = summary.add_value(event.values[summary.source_key], event.row)
        self.add_line(parse_record(values if event.step is None else {"_step": event.step} | values))

    def read_new_reports(self) -> Iterator[tuple[float, Metrics]]:
        """Yield the new reports. While a minimum or maximum is unchanged, repeat the metrics logged with it."""
        for report in super().read_new_reports():
            index = len(self.emitted_reports) - 1
            del self._source_indexes[index:]
            if index and self._selects_single_value and self._latest_report and self._latest_report[0] == report[0]:
                index = self._source_indexes[-1]
            else:
                self._latest_report = report
            self._source_indexes.append(index)
            yield self._latest_report

    def get_secondary_metrics(self, index: int) -> Metrics:
        return super().get_secondary_metrics(self._source_indexes[index])

    def format_scored_line(self, index: int) -> str:
        return super().format_scored_line(self._source_indexes[index])


class WandbLog:
    """Reads the wandb calls of `job` as a metric source.

    If `summary_direction` is set, `define_metric` selects the aggregation of `query.metric`.
    """

    def __init__(
        self, job: Job, query: MetricQuery, print_order: PrintOrder, summary_direction: Direction | None
    ) -> None:
        self._query, self._print_order, self._summary_direction = query, print_order, summary_direction
        self._earlier_curve = job.resumed_trial.curve if job.resumed_trial else []
        self._directory = Path(job.directory)
        self._event_file = EventFile(self._directory / EVENT_FILE)
        self._stale_logs = set(self._directory.glob(TRANSACTION_LOG_PATTERN))
        self._logged_values: list[LoggedValues] = []
        self._definitions: list[MetricDefinition] = []
        self._logged_keys: set[str] = set()
        self._sources: dict[str, tuple[str, str]] = {}
        self._reader: SummaryReader | None = None

    def poll_reader(self, has_exited: bool) -> SummaryReader | None:
        """Read new events, and return the reader that holds them, or None while the metric has not been logged.

        A new reader is returned when the metric's aggregation changes, which invalidates the earlier reports. If
        `has_exited` is true and the event file lacks the metric, the transaction log is read.
        """
        self._add_events(self._event_file.read_new_events())
        if has_exited and not self._reader:
            self._logged_values.clear()  # the transaction log has these events too
            for path in sorted(set(self._directory.glob(TRANSACTION_LOG_PATTERN)) - self._stale_logs):
                self._add_events(read_transaction_log(path))
        return self._reader

    def create_missing_metric_error(self) -> TrialError | None:
        """Return the error for a script that logged other keys but not the metric, or None if it logged no key."""
        if not self._logged_keys:
            return None
        metric = self._query.metric
        return TrialError(
            f"The command logged no key '{metric}' to wandb. {format_suggestion(metric, sorted(self._logged_keys))}"
        )

    def _add_events(self, events: list[WandbEvent]) -> None:
        new_values = [event for event in events if isinstance(event, LoggedValues)]
        self._logged_values += new_values
        self._definitions += [event for event in events if isinstance(event, MetricDefinition)]
        self._logged_keys.update(key for event in new_values for key in event.values)
        sources = self._resolve_sources()
        if self._query.metric not in sources and self._query.metric not in self._logged_keys:
            return
        if not self._reader or sources != self._sources:
            summaries = {key: RunningSummary(*source) for key, source in sources.items()}
            if (source := sources.get(self._query.metric)) and (curve := self._earlier_curve):
                summaries[self._query.metric] = RunningSummary(*source, curve[-1], len(curve))
            self._sources, self._reader = sources, SummaryReader(self._query, self._print_order, summaries)
            new_values = self._logged_values
        for event in new_values:
            self._reader.add_values(event)

    def _resolve_sources(self) -> dict[str, tuple[str, str]]:
        """Return the logged key and the aggregation of each metric that is a summary, such as `loss.min`."""
        sources, metric = {}, self._query.metric
        for key in {metric, *self._query.secondary_metrics} - self._logged_keys:
            source_key, _, aggregation = key.rpartition(".")
            if source_key in self._logged_keys and aggregation in AGGREGATIONS:
                sources[key] = source_key, aggregation
        if self._summary_direction and metric in self._logged_keys:
            sources[metric] = metric, select_aggregation(metric, self._summary_direction, self._definitions)
        return sources
