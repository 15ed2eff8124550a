"""Estimates and delta-method errors of functions of the parameters, whatever the status."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppmle.arrays import EPSILON, Mask, Matrix, Vector, axes, axes_of, replaced
from ppmle.fitting.covariance.covariance import Covariance, lacks_robust_error
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.held import held_elements
from ppmle.optimize.recession import RecessionCone, recession_cone, reference_point
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem

_NO_SLOPE = 1e-14  # A slope below this share of the value is rounding.
_CANCELLED_ERROR = 1e-8  # An error below this share of the terms that make it up has cancelled.
_UNCHANGED = 1e-12  # Two values that differ by less than this share are the same.
_FAR = (100.0, 200.0, 400.0)  # Distances along a way to infinity, in multiples of the search's own.
_CANCELLED_SLOPE = 1e-5  # Slopes have cancelled if their sum is below this share of their sizes.
_SATURATED = 1e-9  # A probability that changes by less than this has reached its limit.
_SAME = 1e-6  # The relative error within which two limits, or two ratios of slopes, are the same.
# Steps that keep more than this share of their length, as the distance doubles, have no end.
_SLOW_DECAY = 0.7


def parameter_estimates(
    problem: Problem, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """The parameters on their natural scale."""
    space, natural = problem.space, NaturalValues(problem.space)
    found = estimates(natural, problem, solution, covariance)
    plain = space.coordinate_of >= 0
    value = found.value.copy()
    # The diagnosis knows the fate of a coordinate better than any function of it can tell.
    limit = solution.limit[space.coordinate_of[plain]]
    is_ordinary = limit == solution.point[space.coordinate_of[plain]]
    value[plain] = np.where(is_ordinary & np.isfinite(value[plain]), value[plain], limit)
    found = found.without_errors(tied(space, value)) if solution.is_on_boundary else found
    held = held_elements(natural, solution.point, problem.conditions, problem.box)
    return replace(found, value=value, cov_factor=np.where(held[:, None], 0.0, found.cov_factor))


def tied(space: Space, value: Vector) -> Mask:
    """The elements of ordered variables that have met a neighbour."""
    mask = np.zeros(value.size, dtype=bool)
    for p in space.with_chart(charts.Ordered):
        where = space.layout.slices[p.name]
        meets = np.diff(value[where].reshape(p.field.shape), prepend=np.nan, append=np.nan) == 0
        mask[where] = (meets[..., :-1] | meets[..., 1:]).ravel()
    return mask


def estimates(
    function: VectorFunction, problem: Problem, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """NaN for what the data leave open, ±inf for what runs off, and the rest as usual.

    Without a ``covariance``, the errors are those of the observed information.
    """
    x = solution.point
    value, factor = function.value(x), function.jacobian(x, (covariance or solution).cov_factor)
    found = Estimates(value, factor, ~np.isfinite(value))
    if not solution.is_regular:
        found = _with_troubles(found, function, problem, solution)
    if covariance is None or covariance.degeneracy is None:
        return found
    slopes = function.jacobian(x, solution.cov_factor)
    return found.without_errors(lacks_robust_error(slopes, covariance.degeneracy))


def _with_troubles(
    found: Estimates, function: VectorFunction, problem: Problem, solution: Solution
) -> Estimates:
    """What is left of the delta method at a maximum that is not regular."""
    x, value, factor = solution.point, found.value, found.cov_factor
    adrift = moves_along(function, x, solution.flat)
    if solution.is_separated and (is_still := ~factor.any(axis=1)).any():
        # A probability that has rounded to 1 has no slope left to show that it ran off.
        adrift |= is_still & moves_along(function, reference_point(x, problem.box), solution.flat)
    undefined = adrift | moves_along(function, x, solution.nonsmooth)
    if solution.is_on_boundary:
        slopes = function.jacobian(x, axes(x.size, solution.on_bounds))
        # Something that only the held coordinates could move has no error of zero, but none.
        has_error = (np.abs(factor) > _NO_SLOPE * np.abs(value)[:, None]).any(axis=1)
        undefined |= (slopes != 0).any(axis=1) & ~has_error
    if (stepped := solution.stepped).size:
        undefined |= function.value(replaced(x, stepped, x[stepped] - 1)) != value
    if adrift.any():
        value = np.where(adrift, limits_of(function, problem, solution, adrift), value)
    return Estimates(value, factor, undefined).without_errors(~np.isfinite(value))


def derived_estimates(
    function: VectorFunction, problem: Problem, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """As ``estimates``, but a slope of zero gives an error of zero only to what cannot move."""
    found = estimates(function, problem, solution, covariance)
    x, box = solution.point, problem.box
    # An error below the value's own rounding is that of a constant, such as a unit diagonal.
    is_constant = np.linalg.norm(found.cov_factor, axis=1) < 4 * EPSILON * np.abs(found.value)
    factor = found.cov_factor * ~is_constant[:, None]
    found = Estimates(found.value, factor, found.is_undefined | ~np.isfinite(factor).all(axis=1))
    if solution.is_on_boundary and (is_still := ~factor.any(axis=1)).any():
        found = found.without_errors(is_still & _moves_off_bounds(function, box, solution))
    if not problem.conditions:
        return found
    gross = np.abs(function.jacobian(x)) @ np.abs((covariance or solution).cov_factor)
    is_still = np.linalg.norm(factor, axis=1) < _CANCELLED_ERROR * np.linalg.norm(gross, axis=1)
    found = replace(found, cov_factor=np.where(is_still[:, None], 0.0, factor))
    is_free = solution.is_on_boundary and ~held_elements(function, x, problem.conditions, box)
    return found.without_errors(is_still & is_free)


@np.errstate(all="ignore")
def _moves_off_bounds(function: VectorFunction, box: Box, solution: Solution) -> Mask:
    """What changes as coordinates leave their bounds, as tau² does with no slope at 0."""
    x, held = solution.point, solution.on_bounds
    # Unequal steps, so that a difference of two such coordinates changes too.
    moved = replaced(x, held, x[held] + np.linspace(0.3, 0.7, len(held)) * (box.centre - x)[held])
    return ~np.isclose(function.value(moved), function.value(x), rtol=_UNCHANGED, atol=0)


@np.errstate(all="ignore")
def limits_of(
    function: VectorFunction, problem: Problem, solution: Solution, wanted: Mask
) -> Vector:
    """The limit of each wanted element: ±inf, a number, or NaN if the data leave it open."""
    x, flat = solution.point, solution.flat
    is_open = moves_along(function, x, axes_of(np.isnan(solution.limit)))
    has_many_ways = solution.is_separated and flat.shape[1] > 1
    if has_many_ways and (cone := recession_cone(problem.likelihood, x, problem.box, flat)):
        return _within_cone(function, solution, cone, is_open, wanted)
    return _along_trail(function, solution, is_open)


@np.errstate(invalid="ignore")
def moves_along(function: VectorFunction, x: Vector, directions: Matrix) -> Mask:
    """Whether each element's slopes along the directions fail to cancel."""
    involved = directions.any(axis=1)
    slopes, steps = function.jacobian(x, axes_of(involved)), directions[involved]
    net, gross = slopes @ steps, np.abs(slopes) @ np.abs(steps)
    return ~(np.abs(net) <= _CANCELLED_SLOPE * gross).all(axis=1)


def _along_trail(function: VectorFunction, solution: Solution, is_open: Mask) -> Vector:
    """The limit of each element along the solution's trail; NaN if nothing runs off."""
    x, limit = solution.point, solution.limit
    if solution.is_unbounded:
        return np.where(is_open, np.nan, function.value(np.where(np.isnan(limit), x, limit)))
    is_running = solution.runs_away or (limit != x)[np.isfinite(limit)].any()
    if not is_running or len(solution.trail) < 3:
        return np.full(is_open.size, np.nan)
    found = _extrapolated(function, solution.trail)
    first, last = (function.value(point) for point in solution.trail[1:3])
    has_saturated = np.abs(last - first) <= _SATURATED * (1 + np.abs(last))
    was_moved = last != function.value(solution.path[0][0])
    certain = ~is_open | (has_saturated & was_moved & np.isin(np.round(found, 9), (0, 1)))
    return np.where(certain, found, np.nan)


def _within_cone(
    function: VectorFunction, solution: Solution, cone: RecessionCone, is_open: Mask, wanted: Mask
) -> Vector:
    """The limits that are the same on every way to infinity, where there are many ways."""
    x, moving = solution.point, solution.flat.any(axis=1)
    moves = np.array([cone.direction, cone.other_direction])
    found, other = (_extrapolated(function, [x + far * move for far in _FAR]) for move in moves)
    # A function of one linear combination has the same contours everywhere.
    points = (cone.reference, cone.beside_reference)
    here, there = (function.jacobian(point, axes_of(moving)) for point in points)
    ratios = np.where((here == 0) & (there == 0), np.nan, there / here)
    least, most = np.fmin.reduce(ratios, axis=1), np.fmax.reduce(ratios, axis=1)
    is_linear = wanted & (least > 0) & (most < least * (1 + _SAME))
    slopes = np.zeros((is_linear.sum(), x.size))
    slopes[:, moving] = here[is_linear]
    certain = np.isclose(found, other, rtol=_SAME, atol=0) & ~is_open
    certain[is_linear] = cone.signs(slopes) != 0
    return np.where(certain, found, np.nan)


def _extrapolated(function: VectorFunction, trail: Sequence[Vector]) -> Vector:
    """The limit of each element, from its values at three points ever further out."""
    first, second, third = (function.value(point) for point in trail)
    early, late = np.abs(second - first), np.abs(third - second)
    diverges = np.isinf(third) | ((late > _SLOW_DECAY * early) & (late > _SAME * np.abs(third)))
    infinite = np.where(np.isinf(third), third, np.sign(third - second) * np.inf)
    return np.where(diverges, infinite, np.where(np.abs(third) <= 3 * late, 0.0, third))
