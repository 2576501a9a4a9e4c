"""Findings about the validity of a tabular model's score: its estimate, baseline, leaks, task and split."""

from hpsearch.core.errors import format_list
from hpsearch.objectives.supervised import DataSummary
from hpsearch.reporting.data_summary import (
    RANDOM_SPLIT_OPTION,
    describe_split,
    format_leak_message,
    get_declared_settings,
    get_other_task,
)
from hpsearch.reporting.estimate import ScoreEstimate, describe_validation_rows
from hpsearch.reporting.findings import Finding, create_finding
from hpsearch.reporting.text import format_count, format_value, quote_shell_argument
from hpsearch.storage.file_names import CONFIG_FILE
from hpsearch.storage.run import Run

MAX_LEAK_FINDINGS = 5
MIN_ACCEPTABLE_RECALL = 0.1  # below this test recall, tuning the decision threshold is recommended


def collect_model_findings(run: Run, data: DataSummary | None, estimate: ScoreEstimate | None) -> list[Finding]:
    """Return the findings about the final model of `run` and its `estimate`, or none if `data` is None."""
    if not data:
        return []
    findings = [
        _check_baseline(run, data),
        _check_threshold(run, data),
        *_describe_leaks(run, data),
        _check_score_agreement(run, data, estimate),
        _describe_inferred_task(run, data),
        _describe_inferred_split(run, data),
    ]
    return [finding for finding in findings if finding]


def _describe_leaks(run: Run, data: DataSummary) -> list[Finding]:
    leaks = data.get("leaks", [])
    advice = "It is a likely leak. Unless it is known when you predict, no score here holds; leave it out."
    command = _format_rerun_command(run, *(f"--ignore {quote_shell_argument(leak['column'])}" for leak in leaks))
    return [
        create_finding("leak", f"{format_leak_message(leak)} {advice}", command) for leak in leaks[:MAX_LEAK_FINDINGS]
    ]


def _describe_inferred_task(run: Run, data: DataSummary) -> Finding | None:
    if not (text := data.get("task_reason")):
        return None
    advice = f"If they are {'a quantity' if data['classes'] else 'classes'}, override the task."
    return create_finding("task", f"{text} {advice}", _format_rerun_command(run, f"--task {get_other_task(data)}"))


def _describe_inferred_split(run: Run, data: DataSummary) -> Finding | None:
    if any(map(get_declared_settings(run).get, ("order_by", "group"))):
        return None
    command = _format_rerun_command(run, RANDOM_SPLIT_OPTION)
    if data.get("ordered_by"):
        advice = "The scores are thus those of a forecast. If you will predict within the same period, split at random."
        return create_finding("time", f"{describe_split(data)} {advice}", command)
    if data.get("grouped_by"):
        advice = "The scores are thus for new values. If you will predict for known ones only, split at random."
        return create_finding("group", f"{describe_split(data)} {advice}", command)
    return None


def _check_score_agreement(run: Run, data: DataSummary, estimate: ScoreEstimate | None) -> Finding | None:
    """Return a finding that explains which score of `estimate` leads, if its two scores differ widely."""
    if not estimate or estimate["validation"] is None or not run.history.get_model_evaluation().steadier_estimate:
        return None
    text = (
        f"The scores disagree: {estimate['metric']} is {format_value(estimate['test'])} on {estimate['test_rows']}, "
        f"but {format_value(estimate['validation'])} on {describe_validation_rows(data)}."
    )
    if estimate["source"] == "validation":
        reason = "The validation score rests on more rows, so it is the steadier estimate"
    elif data.get("ordered_by"):
        reason = "The validation rows are earlier and selected the model, so the test score is the better estimate"
    else:
        reason = "The validation rows selected the model, which biases their score, so the test score is the safer one"
    return create_finding("estimate", f"{text} {reason}: expect about {format_value(estimate['score'])}.")


def _format_rerun_command(run: Run, *options: str) -> str:
    subcommand = "babysit" if run.history.stages else "run"
    return " ".join(["hpsearch", subcommand, quote_shell_argument(run.directory / CONFIG_FILE), *options])


def _format_change_metric_command(run: Run, metric: str) -> str:
    return _format_rerun_command(run, f"--metric {metric}")


def _select_alternative_metric(data: DataSummary, current_metric: str) -> str:
    metric = "val_average_precision" if "positive" in data else "val_auc" if data["classes"] else "val_mae"
    return "val_rmse" if metric == current_metric else metric


def _check_baseline(run: Run, data: DataSummary) -> Finding | None:
    """Return a finding if the final model of `run` does not outperform the constant baseline, and otherwise None."""
    evaluation, metric = run.history.get_model_evaluation(), run.metric.removeprefix("val_")
    if evaluation.baseline_comparison in (None, "ahead"):
        return None
    baseline = f"the baseline of always answering with the {'class shares' if data['classes'] else 'mean'}"
    if metric in evaluation.metrics:
        model_score, baseline_score = evaluation.metrics[metric], evaluation.baseline_metrics[metric]
        baseline += f" ({metric} {format_value(model_score)} against {format_value(baseline_score)})"
    if evaluation.baseline_comparison == "behind":
        text = f"The model has learned something, but on {metric} it does not beat {baseline}."
        command = _format_change_metric_command(run, _select_alternative_metric(data, run.metric))
        return create_finding("baseline", text, command)
    split_name = "test" if evaluation.metrics else "validation"
    split_size = format_count(data["split"][split_name], f"{split_name} row")
    text = f"No better than guessing: on the {split_size}, the model does not clearly beat {baseline}."
    if text_columns := [repr(column) for column, reason in data["ignored"].items() if reason == "free text"]:
        text += f" The answer may lie in the free text that was left out: {format_list(text_columns, 5)}."
    return create_finding("baseline", text, None if run.history.stages else _format_rerun_command(run, "--dry-run"))


def _check_threshold(run: Run, data: DataSummary) -> Finding | None:
    """Return a finding if the model of `run` has a test recall below `MIN_ACCEPTABLE_RECALL`, and otherwise None.

    The check applies only to a model that outperforms the baseline and uses the default decision threshold.
    """
    evaluation = run.history.get_model_evaluation()
    recall = evaluation.metrics.get("recall", 1)
    if evaluation.baseline_comparison != "ahead" or evaluation.threshold is not None or recall >= MIN_ACCEPTABLE_RECALL:
        return None
    text = (
        f"The model's probabilities beat the baseline, but it catches {recall:.0%} of the test rows "
        f"that are '{data['positive']}'. To catch more, let it choose a threshold."
    )
    return create_finding("threshold", text, _format_change_metric_command(run, "val_positive_f1"))
