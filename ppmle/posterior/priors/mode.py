"""The mode of a posterior on the natural scale: the maximum a posteriori (MAP) estimate."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble
from ppmle.posterior.priors.baseline import coordinate_names
from ppmle.posterior.priors.factors import Priors
from ppmle.text.wording import listing
from ppmle.tolerances import TIED_LOGLIK

_REMARKS = {
    Trouble.BOUND: "The MAP of {} is on the edge of its range.",
    Trouble.SUPPORT_BOUNDARY: "The MAP of {} is at an edge that the data or a Potential set.",
    Trouble.KINK: "The MAP of {} is at a kink of the posterior density, as a Laplace prior gives.",
    Trouble.LINE: "There is no single MAP of {}: the priors leave open what the data do.",
    Trouble.RIDGE: "There is no single MAP of {}: the priors leave open what the data do.",
}


def posterior_mode(
    priors: Priors, typical: Vector, is_relabelled: bool
) -> tuple[Solution | None, list[str]]:
    """The MAP, and notes on anything irregular about it. ``typical`` is among the draws."""

    def names(mode: Solution, trouble: Trouble) -> str:
        return listing(coordinate_names(priors.problem, mode.troubles[trouble]))

    found = list(_modes(priors, typical, is_relabelled))
    finite, notes = [mode for mode in found if not mode.is_unbounded], []
    if spike := next((mode for mode in found if mode.is_unbounded), None):
        where = names(spike, Trouble.UNBOUNDED)
        outcome = "map is a local mode" if finite else "there is no MAP"
        notes.append(f"The posterior density has an infinite spike in {where}, so {outcome}.")
    if not finite:
        return None, notes or ["The search for the MAP failed."]
    # Of two modes that tie, the one that was reached from the MLE is kept.
    highest = max(mode.loglik for mode in finite)
    best = next(mode for mode in finite if mode.loglik >= highest - TIED_LOGLIK)
    return best, notes + [
        remark.format(names(best, trouble))
        for trouble, remark in _REMARKS.items()
        if trouble in best.troubles
    ]


def _modes(priors: Priors, typical: Vector, is_relabelled: bool) -> Iterator[Solution]:
    """What searches find from a typical draw, and from the MLE if it is finite and of its copy."""
    problem, mle, density = priors.problem, priors.baseline.solution, priors.posterior
    # The two starts already lie on either side of any valley along a variance.
    objective = replace(problem.objective.seen_as(density), variances=())
    is_finite = np.isfinite(mle.limit).all() and not (mle.is_unbounded or is_relabelled)
    for start in [mle.point, typical] if is_finite else [typical]:
        if problem.box.contains(start) and np.isfinite(density.value(start)):
            with suppress(SearchFailed):
                yield solve(objective, start, starts=1)
