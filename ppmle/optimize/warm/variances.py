"""Keeps a search that starts warm from staying on the lower of a variance's maxima."""

from contextlib import suppress

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.multistart.variance_profiles import other_peaks, sweep
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.tolerances import (
    TIED_LOGLIK,
)

# Along a profile, a maximum shows for at least this many standard errors before it is the highest.
_NOTICE = 0.6


def past_variances(objective: Objective, solution: Solution) -> Solution:
    """A local maximum of an objective without conditions, or a higher one along a variance."""
    if not objective.variances:
        return solution
    maxima = Maxima(objective, solution)
    sweep(objective, maxima)
    return maxima.best if maxima else solution


class VarianceMonitor:
    """Looks along the variances at intervals of a profile, and at every point once one has two."""

    def __init__(self, fitted: Solution) -> None:
        self._top, self._is_contested = fitted.loglik, len(fitted.peaks) > 1
        self._origin = fitted.point
        self._checked: list[tuple[Vector, float]] = []

    def higher(
        self, held: Objective, x: Vector, value: float, cov_factor: Matrix
    ) -> Solution | None:
        """A maximum above that at ``x``. ``cov_factor`` need only be approximate."""
        if not (np.isfinite(value) and held.n_effects.any()):
            return None
        side = np.sign(x - self._origin) * ~held.box.free
        depth = float(np.sqrt(2 * max(self._top - value, 0)))
        is_near = any((s == side).all() and abs(d - depth) < _NOTICE for s, d in self._checked)
        if is_near and not self._is_contested:
            return None
        self._checked.append((side, depth))
        here = Solution.regular(x, value, np.where(held.box.free[:, None], cov_factor, 0.0))
        with np.errstate(all="ignore"), suppress(SearchFailed, ModelError):
            if held.conditions or any(True for _ in other_peaks(held, here)):
                found = solve(held, x, starts=1)
                self._is_contested |= len(found.peaks) > 1 or found.loglik > value + TIED_LOGLIK
                return found if found.loglik > value + TIED_LOGLIK else None
        return None
