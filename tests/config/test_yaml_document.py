"""Test YAML parsing, size limits and overrides."""

import pytest

from hpsearch.api.configs import resolve_config
from hpsearch.core.errors import UserError
from tests.config.prefixes import COMMAND_SPACE_PREFIX
from tests.helpers import write_file


def test_scalars_follow_yaml_1_2():
    config = resolve_config(
        write_file("c.yaml", COMMAND_SPACE_PREFIX + "  x: [1e-4, no, on, true, '5', 007, 2024-01-02, 1_000, 1:30]")
    )
    assert config.space.parameters[0].values == [1e-4, "no", "on", True, "5", "007", "2024-01-02", 1000, "1:30"]


def test_override_resolves_dotted_parameter_name():
    config = resolve_config(
        write_file("c.yaml", COMMAND_SPACE_PREFIX + "  model.width: {min: 1, max: 9}"), {"space.model.width.max": 5}
    )
    assert config.space.parameters_by_name["model.width"].high == 5


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a: " + "[" * 5000, "20 levels"),
        ("a: &a [*a]", "20 levels"),
        ("#" * 300_000, "256,000 bytes"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 9}]\n" for level in range(12)),
            "50,000 values",
        ),
    ],
    ids=["deep", "circular", "long", "aliases"],
)
def test_oversized_document_is_rejected(text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        resolve_config(write_file("c.yaml", text))
