"""Run the default search on the clean datasets at each time limit, and compare it with the stored baselines."""

import argparse
import sys
from collections import defaultdict
from itertools import chain, cycle, islice, product
from pathlib import Path
from statistics import median

import pandas as pd

import hpsearch
from benchmarks.common import (
    HPSEARCH_COMMAND,
    compute_geometric_mean,
    create_temporary_directory,
    print_machine_info,
    print_table,
    time_command,
)
from benchmarks.tables.datasets import DATASETS_BY_GROUP
from benchmarks.tables.options import create_benchmark_parser, select_datasets
from benchmarks.tables.ratios import SUMMARY_STATISTICS, format_ratio, summarize_ratios
from benchmarks.tables.searches import fill_compilation_cache, format_method_name
from benchmarks.tables.splits import MAX_SPLIT_COUNT, BenchmarkDataset, compute_test_error, count_splits, write_split
from benchmarks.tables.stored import Measurement, ResultKey, read_stored_results, store_result

BASELINES = ["catboost", "bagged_catboost", "autogluon"]
# The longer time limits are compared with AutoGluon, which is only run on the first split.
MAX_MULTI_SPLIT_SECONDS = 5
THROUGHPUT_ROW_COUNT = 300_000

type Results = dict[ResultKey, Measurement]


def measure_search(dataset: BenchmarkDataset, seconds: float, settings: list[str], directory: Path) -> Measurement:
    """Search train.csv in `directory` for `seconds`, and return the error on test.csv and the wall time.

    Each of `settings` is passed to `--set`.
    """
    options = ["--target", "label", "--task", dataset.task, "--time", f"{seconds:g}s", "--out", "run", "--quiet"]
    options += [f"--set={setting}" for setting in settings]
    timing = time_command([*HPSEARCH_COMMAND, "run", "train.csv", *options], directory)
    model, test_path = hpsearch.load_model(directory / "run"), directory / "test.csv"
    if dataset.is_regression:
        predictions = model.predict(test_path)
    else:
        predictions = pd.DataFrame(model.predict_proba(test_path), columns=model.class_names)
    labels = pd.read_csv(test_path, dtype=str, keep_default_na=False)["label"]
    return Measurement(compute_test_error(predictions, labels), timing.seconds)


def measure_prediction(directory: Path) -> list[float]:
    """Return the rows per second of `hpsearch predict` for the run in `directory`, and the model size in megabytes.

    The timing includes process start-up, reading the input file and writing the output file.
    """
    header, *lines = (directory / "test.csv").read_text().splitlines(keepends=True)
    (directory / "input.csv").write_text(header + "".join(islice(cycle(lines), THROUGHPUT_ROW_COUNT)))
    timing = time_command([*HPSEARCH_COMMAND, "predict", "run", "input.csv", "--output", "out.csv"], directory)
    return [THROUGHPUT_ROW_COUNT / timing.seconds, (directory / "run/model.npz").stat().st_size / 1e6]


def compute_error_ratio(results: Results, dataset: BenchmarkDataset, method: str, baseline: str) -> float | None:
    """Return the test error of `method` on `dataset` divided by that of `baseline`.

    The ratio is a geometric mean over the splits for which `results` has both. Return None if there is no such split.
    """
    ratios = [
        results[method, dataset.name, index].test_error / results[baseline, dataset.name, index].test_error
        for index in range(MAX_SPLIT_COUNT)
        if (method, dataset.name, index) in results and (baseline, dataset.name, index) in results
    ]
    return compute_geometric_mean(ratios) if ratios else None


def print_error_ratios(results: Results, datasets: list[BenchmarkDataset], methods: list[str]) -> None:
    """Print the error ratio of each of `methods` to each baseline in `results`, by dataset and in summary."""
    columns = {}
    for method, baseline in product(methods, BASELINES):
        ratios = [compute_error_ratio(results, dataset, method, baseline) for dataset in datasets]
        if any(ratios):
            columns[f"{method} ÷ {baseline}"] = map(format_ratio, ratios + summarize_ratios(ratios))
    labels = [*(dataset.name for dataset in datasets), *SUMMARY_STATISTICS]
    print_table(["table", *columns], zip(labels, *columns.values(), strict=True))


def print_durations(results: Results, datasets: list[BenchmarkDataset], methods: list[str]) -> None:
    """Print the median and maximum wall time in `results` of each of `methods` and each baseline on `datasets`."""
    durations_by_method, dataset_names = defaultdict(list), {dataset.name for dataset in datasets}
    for (method, dataset_name, _), measurement in results.items():
        if dataset_name in dataset_names and method in methods + BASELINES:
            durations_by_method[method].append(measurement.seconds)
    rows = ([method, median(durations), max(durations)] for method, durations in durations_by_method.items())
    print_table(["method", "median seconds", "maximum"], rows)


def run_missing_searches(options: argparse.Namespace, datasets: list[BenchmarkDataset], results: Results) -> list[list]:
    """Run the searches on `datasets` that `options` selects and `results` lacks, and add them to `results`.

    With `options.throughput`, return the dataset name, time limit, prediction throughput and model size of each new
    search on the first split.
    """
    throughput_rows = []
    for seconds, dataset in product(options.time, datasets):
        default_split_count = count_splits(options.data, dataset) if seconds <= MAX_MULTI_SPLIT_SECONDS else 1
        for split_index in range(options.splits or default_split_count):
            if (key := (format_method_name(seconds), dataset.name, split_index)) in results:
                continue
            fill_compilation_cache()
            with create_temporary_directory() as directory:
                write_split(options.data, dataset, split_index, directory)
                results[key] = measure_search(dataset, seconds, options.set, directory)
                print(*key, results[key], file=sys.stderr)
                if not options.no_store:
                    store_result(key, results[key])
                if options.throughput and split_index == 0:
                    throughput_rows.append([dataset.name, f"{seconds:g}", *measure_prediction(directory)])
    return throughput_rows


def main() -> None:
    parser = create_benchmark_parser(__doc__, DATASETS_BY_GROUP)
    parser.add_argument("--time", nargs="+", type=float, default=[5, 12, 60], help="the time limits, in seconds")
    parser.add_argument(
        "--splits",
        type=int,
        choices=range(1, MAX_SPLIT_COUNT + 1),
        help=f"default: {MAX_SPLIT_COUNT} for small datasets at up to {MAX_MULTI_SPLIT_SECONDS} s, and otherwise 1",
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="passed to hpsearch; implies --no-store"
    )
    parser.add_argument("--throughput", action="store_true", help="also measure prediction speed and model size")
    options = parser.parse_args()
    options.no_store |= bool(options.set)
    print_machine_info()
    results = read_stored_results()
    if options.rerun or options.no_store:
        results = {key: measurement for key, measurement in results.items() if key[0] in BASELINES}
    datasets_by_group = select_datasets(options, DATASETS_BY_GROUP)
    throughput_rows = run_missing_searches(options, list(chain.from_iterable(datasets_by_group.values())), results)
    methods = list(map(format_method_name, options.time))
    for group, datasets in datasets_by_group.items():
        print(f"{group}:\n")
        print_error_ratios(results, datasets, methods)
        print_durations(results, datasets, methods)
    if throughput_rows:
        print_table(["table", "time limit", "rows predicted a second", "model, MB"], throughput_rows)


if __name__ == "__main__":
    main()
