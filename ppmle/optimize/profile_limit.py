"""One limit of a profile likelihood interval, by finding where the signed root reaches z."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppmle.arrays import EPSILON, Vector
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import independent_rows
from ppmle.optimize.objective import Objective
from ppmle.optimize.profile import Profile, ProfilePoint, Target
from ppmle.optimize.solution import Solution
from ppmle.tolerances import NEGLIGIBLE_LOGLIK

_MOST_VISITS = 150  # Room to stride out to the horizon, and then to bisect down to rounding.
# How many times its first step a search goes along a level profile before it calls it endless.
_HORIZON = 1e7
_MISS = 1e-6  # How near z the root must be.
# The same if a last step of Newton's is still to come, which squares the miss.
_MISS_BEFORE_NEWTON = 2e-4
_LEAST_ROOT = 1e-2  # Below this root, its derivative is the ratio of two errors of the search.
_LEAST_STEP = 1e-12  # A first step below this share of the value is lost in its rounding.
_CLOSED = 1e-8  # A bracket has closed when it is this share of its distance from the start.
_CLOSED_AT_ZERO = 1e-13  # One around zero never would, so there it is this share of the first step.
# In log-likelihood: the cost of a long stride along a profile that has fallen and then levelled.
_LEVEL_STRIDE = 1e-5
# How far into a bracket to try if the first step was impossible, as at the end of a support.
_BESIDE_START = 0.01


class _Visit(NamedTuple):
    """``root`` is the unsigned root of the deviance, and ``rate`` its derivative."""

    value: float
    root: float
    rate: float
    point: ProfilePoint


@dataclass(eq=False)
class Walk:
    """Newton's method on the root, which is nearly linear, inside a bracket once there is one.

    It goes down (-1) or up (1), from the maximum or from a ``seed`` in another piece of the set.
    ``inside`` collects the points on its way that are within the cut-off.
    """

    objective: Objective
    solution: Solution
    target: Target
    sense: int
    z: float
    seed: ProfilePoint | None = None

    def __post_init__(self) -> None:
        target, box = self.target, self.objective.box
        self._profile = Profile(self.objective, self.solution, [target], self.seed)
        self.inside = [self._profile.origin]
        j = target.coordinate
        lower, upper = (target.lower, target.upper) if j is None else (box.lower[j], box.upper[j])
        self._range = Box(np.array([lower]), np.array([upper]))
        self._end = float(upper if self.sense > 0 else lower)
        self._start = float(self._profile.origin.values[0])
        self._scale = self._first_scale()
        if self.seed is not None:
            travelled = abs(self._start - target.function.value(self.solution.point)[0])
            self._scale = max(self._scale, travelled / 100)

    def limit(self) -> float:
        """The first value at which the profile falls to the cut-off; NaN if a search failed."""
        if self._end in (self.target.estimate, self._start):
            return self._end
        if self._scale == 0 or not np.isfinite(self._start):
            return self._start if self._scale == 0 else np.nan
        inner = before = last = self._recorded(self._profile.origin)
        outer: _Visit | None = None
        trial = self._shifted(self._start, self.sense * self.z * self._scale)
        for count in range(_MOST_VISITS):
            visit = self._visit(trial)
            miss = abs(visit.root - self.z)
            if miss < (_MISS_BEFORE_NEWTON if np.isfinite(visit.rate) else _MISS):
                closer = self._newton(visit) if np.isfinite(visit.rate) else trial
                return closer if visit.point.is_certain else np.nan
            if visit.root > self.z:
                outer = visit
            else:
                before, inner = inner, visit
            if outer is not None and self._has_closed(inner, outer):
                # A jump is the limit, unless the search from afar merely lost its way.
                outer = self._visit(outer.value, inner.point)
                if outer.root > self.z:
                    return _roundest(inner.value, outer.value) if outer.point.is_certain else np.nan
                inner, outer = outer, None
            is_open = outer is None or (outer.value == self._end and outer.root == np.inf)
            if inner.value == self._end or (is_open and self._has_levelled(before, inner)):
                return self._end
            if outer is None:
                trial = self._outward(before, inner)
            else:
                is_gaining = miss < abs(last.root - self.z) / 2
                trial = self._between(inner, outer, visit if is_gaining else None, count)
            last = visit
        return np.nan

    def _first_scale(self) -> float:
        """The standard error, or some guess at it; 0 if the target cannot move at all."""
        target, solution = self.target, self.solution
        if self._is_constant():
            return 0.0
        if 0 < target.se < np.inf:
            return target.se
        spread = np.linalg.norm(target.function.jacobian(solution.point, solution.cov_factor))
        travelled = abs(target.function.value(self._profile.search_start)[0] - self._start)
        guesses = (spread * (not solution.flat.size), travelled / 4, abs(self._start) / 4, 0.1)
        least = _LEAST_STEP * abs(self._start)
        return next((float(guess) for guess in guesses if least < guess < np.inf), 1.0)

    def _is_constant(self) -> bool:
        """Whether what is fixed, with the equalities, leaves the target no way to move."""
        function, box, x = self.target.function, self.objective.box, self._profile.origin.point
        points = x, box.interior(x, 0.1), box.clip(self.solution.path[0][0])
        if can_vary(self.objective, function, points):
            return False
        # At a stationary point of the target, such as b² at 0, only its values tell.
        nearby = box.constrain(box.unconstrain(box.interior(x)) + 0.1)
        return (
            any(self.objective.conditions.is_equality) or function.value(nearby)[0] == self._start
        )

    def _visit(self, value: float, start: ProfilePoint | None = None) -> _Visit:
        floor = self.solution.loglik - self.z**2 / 2
        visit = self._recorded(self._profile.at(np.array([value]), start, floor))
        if visit.root <= self.z:
            self.inside.append(visit.point)
        return visit

    def _recorded(self, point: ProfilePoint) -> _Visit:
        root = float(np.sqrt(2 * max(self.solution.loglik - point.loglik, 0.0)))
        rate = -point.slope / root if root > _LEAST_ROOT else np.nan
        return _Visit(point.values[0], root, rate if rate * self.sense > 0 else np.nan, point)

    def _shifted(self, value: float, change: float) -> float:
        """A step on the log or logit scale, on which a profile is usually straighter."""
        box, at = self._range, np.array([value])
        slope = box.slopes(at)[0][0]
        if not abs(change) < 2 * slope:
            return float(box.clip(at + change)[0])
        return float(box.constrain(box.unconstrain(at) + change / slope)[0])

    def _newton(self, visit: _Visit) -> float:
        return self._shifted(visit.value, (self.z - visit.root) / visit.rate)

    def _outward(self, before: _Visit, inner: _Visit) -> float:
        distance = abs(inner.value - self._start)
        if np.isfinite(inner.rate):
            wanted = (self.z - inner.root) / abs(inner.rate)
        elif inner.root > before.root:
            chord = abs(inner.value - before.value) / (inner.root - before.root)
            wanted = 1.1 * (self.z - inner.root) * chord
        else:
            wanted = np.inf
        change = min(wanted, 9 * distance)
        if change >= abs(self._end - inner.value):
            return self._end
        return self._shifted(inner.value, self.sense * change)

    def _between(self, inner: _Visit, outer: _Visit, best: _Visit | None, count: int) -> float:
        gap = outer.value - inner.value
        if best is not None and 0 < (self._newton(best) - inner.value) / gap < 1:
            return self._newton(best)
        if outer.root == np.inf:
            is_at_once = inner.value == self._start
            share = 0.9 if outer.value == self._end else _BESIDE_START if is_at_once else 0.5
        elif best is not None or count % 2 == 0:
            share = (self.z - inner.root) / (outer.root - inner.root)
        else:
            share = 0.5
        trial = inner.value + share * gap
        return inner.value + gap / 2 if trial == inner.value else trial

    def _has_closed(self, inner: _Visit, outer: _Visit) -> bool:
        size = max(abs(inner.value), abs(outer.value))
        relative = _CLOSED * min(abs(outer.value - self._start), size) + 8 * EPSILON * size
        return abs(outer.value - inner.value) <= relative + _CLOSED_AT_ZERO * min(self._scale, 1.0)

    def _has_levelled(self, before: _Visit, inner: _Visit) -> bool:
        """Whether a long stride toward the end, on a log scale, cost next to nothing."""
        near, far = (abs(visit.value - self._start) for visit in (before, inner))
        if is_finite := np.isfinite(self._end):
            near, far = (abs(visit.value - self._end) for visit in (inner, before))
        if far < 5 * near or near == 0:
            return False
        cost = (inner.root**2 - before.root**2) / 2
        if not is_finite and far > _HORIZON * max(self._scale, abs(self._start)):
            return cost < NEGLIGIBLE_LOGLIK
        return inner.root > 0.2 and abs(cost) < _LEVEL_STRIDE


def can_vary(objective: Objective, function: VectorFunction, points: Iterable[Vector]) -> bool:
    """Whether, at any of the points, its slopes are independent, given the equalities."""
    equalities = objective.conditions.equalities
    rows = (np.vstack([equalities.slopes(x), np.nan_to_num(function.jacobian(x))]) for x in points)
    return any(independent_rows(s[:, objective.box.free])[len(equalities) :].all() for s in rows)


def _roundest(first: float, second: float) -> float:
    """The number with the fewest digits in a bracket that cannot be narrowed."""
    low, high = sorted((first, second))
    candidates = [0.0, *(float(f"{(low + high) / 2:.{digits}e}") for digits in range(17))]
    return next((value for value in candidates if low <= value <= high), first)
