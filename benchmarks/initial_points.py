"""Selects the trainer's initial points for a config that defines a custom search space.

Every candidate is trained on every table. The selected sequence minimizes the mean regret over the first 8 seconds of a
search with two workers. Pass only tables that are not held-out data of any benchmark.
"""

import argparse
import heapq
import tempfile
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import qmc

from benchmarks.common import print_table
from hpsearch.analysis.response_surface import ResponseSurfaceOptions
from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.job import Job
from hpsearch.core.search_space import SearchSpace
from hpsearch.executors.trial_runner import run_trial
from hpsearch.pruners.rules import LearningCurveRule
from hpsearch.samplers.gp import gaussian_process as gp
from hpsearch.tabular.families.mlp.priors import scale_params_to_dataset
from hpsearch.tabular.families.mlp.trainer import MLPTrainer

BASE_SPACE = {
    "learning_rate": {"min": 2e-3, "max": 0.08, "scale": "log"},
    "beta1": {"min": 0.7, "max": 0.95, "scale": "one_minus_log"},
    "hidden_units": {"min": 32, "max": 256, "scale": "log", "step": 16},
    "layers": {"min": 2, "max": 3},
    "batch_size": {"min": 24, "max": 160, "scale": "log", "step": 8},
    "weight_decay": {"min": 0.01, "max": 2.0, "scale": "log"},
}
SCHEDULE_SPACES = {
    "decay": {"lr_decay": {"min": 0.15, "max": 3.0, "scale": "log"}},
    "cosine": {"lr_schedule": "cosine", "dropout": {"min": 0.0, "max": 0.4, "step": 0.05}},
}
POINT_COUNT = 6
WORKER_COUNT = 2
EPOCH_COUNT = 27
# The regret is measured at these times, in seconds from the start of the search.
EVALUATION_TIMES = np.geomspace(0.3, 8, 24)


def train_candidates(table_path: Path, target: str, space: dict, candidates: list[dict]) -> list[tuple[float, float]]:
    """Return the validation loss and the training seconds of each of `candidates` on the table at `table_path`."""
    trainer = {"data": table_path, "target": target, "validation": 0.18, "test": 0}
    prepared = prepare_config(resolve_config({"trainer": trainer, "space": space, "epochs": EPOCH_COUNT}))
    objective, trials = prepared.objective, []
    rule = LearningCurveRule(objective.get_sampler_priors(prepared.config.space).overfitting_rule)
    with tempfile.TemporaryFile() as data_file:
        data_file.writelines(objective.get_shared_buffers())
        data_file.flush()
        runner = MLPTrainer(objective.task, data_file.fileno())
        # The first trial loads the compiled kernels, so it is discarded.
        for number, candidate in enumerate([candidates[0], *candidates]):
            params = scale_params_to_dataset(candidate, objective.dataset_statistics)
            params["batch_size"] = round(params["batch_size"])
            job = Job(number, 1, params, number, EPOCH_COUNT, pruning_rule=rule)
            trials.append(run_trial(runner, objective.task, job).trial)
    return [(np.inf if trial.score is None else trial.score, trial.duration_seconds) for trial in trials[1:]]


def smooth_regrets(regrets: np.ndarray, space: SearchSpace, candidates: list[dict]) -> np.ndarray:
    """Return the Gaussian process posterior mean of one table's `regrets`, with shape (candidates,).

    A selection on the raw regrets would mostly fit the noise of the seeds.
    """
    embedding, clipped = gp.Embedding(space), np.minimum(regrets, 2)
    x = embedding.embed_points(space.encode_params(candidates))
    observations = gp.Observations(x, (clipped - clipped.mean()) / clipped.std(), embedding.parameter_indices)
    theta = gp.fit_kernel_parameters(observations, ResponseSurfaceOptions().kernel_prior)
    return gp.Posterior(theta, observations).predict_mean(x) * clipped.std() + clipped.mean()


def compute_mean_regret(sequence: list[int], regrets: np.ndarray, seconds: np.ndarray) -> float:
    """Return the mean regret, over tables and `EVALUATION_TIMES`, of training the candidates of `sequence` in order.

    `regrets` and `seconds` have shape (tables, candidates).
    """
    regret_curves = np.ones((len(regrets), len(EVALUATION_TIMES)))
    for table_index, curve in enumerate(regret_curves):
        worker_end_times = [0.0] * WORKER_COUNT
        for candidate_index in sequence:
            end_time = worker_end_times[0] + seconds[table_index, candidate_index]
            heapq.heapreplace(worker_end_times, end_time)
            np.minimum(curve, regrets[table_index, candidate_index], out=curve, where=end_time <= EVALUATION_TIMES)
    return float(regret_curves.mean())


def select_sequence(regrets: np.ndarray, seconds: np.ndarray) -> list[int]:
    """Return `POINT_COUNT` candidate indices, by greedily making the insertion that minimizes `compute_mean_regret`.

    `regrets` and `seconds` have shape (tables, candidates).
    """
    sequence: list[int] = []
    for length in range(POINT_COUNT):
        extensions = (
            [*sequence[:position], candidate_index, *sequence[position:]]
            for candidate_index in range(regrets.shape[1])
            if candidate_index not in sequence
            for position in range(length + 1)
        )
        sequence = min(extensions, key=lambda extension: compute_mean_regret(extension, regrets, seconds))
    return sequence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--target", default="label")
    parser.add_argument("--schedule", choices=SCHEDULE_SPACES, default="decay")
    parser.add_argument("--candidates", type=int, default=128)
    arguments = parser.parse_args()
    entries = BASE_SPACE | SCHEDULE_SPACES[arguments.schedule]
    space = resolve_config({"trainer": {"data": "iris"}, "space": entries}).space
    candidates = space.decode_points(qmc.Sobol(len(space.tunable_parameters), seed=0).random(arguments.candidates))
    results = Parallel(WORKER_COUNT)(
        delayed(train_candidates)(path, arguments.target, entries, candidates) for path in arguments.tables
    )
    losses, seconds = np.transpose(results, (2, 0, 1))
    # The regret is 0 at a table's best candidate, and 1 at its median candidate.
    best_losses, median_losses = np.quantile(losses, [0, 0.5], axis=1, method="lower")[..., None]
    raw_regrets = (losses - best_losses) / (median_losses - best_losses)
    regrets = np.array([smooth_regrets(table_regrets, space, candidates) for table_regrets in raw_regrets])
    print_table(list(candidates[0]), (list(candidates[index].values()) for index in select_sequence(regrets, seconds)))


if __name__ == "__main__":
    main()
