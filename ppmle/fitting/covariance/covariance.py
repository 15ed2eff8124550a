"""The score's variance, the covariance made from it, and the quantities that get no error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Mask, Matrix
from ppmle.fitting.calibration.degrees import INFINITE, Degrees
from ppmle.problem.rows.blocks import Block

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
    degrees: Degrees = INFINITE


class Covariance(NamedTuple):
    """A factor over the regular directions, where it fails, and lines for the printed fit."""

    cov_factor: Matrix
    degeneracy: Degeneracy | None = None
    notes: tuple[str, ...] = ()
    degrees: Degrees = INFINITE


def lacks_robust_error(slopes: Matrix, degeneracy: Degeneracy) -> Mask:
    """``slopes`` has a row for each quantity, along the columns of the bread."""
    with np.errstate(all="ignore"):
        whole = (slopes**2).sum(axis=1)
        null, lost = (((slopes @ directions) ** 2).sum(axis=1) for directions in degeneracy)
        return (lost > _TOLERABLE_SHARE * whole) | (null > (1 - _ROUNDING_SHARE) * whole)
