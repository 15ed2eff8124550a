"""A fit as an ArviZ DataTree, with draws from the normal approximation at the estimates."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import compress

import numpy as np
import xarray as xr

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.quantities.estimates import estimates
from ppmle.graph.evaluation.program import evaluate
from ppmle.likelihood.function import GraphFunction
from ppmle.model.data.original import constant_data, observed_data
from ppmle.model.layout import Field, Layout
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.model.support.quantity_ranges import quantity_range
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import deterministic
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# The attribute that marks draws as coming from a fit.
APPROXIMATION = "ppmle_approximation"
SAMPLE_DIMS = ("chain", "draw")

_MARK = "normal approximation at the MLE, not a posterior"
_MOST_ELEMENTS = 200  # A larger Deterministic is left out, to keep the draws small.
_MOST_ROWS = 100_000  # With more rows all are left out, since each draw may pass over them.
_MOST_CELLS = 2**26  # Random effects are left out if their draws would take over half a gigabyte.
# The share of the draws that must meet the constraints, for them to stand for the rest.
_LEAST_KEPT = 0.9

# A variable, its draws in rows, and which of its elements have none.
type Drawn = tuple[Field, Matrix, Mask]


def as_datatree(
    drawn: list[Drawn], chains: int, cov_kind: str, data: Mapping[str, xr.Dataset]
) -> xr.DataTree:
    marks = {APPROXIMATION: _MARK, "inference_library": "ppmle", "cov_kind": cov_kind}
    return tree_of({"posterior": _posterior(drawn, chains, marks), **data})


def tree_of(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """Of those that hold anything."""
    if slashed := {str(n) for group in groups.values() for n in group.variables if "/" in str(n)}:
        raise ModelError(f"A DataTree cannot hold a name with a slash: rename {listing(slashed)}.")
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


def data_groups(problem: Problem, solution: Solution) -> dict[str, xr.Dataset]:
    """The groups that need the rows, if this process has them."""
    if not problem.has_rows:
        return {}
    graph = problem.graph
    return {
        "log_likelihood": _log_likelihood(problem, solution),
        "observed_data": labelled(graph, observed_data(graph)),
        "constant_data": labelled(graph, constant_data(graph)),
    }


def _posterior(drawn: list[Drawn], chains: int, marks: Mapping[str, str]) -> xr.Dataset:
    """An element that has no standard error gets no draws, and is named in the attributes."""
    lacking = [label for field, _, mask in drawn for label in compress(field.labels, mask)]
    kept = [(field, np.where(mask, np.nan, x)) for field, x, mask in drawn if not mask.all()]
    if not kept:
        raise ModelError(
            f"There is no normal approximation, because {listing(lacking)} has no standard error. "
            "See fit.findings, and ppmle.confint(fit) for intervals."
        )
    values = np.hstack([x for _, x in kept])
    values = values.reshape(chains, -1, values.shape[1])
    dataset = Layout(tuple(field for field, _ in kept)).dataset(values, SAMPLE_DIMS)
    for variable in dataset.data_vars.values():
        variable.attrs[APPROXIMATION] = _MARK
    numbers = dict(zip(SAMPLE_DIMS, map(np.arange, values.shape[:2]), strict=True))
    omitted = {"without_draws": "; ".join(lacking)} if lacking else {}
    return dataset.assign_coords(numbers).assign_attrs({**marks, **omitted})


def _log_likelihood(problem: Problem, solution: Solution) -> xr.Dataset:
    """One draw, at the MLE. Where latents were integrated out, the rows are their clusters."""
    graph, x = problem.graph, solution.point
    if not problem.latents.names:
        rows = evaluate([term.logp for term in graph.terms], graph.space.values(x))
        pairs = zip(graph.terms, rows, strict=True)
        dataset = labelled(graph, {term.name: np.asarray(logp) for term, logp in pairs})
    else:
        dataset = xr.Dataset({"marginal": problem.likelihood.value(x)})
        with suppress(ModelError):
            dataset = xr.Dataset({"marginal": ("cluster", problem.likelihood.pointwise(x))})
    attrs = {"evaluated_at": "the MLE, before any weights"}
    return dataset.expand_dims(chain=[0], draw=[0]).assign_attrs(attrs)


def labelled(graph: ModelGraph, arrays: Mapping[str, Array]) -> xr.Dataset:
    return xr.Dataset({n: graph.field(n, a.shape).labelled(a.copy()) for n, a in arrays.items()})


def untied_draws(
    layout: Layout, known: Estimates, box: Box, count: int, rng: np.random.Generator
) -> Iterator[Drawn]:
    """Of parameters that only their own ranges restrict, which needs no model."""
    no_gaps = np.zeros(layout.size, dtype=bool)
    points = _moved(known.value, _steps(known.cov_factor, count, rng), box, no_gaps)
    return _parameters(layout, known, points)


def model_draws(
    problem: Problem,
    solution: Solution,
    covariance: Covariance | None,
    known: Estimates,
    latent_se: xr.Dataset,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Drawn]:
    """Of any parameters, of the random effects that have these errors, and of Deterministics."""
    space, steps = problem.space, _steps((covariance or solution).cov_factor, count, rng)
    points = _moved(solution.point, steps, problem.box, _gaps(space))
    if problem.conditions:
        points = _within_conditions(problem, solution, points)
    yield from _parameters(space.layout, known, np.array([space.natural(x) for x in points]))
    if latent_se and not problem.latents.are_discrete:
        yield from _effects(problem, solution.point, steps, latent_se, rng)
    if problem.n_rows <= _MOST_ROWS:
        yield from _deterministics(problem, solution, covariance, points)


def _parameters(layout: Layout, known: Estimates, natural: Matrix) -> Iterator[Drawn]:
    for field, where in zip(layout.fields, layout.slices.values(), strict=True):
        yield field, natural[:, where], known.is_undefined[where]


def _effects(
    problem: Problem, x: Vector, steps: Matrix, se: xr.Dataset, rng: np.random.Generator
) -> Iterator[Drawn]:
    """They move with the parameters' steps, and scatter by what the data leave of their own."""
    layout, latents = Layout.of_dataset(se), problem.latents
    if len(steps) * layout.size > _MOST_CELLS:
        yield from ((Field(name, (), ()), steps[:, :1], np.ones(1, bool)) for name in layout.names)
        return
    graph, point = latents.graph, latents.point(x)
    moves = latents.moves(x, np.nan_to_num(steps).T) + latents.errors(x, len(steps), rng).T
    for field in layout.fields:
        variable = graph.deterministics.get(field.name, graph.model.named_vars.get(field.name))
        function = GraphFunction(graph.express([variable])[0], graph.space)
        box = Box(*(np.full(field.size, end) for end in quantity_range(graph, variable)))
        own = function.jacobian(point, moves).T
        drawn = _moved(function.value(point), own, box, np.zeros(field.size, dtype=bool))
        yield field, drawn, np.isnan(se[field.name].to_numpy().ravel())


def _steps(cov_factor: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    with np.errstate(all="ignore"):
        return rng.standard_normal((count, cov_factor.shape[1])) @ cov_factor.T


def _moved(x: Vector, steps: Matrix, box: Box, gaps: Mask) -> Matrix:
    """Points that are normal on the unconstrained scale, as the Wald intervals are."""
    with np.errstate(all="ignore"):
        points = box.constrain(box.unconstrain(x) + steps / box.slopes(x)[0])
        points = np.where(gaps, np.abs(x + steps), points)
    return np.where(steps.any(axis=0) & ~box.touching(x), points, x)


def _gaps(space: Space) -> Mask:
    """The gaps of ordered variables. On the log scale a narrow one would have enormous draws."""
    mask = np.zeros(space.size, dtype=bool)
    for p in space.with_chart(charts.Ordered):
        is_gap = np.isinf(p.chart.box[1]) & (np.arange(p.field.shape[-1]) > 0)
        mask[space.slices[p.name]] = is_gap.ravel()
    return mask


def _within_conditions(problem: Problem, solution: Solution, points: Matrix) -> Matrix:
    """Each point moved to the nearest that meets the constraints."""
    unit = solution.units
    moved = (projected(problem.conditions, x, problem.box, unit) for x in points)
    if len(kept := [x for x in moved if x is not None]) < _LEAST_KEPT * len(points):
        raise ModelError("Too few draws from the normal approximation can meet the constraints.")
    return np.resize(kept, points.shape)


def _deterministics(
    problem: Problem, solution: Solution, covariance: Covariance | None, points: Matrix
) -> Iterator[Drawn]:
    for name in problem.declared.deterministics:
        if not set(problem.declared.free_names_in(name)) <= problem.space.slices.keys():
            continue
        field, function = deterministic(problem, name)
        if field.size <= _MOST_ELEMENTS:
            undefined = np.zeros(field.size, dtype=bool)
            if not solution.is_regular:
                undefined = estimates(function, problem, solution, covariance).is_undefined
            yield field, np.array([function.value(x) for x in points]), undefined
