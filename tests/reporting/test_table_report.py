"""Test what the reports of a table state about its task, its split and its leading score."""

import json
import shlex
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpsearch
from hpsearch.objectives.supervised import ModelEvaluation
from hpsearch.storage.events import ModelEvaluated, RoundEnded, RoundOpened, TrialFinished
from hpsearch.storage.manifest import Manifest
from hpsearch.storage.run_directory import open_or_create_run
from tests.helpers import collapse_whitespace, run_cli, simulate_search
from tests.tabular.synthetic_tables import NOISE, SIGNAL, get_findings

DATA = {
    "rows": 1000,
    "classes": 0,
    "target": "y",
    "numeric": ["x"],
    "categorical": [],
    "dates": [],
    "ignored": {},
    "split": {"train": 850, "validation": 850, "test": 150, "folds": 5},
    "target_range": [0.0, 1.0, 2.0],
    "notes": [],
}
VALIDATION_RMSE, TEST_RMSE = 28220.0, 16834.0


def save_table_run(data=(), trainer=(), test=0.15, **evaluation_fields):
    """Write a finished run without training it, and return its `Result`.

    `data` extends `DATA`, `trainer` and `test` are declared settings, and `evaluation_fields` extend the evaluation.
    """
    history = simulate_search(lambda x: VALIDATION_RMSE, {"x": [1]}, 1)
    objective = {"score": "best", "trainer": dict(trainer), "data": {"test": test}}
    manifest = Manifest(
        name="t", metric="val_rmse", goal="minimize", objective=objective, search={}, data=DATA | dict(data)
    )
    evaluation = ModelEvaluation(metrics={"rmse": TEST_RMSE}, **evaluation_fields)
    with open_or_create_run(Path("runs/t"), manifest, "") as run:
        trial = history.trials[1]
        trial.metrics = {"val_rmse": VALIDATION_RMSE}
        run.history.record_event(RoundOpened(1, history.rounds[1].space, 1, None, 0))
        run.history.record_event(TrialFinished(trial))
        run.history.record_event(ModelEvaluated(1, trial.score, evaluation))
        run.history.record_event(RoundEnded(1, "trials", 1))
    return hpsearch.result(run.directory)


def render_text_report(result):
    return collapse_whitespace(hpsearch.report(result))


@pytest.mark.parametrize(
    ("settings", "expected_rows", "expected_kinds"),
    [
        ({}, "150 random held-out rows", []),
        ({"data": {"ordered_by": "day"}}, "the latest 150 rows by 'day'", ["time"]),
        ({"trainer": {"order_by": "day"}}, "the latest 150 rows by 'day'", []),
        ({"data": {"grouped_by": "site"}}, "150 rows with new values of 'site'", ["group"]),
        ({"trainer": {"group": "site"}}, "150 rows with new values of 'site'", []),
        ({"trainer": {"order_by": "a", "group": "b"}}, "the latest 150 rows by 'a' with new values of 'b'", []),
        ({"trainer": {"order_by": "day"}, "test": "f00d"}, "the 150 rows of the test table", []),
    ],
)
def test_report_names_the_test_rows(settings, expected_rows, expected_kinds):
    result = save_table_run(**settings)
    assert f"Score rmse 16834 on {expected_rows}" in render_text_report(result)
    assert [finding["kind"] for finding in result.summary["findings"]] == expected_kinds


@pytest.mark.parametrize("order_by", [None, "day"])
def test_json_of_an_earlier_release_has_text_and_ordered_by(order_by):
    report = json.loads(hpsearch.report(save_table_run(trainer={"order_by": order_by}), format="json"))
    assert (report["data"]["text"], report["data"]["ordered_by"]) == ([], order_by)


@pytest.mark.parametrize(("source", "expected_score"), [("validation", "28220"), ("test", "16834")])
def test_steadier_estimate_leads_and_has_a_finding(source, expected_score):
    result = save_table_run(steadier_estimate=source)
    [finding] = get_findings(result, "estimate")
    assert all(score in finding["text"] for score in ("16834", "28220"))
    assert finding["text"].endswith(f"expect about {expected_score}.")
    assert f"Score rmse {expected_score} " in render_text_report(result)
    assert result.summary["estimate"]["score"] == float(expected_score)


@pytest.mark.slow
def test_every_format_has_the_second_score_the_refit_and_escaped_names():
    name = "<img src=x>[b]"
    data = {"text": [name], "ordered_by": name, "split_reason": name, "secondary_test": "random earlier rows"}
    data["split"] = DATA["split"] | {"secondary_test": 120}
    result = save_table_run(data, secondary_metrics={"rmse": 4.25}, refit_row_count=1000)
    assert f"Text {name}" in render_text_report(result)
    page, markdown = (hpsearch.report(result, format=report_format) for report_format in ("html", "markdown"))
    for report in (render_text_report(result), page, markdown, result._repr_html_()):
        assert all(text in report for text in ("4.25 on 120 random earlier rows", "all 1,000 rows", "in-sample"))
    assert f"<dt>Text</dt><dd>{escape(name)}</dd>" in page
    assert not any("<img src=x" in report for report in (page, markdown, result._repr_html_()))
    assert (result.summary["secondary_test"], result.summary["refit_rows"]) == ({"rmse": 4.25}, 1000)


def run_finding_command(result, kind):
    """Run the command of the only finding of `kind` in `result`, and return the `Result` of the run that it starts."""
    [finding] = get_findings(result, kind)
    run_cli(*shlex.split(finding["command"])[1:])
    assert hpsearch.result().folder != result.folder
    return hpsearch.result()


@pytest.mark.slow
@pytest.mark.parametrize("subcommand", ["run", "babysit"])
def test_command_of_a_time_finding_splits_at_random(subcommand):
    name = "day, 'a.b'=c"
    columns = {name: pd.date_range("2020-01-01", periods=600), "x": SIGNAL[:600], "y": NOISE[:600].cumsum()}
    pd.DataFrame(columns).to_csv("my table.csv", index=False)
    budget = ["--trials", 1] if subcommand == "run" else []
    introduction = collapse_whitespace(run_cli(subcommand, "my table.csv", "--target", "y", *budget).stderr)
    assert f"the latest rows by '{name}'" in introduction and "--set trainer.split=random" in introduction
    assert hpsearch.result().summary["data"]["ordered_by"] == name
    result = run_finding_command(hpsearch.result(), "time")
    assert result.summary["data"]["ordered_by"] is None and not get_findings(result, "time")


@pytest.mark.slow
@pytest.mark.parametrize("is_ordinal", [True, False])
def test_command_of_a_task_finding_selects_the_other_task(is_ordinal):
    levels = np.digitize((SIGNAL + NOISE / 3)[:600], np.linspace(-1.5, 1.5, 11))
    labels = levels if is_ordinal else np.array([7, 0, 9, 3, 11, 5, 1, 10, 4, 8, 2, 6])[levels]
    pd.DataFrame({"x": SIGNAL[:600], "it's y=": labels}).to_csv("table.csv", index=False)
    result = hpsearch.run("table.csv", target="it's y=", trials=1, quiet=True)
    assert result.summary["data"]["classes"] == (0 if is_ordinal else 12)
    result = run_finding_command(result, "task")
    assert result.summary["data"]["classes"] == (12 if is_ordinal else 0) and not get_findings(result, "task")
