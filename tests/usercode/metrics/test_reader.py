"""Test that the metric is read from common output formats, and that ambiguous output raises an error."""

import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpsearch.core.task import AmbiguousMetricError
from hpsearch.usercode.metrics.reader import MetricQuery, MetricReader


def read_output(text, metric="val_loss", chunk=10**9, **query_options):
    """Feed `text` to a reader in chunks of `chunk` characters, and return the reader and its valid reports."""
    reader, reports = MetricReader(MetricQuery(metric, **query_options)), []

    def collect_reports():
        for report in reader.read_new_reports():
            if reader.was_reset:
                reader.was_reset = False
                reports.clear()
            reports.append(report)

    for offset in range(0, len(text), chunk):
        reader.feed_text(1, text[offset : offset + chunk])
        collect_reports()
    reader.finish_input()
    collect_reports()
    return reader, reports


def read_scores(*arguments, **options):
    _, reports = read_output(*arguments, **options)
    return [score for score, _ in reports]


def format_progress_bar(epoch, batch, postfix):
    return f"\rEpoch {epoch}: {25 * batch:3}%|██  | {batch}/4 [00:01<00:02, 17.5it/s, v_num=0{postfix}]"


NESTED_PROGRESS_BAR = "\n\rValidation:  50%|█ | 1/2 [00:00<?, ?it/s]\x1b[A\n\r      \x1b[A"
LIGHTNING_OUTPUT = "".join(
    "".join(format_progress_bar(epoch, batch, before) for batch in range(5))
    + NESTED_PROGRESS_BAR
    + format_progress_bar(epoch, 4, after)
    + format_progress_bar(epoch, 0, after)
    for epoch, (before, after) in enumerate(
        [("", ", val_loss=0.9"), (", val_loss=0.9", ", val_loss=0.5"), (", val_loss=0.5", ", val_loss=0.6")]
    )
)
MULTI_PHASE_OUTPUT = "[train] acc: 0.99\n[val] acc: 0.90\ntest run, acc: 0.80\n"
AVERAGE_METER_OUTPUT = "".join(
    f"Test: [ {n}/2]  Time: 0.5 (0.6)  Acc@1: 87.5 ({mean + n})  Acc@5: 99.0 (91.0)\n"
    for mean in (60.0, 68.0)
    for n in range(3)
)
XGBOOST_OUTPUT = (
    "[0]\tvalidation_0-rmse:0.9\tvalidation_1-rmse:1.1\n[1]\tvalidation_0-rmse:0.7\tvalidation_1-rmse:1.0\n"
)
STABLE_BASELINES_OUTPUT = (
    "| eval/      |      |\n|  mean_reward | 17.3 |\n| train/     |      |\n|  loss      | 51   |\n"
)


@pytest.mark.parametrize("chunk", [1, 1000])
@pytest.mark.parametrize(
    ("text", "metric", "expected"),
    [
        ("val_loss: 0.12\nval_loss=1e-3\r\n", "val_loss", [0.12, 1e-3]),
        ("Validation loss: 10.39", "val_loss", [10.39]),
        ("step 9: train loss 4.2, val loss 4.3\n", "val_loss", [4.3]),
        ("Accuracy: 92.5%\n", "accuracy", [92.5]),
        ("val_loss: tensor(0.12, device='cuda:0')\n", "val_loss", [0.12]),
        ("{'val_loss': np.float32(-0.5), 'epoch': 1}\n", "val_loss", [-0.5]),
        ('{"epoch": 1, "val_loss": 2}\n', "val_loss", [2]),
        ('{"val": {"loss": 1}, "train": {"loss": 9}}\n', "val_loss", [1]),
        ("loss: 0.5 - val_loss: 0.7 - val/loss: 0.8, val loss: 0.9\n", "loss", [0.5]),
        ("val_loss: 0.3, best val_loss: 0.1, val_loss_ema: 0.2\n", "val_loss", [0.3]),
        ("\r 10%| val_loss=0.9]\r 90%| \x1b[32mval_loss\x1b[0m=\x1b[1m0.4\x1b[0m]\r     \r\n", "val_loss", [0.4]),
        ("1/9 - loss: 0.9\b\b\b\b9/9 - loss: 0.4\n", "loss", [0.4]),
        ("\rloss=0.9\x1b[A\n\rloss=0.8\x1b[A\n\rloss=0.7\n", "loss", [0.7]),
        ("val_loss: 1,234.5\nval_loss: 0,25\nval_loss=3,lr=1\n", "val_loss", [1234.5, 0.25, 3]),
        (MULTI_PHASE_OUTPUT, "val_acc", [0.9]),
        (MULTI_PHASE_OUTPUT, "test_accuracy", [0.8]),
        ("epoch 1 acc: 0.5\nepoch 2 acc: 0.6\ntest run, acc: 0.9\n", "acc", [0.5, 0.6]),
        ("train: loss=1 valid: loss=2\n", "val_loss", [2]),
        ("train loss 4.2 acc 0.9 | val loss 4.3 acc 0.8\n", "val_acc", [0.8]),
        ("Accuracy on the validation set: 0.7\nAccuracy on the test set: 0.6\n", "val_acc", [0.7]),
        ("loss=3 split=train\nloss=4 split=val\n", "val_loss", [4]),
        ('{"split": "test", "loss": 3}\n{"split": "val", "loss": 4}\n', "val_loss", [4]),
        ("Validation results:\n  loss: 0.4\n\nTest results:\n  loss: 0.3\n", "val_loss", [0.4]),
        ("top-1 acc: 70\ntop-5 acc: 91\n", "top-1 acc", [70]),
        ("accuracy: 745/768 (97%)\naccuracy: 3/4\n", "accuracy", [97, 0.75]),
        ("Test set: Average loss: 0.05, Accuracy: 9843/10000 (98%)\n", "test_loss", [0.05]),
        ("rmse: 1,250,000\nrmse: 31,000\n", "rmse", [1_250_000, 31_000]),
        ("rmse: 1,250\nrmse: 0,975\n", "rmse", [1.25, 0.975]),
        (LIGHTNING_OUTPUT, "val_loss", [0.9, 0.5, 0.6]),
        (STABLE_BASELINES_OUTPUT, "mean_reward", [17.3]),
        (STABLE_BASELINES_OUTPUT, "eval/mean_reward", [17.3]),
        ("│  val_loss  │  0.25  │\n", "val_loss", [0.25]),
        ("epoch  train_loss  valid_loss  time\n0  0.9  0.8  00:03\n1  0.7  0.6  00:03\n", "val_loss", [0.8, 0.6]),
        ("| Epoch | Val Loss |\n|---|---|\n| 1 | 0.8 |\n| 2 | 0.6 |\n", "val_loss", [0.8, 0.6]),
        (XGBOOST_OUTPUT, "validation_1-rmse", [1.1, 1.0]),
        (
            "[1]\ttraining's l2: 9\tvalid_1's l2: 3\n[2]\ttraining's l2: 8\tvalid_1's l2: 4\n"
            "Best iteration is:\n[1]\ttraining's l2: 9\tvalid_1's l2: 3\n",
            "val_l2",
            [3, 4],
        ),
        (
            "Epoch 1: val_loss=0.5Epoch 1: val_loss=0.5\n\nEpoch 2: val_loss=0.4\nEpoch 2: val_loss=0.4\n",
            "val_loss",
            [0.5, 0.4],
        ),
        ("[rank1] val_loss: 0.1\n[rank0] val_loss: 0.5\n", "val_loss", [0.5]),
        ("Initial val_loss: 0.1\nepoch 1 val_loss: 0.9\nepoch 2 val_loss: 0.8\n", "val_loss", [0.9, 0.8]),
        (
            "".join(f"epoch {n} val_loss: 0.{9 - n}123\nsaving with val_loss: 0.{9 - n}1\n" for n in range(3)),
            "val_loss",
            [0.9123, 0.8123, 0.7123],
        ),
        ("Mon Jan 4 11:59 AM val_loss: 2.0 *\nTue Jan 5 1:01 PM val_loss: 3.0\n", "val_loss", [2, 3]),
        ("epoch 1 val_loss: 0.9\nepoch 2 [saved] val_loss: 0.5\nepoch 3 val_loss: 0.6\n", "val_loss", [0.9, 0.5, 0.6]),
        ("".join(f"epoch 0 val_loss: {n}\n" for n in (9, 1, 7, 1)), "val_loss", [9, 1, 7, 1]),
        ("epoch 1 rank=8 val_loss=0.9\n", "val_loss", [0.9]),
        ("mAP: 0.7 Rank-1 88.1\n", "mAP", [0.7]),
        *((f"{name}: 0.5\n", name, [0.5]) for name in ("R^2", "F1 (macro)", "mAP@[.5:.95]", "Top 1 accuracy")),
        ("Accuracy on validation set: 0.5\n", "Accuracy on validation set", [0.5]),
        ("exact_match: 745/768 (97%)\nexact_match: 3 / 4\n", "exact_match", [97, 0.75]),
        ("Balanced accuracy: 0.7\nAccuracy: 0.9\n", "accuracy", [0.9]),
        ("F1 score: 0.5\nF1-score (weighted): 0.6\n", "F1 score", [0.5]),
        ("Root mean squared error: 2\nMean squared error: 4\n", "Mean squared error", [4]),
        ("Test Error: \n Accuracy: 44.1%, Avg loss: 0.9\n\n", "test_loss", [0.9]),
        ("Validation results\n-----\nloss: 0.9\n", "val_loss", [0.9]),
        ("epoch 1 val_acc 81 lr 0.1\n", "val_acc", [81]),
        ("Validation accuracy is 0.9\n", "val_acc", [0.9]),
        ("epoch  val_loss  cp   dur\n    1    0.9000   +  0.11\n    2    0.9500      0.12\n", "val_loss", [0.9, 0.95]),
        ("val_loss: inf\nval_loss: information\n", "val_loss", [math.inf]),
    ],
)
def test_metric_is_read_from_common_output_formats(text, metric, expected, chunk):
    assert read_scores(text, metric, chunk=chunk) == expected


def test_pattern_overrides_name_matching():
    assert read_scores("train: loss 9\ntest loss 0.25,\ntest loss pending\n", pattern=r"test loss (\S+)") == [0.25]


def test_nan_is_reported():
    assert math.isnan(read_scores("val loss 0.5\nval loss nan\n")[1])


@pytest.mark.parametrize(
    ("text", "metric", "message"),
    [
        (MULTI_PHASE_OUTPUT, "acc", r"'metric: val_acc'.*\[train\] acc.*\[val\] acc.*test run"),
        ("top-1 acc: 70\ntop-5 acc: 91\n", "acc", "'metric: top-1 acc'.*top-1 acc: 70.*top-5 acc: 91"),
        ("top-1 acc: 100\ntop-5 acc: 100\n", "acc", "top-5"),
        (XGBOOST_OUTPUT, "val_rmse", "'metric: validation_1-rmse'"),
        ("Test set: Average loss: 0.05, Accuracy: 9843/10000 (98%)\n", "accuracy", "only on test lines.*test_accuracy"),
        ("epoch 1 acc: 0.5\nTest: acc: 0.1\nepoch 2 acc: 0.6\nTest: acc: 0.2\n", "acc", "several series"),
        ("acc@1: 87.5 (70.0)\n", "acc@1", "two numbers, 87.5 and 70.0"),
        ("cats f1: 0.5\ndogs f1: 0.6\n", "f1", "'line: cats'"),
        ("".join(f"ema model, loss: 0.{n}\nraw model, loss: 1.{n}\n" for n in range(3)), "loss", "'line: (ema|raw)'"),
        ("[1/3] val_loss: 0.5 (2.46)\n", "val_loss", "two numbers"),
        ("01/04 12:00:00 INFO accuracy: 0.953 (0.021)\n", "accuracy", "two numbers"),
        ("test loss, test acc: [0.31, 0.92]\n", "test_acc", "two numbers"),
        ("loss, accuracy: 0.31, 0.92\n", "accuracy", "two numbers"),
        ("loss: 0.3/0.9\n", "loss", "two numbers"),
        ("Top 1 acc: 70\nTop 5 acc: 91\n", "acc", "Top 5"),
        (
            "epoch 1 loss: 1\n" + "".join(f"epoch {n} ema, loss: 0.{n}\nepoch {n} loss: {n}\n" for n in (2, 3, 4)),
            "loss",
            "ema",
        ),
        ("loss=1 loss=2\n", "loss", "pattern.*loss=1 loss=2"),
    ],
)
def test_ambiguous_output_raises_error_with_lines_and_remedy(text, metric, message):
    with pytest.raises(AmbiguousMetricError, match=f"(?s){message}"):
        read_scores(text, metric)


@pytest.mark.parametrize(
    ("final_text", "metric", "expected"),
    [
        ("Mean acc: 0.9444", "acc", 0.9444),
        ("Mean acc: 0.9", "acc", 0.9),
        ("Balanced acc: 0.1", "acc", 1),
        ("Evaluating on the test set...\nacc: 0.8", "acc", 1),
        ("Testing best model\nacc: 0.8", "acc", 1),
        ("test_set acc: 0.8", "acc", 1),
        ("Evaluating on test set\nval_acc: 0.8", "val_acc", 1),
    ],
)
def test_final_line_is_scored_only_if_it_reports_same_metric(final_text, metric, expected):
    folds = "".join(f"Fold {n} {metric}: {score}\n" for n, score in enumerate([0.9333, 0.9, 1.0]))
    assert read_scores(folds + final_text, metric, uses_last_report_only=True)[-1] == expected


def test_line_filter_selects_series():
    assert read_scores("cats f1: 0.5\ndogs f1: 0.6\n", "f1", line_filter="Dogs") == [0.6]


def test_running_mean_is_reported_at_end_of_each_epoch():
    assert read_scores(AVERAGE_METER_OUTPUT, "test_acc@1", epochs=5) == [62, 70]
    assert read_scores(AVERAGE_METER_OUTPUT.replace("[ ", "["), "test_acc@1", epochs=5) == [62, 70]
    assert read_scores("Batch 1/2 val_loss: 0.1\nBatch 2/2 val_loss: 0.5\n" * 2, epochs=5) == [0.5, 0.5]
    assert read_scores("2/2 - 3s - val_loss: 0.1 - 3s/epoch - 990us/step\n" * 2, epochs=2) == [0.1, 0.1]
    assert read_scores("[1/2] val_loss: 3\n[2/2] val_loss: 4\n", epochs=2) == [3, 4]


def test_final_line_is_last_report_but_not_an_epoch():
    text = "epoch 1 val_loss: 0.9\nepoch 2 val_loss: 0.8\nFinal val_loss: 0.7\n"
    assert (read_scores(text, uses_last_report_only=True), read_scores(text, epochs=2)) == ([0.7], [0.9, 0.8])


@pytest.mark.parametrize(
    ("lines", "expected_count", "expected_note"),
    [
        ([f"{{'eval_loss': {n}, 'epoch': {n / 4}}}" for n in range(1, 21)], 20, ""),
        ([f"epoch {n // 2} eval_loss: {n}" for n in range(2, 12)], 10, ""),
        ([f"epoch {n} eval_loss: {n}" for n in range(6)], 6, ""),
        ([f"step {100 * n} eval_loss: {n}" for n in range(9)], 9, ""),
        ([f"eval_loss: {n}" for n in range(10)], 10, ""),
        ([f"eval_loss: {n}" for n in range(6)], 5, "1 reading(s) after epoch 5 left out"),
        ([f"epoch {n} eval_loss: {n}" for n in range(1, 9)], 5, "3 reading(s) after epoch 5 left out"),
    ],
)
def test_reports_after_last_epoch_are_ignored_with_note(lines, expected_count, expected_note):
    reader, reports = read_output("\n".join(lines), "eval_loss", chunk=7, epochs=5)
    assert (len(reports), reader.completed_epoch_count) == (expected_count, 5)
    assert reader.format_scored_line(0) == lines[0] + (f"  ({expected_note})" if expected_note else "")


@pytest.mark.parametrize("uses_last_report_only", [False, True])
def test_reports_do_not_depend_on_chunk_size(uses_last_report_only):
    epoch_outputs = [
        "".join(f"step {n} train_loss: {epoch}.{n}\n" for n in range(99)) + f"val_loss: {epoch}.5\nf1: 0.{epoch}\n"
        for epoch in range(9)
    ]
    (large_chunk_reader, large_chunk_reports), (small_chunk_reader, small_chunk_reports) = (
        read_output("".join(epoch_outputs), chunk=size, uses_last_report_only=uses_last_report_only)
        for size in (5000, 50)
    )
    assert large_chunk_reports[-1] == small_chunk_reports[-1] and (
        uses_last_report_only or large_chunk_reports == small_chunk_reports
    )
    assert (
        large_chunk_reader.get_secondary_metrics(len(large_chunk_reports) - 1)
        == small_chunk_reader.get_secondary_metrics(8)
        == {"train_loss": 8.98, "f1": 0.8}
    )


def test_missing_metric_error_shows_similar_lines_and_remedy():
    reader, reports = read_output("val_loss: 0.3\nbye\n", "loss")
    assert not reports
    assert "'pattern:'" in str(reader.create_missing_metric_error())
    assert str(reader.create_missing_metric_error()).endswith("It printed: val_loss: 0.3")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("loss: 3 f1: 0.1\nauc: 0.6\nloss: 2 f1: 0.2\nauc: 0.7\nsize: 9\n", {"f1": 0.1, "auc": 0.6, "size": 9}),
        ("acc: 0.1\nloss: 3\nacc: 0.5\nloss: 4\nacc: 0.6\n", {"acc": 0.5}),
        ("acc: 0.5\nloss: 3\nacc: 0.6\nloss: 4\n", {"acc": 0.5}),
        ("epoch 0 acc: 0.1\nepoch 1 acc: 0.5\nepoch 1 loss: 3\nepoch 2 acc: 0.6\nepoch 2 loss: 4\n", {"acc": 0.5}),
        (
            "using 0 workers\nversion 0.32\nseed: 4\nweights: 120\nloss: 3\n[test] acc: 0.8\n",
            {"weights": 120, "test_acc": 0.8},
        ),
        ("TPU available: False, using: 0 TPU cores\n/lib/torch/loader.py:759: UserWarning: slow\nloss: 3\n", {}),
    ],
)
def test_secondary_metrics_belong_to_scored_epoch(text, expected):
    reader, reports = read_output(text, "loss")
    assert reports[0][1] | reader.get_secondary_metrics(0) == {"loss": 3} | expected


@given(st.floats(allow_nan=False), st.sampled_from(["val_loss: {}", "e 3 | Val Loss = {} |", "{{'val_loss': {}}}"]))
def test_printed_float_round_trips(value, template):
    assert read_scores(template.format(value)) == [value]


@given(
    st.lists(
        st.sampled_from(
            ["val_loss", "x", ":", "=", " ", "1", ",", ".", "e", "-", "{", "}", '"', "[", "\r", "\n", "\x1b[", "nan"]
        )
    )
)
def test_valid_lines_are_read_after_random_text(tokens):
    with suppress(AmbiguousMetricError):
        assert read_scores("".join(tokens) + "\nval_loss: 7\nval_loss: 8\n")[-2:] == [7, 8]


def test_metric_is_read_after_very_long_digit_sequences():
    digits = "9" * 5000
    _, reports = read_output(f"Epoch {digits} [1/{digits}] acc: {digits}/7 val_loss: 0.5\n")
    assert [score for score, _ in reports] == [0.5]
