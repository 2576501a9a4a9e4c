"""Test the digests that identify the run of a command."""

import pytest

from hpsearch.api.configs import resolve_config
from hpsearch.core.secrets import is_secret_name
from hpsearch.usercode.prepare_command import prepare_command
from tests.usercode.helpers import build_command_config


@pytest.mark.parametrize(
    ("env_key", "variable_name", "is_masked", "has_digest"),
    [
        ("DATASET", "DATASET", False, True),
        ("API_KEY", "API_KEY", True, False),
        ("API_KEY", "SERVICE", False, False),
        ("TOKENIZER", "TOKENIZER", False, False),
        ("AUTHOR", "AUTHOR", False, False),
        ("WEBHOOK", "WEBHOOK", True, True),
    ],
)
def test_variable_digests_are_independent_of_secret_masking(monkeypatch, env_key, variable_name, is_masked, has_digest):
    monkeypatch.setenv(variable_name, "example-value")
    config = build_command_config("", env={env_key: f"${{{variable_name}}}"})
    digests = prepare_command(resolve_config(config)).objective.source_files.digests
    assert is_secret_name(variable_name) == is_masked
    assert (f"<the variable {variable_name}>" in digests) == has_digest
