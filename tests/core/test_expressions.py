"""Test the parsing and the evaluation of constraint expressions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpsearch.core.errors import UserError
from hpsearch.core.search_space.expressions import ParameterConstraint


@pytest.mark.parametrize(
    "text", ["__import__('os')", "a.__class__", "[x for x in 'ab']", "a[0]", "lambda: 1", "f'{a}'"]
)
def test_constraint_rejects_non_arithmetic_syntax(text):
    with pytest.raises(UserError):
        ParameterConstraint(text, ["a"])


@given(
    st.lists(
        st.sampled_from(
            ["a", "m.n", "9", "99999", "'s'", "**", "*", "%", "/", "-", "<", "(", ")", "[", "]", ",", " in ", "max"]
        )
    )
)
def test_random_constraint_returns_boolean_or_raises_user_error(tokens):
    try:
        assert ParameterConstraint("".join(tokens), ["a", "m.n"]).is_satisfied_by({"a": 0, "m.n": 2.5}) in (True, False)
    except UserError as error:
        assert "constraint" in str(error) or "".join(tokens) in str(error)
