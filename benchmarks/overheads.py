"""Measure the overhead of a search: the time per trial, the time per suggestion, and the utilization of workers."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from threadpoolctl import threadpool_limits

from benchmarks.common import (
    create_argument_parser,
    create_temporary_directory,
    measure_seconds,
    print_machine_info,
    print_table,
    run_timed_search,
    write_config,
)
from benchmarks.race.__main__ import SPACE
from hpsearch.api.configs import resolve_config
from hpsearch.core.trial import Trial
from hpsearch.engine.study import Study
from hpsearch.storage.events import TrialsReused

OBJECTIVES_PATH = Path(__file__).with_name("objectives.py")
UNIT_RANGE = {"min": 0.0, "max": 1.0}


def run_trials(config: dict, *options) -> list[dict]:
    """Run a minimizing search of `config` with the command-line `options`, and return its trials by finish time."""
    with create_temporary_directory() as directory:
        report, _ = run_timed_search(write_config(directory, {"goal": "minimize"} | config), *options)
    return sorted(report["trials"], key=lambda trial: trial["finished_at"])


def compute_trial_rate(trials: list[dict], center_index: int) -> float:
    """Return the trials per second over the 200 `trials` that are centered on `center_index`."""
    return 200 / (trials[center_index + 99]["finished_at"] - trials[center_index - 101]["finished_at"])


def format_worker_utilization(trials: list[dict], worker_count: int) -> str:
    """Return the percentage of time for which `worker_count` workers were running `trials`.

    The interval ends when the last trial starts, because no job remains to be submitted after that.
    """
    start_times = np.array([trial["finished_at"] - trial["seconds"] for trial in trials])
    end_times = np.minimum([trial["finished_at"] for trial in trials], start_times.max())
    return f"{(end_times - start_times).sum() / worker_count / np.ptp(start_times):.0%}"


def measure_optuna_trial_rate(trial_count: int = 300) -> float:
    """Return Optuna's trials per second over `trial_count` no-op trials, with `JournalStorage`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with create_temporary_directory() as directory:
        storage = JournalStorage(JournalFileBackend(str(directory / "journal")))
        study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler())
        started_at = time.perf_counter()
        study.optimize(lambda trial: 0 * trial.suggest_float("x", 0, 1), n_trials=trial_count)
        return trial_count / (time.perf_counter() - started_at)


def measure_suggestion_milliseconds(trial_count: int) -> tuple[float, float]:
    """Return the median and maximum milliseconds per suggestion in a study with about `trial_count` finished trials.

    Enough suggestions are timed to include a refit of the surrogate model.
    """
    config = resolve_config({"function": "-", "goal": "minimize", "space": SPACE})
    study, space, rng = Study(config), config.space, np.random.default_rng(0)

    def evaluate_trial(trial: Trial) -> Trial:
        trial.score = float(((space.encode_params([trial.params]) - 0.4) ** 2).sum() + rng.normal(0, 0.01))
        return trial

    def run_next_trial() -> None:
        study.tell(evaluate_trial(study.ask().create_trial()))

    initial_params = space.decode_points(rng.random((trial_count - 10, len(SPACE))))
    initial_trials = [evaluate_trial(Trial(number, None, params, 0)) for number, params in enumerate(initial_params, 1)]
    study.history.record_event(TrialsReused(initial_trials))
    study.open_round(1, space, None)
    with threadpool_limits(1):
        run_next_trial()  # this call also encodes the initial trials, so it is not timed
        milliseconds = [1000 * measure_seconds(run_next_trial) for _ in range(trial_count // 10 + 10)]
    return median(milliseconds), max(milliseconds)


def measure_command_overhead_milliseconds() -> float:
    """Return the milliseconds per trial of an `echo` command, minus the milliseconds to run that command directly."""
    config = {"command": "echo m={x}", "metric": "m", "space": {"x": UNIT_RANGE}}
    trials = run_trials(config | {"search": {"method": "random", "trials": 300}})
    call_count, started_at = 200, time.perf_counter()
    for _ in range(call_count):
        subprocess.run(["echo", "m=1"], stdout=subprocess.DEVNULL)
    baseline_milliseconds = 1000 * (time.perf_counter() - started_at) / call_count
    return 1000 / compute_trial_rate(trials, 200) - baseline_milliseconds


def measure_caviar_speedup(table_path: Path) -> list:
    """Return a label and the wall-time speedup of Caviar over Panda, for 60 random trials on the table `table_path`."""
    config = {
        "trainer": {"data": table_path, "target": "label"},
        "space": SPACE,
        "epochs": 27,
        "search": {"method": "random", "trials": 60},
    }
    with create_temporary_directory() as directory:
        panda_seconds, caviar_seconds = (
            run_timed_search(write_config(directory, config, strategy), "--strategy", strategy)[1].seconds
            for strategy in ("panda", "caviar")
        )
    label = f"two Caviar workers against Panda's {panda_seconds:.0f} s"
    return [label, f"{panda_seconds / caviar_seconds:.2f} times sooner"]


def measure_empty_trial_rates(method: str) -> list:
    """Return a label and the trials per second of `method` near the start and the end of 20,100 no-op trials."""
    config = {"function": f"{OBJECTIVES_PATH}:return_zero", "space": {"x": UNIT_RANGE}}
    trials = run_trials(config | {"search": {"method": method, "trials": 20_100}})
    rates = [median(compute_trial_rate(trials, index + offset) for offset in (0, 200, 400)) for index in (200, 19_600)]
    label = f"empty function, {method}: trials a second at trial 200 and 20,000"
    return [label, " and ".join(f"{rate:,.0f}" for rate in rates)]


def measure_worker_utilization(worker_count: int, trial_count: int, time_scale: float) -> list:
    """Return a label and the utilization of `worker_count` workers on `trial_count` trials of `simulate_trainer`.

    `time_scale` multiplies the duration of each trial.
    """
    config = {"function": f"{OBJECTIVES_PATH}:simulate_trainer", "space": SPACE | {"scale": time_scale}, "epochs": 27}
    trials = run_trials(config, "--workers", worker_count, "--trials", trial_count)
    return [f"{worker_count} workers busy, at the default window", format_worker_utilization(trials, worker_count)]


def generate_rows(data_directory: Path) -> Iterator[list]:
    yield from map(measure_empty_trial_rates, ("random", "coarse_to_fine"))
    yield ["the same in Optuna, with its journal storage", measure_optuna_trial_rate()]
    yield ["a command's overhead, ms", measure_command_overhead_milliseconds()]
    for trial_count in (100, 5000):
        label = f"a proposal at {trial_count:,} trials, ms: the median and the longest"
        yield [label, "{:.1f} and {:.1f}".format(*measure_suggestion_milliseconds(trial_count))]
    yield measure_worker_utilization(2, trial_count=60, time_scale=0.25)
    yield measure_worker_utilization(16, trial_count=400, time_scale=0.5)
    yield measure_caviar_speedup(data_directory / "tables/letter.csv")


if __name__ == "__main__":
    arguments = create_argument_parser(__doc__, with_data_directory=True).parse_args()
    print_machine_info()
    print_table(["measure", "result"], generate_rows(arguments.data))
