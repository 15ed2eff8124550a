"""Walks away from a point along which the likelihood seems flat, to see what becomes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppmle.arrays import Vector
from ppmle.optimize.solution import HigherPoint
from ppmle.tolerances import LEVEL_LOGLIK, NEAR_TOP_LOGLIK, NOISE_MULTIPLE, ROUNDING_LOGLIK

# The best point at a distance along some curve, and its log-likelihood.
type Curve = Callable[[float], tuple[Vector, float]]

_DISTANCES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
# Shares of a clear fall. The distances at which they are reached tell a tail from a parabola.
_SHARES = (1e-2, 1e-4)
# As a share of the curve's unit, a level stretch that is only the error of the point.
_NO_DISTANCE = 1e-6


@dataclass(frozen=True)
class Side:
    """An open one is level as far as can be computed. The shape of a fall is found when asked."""

    level_points: list[Vector]
    is_open: bool = True
    # Whether it falls by a tail that never quite reached the level, and not from a definite end.
    fades: Callable[[], bool] = bool
    # Whether it starts to fall at once, with no level stretch.
    is_immediate: Callable[[], bool] = bool

    @property
    def trail(self) -> tuple[Vector, ...]:
        """Three points ever further out, short of where the arithmetic is at its worst."""
        return tuple(self.level_points[:5][-3:])


@dataclass(frozen=True)
class Explorer:
    """``noise`` gives the rounding error of the likelihood at a point."""

    top: float
    noise: Callable[[Vector], float]
    slack: float
    hopeless_noise: float

    def side(self, curve: Curve) -> Side:
        level: list[Vector] = []
        deficits = {0.0: 0.0}
        for distance in _DISTANCES:
            point, deficits[distance] = self._visit(curve, distance)
            if deficits[distance] == 0:
                level.append(point)
                if len(level) == len(deficits) - 1 and self.noise(point) > self.hopeless_noise:
                    break  # Any further, and the values would mean nothing.
            elif deficits[distance] > 2 * NEAR_TOP_LOGLIK:
                break
        if deficits[distance] < 10 * LEVEL_LOGLIK:
            return Side(level)
        drop = min(NEAR_TOP_LOGLIK, deficits[distance] / 2)
        may_have_overflowed = deficits[distance] == np.inf and len(level) >= 3
        if may_have_overflowed and deficits[self._crossing(curve, deficits, drop)] == np.inf:
            return Side(level)  # Only the arithmetic has given out.
        fades, is_immediate = (
            partial(ask, curve, deficits, drop) for ask in (self._fades, self._is_immediate)
        )
        return Side(level, False, fades, is_immediate)

    def _fades(self, curve: Curve, deficits: dict[float, float], drop: float) -> bool:
        """A tail passes equal factors of the deficit at similar intervals; a parabola does not."""
        drops = (max(drop * share, LEVEL_LOGLIK) for share in (1, *_SHARES))
        far, middle, near = (self._crossing(curve, deficits, smaller) for smaller in drops)
        return middle - near > 0.3 * (far - middle) > 0

    def _is_immediate(self, curve: Curve, deficits: dict[float, float], drop: float) -> bool:
        """Whether it has begun to fall a quarter of the way to a clear drop."""
        least = max(drop * _SHARES[-1], LEVEL_LOGLIK)
        if 4 * max(distance for distance, gap in deficits.items() if gap == 0) >= max(deficits):
            return False
        # At a wall, this one visit spares a bisection by searches that are all far down it.
        if len(deficits) == 2 and self._visit(curve, _NO_DISTANCE)[1] > least:
            return True
        early = max(self._crossing(curve, deficits, drop) / 4, _NO_DISTANCE)
        return self._visit(curve, early)[1] > least

    def trail(self, curve: Curve) -> tuple[Vector, ...] | None:
        """Points along the curve, if the likelihood only approaches its top that way."""
        back, ahead = self.side(lambda distance: curve(-distance)), self.side(curve)
        return ahead.trail if asymptotic_side(back, ahead) is ahead else None

    def _crossing(self, curve: Curve, deficits: dict[float, float], target: float) -> float:
        """The least distance with this deficit, by bisection. Visits are added to ``deficits``."""
        outer = min(distance for distance, deficit in deficits.items() if deficit > target)
        inner = max(distance for distance in deficits if distance < outer)
        for _ in range(52):
            middle = (inner + outer) / 2
            if deficits[outer] < 1.5 * target or middle in deficits:
                break
            deficits[middle] = self._visit(curve, middle)[1]
            inner, outer = (inner, middle) if deficits[middle] > target else (middle, outer)
        return outer

    def _visit(self, curve: Curve, distance: float) -> tuple[Vector, float]:
        """The point at this distance and how far it is below the top, or 0 if that is unclear."""
        point, value = curve(distance)
        gap = self.top - value
        if abs(gap) < LEVEL_LOGLIK or not np.isfinite(gap):
            return point, 0.0 if np.isfinite(gap) else np.inf
        if -self.slack < gap < 0 or abs(gap) < NOISE_MULTIPLE * self.noise(point):
            return point, 0.0
        if gap < 0:
            raise HigherPoint(self._followed(curve, distance, point, value))
        return point, gap

    def _followed(self, curve: Curve, distance: float, point: Vector, value: float) -> Vector:
        for _ in range(40):
            distance *= 2
            further, higher = curve(distance)
            gain = higher - value
            if not ROUNDING_LOGLIK < gain < np.inf or gain < NOISE_MULTIPLE * self.noise(further):
                break
            point, value = further, higher
        return point


def asymptotic_side(first: Side, second: Side) -> Side | None:
    """The side on which the likelihood only approaches its top, if there is one."""
    for way, back in ((first, second), (second, first)):
        if way.is_open and back.fades():
            return way
    return None
