"""Climbs from one start, and goes on until the end point is explained."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.diagnosis.asymptote import asymptote
from ppmle.optimize.diagnosis.bounds import inside_of_ridge, off_idle_bounds
from ppmle.optimize.diagnosis.flatness import Flatness
from ppmle.optimize.diagnosis.noise import SETTLED, before_the_noise, has_settled
from ppmle.optimize.diagnosis.nonsmooth import rough_solution
from ppmle.optimize.diagnosis.unbounded import is_unbounded, unbounded_solution
from ppmle.optimize.local.certificate import is_maximum, is_vague, pulled_off_bounds
from ppmle.optimize.local.search import LAST_STEP, Ascent, maximize
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import unstuck
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution

_MOST_ROUNDS = 12


def first_ascent(objective: Objective, start: Vector) -> Ascent:
    likelihood, box, settings = objective.likelihood, objective.box, objective.settings
    first = maximize(likelihood, start, box, settings)
    if first.frame is None and len(first.path) == 1:
        return maximize(likelihood, unstuck(likelihood, start, box), box, settings)
    return first


def examined(objective: Objective, ascent: Ascent) -> Solution | SearchFailed:
    try:
        return examine(objective.likelihood, ascent, objective.box, objective.settings)
    except SearchFailed as failure:
        return failure


def usable(outcome: Solution | SearchFailed) -> Solution | None:
    return outcome if isinstance(outcome, Solution) else None


def examine(likelihood: Likelihood, ascent: Ascent, box: Box, settings: Settings) -> Solution:
    """The diagnosis of an ascent, or of the better one that it leads to.

    Raises ``SearchFailed`` if the point is no maximum and nothing explains why.
    """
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
            else:
                return solution
    raise SearchFailed("the likelihood was still rising", ascent.point, ascent.value)


def _diagnosis(
    likelihood: Likelihood, ascent: Ascent, box: Box, start: Vector, settings: Settings, round_: int
) -> Solution:
    if is_maximum(likelihood, ascent, box, settings.tolerance):
        limit = asymptote(likelihood, ascent, box) if is_vague(likelihood, ascent, box) else None
        return limit or _finished(ascent, box)
    if (earlier := before_the_noise(likelihood, ascent, box)) is not None:
        if limit := asymptote(likelihood, earlier, box, to_beat=ascent.value):
            return limit
        if has_settled(earlier, box):
            return Flatness(likelihood, earlier, box, start, slack=SETTLED).solution()
    if is_unbounded(likelihood, ascent, box):
        return unbounded_solution(likelihood, ascent, box)
    if ascent.ran_out and settings.max_iterations < Settings.max_iterations:
        reason = f"it reached max_iterations={settings.max_iterations}"
        raise SearchFailed(reason, ascent.point, ascent.value)
    if round_ == 0 and settings.tolerance > Settings.tolerance:
        raise HigherPoint(ascent.point)
    if round_ < 4 and (rough := rough_solution(likelihood, ascent, box)) is not None:
        if not isinstance(rough, Solution):
            there = likelihood.expand(rough)
            further = Ascent(rough, there, None, [*ascent.path, (rough, there.value)])
            if limit := asymptote(likelihood, further, box):
                return limit
            raise HigherPoint(rough)
        last = replace(ascent, point=rough.point, expansion=likelihood.expand(rough.point))
        if is_unbounded(likelihood, last, box):
            return unbounded_solution(likelihood, last, box)
        return rough
    if pulled_off_bounds(ascent, box).any():
        raise HigherPoint(box.interior(ascent.point))
    return Flatness(likelihood, ascent, box, start).solution()


def _look_past_infinity(likelihood: Likelihood, solution: Solution, box: Box) -> None:
    """A ridge that nears its limit as 1 / x rises further at -x, where the priors allow that."""
    running, top = np.isinf(solution.limit), solution.loglik
    below = [x for x, value in solution.path if value < top - SETTLED]
    for x in [*solution.trail[:1], *below[-1:]] if running.any() else ():
        mirrored = np.where(running, -x, x)
        if box.contains(mirrored) and top + SETTLED / 2 < likelihood.value(mirrored) < np.inf:
            raise HigherPoint(mirrored)


def _finished(ascent: Ascent, box: Box) -> Solution:
    """The last Newton step is free, and too small to change the information."""
    assert ascent.frame is not None
    frame = ascent.frame
    point = ascent.point + frame.root @ frame.score
    if (
        frame.decrement < LAST_STEP
        and (box.touching(box.clip(point)) == box.touching(ascent.point)).all()
    ):
        return Solution.regular(point, ascent.value + frame.decrement**2 / 2, frame.root)
    return Solution.regular(ascent.point, ascent.value, frame.root)
