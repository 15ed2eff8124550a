"""Plain Newton steps along a known maximum's axes, to the maxima of one or many other data sets."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.likelihood.protocol import Batch, Expansion, Expansions, Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.search import LAST_STEP
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import Solution

# Newton's steps, and distances from the maximum in standard errors. Under separation the decrement
# only falls by a factor of 0.6 a step, which meets none of these tests in so few steps.
_MOST_STEPS, _NEARISH, _LEFT = 10, 3e-3, 1e-7
# A curvature below this share of the original one may be a direction that the data have lost.
_WEAK = 1e-3


def can_step_from(objective: Objective, warm: Solution) -> bool:
    """Whether it is a regular maximum, whose axes span all that is free."""
    is_free = warm.cov_factor.shape[1] == objective.box.free.sum() and not objective.conditions
    return bool(warm.is_regular and is_free and warm.cov_factor.size)


def newton_refit(objective: Objective, warm: Solution, first: Expansion | None) -> Solution | None:
    """``first`` is the expansion at ``warm`` along its axes, if known."""
    if not can_step_from(objective, warm):
        return None
    alone = _Alone(objective.likelihood, warm)
    at_warm = _stacked(first) if first else alone.expand(np.zeros((1, warm.cov_factor.shape[1])))
    return newton_refits(alone, at_warm, objective.box, warm)[0]


@np.errstate(all="ignore")
def newton_refits(
    batch: Batch, here: Expansions, box: Box, warm: Solution
) -> list[Solution | None]:
    """Each maximum, or None unless the steps soon reach an inner one. ``here`` is at ``warm``."""
    basis, moves = warm.cov_factor, np.zeros(here.scores.shape)
    count, size = moves.shape
    previous, last, foreseen = np.full(count, -np.inf), np.zeros(count), np.full(count, np.nan)
    is_open, factors = np.ones(count, dtype=bool), np.zeros((count, size, size))
    for step in range(_MOST_STEPS):
        values, scores, informations = batch.expand(moves) if step else here
        is_open &= np.isfinite(values + scores.sum(axis=1) + informations.sum(axis=(1, 2)))
        is_open &= values >= previous - rounding(values)
        curvatures, axes = np.linalg.eigh(np.where(is_open[:, None, None], informations, 0.0))
        changes = axes / np.sqrt(curvatures[:, None])
        slopes = np.einsum("bi,bij->bj", scores, changes)
        trials, decrements = (
            moves + np.einsum("bij,bj->bi", changes, slopes),
            np.linalg.norm(slopes, axis=1),
        )
        points = warm.point + trials @ basis.T
        is_inside = (((box.lower < points) & (points < box.upper)) == box.free).all(axis=1)
        is_open &= (curvatures[:, 0] > _WEAK) & is_inside
        moves[is_open], factors[is_open] = trials[is_open], changes[is_open]
        # Converging quadratically, the next decrement would be decrement³ / last².
        is_near = (decrements < _NEARISH) & (decrements**3 < _LEFT * last**2)
        has_arrived = is_open & ((decrements < LAST_STEP) | is_near)
        foreseen = np.where(has_arrived, values + decrements**2 / 2, foreseen)
        is_open, previous, last = is_open & ~has_arrived, values, decrements
        if not is_open.any():
            break
    if np.isnan(foreseen).all():
        return [None] * count
    reached, points = batch.values(moves), warm.point + moves @ basis.T
    is_as_foreseen = np.abs(reached - foreseen) < _LEFT + rounding(foreseen)
    return [
        Solution.regular(x, value, basis @ factor, path=((x, value),)) if is_found else None
        for x, value, factor, is_found in zip(
            points, reached.tolist(), factors, is_as_foreseen, strict=True
        )
    ]


class _Alone(Batch):
    def __init__(self, likelihood: Likelihood, warm: Solution) -> None:
        self._likelihood, self._x, self._basis = likelihood, warm.point, warm.cov_factor

    def values(self, moves: Matrix) -> Vector:
        return np.array([self._likelihood.value(self._point(moves))])

    def expand(self, moves: Matrix) -> Expansions:
        return _stacked(self._likelihood.expand(self._point(moves), self._basis))

    def _point(self, moves: Matrix) -> Vector:
        return self._x + (moves @ self._basis.T)[0]


def _stacked(expansion: Expansion) -> Expansions:
    return Expansions(*(np.asarray(part)[None] for part in expansion))
