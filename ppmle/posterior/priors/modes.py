"""The maximum of the likelihood times all the priors, and times each prior alone."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ppmle.arrays import Indices, Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.priors.factors import Factor, Priors
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# Of two modes this close in log density, the one that was reached from the MLE is kept.
_TIE = 1e-4

_REMARKS = {
    Trouble.BOUND: "The MAP of {} is on the edge of its range.",
    Trouble.SUPPORT_BOUNDARY: "The MAP of {} is at an edge that the data or a Potential set.",
    Trouble.KINK: "The MAP of {} is at a kink of the posterior density, as a Laplace prior gives.",
    Trouble.LINE: "There is no single MAP of {}: the priors leave open what the data do.",
    Trouble.RIDGE: "There is no single MAP of {}: the priors leave open what the data do.",
}


def posterior_mode(
    baseline: Baseline, priors: Priors, typical: Vector
) -> tuple[Solution | None, list[str]]:
    """The MAP, searched from the MLE and from a typical draw, and what must be said of it."""
    starts = [baseline.solution.point, typical] if _is_near(baseline.solution) else [typical]
    found = _modes(baseline.problem, priors.posterior, starts)
    spikes = [mode for mode in found if mode.is_unbounded]
    proper = [mode for mode in found if mode not in spikes]
    notes = []
    if spikes:
        names = _names(baseline.problem, spikes[0], Trouble.UNBOUNDED)
        outcome = "map is a local mode" if proper else "there is no MAP"
        notes.append(f"The posterior density has an infinite spike in {names}, so {outcome}.")
    if not proper:
        return None, notes or ["The search for the MAP failed, so shift is not split in two."]
    highest = max(mode.loglik for mode in proper)
    best = next(mode for mode in proper if mode.loglik >= highest - _TIE)
    return best, notes + [
        remark.format(_names(baseline.problem, best, trouble))
        for trouble, remark in _REMARKS.items()
        if trouble in best.troubles
    ]


def mode_with_one(
    baseline: Baseline, priors: Priors, factor: Factor, typical: Vector
) -> Solution | None:
    """The maximum when all the other priors are flat."""
    if factor.is_level:
        return baseline.solution
    likelihood = priors.with_only(factor)
    for start in [baseline.solution.point, typical] if _is_near(baseline.solution) else [typical]:
        for mode in _modes(baseline.problem, likelihood, [start]):
            if not mode.is_unbounded:
                return mode
    return None


def _modes(problem: Problem, density: Likelihood, starts: Sequence[Vector]) -> list[Solution]:
    objective, found = problem.objective, []
    if density is not problem.likelihood:
        objective = objective.seen_as(density)
    for start in starts:
        if problem.box.contains(start) and np.isfinite(density.value(start)):
            with suppress(SearchFailed):
                found.append(solve(objective, start, starts=1))
    return found


def _is_near(solution: Solution) -> bool:
    """Whether the point is an estimate, and not somewhere on the way to infinity."""
    return bool(np.isfinite(solution.limit).all()) and not solution.is_unbounded


def _names(problem: Problem, mode: Solution, trouble: Trouble) -> str:
    return listing(coordinate_names(problem, mode.troubles[trouble]))


def coordinate_names(problem: Problem, coordinates: Indices) -> list[str]:
    """The label of each coordinate that is an element, or else the name of its variable."""
    space = problem.space
    names = [name for name, at in space.slices.items() for _ in range(at.stop - at.start)]
    for label, coordinate in zip(space.layout.labels, space.coordinate_of, strict=True):
        if coordinate >= 0:
            names[coordinate] = label
    return list(dict.fromkeys(names[j] for j in coordinates))
