"""Test that splits are stratified, seeded and group-preserving, and are rejected if a subset has only one class."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hpsearch
from hpsearch import UserError
from hpsearch.tabular.data.splitting import TEST_FOLD, TRAIN_FOLD
from tests.helpers import run_cli, write_columns
from tests.tabular.io.test_tables import format_labeled_csv, get_dataset_snapshot, load_dataset_from_file


def write_table(**columns):
    return Path(write_columns(columns, "t.csv"))


def get_data_summary(path, **trainer):
    return hpsearch.plan({"trainer": {"data": str(path), "target": "y"} | trainer}).data


@pytest.mark.slow
def test_split_is_stratified_and_seeded_and_trains_on_every_class():
    text = format_labeled_csv(["a"] * 2000 + ["b"] * 200 + ["c"] * 2 + ["d"])
    dataset = load_dataset_from_file(text, validation=0.15)
    class_counts = [
        np.bincount(dataset.labels[dataset.fold_assignment == fold], minlength=4).tolist()
        for fold in (TRAIN_FOLD, 0, TEST_FOLD)
    ]
    assert class_counts == [[1400, 140, 1, 1], [300, 30, 1, 0], [300, 30, 0, 0]]
    assert get_dataset_snapshot(load_dataset_from_file(text, validation=0.15)) == get_dataset_snapshot(dataset)
    assert get_dataset_snapshot(load_dataset_from_file(text, validation=0.15, seed=1)) != get_dataset_snapshot(dataset)
    assert load_dataset_from_file(format_labeled_csv(["a", "b"] * 100)).summary["split"]["folds"] == 5


def test_duplicate_rows_and_groups_are_assigned_to_one_fold():
    labels = ["a", "b"] * 300
    duplicate_folds = load_dataset_from_file(
        format_labeled_csv(labels, x=np.tile(np.arange(200) / 7, 3), id=range(600))
    ).fold_assignment
    assert (duplicate_folds.reshape(3, 200) == duplicate_folds[:200]).all()
    wards = [f"w{index % 40}" for index in range(600)]
    group_folds = load_dataset_from_file(format_labeled_csv(labels, ward=wards), group_column="ward").fold_assignment
    assert (group_folds.reshape(15, 40) == group_folds[:40]).all()
    assert len(set(duplicate_folds)) == len(set(group_folds)) == 6


def test_order_by_holds_out_the_latest_rows():
    day_offsets = np.random.default_rng(0).permutation(100)
    dates = [date(2020, 1, 1) + timedelta(int(offset)) for offset in day_offsets]
    dataset = load_dataset_from_file(format_labeled_csv(["a", "b"] * 50, day=dates), order_by="day")
    assert dataset.fold_assignment[np.argsort(day_offsets)].tolist() == [TRAIN_FOLD] * 70 + [0] * 15 + [TEST_FOLD] * 15


@pytest.mark.slow
@settings(max_examples=30)
@given(
    large_group_size=st.sampled_from([300, 2000, 20_000]),
    positive_fraction=st.sampled_from([0, 0.002, 0.01]),
    copy_count=st.sampled_from([1, 3]),
    validation=st.sampled_from([None, 0.15]),
    seed=st.integers(0, 9),
)
def test_class_proportions_hold_with_a_large_group_of_duplicates(
    large_group_size, positive_fraction, copy_count, validation, seed
):
    rng = np.random.default_rng(seed)
    distinct_count = 2400 // copy_count
    x = [*np.tile(rng.random(distinct_count), copy_count), *[0.0] * large_group_size]
    y = [*np.tile(np.arange(distinct_count) % 10 == 0, copy_count), *(rng.random(large_group_size) < positive_fraction)]
    order = rng.permutation(len(x))
    summary = get_data_summary(write_table(x=np.array(x)[order], y=np.array(y, int)[order]), validation=validation)
    class_counts = summary["class_counts"]
    for subset in ["test", "validation"] if summary["split"]["folds"] == 1 else ["test"]:
        for label, class_size, count_outside_group in (("0", len(y) - sum(y), 2160), ("1", sum(y), 240)):
            assert 0.1 * count_outside_group < class_counts[subset][label] <= 0.19 * class_size
    # The training rows include the large group and a third of the other rows.
    assert class_counts["train"]["0"] > 0.98 * large_group_size + 2160 / 3
    assert sum(class_counts["test"].values()) == summary["split"]["test"]


@pytest.mark.slow
@pytest.mark.parametrize("noise_rate", [0, 0.2])
def test_table_with_a_single_categorical_feature_is_learned(noise_rate):
    rng = np.random.default_rng(0)
    shops = rng.integers(80, size=1500)
    path = write_table(shop=[f"s{shop}" for shop in shops], y=(shops % 2 == 0) ^ (rng.random(1500) < noise_rate))
    assert hpsearch.run(path, target="y", trials=2, quiet=True).summary["test"]["accuracy"] > 0.9 - noise_rate


@pytest.mark.parametrize("are_copies", [True, False])
def test_duplicate_rows_are_separated_only_if_their_labels_differ(are_copies):
    rng = np.random.default_rng(0)
    shops, sizes = np.tile(rng.integers(30, size=(2, 400)), 4)
    labels = rng.integers(2, size=(30, 30))[shops, sizes] if are_copies else rng.integers(2, size=1600)
    path = write_table(shop=[f"s{shop}" for shop in shops], size=sizes, y=labels)
    folds_by_copy = load_dataset_from_file(None, path, "y").fold_assignment.reshape(4, 400)
    assert (folds_by_copy == folds_by_copy[0]).all() == are_copies


@pytest.mark.slow
def test_class_of_identical_rows_is_in_every_subset_of_the_summary():
    path = write_table(x=[*np.random.default_rng(0).random(900), *[2.0] * 100], y=["a"] * 900 + ["b"] * 100)
    output = run_cli("run", path, "--target", "y", "--set", "trainer.validation=0.15", "--dry-run").stdout
    assert "b (70 / 15 / 15)" in output


def test_single_class_groups_are_distributed_over_all_subsets():
    wards = np.repeat(np.arange(32), [900, 800, *[20] * 30])
    path = write_table(x=np.random.default_rng(0).random(len(wards)), ward=wards, y=wards % 2)
    class_counts = get_data_summary(path, group="ward", validation=0.15)["class_counts"]
    counts = [count for subset_counts in class_counts.values() for count in subset_counts.values()]
    assert min(counts) >= 40
    assert all(count % 20 == 0 for count in counts)


@pytest.mark.parametrize(("mixed_row_count", "subset"), [(140, "validation"), (170, "test")])
def test_single_class_subset_is_rejected_with_the_class_counts(mixed_row_count, subset):
    labels = [index % 2 * (index < mixed_row_count) for index in range(200)]
    path = write_table(day=range(200), x=np.random.default_rng(0).random(200), y=labels)
    message = f"the {subset} rows would all be of the class '0'.*test has 30 of '0', 0 of '1'"
    with pytest.raises(UserError, match=message):
        get_data_summary(path, order_by="day", validation=0.15)
