"""Test that an unknown flag is rejected only if all of the script's flags can be read."""

import pytest

from hpsearch import UserError
from tests.helpers import write_file
from tests.usercode.helpers import CLICK_SCRIPT, LENIENT_SCRIPT, PARSER_SOURCE, STRICT_SCRIPT, prepare_task


@pytest.mark.parametrize("arguments", ["train.py {args}", "train.py --lr {lr}", "-u -m train --lr={lr}"])
@pytest.mark.parametrize(
    "source",
    [
        STRICT_SCRIPT,
        LENIENT_SCRIPT,
        PARSER_SOURCE + "args = parser.parse_known_args(sys.argv[1:])[0]",
        PARSER_SOURCE + "args, rest = parser.parse_known_args()\nif rest:\n print(f'Ignoring {rest}', sys.argv)",
        PARSER_SOURCE + "def main(argv=None):\n parser.parse_args(argv)\nmain(sys.argv[1:])",
        PARSER_SOURCE
        + "def add_flags(p):\n p.add_argument_group().add_argument('--x')\nadd_flags(parser)\nparser.parse_args()",
        "lazy import json\n" + STRICT_SCRIPT + "sizes = [*row for row in [[1]]]\n",
        CLICK_SCRIPT,
        "import typer\ndef main(learning_rate: float = typer.Option(1, '--learning_rate')): pass\ntyper.run(main)",
        "import fire\ndef main(learning_rate=1, lr_decay=1): pass\nfire.Fire(main)",
    ],
    ids=lambda source: source[-40:],
)
def test_unknown_flag_is_rejected_with_the_nearest_flag(source, arguments):
    with pytest.raises(UserError, match=r"space\.lr: the script has no flag --lr\b.*Did you mean --learning_rate\?"):
        prepare_task(source, arguments=arguments)


def test_parser_of_an_imported_module_counts_only_if_it_is_used():
    write_file("options.py", PARSER_SOURCE + "def get_args():\n return parser.parse_args()")
    unused_parser = "p = argparse.ArgumentParser()\n p.add_argument('--lr')\n p.parse_args()"
    write_file("tool.py", f"import argparse\ndef main():\n {unused_parser}\nif __name__ == '__main__':\n main()")
    with pytest.raises(UserError, match="Did you mean --learning_rate"):
        prepare_task("import options, tool\nargs = options.get_args()")
    assert prepare_task("import tool\ntool.main()").formatter.script.find_flag("lr")


@pytest.mark.parametrize(
    "source",
    [
        PARSER_SOURCE + "for name in ['lr']:\n parser.add_argument(f'--{name}')\nparser.parse_args()",
        PARSER_SOURCE + "import library\nlibrary.add_flags(parser)\nparser.parse_args()",
        PARSER_SOURCE + "from library import add_flags\ndef wrap(p):\n add_flags(p)\nwrap(parser)\nparser.parse_args()",
        PARSER_SOURCE + "import library\nargparse.ArgumentParser(parents=[parser, library.parser]).parse_args()",
        PARSER_SOURCE
        + "import library\nlibrary.add_flags(parser.add_subparsers().add_parser('fit'))\nparser.parse_args()",
        PARSER_SOURCE + "parser.add_subparsers().add_parser('fit').add_argument('--lr')\nparser.parse_args()",
        PARSER_SOURCE + "args, rest = parser.parse_known_args()\nconfig.merge(rest)",
        PARSER_SOURCE + "parser.add_argument('rest', nargs=argparse.REMAINDER)\nparser.parse_args()",
        PARSER_SOURCE + "add = parser.add_argument\nadd('--lr')\nparser.parse_args()",
        PARSER_SOURCE + "parser.add_argument(*[*names for names in [['--lr']]])\nparser.parse_args()",
        LENIENT_SCRIPT + "overrides = dict(word.split('=') for word in sys.argv[1:])",
        LENIENT_SCRIPT + "from absl import app",
        "import library\nparser = library.get_parser()\nparser.add_argument('--lr_decay')\nparser.parse_args()",
        CLICK_SCRIPT.replace("command()", "command(context_settings={'ignore_unknown_options': True})"),
        CLICK_SCRIPT.replace("@click.option", "@library.common_options\n@click.option"),
        "import fire\ndef main(learning_rate=1, **overrides): pass\nfire.Fire(main)",
    ],
    ids=lambda source: source[-60:],
)
def test_script_that_may_accept_the_flag_is_not_rejected(source):
    assert prepare_task(source).formatter.format_parameter("lr", 0.1) == ["--lr=0.1"]
