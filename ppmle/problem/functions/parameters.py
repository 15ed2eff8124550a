"""The parameters on their natural scale, as functions of the coordinates."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import Coordinates, Stacked, VectorFunction
from ppmle.model.space import Space
from ppmle.problem.functions.quantity import Quantity


class NaturalValues(VectorFunction):
    """The elements of all the parameters, with angles wrapped and whole numbers rounded."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._functions = {
            p.field.name: GraphFunction(p.natural, space)
            for p in space.parameters
            if not p.is_plain
        }

    def value(self, x: Vector) -> Vector:
        return self._space.natural(x)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        directions = np.eye(x.size) if directions is None else directions
        if not self._functions:
            return directions
        parts = [
            self._functions[name].jacobian(x, directions)
            if name in self._functions
            else directions[at]
            for name, at in self._space.slices.items()
        ]
        return np.concatenate(parts)


def parameter(space: Space, name: str) -> Quantity:
    where, (lower, upper) = space.layout.slices[name], space.limits
    return Quantity.of(
        space.layout[name], (lower[where], upper[where]), natural_variable(space, name)
    )


def natural_variable(space: Space, name: str) -> VectorFunction:
    """The elements of one parameter."""
    found = space.parameters[space.layout.names.index(name)]
    if found.is_plain:
        return Coordinates(np.arange(space.size)[space.slices[name]])
    return GraphFunction(found.natural, space)


def natural_curvature(space: Space, x: Vector, score: Vector) -> Matrix:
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
