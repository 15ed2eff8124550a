"""Functions of the coordinates with two derivatives: exact for a graph, else by differences."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np

from ppmle.arrays import EPSILON, Array, Indices, Matrix, Vector
from ppmle.fitting.quantities.estimates import Quantity
from ppmle.likelihood.differences import derivative_along
from ppmle.likelihood.function import GraphFunction
from ppmle.model.space import Space
from ppmle.optimize.constrained.conditions import Coordinates, Function, Stacked
from ppmle.optimize.solution import axes


class Exact(Function):
    """Some elements of a graph of this shape."""

    def __init__(self, graph: GraphFunction, shape: tuple[int, ...], rows: Indices) -> None:
        self._graph, self._shape, self._rows, self.size = graph, shape, rows, len(rows)

    def value(self, x: Vector) -> Vector:
        return self._graph.value(x)[self._rows]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        if directions is not None or not 0 < self.size < self._graph.columns.size:
            return self._graph.jacobian(x, directions)[self._rows]
        return np.array([self._graph.pullback(x, self._spread(row)) for row in np.eye(self.size)])

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return self._graph.curvature(x, self._spread(weights))

    def picked(self, rows: Indices) -> Function:
        return Exact(self._graph, self._shape, self._rows[rows])

    def _spread(self, weights: Vector) -> Array:
        return np.bincount(self._rows, weights, int(np.prod(self._shape))).reshape(self._shape)


class Differenced(Function):
    """A black box that only ``columns`` move. Steps start at a part of ``unit``, and shrink."""

    def __init__(
        self, value: Callable[[Vector], Vector], size: int, columns: Indices, unit: Vector
    ) -> None:
        self._value, self.size, self._columns, self._unit = value, size, columns, unit

    def value(self, x: Vector) -> Vector:
        return self._value(x)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        columns = self._columns
        if directions is not None:
            columns = columns[directions[columns].any(axis=1)]
        slopes = np.zeros((self.size, len(columns)))
        for k, j in enumerate(columns):
            slopes[:, k] = self._slope(x, j)[0]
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
        best, least, chosen = np.full(self.size, np.nan), np.full(self.size, np.inf), step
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


def smooth(quantity: Quantity, shape: tuple[int, ...], unit: Vector) -> Function:
    """Any quantity of this shape, with exact derivatives if PyTensor has them."""
    size = int(np.prod(shape))
    if not isinstance(quantity, GraphFunction):
        return _Sloped(quantity, size, unit)
    if quantity.has_derivative(1) and quantity.has_derivative(2):
        return Exact(quantity, shape, np.arange(size))
    return Differenced(quantity.value, size, quantity.columns, unit)


class _Sloped(Differenced):
    """A quantity that knows its own first derivatives."""

    def __init__(self, quantity: Quantity, size: int, unit: Vector) -> None:
        super().__init__(quantity.value, size, np.arange(unit.size), unit)
        self._quantity = quantity

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return self._quantity.jacobian(x, directions)


def natural_variable(space: Space, name: str) -> Function:
    """The elements of one parameter."""
    parameter = space.parameters[space.layout.names.index(name)]
    if parameter.is_plain:
        return Coordinates(np.arange(space.size)[space.slices[name]])
    graph = GraphFunction(parameter.natural, space)
    return smooth(graph, parameter.field.shape, np.ones(space.size))


def natural_bend(space: Space, x: Vector, score: Vector) -> Matrix:
    """What to add to the information in the coordinates to get that of the natural elements.

    Away from a maximum the observed information depends on the scale, by the score times the
    curvature of the map between the two.
    """
    tied = Stacked(
        [natural_variable(space, p.field.name) for p in space.parameters if not p.is_plain]
    )
    own = np.setdiff1d(np.arange(space.size), space.coordinate_of)
    if not (own.size and np.isfinite(score[own]).all()):
        return np.zeros((x.size, x.size))
    return tied.hessian(x, np.linalg.lstsq(tied.jacobian(x)[:, own].T, score[own])[0])
