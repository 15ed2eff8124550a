"""How far the profile may fall within an interval, which is further if the likelihood jumps."""

from contextlib import suppress

import numpy as np
from scipy import stats

from ppmle.arrays import Indices, Vector, replaced
from ppmle.errors import ModelError
from ppmle.inference.intervals.wald import critical_z
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem


def critical_root(
    problem: Problem, solution: Solution, element: VectorFunction, ci_prob: float
) -> float:
    """The root of the deviance at the limits of this element's interval."""
    usual = critical_z(ci_prob)
    boundaries, switches = _jumps(problem, solution, element)
    if switches.size:
        # The deviance is the greater of two exponential maxima, one each side (Siegmund 1988).
        return float(np.sqrt(-2 * np.log1p(-np.sqrt(ci_prob))))
    # The gap between an end of the support and the nearest observation is exponential.
    df = 2 * boundaries.size
    return float(np.sqrt(stats.chi2.ppf(ci_prob, df))) if df else usual


def has_normal_root(problem: Problem, solution: Solution, element: VectorFunction) -> bool:
    return not any(which.size for which in _jumps(problem, solution, element))


def _jumps(
    problem: Problem, solution: Solution, element: VectorFunction
) -> tuple[Indices, Indices]:
    """The ends of a support and the switchpoints that the element is a function of.

    They converge faster than other parameters, so they do not count beside any of those.
    """
    x, none = solution.point, np.zeros(0, dtype=np.intp)
    boundaries, steps = solution.on_support_boundary, solution.stepped
    if not boundaries.size + steps.size:
        return none, none
    spread = np.linalg.norm(element.jacobian(x, solution.root))
    switches = [j for j in steps if not spread and _follows_switch(element, problem, x, j)]
    if boundaries.size:
        slopes = element.jacobian(x)[0, boundaries]
        own, slopes = boundaries[slopes != 0], slopes[slopes != 0]
        with np.errstate(all="ignore"):
            # How far the element moves as the log-likelihood falls by one from each end.
            reach = np.abs(slopes / problem.likelihood.score(x)[own]).sum()
        shared = none if spread > reach else _sharing(problem, x, own)
        boundaries = np.intersect1d(boundaries, shared)
    return boundaries, np.array(switches, dtype=np.intp)


def _sharing(problem: Problem, x: Vector, own: Indices) -> Indices:
    """These coordinates, and any that set the same ends, as a slope does with an intercept."""
    if (nonsmooth := problem.likelihood.nonsmooth) is None or nonsmooth.boundaries is None:
        return own
    margins, slopes = nonsmooth.boundaries.value(x), np.nan_to_num(nonsmooth.boundaries.jacobian(x))
    with np.errstate(all="ignore"):
        distances = np.nan_to_num(np.abs(margins[:, None] / slopes[:, own]), nan=np.inf)
    return np.union1d(own, np.nonzero(slopes[distances.argmin(axis=0)])[1])


def _follows_switch(element: VectorFunction, problem: Problem, x: Vector, j: int) -> bool:
    """Each step of a switchpoint moves other rows. One of a binomial's ``n`` moves the same."""
    lowest = max(min(x[j] - 1, problem.box.upper[j] - 2), problem.box.lower[j])
    points = [problem.box.clip(replaced(x, j, lowest + k)) for k in range(3)]
    if element.value(points[0]) == element.value(points[2]):
        return False

    def moves_other_rows(part: Likelihood) -> bool:
        first, second, third = map(part.pointwise, points)
        return not np.array_equal(first != second, second != third)

    with suppress(ModelError):
        return not problem.space.discrete[j] or any(problem.likelihood.map_blocks(moves_other_rows))
    return True
