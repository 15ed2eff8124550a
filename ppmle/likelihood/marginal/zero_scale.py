"""Extrapolates a marginal likelihood to a scale of zero, at which the joint density is singular.

The integral still has a limit there, which it nears as the scale squared, or linearly in a
variance. So below a cutoff it is that power's line through two points that can be computed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Vector, replaced

# The log-likelihood, with only the coordinates from this one on extrapolated.
type Loglik = Callable[[Vector, int], float]

# Where the search for a cutoff begins and ends, as shares of a coordinate's starting value.
_HIGHEST, _LOWEST = 1e-2, 1e-13
# As shares of the log-likelihood's size: its rounding error, and a change from the cutoff to twice
# the cutoff that is small enough for the next power's term to be lost in that error.
_ROUNDING, _SMALL_CHANGE = 1e-13, 2e-7
_LEAST_SIZE = 50  # A log-likelihood near zero is still a sum of terms of about this size.


class Extrapolation(NamedTuple):
    """The value is ``f(low) + share · (f(high) - f(low))``; ``slope`` is the share's derivative."""

    coordinate: int
    low: Vector
    high: Vector
    share: float
    slope: float


class ZeroScales:
    """``units`` gives a typical size for each coordinate whose lower bound is zero, else 0."""

    def __init__(self, units: Vector, value: Loglik, is_regular: Callable[[Vector], bool]) -> None:
        self._units, self._value, self._is_regular = units, value, is_regular
        self._cutoffs = _HIGHEST * units
        self._is_singular: dict[int, bool] = {}

    def extrapolation(self, x: Vector, first: int) -> Extrapolation | None:
        """That of the first coordinate, from ``first`` on, that is below its cutoff."""
        for j in np.flatnonzero((x >= 0) & (x < self._cutoffs)).tolist():
            if j >= first and self._needs_cutoff(x, j) and (found := self._search(x, j)):
                return found
        return None

    def _needs_cutoff(self, x: Vector, j: int) -> bool:
        if j not in self._is_singular:
            inside = np.where(self._units > 0, np.maximum(x, self._units), x)
            if not self._is_regular(inside):
                return False
            self._is_singular[j] = not self._is_regular(replaced(inside, j, 0.0))
        return self._is_singular[j]

    def _search(self, x: Vector, j: int) -> Extrapolation | None:
        """Lower the cutoff until the likelihood follows a power there, or ``x`` is above it."""
        cutoff = self._cutoffs[j]
        while x[j] < cutoff:
            high, middle, low = (self._value(replaced(x, j, k * cutoff), j + 1) for k in (4, 2, 1))
            near, far, size = middle - low, high - middle, abs(low) + _LEAST_SIZE
            if not np.isfinite(near + far) or cutoff < _LOWEST * self._units[j]:
                return None
            if far > 1 and near > 3 * far:
                return None  # It falls like -1 / scale², and has no limit.
            slack = abs(near) / 4 + _ROUNDING * size
            powers = [p for p in (2, 1) if abs(far - 2**p * near) < slack]
            if powers and abs(near) < _SMALL_CHANGE * size:
                self._cutoffs[j], power = cutoff, powers[0]
                ratio, span = x[j] / cutoff, 2**power - 1
                share = (ratio**power - 1) / span
                slope = power * ratio ** (power - 1) / cutoff / span
                ends = replaced(x, j, cutoff), replaced(x, j, 2 * cutoff)
                return Extrapolation(j, *ends, share, slope)
            cutoff /= 4
        self._cutoffs[j] = cutoff
        return None
