"""Fit and apply a TF-IDF weighting of hashed n-grams, and reduce its vectors to principal components."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hpsearch.tabular.data.features.text_ngrams import (
    CHARACTER_NGRAM_BIT,
    MAX_CHARACTER_COUNT,
    count_ngrams,
    iter_text_chunks,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_SHORT_TEXT_LENGTH = 200  # texts up to this mean length also have character n-grams
MAX_VOCABULARY_CHARACTER_COUNT = 8_000_000  # the vocabulary of a larger column is fitted on a sample of its texts
MIN_DOCUMENT_FREQUENCY = 2
# The components are fitted on a sample of the rows, and on the most frequent n-grams of that sample.
MAX_COMPONENT_ROW_COUNT = 5000
MIN_COMPONENT_DOCUMENT_FREQUENCY = 3
OVERSAMPLING_COUNT = 8
POWER_ITERATION_COUNT = 3
FIRST_COMPONENT_STD = 0.3


@dataclass(frozen=True, eq=False)
class TfidfVectorizer:
    """A vectorizer weights each n-gram of a text by (1 + log count) × IDF.

    The word n-grams and the character n-grams are normalized separately, and together have a norm of 1. The norm
    includes the n-grams outside the vocabulary, so that one known word does not dominate an unfamiliar text.
    """

    hashes: np.ndarray  # the sorted vocabulary
    idf: np.ndarray  # float16, one element per hash
    unseen_idf: float
    has_character_ngrams: bool

    def transform(self, texts: list[str]) -> csr_array:
        """Return the float32 vectors of the normalized `texts`, in shape (len(texts), len(hashes))."""
        from scipy.sparse import csc_array

        ngrams = count_ngrams(texts, self.has_character_ngrams)
        indexes = np.searchsorted(self.hashes, ngrams.hashes).clip(max=len(self.hashes) - 1)
        is_known = self.hashes[indexes] == ngrams.hashes
        idf = np.where(is_known, self.idf[indexes].astype(np.float32), np.float32(self.unseen_idf))
        weights = (1 + np.log(ngrams.counts, dtype=np.float32)) * np.repeat(idf, ngrams.entry_counts)
        word_entry_count = ngrams.entry_counts[ngrams.hashes < CHARACTER_NGRAM_BIT].sum()
        for entries in (slice(word_entry_count), slice(word_entry_count, None)):
            squared_norms = np.bincount(ngrams.text_indexes[entries], weights[entries] ** 2)
            norms = np.sqrt((1 + self.has_character_ngrams) * squared_norms).astype(np.float32)
            weights[entries] /= norms.take(ngrams.text_indexes[entries])
        column_starts = np.zeros(len(self.hashes) + 1, np.int32)
        column_starts[indexes[is_known] + 1] = ngrams.entry_counts[is_known]
        is_known_entry = np.repeat(is_known, ngrams.entry_counts)
        arrays = weights[is_known_entry], ngrams.text_indexes[is_known_entry], column_starts.cumsum(dtype=np.int32)
        return csc_array(arrays, shape=(len(texts), len(self.hashes))).tocsr()


class Projection(NamedTuple):
    """A projection maps TF-IDF vectors to `vectors[:, indexes] @ components - means`."""

    indexes: np.ndarray
    components: np.ndarray  # float16, of shape (len(indexes), component_count)
    means: np.ndarray


def fit_vectorizer(texts: Sequence[str], row_counts: np.ndarray, max_ngram_count: int) -> TfidfVectorizer | None:
    """Return a vectorizer for the `max_ngram_count` most frequent n-grams, or None if no n-gram is frequent enough.

    Each of the distinct `texts` counts as one document for each of its `row_counts` training rows.
    """
    codes = np.flatnonzero(row_counts)
    if len(codes) < 2:
        return None
    lengths = np.minimum([len(texts[code]) for code in codes.tolist()], MAX_CHARACTER_COUNT)
    has_character_ngrams = bool(lengths.mean() <= MAX_SHORT_TEXT_LENGTH)
    if (sample_size := int(len(codes) * MAX_VOCABULARY_CHARACTER_COUNT / max(lengths.sum(), 1))) < len(codes):
        codes = np.random.default_rng(0).choice(codes, sample_size, replace=False)
    chunk_hashes, chunk_frequencies, start = [], [], 0
    for chunk in iter_text_chunks(texts[code] for code in codes.tolist()):
        ngrams = count_ngrams(chunk, has_character_ngrams)
        entry_row_counts = row_counts[codes[start : start + len(chunk)]].take(ngrams.text_indexes)
        chunk_hashes.append(ngrams.hashes)
        chunk_frequencies.append(np.add.reduceat(entry_row_counts, ngrams.entry_counts.cumsum() - ngrams.entry_counts))
        start += len(chunk)
    hashes, hash_indexes = np.unique(np.concatenate(chunk_hashes), return_inverse=True)
    frequencies = np.bincount(hash_indexes, np.concatenate(chunk_frequencies))
    indexes = _select_most_frequent(frequencies, MIN_DOCUMENT_FREQUENCY, max_ngram_count)
    if not len(indexes):
        return None
    idf = 1 + np.log((1 + row_counts[codes].sum()) / (1 + np.append(frequencies[indexes], 1)))
    return TfidfVectorizer(hashes[indexes], idf[:-1].astype(np.float16), float(idf[-1]), has_character_ngrams)


def _select_most_frequent(frequencies: np.ndarray, min_frequency: int, max_count: int) -> np.ndarray:
    """Return the sorted indexes of at most `max_count` of the largest `frequencies` that reach `min_frequency`."""
    indexes = np.flatnonzero(frequencies >= min_frequency)
    return np.sort(indexes[np.argsort(-frequencies[indexes], kind="stable")[:max_count]]).astype(np.int32)


def fit_projection(
    vectors: csr_array, training_codes: np.ndarray, max_component_count: int, max_ngram_count: int
) -> Projection:
    """Return the leading principal components of `vectors[training_codes]`, by randomized subspace iteration.

    The components keep their relative variances, and the first has a standard deviation of FIRST_COMPONENT_STD. They
    use at most `max_ngram_count` n-grams, and there are fewer than `max_component_count` if the rank is lower.
    """
    rng = np.random.default_rng(0)
    sample = vectors[rng.permutation(training_codes)[:MAX_COMPONENT_ROW_COUNT]]
    indexes = _select_most_frequent(np.bincount(sample.indices), MIN_COMPONENT_DOCUMENT_FREQUENCY, max_ngram_count)
    if not (len(indexes) and max_component_count):
        return Projection(indexes[:0], np.zeros((0, 0), np.float16), np.zeros(0, np.float32))
    sample = sample[:, indexes]
    mean = sample.mean(axis=0)
    basis = rng.standard_normal((len(indexes), max_component_count + OVERSAMPLING_COUNT), np.float32)
    with threadpool_limits(1):  # the BLAS thread count changes the rounding
        for _ in range(POWER_ITERATION_COUNT):
            basis = np.linalg.qr(sample.T @ (sample @ basis - mean @ basis))[0]
        scores = (sample @ basis - mean @ basis).astype(float)
        variances, rotation = np.linalg.eigh(scores.T @ scores / len(scores))
        order = np.flatnonzero(variances > 1e-4)[::-1][:max_component_count]  # a vector's variance is up to 1
        components = (basis @ rotation[:, order] * FIRST_COMPONENT_STD / variances[order[:1]] ** 0.5).astype(np.float16)
        return Projection(indexes, components, mean @ components.astype(np.float32))
