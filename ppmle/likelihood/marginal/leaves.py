"""Among effects that are tied together, a large set that is independent given the others.

Such *leaves* are the levels of the finest factor of a crossed or nested design. They have the
fewest rows each, so most of the error of Laplace's approximation is theirs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppmle.arrays import Indices, Sparse
from ppmle.graph.analysis.sparsity import TooDense, colouring

_MOST_IN_A_ROW = 16  # Where a row holds more effects, as in a basis, too few could be leaves.


class Leaves(NamedTuple):
    """Which latents they are, and for each term, the leaf of each row or else their number."""

    latents: Indices
    of_row: list[Indices]


def find_leaves(dependences: Sequence[Sparse]) -> Leaves | None:
    """Each pattern has the latents on which the rows of one term depend."""
    rows = sparse.vstack(dependences, format="csr")
    counts = np.diff(rows.indptr)
    if not 1 < counts.max(initial=0) <= _MOST_IN_A_ROW:
        return None
    try:
        colours = colouring(rows[counts > 1])
    except TooDense:
        return None
    # One that meets no other has no colour, and can join any.
    largest = np.bincount(colours[colours >= 0]).argmax()
    latents = np.flatnonzero((colours == largest) | (colours < 0))
    of_row = []
    for pattern in dependences:
        labels, (own, leaves) = (
            np.full(pattern.shape[0], latents.size),
            pattern[:, latents].nonzero(),
        )
        labels[own] = leaves
        of_row.append(labels)
    return Leaves(latents, of_row)
