"""Test that a search is rejected before it starts if a parameter would match the wrong flag, or no flag."""

import shutil
from pathlib import Path

import pytest

import hpsearch
from hpsearch import UserError
from hpsearch.api.configs import resolve_config
from hpsearch.usercode.prepare_command import prepare_command
from tests.helpers import write_file
from tests.usercode.helpers import LENIENT_SCRIPT, PARSER_SOURCE, STRICT_SCRIPT, build_command_config, prepare_task


def test_rejection_precedes_the_run_directory_and_names_the_prefix_match():
    with pytest.raises(UserError, match="argparse would read it as --lr_decay"):
        hpsearch.run(build_command_config(STRICT_SCRIPT + "print('loss: 1')"), quiet=True)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("space", "arguments", "expected"),
    [
        ({"bs": [1, 2]}, "train.py {args}", "--batch_size"),
        ({"size": [1, 2]}, "train.py --batch-size {size}", "--batch_size"),
        ({"batch_size": [1, 2], "learning_rat": 0.1, "lr_decoy": 0.5}, "train.py {args}", "--lr_decay"),
    ],
)
def test_misspelled_flag_is_rejected(space, arguments, expected):
    with pytest.raises(UserError, match=f"Did you mean {expected}"):
        prepare_task(LENIENT_SCRIPT, space, arguments)


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ("-m library.cli train.py {args}", {}),
        ("-m torch.distributed.run --nproc_per_node {lr} train.py", {}),
        ("train.py {args}", {"space": {"rate": [1, 2]}, "derived": {"learning_rate": "rate / 10"}}),
        ("train.py {args}", {"space": {"rate": [1, 2]}, "env": {"RATE": "{rate}"}}),
        ("train.py --learning_rate {lr}", {}),
        ("train.py --bounds -1 {lr}", {}),
    ],
)
def test_parameter_with_another_consumer_is_not_rejected(arguments, settings):
    assert prepare_task(LENIENT_SCRIPT, arguments=arguments, **settings).parameter_names


def test_shell_wrapper_is_not_rejected():
    write_file("run.sh", 'python train.py --learning_rate "$2"')
    config = build_command_config(STRICT_SCRIPT) | {"command": "sh run.sh --lr {lr}"}
    assert prepare_command(resolve_config(config)).objective.task.argv == ["sh", "run.sh", "--lr", "{lr}"]


def test_sweep_is_rejected_unless_the_script_reads_wandb_config():
    source = LENIENT_SCRIPT + "import wandb\nhandle = wandb.init(config=args)\nwandb.config.update(args)\n"
    with pytest.raises(UserError, match="Did you mean --learning_rate"):
        prepare_task(source, wandb=True)
    assert prepare_task(source + "rate = handle.config['lr']", wandb=True).wandb


def test_abbreviation_with_the_same_meaning_reaches_its_flag():
    assert prepare_task(STRICT_SCRIPT, {"batch": [1, 2]}).formatter.format_parameter("batch", 2) == ["--batch_size=2"]
    with pytest.raises(UserError, match="Did you mean --batch_size"):
        prepare_task(STRICT_SCRIPT.replace("Parser()", "Parser(allow_abbrev=False)"), {"batch": [1, 2]})
    with pytest.raises(UserError, match="would read it as --lrf"):
        prepare_task(STRICT_SCRIPT.replace("--learning_rate", "--step").replace("--lr_decay", "--lrf"))


def test_two_parameters_for_one_flag_or_variable_are_rejected():
    space = {"batch_size": [1, 2], "batch-size": [3, 4]}
    with pytest.raises(UserError, match="'batch_size' and 'batch-size' both set the script's flag"):
        prepare_task(STRICT_SCRIPT, space)
    with pytest.raises(UserError, match="both set the variable BATCH_SIZE"):
        prepare_task("", space, "train.py", flags="env")


def test_float_range_for_an_int_flag_is_rejected():
    with pytest.raises(UserError, match="--batch_size has type int"):
        prepare_task(STRICT_SCRIPT, {"batch_size": {"min": 1.0, "max": 8.0}})
    with pytest.raises(UserError, match=r"derived\.batch_size: the script's --batch_size has type int"):
        prepare_task(LENIENT_SCRIPT, {"total": [2, 3]}, derived={"batch_size": "total / 2"})
    assert prepare_task(STRICT_SCRIPT, {"batch_size": [1, 1.5, 2]}, constraints=["batch_size != 1.5"]).parameter_names


def test_value_for_an_unparsed_declaration_is_rejected():
    source = PARSER_SOURCE + "parser.add_argument('--augment', type=bool, default=a ?? b)\nparser.parse_args()"
    with pytest.raises(UserError, match=r"cannot parse train\.py"):
        prepare_task(source, {"augment": [True, False]})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("python3.15"), reason="needs Python 3.15")
def test_script_with_newer_syntax_receives_the_configured_values():
    write_file(
        "options.py", PARSER_SOURCE + "parser.add_argument('--augment', type=bool)\nflat = [*row for row in [[1]]]"
    )
    source = "lazy from options import parser\nprint('loss:', int(parser.parse_args().augment))"
    config = build_command_config(source, {"augment": [True, False]}) | {"command": "python3.15 train.py {args}"}
    trials = hpsearch.run(config, quiet=True).trials
    assert {trial["params"]["augment"]: trial["score"] for trial in trials} == {True: 1, False: 0}


@pytest.mark.parametrize("literal", [".inf", "-.inf", "+.INF", ".nan", "[1, .inf]"])
def test_non_finite_yaml_value_is_rejected(literal):
    write_file("train.py", "")
    write_file(
        "c.yaml", f"command: python train.py {{args}}\nmetric: m\ngoal: minimize\nspace:\n  clip: [1, {literal}]"
    )
    with pytest.raises(UserError, match=r"line 5: space\.clip: values must be finite numbers, not \.inf"):
        hpsearch.run("c.yaml", quiet=True)
