"""Track the metrics outside the scored line, and associate their values with the scored epoch."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hpsearch.usercode.metrics.lines import Field, LogLine
from hpsearch.usercode.metrics.names import HISTORICAL_QUALIFIERS, PHASES_BY_WORD, parse_metric_name
from hpsearch.usercode.metrics.series import MetricReport

MAX_METRIC_COUNT = 20
NON_METRIC_LABELS = {
    *("epoch", "epochs", "max_epochs", "step", "steps", "global_step", "_step", "iter", "iteration", "batch"),
    *("eta", "version", "v_num", "seed", "rank", "pid", "port", "workers", "num_workers", "_timestamp"),
    *("from", "to", "using", *PHASES_BY_WORD),
}

# This maps each secondary metric to whether it is printed after the scored line of its epoch. A worker keeps the
# mapping between trials, because the output of a pruned trial may be too short to determine the order.
type PrintOrder = dict[str, bool]


class MetricOccurrence(NamedTuple):
    """One printed value of a secondary metric. `position` is the epoch and the step of its line."""

    line_number: int
    position: tuple[float | None, float | None]
    value_text: str


class SecondaryMetricTracker:
    """Records the values of up to `MAX_METRIC_COUNT` secondary metrics, and of all `required_names`.

    Args:
        print_order: The print order observed in earlier trials. The tracker updates it in place.
        required_names: The secondary metrics that the config names.
        uses_exact_keys: Whether one of `required_names` matches only an identical label.
    """

    def __init__(self, print_order: PrintOrder, required_names: Sequence[str], uses_exact_keys: bool) -> None:
        self._print_order = print_order
        self._uses_exact_keys = uses_exact_keys
        self._required_names = set(required_names)
        self._required_names_by_key = {_get_words_and_phase(name): name for name in required_names}
        self._occurrences: dict[str, list[MetricOccurrence]] = {}
        self.last_report_line_number = 0

    def resolve_metric_name(self, field: Field, line: LogLine) -> str | None:
        """Return the name under which `field` of `line` is stored, or None if `field` is not a metric.

        A metric that the config names gets the config's spelling, so "Latency (ms): 3" may be stored as latency_ms.
        """
        if self._uses_exact_keys and field.label in self._required_names:
            return field.label
        name = _build_default_name(field)
        if name is None or not self._required_names or self._uses_exact_keys:
            return name
        spellings = [name, f"{field.prefix.rpartition(' ')[2]} {name}"]
        unit_pattern = rf"{re.escape(field.label)} ?[(\[](\w+)|{re.escape(field.value_text)} ?([^\W\d]+)"
        if unit := re.search(unit_pattern, line.text):
            spellings.append(f"{name} {unit[1] or unit[2]}")
        matches = (self._required_names_by_key.get(_get_words_and_phase(spelling)) for spelling in spellings)
        return next(filter(None, matches), name)

    def record_line_metrics(self, line: LogLine, line_number: int) -> None:
        """Record the metrics in `line`, which does not contain the scored metric."""
        for field in line.fields:
            name = self.resolve_metric_name(field, line)
            is_metric = field.is_assignment or line.epoch is not None or line.step is not None or field.phase
            is_within_limit = name in self._occurrences or len(self._occurrences) < MAX_METRIC_COUNT
            if name and ((is_metric and is_within_limit) or name in self._required_names):
                occurrences = self._occurrences.setdefault(name, [])
                # Only the first and the last occurrence between two reports are needed.
                if len(occurrences) > 1 and occurrences[-2].line_number > self.last_report_line_number:
                    occurrences.pop()
                occurrences.append(MetricOccurrence(line_number, (line.epoch, line.step), field.value_text))

    def get_report_metrics(self, reports: list[MetricReport], index: int, is_input_finished: bool) -> dict[str, str]:
        """Return the value text of each secondary metric in the epoch of `reports[index]`.

        `is_input_finished` is true if the program ran to completion.
        """
        return {
            name: occurrence.value_text
            for name in self._occurrences
            if (occurrence := self._find_occurrence(name, reports, index, is_input_finished))
        }

    def _find_occurrence(
        self, name: str, reports: list[MetricReport], index: int, is_input_finished: bool
    ) -> MetricOccurrence | None:
        """Return the occurrence of the metric `name` that belongs to `reports[index]`, or None.

        Occurrences are matched by epoch and step, or else by line order.
        """
        occurrences, report = self._occurrences[name], reports[index]
        position = report.line.epoch, report.line.step
        if position != (None, None) and (matches := [item for item in occurrences if item.position == position]):
            return matches[-1]
        first_line, last_line = occurrences[0].line_number, occurrences[-1].line_number
        first_report_line, last_report_line = reports[0].line_number, reports[-1].line_number
        if first_line > last_report_line or (last_line < first_report_line and is_input_finished):
            # The metric describes the whole trial, as a model size does.
            return occurrences[-1]
        if is_input_finished or first_line > first_report_line:
            self._print_order[name] = last_line > last_report_line or not is_input_finished
        if self._print_order.get(name):
            end = reports[index + 1].line_number if index + 1 < len(reports) else last_line + 1
            return next((item for item in occurrences if report.line_number < item.line_number < end), None)
        start = reports[index - 1].line_number if index else 0
        return next((item for item in reversed(occurrences) if start < item.line_number < report.line_number), None)


def _get_words_and_phase(name: str) -> tuple[tuple[str, ...], str | None]:
    metric_name = parse_metric_name(name)
    return metric_name.words, metric_name.phase


def _build_default_name(field: Field) -> str | None:
    """Return the label of `field` with its phase and qualifier, or None if the field is not a metric."""
    if field.label.lower() in NON_METRIC_LABELS:
        return None
    if field.label.rpartition(".")[2] == "py":  # the file name and line number of a warning
        return None
    name = field.label.replace("'s", "").replace(" ", "_")
    if field.phase and not field.name.phase:
        name = f"{field.phase}_{name}"
    qualifier = field.prefix.rpartition(" ")[2].lower()
    return f"{qualifier}_{name}" if qualifier in HISTORICAL_QUALIFIERS else name
