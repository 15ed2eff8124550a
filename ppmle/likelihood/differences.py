"""Finite differences: the stencils, what they do at a bound, and the ways to choose a step.

Steps are small parts of a standard error wherever one is known, so that units do not matter.
A point is out of bounds if the function is not finite there; ``restricted`` makes it so.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, combinations_with_replacement

import numpy as np

from ppmle.arrays import EPSILON, Array, Mask, Matrix, Vector

type Scalar = Callable[[Vector], float]
type Differentiable = Callable[[Vector], Array | float]
# A weighted mean of the slopes of chords, each (from, to, weight), with its ends counted in steps.
type Stencil = Sequence[tuple[float, float, float]]
# The stencils to try in turn, each with a multiple of the step. A negative one looks backward.
type Scheme = Sequence[tuple[Stencil, float]]

# The information along a direction, as a share of what its coordinates have singly. Below the
# first, forward differences leave too few digits of it; below the second, it is rounding.
_WELL_CONDITIONED, _ROUNDING = 1e-4, 1e-12

FORWARD: Stencil = [(0, 1, 1)]
CENTRAL: Stencil = [(-1, 1, 1)]
# The same two, with the leading error cancelled by a chord of half the length (Richardson).
_THREE_POINT: Stencil = [(0, 1, -1), (0, 0.5, 2)]
_FIVE_POINT: Stencil = [(-1, 1, -1 / 3), (-0.5, 0.5, 4 / 3)]

# Away from a bound these cost one, two and four evaluations. At one, the last is of second order.
FIRST_ORDER: Scheme = [(FORWARD, 1), (FORWARD, -1)]
SECOND_ORDER: Scheme = [
    (stencil, sense * share)
    for share in (1, 1e-2, 1e-4)
    for stencil, sense in ((CENTRAL, 1), (_THREE_POINT, 1), (_THREE_POINT, -1))
]
FOURTH_ORDER: Scheme = [(_FIVE_POINT, 1), (_THREE_POINT, 1), (_THREE_POINT, -1)]

# In standard errors: the usual step, at which a central difference has about six digits; and the
# shorter one at which a forward difference has as many.
STEP, _FORWARD_STEP = 1e-3, 1e-6
# The second difference of the log-likelihood that ``step_along`` seeks: that of 0.01 standard
# errors, or else enough to keep half of the digits of a huge value.
_SECOND_DIFFERENCE, _HALF_THE_DIGITS = 1e-4, 1e8 * EPSILON
# Where a likelihood is straight or far from its maximum, this share of its rise counts as its
# second difference, and this share of its slope as the inverse of a standard error.
_SHARE_OF_RISE, _SHARE_OF_SLOPE = 1e-4, 1e-3
# The most that one trial may shrink a step, and stretch it.
_MOST_SHRINKING, _MOST_STRETCHING = 1e-4, 1e3
# As shares of a coordinate's size: a first trial, a black box's step when nothing better is known,
# a forward difference's first trial, and the step below which too few digits of a move are left.
_TRIAL_SHARE, _BLIND_SHARE, _FORWARD_SHARE, _SHORTEST_SHARE = 1e-3, 1e-4, 1e-7, 1e-12

# Relative errors in ``adaptive_derivative``: one that ends the search, one that can be believed
# against a longer step, and the gap within which two steps have found the same derivative.
_ACCURATE, _BELIEVABLE, _SAME_DERIVATIVE = 1e-9, 1e-4, 1e-3
# A relative change of a function so small that it may be rounding, and says nothing of the step.
_NO_CHANGE = 1e-6
_SETTLED = 1e-5  # Two steps of ``settled_steps`` that agree this well are both short enough.


@np.errstate(all="ignore")
def derivative(
    function: Differentiable,
    x: Vector,
    direction: Vector,
    step: float,
    scheme: Scheme = FOURTH_ORDER,
    centre: Array | None = None,
) -> Array:
    """The derivative along a direction. Each element takes the first stencil that is in bounds.

    ``centre`` is ``function(x)``, if that is known. No point is evaluated twice.
    """
    known = {} if centre is None else {0.0: centre}

    def at(distance: float) -> Array:
        if distance not in known:
            known[distance] = np.asarray(function(x + distance * direction))
        return known[distance]

    result = np.array(np.nan)
    for stencil, multiple in scheme:
        estimate, h = np.array(0.0), multiple * step
        for start, end, weight in stencil:
            estimate = estimate + weight * (at(end * h) - at(start * h)) / ((end - start) * h)
            if not np.isfinite(estimate).any():
                break
        result = np.where(np.isfinite(result), result, estimate)
        # No other stencil can help an element that is undefined at the point itself.
        if (is_found := np.isfinite(result)).all() or (is_found | ~np.isfinite(at(0.0))).all():
            break
    return result


def jacobian(
    function: Differentiable,
    x: Vector,
    basis: Matrix | None,
    steps: Vector | float,
    scheme: Scheme = FOURTH_ORDER,
    centre: Array | None = None,
) -> Matrix:
    """The derivatives along each column of the basis, or each coordinate, on the last axis."""
    directions = _directions(x, basis)
    steps = np.broadcast_to(steps, len(directions))
    moving = np.flatnonzero(directions.any(axis=1))
    columns = [derivative(function, x, directions[k], steps[k], scheme, centre) for k in moving]
    result = np.zeros((len(directions), *np.shape(columns[0] if columns else function(x))))
    for k, column in zip(moving, columns, strict=True):
        result[k] = column
    return np.moveaxis(result, 0, -1)


def restricted(
    function: Callable[[Vector], Vector],
    is_inside: Callable[[Vector], bool],
    shape: int | tuple[int, ...],
) -> Callable[[Vector], Vector]:
    """The function, but NaN of this shape outside a region, where it is not called."""
    return lambda x: function(x) if is_inside(x) else np.full(shape, np.nan)


def symmetrised(hessian: Matrix) -> Matrix:
    """A column taken at a bound may be undefined where its mirror image is not."""
    hessian = np.where(np.isfinite(hessian), hessian, hessian.T)
    return (hessian + hessian.T) / 2


def hessian_from_gradient(
    value: Scalar, score: Callable[[Vector], Vector], x: Vector, basis: Matrix | None
) -> Matrix:
    inside = restricted(score, lambda point: value(point) > -np.inf, x.size)
    projected = inside if basis is None else lambda point: inside(point) @ basis
    return symmetrised(jacobian(projected, x, basis, likelihood_steps(value, x, basis)))


@np.errstate(all="ignore")
def hessian_from_values(
    value: Scalar,
    x: Vector,
    basis: Matrix | None,
    steps: Vector,
    centre: float,
    *,
    extrapolate: bool = True,
) -> Matrix:
    """Central second differences: of fourth order, or without ``extrapolate`` of second."""
    moves = _directions(x, basis) * steps[:, None]

    def second_difference(move: Vector) -> float:
        return value(x + move) + value(x - move) - 2 * centre

    def along(move: Vector) -> float:
        wide = second_difference(move)
        return (16 * second_difference(move / 2) - wide) / 3 if extrapolate else wide

    hessian, moving = np.zeros((steps.size,) * 2), np.flatnonzero(moves.any(axis=1))
    hessian[moving, moving] = [along(moves[i]) for i in moving]
    for i, j in combinations(moving, 2):
        mixed = along(moves[i] + moves[j]) - hessian[i, i] - hessian[j, j]
        hessian[i, j] = hessian[j, i] = mixed / 2
    return hessian / np.outer(steps, steps)


def step_along(value: Scalar, x: Vector, direction: Vector, centre: float) -> float:
    """About 0.01 standard errors, found by trials of a log-likelihood that is ``centre`` at x."""
    target = max(_SECOND_DIFFERENCE, _HALF_THE_DIGITS * abs(centre))
    if not direction.any():
        return 1.0
    own_size = _own_size(x, direction)
    step, ceiling = _TRIAL_SHARE * own_size, np.inf
    for _ in range(12):
        ahead, behind = (value(x + sense * step * direction) - centre for sense in (1, -1))
        if not np.isfinite(ahead + behind):
            if not np.isfinite(ahead) and not np.isfinite(behind) and step < EPSILON * own_size:
                break
            ceiling = step = step / 8
            continue
        change = max(abs(ahead + behind), _SHARE_OF_RISE * abs(ahead - behind))
        factor = np.sqrt(target / change) if change else _MOST_STRETCHING
        if 1 / 3 < factor < 3 or (factor > 1 and step >= ceiling):
            break
        if factor < 1:
            ceiling = step / 2
        step = min(step * float(np.clip(factor, _MOST_SHRINKING, _MOST_STRETCHING)), ceiling)
    return step


def likelihood_steps(value: Scalar, x: Vector, basis: Matrix | None = None) -> Vector:
    """``step_along`` each column of the basis, or each coordinate."""
    centre = value(x)
    return np.array([step_along(value, x, d, centre) for d in _directions(x, basis)])


def relative_steps(x: Vector, basis: Matrix | None) -> Vector:
    """Steps that go by the size of ``x``, for a black box with no likelihood to set them."""
    return np.array([_BLIND_SHARE * _own_size(x, d) for d in _directions(x, basis)])


@np.errstate(all="ignore")
def in_basis(
    score_at: Callable[[Vector], Vector],
    x: Vector,
    score: Vector,
    information: Matrix,
    basis: Matrix,
) -> tuple[Vector, Matrix]:
    """Both along the basis. If its directions nearly cancel, the information is measured afresh."""
    used = basis.any(axis=1)
    block, directions = information[np.ix_(used, used)], basis[used]
    projected, gross = directions.T @ block @ directions, np.abs(block.diagonal()) @ directions**2
    net, least = np.abs(projected.diagonal()), _WELL_CONDITIONED * gross
    if not (net > least).all():
        steps = information_steps(np.maximum(net, least), x, basis, reach=10)
        hessian = jacobian(lambda y: score_at(y)[used] @ directions, x, basis, steps, SECOND_ORDER)
        is_flat = np.abs(hessian.diagonal()) < _ROUNDING * gross
        projected = np.where(is_flat | is_flat[:, None], 0.0, -symmetrised(hessian))
    return score[used] @ directions, projected


def information_steps(information: Vector, x: Vector, basis: Matrix, reach: float = 1) -> Vector:
    """``STEP`` standard errors, given the information along each column of the basis.

    Where that is next to none, a standard error counts as ``reach`` times the size of ``x``.
    """
    size = 1 / np.max(np.abs(basis) / (np.abs(x)[:, None] + 1), axis=0, initial=0)
    return STEP * np.fmin(information**-0.5, reach * size)


class ForwardDifferences:
    """The Jacobian of a costly score, in about one evaluation for each coordinate.

    Each column shows whether its own step was right. That step is kept, and is nearly always
    right the next time. With ``n`` groups, a standard error is first taken to be 1 / √n of a value.
    """

    def __init__(self, lower: Vector, upper: Vector, n: int = 1) -> None:
        self._lower, self._upper = lower, upper
        self._first_share = min(_FORWARD_SHARE, _FORWARD_STEP / max(n, 1) ** 0.5)
        self._steps = np.full(lower.size, np.nan)

    @property
    def standard_errors(self) -> Vector:
        """Roughly that of each coordinate with the others held, as last measured."""
        return self._steps / _FORWARD_STEP

    def jacobian(self, score: Differentiable, x: Vector, centre: Vector) -> Matrix:
        """The derivatives of the score, and of anything that follows it in the same vector."""
        return np.array([self._column(score, x, centre, j) for j in range(x.size)]).T

    @np.errstate(all="ignore")
    def _column(self, score: Differentiable, x: Vector, centre: Vector, j: int) -> Vector:
        limits = _SHORTEST_SHARE * abs(x[j]), _TRIAL_SHARE * (abs(x[j]) + 1)
        step = self._steps[j] if self._steps[j] > 0 else self._first_share * (abs(x[j]) or 1)
        sense = 1 if self._upper[j] - x[j] > min(x[j] - self._lower[j], limits[1]) else -1
        axis, failures = np.eye(1, x.size, j)[0], 0
        for _ in range(5):
            step = float(np.clip(step, *limits))
            # So short a step must be the move that rounding leaves of it.
            exact = (x[j] + sense * step) - x[j]
            column = derivative(score, x, axis, exact, FIRST_ORDER, centre)
            if not np.isfinite(column[j]):
                if (failures := failures + 1) == 3:
                    break
                step /= 100
                continue
            precision = max(abs(column[j]) ** 0.5, _SHARE_OF_SLOPE * abs(centre[j]))
            wanted = float(np.clip(_FORWARD_STEP / precision if precision else np.inf, *limits))
            if wanted / 30 < step < wanted * 10:
                self._steps[j] = wanted
                break
            step = wanted
        return column


@np.errstate(all="ignore")
def adaptive_derivative(
    function: Callable[[Vector], Vector], x: Vector, j: int, unit: float
) -> tuple[Vector, float]:
    """The derivative in a coordinate at the step where halving changes it least, and that step.

    For a cheap function of which nothing is known. Steps start at a part of ``unit``, and shrink.
    """
    axis, centre = np.eye(1, x.size, j)[0], function(x)
    step = float(2.0 ** np.round(np.log2(max(unit / 8, _TRIAL_SHARE * abs(x[j])))))
    best, least, chosen = np.full(centre.size, np.nan), np.full(centre.size, np.inf), step
    for _ in range(18):
        coarse, fine = (derivative(function, x, axis, h, centre=centre) for h in (step, step / 2))
        change = np.abs(function(x + step * axis) - centre)
        size = np.where(np.isfinite(change), change, 0.0) + np.abs(fine) * step
        # A chord that the slope does not explain means that the step is too long.
        is_local = np.abs(change - np.abs(fine) * step) <= np.abs(fine) * step / 2
        is_local |= ~np.isfinite(change) | (change <= _NO_CHANGE * np.abs(centre))
        error = (np.abs(coarse - fine) * step + EPSILON * np.abs(centre)) / size
        error = np.where(size == 0, np.where(np.isinf(least), 0.0, np.inf), error)
        error = np.where(is_local | (size == 0), error, 1 + error)
        # A long step can also land, by chance, where a wavy function looks smooth.
        agrees = np.abs(fine - best) <= _SAME_DERIVATIVE * np.abs(best)
        is_better = np.isfinite(fine) & ((error < least) | (~agrees & (error < _BELIEVABLE)))
        if is_better.any():
            best, least = np.where(is_better, fine, best), np.where(is_better, error, least)
            chosen = step
        if (least < _ACCURATE).all() or (not is_better.any() and agrees.all()):
            break
        step /= 8
    return best, chosen


def adaptive_hessian(
    function: Callable[[Vector], Vector], weights: Vector, x: Vector, units: dict[int, float]
) -> Matrix:
    """The Hessian of ``weights @ function`` in the coordinates that have a unit, else zero.

    An entry that rounding could explain is zero too, so that a linear function has no curvature.
    """
    axes, steps, size = np.eye(x.size), {}, np.abs(weights) @ np.abs(function(x))
    for j, unit in units.items():
        slope, step = adaptive_derivative(function, x, j, unit)
        steps[j], size = step / 8, size + abs(weights @ slope * x[j])

    def total(point: Vector) -> float:
        return float(weights @ function(point))

    def entry(i: int, j: int) -> float:
        found = derivative(lambda y: derivative(total, y, axes[i], steps[i]), x, axes[j], steps[j])
        noise = 100 * EPSILON * (size + abs(total(x + steps[i] * axes[i])))
        return float(found) if abs(found) * steps[i] * steps[j] > noise else 0.0

    hessian = np.zeros((x.size, x.size))
    for i, j in combinations_with_replacement(units, 2):
        hessian[i, j] = hessian[j, i] = entry(i, j)
    return hessian


def settled_steps(function: Callable[[float], Vector], unit: float, wanted: Mask) -> Vector:
    """For each wanted element, a step for its ``CENTRAL`` difference at zero, or NaN for none.

    Each takes the first that agrees with the one before, so one near a pole shortens no other.
    """
    steps = before = np.full(wanted.size, np.nan)
    for step in _TRIAL_SHARE * unit / 8.0 ** np.arange(12):
        with np.errstate(all="ignore"):
            slopes = sum(weight * function(at) for at, weight in nodes(CENTRAL, step))
            typical = np.nanmedian(np.abs(slopes)) if np.isfinite(slopes).any() else 0
            agrees = np.abs(slopes - before) <= _SETTLED * (np.abs(slopes) + typical)
        steps, before = np.where(wanted & agrees & np.isnan(steps), step, steps), np.array(slopes)
        if np.isfinite(steps[wanted]).all():
            break
    return steps


def nodes(stencil: Stencil, step: float) -> list[tuple[float, float]]:
    """The stencil as a weighted sum of values: the distance and the weight of each."""
    return [
        (at * step, sign * weight / ((end - start) * step))
        for start, end, weight in stencil
        for at, sign in ((end, 1), (start, -1))
    ]


def _own_size(x: Vector, direction: Vector) -> float:
    """The step at which some coordinate has changed by its whole value."""
    moved = direction != 0
    sizes = np.where(x == 0, 1, np.abs(x))[moved] / np.abs(direction[moved])
    return float(sizes.min()) if sizes.size else 1.0


def _directions(x: Vector, basis: Matrix | None) -> Matrix:
    return np.eye(x.size) if basis is None else basis.T
