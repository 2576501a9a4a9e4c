"""Call LightGBM's C API, on one thread.

The `lightgbm` Python package imports scikit-learn, pandas and Dask if they are installed, which takes over a second of
every command. Its shared library alone loads in milliseconds.
"""

import ctypes
import importlib.util
import sys
import tempfile
import weakref
from ctypes import byref, c_double, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hpsearch.core.errors import UserError
from hpsearch.core.task import TrialError

FLOAT32_TYPE, NORMAL_PREDICTION, ROW_MAJOR = 0, 0, 1
TRAINING_DATA, VALIDATION_DATA = 0, 1
# Workers occupy the cores already, and a result must not depend on the number of threads.
COMMON_PARAMS = {"num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}
OPENMP_LIBRARY_NAME = b"libgomp.so.1"


def _find_package_directory(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise OSError(f"the package {name} is not installed")
    return Path(spec.origin).parent


def _load_bundled_openmp() -> None:
    """Load the OpenMP runtime from scikit-learn's Linux wheel, under the name that LightGBM's wheel links to.

    LightGBM's wheel expects the system to provide that runtime, and minimal images do not. The bundled copy has a hash
    in its name, so a temporary copy gets the plain name.
    """
    for path in _find_package_directory("sklearn").parent.glob("scikit_learn.libs/libgomp*"):
        hashed_name = path.name.encode()
        with tempfile.NamedTemporaryFile(prefix="hpsearch-libgomp-") as stream:
            stream.write(path.read_bytes().replace(hashed_name, OPENMP_LIBRARY_NAME.ljust(len(hashed_name), b"\0")))
            stream.flush()
            ctypes.CDLL(stream.name)


@cache
def load_library() -> ctypes.CDLL:
    """Return LightGBM's shared library, or raise UserError if it cannot be loaded."""
    try:
        path = _find_package_directory("lightgbm") / "lib" / "lib_lightgbm"
        path = path.with_suffix({"darwin": ".dylib", "win32": ".dll"}.get(sys.platform, ".so"))
        try:
            library = ctypes.CDLL(path)
        except OSError:
            _load_bundled_openmp()
            library = ctypes.CDLL(path)
    except OSError as error:
        raise UserError(
            f"LightGBM cannot be loaded ({error}). It needs OpenMP: run `brew install libomp` on macOS, or install "
            "libgomp on Linux. To search without trees, add --set trainer.models=mlp."
        ) from None
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library


def _call_function(name: str, *arguments: Any) -> None:
    library = load_library()
    if getattr(library, f"LGBM_{name}")(*arguments):
        raise TrialError(f"LightGBM failed: {library.LGBM_GetLastError().decode(errors='replace')}")


def _format_params(params: dict[str, Any]) -> bytes:
    return " ".join(f"{name}={value}" for name, value in (params | COMMON_PARAMS).items()).encode()


def _get_pointer(array: np.ndarray) -> c_void_p:
    return array.ctypes.data_as(c_void_p)


class BinnedDataset:
    """The binned rows `inputs`, of shape (row_count, column_count), with their `labels` and optional `weights`.

    Validation rows take the bins of the training rows, which `reference` specifies.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
        params: dict[str, Any],
        reference: BinnedDataset | None = None,
    ) -> None:
        inputs = np.ascontiguousarray(inputs, np.float32)
        self.handle, self.row_count, self.params = c_void_p(), len(inputs), params
        _call_function(
            "DatasetCreateFromMat",
            *(_get_pointer(inputs), FLOAT32_TYPE, *inputs.shape, ROW_MAJOR, _format_params(params)),
            *(reference.handle if reference else None, byref(self.handle)),
        )
        weakref.finalize(self, _call_function, "DatasetFree", self.handle)
        for name, values in ((b"label", labels), (b"weight", weights)):
            if values is not None:
                values = np.ascontiguousarray(values, np.float32)
                _call_function("DatasetSetField", self.handle, name, _get_pointer(values), len(values), FLOAT32_TYPE)


class Booster:
    """A sequence of trees with `output_count` outputs. Use `create` to train one, and `from_text` to restore one."""

    def __init__(self, handle: c_void_p, datasets: tuple[BinnedDataset, ...] = ()) -> None:
        self._handle, self._datasets = handle, datasets  # LightGBM does not keep its datasets alive
        weakref.finalize(self, _call_function, "BoosterFree", handle)
        self.output_count = self._get_integer("BoosterGetNumClasses")

    @classmethod
    def create(cls, params: dict[str, Any], training: BinnedDataset, validation: BinnedDataset | None) -> Booster:
        handle = c_void_p()
        _call_function("BoosterCreate", training.handle, _format_params(training.params | params), byref(handle))
        if not validation:
            return cls(handle, (training,))
        _call_function("BoosterAddValidData", handle, validation.handle)
        return cls(handle, (training, validation))

    @classmethod
    def from_text(cls, text: bytes) -> Booster:
        handle = c_void_p()
        _call_function("BoosterLoadModelFromString", text, byref(c_int()), byref(handle))
        return cls(handle)

    def _get_integer(self, function_name: str) -> int:
        value = c_int()
        _call_function(function_name, self._handle, byref(value))
        return value.value

    @property
    def iteration_count(self) -> int:
        return self._get_integer("BoosterGetCurrentIteration")

    def train_iterations(self, count: int) -> None:
        """Train `count` boosting iterations. An iteration that finds no split adds no tree."""
        is_finished = c_int()
        for _ in range(count):
            _call_function("BoosterUpdateOneIter", self._handle, byref(is_finished))

    def compute_loss(self, data_index: int) -> float:
        """Return the current loss on the dataset `data_index`: TRAINING_DATA or VALIDATION_DATA."""
        loss = c_double()
        _call_function("BoosterGetEval", self._handle, data_index, byref(c_int()), byref(loss))
        return loss.value

    def get_validation_predictions(self) -> np.ndarray:
        """Return the current predictions of the validation rows, in shape (row_count, output_count)."""
        predictions = np.empty((self.output_count, self._datasets[VALIDATION_DATA].row_count))
        _call_function("BoosterGetPredict", self._handle, VALIDATION_DATA, byref(c_int64()), _get_pointer(predictions))
        return predictions.T

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the predictions of all trees for `inputs`, in shape (row_count, output_count)."""
        inputs, predictions = np.ascontiguousarray(inputs, np.float32), np.empty((len(inputs), self.output_count))
        _call_function(
            "BoosterPredictForMat",
            *(self._handle, _get_pointer(inputs), FLOAT32_TYPE, *inputs.shape, ROW_MAJOR, NORMAL_PREDICTION, 0, -1),
            *(_format_params({}), byref(c_int64()), _get_pointer(predictions)),
        )
        return predictions

    def to_text(self, iteration_count: int, size_hint: int) -> bytes:
        """Return the first `iteration_count` iterations in LightGBM's text format, of about `size_hint` bytes."""
        buffer, length = ctypes.create_string_buffer(size_hint), c_int64()
        arguments = (0, iteration_count, 0, c_int64(size_hint), byref(length), buffer)
        _call_function("BoosterSaveModelToString", self._handle, *arguments)
        return buffer.value if length.value <= size_hint else self.to_text(iteration_count, length.value)
