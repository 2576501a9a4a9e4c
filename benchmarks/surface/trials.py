"""Time searches of a function whose cost is negligible, against Optuna with its journal storage."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hpsearch
from benchmarks.common import write_config
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    TimingOptions,
    create_program_timer,
    create_run_case,
    format_result_row,
    format_sizes,
    measure_medians,
)

DEFAULT_PARAMETER_COUNT = 5
OPTUNA_SAMPLERS = {"random": "RandomSampler", "coarse_to_fine": "TPESampler"}

LOSS_SOURCE = "def compute_loss(**params): return sum((x - 0.3) ** 2 for x in params.values())"
TWO_LOSSES_SOURCE = """
def compute_losses(**params):
    return tuple(sum((x - optimum) ** 2 for x in params.values()) for optimum in (0.3, 0.7))
"""
CURVE_SOURCE = """
def generate_curve(trial=None, **params):
    for epoch in range(trial.first_epoch if trial else 0, 20):
        yield sum((x - 0.3) ** 2 for x in params.values()) + 1 / (1 + epoch)
"""

# Each Optuna program takes the trial count and the parameter count as its first two arguments.
OPTUNA_SETUP_SOURCE = """
import sys, optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
optuna.logging.set_verbosity(optuna.logging.ERROR)
storage = JournalStorage(JournalFileBackend("runs/optuna"))
trial_count, parameter_count = map(int, sys.argv[1:3])
def suggest_params(trial):
    return {f"x{index}": trial.suggest_float(f"x{index}", 0, 1) for index in range(parameter_count)}
"""
OPTUNA_SINGLE_OBJECTIVE_SOURCE = f"""{LOSS_SOURCE}{OPTUNA_SETUP_SOURCE}
study = optuna.create_study(storage=storage, sampler=getattr(optuna.samplers, sys.argv[3])())
study.optimize(lambda trial: compute_loss(**suggest_params(trial)), trial_count)
"""
OPTUNA_MULTI_OBJECTIVE_SOURCE = f"""{TWO_LOSSES_SOURCE}{OPTUNA_SETUP_SOURCE}
study = optuna.create_study(storage=storage, sampler=optuna.samplers.TPESampler(), directions=["minimize"] * 2)
study.optimize(lambda trial: compute_losses(**suggest_params(trial)), trial_count)
"""
OPTUNA_PRUNING_SOURCE = f"""{CURVE_SOURCE}{OPTUNA_SETUP_SOURCE}
def objective(trial):
    for epoch, loss in enumerate(generate_curve(**suggest_params(trial))):
        trial.report(loss, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss
optuna.create_study(storage=storage).optimize(objective, trial_count)
"""


def build_space(parameter_count: int = DEFAULT_PARAMETER_COUNT) -> dict:
    return {f"x{index}": {"min": 0.0, "max": 1.0} for index in range(parameter_count)}


def write_single_objective_config(method: str, trial_count: int, parameter_count: int) -> Path:
    Path("loss.py").write_text(LOSS_SOURCE)
    config = {"function": "loss.py:compute_loss", "goal": "minimize", "space": build_space(parameter_count)}
    return write_config(Path(), config | {"search": {"method": method, "trials": trial_count}})


def measure_single_objective_search(
    method: str, trial_count: int, parameter_count: int, options: TimingOptions
) -> Measurement:
    config_path = write_single_objective_config(method, trial_count, parameter_count)
    sampler_name = OPTUNA_SAMPLERS[method]
    baseline = create_program_timer(OPTUNA_SINGLE_OBJECTIVE_SOURCE, trial_count, parameter_count, sampler_name)
    return measure_medians(create_run_case(config_path, baseline), options)


def measure_multi_objective_search(trial_count: int, options: TimingOptions) -> Measurement:
    Path("losses.py").write_text(TWO_LOSSES_SOURCE)
    config = {"function": "losses.py:compute_losses", "space": build_space(), "search": {"trials": trial_count}}
    config |= {"metric": ["a", "b"], "goal": ["minimize"] * 2, "require": "b < 1"}
    baseline = create_program_timer(OPTUNA_MULTI_OBJECTIVE_SOURCE, trial_count, DEFAULT_PARAMETER_COUNT)
    return measure_medians(create_run_case(write_config(Path(), config), baseline), options)


def measure_pruned_search(trial_count: int, overrides: dict, options: TimingOptions) -> Measurement:
    Path("curve.py").write_text(CURVE_SOURCE)
    config = {"function": "curve.py:generate_curve", "goal": "minimize", "epochs": 20, "space": build_space()}
    config_path = write_config(Path(), config | {"search": {"trials": trial_count}} | overrides)
    baseline = create_program_timer(OPTUNA_PRUNING_SOURCE, trial_count, DEFAULT_PARAMETER_COUNT)
    return measure_medians(create_run_case(config_path, baseline), options)


def measure_dry_run(trial_count: int, options: TimingOptions) -> Measurement:
    config_path = write_single_objective_config("random", trial_count, DEFAULT_PARAMETER_COUNT)
    point_source = f"[random.random() for _ in range({DEFAULT_PARAMETER_COUNT})]"
    baseline = create_program_timer(f"import json, random; json.dumps([{point_source} for _ in range({trial_count})])")
    arguments = ["run", config_path, "--dry-run", "--format", "json"]
    return measure_medians(BenchmarkCase(arguments, partial(hpsearch.plan, config_path), baseline), options)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    for method, trial_counts in (("random", (40, 400, 4000)), ("coarse_to_fine", (12, 120, 1200))):
        measurements = [
            measure_single_objective_search(method, count, DEFAULT_PARAMETER_COUNT, options) for count in trial_counts
        ]
        baseline_label = f"Optuna's {OPTUNA_SAMPLERS[method]}"
        yield format_result_row(f"run, {method}", format_sizes(trial_counts, "trials"), baseline_label, measurements)

    parameter_counts = (3, 12, 120)
    measurements = [measure_single_objective_search("coarse_to_fine", 60, count, options) for count in parameter_counts]
    input_label = format_sizes(parameter_counts, "parameters")
    yield format_result_row("run, coarse_to_fine", input_label, "Optuna's TPESampler", measurements)

    trial_counts = (7, 70, 700)
    input_label = format_sizes(trial_counts, "trials")
    measurements = [measure_multi_objective_search(count, options) for count in trial_counts]
    yield format_result_row("run, a front with a cap", input_label, "Optuna's TPESampler", measurements)
    for label, overrides in {"resumable": {"resumable": True}, "repeats: 2": {"repeats": 2}}.items():
        measurements = [measure_pruned_search(count, overrides, options) for count in trial_counts]
        yield format_result_row(f"run, pruning, {label}", input_label, "TPESampler and MedianPruner", measurements)

    trial_counts = (400, 4000, 40_000)
    measurements = [measure_dry_run(count, options) for count in trial_counts]
    yield format_result_row("run --dry-run", format_sizes(trial_counts, "trials"), "Python draws as many", measurements)
