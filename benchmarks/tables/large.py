"""Measure a 60 s search on a million rows: test error relative to default LightGBM, memory, and prediction speed."""

import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import hpsearch
from benchmarks.common import (
    HPSEARCH_COMMAND,
    create_temporary_directory,
    print_machine_info,
    print_table,
    time_command,
)
from benchmarks.tables.splits import compute_test_error

TRAIN_ROW_COUNT = 1_000_000
TEST_ROW_COUNT = 200_000
NUMERIC_FEATURE_COUNT = 30
CATEGORY_COUNTS = {"shop": 5000, "town": 300, "kind": 12}
HEADER = [
    "task",
    "error ÷ LightGBM's",
    "seconds",
    "first trial done at",
    "LightGBM's seconds",
    "peak MB",
    "rows predicted a second",
    "model, MB",
]


def generate_dataset(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return synthetic features drawn from `rng`, and their centered, noise-free target.

    The target is a sum of threshold interactions, which favor trees, of smooth terms, and of category effects. A third
    of the numeric features are uninformative.
    """
    row_count = TRAIN_ROW_COUNT + TEST_ROW_COUNT
    values = rng.standard_normal((row_count, NUMERIC_FEATURE_COUNT))
    signal = np.sin(2 * values[:, 0]) + 0.5 * values[:, 1] * values[:, 2]
    for _ in range(40):
        columns = rng.choice(20, rng.integers(1, 4), replace=False)
        signal += rng.normal(0, 0.8) * (values[:, columns] > rng.normal(0, 0.7, len(columns))).all(axis=1)
    values[:, 5:10] = np.exp(1.5 * values[:, 5:10])
    values[:, 10:13][rng.random((row_count, 3)) < 0.1] = np.nan
    features = pd.DataFrame(values.round(4)).add_prefix("x")
    for name, category_count in CATEGORY_COUNTS.items():
        indexes = (category_count * rng.random(row_count) ** 2).astype(int)
        features[name] = pd.Categorical.from_codes(indexes, [f"{name}{index}" for index in range(category_count)])
        signal += rng.normal(0, 0.5, category_count)[indexes]
    return features, signal - signal.mean()


def run_lightgbm(task: str, train: pd.DataFrame, labels: pd.Series, test: pd.DataFrame) -> pd.DataFrame | np.ndarray:
    """Fit default LightGBM to `train` and `labels`, and return its predictions for `test`."""
    if task == "regression":
        return lightgbm.LGBMRegressor(verbose=-1).fit(train, labels).predict(test)
    model = lightgbm.LGBMClassifier(verbose=-1).fit(train, labels)
    return pd.DataFrame(model.predict_proba(test), columns=model.classes_)


def read_predictions(path: Path, task: str) -> pd.DataFrame | np.ndarray:
    frame = pd.read_csv(path)
    if task == "regression":
        return frame["prediction"].to_numpy()
    return frame.filter(regex="^probability_").rename(columns=lambda name: name.removeprefix("probability_"))


def measure_task(task: str, features: pd.DataFrame, labels: pd.Series, directory: Path) -> list:
    """Run hpsearch and LightGBM for `task` on `features` and `labels`, and return the values for `HEADER`."""
    train, test = features[:TRAIN_ROW_COUNT], features[TRAIN_ROW_COUNT:]
    train_labels, test_labels = labels[:TRAIN_ROW_COUNT], labels[TRAIN_ROW_COUNT:]
    train.assign(label=train_labels).to_csv(directory / "train.csv", index=False)
    test.to_csv(directory / "test.csv", index=False)
    options = ["--target", "label", "--time", 60, "--set", "trainer.test=0", "--out", task, "--quiet"]
    search_timing = time_command([*HPSEARCH_COMMAND, "run", "train.csv", *options], directory)
    predict_timing = time_command([*HPSEARCH_COMMAND, "predict", task, "test.csv", "--output", "out.csv"], directory)
    hpsearch_error = compute_test_error(read_predictions(directory / "out.csv", task), test_labels)
    start_time = time.perf_counter()
    baseline_predictions = run_lightgbm(task, train, train_labels, test)
    baseline_seconds = time.perf_counter() - start_time
    return [
        task,
        hpsearch_error / compute_test_error(baseline_predictions, test_labels),
        search_timing.seconds,
        min(trial["finished_at"] for trial in hpsearch.result(directory / task).trials),
        baseline_seconds,
        search_timing.peak_megabytes,
        TEST_ROW_COUNT / predict_timing.seconds,
        (directory / task / "model.npz").stat().st_size / 1e6,
    ]


def main() -> None:
    print_machine_info()
    rng = np.random.default_rng(0)
    features, signal = generate_dataset(rng)
    labels_by_task = {
        "classification": pd.Series(np.where(signal > rng.logistic(size=len(signal)), "yes", "no")),
        "regression": pd.Series((signal + rng.standard_normal(len(signal))).round(4)),
    }
    with create_temporary_directory() as directory:
        rows = (measure_task(task, features, labels, directory) for task, labels in labels_by_task.items())
        print_table(HEADER, rows)


if __name__ == "__main__":
    main()
