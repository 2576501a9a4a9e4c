"""Distinguish text, such as names, tags and reviews, from keys and from plain categories, without using labels."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from hpsearch.tabular.data.features.text_ngrams import UNSPACED_CHARACTERS
from hpsearch.tabular.io.table import MISSING_CODE, Column, ColumnType

WORDS_STYLE = "words"  # the style of a categorical column that also has text features
SAMPLE_VALUE_COUNT = 1000
SAMPLE_CHARACTER_COUNT = 200  # per value
# A field is a word of a sentence, an element of a list, or one Chinese, Japanese or Thai character.
FIELD_PATTERN = re.compile(rf"[{UNSPACED_CHARACTERS}]|[^\s,;|/{UNSPACED_CHARACTERS}]+")
TOKEN_PATTERN = re.compile(r"[^\W_]+")
NON_HEX_LETTER_PATTERN = re.compile(r"[^\W\d_a-f]")
# These constants are mean field counts per distinct value.
MIN_PHRASE_FIELD_COUNT = 1.5
MIN_SENTENCE_FIELD_COUNT = 4
MIN_DISTINCT_COUNT = 11
MIN_DISTINCT_SENTENCE_COUNT = 6
MAX_PHRASE_DISTINCT_RATIO = 0.3  # above this many distinct values per row, phrases are not categories
MAX_CATEGORY_CHARACTER_COUNT = 500_000  # the limit for all values of a categorical column, which a model file stores
# A categorical column gets text features if it has this many values, and enough rows have a rare value.
MIN_PHRASE_DISTINCT_COUNT = 25
MAX_RARE_VALUE_ROW_COUNT = 20
MIN_RARE_ROW_FRACTION = 0.02
MAX_TEMPLATE_FRACTION = 0.9  # a token in more of the values is part of a template, such as "user" in "user_17"
MIN_WORD_CHARACTER_FRACTION = 0.4
MAX_RANDOM_COINCIDENCE_INDEX = 1.15  # the index is 1 for uniformly random letters, and about 1.7 for English


def has_text_features(column_type: ColumnType) -> bool:
    """Return whether a column of `column_type` is a source of text features."""
    return column_type.kind == "text" or (column_type.kind == "categorical" and column_type.style == WORDS_STYLE)


def convert_text_column(column: Column, has_key_name: bool) -> Column:
    """Return the categorical `column` with the kind "text", with WORDS_STYLE, or unchanged.

    The kind is "text" if the values consist of words and repeat too rarely to be categories. WORDS_STYLE marks
    categories that share words, such as lists of tags. If `has_key_name`, only sentences are converted.
    """
    counts = np.bincount(column.values[column.values != MISSING_CODE], minlength=1)
    codes = np.flatnonzero(counts)
    if len(codes) < MIN_DISTINCT_SENTENCE_COUNT:
        return column
    sample_codes = codes[:: 1 + len(codes) // SAMPLE_VALUE_COUNT]
    values = [column.categories[code][:SAMPLE_CHARACTER_COUNT] for code in sample_codes]
    fields = [FIELD_PATTERN.findall(value.casefold()) for value in values]
    has_sentences = _are_sentences(values, fields)
    if not has_sentences and (has_key_name or len(codes) < MIN_DISTINCT_COUNT):
        return column
    has_phrases = bool(np.mean(list(map(len, fields))) >= MIN_PHRASE_FIELD_COUNT)
    if not (has_sentences or (has_phrases and _have_shared_fields(fields)) or _are_words(values, has_phrases)):
        return column

    row_count, singleton_count = counts.sum(), np.sum(counts == 1)
    is_sparse_remark = has_sentences and singleton_count >= len(codes) / 4 and row_count < len(column.values) / 2
    has_many_phrases = has_phrases and len(codes) >= MIN_PHRASE_DISTINCT_COUNT
    has_rare_phrases = has_many_phrases and len(codes) > MAX_PHRASE_DISTINCT_RATIO * row_count
    is_too_long = has_sentences and sum(map(len, column.categories)) > MAX_CATEGORY_CHARACTER_COUNT
    if singleton_count > row_count / 2 or is_sparse_remark or has_rare_phrases or is_too_long:
        return replace(column, type=replace(column.type, kind="text"))
    has_rare_values = counts[counts <= MAX_RARE_VALUE_ROW_COUNT].sum() >= MIN_RARE_ROW_FRACTION * row_count
    if has_many_phrases and has_rare_values:
        return replace(column, type=replace(column.type, style=WORDS_STYLE))
    return column


def _are_sentences(values: list[str], fields: list[list[str]]) -> bool:
    """Return whether `values`, which consist of `fields`, have MIN_SENTENCE_FIELD_COUNT words on average.

    A decimal or hexadecimal number is not a word, and a path or a URL is one word.
    """
    word_counts = [
        1 if "/" in value and " " not in value else len(list(filter(NON_HEX_LETTER_PATTERN.search, value_fields)))
        for value, value_fields in zip(values, fields, strict=True)
    ]
    return bool(np.mean(word_counts) >= MIN_SENTENCE_FIELD_COUNT)


def _count_varying_tokens(tokens_by_value: list[list[str]]) -> dict[str, int]:
    """Return the number of lists in `tokens_by_value` that contain each token, except for the tokens of a template."""
    counts = Counter(token for tokens in tokens_by_value for token in set(tokens))
    return {token: count for token, count in counts.items() if count <= MAX_TEMPLATE_FRACTION * len(tokens_by_value)}


def _have_shared_fields(fields: list[list[str]]) -> bool:
    """Return whether the values, each a list in `fields`, are combinations of recurring fields, as tags are."""
    counts = _count_varying_tokens(fields).values()
    return sum(count for count in counts if count > 2) > 0.7 * sum(counts)


def _are_words(values: list[str], has_phrases: bool) -> bool:
    """Return whether `values` differ in words, unlike serial numbers, UUIDs, hashes and upper-case codes."""
    counts = _count_varying_tokens([TOKEN_PATTERN.findall(value.casefold()) for value in values])
    words = [token for token in counts if token.isalpha()]
    word_character_count = sum(len(word) * counts[word] for word in words)
    character_count = sum(len(token) * count for token, count in counts.items())
    if len(words) < MIN_DISTINCT_COUNT or word_character_count < MIN_WORD_CHARACTER_FRACTION * character_count:
        return False
    letters = "".join(words)
    if has_phrases or not letters.isascii():
        return True
    letter_counts = np.array(list(Counter(letters).values()))
    coincidence_index = len(letter_counts) * (letter_counts @ (letter_counts - 1)) / (len(letters) * (len(letters) - 1))
    return bool(coincidence_index > MAX_RANDOM_COINCIDENCE_INDEX) and not "".join(values).isupper()
