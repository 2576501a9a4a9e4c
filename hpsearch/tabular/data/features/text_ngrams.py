"""Count the hashed word and character n-grams of texts, with array operations on their code points.

Model files store these hashes, so the normalization, the tokens and the hash function must never change.

A token is a run of letters, digits and combining marks, or any other single character but whitespace. In a script that
is written without spaces, each character is a token. The word n-grams have 1 or 2 tokens. The character n-grams have 3
or 4 characters of the text, which is padded with a space at each end.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from hpsearch.tabular.io.table import normalize_category

MAX_CHARACTER_COUNT = 5000  # per text; the remainder is ignored
CHUNK_CHARACTER_COUNT = 100_000  # bounds the temporary memory, and keeps the arrays in the CPU cache
# These are the ranges of Thai, Lao, Burmese, Khmer, the Japanese kana and the Han characters.
UNSPACED_CHARACTERS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
CHARACTER_NGRAM_BIT = 1 << 31  # set in the hash of a character n-gram, and clear in that of a word n-gram
_SPACE, _LETTER, _DIGIT, _UNSPACED_LETTER, _SYMBOL = range(5)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NgramCounts(NamedTuple):
    """The n-grams of a chunk of texts, in compressed sparse column format with one column per distinct n-gram."""

    text_count: int
    hashes: np.ndarray  # uint32, sorted and distinct
    entry_counts: np.ndarray  # the number of texts that contain each of `hashes`
    text_indexes: np.ndarray  # one element per entry, ordered by hash
    counts: np.ndarray  # one element per entry: the occurrences of the n-gram in the text


def normalize_text(text: str) -> str:
    """Return the first MAX_CHARACTER_COUNT characters of `text` in NFKC form, case-folded, with single spaces.

    All spellings of one category have the same result, so it does not depend on which spelling a table has first.
    """
    text = unicodedata.normalize("NFKC", normalize_category(text)[:MAX_CHARACTER_COUNT])
    return " ".join(text.casefold().split())[:MAX_CHARACTER_COUNT]


def iter_text_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    """Yield the normalized `texts` in order, in lists of about CHUNK_CHARACTER_COUNT characters."""
    chunk, character_count = [], 0
    for text in map(normalize_text, texts):
        chunk.append(text)
        character_count += len(text) + 2
        if character_count >= CHUNK_CHARACTER_COUNT:
            yield chunk
            chunk, character_count = [], 0
    if chunk:
        yield chunk


def count_ngrams(texts: list[str], has_character_ngrams: bool) -> NgramCounts:
    """Return the word n-grams of the normalized `texts`, and their character n-grams if `has_character_ngrams`."""
    code_points, classes, text_indexes = _concatenate_texts(texts)
    token_hashes, token_starts = _hash_tokens(code_points, classes)
    keys = _compute_keys(token_hashes, text_indexes[token_starts], (1, 2), 0)
    if has_character_ngrams:
        # All digits are equal in a character n-gram, so that it describes the format of a price or a phone number.
        characters = np.where(classes == _DIGIT, ord("0"), code_points).astype(np.uint64)
        keys += _compute_keys(characters, text_indexes, (3, 4), CHARACTER_NGRAM_BIT)
    distinct_keys, counts = _count_runs(np.sort(np.concatenate(keys)))
    hashes, entry_counts = _count_runs((distinct_keys >> 32).astype(np.uint32))
    return NgramCounts(len(texts), hashes, entry_counts, distinct_keys.astype(np.int32), counts)


def compute_statistics(texts: list[str]) -> np.ndarray:
    """Return the length, word count, digit fraction and symbol fraction of the normalized `texts`, one row each."""
    _, classes, text_indexes = _concatenate_texts(texts)
    counts = np.bincount(5 * text_indexes.astype(np.int64) + classes, minlength=5 * len(texts)).reshape(-1, 5)
    lengths = counts.sum(axis=1) - 2
    word_counts = np.where(lengths > 0, counts[:, _SPACE] - 1, 0)
    return np.column_stack([lengths, word_counts, counts[:, [_DIGIT, _SYMBOL]] / np.maximum(lengths, 1)[:, None]])


@cache
def _classify_character(code_point: int) -> int:
    character = chr(code_point)
    if character == " ":
        return _SPACE
    if re.match(f"[{UNSPACED_CHARACTERS}]", character):
        return _UNSPACED_LETTER
    return {"L": _LETTER, "M": _LETTER, "N": _DIGIT}.get(unicodedata.category(character)[0], _SYMBOL)


def _concatenate_texts(texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the code point, the class and the text index of each character of `texts`, each padded with spaces."""
    code_points = np.frombuffer(f" {'  '.join(texts)} ".encode("utf-32-le", "surrogatepass"), "<u4")
    distinct_code_points = np.flatnonzero(np.bincount(code_points))
    class_by_code_point = np.zeros(distinct_code_points[-1] + 1, np.int8)
    class_by_code_point[distinct_code_points] = list(map(_classify_character, distinct_code_points.tolist()))
    text_indexes = np.repeat(np.arange(len(texts), dtype=np.uint64), [len(text) + 2 for text in texts])
    return code_points, class_by_code_point.take(code_points), text_indexes


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Return a bijective 64-bit hash of each of `values`, whose upper 32 bits depend on all input bits."""
    values = values * _MULTIPLIER
    values ^= values >> 32
    values *= _MULTIPLIER
    return values


def _hash_tokens(code_points: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the 64-bit hash and the start index of each token of `code_points`, whose classes are `classes`."""
    is_alphanumeric, is_visible = (classes == _LETTER) | (classes == _DIGIT), classes != _SPACE
    is_start = is_visible.copy()
    is_start[1:] &= ~(is_alphanumeric[1:] & is_alphanumeric[:-1])
    visible_code_points = code_points[is_visible]
    starts = np.flatnonzero(is_start[is_visible])
    offsets = np.arange(len(visible_code_points)) - np.repeat(starts, np.diff(starts, append=len(visible_code_points)))
    character_hashes = _mix_bits(_mix_bits((offsets << 21 | visible_code_points).astype(np.uint64)))
    return np.add.reduceat(character_hashes, starts), np.flatnonzero(is_start)


def _compute_keys(
    items: np.ndarray, text_indexes: np.ndarray, sizes: tuple[int, ...], type_bit: int
) -> list[np.ndarray]:
    """Return, for each of `sizes`, the key of each n-gram of that many `items` with equal `text_indexes`.

    The upper half of a key is the 31-bit hash of the n-gram plus `type_bit`, and the lower half is the text index.
    """
    keys, hashes = [], _mix_bits(items)
    for size in range(1, max(sizes) + 1):
        if size > 1:
            hashes = _mix_bits(hashes[:-1] + items[size - 1 :])
        if size in sizes:
            last_indexes = text_indexes[size - 1 :]
            is_in_one_text = text_indexes[: len(hashes)] == last_indexes
            keys.append(((hashes >> 33 | type_bit) << 32 | last_indexes)[is_in_one_text])
    return keys


def _count_runs(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct elements of `sorted_values`, and the count of each."""
    is_first = np.ones(len(sorted_values), bool)
    is_first[1:] = sorted_values[1:] != sorted_values[:-1]
    starts = np.flatnonzero(is_first)
    return sorted_values[starts], np.diff(starts, append=len(sorted_values))
