"""Draws from the normal approximation at the estimates."""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.quantities.estimates import estimates
from ppmle.model.layout import Field, Layout
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import deterministic
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem

# A Deterministic with more elements than this is left out, to keep the draws small.
_MOST_ELEMENTS = 200
# With more rows than this all are left out, since each draw may pass over the rows.
_MOST_ROWS = 100_000
# The share of the draws that must meet the constraints, for them to stand for the rest.
_LEAST_KEPT = 0.9

# A variable, its draws in rows, and which of its elements have none.
type Drawn = tuple[Field, Matrix, Mask]


def untied_draws(
    layout: Layout, known: Estimates, box: Box, count: int, rng: np.random.Generator
) -> Iterator[Drawn]:
    """Of parameters that only their own ranges restrict, which needs no model."""
    no_gaps = np.zeros(layout.size, dtype=bool)
    points = _normal(known.value, known.cov_factor, box, no_gaps, count, rng)
    return _parameters(layout, known, points)


def model_draws(
    problem: Problem,
    solution: Solution,
    covariance: Covariance | None,
    known: Estimates,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Drawn]:
    """Of any parameters, and of the Deterministics."""
    space, cov_factor = problem.space, (covariance or solution).cov_factor
    points = _normal(solution.point, cov_factor, problem.box, _gaps(space), count, rng)
    if problem.conditions:
        points = _within_conditions(problem, solution, points)
    yield from _parameters(space.layout, known, np.array([space.natural(x) for x in points]))
    if problem.n_rows <= _MOST_ROWS:
        yield from _deterministics(problem, solution, covariance, points)


def _parameters(layout: Layout, known: Estimates, natural: Matrix) -> Iterator[Drawn]:
    for field, where in zip(layout.fields, layout.slices.values(), strict=True):
        yield field, natural[:, where], known.is_undefined[where]


def _normal(
    x: Vector, cov_factor: Matrix, box: Box, gaps: Mask, count: int, rng: np.random.Generator
) -> Matrix:
    """Points that are normal on the unconstrained scale, as the Wald intervals are."""
    with np.errstate(all="ignore"):
        steps = rng.standard_normal((count, cov_factor.shape[1])) @ cov_factor.T
        points = box.constrain(box.unconstrain(x) + steps / box.slopes(x)[0])
        points = np.where(gaps, np.abs(x + steps), points)
    return np.where(cov_factor.any(axis=1) & ~box.touching(x), points, x)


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
