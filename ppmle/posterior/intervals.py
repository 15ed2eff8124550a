"""The likelihood's intervals: profiles, unless those are too slow or do not apply."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix
from ppmle.errors import collected_warnings
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.higher_maximum import HigherMaximumError
from ppmle.inference.intervals.adjusted import fallback_notes
from ppmle.inference.intervals.kinds import PREFERRED, PROFILE, IntervalKind
from ppmle.posterior.draws.diagnostics import Doubt
from ppmle.text.wording import listing

# Each profile costs some twenty refits, so a table with more rows than this gets none by default.
_MOST_PROFILES = 100
_MOST_WORK = 5e9  # Nor does one whose rows × parameters² × observations is more than this.
# An integral over random effects makes each observation about this many times as slow.
_INTEGRAL_SLOWDOWN = 500
_MOST_EXCEPTIONS = 10  # Up to this many rows that have no standard error are profiled even so.

_LOCAL_MAXIMUM = (
    "A profile rose above the fit, so the fit is only a local maximum, and the intervals are "
    "{}. ppmle.confint(fit) raises an error that carries the better fit."
)


class Intervals(NamedTuple):
    limits: Matrix
    kind: IntervalKind
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()


def likelihood_intervals(
    chosen: Selection, ci_prob: float, asked: IntervalKind | None, progressbar: bool
) -> Intervals:
    """Intervals of the kind that was asked for or is affordable, with notes on any exceptions."""
    reason = None if asked else _why_no_refits(chosen)
    kind = asked or (PREFERRED.without_refits(chosen.fit) if reason else PREFERRED)
    quick = kind.without_refits(chosen.fit)
    limits = quick.limits(chosen, ci_prob, None, progressbar)
    notes = []
    if reason:
        notes.append(f"The likelihood's intervals are {kind.possessive}, because {reason}.")
    if kind.needs_refits:
        # What depends on random effects cannot be held at a value for a refit.
        slow, exceptions = kind, chosen.is_random
        refitted = ~exceptions
        remark = f"mle is at the random effects' modes, and the interval is {quick.possessive}"
    else:
        # Without a standard error only a profile gives an interval, and it cannot be rescaled.
        slow = PROFILE
        refitted = exceptions = _lacks_error(chosen) & bool(reason)
        remark = f"with no standard error, the interval is {slow.possessive}"
        if refitted.any() and chosen.fit.cov_kind != "observed":
            chosen = replace(chosen, fit=chosen.fit.with_cov("observed"))
    if exceptions.any():
        notes.append(f"For {listing(compress(chosen.labels, exceptions))}, {remark}.")
    if not refitted.any():
        return Intervals(limits, quick, tuple(notes))
    try:
        with collected_warnings() as warned:
            found = slow.explained(rows := chosen.where(refitted), ci_prob, None, progressbar)
    except HigherMaximumError:
        return Intervals(limits, quick, doubts=(Doubt(_LOCAL_MAXIMUM.format(quick.possessive)),))
    limits[refitted] = found.limits
    if slow is kind and set(found.methods) == {PROFILE.label}:
        # Its name then says which interval it is.
        return Intervals(limits, PROFILE, (*notes, *warned))
    return Intervals(limits, kind, (*notes, *fallback_notes(rows.labels, found.reasons), *warned))


def _lacks_error(chosen: Selection) -> Mask:
    """The rows with an estimate and no error, if they are few and can be profiled."""
    lacking = np.isnan(chosen.se) & ~np.isnan(chosen.mle) & ~chosen.is_random
    return lacking & (chosen.fit.has_model and lacking.sum() <= _MOST_EXCEPTIONS)


def _why_no_refits(chosen: Selection) -> str | None:
    fit = chosen.fit
    if not fit.has_model:
        return "a profile needs the model"
    if fit.cov_kind != "observed":
        return f"the fit has the {fit.cov_kind} covariance"
    problem, solution = fit.require_model("A comparison")
    count, size = chosen.size, problem.space.size
    cost = problem.n_rows * (_INTEGRAL_SLOWDOWN if problem.latents.names else 1)
    # Where the data leave parameters open, each refit needs a diagnosis of its own.
    most = _MOST_PROFILES if solution.is_identified else _MOST_EXCEPTIONS
    if count > most or count * size**2 * (cost + size) > _MOST_WORK:
        return f'profiles would be slow here; ci_kind="{PREFERRED.name}" asks for them'
    return None
