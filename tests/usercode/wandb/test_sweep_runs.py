"""Test that a sweep file runs with the arguments, distributions and scores that W&B would use."""

import json
import math
from pathlib import Path

import pytest

import hpsearch
from hpsearch import UserError
from tests.helpers import collapse_whitespace, run_cli, write_file

RANDOM_SWEEP_HEADER = "program: s.py\nmethod: random\nmetric: {name: val/loss}\nparameters:\n"
WANDB_SCRIPT = """
import wandb
run = wandb.init(project="p", config={"lr": 9, "depth": 2})
wandb.config.update({"lr": 8})
for epoch in range(3):
    loss = wandb.config.lr * wandb.config["depth"] + run.config.net["width"] + 1 / (epoch + 1)
    wandb.log({"val/loss": loss, "note": "text", "epoch": epoch})
run.summary["size"] = 5
wandb.finish()
"""


@pytest.fixture(autouse=True)
def default_script(temporary_working_directory):
    write_file("s.py", "import sys\nopen('received_argv', 'a').write(repr(sys.argv[1:]))\nprint('val loss: 1')")


@pytest.mark.slow
def test_sweep_and_converted_config_run_script_without_flags():
    write_file("s.py", WANDB_SCRIPT)
    parameters = "  lr: {values: [0.5, 1e-2]}\n  net:\n    parameters:\n      width: {value: 10}\n"
    write_file(
        "sweep.yaml",
        RANDOM_SWEEP_HEADER.replace("random", "grid")
        + parameters
        + "project: p\nearly_terminate: {type: hyperband, min_iter: 3}",
    )
    stderr = run_cli("run", "sweep.yaml", "-q").stderr
    assert "project" in stderr and "early_terminate" in stderr
    assert hpsearch.result().trials[0]["metrics"] == {"val/loss": pytest.approx(10.02 + 1 / 3), "size": 5}
    run_cli("confirm", "--seeds", 2)
    run_cli("init", "sweep.yaml")
    assert "# early_terminate" in Path("sweep-hpsearch.yaml").read_text()
    run_cli("run", "sweep-hpsearch.yaml")
    assert hpsearch.result("sweep-hpsearch").best_score == hpsearch.result("sweep").trials[0]["score"]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{min: 0, max: 1}", (0, 1, "linear", True, None)),
        ("{min: 1e-5, max: 1}", (1e-5, 1, "linear", False, None)),
        ("{distribution: uniform, min: 0, max: 1}", (0, 1, "linear", False, None)),
        ("{distribution: log_uniform, min: -2, max: 1}", (math.exp(-2), math.e, "log", False, None)),
        ("{distribution: inv_log_uniform, min: -2, max: 1}", (1 / math.e, math.exp(2), "log", False, None)),
        ("{distribution: log_uniform_values, min: '1e-4', max: 0.1}", (1e-4, 0.1, "log", False, None)),
        ("{distribution: q_log_uniform_values, min: 1, max: 256, q: 8}", (8, 256, "log", True, 8)),
        ("{distribution: q_uniform, min: 0, max: 0.5, q: 0.1}", (0, 0.5, "linear", False, 0.1)),
        ("{distribution: normal, mu: 1, sigma: 2}", (-4, 6, "linear", False, None)),
    ],
)
def test_distribution_is_converted_to_range(entry, expected):
    config = hpsearch.plan(write_file("sweep.yaml", f"{RANDOM_SWEEP_HEADER}  x: {entry}")).config
    parameter = config.space.parameters_by_name["x"]
    assert (parameter.low, parameter.high, parameter.scale, parameter.is_integer, parameter.step) == expected
    assert any("normal has no equivalent" in note for note in config.conversion_notes) == ("normal" in entry)


@pytest.mark.slow
def test_grid_sweep_under_sweep_key_accepts_nonstandard_values():
    entries = "b: {distribution: q_uniform, min: 1, max: 7, q: 3}, "
    entries += "a: {distribution: uniform, values: ['true', 2]}, c: {values: 3}"
    text = "sweep:\n  program: s.py\n  method: grid\n  metric: {name: m, goal: maximum, target: 1}\n"
    text += f"  parameters: {{{entries}}}"
    plan = hpsearch.plan(write_file("any.yml", text))
    assert [tuple(point.values()) for point in plan.points] == [(a, b, 3) for a in ("true", 2) for b in (1, 4)]
    assert plan.config.settings.goal == "maximize"
    assert "metric.target has no equivalent" in collapse_whitespace(run_cli("run", "any.yml", "--dry-run").stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", ["--on=True", "--off=False", "--x=None"]),
        ("args_no_boolean_flags", ["--on", "--x=None"]),
        ("args_no_equals", ["--on", "True", "--off", "False", "--x", "None"]),
        ("args_override_hydra", ["++on=true", "++off=false", "++x=null"]),
        ("args_json", ['{"on": true, "off": false, "x": null}']),
    ],
)
def test_command_macro_is_expanded(monkeypatch, macro, expected):
    monkeypatch.setenv("WHERE", "here")
    parameters = "  on: {value: true}\n  off: {value: false}\n  x: {value: null}\n"
    command = "".join(
        f"\n  - {item}" for item in ("${env}", "python3", "${program}", 7, "--in=${envvar:WHERE}", f"${{{macro}}}")
    )
    run_cli("run", write_file("sweep.yaml", f"{RANDOM_SWEEP_HEADER}{parameters}command:{command}"))
    assert Path("received_argv").read_text() == repr(["7", "--in=here", *expected])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RANDOM_SWEEP_HEADER + "  x: {min: 3, max: 1}", "line 5.*Swap"),
        (RANDOM_SWEEP_HEADER + "  x: {distribution: loguniform, min: 1, max: 2}", "line 5.*'log_uniform'"),
        (RANDOM_SWEEP_HEADER + "  x: {distribution: int_uniform, min: 1, max: 1e999}", "line 5.*must be a number"),
        (
            RANDOM_SWEEP_HEADER.replace("random", "grid") + "  x: {distribution: q_uniform, min: 0, max: 1, q: 1e-12}",
            "limit is 1,000",
        ),
        (RANDOM_SWEEP_HEADER + "  x: {distribution: uniform}", "line 5.*needs a min and a max"),
        (RANDOM_SWEEP_HEADER + "  x: {value: 1}\ncommand: [python, s.py, '${arg}']", "line 6.*'args'"),
        (RANDOM_SWEEP_HEADER.replace("program: s.py\n", "") + "  x: {value: 1}", "program: missing"),
        (RANDOM_SWEEP_HEADER.replace("random", "custom") + "  x: {value: 1}", "line 2.*no equivalent"),
    ],
)
def test_invalid_sweep_error_names_line(text, message):
    with pytest.raises(UserError, match=message):
        hpsearch.plan(write_file("sweep.yaml", text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import wandb\nprint('val loss: 4')", 4),
        (
            "import wandb\nwandb.init()\nwandb.define_metric('val/loss', summary='min')\n"
            "[wandb.log({'val/loss': n}) for n in (2, 5)]",
            2,
        ),
    ],
)
def test_sweep_is_scored_by_output_or_by_defined_summary(source, expected):
    write_file("s.py", source)
    assert (
        hpsearch.run(write_file("sweep.yaml", RANDOM_SWEEP_HEADER + "  x: {value: 1}"), quiet=True).best_score
        == expected
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("macro", "expression"), [("args_json", "sys.argv[1]"), ("args_json_file", "open(sys.argv[1]).read()")]
)
@pytest.mark.parametrize("model", ["cnn", {"depth": 2}])
def test_json_macro_keeps_dotted_name_flat_if_its_prefix_is_a_parameter(macro, expression, model):
    write_file("s.py", f"import sys\nopen('received.json', 'w').write({expression})\nprint('val loss: 1')")
    parameters = {"model": {"value": model}, "model.lr": {"value": 0.5}, "net": {"parameters": {"width": {"value": 3}}}}
    sweep = {"method": "grid", "metric": {"name": "val/loss"}, "command": ["python3", "s.py", f"${{{macro}}}"]}
    assert hpsearch.run(write_file("sweep.yaml", sweep | {"parameters": parameters}), quiet=True).best_score == 1
    assert json.loads(Path("received.json").read_text()) == {"model": model, "model.lr": 0.5, "net": {"width": 3}}
