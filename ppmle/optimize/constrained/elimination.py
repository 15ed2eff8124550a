"""A likelihood under conditions, in coordinates where they are only bounds of a box.

Each condition that matters takes the place of one coordinate, its pivot, which is then solved
for. An equality becomes a fixed coordinate and an inequality a bounded one, so the search and
the diagnosis apply unchanged. This is the generalised reduced gradient method.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from ppmle.arrays import EPSILON, Indices, Mask, Matrix, Vector
from ppmle.likelihood.protocol import Derivatives, Edges, Expansion, Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import MET, Conditions
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings

_ROUNDS, _STEPS_PER_ROUND = 60, 12
_SHORT_STEPS = 3
# A sum this small beside its terms is zero but for rounding.
CANCELLED = 1e-9


@dataclass(frozen=True, eq=False)
class VariableElimination:
    """The map from ``y``, which holds the values of ``rows`` at ``pivots``, back to ``x``."""

    conditions: Conditions
    outer_box: Box
    rows: Indices
    pivots: Indices
    anchor: Vector
    unit: Vector

    @cached_property
    def box(self) -> Box:
        lower, upper = self.conditions.lower[self.rows], self.conditions.upper[self.rows]
        return self.outer_box.narrowed(self.pivots, lower, upper)

    @property
    def key(self) -> tuple[bytes, bytes]:
        return self.rows.tobytes(), self.pivots.tobytes()

    def lowered(self, x: Vector) -> Vector:
        y = x.copy()
        y[self.pivots] = self.conditions.function.value(x)[self.rows]
        return self.box.clip(y)

    def lifted(self, y: Vector) -> Vector | None:
        """None where the pivots have no solution, or it breaks a bound or another condition."""
        with np.errstate(all="ignore"):
            x = self._solved(y) if self.pivots.size else y
            if x is None:
                return None
            inside = self.outer_box.clip(x)
            if (np.abs(x - inside) > MET * self.unit)[self.pivots].any():
                return None
            if self.rows.size < len(self.conditions):
                excess = np.delete(np.abs(self.conditions.excess(inside)) - self._slack, self.rows)
                return inside if (excess <= 0).all() else None
        return inside

    def derivatives(self, x: Vector) -> tuple[Matrix, Matrix]:
        """The pivots' rows of dx/dy, and the inverse of the conditions' slopes in the pivots."""
        slopes = self.conditions.slopes(x)[self.rows]
        inverse = _inverse(slopes[:, self.pivots])
        moves = -inverse @ slopes
        moves[np.abs(moves) < 1e-13 * (np.abs(inverse) @ np.abs(slopes))] = 0.0
        moves[:, self.pivots] = inverse
        return moves, inverse

    def directions(self, x: Vector, directions: Matrix) -> Matrix:
        """Directions in ``y`` as directions in ``x``."""
        result = directions.copy()
        result[self.pivots] = self.derivatives(x)[0] @ directions
        return result

    def exact_directions(self, x: Vector, directions: Matrix) -> Matrix:
        """The same, with exact zeros where the moves of a pivot cancel."""
        lifted = self.directions(x, directions)
        gross = np.abs(self.derivatives(x)[0]) @ np.abs(directions)
        lifted[self.pivots] *= np.abs(lifted[self.pivots]) > CANCELLED * gross
        return lifted

    @cached_property
    def _at_anchor(self) -> tuple[Vector, Matrix, Matrix]:
        y = self.anchor.copy()
        y[self.pivots] = self.conditions.function.value(self.anchor)[self.rows]
        return y, *self.derivatives(self.anchor)

    @cached_property
    def _slack(self) -> Vector:
        slopes = self.conditions.slopes(self.anchor)
        size = np.linalg.norm(slopes * self.unit, axis=1)
        return 10 * MET * size + self.conditions.rounding(self.anchor, slopes)

    def _solved(self, y: Vector) -> Vector | None:
        """Damped Newton steps, always from the anchor, so that ``y`` alone decides the branch."""
        pivots, (origin, moves, inverse) = self.pivots, self._at_anchor

        def placed(values: Vector) -> tuple[Vector, Vector]:
            x = y.copy()
            x[pivots] = values
            return x, self.conditions.function.value(x)[self.rows] - y[pivots]

        x, gap = placed(self.anchor[pivots] + moves @ (y - origin))
        if not np.isfinite(gap).all() or (x != self.outer_box.clip(x))[pivots].any():
            x, gap = placed(self.anchor[pivots])
        # Past a fold there is no solution, and ever shorter steps are the sign of it.
        patience = _SHORT_STEPS
        for _ in range(40):
            unit = np.minimum(self.unit, 1 + np.abs(x))[pivots]
            noise = 4 * EPSILON * (np.abs(x[pivots]) + np.abs(inverse) @ np.abs(y[pivots]))
            if (np.abs(inverse @ gap) <= noise + 1e-14 * unit).all():
                return x
            inverse = _inverse(self.conditions.slopes(x)[self.rows][:, pivots])
            step = inverse @ gap
            distance = np.linalg.norm(step / unit)
            if not np.isfinite(distance):
                return None
            for share in 0.25 ** np.arange(1 if distance < 1e-7 else 5):
                trial, left = placed(x[pivots] - share * step)
                if np.linalg.norm(inverse @ left / unit) < (1 - share / 4) * distance:
                    break
            else:
                return x if distance < 1e-7 else None
            x, gap, patience = trial, left, patience - (share < 1)
            if patience < 0:
                break
        return None


def exchange_at(
    conditions: Conditions, x: Vector, box: Box, unit: Vector
) -> VariableElimination | None:
    """Solve for what has most room to move. None if the equalities have no independent slopes.

    An inequality with more room than any coordinate is left as a fence that the search may hit.
    """
    unit = np.where(box.free, unit, 0.0)
    slopes, value = conditions.slopes(x), conditions.function.value(x)
    size = np.linalg.norm(slopes * unit, axis=1)
    with np.errstate(all="ignore"):
        room = np.clip(np.minimum(x - box.lower, box.upper - x), 1e-6 * unit, unit)
        clearance = np.minimum(value - conditions.lower, conditions.upper - value) / size
    slack = np.where(conditions.is_equality, 0.0, np.clip(np.nan_to_num(clearance), 1e-8, 2.0))
    tableau = np.hstack([slopes * room / np.where(size > 0, size, 1.0)[:, None], np.diag(slack)])
    triangle, order = linalg.qr(tableau, mode="r", pivoting=True)
    if not (np.abs(triangle.diagonal()) > 1e-14).all():
        return None
    basic = np.sort(order[: len(conditions)]).astype(np.intp)
    rows = np.setdiff1d(np.arange(len(conditions)), basic - x.size)
    return VariableElimination(conditions, box, rows, basic[basic < x.size], x, unit)


def units_at(likelihood: Likelihood, x: Vector) -> Vector:
    """Each coordinate's standard error if the others were known, or else its own size."""
    with np.errstate(all="ignore"):
        se = np.abs(likelihood.expand(x).information.diagonal()) ** -0.5
    own = np.maximum(np.abs(x), 1.0)
    return np.where((se > 0) & np.isfinite(se), np.minimum(se, 1e8 * own), own)


class ConstrainedLikelihood(Likelihood):
    """The likelihood of an exchange's ``y``. Its information is that of the Lagrangian."""

    def __init__(self, inner: Likelihood, exchange: VariableElimination) -> None:
        self._inner, self.exchange, self.size = inner, exchange, inner.size
        self._last: tuple[bytes, Vector | None] = b"", None

    def lifted(self, y: Vector) -> Vector | None:
        if self._last[0] != y.tobytes():
            self._last = y.tobytes(), self.exchange.lifted(y.copy())
        return self._last[1]

    def value(self, x: Vector) -> float:
        return -np.inf if (point := self.lifted(x)) is None else self._inner.value(point)

    def score(self, x: Vector) -> Vector:
        if (point := self.lifted(x)) is None:
            return np.full(self.size, np.nan)
        return self._pulled(self._inner.score(point), self.exchange.derivatives(point)[0])

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if (point := self.lifted(x)) is None:
            count = self.size if basis is None else basis.shape[1]
            return Expansion(-np.inf, np.full(count, np.nan), np.full((count, count), np.nan))
        moves, inverse = self.exchange.derivatives(point)
        if basis is None:
            value, score, information = self._inner.expand(point)
            information = information + self._bend(point, score, inverse)
            return Expansion(value, self._pulled(score, moves), self._both(information, moves))
        directions = self.exchange.directions(point, basis)
        value, score, information = self._inner.expand(point, directions)
        bend = self._bend(point, self._inner.score(point), inverse)
        return Expansion(value, score, information + directions.T @ bend @ directions)

    def curvature(self, x: Vector) -> Matrix | None:
        if (point := self.lifted(x)) is None or (own := self._inner.curvature(point)) is None:
            return None
        return self._both(own, self.exchange.derivatives(point)[0])

    def pointwise(self, x: Vector) -> Vector:
        if (point := self.lifted(x)) is None:
            return np.full_like(self._inner.pointwise(self.exchange.anchor), -np.inf)
        return self._inner.pointwise(point)

    def scores(self, x: Vector) -> Matrix:
        point = self.lifted_or_anchor(x)
        return self._pulled(self._inner.scores(point), self.exchange.derivatives(point)[0])

    def lifted_or_anchor(self, y: Vector) -> Vector:
        return self.exchange.anchor if (point := self.lifted(y)) is None else point

    @property
    def weights(self) -> Vector | None:
        return self._inner.weights

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return self._inner.derivatives

    @property
    def edges(self) -> Edges | None:
        return None if (edges := self._inner.edges) is None else _ReducedEdges(edges, self)

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        point = self.lifted_or_anchor(x)
        unbounded = unbounded & ~self.exchange.outer_box.bounded
        return self._inner.may_have_several_maxima(point, unbounded)

    def over(self, inner: Likelihood) -> "ConstrainedLikelihood":
        changed = copy.copy(self)
        changed._inner = inner
        return changed

    def _bend(self, point: Vector, score: Vector, inverse: Matrix) -> Matrix:
        """The conditions' curvature, weighted by their Lagrange multipliers."""
        exchange = self.exchange
        multipliers = np.zeros(len(exchange.conditions))
        multipliers[exchange.rows] = score[exchange.pivots] @ inverse
        bend = exchange.conditions.function.hessian(point, multipliers)
        return np.nan_to_num(bend, posinf=0, neginf=0)

    def _pulled(self, slopes: Matrix, moves: Matrix) -> Matrix:
        """``slopes @ dx/dy``, without spreading a NaN that belongs to some other coordinate."""
        direct = slopes.copy()
        direct[..., self.exchange.pivots] = 0.0
        return direct + slopes[..., self.exchange.pivots] @ moves

    def _both(self, matrix: Matrix, moves: Matrix) -> Matrix:
        return self._pulled(self._pulled(matrix, moves).T, moves).T


@dataclass(frozen=True)
class _ReducedEdges:
    inner: Edges
    view: ConstrainedLikelihood

    def softened(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        point = self.view.lifted_or_anchor(x)
        return self.view.over(self.inner.softened(point, width, frozen=frozen))

    @property
    def walls(self) -> VectorFunction | None:
        return None if self.inner.walls is None else _ReducedMargins(self.inner.walls, self.view)

    @property
    def kinks(self) -> VectorFunction | None:
        return None if self.inner.kinks is None else _ReducedMargins(self.inner.kinks, self.view)

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        found = self.inner.thresholds(self.view.lifted_or_anchor(x))
        return {j: breaks for j, breaks in found.items() if j not in self.view.exchange.pivots}

    @property
    def stepwise(self) -> Mask:
        return self.inner.stepwise


@dataclass(frozen=True)
class _ReducedMargins(VectorFunction):
    inner: VectorFunction
    view: ConstrainedLikelihood

    def value(self, x: Vector) -> Vector:
        return self.inner.value(self.view.lifted_or_anchor(x))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        point = self.view.lifted_or_anchor(x)
        directions = np.eye(x.size) if directions is None else directions
        return self.inner.jacobian(point, self.view.exchange.directions(point, directions))


def ascend(
    likelihood: Likelihood, exchange: VariableElimination, settings: Settings
) -> tuple[ConstrainedLikelihood, Ascent]:
    """Climb from the anchor, exchanging anew whenever a fence or a fold stops the search."""
    brief = replace(settings, max_iterations=min(settings.max_iterations, _STEPS_PER_ROUND))
    before = -np.inf
    for _ in range(_ROUNDS):
        view = ConstrainedLikelihood(likelihood, exchange)
        ascent = maximize(view, exchange.lowered(exchange.anchor), exchange.box, brief)
        x = view.lifted(ascent.point)
        if x is None or is_maximum(view, ascent, exchange.box, settings.tolerance):
            break
        unit = np.where(exchange.unit > 0, units_at(likelihood, x), 0.0)
        following = exchange_at(exchange.conditions, x, exchange.outer_box, unit)
        if following is None or ascent.value < before + 1e-10:
            break
        if following.key == exchange.key and not ascent.ran_out:
            break
        exchange, before = following, ascent.value - 1e-9 * (following.key != exchange.key)
    return view, ascent


def _inverse(matrix: Matrix) -> Matrix:
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.full(matrix.shape, np.nan)
