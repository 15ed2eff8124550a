"""Finds the directions in which a likelihood does not fall, and tells ridges from runaways."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector, irregular
from ppmle.fitting.diagnosis.exploring import Course, Explorer, Outcome, Side
from ppmle.fitting.solution import SearchFailed, Solution, Trouble, axes
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.certificate import is_parabolic, noise_at
from ppmle.optimize.frame import frame_at
from ppmle.optimize.search import Ascent, Settings, maximize

# Up to these counts, each coordinate or direction is tried on its own.
_CHECKED_SINGLY, _PROFILED_SINGLY = 60, 12


@dataclass(frozen=True, eq=False)
class Flatness:
    """The analysis of an end point that failed its certificate."""

    likelihood: Likelihood
    ascent: Ascent
    box: Box
    start: Vector
    # Gains smaller than this are not worth going on for.
    slack: float = 0.0

    def solution(self) -> Solution:
        """Raises ``HigherPoint`` if the search should go on from elsewhere."""
        x = self.ascent.point
        root, flat = self._split
        if not flat.size:
            if self.ascent.frame is None or self.ascent.frame.decrement > 1e-3:
                raise SearchFailed("the likelihood still has a slope there", x, self.ascent.value)
            return Solution.regular(x, self.ascent.value, root)
        open_ended = replace(
            Solution.regular(x, self.ascent.value, root),
            flat=flat,
            limit=np.where(flat.any(axis=1), np.nan, x),
        )
        if level := self._level_line():
            return replace(open_ended, troubles={Trouble.LINE: self._involved}, trail=level)
        if self._involved.size <= _PROFILED_SINGLY:
            return self._by_profiles(open_ended)
        return self._by_ray(open_ended, name_signs=True)

    @cached_property
    def _free(self) -> Mask:
        return self.box.free & ~self.box.touching(self.ascent.point)

    @cached_property
    def _u(self) -> Vector:
        return self._open_box.unconstrain(self.ascent.point)

    @cached_property
    def _open_box(self) -> Box:
        return self.box.fixing(~self._free, self.ascent.point[~self._free])

    @cached_property
    def _travel(self) -> Vector:
        moved = self._u - self._open_box.unconstrain(self._open_box.interior(self.start))
        return np.where(self._free, moved, 0.0)

    @cached_property
    def _dead(self) -> Mask:
        """Coordinates that have no information even when all the others are known."""
        x, (_, score, information) = self.ascent.point, self.ascent.expansion
        se = information.diagonal() ** -0.5
        dead = self._free & ~(np.isfinite(se) & np.isfinite(score) & (se > 0))
        doubtful = self._free & ~dead
        if doubtful.sum() > _CHECKED_SINGLY:
            doubtful &= se > 100 * np.abs(self._travel) * self._open_box.slopes(x)[0]
        if doubtful.sum() > _CHECKED_SINGLY and not self._is_parabolic(doubtful * se):
            return dead | (doubtful & (self._travel != 0))
        for j in np.flatnonzero(doubtful):
            dead[j] = not self._is_parabolic(se[j] * axes(x.size, np.array([j]))[:, 0])
        return dead

    @cached_property
    def _split(self) -> tuple[Matrix, Matrix]:
        """A whitened basis of the regular directions, and a basis of the others."""
        x, here, alive = self.ascent.point, self.ascent.expansion, self._free & ~self._dead
        if not np.isfinite(here.information[np.ix_(alive, alive)]).all():
            raise SearchFailed("the derivatives there are not finite", x, here.value)
        frame = frame_at(self.likelihood, x, here, alive)
        sound = np.ones(frame.root.shape[1], dtype=bool)
        for k in range(max(0, sound.size - _CHECKED_SINGLY), sound.size):
            sound[k] = self._is_parabolic(frame.root[:, k])
        weak = np.hstack([frame.root[:, ~sound], frame.weak])
        combined = replace(frame, weak=weak).null_space
        flat = np.hstack([axes(x.size, np.flatnonzero(self._dead)), combined])
        return frame.root[:, sound], flat

    def _is_parabolic(self, direction: Vector) -> bool:
        x, (value, score, _) = self.ascent.point, self.ascent.expansion
        moved = direction != 0
        slope = abs(score[moved] @ direction[moved])
        return is_parabolic(
            self.likelihood, x, value, direction, slope, self.box, noise=self._noise
        )

    @cached_property
    def _noise(self) -> float:
        return noise_at(self.likelihood, self.ascent.point, self.box)

    @cached_property
    def _involved(self) -> Indices:
        return np.flatnonzero(self._split[1].any(axis=1))

    @cached_property
    def _reach(self) -> Vector:
        """For each coordinate, a move on the unconstrained scale that would usually matter."""
        se = np.where(self._dead, 0, np.abs(self.ascent.expansion.information.diagonal()) ** -0.5)
        plain = np.maximum(np.maximum(np.abs(self._travel), np.abs(self._u)), se)
        scales = np.maximum(np.abs(self._travel), np.maximum(np.abs(self._u), 2.0))
        return np.where(self.box.bounded, scales, np.where(plain > 0, plain, 1.0))

    @cached_property
    def _explorer(self) -> Explorer:
        hopeless = max(1e-4, 10 * self._noise_at(self.ascent.point))
        return Explorer(self.ascent.value, self._noise_at, self.slack, hopeless)

    def _noise_at(self, x: Vector) -> float:
        """Rounding error, including any that shows only as a dead coordinate changes."""
        noise = noise_at(self.likelihood, x, self.box)
        if self._dead.any():
            points = [self.box.clip(x + k * 3e-4 * x * self._dead) for k in range(-2, 3)]
            values = np.array([self.likelihood.value(point) for point in points])
            # A change larger than this is a cliff, not rounding.
            if np.ptp(values) < 0.1:
                noise = max(noise, abs(np.diff(values, 4)[0]) / 4)
        return noise

    def _level_line(self) -> tuple[Vector, ...]:
        """Points far along the flat directions, if those are straight and level all the way."""
        x, flat = self.ascent.point, self._split[1]
        # Far out on a log scale, a line back towards the bound is level for most of its length.
        has_run = self._dead | (self.box.bounded & flat.any(axis=1) & (np.abs(self._travel) > 5))
        if (has_run & (self._travel != 0)).any():
            return ()
        reach = self._reach * self._open_box.slopes(x)[0]
        columns = flat / np.max(np.abs(flat) / reach[:, None], axis=0)
        line = columns @ irregular(flat.shape[1])
        points = []
        for move in (8 * line, -8 * line, line / 3):
            room = np.where(move > 0, self.box.upper - x, self.box.lower - x)[move != 0]
            point = x + move * min(1.0, 0.9 * np.min(room / move[move != 0]))
            gap = abs(self.likelihood.value(point) - self.ascent.value)
            if not gap < 1e-8 + 20 * min(self._explorer.noise(point), 1e-4):
                return ()
            points.append(point)
        return tuple(points)

    def _by_profiles(self, open_ended: Solution) -> Solution:
        limit, x = open_ended.limit.copy(), self.ascent.point
        running, pinned, others = [], [], []
        trail: list[Vector] = []
        for j in self._involved:
            down, up = (self._explorer.side(self._profile(j, sense)) for sense in (-1, 1))
            others += down.level_points[:1] + up.level_points[:1]
            if way := _way_off(down, up) or self._way_taken(j, down, up):
                limit[j] = self.box.upper[j] if way is up else self.box.lower[j]
                running.append(j)
                trail = trail or way.level_points[:5][-3:]
            elif down.is_immediate and up.is_immediate:
                limit[j] = x[j]
                pinned.append(j)
        solution = replace(open_ended, limit=limit)
        if running:
            return self._running(solution, np.array(running), trail)
        if len(pinned) == self._involved.size:
            troubles = {Trouble.SINGULAR: self._involved}
            return replace(solution, troubles=troubles, rough=solution.flat, flat=solution.rough)
        return self._by_ray(replace(solution, trail=tuple(others[:3])), name_signs=False)

    def _way_taken(self, coordinate: int, down: Side, up: Side) -> Side | None:
        """The open side of a scale that the search was still following by factors at its end."""
        late = self._late_travel[coordinate]
        way, back = (up, down) if late > 0 else (down, up)
        is_one_way = way.outcome is Outcome.OPEN and back.outcome is not Outcome.OPEN
        return way if is_one_way and self.box.bounded[coordinate] and abs(late) > 5 else None

    def _by_ray(self, open_ended: Solution, *, name_signs: bool) -> Solution:
        """Follow the last stretch of the search's path, within the flat directions."""
        # Dead coordinates may run off while the others only drift along a ridge, or the reverse.
        parts = [self._ray * self._dead, self._ray * ~self._dead]
        running = [part for part in parts if self._trail(part)] if name_signs else []
        ray = np.sum(running, axis=0) if running else self._ray
        if not (trail := self._trail(ray)):
            return replace(open_ended, troubles={Trouble.RIDGE: self._involved})
        moving, limit = np.flatnonzero(ray), open_ended.limit.copy()
        if name_signs:
            limit[moving] = np.where(ray > 0, self.box.upper, self.box.lower)[moving]
        return self._running(replace(open_ended, limit=limit), moving, trail)

    def _trail(self, ray: Vector) -> list[Vector]:
        """Points along the ray, if the likelihood only approaches its top that way."""
        if not ray.any():
            return []
        back, ahead = (self._explorer.side(self._line(sense * ray)) for sense in (-1, 1))
        return ahead.level_points[:5][-3:] if _way_off(back, ahead) is ahead else []

    def _running(self, solution: Solution, running: Indices, trail: list[Vector]) -> Solution:
        to_bound = np.isfinite(solution.limit[running])
        undetermined = np.setdiff1d(np.flatnonzero(np.isnan(solution.limit)), running)
        beside = solution.flat[:, solution.flat[running].any(axis=0)].any(axis=1)
        is_idle = (beside | (self._dead & (self._travel != 0)))[undetermined]
        troubles = {
            Trouble.RUNAWAY: running[~to_bound],
            Trouble.BOUND: running[to_bound],
            Trouble.IDLE: undetermined[is_idle],
            Trouble.RIDGE: undetermined[~is_idle],
        }
        found = {kind: which for kind, which in troubles.items() if which.size}
        rough = axes(solution.point.size, self._unsettled)
        return replace(solution, troubles=found, trail=tuple(trail), rough=rough)

    @property
    def _unsettled(self) -> Indices:
        """Coordinates whose information was still changing as the others ran off."""
        top = self.ascent.value
        earlier = [point for point, value in self.ascent.path if 1e-7 < top - value < 1e-4]
        if not earlier:
            return np.zeros(0, dtype=np.intp)
        before = self.likelihood.expand(earlier[0]).information.diagonal()
        growth = self.ascent.expansion.information.diagonal() / before
        return np.flatnonzero(self._free & (growth > 4))

    @cached_property
    def _late_travel(self) -> Vector:
        """The move since the likelihood was last clearly below its top."""
        below = [p for p, value in self.ascent.path if value < self.ascent.value - 0.1]
        earlier = self._open_box.interior(below[-1] if below else self.start)
        return np.where(self._free, self._u - self._open_box.unconstrain(earlier), 0.0)

    @cached_property
    def _ray(self) -> Vector:
        moved = self._late_travel
        ray = np.where(self._dead, moved, 0.0)
        combined = self._split[1][:, self._dead.sum() :]
        if combined.size:
            slopes = self._open_box.slopes(self.ascent.point)[0]
            unit = np.where(combined.any(axis=1), self._curvature_unit, 0.0)
            shares = np.linalg.lstsq(combined * unit[:, None], moved * slopes * unit)[0]
            ray += combined @ shares / slopes
        return np.where(np.abs(ray) > 1e-6 * self._reach, ray, 0.0)

    @property
    def _curvature_unit(self) -> Vector:
        return np.sqrt(np.abs(np.nan_to_num(self.ascent.expansion.information.diagonal())))

    def _line(self, move: Vector) -> Course:
        def course(distance: float) -> tuple[Vector, float]:
            point = self._open_box.constrain(self._u + distance * move)
            return point, self.likelihood.value(point)

        return course

    def _profile(self, coordinate: int, sense: int) -> Course:
        """Move one coordinate, and let the others that are involved make up for it."""
        held = np.ones(self._u.size, dtype=bool)
        held[self._involved] = False
        box = self._open_box.fixing(held, self.ascent.point[held])
        visited = {0.0: self._u}
        flat = self._split[1] / self._open_box.slopes(self.ascent.point)[0][:, None]
        tangents = [t / t[coordinate] for t in (self._ray, *flat.T) if t[coordinate]][:2]

        def course(distance: float) -> tuple[Vector, float]:
            target = self._u[coordinate] + sense * distance * self._reach[coordinate]
            nearest = visited[max(d for d in visited if d <= distance)]
            gap = target - nearest[coordinate]
            alone = axes(nearest.size, np.array([coordinate]))[:, 0]
            guesses = [box.constrain(nearest + gap * t) for t in (*tangents, alone)]
            values = np.nan_to_num(
                [self.likelihood.value(guess) for guess in guesses], posinf=-1e308
            )
            point, value = guesses[np.argmax(values)], float(values.max())
            if value < -1e307:
                return point, -np.inf
            if self._involved.size > 1 and abs(value - self.ascent.value) > 1e-9:
                narrow = box.fixing(coordinate, point[coordinate])
                found = maximize(self.likelihood, point, narrow, Settings(max_iterations=100))
                point, value = found.point, found.value
            if value > self.ascent.value - 1e-2:
                visited[distance] = box.unconstrain(box.interior(point, 1e-12))
            return point, value

        return course


def _way_off(first: Side, second: Side) -> Side | None:
    """The side on which the likelihood only approaches its top, if there is one."""
    for way, back in ((first, second), (second, first)):
        if way.outcome is Outcome.OPEN and back.outcome is Outcome.FADES:
            return way
    return None
