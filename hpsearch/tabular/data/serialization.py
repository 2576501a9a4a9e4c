"""Read and write the .npz container of model files and table state files, and convert encoders to and from records."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.files import open_atomic_writer
from hpsearch.storage.records.model import (
    HEADER_ARRAY,
    CategoricalFeatureRecord,
    ColumnTypeRecord,
    EncoderRecord,
    FeaturePairRecord,
    GeneratorRecord,
    NumericFeatureRecord,
    get_generator_array_name,
)
from hpsearch.tabular.data.features.base import FeatureGenerator
from hpsearch.tabular.data.features.registry import load_generator_class
from hpsearch.tabular.data.preprocessing import CategoricalFeature, FeatureEncoder, FeaturePair, NumericFeature
from hpsearch.tabular.io.arrays import CORRUPT_NPZ_ERRORS
from hpsearch.tabular.io.table import ColumnType


class ArchiveError(Exception):
    """An .npz archive is corrupt, or has an invalid header or a missing array. The message states the cause."""


def write_archive(path: Path, header: msgspec.Struct, arrays: Mapping[str, np.ndarray]) -> None:
    """Atomically write `header` as JSON, followed by `arrays`, to the .npz file `path`."""
    encoded_header = json.dumps(msgspec.to_builtins(header, enc_hook=np.generic.item)).encode()
    with open_atomic_writer(path) as stream:
        np.savez(stream, allow_pickle=False, **{HEADER_ARRAY: np.frombuffer(encoded_header, np.uint8), **arrays})


@contextmanager
def open_archive[Header](
    path: Path, header_type: type[Header], max_format: int
) -> Iterator[tuple[Header, Mapping[str, np.ndarray]]]:
    """Yield the header of the .npz file `path` as a `header_type`, and its arrays by name.

    Raises:
        ArchiveError: The file is corrupt, its header is invalid, or the caller reads an array that is absent.
        UserError: The file's format number is above `max_format`.
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            raw_header = json.loads(archive[HEADER_ARRAY].tobytes())
            if raw_header["format"] > max_format:
                raise UserError(
                    f"{path} has format {raw_header['format']}, newer than this hpsearch. Upgrade hpsearch."
                )
            yield msgspec.convert(raw_header, header_type), archive
    except KeyError as error:
        raise ArchiveError(f"missing entry: {error.args[0]}") from None
    except (msgspec.ValidationError, json.JSONDecodeError) as error:
        raise ArchiveError(f"invalid header: {error}") from None
    except CORRUPT_NPZ_ERRORS:  # NumPy's message would suggest unpickling the file
        raise ArchiveError("not an .npz file of the expected arrays") from None


def serialize_column_type(column_type: ColumnType) -> ColumnTypeRecord:
    """Return `column_type` as the record that model files and table state files store."""
    return ColumnTypeRecord(
        kind=cast(Any, column_type.kind),
        style=column_type.style,
        lenient=column_type.is_lenient,
        unit=column_type.unit,
        first_year=column_type.first_year,
        missing=None if column_type.missing_values is None else list(column_type.missing_values),
        declared=column_type.is_declared,
        sentinel=column_type.sentinel,
        utc_offsets=None if column_type.utc_offsets is None else list(column_type.utc_offsets),
        has_totals=column_type.has_totals,
    )


def deserialize_column_type(record: ColumnTypeRecord) -> ColumnType:
    """Return the column type that `record` stores."""
    return ColumnType(
        kind=record.kind,
        style=record.style,
        is_lenient=record.lenient,
        unit=record.unit,
        first_year=record.first_year,
        missing_values=record.missing,
        is_declared=record.declared,
        sentinel=record.sentinel,
        utc_offsets=record.utc_offsets,
        has_totals=record.has_totals,
    )


def serialize_encoder(encoder: FeatureEncoder) -> tuple[EncoderRecord, dict[str, np.ndarray]]:
    """Return `encoder` as the record and the arrays that model files and table state files store."""
    generator_records, arrays = [], dict[str, np.ndarray]()
    for index, generator in enumerate(encoder.generators):
        metadata, generator_arrays = generator.serialize()
        generator_records.append(GeneratorRecord(generator.kind, metadata, list(generator_arrays)))
        arrays |= {get_generator_array_name(index, name): array for name, array in generator_arrays.items()}
    record = EncoderRecord(
        readings={name: serialize_column_type(column_type) for name, column_type in encoder.column_types.items()},
        numbers=[
            NumericFeatureRecord(
                name=feature.name,
                median=feature.median,
                spread=feature.asinh_scale,
                mean=feature.mean,
                deviation=feature.std,
                flag_missing=feature.has_missing_indicator,
                knots=feature.knots,
                repeated=feature.discrete_values,
                origin=feature.offset,
                limits=feature.training_range,
            )
            for feature in encoder.numeric_features
        ],
        categories=[
            CategoricalFeatureRecord(
                name=feature.name,
                levels=feature.one_hot_categories,
                has_other=feature.has_other,
                rarer=feature.infrequent_categories,
                embedded=feature.embedded_count,
                new_share=feature.unseen_fraction,
            )
            for feature in encoder.categorical_features
        ],
        pairs=[
            FeaturePairRecord(first=pair.first_index, second=pair.second_index, keys=pair.keys)
            for pair in encoder.feature_pairs
        ],
        generators=generator_records,
    )
    return record, arrays


def deserialize_encoder(record: EncoderRecord, arrays: Mapping[str, np.ndarray]) -> FeatureEncoder:
    """Return the encoder that `record` and `arrays` store, or raise ArchiveError if its columns are inconsistent."""
    generators = [_deserialize_generator(entry, index, arrays) for index, entry in enumerate(record.generators)]
    feature_names = {feature.name for feature in record.numbers} | {feature.name for feature in record.categories}
    feature_names -= {name for generator in generators for name in generator.output_names}
    if feature_names.union(*(generator.source_names for generator in generators)) != record.readings.keys():
        raise ArchiveError("invalid header: the features must use exactly the columns of `readings`")
    return FeatureEncoder(
        column_types={name: deserialize_column_type(column_type) for name, column_type in record.readings.items()},
        numeric_features=[
            NumericFeature(
                name=feature.name,
                median=feature.median,
                asinh_scale=feature.spread,
                mean=feature.mean,
                std=feature.deviation,
                has_missing_indicator=feature.flag_missing,
                knots=feature.knots,
                discrete_values=feature.repeated,
                offset=feature.origin,
                training_range=feature.limits,
            )
            for feature in record.numbers
        ],
        categorical_features=[
            CategoricalFeature(
                name=feature.name,
                one_hot_categories=feature.levels,
                has_other=feature.has_other,
                infrequent_categories=feature.rarer,
                embedded_count=feature.embedded,
                unseen_fraction=feature.new_share,
            )
            for feature in record.categories
        ],
        feature_pairs=[
            FeaturePair(first_index=pair.first, second_index=pair.second, keys=pair.keys) for pair in record.pairs
        ],
        generators=generators,
    )


def _deserialize_generator(record: GeneratorRecord, index: int, arrays: Mapping[str, np.ndarray]) -> FeatureGenerator:
    generator_arrays = {name: arrays[get_generator_array_name(index, name)] for name in record.arrays}
    return load_generator_class(record.kind).deserialize(record.metadata, generator_arrays)
