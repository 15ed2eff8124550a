"""Cholesky factors of many dense blocks of one size. Only lower triangles are read or relied on.

A large block goes to LAPACK. Many tiny ones are worked entry by entry, each entry for all at once.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack

from ppmle.arrays import Array, Matrix

SMALL_BLOCK = 16  # Blocks up to this size are factored many at a time, larger ones by LAPACK.
# Entry by entry is the quicker with this many blocks for each entry of one.
_BLOCKS_PER_ENTRY = 12


def cholesky(blocks: Array) -> Array | None:
    """None unless all are positive definite. It may overwrite them."""
    if blocks.shape[-1] > SMALL_BLOCK:
        # The transpose is the same memory in the order that LAPACK wants.
        results = [lapack.dpotrf(block.T, overwrite_a=True, clean=False) for block in blocks]
        return None if any(failed for _, failed in results) else blocks
    if not _are_many(blocks):
        try:
            return np.linalg.cholesky(blocks)
        except np.linalg.LinAlgError:
            return None
    lower = np.zeros(blocks.T.shape)
    for j, i in combinations_with_replacement(range(len(lower)), 2):
        rest = blocks[:, i, j] - sum(lower[i, k] * lower[j, k] for k in range(j))
        if i == j and not (rest > 0).all():
            return None
        lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower.transpose(2, 0, 1)


def solved(lowers: Array, right: Matrix) -> Matrix:
    """Each block's inverse times its row of ``right``."""
    if lowers.shape[-1] > SMALL_BLOCK:
        halfway = (lapack.dtrtrs(r.T, b, trans=1)[0] for r, b in zip(lowers, right, strict=True))
        return solved_transposed(lowers, np.array(list(halfway)))
    lines = right.T.copy()
    for k, line in enumerate(lines):
        if k:
            line -= np.einsum("jb,jb->b", lowers[:, k, :k].T, lines[:k])
        line /= lowers[:, k, k]
    return solved_transposed(lowers, lines.T)


def solved_transposed(lowers: Array, right: Matrix) -> Matrix:
    """The inverse of each factor's transpose, times its row of ``right``."""
    if (size := lowers.shape[-1]) > SMALL_BLOCK:
        return np.array([lapack.dtrtrs(r.T, b)[0] for r, b in zip(lowers, right, strict=True)])
    lines = right.T.copy()
    for k in reversed(range(size)):
        if k + 1 < size:
            lines[k] -= np.einsum("jb,jb->b", lowers[:, k + 1 :, k].T, lines[k + 1 :])
        lines[k] /= lowers[:, k, k]
    return lines.T


def invert(lowers: Array, inverses: Array) -> None:
    """Writes the inverse of each block."""
    if (size := lowers.shape[-1]) > SMALL_BLOCK:
        inverses[:] = lowers
        for inverse in inverses:
            lapack.dpotri(inverse.T, overwrite_c=True)
    elif not _are_many(lowers):
        halves = np.linalg.inv(lowers)
        inverses[:] = halves.mT @ halves
    else:
        # Takahashi's recurrence, from the last column back.
        lower, inverse = lowers.transpose(1, 2, 0), np.empty(lowers.T.shape)
        for j in reversed(range(size)):
            below, ratios = slice(j + 1, None), lower[j + 1 :, j] / lower[j, j]
            column = -np.einsum("ikb,kb->ib", inverse[below, below], ratios)
            inverse[below, j] = inverse[j, below] = column
            inverse[j, j] = 1 / lower[j, j] ** 2 - np.einsum("kb,kb->b", ratios, column)
        for i, j in np.ndindex(size, size):
            inverses[:, i, j] = inverse[i, j]


def _are_many(blocks: Array) -> bool:
    return blocks.shape[-1] == 1 or len(blocks) >= _BLOCKS_PER_ENTRY * blocks.shape[-1] ** 2
