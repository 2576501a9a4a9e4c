"""Select the network's portfolio, which is the list of its initial trials, on the tuning datasets.

Random candidates are trained on every dataset. Entries are then selected greedily: each entry is the candidate that
most reduces the error of the current ensembles, relative to the candidate's training time. The first two entries must
train quickly, so their training time has a higher exponent.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from benchmarks.common import create_argument_parser, create_temporary_directory
from benchmarks.tables.datasets import DEVELOPMENT_DATASETS
from benchmarks.tables.splits import BenchmarkDataset, write_split
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.job import Job
from hpsearch.core.search_space import SearchSpace
from hpsearch.core.trial import Params
from hpsearch.tabular.data.splitting import TEST_FOLD, TRAIN_FOLD
from hpsearch.tabular.families.base import DatasetStatistics
from hpsearch.tabular.families.mlp.hyperparameters import DEFAULT_MLP_PARAMS
from hpsearch.tabular.families.mlp.priors import MLPPortfolioEntry, scale_params_to_dataset
from hpsearch.tabular.families.registry import MODEL_FAMILIES
from hpsearch.tabular.families.trainer import Trainer
from hpsearch.tabular.model import to_predictions
from hpsearch.tabular.objective import TabularObjective

TUNING_DATASET_NAMES = {
    "adult",
    "credit_g",
    "magic",
    "pendigits",
    "satimage",
    "spambase",
    "ames",
    "california",
    "insurance",
    "mlc_churn",
    "credit_data",
    "hpc_data",
    "Computers",
    "hotel_rates",
    "Sacramento",
}
TUNING_DATASETS = [dataset for dataset in DEVELOPMENT_DATASETS if dataset.name in TUNING_DATASET_NAMES]
BLEND_WEIGHTS = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.7, 1])
PORTFOLIO_SIZE = 14
FULL_FOLD_COUNT = 5
MAX_TRAINING_ROWS = 12_000  # summed over folds; a larger dataset is trained on fewer folds to save time


def sample_candidate(candidate_index: int) -> MLPPortfolioEntry:
    rng = np.random.default_rng([8, candidate_index])

    def sample_log_uniform(low: float, high: float, zero_probability: float = 0) -> float:
        if rng.random() < zero_probability:
            return 0
        return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}")

    def sample_choice(*values):
        return values[rng.integers(len(values))]

    return MLPPortfolioEntry(
        learning_rate=sample_log_uniform(2e-3, 2e-2),
        hidden_units=sample_choice(48, 64, 64, 96, 96, 128, 176),
        layers=sample_choice(1, 2, 2, 3, 3, 3, 4),
        batch_size=sample_choice(64, 64, 128),
        weight_decay=sample_log_uniform(0.04, 0.9),
        dropout=sample_log_uniform(0.04, 0.25, zero_probability=0.6),
        passes=sample_log_uniform(0.5, 5),
        bins=sample_choice(0, 8, 16, 32, 32, 64),
        embedding_size=sample_choice(4, 8),
        categories=sample_choice("one_hot", "embedding"),
        target_codes=sample_choice(False, True),
        link=sample_choice("identity", "identity", "log"),
        activation=sample_choice("relu", "silu"),
        lasso=sample_log_uniform(0.05, 0.5, zero_probability=0.25),
        input_noise=sample_log_uniform(0.05, 0.35, zero_probability=0.6),
    )


@lru_cache(1)
def prepare_dataset(
    data_directory: Path, dataset: BenchmarkDataset, family_name: str
) -> tuple[TabularObjective, SearchSpace, Trainer]:
    """Return the objective, default space and trainer of `family_name` on `dataset`, within `MAX_TRAINING_ROWS`."""
    with create_temporary_directory() as directory:
        write_split([data_directory], dataset, 0, directory)
        trainer_settings = {"data": directory / "train.csv", "test": str(directory / "test.csv"), "split": "random"}
        config = {"trainer": trainer_settings | {"models": [family_name]}}
        prepared_config = prepare_config(resolve_config(config, target="label", task=dataset.task))
    objective, family = prepared_config.objective, MODEL_FAMILIES[family_name]
    fold_count = int(np.clip(MAX_TRAINING_ROWS // objective.dataset_statistics.training_row_count, 1, FULL_FOLD_COUNT))
    task = replace(
        objective.task,
        family=family,
        feature_layout=family.create_feature_layout(objective.dataset.encoder, objective.task.class_count),
        fold_assignment=np.where(
            objective.task.fold_assignment < fold_count, objective.task.fold_assignment, TRAIN_FOLD
        ),
        saves_predictions=False,
    )
    with tempfile.TemporaryFile() as shared_file:
        shared_file.writelines(objective.get_shared_buffers())
        shared_file.flush()
        return objective, prepared_config.config.space, family.create_trainer(task, shared_file.fileno())


def build_candidate_params(candidate_index: int, space: SearchSpace, statistics: DatasetStatistics) -> Params:
    """Return a value for every parameter of `space`, from candidate `candidate_index` scaled to `statistics`.

    A parameter that the candidate does not set has its fixed value in `space`, or else its default value.
    """
    candidate_params = scale_params_to_dataset(sample_candidate(candidate_index)._asdict(), statistics)
    candidate_params["batch_size"] = 2 ** round(np.log2(candidate_params["batch_size"]))
    params = {}
    for parameter in space.parameters:
        default = parameter.list_values(False)[0] if parameter.value_count == 1 else DEFAULT_MLP_PARAMS[parameter.name]
        params[parameter.name] = candidate_params.get(parameter.name, default)
    return params


def train_candidate(data_directory: Path, dataset: BenchmarkDataset, candidate_index: int, output_path: Path) -> None:
    """Train the candidate `candidate_index` on `dataset`, and save the result to `output_path`."""
    objective, space, trainer = prepare_dataset(data_directory, dataset, "mlp")
    params = build_candidate_params(candidate_index, space, objective.dataset_statistics)
    train_params(objective, space, trainer, params, candidate_index, output_path)


def train_params(
    objective: TabularObjective, space: SearchSpace, trainer: Trainer, params: Params, seed: int, output_path: Path
) -> None:
    """Train `params` on `trainer`, and save the result to `output_path`.

    The file holds `row_scores` (the residual, or the probability of the true class) for the validation rows followed by
    the test rows, `validation_row_count`, the training `seconds` extrapolated to `FULL_FOLD_COUNT` folds, the
    `epoch_count`, and the `inference_cost` of one predictor.
    """
    task, validator = trainer.task, trainer.validator
    curve, start_time = [], time.process_time()
    overfitting_rule = objective.get_sampler_priors(space).overfitting_rule
    for score, _ in trainer.generate_reports(Job(1, 1, params, seed, objective.epoch_count)):
        if score < min(curve, default=np.inf):
            trainer.mark_best_report()
        curve.append(score)
        if overfitting_rule and overfitting_rule.detects_overfitting(curve, min(curve)):
            break
    seconds = (time.process_time() - start_time) * FULL_FOLD_COUNT / len(trainer.training_rows_by_fold)
    predictors, test_indexes = trainer.best_snapshot.predictors, np.flatnonzero(task.fold_assignment == TEST_FOLD)
    test_predictions = np.mean(
        [to_predictions(predictor.predict_outputs(trainer.features, test_indexes)) for predictor in predictors], axis=0
    )
    predictions = np.concatenate([to_predictions(trainer.best_outputs), test_predictions])
    labels = np.concatenate([validator.labels, task.labels[test_indexes]])
    np.savez(
        output_path,
        row_scores=predictions[np.arange(len(labels)), labels] if task.class_count else predictions - labels,
        validation_row_count=len(validator.labels),
        seconds=seconds,
        epoch_count=len(curve),
        inference_cost=predictors[0].inference_cost,
    )


def compute_log_error(dataset: BenchmarkDataset, row_scores: np.ndarray) -> np.ndarray:
    """Return the logarithm of the RMSE (for a regression `dataset`) or log loss, over the last axis of `row_scores`."""
    if dataset.is_regression:
        return np.log((row_scores**2).mean(-1)) / 2
    return np.log(-np.log(row_scores + 1e-7).mean(-1))


def compute_mean_log_error(row_scores_by_dataset: list[np.ndarray]) -> float:
    return np.mean(list(map(compute_log_error, TUNING_DATASETS, row_scores_by_dataset, strict=True)))


def blend_candidate(dataset: BenchmarkDataset, ensemble_scores: np.ndarray | None, result: dict) -> np.ndarray:
    """Return `ensemble_scores` blended with the row scores of `result`, by the weight with the lowest validation error.

    If `ensemble_scores` is None, return the row scores of `result` unchanged.
    """
    if ensemble_scores is None:
        return result["row_scores"]
    blends = ensemble_scores + BLEND_WEIGHTS[:, None] * (result["row_scores"] - ensemble_scores)
    return blends[compute_log_error(dataset, blends[:, : result["validation_row_count"]]).argmin()]


def select_portfolio(results: list[list[dict]]) -> None:
    """Select and print `PORTFOLIO_SIZE` entries from `results`, which is indexed by candidate and then by dataset."""
    training_seconds = [sum(result["seconds"] for result in row) for row in results]
    current_error = np.median([compute_mean_log_error([result["row_scores"] for result in row]) for row in results])
    ensembles, remaining_indexes = [None] * len(TUNING_DATASETS), list(range(len(results)))
    for entry_index in range(PORTFOLIO_SIZE):
        blends = {
            index: list(map(blend_candidate, TUNING_DATASETS, ensembles, results[index], strict=True))
            for index in remaining_indexes
        }
        errors = {index: compute_mean_log_error(blends[index]) for index in remaining_indexes}
        time_exponent = 1 if entry_index < 2 else 0.5
        best_index = max(
            remaining_indexes,
            key=lambda index: (current_error - errors[index]) / training_seconds[index] ** time_exponent,
        )
        error_change, seconds = errors[best_index] - current_error, training_seconds[best_index]
        print(f"{tuple(sample_candidate(best_index))},  # {error_change:+.2%} in {seconds:.0f} s")
        ensembles, current_error = blends[best_index], errors[best_index]
        remaining_indexes.remove(best_index)


def main() -> None:
    parser = create_argument_parser(__doc__, with_data_directory=True)
    parser.add_argument("cache", type=Path, help="the directory that caches the predictions of the candidates")
    parser.add_argument("--candidates", type=int, default=48)
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    paths_by_candidate = [
        [options.cache / f"{index}-{dataset.name}.npz" for dataset in TUNING_DATASETS]
        for index in range(options.candidates)
    ]
    with ProcessPoolExecutor(2) as pool:
        futures = [
            pool.submit(train_candidate, options.data, dataset, index, path)
            for dataset, paths in zip(TUNING_DATASETS, zip(*paths_by_candidate, strict=True), strict=True)
            for index, path in enumerate(paths)
            if not path.exists()
        ]
        for future in futures:
            future.result()
    select_portfolio([[dict(np.load(path)) for path in paths] for paths in paths_by_candidate])


if __name__ == "__main__":
    main()
