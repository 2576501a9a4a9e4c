"""Runs a `Study` on a benchmark problem, with simulated workers and without processes or files."""

import heapq
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from benchmarks.search.problem import BenchmarkProblem, SearchTrace, TrainingResult
from hpsearch.api.configs import resolve_config
from hpsearch.core.job import Job
from hpsearch.core.task import Runner, Task
from hpsearch.core.trial import Trial
from hpsearch.engine.study import Study
from hpsearch.executors.trial_runner import run_trial
from hpsearch.pruners.learning_curve import LearningCurveOptions, LearningCurvePruner
from hpsearch.samplers.gp.sampler import CoarseToFineOptions, CoarseToFineSampler
from hpsearch.schedulers.deterministic import compute_default_window


@dataclass(frozen=True)
class SearchOptions:
    """The settings of a simulated search.

    Attributes:
        early_stopping: Whether trials are pruned.
        resumable: Whether a resumed trial continues from a checkpoint, instead of repeating its epochs.
        worker_count: The number of simulated workers.
        cost_metric: The value of `search.cost`.
        sampler: The tuning constants of the sampler.
        pruner: The tuning constants of the pruner.
    """

    early_stopping: bool = False
    resumable: bool = False
    worker_count: int = 1
    cost_metric: str | None = None
    sampler: CoarseToFineOptions = CoarseToFineOptions()
    pruner: LearningCurveOptions = LearningCurveOptions()


class SimulationResult(NamedTuple):
    """The steps of a search's `SearchTrace`, and the fraction of the time in which the search's workers were busy."""

    steps: list[list[float]]
    worker_utilization: float


class RunningJob(NamedTuple):
    """A job on a simulated worker. Jobs are ordered by `end_time`, and then by `trial_number`."""

    end_time: float
    trial_number: int
    trial: Trial
    training: TrainingResult
    epoch_count: int


class ReplayRunner(Runner):
    """Reports precomputed `losses`, and counts the epochs that were consumed."""

    def __init__(self, losses: list[float]) -> None:
        self.losses, self.trained_epoch_count = losses, 0

    def generate_reports(self, job: Job):
        for loss in self.losses[job.first_epoch :]:
            self.trained_epoch_count += 1
            yield loss, {}


def _create_study(problem: BenchmarkProblem, options: SearchOptions, seed: int) -> tuple[Study, Task]:
    search = {
        "early_stopping": options.early_stopping,
        "window": compute_default_window(options.worker_count),
        "cost": options.cost_metric,
    }
    scoring = {"goal": "minimize", "score": problem.SCORE_AGGREGATION, "epochs": problem.EPOCHS}
    config = resolve_config({"function": "-", "seed": seed, "space": problem.SPACE, "search": search} | scoring)
    study = Study(
        config,
        sampler_factory=partial(CoarseToFineSampler, options=options.sampler),
        pruner_factory=partial(LearningCurvePruner, options=options.pruner),
    )
    study.open_round(1, config.space, None)
    return study, Task(**config.get_task_fields())


def _start_job(
    problem: BenchmarkProblem, options: SearchOptions, task: Task, job: Job, start_time: float
) -> RunningJob:
    """Evaluate `job` on `problem`, and return a `RunningJob` that ends at `start_time` plus the simulated duration."""
    if job.paused_trial and options.resumable:
        job = replace(job, first_epoch=job.paused_trial.epoch_count)
    training = problem.train_model(job.params, job.seed)
    runner = ReplayRunner(training.losses)
    trial = run_trial(runner, task, job).trial
    epoch_count = runner.trained_epoch_count if options.early_stopping else problem.EPOCHS
    trial.duration_seconds = (training.seconds or 1) * epoch_count / problem.EPOCHS
    return RunningJob(start_time + trial.duration_seconds, trial.number, trial, training, epoch_count)


def simulate_study(
    problem: BenchmarkProblem, options: SearchOptions, seed: int, max_epochs: float, max_seconds: float = math.inf
) -> SimulationResult:
    """Search `problem` with `options`, and return the trace steps and the worker utilization.

    The search ends when the finished jobs have trained for `max_epochs` or `max_seconds` in total. Trials are recorded
    in the order in which they finish.
    """
    study, task = _create_study(problem, options, seed)
    trace = SearchTrace(problem)
    running_jobs: list[RunningJob] = []
    current_time, busy_seconds, best_score = 0.0, 0.0, math.inf
    while trace.epoch_count < max_epochs and trace.seconds < max_seconds:
        while len(running_jobs) < options.worker_count and (job := study.ask()):
            running_job = _start_job(problem, options, task, job, current_time)
            busy_seconds += running_job.trial.duration_seconds
            heapq.heappush(running_jobs, running_job)
        current_time, _, trial, training, epoch_count = heapq.heappop(running_jobs)
        study.tell(trial)
        trace.record_training(training, epoch_count, is_new_trial=not trial.resume_epochs)
        if trial.score is not None and trace.has_valid_score(trial.curve) and trial.score < best_score:
            best_score = trial.score
            trace.record_best_trial(trial.params, trial.curve)
    busy_seconds -= sum(running_job.end_time - current_time for running_job in running_jobs)
    return SimulationResult(trace.get_final_steps(), busy_seconds / current_time / options.worker_count)
