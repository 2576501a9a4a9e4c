"""Group the values of a metric into series, one for each combination of name, phase and line format."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hpsearch.usercode.metrics.lines import Field, LogLine
from hpsearch.usercode.metrics.names import HISTORICAL_QUALIFIERS, PHASES_BY_WORD, MetricName, Phase, parse_metric_name

MAX_SERIES_COUNT = 200
# The selection is repeated after each report of a series with fewer reports than this count. After that, it is repeated
# when the report count of an unselected series is a power of two.
RESELECTION_REPORT_COUNT = 20
# These words before a label do not denote a different metric, whereas "balanced" or "KL" does.
NEUTRAL_QUALIFIERS = {
    *("final", "mean", "average", "avg", "overall", "total", "cv", "current", "last"),
    *("the", "with", "set", "epoch", "step", *PHASES_BY_WORD),
}


class MetricReport(NamedTuple):
    """One value of the metric, with its text as printed, its line, and the 1-based number of that line."""

    value_text: str
    value: float
    line: LogLine
    line_number: int


class SeriesKey(NamedTuple):
    """The properties that all reports of a series have in common.

    `occurrence_index` distinguishes fields with the same label and context in one line.
    """

    name: str
    phase: Phase | None
    is_progress_bar: bool
    rank: int
    occurrence_index: int
    context: tuple[str, ...]
    annotation: str

    def is_variant_of(self, other: SeriesKey) -> bool:
        """Return whether this key and `other` differ at most in `context` and `annotation`."""
        return self[:-2] == other[:-2]


@dataclass(eq=False)
class MetricSeries:
    """The reports from the lines of one format.

    Attributes:
        name_distance: The result of `compute_name_distance` for the first field.
        name: The label, with a numbered prefix such as "top-1" if it has one.
        phase: The phase of the fields.
        context: The context of the fields.
        is_progress_bar: Whether the first line is a progress bar.
        is_qualified: Whether the label has a non-neutral prefix or an annotation, or the rank is not 0.
        reports: The committed reports.
        pending_report: The latest report, while a later line of the same epoch may still replace it.
        replaced_count: The number of pending reports that were replaced.
        report_keys: The epoch, step and value text of each committed report.
    """

    name_distance: int
    name: str
    phase: Phase | None
    context: tuple[str, ...]
    is_progress_bar: bool
    is_qualified: bool
    reports: list[MetricReport] = field(default_factory=list)
    pending_report: MetricReport | None = None
    replaced_count: int = 0
    report_keys: set[tuple[float | None, float | None, str]] = field(default_factory=set)

    def commit_pending_report(self) -> None:
        """Append `pending_report` to `reports`, unless it duplicates the epoch, step and value of a committed report.

        Such duplicates occur when several processes print the same result.
        """
        report, self.pending_report = self.pending_report, None
        if report is None:
            return
        key = report.line.epoch, report.line.step, report.value_text
        if key not in self.report_keys or key[:2] == (None, None) or self._is_after_last_report(report):
            self.report_keys.add(key)
            self.reports.append(report)

    def _is_after_last_report(self, report: MetricReport) -> bool:
        last_report = self.reports[-1]
        position, last_position = ((line.epoch or 0, line.step or 0) for line in (report.line, last_report.line))
        return position > last_position or (position == last_position and report.value_text != last_report.value_text)

    def is_next_epoch(self, line: LogLine) -> bool:
        """Return whether the epoch of `line` directly follows the epoch of the last report."""
        return bool(self.reports) and line.epoch is not None and self.reports[-1].line.epoch == line.epoch - 1


class SeriesCollector:
    """Assigns each report to its series, and commits it when no later line can replace it.

    Attributes:
        series_by_key: All series, in order of creation.
        selected_series: The series whose values are being reported. `MetricReader` sets this attribute.
        needs_selection: Whether a committed report may have changed the selection. `MetricReader` resets this flag.
        was_split: Whether a committed report has moved to another series. `MetricReader` resets this flag.
    """

    def __init__(self, metric_name: MetricName) -> None:
        self._metric_name = metric_name
        self.series_by_key: dict[SeriesKey, MetricSeries] = {}
        self.selected_series: MetricSeries | None = None
        self.needs_selection = False
        self.was_split = False
        # This maps each series whose last report has a different context to the key of that report.
        self._merged_keys: dict[MetricSeries, SeriesKey] = {}

    def commit_finished_epochs(self, line: LogLine, ends_redrawing: bool) -> None:
        """Commit each pending report whose epoch `line` ends.

        `ends_redrawing` is true if `line` is permanent and does not contain the metric.
        """
        for series in self.series_by_key.values():
            if series.pending_report and _ends_epoch(series.pending_report.line, line, ends_redrawing):
                self._commit_report(series)

    def add_report(
        self, key: SeriesKey, metric_field: Field, name_distance: int, report: MetricReport, is_permanent: bool
    ) -> bool:
        """Add `report` to the series for `key`. Return False if a new series would exceed `MAX_SERIES_COUNT`."""
        line = report.line
        series = self._resolve_series(key, line)
        if series is None:
            if len(self.series_by_key) == MAX_SERIES_COUNT:
                return False
            is_qualified = bool(line.rank) or _has_qualifier(self._metric_name, metric_field)
            series = MetricSeries(name_distance, key.name, key.phase, key.context, line.is_progress_bar, is_qualified)
            self.series_by_key[key] = series
        if series.pending_report and _restarts_counter(series.pending_report.line, line):
            self._commit_report(series)
        series.replaced_count += series.pending_report is not None
        series.pending_report = report
        is_within_epoch = line.counter and line.counter[0] < line.counter[1] and not line.is_progress_bar
        if is_permanent and not is_within_epoch and not (line.is_progress_bar and line.epoch is not None):
            self._commit_report(series)
        return True

    def commit_all_reports(self) -> None:
        for series in self.series_by_key.values():
            series.commit_pending_report()
        self.needs_selection = True

    def _resolve_series(self, key: SeriesKey, line: LogLine) -> MetricSeries | None:
        """Return the existing series that `line` continues, or None.

        A word such as "saved" in the lines of some epochs does not start a new series. If one epoch then has lines
        with and without that word, the series is split.
        """
        if series := self.series_by_key.get(key):
            merged_key = self._merged_keys.pop(series, None)
            if merged_key and series.reports[-1].line.epoch == line.epoch:
                self.series_by_key[merged_key] = replace(
                    series, context=merged_key.context, reports=[series.reports.pop()], report_keys=set()
                )
                self.was_split = True
            return series
        variants = [other for other_key, other in self.series_by_key.items() if other_key.is_variant_of(key)]
        if len(variants) == 1 and variants[0].is_next_epoch(line) and not line.counter and not line.is_progress_bar:
            self._merged_keys[variants[0]] = key
            return variants[0]
        return None

    def _commit_report(self, series: MetricSeries) -> None:
        series.commit_pending_report()
        report_count = len(series.reports)
        is_power_of_two = not report_count & (report_count - 1)
        if report_count < RESELECTION_REPORT_COUNT or (series is not self.selected_series and is_power_of_two):
            self.needs_selection = True


def _ends_epoch(pending_line: LogLine, line: LogLine, ends_redrawing: bool) -> bool:
    """Return whether `line` ends the epoch of `pending_line`, which is a progress bar or has a batch counter."""
    if line.epoch is not None:
        return line.epoch != pending_line.epoch
    return pending_line.epoch is None and ends_redrawing and (pending_line.is_progress_bar or not pending_line.counter)


def _restarts_counter(pending_line: LogLine, line: LogLine) -> bool:
    """Return whether the batch counter of `line` starts a new epoch after that of `pending_line`."""
    if pending_line.epoch is not None or not pending_line.counter or not line.counter:
        return False
    is_repeated = line.counter == pending_line.counter and not line.is_progress_bar
    return line.counter[0] < pending_line.counter[0] or is_repeated


def compute_name_distance(metric_name: MetricName, candidate: Field) -> int | None:
    """Return the name distance between the label of `candidate` and `metric_name`.

    The result is 0 for the same spelling, 1 for a synonym, 2 for the last key of a nested record, and None for
    another metric.
    """
    prefix_words = parse_metric_name(candidate.prefix).words
    if metric_name.phase != (candidate.phase if metric_name.phase else candidate.name.phase):
        return 0 if metric_name.normalized == candidate.name.normalized and not metric_name.phase else None
    for used_count in range(len(prefix_words) + 1):
        split_index = len(prefix_words) - used_count
        unused_words, words = prefix_words[:split_index], prefix_words[split_index:] + candidate.name.words
        if "".join(words) == "".join(metric_name.words) and HISTORICAL_QUALIFIERS.isdisjoint(unused_words[-1:]):
            # Suffixes are compared only if prefix words complete the label: val_loss is not the same as eval_loss.
            expected = (
                metric_name.normalized[-len(candidate.name.normalized) :] if used_count else metric_name.normalized
            )
            return 0 if expected == candidate.name.normalized and metric_name.phase == candidate.name.phase else 1
    last_key = parse_metric_name(candidate.label.rpartition(".")[2])
    return 2 if "." in candidate.label and last_key.words == metric_name.words else None


def build_series_name(metric_field: Field) -> str:
    """Return the label of `metric_field`, with its prefix if that contains a number, as "top-1" does."""
    numbered_prefix = re.search(r"(?i)(?:\btop \d+|\b[a-z][\w-]*\d[\w-]*)$", metric_field.prefix)
    return f"{numbered_prefix[0]} {metric_field.label}" if numbered_prefix else metric_field.label


def _has_qualifier(metric_name: MetricName, metric_field: Field) -> bool:
    """Return whether `metric_field` has an annotation, or a non-neutral word before the words of `metric_name`."""
    words = (*parse_metric_name(metric_field.prefix).words, *metric_field.name.words)[: -len(metric_name.words)]
    return bool(metric_field.annotation) or (
        bool(words) and words[-1].isalpha() and words[-1] not in NEUTRAL_QUALIFIERS
    )
