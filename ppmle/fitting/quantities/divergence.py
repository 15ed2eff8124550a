"""Where a function of the parameters is heading when the likelihood has no single maximum."""

from collections.abc import Sequence

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, axes
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.recession import RecessionCone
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


def limits_of(
    function: VectorFunction, problem: Problem, solution: Solution, wanted: Mask
) -> Vector:
    """The limit of each wanted element: ±inf, a number, or NaN if the data leave it open."""
    limits = _separated_limits(function, problem, solution, wanted)
    return _along_trail(function, solution) if limits is None else limits


def moves_along(function: VectorFunction, x: Vector, directions: Matrix) -> Mask:
    """Whether each element's slopes along the directions fail to cancel."""
    involved = np.flatnonzero(directions.any(axis=1))
    slopes = function.jacobian(x, axes(x.size, involved))
    with np.errstate(invalid="ignore"):
        net, gross = slopes @ directions[involved], np.abs(slopes) @ np.abs(directions[involved])
        return ~(np.abs(net) <= _CANCELLED_SLOPE * gross).all(axis=1)


def _along_trail(function: VectorFunction, solution: Solution) -> Vector:
    """Where each element is heading, if the solution is heading anywhere; otherwise NaN."""
    x, limit = solution.point, solution.limit
    open_ = moves_along(function, x, axes(x.size, np.flatnonzero(np.isnan(limit))))
    with np.errstate(all="ignore"):
        if solution.is_unbounded:
            return np.where(open_, np.nan, function.value(np.where(np.isnan(limit), x, limit)))
        is_running = solution.runs_away or (limit != x)[np.isfinite(limit)].any()
        if not is_running or len(solution.trail) < 3:
            return np.full(open_.size, np.nan)
        heading = _heading(function, solution.trail)
        first, last = (function.value(point) for point in solution.trail[1:3])
        has_saturated = np.abs(last - first) <= _SATURATED * (1 + np.abs(last))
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
        is_linear = wanted & (least > 0) & (most < least * (1 + _SAME))
    slopes = np.zeros((is_linear.sum(), x.size))
    slopes[:, moving] = here[is_linear]
    is_open = moves_along(function, x, axes(x.size, np.flatnonzero(np.isnan(solution.limit))))
    certain = np.isclose(heading, other, rtol=_SAME, atol=0) & ~is_open
    certain[is_linear] = cone.signs(slopes) != 0
    return np.where(certain, heading, np.nan)


def _heading(function: VectorFunction, trail: Sequence[Vector]) -> Vector:
    """The limit of each element, from its values at three points ever further out."""
    first, second, third = (function.value(point) for point in trail)
    early, late = np.abs(second - first), np.abs(third - second)
    diverges = np.isinf(third) | ((late > _SLOW_DECAY * early) & (late > _SAME * np.abs(third)))
    infinite = np.where(np.isinf(third), third, np.sign(third - second) * np.inf)
    return np.where(diverges, infinite, np.where(np.abs(third) <= 3 * late, 0.0, third))
