"""Run the baseline libraries on the clean datasets. This needs benchmarks/tables/requirements.txt.

Each `run_*` function fits a model to `train` and `labels`, and returns its predictions for `test`: an array for
regression, and a frame of probabilities by class for classification.
"""

import time
import warnings
from collections.abc import Callable
from itertools import chain, product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

from benchmarks.common import create_temporary_directory
from benchmarks.tables.datasets import DATASETS_BY_GROUP
from benchmarks.tables.options import create_benchmark_parser, select_datasets
from benchmarks.tables.splits import MAX_SPLIT_COUNT, BenchmarkDataset, compute_test_error, count_splits, write_split
from benchmarks.tables.stored import Measurement, read_stored_results, store_result

CORE_COUNT = 2
FOLD_COUNT = 5


def _average_catboost_models(
    train: pd.DataFrame, labels: pd.Series, test: pd.DataFrame, is_regression: bool, folds: list
):
    """Return the mean prediction of one default CatBoost model for each of `folds`, with early stopping.

    Each fold is a pair of training row indexes and validation row indexes.
    """
    from catboost import CatBoostClassifier, CatBoostRegressor

    categorical_columns = [name for name in train if not pd.api.types.is_numeric_dtype(train[name])]
    train, test = (
        frame.assign(**{name: frame[name].astype("string").fillna("").astype(object) for name in categorical_columns})
        for frame in (train, test)
    )
    model_class = CatBoostRegressor if is_regression else CatBoostClassifier
    predictions = []
    for training_indexes, validation_indexes in folds:
        model = model_class(
            cat_features=categorical_columns, thread_count=CORE_COUNT, verbose=False, allow_writing_files=False
        )
        validation_set = train.iloc[validation_indexes], labels.iloc[validation_indexes]
        model.fit(
            train.iloc[training_indexes],
            labels.iloc[training_indexes],
            eval_set=validation_set,
            early_stopping_rounds=100,
        )
        predictions.append(model.predict(test) if is_regression else model.predict_proba(test))
    mean_predictions = np.mean(predictions, axis=0)
    return mean_predictions if is_regression else pd.DataFrame(mean_predictions, columns=model.classes_)


def run_catboost(train: pd.DataFrame, labels: pd.Series, test: pd.DataFrame, is_regression: bool, directory: Path):
    strata = None if is_regression else labels
    fold = train_test_split(np.arange(len(train)), test_size=0.15, stratify=strata, random_state=0)
    return _average_catboost_models(train, labels, test, is_regression, [fold])


def run_bagged_catboost(
    train: pd.DataFrame, labels: pd.Series, test: pd.DataFrame, is_regression: bool, directory: Path
):
    splitter = (KFold if is_regression else StratifiedKFold)(FOLD_COUNT, shuffle=True, random_state=0)
    return _average_catboost_models(train, labels, test, is_regression, list(splitter.split(train, labels)))


def run_autogluon(train: pd.DataFrame, labels: pd.Series, test: pd.DataFrame, is_regression: bool, directory: Path):
    """Fit AutoGluon to `train` and `labels`, and return its predictions for `test`.

    `dynamic_stacking` is disabled, because its validation of stacking would use a quarter of the time limit. The
    folds are fitted sequentially, each on all cores, so that Ray is not started.
    """
    from autogluon.tabular import TabularPredictor

    task = "regression" if is_regression else "binary" if labels.nunique() == 2 else "multiclass"
    metric = "root_mean_squared_error" if is_regression else "log_loss"
    model = TabularPredictor("label", task, metric, path=str(directory / "autogluon"), verbosity=0)
    model.fit(
        train.assign(label=labels),
        presets="best_quality",
        time_limit=120,
        num_cpus=CORE_COUNT,
        dynamic_stacking=False,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )
    print("AutoGluon trained", *model.model_names(), flush=True)
    return model.predict(test).to_numpy() if is_regression else model.predict_proba(test)


# The function and the maximum split count of each baseline.
BASELINES = {
    "catboost": (run_catboost, MAX_SPLIT_COUNT),
    "bagged_catboost": (run_bagged_catboost, MAX_SPLIT_COUNT),
    "autogluon": (run_autogluon, 1),
}


def measure_baseline(
    run_baseline: Callable, data_directories: list[Path], dataset: BenchmarkDataset, split_index: int
) -> Measurement:
    with create_temporary_directory() as directory:
        write_split(data_directories, dataset, split_index, directory)
        start_time = time.perf_counter()
        train, test = (pd.read_csv(directory / name, na_values="?") for name in ("train.csv", "test.csv"))
        train_labels, test_labels = train.pop("label"), test.pop("label")
        predictions = run_baseline(train, train_labels, test, dataset.is_regression, directory)
        return Measurement(compute_test_error(predictions, test_labels), time.perf_counter() - start_time)


def main() -> None:
    parser = create_benchmark_parser(__doc__, DATASETS_BY_GROUP)
    parser.add_argument("--peers", nargs="+", choices=BASELINES, default=["bagged_catboost", "autogluon"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    completed_keys = {} if options.rerun or options.no_store else read_stored_results()
    datasets = chain.from_iterable(select_datasets(options, DATASETS_BY_GROUP).values())
    for method, dataset in product(options.peers, datasets):
        run_baseline, max_split_count = BASELINES[method]
        for split_index in range(min(max_split_count, count_splits(options.data, dataset))):
            if (key := (method, dataset.name, split_index)) in completed_keys:
                continue
            measurement = measure_baseline(run_baseline, options.data, dataset, split_index)
            print(*key, measurement, flush=True)
            if not options.no_store:
                store_result(key, measurement)


if __name__ == "__main__":
    main()
