"""Test that each value is either rejected or round-trips through the real argparse, click, typer or Hydra parser."""

import argparse
import sys

import click
import pytest
import typer
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from hpsearch import UserError
from hpsearch.api.configs import resolve_config
from hpsearch.core.job import Job
from hpsearch.usercode.argument_formatter import format_hydra_value
from hpsearch.usercode.arguments import build_command_line
from hpsearch.usercode.prepare_command import prepare_command
from tests.helpers import write_file

INTEGERS = st.integers(-3, 3)
FLOATS = st.sampled_from([0.5, 2.0, -1e-3, -1e-7, -2.5e20, 1e-30])
TEXTS = st.sampled_from(["a", "b", "-x", "--y", "a b", "a=b", "-1"])
ITEMS = {"int": INTEGERS | FLOATS, "float": FLOATS | INTEGERS, "str": TEXTS}
STYLES = st.sampled_from(["equals", "space", "dashes"])
TEMPLATES = st.sampled_from(["{args}", "--a-b {a_b}", "--a-b={a_b}"])
HYDRA_TEXTS = st.text(st.sampled_from("ab1e.é '\"\\,:=[]{}()-/"), max_size=6)
HYDRA_SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | HYDRA_TEXTS
)


def format_arguments(source, value, template="{args}", style="equals", name="a_b", **extra_settings):
    write_file("train.py", source)
    config = {"command": f"{sys.executable} train.py {template}", "metric": "loss", "goal": "minimize", "flags": style}
    task = prepare_command(resolve_config(config | {"space": {name: {"value": value}}} | extra_settings)).objective.task
    return build_command_line(task, Job(1, 1, {name: value}, 0, None)).argv[2:]


def build_argparse_script(*declarations):
    """Return the source of a script and an equivalent `ArgumentParser` for the (option, keywords) `declarations`."""
    parser, lines = argparse.ArgumentParser(exit_on_error=False), ["import argparse", "p = argparse.ArgumentParser()"]
    for option, keywords in declarations:
        parser.add_argument(option, **keywords)
        sources = [f"{key}={value.__name__ if key == 'type' else repr(value)}" for key, value in keywords.items()]
        lines.append(f"p.add_argument({option!r}, {', '.join(sources)})")
    return "\n".join([*lines, "p.parse_args()"]), parser


@st.composite
def generate_declaration_and_value(draw):
    item_type = draw(st.sampled_from([int, float, str]))
    items = ITEMS[item_type.__name__]
    lists = st.lists(items, min_size=1, max_size=3)
    kind = draw(st.sampled_from(["store", "choices", "nargs", "append", "extend", "count", "const", "switch", "bool"]))
    keywords, values = {
        "store": ({"type": item_type, "default": draw(st.none() | items)}, items | st.none()),
        "choices": ({"type": item_type, "choices": draw(lists)}, items),
        "nargs": ({"type": item_type, "nargs": draw(st.sampled_from(["+", "*", 1, 2]))}, lists | st.none()),
        "append": ({"type": item_type, "action": "append", "default": draw(st.none() | lists)}, lists),
        "extend": ({"type": item_type, "action": "extend", "nargs": "+", "default": draw(st.none() | lists)}, lists),
        "count": ({"action": "count", "default": draw(st.integers(0, 2))}, INTEGERS),
        "const": ({"action": "store_const", "const": draw(items), "default": draw(items)}, items),
        "switch": (
            {"action": draw(st.sampled_from(["store_true", "store_false"])), "default": draw(st.booleans())},
            st.booleans() | st.integers(0, 2),
        ),
        "bool": ({"type": bool, "default": True}, st.booleans() | st.integers(0, 1)),
    }[kind]
    return keywords, draw(values)


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(generate_declaration_and_value(), TEMPLATES, STYLES)
def test_argparse_yields_the_configured_value_or_the_search_is_rejected(declaration_and_value, template, style):
    keywords, value = declaration_and_value
    source, parser = build_argparse_script(("--a-b", keywords))
    try:
        arguments = format_arguments(source, value, template, style)
    except UserError as error:
        assert "the script's --a-b" in str(error)
    else:
        assert parser.parse_args(arguments).a_b == value


@pytest.mark.parametrize(
    ("declarations", "value"),
    [
        ([("--a-b", {"action": "extend", "nargs": "+", "type": int, "default": [1]})], [1, 2, 3]),
        ([("--a-b", {"action": "append", "type": int, "default": [1]})], [1]),
        ([("--a-b", {"action": "append", "nargs": 2, "type": int})], [[1, 2], [3, 4]]),
        ([("--a-b", {"action": "count", "default": 1})], 3),
        ([("--a-b", {"type": bool})], 0),
        ([("--a-b", {"choices": ["True", "False"]})], "False"),
        ([("--a-b", {"type": float, "nargs": 2})], [-1e-30, -2.5e20]),
        ([(f"--{name}", {"action": "store_const", "const": name, "dest": "a_b"}) for name in ("adam", "sgd")], "sgd"),
        ([("--a-b", {"type": int, "default": 1}), ("--off", {"action": "store_const", "dest": "a_b"})], None),
    ],
)
def test_value_that_argparse_can_yield_is_not_rejected(declarations, value):
    source, parser = build_argparse_script(*declarations)
    assert parser.parse_args(format_arguments(source, value)).a_b == value


@pytest.mark.parametrize("value", [True, False])
@pytest.mark.parametrize("is_declared_switch", [True, False])
@pytest.mark.parametrize("name", ["augment", "no_augment"])
def test_store_false_is_set_by_its_dest_or_by_its_option(name, is_declared_switch, value):
    source, parser = build_argparse_script(("--no-augment", {"action": "store_false", "dest": "augment"}))
    extra_settings = {"switches": [name]} if is_declared_switch else {}
    arguments = format_arguments(source, value, name=name, **extra_settings)
    assert parser.parse_args(arguments).augment is (value if name == "augment" else not value)


def test_scalar_placeholders_fill_one_flag_with_several_arguments():
    source, parser = build_argparse_script(("--bounds", {"type": float, "nargs": 2}))
    arguments = format_arguments(source, -1e-7, "--bounds {a_b} {a_b}")
    assert arguments == ["--bounds", "-0.0000001", "-0.0000001"]
    assert parser.parse_args(arguments).bounds == [-1e-7, -1e-7]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.one_of(
        st.tuples(st.just({"default": 1}), INTEGERS | FLOATS),
        st.tuples(st.just({"default": 0.5}), INTEGERS | FLOATS),
        st.tuples(st.just({"count": True}), INTEGERS),
        st.tuples(st.just({"multiple": True, "default": ["a"]}), st.lists(TEXTS, max_size=2).map(tuple)),
        st.tuples(st.just({"flag_value": "a"}), st.just("a") | TEXTS),
    ),
    TEMPLATES,
    STYLES,
)
def test_click_yields_the_configured_value_or_the_search_is_rejected(declaration_and_value, template, style):
    keywords, value = declaration_and_value
    sources = ", ".join(f"{key}={keyword!r}" for key, keyword in keywords.items())
    source = f"import click\n@click.command()\n@click.option('--a-b', {sources})\ndef main(a_b): pass\nmain()"
    command = click.command()(click.option("--a-b", **keywords)(lambda a_b: a_b))
    try:
        arguments = format_arguments(source, value, template, style)
    except UserError as error:
        assert "the script's --a-b" in str(error)
    else:
        assert command.main(arguments, standalone_mode=False) == value


def test_typer_count_option_is_repeated():
    source = "import typer\ndef main(a_b: int = typer.Option(0, '--a-b', count=True)): pass\ntyper.run(main)"
    app = typer.Typer()

    @app.command()
    def get_count(a_b: int = typer.Option(0, "--a-b", count=True)):
        return a_b

    assert app(format_arguments(source, 3), standalone_mode=False) == 3


def test_declared_switch_whose_default_is_true_is_disabled_or_rejected():
    source = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--a-b', action={}, default=True)"
    assert format_arguments(source.format("argparse.BooleanOptionalAction"), False, switches=["a_b"]) == ["--no-a-b"]
    with pytest.raises(UserError, match="--a-b takes no argument, and cannot be given false"):
        format_arguments(source.format("'store_true'"), False, switches=["a_b"])


@pytest.mark.slow
@given(
    st.recursive(
        HYDRA_SCALARS,
        lambda children: st.lists(children) | st.dictionaries(st.sampled_from(["a", "b c", 3]), children),
        max_leaves=5,
    )
)
def test_hydra_value_round_trips(value):
    assert repr(OverridesParser.create().parse_override(f"x={format_hydra_value(value)}").value()) == repr(value)
