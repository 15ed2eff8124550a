"""Plain Newton steps from a regular maximum, along the axes of its covariance."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ppmle.likelihood.protocol import Expansion
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import Solution

# Distances from the maximum, in standard errors. Under separation the decrement only falls by a
# factor of 0.6 a step, which meets none of these tests in so few steps.
_MOST_STEPS, _NEAR, _NEARISH, _LEFT = 10, 1e-5, 3e-3, 1e-7
# A curvature below this share of the original one may be a direction that the data have lost.
_WEAK = 1e-3


def by_newton(objective: Objective, warm: Solution, first: Expansion | None) -> Solution | None:
    """Anything but quick convergence to an inner maximum gives None."""
    likelihood, box, basis = objective.likelihood, objective.box, warm.root
    is_free = basis.shape[1] == box.free.sum() and not objective.conditions
    if not (warm.is_regular and is_free and basis.size):
        return None
    x, previous, last = warm.point, -np.inf, 0.0
    for step in range(_MOST_STEPS):
        value, score, information = first if first and not step else likelihood.expand(x, basis)
        curvatures, axes, failed = lapack.dsyev(information)
        if failed or not (curvatures[0] > _WEAK and np.inf > value >= previous - rounding(value)):
            return None
        change = axes / np.sqrt(curvatures)
        cov_factor, slope = basis @ change, score @ change
        x, decrement = x + cov_factor @ slope, float(np.sqrt(slope @ slope))
        if not (((box.lower < x) & (x < box.upper)) == box.free).all():
            return None
        # Converging quadratically, the next decrement would be decrement³ / last².
        if decrement < _NEAR or (decrement < _NEARISH and decrement**3 < _LEFT * last**2):
            reached = likelihood.value(x)
            is_as_foreseen = abs(reached - value - decrement**2 / 2) < _LEFT + rounding(value)
            found = replace(Solution.regular(x, reached, cov_factor), path=((x, reached),))
            return found if is_as_foreseen else None
        previous, last = value, decrement
    return None
