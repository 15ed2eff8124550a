"""Climbs from one start, and goes on until the end point is explained."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.fitting.diagnosis.exploring import HigherPoint
from ppmle.fitting.diagnosis.flatness import Flatness
from ppmle.fitting.diagnosis.rough import rough_solution
from ppmle.fitting.diagnosis.unbounded import is_unbounded, unbounded_solution
from ppmle.fitting.solution import SearchFailed, Solution, Trouble
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.certificate import is_maximum, noise_at, pulled_off_bounds
from ppmle.optimize.quadratic import made_positive, newton_step
from ppmle.optimize.search import LAST_STEP, Ascent, Settings, maximize

_MOST_ROUNDS = 12
_SETTLED = 1e-4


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
            ascent = _off_idle_bounds(likelihood, ascent, box)
            try:
                solution = _diagnosis(likelihood, ascent, box, start, settings, round_)
            except HigherPoint as higher:
                further = maximize(likelihood, higher.point, box, precise)
                ascent = replace(further, path=ascent.path + further.path)
            else:
                return _with_bounds(replace(solution, path=tuple(ascent.path)), box)
    raise SearchFailed("the likelihood was still rising", ascent.point, ascent.value)


def _diagnosis(
    likelihood: Likelihood, ascent: Ascent, box: Box, start: Vector, settings: Settings, round_: int
) -> Solution:
    if is_maximum(likelihood, ascent, box, settings.tolerance):
        assert ascent.frame is not None
        return _finished(ascent, box)
    if (earlier := _before_the_noise(likelihood, ascent, box)) is not None:
        return Flatness(likelihood, earlier, box, start, slack=_SETTLED).solution()
    if is_unbounded(likelihood, ascent, box):
        return unbounded_solution(likelihood, ascent, box)
    if ascent.ran_out and settings.max_iterations < Settings.max_iterations:
        reason = f"it reached max_iterations={settings.max_iterations}"
        raise SearchFailed(reason, ascent.point, ascent.value)
    if round_ == 0 and settings.tolerance > Settings.tolerance:
        raise HigherPoint(ascent.point)
    if round_ < 4 and (rough := rough_solution(likelihood, ascent, box)) is not None:
        if not isinstance(rough, Solution):
            raise HigherPoint(rough)
        last = replace(ascent, point=rough.point, expansion=likelihood.expand(rough.point))
        if is_unbounded(likelihood, last, box):
            return unbounded_solution(likelihood, last, box)
        return rough
    if pulled_off_bounds(ascent, box).any():
        raise HigherPoint(box.interior(ascent.point))
    return Flatness(likelihood, ascent, box, start).solution()


def _before_the_noise(likelihood: Likelihood, ascent: Ascent, box: Box) -> Ascent | None:
    """Where the climb had all but ended, if it went on into values that are only rounding error.

    A density written as a difference of huge terms can seem to rise past its own supremum.
    """
    if (final := noise_at(likelihood, ascent.point, box)) < 1e-6:
        return None
    for k in reversed(range(len(ascent.path))):
        x = ascent.path[k][0]
        if noise_at(likelihood, x, box) < min(final / 100, 1e-6):
            free = box.free & ~box.touching(x)
            here = likelihood.expand(x)
            curvature = made_positive(np.nan_to_num(here.information[np.ix_(free, free)]))[0]
            step = newton_step(here.score[free], curvature)
            if step is None or not step @ here.score[free] < 10 * _SETTLED:
                return None
            return replace(ascent, point=x, expansion=here, frame=None, path=ascent.path[: k + 1])
    return None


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


def _off_idle_bounds(likelihood: Likelihood, ascent: Ascent, box: Box) -> Ascent:
    """A coordinate that has no effect is not on a boundary, wherever the search left it."""
    x, inner = ascent.point, box.interior(ascent.point, 0.5)
    idle = box.touching(x) & ~(np.abs(ascent.expansion.score * (inner - x)) > 1e-9)
    moved = False
    for j in np.flatnonzero(idle)[:50]:
        # With one bound only, the coordinate's units are unknown.
        stretches = [1.0] if np.isfinite(box.upper[j] - box.lower[j]) else [1.0, 1e8, 1e16]
        trials = [x + (np.arange(x.size) == j) * (inner - x) * k for k in stretches]
        floor = ascent.value - 1e-10 * (1 + abs(ascent.value))
        if all(likelihood.value(trial) > floor for trial in trials):
            x, moved = trials[0], True
    return replace(ascent, point=x, expansion=likelihood.expand(x), frame=None) if moved else ascent


def _with_bounds(solution: Solution, box: Box) -> Solution:
    if Trouble.UNBOUNDED in solution.troubles:
        return solution
    tending = solution.troubles.get(Trouble.BOUND, np.zeros(0, dtype=np.intp))
    held = np.union1d(np.flatnonzero(box.touching(solution.point)), tending)
    if not held.size:
        return solution
    return replace(solution, troubles=solution.troubles | {Trouble.BOUND: held})
