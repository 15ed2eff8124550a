"""From a start to a diagnosed maximum: enumeration, the search, and more starts if need be."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from ppmle.arrays import Seed, Vector, axes
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.budget import Budget
from ppmle.optimize.diagnosis.examine import examine, first_ascent
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.quadratic import is_indefinite
from ppmle.optimize.local.search import LAST_STEP, Ascent
from ppmle.optimize.multistart.enumeration import best_choice, find_choices, jumping
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.multistart.starts import try_starts
from ppmle.optimize.multistart.variance_profiles import sweep
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import NEGLIGIBLE_LOGLIK, TIED_LOGLIK

# Default counts of starts. They do not depend on the number of rows.
_FEWEST_STARTS, _STARTS, _MIXTURE_STARTS = 4, 9, 21
_MANY_ROWS = 10_000


def solve_in_box(
    objective: Objective, start: Vector, starts: int | None, random_seed: Seed
) -> Solution:
    """Ignores the conditions. Raises ``SearchFailed`` if no start leads to a diagnosis."""
    if not (choices := find_choices(objective, start)):
        return _from_starts(objective, start, starts, random_seed)
    if (best := best_choice(objective, start, choices)) is None:
        raise SearchFailed("the likelihood is zero at every step", start, -np.inf)
    x, ranges = best
    held = np.array(list(jumping(choices)), dtype=np.intp)
    solution = _from_starts(objective.fixing(held, x[held]), x, starts, random_seed)
    if not held.size:
        return solution
    return replace(
        solution,
        nonsmooth=np.hstack([solution.nonsmooth, axes(x.size, held)]),
        troubles=solution.troubles | {Trouble.STEP: held},
        plateaus={j: ranges[j] for j, found in choices.items() if found.is_level},
    )


def _from_starts(objective: Objective, start: Vector, starts: int | None, seed: Seed) -> Solution:
    if objective.known_limit and (limit := objective.known_limit(objective, start)):
        return limit
    likelihood, box = objective.likelihood, objective.box
    first = first_ascent(objective, start)
    budget = Budget(objective.settings)
    outcome = cache(partial(examine, first, objective.settings, budget))
    # Where more starts are sure to follow, they may spare the long diagnosis of a poor end point.
    is_deferred = (
        starts != 1
        and (objective.is_mixture or objective.n_rows > _MANY_ROWS)
        and likelihood.may_have_several_maxima(first.point, box.unlimited)
        and not is_maximum(first)
    )
    end = None if is_deferred else outcome()
    solution = None if isinstance(end, SearchFailed) else end
    if solution and solution.loglik > -TIED_LOGLIK and likelihood.is_probability:
        return solution  # The data are all but certain, so no other maximum can be higher.
    count, may_stop = (
        _default_starts(objective, first, solution) if starts is None else (starts, False)
    )
    found = Maxima(objective, end, budget)
    if is_multistart := count > 1 and box.free.any():
        # Without a seed the starts are still always the same, so that a fit can be repeated.
        rng = np.random.default_rng(0 if seed is None else seed)
        try_starts(first, found, count, rng, may_stop=may_stop)
    if is_deferred:
        found.admit(first)
    sweep(found)
    if solution and solution.is_unbounded and found and found.best.flat.size:
        return solution  # A level place, where a part of the model has vanished, is no rival.
    if found:
        found.require_none_undiagnosed()
        return found.listed() if is_multistart or len(found) > 1 else found.best
    if isinstance(last := outcome(), SearchFailed):
        raise last
    return last


def _default_starts(
    objective: Objective, first: Ascent, outcome: Solution | None
) -> tuple[int, bool]:
    """How many, and whether the first few are enough if they all reach one maximum."""
    box = objective.box
    if outcome is None and first.ran_out and len(first.path) <= _STARTS:
        return 1, False
    if objective.is_mixture:
        return _MIXTURE_STARTS, False
    if outcome is None:
        return _STARTS, False
    if outcome.is_unbounded:
        return _FEWEST_STARTS, False
    has_other_hills = objective.likelihood.may_have_several_maxima(outcome.point, box.unlimited)
    if has_other_hills or objective.periods or _dips_on_the_way(first):
        return _STARTS, False
    is_curved = box.free & ~outcome.flat.any(axis=1)
    is_doubtful = (
        first.saw_negative_curvature
        or Trouble.SINGULAR in outcome.troubles
        # A bound can hold a search where the likelihood is not concave, and so not at its best.
        or (outcome.is_on_boundary and is_indefinite(first.expansion.information, is_curved))
    )
    return _STARTS if is_doubtful else 1, True


def _dips_on_the_way(ascent: Ascent) -> bool:
    """A single hill rises all along the straight line from the start to its top."""
    likelihood, (start, low) = ascent.likelihood, ascent.path[0]
    if (
        ascent.whitening
        and np.abs((ascent.point - start) * ascent.whitening.unit).max() < LAST_STEP
    ):
        return False

    def dips(seen: Likelihood, first: float, last: float) -> bool:
        values = [seen.value(start + t * (ascent.point - start)) for t in (0.25, 0.5, 0.75)]
        return bool((np.diff([first, *values, last]) < -NEGLIGIBLE_LOGLIK).any())

    # A sample of many rows is quick, but its own top lies elsewhere, so all must confirm a dip.
    sample = ascent.sample
    if sample is not None and not dips(sample, sample.value(start), sample.value(ascent.point)):
        return False
    return dips(likelihood, low, ascent.value)
