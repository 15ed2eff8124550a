"""Conditions ``lower <= g(x) <= upper`` on a point, and the nearest point that meets them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppmle.arrays import EPSILON, Mask, Matrix, Vector
from ppmle.likelihood.vector_function import Stacked, VectorFunction
from ppmle.optimize.box import Box
from ppmle.tolerances import CANCELLED

MET = 1e-10  # A condition is met when this near, in units of what one step can change.
# A unit this many times the coordinate's own size is no scale, but a lack of information.
_LARGEST_UNIT = 1e3
# A row of length one that has less than this left, beside the earlier rows, depends on them.
_INDEPENDENT = 1e-8


@dataclass(frozen=True, eq=False)
class Conditions:
    """A row whose two bounds are equal is an equality. ``labels`` are for messages."""

    function: VectorFunction
    lower: Vector
    upper: Vector
    labels: tuple[str, ...]

    @classmethod
    def none(cls) -> "Conditions":
        return cls(Stacked([]), np.empty(0), np.empty(0), ())

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Conditions") -> "Conditions":
        if not (self and other):
            return self or other
        return Conditions(
            Stacked([self.function, other.function]),
            np.concatenate([self.lower, other.lower]),
            np.concatenate([self.upper, other.upper]),
            self.labels + other.labels,
        )

    def keeping(self, kept: Mask) -> "Conditions":
        if kept.all() or not kept.any():
            return self if kept.all() else Conditions.none()
        rows = np.flatnonzero(kept)
        labels = tuple(self.labels[k] for k in rows)
        return Conditions(self.function.picked(rows), self.lower[rows], self.upper[rows], labels)

    @cached_property
    def is_equality(self) -> Mask:
        return self.lower == self.upper

    @property
    def equalities(self) -> "Conditions":
        return self.keeping(self.is_equality)

    def excess(self, x: Vector) -> Vector:
        """How far each row is past its bounds: 0 if it is within them."""
        value = self.function.value(x)
        with np.errstate(invalid="ignore"):
            return value - np.clip(value, self.lower, self.upper)

    def slopes(self, x: Vector) -> Matrix:
        """The Jacobian, with no slope where it is not finite, as that of a square root at 0."""
        return np.nan_to_num(self.function.jacobian(x), posinf=0, neginf=0)

    def rounding(self, x: Vector, slopes: Matrix) -> Vector:
        """The least excess that can be believed."""
        bound = np.where(np.isfinite(self.lower), self.lower, self.upper)
        return 16 * EPSILON * (np.abs(slopes) @ np.abs(x) + np.abs(bound))


@np.errstate(all="ignore")
def projected(conditions: Conditions, x: Vector, box: Box, unit: Vector) -> Vector | None:
    """A point near ``x``, in these units, that meets the conditions; None if none is found."""
    unit, excess = np.where(box.free, unit, 0.0), conditions.excess(x)
    for _ in range(100):
        if not np.isfinite(excess).all():
            return None
        slopes = conditions.slopes(x)
        size = np.linalg.norm(slopes * np.minimum(unit, _LARGEST_UNIT * (1 + np.abs(x))), axis=1)
        if (np.abs(excess) <= MET * size + conditions.rounding(x, slopes)).all():
            return x
        rows = (conditions.is_equality | (excess != 0)) & (size > 0)
        gaps = excess[rows] / size[rows]
        step = _shortest_step(slopes[rows] / size[rows, None], gaps, x, box, unit)
        for share in 0.25 ** np.arange(25):
            excess = conditions.excess(trial := box.clip(x + share * step))
            if np.linalg.norm(excess[rows] / size[rows]) < (1 - CANCELLED) * np.linalg.norm(gaps):
                break
        else:
            return None
        x = trial
    return None


def _shortest_step(slopes: Matrix, gaps: Vector, x: Vector, box: Box, unit: Vector) -> Vector:
    """The least step that closes the gaps. It stops short of a bound, where a scale collapses."""
    low, high = 0.9 * (box.lower - x), 0.9 * (box.upper - x)
    step, moving = np.zeros(x.size), unit > 0
    while moving.any() and gaps.size:
        left = gaps + slopes[:, ~moving] @ step[~moving]
        step[moving] = -unit[moving] * np.linalg.lstsq(slopes[:, moving] * unit[moving], left)[0]
        if not (blocked := moving & ((step < low) | (step > high))).any():
            break
        step, moving = np.clip(step, low, high), moving & ~blocked
    return step


def independent_rows(slopes: Matrix) -> Mask:
    """The rows that are no combination of earlier ones, whatever the units of either axis."""
    scaled = slopes.copy()
    for axis in (1, 0, 1):
        size = np.linalg.norm(scaled, axis=axis, keepdims=True)
        scaled /= np.where(size > 0, size, 1.0)
    kept = np.zeros(len(scaled), dtype=bool)
    for k, row in enumerate(scaled):
        for _ in range(2):
            row -= (scaled[kept] @ row) @ scaled[kept]
        if (length := np.linalg.norm(row)) > _INDEPENDENT:
            row /= length
            kept[k] = True
    return kept
