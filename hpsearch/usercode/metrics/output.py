"""Parse a program's output stream incrementally, including redrawn progress bars, tables and headings.

The parser must process megabytes of output per second, so it skips lines that cannot affect a result.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hpsearch.core.files import ANSI_ESCAPE_PATTERN
from hpsearch.usercode.metrics.lines import NUMERIC_CELL, LogLine, parse_line, parse_record
from hpsearch.usercode.metrics.names import PHASES_BY_WORD, WORD, Phase

MAX_LINE_LENGTH = 16_384
MAX_DIGIT_COUNT = 300
# In a chunk with more than this many lines, lines that differ only in their digits are deduplicated before parsing.
DEDUPLICATION_THRESHOLD = 40
# After this many parsed lines, only the lines that match the keyword pattern are parsed.
MAX_UNFILTERED_LINES = 50_000
MAX_CACHED_TEMPLATES = 50_000

CURSOR_UP = re.compile(r"\x1b\[\d*A")
OVERWRITE_MARKER = "\0"  # marks a line that later output overwrites on a terminal
_PHASE = "|".join(PHASES_BY_WORD)
HEADING = re.compile(
    rf"(?i)\W*(?:(?:final )?(?P<plain>{_PHASE})(?: (?:results|metrics|set|scores|error))?"
    rf"|(?P<testing>testing)\b[a-z ]{{0,40}}"
    rf"|(?:evaluat|result|performance)[a-z ]{{0,40}} (?P<evaluated>{_PHASE})\b[a-z ]{{0,20}})\W*"
)
TABLE_BORDERS = ("|", "│", "┃")
CELL_SEPARATOR = re.compile(r"\s*[|│┃,;\t]\s*")


@dataclass
class OutputLine:
    """A parsed line of output. `is_permanent` is false if later output overwrites it on a terminal."""

    line: LogLine
    is_permanent: bool


class OutputParser:
    """An incremental parser for one output stream.

    Args:
        is_candidate: Returns whether a line may contain the metric, regardless of the line's digits.
        keyword_pattern: A fast filter that matches every line for which `is_candidate` is true.
        uses_last_report_only: Whether only the last candidate line is needed. If false, every candidate line is parsed.
        metric: The name of the metric.
    """

    def __init__(
        self,
        is_candidate: Callable[[LogLine], bool],
        keyword_pattern: re.Pattern[str],
        uses_last_report_only: bool,
        metric: str,
    ) -> None:
        self._is_candidate = is_candidate
        self._keyword_pattern = keyword_pattern
        self._uses_last_report_only = uses_last_report_only
        self._partial_line = ""
        self._parsed_line_count = 0
        self._relevance_by_template: dict[bytes, bool] = {}  # a template is a line without its digits
        self._column_names: list[str] = []
        self._table_header_text = ""
        self._table_section = ""
        self._heading_phase: Phase | None = None
        self._labels_under_heading: set[str] = set()
        self._heading_overrides_labels = False  # whether the heading's phase overrides the phase in a label
        # A name such as R^2 or mAP@[.5:.95] is not a valid label, so each occurrence is replaced before parsing.
        is_invalid_label = re.search(r"[^\w/.@ '-]| on ", metric)
        self._invalid_label_pattern = re.compile(re.escape(metric), re.I) if is_invalid_label else None
        self._replacement_label = "_".join(WORD.findall(metric))

    def parse_chunk(self, chunk: str) -> Iterator[OutputLine]:
        """Yield the lines that `chunk` completes. An incomplete last line is buffered until the next call."""
        texts = self._split_lines(chunk)
        for text in self._deduplicate_lines(texts) if len(texts) > DEDUPLICATION_THRESHOLD else texts:
            for line in self._parse_text(_truncate_line(text).replace(OVERWRITE_MARKER, "")):
                yield OutputLine(line, is_permanent=OVERWRITE_MARKER not in text)

    def _split_lines(self, chunk: str) -> list[str]:
        """Return the lines that `chunk` completes, with `OVERWRITE_MARKER` in place of cursor movements."""
        text = self._partial_line + chunk
        if "\x1b" in text:
            # A nested progress bar ends its line, and then moves the cursor up.
            text = ANSI_ESCAPE_PATTERN.sub("", CURSOR_UP.sub(OVERWRITE_MARKER, text))
        if "\x08" in text:
            text = re.sub("[\r\x08]+", "\r", text)
        # A final carriage return stays in the buffer, because the next chunk may start with a newline.
        text, carriage_return = (text[:-1], "\r") if text.endswith("\r") else (text, "")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", f"{OVERWRITE_MARKER}\n")
        *complete_lines, partial_line = text.split("\n")
        self._partial_line = partial_line[-MAX_LINE_LENGTH:] + carriage_return
        return complete_lines

    def _deduplicate_lines(self, texts: list[str]) -> Iterator[str]:
        """Yield `texts`, keeping only the last line of each template between two consecutive relevant lines.

        If only the last report is used, relevant lines are also deduplicated. Lines after a table header never are.
        """
        joined_text = "\n".join(texts)
        if self._should_skip_text(joined_text):
            return
        last_text_by_template: dict[bytes, str] = {}
        templates = joined_text.encode().translate(None, b"0123456789").split(b"\n")
        for template, text in zip(templates, texts, strict=True):
            is_relevant = self._relevance_by_template.get(template)
            if is_relevant is None:
                if len(self._relevance_by_template) > MAX_CACHED_TEMPLATES:
                    self._relevance_by_template.clear()
                is_relevant = self._relevance_by_template[template] = self._is_relevant(_truncate_line(text))
            if self._column_names or (is_relevant and not self._uses_last_report_only):
                yield from last_text_by_template.values()
                last_text_by_template.clear()
                yield text
            else:
                last_text_by_template.pop(template, None)
                last_text_by_template[template] = text
        yield from last_text_by_template.values()

    def _should_skip_text(self, text: str) -> bool:
        """Return whether `MAX_UNFILTERED_LINES` is exceeded and `text` cannot contain the metric."""
        return (
            self._parsed_line_count > MAX_UNFILTERED_LINES
            and not self._column_names
            and not self._keyword_pattern.search(text)
        )

    def _is_relevant(self, text: str) -> bool:
        """Return whether `text` may be a heading, part of a table, or a line that contains the metric."""
        if text.lstrip().startswith(TABLE_BORDERS) or HEADING.fullmatch(text):
            return True
        if not self._keyword_pattern.search(text):
            return False
        line = self._parse_line(text, None)
        return not line.fields or self._is_candidate(line)

    def _parse_text(self, text: str) -> Iterator[LogLine]:
        """Yield the `LogLine` objects parsed from `text`, and update the state of the current table and heading."""
        if self._should_skip_text(text):
            return
        self._parsed_line_count += 1
        if row := self._parse_table_row(text):
            yield row
            return
        if heading := HEADING.fullmatch(text):
            self._heading_phase = PHASES_BY_WORD[heading[str(heading.lastgroup)].lower()]
            self._labels_under_heading = set()
            self._heading_overrides_labels = heading.lastgroup == "evaluated" and self._heading_phase == "test"
            return
        for part in _split_concatenated_lines(text):
            line = self._parse_line(part, self._heading_phase)
            if self._heading_phase and self._ends_heading_block(line):
                self._heading_phase, line = None, self._parse_line(part, None)
            elif self._heading_phase and self._heading_overrides_labels:
                line = line._replace(fields=[field._replace(phase=self._heading_phase) for field in line.fields])
            yield line

    def _parse_line(self, text: str, phase: Phase | None) -> LogLine:
        if not self._invalid_label_pattern:
            return parse_line(text, phase)
        return parse_line(self._invalid_label_pattern.sub(self._replacement_label, text), phase)._replace(text=text)

    def _ends_heading_block(self, line: LogLine) -> bool:
        """Record the labels of `line`, and return whether `line` ends the block of the current heading.

        A heading applies to one block of results. Blank lines and horizontal rules may precede that block.
        """
        labels = {field.label for field in line.fields}
        if not labels:
            return bool(self._labels_under_heading) or any(map(str.isalpha, line.text))
        repeats_label = bool(labels & self._labels_under_heading)
        self._labels_under_heading |= labels
        return repeats_label or line.epoch is not None or line.step is not None

    def _parse_table_row(self, text: str) -> LogLine | None:
        """Return `text` as a record if it is a data row of a table, and otherwise None.

        If `text` is a table header or a section title, store it for the following rows.
        """
        has_border = text.lstrip().startswith(TABLE_BORDERS)
        if not (
            has_border or self._column_names or (self._keyword_pattern.search(text) and not re.search("[:=]", text))
        ):
            return None
        cells = _split_cells(text)
        is_numeric = [bool(NUMERIC_CELL.fullmatch(cell)) for cell in cells]
        numeric_count, column_count = sum(is_numeric), len(self._column_names)
        if len(cells) == column_count and 2 * numeric_count >= len(cells) > 0 and (numeric_count > 1 or is_numeric[0]):
            return parse_record(dict(zip(self._column_names, cells, strict=True)), text)
        if 2 * numeric_count >= column_count > len(cells) == numeric_count > 1 and not has_border:
            return parse_record(_align_cells(self._table_header_text, text), text)
        if len(cells) > 1 and not numeric_count and self._is_candidate(parse_record(dict.fromkeys(cells, 0))):
            self._column_names, self._table_header_text = cells, text
        elif has_border and len(cells) == 1 and cells[0].endswith("/"):
            # Stable-Baselines3 writes section titles in this format.
            self._table_section = cells[0].removesuffix("/")
        elif has_border and is_numeric == [False, True]:
            phase = PHASES_BY_WORD.get(self._table_section)
            return parse_record({cells[0]: cells[1]}, text, phase, "" if phase else self._table_section)
        return None


def _truncate_line(text: str) -> str:
    """Return the last `MAX_LINE_LENGTH` characters of `text`, replacing `MAX_DIGIT_COUNT` or more digits by "#"."""
    if len(text) <= MAX_DIGIT_COUNT:
        return text
    return re.sub(rf"\d{{{MAX_DIGIT_COUNT},}}", "#", text[-MAX_LINE_LENGTH:])


def _split_concatenated_lines(text: str) -> list[str]:
    """Split `text` where its first word repeats: concurrent processes may write two lines before either newline."""
    first_word = re.match(r"[^\d\s]{3,}", text)
    if not first_word or text.count(first_word[0]) < 2:
        return [text]
    return re.split(rf"(?<=[\d}}%])(?={re.escape(first_word[0])})", text)


def _split_cells(text: str) -> list[str]:
    text = text.strip().strip("|│┃ ")
    if CELL_SEPARATOR.search(text):
        return CELL_SEPARATOR.split(text)
    return re.split(r" {2,}", text) if re.search(r"[a-zA-Z] [a-zA-Z]", text) and "  " in text else text.split()


def _align_cells(header: str, row: str) -> dict[str, str]:
    """Return the cells of a `row` that has blank cells, each keyed by the title in `header` that it overlaps."""
    titles = list(re.finditer(r"\S+(?: \S+)*" if "  " in header else r"\S+", header))
    cells = list(re.finditer(r"\S+", row))
    return {
        title[0]: cell[0]
        for title in titles
        for cell in cells
        if cell.start() < title.end() and title.start() < cell.end()
    }
