"""Test that an invalid config raises an error that names the file, the line and a remedy."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hpsearch
from hpsearch.api.configs import resolve_config
from hpsearch.core.errors import UserError
from tests.config.prefixes import COMMAND_SPACE_PREFIX, TRAINER_PREFIX, TRAINER_SPACE_PREFIX
from tests.helpers import run_cli, write_file

VALID_CONFIG = f"""{TRAINER_SPACE_PREFIX}\
  learning_rate: {{min: 1e-4, max: 1, scale: log, start: 0.1}}
  layers: [0, 1]
  hidden_units: {{min: 8, max: 64, step: 8}}
search: {{trials: 5}}
"""
REPLACEMENTS = ["", "-", "0", "9", "e9", *".:,[]{}\n '", "&a ", "*a", "!!", "\0", "null", "true", "<<"]


@pytest.mark.parametrize(
    ("text", "line_number", "remedy"),
    [
        ("", 1, "hpsearch init"),
        ("just words", 1, "key: value"),
        (TRAINER_PREFIX + "epoch: 3", 2, "'epochs'"),
        (TRAINER_PREFIX + "trials: 3", 2, "under 'search:'"),
        (TRAINER_PREFIX + "search:\n  method: randon", 3, "'random'"),
        (TRAINER_PREFIX + "search:\n  time: soon", 3, "10m"),
        (TRAINER_PREFIX + "search:\n  trials: 0", 3, "1"),
        (TRAINER_PREFIX + "search:\n\ttrials: 3", 3, "spaces"),
        (TRAINER_PREFIX + "seed: 1\nseed: 2", 3, "line 2"),
        (TRAINER_PREFIX + "metric: val_acc", 2, "Did you mean"),
        (TRAINER_PREFIX + "goal: maximize", 2, "Remove 'goal'"),
        (TRAINER_PREFIX + "function: f.py:f", 2, "exactly one"),
        ("trainer:\n  data: nowhere.csv", 2, "no file"),
        (TRAINER_SPACE_PREFIX + "  learning_rate:\n    min: 1e-4\n    max: 1\n    scale: lgo", 6, "'log'"),
        (TRAINER_SPACE_PREFIX + "  learning_rate: {mni: 1e-4, max: 1}", 3, "'min'"),
        (TRAINER_SPACE_PREFIX + "  learning_rate: {min: 1, max: 0.1}", 3, "Swap"),
        (TRAINER_SPACE_PREFIX + "  weight_decay: {min: 0, max: 1, scale: log}", 3, "zero: 0.2"),
        (TRAINER_SPACE_PREFIX + "  beta1: {min: 0.9, max: 1, scale: one_minus_log}", 3, "0.999"),
        (TRAINER_SPACE_PREFIX + "  beta1: 1", 3, "below 1"),
        (TRAINER_SPACE_PREFIX + "  lerning_rate: 0.1", 3, "'learning_rate'"),
        (TRAINER_SPACE_PREFIX + "  optimizer: [adam, sdg]", 3, "'sgd'"),
        (TRAINER_SPACE_PREFIX + "  momentum: [0.8, 0.9]", 3, "beta1"),
        (TRAINER_SPACE_PREFIX + "  batch_size: 0.5", 3, "whole"),
        (TRAINER_SPACE_PREFIX + "  layers: 100\n  hidden_units: 16000", 4, "100,000,000"),
        (TRAINER_SPACE_PREFIX + "  layers: [1, 2]\nconstraints: [layer > 1]", 4, "'layers'"),
        (TRAINER_SPACE_PREFIX + "  layers: [1, 2]\nconstraints: [layers > 2]", 4, "Loosen"),
        (COMMAND_SPACE_PREFIX + "  x: {min: 0, max: 1}", 5, "type: float"),
        (COMMAND_SPACE_PREFIX + "  x: {min: 0.0, max: 1}\nsearch: {method: grid}", 5, "points"),
        (COMMAND_SPACE_PREFIX + "  k: [aaa, b]\n  x: {value: 1, when: {k: aab}}", 6, "'aaa'"),
        (COMMAND_SPACE_PREFIX + "  a: {values: [1, 2], when: {b: 1}}\n  b: {values: [1, 2], when: {a: 1}}", 5, "cycle"),
        (COMMAND_SPACE_PREFIX.replace("{args}", "hello") + "  x: [1, 2]", 1, "never reaches"),
        (COMMAND_SPACE_PREFIX.replace("{args}", "{args} | tee log") + "  x: [1, 2]", 1, "no shell"),
        (COMMAND_SPACE_PREFIX.replace("echo", "no-such-program") + "  x: [1, 2]", 1, "PATH"),
        ("function: f.py:f\nspace: {x: [1, 2]}", 1, "goal"),
    ],
)
def test_error_names_file_line_and_remedy(text, line_number, remedy):
    with pytest.raises(UserError) as error_info:
        hpsearch.plan(write_file("bad.yaml", text))
    assert str(error_info.value).startswith(f"bad.yaml, line {line_number}: ")
    assert remedy in str(error_info.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [TRAINER_SPACE_PREFIX + "  dropout: {min: 0, max: 0.5, scale: lgo}", "trainer: {data: gone.csv}"]
)
def test_invalid_config_exits_with_code_2_before_creating_run_directory(text):
    process = run_cli("run", write_file("bad.yaml", text), expected_exit_code=2)
    assert (process.stdout, len(process.stderr.splitlines())) == ("", 1)
    assert not Path("runs").exists()


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, len(VALID_CONFIG)), st.integers(0, 6), st.sampled_from(REPLACEMENTS)), max_size=3)
)
def test_mutated_config_round_trips_or_raises_user_error(edits):
    text = VALID_CONFIG
    for offset, length, replacement in edits:
        text = text[:offset] + replacement + text[offset + length :]
    with suppress(UserError):
        config = resolve_config(write_file("c.yaml", text))
        assert resolve_config(write_file("again.yaml", config.to_yaml(""))).space == config.space
