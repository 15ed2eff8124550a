"""Conditions ``lower <= g(x) <= upper`` on a point, and the nearest point that meets them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ppmle.arrays import EPSILON, Indices, Mask, Matrix, Vector
from ppmle.optimize.box import Box
from ppmle.optimize.solution import axes

# A condition is met when it is this near, in units of what one step of the point can change.
MET = 1e-10


class Function(Protocol):
    """A flat vector function of the point, with two derivatives."""

    size: int

    def value(self, x: Vector) -> Vector: ...

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix: ...

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        """The Hessian of ``weights @ value``."""

    def picked(self, rows: Indices) -> "Function":
        return Picked(self, rows)


class Picked(Function):
    """Some elements of a function."""

    def __init__(self, whole: Function, rows: Indices) -> None:
        self._whole, self._rows, self.size = whole, rows, len(rows)

    def value(self, x: Vector) -> Vector:
        return self._whole.value(x)[self._rows]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return self._whole.jacobian(x, directions)[self._rows]

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return self._whole.hessian(x, np.bincount(self._rows, weights, self._whole.size))


class Coordinates(Function):
    """Some of the coordinates themselves."""

    def __init__(self, which: Indices) -> None:
        self.which, self.size = which, len(which)

    def value(self, x: Vector) -> Vector:
        return x[self.which]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return axes(x.size, self.which).T if directions is None else directions[self.which]

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return np.zeros((x.size, x.size))

    def picked(self, rows: Indices) -> Function:
        return Coordinates(self.which[rows])


class Stacked(Function):
    """Several functions, one after another."""

    def __init__(self, parts: Sequence[Function]) -> None:
        self._parts, self.size = tuple(parts), sum(part.size for part in parts)

    def value(self, x: Vector) -> Vector:
        return np.concatenate([np.empty(0), *(part.value(x) for part in self._parts)])

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        none = np.empty((0, x.size if directions is None else directions.shape[1]))
        return np.concatenate([none, *(part.jacobian(x, directions) for part in self._parts)])

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        total = np.zeros((x.size, x.size))
        for part in self._parts:
            own, weights = weights[: part.size], weights[part.size :]
            if own.any():
                total += part.hessian(x, own)
        return total


@dataclass(frozen=True, eq=False)
class Conditions:
    """A row whose two bounds are equal is an equality. ``labels`` are for messages."""

    function: Function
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

    def excess(self, x: Vector) -> Vector:
        """How far each row is past its bounds: 0 if it is within them."""
        value = self.function.value(x)
        with np.errstate(invalid="ignore"):
            return value - np.clip(value, self.lower, self.upper)

    def slopes(self, x: Vector) -> Matrix:
        """The Jacobian, with no slope where it is not finite, as on the edge of a root."""
        return np.nan_to_num(self.function.jacobian(x), posinf=0, neginf=0)

    def rounding(self, x: Vector, slopes: Matrix) -> Vector:
        """The least excess that can be believed."""
        bound = np.where(np.isfinite(self.lower), self.lower, self.upper)
        return 16 * EPSILON * (np.abs(slopes) @ np.abs(x) + np.abs(bound))


def projected(conditions: Conditions, x: Vector, box: Box, unit: Vector) -> Vector | None:
    """A point near ``x``, in these units, that meets the conditions; None if none is found."""
    unit = np.where(box.free, unit, 0.0)
    with np.errstate(all="ignore"):
        excess = conditions.excess(x)
        for _ in range(100):
            if not np.isfinite(excess).all():
                return None
            slopes = conditions.slopes(x)
            size = np.linalg.norm(slopes * np.minimum(unit, 1e3 * (1 + np.abs(x))), axis=1)
            if (np.abs(excess) <= MET * size + conditions.rounding(x, slopes)).all():
                return x
            rows = (conditions.is_equality | (excess != 0)) & (size > 0)
            gaps = excess[rows] / size[rows]
            step = _shortest_step(slopes[rows] / size[rows, None], gaps, x, box, unit)
            for share in 0.25 ** np.arange(25):
                trial = box.clip(x + share * step)
                left = conditions.excess(trial)
                if np.linalg.norm(left[rows] / size[rows]) < (1 - 1e-9) * np.linalg.norm(gaps):
                    break
            else:
                return None
            x, excess = trial, left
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


def independent_rows(slopes: Matrix, tolerance: float = 1e-8) -> Mask:
    """The rows that are no combination of earlier ones, whatever the units of either axis."""
    scaled = slopes.copy()
    for axis in (1, 0, 1):
        size = np.linalg.norm(scaled, axis=axis, keepdims=True)
        scaled /= np.where(size > 0, size, 1.0)
    kept = np.zeros(len(scaled), dtype=bool)
    for k, row in enumerate(scaled):
        for _ in range(2):
            row -= (scaled[kept] @ row) @ scaled[kept]
        if (length := np.linalg.norm(row)) > tolerance:
            row /= length
            kept[k] = True
    return kept
