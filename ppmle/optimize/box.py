"""Bounds on each coordinate, and the log and logit scales that remove them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ppmle.arrays import Array, Mask, Subscript, Vector, replaced
from ppmle.tolerances import TINY

# Shares of the way from a bound to the centre: to give a search room, and to give a guess a usable
# logarithm.
ROOM, JUST_INSIDE = 1e-3, 1e-12


@dataclass(frozen=True, eq=False)
class Box:
    """A coordinate whose two bounds are equal is fixed."""

    lower: Vector
    upper: Vector

    @classmethod
    def unbounded(cls, size: int) -> "Box":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @cached_property
    def free(self) -> Mask:
        return self.lower < self.upper

    @cached_property
    def bounded(self) -> Mask:
        """The free coordinates that have a finite bound."""
        return self.free & (np.isfinite(self.lower) | np.isfinite(self.upper))

    @cached_property
    def unlimited(self) -> Mask:
        """The free coordinates that have no bound, such as locations."""
        return self.free & ~self.bounded

    def fixing(self, which: Subscript, values: ArrayLike) -> "Box":
        return self.narrowed(which, values, values)

    def holding(self, which: Subscript, x: Vector) -> "Box":
        """With these coordinates fixed where the point has them."""
        return self.fixing(which, x[which])

    def narrowed(self, which: Subscript, lower: ArrayLike, upper: ArrayLike) -> "Box":
        return Box(replaced(self.lower, which, lower), replaced(self.upper, which, upper))

    def toward(self, move: Vector | float) -> Vector:
        """The bound that each coordinate heads for."""
        return np.where(move > 0, self.upper, self.lower)

    def contains(self, x: Vector) -> bool:
        return bool(((self.lower <= x) & (x <= self.upper)).all())

    def clip(self, x: Vector) -> Vector:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def touching(self, x: Vector) -> Mask:
        """The free coordinates that sit exactly on a bound."""
        return self.free & ((x == self.lower) | (x == self.upper))

    def off_bounds(self, x: Vector) -> Mask:
        """The free coordinates that do not."""
        return self.free & (x != self.lower) & (x != self.upper)

    @cached_property
    def centre(self) -> Vector:
        """Zero, one unit from a single bound, or midway between two."""
        return self.constrain(np.zeros(self.lower.size))

    def interior(self, x: Vector, share: float = ROOM) -> Vector:
        """The point, with coordinates on or past a bound moved this share of the way in."""
        x = self.clip(np.where(np.isfinite(x), x, self.centre))
        return np.where(self.touching(x), x + share * (self.centre - x), x)

    def inside_or_centre(self, x: Vector) -> Vector:
        return np.where((self.lower < x) & (x < self.upper), x, self.centre)

    @np.errstate(all="ignore")
    def unconstrain(self, x: Vector) -> Vector:
        below, above, both = self._kinds
        from_lower, from_upper = np.log(x - self.lower), -np.log(self.upper - x)
        return np.select([both, below, above], [from_lower + from_upper, from_lower, from_upper], x)

    def unconstrain_inside(self, x: Vector, share: float = TINY) -> Vector:
        """Like ``unconstrain``, but finite on a bound too."""
        return self.unconstrain(self.interior(x, share))

    def constrain(self, u: Vector) -> Vector:
        """The inverse of ``unconstrain``. Both increase, and both work on stacks of points."""
        below, above, both = self._kinds
        x = np.where(self.free, u, self.lower)
        with np.errstate(all="ignore"):
            if below.any():
                x = np.where(below, self.lower + np.exp(u), x)
            if above.any():
                x = np.where(above, self.upper - np.exp(-u), x)
            if both.any():
                part = (self.upper - self.lower) * expit(-np.abs(u))
                x = np.where(both, np.where(u < 0, self.lower + part, self.upper - part), x)
        return x

    @np.errstate(all="ignore")
    def moved(self, x: Vector, move: Array) -> Array:
        """``x + move`` to first order, but bent to stay inside. What cannot move so stays."""
        curved = self.constrain(self.unconstrain(x) + move / self.slopes(x)[0])
        return np.where(np.isfinite(curved), curved, x)

    def slopes(self, x: Vector) -> tuple[Vector, Vector]:
        """The first and second derivatives of ``constrain`` where it gives ``x``."""
        below, above, both = self._kinds
        with np.errstate(all="ignore"):
            low, high = np.where(below, x - self.lower, 1.0), np.where(above, self.upper - x, 1.0)
            width = np.where(both, self.upper - self.lower, 1.0)
            first = low * high / width
            return first, first * (below * high - above * low) / width

    def scale(self, x: Vector) -> Vector:
        """Each coordinate's size, measured from its bounds if it has any."""
        return np.where(self.bounded, self.slopes(x)[0], np.abs(x))

    @cached_property
    def _kinds(self) -> tuple[Mask, Mask, Mask]:
        below, above = (self.free & np.isfinite(bound) for bound in (self.lower, self.upper))
        return below, above, below & above


def jitters(
    x: Vector, box: Box, sizes: Iterable[float], rng: np.random.Generator | None = None
) -> Iterator[Vector]:
    """Random points near ``x``, one at each relative distance. By default, always the same."""
    rng = rng or np.random.default_rng(0)
    u = box.unconstrain(x)
    unit = np.where(box.bounded | (u == 0), 1.0, np.abs(u))
    for size in sizes:
        yield box.constrain(u + size * unit * rng.standard_normal(x.size))
