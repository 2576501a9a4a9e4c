"""Run the baseline libraries on the raw datasets. This needs benchmarks/tables/requirements.txt."""

import time
import warnings
from itertools import chain, product
from pathlib import Path

import pandas as pd

from benchmarks.common import create_temporary_directory
from benchmarks.tables.options import create_benchmark_parser, select_datasets
from benchmarks.tables.peers import run_autogluon
from benchmarks.tables.raw.datasets import DATASETS_BY_GROUP
from benchmarks.tables.raw.splits import RawDataset, read_split_file, write_split
from benchmarks.tables.raw.stored import read_stored_results, store_result
from benchmarks.tables.splits import compute_test_error


def run_skrub(train: pd.DataFrame, labels: pd.Series, test: pd.DataFrame, is_regression: bool, directory: Path):
    """Fit skrub's default pipeline to `train` and `labels`, and return its predictions for `test`."""
    from sklearn.utils import check_random_state
    from skrub import tabular_pipeline

    check_random_state(None).seed(0)  # the pipeline's steps draw from NumPy's global generator
    model = tabular_pipeline("regressor" if is_regression else "classifier").fit(train, labels)
    return model.predict(test) if is_regression else pd.DataFrame(model.predict_proba(test), columns=model.classes_)


BASELINES = {"skrub": run_skrub, "autogluon": run_autogluon}


def measure_baseline(method: str, data_directories: list[Path], dataset: RawDataset) -> dict:
    """Return the test error and the wall time of the baseline `method` on `dataset`."""
    with create_temporary_directory() as directory:
        write_split(data_directories, dataset, directory)
        start_time = time.perf_counter()
        (train, train_labels), (test, test_labels) = (
            read_split_file(dataset, path) for path in dataset.get_split_paths(directory)
        )
        predictions = BASELINES[method](train, train_labels, test, dataset.is_regression, directory)
        seconds = round(time.perf_counter() - start_time, 1)
    return {"test_error": compute_test_error(predictions, test_labels), "seconds": seconds}


def main() -> None:
    parser = create_benchmark_parser(__doc__, DATASETS_BY_GROUP)
    parser.add_argument("--peers", nargs="+", choices=BASELINES, default=list(BASELINES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    completed_keys = {} if options.rerun or options.no_store else read_stored_results()
    datasets = chain.from_iterable(select_datasets(options, DATASETS_BY_GROUP).values())
    for method, dataset in product(options.peers, datasets):
        if (method, dataset.name) in completed_keys:
            continue
        result = {"method": method, "dataset": dataset.name} | measure_baseline(method, options.data, dataset)
        print(result, flush=True)
        if not options.no_store:
            store_result(result)


if __name__ == "__main__":
    main()
