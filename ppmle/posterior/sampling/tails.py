"""Tails that too few points cover, though the weights as a whole look good.

Where a posterior flares out, as a mean does with its spread in a small meta-analysis, the points
stop short of it. The outermost of them then carry their tail's weight almost alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.posterior.sampling.modes import LogDensity
from ppmle.posterior.sampling.proposals import Proposal, widely_over
from ppmle.posterior.sampling.weights import Weights

# A tail is the share of the weight that is due so many effective draws. The smaller lies far
# outside any interval, so that what is missed beyond it cannot move a limit.
_SIZES = (8, 48)
_MOST_SLICES, _LEAST_MASS = 16, 3e-4  # A tail is followed until a slice holds this share of all.
_LONGEST_STEP = 0.7  # On a log scale: within such a slice, the spread of the others doubles.


class Tail(NamedTuple):
    """``coverage`` is its effective size, over the size that is its due."""

    coordinate: int
    sense: int
    points: Indices
    coverage: float


def thin_tails(points: Matrix, weights: Vector, which: Mask, ess: float) -> list[Tail]:
    """Those of these coordinates that are worth less than their share of so many draws."""
    weighty, found = np.flatnonzero(weights), []
    for j in np.flatnonzero(which).tolist():
        falling = weighty[np.argsort(-points[weighty, j])]
        for sense in (1, -1):
            order, tails = falling[::sense], []
            for size in _SIZES:
                outer = order[: np.searchsorted(np.cumsum(weights[order]), size / ess) + 1]
                own = weights[outer]
                tails.append(Tail(j, sense, outer, own.sum() ** 2 / (own @ own) / size))
            found.append(min(tails, key=lambda tail: tail.coverage))
    return [tail for tail in found if tail.coverage < 1]


class TailProposals:
    """For the tails of one weighted set of points."""

    def __init__(self, density: LogDensity, points: Matrix, weights: Weights) -> None:
        self._density, self._points, self._weights = density, points, weights
        is_weighty, size = weights.values > 0, points.shape[1]
        u, own = density.box.unconstrain(points[is_weighty]), weights.values[is_weighty]
        factor = np.linalg.cholesky(np.cov(u.T, aweights=own).reshape(size, size))
        self._whole = Proposal.around(density.box, own @ u, factor)

    def over(self, tail: Tail) -> Proposal:
        u = self._density.box.unconstrain(self._points[tail.points])
        return widely_over(self._whole, u, self._weights.values[tail.points])

    def along(self, tail: Tail) -> Iterator[Proposal]:
        """Slices across the tail, further and further out, each shaped by its own curvature.

        A few points cannot show how a tail flares or bends in several dimensions.
        """
        j, u = tail.coordinate, self.over(tail).centre.copy()
        step = float(np.linalg.norm(self._whole.factor[j]))
        step = min(step, _LONGEST_STEP) if self._density.box.bounded[j] else step
        u[j] = (u[j] + self._whole.centre[j]) / 2
        for _ in range(_MOST_SLICES):
            found = self._density.slice_at(u, j, step / 2)
            if found is None or not found.log_mass > self._weights.log_total + np.log(_LEAST_MASS):
                return
            yield found.proposal
            u = found.proposal.centre.copy()
            u[j] += tail.sense * step
