"""Time the interfaces whose caller runs the loop: ask and tell, the Optuna sampler, and `HPSearchCV`."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna

import hpsearch
from benchmarks.common import write_config
from benchmarks.surface.timing import (
    BenchmarkCase,
    Measurement,
    Timer,
    TimingOptions,
    create_program_timer,
    create_python_case,
    delete_runs,
    format_result_row,
    format_sizes,
    measure_medians,
    snapshot_runs,
)

FINISHED_TRIAL_COUNTS = (10, 100, 1000)
OPTUNA_TRIAL_COUNTS = (8, 80, 800)
CANDIDATE_COUNTS = (5, 25, 125)
SPACE = {f"x{index}": {"min": -1.0, "max": 1.0} for index in range(8)}
SINGLE_OBJECTIVE_SETTINGS = {"metric": "a", "goal": "minimize"}
MULTI_OBJECTIVE_SETTINGS = {"metric": ["a", "b"], "goal": ["minimize"] * 2, "require": "c <= 0.5"}
OPTUNA_STORAGE_URL = "sqlite:///runs/study.db"
OPTUNA_CLI_SOURCE = "import warnings; warnings.simplefilter('ignore'); from optuna.cli import main; main()"
OPTUNA_SETUP_SOURCE = """
import optuna
optuna.logging.set_verbosity(optuna.logging.ERROR)
def compute_loss(trial): return sum(trial.suggest_float(f"x{index}", -1, 2) ** 2 for index in range(6))
"""
SKLEARN_SETUP_SOURCE = """
from scipy.stats import loguniform
from sklearn.datasets import load_wine
from sklearn.svm import SVC
data, space = load_wine(return_X_y=True), {"C": loguniform(0.01, 1e3), "gamma": loguniform(1e-6, 1)}
"""


def compute_metrics(params: dict) -> dict:
    values = np.array(list(params.values()))
    return {"a": np.sum(values**2), "b": np.sum((values - 0.5) ** 2), "c": values[0]}


def prepare_optuna_timers(trial_count: int) -> tuple[Timer, Timer]:
    """Create an SQLite study with `trial_count` finished trials and 1 pending trial. Return timers for ask and tell."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distribution = optuna.distributions.FloatDistribution(-1, 1)
    space = dict.fromkeys(SPACE, distribution)
    study = optuna.create_study(study_name="s", storage=OPTUNA_STORAGE_URL, sampler=optuna.samplers.RandomSampler(0))
    for _ in range(trial_count):
        trial = study.ask(space)
        study.tell(trial, compute_metrics(trial.params)["a"])
    study.ask(space)
    space_json = json.dumps(dict.fromkeys(SPACE, json.loads(optuna.distributions.distribution_to_json(distribution))))
    study_arguments = ["--storage", OPTUNA_STORAGE_URL, "--study-name", "s", "-q"]
    return (
        create_program_timer(OPTUNA_CLI_SOURCE, "ask", *study_arguments, "--search-space", space_json),
        create_program_timer(OPTUNA_CLI_SOURCE, "tell", *study_arguments, "--trial-number", trial_count, "--values", 1),
    )


def prepare_ask_tell_run(run_name: str, settings: dict, trial_count: int) -> Path:
    """Create the run `run_name` with `trial_count` finished trials and 1 pending trial. Return the config path."""
    config_path = write_config(Path(), {"space": SPACE} | settings, run_name)
    study = hpsearch.Study(config_path)
    for trial in [study.ask() for _ in range(trial_count)]:
        study.tell(trial, compute_metrics(trial.params))
    study.ask()
    return config_path


def measure_ask_and_tell(trial_count: int, options: TimingOptions) -> dict[str, Measurement]:
    delete_runs()
    single_objective_path = prepare_ask_tell_run("single", SINGLE_OBJECTIVE_SETTINGS, trial_count)
    multi_objective_path = prepare_ask_tell_run("multi", MULTI_OBJECTIVE_SETTINGS, trial_count)
    ask_baseline, tell_baseline = prepare_optuna_timers(trial_count)
    restore_runs = snapshot_runs(f"snapshot-{trial_count}")

    def create_ask_case(config_path: Path) -> BenchmarkCase:
        arguments = ["ask", config_path]
        return BenchmarkCase(arguments, lambda: hpsearch.Study(config_path).ask(), ask_baseline, restore_runs)

    tell_arguments = ["single", trial_count + 1, 1]
    cases = {
        "ask": create_ask_case(single_objective_path),
        "ask, a front with a cap": create_ask_case(multi_objective_path),
        "tell": BenchmarkCase(
            ["tell", *tell_arguments], lambda: hpsearch.tell(*tell_arguments), tell_baseline, restore_runs
        ),
    }
    return {label: measure_medians(case, options) for label, case in cases.items()}


def measure_optuna_sampler(trial_count: int, options: TimingOptions) -> Measurement:
    optimize_call = f"optimize(compute_loss, {trial_count})"
    source = f"from hpsearch.integrations.optuna import Sampler; optuna.create_study(sampler=Sampler()).{optimize_call}"
    case = create_python_case(source, f"optuna.create_study().{optimize_call}", OPTUNA_SETUP_SOURCE)
    return measure_medians(case, options)


def measure_sklearn_search(candidate_count: int, options: TimingOptions) -> Measurement:
    fit_call = f"(SVC(), space, n_iter={candidate_count}).fit(*data)"
    source = f"from hpsearch.integrations.sklearn import HPSearchCV; HPSearchCV{fit_call}"
    baseline_source = f"from sklearn.model_selection import RandomizedSearchCV; RandomizedSearchCV{fit_call}"
    return measure_medians(create_python_case(source, baseline_source, SKLEARN_SETUP_SOURCE), options)


def generate_rows(options: TimingOptions) -> Iterator[list]:
    results = [measure_ask_and_tell(trial_count, options) for trial_count in FINISHED_TRIAL_COUNTS]
    for label in results[0]:
        measurements = [result[label] for result in results]
        yield format_result_row(label, format_sizes(FINISHED_TRIAL_COUNTS, "trials"), "Optuna's command", measurements)
    measurements = [measure_optuna_sampler(trial_count, options) for trial_count in OPTUNA_TRIAL_COUNTS]
    input_label = format_sizes(OPTUNA_TRIAL_COUNTS, "trials")
    yield format_result_row("the Optuna sampler", input_label, "Optuna's TPESampler", measurements)
    measurements = [measure_sklearn_search(candidate_count, options) for candidate_count in CANDIDATE_COUNTS]
    input_label = format_sizes(CANDIDATE_COUNTS, "candidates")
    yield format_result_row("HPSearchCV", input_label, "RandomizedSearchCV", measurements)
