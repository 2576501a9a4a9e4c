"""Define the records of a model file (model.npz) and of a network's checkpoint (state-FOLD.npz).

A model file holds the array HEADER_ARRAY, which is a ModelHeaderRecord as JSON, and the arrays that the header names.
Fields are written in the order of their declaration. A field with a default is absent from an earlier format.
"""

import hashlib
from typing import Any, Literal

import numpy as np
from msgspec import Struct

MODEL_FORMAT = 3
NETWORK_FAMILY = "mlp"  # the family of every entry of `ModelHeaderRecord.networks`
HEADER_ARRAY = "header"
LabelType = Literal["text", "int", "float", "bool"]


class ColumnTypeRecord(Struct, forbid_unknown_fields=True):
    kind: Literal["numeric", "date", "time", "categorical", "text", "ignore"]
    style: str | None
    lenient: bool
    unit: str | None = None
    first_year: int = 1969
    missing: list[str] | None = None
    declared: bool = False
    sentinel: float | None = None
    utc_offsets: list[int | None] | None = None
    has_totals: bool = False


class NumericFeatureRecord(Struct, forbid_unknown_fields=True):
    name: str
    median: float
    spread: float
    mean: float
    deviation: float
    flag_missing: bool
    knots: list[float] = []
    repeated: list[float] = []
    origin: float = 0.0
    limits: list[float] = []


class CategoricalFeatureRecord(Struct, forbid_unknown_fields=True):
    name: str
    levels: list[str]
    has_other: bool
    rarer: list[str] = []
    embedded: int = 0
    new_share: float | None = None


class FeaturePairRecord(Struct, forbid_unknown_fields=True):
    first: int
    second: int
    keys: list[int]


class GeneratorRecord(Struct, forbid_unknown_fields=True):
    """Represent a feature generator. Its class defines and validates `metadata`."""

    kind: str
    metadata: Any
    arrays: list[str]  # each is stored under the result of `get_generator_array_name`


class EncoderRecord(Struct, forbid_unknown_fields=True):
    readings: dict[str, ColumnTypeRecord]
    numbers: list[NumericFeatureRecord]
    categories: list[CategoricalFeatureRecord]
    pairs: list[FeaturePairRecord] = []
    generators: list[GeneratorRecord] = []

    def __post_init__(self) -> None:
        if not all(0 <= index < len(self.categories) for pair in self.pairs for index in (pair.first, pair.second)):
            raise ValueError(f"`pairs` must index the {len(self.categories)} entries of `categories`")


class InputsRecord(Struct, forbid_unknown_fields=True):
    """Hold the input layout of a network. Each string is an array name from `get_input_array_name`."""

    numbers: int
    limit: int | float
    one_hots: str
    coded: str
    codes: str
    embedded: str
    embeddings: str


class LinkRecord(Struct, array_like=True, forbid_unknown_fields=True):
    centre: float
    spread: float
    mean: float
    deviation: float
    lowest: float
    highest: float


class NetworkRecord(Struct):
    activation: str
    normalised: list[bool]  # one entry per layer
    inputs: InputsRecord | None = None
    link: LinkRecord | None = None


class ExtrapolationRecord(Struct, forbid_unknown_fields=True):
    clipped_columns: list[int]
    lower_bounds: list[float]
    upper_bounds: list[float]
    time_column: int
    time_transform: tuple[float, float, float, float]
    slope: float
    growth: float
    min_value: float | None

    def __post_init__(self) -> None:
        if not len(self.clipped_columns) == len(self.lower_bounds) == len(self.upper_bounds):
            raise ValueError("`clipped_columns`, `lower_bounds` and `upper_bounds` must have the same length")


class PredictorRecord(Struct):
    """Represent a predictor of any model family. The family defines and validates `metadata`."""

    family: str
    metadata: Any
    extrapolation: ExtrapolationRecord | None = None


class ModelHeaderRecord(Struct):
    format: int
    classes: list[str]
    columns: list[str]
    encoding: EncoderRecord
    networks: list[NetworkRecord] = []  # the predictors of formats 1 and 2
    shares: list[float] = []  # empty means equal weights
    label_type: LabelType = "text"
    positive: int | None = None
    threshold: float | None = None
    predictors: list[PredictorRecord] = []

    def __post_init__(self) -> None:
        if self.predictors and self.networks:
            raise ValueError("`networks` must be empty in a file that has `predictors`")
        predictor_count = len(self.predictors or self.networks)
        if not predictor_count or not all(network.normalised for network in self.networks):
            raise ValueError("`networks` must hold at least one network, each with at least one layer")
        if self.shares and len(self.shares) != predictor_count:
            raise ValueError(f"`shares` must have {predictor_count} entries, got {len(self.shares)}")
        if self.positive is not None and not 0 <= self.positive < len(self.classes):
            raise ValueError(f"`positive` must index the {len(self.classes)} classes, got {self.positive}")


class LayerArrayNames(Struct):
    weights: str
    scale: str
    shift: str
    running_mean: str
    running_variance: str


class CheckpointRecord(Struct, kw_only=True):
    """Hold the arrays of one fold's checkpoint. Each is stored under its field name."""

    parameters: np.ndarray
    velocity: np.ndarray
    squares: np.ndarray
    statistics: np.ndarray
    average: np.ndarray | None = None
    steps: np.ndarray


def get_layer_array_names(network_index: int, layer_index: int) -> LayerArrayNames:
    prefix = f"{network_index}.{layer_index}"
    return LayerArrayNames(
        weights=f"{prefix}.weights",
        scale=f"{prefix}.scale",
        shift=f"{prefix}.shift",
        running_mean=f"{prefix}.running_mean",
        running_variance=f"{prefix}.running_variance",
    )


def get_generator_array_name(generator_index: int, name: str) -> str:
    return f"generator.{generator_index}.{name}"


def get_input_array_name(prefix: str, array: np.ndarray) -> str:
    """Return `prefix` with a content hash of `array`, so that an array that several networks use is stored once."""
    return f"{prefix}.{hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()[:16]}"
