"""The baseline optimizers: Optuna's samplers and pruners, and Syne Tune's ASHACQR, with their default settings."""

import logging
import math
import warnings
from datetime import datetime

import numpy as np

from benchmarks.search.problem import BenchmarkProblem, SearchTrace
from hpsearch.core.search_space.distributions import is_number


def _is_active(entry: dict, params: dict) -> bool:
    return all(params.get(parent) in values for parent, values in entry.get("when", {}).items())


def _is_ordinal(entry: dict) -> bool:
    """Return whether `entry` lists only numbers. Baselines sample such a list by index, which preserves its order."""
    return "values" in entry and all(map(is_number, entry["values"]))


class OptunaBaseline:
    """An ask-and-tell adapter for an Optuna study."""

    def __init__(self, problem: BenchmarkProblem, sampler_name: str, pruner_name: str, seed: int) -> None:
        import optuna
        import torch

        from hpsearch.integrations.optuna import Sampler

        torch.set_num_threads(1)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler_classes = {
            "tpe": optuna.samplers.TPESampler,
            "gp": optuna.samplers.GPSampler,
            "random": optuna.samplers.RandomSampler,
            "hpsearch": Sampler,
        }
        pruners = {
            "none": optuna.pruners.NopPruner(),
            "median": optuna.pruners.MedianPruner(),
            "hyperband": optuna.pruners.HyperbandPruner(min_resource=1, max_resource=problem.EPOCHS),
        }
        self._space, self._pruned_state = problem.SPACE, optuna.trial.TrialState.PRUNED
        self.study = optuna.create_study(
            study_name=str(seed), sampler=sampler_classes[sampler_name](seed=seed), pruner=pruners[pruner_name]
        )

    def suggest_params(self) -> dict:
        """Start a new trial, and return its parameters."""
        self.trial, params = self.study.ask(), {}
        for name, entry in self._space.items():
            if _is_active(entry, params):
                params[name] = self._suggest_value(name, entry)
        return params

    def _suggest_value(self, name: str, entry: dict):
        if _is_ordinal(entry):
            return entry["values"][self.trial.suggest_int(name, 0, len(entry["values"]) - 1)]
        if "values" in entry:
            return self.trial.suggest_categorical(name, entry["values"])
        suggest_number = self.trial.suggest_int if entry["type"] == "int" else self.trial.suggest_float
        return suggest_number(name, entry["min"], entry["max"], log=entry["scale"] == "log")

    def report_epoch(self, loss: float, epoch: int) -> bool:
        """Report the `loss` of the current trial at `epoch`, and return whether the trial was pruned."""
        self.trial.report(loss, epoch)
        if is_pruned := self.trial.should_prune():
            self.study.tell(self.trial, state=self._pruned_state)
        return is_pruned

    def complete_trial(self, loss: float) -> None:
        """Report the final `loss` of the current trial."""
        self.study.tell(self.trial, loss)


class SyneTuneBaseline:
    """An adapter for ASHACQR with the methods of `OptunaBaseline`. Without pruning, ASHACQR has one rung and is CQR."""

    def __init__(self, problem: BenchmarkProblem, pruner_name: str, seed: int) -> None:
        from syne_tune import config_space
        from syne_tune.optimizer.baselines import ASHACQR

        def create_domain(entry: dict):
            if _is_ordinal(entry):
                return config_space.randint(0, len(entry["values"]) - 1)
            if "values" in entry:
                return config_space.choice(entry["values"])
            factory_name = "log" * (entry["scale"] == "log") + ("randint" if entry["type"] == "int" else "uniform")
            return getattr(config_space, factory_name)(entry["min"], entry["max"])

        logging.disable(logging.WARNING)
        np.random.seed(seed)
        self._space = problem.SPACE
        self._last_epoch = 1 if pruner_name == "none" else problem.EPOCHS
        self._trial_count = 0
        domains = {name: create_domain(entry) for name, entry in self._space.items()}
        self._scheduler = ASHACQR(domains, "loss", "epoch", max_t=self._last_epoch, random_seed=seed)

    def suggest_params(self) -> dict:
        from syne_tune.backend.trial_status import Trial

        self._trial_count += 1
        self._trial, params = Trial(self._trial_count, self._scheduler.suggest().config, datetime.now()), {}
        self._scheduler.on_trial_add(self._trial)
        for name, entry in self._space.items():
            value = self._trial.config[name]
            if _is_active(entry, params):
                params[name] = entry["values"][value] if _is_ordinal(entry) else value
        return params

    def report_epoch(self, loss: float, epoch: int) -> bool:
        return self._scheduler.on_trial_result(self._trial, {"loss": loss, "epoch": epoch}) == "STOP"

    def complete_trial(self, loss: float) -> None:
        self._scheduler.on_trial_result(self._trial, {"loss": loss, "epoch": self._last_epoch})


def run_baseline(
    problem: BenchmarkProblem, sampler_name: str, pruner_name: str, seed: int, max_epochs: int
) -> list[list[float]]:
    """Search `problem` with `sampler_name` and `pruner_name` for `max_epochs`, and return the `SearchTrace` steps."""
    warnings.simplefilter("ignore")
    if sampler_name == "cqr":
        baseline = SyneTuneBaseline(problem, pruner_name, seed)
    else:
        baseline = OptunaBaseline(problem, sampler_name, pruner_name, seed)
    trace, rng, uses_pruning = SearchTrace(problem), np.random.default_rng(seed), pruner_name != "none"
    best_score, worst_score = math.inf, -math.inf
    while trace.epoch_count < max_epochs:
        params = baseline.suggest_params()
        training = problem.train_model(params, int(rng.integers(2**31)))
        losses, is_pruned = [], False
        for loss in training.losses:
            losses.append(loss)
            if not math.isfinite(loss) or len(losses) == problem.EPOCHS:
                break
            if is_pruned := uses_pruning and baseline.report_epoch(loss, len(losses)):
                break
        score = problem.compute_score(losses)
        if math.isfinite(score):
            worst_score = max(worst_score, score)
        if not is_pruned:
            # A baseline would ignore NaN, so a diverged trial is reported with the worst score so far.
            baseline.complete_trial(score if math.isfinite(score) else max(worst_score, 1.0))
        trace.record_training(training, len(losses) if uses_pruning else problem.EPOCHS)
        if trace.has_valid_score(losses) and score < best_score:
            best_score = score
            trace.record_best_trial(params, losses)
    return trace.get_final_steps()
