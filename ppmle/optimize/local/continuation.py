"""Follows the maximum of a nonsmooth likelihood as its smoothing is taken away."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ppmle.arrays import Vector
from ppmle.likelihood.protocol import Likelihood, NonsmoothSet
from ppmle.optimize.objective import Settings

# Shares of the margins' typical size. Each maximum is a good start for a tenth of its width.
WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
_SETTINGS = Settings(tolerance=1e-6, max_iterations=200)


class _HasPoint(Protocol):
    @property
    def point(self) -> Vector: ...


def smoothed_maxima[End: _HasPoint](
    nonsmooth: NonsmoothSet,
    x: Vector,
    widths: Sequence[float],
    climb: Callable[[Likelihood, Vector, Settings], End | None],
) -> Iterator[End]:
    """The end of a climb at each width, each from the last, until one cannot start."""
    for width in widths:
        if (end := climb(nonsmooth.smoothed(x, width), x, _SETTINGS)) is None:
            return
        yield end
        x = end.point
