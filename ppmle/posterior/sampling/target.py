"""What is to be sampled: the likelihood times some factors, within a box of coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.likelihood.batch import Batched
from ppmle.optimize.box import Box


def _none() -> Indices:
    return np.zeros(0, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Factor:
    """A log density of the coordinates, up to a constant.

    Attributes:
        values: Its value at many points; -inf where it rules them out.
        own: The coordinates whose prior it is. A Potential has none.
        coupled: Those of which it is not simply a sum of separate functions.
    """

    values: Batched
    own: Indices = field(default_factory=_none)
    coupled: Indices = field(default_factory=_none)


@dataclass(frozen=True, eq=False)
class Target:
    """A posterior, up to its likelihood.

    Attributes:
        box: Its support.
        factors: Its prior.
        starts: Points to seek its modes from.
        improper: The coordinates in which the prior may have no finite integral.
        prior_draws: Gives points drawn from the prior, with NaN where it cannot be drawn from.
    """

    box: Box
    factors: tuple[Factor, ...]
    starts: tuple[Vector, ...]
    improper: Mask
    prior_draws: Callable[[int], Matrix] | None = None

    def times(self, *factors: Factor) -> "Target":
        return replace(self, factors=(*self.factors, *factors))

    @np.errstate(all="ignore")
    def log_prior(self, points: Matrix) -> Vector:
        total, is_inside = np.full(len(points), -np.inf), inside(self.box, points)
        if (kept := points if is_inside.all() else points[is_inside]).size:
            total[is_inside] = sum(factor.values(kept) for factor in self.factors)
        # A pole is only ever reached by rounding.
        return np.where(total < np.inf, total, -np.inf)


def inside(box: Box, points: Matrix) -> Mask:
    return ((box.lower < points) & (points < box.upper)).all(axis=-1)


@np.errstate(all="ignore")
def log_stretch(box: Box, points: Matrix) -> Vector:
    """What turns a density of the coordinates into that of their logarithms and logits."""
    if not (bounded := box.bounded).any():
        return np.zeros(len(points))
    slopes = Box(box.lower[bounded], box.upper[bounded]).slopes(points[:, bounded])[0]
    return np.log(slopes).sum(axis=1)
