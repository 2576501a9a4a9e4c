"""Test the config that `init` generates for a script."""

import json
from pathlib import Path

import pytest

import hpsearch
from tests.helpers import run_cli, write_file

SCRIPTS_BY_LIBRARY = {
    "argparse": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, default=0.1)
        parser.add_argument("--dropout", default=0.3)
        parser.add_argument("--dummy", action="store_true")
        parser.add_argument("--fold", type=int, default=2)
        parser.add_argument("--world-size", type=int, default=4)
        parser.add_argument("--val-split", type=float, default=0.3)
        parser.add_argument("--threshold", type=float, default=0.5, help="test loss: ignored")
        print(f"Validation accuracy: {parser.parse_args().lr}")
    """,
    "click": """
        import click
        @click.command()
        @click.option("--lr", default=0.1)
        @click.option("--dropout", type=click.FloatRange(0.1, 0.4), default=0.3)
        @click.option("--num-workers", default=4)
        def main(lr, **rest): print(f"train_loss 1.0 val_acc {lr:f}")
        main()
    """,
    "typer": """
        import typer
        def main(lr: float = 0.1, dropout: float = typer.Option(0.3, min=0.1, max=0.4), epochs: int = 9, seed: int = 0):
            print({"val_acc": lr})
        typer.run(main)
    """,
    "hydra": """
        import hydra
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(config): print(f"val/acc={config.lr}")
        main()
    """,
}


@pytest.mark.slow
def test_init_generates_valid_config_without_running_script():
    script = """
    import argparse
    open("ran", "w")
    parser = argparse.ArgumentParser()
    parser.add_argument("-l", "--lr", type=float, default=0.01)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--kind", choices=["no", "on"], default="no")
    parser.add_argument("--augment", action="store_true")
    parser.add_argument("--out-dir", default="out")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"train loss: 1  Validation loss: {args.lr}")
    """
    run_cli("init", write_file("train.py", script))
    assert not Path("ran").exists()
    report = json.loads(run_cli("run", "train.yaml", "--trials", 3, "--format", "json").stdout)
    assert report["searched"] == ["lr", "batch-size", "kind", "augment"]
    assert [trial["score"] for trial in report["trials"]] == [trial["params"]["lr"] for trial in report["trials"]]
    assert "exists already" in run_cli("init", "train.py", expected_exit_code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("library", SCRIPTS_BY_LIBRARY)
def test_init_tunes_only_hyperparameters_within_valid_ranges(library):
    write_file("conf/config.yaml", "defaults: [{model: small}, _self_]\nlr: 0.1\nseed: 1\nfold: 3")
    write_file("conf/model/small.yaml", "_target_: a.B\ndropout: 0.3\nnum_classes: 10")
    run_cli("init", write_file("train.py", SCRIPTS_BY_LIBRARY[library]))
    space = {
        name.rpartition(".")[2]: parameter
        for name, parameter in hpsearch.plan("train.yaml").config.space.parameters_by_name.items()
    }
    assert (space.keys(), space["lr"].high <= 1, space["dropout"].high < 1) == ({"lr", "dropout"}, True, True)
    run_cli("run", "train.yaml", "--trials", 4)
    result = hpsearch.result()
    assert result.best_score == pytest.approx(max(trial["params"]["lr"] for trial in result.trials), abs=1e-6)
    assert all(trial["score"] for trial in result.trials)


def test_init_reads_dataclass_fields():
    source = """
    @dataclass
    class Model:
        name: str
        hidden_size: int = field(default=64, metadata={"help": ""})
        cache_dir: str = None
    HfArgumentParser((Model, TrainingArguments))
    """
    config = hpsearch.plan(hpsearch.init(write_file("train.py", source))).config
    tunable_names = [parameter.name for parameter in config.space.tunable_parameters]
    assert tunable_names == ["learning_rate", "weight_decay", "per_device_train_batch_size", "hidden_size"]
    assert (config.settings.metric, config.space.parameters_by_name["name"].values) == ("eval_loss", ["FILL_ME_IN"])


@pytest.mark.slow
def test_first_trial_of_generated_config_uses_script_defaults():
    flags = ["'--lr', type=float, default=0.01", "'--nesterov', action='store_true'"]
    flags += ["'--optimizer', choices=['sgd', 'adam', 'lion'], default='lion'"]
    declarations = "".join(f"p.add_argument({flag})\n" for flag in flags)
    write_file(
        "s.py", f"import argparse\np = argparse.ArgumentParser()\n{declarations}p.parse_args()\nprint('val loss: 1')"
    )
    run_cli("init", "s.py")
    for seed in range(4):
        first_point = hpsearch.plan("s.yaml", set={"seed": seed}).points[0]
        assert first_point == {"lr": 0.01, "nesterov": False, "optimizer": "lion"}
