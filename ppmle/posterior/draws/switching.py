"""Finds draws that sit at a mirror image of the MLE, as a mixture's swapped labels do."""

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.optimize.solve import nearest_peak
from ppmle.posterior.priors.baseline import Baseline
from ppmle.tolerances import TIED_LOGLIK

_CLIMBS, _MIXTURE_CLIMBS = 6, 16
# Maxima closer than this many standard errors are the same one.
_APART = 0.2


def mirrored(baseline: Baseline, points: Matrix, loglik: Vector) -> Mask:
    """The fit's elements that differ at another, equally high, maximum that draws lie around."""
    problem, solution = baseline.problem, baseline.solution
    swapped = np.zeros(baseline.layout.size, dtype=bool)
    if solution.flat.size or not np.isfinite(solution.limit).all():
        return swapped
    se = np.linalg.norm(solution.root, axis=1)
    se = np.where(se > 0, se, np.inf)
    estimate = baseline.natural(solution.point)
    for start in _suspects(baseline, points, loglik, se):
        peak = nearest_peak(problem.objective, start)
        is_apart = np.abs(peak.point - solution.point) > _APART * se
        if abs(peak.loglik - solution.loglik) < TIED_LOGLIK and is_apart.any():
            travel = np.abs(baseline.natural(start) - estimate)
            swapped |= np.abs(baseline.natural(peak.point) - estimate) > 0.01 * travel
    return swapped


def _suspects(baseline: Baseline, points: Matrix, loglik: Vector, se: Vector) -> Matrix:
    """Draws to climb from: any of a mixture's, or those too likely for their distance."""
    problem, solution = baseline.problem, baseline.solution
    usable = np.isfinite(loglik) & np.array([problem.box.contains(x) for x in points])
    count = _MIXTURE_CLIMBS
    if not problem.is_mixture:
        distance = np.max(((points - solution.point) / se) ** 2, axis=1)
        usable &= distance > 16 + 4 * (solution.loglik - loglik)
        count = _CLIMBS if usable.mean() >= 0.01 else 0
    found = points[usable]
    return found[np.linspace(0, len(found) - 1, min(count, len(found))).astype(int)]
