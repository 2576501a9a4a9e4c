"""Test complete searches that are scored by a command's output."""

import pytest

import hpsearch
from tests.helpers import collapse_whitespace, run_cli, write_file

pytestmark = pytest.mark.slow


def write_printf_config(text, **settings):
    write_file("s.sh", f"printf '{text}'")
    return write_file(
        "c.yaml", {"command": "sh s.sh {x}", "metric": "acc", "goal": "maximize", "space": {"x": [1, 2, 3]}} | settings
    )


def test_ambiguous_output_stops_search_and_suggested_setting_resolves_it():
    text = "[train] acc: 0.99\\n[val] acc: 0.90\\ntest run, acc: 0.80\\n"
    assert "'metric: val_acc'" in run_cli("run", write_printf_config(text), expected_exit_code=1).stderr
    assert len(hpsearch.result().trials) == 1
    assert "scored by this line: [val] acc: 0.90" in run_cli("run", write_printf_config(text, metric="val_acc")).stderr
    assert "Scored by [val] acc: 0.90" in collapse_whitespace(run_cli("show").stdout)
    assert hpsearch.result().trials[0]["metrics"] == {"val_acc": 0.9, "train_acc": 0.99, "test_acc": 0.8}


def test_scores_tied_by_rounding_produce_finding():
    findings = hpsearch.run(write_printf_config("acc=0.000\\n"), quiet=True).summary["findings"]
    assert "'metrics_from:'" in {finding["kind"]: finding["text"] for finding in findings}["rounding"]


def test_all_reports_of_an_epoch_are_scored_and_nan_means_divergence():
    lines = "".join(f"epoch {n / 2} acc: 0.{n}\\n" for n in range(1, 7))
    [trial] = hpsearch.run(write_printf_config(lines, epochs=3, space={"x": 1}), quiet=True).trials
    assert (trial["score"], trial["epochs"], trial["status"]) == (0.6, 3, "complete")
    assert (
        "Diverged" in run_cli("run", write_printf_config("acc 0.5\\nacc nan\\n", epochs=2), expected_exit_code=1).stderr
    )
