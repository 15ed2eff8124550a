"""One finding for a vector of coefficients: how far it shrank, and what it counts as."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pymc.distributions.distribution import support_point
from pytensor.graph import Variable, vectorize_graph
from scipy import stats

from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import parameter_estimates
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import new_input, rebuild, skip_views
from ppmle.model.data.original import original_data
from ppmle.model.labels import name_of, owner_of
from ppmle.model.latent.coefficients import PooledVector, pooled_vectors, unpooled_model
from ppmle.model.layout import Field, Layout
from ppmle.model.priors import DeclaredPriors
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in, parents
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.posterior.draws.reading import draws_of
from ppmle.problem.build import build_problem
from ppmle.problem.problem import Problem
from ppmle.problem.starts import Starts
from ppmle.text.wording import counted

FEWEST_ELEMENTS = 5  # A shorter vector is read coefficient by coefficient.
_NEGLIGIBLE_SHRINKAGE = 0.05  # Monte Carlo error and a skewed likelihood can account for this much.
_MOST_UNPOOLED = 1000  # A longer pooled vector would take minutes to fit on its own.
# Draws are turned into coordinates one at a time if any variable is tied, so at most this many.
_MOST_CONVERTED = 1000
_PRIOR_DRAWS = 4000  # How many draws of a prior to take for its centre.
# The median of a prior's draws is taken for zero within this many of its standard errors.
_ZERO_WITHIN = 5


@dataclass(frozen=True, eq=False)
class VectorShrinkage:
    """What a posterior made of a vector of coefficients, as a whole.

    Attributes:
        name: The vector's, or ``"coefficients"`` if the model gives it none.
        table: A row for each element, with ``mle``, ``se``, the Wald limits ``mle_lower`` and
            ``mle_upper``, ``median``, ``post_lower`` and ``post_upper``. The MLE is the unpooled
            one, and NaN where none exists.
        shrinkage: The share by which the medians lie nearer the prior's centre than the MLEs do.
            Each distance is in standard errors, so that units do not matter.
        effective_parameters: How many free parameters the vector counts as: its part of the trace
            of the information times the posterior's covariance.
        size: The number of its elements.
        is_pooled: Whether its scale is free, so that the fit does not estimate it freely.
        message: The finding, in a sentence or two.
    """

    name: str
    table: pd.DataFrame
    shrinkage: float
    effective_parameters: float
    size: int
    is_pooled: bool
    message: str


class _Unpooled(NamedTuple):
    """The likelihood in which a vector is free, its maximum, and why some estimates are lacking."""

    problem: Problem | None
    solution: Solution | None
    obstacle: str = ""


def shrunk_vectors(
    problem: Problem,
    solution: Solution,
    samples: xr.Dataset,
    ci_prob: float,
    priors: DeclaredPriors | None = None,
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
        if _is_coefficients(problem, parameter) and name in samples and name not in parts:
            draws = _flat_draws(samples, parameter.field)
            fitted = _Unpooled(problem, solution, _obstacle(solution))
            centre = _prior_centre(priors, name)
            found[name] = _finding(parameter.field, fitted, draws, centre, samples, ci_prob, False)
    for vector in pooled:
        if (values := _pooled_draws(graph, vector, samples)) is not None:
            fitted = _fit_unpooled(problem, vector, samples, values)
            centre = _pooled_centre(graph, vector, samples)
            finding = _finding(vector.field, fitted, values, centre, samples, ci_prob, True)
            found[finding.name] = finding
    return found


def _is_coefficients(problem: Problem, parameter: Parameter) -> bool:
    is_real = type(parameter.chart) is charts.Interval and np.isinf(parameter.chart.box).all()
    n_free = problem.box.free[problem.space.slices[parameter.name]].sum()
    return bool(is_real and n_free >= FEWEST_ELEMENTS)


def _flat_draws(samples: xr.Dataset, field: Field) -> Matrix:
    return draws_of(samples, Layout((field,))).reshape(-1, field.size)


def _finding(
    field: Field,
    fitted: _Unpooled,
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
    known = se > 0
    before, after = (np.linalg.norm((x - centre)[known] / se[known]) for x in (mle, median))
    shrinkage = float(1 - after / before) if before > 0 else np.nan
    effective = _effective_parameters(fitted.problem, field, draws, samples)
    table = pd.DataFrame(columns, index=pd.Index(field.labels))
    finding = VectorShrinkage(field.name, table, shrinkage, effective, field.size, is_pooled, "")
    return replace(finding, message=_message(finding, fitted.obstacle, centre))


def _estimates(field: Field, fitted: _Unpooled) -> tuple[Vector, Vector]:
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
    if problem is None or (points := _points(problem, field, draws, samples)) is None:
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


def _points(problem: Problem, field: Field, draws: Matrix, samples: xr.Dataset) -> Matrix | None:
    """The draws in the problem's coordinates, unless the posterior lacks a parameter."""
    space = problem.space
    if any(name != field.name and name not in samples for name in space.slices):
        return None
    fields = space.layout.fields
    natural = np.hstack(
        [draws if f.name == field.name else _flat_draws(samples, f) for f in fields]
    )
    if all(parameter.is_plain for parameter in space.parameters):
        return natural
    points = np.array(
        [space.coordinates(row) for row in natural[:: -(-len(natural) // _MOST_CONVERTED)]]
    )
    points = points[np.isfinite(points).all(axis=1)]
    return points if len(points) > 1 else None


def _prior_centre(priors: DeclaredPriors, name: str) -> Vector:
    """Each element's prior median, or zero if that is not known."""
    if (draws := priors.draws(name, _PRIOR_DRAWS)) is None:
        return np.zeros(priors.graph.space.layout[name].size)
    margin = _ZERO_WITHIN * 0.5 / np.sqrt(len(draws))
    low, median, high = np.quantile(draws, np.clip([0.5 - margin, 0.5, 0.5 + margin], 0, 1), axis=0)
    return np.where((low <= 0) & (high >= 0), 0.0, median)


def _evaluated(graph: ModelGraph, expression: Variable, samples: xr.Dataset) -> Array | None:
    """The expression in each draw, unless the posterior lacks a variable of it."""
    substitutes, batches, values = dict(graph.substitutes), {}, dict(graph.data)
    for rv in free_variables_in(graph.model, [expression]):
        if rv.name not in samples or rv.name not in graph.space.slices:
            return None
        field = graph.space.layout[rv.name]
        draws = _flat_draws(samples, field).reshape(-1, *field.shape).astype(rv.type.dtype)
        symbol = new_input(rv.name, rv.type.dtype, field.shape)
        substitutes[rv] = typed_as(rv, symbol)
        batches[symbol] = new_input(rv.name, rv.type.dtype, draws.shape)
        values[batches[symbol]] = draws
    [single] = as_tensors(rebuild([expression], skip_views, substitutes))
    [result] = evaluate([vectorize_graph(single, batches)], values)
    return np.asarray(result if batches else [result], dtype=float)


def _pooled_draws(graph: ModelGraph, vector: PooledVector, samples: xr.Dataset) -> Matrix | None:
    field = vector.field
    if field.name in samples and field.name in graph.model.named_vars:
        return _flat_draws(samples, field)
    draws = _evaluated(graph, vector.value, samples)
    return None if draws is None else draws.reshape(-1, field.size)


def _pooled_centre(graph: ModelGraph, vector: PooledVector, samples: xr.Dataset) -> Vector:
    """What the coefficients are pooled towards: zero, unless they have a common mean."""
    model, field = graph.model, vector.field
    free = free_variables_in(model, [vector.value])
    layout = graph.space.layout
    try:
        centres = {rv: support_point(rv) for rv in free if layout[rv.name].size == field.size}
    except NotImplementedError:
        return np.zeros(field.size)
    kept = {rv: rv for rv in model.free_RVs}
    draws = _evaluated(graph, rebuild([vector.value], replace=kept | centres)[0], samples)
    return np.zeros(field.size) if draws is None else np.median(draws, axis=0).ravel()


def _fit_unpooled(
    problem: Problem, vector: PooledVector, samples: xr.Dataset, draws: Matrix
) -> _Unpooled:
    field = vector.field
    n_columns = max(field.shape)
    is_wide = n_columns >= vector.n_rows
    too_few = f"{counted(vector.n_rows, 'row')} of data are too few to determine them"
    if field.size > _MOST_UNPOOLED:
        return _Unpooled(None, None, too_few if is_wide else "they are too many to fit unpooled")
    try:
        unpooled = _unpooled_problem(problem, vector)
    except ModelError:
        return _Unpooled(
            None, None, too_few if is_wide else "the model cannot be fitted without pooling"
        )
    if is_wide:
        return _Unpooled(unpooled, None, too_few)
    # The posterior's centre is a possible point, and is usually near the maximum.
    space, start = unpooled.space, None
    if (points := _points(unpooled, field, draws, samples)) is not None:
        box = unpooled.box
        start = space.named(box.interior(box.clip(np.median(points, axis=0))))
    try:
        unpooled, solution = unpooled.latents.solve(Starts(start))
    except (ModelError, SearchFailed):
        return _Unpooled(unpooled, None, "the search for one found no maximum")
    return _Unpooled(unpooled, solution, _obstacle(solution))


def _unpooled_problem(problem: Problem, vector: PooledVector) -> Problem:
    """The fit's options hold, as far as they concern variables that are still in the likelihood."""
    graph, options = problem.graph, problem.options
    with original_data(graph):
        model = unpooled_model(graph.model, vector)
        terms = [v.name for v in graph.roles.terms if v not in graph.model.free_RVs]
        latents = set(problem.latents.names) - {vector.field.name}
        reached = [rv.name for term in terms for rv in parents(model, model[term])]
        for name in reached:
            above = parents(model, model[name]) if name in latents else []
            reached += [rv.name for rv in above if rv.name not in reached]

        def kept(given: Mapping[Any, Any] | None) -> dict[Any, Any] | None:
            items = (given or {}).items()
            return {name_of(k): v for k, v in items if owner_of(name_of(k), reached)} or None

        changes: dict[str, Any] = {"fixed": kept(options.fixed), "bounds": kept(options.bounds)}
        changes |= {"latent": sorted(latents & set(reached)), "likelihood": terms}
        return build_problem(model, replace(options, quadrature=None, reml=False, **changes))


def _obstacle(solution: Solution) -> str:
    if solution.is_unbounded:
        return "the likelihood has no maximum"
    if solution.runs_away:
        return "ever larger values fit ever better, as under separation"
    return "the data cannot tell their effects apart"


def _message(finding: VectorShrinkage, obstacle: str, centre: Vector) -> str:
    size, effective = finding.size, finding.effective_parameters
    is_unnamed = finding.name.startswith("coefficients")
    subject = f"{size:,} coefficients" + ("" if is_unnamed else f" in {finding.name}")
    estimate = "unpooled estimate" if finding.is_pooled else "estimate"
    counts = ""
    if np.isfinite(effective):
        digits = 1 if effective < 10 else 0
        counts = f" With the prior, they count as {effective:,.{digits}f} free parameters."
    lacking = int(finding.table["mle"].isna().sum())
    if lacking == size:
        return f"On the data alone the {subject} have no {estimate}s, because {obstacle}.{counts}"
    source = f"their {estimate}s" if finding.is_pooled else "their estimates on the data alone"
    target = "the centre of their prior" if centre.any() else "zero"
    if np.isnan(share := finding.shrinkage):
        moved = "have no standard errors by which to measure how far they shrank"
    elif abs(share) < _NEGLIGIBLE_SHRINKAGE:
        moved = f"hardly shrank from {source}"
    elif share > 0:
        moved = f"shrank by {share:.0%} as a whole, from {source} towards {target}"
    else:
        moved = f"lie {-share:.0%} further from {target}, as a whole, than {source}"
    if not lacking:
        return f"The {subject} {moved}.{counts}"
    verb, counts = "has" if lacking == 1 else "have", counts.replace("they", f"all {size:,}")
    return (
        f"On the data alone {lacking:,} of the {subject} {verb} no {estimate}, because "
        f"{obstacle}; the rest {moved}.{counts}"
    )
