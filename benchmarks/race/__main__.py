"""Measure the speedup of hpsearch in reaching the validation loss that Optuna with PyTorch reaches in 60 s."""

import argparse
import itertools
import json
import math
import random
from pathlib import Path
from statistics import median, median_low, quantiles

from benchmarks.common import (
    compute_geometric_mean,
    create_argument_parser,
    create_temporary_directory,
    print_machine_info,
    print_table,
    run_timed_search,
    write_config,
)
from benchmarks.race.baseline import run_baseline
from benchmarks.race.splits import HELD_OUT_DATASETS, TUNING_DATASETS, write_split

BASELINE_SECONDS = 60
BOOTSTRAP_SAMPLE_COUNT = 1000
# The label of each method, by its key in the --save file.
BASELINE_METHODS = {"median": "Optuna (median pruner) + PyTorch", "hyperband": "Optuna (Hyperband) + PyTorch"}
HPSEARCH_METHODS = {"same space": "hpsearch, in the same space", "no config": "hpsearch, with no config"}
SPACE = {
    "learning_rate": {"min": 1e-4, "max": 1.0, "scale": "log"},
    "beta1": {"min": 0.5, "max": 0.999, "scale": "one_minus_log"},
    "hidden_units": {"min": 16, "max": 256, "scale": "log"},
    "layers": {"min": 1, "max": 3},
    "batch_size": {"min": 16, "max": 512, "scale": "log"},
    "lr_decay": {"min": 1e-3, "max": 3.0, "scale": "log"},
    "weight_decay": {"min": 1e-6, "max": 1.0, "scale": "log"},
}

# The runs on one dataset, one per seed. A run has a "curve" of (seconds, loss) pairs and a "test_accuracy".
type RunsByMethod = dict[str, list[dict]]


def run_hpsearch(split_directory: Path, method: str, seed: int, time_limit: float) -> dict:
    data_files = {
        "data": split_directory / "train.npz",
        "validation": split_directory / "validation.npz",
        "test": split_directory / "test.npz",
    }
    config = {"trainer": data_files | {"models": ["mlp"]}, "seed": seed, "search": {"time": time_limit}, "workers": 2}
    if method == "same space":
        config |= {"epochs": 27, "space": SPACE}
    with create_temporary_directory() as directory:
        report, _ = run_timed_search(write_config(directory, config))
    curve = sorted((trial["since_start"], trial["score"]) for trial in report["trials"] if trial["score"] is not None)
    return {"curve": curve, "test_accuracy": report["test"]["accuracy"]}


def compute_median_best_loss(runs: list[dict]) -> float:
    return median(min(loss for _, loss in run["curve"]) for run in runs)


def select_best_baseline_runs(runs_by_method: RunsByMethod) -> list[dict]:
    """Return the runs in `runs_by_method` of the baseline method with the lowest median best loss."""
    return min((runs_by_method[method] for method in BASELINE_METHODS), key=compute_median_best_loss)


def compute_target_loss(runs_by_method: RunsByMethod) -> float:
    return compute_median_best_loss(select_best_baseline_runs(runs_by_method))


def compute_times_to_target(target_loss: float, runs: list[dict]) -> list[float]:
    """Return the seconds in which each of `runs` reached `target_loss`, or infinity for a run that never reached it."""
    return [min((seconds for seconds, loss in run["curve"] if loss <= target_loss), default=math.inf) for run in runs]


def compute_mean_speedup(dataset_results: list[RunsByMethod], method: str) -> float:
    """Return the geometric mean, over `dataset_results`, of `BASELINE_SECONDS` / the time to target of `method`."""
    return compute_geometric_mean(
        BASELINE_SECONDS / median(compute_times_to_target(compute_target_loss(runs_by_method), runs_by_method[method]))
        for runs_by_method in dataset_results
    )


def format_speedup(dataset_results: list[RunsByMethod], method: str) -> str:
    """Return the mean speedup of `method` with an 80% bootstrap interval, resampling the seeds of every method."""
    rng = random.Random(0)

    def resample_seeds(runs_by_method: RunsByMethod) -> RunsByMethod:
        return {name: rng.choices(runs, k=len(runs)) for name, runs in runs_by_method.items()}

    speedups = [
        compute_mean_speedup(list(map(resample_seeds, dataset_results)), method) for _ in range(BOOTSTRAP_SAMPLE_COUNT)
    ]
    deciles = quantiles(speedups, n=10)
    return f"{compute_mean_speedup(dataset_results, method):.1f} ({deciles[0]:.1f} to {deciles[-1]:.1f})"


def build_result_row(dataset: str, runs_by_method: RunsByMethod, method: str) -> list:
    baseline_runs, hpsearch_runs = select_best_baseline_runs(runs_by_method), runs_by_method[method]
    target_loss = compute_median_best_loss(baseline_runs)
    return [
        dataset,
        *(f"{compute_median_best_loss(runs_by_method[name]):.4f}" for name in (*BASELINE_METHODS, method)),
        # With an even number of baseline runs, half never reach their median loss, so `median` would be infinite.
        median_low(compute_times_to_target(target_loss, baseline_runs)),
        median(compute_times_to_target(target_loss, hpsearch_runs)),
        format_speedup([runs_by_method], method),
        *(f"{median(run['test_accuracy'] for run in runs):.4f}" for runs in (baseline_runs, hpsearch_runs)),
    ]


def print_results(results: dict[str, RunsByMethod], method: str) -> None:
    header = [method, "median pruner's loss", "Hyperband's", "ours", "peer there at, s", "we there at, s"]
    header += ["60 s ÷ ours", "peer's test accuracy", "ours"]
    print_table(header, (build_result_row(dataset, runs, method) for dataset, runs in results.items()))
    print(f"Times sooner, in geometric mean: {format_speedup(list(results.values()), method)}\n")


def compute_median_loss_at(runs: list[dict], elapsed_seconds: float) -> float:
    """Return the median, over `runs`, of the best loss after `elapsed_seconds`. A run without a loss counts as 9."""
    return median(
        min((loss for seconds, loss in run["curve"] if seconds <= elapsed_seconds), default=9) for run in runs
    )


def plot_results(results: dict[str, RunsByMethod], output_path: Path) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    figure, time_grid = Figure(figsize=(11, 3), layout="constrained"), np.geomspace(0.5, BASELINE_SECONDS, 300)
    subplots = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (dataset, runs_by_method) in zip(subplots, results.items(), strict=True):
        target_loss, final_losses = compute_target_loss(runs_by_method), []
        for method, label in (HPSEARCH_METHODS | BASELINE_METHODS).items():
            runs = runs_by_method[method]
            end_time = BASELINE_SECONDS if method in BASELINE_METHODS else max(run["curve"][-1][0] for run in runs)
            times = time_grid[time_grid <= end_time]
            losses = [compute_median_loss_at(runs, seconds) for seconds in times]
            axes.step(times, losses, where="post", label=label)
            final_losses.append(losses[-1])
        loss_range = max(np.ptp(final_losses), 0.02 * target_loss)
        axes.axhline(target_loss, color="grey", linestyle=":")
        axes.set(title=dataset, xscale="log", xlabel="seconds from process start")
        axes.set_ylim(min(final_losses) - 0.3 * loss_range, max(final_losses) + 2 * loss_range)
        axes.set_xticks([1, 3, 10, 30, 60], ["1", "3", "10", "30", "60"])
    figure.axes[0].set_ylabel("best validation loss (median)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(output_path, dpi=100)


def collect_results(options: argparse.Namespace) -> dict[str, RunsByMethod]:
    """Return the runs on each dataset in `options.sets`, running those that are not yet in `options.save`."""
    results = json.loads(options.save.read_text()) if options.save and options.save.exists() else {}
    seed_counts = dict.fromkeys(BASELINE_METHODS, options.peer_seeds) | dict.fromkeys(HPSEARCH_METHODS, options.seeds)
    with create_temporary_directory() as directory:
        for dataset in options.sets:
            write_split(options.data / "tables", dataset, directory / dataset)
        run_hpsearch(directory / options.sets[0], "same space", 0, 0.1)  # fills the JIT compilation cache
        for seed, dataset, method in itertools.product(range(max(seed_counts.values())), options.sets, seed_counts):
            runs = results.setdefault(dataset, {}).setdefault(method, [])
            if len(runs) != seed or seed >= seed_counts[method]:
                continue
            if method in BASELINE_METHODS:
                runs.append(run_baseline(directory / dataset, method, seed, BASELINE_SECONDS))
            else:
                runs.append(run_hpsearch(directory / dataset, method, seed, options.seconds))
            if options.save:
                options.save.write_text(json.dumps(results))
    return {dataset: results[dataset] for dataset in options.sets}


def main() -> None:
    parser = create_argument_parser(__doc__, with_data_directory=True)
    dataset_names = [*HELD_OUT_DATASETS, *TUNING_DATASETS]
    parser.add_argument("--sets", nargs="+", default=list(HELD_OUT_DATASETS), choices=dataset_names)
    parser.add_argument("--peer-seeds", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=12, help="the time limit of hpsearch")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--save", type=Path, help="a JSON file that caches every run, so that the benchmark can resume")
    options = parser.parse_args()
    print_machine_info()
    results = collect_results(options)
    for method in HPSEARCH_METHODS:
        print_results(results, method)
    if options.plot:
        plot_results(results, options.plot)


if __name__ == "__main__":
    main()
