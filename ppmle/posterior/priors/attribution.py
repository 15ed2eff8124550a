"""Which prior moves which estimate, found by refitting with one prior at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ppmle.arrays import Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.priors.baseline import unsampled_options
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.modes import coordinate_names, mode_with_one, posterior_mode
from ppmle.posterior.quantities import estimates_at
from ppmle.progress import progress
from ppmle.text.wording import listing

# No prior is named for a pull, or a move, of fewer standard errors than this.
_NEGLIGIBLE = 0.01
# Two searches for one maximum agree to this many standard errors.
_SAME_ESTIMATE = 1e-4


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

    @classmethod
    def unknown(cls, size: int) -> "Attribution":
        return cls(np.full(size, np.nan), [""] * size)


def attribute(
    chosen: Selection, priors: Priors, typical: Vector, sd: Vector, show: bool
) -> Attribution:
    """``typical`` is a point among the draws, and ``sd`` the unit where there is no se."""
    at, factors = partial(estimates_at, chosen, priors.baseline), priors.factors
    found, notes = posterior_mode(priors, typical)
    mode, flat = at(found), at(priors.baseline.solution)
    refits, failed, is_alone = [], [], len(factors) == 1
    with progress("Refitting with each prior", len(factors), show=show) as advance:
        for factor in factors:
            refit = found if is_alone else mode_with_one(priors, factor, typical)
            refits.append(at(refit))
            failed += [factor.label] if refit is None and not is_alone else []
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
        return int(np.nanargmin(gaps)) if np.isfinite(gaps).any() else None
    along = np.nan_to_num(moves * np.sign(pull), nan=0.0)
    return int(along.argmax()) if min(abs(pull), along.max()) > _NEGLIGIBLE else None


def _other_cause(chosen: Selection) -> tuple[str, str]:
    """The column for what separates the fit from the posterior's model with flat priors."""
    if options := unsampled_options(chosen.fit):
        return ", ".join(options), f"the fit's {listing(options)}, which the posterior ignores"
    return "(supports)", "the other supports of these priors"
