"""Run the configs in configs/studies/ with several seeds, print their results, and plot their figures."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import hpsearch
from benchmarks.common import create_argument_parser, create_temporary_directory

CONFIG_DIRECTORY = Path(__file__).parent.parent / "configs/studies"
SEEDS = range(5)
DIVERGED_LOSS = 9  # replaces NaN in a curve

type Curves = dict[str, np.ndarray]  # the curves of one trial, by metric name


def generate_results(
    config_name: str, overrides: dict | None = None, babysit: bool = False
) -> Iterator[hpsearch.Result]:
    """Yield the result of `config_name` for each seed. Each run directory is deleted when the generator resumes."""
    config_path = CONFIG_DIRECTORY / f"{config_name}.yaml"
    for seed in SEEDS:
        with create_temporary_directory() as directory:
            if babysit:
                (directory / "seeded.yaml").write_text(f"{config_path.read_text()}seed: {seed}\n")
                yield hpsearch.babysit(directory / "seeded.yaml", auto=True, out=directory / "run", quiet=True)
            else:
                yield hpsearch.run(config_path, seed=seed, set=overrides, out=directory / "run", quiet=True)


def read_curves(path: Path) -> Curves:
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return {column: np.nan_to_num([float(row[column]) for row in rows], nan=DIVERGED_LOSS) for column in rows[0]}


def group_curves_by_params(config_name: str, *parameter_names: str) -> dict[tuple, list[Curves]]:
    """Run `config_name`, and return the curves of every seed for each combination of values of `parameter_names`."""
    groups = defaultdict(list)
    for result in generate_results(config_name):
        for trial in result.trials:
            curves = read_curves(result.record.get_trial_directory(trial["trial"]) / "curve.csv")
            groups[tuple(trial["params"][name] for name in parameter_names)].append(curves)
    return dict(sorted(groups.items()))


def compute_median_best_loss(seed_curves: list[Curves]) -> float:
    return np.median([curves["val_loss"].min() for curves in seed_curves])


def plot_best_scores(axes: Axes, title: str, results_by_variant: dict[str, Iterable[hpsearch.Result]]) -> None:
    for index, (label, results) in enumerate(results_by_variant.items()):
        scores = [result.best_score for result in results]
        axes.plot([index] * len(scores), scores, "o", alpha=0.6)
        axes.plot([index - 0.2, index + 0.2], [np.median(scores)] * 2, color="black")
        print(f"{title}, {label}: median {np.median(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}")
    labels = list(results_by_variant)
    axes.set(title=title, xticks=range(len(labels)), xticklabels=labels, ylabel="best validation loss", ylim=0)


def plot_scale_study(learning_rate_axes: Axes, momentum_axes: Axes) -> None:
    for axes, title, config_name, parameter_name, log_scale in (
        (learning_rate_axes, "α", "1-alpha-scale", "learning_rate", "log"),
        (momentum_axes, "β", "1-beta-scale", "momentum", "one_minus_log"),
    ):
        results_by_scale = {
            scale: generate_results(config_name, {f"space.{parameter_name}.scale": scale})
            for scale in (log_scale, "linear")
        }
        plot_best_scores(axes, title, results_by_scale)


def plot_method_study(axes: Axes) -> None:
    methods = ("grid", "random", "coarse_to_fine")
    results_by_method = {method: generate_results("2-methods", {"search.method": method}) for method in methods}
    plot_best_scores(axes, "27 trials", results_by_method)


def plot_batch_norm_study(loss_axes: Axes, curve_axes: Axes) -> None:
    groups = group_curves_by_params("3-batch-norm", "batch_norm", "learning_rate")
    for uses_batch_norm, label in ((True, "batch norm"), (False, "none")):
        curves_by_rate = {rate: group for (batch_norm, rate), group in groups.items() if batch_norm == uses_batch_norm}
        losses = {rate: compute_median_best_loss(seed_curves) for rate, seed_curves in curves_by_rate.items()}
        best_rate = min(losses, key=losses.get)
        curve = np.median([np.minimum.accumulate(curves["val_loss"]) for curves in curves_by_rate[best_rate]], axis=0)
        loss_axes.loglog(list(losses), np.minimum(list(losses.values()), 3), "o-", label=label)
        curve_axes.semilogy(range(1, len(curve) + 1), curve, label=f"{label}, α = {best_rate:.2g}")
        converging_rates = [f"{rate:.2g}" for rate, loss in losses.items() if loss < 0.3]
        print(
            f"{label}: best {losses[best_rate]:.3f}; below 0.3 at rates {converging_rates}, "
            f"from epoch {np.argmax(curve < 0.3) + 1}"
        )
    loss_axes.set(xlabel="learning rate", ylabel="best validation loss")
    curve_axes.set(xlabel="epoch", ylabel="best validation loss so far")
    curve_axes.legend()


def plot_covariate_shift_study(mean_axes: Axes, variance_axes: Axes) -> None:
    for (uses_batch_norm,), seed_curves in reversed(group_curves_by_params("4-covariate-shift", "batch_norm").items()):
        for axes, statistic in ((mean_axes, "mean"), (variance_axes, "variance")):
            curve = np.median([curves[f"layer_6_{statistic}"] for curves in seed_curves], axis=0)
            axes.plot(range(1, len(curve) + 1), curve, label="batch norm" if uses_batch_norm else "none")
            axes.set(xlabel="epoch", ylabel=f"{statistic} of layer 6's inputs", xticks=[1, 5, 10, 15, 20])
            print(f"batch norm {uses_batch_norm}: {statistic} from {curve[0]:.2f} to {curve[-1]:.2f}")
    variance_axes.legend()


def plot_regularization_study(axes: Axes) -> None:
    groups = group_curves_by_params("5-regularisation", "batch_norm", "dropout", "batch_size")
    losses_by_label = defaultdict(dict)
    for (uses_batch_norm, dropout, batch_size), seed_curves in groups.items():
        label = " + ".join(["batch norm"] * uses_batch_norm + ["dropout"] * bool(dropout)) or "neither"
        losses_by_label[label][batch_size] = compute_median_best_loss(seed_curves)
    for label, losses in losses_by_label.items():
        axes.semilogx(list(losses), list(losses.values()), "o-", label=label, base=2)
        print(label, {batch_size: round(float(loss), 3) for batch_size, loss in losses.items()})
    axes.set(xlabel="batch size", ylabel="best validation loss")
    axes.legend()


def plot_panda_caviar_study(axes: Axes) -> None:
    results_by_variant = {
        "one babysat model": generate_results("6-panda-caviar", babysit=True),
        "four random trials": generate_results("6-panda-caviar"),
    }
    plot_best_scores(axes, "80 epochs", results_by_variant)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("figures", type=Path, help="the output directory of the figures")
    output_directory = parser.parse_args().figures
    studies = (
        (plot_scale_study, 2),
        (plot_method_study, 1),
        (plot_batch_norm_study, 2),
        (plot_covariate_shift_study, 2),
        (plot_regularization_study, 1),
        (plot_panda_caviar_study, 1),
    )
    for number, (plot_study, subplot_count) in enumerate(studies, 1):
        figure = Figure(figsize=(2 + 3 * subplot_count, 2.8), layout="constrained")
        plot_study(*figure.subplots(1, subplot_count, squeeze=False)[0])
        figure.savefig(output_directory / f"study-{number}.png", dpi=90)


if __name__ == "__main__":
    main()
