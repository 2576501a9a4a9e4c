"""The scores, feature importances and ensemble members of a tabular model, as text that all formats share."""

from hpsearch.core.errors import format_list
from hpsearch.core.trial import Metrics
from hpsearch.objectives.supervised import EnsembleSummary
from hpsearch.reporting.data_summary import format_secondary_test_rows
from hpsearch.reporting.estimate import describe_validation_rows
from hpsearch.reporting.summary import RunSummary
from hpsearch.reporting.text import MISSING_CELL, format_count, format_value

METRIC_LABELS = {"f1": "f1 (macro)"}
MAX_LISTED_FEATURES = 10
MIN_RELATIVE_IMPORTANCE = 0.01  # as a fraction of the largest feature importance


def build_score_table(summary: RunSummary) -> dict[str, list[str]]:
    """Return the cells of each score column by title. The first column, with an empty title, holds the metric names.

    The result is empty unless `summary` is of a tabular run with a best trial.
    """
    best_trial, ensemble, test_metrics = summary["winner"], summary["ensemble"], summary["test"] or {}
    if not best_trial or not summary["data"]:
        return {}
    validation_metrics = _extract_validation_metrics(best_trial["metrics"])
    if ensemble:
        metrics_by_title = {
            "val. winner": validation_metrics,
            "val. ensemble": _extract_validation_metrics(ensemble["metrics"]),
            "test winner": best_trial["test"] or {},
            "test ensemble": test_metrics,
        }
    else:
        metrics_by_title = {"validation": validation_metrics, "test": test_metrics}
    cells_by_title = {title: _format_metrics(metrics) for title, metrics in metrics_by_title.items()}
    cells_by_title["95% interval"] = {
        name: _format_interval(bounds) for name, bounds in summary["test_intervals"].items()
    }
    cells_by_title["baseline"] = _format_metrics(summary["baseline"] or {})
    cells_by_title["second test"] = _format_metrics(summary["secondary_test"] or {})
    metric_names = list(dict.fromkeys([*validation_metrics, *test_metrics]))
    return {"": [METRIC_LABELS.get(name, name) for name in metric_names]} | {
        title: [cells.get(name, MISSING_CELL) for name in metric_names]
        for title, cells in cells_by_title.items()
        if cells
    }


def format_score_estimate(summary: RunSummary) -> str:
    """Return the leading score of `summary` and its rows, then the other scores; or "" if there is no test score."""
    estimate, data = summary["estimate"], summary["data"]
    if not estimate or not data:
        return ""
    metric, test_score = estimate["metric"], format_value(estimate["test"])
    if interval := summary["test_intervals"].get(metric):
        test_score += f" (95% interval {_format_interval(interval)})"
    scores = [f"{test_score} on {estimate['test_rows']}"]
    if estimate["source"] == "validation":
        scores.insert(
            0, f"{format_value(estimate['score'])} on {describe_validation_rows(data)}, the steadier estimate"
        )
    if (secondary_score := (summary["secondary_test"] or {}).get(metric)) is not None:
        scores.append(f"second test: {format_value(secondary_score)} on {format_secondary_test_rows(data)}")
    return f"{METRIC_LABELS.get(metric, metric)} {'; '.join(scores)}"


def format_refit_note(summary: RunSummary) -> str:
    """Return a sentence on the rows that the saved model of `summary` was retrained on, or "" if it was not."""
    row_count, data = summary["refit_rows"], summary["data"]
    if not row_count or not data:
        return ""
    text = f"After scoring, the final model was trained on all {row_count:,} rows"
    if row_count < data["rows"]:  # a separate test table is never trained on
        text = f"The final model was trained on all {row_count:,} rows outside the test table"
    return f"{text}, so its predictions for them are in-sample."


def _format_interval(bounds: list[float]) -> str:
    return (" to " if min(bounds) < 0 else "–").join(format_value(bound, 3) for bound in bounds)


def _format_metrics(metrics: Metrics) -> dict[str, str]:
    return {name: format_value(value) for name, value in metrics.items()}


def _extract_validation_metrics(metrics: Metrics) -> Metrics:
    return {name.removeprefix("val_"): value for name, value in metrics.items() if name.startswith("val_")}


def format_score_notes(summary: RunSummary) -> str:
    """Return the footnotes of the score table. `summary` must be of a tabular run with a best trial."""
    data, best_trial = summary["data"], summary["winner"]
    assert data and best_trial
    notes = []
    if best_trial["seeds"] > 1:
        qualifier = "fresh " if summary["confirmation"] else ""
        notes.append(f"The winner's validation scores are means on {best_trial['seeds']} {qualifier}seeds.")
    if summary["test"]:
        notes.append("The search did not see the test rows.")
    if summary["baseline"]:
        notes.append(f"The baseline always answers with the {'class shares' if data['classes'] else 'mean'}.")
        if not summary["test"]:
            notes.append("It is scored on the validation rows.")
    if "positive" in data:
        notes.append(f"Precision, recall and positive_f1 are for '{data['positive']}'.")
    if summary["threshold"] is not None:
        notes.append(f"The model gives that answer from a probability of {format_value(summary['threshold'], 3)}.")
    return " ".join(notes)


def format_feature_importances(summary: RunSummary) -> str:
    """Return the largest permutation importances in `summary` as one line, or "" if the run did not measure them."""
    importances = summary["columns"]
    if not importances:
        return "too many to measure in so short a search" if summary["columns_by"] else ""
    min_importance = MIN_RELATIVE_IMPORTANCE * max(importances.values())
    entries = [
        f"{name} {format_value(importance, 2)}"
        for name, importance in importances.items()
        if importance > min_importance > 0
    ][:MAX_LISTED_FEATURES]
    text = format_list(entries) or "none matters"
    if entries and (unlisted_count := len(importances) - len(entries)):
        text += f"; {format_count(unlisted_count, 'other')} less"
    return f"{text} (the rise in {summary['columns_by']} when one is shuffled)"


def format_ensemble_members(ensemble: EnsembleSummary) -> str:
    """Return the size of `ensemble` and the trial number and weight of each member and family as one line."""
    members = ensemble["members"]
    weights = ", ".join(f"{member['trial']} ({member['share']:.0%})" for member in members)
    text = f"{format_count(ensemble['networks'], 'model')}, of trial{'s' if len(members) > 1 else ''} {weights}"
    if len(shares := ensemble.get("family_shares", {})) > 1:
        text += "; " + " and ".join(f"{share:.0%} {family}" for family, share in shares.items())
    if (penalty := ensemble.get("limit_penalty", 0)) >= 0.0005:
        text += (
            f". Raising trainer.inference_limit would lower the validation error by up to {penalty / (1 + penalty):.1%}"
        )
    return text
