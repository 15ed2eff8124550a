"""Maxima on a wall or at a kink, reached through ever less softened likelihoods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppmle.arrays import EPSILON, Indices, Mask, Matrix, Vector, axes
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Edges, Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box, jitters
from ppmle.optimize.local.continuation import WIDTHS, smoothed_maxima
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.reparametrisations import OuterProduct
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.optimize.whitening import Whitening, frame_of

_TRIED_SINGLY = 50
# Starts off a support boundary: shares of the way back along the search, and random relative moves.
_BACK_SHARES, _JITTERS = (1e-2, 1e-5), (1e-5, 1e-3) * 10
# A kink that costs more log-likelihood than this to reach has not stopped the search.
_WITHIN_REACH = 1.0
# The square of a slope, in standard errors, that the softening does not explain.
_STILL_RISING = 1e-3
# In standard errors. Repeating the rows shrinks those, but not a level piece between two kinks.
_ACROSS_KINKS = (2.0, 20.0, 200.0, 2e3, 2e4)


def rough_solution(likelihood: Likelihood, ascent: Ascent, box: Box) -> Solution | Vector | None:
    """The maximum on an edge; or a better point that is on none; or None if edges are no help."""
    edges = likelihood.edges
    if edges is None or not _may_be_at_fault(likelihood, edges, ascent, box):
        return None
    # A wide softening can carry the search to a lower maximum, which a narrow one does not.
    for widths in (WIDTHS, WIDTHS[3:], WIDTHS[5:]):
        stages = _continuation(edges, ascent, box, widths)
        if _runs_away(stages, box):
            return stages[-2].point if likelihood.value(stages[-2].point) > ascent.value else None
        if stages and likelihood.value(stages[-1].point) > ascent.value - 1e-5 * (
            1 + box.free.sum()
        ):
            break
    else:
        return None
    coarse, fine = stages[-4].point, stages[-1].point
    at_walls, at_kinks = (_vanishing(m, coarse, fine) for m in (edges.walls, edges.kinks))
    at_walls = _can_be_crossed(edges.walls, at_walls, coarse, box)
    at_kinks = _can_be_crossed(edges.kinks, at_kinks, coarse, box)
    x = _snapped(likelihood, fine, box, [(edges.walls, at_walls), (edges.kinks, at_kinks)])
    value = likelihood.value(x)
    walled = _touched(edges.walls, at_walls, fine) & box.free & ~box.touching(fine)
    kinked = _touched(edges.kinks, at_kinks, fine) & box.free & ~walled
    if edges.kinks is not None:
        # Between two kinks, as for the median of an even count, the maximum is a level piece.
        bends = np.abs(likelihood.expand(x).information.diagonal())
        everywhere = np.isfinite(edges.kinks.value(x))
        kinked |= _touched(edges.kinks, everywhere, fine) & box.free & ~walled & (bends == 0)
    frame = stages[-1].frame
    if kinked.any():
        frozen = edges.softened(stages[-2].point, WIDTHS[-1], frozen=True)
        information = _information_at_kinks(likelihood, frozen, fine, kinked)
        free = box.free & ~box.touching(x) & ~walled
        is_known = np.isfinite(information[np.ix_(free, free)]).all()
        frame = frame_of(information, free) if is_known else None
    solution = None if frame is None else _solution(likelihood, frame, x, box, walled, kinked)
    if solution is not None:
        return replace(solution, loglik=value)
    return x if value > ascent.value + 1e-6 else None


def _may_be_at_fault(likelihood: Likelihood, edges: Edges, ascent: Ascent, box: Box) -> bool:
    """Whether a kink is within easy reach, or the search has run up against some edge."""
    x = ascent.point
    if edges.kinks is not None and edges.kinks.value(x).size > 1:
        everywhere = np.isfinite(edges.kinks.value(x))
        for _, move in _crossings(edges.kinks, everywhere, x, box):
            if ascent.value - _WITHIN_REACH < likelihood.value(box.clip(x + move / 2)) < np.inf:
                return True
    for margins in filter(None, (edges.walls, edges.kinks)):
        now, before = (np.abs(margins.value(point)) for point in (x, ascent.path[0][0]))
        close = (now <= 1e-3 * np.where(np.isfinite(before), before, -1)) | (now < 1e-9)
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
        sign, reach = np.copysign(1, values[k]), 1e-9 * np.abs(slopes[k]) @ np.abs(x) + 1e-300
        move = -sign * (2 * abs(values[k]) + reach) * shares / (shares @ slopes[k])
        if sign * margins.value(box.clip(x + move))[k] < 0:
            yield int(k), move


def _nearest_first(
    margins: VectorFunction, which: Mask, x: Vector, box: Box
) -> tuple[Indices, Vector, Matrix]:
    """Those of these margins that can move, with the values and slopes of all."""
    values = margins.value(x)
    slopes = np.nan_to_num(margins.jacobian(x)) * (box.free & ~box.touching(x))
    movable = np.flatnonzero(which & slopes.any(axis=1))
    return movable[np.argsort(np.abs(values[movable]))], values, slopes


def _continuation(edges: Edges, ascent: Ascent, box: Box, widths: Sequence[float]) -> list[Ascent]:
    """The maxima at each width, or as far as they stay put; none if some width has no start."""
    first = [point for point, _ in reversed(ascent.path)]
    if edges.walls is not None:
        # From right against a support boundary, a barrier takes many steps to get clear.
        blends = [ascent.point + share * (first[-1] - ascent.point) for share in _BACK_SHARES]
        first = [*blends, *first, *jitters(ascent.point, box, _JITTERS)]
    stages: list[Ascent] = []

    def climb(smoothed: Likelihood, x: Vector, settings: Settings) -> Ascent | None:
        start = next(
            (x for x in ([x] if stages else first) if np.isfinite(smoothed.value(x))), None
        )
        return None if start is None else maximize(smoothed, start, box, settings)

    for stage in smoothed_maxima(edges, ascent.point, widths, climb):
        stages.append(stage)
        if _runs_away(stages, box):
            return stages
    return stages if len(stages) == len(widths) else []


def _runs_away(stages: list[Ascent], box: Box) -> bool:
    """Whether each narrowing sends a scale further than the last, so that none will settle it."""
    if len(stages) < 3:
        return False
    early, late = np.abs(np.diff([box.unconstrain(s.point) for s in stages[-3:]], axis=0))
    # One that only falls onto its bound changes nothing by going further.
    is_growing = (early > 2) & (late > 1.5 * early) & np.isinf(box.upper)
    return bool((box.bounded & is_growing & (stages[-1].point > stages[-2].point)).any())


def _vanishing(margins: VectorFunction | None, coarse: Vector, fine: Vector) -> Mask:
    """The margins that shrink with the softening."""
    if margins is None:
        return np.zeros(0, dtype=bool)
    before, after = np.abs(margins.value(coarse)), np.abs(margins.value(fine))
    finite = np.isfinite(before) & np.isfinite(after)
    typical = np.median(after[finite]) if finite.any() else 0.0
    return finite & ((after <= before / 20) | (after <= 1e-10 * typical))


def _touched(margins: VectorFunction | None, which: Mask, x: Vector) -> Mask:
    if margins is None or not which.any():
        return np.zeros(x.size, dtype=bool)
    return (np.nan_to_num(margins.jacobian(x)[which]) != 0).any(axis=0)


def _snapped(
    likelihood: Likelihood, x: Vector, box: Box, active: list[tuple[VectorFunction | None, Mask]]
) -> Vector:
    """The nearest point at which the active margins are zero, if it is no worse."""
    used = [(margins, which) for margins, which in active if margins is not None and which.any()]
    free = box.free & ~box.touching(x)
    target = x.copy()
    for _ in range(3 if used and free.any() else 0):
        slopes = np.vstack([margins.jacobian(target)[which] for margins, which in used])[:, free]
        gaps = np.concatenate([margins.value(target)[which] for margins, which in used])
        if not np.isfinite(slopes).all():
            return x
        unit = np.linalg.norm(slopes, axis=0)
        unit[unit == 0] = 1.0
        target[free] -= np.linalg.lstsq(slopes / unit, gaps)[0] / unit
    floor = likelihood.value(x) - 1e-9
    # Rounding, or a strict inequality, can put the wall itself just out of reach.
    for share in (0, EPSILON**0.5, 1e-5, 1e-3):
        point = box.clip(target + share * (x - target))
        if floor <= likelihood.value(point) < np.inf:
            return point
    return x


def _solution(
    likelihood: Likelihood, frame: Whitening, x: Vector, box: Box, walled: Mask, kinked: Mask
) -> Solution | None:
    root, flat = frame.root, frame.null_space
    if not (walled | kinked).any() or not _falls_all_round(likelihood, x, box, root, kinked.any()):
        return None
    _, score, information = likelihood.expand(x)
    smooth = box.free & ~box.touching(x) & ~walled & ~kinked
    if (score**2 > _STILL_RISING * np.abs(information.diagonal()))[smooth].any():
        return None
    # A kink explains no lack of information, save that of collinear predictors.
    is_collinear = np.count_nonzero(flat[kinked], axis=0) > 1
    if not is_collinear.all() and not walled.any():
        return None
    marks = {Trouble.WALL: walled, Trouble.KINK: kinked, Trouble.LINE: flat.any(axis=1)}
    troubles = {kind: np.flatnonzero(mask) for kind, mask in marks.items() if mask.any()}
    rough = axes(x.size, np.flatnonzero(walled | kinked))
    limit = np.where(flat.any(axis=1), np.nan, x)
    return Solution(x, likelihood.value(x), root, limit, flat, rough, troubles)


def _information_at_kinks(
    likelihood: Likelihood, frozen: Likelihood, x: Vector, kinked: Mask
) -> Matrix:
    """Curvature at a kink is zero or infinite, so that block comes from the rows' scores."""
    information = frozen.expand(x).information
    try:
        outer = OuterProduct(likelihood).expand(x).information
    except ModelError:
        # With no rows, all that can be done is to treat the kinked coordinates as known.
        return information + np.diag(kinked * 1e12 * np.abs(information).max())
    cells = np.ix_(kinked, kinked)
    information[cells] = outer[cells]
    scale = np.sqrt(np.abs(information.diagonal()))
    free = np.isfinite(scale) & (scale > 0)
    scaled = (information / np.outer(scale, scale))[np.ix_(free, free)]
    is_positive = np.isfinite(scaled).all() and (np.linalg.eigvalsh(scaled) > -1e-9).all()
    return information if is_positive else outer


def _falls_all_round(
    likelihood: Likelihood, x: Vector, box: Box, root: Matrix, at_kinks: np.bool
) -> bool:
    """Whether the likelihood falls in each direction, at once or after a level piece."""
    value = likelihood.value(x)

    def falls(move: Vector) -> bool:
        for point in (x + step * move for step in (_ACROSS_KINKS if at_kinks else (0.5,))):
            if not box.contains(point) or (change := likelihood.value(point) - value) < -1e-8:
                return True
            if change > 1e-8:
                break
        return False

    return all(falls(sense * direction) for direction in root.T[-20:] for sense in (1, -1))
