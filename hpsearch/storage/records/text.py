"""Define the records of a text feature generator, which model files and table state files store."""

import numpy as np
from msgspec import Struct


class TextGeneratorRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    column: str
    has_character_ngrams: bool
    has_statistics: bool
    unseen_idf: float  # the inverse document frequency of an n-gram that is not in the vocabulary


class TextArraysRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    """Hold the arrays of a text generator. Each is stored under its field name."""

    hashes: np.ndarray  # uint32, sorted, of shape (ngram_count,)
    idf: np.ndarray  # float16, of shape (ngram_count,)
    component_indexes: np.ndarray  # int32: the indexes into `hashes` of the rows of `components`
    components: np.ndarray  # float16, of shape (len(component_indexes), component_count)
    component_means: np.ndarray  # float32, of shape (component_count,)
    coefficients: np.ndarray  # float16, of shape (ngram_count, score_count)

    def __post_init__(self) -> None:
        indexes = self.component_indexes
        if not (
            self.hashes.dtype == np.uint32
            and self.hashes.ndim == self.component_means.ndim == indexes.ndim == 1
            and self.coefficients.ndim == 2
            and self.hashes.shape == self.idf.shape == self.coefficients.shape[:1] != (0,)
            and self.components.shape == indexes.shape + self.component_means.shape
            and indexes.dtype == np.int32
            and np.all((indexes >= 0) & (indexes < len(self.hashes)))
        ):
            raise ValueError("the arrays of a text generator have inconsistent shapes, types or indexes")
