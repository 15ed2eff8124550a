"""Confidence intervals for parameters, Deterministics and functions of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arrays import Matrix
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selected, VarNames, layout_of, select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.confidence_sets import Extent, pieces_of, profile_extent
from ppmle.inference.intervals.cutoffs import critical_root
from ppmle.inference.intervals.targets import handing_over, targets_of
from ppmle.inference.intervals.wald import wald_limits
from ppmle.optimize.solution import SearchFailed
from ppmle.progress import progress
from ppmle.remarks import warn
from ppmle.text.wording import listing
from ppmle.workers import Workers, mapping


def confint(
    fit: Fit,
    var_names: VarNames = None,
    *,
    ci_prob: float = 0.95,
    ci_kind: str = "profile",
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Confidence intervals, by default from the profile likelihood.

    A profile limit can be a bound of the parameter or infinite. A confidence set in several pieces
    is covered whole, with a ``FitWarning``. If the fit has another covariance (``Fit.with_cov``),
    the profile is rescaled to agree with it at the maximum.

    Args:
        fit: The fit.
        var_names: Parameters, Deterministics or labels (``"beta[age]"``), as in ArviZ; or
            functions of the parameters, as in ``{"ratio": lambda a, b: a / b}``. By default,
            all the parameters.
        ci_prob: The confidence level.
        ci_kind: ``"profile"``, or ``"wald"``, which is formed on the unconstrained scale.
        filter_vars: ``"like"`` or ``"regex"`` makes ``var_names`` patterns.
        coords: The coordinates to keep along some dims.
        workers: A number of local processes, or a ``dask.distributed.Client``, for the profiles.
            The result does not depend on it.
        progressbar: Whether long work shows its progress.

    Returns:
        Each variable with a last dimension ``ci_bound``: ``lower`` and ``upper``. A limit that
        is undefined is NaN. So is one that could not be found, with a ``FitWarning``.

    Raises:
        HigherMaximumError: A profile rose above the fit. The error carries the better fit.
    """
    chosen = select(fit, var_names, filter_vars=filter_vars, coords=coords)
    limits = interval_limits(
        fit, chosen, ci_prob, ci_kind, workers=workers, progressbar=progressbar
    )
    return (
        layout_of(chosen)
        .dataset(limits.T, ["ci_bound"])
        .assign_coords(ci_bound=["lower", "upper"])
        .transpose(..., "ci_bound")
        .assign_attrs(ci_prob=ci_prob, ci_kind=ci_kind, cov_kind=fit.cov_kind)
    )


def interval_limits(
    fit: Fit,
    chosen: Sequence[Selected],
    ci_prob: float,
    ci_kind: str,
    *,
    workers: Workers = None,
    progressbar: bool = True,
) -> Matrix:
    """A row of lower and upper limits for each chosen element."""
    if ci_kind == "profile":
        return _profile_limits(fit, chosen, ci_prob, workers, progressbar)
    if ci_kind != "wald":
        raise ModelError(f"ci_kind must be 'wald' or 'profile', not {ci_kind!r}.")
    found = [(p.estimates.value, p.estimates.se, p.lower, p.upper) for p in chosen]
    return np.concatenate([wald_limits(*columns, ci_prob) for columns in found])


def _profile_limits(
    fit: Fit, chosen: Sequence[Selected], ci_prob: float, workers: Workers, progressbar: bool
) -> Matrix:
    problem, solution = fit.engine("A profile likelihood interval")
    targets, inflation = targets_of(fit, chosen)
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
