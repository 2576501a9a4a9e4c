"""Expected hypervolume improvement: the expected increase in the volume that a Pareto front dominates.

With independent normal objectives, this increase is ∫ Π Φ((z − μ) / σ) dz over the region that the Pareto front does
not dominate. That region is partitioned into boxes. The integral over a box is a product of differences of
Ψ(z) = E max(z − y, 0), the one-dimensional expected improvement.
"""

import numpy as np

from hpsearch.samplers.gp.gaussian_process import compute_expected_improvement


def compute_non_dominated_mask(losses: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `losses`, with shape (points, objectives), that no other row dominates."""
    is_no_worse = (losses[:, None] <= losses).all(axis=2)
    is_better = (losses[:, None] < losses).any(axis=2)
    return np.asarray(~(is_no_worse & is_better).any(axis=0))


class BoxDecomposition:
    """A partition of the non-dominated region into boxes.

    A grid covers all objectives except the first. The box of each cell is unbounded below in the first objective, and
    its upper bound in that objective is called the cell's height.
    """

    def __init__(self, front: np.ndarray, reference_point: np.ndarray, max_knot_count: int) -> None:
        """Partition the region below `reference_point` that `front` does not dominate.

        Args:
            front: The losses of the Pareto front, with shape (points, objectives).
            reference_point: The upper bound of each objective, with shape (objectives,).
            max_knot_count: The maximum number of interior grid lines along each objective.
        """
        # The knots are the upper bounds of the cells along each axis. The first cell has no lower bound.
        self._knots = []
        for values, upper_bound in zip(front.T[1:], reference_point[1:], strict=True):
            interior_values = np.unique(values[values < upper_bound])
            knot_count = min(max_knot_count, len(interior_values))
            knot_indices = np.linspace(0, len(interior_values) - 1, knot_count).round().astype(int)
            self._knots.append(np.append(interior_values[knot_indices], upper_bound))

        heights = np.full([len(knots) for knots in self._knots], reference_point[0])
        for first_loss, *other_losses in front:
            # A point between two knots is rounded down, so that evaluating it again has no expected improvement.
            dominated_cells = tuple(
                slice(np.searchsorted(knots, loss, "right"), None)
                for knots, loss in zip(self._knots, other_losses, strict=True)
            )
            dominated_heights = heights[dominated_cells]
            np.minimum(dominated_heights, first_loss, out=dominated_heights)
        self._unique_heights, self._height_index_by_cell = np.unique(heights.ravel(), return_inverse=True)

    def compute_expected_improvement(self, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Return the expected hypervolume improvement of each candidate, with shape (candidates,).

        Args:
            means: The posterior means, with shape (objectives, candidates).
            deviations: The posterior standard deviations, with the same shape.
        """
        volumes = np.ones((means.shape[1], 1))
        for knots, mean, deviation in zip(self._knots, means[1:, :, None], deviations[1:, :, None], strict=True):
            side_lengths = np.diff(compute_expected_improvement(mean, deviation, knots), axis=1, prepend=0)
            volumes = (volumes[:, :, None] * side_lengths[:, None]).reshape(len(volumes), -1)
        heights = compute_expected_improvement(means[0, :, None], deviations[0, :, None], self._unique_heights)
        return np.asarray(np.einsum("ij,ij->i", volumes, heights[:, self._height_index_by_cell]))
