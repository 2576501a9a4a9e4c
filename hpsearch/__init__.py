"""Hyperparameter search. Each command of the command line is also a function here; see docs/python.md.

`__init__.pyi` lists the public names. Each is imported on first use, so that commands and workers start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
