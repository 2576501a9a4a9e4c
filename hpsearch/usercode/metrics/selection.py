"""Select the series that scores a trial. Series are never merged: one is selected, or the output is ambiguous."""

import math
import re
from typing import NamedTuple

from hpsearch.core.task import AmbiguousMetricError
from hpsearch.usercode.metrics.names import MetricName, parse_metric_name
from hpsearch.usercode.metrics.series import MetricReport, MetricSeries

MAX_COMPARED_REPORTS = 50  # the number of reports that are compared to detect a duplicate series
# A line with one of these words reports an evaluation before training.
UNTRAINED_MODEL_WORDS = {"initial", "before", "baseline", "sanity", "untrained"}


class SeriesSelection(NamedTuple):
    """The selected `series`, or None. The output is ambiguous if `ambiguous_series` is not empty."""

    series: MetricSeries | None
    ambiguous_series: list[MetricSeries]


def select_series(
    all_series: list[MetricSeries], metric_name: MetricName, is_input_finished: bool, accepts_final_line: bool
) -> SeriesSelection:
    """Return the selection among `all_series`: the series that holds the metric's values, or the ambiguous series.

    Args:
        all_series: The series whose labels match the metric.
        metric_name: The configured name of the metric.
        is_input_finished: Whether all lines have been read. Until then, a series with one report may still grow.
        accepts_final_line: Whether a single line after a per-epoch series takes precedence over that series.
    """
    all_series = [series for series in all_series if series.reports]
    min_distance = min((series.name_distance for series in all_series), default=0)
    candidates = closest_series = [series for series in all_series if series.name_distance == min_distance]
    if not metric_name.phase:
        # A test score is selected only if the metric's name contains the phase.
        candidates = [series for series in candidates if series.phase != "test" or len(series.reports) > 1]
        if not candidates or any(series.phase == "test" for series in candidates):
            return SeriesSelection(None, closest_series if candidates or is_input_finished else [])
    if len({(series.phase, _get_name_key(series.name)) for series in candidates}) > 1:
        return SeriesSelection(None, closest_series)
    candidates = [series for series in candidates if not series.is_qualified] or candidates
    return _select_line_format(candidates, is_input_finished, accepts_final_line)


def _select_line_format(
    candidates: list[MetricSeries], is_input_finished: bool, accepts_final_line: bool
) -> SeriesSelection:
    """Return the selection among `candidates`, which have the same name and phase but different line formats."""
    distinct_series = _remove_duplicate_series(candidates, is_input_finished)
    recurring_series = [series for series in distinct_series if len(series.reports) > 1]
    recurring_series = [series for series in recurring_series if not series.is_progress_bar] or recurring_series
    if len(recurring_series) > 1:
        return SeriesSelection(None, recurring_series)
    if recurring_series:
        single_series = _find_final_lines(candidates, recurring_series[0].reports[-1])
        if not (is_input_finished and accepts_final_line and single_series):
            return SeriesSelection(recurring_series[0], [])
    else:
        single_series = [series for series in distinct_series if UNTRAINED_MODEL_WORDS.isdisjoint(series.context)]
    remaining = [series for series in single_series if "final" in series.context] or single_series or distinct_series
    if is_input_finished and len(remaining) > 1:
        return SeriesSelection(None, remaining)
    return SeriesSelection(remaining[0] if remaining else None, [])


def _remove_duplicate_series(candidates: list[MetricSeries], is_input_finished: bool) -> list[MetricSeries]:
    """Return `candidates` by decreasing priority, without those that duplicate a series of higher priority."""
    distinct_series: list[MetricSeries] = []
    for series in sorted(candidates, key=_get_priority, reverse=True):
        if not any(_is_duplicate(series, other, is_input_finished) for other in distinct_series):
            distinct_series.append(series)
    return distinct_series


def _get_priority(series: MetricSeries) -> tuple[int, bool, int]:
    """Return a sort key for `series` that prefers more reports, then lines without progress bars, then more digits."""
    max_text_length = max(len(report.value_text) for report in series.reports[:MAX_COMPARED_REPORTS])
    return len(series.reports), not series.is_progress_bar, max_text_length


def _is_duplicate(series: MetricSeries, other: MetricSeries, is_input_finished: bool) -> bool:
    """Return whether `series` only repeats values of `other`, as the line "saving a model with loss 0.31" does."""
    reports = series.reports[: min(MAX_COMPARED_REPORTS, len(series.reports) - (not is_input_finished))]
    return all(any(_are_values_close(report, other_report) for other_report in other.reports) for report in reports)


def _find_final_lines(candidates: list[MetricSeries], last_report: MetricReport) -> list[MetricSeries]:
    """Return the `candidates` whose only report follows `last_report` and has another value or more digits.

    That report may equal an earlier one, as a mean over folds can.
    """
    return [
        series
        for series in candidates
        if len(series.reports) == 1
        and (report := series.reports[0]).line_number > last_report.line_number
        and (len(report.value_text) > len(last_report.value_text) or not _are_values_close(report, last_report))
    ]


def _are_values_close(first: MetricReport, second: MetricReport) -> bool:
    """Return whether the values of `first` and `second` are equal after rounding to the lower of their precisions."""
    decimal_count = min(len(re.split("[eE]", report.value_text)[0].partition(".")[2]) for report in (first, second))
    rounding_error = 0 if "e" in first.value_text + second.value_text else 0.51 * 10 ** -max(decimal_count, 2)
    return first.value_text == second.value_text or math.isclose(
        first.value, second.value, rel_tol=1e-9, abs_tol=rounding_error * (decimal_count > 0)
    )


def _get_name_key(name: str) -> tuple[object, ...]:
    """Return the words and numbers of `name`. The numbers distinguish top-1 from top-5, and evaluation sets."""
    return parse_metric_name(name).words, *re.findall(r"\d+", name)


def create_ambiguity_error(ambiguous_series: list[MetricSeries], metric: str) -> AmbiguousMetricError:
    """Return an error for `metric` with the last line of each of `ambiguous_series` and a setting that resolves it."""
    is_test_only = {series.phase for series in ambiguous_series} == {"test"}
    reason = "occurs only on test lines" if is_test_only else "matches several series of values"
    texts = dict.fromkeys(series.reports[-1].line.text.strip()[:200] for series in ambiguous_series)
    examples = "".join(f"\n  {text}" for text in list(texts)[:8])
    return AmbiguousMetricError(f"The metric '{metric}' {reason}. {_format_remedy(ambiguous_series, metric)}{examples}")


def _format_remedy(ambiguous_series: list[MetricSeries], metric: str) -> str:
    """Return a sentence that names the setting which selects one of `ambiguous_series`."""
    phases = {series.phase for series in ambiguous_series}
    if not parse_metric_name(metric).phase and (len(phases) > 1 or "test" in phases):
        settings = [f"'metric: {phase}_{metric}'" for phase in ("val", "train", "test") if phase in phases]
        warning = " Selecting trials by the test set makes the test score optimistic." if "val" not in phases else ""
        alternative = ", or 'line:' to text that occurs only in the intended line" if None in phases else ""
        return f"Set {' or '.join(settings)}{alternative}.{warning}"
    if len({_get_name_key(series.name) for series in ambiguous_series}) > 1:
        names = dict.fromkeys(series.name for series in ambiguous_series)
        return "Set " + " or ".join(f"'metric: {name}'" for name in names) + "."
    if len({series.reports[0].line_number for series in ambiguous_series}) == 1:
        return f"Set 'pattern:' to a regular expression that matches one value, such as 'valid.*{metric}: (\\S+)'."
    example = ""
    for series in ambiguous_series:
        other_contexts = (other.context for other in ambiguous_series if other is not series)
        if unique_words := set(filter(str.isalpha, series.context)).difference(*other_contexts):
            example = f", such as 'line: {min(unique_words)}'"
            break
    return f"Set 'line:' to text that occurs only in the intended line{example}."
