"""The one interface for a differentiable vector function of the point, and its plain cases."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np

from ppmle.arrays import EPSILON, Array, Indices, Matrix, Vector, axes
from ppmle.likelihood.differences import derivative_along


class VectorFunction(Protocol):
    """A flat vector function of the point. A subclass must give ``value`` and ``jacobian``."""

    def value(self, x: Vector) -> Vector: ...

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        """A row for each element and a column for each direction, or each coordinate."""

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        """The Hessian of ``weights @ value``."""
        return Differenced(self.value, np.arange(x.size), np.ones(x.size)).hessian(x, weights)

    def picked(self, rows: Indices) -> "VectorFunction":
        """These of its elements."""
        return Picked(self, rows)


class Picked(VectorFunction):
    """Some elements of a function."""

    def __init__(self, whole: VectorFunction, rows: Indices) -> None:
        self._whole, self._rows = whole, rows

    def value(self, x: Vector) -> Vector:
        return self._whole.value(x)[self._rows]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return self._whole.jacobian(x, directions)[self._rows]

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return self._whole.hessian(x, np.bincount(self._rows, weights, self._whole.value(x).size))

    def picked(self, rows: Indices) -> VectorFunction:
        return self._whole.picked(self._rows[rows])


class Coordinates(VectorFunction):
    """Some of the coordinates themselves."""

    def __init__(self, which: Indices) -> None:
        self.which = which

    def value(self, x: Vector) -> Vector:
        return x[self.which]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return axes(x.size, self.which).T if directions is None else directions[self.which]

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return np.zeros((x.size, x.size))

    def picked(self, rows: Indices) -> VectorFunction:
        return Coordinates(self.which[rows])


class Stacked(VectorFunction):
    """Several functions, one after another."""

    def __init__(self, parts: Sequence[VectorFunction]) -> None:
        self._parts = tuple(parts)

    def value(self, x: Vector) -> Vector:
        return np.concatenate([np.empty(0), *(part.value(x) for part in self._parts)])

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        none = np.empty((0, x.size if directions is None else directions.shape[1]))
        return np.concatenate([none, *(part.jacobian(x, directions) for part in self._parts)])

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        total = np.zeros((x.size, x.size))
        for part in self._parts:
            own, weights = np.split(weights, [part.value(x).size])
            if own.any():
                total += part.hessian(x, own)
        return total


class Differenced(VectorFunction):
    """A black box that only ``columns`` move. Steps start at a part of ``unit``, and shrink."""

    def __init__(self, value: Callable[[Vector], Vector], columns: Indices, unit: Vector) -> None:
        self._value, self._columns, self._unit = value, columns, unit

    def value(self, x: Vector) -> Vector:
        return self._value(x)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        columns = self._columns
        if directions is not None:
            columns = columns[directions[columns].any(axis=1)]
        found = [self._slope(x, j)[0] for j in columns]
        slopes = np.column_stack(found) if found else np.zeros((self._value(x).size, 0))
        return slopes @ (axes(x.size, columns).T if directions is None else directions[columns])

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        units = axes(x.size, self._columns).T
        slopes = [self._slope(x, j) for j in self._columns]
        steps = [step / 8 for _, step in slopes]
        size = np.abs(weights) @ np.abs(self._value(x))
        size += np.abs([weights @ slope for slope, _ in slopes] * x[self._columns]).sum()

        def total(point: Vector) -> float:
            return float(weights @ self._value(point))

        def mixed(a: int, b: int) -> float:
            def slope(point: Vector) -> Array:
                return derivative_along(total, point, units[a], steps[a])

            bend = float(derivative_along(slope, x, units[b], steps[b]))
            noise = 100 * EPSILON * (size + abs(total(x + steps[a] * units[a])))
            return bend if abs(bend) * steps[a] * steps[b] > noise else 0.0

        block = np.zeros((len(steps), len(steps)))
        for a, b in combinations_with_replacement(range(len(steps)), 2):
            block[a, b] = block[b, a] = mixed(a, b)
        return units.T @ block @ units

    def _slope(self, x: Vector, j: int) -> tuple[Vector, float]:
        """The derivative at the step where halving the step changes it least, and that step."""
        direction = np.eye(1, x.size, j)[0]
        step = 2.0 ** np.round(np.log2(max(self._unit[j] / 8, 1e-3 * abs(x[j]))))
        centre = self._value(x)
        best, least, chosen = np.full(centre.size, np.nan), np.full(centre.size, np.inf), step
        for _ in range(18):
            coarse, fine = (
                derivative_along(self._value, x, direction, h) for h in (step, step / 2)
            )
            with np.errstate(all="ignore"):
                change = np.abs(self._value(x + step * direction) - centre)
                size = np.where(np.isfinite(change), change, 0.0) + np.abs(fine) * step
                # A chord that the slope does not explain means that the step is too long.
                is_local = np.abs(change - np.abs(fine) * step) <= np.abs(fine) * step / 2
                is_local |= ~np.isfinite(change) | (change <= 1e-6 * np.abs(centre))
                error = (np.abs(coarse - fine) * step + EPSILON * np.abs(centre)) / size
                error = np.where(size == 0, np.where(np.isinf(least), 0.0, np.inf), error)
                error = np.where(is_local | (size == 0), error, 1 + error)
                # A long step can also land, by chance, where a wavy function looks smooth.
                agrees = np.abs(fine - best) <= 1e-3 * np.abs(best)
            if (better := np.isfinite(fine) & ((error < least) | (~agrees & (error < 1e-4)))).any():
                best, least = np.where(better, fine, best), np.where(better, error, least)
                chosen = step
            if (least < 1e-9).all() or (not better.any() and agrees.all()):
                break
            step /= 8
        return best, chosen
