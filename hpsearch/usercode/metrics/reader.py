"""Convert a stream of lines into the metric reports that score a trial."""

import math
import re
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from hpsearch.core.task import AmbiguousMetricError, TrialError
from hpsearch.core.trial import Metrics
from hpsearch.usercode.metrics.lines import NUMBER_PATTERN, Field, LogLine, has_decimal_comma, parse_number
from hpsearch.usercode.metrics.names import SYNONYMS, MetricName, parse_metric_name
from hpsearch.usercode.metrics.output import OutputParser
from hpsearch.usercode.metrics.secondary_metrics import PrintOrder, SecondaryMetricTracker
from hpsearch.usercode.metrics.selection import create_ambiguity_error, select_series
from hpsearch.usercode.metrics.series import (
    MetricReport,
    MetricSeries,
    SeriesCollector,
    SeriesKey,
    build_series_name,
    compute_name_distance,
)

# A program with ambiguous output runs for this many more seconds, so that the error can show all of its line formats.
AMBIGUITY_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class MetricQuery:
    """The settings that determine which values a `MetricReader` reports.

    Attributes:
        metric: The name of the scored metric.
        pattern: A regular expression whose first group is the value. It replaces matching by name.
        line_filter: Text that a scored line must contain, in any letter case.
        epochs: The total number of epochs, if the config sets it.
        uses_last_report_only: Whether the score depends only on the last report.
        first_epoch: The number of epochs that an earlier process of this trial completed.
        secondary_metrics: The other metrics that the trial must report.
    """

    metric: str
    pattern: str | None = None
    line_filter: str | None = None
    epochs: int | None = None
    uses_last_report_only: bool = False
    first_epoch: int = 0
    secondary_metrics: tuple[str, ...] = ()


class MetricReader:
    """Reads the metric of one trial incrementally, from any source.

    A source calls `feed_text` or `add_line`, and finally `finish_input`. `read_new_reports` may be called at any time.

    Args:
        query: The metric to read.
        print_order: The order of secondary metrics in earlier trials. It is updated in place.
        uses_exact_keys: Whether a metric matches only a field with an identical label.

    Attributes:
        emitted_reports: The reports that `read_new_reports` has yielded since the last reset.
        was_reset: Whether earlier reports have become invalid. The consumer clears it after discarding them.
    """

    def __init__(
        self, query: MetricQuery, print_order: PrintOrder | None = None, uses_exact_keys: bool = False
    ) -> None:
        self.query = query
        self.emitted_reports: list[MetricReport] = []
        self.was_reset = False
        self._uses_exact_keys = uses_exact_keys
        self._metric_name = parse_metric_name(query.metric)
        self._value_pattern = re.compile(query.pattern) if query.pattern else None
        self._keyword_pattern = self._value_pattern or _compile_keyword_pattern(self._metric_name)
        self._parsers_by_stream: dict[int, OutputParser] = {}
        self._collector = SeriesCollector(self._metric_name)
        self._secondary_tracker = SecondaryMetricTracker(
            {} if print_order is None else print_order, query.secondary_metrics, uses_exact_keys
        )
        self._similar_lines = deque[str](maxlen=3)  # the last lines with the keyword but without the metric
        self._ambiguous_series: list[MetricSeries] = []
        self._ambiguous_since = math.inf
        self._line_number = 0
        self._max_counter_epoch = query.first_epoch
        self._next_report_index = 0
        self._emitted_epochs: set[int] = set()
        self._uses_decimal_comma = False
        self._is_input_finished = False

    def feed_text(self, stream: int, text: str) -> None:
        """Parse `text`, which is the next chunk of the output stream with the file descriptor `stream`."""
        if stream not in self._parsers_by_stream:
            keyword_pattern = re.compile(self._keyword_pattern.pattern, self._keyword_pattern.flags | re.M)
            self._parsers_by_stream[stream] = OutputParser(
                self._is_candidate, keyword_pattern, self.query.uses_last_report_only, self.query.metric
            )
        for output_line in self._parsers_by_stream[stream].parse_chunk(text):
            self.add_line(output_line.line, output_line.is_permanent)

    def add_line(self, line: LogLine, is_permanent: bool = True) -> None:
        """Add a parsed `line`. `is_permanent` is false if later output overwrites it on a terminal.

        Raises:
            AmbiguousMetricError: The metric's label is followed by two different numbers.
        """
        self._line_number += 1
        if not self._uses_decimal_comma and any(has_decimal_comma(field.value_text) for field in line.fields):
            self._uses_decimal_comma = True
            if any("," in report.value_text for report in self.emitted_reports):
                self._reset_reports()
        matches = list(self._find_matches(line))
        line = self._resolve_counter(line)
        self._collector.commit_finished_epochs(line, is_permanent and not matches)
        for index, (field, name_distance) in enumerate(matches):
            is_repeated = any(
                other.context == field.context and other.label == field.label for other, _ in matches[:index]
            )
            self._add_match(line, field, name_distance, is_permanent, index if is_repeated else 0)
        if not matches:
            self._secondary_tracker.record_line_metrics(line, self._line_number)
            if self._keyword_pattern.search(line.text):
                self._similar_lines.append(line.text.strip()[:200])

    def finish_input(self) -> None:
        """Parse the incomplete last line of each stream, and commit all pending reports."""
        for stream in self._parsers_by_stream:
            self.feed_text(stream, "\n")
        self._collector.commit_all_reports()
        self._is_input_finished = True

    def has_metric(self, line: LogLine) -> bool:
        """Return whether `line` contains a value of the metric."""
        return any(self._find_matches(line))

    def read_new_reports(self) -> Iterator[tuple[float, Metrics]]:
        """Yield the score and the line's metrics for each report that has not been yielded yet.

        If the selected series has changed, set `was_reset` and restart from the first report of the new series.

        Raises:
            AmbiguousMetricError: Several series match the metric equally well, or only test lines match it.
        """
        if self._collector.needs_selection:
            self._update_selection()
        self._check_ambiguity()
        series = self._collector.selected_series
        while series and self._next_report_index < len(series.reports) and not self._is_final_evaluation(series):
            report = series.reports[self._next_report_index]
            self._next_report_index += 1
            if report.line.epoch is not None:
                if report.line.epoch > (self.query.epochs or math.inf):
                    continue
                self._emitted_epochs.add(math.ceil(report.line.epoch))
            self.emitted_reports.append(report)
            score = parse_number(report.value_text, self._uses_decimal_comma)
            yield score, self._extract_other_metrics(report.line) | {self.query.metric: score}

    def get_secondary_metrics(self, index: int) -> Metrics:
        """Return the metrics from other lines that belong to the epoch of `emitted_reports[index]`."""
        value_texts = self._secondary_tracker.get_report_metrics(self.emitted_reports, index, self._is_input_finished)
        return {name: parse_number(text, self._uses_decimal_comma) for name, text in value_texts.items()}

    @property
    def completed_epoch_count(self) -> int:
        """The number of epochs that this process completed. If no epoch is printed, each report counts as one."""
        first_epoch = self.query.first_epoch
        last_epoch = self.emitted_reports[-1].line.epoch if self.emitted_reports else None
        if last_epoch is None:
            epoch_count = len(self.emitted_reports)
        else:
            has_initial_evaluation = 0 in self._emitted_epochs and last_epoch == self.query.epochs
            epoch_count = max(len(self._emitted_epochs) - has_initial_evaluation, math.floor(last_epoch) - first_epoch)
        return min(epoch_count, self.query.epochs - first_epoch) if self.query.epochs else epoch_count

    def format_scored_line(self, index: int) -> str:
        """Return the line of `emitted_reports[index]`, with notes on the reports and series that were ignored."""
        series, notes = self._collector.selected_series, []
        ignored_count = len(series.reports) - len(self.emitted_reports) if series else 0
        if ignored_count and self._is_input_finished:
            notes.append(f"{ignored_count} reading(s) after epoch {self.query.epochs} left out")
        if series and series.replaced_count:
            notes.append("the last such line of each epoch")
        other_series = [other for other in self._collector.series_by_key.values() if other is not series]
        if other_count := sum(bool(other.reports) for other in other_series):
            notes.append(f"{other_count} other kind(s) of line left out")
        text = " ".join(self.emitted_reports[index].line.text.split())[:300]
        return f"{text}  ({'; '.join(notes)})" if notes else text

    def create_missing_metric_error(self, metrics_path: str | None = None) -> TrialError:
        """Return the error for a command that reported no value in its output, or in the file `metrics_path`."""
        query = self.query
        examples = "".join(f"\nIt {'wrote' if metrics_path else 'printed'}: {text}" for text in self._similar_lines)
        if metrics_path:
            return TrialError(f"The command wrote no '{query.metric}' to {metrics_path}. Check 'metric:'.{examples}")
        expected = f"a line that matches '{query.pattern}'" if self._value_pattern else f"'{query.metric}: NUMBER'"
        return TrialError(
            f"The command never printed {expected}. Set 'metric:' to the name that it prints, 'metrics_from:' to a "
            f"file that it writes, or 'pattern:' to a regular expression such as 'final loss (\\S+)'.{examples}"
        )

    def _reset_reports(self) -> None:
        self.emitted_reports = []
        self._next_report_index = 0
        self._emitted_epochs = set()
        self.was_reset = True

    def _is_candidate(self, line: LogLine) -> bool:
        """Return whether `line`, or a line that differs from it only in its digits, may contain the metric."""
        if self._value_pattern or self.has_metric(line):
            return True
        metric_name = self._metric_name._replace(words=tuple(filter(str.isalpha, self._metric_name.words)))
        return any(compute_name_distance(metric_name, _remove_digits(field)) is not None for field in line.fields)

    def _find_matches(self, line: LogLine) -> Iterator[tuple[Field, int]]:
        """Yield each field of `line` that matches the query, with its name distance."""
        if self.query.line_filter and self.query.line_filter.lower() not in line.text.lower():
            return
        if not self._value_pattern:
            for field in line.fields:
                if (name_distance := self._get_name_distance(field)) is not None:
                    yield field, name_distance
            return
        for match in self._value_pattern.finditer(line.text):
            matched_text = match[min(1, self._value_pattern.groups)] or ""
            if number := re.search(rf"(?i)(?<![a-z\d]){NUMBER_PATTERN}", matched_text):
                yield Field(self.query.metric, self._metric_name, self._metric_name.phase, number[0]), 0

    def _get_name_distance(self, field: Field) -> int | None:
        """Return 0 if `field` has the metric's spelling, 1 or 2 for an inexact match, and None for another metric."""
        if self._uses_exact_keys:
            return 0 if field.label == self.query.metric else None
        return compute_name_distance(self._metric_name, field)

    def _resolve_counter(self, line: LogLine) -> LogLine:
        """Return `line`, with `line.counter` converted to an epoch if the counter counts epochs.

        "[3/10]" counts epochs if `query.epochs` is 10 and the counter increases from 1. Otherwise it counts batches.
        """
        if not line.counter or line.is_progress_bar:
            return line
        count, total_count = line.counter
        if line.epoch is None and total_count == self.query.epochs and count <= self._max_counter_epoch + 1:
            self._max_counter_epoch = max(self._max_counter_epoch, count)
            return line._replace(epoch=count, counter=None)
        return line if self.query.epochs or self.query.uses_last_report_only else line._replace(counter=None)

    def _add_match(
        self, line: LogLine, field: Field, name_distance: int, is_permanent: bool, occurrence_index: int
    ) -> None:
        if field.alternative_text and field.alternative_text != field.value_text:
            raise _create_two_numbers_error(field, line)
        is_progress_bar = line.is_progress_bar and not self._value_pattern
        name = build_series_name(field)
        key = SeriesKey(
            name, field.phase, is_progress_bar, line.rank, occurrence_index, field.context, field.annotation
        )
        value = parse_number(field.value_text, self._uses_decimal_comma)
        report = MetricReport(field.value_text, value, line, self._line_number)
        if self._collector.add_report(key, field, name_distance, report, is_permanent):
            self._secondary_tracker.last_report_line_number = self._line_number
        if self._collector.was_split:
            self._collector.was_split = False
            self._reset_reports()

    def _update_selection(self) -> None:
        collector = self._collector
        series, self._ambiguous_series = select_series(
            list(collector.series_by_key.values()),
            self._metric_name,
            self._is_input_finished,
            self.query.uses_last_report_only,
        )
        if series is not collector.selected_series and self.emitted_reports:
            self._reset_reports()
        collector.selected_series, collector.needs_selection = series, False

    def _check_ambiguity(self) -> None:
        """Raise `AmbiguousMetricError` if the selection is ambiguous at EOF or for over `AMBIGUITY_TIMEOUT_SECONDS`."""
        if not self._ambiguous_series:
            self._ambiguous_since = math.inf
            return
        self._ambiguous_since = min(self._ambiguous_since, time.monotonic())
        if self._is_input_finished or time.monotonic() - self._ambiguous_since > AMBIGUITY_TIMEOUT_SECONDS:
            raise create_ambiguity_error(self._ambiguous_series, self.query.metric)

    def _is_final_evaluation(self, series: MetricSeries) -> bool:
        """Return whether the next report of `series` is the only one after the last epoch, and has no epoch or step.

        Two or more reports after the last epoch are ordinary reports.
        """
        line = series.reports[self._next_report_index].line
        remaining_epochs = self.query.epochs and self.query.epochs - self.query.first_epoch
        is_only_extra_report = self._next_report_index == remaining_epochs == len(series.reports) - 1
        return is_only_extra_report and line.epoch is None and line.step is None

    def _extract_other_metrics(self, line: LogLine) -> Metrics:
        fields_by_name = {
            self._secondary_tracker.resolve_metric_name(field, line): field
            for field in line.fields
            if self._get_name_distance(field) is None
        }
        return {
            name: parse_number(field.value_text, self._uses_decimal_comma)
            for name, field in fields_by_name.items()
            if name
        }


def _compile_keyword_pattern(metric_name: MetricName) -> re.Pattern[str]:
    """Return a pattern that matches the longest word of `metric_name` and the synonyms of that word."""
    keyword = max(metric_name.words or [""], key=len)
    spellings = [keyword, *(synonym for synonym, canonical in SYNONYMS.items() if canonical == keyword)]
    return re.compile("|".join(map(re.escape, spellings)), re.I)


def _remove_digits(field: Field) -> Field:
    name = parse_metric_name(re.sub(r"\d", "", field.label))
    return field._replace(name=name, prefix=re.sub(r"\d", "", field.prefix))


def _create_two_numbers_error(field: Field, line: LogLine) -> AmbiguousMetricError:
    first_pattern = f"{field.label}\\W+([-\\d.e]+)"
    second_pattern = f"{field.label}\\W+[-\\d.e]+\\W+([-\\d.e]+)"
    return AmbiguousMetricError(
        f"'{field.label}' is followed by two numbers, {field.value_text} and {field.alternative_text}. Set 'pattern:' "
        f"to '{first_pattern}' for the first, or to '{second_pattern}' for the second.\n{line.text.strip()[:300]}"
    )
