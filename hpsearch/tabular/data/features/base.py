"""Define `FeatureGenerator`, which derives new columns from the columns of a table.

To add a generator, subclass `FeatureGenerator` and add the class to `registry.GENERATOR_CLASSES`. The feature encoder
then encodes, stores and exports its outputs like any other column.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hpsearch.tabular.io.table import Column

if TYPE_CHECKING:
    from hpsearch.tabular.onnx_export import GraphBuilder


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """The training table that generators are fitted on. Each array but `training_rows` has one element per row.

    Attributes:
        columns: The feature columns, by name.
        training_rows: The indexes of the rows that at least one fold trains on. Only these rows may be fitted on.
        labels: Class indexes, or the values of a continuous target.
        class_count: The number of classes, or 0 for regression.
        fold_assignment: TRAIN_FOLD, TEST_FOLD, or the index of the fold that validates on the row.
        training_masks: Whether a fold trains on a row, of shape (fold_count, row_count), with at least one fold.
        blocks: The block for out-of-fold encoding. A block splits no group, and is a period if `is_time_ordered`.
        is_time_ordered: Whether the split is temporal.
    """

    columns: Mapping[str, Column]
    training_rows: np.ndarray
    labels: np.ndarray
    class_count: int
    fold_assignment: np.ndarray
    training_masks: np.ndarray
    blocks: np.ndarray
    is_time_ordered: bool


@dataclass(frozen=True)
class FittedGenerator:
    """A generator, with its outputs for the table that it was fitted on.

    Attributes:
        generator: The fitted generator.
        columns: The result of `generator.generate_columns` for that table.
        stacked_values: The values that replace `columns` outside the test rows, for each output that is fitted on
            labels. Such an output must be in `generator.unscaled_names`. An array is float32 of shape (fold_count,
            row_count). A fold's values depend only on the labels of its training rows, and no row's value depends on
            the labels of its own block.
    """

    generator: FeatureGenerator
    columns: dict[str, Column]
    stacked_values: dict[str, np.ndarray] = field(default_factory=dict)


class FeatureGenerator(ABC):
    """An immutable function from source columns to new numeric or categorical columns."""

    kind: ClassVar[str]  # stored in model files, so it must never change

    @classmethod
    @abstractmethod
    def fit_generators(cls, context: FitContext) -> Iterator[FittedGenerator]:
        """Yield a fitted generator for each column, or set of columns, of `context` that this class applies to."""

    @property
    @abstractmethod
    def source_names(self) -> Sequence[str]:
        """The names of the columns that this generator reads."""

    @property
    @abstractmethod
    def output_names(self) -> Sequence[str]:
        """The names of the generated columns, each a result of `format_output_name`."""

    @property
    def unscaled_names(self) -> Collection[str]:
        """The numeric outputs that have about unit scale already, and are encoded without scaling or bins."""
        return ()

    @abstractmethod
    def generate_columns(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Return the outputs for `columns`, by name. A row's outputs must not depend on the other rows."""

    @abstractmethod
    def serialize(self) -> tuple[Any, dict[str, np.ndarray]]:
        """Return a msgspec Struct from `storage.records`, and any arrays by name, which `deserialize` restores."""

    @classmethod
    @abstractmethod
    def deserialize(cls, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the generator that `serialize` stored. `metadata` holds builtin values that are not yet validated.

        Raises:
            ArchiveError, KeyError or msgspec.ValidationError: If the data is incomplete or inconsistent.
        """

    @abstractmethod
    def export_onnx(self, graph: GraphBuilder, inputs: Mapping[str, str]) -> dict[str, str]:
        """Add this generator's nodes to `graph`, and return the tensor name of each output.

        `inputs` maps each source column to its tensor. Every tensor has the shape (row_count, 1), and is float64 for a
        numeric column or a string for a categorical column.

        Raises:
            UserError: If ONNX cannot express the generator. The message names the source column.
        """


def format_output_name(source_name: str, feature_name: str) -> str:
    """Return the name of the generated column `feature_name` of the column `source_name`."""
    return f"{source_name} → {feature_name}"
