"""Climbs from one start, and goes on until the end point is explained."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.diagnosis.asymptote import asymptote
from ppmle.optimize.diagnosis.bounds import inside_of_ridge, off_idle_bounds
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.diagnosis.lines import line_solution
from ppmle.optimize.diagnosis.noise import before_the_noise, has_settled
from ppmle.optimize.diagnosis.nonsmooth import nonsmooth_solution
from ppmle.optimize.diagnosis.ridges import profiled_solution
from ppmle.optimize.diagnosis.separation import separated_solution
from ppmle.optimize.diagnosis.unbounded import is_unbounded, unbounded_solution
from ppmle.optimize.local.certificate import is_maximum, is_vague, pulled_off_bounds
from ppmle.optimize.local.search import LAST_STEP, Ascent, maximize
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import unstuck
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution
from ppmle.tolerances import (
    TIED_LOGLIK,
)

_MOST_ROUNDS = 12
# In standard errors: a distance from the top that a flat likelihood's search may leave.
_STATIONARY = 1e-3


def first_ascent(objective: Objective, start: Vector) -> Ascent:
    likelihood, box, settings = objective.likelihood, objective.box, objective.settings
    first = maximize(likelihood, start, box, settings)
    if first.whitening is None and len(first.path) == 1:
        return maximize(likelihood, unstuck(likelihood, start, box), box, settings)
    return first


def examine(objective: Objective, ascent: Ascent) -> Solution | SearchFailed:
    """The diagnosis of an ascent, or of the better one that it leads to; or why there is none."""
    likelihood, box, settings = objective.likelihood, objective.box, objective.settings
    start = ascent.path[0][0]
    # A diagnosis needs the end point to full precision, whatever a regular fit may stop at.
    precise = replace(
        settings, method="newton", tolerance=min(settings.tolerance, Settings.tolerance)
    )
    with np.errstate(all="ignore"):
        for round_ in range(_MOST_ROUNDS):
            ascent = off_idle_bounds(likelihood, ascent, box)
            try:
                solution = _diagnosis(likelihood, ascent, box, start, settings, round_)
                solution = replace(solution, path=tuple(ascent.path))
                if not solution.is_unbounded:
                    solution = solution.with_bounds(np.flatnonzero(box.touching(solution.point)))
                _look_past_infinity(likelihood, solution, box)
                if (
                    not round_
                    and (inside := inside_of_ridge(likelihood, solution, box)) is not None
                ):
                    start = inside
                    raise HigherPoint(inside)
            except HigherPoint as higher:
                further = maximize(likelihood, higher.point, box, precise)
                ascent = replace(further, path=ascent.path + further.path)
            except SearchFailed as failure:
                return failure
            else:
                return solution
    return SearchFailed("the likelihood was still rising", ascent.point, ascent.value)


def _diagnosis(
    likelihood: Likelihood, ascent: Ascent, box: Box, start: Vector, settings: Settings, round_: int
) -> Solution:
    """Tries each diagnosis in turn. A new one goes here, or in ``_flat_solution``."""
    if is_maximum(likelihood, ascent, box, settings.tolerance):
        limit = asymptote(likelihood, ascent, box) if is_vague(likelihood, ascent, box) else None
        return limit or _finished(ascent, box)
    if (earlier := before_the_noise(likelihood, ascent, box)) is not None:
        if limit := asymptote(likelihood, earlier, box, to_beat=ascent.value):
            return limit
        if has_settled(earlier, box):
            return _flat_solution(FlatEnd(likelihood, earlier, box, start, slack=TIED_LOGLIK))
    if is_unbounded(likelihood, ascent, box):
        return unbounded_solution(likelihood, ascent, box)
    if ascent.ran_out and settings.max_iterations < Settings.max_iterations:
        reason = f"it reached max_iterations={settings.max_iterations}"
        raise SearchFailed(reason, ascent.point, ascent.value)
    if round_ == 0 and settings.tolerance > Settings.tolerance:
        raise HigherPoint(ascent.point)
    if round_ < 4 and (nonsmooth := nonsmooth_solution(likelihood, ascent, box)) is not None:
        if not isinstance(nonsmooth, Solution):
            there = likelihood.expand(nonsmooth)
            further = Ascent(nonsmooth, there, None, [*ascent.path, (nonsmooth, there.value)])
            if limit := asymptote(likelihood, further, box):
                return limit
            raise HigherPoint(nonsmooth)
        last = replace(ascent, point=nonsmooth.point, expansion=likelihood.expand(nonsmooth.point))
        if is_unbounded(likelihood, last, box):
            return unbounded_solution(likelihood, last, box)
        return nonsmooth
    if pulled_off_bounds(ascent, box).any():
        raise HigherPoint(box.interior(ascent.point))
    return _flat_solution(FlatEnd(likelihood, ascent, box, start))


def _flat_solution(end: FlatEnd) -> Solution:
    """Raises ``HigherPoint`` if the search should go on from elsewhere."""
    if found := line_solution(end) or separated_solution(end):
        return found
    ascent, whitening = end.ascent, end.ascent.whitening
    is_stationary = whitening is not None and whitening.decrement <= _STATIONARY
    # A maximum that rounding keeps just off a bound fails its certificate, but is on no ridge.
    if not end.flat.size and is_stationary and whitening and not whitening.is_ill_conditioned:
        return end.undiagnosed
    if end.involved.size != 1 and (found := asymptote(end.likelihood, ascent, end.box)):
        return found
    if end.flat.size:
        return profiled_solution(end)
    if not is_stationary:
        raise SearchFailed("the likelihood still has a slope there", ascent.point, ascent.value)
    return end.undiagnosed


def _look_past_infinity(likelihood: Likelihood, solution: Solution, box: Box) -> None:
    """A ridge that nears its limit as 1 / x rises further at -x, where the priors allow that."""
    running, top = np.isinf(solution.limit), solution.loglik
    below = [x for x, value in solution.path if value < top - TIED_LOGLIK]
    for x in [*solution.trail[:1], *below[-1:]] if running.any() else ():
        mirrored = np.where(running, -x, x)
        if box.contains(mirrored) and top + TIED_LOGLIK / 2 < likelihood.value(mirrored) < np.inf:
            raise HigherPoint(mirrored)


def _finished(ascent: Ascent, box: Box) -> Solution:
    """The last Newton step is free, and too small to change the information."""
    assert ascent.whitening is not None
    whitening = ascent.whitening
    point = ascent.point + whitening.cov_factor @ whitening.score
    if (
        whitening.decrement < LAST_STEP
        and (box.touching(box.clip(point)) == box.touching(ascent.point)).all()
    ):
        return Solution.regular(
            point, ascent.value + whitening.decrement**2 / 2, whitening.cov_factor
        )
    return Solution.regular(ascent.point, ascent.value, whitening.cov_factor)
