"""Confidence intervals for parameters, Deterministics and functions of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arrays import Matrix
from ppmle.fitting.quantities.selection import Filter, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.adjusted import fallback_notes
from ppmle.inference.intervals.kinds import interval_kind
from ppmle.model.layout import Layout
from ppmle.workers import Workers


def confint(
    fit: Fit,
    var_names: VarNames = None,
    *,
    ci_prob: float = 0.95,
    ci_kind: str = "adjusted",
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Confidence intervals, by default adjusted so that they hold their level in small samples.

    For a normal response these use the unbiased or REML variance: Student's t for linear
    coefficients, the exact chi-square for a lone residual scale, the REML profile for variance
    components, and otherwise the profile with an F cut-off. Other models get the profile adjusted
    by r*, or the plain profile where that does not apply or cannot matter.

    A profile limit can be a bound of the parameter or infinite. A confidence set in several pieces
    is covered whole, with a ``FitWarning``. If the fit has another covariance (``Fit.with_cov``),
    the profile is rescaled to agree with it at the maximum.

    Args:
        fit: The fit.
        var_names: Parameters, Deterministics, labels or functions, as in ``summary``.
        ci_prob: The confidence level.
        ci_kind: ``"adjusted"``; the plain ``"profile"``; ``"wald"``, which is formed on the
            unconstrained scale; or ``"t"``, which is the default of ``summary``.
        filter_vars: ``"like"`` or ``"regex"`` makes ``var_names`` patterns.
        coords: The coordinates to keep along some dims.
        workers: Local processes or a Dask client for the profiles, as in ``fit``.
        progressbar: Whether long work shows its progress.

    Returns:
        Each variable with a last dimension ``ci_bound``: ``lower`` and ``upper``. A limit that
        is undefined is NaN. So is one that could not be found, with a ``FitWarning``. Each
        variable's ``attrs["method"]`` names its method, and the dataset's ``attrs["notes"]`` says
        why any interval is not adjusted.

    Raises:
        HigherMaximumError: A profile rose above the fit. The error carries the better fit.
    """
    chosen = select(fit, var_names, filter_vars=filter_vars, coords=coords)
    explained = interval_kind(ci_kind).explained(chosen, ci_prob, workers, progressbar)
    found = interval_dataset(chosen.layout, explained.limits)
    for quantity, methods in chosen.split(np.array(explained.methods)):
        found[quantity.name].attrs["method"] = ", ".join(dict.fromkeys(methods.tolist()))
    notes = " ".join(fallback_notes(chosen.labels, explained.reasons))
    return found.assign_attrs(ci_prob=ci_prob, ci_kind=ci_kind, cov_kind=fit.cov_kind, notes=notes)


def interval_dataset(layout: Layout, limits: Matrix) -> xr.Dataset:
    """A row of limits for each element, as variables with a last dimension ``ci_bound``."""
    found = layout.dataset(limits.T, ["ci_bound"])
    return found.assign_coords(ci_bound=["lower", "upper"]).transpose(..., "ci_bound")
