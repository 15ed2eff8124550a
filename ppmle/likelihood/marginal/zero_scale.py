"""Extrapolates a marginal likelihood to a scale of zero, at which the joint density is singular.

The integral still has a limit there, which it nears as the scale squared, or linearly in a
variance. So below a cutoff it is that power's line through two points that can be computed. Where
latents outnumber the rows, rounding grows as the scale shrinks, which bounds the cutoff from below.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Vector, replaced
from ppmle.tolerances import NOISE_MULTIPLE

# The log-likelihood, with only the coordinates from this one on extrapolated.
type Loglik = Callable[[Vector, int], float]

# Where the search for a cutoff begins and ends, as shares of a coordinate's starting value.
_HIGHEST, _LOWEST = 1e-2, 1e-13
# As shares of the log-likelihood's size: its rounding error, and a change from the cutoff to twice
# the cutoff that is small enough for the next power's term to be lost in that error.
_ROUNDING, _SMALL_CHANGE = 1e-13, 2e-7
# Rounding error that is worth the search for a higher cutoff, and what that aims at.
_NOISY, _QUIET = 1e-7, 1e-9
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

    def __init__(
        self, units: Vector, value: Loglik, is_regular: Callable[[Vector], bool], rounding: Loglik
    ) -> None:
        self._units, self._value, self._is_regular = units, value, is_regular
        self._rounding, self._highest = rounding, _HIGHEST * units
        # Where the last search ended, and the next begins.
        self._cutoffs = self._highest.copy()
        self._is_singular: dict[int, bool] = {}

    def extrapolation(self, x: Vector, first: int) -> Extrapolation | None:
        """That of the first coordinate, from ``first`` on, that is below its cutoff."""
        for j in np.flatnonzero((x >= 0) & (x < self._highest)).tolist():
            if j >= first and self._needs_cutoff(x, j) and (found := self._search(x, j)):
                return found
        return None

    def _needs_cutoff(self, x: Vector, j: int) -> bool:
        if j not in self._is_singular and self._is_regular(replaced(x, j, 0.0)):
            self._is_singular[j] = False
        if j not in self._is_singular:
            inside = np.where(self._units > 0, np.maximum(x, self._units), x)
            if not self._is_regular(inside):
                return False
            self._is_singular[j] = not self._is_regular(replaced(inside, j, 0.0))
        return self._is_singular[j]

    def _search(self, x: Vector, j: int) -> Extrapolation | None:
        """The last cutoff may suit other values of the other scales, and be too low for these."""
        cutoff = self._cutoffs[j]
        found = self._lowered(x, j, cutoff, x[j])
        lowest = found.low if found else x
        if cutoff == self._highest[j] or (error := self._rounding(lowest, j + 1)) < _NOISY:
            return found
        if np.isfinite(error) and not found:
            change = self._value(replaced(x, j, 2 * x[j]), j + 1) - self._value(x, j + 1)
            if abs(change) > NOISE_MULTIPLE * error:
                return None  # The scale still matters more than the rounding.
        quiet = max(lowest[j], cutoff) * np.sqrt(min(error, 1) / _QUIET)
        raised = min(quiet, self._highest[j])
        return self._lowered(x, j, raised, max(raised / 8, x[j])) or found

    def _lowered(self, x: Vector, j: int, cutoff: float, floor: float) -> Extrapolation | None:
        """Lower the cutoff until the likelihood follows a power there, or it passes the floor."""
        while floor < cutoff:
            high, middle, low = (self._value(replaced(x, j, k * cutoff), j + 1) for k in (4, 2, 1))
            near, far, size = middle - low, high - middle, abs(low) + _LEAST_SIZE
            if not np.isfinite(near + far) or cutoff < _LOWEST * self._units[j]:
                return None
            if far > 1 and near > 3 * far:
                return None  # It falls like -1 / scale², and has no limit.
            noise = _ROUNDING * size + 4 * self._rounding(replaced(x, j, cutoff), j + 1)
            powers = [p for p in (2, 1) if abs(far - 2**p * near) < abs(near) / 4 + noise]
            # A step down would divide a change by 16, and multiply the rounding by as much.
            if powers and abs(near) < max(_SMALL_CHANGE * size, 16 * noise):
                self._cutoffs[j], power = cutoff, powers[0]
                ratio, span = x[j] / cutoff, 2**power - 1
                share = (ratio**power - 1) / span
                slope = power * ratio ** (power - 1) / cutoff / span
                ends = replaced(x, j, cutoff), replaced(x, j, 2 * cutoff)
                return Extrapolation(j, *ends, share, slope)
            cutoff /= 4
        self._cutoffs[j] = min(cutoff, self._cutoffs[j])
        return None
