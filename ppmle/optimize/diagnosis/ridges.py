"""Profiles each flat coordinate, to tell a runaway from a ridge or a singular maximum."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Indices, Mask, Vector, axes
from ppmle.optimize.box import JUST_INSIDE
from ppmle.optimize.diagnosis.exploring import Course, Fate, Side, way_off
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.local.search import maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.recession import linked_groups
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import LEVEL_LOGLIK, NEAR_TOP_LOGLIK, ROUNDING_LOGLIK, TIED_LOGLIK

# A profile costs many searches. Past this many linked coordinates, their fates are not known.
_MOST_PROFILED = 30


def profiled_solution(end: FlatEnd) -> Solution:
    open_ended, groups = end.undiagnosed, _groups(end)
    limit, x = open_ended.limit.copy(), end.ascent.point
    running, pinned, others = [], [], []
    trail: list[Vector] = []
    for j in end.involved:
        if np.sum(linked := groups == groups[j]) > _MOST_PROFILED:
            continue
        down, up = (end.explorer.side(_profile(end, j, sense, held=~linked)) for sense in (-1, 1))
        others += down.level_points[:1] + up.level_points[:1]
        if way := way_off(down, up) or _way_taken(end, j, down, up):
            limit[j] = end.box.upper[j] if way is up else end.box.lower[j]
            running.append(j)
            trail = trail or way.level_points[:5][-3:]
        elif down.is_immediate and up.is_immediate:
            limit[j] = x[j]
            pinned.append(j)
    solution = replace(open_ended, limit=limit)
    if running:
        return _running(end, solution, np.array(running), trail)
    if len(pinned) == end.involved.size:
        troubles = {Trouble.SINGULAR: end.involved}
        return replace(solution, troubles=troubles, rough=solution.flat, flat=solution.rough)
    return _by_ray(end, replace(solution, trail=tuple(others[:3])))


def _way_taken(end: FlatEnd, coordinate: int, down: Side, up: Side) -> Side | None:
    """The open side of a scale that the search was still following by factors at its end."""
    late = end.late_travel[coordinate]
    way, back = (up, down) if late > 0 else (down, up)
    is_one_way = way.fate is Fate.OPEN and back.fate is not Fate.OPEN
    return way if is_one_way and end.box.bounded[coordinate] and abs(late) > 5 else None


def _by_ray(end: FlatEnd, open_ended: Solution) -> Solution:
    """No coordinate need run off, but the search's last stretch shows if some must together."""
    # Uninformed coordinates may run off while the others only drift along a ridge, or the reverse.
    for ray in (end.ray, end.ray * end.uninformed, end.ray * ~end.uninformed):
        if trail := _trail(end, ray):
            return _running(end, open_ended, np.flatnonzero(ray), trail)
    return replace(open_ended, troubles={Trouble.RIDGE: end.involved})


def _trail(end: FlatEnd, ray: Vector) -> list[Vector]:
    """Points along the ray, if the likelihood only approaches its top that way."""
    if not ray.any():
        return []
    back, ahead = (end.explorer.side(end.line(sense * ray)) for sense in (-1, 1))
    return ahead.level_points[:5][-3:] if way_off(back, ahead) is ahead else []


def _running(end: FlatEnd, solution: Solution, running: Indices, trail: list[Vector]) -> Solution:
    to_bound = np.isfinite(solution.limit[running])
    undetermined = np.setdiff1d(np.flatnonzero(np.isnan(solution.limit)), running)
    beside = solution.flat[:, solution.flat[running].any(axis=0)].any(axis=1)
    is_idle = (beside | (end.uninformed & (end.travel != 0)))[undetermined]
    troubles = {
        Trouble.RUNAWAY: running[~to_bound],
        Trouble.BOUND: running[to_bound],
        Trouble.IDLE: undetermined[is_idle],
        Trouble.RIDGE: undetermined[~is_idle],
    }
    found = {kind: which for kind, which in troubles.items() if which.size}
    nonsmooth = axes(solution.point.size, _unsettled(end))
    return replace(solution, troubles=found, trail=tuple(trail), rough=nonsmooth)


def _unsettled(end: FlatEnd) -> Indices:
    """Coordinates whose information was still changing as the others ran off."""
    top = end.ascent.value
    earlier = [x for x, value in end.ascent.path if 10 * LEVEL_LOGLIK < top - value < TIED_LOGLIK]
    if not earlier:
        return np.zeros(0, dtype=np.intp)
    before = end.likelihood.expand(earlier[0]).information.diagonal()
    growth = end.ascent.expansion.information.diagonal() / before
    return np.flatnonzero(end.free & (growth > 4))


def _groups(end: FlatEnd) -> Indices:
    """The same label for involved coordinates that can make up for one another."""
    links = end.ascent.expansion.information != 0
    links |= end.likelihood.expand(end.start).information != 0
    is_involved = end.flat.any(axis=1)
    return linked_groups(links & np.outer(is_involved, is_involved))


def _profile(end: FlatEnd, coordinate: int, sense: int, held: Mask) -> Course:
    """Move one coordinate, and let the others that are involved make up for it."""
    box = end.open_box.fixing(held, end.ascent.point[held])
    visited = {0.0: end.u}
    flat = end.flat / end.open_box.slopes(end.ascent.point)[0][:, None]
    tangents = [t / t[coordinate] for t in (end.ray, *flat.T) if t[coordinate]][:2]

    def course(distance: float) -> tuple[Vector, float]:
        target = end.u[coordinate] + sense * distance * end.reach[coordinate]
        nearest = visited[max(d for d in visited if d <= distance)]
        gap = target - nearest[coordinate]
        alone = axes(nearest.size, np.array([coordinate]))[:, 0]
        guesses = [box.constrain(nearest + gap * t) for t in (*tangents, alone)]
        values = np.array([end.likelihood.value(guess) for guess in guesses])
        values[~np.isfinite(values)] = -np.inf
        point, value = guesses[np.argmax(values)], float(values.max())
        if value == -np.inf:
            return point, value
        if np.sum(~held) > 1 and abs(value - end.ascent.value) > ROUNDING_LOGLIK:
            narrow = box.fixing(coordinate, point[coordinate])
            found = maximize(end.likelihood, point, narrow, Settings(max_iterations=100))
            point, value = found.point, found.value
        if value > end.ascent.value - NEAR_TOP_LOGLIK:
            visited[distance] = box.unconstrain_inside(point, JUST_INSIDE)
        return point, value

    return course
