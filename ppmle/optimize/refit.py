"""From a known maximum to that of other data, or under a further restriction."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.search import maximize
from ppmle.optimize.multistart.enumeration import cells, find_choices
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import repaired
from ppmle.optimize.solution import HigherPoint, Peak, SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.warm.climb import repaired_start
from ppmle.optimize.warm.newton import by_newton
from ppmle.optimize.warm.variances import past_variances
from ppmle.tolerances import (
    NEGLIGIBLE_LOGLIK,
    TIED_LOGLIK,
)

# In log-likelihood: a maximum this far below the best is in no interval.
_IRRELEVANT = 50.0
# Two labellings of one maximum give each row the same log-likelihood, to within this.
_SAME_ROW = 1e-2
# Multiples of a coordinate's size, one of which stands for infinity.
_FAR = (1e1, 1e2, 1e4, 1e8)
# Enough to tell which maximum a climb leads to.
_SCREENING = Settings(tolerance=1e-3)


def refit(objective: Objective, warm: Solution, first: Expansion | None = None) -> Solution | None:
    """The diagnosed maximum near ``warm``, or None if the search fails.

    ``first`` is the expansion at ``warm`` along its observed covariance's factor, if known.
    """
    if (found := by_newton(objective, warm, first)) is not None:
        return past_variances(objective, found)
    # On the edge of the support a search cannot take its first step, so it starts afresh.
    if not warm.on_support_boundary.size and objective.likelihood.value(warm.point) > -np.inf:
        with suppress(SearchFailed, ModelError):
            return solve(objective, warm.point, starts=1)
    with suppress(SearchFailed, ModelError):
        box = objective.box
        initial = box.inside_or_centre(objective.initial()) if objective.initial else box.centre
        if (start := repaired(objective.likelihood, initial, box)) is not None:
            return solve(objective, start, starts=1)
    return None


def refit_restricted(
    restricted: Objective, full: Objective, fitted: Solution, guess: Vector
) -> Solution | None:
    """The maximum within a part of ``full``'s space; None if the data are impossible there.

    Raises ``SearchFailed``, or ``HigherPoint`` if it is above ``fitted``.
    """

    def is_usable(x: Vector) -> bool:
        return bool(restricted.conditions) or restricted.likelihood.value(x) > -np.inf

    found, failure = [], None
    for start in (guess, restricted.box.clip(fitted.path[0][0])):
        if (x := start if is_usable(start) else repaired_start(restricted, start)) is None:
            continue
        try:
            found.append(solve(restricted, x))
        except SearchFailed as error:
            failure = error
        if found and fitted.is_regular:
            break
    for peak in other_maxima(full, fitted):
        x = restricted.box.clip(peak.point)
        if is_usable(x) and all(peak.loglik > solution.loglik for solution in found):
            with suppress(SearchFailed, ModelError):
                found.append(solve(restricted, x, starts=1))
    if failure is not None and not found:
        raise failure
    best = max(found, key=lambda solution: solution.loglik, default=None)
    if best is not None and best.loglik > fitted.loglik + NEGLIGIBLE_LOGLIK:
        raise HigherPoint(best.point)
    return best


def refit_steps(
    objective: Objective, fitted: Solution, floor: float
) -> Iterator[tuple[Box, Solution]]:
    """For a likelihood with steps, the box and the maximum of each one that is above the floor."""
    likelihood, box = objective.likelihood, objective.box
    choices = {
        j: found for j, found in find_choices(objective, fitted.point).items() if found.jumps
    }
    for cell in cells(box, choices):
        if not np.isfinite(likelihood.value(start := cell.entered(fitted.point))):
            continue
        # Leaving out the conditions can only raise the maximum, so this screen loses nothing.
        if maximize(likelihood, start, cell.box, _SCREENING).value < floor - NEGLIGIBLE_LOGLIK:
            continue
        try:
            best = solve(replace(objective, box=cell.box), start, starts=1)
        except ModelError:  # The constraints exclude this step.
            continue
        # The first and the last plateau go on to the bounds.
        plateaus = {
            j: (
                box.lower[j] if ends is choices[j].ranges[0] else ends[0],
                box.upper[j] if ends is choices[j].ranges[-1] else ends[1],
            )
            for j, ends in cell.ranges.items()
            if choices[j].is_level and ends[0] < ends[1]
        }
        if best.loglik > floor:
            yield cell.box, replace(best, plateaus=plateaus)


def other_maxima(objective: Objective, solution: Solution) -> list[Peak]:
    """The other maxima but for spikes, each in the labelling that is nearest to the estimate."""
    peaks = [
        replace(peak, point=_finite_point(objective, solution, peak.point))
        for peak in solution.peaks[1:]
        if not peak.remark and peak.loglik > solution.loglik - _IRRELEVANT
    ]
    peaks.sort(key=lambda peak: np.linalg.norm((peak.point - solution.point) / solution.units))
    kept = [Peak(solution.point, solution.loglik, 1)]
    for peak in peaks:
        tied = (other.point for other in kept if abs(other.loglik - peak.loglik) < TIED_LOGLIK)
        if not any(_is_relabelling(objective, x, peak.point) for x in tied):
            kept.append(peak)
    return kept[1:]


def _finite_point(objective: Objective, solution: Solution, limit: Vector) -> Vector:
    x = np.where(np.isnan(limit), solution.point, limit)
    if np.isfinite(x).all():
        return x
    size = np.maximum(np.abs(solution.point), solution.units) * np.sign(x)
    stand_ins = (np.where(np.isinf(x), times * size, x) for times in _FAR)
    return max(stand_ins, key=objective.likelihood.value)


def _is_relabelling(objective: Objective, x: Vector, other: Vector) -> bool:
    """Whether two points give every observation the same likelihood."""

    def agrees(part: Likelihood) -> bool:
        return np.allclose(part.pointwise(x), part.pointwise(other), 0, _SAME_ROW)

    try:
        return all(objective.likelihood.map_blocks(agrees))
    except ModelError:
        return True
