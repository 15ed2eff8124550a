"""The parameters on their natural scale, as functions of the coordinates."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import Coordinates, Stacked, VectorFunction
from ppmle.model.space import Space


class NaturalValues(Stacked):
    """The elements of all the parameters, with angles wrapped and whole numbers rounded."""

    def __init__(self, space: Space) -> None:
        super().__init__([natural_variable(space, name) for name in space.slices])
        self._space = space

    def value(self, x: Vector) -> Vector:
        return self._space.natural(x)


def natural_variable(space: Space, name: str) -> VectorFunction:
    """The elements of one parameter."""
    found = space.parameter(name)
    if found.is_plain:
        return Coordinates(np.arange(space.size)[space.slices[name]])
    return GraphFunction(found.natural, space)


def natural_curvature(space: Space, x: Vector, score: Vector) -> Matrix:
    """What to add to the information in the coordinates to get that of the natural elements.

    Away from a maximum the observed information depends on the scale, by the score times the
    curvature of the map between the two.
    """
    tied = Stacked([GraphFunction(p.natural, space) for p in space.parameters if not p.is_plain])
    own = np.setdiff1d(np.arange(space.size), space.coordinate_of)
    if not (own.size and np.isfinite(score[own]).all()):
        return np.zeros((x.size, x.size))
    return tied.hessian(x, np.linalg.lstsq(tied.jacobian(x)[:, own].T, score[own])[0])
