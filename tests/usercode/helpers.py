"""Provide scripts and config builders for the tests of command objectives."""

import sys

from hpsearch.api.configs import resolve_config
from hpsearch.usercode.prepare_command import prepare_command
from tests.helpers import write_file

PARSER_SOURCE = """import argparse, sys
parser = argparse.ArgumentParser()
parser.add_argument('--learning_rate', type=float, default=0.1)
parser.add_argument('--lr_decay', type=float, default=0.9)
parser.add_argument('--batch_size', type=int, default=8)
"""
STRICT_SCRIPT = PARSER_SOURCE + "args = parser.parse_args()\n"
LENIENT_SCRIPT = PARSER_SOURCE + "args, _ = parser.parse_known_args()\n"
CLICK_SCRIPT = (
    "import click\n@click.command()\n@click.option('--learning_rate', default=0.1)\ndef main(**kw): pass\nmain()"
)
LEARNING_RATES = {"lr": [0.1, 0.2]}


def build_command_config(source, space=LEARNING_RATES, arguments="train.py {args}", **settings):
    write_file("train.py", source)
    command = f"{sys.executable} {arguments}"
    return {"command": command, "metric": "loss", "goal": "minimize", "space": space} | settings


def prepare_task(*args, **kwargs):
    return prepare_command(resolve_config(build_command_config(*args, **kwargs))).objective.task
