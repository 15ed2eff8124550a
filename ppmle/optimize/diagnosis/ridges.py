"""Profiles each flat coordinate, to tell a runaway from a ridge or a singular maximum."""

from dataclasses import replace
from itertools import chain, islice

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector, axes_of, replaced
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import JUST_INSIDE, jitters
from ppmle.optimize.diagnosis.exploring import Curve, Side, asymptotic_side
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.local.search import maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.recession import linked_groups
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import (
    LEVEL_LOGLIK,
    NEAR_TOP_DISTANCE,
    NEAR_TOP_LOGLIK,
    ROUNDING_LOGLIK,
    TIED_LOGLIK,
    TINY,
)

# A profile costs many searches. Past this many linked coordinates, their fates are not known.
_MOST_PROFILED = 30
_SETTINGS = Settings(max_iterations=100, by_secants=True)
# Singular values of the rows' scores, on a unit scale: only rounding, and clearly more.
_NO_SCORE, _CLEAR_SCORE = 1e-11, 1e-5


def overparametrised_solution(end: FlatEnd) -> Solution | None:
    """If the model has just as many parameters to spare everywhere as it has flat directions here.

    Those are then ridges, as the rotations of a factor model are, and none needs a profile.
    """
    count, box, whitening = end.flat.shape[1], end.open_box, end.whitening
    if (
        not count
        or end.uninformed.any()
        or not whitening
        or whitening.decrement > NEAR_TOP_DISTANCE
    ):
        return None
    elsewhere = (next(jitters(box.interior(x), box, [0.3])) for x in (end.origin, box.centre))
    try:
        if any(_n_spare(end, x) != count for x in chain(elsewhere, [end.point])):
            return None
    except ModelError:  # The likelihood has no rows.
        return None
    held = ~end.flat.any(axis=1)
    sides = (_profile(end, j, sense, held) for j in end.involved for sense in (-1, 1))
    others = (x for side in sides for x in end.explorer.side(side).level_points[:1])
    if not (trail := tuple(islice(others, 3))):
        return None
    return replace(end.undiagnosed, troubles={Trouble.RIDGE: end.involved}, trail=trail)


def _n_spare(end: FlatEnd, x: Vector) -> int | None:
    """The number of directions that change no row's likelihood, if that is clear."""
    factors = end.likelihood.map_blocks(_score_factor, x, end.free)
    if not np.isfinite(factor := np.vstack(factors)).all():
        return None
    sizes = np.linalg.svd(factor / np.linalg.norm(factor, axis=0).clip(TINY), compute_uv=False)
    is_clear = ((sizes < _NO_SCORE) | (sizes > _CLEAR_SCORE)).all()
    return int(end.free.sum() - np.sum(sizes > _CLEAR_SCORE)) if is_clear else None


def _score_factor(block: Likelihood, x: Vector, free: Mask) -> Matrix:
    """With every row's score of one size, so that a row far out in a tail still counts."""
    scores = block.scores(x)[:, free]
    scores = scores if block.weights is None else scores[block.weights > 0]
    sizes = np.abs(scores / np.abs(scores).max(axis=0).clip(TINY)).max(axis=1, keepdims=True)
    return np.linalg.qr(scores / sizes.clip(TINY), mode="r")


def profiled_solution(end: FlatEnd) -> Solution:
    limit, groups = end.undiagnosed.limit.copy(), _groups(end)
    running, pinned, others = [], [], list[Vector]()
    trail: tuple[Vector, ...] = ()
    for j in end.involved:
        if np.sum(linked := groups == groups[j]) > _MOST_PROFILED:
            continue
        down, up = (end.explorer.side(_profile(end, j, sense, held=~linked)) for sense in (-1, 1))
        has_moved = _moved_by(end, others)
        others += down.level_points[:1] + up.level_points[:1]
        if way := asymptotic_side(down, up) or _way_taken(end, j, down, up):
            limit[j] = end.box.upper[j] if way is up else end.box.lower[j]
            running.append(j)
            trail = trail or way.trail
        elif (
            not (down.is_open or up.is_open or has_moved[j])
            and down.is_immediate()
            and up.is_immediate()
        ):
            limit[j] = end.point[j]
            pinned.append(j)
    solution = replace(end.undiagnosed, limit=limit)
    if running:
        return _running(end, solution, np.array(running), trail)
    if len(pinned) == end.involved.size:
        troubles = {Trouble.SINGULAR: end.involved}
        return replace(solution, troubles=troubles, nonsmooth=end.flat, flat=end.flat[:, :0])
    return _by_ray(end, replace(solution, trail=tuple(others[:3])))


def _moved_by(end: FlatEnd, level_points: list[Vector]) -> Mask:
    """The coordinates that these points show to be free to move as far as their profile's start."""
    moves = [np.abs(end.open_box.unconstrain_inside(x) - end.u) for x in level_points]
    return np.max([0 * end.u, *moves], axis=0) > end.reach / 8


def _way_taken(end: FlatEnd, coordinate: int, down: Side, up: Side) -> Side | None:
    """The open side of a scale that the search was still following by factors at its end."""
    late = end.late_travel[coordinate]
    way, back = (up, down) if late > 0 else (down, up)
    is_one_way = way.is_open and not back.is_open
    return way if is_one_way and end.box.bounded[coordinate] and abs(late) > 5 else None


def _by_ray(end: FlatEnd, open_ended: Solution) -> Solution:
    """No coordinate need run off, but the search's last stretch shows if some must together."""
    # Uninformed coordinates may run off while the others only drift along a ridge, or the reverse.
    for ray in (end.ray, end.ray * end.uninformed, end.ray * ~end.uninformed):
        if ray.any() and (trail := end.explorer.trail(end.line(ray))):
            return _running(end, open_ended, np.flatnonzero(ray), trail)
    return replace(open_ended, troubles={Trouble.RIDGE: end.involved})


def _running(end: FlatEnd, found: Solution, which: Indices, trail: tuple[Vector, ...]) -> Solution:
    running = np.isin(np.arange(end.point.size), which)
    undetermined = np.isnan(found.limit) & ~running
    beside = end.flat[:, end.flat[running].any(axis=0)].any(axis=1)
    is_idle = beside | (end.uninformed & (end.travel != 0))
    marks = {
        Trouble.RUNAWAY: running & ~np.isfinite(found.limit),
        Trouble.BOUND: running & np.isfinite(found.limit),
        Trouble.IDLE: undetermined & is_idle,
        Trouble.RIDGE: undetermined & ~is_idle,
    }
    return replace(found.with_troubles(marks), trail=trail, nonsmooth=axes_of(_unsettled(end)))


def _unsettled(end: FlatEnd) -> Mask:
    """Coordinates whose information was still changing as the others ran off."""
    earlier = [x for x, value in end.path if 10 * LEVEL_LOGLIK < end.value - value < TIED_LOGLIK]
    if not earlier:
        return np.zeros_like(end.free)
    before = end.likelihood.expand(earlier[0]).information.diagonal()
    return end.free & (end.expansion.information.diagonal() / before > 4)


def _groups(end: FlatEnd) -> Indices:
    """The same label for involved coordinates that can make up for one another."""
    links = (end.expansion.information != 0) | (end.likelihood.expand(end.origin).information != 0)
    is_involved = end.flat.any(axis=1)
    return linked_groups(links & np.outer(is_involved, is_involved))


def _profile(end: FlatEnd, coordinate: int, sense: int, held: Mask) -> Curve:
    """Move one coordinate, and let the others that are involved make up for it."""
    box, visited = end.open_box.holding(held, end.point), {0.0: end.u}
    moves = (end.ray, *end.flat.T / end.slopes)
    tangents = [move / move[coordinate] for move in moves if move[coordinate]][:2]
    alone = replaced(np.zeros(end.u.size), coordinate, 1)

    def curve(distance: float) -> tuple[Vector, float]:
        target = end.u[coordinate] + sense * distance * end.reach[coordinate]
        nearest = visited[max(d for d in visited if d <= distance)]
        gap = target - nearest[coordinate]
        guesses = [box.constrain(nearest + gap * t) for t in (*tangents, alone)]
        values = np.array([end.likelihood.value(guess) for guess in guesses])
        values[~np.isfinite(values)] = -np.inf
        point, value = guesses[np.argmax(values)], float(values.max())
        if value == -np.inf:
            return point, value
        if np.sum(~held) > 1 and abs(value - end.value) > ROUNDING_LOGLIK:
            narrow = box.holding(coordinate, point)
            found = maximize(end.likelihood, point, narrow, _SETTINGS)
            point, value = found.point, found.value
        if value > end.value - NEAR_TOP_LOGLIK:
            visited[distance] = box.unconstrain_inside(point, JUST_INSIDE)
        return point, value

    return curve
