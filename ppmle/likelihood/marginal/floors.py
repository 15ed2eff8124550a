"""Carries a marginal likelihood down to a scale of zero at which the joint density is singular.

The integral still has a limit there, which it nears as the scale squared, or linearly in a
variance. So the last stretch is the line through two points that can be computed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Vector

# Where the search for a floor begins and ends, as shares of a coordinate's starting value.
_HIGHEST, _LOWEST = 1e-2, 1e-13


class Line(NamedTuple):
    """The value is ``f(low) + share · (f(high) - f(low))``; ``slope`` is the share's."""

    coordinate: int
    low: Vector
    high: Vector
    share: float
    slope: float


class Floors:
    """``units`` gives a typical size for each coordinate whose lower bound is zero, else 0."""

    def __init__(self, units: Vector, is_regular: Callable[[Vector], bool]) -> None:
        self._units, self._is_regular = units, is_regular
        self._floors = _HIGHEST * units
        self._is_singular: dict[int, bool] = {}

    def line(self, x: Vector, value: Callable[[Vector, int], float], first: int) -> Line | None:
        """The line for the first coordinate from ``first`` on that is below its floor."""
        for j in np.flatnonzero((x >= 0) & (x < self._floors)).tolist():
            if j >= first and self._needs_floor(x, j) and (line := self._search(x, j, value)):
                return line
        return None

    def _needs_floor(self, x: Vector, j: int) -> bool:
        if j not in self._is_singular:
            inside = np.where(self._units > 0, np.maximum(x, self._units), x)
            if not self._is_regular(inside):
                return False
            self._is_singular[j] = not self._is_regular(_moved(inside, j, 0.0))
        return self._is_singular[j]

    def _search(self, x: Vector, j: int, value: Callable[[Vector, int], float]) -> Line | None:
        floor = self._floors[j]
        while x[j] < floor:
            high, middle, low = (value(_moved(x, j, k * floor), j + 1) for k in (4, 2, 1))
            near, far, size = middle - low, high - middle, abs(low) + 50
            if not np.isfinite(near + far) or floor < _LOWEST * self._units[j]:
                return None
            if far > 1 and near > 3 * far:
                return None  # It falls like -1 / scale², and has no limit.
            powers = [p for p in (2, 1) if abs(far - 2**p * near) < abs(near) / 4 + 1e-13 * size]
            if powers and abs(near) < 2e-7 * size:
                self._floors[j], power = floor, powers[0]
                ratio, span = x[j] / floor, 2**power - 1
                share, slope = (
                    (ratio**power - 1) / span,
                    power * ratio ** (power - 1) / floor / span,
                )
                return Line(j, _moved(x, j, floor), _moved(x, j, 2 * floor), share, slope)
            floor /= 4
        self._floors[j] = floor
        return None


def _moved(x: Vector, j: int, value: float) -> Vector:
    return np.where(np.arange(x.size) == j, value, x)
