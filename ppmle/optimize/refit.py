"""The maximum for a replicate, from a warm start."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Expansion
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.multistart.rivals import past_variances
from ppmle.optimize.objective import Objective
from ppmle.optimize.repair import repaired
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble

# Distances from the maximum, in standard errors. Under separation the decrement only falls by a
# factor of 0.6 a step, which meets none of these tests in so few steps.
_MOST_STEPS, _NEAR, _NEARISH, _LEFT = 10, 1e-5, 3e-3, 1e-7
# A curvature below this share of the original one may be a direction that the data have lost.
_WEAK = 1e-3


def refit(objective: Objective, warm: Solution, first: Expansion | None = None) -> Solution | None:
    """The diagnosed maximum near ``warm``, or None if the search fails.

    ``first`` is the expansion at ``warm`` along its observed root, if that is already known.
    """
    if (found := _by_newton(objective, warm, first)) is not None:
        return past_variances(objective, found)
    # On the edge of the support a search cannot take its first step, so it starts afresh.
    if Trouble.WALL not in warm.troubles and objective.likelihood.value(warm.point) > -np.inf:
        with suppress(SearchFailed, ModelError):
            return solve(objective, warm.point, starts=1)
    with suppress(SearchFailed, ModelError):
        box = objective.box
        initial = box.inside_or_centre(objective.initial()) if objective.initial else box.centre
        if (start := repaired(objective.likelihood, initial, box)) is not None:
            return solve(objective, start, starts=1)
    return None


def lightened(solution: Solution) -> Solution:
    """Without the steps of its search, except the first, which tells what has moved."""
    return replace(solution, path=solution.path[:1], peaks=())


def _by_newton(objective: Objective, warm: Solution, first: Expansion | None) -> Solution | None:
    """Plain Newton steps. Anything but quick convergence to an inner maximum gives None."""
    likelihood, box, basis = objective.likelihood, objective.box, warm.observed_root
    is_free = basis.shape[1] == box.free.sum() and not objective.conditions
    if not (warm.is_regular and is_free and basis.size):
        return None
    x, previous, last = warm.point, -np.inf, 0.0
    for step in range(_MOST_STEPS):
        value, score, information = first if first and not step else likelihood.expand(x, basis)
        bends, axes, failed = lapack.dsyev(information)
        if failed or not (bends[0] > _WEAK and np.inf > value >= previous - rounding(value)):
            return None
        change = axes / np.sqrt(bends)
        root, pull = basis @ change, score @ change
        x, decrement = x + root @ pull, float(np.sqrt(pull @ pull))
        if not (((box.lower < x) & (x < box.upper)) == box.free).all():
            return None
        # Converging quadratically, the next decrement would be decrement³ / last².
        if decrement < _NEAR or (decrement < _NEARISH and decrement**3 < _LEFT * last**2):
            reached = likelihood.value(x)
            is_as_foreseen = abs(reached - value - decrement**2 / 2) < _LEFT + rounding(value)
            found = replace(Solution.regular(x, reached, root), path=((x, reached),))
            return found if is_as_foreseen else None
        previous, last = value, decrement
    return None
