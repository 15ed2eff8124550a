"""From a cold start to the diagnosed maximum."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppmle.arrays import Seed, Vector, replaced
from ppmle.optimize.constrained.search import best_ascent, diagnosed
from ppmle.optimize.diagnosis.unbounded import has_collapsed
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import maximize
from ppmle.optimize.local.secant import Approach as Approach
from ppmle.optimize.local.secant import secant_approach
from ppmle.optimize.multistart.screening import Screening
from ppmle.optimize.multistart.search import solve_in_box
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.solution import Peak, SearchFailed, Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import SCREENING_DISTANCE, SEARCH_ERROR_LOGLIK, TIED_LOGLIK

# So near that the information at the end serves for the last Newton step too.
_NEAR = 3e-7
_STARTS = 4  # A likelihood that is not concave in the coefficients gets this many starts.
# In standard errors.
_CLEAR_OF_ZERO = 3.0
_BRIEF = Settings(tolerance=SCREENING_DISTANCE, max_iterations=100)


def solve(
    objective: Objective, start: Vector, *, starts: int | None = None, random_seed: Seed = None
) -> Solution:
    """By default it tries more starts only if it sees reason to. Raises ``SearchFailed``."""
    if not objective.conditions:
        return solve_in_box(objective, start, starts, random_seed)
    constrained, ascent = best_ascent(objective, objective.box.clip(start), is_thorough=starts != 1)
    return diagnosed(objective, constrained, ascent, starts, random_seed)


def nearest_peak(objective: Objective, start: Vector, settings: Settings = _BRIEF) -> Peak:
    """The top of the hill that a point is on, with no regard for conditions and no diagnosis."""
    ascent = maximize(objective.likelihood, start, objective.box, settings)
    return Peak(ascent.point, ascent.value, 1)


def solve_by_gradients(
    objective: Objective,
    start: Vector,
    starts: int | None,
    random_seed: Seed,
    approached: Approach | None = None,
) -> Solution:
    """For when a Hessian costs a score for each coordinate: ``approach``, and then ``solve``."""

    def solved(x: Vector, count: int | None = starts) -> Solution:
        return solve(objective, x, starts=count, random_seed=random_seed)

    is_plain = not (objective.conditions or objective.whole_numbers)
    if not is_plain or objective.likelihood.may_have_several_maxima(start, objective.box.free):
        return solved(start)
    if objective.settings.method != "newton" or (starts or 1) > 1:
        return solved(start)
    path, was_convex = approached or approach(objective, start)
    if has_collapsed(objective.likelihood, objective.box, path[-1][0]):
        return solved(start)
    is_doubtful = was_convex and starts is None
    try:
        solution = solved(path[-1][0], _STARTS if is_doubtful else starts)
    except SearchFailed:
        return solved(start)
    is_settled = solution.is_ordinary or _is_collinear(objective, solution, start)
    if not (is_settled or _is_near_maximum(objective, path[-1][0])):
        # The diagnosis reads a runaway from the way that its own search came.
        has_agreed = starts is None and len(solution.peaks) < 2
        return _better(solved(start, 1 if has_agreed else starts), solution)
    solution = replace(solution, path=(*path[:-1], *solution.path))
    for mirrored in _mirror_images(objective, solution):
        end = Screening(objective.likelihood, objective.box, solution.loglik)(mirrored)
        if end and end.value > solution.loglik + SEARCH_ERROR_LOGLIK:
            with suppress(SearchFailed):
                solution = _better(solution, solved(mirrored, 1))
    return solution


def _is_collinear(objective: Objective, solution: Solution, start: Vector) -> bool:
    """Whether its only trouble is a line that is level at the start too, as no runaway is."""
    if not (solution.has_only(Trouble.LINE) and solution.trail):
        return False
    moved, loglik = start + solution.trail[-1] - solution.point, objective.likelihood.value
    return objective.box.contains(moved) and abs(loglik(moved) - loglik(start)) < TIED_LOGLIK


def _is_near_maximum(objective: Objective, x: Vector) -> bool:
    """Then a search from another start found the trouble, and its own way was read."""
    return is_maximum(maximize(objective.likelihood, x, objective.box, _BRIEF))


def _better(first: Solution, second: Solution) -> Solution:
    return second if second.loglik > first.loglik + SEARCH_ERROR_LOGLIK else first


def approach(objective: Objective, start: Vector) -> Approach:
    """Climb by quasi-Newton steps, with no regard for the conditions and no diagnosis."""
    box, settings = objective.box, objective.settings
    coefficients = box.unlimited.copy()
    for where, is_log, _ in objective.variances:
        coefficients[where] &= not (is_log or box.bounded[where].any())
    for where in objective.cholesky_factors:
        coefficients[where] = False  # Far out, even a complete sample's is not concave in these.
    near = replace(settings, tolerance=max(_NEAR, settings.tolerance))
    return secant_approach(objective.likelihood, start, box, near, coefficients)


def _mirror_images(objective: Objective, solution: Solution) -> Iterator[Vector]:
    """A singular covariance often has another maximum with its correlations reversed."""
    x, se = solution.point, solution.se
    touching = np.isin(np.arange(x.size), solution.on_bounds)
    for where in objective.cholesky_factors:
        rows, columns = np.tril_indices(int(np.sqrt(2 * (where.stop - where.start))))
        if rows.size != where.stop - where.start:
            continue
        for column in np.unique(columns) if touching[where].any() else ():
            below = where.start + np.flatnonzero((columns == column) & (rows > column))
            if x[below].any():
                image = replaced(x, below, -x[below])
                # Near zero, the diagonal would only lead back to the maximum that is known.
                diagonal = where.start + np.flatnonzero((columns == column) & (rows == column))
                image[diagonal] = np.maximum(x, _CLEAR_OF_ZERO * se)[diagonal]
                yield objective.box.clip(image)
