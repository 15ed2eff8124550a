"""Finds label switching: draws around another maximum that is exactly as high as the MLE."""

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.optimize.solve import nearest_peak
from ppmle.posterior.priors.baseline import Baseline
from ppmle.tolerances import TIED_LOGLIK

# How many draws to start a search from.
_SEARCHES, _MIXTURE_SEARCHES = 6, 16
# Maxima closer than this many standard errors are the same one.
_APART = 0.2
# An element has switched if the other maximum is this share as far from the MLE as the draw was.
_SWITCHED_SHARE = 0.01
# A smaller share of draws that are too likely for their distance is only a heavy tail.
_LEAST_SUSPECTS = 0.01


def switched_labels(baseline: Baseline, points: Matrix, loglik: Vector) -> Mask:
    """The fit's elements that differ at another, equally high, maximum that draws lie around."""
    problem, solution = baseline.problem, baseline.solution
    switched = np.zeros(baseline.layout.size, dtype=bool)
    if solution.flat.size or not np.isfinite(solution.limit).all():
        return switched
    se = np.linalg.norm(solution.root, axis=1)
    se = np.where(se > 0, se, np.inf)
    estimate = baseline.natural(solution.point)
    for start in _suspects(baseline, points, loglik, se):
        peak = nearest_peak(problem.objective, start)
        is_apart = np.abs(peak.point - solution.point) > _APART * se
        if abs(peak.loglik - solution.loglik) < TIED_LOGLIK and is_apart.any():
            distance = np.abs(baseline.natural(start) - estimate)
            switched |= np.abs(baseline.natural(peak.point) - estimate) > _SWITCHED_SHARE * distance
    return switched


def _suspects(baseline: Baseline, points: Matrix, loglik: Vector, se: Vector) -> Matrix:
    """Draws to search from: any of a mixture's, or those too likely for their distance."""
    problem, solution = baseline.problem, baseline.solution
    usable = np.isfinite(loglik) & np.array([problem.box.contains(x) for x in points])
    count = _MIXTURE_SEARCHES
    if not problem.is_mixture:
        distance = np.max(((points - solution.point) / se) ** 2, axis=1)
        # Four standard errors out, and with under half the deviance that a quadratic would give.
        usable &= distance > 16 + 4 * (solution.loglik - loglik)
        count = _SEARCHES if usable.mean() >= _LEAST_SUSPECTS else 0
    found = points[usable]
    return found[np.linspace(0, len(found) - 1, min(count, len(found))).astype(int)]
