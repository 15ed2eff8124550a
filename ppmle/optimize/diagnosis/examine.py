"""Climbs from one start, and goes on until the end point is explained."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.budget import Budget, OutOfBudget
from ppmle.optimize.diagnosis.asymptote import asymptote
from ppmle.optimize.diagnosis.bounds import inside_of_ridge, off_idle_bounds
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.diagnosis.lines import line_solution, separated_solution
from ppmle.optimize.diagnosis.noise import before_the_noise, has_settled
from ppmle.optimize.diagnosis.nonsmooth import nonsmooth_solution
from ppmle.optimize.diagnosis.ridges import overparametrised_solution, profiled_solution
from ppmle.optimize.diagnosis.unbounded import (
    has_collapsed,
    is_unbounded,
    spike_ahead,
    unbounded_solution,
)
from ppmle.optimize.local.certificate import is_maximum, is_vague, pulled_off_bounds
from ppmle.optimize.local.search import LAST_STEP, Ascent, maximize
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import off_singularity
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution, Undiagnosed
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import NEAR_TOP_DISTANCE, TIED_LOGLIK

_MOST_ROUNDS = 12


def first_ascent(objective: Objective, start: Vector) -> Ascent:
    likelihood, box, settings = objective.likelihood, objective.box, objective.settings
    first = maximize(likelihood, start, box, settings, spike_ahead)
    if first.whitening is None and len(first.path) == 1:
        return maximize(likelihood, off_singularity(likelihood, start, box), box, settings)
    return first


@np.errstate(all="ignore")
def examine(
    ascent: Ascent, settings: Settings, budget: Budget | None = None
) -> Solution | SearchFailed:
    """The diagnosis of an ascent, or of the better one that it leads to; or why there is none."""
    likelihood, box, start = ascent.likelihood, ascent.box, ascent.start
    # A diagnosis needs the end point to full precision, whatever a regular fit may stop at.
    tolerance = min(settings.tolerance, Settings.tolerance)
    precise = replace(settings, method="newton", tolerance=tolerance)
    budget = budget or Budget(settings)
    with suppress(OutOfBudget), budget.enforced():
        for round_ in range(_MOST_ROUNDS):
            ascent = off_idle_bounds(ascent)
            try:
                solution = replace(
                    _diagnosis(ascent, start, settings, round_), path=tuple(ascent.path)
                )
                if not solution.is_unbounded:
                    solution = solution.with_bounds(np.flatnonzero(box.touching(solution.point)))
                _look_past_infinity(likelihood, solution, box)
                if round_ or (inside := inside_of_ridge(likelihood, solution, box)) is None:
                    return solution
                x = start = inside
            except HigherPoint as higher:
                x = higher.point
            except SearchFailed as failure:
                return failure
            further = maximize(likelihood, x, box, precise, spike_ahead)
            ascent = replace(further, path=ascent.path + further.path)
        return SearchFailed("the likelihood was still rising", ascent.point, ascent.value)
    reason = (
        f"it ended where the likelihood does not clearly fall, and after {budget.total:,} more "
        "evaluations it is still not known whether that is a maximum, a ridge, or the way to a "
        "higher point"
    )
    return Undiagnosed(reason, ascent.point, ascent.value)


def _diagnosis(ascent: Ascent, start: Vector, settings: Settings, round_: int) -> Solution:
    """Tries each diagnosis in turn. A new one goes here, or in ``_flat_solution``."""
    if is_maximum(ascent, settings.tolerance):
        return (is_vague(ascent) and asymptote(ascent)) or _finished(ascent)
    if not ascent.likelihood.is_probability and has_collapsed(
        ascent.likelihood, ascent.box, ascent.point
    ):
        return unbounded_solution(ascent)
    if earlier := before_the_noise(ascent):
        if limit := asymptote(earlier, to_beat=ascent.value):
            return limit
        if has_settled(earlier):
            return _flat_solution(FlatEnd(earlier, start, slack=TIED_LOGLIK))
    if is_unbounded(ascent):
        return unbounded_solution(ascent)
    is_cut_short = ascent.ran_out and not ascent.has_stalled
    if is_cut_short and settings.max_iterations < Settings.max_iterations:
        reason = f"it reached max_iterations={settings.max_iterations}"
        raise SearchFailed(reason, ascent.point, ascent.value)
    if round_ == 0 and settings.tolerance > Settings.tolerance:
        raise HigherPoint(ascent.point)
    if round_ < 4 and (found := nonsmooth_solution(ascent)) is not None:
        if isinstance(found, Solution):
            last = ascent.moved_to(found.point)
            return unbounded_solution(last) if is_unbounded(last) else found
        last = ascent.moved_to(found)
        path = [*ascent.path, (found, last.value)]
        if limit := asymptote(replace(last, path=path, ran_out=False)):
            return limit
        raise HigherPoint(found)
    if pulled_off_bounds(ascent).any():
        raise HigherPoint(ascent.box.interior(ascent.point))
    return _flat_solution(FlatEnd(ascent, start))


def _flat_solution(end: FlatEnd) -> Solution:
    """Raises ``HigherPoint`` if the search should go on from elsewhere."""
    if found := line_solution(end) or separated_solution(end) or overparametrised_solution(end):
        return found
    whitening = end.whitening
    is_stationary = whitening is not None and whitening.decrement <= NEAR_TOP_DISTANCE
    # A maximum that rounding keeps just off a bound fails its certificate, but is on no ridge.
    if not end.flat.size and is_stationary and whitening and not whitening.is_ill_conditioned:
        return end.undiagnosed
    if end.involved.size != 1 and (found := asymptote(end)):
        return found
    if end.flat.size:
        found = profiled_solution(end)
        # An overflow on a ridge takes one coordinate's information, and stops it like a maximum.
        may_have_overflowed = end.involved.size == 1 and Trouble.SINGULAR in found.troubles
        return (may_have_overflowed and asymptote(end)) or found
    if not is_stationary:
        raise SearchFailed("the likelihood still has a slope there", end.point, end.value)
    return end.undiagnosed


def _look_past_infinity(likelihood: Likelihood, solution: Solution, box: Box) -> None:
    """A ridge that nears its limit as 1 / x rises further at -x, where the priors allow that."""
    running, top = np.isinf(solution.limit), solution.loglik
    below = [x for x, value in solution.path if value < top - TIED_LOGLIK]
    for x in [*solution.trail[:1], *below[-1:]] if running.any() else ():
        mirrored = np.where(running, -x, x)
        if box.contains(mirrored) and top + TIED_LOGLIK / 2 < likelihood.value(mirrored) < np.inf:
            raise HigherPoint(mirrored)


def _finished(ascent: Ascent) -> Solution:
    """The last Newton step is free, and too small to change the information."""
    box, x, value, whitening = ascent.box, ascent.point, ascent.value, ascent.whitening
    assert whitening is not None
    stays_inside = (box.touching(box.clip(x + whitening.step)) == box.touching(x)).all()
    if whitening.decrement < LAST_STEP and stays_inside:
        x, value = x + whitening.step, value + whitening.decrement**2 / 2
    return Solution.regular(x, value, whitening.cov_factor)
