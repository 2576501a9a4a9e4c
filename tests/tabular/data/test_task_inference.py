"""Test that a numeric target is inferred as a quantity or as classes from the features, the histogram and its name."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hpsearch.tabular.data.dataset import load_dataset, restore_dataset
from hpsearch.tabular.data.request import DatasetRequest
from tests.helpers import write_columns

ROW_COUNT = 1500
_RNG = np.random.default_rng(0)
SIGNAL, NOISE, UNRELATED = _RNG.standard_normal((3, ROW_COUNT)).round(3)
LATENT = SIGNAL + NOISE / 2
UNIFORM = np.argsort(np.argsort(LATENT)) / ROW_COUNT


def load_target(labels, name="y", features=None, **request_fields):
    """Return the dataset of a table with the target `name`. By default its only feature is SIGNAL."""
    columns = (features or {"x": SIGNAL}) | {name: labels}
    return load_dataset(DatasetRequest(Path(write_columns(columns)), name, **request_fields))


def create_class_features(labels):
    """Return three features whose mean for each of `labels` is random."""
    rng = np.random.default_rng(1)
    codes = np.unique(labels, return_inverse=True)[1]
    return {name: (rng.normal(0, 2, ROW_COUNT)[codes] + rng.normal(size=ROW_COUNT)).round(3) for name in "abc"}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("y", _RNG.poisson(np.exp(4 + SIGNAL / 3))),
        ("y", (18 + 60 * UNIFORM).astype(int)),
        ("y", (11 * UNIFORM).astype(int)),
        ("class", (30 * UNIFORM).astype(int)),
        ("y", np.clip(np.round(6 + 2 * LATENT), 1, 10) / 2),
        ("y", np.array([4.99, 9.99, 19.99, 49.99])[(4 * UNIFORM).astype(int)]),
        ("UserRating", (1 + 5 * UNIFORM).astype(int)),
        ("y", _RNG.poisson(np.exp(SIGNAL / 3 - 1))),
    ],
    ids=["count", "age", "0_to_10", "misleading_name", "half_stars", "prices", "five_stars", "small_count"],
)
def test_quantity_that_depends_on_a_feature_is_regression(name, labels):
    dataset = load_target(labels, name)
    assert dataset.class_names == []
    assert dataset.labels.tolist() == labels.tolist()
    assert f"values of '{name}' are taken as a quantity" in dataset.summary["task_reason"]


@pytest.mark.parametrize(
    "labels",
    [
        _RNG.poisson(0.7, ROW_COUNT),
        _RNG.poisson(30, ROW_COUNT),
        _RNG.negative_binomial(1, 0.02, ROW_COUNT),
        _RNG.poisson(3, ROW_COUNT) * (NOISE > 0),
        _RNG.integers(18, 80, ROW_COUNT),
        5 * _RNG.integers(40, size=ROW_COUNT),
    ],
    ids=["small_count", "large_count", "overdispersed", "zero_inflated", "age", "multiples_of_5"],
)
def test_quantity_with_uninformative_features_is_regression(labels):
    assert load_target(labels, features={"x": UNRELATED}).class_names == []


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("y", _RNG.integers(10, size=ROW_COUNT)),
        ("score", _RNG.integers(10, size=ROW_COUNT)),
        ("y", _RNG.integers(200, size=ROW_COUNT)),
        ("y", _RNG.choice(_RNG.choice(9000, 150, replace=False), ROW_COUNT)),
        ("y", np.minimum(_RNG.geometric(0.15, ROW_COUNT), 30)),
    ],
    ids=["digits", "misleading_name", "consecutive_ids", "sparse_ids", "numbered_by_frequency"],
)
def test_unordered_class_numbers_are_classes(name, labels):
    dataset = load_target(labels, name, create_class_features(labels))
    assert dataset.class_names == list(map(str, np.unique(labels)))
    assert "are taken as classes" in dataset.summary["task_reason"]


def test_row_index_of_a_file_sorted_by_class_is_no_evidence_of_order():
    labels = np.sort(_RNG.integers(20, size=ROW_COUNT))
    assert len(load_target(labels, features={"id": range(ROW_COUNT), "x": UNRELATED}).class_names) == 20


@pytest.mark.parametrize(
    ("name", "labels", "class_count"),
    [
        ("y", (3 * UNIFORM).astype(int), 3),
        ("quality", np.clip(np.round(6 + 0.8 * LATENT), 3, 9).astype(int), 7),
        ("price_range", (4 * UNIFORM).astype(int), 4),
        ("count", (LATENT > 0) * 2.5, 2),
        ("y", [f"{int(20 * value):02}" for value in UNIFORM], 20),
    ],
    ids=["three_codes", "grades", "class_name", "two_values", "leading_zeros"],
)
def test_ordered_codes_are_classes(name, labels, class_count):
    assert len(load_target(labels, name).class_names) == class_count


def test_categorical_dtype_is_classes():
    frame = pd.DataFrame({"x": SIGNAL, "y": pd.Categorical((20 * UNIFORM).astype(int))})
    assert len(load_dataset(DatasetRequest(frame, "y")).class_names) == 20


@pytest.mark.parametrize("field", ["task", "implied_task"])
def test_settings_override_the_evidence(field):
    assert len(load_target((20 * UNIFORM).astype(int), **{field: "classification"}).class_names) == 20
    dataset = load_target((3 * UNIFORM).astype(int), **{field: "regression"})
    assert dataset.class_names == [] and "task_reason" not in dataset.summary


def test_missing_and_invalid_counts_are_dropped_with_their_row_numbers():
    counts = (40 * UNIFORM).astype(int)
    cells = counts.astype("U8")
    cells[[3, 7]] = "", "pending"
    dataset = load_target(cells)
    assert dataset.labels.tolist() == np.delete(counts, [3, 7]).tolist()
    assert dataset.row_locations[0, :7].tolist() == [1, 2, 3, 5, 6, 7, 9]
    restored = restore_dataset(DatasetRequest(Path("table.csv"), "y"), dataset.state)
    assert restored.summary == dataset.summary


def test_counts_in_an_npz_file_are_regression():
    np.savez("table.npz", X=SIGNAL[:, None], y=(40 * UNIFORM).astype(int))
    assert load_dataset(DatasetRequest(Path("table.npz"))).class_names == []
