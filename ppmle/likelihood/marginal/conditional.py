"""Any graph of a hierarchical model, with the latents at their conditional modes."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.arrays import Array, Matrix, Sparse, Vector
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.marginal.elimination import pairs_within
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.marginal import MarginalLikelihood
from ppmle.likelihood.vector_function import VectorFunction

# An element that holds more latents than this is quicker to solve for than to look up in pairs.
_MOST_LOOKED_UP = 40


class AtModes(VectorFunction):
    """A function of the parameters, which is also uncertain because the latents are."""

    def __init__(
        self, likelihood: MarginalLikelihood, output: Variable, data: Values | None = None
    ) -> None:
        self._likelihood, self._joint, self._output = likelihood, likelihood.joint, output
        space = self._joint.hierarchy.graph.space
        self._space = replace(space, data={**space.data, **(data or {})})
        self._function = GraphFunction(output, self._space)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self._function.array(self._joint.hierarchy.graph.anchor).shape

    def array(self, x: Vector) -> Array:
        return self._function.array(joint_point(self._likelihood, x))

    def value(self, x: Vector) -> Vector:
        return self.array(x).ravel()

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        directions = np.eye(x.size) if directions is None else directions
        used = directions.any(axis=1)
        moves = self._likelihood.mode_slopes(x)[~self._joint.is_given][:, used] @ directions[used]
        point = joint_point(self._likelihood, x)
        return self._function.jacobian(point, np.vstack([directions, moves]))

    def conditional_variance(self, x: Vector) -> Vector:
        """diag(J H⁻¹ Jᵀ): the variance that is left when the parameters are known."""
        if (mode := self._likelihood.mode(x)) is None:
            return np.full(self.value(x).size, np.nan)
        return latent_variance(self._joint, mode, self._slopes(joint_point(self._likelihood, x)))

    def _slopes(self, point: Vector) -> Sparse:
        """The Jacobian in the latents, from one pass for each colour."""
        split, values = self._joint.split, self._space.values(point)
        [pattern] = Sparsity([self._output], split.columns, list(split.outer), values).patterns
        pattern = sparse.csr_array(pattern @ sparse.diags_array(~self._joint.is_given, dtype=bool))
        colours = colouring(pattern)
        seeds = np.zeros((point.size, colours.max() + 1))
        seeds[split.positions[colours >= 0], colours[colours >= 0]] = 1.0
        rows, columns = pattern.nonzero()
        entries = self._function.jacobian(point, seeds)[rows, colours[columns]]
        return sparse.csr_array((entries, (rows, columns)), shape=pattern.shape)


def latent_variance(joint: Joint, mode: Mode, slopes: Sparse) -> Vector:
    """diag(J H⁻¹ Jᵀ), for a Jacobian J in the latents."""
    counts = np.diff(slopes.indptr)
    is_solved = counts > _MOST_LOOKED_UP
    owners = np.repeat(np.arange(counts.size), counts)
    kept = ~is_solved[owners]
    owners, latents, entries = owners[kept], slopes.indices[kept], slopes.data[kept]
    first, second = pairs_within(owners)
    slots = joint.plan.slots(latents[first], latents[second])
    products = entries[first] * entries[second] * mode.factor.inverse[slots]
    products *= np.where(first == second, 1, 2)
    variance = np.bincount(owners[first], products, counts.size).astype(float)
    # Latents of different clusters have no slot because they are independent.
    clusters = joint.cluster_of_latent[latents]
    is_unknown = (slots == joint.plan.size - 1) & (clusters[first] == clusters[second])
    is_solved[owners[first[is_unknown]]] = True
    for row in np.flatnonzero(is_solved).tolist():
        variance[row] = _solved_variance(slopes, row, mode)
    return np.maximum(variance, 0.0)


def joint_point(likelihood: MarginalLikelihood, x: Vector) -> Vector:
    """The parameters, then the latents' standard coordinates at their modes."""
    joint, mode = likelihood.joint, likelihood.mode(x)
    return np.append(x, mode.u[~joint.is_given] if mode else joint.hierarchy.start * np.nan)


def _solved_variance(slopes: Sparse, row: int, mode: Mode) -> float:
    own = slice(*slopes.indptr[row : row + 2])
    vector = np.zeros(slopes.shape[1])
    vector[slopes.indices[own]] = slopes.data[own]
    return float(vector @ mode.factor.solve(vector))
