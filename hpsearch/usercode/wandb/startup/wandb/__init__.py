"""Resolve `import wandb` in a trial to the real library with its calls recorded or, if it is missing, to a stand-in.

The user's interpreter runs this package, so it may use only the standard library of Python 3.8.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys

from ._recorder import instrument_library


def _replace_module() -> None:
    startup_directory = os.path.dirname(os.path.dirname(__file__))
    remaining_path = [entry for entry in sys.path if entry != startup_directory]
    spec = importlib.machinery.PathFinder.find_spec("wandb", remaining_path)
    if not (spec and spec.origin):  # a directory of W&B logs is a namespace package, which has no origin
        sys.modules["wandb"] = importlib.import_module("wandb._stand_in")
        return
    del sys.modules["wandb"]
    sys.path[:] = remaining_path
    try:
        instrument_library(importlib.import_module("wandb"))
    finally:
        sys.path.insert(0, startup_directory)  # multiprocessing passes sys.path to the processes that it spawns


_replace_module()
