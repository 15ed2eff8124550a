"""Maxima on a support boundary or at a kink, reached through ever less smoothed likelihoods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppmle.arrays import EPSILON, Indices, Mask, Matrix, Vector, axes_of
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood, NonsmoothSet
from ppmle.likelihood.vector_function import Picked, Stacked, VectorFunction
from ppmle.optimize.box import Box, jitters
from ppmle.optimize.local.quadratic import submatrix
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.reparametrisations import OuterProduct
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.optimize.whitening import whitening_of
from ppmle.tolerances import (
    CANCELLED,
    LEVEL_LOGLIK,
    NEGATIVE_EIGENVALUE,
    ROUNDING_LOGLIK,
    SEARCH_ERROR_LOGLIK,
    TINY,
)

# Shares of the margins' typical size. Each maximum is a good start for a tenth of its width.
WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
AT_ONE_WIDTH = Settings(tolerance=1e-6, max_iterations=200)
_TRIED_SINGLY = 50
# Starts off a support boundary: shares of the way back along the search, and random relative moves.
_BACK_SHARES, _JITTERS = (1e-2, 1e-5), (1e-5, 1e-3) * 10
# A kink that costs more log-likelihood than this to reach has not stopped the search.
_WITHIN_REACH = 1.0
_STILL_RISING = 1e-3  # A squared slope, in standard errors, that smoothing does not explain.
# In standard errors. Repeating the rows shrinks those, but not a level piece between two kinks.
_ACROSS_KINKS = (2.0, 20.0, 200.0, 2e3, 2e4)
_SMOOTHING_LOSS = 1e-5  # In log-likelihood: what the finest smoothing may cost a coordinate.
# A margin has been run into if it has shrunk to this share of its start, or began next to zero.
_SHRUNK, _BEGAN_AT_ZERO = 1e-3, 1e-9
_VANISHED = 1e-10  # Beside the median of the others, a margin that is zero but for rounding.
# Shares of the way back: rounding or a strict inequality can put a boundary just out of reach.
_RETREATS = (0, EPSILON**0.5, 1e-5, 1e-3)
_AS_KNOWN = 1e12  # A multiple of the largest information that makes a coordinate as good as known.


def nonsmooth_solution(ascent: Ascent) -> Solution | Vector | None:
    """The nonsmooth maximum; or a better point that is smooth; or None if smoothing is no help."""
    likelihood, box, nonsmooth = ascent.likelihood, ascent.box, ascent.likelihood.nonsmooth
    if nonsmooth is None or not _may_be_at_fault(nonsmooth, ascent):
        return None
    floor = ascent.value - _SMOOTHING_LOSS * (1 + box.free.sum())
    # A wide smoothing can carry the search to a lower maximum, which a narrow one does not.
    for widths in (WIDTHS, WIDTHS[3:], WIDTHS[5:]):
        ascents = _continuation(nonsmooth, ascent, widths)
        if _runs_away(ascents, box):
            return ascents[-2].point if likelihood.value(ascents[-2].point) > ascent.value else None
        if ascents and likelihood.value(ascents[-1].point) > floor:
            break
    else:
        return None
    coarse, fine, whitening = ascents[-4].point, ascents[-1].point, ascents[-1].whitening
    boundaries = _active(nonsmooth.boundaries, coarse, fine, box)
    kinks = _active(nonsmooth.kinks, coarse, fine, box)
    x = _snapped(likelihood, fine, box, [margins for margins in (boundaries, kinks) if margins])
    value = likelihood.value(x)
    on_boundary, kinked = _touched(boundaries, fine) & box.off_bounds(fine), _touched(kinks, fine)
    if nonsmooth.kinks is not None:
        # Between two kinks, as for the median of an even count, the maximum is a level piece.
        is_straight = likelihood.expand(x).information.diagonal() == 0
        everywhere = _among(nonsmooth.kinks, np.isfinite(nonsmooth.kinks.value(x)))
        kinked |= _touched(everywhere, fine) & is_straight
    kinked &= box.free & ~on_boundary
    if kinked.any():
        frozen = nonsmooth.smoothed(ascents[-2].point, WIDTHS[-1], frozen=True)
        information = _information_at_kinks(likelihood, frozen, fine, kinked)
        free = box.off_bounds(x) & ~on_boundary
        is_known = np.isfinite(submatrix(information, free)).all()
        whitening = whitening_of(information, free) if is_known else None
    if whitening is not None and (on_boundary | kinked).any():
        found = Solution.regular(x, value, whitening.cov_factor).leaving_open(whitening.null_space)
        if _is_maximum(likelihood, found, box, on_boundary, kinked):
            marks = {Trouble.SUPPORT_BOUNDARY: on_boundary, Trouble.KINK: kinked}
            found = found.with_troubles(marks | {Trouble.LINE: found.flat.any(axis=1)})
            return replace(found, nonsmooth=axes_of(on_boundary | kinked))
    return x if value > ascent.value + SEARCH_ERROR_LOGLIK else None


def _may_be_at_fault(nonsmooth: NonsmoothSet, ascent: Ascent) -> bool:
    """Whether a kink is within easy reach, or the search has run into a kink or a boundary."""
    x, box, kinks = ascent.point, ascent.box, nonsmooth.kinks
    if kinks is not None and (values := kinks.value(x)).size > 1:
        for _, move in _crossings(kinks, np.isfinite(values), x, box):
            there = ascent.likelihood.value(box.clip(x + move / 2))
            if ascent.value - _WITHIN_REACH < there < np.inf:
                return True
    for margins in filter(None, (nonsmooth.boundaries, nonsmooth.kinks)):
        now, before = (np.abs(margins.value(point)) for point in (x, ascent.start))
        close = now <= _SHRUNK * np.where(np.isfinite(before), before, -1)
        close |= now < _BEGAN_AT_ZERO
        if _can_be_crossed(margins, close, x, box).any():
            return True
    return False


def _can_be_crossed(margins: VectorFunction, which: Mask, x: Vector, box: Box) -> Mask:
    """Those of these margins that change sign nearby. One like exp(η) only tends to zero."""
    crossed = np.zeros_like(which)
    if not which.any():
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
        sign, reach = np.copysign(1, values[k]), CANCELLED * np.abs(slopes[k]) @ np.abs(x) + TINY
        move = -sign * (2 * abs(values[k]) + reach) * shares / (shares @ slopes[k])
        if sign * margins.value(box.clip(x + move))[k] < 0:
            yield int(k), move


def _nearest_first(
    margins: VectorFunction, which: Mask, x: Vector, box: Box
) -> tuple[Indices, Vector, Matrix]:
    """Those of these margins that can move, with the values and slopes of all."""
    values = margins.value(x)
    slopes = np.nan_to_num(margins.jacobian(x)) * box.off_bounds(x)
    movable = np.flatnonzero(which & slopes.any(axis=1))
    return movable[np.argsort(np.abs(values[movable]))], values, slopes


def _continuation(nonsmooth: NonsmoothSet, ascent: Ascent, widths: Sequence[float]) -> list[Ascent]:
    """The maxima at each width, or as far as they stay put; none if some width has no start."""
    x, box, starts = ascent.point, ascent.box, [point for point, _ in reversed(ascent.path)]
    if nonsmooth.boundaries is not None:
        # From right against a support boundary, a barrier takes many steps to get clear.
        blends = [x + share * (ascent.start - x) for share in _BACK_SHARES]
        starts = [*blends, *starts, *jitters(x, box, _JITTERS)]
    ascents: list[Ascent] = []
    for width in widths:
        smoothed = nonsmooth.smoothed(x, width)
        if (start := next((y for y in starts if np.isfinite(smoothed.value(y))), None)) is None:
            return []
        ascents.append(maximize(smoothed, start, box, AT_ONE_WIDTH))
        if _runs_away(ascents, box):
            break
        starts = [x := ascents[-1].point]
    return ascents


def _runs_away(ascents: list[Ascent], box: Box) -> bool:
    """Whether each narrowing sends a scale further than the last, so that none will settle it."""
    if len(ascents) < 3:
        return False
    early, late = np.abs(np.diff([box.unconstrain(s.point) for s in ascents[-3:]], axis=0))
    # One that only falls onto its bound changes nothing by going further.
    is_growing = (early > 2) & (late > 1.5 * early) & np.isinf(box.upper)
    return bool((box.bounded & is_growing & (ascents[-1].point > ascents[-2].point)).any())


def _active(
    margins: VectorFunction | None, coarse: Vector, fine: Vector, box: Box
) -> VectorFunction | None:
    """The margins that shrink with the smoothing and can be crossed, if there are any."""
    if margins is None:
        return None
    before, after = np.abs(margins.value(coarse)), np.abs(margins.value(fine))
    finite = np.isfinite(before) & np.isfinite(after)
    typical = np.median(after[finite]) if finite.any() else 0.0
    vanishing = finite & ((after <= before / 20) | (after <= _VANISHED * typical))
    return _among(margins, _can_be_crossed(margins, vanishing, coarse, box))


def _among(margins: VectorFunction, which: Mask) -> VectorFunction | None:
    return Picked(margins, np.flatnonzero(which)) if which.any() else None


def _touched(margins: VectorFunction | None, x: Vector) -> Mask:
    slopes = np.zeros((0, x.size)) if margins is None else margins.jacobian(x)
    return np.nan_to_num(slopes).any(axis=0)


def _snapped(likelihood: Likelihood, x: Vector, box: Box, active: list[VectorFunction]) -> Vector:
    """The nearest point at which the active margins are zero, if it is no worse."""
    margins, free, target = Stacked(active), box.off_bounds(x), x.copy()
    for _ in range(3 if active and free.any() else 0):
        slopes, gaps = margins.jacobian(target)[:, free], margins.value(target)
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


def _is_maximum(
    likelihood: Likelihood, found: Solution, box: Box, on_boundary: Mask, kinked: Mask
) -> bool:
    """Whether it falls in each direction, at once or after a level piece, and all is explained."""
    x, value = found.point, likelihood.value(found.point)

    def falls(move: Vector) -> bool:
        for point in (x + step * move for step in (_ACROSS_KINKS if kinked.any() else (0.5,))):
            change = likelihood.value(point) - value if box.contains(point) else -np.inf
            if abs(change) > LEVEL_LOGLIK:
                return change < 0
        return False

    if not all(falls(direction) and falls(-direction) for direction in found.cov_factor.T[-20:]):
        return False
    _, score, information = likelihood.expand(x)
    smooth = box.off_bounds(x) & ~on_boundary & ~kinked
    if (score**2 > _STILL_RISING * np.abs(information.diagonal()))[smooth].any():
        return False
    # A kink explains no lack of information, save that of collinear predictors.
    is_collinear = np.count_nonzero(found.flat[kinked], axis=0) > 1
    return bool(is_collinear.all() or on_boundary.any())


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
    scaled = submatrix(information / np.outer(scale, scale), free)
    if np.isfinite(scaled).all() and (np.linalg.eigvalsh(scaled) > NEGATIVE_EIGENVALUE).all():
        return information
    return outer
