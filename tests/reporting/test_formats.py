"""Tests of the text formats of the report: terminal, CSV, Markdown and JSON."""

import csv
import io
import json
import math

import numpy as np
import pytest

import hpsearch
from tests.helpers import UNIT_RANGE, save_simulated_run, simulate_search

# Strings with HTML, rich markup, a terminal escape sequence, a spreadsheet formula, Markdown and TeX.
MARKUP_STRINGS = ["<img src=x onerror=alert(1)>", "[bold red]x[/]", "\x1b]0;title\x07", "=1+1", "a|b", "</script>$x^$"]


@pytest.fixture
def run_with_markup():
    def compute_curve(x, **other_params):
        return [math.nan] if x > 0.9 else x + 1 / np.arange(1, 9)

    history = simulate_search(compute_curve, {"x": UNIT_RANGE, "<b>name</b>": MARKUP_STRINGS}, 150, method="random")
    return save_simulated_run(history, name=MARKUP_STRINGS[0])


@pytest.mark.slow
def test_terminal_report_does_not_interpret_markup(run_with_markup):
    report = hpsearch.report(run_with_markup, top=150, colour=True)
    assert "[bold red]x[/]" in report
    assert "\x1b]" not in report


def test_csv_report_escapes_spreadsheet_formulas(run_with_markup):
    rows = csv.DictReader(io.StringIO(hpsearch.report(run_with_markup, format="csv")))
    assert {"'=1+1", "a|b"} < {row["<b>name</b>"] for row in rows}


@pytest.mark.slow
def test_markdown_report_escapes_html_and_column_separators(run_with_markup):
    report = hpsearch.report(run_with_markup, format="markdown")
    assert "<" not in report
    separator_counts = {line.replace("\\|", "").count("|") for line in report.splitlines() if line.startswith("|")}
    assert len(separator_counts) == 1


@pytest.mark.slow
def test_json_report_preserves_strings_and_contains_no_nan(run_with_markup):
    report = json.loads(hpsearch.report(run_with_markup, format="json"), parse_constant=pytest.fail)
    assert {trial["params"]["<b>name</b>"] for trial in report["trials"]} == set(MARKUP_STRINGS)


def test_terminal_report_fits_15_parameters_in_80_columns():
    space = {f"a_long_parameter_{index}": UNIT_RANGE for index in range(15)}
    history = simulate_search(lambda **params: sum(params.values()), space, 20, method="random")
    lines = hpsearch.report(save_simulated_run(history)).splitlines()
    assert max(map(len, lines)) <= 80
    assert all(f"{name}=" in " ".join(lines) for name in space)


def test_ranking_omits_constant_metrics():
    def compute_metrics(x):
        return {"loss": x, "devices": 1, "size": 10 * x}

    config = {"function": compute_metrics, "metric": "loss", "goal": "minimize", "space": {"x": [1, 2, 3]}}
    ranking = hpsearch.report(hpsearch.run(config, quiet=True)).partition("Winner")[0]
    assert "size" in ranking and "devices" not in ranking
