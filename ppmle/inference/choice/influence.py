"""How far each observation moves the estimates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arrays import Matrix, Vector, replaced
from ppmle.fitting.covariance.sandwich import levered_scores
from ppmle.fitting.covariance.scores import row_scores, scores_along
from ppmle.fitting.quantities.selection import Filter, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.resampling.replicates import Refitter
from ppmle.likelihood.differences import FIRST_ORDER, STEP, derivative, restricted
from ppmle.model.response.declared import data_terms, declared_name, observed_rows
from ppmle.model.response.quadrature import NotExact
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.progress import progress

_SLIGHT_LEVERAGE = 0.02  # A Newton step that ignores a row's leverage errs by about that share.


def influence(
    fit: Fit,
    var_names: VarNames = None,
    *,
    exact: bool = False,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """What leaving out each observation would do. With random effects, each group is left out.

    Args:
        fit: The fit.
        var_names: Parameters, Deterministics or functions. By default, all the parameters.
        exact: Whether to refit without each observation, instead of taking one Newton step
            where that is enough.
        filter_vars: ``"like"`` or ``"regex"``, as in ArviZ.
        coords: The elements to keep, as in ArviZ.
        progressbar: Whether refits show their progress.

    Returns:
        Along ``observation``: its ``loglik``; Cook's ``distance``; and for each ``parameter``
        ``dfbeta``, the estimate with the observation minus that without it. ``dfbetas`` is the
        same in standard errors. They are NaN if the other observations leave it undetermined.
    """
    problem, solution = fit.require_model("Influence")
    chosen = select(fit.with_cov("observed"), var_names, filter_vars=filter_vars, coords=coords)
    x, basis, slopes = solution.point, solution.cov_factor, chosen.cov_factor
    steps, counts = row_scores(problem, x, basis)
    is_refitted = np.full(counts.size, exact)
    if not exact:
        try:
            steps = levered_scores(problem, x, basis, 1.0)
        except NotExact:
            is_refitted = ~(_leverages(problem, x, basis, steps) < _SLIGHT_LEVERAGE) & (counts > 0)
    steps = steps * np.minimum(counts, 1)[:, None]
    change = np.where(np.isnan(chosen.se), np.nan, steps @ slopes.T)
    displacement = (steps**2).sum(axis=1)
    refit, rows = Refitter(problem, solution, chosen), np.flatnonzero(is_refitted)
    with progress("Leaving out", rows.size, show=progressbar) as advance:
        for row in rows:
            fewer = problem.likelihood.weighted(replaced(counts, row, max(counts[row] - 1, 0)))
            _, left_out, found = refit(replace(problem, likelihood=fewer))
            with np.errstate(invalid="ignore"):
                change[row] = chosen.mle - left_out
            displacement[row] = _displacement(problem, solution, found)
            advance("")
    table = ("observation", "parameter")
    variables = {
        "loglik": ("observation", problem.likelihood.pointwise(x)),
        "distance": ("observation", displacement / max(basis.shape[1], 1)),
        "dfbeta": (table, change),
        "dfbetas": (table, change / np.where(chosen.se > 0, chosen.se, np.nan)),
    }
    labels = {"observation": _labels(problem, counts.size), "parameter": chosen.labels}
    return xr.Dataset(variables, labels)


def _leverages(problem: Problem, x: Vector, basis: Matrix, scores: Matrix) -> Vector:
    """The size of each row's share of the observed information, from differences of its score."""
    inside = restricted(
        lambda y: scores_along(problem, y, basis)[0], problem.box.contains, scores.shape
    )
    columns = (derivative(inside, x, d, STEP, FIRST_ORDER, scores) for d in basis.T)
    return np.sqrt(sum(((column**2).sum(axis=1) for column in columns), np.zeros(len(scores))))


def _displacement(problem: Problem, solution: Solution, found: Solution | None) -> float:
    """Twice the log-likelihood lost at a refit's estimates; NaN if it identifies less."""
    if found is None or found.flat.shape[1] > solution.flat.shape[1]:
        return np.nan
    return max(2 * (solution.loglik - problem.likelihood.value(found.point)), 0)


def _labels(problem: Problem, count: int) -> list[str]:
    graph, labels = problem.graph, []
    for term in data_terms(graph):
        rows = observed_rows(graph, term)
        declared = graph.field(declared_name(graph, term), rows.shape).labels
        labels += [label for label, is_seen in zip(declared, rows.ravel(), strict=True) if is_seen]
    if (owners := problem.likelihood.row_of_observation) is None:
        return labels
    firsts = dict(zip(owners[::-1].tolist(), labels[::-1], strict=True))
    return [f"group of {firsts[row]}" if row in firsts else f"group {row}" for row in range(count)]
