"""Match the words of a column name, whatever its case and separators."""

import re

WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|#")


def match_name(pattern: str, name: str) -> bool:
    """Return whether the regular expression `pattern` matches whole words of the column name `name`.

    The words are in lower case and separated by single spaces, so `ClaimNb` and `CLAIM_NB` are both "claim nb".
    """
    return bool(re.search(rf"(?<!\S)({pattern})(?!\S)", " ".join(WORD_PATTERN.findall(name)).lower()))
