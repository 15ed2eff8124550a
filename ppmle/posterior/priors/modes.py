"""The maximum of the likelihood times all the priors, and times each prior alone."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ppmle.arrays import Indices, Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.priors.factors import PriorFactor, Priors
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing
from ppmle.tolerances import TIED_LOGLIK

_REMARKS = {
    Trouble.BOUND: "The MAP of {} is on the edge of its range.",
    Trouble.SUPPORT_BOUNDARY: "The MAP of {} is at an edge that the data or a Potential set.",
    Trouble.KINK: "The MAP of {} is at a kink of the posterior density, as a Laplace prior gives.",
    Trouble.LINE: "There is no single MAP of {}: the priors leave open what the data do.",
    Trouble.RIDGE: "There is no single MAP of {}: the priors leave open what the data do.",
}


def posterior_mode(priors: Priors, typical: Vector) -> tuple[Solution | None, list[str]]:
    """The MAP, and notes on anything irregular about it."""

    def names(mode: Solution, trouble: Trouble) -> str:
        return listing(coordinate_names(priors.problem, mode.troubles[trouble]))

    found = list(_modes(priors.baseline, priors.posterior, typical))
    finite, notes = [mode for mode in found if not mode.is_unbounded], []
    if spike := next((mode for mode in found if mode.is_unbounded), None):
        where = names(spike, Trouble.UNBOUNDED)
        outcome = "map is a local mode" if finite else "there is no MAP"
        notes.append(f"The posterior density has an infinite spike in {where}, so {outcome}.")
    if not finite:
        return None, notes or ["The search for the MAP failed, so shift is not split in two."]
    # Of two modes that tie, the one that was reached from the MLE is kept.
    highest = max(mode.loglik for mode in finite)
    best = next(mode for mode in finite if mode.loglik >= highest - TIED_LOGLIK)
    return best, notes + [
        remark.format(names(best, trouble))
        for trouble, remark in _REMARKS.items()
        if trouble in best.troubles
    ]


def mode_with_one(priors: Priors, factor: PriorFactor, typical: Vector) -> Solution | None:
    """The maximum when all the other priors are flat."""
    modes = _modes(priors.baseline, priors.with_only(factor), typical)
    return next((mode for mode in modes if not mode.is_unbounded), None)


def _modes(baseline: Baseline, density: Likelihood, typical: Vector) -> Iterator[Solution]:
    """What a search finds from the MLE, unless that is infinite, and from a typical draw."""
    problem, mle = baseline.problem, baseline.solution
    objective = problem.objective.seen_as(density)
    is_finite = np.isfinite(mle.limit).all() and not mle.is_unbounded
    for start in [mle.point, typical] if is_finite else [typical]:
        if problem.box.contains(start) and np.isfinite(density.value(start)):
            with suppress(SearchFailed):
                yield solve(objective, start, starts=1)


def coordinate_names(problem: Problem, coordinates: Indices) -> list[str]:
    """The label of each coordinate that is an element, or else the name of its variable."""
    space = problem.space
    names = [name for name, at in space.slices.items() for _ in range(at.stop - at.start)]
    for label, coordinate in zip(space.layout.labels, space.coordinate_of, strict=True):
        if coordinate >= 0:
            names[coordinate] = label
    return list(dict.fromkeys(names[j] for j in coordinates))
