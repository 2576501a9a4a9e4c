"""Select the portfolio of the trees, and the order in which it alternates with the network's portfolio.

The network's entries and random tree candidates are trained on every dataset. Each step then selects the tree
candidate, or the network's next entry, that most reduces the error of the current ensembles for its training time.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import create_argument_parser
from benchmarks.tables.datasets import DEVELOPMENT_DATASETS
from benchmarks.tables.portfolio import blend_candidate, compute_log_error, prepare_dataset, train_params
from benchmarks.tables.splits import BenchmarkDataset
from hpsearch.tabular.families.lightgbm.priors import TreePortfolioEntry

DATASET_NAMES = {
    *("adult", "credit_g", "phoneme", "spambase", "shoppers", "marketing_campaign", "mlc_churn", "hpc_data", "taxi"),
    *("vehicle", "credit_data", "california", "concrete", "ames", "Computers", "hotel_rates", "SaratogaHouses"),
}
DATASETS = [dataset for dataset in DEVELOPMENT_DATASETS if dataset.name in DATASET_NAMES]
NETWORK_COUNT = 8
PORTFOLIO_SIZE = 14
TIME_EXPONENT = 0.7


def sample_candidate(candidate_index: int) -> TreePortfolioEntry:
    rng = np.random.default_rng([9, candidate_index])

    def sample_choice(*values):
        return values[rng.integers(len(values))]

    return TreePortfolioEntry(
        shrinkage_rate=sample_choice(0.06, 0.08, 0.12, 0.15),
        num_leaves=sample_choice(5, 8, 12, 20, 40, 80),
        min_data_in_leaf=sample_choice(2, 5, 10, 20),
        feature_fraction_bynode=sample_choice(0.15, 0.3, 0.3, 0.5),
        extra_trees=sample_choice(False, False, False, False, True),
        arithmetic_features=sample_choice(False, True),
        max_cat_to_onehot=sample_choice(4, 256),
        tree_link=sample_choice("identity", "identity", "log"),
        bagging_fraction=sample_choice(0.8, 1.0),
        lambda_l2=sample_choice(0.1, 1.0, 5.0),
        max_bin=sample_choice(63, 63, 255),
    )


def train_family(data_directory: Path, dataset: BenchmarkDataset, family_name: str, paths: list[Path]) -> None:
    """Train the candidates of `family_name` on `dataset`, and save each to its entry of `paths` unless that exists."""
    for index, path in enumerate(paths):
        if path.exists():
            continue
        objective, space, trainer = prepare_dataset(data_directory, dataset, family_name)
        if family_name == "mlp":
            params = objective.get_sampler_priors(space).initial_points[index]
        else:
            params = {
                name: value
                for name, value in sample_candidate(index)._asdict().items()
                if name in space.parameters_by_name
            }
        train_params(objective, space, trainer, params, index, path)


def select_portfolio(results: dict[tuple[str, int], list[dict]]) -> None:
    """Print the selected entries of `results`, which has one result per dataset for each family and candidate index."""
    seconds = np.array([[result["seconds"] for result in row] for row in results.values()])
    relative_seconds = dict(zip(results, (seconds / seconds.mean(axis=0)).mean(axis=1), strict=True))
    ensembles = [result["row_scores"] for result in results["mlp", 0]]
    remaining_keys, error = list(results)[1:], np.mean(list(map(compute_log_error, DATASETS, ensembles, strict=True)))
    for _ in range(PORTFOLIO_SIZE):
        keys = [key for key in remaining_keys if key[0] != "mlp" or key == remaining_keys[0]]
        blends = {key: list(map(blend_candidate, DATASETS, ensembles, results[key], strict=True)) for key in keys}
        errors = {key: np.mean(list(map(compute_log_error, DATASETS, blends[key], strict=True))) for key in keys}
        key = max(keys, key=lambda key: (error - errors[key]) / relative_seconds[key] ** TIME_EXPONENT)
        entry = "the next network" if key[0] == "mlp" else tuple(sample_candidate(key[1]))
        print(f"{entry}: {errors[key] - error:+.2%} in {relative_seconds[key]:.1f} times the mean time")
        ensembles, error = blends[key], errors[key]
        remaining_keys.remove(key)


def main() -> None:
    parser = create_argument_parser(__doc__, with_data_directory=True)
    parser.add_argument("cache", type=Path, help="the directory that caches the predictions of the candidates")
    parser.add_argument("--candidates", type=int, default=20)
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    counts = {"mlp": NETWORK_COUNT, "lightgbm": options.candidates}
    paths = {
        (name, index): [options.cache / f"{name}-{index}-{dataset.name}.npz" for dataset in DATASETS]
        for name, count in counts.items()
        for index in range(count)
    }
    with ProcessPoolExecutor(2) as pool:
        futures = [
            pool.submit(
                train_family, options.data, dataset, name, [paths[name, index][position] for index in range(count)]
            )
            for position, dataset in enumerate(DATASETS)
            for name, count in counts.items()
        ]
        for future in futures:
            future.result()
    select_portfolio({key: [dict(np.load(path)) for path in row] for key, row in paths.items()})


if __name__ == "__main__":
    main()
