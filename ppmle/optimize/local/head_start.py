"""Brings a search on many rows close to its end with few passes over them, and no Hessian."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from ppmle.arrays import Matrix, Vector, replaced
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.quadratic import cholesky, submatrix

THINNING = 16  # The sample has one row in this many, so its standard errors are fourfold.
# A step by the sample's information must shrink the distance this much to beat Newton's.
_WORTHWHILE = 0.25


def is_as_good_as_sample(sample: Likelihood, x: Vector, box: Box) -> bool:
    """Whether the sample's slope at a point is no more than chance would give at the maximum."""
    _, score, information = sample.expand(x)
    if (factor := free_factor(information, box)) is None:
        return False
    squared = score[box.free] @ lapack.dpotrs(factor, score[box.free], lower=True)[0]
    return bool(squared < THINNING * (2 * len(factor) + 10))


def climb_by_slope(
    likelihood: Likelihood, x: Vector, information: Matrix, box: Box, tolerance: float
) -> Vector:
    """Steps by the exact score and a rough information (BFGS), while they close in fast.

    A point is accepted only once the score there has shown it to be nearer than the last.
    """
    if (factor := free_factor(information, box)) is None:
        return x
    nearest, previous = x, np.inf
    moves: list[tuple[Vector, Vector]] = []
    last: tuple[Vector, Vector] | None = None
    while box.contains(x) and not box.touching(x).any():
        score = likelihood.score(x)[box.free]
        if last is not None and last[0] @ (change := last[1] - score) > 0:
            moves.append((last[0], change))
        last = (step := _secant_step(factor, moves, score)), score
        if not (distance := float(np.sqrt(score @ step))) < previous:
            break
        if distance <= tolerance or distance > _WORTHWHILE * previous:
            return x
        nearest, x = x, replaced(x, box.free, x[box.free] + step)
        if np.isfinite(previous) and distance**2 / previous < tolerance / 2 and box.contains(x):
            # At this rate the step arrives, and the search's own expansion will check it.
            return x
        previous = distance
    return nearest


def _secant_step(factor: Matrix, moves: Sequence[tuple[Vector, Vector]], score: Vector) -> Vector:
    """By the factored information, updated for each move and the fall in the score along it."""
    if not moves:
        return lapack.dpotrs(factor, score, lower=True)[0]
    *earlier, (move, change) = moves
    share = move @ score / (move @ change)
    step = _secant_step(factor, earlier, score - share * change)
    return step + (share - change @ step / (move @ change)) * move


def free_factor(information: Matrix, box: Box) -> Matrix | None:
    block = submatrix(information, box.free)
    return cholesky(block) if np.isfinite(block).all() else None
