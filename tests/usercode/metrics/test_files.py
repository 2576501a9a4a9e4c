"""Test complete searches that are scored by the files in `metrics_from`."""

import sys

import pytest

import hpsearch
from tests.helpers import sort_trials_by_number, write_file

pytestmark = pytest.mark.slow

WRITE_STATEMENTS = {
    "m.jsonl": "open(path, 'a').write(json.dumps(rows[-1]) + '\\n')",
    "m.json": "json.dump({'global_step': 3, 'log_history': rows}, open(path, 'w'), indent=1)",
    "history.json": "json.dump({key: [row[key] for row in rows] for key in rows[0]}, open(path, 'w'))",
    "m.csv": "open(path, 'w').write('epoch,val_loss,acc\\n'"
    " + ''.join('{epoch},,{acc}\\n{epoch},{val_loss},\\n'.format(**r) for r in rows))",
    "appended.csv": "open(path, 'a').write('epoch;val_loss;acc\\n' * (not os.path.getsize(path))"
    " + '{epoch};{val_loss};{acc}\\n'.format(**rows[-1]))",
    "board": "[board.add_scalar(key, value, epoch) for key, value in rows[-1].items()], board.flush()",
}
SCRIPT_TEMPLATE = """
import json, os, sys, time
x, path, rows = float(sys.argv[1]), sys.argv[2], []
if path == "board":
    from tensorboard.summary import Writer
    board = Writer(path)
for epoch in range(1, 11):
    rows.append({{"epoch": epoch, "val_loss": x + 1 / epoch, "acc": x + epoch}})
    print("val_loss: -1")
    {write}
    time.sleep(600 * (x > 9 and epoch == 5))
"""


def build_file_config(script, metrics_path, x_values, **settings):
    command = [sys.executable, str(write_file("s.py", script)), "{x}", metrics_path]
    config = {
        "command": command,
        "metric": "val_loss",
        "goal": "minimize",
        "space": {"x": x_values},
        "metrics_from": metrics_path,
    }
    return config | {"search": {"method": "grid", "early_stopping": True}} | settings


@pytest.mark.parametrize("metrics_path", WRITE_STATEMENTS)
def test_file_is_read_incrementally_without_records_of_earlier_trials(metrics_path):
    result = hpsearch.run(
        build_file_config(
            SCRIPT_TEMPLATE.format(write=WRITE_STATEMENTS[metrics_path]), metrics_path, [1, 50, 0], epochs=10
        ),
        quiet=True,
    )
    trials = sort_trials_by_number(result)
    assert [(trial["status"], trial["epochs"]) for trial in trials] == [
        ("complete", 10),
        ("stopped", 2),
        ("complete", 10),
    ]
    assert [trial["score"] for trial in trials] == pytest.approx([1.1, 50.5, 0.1])
    assert [trial["metrics"]["acc"] for trial in trials] == [11, 52, 10]


def test_unmodified_file_fails_trial_but_identical_rewrite_does_not():
    script = "import sys\nif sys.argv[1] != '2': open('r.json', 'w').write('{\"val\": {\"loss\": 7.0}}')"
    trials = sort_trials_by_number(hpsearch.run(build_file_config(script, "r.json", [1, 2, 3]), quiet=True))
    assert [trial["score"] for trial in trials] == [7, None, 7]
    assert "wrote nothing to r.json" in trials[1]["error"]


def test_parallel_trials_require_separate_files():
    script = "import sys\nopen(sys.argv[2], 'w').write('# made today\\nA title\\nstep,val_loss\\n1,' + sys.argv[1])"
    with pytest.raises(hpsearch.UserError, match=r"concurrent trials would all write to 'r\.csv'"):
        hpsearch.run(build_file_config(script, "r.csv", [1, 2]), workers=2)
    result = hpsearch.run(build_file_config(script, "{directory}/r.csv", [1, 2]), workers=2, quiet=True)
    assert [trial["score"] for trial in result.trials] == [1, 2]


@pytest.mark.parametrize(
    "document_source",
    [
        "[{'val_loss': x}, *(json.load(open(path)) if os.path.exists(path) else [])]",
        "{'lr': 0.1, 'val_loss': [9.0, x]}",
        "{'val_loss': x, 'layers': [64, 32], 'history': [{'loss': 3}]}",
        "{'train': {'loss': [0, 0]}, 'val': {'loss': [9, x]}}",
    ],
)
def test_common_json_layouts_are_read(document_source):
    script = f"import json, os, sys\nx, path = float(sys.argv[1]), sys.argv[2]\ndata = {document_source}\n"
    result = hpsearch.run(
        build_file_config(script + "json.dump(data, open(path, 'w'))", "m.json", [3, 2, 1]), quiet=True
    )
    assert [trial["score"] for trial in sort_trials_by_number(result)] == [3, 2, 1]


def test_oversized_metrics_file_is_rejected():
    config = build_file_config("import os; open('m.csv', 'w').close(); os.truncate('m.csv', 10**8 + 1)", "m.csv", [1])
    with pytest.raises(hpsearch.UserError, match="more than 100,000,000 bytes"):
        hpsearch.run(config, quiet=True)
