"""Walks away from a point along which the likelihood seems flat, to see what becomes of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ppmle.arrays import Vector

# The best point at a distance along some course, and its log-likelihood.
type Course = Callable[[float], tuple[Vector, float]]

_DISTANCES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_CLEAR_DROP = 1e-2


class Outcome(Enum):
    OPEN = auto()  # level as far as can be computed
    FADES = auto()  # falls, by a tail that never quite reached the level
    ENDS = auto()  # level up to a definite point, then falls


class HigherPoint(Exception):
    """A walk found a better point than the one being diagnosed."""

    def __init__(self, point: Vector) -> None:
        self.point = point


@dataclass(frozen=True)
class Side:
    outcome: Outcome
    level_points: list[Vector] = field(default_factory=list)
    # Whether the likelihood starts to fall at once, with no level stretch.
    is_immediate: bool = False


@dataclass(frozen=True)
class Explorer:
    """``noise`` gives the rounding error of the likelihood at a point."""

    top: float
    noise: Callable[[Vector], float]

    def side(self, course: Course) -> Side:
        level: list[Vector] = []
        last_level = 0.0
        for distance in _DISTANCES:
            point, deficit = self._visit(course, distance)
            if deficit == 0:
                level.append(point)
                last_level = distance
            elif deficit > 2 * _CLEAR_DROP:
                break
        if deficit == 0:
            return Side(Outcome.OPEN, level)
        # A tail passes equal factors of the deficit at similar intervals; a parabola does not.
        crossings, outer = [], distance
        for target in min(_CLEAR_DROP, deficit / 2) * np.array([1, 1e-2, 1e-4]):
            outer, beyond = self._crossing(course, last_level, outer, max(target, 1e-8))
            crossings.append(outer)
            if len(crossings) == 1 and beyond == np.inf and len(level) >= 3:
                return Side(Outcome.OPEN, level)  # Only the arithmetic has given out.
        far, middle, near = crossings
        fades = middle - near > 0.3 * (far - middle) > 0
        return Side(Outcome.FADES if fades else Outcome.ENDS, level, near < far / 4)

    def _crossing(self, course: Course, inner: float, outer: float, target: float) -> tuple:
        """The least distance with this deficit, and the deficit just there."""
        beyond = self._visit(course, outer)[1]
        for _ in range(14):
            middle = (inner + outer) / 2
            if (deficit := self._visit(course, middle)[1]) > target:
                outer, beyond = middle, deficit
            else:
                inner = middle
        return outer, beyond

    def _visit(self, course: Course, distance: float) -> tuple[Vector, float]:
        """The point at this distance and how far it is below the top, or 0 if that is unclear."""
        point, value = course(distance)
        gap = self.top - value
        if abs(gap) < 1e-8 or not np.isfinite(gap):
            return point, 0.0 if np.isfinite(gap) else np.inf
        if abs(gap) < 20 * self.noise(point):
            return point, 0.0
        if gap < 0:
            raise HigherPoint(self._followed(course, distance, point, value))
        return point, gap

    def _followed(self, course: Course, distance: float, point: Vector, value: float) -> Vector:
        for _ in range(40):
            distance *= 2
            further, higher = course(distance)
            if not value + 1e-9 < higher < np.inf or higher - value < 20 * self.noise(further):
                break
            point, value = further, higher
        return point
