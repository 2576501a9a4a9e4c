"""Tests that the algorithm packages import nothing that accesses files or the clock."""

import ast
import random
import time
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import REPOSITORY_ROOT
from tests.isolation import forbid_external_state

FORBIDDEN_MODULES = ["datetime", "os", "pathlib", "time", "hpsearch.core.clock", "hpsearch.core.files"]


def find_imported_names(source):
    """Return the qualified name of every module and attribute that `source` imports."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def find_forbidden_imports(source):
    prefixes = tuple(f"{module}." for module in FORBIDDEN_MODULES)
    return {name for name in find_imported_names(source) if f"{name}.".startswith(prefixes)}


@pytest.mark.parametrize("package", ["samplers", "pruners", "schedulers", "analysis"])
def test_algorithms_read_no_files_and_no_clock(package):
    paths = list((REPOSITORY_ROOT / "hpsearch" / package).rglob("*.py"))
    assert any(path.name != "__init__.py" for path in paths)
    for path in paths:
        assert not find_forbidden_imports(path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize(
    "source", ["import time", "import os.path", "from pathlib import Path", "from hpsearch.core import files"]
)
def test_import_check_detects_every_import_form(source):
    assert find_forbidden_imports(source)


@pytest.mark.parametrize(
    "action",
    [lambda: time.monotonic(), lambda: Path(__file__).read_text(), random.random, np.random.random],
    ids=["clock", "file", "random", "numpy.random"],
)
def test_runtime_guard_detects_external_state(action):
    with pytest.raises(AssertionError), forbid_external_state():
        action()
