"""From a start to a diagnosed maximum: enumeration, the search, and more starts if need be."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppmle.arrays import Seed, Vector
from ppmle.fitting.diagnosis.examine import examine
from ppmle.fitting.enumeration import best_choice, find_choices
from ppmle.fitting.mixtures import mixture_starts
from ppmle.fitting.multistart import Multistart
from ppmle.fitting.problem import Problem
from ppmle.fitting.solution import SearchFailed, Solution, Trouble, axes
from ppmle.fitting.starts import unstuck
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.quadratic import made_positive
from ppmle.optimize.search import Ascent, maximize

# Default counts of starts. Past the budget, in rows times parameters, there are fewer.
_FEWEST_STARTS, _STARTS, _MIXTURE_STARTS = 4, 9, 21
_BUDGET = 2_000_000


def solve(
    problem: Problem, start: Vector, *, starts: int | None = None, random_seed: Seed = None
) -> Solution:
    """Raises ``SearchFailed`` if no start leads to a maximum or to a diagnosis."""
    likelihood, box, space = problem.likelihood, problem.box, problem.space
    owners = [name for name, where in space.slices.items() for _ in range(where.stop - where.start)]
    choices = find_choices(likelihood, start, box, space.discrete, owners)
    if not choices:
        return _from_starts(problem, start, box, starts, random_seed)
    if (best := best_choice(likelihood, start, box, choices, problem.settings)) is None:
        raise SearchFailed("the likelihood is zero at every step", start, -np.inf)
    x, ranges = best
    held = np.array([j for j, found in choices.items() if found.jumps], dtype=np.intp)
    solution = _from_starts(problem, x, box.fixing(held, x[held]), starts, random_seed)
    if not held.size:
        return solution
    return replace(
        solution,
        rough=np.hstack([solution.rough, axes(x.size, held)]),
        troubles=solution.troubles | {Trouble.STEP: held},
        plateaus={j: ranges[j] for j, found in choices.items() if found.is_level},
    )


def _from_starts(
    problem: Problem, start: Vector, box: Box, starts: int | None, random_seed: Seed
) -> Solution:
    likelihood, settings = problem.likelihood, problem.settings
    first = maximize(likelihood, start, box, settings)
    if first.frame is None and len(first.path) == 1:
        first = maximize(likelihood, unstuck(likelihood, start, box), box, settings)
    outcome, failure = None, None
    try:
        outcome = examine(likelihood, first, box, settings)
    except SearchFailed as error:
        failure = error
    count = _default_starts(problem, first, outcome, box) if starts is None else starts
    if count > 1 and box.free.any():
        # Without a seed the starts are still always the same, so that a fit can be repeated.
        rng = np.random.default_rng(0 if random_seed is None else random_seed)
        suggest = (
            partial(mixture_starts, replace(problem, box=box))
            if _is_mixture(problem) and not problem.conditions
            else None
        )
        multistart = Multistart(likelihood, box, settings, problem.n_rows, suggest, problem.workers)
        outcome = multistart.run(first, outcome, count, rng)
    if outcome is None:
        assert failure is not None
        raise failure
    return outcome


def _default_starts(problem: Problem, first: Ascent, outcome: Solution | None, box: Box) -> int:
    if outcome is None and first.ran_out and len(first.path) <= _STARTS:
        return 1
    is_mixture = _is_mixture(problem)
    affordable = _BUDGET // (problem.n_rows * max(int(box.free.sum()), 1))
    if outcome is None or is_mixture:
        return int(np.clip(affordable, _FEWEST_STARTS, _MIXTURE_STARTS if is_mixture else _STARTS))
    if affordable < 2:
        return 1
    if Trouble.UNBOUNDED in outcome.troubles:
        return min(affordable, _FEWEST_STARTS)
    has_reason = (
        first.saw_negative_curvature
        or Trouble.SINGULAR in outcome.troubles
        or (Trouble.BOUND in outcome.troubles and _is_indefinite(first, box))
        or _dips_on_the_way(problem.likelihood, first)
        or problem.likelihood.may_have_several_maxima(outcome.point, box.free & ~box.bounded)
    )
    return min(affordable, _STARTS) if has_reason else 1


def _is_mixture(problem: Problem) -> bool:
    return any(term.is_mixture for term in problem.graph.terms)


def _is_indefinite(ascent: Ascent, box: Box) -> bool:
    """A bound can hold a search where the likelihood is not concave, and so not at its best."""
    information = ascent.expansion.information[np.ix_(box.free, box.free)]
    return bool(np.isfinite(information).all()) and made_positive(information)[1]


def _dips_on_the_way(likelihood: Likelihood, ascent: Ascent) -> bool:
    """A single hill rises all along the straight line from the start to its top."""
    start, low = ascent.path[0]
    values = [likelihood.value(start + t * (ascent.point - start)) for t in (0.25, 0.5, 0.75)]
    return bool((np.diff([low, *values, ascent.value]) < -1e-3).any())
