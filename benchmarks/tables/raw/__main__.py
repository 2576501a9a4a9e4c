"""Run hpsearch on the raw datasets with only a target and a time limit, and compare it with the stored baselines."""

import json
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

import hpsearch
from benchmarks.common import HPSEARCH_COMMAND, create_temporary_directory, print_machine_info, print_table
from benchmarks.tables.options import create_benchmark_parser, select_datasets
from benchmarks.tables.ratios import SUMMARY_STATISTICS, format_ratio, summarize_ratios
from benchmarks.tables.raw.datasets import DATASETS_BY_GROUP
from benchmarks.tables.raw.splits import RawDataset, read_split_file, write_split
from benchmarks.tables.raw.stored import Results, read_stored_results, store_result
from benchmarks.tables.searches import fill_compilation_cache, format_method_name
from benchmarks.tables.splits import compute_test_error

BASELINES = ["skrub", "autogluon"]
SETUP_KEYS = ["ordered_by", "grouped_by", "text"]  # the recorded keys of `data` in the JSON report
MAX_REPORTED_ERROR_FACTOR = 1.5
HEADER = [
    "table",
    "÷ better peer",
    "better peer",
    "error",
    "test score ÷ actual",
    "leading score ÷ actual",
    "mean prediction ÷ training mean",
    "seconds",
    "setup",
]


def run_hpsearch(*arguments: str | Path) -> str:
    """Run hpsearch with `arguments` in a subprocess, and return its stdout. Raise `CalledProcessError` if it fails."""
    return subprocess.run([*HPSEARCH_COMMAND, *arguments], capture_output=True, text=True, check=True).stdout


def evaluate_run(dataset: RawDataset, run_directory: Path, train_path: Path, test_path: Path) -> dict:
    """Return the setup, the reported error and the error on `test_path` of the run in `run_directory`.

    If a regression target was treated as classes, the prediction is the expected value, and there is no reported RMSE.
    """
    report = json.loads(run_hpsearch("report", run_directory, "--format", "json"))
    model = hpsearch.load_model(run_directory)
    result = {"task": "classification" if model.class_names else "regression"}
    result |= {key: report["data"][key] for key in SETUP_KEYS if report["data"].get(key)}
    result["reported_error"] = (report["test"] or {}).get("rmse" if dataset.is_regression else "loss")
    result["leading_error"] = result["reported_error"] and report["estimate"]["score"]
    if not dataset.is_regression:
        predictions = pd.DataFrame(model.predict_proba(test_path), columns=model.class_names)
    else:
        if model.class_names:
            predictions = model.predict_proba(test_path) @ np.array(model.class_names, dtype=float)
        else:
            predictions = model.predict(test_path)
        result["mean_ratio"] = float(predictions.mean() / read_split_file(dataset, train_path)[1].mean())
    return result | {"test_error": compute_test_error(predictions, read_split_file(dataset, test_path)[1])}


def measure_search(data_directories: list[Path], dataset: RawDataset, seconds: float) -> dict:
    """Return the result of a search of `seconds` on `dataset`. If hpsearch fails, its message is under "failure"."""
    with create_temporary_directory() as directory:
        write_split(data_directories, dataset, directory)
        (train_path, test_path), run_directory = dataset.get_split_paths(directory), directory / "run"
        options = ["--target", dataset.target, "--time", f"{seconds:g}s", "--out", run_directory, "--quiet"]
        start_time = time.perf_counter()
        try:
            run_hpsearch("run", train_path, *options)
            result = {"seconds": round(time.perf_counter() - start_time, 1)}
            return result | evaluate_run(dataset, run_directory, train_path, test_path)
        except (subprocess.CalledProcessError, hpsearch.UserError) as error:
            message = error.stderr if isinstance(error, subprocess.CalledProcessError) else str(error)
            return {"failure": " ".join(message.replace(f"{directory}/", "").split())}


def print_comparison(results: Results, datasets: list[RawDataset], method: str) -> None:
    """Print the results of `method` on `datasets` relative to the better baseline in `results`."""
    rows, error_ratios, reported_ratios, failure_count = [], [], [], 0
    for dataset in datasets:
        result = results[method, dataset.name]
        if "failure" in result:
            rows.append([dataset.name, "failed", *[""] * (len(HEADER) - 3), result["failure"][:200]])
            failure_count += 1
            continue
        baseline_errors = {
            name: results[name, dataset.name]["test_error"] for name in BASELINES if (name, dataset.name) in results
        }
        best_baseline, test_error = min(baseline_errors, key=baseline_errors.get, default=""), result["test_error"]
        error_ratios.append(test_error / baseline_errors[best_baseline] if best_baseline else None)
        reported_ratios.append(result["reported_error"] and result["reported_error"] / test_error)
        setup = "; ".join([result["task"], *(f"{key}: {result[key]}" for key in SETUP_KEYS if key in result)])
        rows.append(
            [
                dataset.name,
                format_ratio(error_ratios[-1]),
                best_baseline,
                test_error,
                format_ratio(reported_ratios[-1]),
                format_ratio(result["leading_error"] and result["leading_error"] / test_error),
                format_ratio(result.get("mean_ratio")),
                result["seconds"],
                setup,
            ]
        )
    for label, ratio in zip(SUMMARY_STATISTICS, summarize_ratios(error_ratios), strict=True):
        rows.append([label, format_ratio(ratio), *[""] * (len(HEADER) - 2)])
    print_table(HEADER, rows)
    accurate_count = sum(max(ratio, 1 / ratio) <= MAX_REPORTED_ERROR_FACTOR for ratio in reported_ratios if ratio)
    print(f"Failures, which the summary rows exclude: {failure_count} of {len(datasets)}.")
    print(f"Test score within a factor of {MAX_REPORTED_ERROR_FACTOR}: {accurate_count} of {len(datasets)}.\n")


def main() -> None:
    parser = create_benchmark_parser(__doc__, DATASETS_BY_GROUP)
    parser.add_argument("--time", type=float, default=20, help="the time limit, in seconds")
    options = parser.parse_args()
    print_machine_info()
    results, method = read_stored_results(), format_method_name(options.time)
    datasets_by_group = select_datasets(options, DATASETS_BY_GROUP)
    for dataset in chain.from_iterable(datasets_by_group.values()):
        if (method, dataset.name) in results and not (options.rerun or options.no_store):
            continue
        fill_compilation_cache()
        result = {"method": method, "dataset": dataset.name} | measure_search(options.data, dataset, options.time)
        results[method, dataset.name] = result
        print(result, file=sys.stderr)
        if not options.no_store:
            store_result(result)
    for group, datasets in datasets_by_group.items():
        print(f"{group}:\n")
        print_comparison(results, datasets, method)


if __name__ == "__main__":
    main()
