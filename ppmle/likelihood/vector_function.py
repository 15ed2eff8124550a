"""The one interface for a differentiable vector function of the point, and its plain cases."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector, axes
from ppmle.likelihood.differences import adaptive_derivative, adaptive_hessian


class VectorFunction(Protocol):
    """A flat vector function of the point. A subclass must give ``value`` and ``jacobian``."""

    def value(self, x: Vector) -> Vector: ...

    def values(self, points: Matrix) -> Matrix:
        """A row of values for each row of points."""
        return np.array([self.value(x) for x in points])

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
        found = [adaptive_derivative(self._value, x, j, self._unit[j])[0] for j in columns]
        slopes = np.column_stack(found) if found else np.zeros((self._value(x).size, 0))
        return slopes @ (axes(x.size, columns).T if directions is None else directions[columns])

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return adaptive_hessian(self._value, weights, x, {j: self._unit[j] for j in self._columns})
