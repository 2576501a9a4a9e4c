"""Test that a script receives each configured value, using the real library that parses its flags."""

import ast
import sys
from pathlib import Path

import pytest

import hpsearch
from hpsearch import UserError
from tests.helpers import write_file

GRID_SEARCH = {"method": "grid"}
RECORDING_FUNCTION = (
    "def record_values(**received):\n    open('received', 'a').write(repr(received) + '\\n')\n    print('m: 1')\n"
)
ARGPARSE_SCRIPT = (
    "import argparse, ast, json\nparser = argparse.ArgumentParser()\n{}\nrecord_values(**vars(parser.parse_args()))"
)
CLICK_SCRIPT = (
    "import click\n@click.command()\n@click.option({})\ndef main(**received): record_values(**received)\nmain()"
)
TYPER_SCRIPT = (
    "import typer\nfrom typing import Annotated, Optional\ndef main({}): record_values(a_b=a_b)\ntyper.run(main)"
)
FIRE_SCRIPT = "import fire\ndef main(a_b=1): record_values(a_b=a_b)\nfire.Fire(main)"
HYDRA_SCRIPT = """import hydra, omegaconf
@hydra.main(config_path=".", config_name="conf", version_base=None)
def main(config): record_values(**omegaconf.OmegaConf.to_container(config))
main()"""
CONFIGURATOR_SCRIPT = "import sys\na_b = 1\nexec(open('configurator.py').read())\nrecord_values(a_b=a_b)"
BOOLEANS = [True, False]
LISTS = [[1, 2], [3]]


def build_argparse_script(*declarations):
    return ARGPARSE_SCRIPT.format("\n".join(f"parser.add_argument({declaration})" for declaration in declarations))


def build_command_config(script, values, arguments_template="{args}"):
    write_file("s.py", RECORDING_FUNCTION + script)
    write_file("configurator.py", "import ast\na_b = ast.literal_eval(sys.argv[1].partition('=')[2])")
    write_file("conf.yaml", "a_b: 0")
    space = {"a_b": {"values": values}}
    return {
        "command": f"{sys.executable} s.py {arguments_template}",
        "metric": "m",
        "goal": "minimize",
        "space": space,
        "search": GRID_SEARCH,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "values", "arguments_template"),
    [
        (build_argparse_script("'--a_b', type=bool, default=True"), BOOLEANS, "{args}"),
        (build_argparse_script("'--a_b', type=bool, default=True"), BOOLEANS, "--a_b {a_b}"),
        (build_argparse_script("'--a-b', action=argparse.BooleanOptionalAction, default=True"), BOOLEANS, "{args}"),
        (build_argparse_script("'--a-b', action='store_true'"), BOOLEANS, "--a-b={a_b}"),
        (build_argparse_script("'--plain', dest='a_b', action='store_false'"), BOOLEANS, "{args}"),
        (
            build_argparse_script("'--a-b', action='store_true'", "'--no', dest='a_b', action='store_false'"),
            BOOLEANS,
            "{args}",
        ),
        (build_argparse_script("'--a-b', type=float, nargs='*'"), [[1.0, -1e-5], [], None], "{args}"),
        (build_argparse_script("'--a-b', type=int, action='append'"), LISTS, "{args}"),
        (build_argparse_script("'--a-b', type=int"), [None, -3], "{args}"),
        (build_argparse_script("'--a-b', type=json.loads, default=1"), [{"k": [True]}, None, "x"], "{args}"),
        (build_argparse_script("'--a-b', type=ast.literal_eval"), [{0: None}, (1, 2), "x"], "{args}"),
        (build_argparse_script("'--a-b', action='store_false'"), BOOLEANS, "{args}"),
        (build_argparse_script("'-a_b', type=lambda text: text == 'True'"), BOOLEANS, "{args}"),
        (build_argparse_script("'--a-b', action='store_const', const=True, default=False"), BOOLEANS, "{args}"),
        (CLICK_SCRIPT.format("'--a-b', type=(float, float)"), [(0.9, 0.99)], "{args}"),
        (CLICK_SCRIPT.format("'--plain', 'a_b', is_flag=True, flag_value=False, default=True"), BOOLEANS, "{args}"),
        (
            FIRE_SCRIPT.replace("a_b=1): record_values(a_b=a_b", "**received): record_values(**received"),
            [False, "1e3"],
            "{args}",
        ),
        (CLICK_SCRIPT.format("'--a-b/--no-a-b', default=True"), BOOLEANS, "{args}"),
        (CLICK_SCRIPT.format("'--a-b', is_flag=True"), BOOLEANS, "{args}"),
        (CLICK_SCRIPT.format("'--a-b', type=int, multiple=True"), [(1, 2), (3,)], "{args}"),
        (TYPER_SCRIPT.format("a_b: bool = True"), BOOLEANS, "{args}"),
        (TYPER_SCRIPT.format("a_b: Annotated[bool, typer.Option('--on/--off')] = True"), BOOLEANS, "{args}"),
        (TYPER_SCRIPT.format("a_b: Optional[list[int]] = typer.Option(None)"), [*LISTS, None], "{args}"),
        (FIRE_SCRIPT, [False, None, [1, "a"], {"k": True}, "1e3", "True", "a b", "relu"], "{args}"),
        (HYDRA_SCRIPT, [False, None, {"k": [1, "2"]}, "é", "1e3", "null"], "{args}"),
        (CONFIGURATOR_SCRIPT, [False, 0.5, "1"], "{args}"),
        (HYDRA_SCRIPT, ["1e3"], "a_b={a_b}"),
    ],
    ids=lambda value: str(value)[-45:],
)
def test_script_receives_configured_value(script, values, arguments_template):
    result = hpsearch.run(build_command_config(script, values, arguments_template), quiet=True)
    assert [trial["error"] for trial in result.trials] == [None] * len(values)
    assert repr([ast.literal_eval(line)["a_b"] for line in Path("received").read_text().splitlines()]) == repr(values)


@pytest.mark.parametrize(
    ("script", "values"),
    [
        (build_argparse_script("'--a-b', type=int, default=3"), [None]),
        (
            build_argparse_script("'--a-b', type=int").replace(
                "\nrecord_values(", "\nparser.set_defaults(a_b=5)\nrecord_values("
            ),
            [None],
        ),
        (build_argparse_script("'--a-b', action='append', default=[8]"), LISTS),
        (build_argparse_script("'--a-b', action='store_true', default=True"), BOOLEANS),
        (CLICK_SCRIPT.format("'--a-b', is_flag=True, default=True"), BOOLEANS),
    ],
)
def test_value_that_flag_cannot_yield_is_rejected(script, values):
    with pytest.raises(UserError, match=r"a_b: the script's --a-b"):
        hpsearch.run(build_command_config(script, values))
