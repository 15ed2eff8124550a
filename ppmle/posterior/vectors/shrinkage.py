"""How far each vector of coefficients shrank, and how many parameters it counts as."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from ppmle.arrays import Matrix, Vector
from ppmle.fitting.quantities.estimates import parameter_estimates
from ppmle.model.latent.coefficients import pooled_vectors
from ppmle.model.layout import Field
from ppmle.model.priors import DeclaredPriors
from ppmle.model.roles import free_variables_in
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.optimize.solution import Solution
from ppmle.posterior.vectors.draws import (
    flat_draws,
    points_of,
    pooled_centre,
    pooled_draws,
    prior_centre,
)
from ppmle.posterior.vectors.result import VectorShrinkage, message_of, shrinkage_of
from ppmle.posterior.vectors.unpooled import Unpooled, fit_unpooled, obstacle_in
from ppmle.problem.problem import Problem

FEWEST_ELEMENTS = 5  # A shorter vector is read coefficient by coefficient.


def shrunk_vectors(
    problem: Problem,
    solution: Solution,
    samples: xr.Dataset,
    ci_prob: float,
    priors: DeclaredPriors | None = None,
    unused: Collection[str] = (),
) -> dict[str, VectorShrinkage]:
    """The finding for each vector that ``samples`` has draws of.

    ``priors`` say what a vector is shrunk towards. By default they are the model's own.
    """
    graph, found = problem.graph, {}
    priors = priors or DeclaredPriors(graph, problem.space)
    pooled = pooled_vectors(graph, FEWEST_ELEMENTS)
    parts = {rv.name for each in pooled for rv in free_variables_in(graph.model, [each.value])}
    for parameter in problem.space.parameters:
        name = parameter.name
        # One that the model overwrites in part is read coefficient by coefficient.
        is_whole = name not in parts and set(unused).isdisjoint(parameter.field.labels)
        if _is_coefficients(problem, parameter) and name in samples and is_whole:
            draws = flat_draws(samples, parameter.field)
            fitted = Unpooled(problem, solution, obstacle_in(solution))
            centre = prior_centre(priors, name)
            found[name] = _finding(parameter.field, fitted, draws, centre, samples, ci_prob, False)
    for vector in pooled:
        if (values := pooled_draws(graph, vector, samples)) is not None:
            fitted = fit_unpooled(problem, vector, samples, values)
            centre = pooled_centre(graph, vector, samples)
            finding = _finding(vector.field, fitted, values, centre, samples, ci_prob, True)
            found[finding.name] = finding
    return found


def _is_coefficients(problem: Problem, parameter: Parameter) -> bool:
    is_real = type(parameter.chart) is charts.Interval and np.isinf(parameter.chart.box).all()
    n_free = problem.box.free[problem.space.slices[parameter.name]].sum()
    return bool(is_real and n_free >= FEWEST_ELEMENTS)


def _finding(
    field: Field,
    fitted: Unpooled,
    draws: Matrix,
    centre: Vector,
    samples: xr.Dataset,
    ci_prob: float,
    is_pooled: bool,
) -> VectorShrinkage:
    mle, se = _estimates(field, fitted)
    tail = (1 - ci_prob) / 2
    reach = stats.norm.isf(tail) * se
    lower, median, upper = np.quantile(draws, [tail, 0.5, 1 - tail], axis=0)
    columns = {"mle": mle, "se": se, "mle_lower": mle - reach, "mle_upper": mle + reach}
    columns |= {"median": median, "post_lower": lower, "post_upper": upper}
    effective = _effective_parameters(fitted.problem, field, draws, samples)
    table = pd.DataFrame(columns, index=pd.Index(field.labels))
    shrinkage = shrinkage_of(table, centre)
    finding = VectorShrinkage(field.name, table, shrinkage, effective, field.size, is_pooled, "")
    return replace(finding, message=message_of(finding, fitted.obstacle, centre))


def _estimates(field: Field, fitted: Unpooled) -> tuple[Vector, Vector]:
    if fitted.problem is None or fitted.solution is None or fitted.solution.is_unbounded:
        return np.full(field.size, np.nan), np.full(field.size, np.nan)
    estimates = parameter_estimates(fitted.problem, fitted.solution, None)
    where = fitted.problem.space.layout.slices[field.name]
    exists = np.isfinite(estimates.value[where])
    return np.where(exists, estimates.value[where], np.nan), np.where(
        exists, estimates.se[where], np.nan
    )


def _effective_parameters(
    problem: Problem | None, field: Field, draws: Matrix, samples: xr.Dataset
) -> float:
    if problem is None or (points := points_of(problem, field, draws, samples)) is None:
        return np.nan
    box = problem.box
    points = np.where(box.free, points, box.centre)
    with np.errstate(all="ignore"):
        information = problem.likelihood.expand(box.clip(np.median(points, axis=0))).information
    own = problem.space.mask(field.name) & box.free
    deviations = (points - points.mean(axis=0))[:, box.free]
    covariance = deviations[:, own[box.free]].T @ deviations / (len(points) - 1)
    # A skewed posterior can take the sum a little past what any count could be.
    return float(np.clip(np.sum(information[np.ix_(own, box.free)] * covariance), 0, own.sum()))
