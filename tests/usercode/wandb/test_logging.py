"""Test `wandb.config` and `wandb.log` in a trial, with the real library in offline mode and with `wandb._stand_in`."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from hpsearch.api.configs import prepare_config, resolve_config
from hpsearch.core.job import Job
from hpsearch.executors.trial_runner import run_trial
from hpsearch.usercode.command import CommandRunner
from tests.helpers import write_file

REAL_LIBRARY_LAUNCHER = [sys.executable]
STAND_IN_LAUNCHER = [sys.executable, "-S"]  # -S omits site-packages, so wandb and PyYAML cannot be imported.


def run_sweep_trial(source, launcher=STAND_IN_LAUNCHER, overrides=None, **sweep):
    """Run `source` with `launcher` as one sweep trial at the first value of each parameter, and return the `Trial`."""
    write_file("train.py", "import json, wandb\n" + textwrap.dedent(source))
    defaults = {"method": "grid", "command": [*launcher, "train.py"], "parameters": {"lr": {"value": 0.5}}}
    defaults |= {} if "metrics" in sweep else {"metric": {"name": "loss"}}
    prepared_config = prepare_config(resolve_config(write_file("sweep.yaml", defaults | sweep), overrides))
    params = {parameter.name: parameter.values[0] for parameter in prepared_config.config.space.parameters}
    directory = Path("trial").resolve()
    directory.mkdir(exist_ok=True)
    task = prepared_config.objective.task
    return run_trial(CommandRunner(task, 0), task, Job(1, 1, params, 0, None, directory=str(directory))).trial


CONTRACT_SCRIPT = """
import argparse, pathlib
observed = {}
script_config = argparse.Namespace(lr=9, depth=2, net={"width": 1, "norm": "batch"}, sizes=(1, 2))
with wandb.init(project="p", config=script_config) as run:
    config = wandb.config
    config.lr = 7
    config["pop"] = 30
    config.update({"lr": 8, "net": {}, "data": pathlib.Path("a")})
    config.update({"depth": 3}, allow_val_change=True)
    config.setdefaults({"depth": 4, "lr": 6, "seed": 1})
    try:
        config.update({"depth": 5})
    except wandb.Error:
        observed["change_rejected"] = True
    observed["config"] = dict(config)
    observed["lookups"] = [config.pop, config.get("absent", 1), "lr" in config, hasattr(config, "absent")]
    observed["run"] = [run.disabled, run.offline, run.resumed, run.sweep_id, wandb.run is run, wandb.init() is run]
    wandb.define_metric("va" + "l/*", summary="min")
    run.log({"val/loss": 5, "size": 1}, commit=False)
    run.log({"train": {"loss": 4}})
    wandb.log({"val/loss": 2, "size": 2}, step=3)
    run.log({"val/loss": 0}, step=1)
    run.log({"val/loss": 3, "size": 3}, step=4, commit=True)
    run.summary.latency = 10
    wandb.summary["memory"] = 20
    summary = run.summary
    observed["summary"] = [summary["val/loss"]["min"], summary["train"]["loss"], summary.size, summary.get("latency")]
    observed["step"] = run.step
observed["finished"] = wandb.run is None
pathlib.Path("config-defaults.yaml").unlink()  # in disabled mode, wandb refuses to override its values
with wandb.init(mode="disabled") as run:
    observed["disabled"] = [run.disabled, run.config.lr, "seed" in run.config]
observed["is_real"] = isinstance(wandb.sdk, type(json))
pathlib.Path("observed.txt").write_text(json.dumps(observed))
"""


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [REAL_LIBRARY_LAUNCHER, STAND_IN_LAUNCHER], ids=["real", "stand_in"])
def test_library_and_stand_in_behave_identically(launcher):
    write_file("config-defaults.yaml", "epochs: {value: 5}\ndepth: {desc: layers, value: 1}\nlr: {value: 1}")
    parameters = {"lr": {"value": 0.5}, "net": {"value": {"width": 10}}}
    trial = run_sweep_trial(CONTRACT_SCRIPT, launcher, parameters=parameters, metric={"name": "val/loss"})
    assert trial.error is None
    assert json.loads(Path("observed.txt").read_text()) == {
        "change_rejected": True,
        "config": {
            "epochs": 5,
            "depth": 3,
            "lr": 0.5,
            "net": {"width": 10, "norm": "batch"},
            "sizes": [1, 2],
            "pop": 30,
            "data": "a",
            "seed": 1,
        },
        "lookups": [30, 1, True, False],
        "run": [False, True, False, "hpsearch", True, True],
        "summary": [2, 4, 3, 10],
        "step": 5,
        "finished": True,
        "disabled": [True, 0.5, False],
        "is_real": launcher is REAL_LIBRARY_LAUNCHER,
    }
    assert (trial.score, trial.curve) == (2, [5, 2, 2])
    assert {"size": 2, "latency": 10, "memory": 20}.items() <= trial.metrics.items()


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        ["env", "PYTHONPATH=src", *STAND_IN_LAUNCHER],
        [*REAL_LIBRARY_LAUNCHER, "-I"],
        ["sh", "wrapper.sh", *REAL_LIBRARY_LAUNCHER],
    ],
    ids=["env", "isolated", "wrapper"],
)
def test_config_and_score_are_unaffected_by_replaced_python_path(launcher, monkeypatch):
    inherited = {"SWEEP_PARAM_PATH": "absent.yaml", "MODE": "disabled", "LAUNCH": "true", "CONFIG": '{"lr": 3}'}
    for name, value in inherited.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    write_file("wrapper.sh", 'PYTHONPATH=src exec "$@"')
    source = """
    run = wandb.init(config={"lr": 9})
    run.define_metric("lo*", summary="min")
    for offset in (2, 0.123456789, 1):
        run.log({"loss": run.config.lr + offset, "padding": "x" * 40000})
    run.summary.size = 4
    """
    trial = run_sweep_trial(source, launcher)
    assert (trial.error, trial.score, trial.metrics["size"]) == (None, 0.623456789, 4)


LOG_LOSSES = "for value in (4, 1, 7): wandb.log({'loss': value})\n"


@pytest.mark.parametrize(
    ("source", "metric", "expected"),
    [
        ("name = 'loss'; wandb.define_metric(name, summary='min')\n" + LOG_LOSSES, "loss", 1),
        ("wandb.define_metric('*', None, None, None, 'max,min')\n" + LOG_LOSSES, "loss", 1),
        ("wandb.define_metric('loss', summary='mean')\n" + LOG_LOSSES, "loss", 4),
        ("wandb.define_metric('loss', summary='max')\n" + LOG_LOSSES, "loss", 7),
        ("wandb.define_metric('*', summary='min'); wandb.define_metric('loss')\n" + LOG_LOSSES, "loss", 7),
        ("# wandb.define_metric('loss', summary='min')\n" + LOG_LOSSES, "loss", 7),
        (LOG_LOSSES + "wandb.define_metric('l*', summary='min')", "loss", 1),
        ("wandb.define_metric('loss', summary='min')\n" + LOG_LOSSES, "loss.min", 1),
        ("wandb.log({'loss': 0}, commit=False)\n" + LOG_LOSSES, "loss.min", 1),
        ("wandb.log({'loss': {'min': 3}})", "loss.min", 3),
        (LOG_LOSSES + "wandb.summary.loss = 2", "loss", 2),
        ("wandb.log({'val_loss': 1, 'eval_loss': 2, 'val/loss': 3})", "val_loss", 1),
        ("wandb.log({'val_loss': 1, 'eval_loss': 2, 'val/loss': 3})", "eval_loss", 2),
        ("print('val_loss: 1 eval_loss: 2')", "eval_loss", 2),
        ("wandb.watch(None); wandb.log({'loss': 1, 'sample': wandb.Image('a.png')})", "loss", 1),
    ],
)
def test_score_is_summary_of_exact_key(source, metric, expected):
    trial = run_sweep_trial(f"wandb.init()\n{source}", metric={"name": metric})
    assert (trial.error, trial.score) == (None, expected)


def test_score_setting_overrides_define_metric():
    source = "wandb.define_metric('loss', summary='min')\n" + LOG_LOSSES
    assert run_sweep_trial(source, overrides={"score": "last"}).score == 7


def test_missing_key_fails_with_nearest_logged_key():
    trial = run_sweep_trial("wandb.log({'eval_loss': 1})", metric={"name": "val_loss"})
    assert "no key 'val_loss'" in trial.error and "'eval_loss'" in trial.error


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [REAL_LIBRARY_LAUNCHER, STAND_IN_LAUNCHER], ids=["real", "stand_in"])
def test_trial_fails_if_script_never_receives_parameters(launcher):
    parameters = {"lr": {"values": [0.5, 0.1]}}
    assert "did not receive lr" in run_sweep_trial("print('loss: 1')", launcher, parameters=parameters).error
    source = "wandb.config = {'lr': 9}; wandb.init(mode='disabled'); print('loss:', wandb.config['lr'])"
    assert run_sweep_trial(source, launcher, parameters=parameters).score == 0.5


def test_dotted_name_coexists_with_its_prefix():
    source = "wandb.init(); wandb.log({'loss': len(wandb.config.model) + wandb.config['model.lr']})"
    assert run_sweep_trial(source, parameters={"model": {"value": "cnn"}, "model.lr": {"value": 0.5}}).score == 3.5


def test_each_of_several_metrics_is_exact_key():
    metrics = [{"name": "val_loss"}, {"name": "eval_loss"}, {"name": "acc.max", "goal": "maximize"}]
    source = "for acc in (9, 8): wandb.log({'val_loss': 1, 'eval_loss': 2, 'valid/loss': 3, 'acc': acc})"
    trial = run_sweep_trial(source, method="custom", metrics=metrics)
    assert (trial.error, trial.score, trial.metrics["eval_loss"], trial.metrics["acc.max"]) == (None, 1, 2, 9)
