"""The summary of a run as plain data, from which every report format is rendered.

`report --format json` prints the summary unchanged, so the keys of these dictionaries are public.
"""

from typing import TypedDict

from hpsearch.analysis.significance import Finalist
from hpsearch.core.ranking import Direction, Ranking
from hpsearch.core.trial import Metrics, Params, Trial
from hpsearch.objectives.supervised import DataSummary, EnsembleSummary
from hpsearch.reporting.data_summary import complete_data_summary, get_declared_settings
from hpsearch.reporting.estimate import ScoreEstimate, build_score_estimate
from hpsearch.reporting.findings import Finding, SearchDiagnostics
from hpsearch.reporting.model_findings import collect_model_findings
from hpsearch.storage.events import StageFinished
from hpsearch.storage.records.journal import StoredStatus
from hpsearch.storage.run import Run, RunState
from hpsearch.storage.serialization import STORED_STATUSES

STAGE_REASON_LABELS = {
    "asked": "asked for",
    "start": "auto: start",
    "sweep": "auto: sweep",
    "go_on": "auto: go on",
    "slow_down": "auto: lower the rate",
    "nudge": "auto: from the start, nudge ",
}


class TrialRow(TypedDict):
    """A trial and its rank, as an entry of `trials` in the JSON report."""

    rank: int
    trial: int
    round: int
    status: StoredStatus
    feasible: bool
    score: float | None
    epochs: int
    seconds: float
    finished_at: float
    seed: int
    params: Params
    metrics: Metrics
    error: str | None
    cut: bool
    resumed_at: list[int]
    seed_scores: list[float]  # one score per seed if `repeats` is set
    older_code: bool
    scored_line: str | None


class BestTrialRow(TypedDict):
    """The best trial, with its confirmed scores if the run has a valid confirmation."""

    trial: int
    score: float | None
    metrics: Metrics
    seeds: int  # the number of seeds that `score` and `metrics` are averaged over
    test: Metrics | None  # the test metrics of this trial's model, as opposed to the ensemble's


class StageRow(TypedDict):
    """A stage of a babysit run."""

    stage: int
    parent: int
    first_epoch: int
    changes: Params
    why: str
    curve: list[float]
    train_curve: list[float]


class ConfirmationSummary(TypedDict):
    """The result of `confirm`: the seed count, the significance level and the finalists."""

    seeds: int
    level: float
    finalists: list[Finalist]


class ConfusionMatrix(TypedDict):
    """The confusion matrix of the final model on the test rows."""

    classes: list[str]
    counts: list[list[int]]  # indexed by true class, then by predicted class


class RunSummary(TypedDict):
    """The content of a report. `trials` is sorted by rank."""

    name: str
    folder: str
    state: RunState
    metric: str
    goal: Direction
    objectives: dict[str, Direction]  # the primary and the secondary objectives
    require: list[str]
    seconds: float
    searched: list[str]
    trials: list[TrialRow]
    pareto: list[int] | None
    waiting: list[int]  # the numbers of the pending ask-and-tell trials
    winner: BestTrialRow | None
    ensemble: EnsembleSummary | None
    estimate: ScoreEstimate | None
    test: Metrics | None  # the test metrics of the final model, before any refit
    secondary_test: Metrics | None  # the metrics on the rows that `data["secondary_test"]` describes
    refit_rows: int  # the number of rows that the saved model was retrained on after the test, or 0
    test_intervals: dict[str, list[float]]  # 95% confidence intervals
    baseline: Metrics | None  # scored on the test rows, or on the validation rows if there are none
    threshold: float | None
    confusion: ConfusionMatrix | None
    columns: dict[str, float] | None  # the permutation importance of each feature
    columns_by: str | None  # the metric whose increase defines the permutation importance
    edges: list[dict[str, str]]
    importance: dict[str, float]
    importance_uncertainty: dict[str, float]
    findings: list[Finding]
    confirmation: ConfirmationSummary | None
    schedule: list[StageRow] | None
    rolled_back: list[StageRow]  # the babysit stages that are not on the current branch
    data: DataSummary | None


def build_trial_row(rank: int, trial: Trial, ranking: Ranking) -> TrialRow:
    return {
        "rank": rank,
        "trial": trial.number,
        "round": trial.round or 0,  # the JSON report gives reused trials round 0
        "status": STORED_STATUSES[trial.state],
        "feasible": ranking.is_feasible(trial),
        "score": trial.score,
        "epochs": trial.epoch_count,
        "seconds": trial.duration_seconds,
        "finished_at": trial.finished_at,
        "seed": trial.seed,
        "params": trial.params,
        "metrics": trial.metrics,
        "error": trial.error,
        "cut": trial.is_truncated,
        "resumed_at": trial.resume_epochs,
        "seed_scores": [score for score, _ in trial.seed_results],
        "older_code": trial.has_outdated_code,
        "scored_line": trial.scored_line,
    }


def _build_best_trial_row(run: Run) -> BestTrialRow | None:
    best_trial, score = run.history.get_best_trial(), run.history.best_score
    if not best_trial or score is None:
        return None
    metrics, seed_count = best_trial.metrics, len(best_trial.seed_results) or 1
    if confirmation := run.history.get_valid_confirmation():
        metrics = confirmation.metrics or {run.metric: score}
        seed_count = confirmation.seed_count - confirmation.excluded_seed_count
    evaluation = run.history.get_model_evaluation()
    test_metrics = evaluation.best_trial_metrics or evaluation.metrics or None
    return {"trial": best_trial.number, "score": score, "metrics": metrics, "seeds": seed_count, "test": test_metrics}


def _build_confirmation_summary(run: Run) -> ConfirmationSummary | None:
    if not (confirmation := run.history.get_valid_confirmation()):
        return None
    return {
        "seeds": confirmation.seed_count,
        "level": confirmation.significance_level,
        "finalists": confirmation.finalists,
    }


def _build_stage_row(run: Run, stage: StageFinished) -> StageRow:
    """Return the `StageRow` of `stage` in `run`.

    `changes` has the parameters that differ from the parent stage, or all parameters for a root stage.
    """
    ancestors = run.history.stages.get_lineage(stage.parent_number)
    parent_params = ancestors[-1].trial.params if ancestors else {}
    return {
        "stage": stage.number,
        "parent": stage.parent_number,
        "first_epoch": 1 + sum(ancestor.trial.epoch_count for ancestor in ancestors),
        "changes": {name: value for name, value in stage.trial.params.items() if parent_params.get(name) != value},
        "why": STAGE_REASON_LABELS[stage.reason] + stage.perturbed_parameter,
        "curve": stage.trial.curve,
        "train_curve": stage.train_curve,
    }


def build_ranking_summary(run: Run) -> RunSummary:
    """Return the summary of `run` without the findings, parameter importances and limiting bounds.

    Those entries are left empty, because they require fitting a surrogate model.
    """
    history, ranking = run.history, run.history.ranking
    current_branch = history.stages.get_current_branch()
    evaluation_event, evaluation = history.get_evaluation_event(), history.get_model_evaluation()
    pareto_front = history.compute_pareto_front() if ranking.secondary_objectives else None
    confusion_matrix = ConfusionMatrix(classes=evaluation.class_labels, counts=evaluation.confusion_matrix)
    best_trial, ensemble = _build_best_trial_row(run), evaluation_event.ensemble if evaluation_event else None
    data = complete_data_summary(run.manifest.data, get_declared_settings(run))
    final_model = ensemble or best_trial
    return {
        "name": run.manifest.name,
        "folder": str(run.directory),
        "state": run.get_state(),
        "metric": run.metric,
        "goal": run.manifest.goal,
        "objectives": {run.metric: run.manifest.goal, **dict(ranking.secondary_objectives)},
        "require": list(map(str, ranking.metric_constraints)),
        "seconds": history.elapsed_seconds,
        "searched": [parameter.name for parameter in history.compute_union_space().tunable_parameters],
        "trials": [build_trial_row(rank, trial, ranking) for rank, trial in enumerate(history.rank_trials(), 1)],
        "pareto": None if pareto_front is None else [trial.number for trial in pareto_front],
        "waiting": list(history.pending_trials),
        "winner": best_trial,
        "ensemble": ensemble,
        "estimate": build_score_estimate(run, data, final_model["metrics"]) if final_model else None,
        "test": evaluation.metrics or None,
        "secondary_test": evaluation.secondary_metrics or None,
        "refit_rows": evaluation.refit_row_count,
        "test_intervals": evaluation.confidence_intervals,
        "baseline": evaluation.baseline_metrics or None,
        "threshold": evaluation.threshold,
        "confusion": confusion_matrix if evaluation.confusion_matrix else None,
        "columns": evaluation.feature_importances or None,
        "columns_by": evaluation.importance_metric or None,
        "edges": [],
        "importance": {},
        "importance_uncertainty": {},
        "findings": [],
        "confirmation": _build_confirmation_summary(run),
        "schedule": [_build_stage_row(run, stage) for stage in current_branch] if history.stages else None,
        "rolled_back": [
            _build_stage_row(run, stage) for stage in history.stages.values() if stage not in current_branch
        ],
        "data": data,
    }


def build_full_summary(run: Run) -> RunSummary:
    """Return the summary of `run`, including the findings, parameter importances and limiting bounds."""
    summary = build_ranking_summary(run)
    diagnostics = SearchDiagnostics(run, summary["state"])
    analysis = diagnostics.analysis
    importances = analysis.importance.by_parameter
    return {
        **summary,
        "edges": [{"parameter": parameter.name, "side": side} for parameter, side in analysis.limiting_bounds],
        "importance": {name: importance.fraction for name, importance in importances.items()},
        "importance_uncertainty": {name: importance.uncertainty for name, importance in importances.items()},
        "findings": [
            *collect_model_findings(run, summary["data"], summary["estimate"]),
            *diagnostics.collect_findings(),
        ],
    }


def concatenate_stage_curves(summary: RunSummary) -> dict[str, list[float]]:
    """Return the learning curves of `summary` by metric name, concatenated over the current branch of stages.

    `train_loss` is included only if the primary metric is a loss.
    """
    stages = summary["schedule"] or []
    curves = {summary["metric"]: [score for stage in stages for score in stage["curve"]]}
    if summary["metric"].endswith("loss"):
        curves["train_loss"] = [loss for stage in stages for loss in stage["train_curve"]]
    return curves


def format_objectives(summary: RunSummary) -> str:
    """Return the objectives and constraints of `summary`, as in "maximize accuracy, with size <= 10"."""
    objectives = " and ".join(f"{direction} {name}" for name, direction in summary["objectives"].items())
    return f"{objectives}, with {' and '.join(summary['require'])}" if summary["require"] else objectives


def list_secondary_metrics(summary: RunSummary) -> list[str]:
    """Return the names of the secondary objectives and constrained metrics of `summary`, which also affect ranking."""
    constrained_names = [constraint.rsplit(" ", 2)[0] for constraint in summary["require"]]
    return [name for name in dict.fromkeys([*summary["objectives"], *constrained_names]) if name != summary["metric"]]
