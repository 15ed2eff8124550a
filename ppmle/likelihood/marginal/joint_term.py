"""What the integration asks of each term of the joint density.

A ``JointTerm`` holds the data. At given parameters it is a ``ConditionalTerm``, a function of the
latents, whose ``Accumulator`` carries gradients back to the parameters.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.arrays import Array, Indices, Sparse, Vector
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.model.space import Space


@dataclass(frozen=True, eq=False)
class Split:
    """The joint coordinates as the inner vector ``u`` and the outer ones that stay parameters."""

    space: Space
    names: tuple[str, ...]
    backend: str = "auto"

    @cached_property
    def columns(self) -> Mapping[Variable, slice]:
        """Where each inner symbol lies in ``u``."""
        own = [p for p in self.space.parameters if p.field.name in self.names]
        ends = list(accumulate((p.chart.box[0].size for p in own), initial=0))
        return {p.coordinates: slice(*ends[k : k + 2]) for k, p in enumerate(own)}

    @cached_property
    def outer(self) -> Mapping[Variable, slice]:
        """Where each outer symbol lies in the point."""
        return {s: where for s, where in self.space.inputs.items() if s not in self.columns}

    @cached_property
    def positions(self) -> Indices:
        """Where ``u`` lies in the joint point."""
        everything = np.arange(self.space.size)
        return np.concatenate([everything[self.space.inputs[symbol]] for symbol in self.columns])

    def inner_arguments(self, u: Vector) -> list[Array]:
        return _unpacked(u, self.columns)

    def outer_arguments(self, x: Vector) -> list[Array]:
        return _unpacked(x, self.outer)

    def add_outer(self, gradient: Vector, parts: list[Array]) -> None:
        for where, part in zip(self.outer.values(), parts, strict=True):
            gradient[where] += np.ravel(part)


class Accumulator(Protocol):
    """Adds up gradients, so that one reverse pass to the parameters serves them all."""

    def add(
        self,
        u: Vector,
        weights: Vector | float,
        direction: Vector | None = None,
        matrix: Vector | None = None,
    ) -> Vector:
        """Record Σ weights·rows + direction·∇f + ½ tr(matrix ∇²f), and give its gradient in u."""

    def finish(self, gradient: Vector) -> None:
        """Add the gradient, in the outer coordinates, of all that was recorded."""


class ConditionalTerm(Protocol):
    """A term at fixed outer coordinates, as a function f of ``u``."""

    def rows(self, u: Vector) -> Vector: ...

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


def _unpacked(vector: Vector, slices: Mapping[Variable, slice]) -> list[Array]:
    return [vector[where].reshape(symbol.type.shape) for symbol, where in slices.items()]
