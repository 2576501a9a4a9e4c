"""Compute the digest of a Python callable from the objects that cloudpickle serializes with it.

The pickle itself is unsuitable, because it differs between processes. Runs store these digests, so any change to the
hashed values or their order makes existing runs report a code change.
"""

import hashlib
import os
import random
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from hpsearch.source_tracking.startup.sitecustomize import is_installed_path

PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, bytes)
IGNORED_CLASS_ATTRIBUTES = {
    # These attributes are added by Python or cloudpickle, or hold only the class's documentation or source location.
    *("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl", "__module__"),
    # These attributes depend on the line number, or are created on first access.
    *("__annotate_func__", "__annotations_cache__"),
}
# This is hashed in place of a reference to an object whose digest is still being computed.
# Stored digests depend on these exact bytes.
CYCLE_PLACEHOLDER = b"what refers to itself"
MAX_COLLECTED_STRINGS = 2000


class CallableFingerprint(NamedTuple):
    """Identify a callable and its dependencies.

    Attributes:
        digest: The digest of all objects that are pickled by value.
        files: The user's source files from which a worker imports the objects that are pickled by reference.
        strings: The string constants and names in the callable, which include the paths and packages that it uses.
    """

    digest: str
    files: set[Path]
    strings: set[str]


def compute_callable_fingerprint(function: Any) -> CallableFingerprint:
    """Return the fingerprint of `function`. If hashing raises, the digest is random and matches no stored digest."""
    hasher = _ObjectHasher()
    try:
        digest = hasher.compute_digest(function).hex()
    except Exception:
        digest = uuid.uuid4().hex
    return CallableFingerprint(digest, hasher.files, hasher.strings)


class _ObjectHasher:
    """Hash an object graph recursively, and collect the source files and strings that the graph refers to."""

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.strings: set[str] = set()
        # Each entry holds the digest and a reference to the object, which prevents the reuse of its id.
        self._cache: dict[int, tuple[bytes, Any]] = {}

    def compute_digest(self, value: Any) -> bytes:
        """Return a SHA-256 digest of `value` that is the same in every process."""
        if type(value) is str and len(self.strings) < MAX_COLLECTED_STRINGS:
            self.strings.add(value)
        if type(value) in PRIMITIVE_TYPES:
            content = value if isinstance(value, bytes) else ascii(value).encode()
            return _hash_chunks([type(value).__name__.encode(), content])
        if id(value) not in self._cache:
            self._cache[id(value)] = CYCLE_PLACEHOLDER, value
            components = [type(value).__name__, *self._get_components(value)]
            self._cache[id(value)] = _hash_chunks(map(self.compute_digest, components)), value
        return self._cache[id(value)][0]

    def _get_components(self, value: Any) -> Iterable[Any]:
        """Return the objects from whose digests the digest of `value` is computed."""
        if type(value) in (list, tuple):
            return [ascii(value)] if set(map(type, value)).issubset(PRIMITIVE_TYPES) else value
        if type(value) in (dict, types.MappingProxyType):
            return [*value.keys(), *value.values()]
        if isinstance(value, set | frozenset):
            return sorted(map(self.compute_digest, value))
        if isinstance(value, np.ndarray) and type(value) is np.ndarray:
            content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
            return [str(value.dtype), value.shape, content]
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):  # a pickled tensor contains an address
            return [str(value.dtype), value.detach().cpu().double().numpy()]
        if value is random.random.__self__ or value is np.random.rand.__self__:  # type: ignore[attr-defined]
            return []  # the state of a global random generator differs in every process
        if isinstance(value, TypeVar):
            return [value.__name__]
        if isinstance(value, types.CodeType):
            return self._get_code_components(value)
        if isinstance(value, types.ModuleType):
            return [self._record_import(value.__name__)] if sys.modules.get(value.__name__) is value else [vars(value)]
        if isinstance(value, types.FunctionType | type) and _is_pickled_by_reference(value):
            return [self._record_import(value.__module__), value.__qualname__]
        if isinstance(value, types.FunctionType):
            return _get_function_components(value)
        if isinstance(value, type):
            attributes = {name: member for name, member in vars(value).items() if name not in IGNORED_CLASS_ATTRIBUTES}
            return [value.__name__, value.__bases__, attributes]
        return self._get_reduce_components(value)

    def _get_code_components(self, code: types.CodeType) -> list[Any]:
        self.strings.update(text for text in (*code.co_consts, *code.co_names) if isinstance(text, str))
        signature = code.co_varnames, code.co_argcount, code.co_kwonlyargcount
        return [code.co_code, code.co_exceptiontable, code.co_names, signature, code.co_consts]

    def _get_reduce_components(self, value: Any) -> list[Any]:
        """Return the objects from which pickle would reconstruct `value`."""
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduce_value = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduce_value, str):  # `value` is pickled by name, like a functools.cache wrapper
            module_name = self._record_import(getattr(value, "__module__", None) or "builtins")
            return [module_name, reduce_value, getattr(value, "__wrapped__", None)]
        return [*reduce_value[:3], *(list(items or ()) for items in reduce_value[3:5])]

    def _record_import(self, module_name: str) -> str:
        """Add the file of `module_name` to `files` if it is part of the user's code, and return `module_name`."""
        path = getattr(sys.modules.get(module_name), "__file__", None) or ""
        is_library = is_installed_path(path) or path.startswith(sysconfig.get_path("stdlib"))
        if module_name != "__main__" and os.path.isfile(path) and not is_library:
            self.files.add(Path(path))
        return module_name


def _hash_chunks(chunks: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"\0".join(chunks)).digest()


def _is_pickled_by_reference(definition: types.FunctionType | type) -> bool:
    """Return whether cloudpickle stores only the name of `definition`, so that a worker imports it."""
    if definition.__module__ == "builtins" and isinstance(definition, type):
        return True
    by_value_modules = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    if by_value_modules.isdisjoint([definition.__module__, str(definition.__module__).partition(".")[0]]):
        with suppress(KeyError, AttributeError):
            module = sys.modules[definition.__module__]
            return reduce(getattr, definition.__qualname__.split("."), module) is definition
    return False


def _get_function_components(function: types.FunctionType) -> list[Any]:
    """Return the code, defaults, referenced globals, closure values and attributes of `function`."""
    if hasattr(function, "registry"):  # the closure of a singledispatch function contains a cache, which varies
        return [function.registry]
    code, namespace = function.__code__, function.__globals__
    referenced_globals = {name: namespace[name] for name in _collect_names(code) if name in namespace}
    closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
    return [code, function.__defaults__, function.__kwdefaults__, referenced_globals, closure_values, vars(function)]


def _collect_names(code: types.CodeType) -> list[str]:
    """Return the global and attribute names that `code` and its nested code objects refer to."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _collect_names(constant)
    return names
