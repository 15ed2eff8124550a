"""What the integration asks of each term of the joint density.

A ``JointTerm`` holds the data. At given parameters it is a ``ConditionalTerm``, a function of the
latents, whose ``Accumulator`` carries gradients back to the parameters.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ppmle.arrays import Array, Matrix, Sparse, Vector
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.model.space import Space

type RowWeights = Vector | float


class Split:
    """The joint space as the ``inner`` vector u, and the ``outer`` part that stays parameters."""

    def __init__(self, space: Space, names: tuple[str, ...], backend: str) -> None:
        self.space, self.backend = space, backend
        self.inner = Space(tuple(p for p in space.parameters if p.name in names), space.data)
        self.outer = Space(tuple(p for p in space.parameters if p.name not in names), space.data)
        is_inner = space.mask(*names)
        self.inner_positions = np.flatnonzero(is_inner)
        self.outer_positions = np.flatnonzero(~is_inner)

    def outer_arguments(self, x: Vector) -> list[Array]:
        return self.outer.arguments(x[self.outer_positions])


class Indirect(NamedTuple):
    """What acts through the mode and through its Hessian: direction·∇f + ½ tr(matrix ∇²f)."""

    direction: Vector
    matrix: Vector


class Accumulator(Protocol):
    """Adds up gradients, so that one reverse pass to the parameters serves them all."""

    def add(self, u: Vector, weights: RowWeights, indirect: Indirect | None = None) -> Vector:
        """Record Σ weights·rows plus any indirect part, and give its gradient in u."""

    def add_nodes(self, nodes: Matrix, weights: Matrix) -> Matrix:
        """``add`` for each line of the nodes and the weights."""
        return np.array(list(map(self.add, nodes, weights)))

    def finish(self) -> Vector:
        """The gradient, in the outer coordinates, of all that was recorded."""


class ConditionalTerm(Protocol):
    """A term at fixed outer coordinates, as a function f of ``u``."""

    def rows(self, u: Array) -> Array:
        """The log density of each row. If ``u`` has a line for each of some nodes, so has that."""

    def expand(self, u: Vector, gradient: Vector, information: Vector) -> float:
        """The total, with its gradient and minus its Hessian added to those given."""

    def log_det_gradient(self, u: Vector, matrix: Vector) -> Vector:
        """The gradient of ½ tr(matrix ∇²f) in u. With H⁻¹, that of -½ log det H."""

    def accumulator(self) -> Accumulator: ...


class JointTerm(Protocol):
    """A term bound to its data and its frequency weights."""

    # The latents on which each row depends, and the pairs in which the Hessian may be nonzero.
    dependence: Sparse
    hessian_pattern: Sparse

    def prepare(self, plan: Elimination) -> None:
        """Learn where the entries of the Hessian are kept."""

    def at(self, x: Vector) -> ConditionalTerm: ...


def flattened(arrays: list[Array]) -> Vector:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])
