"""Run the jobs that retrain a final model on more rows than its trials trained on."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpsearch.core.job import Job, JobResult
from hpsearch.core.trial import derive_seed
from hpsearch.engine.session import Policy, Session
from hpsearch.objectives.supervised import Refit


class _RefitPolicy(Policy):
    """Runs `jobs` in order, and stores their results by job directory."""

    def __init__(self, session: Session, jobs: list[Job]) -> None:
        self._artifacts, self._jobs = session.artifacts, iter(jobs)
        self.results: dict[str, JobResult] = {}

    def get_next_job(self) -> Job | None:
        return next(self._jobs, None)

    def handle_result(self, result: JobResult) -> None:
        self.results[result.directory] = result
        self._artifacts.delete_directory(Path(result.directory))


def run_refit(session: Session, refit: Refit) -> bool:
    """Train the models of `refit` on the workers of `session`, and return whether all of them succeeded.

    A failure is logged as a warning.
    """
    executor, jobs = session.executor, _create_jobs(session, refit)
    offset = executor.write_shared_data(refit.get_shared_buffers())
    task = replace(refit.create_task(offset), **executor.task.get_process_fields())
    durations = {trial.number: trial.duration_seconds for trial in refit.trials}
    policy = _RefitPolicy(session, sorted(jobs, key=lambda job: -durations[job.number]))  # so that workers end together
    with executor.override_task(task):
        session.run_policy(policy)
    results = [policy.results[job.directory] for job in jobs]
    if failed_trial := next((result.trial for result in results if not result.model), None):
        session.reporter.log_warning(
            f"Trial {failed_trial.number} failed when retrained with the held-out rows, so the final model is trained "
            f"without them. {failed_trial.error_summary}"
        )
        return False
    refit.accept_models([result.model for result in results], executor.shared_data_file.fileno(), offset)
    return True


def _create_jobs(session: Session, refit: Refit) -> list[Job]:
    """Return one job for each of `refit.trials`, which trains up to the epoch that gave the trial's score."""
    jobs, repeat_counts = [], Counter[int]()
    for trial in refit.trials:
        repeat_counts[trial.number] += 1
        index, directory = repeat_counts[trial.number], session.run.get_trial_directory(trial.number)
        overrides: dict[str, Any] = {
            "seed": derive_seed(trial.seed, "refit", index),
            "last_epoch": session.run.history.ranking.find_scored_epoch(trial),
            "max_model_loss": math.inf,
        }
        jobs.append(
            session.study.create_job(trial, directory.with_name(f"{directory.name}-refit-{index}"), **overrides)
        )
    return jobs
