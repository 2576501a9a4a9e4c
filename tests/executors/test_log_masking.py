"""Test that a trial log masks a secret at any offset relative to the chunk boundaries and the truncation points."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpsearch.core.secrets import SecretMasker
from hpsearch.executors.output import TrialLog

pytestmark = pytest.mark.slow

SECRET = "9f3b27c1d84e60a5b7f2c93e1d5a8046e7b1c2d3"


@given(
    offset=st.sampled_from([0, 1 << 16, 1 << 20, (1 << 20) + (1 << 16)]),
    shift=st.integers(0, 45),
    trailing_size=st.sampled_from([0, (1 << 20) - 20, (1 << 20) + (1 << 16) - 20]),
    filler=st.sampled_from([b".", b"." * 999 + b"\n"]),
)
@settings(max_examples=25)
def test_log_masks_secret_across_chunk_and_truncation_boundaries(offset, shift, trailing_size, filler):
    def create_padding(size):
        return (filler * (1 + size // len(filler)))[: max(0, size)]

    output = create_padding(offset - shift) + SECRET.encode() + create_padding(trailing_size)
    with closing(TrialLog(Path("log.txt"), SecretMasker([SECRET]))) as log:
        for start in range(0, len(output), 1 << 16):
            log.write(output[start : start + (1 << 16)])
    content = Path("log.txt").read_bytes()
    assert not re.search(rb"\w", re.sub(rb"\[\d+ bytes left out\]", b"", content))
    if len(output) < 2 << 20:
        assert content == output.replace(SECRET.encode(), b"***")
