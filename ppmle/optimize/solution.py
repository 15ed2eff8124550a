"""The outcome of a search and its diagnosis, in the coordinates of the likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.findings import Finding
from ppmle.optimize.constrained.conditions import independent_rows
from ppmle.optimize.troubles import CONSEQUENCES, Consequences, Trouble

# A standard error this small beside its estimate is the rounding of zero.
_LEAST_RELATIVE_ERROR = 1e-13
_LEAST_SIZE = 1e-9  # With no standard error, a coordinate this near zero says nothing of its units.

# The points that a search went through, each with its log-likelihood.
type Path = tuple[tuple[Vector, float], ...]


@dataclass(frozen=True, eq=False)
class Peak:
    """Where some searches ended, and how many of them."""

    point: Vector
    loglik: float
    count: int
    remark: str = ""


@dataclass(frozen=True, eq=False)
class Solution:
    """``point`` is always finite: where there is no maximum, it is as good as one to rounding.

    ``limit`` is the same point with ±inf or a bound for what runs off, and NaN for what the
    data leave open. ``cov_factor`` is a factor of the inverse information, where that exists.
    """

    point: Vector
    loglik: float
    cov_factor: Matrix
    limit: Vector
    # Directions in which the likelihood does not fall, one to a column.
    flat: Matrix
    # Directions in which it falls, but not as a parabola, so that no standard error applies.
    nonsmooth: Matrix
    troubles: dict[Trouble, Indices] = field(default_factory=dict)
    # Three points ever further along the way to infinity, or other points of the same ridge.
    trail: tuple[Vector, ...] = ()
    # For a coordinate found by trying every step, the range over which nothing changes.
    plateaus: dict[int, tuple[float, float]] = field(default_factory=dict)
    path: Path = ()
    peaks: tuple[Peak, ...] = ()
    # Remarks of whoever set the objective, such as on an approximation. No search writes any.
    findings: tuple[Finding, ...] = ()
    # How many dimensions the active restrictions remove, beyond those that the box fixes.
    n_restrictions: int = 0
    # Whether the ways to infinity are straight, and make up a convex cone within ``flat``.
    is_separated: bool = False
    # The dimension of the level lines beside that cone. No trouble shows it, since the coordinates
    # of a line may run off as well.
    n_level_lines: int | None = None
    # The rows of the conditions that are inequalities, and bind.
    binding: tuple[int, ...] = ()
    # The part of ``loglik`` that is extrapolated, since the limit could not be computed.
    extrapolated: float = 0.0

    @classmethod
    def regular(cls, point: Vector, loglik: float, cov_factor: Matrix, path: Path = ()) -> Self:
        nothing = np.zeros((point.size, 0))
        return cls(point, loglik, cov_factor, point, nothing, nothing, path=path)

    def leaving_open(self, flat: Matrix) -> "Solution":
        """With these flat directions, and no limit for what they move."""
        return replace(self, flat=flat, limit=np.where(flat.any(axis=1), np.nan, self.point))

    def with_troubles(self, masks: Mapping[Trouble, Mask]) -> "Solution":
        """With each of these troubles that has any coordinates."""
        found = {trouble: np.flatnonzero(mask) for trouble, mask in masks.items() if mask.any()}
        return replace(self, troubles=self.troubles | found)

    @property
    def se(self) -> Vector:
        """Each coordinate's standard error, or 0 where it has none."""
        return np.linalg.norm(self.cov_factor, axis=1)

    @cached_property
    def covariance(self) -> Matrix:
        return self.cov_factor @ self.cov_factor.T

    @property
    def units(self) -> Vector:
        """Each coordinate's standard error, or its own size where it has none."""
        se, size = self.se, np.abs(self.point)
        own = np.where(size > _LEAST_SIZE, size, 1.0)
        return np.where(np.isfinite(se) & (se > _LEAST_RELATIVE_ERROR * size), se, own)

    def coordinates(self, *troubles: Trouble) -> Indices:
        """Those that have any of these troubles."""
        found = (self.troubles[trouble] for trouble in troubles if trouble in self.troubles)
        return np.concatenate([np.zeros(0, dtype=np.intp), *found])

    def _having(self, consequence: Callable[[Consequences], bool]) -> list[Trouble]:
        return [trouble for trouble in self.troubles if consequence(CONSEQUENCES[trouble])]

    @property
    def is_regular(self) -> bool:
        return not self.troubles

    @property
    def is_ordinary(self) -> bool:
        """Regular, but for any bounds that hold it."""
        return not self._having(lambda row: not row.ordinary)

    def has_only(self, *troubles: Trouble) -> bool:
        """Whether it is regular but for these."""
        return set(self.troubles) <= set(troubles)

    @property
    def is_unbounded(self) -> bool:
        return bool(self._having(lambda row: row.unbounded))

    @property
    def is_identified(self) -> bool:
        return not self._having(lambda row: row.unidentified)

    @property
    def is_smooth(self) -> bool:
        return not self._having(lambda row: row.nonsmooth)

    @property
    def is_sticky(self) -> bool:
        return bool(self._having(lambda row: row.sticky))

    @property
    def jumping(self) -> Indices:
        return self.coordinates(*self._having(lambda row: row.jumps))

    @property
    def n_unidentified(self) -> int:
        """The dimension of the flat directions that are lines or ridges, not ways to infinity."""
        if self.n_level_lines is not None:
            return self.n_level_lines
        unidentified = self.coordinates(*self._having(lambda row: row.unidentified))
        flat = self.flat[:, self.flat[unidentified].any(axis=0)]
        # Two directions that each run off can differ by a line.
        others = np.delete(flat, unidentified, axis=0)
        return int(np.sum(~independent_rows(others.T)))

    @property
    def is_on_boundary(self) -> bool:
        """Whether a bound or an inequality holds it."""
        return Trouble.BOUND in self.troubles

    @property
    def on_bounds(self) -> Indices:
        return self.coordinates(Trouble.BOUND)

    @property
    def on_support_boundary(self) -> Indices:
        return self.coordinates(Trouble.SUPPORT_BOUNDARY)

    @property
    def stepped(self) -> Indices:
        return self.coordinates(Trouble.STEP)

    @property
    def runs_away(self) -> bool:
        return Trouble.RUNAWAY in self.troubles

    @property
    def has_level_line(self) -> bool:
        return Trouble.LINE in self.troubles

    def with_bounds(self, held: Indices) -> "Solution":
        """With these coordinates on their bounds, as well as any that it has."""
        if not (held := np.union1d(held, self.on_bounds)).size:
            return self
        return replace(self, troubles=self.troubles | {Trouble.BOUND: held})

    def with_bounds_known(self) -> "Solution":
        """As if what a bound holds had been fixed there."""
        troubles = dict(self.troubles)
        troubles.pop(Trouble.BOUND, None)
        return replace(self, troubles=troubles)


class SearchFailed(Exception):
    """The search stopped at a point that is no maximum, and no diagnosis explains it."""

    def __init__(self, reason: str, point: Vector, loglik: float) -> None:
        super().__init__(reason)
        self.point, self.loglik = point, loglik


class Undiagnosed(SearchFailed):
    """The budget ran out before it was known what the end point is."""


class HigherPoint(Exception):
    """Something found a better point than the one that was taken for the maximum."""

    def __init__(self, point: Vector) -> None:
        self.point = point
