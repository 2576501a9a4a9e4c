"""Select the score that best estimates how the final model of a table performs on new rows."""

from typing import Literal, TypedDict

from hpsearch.core.trial import Metrics
from hpsearch.objectives.supervised import DataSummary
from hpsearch.reporting.text import format_count
from hpsearch.storage.run import Run


class ScoreEstimate(TypedDict):
    """The final model's validation and test scores on one metric, and which of them leads the report."""

    metric: str  # without the prefix "val_"
    source: Literal["validation", "test"]
    score: float  # the score that `source` names
    validation: float | None
    test: float
    test_rows: str  # a description of the test rows, with their count


def build_score_estimate(run: Run, data: DataSummary | None, validation_metrics: Metrics) -> ScoreEstimate | None:
    """Return the estimate for the final model of `run`, or None if that model has no test score.

    Args:
        run: The run, whose primary metric is used if the test rows have a score on it.
        data: The completed data summary of `run`.
        validation_metrics: The validation metrics of the final model, with the prefix "val_".
    """
    evaluation = run.history.get_model_evaluation()
    candidates = (run.metric.removeprefix("val_"), "loss", "rmse")
    metric = next((name for name in candidates if name in evaluation.metrics), None)
    if not data or not metric:
        return None
    validation_score, test_score = validation_metrics.get(f"val_{metric}"), evaluation.metrics[metric]
    estimate: ScoreEstimate = {
        "metric": metric,
        "source": "test",
        "score": test_score,
        "validation": validation_score,
        "test": test_score,
        "test_rows": _describe_test_rows(run, data),
    }
    if evaluation.steadier_estimate == "validation" and validation_score is not None:
        return {**estimate, "source": "validation", "score": validation_score}
    return estimate


def describe_validation_rows(data: DataSummary) -> str:
    split = data["split"]
    rows = format_count(split["validation"], "cross-validated row" if split["folds"] > 1 else "validation row")
    return _describe_new_groups(rows, data)


def _describe_new_groups(rows: str, data: DataSummary) -> str:
    """Return the description `rows`, qualified by the column that groups the split of `data`, if there is one."""
    return f"{rows} with new values of '{data['grouped_by']}'" if "grouped_by" in data else rows


def _describe_test_rows(run: Run, data: DataSummary) -> str:
    rows = format_count(data["split"]["test"], "row")
    if isinstance(run.manifest.objective.get("data", {}).get("test"), str):  # the hash of a table, not a fraction
        return f"the {rows} of the test table"
    if timestamp := data.get("ordered_by"):
        rows = f"the latest {rows} by '{timestamp}'"
    elif "grouped_by" not in data:
        rows = format_count(data["split"]["test"], "random held-out row")
    return _describe_new_groups(rows, data)
