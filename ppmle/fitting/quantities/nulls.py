"""The value at which a function of the parameters is tested, found from its values alone.

That makes the answer the same for a Deterministic, a traced function and a black box.
"""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import EPSILON, Mask, Vector, irregular
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Problem

# A value must be passed by this share of its distance from the estimate, or that may be rounding.
_ROUNDING = 1e-9
# How many elements get a search of their own, if the points that all of them share settle nothing.
_MOST_SEARCHES = 30


def default_nulls(quantity: Quantity, problem: Problem, solution: Solution) -> Vector:
    """0 for an element that can have either sign; 1 for an exponential or a ratio; else NaN."""
    function, lower, upper = quantity.function, quantity.lower, quantity.upper
    is_signed = crosses(function, 0.0, (lower < 0) & (upper > 0), problem, solution)
    is_ratio = ~is_signed & (lower < 1) & (upper > 1)
    if is_ratio.any():
        is_ratio &= _is_one_without_effects(function, upper, problem, solution.point)
        is_ratio = crosses(function, 1.0, is_ratio, problem, solution)
    return np.select([is_signed, is_ratio], [0.0, 1.0], np.nan)


def apparent_range(
    function: VectorFunction, problem: Problem, solution: Solution
) -> tuple[Vector, Vector]:
    """For a function with no formula to read: whether it keeps its sign, and stays below 1."""
    value = function.value(solution.point)
    keeps_sign = ~crosses(function, 0.0, np.full(value.size, True), problem, solution)
    is_share = keeps_sign & (value > 0) & (value < 1)
    is_share &= ~crosses(function, 1.0, is_share, problem, solution)
    upper = np.select([is_share, keeps_sign & (value < 0)], [1.0, 0.0], np.inf)
    return np.where(keeps_sign & (value > 0), 0.0, -np.inf), upper


@np.errstate(all="ignore")
def crosses(
    function: VectorFunction, at: Vector | float, asked: Mask, problem: Problem, solution: Solution
) -> Mask:
    """Which of the elements asked about are seen on both sides of these values."""
    below, above = np.zeros((2, asked.size), dtype=bool)
    if not asked.any():
        return below
    x, box = solution.point, problem.box
    gap = function.value(x) - at
    margin = _ROUNDING * np.fmin(np.abs(gap), 1) + 4 * EPSILON * np.abs(at)

    def points() -> Iterator[Vector]:
        # First the point, its mirror image, and others far from both.
        u = box.unconstrain(box.interior(x))
        reach = np.where(box.bounded, 3.0, 1 + 10 * np.abs(u))
        aside = reach * irregular(x.size)
        yield x
        yield from map(box.constrain, (-u, u + reach, u - reach, u + aside, u - aside))
        for k in np.flatnonzero(asked & ~(below & above))[:_MOST_SEARCHES]:
            slope = np.nan_to_num(function.picked(np.array([k])).jacobian(x)[0]) * box.free
            step = gap[k] * slope / (slope @ slope)
            # The step backward is for a ratio, which may change its sign at a pole.
            yield from (box.clip(x - stride * step) for stride in (2, 100, -2))

    for point in points():
        if np.isfinite(point).all():
            found = function.value(np.where(problem.space.discrete, x, point)) - at
            below, above = below | (found < -margin), above | (found > margin)
        if (below & above)[asked].all():
            break
    return asked & below & above


def _is_one_without_effects(
    function: VectorFunction, upper: Vector, problem: Problem, x: Vector
) -> Mask:
    """Whether it is 1 when every signed parameter is 0 and all the positive ones are equal."""
    space = problem.space
    low, high = space.limits

    def is_one(positive: float, probability: float) -> Mask:
        natural = np.where(low < 0, 0.0, np.where(high == 1, probability, positive))
        point = np.where(space.discrete, x, space.coordinates(natural))
        with np.errstate(all="ignore"):
            return np.abs(function.value(point) - 1) < _ROUNDING

    # Odds are 1 only at a probability of a half.
    return is_one(0.3, 0.5) & (is_one(0.7, 0.2) | (is_one(0.7, 0.5) & np.isinf(upper)))
