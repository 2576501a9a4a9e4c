"""Normalize metric names, so that different spellings of one metric compare equal."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

type Phase = Literal["train", "val", "test"]

PHASES_BY_WORD: dict[str, Phase] = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validating", "eval", "evaluation", "evaluating", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SYNONYMS = {"accuracy": "acc", "avg": "average"}
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+|\d+")
# After one of these words, as in "best loss", the value does not belong to the current epoch.
HISTORICAL_QUALIFIERS = {"best", "previous", "prev", "lowest", "highest", "min", "max", "old"}


class MetricName(NamedTuple):
    """A parsed metric name.

    Attributes:
        normalized: The letters and digits of the name, in lower case.
        words: The words of the name without its phase, with `SYNONYMS` applied.
        phase: The phase that the name contains, if any.
    """

    normalized: str
    words: tuple[str, ...]
    phase: Phase | None


@lru_cache(maxsize=4096)
def parse_metric_name(label: str) -> MetricName:
    """Split `label` into its words and its phase.

    The labels "val_loss", "Validation loss", "Loss/val" and "valid_1's loss" all have the words ("loss",) and the
    phase "val".
    """
    words = [word.lower() for word in WORD.findall(label.replace("'s", ""))]
    normalized, phase = "".join(words), None
    phase_index = next(
        (index for index, word in enumerate(words) if word in PHASES_BY_WORD and (word != "dev" or index == 0)), None
    )
    if phase_index is not None and len(words) > 1:
        phase = PHASES_BY_WORD[words.pop(phase_index)]
        # Boosting libraries write the index of the evaluation set after the phase.
        if len(words) > phase_index + 1 and words[phase_index].isdigit():
            del words[phase_index]
    return MetricName(normalized, tuple(SYNONYMS.get(word, word) for word in words), phase)
