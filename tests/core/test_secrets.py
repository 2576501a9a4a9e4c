"""Test the detection of secrets in text."""

import pytest

from hpsearch.core.secrets import SecretMasker


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Namespace(lr=0.1, api_key='ab cd', n=2)", "Namespace(lr=0.1, api_key='***', n=2)"),
        ("['--hf-token', 'abc', '--lr', '1']", "['--hf-token', '***', '--lr', '1']"),
        ("PGPASSWORD=pw HOME=/h", "PGPASSWORD=*** HOME=/h"),
        ("{'Authorization': 'Bearer abc.def'}", "{'Authorization': 'Bearer ***'}"),
        ("postgres://me:p@ss@db:5432/x?password=abc&ssl=1", "postgres://me:***@db:5432/x?password=***&ssl=1"),
        ("http://host:8080/a@b", None),
        ("KeyError: 'val_loss'", None),
        ("loss per token: 3.25, tokens=1024 pad_token='<pad>' --sort-key length", None),
        ("Unexpected key: encoder.weight", None),
        ("TOKENIZERS_PARALLELISM=false SSH_AUTH_SOCK=/run/agent PWD=/data/project GIT_AUTHOR_NAME=someone", None),
    ],
)
def test_mask_text_masks_only_values_with_secret_names(text, expected):
    assert SecretMasker().mask_text(text) == (expected or text)
