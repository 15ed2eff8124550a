"""Tells an estimate that a bound holds from one that the search merely left there."""

import numpy as np

from ppmle.arrays import Vector, replaced
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import LEVEL_LOGLIK, ROUNDING_LOGLIK

_MOST_TRIED = 12
_SETTINGS = Settings(max_iterations=30, by_secants=True)
# With one bound only, a coordinate's units are unknown: these are the logarithms of its distances.
_LOG_DISTANCES = (-70.0, 70.0)
_SMALL_LOSS = 0.03  # In log-likelihood: a loss that is clear but still nearly quadratic.
# With one bound only, a move of one unit may be too short to show anything, so longer ones follow.
_STRETCHES = (1.0, 1e8, 1e16)
_FAR_ROUNDING = 1e-10  # The share of a log-likelihood that rounding can take, so far out.


def off_idle_bounds(ascent: Ascent) -> Ascent:
    """A coordinate that has no effect is not on a boundary, wherever the search left it."""
    x, box = ascent.point, ascent.box
    inward, floor = box.interior(x, 0.5) - x, ascent.value - rounding(ascent.value, _FAR_ROUNDING)
    idle = box.touching(x) & ~(np.abs(ascent.expansion.score * inward) > ROUNDING_LOGLIK)
    for j in np.flatnonzero(idle)[:50]:
        stretches = (1.0,) if np.isfinite(box.upper[j] - box.lower[j]) else _STRETCHES
        trials = [replaced(x, j, x[j] + k * inward[j]) for k in stretches]
        if all(ascent.likelihood.value(trial) > floor for trial in trials):
            x = trials[0]
    return ascent if x is ascent.point else ascent.moved_to(x)


def inside_of_ridge(likelihood: Likelihood, solution: Solution, box: Box) -> Vector | None:
    """An equally good point away from the edge, if the solution is only the end of a level ridge.

    Of two variances that act as their sum, a search in large units can leave either at zero.
    """
    if not solution.troubles or solution.troubles.keys() - {Trouble.BOUND, Trouble.RUNAWAY}:
        return None
    at_edge = np.concatenate(list(solution.troubles.values()))
    if at_edge.size > _MOST_TRIED or (np.count_nonzero(solution.flat, axis=0) > 1).any():
        return None
    used = solution.cov_factor.any(axis=1)
    for j in at_edge[box.bounded[at_edge]] if used.any() else ():
        x, loss = _moved_in(likelihood, solution, box, j)
        regained = np.sum((likelihood.score(x)[used] @ solution.cov_factor[used]) ** 2) / 2
        if LEVEL_LOGLIK < loss / 2 < regained < 2 * loss:
            best = maximize(likelihood, x, box.holding(j, x), _SETTINGS)
            if best.value > solution.loglik - LEVEL_LOGLIK:
                return best.point
    return None


def _moved_in(likelihood: Likelihood, solution: Solution, box: Box, j: int) -> tuple[Vector, float]:
    """The point with one coordinate moved in from its edge at a small loss, by bisection."""
    x, loss = solution.point.copy(), 0.0
    near, far = _LOG_DISTANCES[:: 1 if solution.limit[j] == box.lower[j] else -1]
    while abs(far - near) > 0.1 and not _SMALL_LOSS / 3 < loss < 3 * _SMALL_LOSS:
        middle = (near + far) / 2
        x[j] = box.constrain(np.full(x.size, middle))[j]
        loss = solution.loglik - likelihood.value(x)
        near, far = (middle, far) if loss < _SMALL_LOSS else (near, middle)
    return x, loss
