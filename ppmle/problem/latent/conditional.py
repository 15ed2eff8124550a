"""Functions of the latents, estimated given the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.arrays import Matrix, Vector
from ppmle.graph.analysis.size_limits import TooDense
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.problem.latent.interface import LatentFunction, Latents


@dataclass(frozen=True, eq=False)
class Conditional(VectorFunction):
    """A sum as a function of the parameters alone, which the latents' estimates follow."""

    latents: Latents
    parts: Sequence[LatentFunction]

    def value(self, x: Vector) -> Vector:
        point = self.latents.point(x)
        return reduce(add, (p.weighted(p.function.value(point)) for p in self.parts))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        moves = self.latents.moves(x, np.eye(x.size) if directions is None else directions)
        point = self.latents.point(x)
        return reduce(add, (p.weighted(p.function.jacobian(point, moves)) for p in self.parts))

    def conditional_variance(self, x: Vector) -> Vector | float:
        """What is left when the parameters are known; NaN if that is too dense to compute."""
        try:
            return self.latents.variance(x, self.parts)
        except TooDense:
            return np.nan


def conditional(latents: Latents, variable: Variable) -> tuple[tuple[int, ...], Conditional]:
    """An expression of the model's variables, and its shape."""
    graph = latents.graph
    [output] = graph.express([variable])
    function = GraphFunction(output, graph.space)
    part = LatentFunction(function, output, graph.space)
    return function.array(graph.anchor).shape, Conditional(latents, [part])
