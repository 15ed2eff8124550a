"""Coordinates in which conditions are only bounds of a box.

Each condition that matters takes the place of one coordinate, its pivot, which is then solved
for. An equality becomes a fixed coordinate and an inequality a bounded one, so the search and
the diagnosis apply unchanged. This is the generalised reduced gradient method.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ppmle.arrays import EPSILON, Indices, Matrix, Vector, replaced
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import MET, Conditions
from ppmle.optimize.local.quadratic import conditional_errors
from ppmle.tolerances import CANCELLED

_SHORT_STEPS = 3
# In a slope, and in a triangle whose rows have length one: the rounding of zero.
_ZERO_SLOPE, _SINGULAR = 1e-13, 1e-14
# In the pivots' units: a Newton step that has arrived, and one too short to be worth damping.
_SOLVED, _NEARLY_SOLVED = 1e-14, 1e-7
# In units. What has no room can still be a pivot, and a coordinate is preferred to an inequality.
_LEAST_ROOM, _LEAST_SLACK = 1e-6, 1e-8
# A standard error this many times the coordinate's size is a lack of information, and no scale.
_LARGEST_ERROR = 1e8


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
        return self.box.clip(replaced(x, self.pivots, self._values(x)))

    def _values(self, x: Vector) -> Vector:
        return self.conditions.function.value(x)[self.rows]

    @np.errstate(all="ignore")
    def lifted(self, y: Vector) -> Vector | None:
        """None where the pivots have no solution, or it breaks a bound or another condition."""
        if (x := self._solved(y) if self.pivots.size else y) is None:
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
        moves[np.abs(moves) < _ZERO_SLOPE * (np.abs(inverse) @ np.abs(slopes))] = 0.0
        moves[:, self.pivots] = inverse
        return moves, inverse

    def directions(self, x: Vector, directions: Matrix) -> Matrix:
        """Directions in ``y`` as directions in ``x``."""
        return replaced(directions, self.pivots, self.derivatives(x)[0] @ directions)

    def exact_directions(self, x: Vector, directions: Matrix) -> Matrix:
        """The same, with exact zeros where the moves of a pivot cancel."""
        lifted = self.directions(x, directions)
        gross = np.abs(self.derivatives(x)[0]) @ np.abs(directions)
        lifted[self.pivots] *= np.abs(lifted[self.pivots]) > CANCELLED * gross
        return lifted

    @cached_property
    def _at_anchor(self) -> tuple[Vector, Matrix, Matrix]:
        y = replaced(self.anchor, self.pivots, self._values(self.anchor))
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
            x = replaced(y, pivots, values)
            return x, self._values(x) - y[pivots]

        x, gap = placed(self.anchor[pivots] + moves @ (y - origin))
        if not np.isfinite(gap).all() or (x != self.outer_box.clip(x))[pivots].any():
            x, gap = placed(self.anchor[pivots])
        # Past a fold there is no solution, and ever shorter steps are the sign of it.
        patience = _SHORT_STEPS
        for _ in range(40):
            unit = np.minimum(self.unit, 1 + np.abs(x))[pivots]
            noise = 4 * EPSILON * (np.abs(x[pivots]) + np.abs(inverse) @ np.abs(y[pivots]))
            if (np.abs(inverse @ gap) <= noise + _SOLVED * unit).all():
                return x
            inverse = _inverse(self.conditions.slopes(x)[self.rows][:, pivots])
            step = inverse @ gap
            distance = np.linalg.norm(step / unit)
            if not np.isfinite(distance):
                return None
            for share in 0.25 ** np.arange(1 if distance < _NEARLY_SOLVED else 5):
                trial, left = placed(x[pivots] - share * step)
                if np.linalg.norm(inverse @ left / unit) < (1 - share / 4) * distance:
                    break
            else:
                return x if distance < _NEARLY_SOLVED else None
            x, gap, patience = trial, left, patience - (share < 1)
            if patience < 0:
                break
        return None


def elimination_at(
    conditions: Conditions, x: Vector, box: Box, unit: Vector
) -> VariableElimination | None:
    """Solve for what has most room to move. None if the equalities have no independent slopes.

    An inequality with more room than any coordinate gets no pivot, so a search may hit it.
    """
    unit = np.where(box.free, unit, 0.0)
    slopes, value = conditions.slopes(x), conditions.function.value(x)
    size = np.linalg.norm(slopes * unit, axis=1)
    with np.errstate(all="ignore"):
        room = np.clip(np.minimum(x - box.lower, box.upper - x), _LEAST_ROOM * unit, unit)
        clearance = np.minimum(value - conditions.lower, conditions.upper - value) / size
    slack = np.clip(np.nan_to_num(clearance), _LEAST_SLACK, 2.0) * ~conditions.is_equality
    tableau = np.hstack([slopes * room / np.where(size > 0, size, 1.0)[:, None], np.diag(slack)])
    triangle, order = linalg.qr(tableau, mode="r", pivoting=True)
    if not (np.abs(triangle.diagonal()) > _SINGULAR).all():
        return None
    basic = np.sort(order[: len(conditions)]).astype(np.intp)
    rows = np.setdiff1d(np.arange(len(conditions)), basic - x.size)
    return VariableElimination(conditions, box, rows, basic[basic < x.size], x, unit)


def units_at(likelihood: Likelihood, x: Vector) -> Vector:
    """Each coordinate's standard error if the others were known, or else its own size."""
    with np.errstate(all="ignore"):
        se = conditional_errors(likelihood.expand(x))
    own = np.maximum(np.abs(x), 1.0)
    return np.where((se > 0) & np.isfinite(se), np.minimum(se, _LARGEST_ERROR * own), own)


def _inverse(matrix: Matrix) -> Matrix:
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.full(matrix.shape, np.nan)
