"""The limit of a function of the parameters, when the likelihood has no single maximum."""

from collections.abc import Sequence

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, axes_of
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.recession import RecessionCone, recession_cone
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem

# Distances along a way to infinity, in multiples of the search's own.
_FAR = (100.0, 200.0, 400.0)
# Slopes have cancelled if their sum is below this share of their sizes.
_CANCELLED_SLOPE = 1e-5
# A probability that changes by less than this has reached its limit.
_SATURATED = 1e-9
# The relative error within which two limits, or two ratios of slopes, are the same.
_SAME = 1e-6
# Steps that keep more than this share of their length, as the distance doubles, have no end.
_SLOW_DECAY = 0.7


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
