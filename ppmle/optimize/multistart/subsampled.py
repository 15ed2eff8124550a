"""Tries the extra starts: on a sample if there are many rows, and then finishes on all of them."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppmle.arrays import Vector, irregular
from ppmle.likelihood.subsample import Sample, sample_of
from ppmle.optimize.box import jitters
from ppmle.optimize.diagnosis.examine import examine
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.multistart.starts import Multistart, guarded_climb, quickened
from ppmle.optimize.solution import SearchFailed, Solution, Trouble
from ppmle.problem.mixture_starts import mixture_starts
from ppmle.problem.problem import Problem
from ppmle.problem.starts import unstuck

# On a sample, an end point that is no plain maximum must win by this to be tried on all the rows.
_CLEAR_GAIN = 1.0
# Chance never puts the best maximum this far below another on a drawn sample. Of the maxima that
# are further down, only the first few are finished, to be listed.
_BEYOND_CHANCE, _LISTED = 30.0, 3


def first_ascent(problem: Problem, start: Vector) -> Ascent:
    likelihood, box, settings = problem.likelihood, problem.box, problem.settings
    first = maximize(likelihood, start, box, settings)
    if first.frame is None and len(first.path) == 1:
        return maximize(likelihood, unstuck(likelihood, start, box), box, settings)
    return first


def examined(problem: Problem, ascent: Ascent) -> Solution | SearchFailed:
    try:
        return examine(problem.likelihood, ascent, problem.box, problem.settings)
    except SearchFailed as failure:
        return failure


def usable(outcome: Solution | SearchFailed) -> Solution | None:
    return outcome if isinstance(outcome, Solution) else None


def try_starts(
    problem: Problem, first: Ascent, found: Maxima, count: int, rng: np.random.Generator
) -> None:
    """Add the maxima from ``count`` starts, of which the first has been tried."""
    start, nobs = first.path[0][0], problem.nobs or problem.n_rows
    likelihood, settings = problem.likelihood, quickened(problem.settings)
    with np.errstate(all="ignore"):
        if sample := _sample(problem, start, found):
            points = _scouted(problem, sample, start, found, count, rng)
            values = np.array([likelihood.value(x) for x, _ in points])
        # A sample misleads if the other rows lie outside the support that it suggests.
        if not sample or not np.isfinite(values).all():
            _multistart(problem, nobs).run(start, found, count, rng)
            return
        for x, reached in (points[k] for k in np.argsort(-values, kind="stable")):
            if ascent := guarded_climb(likelihood, problem.box, settings, x):
                found.admit(replace(ascent, path=first.path[:1] + ascent.path), reached)


def _multistart(problem: Problem, nobs: float) -> Multistart:
    is_suggestive = problem.is_mixture and not problem.conditions
    suggest = partial(mixture_starts, problem) if is_suggestive else None
    return Multistart(
        problem.likelihood, problem.box, problem.settings, nobs, suggest, problem.workers
    )


def _sample(problem: Problem, start: Vector, found: Maxima) -> Sample | None:
    """Rows are told apart at two points, between which every coordinate must have an effect."""
    box, nobs = problem.box, problem.nobs or problem.n_rows
    if found and Trouble.WALL in found.highest.troubles:
        return None  # The extreme rows set the estimate, and a sample would lack them.
    if found and (best := found.highest).is_regular:
        moved = best.point + best.root @ irregular(best.root.shape[1])
        if box.contains(moved):
            return sample_of(problem.likelihood, nobs, best.point, moved)
    return sample_of(problem.likelihood, nobs, *jitters(box.interior(start), box, (0.1, 0.1)))


def _scouted(
    problem: Problem,
    sample: Sample,
    start: Vector,
    found: Maxima,
    count: int,
    rng: np.random.Generator,
) -> list[tuple[Vector, int]]:
    """The sample's maxima that are not yet known, and how many starts reached each."""
    box, quiet = problem.box, replace(problem.settings, on_step=None)
    small = replace(problem, likelihood=sample.likelihood, settings=quiet)
    first = usable(examined(small, first_ascent(small, start)))
    scouted = Maxima(small, first)
    # A drawn sample shows the hills less truly, and more starts on it cost little.
    count *= 1 if sample.is_exact else 2
    _multistart(small, sample.size).run(start, scouted, count, rng)
    known = maximize(small.likelihood, found.best.point, box, quiet) if found else None
    to_beat = known.value + _CLEAR_GAIN if known else -np.inf
    points = [(ascent.point, 1) for ascent in scouted.unexplained if ascent.value > to_beat]
    heights = sorted((solution.loglik for solution, _ in scouted), reverse=True)
    is_cut = len(heights) > _LISTED and not sample.is_exact
    floor = min(scouted.best.loglik - _BEYOND_CHANCE, heights[_LISTED - 1]) if is_cut else -np.inf
    for solution, reached in scouted:
        is_plain = set(solution.troubles) <= {Trouble.BOUND}
        if known and scouted.is_at(solution, known.point, known.value):
            # The first search on the sample only repeated the one on all the rows.
            found.tally(found.best.point, found.best.loglik, reached - (solution is first))
        elif solution.loglik >= floor and (is_plain or solution.loglik > to_beat):
            points.append((solution.point, reached))
    return points
