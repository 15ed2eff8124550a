"""The rows' scores, the variance of their total, and the covariance that is made from it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.problem.problem import Problem
from ppmle.problem.rows.blocks import Block
from ppmle.text.wording import listing

# Leaving out this share of a variance understates the standard error by half a percent.
_TOLERABLE_SHARE = 0.01
# A quantity with less than this share of its variance elsewhere has an error of zero, rounded.
_ROUNDING_SHARE = 1e-10

# Two sets of orthonormal directions in which the scores do not vary, as mixes of the bread's
# columns. The first spans them all. Most come only from there being few clusters, and do no harm to
# a quantity that has other parts. The second has those that rest on one row or cluster, whose score
# is zero whatever the data, so that their part of any variance is lost.
type Degeneracy = tuple[Matrix, Matrix]


class Units(NamedTuple):
    """Independent rows, clusters or times, with the sum of their scores' outer products."""

    outer: Matrix
    # The unit of each row of a block.
    labels: Callable[[Block], Array]


class ScoreVariance(NamedTuple):
    """The variance of the score along some directions, and lines for the printed fit."""

    matrix: Matrix
    notes: tuple[str, ...] = ()
    # For the meat of a sandwich, the units that it sums over: one set for each way of clustering.
    units: tuple[Units, ...] = ()


class Covariance(NamedTuple):
    """A factor over the regular directions, where it fails, and lines for the printed fit."""

    cov_factor: Matrix
    degeneracy: Degeneracy | None = None
    notes: tuple[str, ...] = ()


def lacks_robust_error(slopes: Matrix, degeneracy: Degeneracy) -> Mask:
    """``slopes`` has a row for each quantity, along the columns of the bread."""
    with np.errstate(all="ignore"):
        whole = (slopes**2).sum(axis=1)
        null, lost = (((slopes @ directions) ** 2).sum(axis=1) for directions in degeneracy)
        return (lost > _TOLERABLE_SHARE * whole) | (null > (1 - _ROUNDING_SHARE) * whole)


def scores_along(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """Each row's score along the basis, and how many times the row counts."""
    # A coordinate that is held, or a row that is absent, may have no finite score.
    moving = basis.any(axis=1)
    scores, weights = problem.likelihood.scores(x), problem.likelihood.weights
    scores = (scores if moving.all() else scores[:, moving]) @ basis[moving]
    counts = np.ones(len(scores)) if weights is None else weights
    scores[counts == 0] = 0.0
    return scores, counts


def row_scores(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """The same, where there are enough rows to show a spread."""
    scores, counts = scores_along(problem, x, basis)
    if np.count_nonzero(counts) < 2 and counts.sum() < 2:
        raise ModelError(
            "This likelihood has a single independent term, as when random effects are crossed, "
            "so the spread of the rows' scores cannot be estimated."
        )
    return scores, counts


def block_scores(block: Block, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """The same for a block. One of several may have a single row."""
    return (row_scores if block.is_whole else scores_along)(block.problem, x, basis)


def residual_df(n: float, basis: Matrix) -> float:
    if n <= basis.shape[1]:
        raise ModelError("The correction HC1 needs more observations than parameters.")
    return n - basis.shape[1]


def checked_correction(correction: object, choices: tuple[str, ...] = ("HC0", "HC1")) -> str:
    if not isinstance(correction, str) or correction.upper() not in choices:
        raise ModelError(f"correction must be one of {listing(choices)}, not {correction!r}.")
    return correction.upper()
