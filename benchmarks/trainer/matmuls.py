"""The matrix products of a training step in isolation: a lower bound on the step time of any trainer on this BLAS."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numba
import numpy as np

from hpsearch.tabular.families.mlp.training import allocate_aligned_zeros


@numba.njit
def _multiply_matrices(weights, gradients, outputs, step_count):
    for _ in range(step_count):
        for index in range(len(weights)):
            np.dot(outputs[index], weights[index], outputs[index + 1])
        for index in range(len(weights) - 1, -1, -1):
            np.dot(outputs[index].T, outputs[index + 1], gradients[index])
            if index:
                np.dot(outputs[index + 1], weights[index].T, outputs[index])


def _allocate_matrices(shapes: Iterable[tuple[int, int]]) -> numba.typed.List:
    return numba.typed.List([allocate_aligned_zeros(shape[0] * shape[1]).reshape(shape) for shape in shapes])


def create_matmul_epoch(widths: list[int], batch_size: int, row_count: int) -> Callable[[], None]:
    """Return a function that runs the forward and backward matrix products of one epoch of `row_count` rows.

    The network has the layer `widths`, and each step processes `batch_size` rows.
    """
    weights, gradients = _allocate_matrices(pairwise(widths)), _allocate_matrices(pairwise(widths))
    outputs = _allocate_matrices((batch_size, width) for width in widths)
    return lambda: _multiply_matrices(weights, gradients, outputs, row_count // batch_size)
