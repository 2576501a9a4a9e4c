"""Tests that the digest of a callable is the same in every process, and changes with anything that it references."""

import json
import os
import pickle
import subprocess
import sys

import pytest

import hpsearch
from tests.helpers import write_file

pytestmark = pytest.mark.slow

# `run_program` replaces each name in `PLACEHOLDERS` by a number in `PROGRAM_SOURCE` and `HELPER_SOURCE`.
PROGRAM_SOURCE = """
import dataclasses, enum, functools, json, logging, re, hpsearch, numpy as np
from helper import get_cached_value
from random import shuffle
from numpy.random import randn
class Base:
    def get_inherited_value(self): return BASE
class Kind(enum.Enum):
    A = 1
@dataclasses.dataclass
class Scorer(Base):
    name = "TEXT"
    sizes = [LIST]
    scale: float = 1.0
    @staticmethod
    def get_static_value(): return STATIC
    @property
    def property_value(self): return PROPERTY
    def __call__(self, x):
        logging.getLogger("scorer").debug([Kind.A, shuffle, randn])
        terms = [self.name, self.sizes[0], self.get_inherited_value(), self.get_static_value(), self.property_value]
        terms += [TABLE["f"](), get_cached_value(), DATA[0]]
        return sum(map(float, terms)) + (x in {"a", "b", "c", "d"}) + len(WORDS) + bool(PATTERN.match(x))
TABLE, DATA = {"f": functools.partial(lambda n: n + DICT, 0)}, np.array([ARRAY])
WORDS, PATTERN = {"p", "q", "r"}, re.compile("z")
result = hpsearch.run({"function": Scorer(), "goal": "minimize", "space": {"x": "a"}}, quiet=True)
print(json.dumps([result.folder.name, result.best_score]))
"""
HELPER_SOURCE = "import functools\n@functools.cache\ndef get_cached_value(): return CACHED"
PLACEHOLDERS = ["TEXT", "LIST", "BASE", "STATIC", "PROPERTY", "DICT", "ARRAY", "CACHED"]


def run_program(edited_placeholder, hash_seed):
    """Run program.py with PYTHONHASHSEED set to `hash_seed`, and return its run name and best score.

    The placeholder `edited_placeholder` is replaced by 10, and every other name in `PLACEHOLDERS` by 0.
    """
    for file_name, source in {"program.py": PROGRAM_SOURCE, "helper.py": HELPER_SOURCE}.items():
        for placeholder in PLACEHOLDERS:
            source = source.replace(placeholder, "10" if placeholder == edited_placeholder else "0")
        write_file(file_name, "# comment\n" * hash_seed + source)
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONDONTWRITEBYTECODE": "1"}
    return json.loads(subprocess.check_output([sys.executable, "program.py"], env=environment))


def test_callable_resumes_across_processes_until_dependency_changes():
    assert [run_program(None, hash_seed) for hash_seed in (1, 2, 3)] == [["Scorer", 4]] * 3
    expected = [[f"Scorer-{run_number}", 14] for run_number in range(2, 2 + len(PLACEHOLDERS))]
    assert [run_program(placeholder, 1) for placeholder in PLACEHOLDERS] == expected


def test_callable_without_digest_always_starts_new_run():
    class Opaque:
        def __reduce_ex__(self, protocol):
            assert protocol == pickle.HIGHEST_PROTOCOL  # pickling succeeds, but the digest uses protocol 4 and fails
            return int, (1,)

    opaque = Opaque()
    config = {"function": lambda x: opaque, "goal": "minimize", "space": {"x": 1}}
    assert [hpsearch.run(config, quiet=True).folder.name for _ in range(2)] == ["lambda", "lambda-2"]
