"""The MAP, and which prior moves which estimate, found by refitting with one prior at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.troubles import Trouble
from ppmle.posterior.priors.baseline import unsampled_options
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.quantities import estimates_at
from ppmle.problem.log_posterior import LogPosterior
from ppmle.problem.problem import Problem
from ppmle.progress import progress
from ppmle.text.wording import listing
from ppmle.tolerances import TIED_LOGLIK

_NEGLIGIBLE = 0.01  # No prior is named for a pull, or a move, of fewer standard errors than this.
_SAME_ESTIMATE = 1e-4  # Two searches for one maximum agree to this many standard errors.
# Figures that differ by a smaller share are equal but for rounding.
_TIED = 1e-6
_REMARKS = {
    Trouble.BOUND: "The MAP of {} is on the edge of its range.",
    Trouble.SUPPORT_BOUNDARY: "The MAP of {} is at an edge that the data or a Potential set.",
    Trouble.KINK: "The MAP of {} is at a kink of the posterior density, as a Laplace prior gives.",
    Trouble.LINE: "There is no single MAP of {}: the priors leave open what the data do.",
    Trouble.RIDGE: "There is no single MAP of {}: the priors leave open what the data do.",
}


@dataclass(frozen=True, eq=False)
class Attribution:
    """``moves`` and ``refits`` have a row for each element and a column for each cause."""

    mode: Vector
    # For each element, the cause that moves it most, or "".
    main: list[str]
    moves: pd.DataFrame = field(default_factory=pd.DataFrame)
    refits: pd.DataFrame = field(default_factory=pd.DataFrame)
    # Each cause as it reads in a sentence.
    descriptions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    # The parameters whose MAP is infinite.
    improper: Sequence[str] = ()


def attribute(
    chosen: Selection, priors: Priors, typical: Vector, sd: Vector, show: bool
) -> Attribution:
    """``typical`` is a point among the draws, and ``sd`` the unit where there is no se."""
    at, factors = partial(estimates_at, chosen, priors.baseline), priors.factors
    found, notes = _posterior_mode(priors, typical)
    mode, flat = at(found), at(priors.baseline.solution)
    refits, failed = [], []
    with progress("Refitting with each prior", len(factors), show=show) as advance:
        for factor in factors:
            refit = found
            if len(factors) > 1:
                modes = _modes(priors, LogPosterior(priors.problem, [factor.density]), typical)
                refit = next((mode for mode in modes if not mode.is_unbounded), None)
                if refit is None:
                    failed.append(factor.label)
            refits.append(at(refit))
            advance(factor.label)
    labels = [factor.label for factor in factors]
    descriptions = {factor.label: factor.description for factor in factors}
    values = np.column_stack(refits)
    unit = np.where(chosen.se > 0, chosen.se, sd)[:, None]
    moves = _moves(flat[:, None], values, unit)
    without_priors = _moves(chosen.mle[:, None], flat[:, None], unit)
    if (np.abs(without_priors) > _SAME_ESTIMATE).any():
        label, descriptions[label] = _other_cause(chosen)
        labels.append(label)
        values, moves = np.column_stack([values, flat]), np.hstack([moves, without_priors])
    pull = _moves(chosen.mle, mode, unit[:, 0])
    main = [
        "" if (column := _main(*row)) is None else labels[column]
        for row in zip(moves, values, pull, mode, np.isfinite(chosen.mle), strict=True)
    ]
    if failed:
        notes.append(f"There is no mode with only the prior on {listing(failed)}.")
    if (~(chosen.se > 0) & np.isfinite(chosen.mle) & (sd > 0)).any():
        notes.append("Where there is no standard error, attribution is in posterior sds.")
    if not priors.is_by_element:
        notes.append("The model is large, so each variable's prior was refitted as a whole.")
    infinite = np.flatnonzero(np.isinf(found.limit) if found else [])
    improper = coordinate_names(priors.problem, infinite)
    by_cause = partial(pd.DataFrame, index=chosen.labels, columns=labels)
    return Attribution(mode, main, by_cause(moves), by_cause(values), descriptions, notes, improper)


def _moves(start: Matrix, end: Matrix, unit: Matrix) -> Matrix:
    with np.errstate(all="ignore"):
        return np.where(end == start, 0.0, (end - start) / unit)


def _main(moves: Vector, values: Vector, pull: float, mode: float, has_mle: bool) -> int | None:
    """The cause that alone takes the estimate furthest in the direction of the MAP."""
    if not has_mle:
        # Any prior that gives an estimate at all has moved it infinitely far.
        gaps = np.abs(values - (mode if np.isfinite(mode) else np.nan))
        return first_largest(-gaps) if np.isfinite(gaps).any() else None
    along = np.nan_to_num(moves * np.sign(pull), nan=0.0)
    return first_largest(along) if min(abs(pull), along.max()) > _NEGLIGIBLE else None


def first_largest(sizes: Vector) -> int:
    """Where the largest is. Of several equals it is the first, whichever way they were rounded."""
    return int(np.isclose(sizes, np.nanmax(sizes), _TIED, 0).argmax())


def _other_cause(chosen: Selection) -> tuple[str, str]:
    """The column for what separates the fit from the posterior's model with flat priors."""
    if options := unsampled_options(chosen.fit):
        return ", ".join(options), f"the fit's {listing(options)}, which the posterior ignores"
    return "(supports)", "the other supports of these priors"


def _posterior_mode(priors: Priors, typical: Vector) -> tuple[Solution | None, list[str]]:
    """The MAP, and notes on anything irregular about it."""

    def names(mode: Solution, trouble: Trouble) -> str:
        return listing(coordinate_names(priors.problem, mode.troubles[trouble]))

    found = list(_modes(priors, priors.posterior, typical))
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


def _modes(priors: Priors, density: Likelihood, typical: Vector) -> Iterator[Solution]:
    """What a search finds from the MLE, unless that is infinite, and from a typical draw."""
    problem, mle = priors.problem, priors.baseline.solution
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
