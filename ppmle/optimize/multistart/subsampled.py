"""Tries the extra starts: on a sample if there are many rows, and then finishes on all of them."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector, irregular
from ppmle.likelihood.protocol import Subsample
from ppmle.optimize.box import jitters
from ppmle.optimize.diagnosis.examine import examine, first_ascent
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.multistart.starts import Multistart, guarded_climb, quickened
from ppmle.optimize.objective import Objective

# On a sample, an end point that is no plain maximum must win by this to be tried on all the rows.
_CLEAR_GAIN = 1.0
# Chance never puts the best maximum this far below another on a drawn sample. Of the maxima that
# are further down, only the first few are finished, to be listed.
_BEYOND_CHANCE, _LISTED = 30.0, 3


def try_starts(
    objective: Objective, first: Ascent, found: Maxima, count: int, rng: np.random.Generator
) -> None:
    """Add the maxima from ``count`` starts, of which the first has been tried."""
    start = first.path[0][0]
    likelihood, settings = objective.likelihood, quickened(objective.settings)
    with np.errstate(all="ignore"):
        if sample := _sample(objective, start, found):
            points = _sample_maxima(objective, sample, start, found, count, rng)
            values = np.array([likelihood.value(x) for x, _ in points])
        # A sample misleads if the other rows lie outside the support that it suggests.
        if not sample or not np.isfinite(values).all():
            Multistart(objective).run(start, found, count, rng)
            return
        for x, reached in (points[k] for k in np.argsort(-values, kind="stable")):
            if ascent := guarded_climb(likelihood, objective.box, settings, x):
                found.admit(replace(ascent, path=first.path[:1] + ascent.path), reached)


def _sample(objective: Objective, start: Vector, found: Maxima) -> Subsample | None:
    """Rows are told apart at two points, between which every coordinate must have an effect."""
    box, nobs = objective.box, int(objective.nobs)
    if found and found.highest.on_support_boundary.size:
        return None  # The extreme rows set the estimate, and a sample would lack them.
    if found and (best := found.highest).is_regular:
        moved = best.point + best.root @ irregular(best.root.shape[1])
        if box.contains(moved):
            return objective.likelihood.subsample(nobs, best.point, moved)
    return objective.likelihood.subsample(nobs, *jitters(box.interior(start), box, (0.1, 0.1)))


def _sample_maxima(
    objective: Objective,
    sample: Subsample,
    start: Vector,
    found: Maxima,
    count: int,
    rng: np.random.Generator,
) -> list[tuple[Vector, int]]:
    """The sample's maxima that are not yet known, and how many starts reached each."""
    box, quiet = objective.box, replace(objective.settings, on_step=None)
    small = replace(objective.seen_as(sample.likelihood), settings=quiet, nobs=sample.size)
    first = examine(small, first_ascent(small, start))
    on_sample = Maxima(small, first)
    # A drawn sample shows the hills less truly, and more starts on it cost little.
    count *= 1 if sample.is_exact else 2
    Multistart(small).run(start, on_sample, count, rng)
    known = maximize(small.likelihood, found.best.point, box, quiet) if found else None
    to_beat = known.value + _CLEAR_GAIN if known else -np.inf
    points = [(ascent.point, 1) for ascent in on_sample.unexplained if ascent.value > to_beat]
    logliks = sorted((solution.loglik for solution, _ in on_sample), reverse=True)
    is_cut = len(logliks) > _LISTED and not sample.is_exact
    floor = min(on_sample.best.loglik - _BEYOND_CHANCE, logliks[_LISTED - 1]) if is_cut else -np.inf
    for solution, reached in on_sample:
        is_plain = solution.is_ordinary
        if known and on_sample.is_at(solution, known.point, known.value):
            # The first search on the sample only repeated the one on all the rows.
            found.tally(found.best.point, found.best.loglik, reached - (solution is first))
        elif solution.loglik >= floor and (is_plain or solution.loglik > to_beat):
            points.append((solution.point, reached))
    return points
