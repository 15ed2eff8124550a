"""One limit of a profile likelihood interval, by finding where the signed root reaches z."""

from dataclasses import dataclass

import numpy as np

from ppmle.arrays import EPSILON
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import independent_rows
from ppmle.optimize.profile import Profile, ProfilePoint, Target
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem

_MOST_VISITS = 150
# How many times its first step a search goes along a level profile before it calls it endless.
_HORIZON = 1e7


@dataclass(frozen=True)
class _Visit:
    """``root`` is the unsigned root of the deviance, and ``rate`` its derivative."""

    value: float
    root: float
    rate: float
    height: ProfilePoint


class Walk:
    """Newton's method on the root, which is nearly linear, inside a bracket once there is one.

    It goes down (-1) or up (1), from the maximum or from a ``seed`` in another piece of the set.
    ``inside`` collects the points on its way that are within the cut-off.
    """

    def __init__(
        self,
        problem: Problem,
        solution: Solution,
        target: Target,
        sense: int,
        z: float,
        seed: ProfilePoint | None = None,
    ) -> None:
        self._problem, self._solution = problem, solution
        self._target, self._sense, self._z = target, sense, z
        self._profile = Profile(problem.objective, solution, [target], seed)
        self.inside = [self._profile.origin]
        lower, upper = target.lower, target.upper
        if (j := target.coordinate) is not None:
            lower, upper = problem.box.lower[j], problem.box.upper[j]
        self._range = Box(np.array([lower]), np.array([upper]))
        self._end = float(upper if sense > 0 else lower)
        self._start = float(self._profile.origin.values[0])
        self._scale = self._first_scale()
        if seed is not None:
            travelled = abs(self._start - target.function.value(solution.point)[0])
            self._scale = max(self._scale, travelled / 100)

    def limit(self) -> float:
        """The first value at which the profile falls to the cut-off; NaN if a search failed."""
        if self._end in (self._target.estimate, self._start):
            return self._end
        if self._scale == 0 or not np.isfinite(self._start):
            return self._start if self._scale == 0 else np.nan
        return self._walk()

    def _walk(self) -> float:
        inner = before = last = self._recorded(self._profile.origin)
        outer: _Visit | None = None
        trial = self._shifted(self._start, self._sense * self._z * self._scale)
        for count in range(_MOST_VISITS):
            visit = self._visit(trial)
            miss = abs(visit.root - self._z)
            if miss < (2e-4 if np.isfinite(visit.rate) else 1e-6):
                closer = self._newton(visit) if np.isfinite(visit.rate) else trial
                return closer if visit.height.is_certain else np.nan
            if visit.root > self._z:
                outer = visit
            else:
                before, inner = inner, visit
            if outer is not None and self._has_closed(inner, outer):
                # A jump is a wall, unless the search from afar merely lost its way.
                outer = self._visit(outer.value, inner.height)
                if outer.root > self._z:
                    return (
                        _roundest(inner.value, outer.value) if outer.height.is_certain else np.nan
                    )
                inner, outer = outer, None
            if inner.value == self._end or (outer is None and self._has_levelled(before, inner)):
                return self._end
            if outer is None:
                trial = self._outward(before, inner)
            else:
                is_gaining = miss < abs(last.root - self._z) / 2
                trial = self._between(inner, outer, visit if is_gaining else None, count)
            last = visit
        return np.nan

    def _first_scale(self) -> float:
        """The standard error, or some guess at it; 0 if the target cannot move at all."""
        target, solution = self._target, self._solution
        if self._is_constant():
            return 0.0
        if 0 < target.se < np.inf:
            return target.se
        spread = np.linalg.norm(target.function.jacobian(solution.point, solution.root))
        began = target.function.value(self._profile.search_start)[0]
        travelled = abs(began - self._start)
        guesses = (spread * (not solution.flat.size), travelled / 4, abs(self._start) / 4, 0.1)
        return next(
            (float(guess) for guess in guesses if 1e-12 * abs(self._start) < guess < np.inf), 1.0
        )

    def _is_constant(self) -> bool:
        """Whether what is fixed, with the equalities, leaves the target no way to move."""
        problem, function = self._problem, self._target.function
        equalities, box = problem.conditions.keeping(problem.conditions.is_equality), problem.box
        x = self._profile.origin.point
        for point in (x, box.interior(x, 0.1), box.clip(self._solution.path[0][0])):
            slopes = np.vstack([equalities.slopes(point), np.nan_to_num(function.jacobian(point))])
            if independent_rows(slopes[:, box.free])[-1]:
                return False
        # At a stationary point of the target, such as b² at 0, only its values tell.
        nearby = box.constrain(box.unconstrain(box.interior(x)) + 0.1)
        return bool(equalities) or function.value(nearby)[0] == self._start

    def _visit(self, value: float, start: ProfilePoint | None = None) -> _Visit:
        floor = self._solution.loglik - self._z**2 / 2
        visit = self._recorded(self._profile.at(np.array([value]), start, floor))
        if visit.root <= self._z:
            self.inside.append(visit.height)
        return visit

    def _recorded(self, height: ProfilePoint) -> _Visit:
        root = float(np.sqrt(2 * max(self._solution.loglik - height.loglik, 0.0)))
        rate = -height.slope / root if root > 1e-2 else np.nan
        return _Visit(height.values[0], root, rate if rate * self._sense > 0 else np.nan, height)

    def _shifted(self, value: float, change: float) -> float:
        """A step on the log or logit scale, on which a profile is usually straighter."""
        ruler, at = self._range, np.array([value])
        slope = ruler.slopes(at)[0][0]
        if not abs(change) < 2 * slope:
            return float(ruler.clip(at + change)[0])
        return float(ruler.constrain(ruler.unconstrain(at) + change / slope)[0])

    def _newton(self, visit: _Visit) -> float:
        return self._shifted(visit.value, (self._z - visit.root) / visit.rate)

    def _outward(self, before: _Visit, inner: _Visit) -> float:
        distance = abs(inner.value - self._start)
        if np.isfinite(inner.rate):
            wanted = (self._z - inner.root) / abs(inner.rate)
        elif inner.root > before.root:
            chord = abs(inner.value - before.value) / (inner.root - before.root)
            wanted = 1.1 * (self._z - inner.root) * chord
        else:
            wanted = np.inf
        change = min(wanted, 9 * distance)
        if change >= abs(self._end - inner.value):
            return self._end
        return self._shifted(inner.value, self._sense * change)

    def _between(self, inner: _Visit, outer: _Visit, best: _Visit | None, count: int) -> float:
        gap = outer.value - inner.value
        if best is not None and 0 < (self._newton(best) - inner.value) / gap < 1:
            return self._newton(best)
        if outer.root == np.inf:
            is_at_once = inner.value == self._start
            share = 0.9 if outer.value == self._end else 0.01 if is_at_once else 0.5
        elif best is not None or count % 2 == 0:
            share = (self._z - inner.root) / (outer.root - inner.root)
        else:
            share = 0.5
        trial = inner.value + share * gap
        return inner.value + gap / 2 if trial == inner.value else trial

    def _has_closed(self, inner: _Visit, outer: _Visit) -> bool:
        size = max(abs(inner.value), abs(outer.value))
        relative = 1e-8 * min(abs(outer.value - self._start), size) + 8 * EPSILON * size
        return abs(outer.value - inner.value) <= relative + 1e-13 * min(self._scale, 1.0)

    def _has_levelled(self, before: _Visit, inner: _Visit) -> bool:
        """Whether a long stride toward infinity cost next to nothing."""
        near, far = (abs(visit.value - self._start) for visit in (before, inner))
        if np.isfinite(self._end) or far < 5 * near or near == 0:
            return False
        cost = (inner.root**2 - before.root**2) / 2
        if far > _HORIZON * max(self._scale, abs(self._start)):
            return cost < 1e-3
        return inner.root > 0.2 and abs(cost) < 1e-5


def _roundest(first: float, second: float) -> float:
    """The number with the fewest digits in a bracket that cannot be narrowed."""
    low, high = sorted((first, second))
    candidates = [0.0, *(float(f"{(low + high) / 2:.{digits}e}") for digits in range(17))]
    return next((value for value in candidates if low <= value <= high), first)
