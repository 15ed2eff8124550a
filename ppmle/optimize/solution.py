"""The outcome of a search and its diagnosis, in the coordinates of the likelihood."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.fitting.covariance.degeneracy import Degeneracy
from ppmle.optimize.findings import Finding


class Trouble(StrEnum):
    """Why some coordinates are not at an ordinary maximum."""

    BOUND = "bound"  # on, or tending to, a bound of the box
    WALL = "wall"  # where a support that the parameters set meets the data
    RUNAWAY = "runaway"  # tending to infinity, with the likelihood tending to a limit
    UNBOUNDED = "unbounded"  # the likelihood itself tends to infinity
    LINE = "line"  # the likelihood is constant along straight lines
    RIDGE = "ridge"  # it is constant along curves, or over a range
    IDLE = "idle"  # left without effect once others have run off
    SINGULAR = "singular"  # a single maximum, but with no curvature
    KINK = "kink"
    STEP = "step"  # found by trying every step or whole number


@dataclass(frozen=True, eq=False)
class Peak:
    """One end point of a multistart."""

    point: Vector
    loglik: float
    count: int
    remark: str = ""


@dataclass(frozen=True, eq=False)
class Solution:
    """``point`` is always finite: where there is no maximum, it is as good as one to rounding.

    ``limit`` is the same point with ±inf or a bound for what runs off, and NaN for what the
    data leave open. ``root @ root.T`` is the inverse information over the regular directions.
    """

    point: Vector
    loglik: float
    root: Matrix
    limit: Vector
    # Directions in which the likelihood does not fall, one to a column.
    flat: Matrix
    # Directions in which it falls, but not as a parabola, so that no standard error applies.
    rough: Matrix
    troubles: dict[Trouble, Indices] = field(default_factory=dict)
    # Three points ever further along the way to infinity, or other points of the same ridge.
    trail: tuple[Vector, ...] = ()
    # For a coordinate found by trying every step, the range over which nothing changes.
    plateaus: dict[int, tuple[float, float]] = field(default_factory=dict)
    path: tuple[tuple[Vector, float], ...] = ()
    peaks: tuple[Peak, ...] = ()
    # Remarks that the troubles do not cover, such as an inequality that binds.
    findings: tuple[Finding, ...] = ()
    # How many dimensions the active restrictions remove, beyond those that the box fixes.
    n_restrictions: int = 0
    # When ``root`` has been replaced by that of another covariance, the one that it replaced.
    bread: Matrix | None = None
    # The directions in which that covariance is zero, if it has any.
    degeneracy: Degeneracy | None = None
    # Whether the ways to infinity are straight, and make up a convex cone within ``flat``.
    is_separated: bool = False

    @classmethod
    def regular(cls, point: Vector, loglik: float, root: Matrix) -> "Solution":
        nothing = np.zeros((point.size, 0))
        return cls(point, loglik, root, point, nothing, nothing)

    @property
    def observed_root(self) -> Matrix:
        """The factor of the inverse observed information, whichever covariance is in use."""
        return self.root if self.bread is None else self.bread

    @property
    def n_unidentified(self) -> int:
        """How many of the flat directions are lines or ridges, rather than ways to infinity."""
        others = np.ones(self.point.size, dtype=bool)
        for kind in (Trouble.LINE, Trouble.RIDGE):
            others[self.troubles.get(kind, [])] = False
        return int(np.sum(~self.flat[others].any(axis=0)))

    @property
    def is_regular(self) -> bool:
        return not self.troubles


class SearchFailed(Exception):
    """The search stopped at a point that is no maximum, and no diagnosis explains it."""

    def __init__(self, reason: str, point: Vector, loglik: float) -> None:
        super().__init__(reason)
        self.point, self.loglik = point, loglik


def axes(size: int, which: Indices) -> Matrix:
    """The directions of these coordinates, one to a column."""
    directions = np.zeros((size, len(which)))
    directions[which, np.arange(len(which))] = 1.0
    return directions
