"""The interval on the likelihood's side: the profile, unless that is out of reach or of place."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix
from ppmle.errors import FitWarning
from ppmle.fitting.quantities import Estimates
from ppmle.fitting.result import Fit
from ppmle.inference.intervals import interval_limits
from ppmle.inference.profiling.targets import HigherMaximumError
from ppmle.inference.selection import Selected
from ppmle.model.layout import Field
from ppmle.posterior.health import Doubt
from ppmle.posterior.targets import Targets
from ppmle.wording import listing

# Each profile costs some twenty refits. The work is rows × parameters² × observations.
_MOST_PROFILES, _MOST_WORK = 100, 5e9
# An integral over random effects makes each observation about this many times as dear.
_INTEGRAL = 500
_MOST_EXCEPTIONS = 10


class Intervals(NamedTuple):
    limits: Matrix
    kind: str
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()


def likelihood_intervals(
    targets: Targets, ci_prob: float, ci_kind: str | None, progressbar: bool
) -> Intervals:
    fit = targets.fit
    reason = None if ci_kind else _why_wald(targets)
    kind = ci_kind or ("wald" if reason else "profile")
    notes = [f"The likelihood's intervals are Wald's, because {reason}."] if reason else []
    wald = interval_limits(fit, targets.chosen, ci_prob, "wald" if kind == "profile" else kind)
    # Only a profile can give an interval where there is no standard error.
    lacking = np.isnan(targets.se) & ~np.isnan(targets.mle) & (fit.problem is not None)
    has_exceptions = bool(reason) and 0 < lacking.sum() <= _MOST_EXCEPTIONS
    if kind == "wald" and not has_exceptions:
        return Intervals(wald, kind, tuple(notes))
    limits = wald.copy()
    try:
        with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
            if has_exceptions:
                plain = fit if fit.cov_kind == "observed" else fit.with_cov("observed")
                parts = _elements(targets, lacking)
                limits[lacking] = interval_limits(
                    plain, parts, ci_prob, "profile", progressbar=progressbar
                )
                names = listing(np.array(targets.layout.labels)[lacking])
                notes.append(f"{names}, with no standard error, has a profile interval.")
            else:
                limits = interval_limits(
                    fit, targets.chosen, ci_prob, kind, progressbar=progressbar
                )
    except HigherMaximumError:
        message = (
            "A profile rose above the fit, so the fit is only a local maximum, and the intervals "
            "are Wald's. ppmle.confint(fit) raises an error that carries the better fit."
        )
        return Intervals(wald, "wald", doubts=(Doubt(message),))
    notes += [str(each.message) for each in caught or () if each.category is FitWarning]
    return Intervals(limits, kind, tuple(notes))


def _why_wald(targets: Targets) -> str | None:
    fit: Fit = targets.fit
    if (problem := fit.problem) is None:
        return "a profile needs the model"
    if fit.cov_kind != "observed":
        return f"the fit has the {fit.cov_kind} covariance"
    count, size = targets.layout.size, problem.space.size
    cost = problem.n_rows * (1 if size == problem.graph.space.size else _INTEGRAL)
    if count > _MOST_PROFILES or count * size**2 * (cost + size) > _MOST_WORK:
        return 'profiles would be slow here; ci_kind="profile" asks for them'
    return None


def _elements(targets: Targets, wanted: Mask) -> Sequence[Selected]:
    """Each of these rows as a selection of its own."""
    picked = []
    for part in targets.chosen:
        known = part.estimates
        for k in np.flatnonzero(wanted[targets.layout.slices[part.field.name]]):
            cell = np.unravel_index(k, part.field.shape)
            coords = tuple(index[[j]] for index, j in zip(part.field.coords, cell, strict=True))
            picked.append(
                replace(
                    part,
                    field=Field(part.field.name, part.field.dims, coords),
                    positions=part.positions[[k]],
                    estimates=Estimates(known.value[[k]], known.root[[k]], known.is_undefined[[k]]),
                    lower=part.lower[[k]],
                    upper=part.upper[[k]],
                )
            )
    return picked
