"""The interval on the likelihood's side: the profile, unless that is out of reach or of place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix
from ppmle.fitting.quantities.selection import Selected
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.confint import interval_limits
from ppmle.inference.intervals.targets import HigherMaximumError
from ppmle.posterior.draws.health import Doubt
from ppmle.posterior.targets import Targets
from ppmle.remarks import collected_warnings
from ppmle.text.wording import listing

# Each profile costs some twenty refits. The work is rows × parameters² × observations.
_MOST_PROFILES, _MOST_WORK = 100, 5e9
# An integral over random effects makes each observation about this many times as dear.
_INTEGRAL = 500
_MOST_EXCEPTIONS = 10

_EXCEPTIONS = {
    "wald": "For {}, with no standard error, the interval is the profile's.",
    "profile": "For {}, mle is at the random effects' modes, and the interval is Wald's.",
}
_LOCAL = (
    "A profile rose above the fit, so the fit is only a local maximum, and the intervals are "
    "Wald's. ppmle.confint(fit) raises an error that carries the better fit."
)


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
    wald = interval_limits(fit, targets.chosen, ci_prob, "wald")
    profiled = _to_profile(targets, kind, may_except=bool(reason))
    if (is_other := profiled != (kind == "profile")).any():
        names = listing(np.array(targets.layout.labels)[is_other])
        notes.append(_EXCEPTIONS[kind].format(names))
    if not profiled.any():
        return Intervals(wald, "wald", tuple(notes))
    limits = wald.copy()
    if kind == "wald" and fit.cov_kind != "observed":
        fit = fit.with_cov("observed")
    try:
        with collected_warnings() as warned:
            parts = targets.chosen if profiled.all() else _elements(targets, profiled)
            limits[profiled] = interval_limits(
                fit, parts, ci_prob, "profile", progressbar=progressbar
            )
    except HigherMaximumError:
        return Intervals(wald, "wald", doubts=(Doubt(_LOCAL),))
    notes += warned
    return Intervals(limits, kind, tuple(notes))


def _to_profile(targets: Targets, kind: str, may_except: bool) -> Mask:
    """What depends on random effects has no profile; what has no error has only a profile."""
    is_random = np.concatenate([np.full(p.field.size, p.is_random) for p in targets.chosen])
    if kind == "profile":
        return ~is_random
    lacking = np.isnan(targets.se) & ~np.isnan(targets.mle) & ~is_random
    is_possible = targets.fit.problem is not None and lacking.sum() <= _MOST_EXCEPTIONS
    return lacking & (may_except and is_possible)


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
    """These rows alone."""
    slices = targets.layout.slices
    masks = [(part, wanted[slices[part.field.name]]) for part in targets.chosen]
    return [part.take(np.flatnonzero(mask)) for part, mask in masks if mask.any()]
