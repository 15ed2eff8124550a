"""Estimates and delta-method errors of functions of the parameters, whatever the status."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, axes
from ppmle.fitting.covariance.degeneracy import lacks_robust_error
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.optimize.recession import RecessionCone, reference_point
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.parameters import NaturalValues
from ppmle.problem.problem import Problem

# Distances along a way to infinity, in multiples of the search's own.
_FAR = (100.0, 200.0, 400.0)


@dataclass(frozen=True, eq=False)
class Estimates:
    """``root @ root.T`` is their covariance. A row of it is NaN where that is undefined."""

    value: Vector
    root: Matrix
    is_undefined: Mask

    @property
    def se(self) -> Vector:
        return np.where(
            self.is_undefined, np.nan, np.sqrt(np.einsum("ij,ij->i", self.root, self.root))
        )


def parameter_estimates(problem: Problem, solution: Solution) -> Estimates:
    """The parameters on their natural scale."""
    space = problem.space
    found = estimates(NaturalValues(space), problem, solution)
    plain = space.coordinate_of >= 0
    value = found.value.copy()
    # The diagnosis knows the fate of a coordinate better than any function of it can tell.
    limit = solution.limit[space.coordinate_of[plain]]
    is_ordinary = limit == solution.point[space.coordinate_of[plain]]
    value[plain] = np.where(is_ordinary & np.isfinite(value[plain]), value[plain], limit)
    if not solution.is_on_boundary:
        return Estimates(value, found.root, found.is_undefined)
    undefined = found.is_undefined | tied(space, value)
    return Estimates(value, np.where(undefined[:, None], np.nan, found.root), undefined)


def tied(space: Space, value: Vector) -> Mask:
    """The elements of ordered variables that have met a neighbour."""
    mask = np.zeros(value.size, dtype=bool)
    for p in space.parameters:
        if isinstance(p.chart, charts.Ordered):
            where = space.layout.slices[p.field.name]
            meets = np.diff(value[where].reshape(p.field.shape), prepend=np.nan, append=np.nan) == 0
            mask[where] = (meets[..., :-1] | meets[..., 1:]).ravel()
    return mask


def estimates(function: VectorFunction, problem: Problem, solution: Solution) -> Estimates:
    """NaN for what the data leave open, ±inf for what runs off, and the rest as usual."""
    found = _estimates(function, problem, solution)
    if solution.degeneracy is None:
        return found
    slopes = function.jacobian(solution.point, solution.observed_root)
    undefined = found.is_undefined | lacks_robust_error(slopes, solution.degeneracy)
    return Estimates(found.value, np.where(undefined[:, None], np.nan, found.root), undefined)


def _estimates(function: VectorFunction, problem: Problem, solution: Solution) -> Estimates:
    x = solution.point
    value, root = function.value(x), function.jacobian(x, solution.root)
    if solution.is_regular:
        return Estimates(value, root, ~np.isfinite(value))
    adrift = _moves_along(function, x, solution.flat)
    if solution.is_separated and (is_still := ~root.any(axis=1)).any():
        # A probability that has rounded to 1 has no slope left to show that it ran off.
        adrift |= is_still & _moves_along(function, reference_point(x, problem.box), solution.flat)
    undefined = adrift | _moves_along(function, x, solution.rough)
    if solution.is_on_boundary:
        slopes = function.jacobian(x, axes(x.size, solution.on_bounds))
        # Something that only the held coordinates could move has no error of zero, but none.
        undefined |= (slopes != 0).any(axis=1) & ~(
            np.abs(root) > 1e-14 * np.abs(value)[:, None]
        ).any(1)
    if solution.stepped.size:
        undefined |= _changes_with(function, x, solution.stepped)
    if adrift.any():
        limits = _separated_limits(function, problem, solution, adrift)
        value = np.where(adrift, _limits(function, solution) if limits is None else limits, value)
    undefined |= ~np.isfinite(value)
    return Estimates(value, np.where(undefined[:, None], np.nan, root), undefined)


def _moves_along(function: VectorFunction, x: Vector, directions: Matrix) -> Mask:
    """Whether each element's slopes along the directions fail to cancel."""
    involved = np.flatnonzero(directions.any(axis=1))
    slopes = function.jacobian(x, axes(x.size, involved))
    with np.errstate(invalid="ignore"):
        net, gross = slopes @ directions[involved], np.abs(slopes) @ np.abs(directions[involved])
        return ~(np.abs(net) <= 1e-5 * gross).all(axis=1)


def _changes_with(function: VectorFunction, x: Vector, coordinates: np.ndarray) -> Mask:
    moved = x.copy()
    moved[coordinates] -= 1.0
    return function.value(moved) != function.value(x)


def _limits(function: VectorFunction, solution: Solution) -> Vector:
    """Where each element is heading, if the solution is heading anywhere; otherwise NaN."""
    x, limit = solution.point, solution.limit
    open_ = _moves_along(function, x, axes(x.size, np.flatnonzero(np.isnan(limit))))
    with np.errstate(all="ignore"):
        if solution.is_unbounded:
            return np.where(open_, np.nan, function.value(np.where(np.isnan(limit), x, limit)))
        is_running = solution.runs_away or (limit != x)[np.isfinite(limit)].any()
        if not is_running or len(solution.trail) < 3:
            return np.full(open_.size, np.nan)
        heading = _heading(function, solution.trail)
        first, last = (function.value(point) for point in solution.trail[1:3])
        has_saturated = np.abs(last - first) <= 1e-9 * (1 + np.abs(last))
        was_moved = last != function.value(solution.path[0][0])
        certain = ~open_ | (has_saturated & was_moved & np.isin(np.round(heading, 9), (0, 1)))
        return np.where(certain, heading, np.nan)


def _separated_limits(
    function: VectorFunction, problem: Problem, solution: Solution, wanted: Mask
) -> Vector | None:
    """The limits that are the same on every way to infinity, where there are many ways."""
    x, flat = solution.point, solution.flat
    if not solution.is_separated or flat.shape[1] < 2:
        return None
    cone = RecessionCone(problem.likelihood, x, problem.box, flat)
    if cone.direction is None:
        return None
    with np.errstate(all="ignore"):
        heading, other = (
            _heading(function, [x + distance * move for distance in _FAR])
            for move in (cone.direction, cone.other_direction)
        )
        # A function of one linear combination has the same contours everywhere.
        moving = np.flatnonzero(flat.any(axis=1))
        points = (cone.reference, cone.beside_reference)
        here, there = (function.jacobian(point, axes(x.size, moving)) for point in points)
        ratios = np.where((here == 0) & (there == 0), np.nan, there / here)
        least, most = np.fmin.reduce(ratios, axis=1), np.fmax.reduce(ratios, axis=1)
        is_linear = wanted & (least > 0) & (most < least * (1 + 1e-6))
    slopes = np.zeros((is_linear.sum(), x.size))
    slopes[:, moving] = here[is_linear]
    is_open = _moves_along(function, x, axes(x.size, np.flatnonzero(np.isnan(solution.limit))))
    certain = np.isclose(heading, other, rtol=1e-6, atol=0) & ~is_open
    certain[is_linear] = cone.signs(slopes) != 0
    return np.where(certain, heading, np.nan)


def _heading(function: VectorFunction, trail: Sequence[Vector]) -> Vector:
    """The limit of each element, from its values at three points ever further out."""
    first, second, third = (function.value(point) for point in trail)
    early, late = np.abs(second - first), np.abs(third - second)
    diverges = np.isinf(third) | ((late > 0.7 * early) & (late > 1e-6 * np.abs(third)))
    infinite = np.where(np.isinf(third), third, np.sign(third - second) * np.inf)
    return np.where(diverges, infinite, np.where(np.abs(third) <= 3 * late, 0.0, third))
