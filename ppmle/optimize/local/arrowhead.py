"""Factors a large matrix in which many coordinates do not touch each other.

The levels of an indexed effect are such coordinates: no row of the data involves two of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ppmle.arrays import Mask, Matrix, Vector


def unlinked(matrix: Matrix) -> Mask:
    """Coordinates whose block of the matrix is diagonal, chosen from the least linked up."""
    links = matrix != 0
    chosen, blocked = np.zeros((2, len(matrix)), dtype=bool)
    for j in np.argsort(np.count_nonzero(links, axis=1), kind="stable"):
        if not blocked[j]:
            chosen[j] = True
            blocked |= links[j]
    return chosen


@dataclass(frozen=True)
class Arrow:
    """The factor ``[[diag(roots), 0], [border, corner]]``, with the ``lone`` coordinates first."""

    lone: Mask
    roots: Vector
    border: Matrix
    corner: Matrix

    def solve(self, right: Vector) -> Vector:
        x, scaled = np.empty(right.size), right[self.lone] / self.roots
        rest = right[~self.lone] - self.border @ scaled
        if rest.size:
            rest = lapack.dpotrs(self.corner, rest, lower=True)[0]
        x[self.lone], x[~self.lone] = (scaled - rest @ self.border) / self.roots, rest
        return x

    def inverse_factor(self) -> Matrix:
        """A matrix whose product with its own transpose is the inverse."""
        count, factor = self.roots.size, np.zeros((self.lone.size,) * 2)
        factor[self.lone, np.arange(count)] = 1 / self.roots
        if self.corner.size:
            corner = lapack.dtrtri(self.corner, lower=True)[0].T
            factor[~self.lone, count:] = corner
            factor[self.lone, count:] = -(self.border / self.roots).T @ corner
        return factor
