"""Numerical derivatives, with each step a small part of a standard error whatever the units."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from ppmle.arrays import EPSILON, Array, Matrix, Vector

type Value = Callable[[Vector], float]

# The second difference that a step aims for: that of a hundredth of a standard error.
_TARGET = 1e-4


def step_along(value: Value, x: Vector, direction: Vector, centre: float) -> float:
    """A step that is long enough to rise above rounding and short enough to be local."""
    target = max(_TARGET, 1e8 * EPSILON * abs(centre))
    if not direction.any():
        return 1.0
    own_size = _own_size(x, direction)
    step, ceiling = 1e-3 * own_size, np.inf
    for _ in range(12):
        ahead, behind = (value(x + sense * step * direction) - centre for sense in (1, -1))
        bend = abs(ahead + behind)
        if not np.isfinite(bend):
            if not np.isfinite(ahead) and not np.isfinite(behind) and step < EPSILON * own_size:
                break
            ceiling = step = step / 8
            continue
        # Where the likelihood is straight, its slope sets the step.
        change = max(bend, 1e-4 * abs(ahead - behind))
        factor = np.sqrt(target / change) if change else 1e3
        if 1 / 3 < factor < 3 or (factor > 1 and step >= ceiling):
            break
        if factor < 1:
            ceiling = step / 2
        step = min(step * float(np.clip(factor, 1e-4, 1e3)), ceiling)
    return step


def derivative_along(
    function: Callable[[Vector], Array | float], x: Vector, direction: Vector, step: float
) -> Array:
    """Fourth-order central differences, or a one-sided difference on an edge."""

    def at(multiple: float) -> Array:
        return np.asarray(function(x + multiple * step * direction))

    with np.errstate(all="ignore"):
        result = (8 * (at(0.5) - at(-0.5)) - (at(1) - at(-1))) / (6 * step)
        for sense in (1, -1):
            if np.isfinite(result).all():
                break
            one_sided = sense * (4 * at(sense / 2) - 3 * at(0) - at(sense)) / step
            result = np.where(np.isfinite(result), result, one_sided)
    return result


def jacobian(
    function: Callable[[Vector], Array | float],
    value: Value,
    x: Vector,
    basis: Matrix | None = None,
) -> Matrix:
    """The derivatives of a function along each direction, with steps that suit ``value``."""
    centre = value(x)
    columns = [
        derivative_along(function, x, direction, step_along(value, x, direction, centre))
        for direction in _directions(x, basis)
    ]
    return np.stack(columns, axis=-1)


def plain_jacobian(function: Callable[[Vector], Array], x: Vector, basis: Matrix | None) -> Matrix:
    """The derivatives of a black box with no likelihood to set the steps, which go by ``x``."""
    columns = [
        derivative_along(function, x, direction, 1e-4 * _own_size(x, direction))
        for direction in _directions(x, basis)
    ]
    return np.stack(columns, axis=-1) if columns else np.zeros((np.size(function(x)), 0))


def gradient(value: Value, x: Vector) -> Vector:
    return jacobian(value, value, x)


def hessian_from_gradient(
    value: Value, score: Callable[[Vector], Vector], x: Vector, basis: Matrix | None
) -> Matrix:
    def inside(point: Vector) -> Vector:
        slope = score(point) if value(point) > -np.inf else np.full(x.size, np.nan)
        return slope if basis is None else slope @ basis

    columns = jacobian(inside, value, x, basis)
    # A column taken on an edge may be undefined where its mirror image is not.
    columns = np.where(np.isfinite(columns), columns, columns.T)
    return (columns + columns.T) / 2


def hessian_from_values(value: Value, x: Vector, basis: Matrix | None) -> Matrix:
    centre = value(x)
    directions = _directions(x, basis)
    steps = np.array([2 * step_along(value, x, direction, centre) for direction in directions])
    moves = directions * steps[:, None]

    def bend(move: Vector) -> float:
        """The second derivative along a move, extrapolated from two lengths."""
        wide, narrow = (value(x + move * t) + value(x - move * t) - 2 * centre for t in (1, 0.5))
        return (16 * narrow - wide) / 3

    with np.errstate(all="ignore"):
        hessian = np.diag([bend(move / 2) * 4 for move in moves])
        for i, j in combinations(range(len(moves)), 2):
            mixed = 4 * bend((moves[i] + moves[j]) / 2) - hessian[i, i] - hessian[j, j]
            hessian[i, j] = hessian[j, i] = mixed / 2
        return hessian / np.outer(steps, steps)


def _own_size(x: Vector, direction: Vector) -> float:
    """The step at which some coordinate has changed by its whole value."""
    moved = direction != 0
    sizes = np.where(x == 0, 1, np.abs(x))[moved] / np.abs(direction[moved])
    return float(sizes.min()) if sizes.size else 1.0


def _directions(x: Vector, basis: Matrix | None) -> Matrix:
    return np.eye(x.size) if basis is None else basis.T
