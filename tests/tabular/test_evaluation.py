"""Test the evaluation of the final model: saved predictions, decision threshold, baseline and column importance."""

import shlex

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

import hpsearch
from hpsearch.core.errors import UserError
from tests.helpers import collapse_whitespace, run_cli, write_columns
from tests.tabular.synthetic_tables import (
    FRAUD_LABELS,
    NOISE,
    SIGNAL,
    get_findings,
    read_saved_predictions,
    search_columns,
)


@pytest.fixture(scope="module")
def fraud_search(tmp_path_factory):
    """Return the path of a table with an unlabeled first row, and the `Result` of a search that tunes the threshold."""
    directory = tmp_path_factory.mktemp("fraud")
    table_path = write_columns({"x": SIGNAL, "noise": NOISE, "y": ["", *FRAUD_LABELS[1:]]}, directory / "fraud.csv")
    options = {"trials": 3, "out": directory / "run", "metric": "positive_f1", "set": {"trainer.refit": False}}
    return table_path, hpsearch.run(table_path, target="y", quiet=True, **options)


@pytest.mark.slow
def test_saved_predictions_reproduce_the_reported_scores(fraud_search):
    table_path, result = fraud_search
    summary = result.summary
    for split_name, metrics in (("test", summary["test"]), ("validation", summary["ensemble"]["metrics"])):
        columns = read_saved_predictions(result, split_name)
        scores = {name.removeprefix("val_"): value for name, value in metrics.items()}
        is_fraud, is_predicted_fraud = columns["true"] == "fraud", columns["prediction"] == "fraud"
        assert columns["true"].tolist() == FRAUD_LABELS[columns["row"].astype(int) - 1].tolist()
        assert (columns["line"].astype(int) - columns["row"].astype(int) == 1).all()
        expected_scores = [
            sklearn_metrics.average_precision_score(is_fraud, columns["probability_fraud"].astype(float)),
            *sklearn_metrics.precision_recall_fscore_support(is_fraud, is_predicted_fraud, average="binary")[:3],
            sklearn_metrics.f1_score(is_fraud, is_predicted_fraud, average="macro"),
        ]
        actual_scores = [scores[name] for name in ("average_precision", "precision", "recall", "positive_f1", "f1")]
        assert actual_scores == pytest.approx(expected_scores, abs=1e-4)
    predicted, test_columns = hpsearch.load_model(result).predict(table_path), read_saved_predictions(result, "test")
    assert predicted[test_columns["row"].astype(int) - 1].tolist() == test_columns["prediction"].tolist()
    expected_confusion = sklearn_metrics.confusion_matrix(test_columns["true"], test_columns["prediction"])
    assert summary["confusion"]["counts"] == expected_confusion.tolist()


def test_tuned_threshold_is_applied_by_the_model_and_by_onnx(fraud_search):
    table_path, result = fraud_search
    model = hpsearch.load_model(result)
    is_fraud = model.predict(table_path) == "fraud"
    assert 0.05 < model.threshold == result.summary["threshold"] < 0.5
    assert is_fraud.tolist() == (model.predict_proba(table_path)[:, 1] >= model.threshold).tolist()
    session = pytest.importorskip("onnxruntime").InferenceSession(hpsearch.export(result, output="model.onnx"))
    _, onnx_labels = session.run(None, {"numbers": np.float32([SIGNAL, NOISE]).T})
    assert np.sum((onnx_labels == "fraud") != is_fraud) <= 1


def test_reports_include_the_baseline_intervals_and_column_importance(fraud_search):
    _, result = fraud_search
    summary, class_sizes = result.summary, result.summary["data"]["class_counts"]["train"]
    frequencies = np.array(list(class_sizes.values())) / sum(class_sizes.values())
    labels = read_saved_predictions(result, "test")["true"]
    expected_loss = sklearn_metrics.log_loss(labels, np.tile(frequencies, (len(labels), 1)))
    assert summary["baseline"]["loss"] == pytest.approx(expected_loss)
    assert summary["baseline"].keys() == summary["test"].keys() == summary["test_intervals"].keys()
    assert all(low < summary["test"][name] < high for name, (low, high) in summary["test_intervals"].items())
    assert summary["columns"]["x"] > 0.05 > 5 * summary["columns"]["noise"]
    assert not any(get_findings(result, kind) for kind in ("baseline", "leak", "group"))
    for report_format in ("table", "markdown", "html"):
        text = collapse_whitespace(hpsearch.report(result, format=report_format))
        assert all(phrase in text for phrase in ("baseline", "interval", "f1 (macro)", "shuffled")), report_format
    assert f"fraud {summary['confusion']['counts'][1][0]} " in collapse_whitespace(hpsearch.report(result))


@pytest.mark.slow
def test_config_sets_the_positive_class_and_the_threshold():
    columns = {"x": SIGNAL, "y": np.where(FRAUD_LABELS == "fraud", "no", "yes")}
    result = search_columns(columns, set={"trainer.positive": True, "trainer.threshold": 0.99})
    assert (result.summary["data"]["positive"], hpsearch.load_model(result).threshold) == ("yes", 0.99)
    assert result.summary["test"]["recall"] < 0.8 < 0.98 < result.summary["test"]["precision"]
    for overrides, expected_message in (
        ({"trainer.positive": "frad"}, "fine, fraud"),
        ({"trainer.task": "regression"}, "numbers"),
    ):
        with pytest.raises(UserError, match=expected_message):
            search_columns({"x": SIGNAL, "y": FRAUD_LABELS}, set=overrides)
    with pytest.raises(UserError, match="is for two classes"):
        search_columns({"x": SIGNAL, "y": np.arange(2000) % 3}, set={"metric": "val_recall"})


@pytest.mark.slow
def test_random_labels_produce_a_baseline_finding():
    free_text = [f"this is note number {number} here" for number in range(400)]
    for labels in (np.where(NOISE > 0, "a", "b"), NOISE):
        [finding] = get_findings(search_columns({"x": SIGNAL[:400], "note": free_text, "y": labels[:400]}), "baseline")
        assert "No better than guessing" in finding["text"]


@pytest.mark.slow
def test_majority_class_predictor_produces_a_baseline_finding():
    labels = np.random.default_rng(2).random(2000) < np.where(SIGNAL > 0, 0.2, 0.01)
    [finding] = get_findings(search_columns({"x": SIGNAL, "y": labels}, set={"metric": "val_accuracy"}), "baseline")
    assert "does not beat the baseline" in finding["text"] and "val_average_precision" in finding["command"]


@pytest.mark.slow
def test_low_recall_produces_a_threshold_finding_whose_command_fixes_it():
    rng = np.random.default_rng(1)
    signal = rng.standard_normal(6000).round(3)
    labels = np.where(rng.random(6000) < 1 / (1 + np.exp(3.3 - signal)), "yes", "no")
    [finding] = get_findings(search_columns({"x": signal, "y": labels}), "threshold")
    run_cli(*shlex.split(finding["command"])[1:], "--quiet")
    assert hpsearch.result().summary["test"]["recall"] > 0.1 and not get_findings(hpsearch.result(), "threshold")
