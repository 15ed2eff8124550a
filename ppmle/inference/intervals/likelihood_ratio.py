"""Profile likelihood intervals, and the likelihood ratio tests that agree with them."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.inference.higher_maximum import handing_over
from ppmle.inference.intervals.confidence_sets import Extent, pieces_of, profile_extent
from ppmle.inference.intervals.cutoffs import critical_root, has_normal_root
from ppmle.likelihood.vector_function import Stacked
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.solution import SearchFailed
from ppmle.progress import progress
from ppmle.remarks import warn
from ppmle.text.wording import listing
from ppmle.workers import Workers, mapping


def profile_intervals(
    chosen: Selection, ci_prob: float, workers: Workers, progressbar: bool
) -> Matrix:
    fit = chosen.fit
    problem, solution = fit.engine("A profile likelihood interval")
    targets, inflation = targets_of(chosen)
    z = inflation * [critical_root(problem, solution, t.function, ci_prob) for t in targets]
    limits = np.full((len(targets), 2), np.nan)
    if not np.isfinite(solution.loglik):
        warn("The likelihood has no finite maximum, so no profile interval exists.")
        return limits
    if lacking := [t.label for t, ratio in zip(targets, inflation, strict=True) if not ratio > 0]:
        warn(
            f"{listing(lacking)} has no {fit.cov_kind} standard error by which to rescale its "
            'profile, so its interval is NaN. fit.with_cov("observed") gives the plain one.'
        )
    usable = np.flatnonzero(inflation > 0)
    try:
        pieces = pieces_of(problem, solution, z[usable].max(initial=1.0))
    except SearchFailed:
        pieces = []

    def extent(k: int) -> Extent:
        return profile_extent(pieces, targets[k], z[k])

    gapped = []
    with (
        progress("Profiling", usable.size, show=progressbar) as advance,
        mapping(extent, workers) as run,
    ):
        found = run(usable.tolist())
        for k in usable if pieces else ():
            with handing_over(fit, f"The profile of {targets[k].label}"):
                limits[k, 0], limits[k, 1], has_gap = next(found)
            gapped += [targets[k].label] * has_gap
            advance(targets[k].label)
    if gapped:
        warn(
            f"The confidence set of {listing(gapped)} has a gap, as with a ratio whose denominator "
            "may be zero, or a second maximum. The interval covers all of its pieces, and "
            "ppmle.profile shows which values between them are rejected."
        )
    if lost := [targets[k].label for k in usable if np.isnan(limits[k]).any()]:
        warn(
            f"The search along the profile of {listing(lost)} did not converge, so a limit is NaN. "
            "ppmle.profile shows how far it is known."
        )
    return limits


def signed_roots(chosen: Selection, nulls: Vector) -> Vector:
    """The root of the likelihood ratio statistic at each null, with the sign of the difference."""
    fit = chosen.fit
    problem, solution = fit.engine("A likelihood ratio")
    targets, inflation = targets_of(chosen)
    z = np.full(nulls.size, np.nan)
    for k in np.flatnonzero(np.isfinite(nulls + solution.loglik) & (inflation > 0)):
        target = targets[k]
        if not has_normal_root(problem, solution, target.function):
            continue
        with handing_over(fit, f"The profile of {target.label}"), np.errstate(all="ignore"):
            profile = Profile(problem.objective, solution, [target])
            point = profile.at(nulls[[k]])
        if point.is_certain and point.loglik > -np.inf and not point.loses_parameter:
            sign = np.sign(profile.origin.values[0] - nulls[k])
            z[k] = sign * np.sqrt(2 * max(solution.loglik - point.loglik, 0)) / inflation[k]
    return z


def targets_of(chosen: Selection) -> tuple[list[Target], Vector]:
    """Each row as a search sees it, and its standard error over that of the plain likelihood."""
    _, solution = chosen.fit.engine("A profile likelihood")
    chosen.require_not_random()
    plain, inflation = chosen.se, np.ones(chosen.size)
    if chosen.fit.cov_kind != "observed":
        function = Stacked([quantity.function for quantity in chosen])
        factor = function.jacobian(solution.point, solution.root)
        plain = np.where(np.isnan(chosen.se), np.nan, np.linalg.norm(factor, axis=1))
        with np.errstate(all="ignore"):
            inflation = np.where(plain == 0, 1.0, chosen.se / plain)
    rows = zip(chosen.elements, plain, strict=True)
    return [Target(e.label, e.function, e.mle, se, *e.bounds) for e, se in rows], inflation
