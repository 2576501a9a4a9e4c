"""Define the fixture that registers `LinearFamily` as a second model family."""

import os

import pytest

from hpsearch.tabular.families.registry import MODEL_FAMILIES
from tests.helpers import REPOSITORY_ROOT
from tests.tabular.families.linear_family import LinearFamily


@pytest.fixture
def linear_family(monkeypatch):
    """Add a `LinearFamily` to `MODEL_FAMILIES`, make its module importable in workers, and return the family."""
    monkeypatch.setitem(MODEL_FAMILIES, LinearFamily.name, LinearFamily())
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT), prepend=os.pathsep)
    return MODEL_FAMILIES[LinearFamily.name]
