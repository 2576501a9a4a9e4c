"""Run one worker process of the baseline: TPE with a pruner, on a journal that the workers share.

The worker prints a JSON line for each epoch that improves on its best loss, so that pruned and unfinished trials also
contribute to the baseline's curve. The worker evaluates its best model on the test set once, after the time limit.
"""

import copy
import json
import math
import sys
import time

import optuna
import torch
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from benchmarks.race import torch_model

PRUNER_FACTORIES = {
    "median": optuna.pruners.MedianPruner,
    "hyperband": lambda: optuna.pruners.HyperbandPruner(max_resource=torch_model.EPOCH_COUNT),
}


def main(journal_path: str, pruner_name: str, seed: int, start_time: float, time_limit: float) -> None:
    torch.manual_seed(seed)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    incumbent = {"loss": math.inf, "model": None}

    def evaluate_trial(trial: optuna.Trial) -> float:
        model = torch_model.build_model(
            trial.suggest_int("hidden_units", 16, 256, log=True), trial.suggest_int("layers", 1, 3)
        )
        losses = torch_model.train_model(
            model,
            learning_rate=trial.suggest_float("learning_rate", 1e-4, 1, log=True),
            beta1=1 - trial.suggest_float("one_minus_beta1", 1e-3, 0.5, log=True),
            batch_size=trial.suggest_int("batch_size", 16, 512, log=True),
            lr_decay=trial.suggest_float("lr_decay", 1e-3, 3, log=True),
            weight_decay=trial.suggest_float("weight_decay", 1e-6, 1, log=True),
        )
        best_trial_loss = math.inf
        for epoch, loss in enumerate(losses):
            elapsed_seconds = time.time() - start_time
            if elapsed_seconds > time_limit:
                trial.study.stop()
            if elapsed_seconds > time_limit or not math.isfinite(loss):
                raise optuna.TrialPruned
            if loss < incumbent["loss"]:
                incumbent.update(loss=loss, model=copy.deepcopy(model))
                print(json.dumps({"seconds": elapsed_seconds, "loss": loss}))
            best_trial_loss = min(best_trial_loss, loss)
            trial.report(loss, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return best_trial_loss

    optuna.create_study(
        study_name="race",
        storage=JournalStorage(JournalFileBackend(journal_path)),
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=PRUNER_FACTORIES[pruner_name](),
        load_if_exists=True,
    ).optimize(evaluate_trial)
    print(
        json.dumps({"loss": incumbent["loss"], "test_accuracy": torch_model.compute_test_accuracy(incumbent["model"])})
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), float(sys.argv[5]))
