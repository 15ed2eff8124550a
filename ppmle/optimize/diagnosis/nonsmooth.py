"""Maxima on a support boundary or at a kink, reached through ever less smoothed likelihoods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppmle.arrays import EPSILON, Indices, Mask, Matrix, Vector, axes_of
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood, NonsmoothSet
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box, jitters
from ppmle.optimize.local.continuation import WIDTHS, smoothed_maxima
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.reparametrisations import OuterProduct
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble, troubles_from
from ppmle.optimize.whitening import Whitening, whitening_of
from ppmle.tolerances import (
    LEVEL_LOGLIK,
    ROUNDING_LOGLIK,
    SEARCH_ERROR_LOGLIK,
)

_TRIED_SINGLY = 50
# Starts off a support boundary: shares of the way back along the search, and random relative moves.
_BACK_SHARES, _JITTERS = (1e-2, 1e-5), (1e-5, 1e-3) * 10
# A kink that costs more log-likelihood than this to reach has not stopped the search.
_WITHIN_REACH = 1.0
# The square of a slope, in standard errors, that the smoothing does not explain.
_STILL_RISING = 1e-3
# In standard errors. Repeating the rows shrinks those, but not a level piece between two kinks.
_ACROSS_KINKS = (2.0, 20.0, 200.0, 2e3, 2e4)
# The log-likelihood that the finest smoothing may cost, for each free coordinate.
_SMOOTHING_LOSS = 1e-5
# A margin has been run into if it has shrunk to this share of its start, or began next to zero.
_SHRUNK, _BEGAN_AT_ZERO = 1e-3, 1e-9
# Beside its own terms, and beside the median of the others, a margin that is zero but for rounding.
_CANCELLED, _VANISHED = 1e-9, 1e-10
# The shortest move past a margin of exactly zero.
_TINY = 1e-300
# Shares of the way back: rounding or a strict inequality can put a boundary just out of reach.
_RETREATS = (0, EPSILON**0.5, 1e-5, 1e-3)
# A multiple of the largest information that makes a coordinate as good as known.
_AS_KNOWN = 1e12
# On a unit diagonal, an eigenvalue above this is not negative beyond rounding.
_NEGATIVE = -1e-9


def nonsmooth_solution(
    likelihood: Likelihood, ascent: Ascent, box: Box
) -> Solution | Vector | None:
    """The nonsmooth maximum; or a better point that is smooth; or None if smoothing is no help."""
    nonsmooth = likelihood.nonsmooth
    if nonsmooth is None or not _may_be_at_fault(likelihood, nonsmooth, ascent, box):
        return None
    # A wide smoothing can carry the search to a lower maximum, which a narrow one does not.
    for widths in (WIDTHS, WIDTHS[3:], WIDTHS[5:]):
        ascents = _continuation(nonsmooth, ascent, box, widths)
        if _runs_away(ascents, box):
            return ascents[-2].point if likelihood.value(ascents[-2].point) > ascent.value else None
        floor = ascent.value - _SMOOTHING_LOSS * (1 + box.free.sum())
        if ascents and likelihood.value(ascents[-1].point) > floor:
            break
    else:
        return None
    coarse, fine = ascents[-4].point, ascents[-1].point
    at_boundaries, at_kinks = (
        _vanishing(m, coarse, fine) for m in (nonsmooth.boundaries, nonsmooth.kinks)
    )
    at_boundaries = _can_be_crossed(nonsmooth.boundaries, at_boundaries, coarse, box)
    at_kinks = _can_be_crossed(nonsmooth.kinks, at_kinks, coarse, box)
    x = _snapped(
        likelihood, fine, box, [(nonsmooth.boundaries, at_boundaries), (nonsmooth.kinks, at_kinks)]
    )
    value = likelihood.value(x)
    on_boundary = _touched(nonsmooth.boundaries, at_boundaries, fine) & box.off_bounds(fine)
    kinked = _touched(nonsmooth.kinks, at_kinks, fine) & box.free & ~on_boundary
    if nonsmooth.kinks is not None:
        # Between two kinks, as for the median of an even count, the maximum is a level piece.
        curvatures = np.abs(likelihood.expand(x).information.diagonal())
        everywhere = np.isfinite(nonsmooth.kinks.value(x))
        kinked |= (
            _touched(nonsmooth.kinks, everywhere, fine)
            & box.free
            & ~on_boundary
            & (curvatures == 0)
        )
    whitening = ascents[-1].whitening
    if kinked.any():
        frozen = nonsmooth.smoothed(ascents[-2].point, WIDTHS[-1], frozen=True)
        information = _information_at_kinks(likelihood, frozen, fine, kinked)
        free = box.off_bounds(x) & ~on_boundary
        is_known = np.isfinite(information[np.ix_(free, free)]).all()
        whitening = whitening_of(information, free) if is_known else None
    solution = (
        None if whitening is None else _solution(likelihood, whitening, x, box, on_boundary, kinked)
    )
    if solution is not None:
        return replace(solution, loglik=value)
    return x if value > ascent.value + SEARCH_ERROR_LOGLIK else None


def _may_be_at_fault(
    likelihood: Likelihood, nonsmooth: NonsmoothSet, ascent: Ascent, box: Box
) -> bool:
    """Whether a kink is within easy reach, or the search has run into a kink or a boundary."""
    x = ascent.point
    if nonsmooth.kinks is not None and nonsmooth.kinks.value(x).size > 1:
        everywhere = np.isfinite(nonsmooth.kinks.value(x))
        for _, move in _crossings(nonsmooth.kinks, everywhere, x, box):
            if ascent.value - _WITHIN_REACH < likelihood.value(box.clip(x + move / 2)) < np.inf:
                return True
    for margins in filter(None, (nonsmooth.boundaries, nonsmooth.kinks)):
        now, before = (np.abs(margins.value(point)) for point in (x, ascent.path[0][0]))
        close = now <= _SHRUNK * np.where(np.isfinite(before), before, -1)
        close |= now < _BEGAN_AT_ZERO
        if _can_be_crossed(margins, close, x, box).any():
            return True
    return False


def _can_be_crossed(margins: VectorFunction | None, which: Mask, x: Vector, box: Box) -> Mask:
    """Those of these margins that change sign nearby. One like exp(η) only tends to zero."""
    crossed = np.zeros_like(which)
    if margins is None or not which.any():
        return crossed
    crossed[[k for k, _ in _crossings(margins, which, x, box)]] = True
    # The nearest few speak for all that are like them.
    crossed[_nearest_first(margins, which, x, box)[0][_TRIED_SINGLY:]] = crossed.any()
    return crossed


def _crossings(
    margins: VectorFunction, which: Mask, x: Vector, box: Box
) -> Iterator[tuple[int, Vector]]:
    """For the nearest margins that can change sign, a move twice as long as it takes."""
    nearest, values, slopes = _nearest_first(margins, which, x, box)
    for k in nearest[:_TRIED_SINGLY]:
        # Each coordinate moves in proportion to its size, so that units do not matter.
        sizes = np.where(x == 0, 1.0, np.abs(x)) if (slopes[k] * x).any() else np.ones(x.size)
        shares = slopes[k] * sizes / np.abs(slopes[k] * sizes).max() * sizes
        sign, reach = np.copysign(1, values[k]), _CANCELLED * np.abs(slopes[k]) @ np.abs(x) + _TINY
        move = -sign * (2 * abs(values[k]) + reach) * shares / (shares @ slopes[k])
        if sign * margins.value(box.clip(x + move))[k] < 0:
            yield int(k), move


def _nearest_first(
    margins: VectorFunction, which: Mask, x: Vector, box: Box
) -> tuple[Indices, Vector, Matrix]:
    """Those of these margins that can move, with the values and slopes of all."""
    values = margins.value(x)
    slopes = np.nan_to_num(margins.jacobian(x)) * (box.off_bounds(x))
    movable = np.flatnonzero(which & slopes.any(axis=1))
    return movable[np.argsort(np.abs(values[movable]))], values, slopes


def _continuation(
    nonsmooth: NonsmoothSet, ascent: Ascent, box: Box, widths: Sequence[float]
) -> list[Ascent]:
    """The maxima at each width, or as far as they stay put; none if some width has no start."""
    first = [point for point, _ in reversed(ascent.path)]
    if nonsmooth.boundaries is not None:
        # From right against a support boundary, a barrier takes many steps to get clear.
        blends = [ascent.point + share * (first[-1] - ascent.point) for share in _BACK_SHARES]
        first = [*blends, *first, *jitters(ascent.point, box, _JITTERS)]
    ascents: list[Ascent] = []

    def climb(smoothed: Likelihood, x: Vector, settings: Settings) -> Ascent | None:
        start = next(
            (x for x in ([x] if ascents else first) if np.isfinite(smoothed.value(x))), None
        )
        return None if start is None else maximize(smoothed, start, box, settings)

    for found in smoothed_maxima(nonsmooth, ascent.point, widths, climb):
        ascents.append(found)
        if _runs_away(ascents, box):
            return ascents
    return ascents if len(ascents) == len(widths) else []


def _runs_away(ascents: list[Ascent], box: Box) -> bool:
    """Whether each narrowing sends a scale further than the last, so that none will settle it."""
    if len(ascents) < 3:
        return False
    early, late = np.abs(np.diff([box.unconstrain(s.point) for s in ascents[-3:]], axis=0))
    # One that only falls onto its bound changes nothing by going further.
    is_growing = (early > 2) & (late > 1.5 * early) & np.isinf(box.upper)
    return bool((box.bounded & is_growing & (ascents[-1].point > ascents[-2].point)).any())


def _vanishing(margins: VectorFunction | None, coarse: Vector, fine: Vector) -> Mask:
    """The margins that shrink with the smoothing."""
    if margins is None:
        return np.zeros(0, dtype=bool)
    before, after = np.abs(margins.value(coarse)), np.abs(margins.value(fine))
    finite = np.isfinite(before) & np.isfinite(after)
    typical = np.median(after[finite]) if finite.any() else 0.0
    return finite & ((after <= before / 20) | (after <= _VANISHED * typical))


def _touched(margins: VectorFunction | None, which: Mask, x: Vector) -> Mask:
    if margins is None or not which.any():
        return np.zeros(x.size, dtype=bool)
    return (np.nan_to_num(margins.jacobian(x)[which]) != 0).any(axis=0)


def _snapped(
    likelihood: Likelihood, x: Vector, box: Box, active: list[tuple[VectorFunction | None, Mask]]
) -> Vector:
    """The nearest point at which the active margins are zero, if it is no worse."""
    used = [(margins, which) for margins, which in active if margins is not None and which.any()]
    free = box.off_bounds(x)
    target = x.copy()
    for _ in range(3 if used and free.any() else 0):
        slopes = np.vstack([margins.jacobian(target)[which] for margins, which in used])[:, free]
        gaps = np.concatenate([margins.value(target)[which] for margins, which in used])
        if not np.isfinite(slopes).all():
            return x
        unit = np.linalg.norm(slopes, axis=0)
        unit[unit == 0] = 1.0
        target[free] -= np.linalg.lstsq(slopes / unit, gaps)[0] / unit
    floor = likelihood.value(x) - ROUNDING_LOGLIK
    for share in _RETREATS:
        point = box.clip(target + share * (x - target))
        if floor <= likelihood.value(point) < np.inf:
            return point
    return x


def _solution(
    likelihood: Likelihood,
    whitening: Whitening,
    x: Vector,
    box: Box,
    on_boundary: Mask,
    kinked: Mask,
) -> Solution | None:
    cov_factor, flat = whitening.cov_factor, whitening.null_space
    if not (on_boundary | kinked).any() or not _falls_all_round(
        likelihood, x, box, cov_factor, kinked.any()
    ):
        return None
    _, score, information = likelihood.expand(x)
    smooth = box.off_bounds(x) & ~on_boundary & ~kinked
    if (score**2 > _STILL_RISING * np.abs(information.diagonal()))[smooth].any():
        return None
    # A kink explains no lack of information, save that of collinear predictors.
    is_collinear = np.count_nonzero(flat[kinked], axis=0) > 1
    if not is_collinear.all() and not on_boundary.any():
        return None
    marks = {
        Trouble.SUPPORT_BOUNDARY: on_boundary,
        Trouble.KINK: kinked,
        Trouble.LINE: flat.any(axis=1),
    }
    troubles = troubles_from(marks)
    nonsmooth = axes_of(on_boundary | kinked)
    limit = np.where(flat.any(axis=1), np.nan, x)
    return Solution(x, likelihood.value(x), cov_factor, limit, flat, nonsmooth, troubles)


def _information_at_kinks(
    likelihood: Likelihood, frozen: Likelihood, x: Vector, kinked: Mask
) -> Matrix:
    """Curvature at a kink is zero or infinite, so that block comes from the rows' scores."""
    information = frozen.expand(x).information
    try:
        outer = OuterProduct(likelihood).expand(x).information
    except ModelError:
        # With no rows, all that can be done is to treat the kinked coordinates as known.
        return information + np.diag(kinked * _AS_KNOWN * np.abs(information).max())
    cells = np.ix_(kinked, kinked)
    information[cells] = outer[cells]
    scale = np.sqrt(np.abs(information.diagonal()))
    free = np.isfinite(scale) & (scale > 0)
    scaled = (information / np.outer(scale, scale))[np.ix_(free, free)]
    is_positive = np.isfinite(scaled).all() and (np.linalg.eigvalsh(scaled) > _NEGATIVE).all()
    return information if is_positive else outer


def _falls_all_round(
    likelihood: Likelihood, x: Vector, box: Box, cov_factor: Matrix, at_kinks: np.bool
) -> bool:
    """Whether the likelihood falls in each direction, at once or after a level piece."""
    value = likelihood.value(x)

    def falls(move: Vector) -> bool:
        for point in (x + step * move for step in (_ACROSS_KINKS if at_kinks else (0.5,))):
            if (
                not box.contains(point)
                or (change := likelihood.value(point) - value) < -LEVEL_LOGLIK
            ):
                return True
            if change > LEVEL_LOGLIK:
                break
        return False

    return all(falls(sense * direction) for direction in cov_factor.T[-20:] for sense in (1, -1))
