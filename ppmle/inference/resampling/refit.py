"""The maximum for a replicate, from a warm start."""

from dataclasses import replace

import numpy as np

from ppmle.errors import ModelError
from ppmle.fitting.problem import Problem
from ppmle.fitting.restrictions import solve_restricted
from ppmle.fitting.solution import SearchFailed, Solution
from ppmle.fitting.starts import usable_start
from ppmle.optimize.certificate import is_parabolic
from ppmle.optimize.trust_region import rounding

# Under separation the decrement only falls by a factor of 0.6 a step, so it cannot reach
# _NEAR in this many. One more step from _NEAR leaves an error of about its square.
_MOST_STEPS, _NEAR = 10, 1e-5
# A curvature below this share of the original one may be a direction that the data have lost.
_WEAK = 1e-3


def refit(problem: Problem, warm: Solution) -> Solution | None:
    """The diagnosed maximum near ``warm``, or None if the search fails."""
    if (found := _by_newton(problem, warm)) is not None:
        return found
    try:
        is_usable = problem.likelihood.value(warm.point) > -np.inf
        start = warm.point if is_usable else usable_start(problem, None)
        return solve_restricted(problem, start, starts=1)
    except (SearchFailed, ModelError):
        return None


def lightened(solution: Solution) -> Solution:
    """Without the steps of its search, except the first, which tells what has moved."""
    return replace(solution, path=solution.path[:1], peaks=())


def _by_newton(problem: Problem, warm: Solution) -> Solution | None:
    """Plain Newton steps. Anything but quick convergence to an inner maximum gives None."""
    likelihood, box, basis = problem.likelihood, problem.box, warm.observed_root
    is_free = basis.shape[1] == box.free.sum() and not problem.conditions
    if not (warm.is_regular and is_free and basis.size):
        return None
    x, previous = warm.point, -np.inf
    for _ in range(_MOST_STEPS):
        value, score, information = likelihood.expand(x, basis)
        if not np.isfinite(value + score.sum() + information.sum()):
            return None
        bends, axes = np.linalg.eigh(information)
        if bends[0] < _WEAK or value < previous - rounding(value):
            return None
        change = axes / np.sqrt(bends)
        root, pull = basis @ change, score @ change
        x, previous, decrement = x + root @ pull, value, float(np.linalg.norm(pull))
        if not box.contains(x) or box.touching(x).any():
            return None
        if decrement < _NEAR:
            value += decrement**2 / 2
            is_peak = is_parabolic(likelihood, x, value, root[:, 0], decrement**2, box)
            return Solution.regular(x, value, root) if is_peak else None
    return None
