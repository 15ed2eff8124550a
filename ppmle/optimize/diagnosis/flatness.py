"""Finds the directions in which a likelihood does not fall, and tells ridges from runaways."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector, axes, irregular
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.diagnosis.asymptote import asymptote
from ppmle.optimize.diagnosis.exploring import Course, Explorer, Outcome, Side
from ppmle.optimize.local.certificate import is_parabolic, noise_at
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.recession import RecessionCone, linked_groups
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution
from ppmle.optimize.troubles import Trouble
from ppmle.optimize.whitening import frame_at

# Up to these counts, each coordinate or direction is tried on its own.
_CHECKED_SINGLY, _SCANNED_SINGLY = 60, 12
# A profile costs many searches. Past this many linked coordinates, their fates are not known.
_MOST_PROFILED = 30
# Logarithms of the factors by which a coordinate's units may be off.
_FACTORS = np.arange(1.0, 36)
_CLEAR_FALL = 1e-3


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
        open_ended = replace(
            Solution.regular(x, self.ascent.value, root),
            flat=flat,
            limit=np.where(flat.any(axis=1), np.nan, x),
        )
        if flat.size and (level := self._level_line()):
            return replace(open_ended, troubles={Trouble.LINE: self._involved}, trail=level)
        if self._involved.size > 1 and (separated := self._by_cone(open_ended)):
            return separated
        frame = self.ascent.frame
        is_stationary = frame is not None and frame.decrement <= 1e-3
        # A maximum that rounding keeps just off a bound fails its certificate, but is on no ridge.
        if not flat.size and is_stationary and frame and not frame.is_ill_conditioned:
            return open_ended
        is_joint = self._involved.size != 1
        if is_joint and (found := asymptote(self.likelihood, self.ascent, self.box)):
            return found
        if flat.size:
            return self._by_profiles(open_ended)
        if not is_stationary:
            raise SearchFailed("the likelihood still has a slope there", x, self.ascent.value)
        return open_ended

    @cached_property
    def _plateaus(self) -> Vector:
        """How far each coordinate that seems to have no effect must go to have one, or 0.

        In the wrong units, a start can be many factors of e from where anything changes.
        Raises ``HigherPoint`` if the change is for the better.
        """
        widths, top = np.zeros(self._u.size), self.ascent.value
        unclear = 1e-6 + 20 * self._noise
        dead = np.flatnonzero(self._dead)[:_SCANNED_SINGLY]
        for j, alone in zip(dead, axes(widths.size, dead).T, strict=True):
            line, usual = self._line(alone), self._usual_reach[j]
            if not all(abs(line(move)[1] - top) < unclear for move in (usual, -usual)):
                continue
            for distance in _FACTORS if self.box.bounded[j] else usual * np.exp(_FACTORS):
                ends = [line(distance), line(-distance)]
                if not self.box.bounded[j]:
                    ends.append(line(self._u[j] * (usual / distance - 1)))
                # So far out, terms that cancel exactly can leave only their rounding error.
                ends = [end for end in ends if not self._is_rounding(*end)]
                point, value = max(ends, key=lambda end: end[1], default=(self._u, top))
                if top + unclear < value < np.inf:
                    raise HigherPoint(point)
                if any(-np.inf < value < top - _CLEAR_FALL for _, value in ends):
                    widths[j] = distance
                    break
        return widths

    def _is_rounding(self, x: Vector, value: float) -> bool:
        change = abs(value - self.ascent.value)
        return 1e-6 < change < 20 * noise_at(self.likelihood, x, self.box)

    def _by_cone(self, open_ended: Solution) -> Solution | None:
        """Separation: the ways to infinity are straight, and make up a convex cone."""
        x = self.ascent.point
        cone = RecessionCone(self.likelihood, x, self._open_box, open_ended.flat)
        if (direction := cone.direction) is None:
            return None

        def course(distance: float) -> tuple[Vector, float]:
            point = self.box.clip(x + distance * direction)
            return point, self.likelihood.value(point)

        back, ahead = self._explorer.side(lambda t: course(-t)), self._explorer.side(course)
        if _way_off(back, ahead) is not ahead:
            return None
        involved, limit = self._involved, open_ended.limit.copy()
        signs = cone.signs(axes(x.size, involved).T)
        limit[involved] = np.where(signs == 0, np.nan, signs * np.inf)
        on_line = cone.level.any(axis=1) & np.isnan(limit)
        running = np.isinf(limit) if signs.any() else direction != 0
        marks = {
            Trouble.RUNAWAY: running,
            Trouble.IDLE: np.isnan(limit) & ~running & ~on_line,
            Trouble.RIDGE: on_line & ~running,
        }
        troubles = {kind: np.flatnonzero(mask) for kind, mask in marks.items() if mask.any()}
        trail = tuple(ahead.level_points[:5][-3:])
        return replace(open_ended, limit=limit, troubles=troubles, trail=trail, is_separated=True)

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
    def _groups(self) -> Indices:
        """The same label for involved coordinates that can make up for one another."""
        links = self.ascent.expansion.information != 0
        links |= self.likelihood.expand(self.start).information != 0
        is_involved = self._split[1].any(axis=1)
        return linked_groups(links & np.outer(is_involved, is_involved))

    @cached_property
    def _reach(self) -> Vector:
        """For each coordinate, a move on the unconstrained scale that matters, if any does."""
        return np.maximum(self._usual_reach, self._plateaus)

    @cached_property
    def _usual_reach(self) -> Vector:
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
        if self._plateaus.any() or (has_run & (self._travel != 0)).any():
            return ()
        reach = self._reach * self._open_box.slopes(x)[0]
        columns = flat / np.max(np.abs(flat) / reach[:, None], axis=0)
        line = columns @ irregular(flat.shape[1])
        points = []
        # Far out, a rising ridge is level too, but not back where the search came from.
        back = -self._ray * self._open_box.slopes(x)[0]
        for move in [back] * bool(back.any()) + [8 * line, -8 * line, line / 3]:
            room = np.where(move > 0, self.box.upper - x, self.box.lower - x)[move != 0]
            point = x + move * min(1.0, 0.9 * np.min(room / move[move != 0]))
            gap = abs(self.likelihood.value(point) - self.ascent.value)
            if 1e-8 < gap < _CLEAR_FALL and not self.likelihood.has_exact_information:
                # Differences give the direction to a few digits only; a Newton step restores them.
                root = self._split[0]
                point = self.box.clip(point + root @ (self.likelihood.score(point) @ root))
                gap = abs(self.likelihood.value(point) - self.ascent.value)
            if not gap < 1e-8 + 20 * min(self._explorer.noise(point), 1e-4):
                return ()
            points.append(point)
        return tuple(points[-3:])

    def _by_profiles(self, open_ended: Solution) -> Solution:
        limit, x = open_ended.limit.copy(), self.ascent.point
        running, pinned, others = [], [], []
        trail: list[Vector] = []
        for j in self._involved:
            if np.sum(self._groups == self._groups[j]) > _MOST_PROFILED:
                continue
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
        return self._by_ray(replace(solution, trail=tuple(others[:3])))

    def _way_taken(self, coordinate: int, down: Side, up: Side) -> Side | None:
        """The open side of a scale that the search was still following by factors at its end."""
        late = self._late_travel[coordinate]
        way, back = (up, down) if late > 0 else (down, up)
        is_one_way = way.outcome is Outcome.OPEN and back.outcome is not Outcome.OPEN
        return way if is_one_way and self.box.bounded[coordinate] and abs(late) > 5 else None

    def _by_ray(self, open_ended: Solution) -> Solution:
        """No coordinate need run off, but the search's last stretch shows if some must together."""
        # Dead coordinates may run off while the others only drift along a ridge, or the reverse.
        for ray in (self._ray, self._ray * self._dead, self._ray * ~self._dead):
            if trail := self._trail(ray):
                return self._running(open_ended, np.flatnonzero(ray), trail)
        return replace(open_ended, troubles={Trouble.RIDGE: self._involved})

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
        held = self._groups != self._groups[coordinate]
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
            if np.sum(~held) > 1 and abs(value - self.ascent.value) > 1e-9:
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
