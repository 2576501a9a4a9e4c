"""Generate numeric features from a text column: statistics, principal components of TF-IDF, and linear scores."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.storage.records.text import TextArraysRecord, TextGeneratorRecord
from hpsearch.tabular.data.features.base import FeatureGenerator, FitContext, FittedGenerator, format_output_name
from hpsearch.tabular.data.features.text_detection import has_text_features
from hpsearch.tabular.data.features.text_ngrams import compute_statistics, iter_text_chunks
from hpsearch.tabular.data.features.text_stacking import fit_stacked_model, get_score_count
from hpsearch.tabular.data.features.text_tfidf import Projection, TfidfVectorizer, fit_projection, fit_vectorizer
from hpsearch.tabular.io.table import MISSING_CODE, Column, ColumnType

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from hpsearch.tabular.onnx_export import GraphBuilder

STATISTIC_NAMES = ("length", "word count", "digit fraction", "symbol fraction")
MAX_COMPONENT_COUNT = 30
MAX_CATEGORY_COMPONENT_COUNT = 8  # for a categorical column, which has other encodings too
MIN_ROWS_PER_COMPONENT = 50
# The text columns share these limits equally. They bound the input width and the size of a model file.
MAX_TOTAL_COMPONENT_COUNT = 48
MAX_TOTAL_COMPONENT_NGRAM_COUNT = 8000
MAX_TOTAL_VOCABULARY_BYTES = 1_500_000


@dataclass(frozen=True, eq=False)
class TextGenerator(FeatureGenerator):
    """A text generator derives its outputs from each distinct value of the column `source_name`.

    A missing value has the outputs of an empty text.
    """

    kind = "text"

    source_name: str
    vectorizer: TfidfVectorizer
    projection: Projection
    coefficients: np.ndarray  # float16, of shape (ngram_count, score_count)
    has_statistics: bool

    @classmethod
    def fit_generators(cls, context: FitContext) -> Iterator[FittedGenerator]:
        """Yield a generator for each column of `context` that has text features and an n-gram that repeats."""
        names = [name for name, column in context.columns.items() if has_text_features(column.type)]
        return filter(None, (cls._fit_column(name, context, len(names)) for name in names))

    @classmethod
    def _fit_column(cls, name: str, context: FitContext, text_column_count: int) -> FittedGenerator | None:
        from scipy.sparse import vstack

        column = context.columns[name]
        texts = [*column.categories, ""]
        codes = np.where(column.values == MISSING_CODE, len(texts) - 1, column.values)
        training_codes = codes[context.training_rows]
        ngram_byte_count = 6 + 2 * get_score_count(context.class_count)  # a hash, an IDF and the coefficients
        max_ngram_count = MAX_TOTAL_VOCABULARY_BYTES // ngram_byte_count // text_column_count
        vectorizer = fit_vectorizer(texts, np.bincount(training_codes), max_ngram_count)
        if not vectorizer:
            return None
        chunks = list(iter_text_chunks(texts))
        vectors = vstack(list(map(vectorizer.transform, chunks)), format="csr")
        is_text = column.type.kind == "text"
        row_count = np.count_nonzero(column.values[context.training_rows] != MISSING_CODE)
        component_count = min(
            MAX_COMPONENT_COUNT if is_text else MAX_CATEGORY_COMPONENT_COUNT,
            min(MAX_TOTAL_COMPONENT_COUNT, int(row_count) // MIN_ROWS_PER_COMPONENT) // text_column_count,
        )
        projection = fit_projection(
            vectors, training_codes, component_count, MAX_TOTAL_COMPONENT_NGRAM_COUNT // text_column_count
        )
        model = fit_stacked_model(vectors, codes, context)
        generator = cls(name, vectorizer, projection, model.coefficients, has_statistics=is_text)
        columns = generator._build_columns(generator._compute_outputs(chunks, vectors), column)
        return FittedGenerator(generator, columns, dict(zip(generator._score_names, model.scores, strict=True)))

    @property
    def source_names(self) -> Sequence[str]:
        """The name of the text column."""
        return [self.source_name]

    @property
    def output_names(self) -> Sequence[str]:
        """The names of the statistics, the components and the scores, in this order."""
        statistic_names = STATISTIC_NAMES if self.has_statistics else ()
        return [*(format_output_name(self.source_name, name) for name in statistic_names), *self.unscaled_names]

    @property
    def unscaled_names(self) -> Collection[str]:
        """The names of the components and the scores, whose variances reflect their information."""
        return self._format_numbered_names("component", len(self.projection.means)) + self._score_names

    @property
    def _score_names(self) -> list[str]:
        return self._format_numbered_names("score", self.coefficients.shape[1])

    def _format_numbered_names(self, prefix: str, count: int) -> list[str]:
        return [format_output_name(self.source_name, f"{prefix} {index + 1}") for index in range(count)]

    def generate_columns(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Return the outputs for the column `source_name` of `columns`, by name."""
        column = columns[self.source_name]
        chunks = iter_text_chunks([*column.categories, ""])
        outputs = [self._compute_outputs([chunk], self.vectorizer.transform(chunk)) for chunk in chunks]
        return self._build_columns(np.hstack(outputs), column)

    @cached_property
    def _float32_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.projection.components.astype(np.float32), self.coefficients.astype(np.float32)

    def _compute_outputs(self, chunks: list[list[str]], vectors: csr_array) -> np.ndarray:
        """Return the outputs for the texts of `chunks`, which have `vectors`, in shape (output_count, text_count)."""
        components, coefficients = self._float32_matrices
        outputs = [vectors[:, self.projection.indexes] @ components - self.projection.means, vectors @ coefficients]
        if self.has_statistics:
            outputs.insert(0, np.vstack(list(map(compute_statistics, chunks))))
        return np.hstack(outputs, dtype=np.float32).T

    def _build_columns(self, outputs: np.ndarray, column: Column) -> dict[str, Column]:
        """Return the `outputs` for each row of `column`. MISSING_CODE indexes the last text, which is empty."""
        return {
            name: Column(ColumnType("numeric"), values[column.values])
            for name, values in zip(self.output_names, outputs, strict=True)
        }

    def serialize(self) -> tuple[Any, dict[str, np.ndarray]]:
        """Return a TextGeneratorRecord, and the fields of a TextArraysRecord."""
        record = TextGeneratorRecord(
            column=self.source_name,
            has_character_ngrams=self.vectorizer.has_character_ngrams,
            has_statistics=self.has_statistics,
            unseen_idf=self.vectorizer.unseen_idf,
        )
        arrays = TextArraysRecord(
            hashes=self.vectorizer.hashes,
            idf=self.vectorizer.idf,
            component_indexes=self.projection.indexes,
            components=self.projection.components,
            component_means=self.projection.means,
            coefficients=self.coefficients,
        )
        return record, msgspec.structs.asdict(arrays)

    @classmethod
    def deserialize(cls, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the generator that `serialize` stored as `metadata` and `arrays`."""
        record = msgspec.convert(metadata, TextGeneratorRecord)
        stored = msgspec.convert(dict(arrays), TextArraysRecord)
        return cls(
            record.column,
            TfidfVectorizer(stored.hashes, stored.idf, record.unseen_idf, record.has_character_ngrams),
            Projection(stored.component_indexes, stored.components, stored.component_means),
            stored.coefficients,
            record.has_statistics,
        )

    def export_onnx(self, graph: GraphBuilder, inputs: Mapping[str, str]) -> dict[str, str]:
        """Raise UserError, because ONNX has no operators for Unicode normalization and for these hashes."""
        setting = shlex.quote(f"trainer.columns.{self.source_name}=categorical")
        raise UserError(
            f"ONNX cannot express the text features of the column '{self.source_name}'. Use 'hpsearch predict' or "
            f"hpsearch.load_model, or search again with --ignore {shlex.quote(self.source_name)}"
            + ("." if self.has_statistics else f" or --set {setting}.")
        )
