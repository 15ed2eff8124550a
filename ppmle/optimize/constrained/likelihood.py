"""A likelihood in the coordinates that an elimination of variables leaves."""

from dataclasses import dataclass

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood, NonsmoothSet
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.constrained.elimination import VariableElimination


class ConstrainedLikelihood(Likelihood):
    """The likelihood of an elimination's ``y``. Its information is that of the Lagrangian."""

    def __init__(self, inner: Likelihood, elimination: VariableElimination) -> None:
        self._inner, self.elimination, self.size = inner, elimination, inner.size
        self.weights = inner.weights
        self._last: tuple[bytes, Vector | None] = b"", None

    def lifted(self, y: Vector) -> Vector | None:
        if self._last[0] != y.tobytes():
            self._last = y.tobytes(), self.elimination.lifted(y.copy())
        return self._last[1]

    def value(self, x: Vector) -> float:
        return -np.inf if (point := self.lifted(x)) is None else self._inner.value(point)

    def score(self, x: Vector) -> Vector:
        if (point := self.lifted(x)) is None:
            return np.full(self.size, np.nan)
        return self._pulled(self._inner.score(point), self.elimination.derivatives(point)[0])

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if (point := self.lifted(x)) is None:
            count = self.size if basis is None else basis.shape[1]
            return Expansion(-np.inf, np.full(count, np.nan), np.full((count, count), np.nan))
        moves, inverse = self.elimination.derivatives(point)
        if basis is None:
            value, score, information = self._inner.expand(point)
            information = information + self._weighted_hessian(point, score, inverse)
            return Expansion(value, self._pulled(score, moves), self._both(information, moves))
        directions = self.elimination.directions(point, basis)
        value, score, information = self._inner.expand(point, directions)
        hessian = self._weighted_hessian(point, self._inner.score(point), inverse)
        return Expansion(value, score, information + directions.T @ hessian @ directions)

    def curvature(self, x: Vector) -> Matrix | None:
        if (point := self.lifted(x)) is None or (own := self._inner.curvature(point)) is None:
            return None
        return self._both(own, self.elimination.derivatives(point)[0])

    def pointwise(self, x: Vector) -> Vector:
        if (point := self.lifted(x)) is None:
            return np.full_like(self._inner.pointwise(self.elimination.anchor), -np.inf)
        return self._inner.pointwise(point)

    def scores(self, x: Vector) -> Matrix:
        point = self.lifted_or_anchor(x)
        return self._pulled(self._inner.scores(point), self.elimination.derivatives(point)[0])

    def lifted_or_anchor(self, y: Vector) -> Vector:
        return self.elimination.anchor if (point := self.lifted(y)) is None else point

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return self._inner.derivatives

    @property
    def nonsmooth(self) -> NonsmoothSet | None:
        inner = self._inner.nonsmooth
        return None if inner is None else _ConstrainedNonsmoothSet(inner, self)

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        point = self.lifted_or_anchor(x)
        unbounded = unbounded & ~self.elimination.outer_box.bounded
        return self._inner.may_have_several_maxima(point, unbounded)

    def _weighted_hessian(self, point: Vector, score: Vector, inverse: Matrix) -> Matrix:
        """The conditions' curvature, weighted by their Lagrange multipliers."""
        elimination = self.elimination
        multipliers = np.zeros(len(elimination.conditions))
        multipliers[elimination.rows] = score[elimination.pivots] @ inverse
        hessian = elimination.conditions.function.hessian(point, multipliers)
        return np.nan_to_num(hessian, posinf=0, neginf=0)

    def _pulled(self, slopes: Matrix, moves: Matrix) -> Matrix:
        """``slopes @ dx/dy``, without spreading a NaN that belongs to some other coordinate."""
        direct = slopes.copy()
        direct[..., self.elimination.pivots] = 0.0
        return direct + slopes[..., self.elimination.pivots] @ moves

    def _both(self, matrix: Matrix, moves: Matrix) -> Matrix:
        return self._pulled(self._pulled(matrix, moves).T, moves).T


@dataclass(frozen=True)
class _ConstrainedNonsmoothSet:
    inner: NonsmoothSet
    constrained: ConstrainedLikelihood

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        smoothed = self.inner.smoothed(self.constrained.lifted_or_anchor(x), width, frozen=frozen)
        return ConstrainedLikelihood(smoothed, self.constrained.elimination)

    @property
    def boundaries(self) -> VectorFunction | None:
        return self.inner.boundaries and _LiftedMargins(self.inner.boundaries, self.constrained)

    @property
    def kinks(self) -> VectorFunction | None:
        return self.inner.kinks and _LiftedMargins(self.inner.kinks, self.constrained)

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        found = self.inner.thresholds(self.constrained.lifted_or_anchor(x))
        return {j: found[j] for j in found if j not in self.constrained.elimination.pivots}

    @property
    def stepwise(self) -> Mask:
        return self.inner.stepwise


@dataclass(frozen=True)
class _LiftedMargins(VectorFunction):
    inner: VectorFunction
    constrained: ConstrainedLikelihood

    def value(self, x: Vector) -> Vector:
        return self.inner.value(self.constrained.lifted_or_anchor(x))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        point = self.constrained.lifted_or_anchor(x)
        moves = np.eye(x.size) if directions is None else directions
        return self.inner.jacobian(point, self.constrained.elimination.directions(point, moves))
