"""Convert a model to and from its file, whose records are declared in storage/records/model.py."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from hpsearch.core.errors import UserError, format_list
from hpsearch.storage.records.model import MODEL_FORMAT, NETWORK_FAMILY, LabelType, ModelHeaderRecord, PredictorRecord
from hpsearch.tabular.data.preprocessing import FeatureEncoder
from hpsearch.tabular.data.serialization import (
    ArchiveError,
    deserialize_encoder,
    open_archive,
    serialize_encoder,
    write_archive,
)
from hpsearch.tabular.families.base import Predictor
from hpsearch.tabular.families.extrapolation import ExtrapolatingPredictor, Extrapolation
from hpsearch.tabular.families.registry import MODEL_FAMILIES
from hpsearch.tabular.model import Model


def write_model_file(model: Model, path: Path) -> None:
    """Atomically write `model` to `path`."""
    records: list[PredictorRecord] = []
    encoder_record, arrays = serialize_encoder(model.encoder)
    for index, predictor in enumerate(model.predictors):
        extrapolation = None
        if isinstance(predictor, ExtrapolatingPredictor):
            extrapolation, predictor = predictor.extrapolation.to_record(), predictor.base
        serialized = predictor.serialize(index)
        records.append(PredictorRecord(predictor.family_name, serialized.metadata, extrapolation))
        arrays |= serialized.arrays
    header = ModelHeaderRecord(
        format=MODEL_FORMAT,
        classes=model.class_names,
        columns=model.column_names,
        encoding=encoder_record,
        shares=model.ensemble_weights,
        label_type=cast(LabelType, model.label_type),
        positive=model.positive_index,
        threshold=model.threshold,
        predictors=records,
    )
    write_archive(path, header, arrays)


def read_model_file(path: Path) -> Model:
    """Return the model in the file `path`, or raise UserError if the file is corrupt or requires a newer release."""
    try:
        with open_archive(path, ModelHeaderRecord, MODEL_FORMAT) as (header, archive):
            arrays = dict(archive)
            encoder = deserialize_encoder(header.encoding, arrays)
            predictors = _deserialize_predictors(path, header, arrays, encoder)
    except ArchiveError as error:
        raise UserError(f"{path} is not an hpsearch model, or it is damaged ({error}).") from None
    return Model(
        predictors=predictors,
        encoder=encoder,
        class_names=header.classes,
        column_names=header.columns,
        ensemble_weights=header.shares or [1 / len(predictors)] * len(predictors),
        label_type=header.label_type,
        positive_index=header.positive,
        threshold=header.threshold,
    )


def _deserialize_predictors(
    path: Path, header: ModelHeaderRecord, arrays: Mapping[str, np.ndarray], encoder: FeatureEncoder
) -> list[Predictor]:
    records = header.predictors or [
        PredictorRecord(family=NETWORK_FAMILY, metadata=msgspec.to_builtins(network)) for network in header.networks
    ]
    predictors = []
    for index, record in enumerate(records):
        if record.family not in MODEL_FAMILIES:
            raise UserError(
                f"{path} has a predictor of the family {record.family!r}, but this hpsearch supports only "
                f"{format_list(MODEL_FAMILIES)}. Upgrade hpsearch."
            )
        family = MODEL_FAMILIES[record.family]
        predictor = family.deserialize_predictor(record.metadata, arrays, index, encoder, len(header.classes))
        if record.extrapolation:
            extrapolation = Extrapolation.from_record(record.extrapolation, encoder.encoded_column_count)
            predictor = ExtrapolatingPredictor(predictor, extrapolation)
        predictors.append(predictor)
    return predictors
