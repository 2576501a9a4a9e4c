"""Parse one line of a log, or one record of a metrics file, into labeled numbers with their phase, epoch and step."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hpsearch.usercode.metrics.names import PHASES_BY_WORD, MetricName, Phase, parse_metric_name

# This pattern matches 1,234.5 and 1,250,000, and also 0,25 with a decimal comma.
_NUMBER_WITH_COMMAS = r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+|(?![\d]|,\d))|\d+,\d+(?=\s|$|%)"
NUMBER_PATTERN = rf"[-+]?(?:(?:{_NUMBER_WITH_COMMAS}|\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf(?:inity)?\b)"
NUMERIC_CELL = re.compile(rf"(?i)\s*({NUMBER_PATTERN})\s*%?\s*")

_VALUE_WRAPPER = r"(?:(?:tensor|array|(?:np|numpy|jnp)\.float\d\d|tf\.Tensor)\(|[\[\"']){0,3}"
_WHITESPACE_SEPARATOR = (
    r"(?<!\btop)(?<!\bfold)\s+(?=[-+]?(?:\d*[.,]\d|\d+e|\d+/|\d+\s*(?:$|[,|;%])|\d+ +[a-z_]+[ :=]+[-\d]|nan\b|inf\b))"
)
FIELD = re.compile(
    r"(?i)(?<![^\W\d])(?<![/@])(?P<label>[^\W\d_][\w/.@-]{0,60}?)"
    r"(?: ?\((?P<annotation>[^\W\d][\w ]{0,12})\)| ?\(%\))?[\"']?"
    rf"(?:(?P<assignment>\s*[:=]\s*| is )(?P<wrapper>{_VALUE_WRAPPER})|{_WHITESPACE_SEPARATOR})"
    rf"(?P<value>{NUMBER_PATTERN})(?: ?/ ?(?P<denominator>\d+)\b(?!\.))?"
    rf"(?:%? ?\( *(?P<parenthesized>{NUMBER_PATTERN})(?P<percent>%)?\))?"
)
FOLLOWING_NUMBER = re.compile(rf"(?i)(?P<separator>/|,? +|,)(?P<value>{NUMBER_PATTERN})")

_PHASE = "|".join(sorted(PHASES_BY_WORD, key=len, reverse=True))
PHASE_WORD = re.compile(rf"(?i)(?<![\w/.-])({_PHASE})(?:[_-]?(?:\d+|set|data))?(?![\w/-]|\.\w)")
# This pattern matches "accuracy on the test set: 0.9" and "acc (val): 0.9".
PHASE_AFTER_LABEL = re.compile(
    rf"(?i)\b([a-z][\w@-]*)(?:(?: of [a-z ]{{1,30}})? on (?:the )?(?:\d+ )?({_PHASE})(?: [a-z]+)?"
    rf"| ?\(({_PHASE})\))(?= *[:=])"
)
# A tag such as "[val]" or "split=val" applies to the whole line, regardless of the tag's position.
PHASE_TAG = re.compile(rf"(?i)(?:[(\[]|\b(?:split|phase|mode|stage|set|on|on the)\W{{1,4}})({_PHASE})\b")

TRAILING_WORDS = re.compile(r"(?<![\w.])(?:[^\W_][\w'-]{0,30} ){0,6}$")
CONTEXT_WORD = re.compile(r"(?<![\w/.:-])[^\W\d_]+(?![\w/.-]*\d)")
TIMESTAMP_WORDS = {
    *("mon", "tue", "wed", "thu", "fri", "sat", "sun", "am", "pm"),
    *("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
}

EPOCH = re.compile(r"(?i)(?<![^\W\d])(?<!best )(?<!per )(?<!/)epoch\W{0,4}(\d+(?:\.\d+)?)(?:\s*/\s*\d+)?")
STEP = re.compile(r"(?i)(?<![\w/])(?:(?:global_)?step|iter|iteration|num_timesteps)\W{0,4}(\d+)(?:/\d+)?|^\[(\d+)\]\s")
RANK = re.compile(r"(?i)(?:^|\[)(?:(?:local_)?rank ?|default)(\d+)\b(?![.%])(?!: *\d)")
_SCORE_LABEL = (
    rf"(?:acc|correct|error)[\w@]* |\b(?!(?:{_PHASE}|batch|batches|progress|fold|step|epoch)\b)[a-z][\w@]*[:=] *"
)
# N/M is a batch counter, unless it is a score after a label (group 1) or a date before a time of day.
COUNTER = re.compile(rf"(?i)({_SCORE_LABEL})?(?<![\d/.])(\d+) ?/ *(\d+)(?![\d/.]| \d\d:\d\d)")
PROGRESS_BAR = re.compile(r"\d%\||[━█]{2}|\[=+>?\.*\]")

EPOCH_KEYS = ("epoch", "train/epoch")
STEP_KEYS = ("step", "_step", "global_step", "iter", "iteration")


class Field(NamedTuple):
    """One labeled number in a line.

    Attributes:
        label: The label as it was printed.
        name: The parsed `label`.
        phase: The phase in `name`, or else the phase of the line.
        value_text: The number as it was printed.
        prefix: The words directly before `label`, which may be part of the metric's name.
        context: The words that precede the field in its line, except labels. They identify the line's format.
        alternative_text: A second number that may be the value, as in "87.5 (70.0)" or "[0.3, 0.9]".
        is_assignment: Whether a colon, an equals sign or "is" precedes the value, and not only whitespace.
        annotation: The text in parentheses after `label`, as in "F1 (macro)".
    """

    label: str
    name: MetricName
    phase: Phase | None
    value_text: str
    prefix: str = ""
    context: tuple[str, ...] = ()
    alternative_text: str | None = None
    is_assignment: bool = True
    annotation: str = ""


class LogLine(NamedTuple):
    """A parsed line of output, or a record of a metrics file.

    Attributes:
        text: The text that is shown to the user, and that the settings `line` and `pattern` are matched against.
        fields: The labeled numbers, in order.
        epoch: The epoch that the line states, if any.
        step: The step that the line states, if any.
        counter: The completed count and the total count of a batch counter such as "3/10".
        is_progress_bar: Whether the line contains a progress bar.
        rank: The rank of the process that printed the line, in distributed training.
    """

    text: str
    fields: list[Field]
    epoch: float | None = None
    step: float | None = None
    counter: tuple[int, int] | None = None
    is_progress_bar: bool = False
    rank: int = 0


def parse_line(text: str, phase: Phase | None = None) -> LogLine:
    """Return the `LogLine` for the output line `text`. `phase` is the phase of the heading above the line."""
    if text.lstrip().startswith('{"'):
        try:
            return parse_record(json.loads(text), text, phase)
        except ValueError, RecursionError:
            pass
    epoch, step, rank, progress_bar = (pattern.search(text) for pattern in (EPOCH, STEP, RANK, PROGRESS_BAR))
    remainder = PHASE_AFTER_LABEL.sub(r"\2\3 \1", STEP.sub(" step ", EPOCH.sub(" epoch ", text)))
    counter = next((match for match in COUNTER.finditer(remainder) if not match[1]), None)
    if counter:
        remainder = f"{remainder[: counter.start()]}#{remainder[counter.end() :]}"
    fields = list(_parse_fields(remainder, phase))
    if counter and sum(bool(field.alternative_text) for field in fields) > 1:
        # An AverageMeter prints the value of the last batch, then the running mean.
        fields = [
            field._replace(value_text=field.alternative_text or field.value_text, alternative_text=None)
            for field in fields
        ]
    if progress_bar:
        # Only the title of a progress bar is constant between redraws.
        title = tuple(re.findall("[a-z]+", re.split(r"\d", text)[0].lower()))
        fields = [field._replace(context=title) for field in fields]
    return LogLine(
        text,
        fields,
        float(epoch[1]) if epoch else None,
        float(step[1] or step[2]) if step else None,
        (int(counter[2]), int(counter[3])) if counter else None,
        bool(progress_bar),
        int(rank[1]) if rank else 0,
    )


def _parse_fields(text: str, phase: Phase | None) -> Iterator[Field]:
    """Yield the fields of `text`. Each field has the phase `phase`, until a word in `text` names another phase."""
    context: tuple[str, ...] = ("{",) if text.lstrip().startswith("{") else ()
    previous_end = 0
    if phase_tag := not PHASE_WORD.search(PHASE_TAG.sub("", text)) and PHASE_TAG.search(text):
        phase = PHASES_BY_WORD[phase_tag[1].lower()]
    for match in FIELD.finditer(text):
        gap, previous_end = text[previous_end : match.start()], match.end()
        context += tuple(word for word in CONTEXT_WORD.findall(gap.lower()) if word not in TIMESTAMP_WORDS)
        label, prefix_match = match["label"], TRAILING_WORDS.search(gap[-130:])
        prefix_words = prefix_match[0].split() if prefix_match else []
        if phase_words := PHASE_WORD.findall(gap):
            phase = PHASES_BY_WORD[phase_words[-1].lower()]
        if prefix_words and PHASE_WORD.fullmatch(prefix_words[-1].removesuffix("'s")):
            label = f"{prefix_words.pop()} {label}"
        value_text, alternative_text = _extract_values(match, gap, label)
        name, prefix = parse_metric_name(label), " ".join(prefix_words)
        is_assignment, annotation = bool(match["assignment"]), match["annotation"] or ""
        yield Field(
            label, name, name.phase or phase, value_text, prefix, context, alternative_text, is_assignment, annotation
        )


def _extract_values(match: re.Match[str], gap: str, label: str) -> tuple[str, str | None]:
    """Return `Field.value_text` and `Field.alternative_text` for a `match` of `FIELD`, which follows the text `gap`."""
    value_text = match["value"]
    alternative_text = None if match["percent"] else match["parenthesized"]
    if match["denominator"] and value_text.isdigit() and int(match["denominator"]):
        value_text = match["parenthesized"] if match["percent"] else repr(int(value_text) / int(match["denominator"]))
    if following := FOLLOWING_NUMBER.match(match.string, match.end()):
        is_in_list = "[" in (match["wrapper"] or "") or re.search(
            r"[a-z], $", gap.removesuffix(label.partition(" ")[0] + " ")
        )
        if is_in_list or following["separator"] == "/":
            alternative_text = following["value"]
    return value_text, alternative_text


def parse_record(
    record: Mapping[str, Any], text: str = "", phase: Phase | None = None, section: str = "", source_name: str = ""
) -> LogLine:
    """Convert a structured record to a `LogLine`.

    Args:
        record: The values by key. A value may be a number, a number as text, a word or a nested mapping.
        text: The original text of the record. If it is empty, the text is generated from the numbers.
        phase: The phase of the keys that contain no phase word. A phase word among the values overrides it.
        section: The title of the table section that contains the record. It becomes the prefix of each field.
        source_name: The name of the record's file. Its words become part of the context of each field.
    """
    value_texts, context = {}, re.findall("[a-z]+", source_name.lower())
    for key, value in flatten_mapping(record):
        if isinstance(value, int | float) and not isinstance(value, bool):
            value_texts[key] = repr(value)
        elif isinstance(value, str) and (number := NUMERIC_CELL.fullmatch(value)):
            value_texts[key] = number[1]
        elif isinstance(value, str) and value.isalpha():
            phase = PHASES_BY_WORD.get(value.lower(), phase)
            context.append(value.lower())
    fields = []
    for key, value_text in value_texts.items():
        name = parse_metric_name(key)
        fields.append(Field(key, name, name.phase or phase, value_text, section, tuple(context)))
    text = text or "  ".join(f"{key}={value_text}" for key, value_text in value_texts.items())
    by_lowercase_key = {key.lower(): value_text for key, value_text in value_texts.items()}
    return LogLine(text, fields, _find_count(by_lowercase_key, EPOCH_KEYS), _find_count(by_lowercase_key, STEP_KEYS))


def _find_count(value_texts: Mapping[str, str], keys: tuple[str, ...]) -> float | None:
    """Return the value of the first of `keys` that is in `value_texts`, if it is a non-negative decimal number."""
    text = next((value_texts[key] for key in keys if key in value_texts), None)
    return float(text) if text and re.fullmatch(r"\d{1,15}(\.\d*)?", text) else None


def flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key, starting with `prefix`, and the value of each leaf of the nested `mapping`."""
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".strip(), value


def parse_number(text: str, uses_decimal_comma: bool) -> float:
    """Convert `text` to a float. The text "31,000" is 31000, or 31 if `uses_decimal_comma` is true."""
    is_decimal_comma = text.count(",") == 1 and "." not in text and (uses_decimal_comma or has_decimal_comma(text))
    return float(text.replace(",", "." if is_decimal_comma else ""))


def has_decimal_comma(text: str) -> bool:
    """Return whether the number `text` contains a comma that cannot be a thousands separator."""
    return "," in text and not re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text)
