"""A likelihood seen in other coordinates, or with another curvature."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.budget import charge

_LARGEST_LOG = 300.0  # Past this, squares of a log-scale coordinate overflow.


class SameValues(Likelihood):
    """The base of those that change only how another's derivatives are found."""

    def __init__(self, inner: Likelihood) -> None:
        self._inner, self.size = inner, inner.size

    def value(self, x: Vector) -> float:
        return self._inner.value(x)


class Remembering(SameValues):
    """Keeps the last expansion, since each phase of a search starts where the last ended.

    The others are charged to the budget.
    """

    _last: tuple[bytes, Expansion] | None = None

    def score(self, x: Vector) -> Vector:
        charge(self._inner, is_expansion=False)
        return self._inner.score(x)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if basis is None and self._last is not None and self._last[0] == x.tobytes():
            return self._last[1]
        charge(self._inner, is_expansion=True)
        if basis is not None:
            return self._inner.expand(x, basis)
        self._last = x.tobytes(), self._inner.expand(x)
        return self._last[1]

    def curvature(self, x: Vector) -> Matrix | None:
        return self._inner.curvature(x)

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return self._inner.derivatives


class Unbounded(Likelihood):
    """On the log or logit scale of each bounded coordinate, with no Jacobian term."""

    def __init__(self, inner: Likelihood, box: Box) -> None:
        self._inner, self._box, self.size = inner, box, inner.size

    def value(self, x: Vector) -> float:
        if (np.abs(x[self._box.bounded]) > _LARGEST_LOG).any():
            return -np.inf
        return self._inner.value(self._box.constrain(x))

    def score(self, x: Vector) -> Vector:
        point = self._box.constrain(x)
        return self._inner.score(point) * self._box.slopes(point)[0]

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        point = self._box.constrain(x)
        value, score, information = self._inner.expand(point)
        first, second = self._box.slopes(point)
        information = information * first * first[:, None]
        information[np.diag_indices(self.size)] -= score * second
        if basis is None:
            return Expansion(value, score * first, information)
        return Expansion(value, (score * first) @ basis, basis.T @ information @ basis)

    def curvature(self, x: Vector) -> Matrix | None:
        point = self._box.constrain(x)
        if (curvature := self._inner.curvature(point)) is None:
            return None
        first = self._box.slopes(point)[0]
        return curvature * first * first[:, None]


class Subspace(Likelihood):
    """At ``origin + basis @ z``, and -inf outside the box."""

    def __init__(self, inner: Likelihood, origin: Vector, basis: Matrix, box: Box) -> None:
        self._inner, self._origin, self._basis, self._box = inner, origin, basis, box
        self.size = basis.shape[1]

    def point(self, z: Vector) -> Vector:
        return self._origin + self._basis @ z

    def value(self, x: Vector) -> float:
        point = self.point(x)
        return self._inner.value(point) if self._box.contains(point) else -np.inf

    def score(self, x: Vector) -> Vector:
        return self._inner.score(self.point(x)) @ self._basis

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        directions = self._basis if basis is None else self._basis @ basis
        return self._inner.expand(self.point(x), directions)

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return self._inner.derivatives


class OuterProduct(SameValues):
    """With the outer product of the rows' scores as its information (BHHH)."""

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        scores, outers = zip(*self._inner.map_blocks(_score_sums, x, basis), strict=True)
        with np.errstate(invalid="ignore", over="ignore"):
            return Expansion(self.value(x), np.sum(scores, axis=0), np.sum(outers, axis=0))


def _score_sums(block: Likelihood, x: Vector, basis: Matrix | None) -> tuple[Vector, Matrix]:
    """The sum of the rows' scores, and of their outer products."""
    scores = block.scores(x) if basis is None else block.scores(x) @ basis
    counted = scores if block.weights is None else scores * block.weights[:, None]
    return counted.sum(axis=0), counted.T @ scores
